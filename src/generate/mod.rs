//! Turns any bytes into a valid case.
//!
//! The generator picks an operator whose precondition a live tensor meets, so it needs no solver
//! and never retries.

mod aim;
mod blocks;
mod builder;
mod config;
mod grids;
mod grow;
mod idioms;
pub mod inputs;
mod lite;
mod motifs;
mod narrow;
mod numbers;
mod open;
mod operands;
mod settings;
mod style;
#[cfg(test)]
pub mod tests;

use proptest::collection::vec;
use proptest::prelude::{Strategy, any};

pub use aim::Edge;
pub use open::other_sizes;
pub use settings::Settings;

use self::builder::Builder;
use self::style::Style;
use crate::case::Case;
use crate::ops::{Dice, Framework, OpKind};
use crate::options::Options;
use crate::route::Route;

/// How many bytes the generator reads for all but the largest graphs.
pub const BYTES: usize = 512;

/// The case that `bytes` describe, with one sample. `inputs::fill` adds more.
pub fn generate(bytes: &[u8], settings: &Settings) -> Case {
    let mut dice = Dice::new(bytes);
    let options = settings::options(&mut dice, settings);
    let style = Style::draw(&mut dice, settings, &options);
    grow(Builder::new(dice, style), settings, options)
}

/// A relative of `parent`: its first few nodes, then new ones that `bytes` describe.
pub fn mutate(parent: &Case, bytes: &[u8], settings: &Settings) -> Case {
    let mut dice = Dice::new(bytes);
    let options = settings::recompile(&mut dice, settings, &parent.options);
    let style = Style::draw(&mut dice, settings, &options);
    let mut builder = Builder::new(dice, style);
    builder.resume(parent);
    grow(builder, &Settings { route: parent.route, ..settings.clone() }, options)
}

fn is_lite(route: Route) -> bool {
    route.dialect(&Options::default()).framework == Framework::Lite
}

fn grow(builder: Builder, settings: &Settings, options: Options) -> Case {
    if is_lite(settings.route) { lite::grow(builder, settings, options) } else { builder.grow(settings.route, options) }
}

/// Whether the generator can put this operator on this route.
pub fn available(kind: &OpKind, route: Route) -> bool {
    if is_lite(route) { lite::has(&(kind.plain)()) } else { style::available(kind, route) }
}

impl Route {
    /// The case that fuzzer bytes describe. Any bytes give a valid case.
    pub fn case(self, bytes: &[u8]) -> Case {
        let mut case = generate(bytes, &Settings::new(self));
        inputs::fill(&mut case, inputs::SAMPLES);
        case
    }

    /// A `proptest` strategy for valid cases. It shrinks the bytes that the generator reads, and fewer
    /// or smaller bytes give a plainer case.
    pub fn cases(self) -> impl Strategy<Value = Case> {
        vec(any::<u8>(), 0..=BYTES).prop_map(move |bytes| self.case(&bytes))
    }
}
