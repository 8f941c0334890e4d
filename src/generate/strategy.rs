use proptest::collection::vec;
use proptest::prelude::{Strategy, any};

use super::BYTES;
use crate::graph::{Case, Route};

/// A `proptest` strategy for valid cases on one route.
///
/// It shrinks the bytes that the generator reads, and fewer or smaller bytes give a plainer case.
pub fn cases(route: Route) -> impl Strategy<Value = Case> {
    vec(any::<u8>(), 0..=BYTES).prop_map(move |bytes| Case::from_bytes(route, &bytes))
}
