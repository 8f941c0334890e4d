//! Turns any bytes into a valid case.
//!
//! The generator picks an operator whose precondition a live tensor meets, so it needs no solver
//! and never retries.

mod aim;
mod blocks;
mod builder;
mod config;
mod constraints;
mod cost;
mod grow;
mod idioms;
pub mod inputs;
mod kernels;
mod motifs;
mod narrow;
mod node_test;
mod numbers;
mod operands;
mod scales;
mod style;
mod symbolic;
#[cfg(test)]
pub mod tests;

use proptest::collection::vec;
use proptest::prelude::{Strategy, any};

pub use aim::Edge;
pub use constraints::Constraints;
pub use cost::{compile_cost, is_affordable};
pub use node_test::{NodeTest, Variation};
pub use style::available;
pub use symbolic::other_sizes;

use self::builder::Builder;
use self::style::Style;
use crate::case::Case;
use crate::ir::Choices;
use crate::route::Route;

/// How many bytes the generator reads for all but the largest graphs.
pub const BYTES: usize = 512;

/// The case that `bytes` describe, with one sample. `inputs::fill` adds more.
pub fn generate(bytes: &[u8], constraints: &Constraints) -> Case {
    let mut choices = Choices::new(bytes);
    let options = constraints::options(&mut choices, constraints);
    let style = Style::draw(&mut choices, constraints, &options);
    Builder::new(choices, style).grow(constraints, options)
}

/// A relative of `parent`: its first few nodes, then new ones that `bytes` describe.
pub fn mutate(parent: &Case, bytes: &[u8], constraints: &Constraints) -> Case {
    let mut choices = Choices::new(bytes);
    let options = constraints::recompile(&mut choices, constraints, &parent.options);
    let style = Style::draw(&mut choices, constraints, &options);
    let mut builder = Builder::new(choices, style);
    builder.resume(parent);
    builder.grow(&Constraints { route: parent.route, ..constraints.clone() }, options)
}

impl Case {
    /// The case that fuzzer bytes describe. Any bytes give a valid case.
    pub fn from_bytes(route: Route, bytes: &[u8]) -> Self {
        let mut case = generate(bytes, &Constraints::new(route));
        inputs::fill(&mut case, inputs::SAMPLES);
        case
    }
}

/// A `proptest` strategy for valid cases on one route.
///
/// It shrinks the bytes that the generator reads, and fewer or smaller bytes give a plainer case.
pub fn cases(route: Route) -> impl Strategy<Value = Case> {
    vec(any::<u8>(), 0..=BYTES).prop_map(move |bytes| Case::from_bytes(route, &bytes))
}
