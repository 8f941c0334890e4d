//! The operator at which a case crashes, found without minimizing it.

use super::reduce::without_last_operator;
use super::same::Signature;
use crate::error::Result;
use crate::oracle::{Bug, Depth, Harness};

/// The last operator of the shortest front of the graph that crashes in the same way.
pub fn crashing_op(harness: &mut Harness, crash: &Bug) -> Result<Option<&'static str>> {
    let mut shortest = crash.clone();
    while let Some(front) = without_last_operator(&shortest.case) {
        let bugs = harness.examine(&front, Depth::AsItIs, |_| true)?.bugs;
        let Some(same) = bugs.into_iter().find(|bug| Signature::of(bug) == Signature::of(crash)) else { break };
        shortest = same;
    }
    Ok(shortest.last_op())
}
