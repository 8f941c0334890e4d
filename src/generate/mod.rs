//! Turns any bytes into a valid case.
//!
//! The generator picks an operator whose precondition a live tensor meets, so it needs no solver
//! and never retries.

mod aim;
mod builder;
mod config;
mod grids;
mod grow;
pub mod inputs;
mod operands;
mod strategy;
mod style;
#[cfg(test)]
pub mod tests;

pub use aim::Edge;
pub use strategy::cases;
pub use style::{Settings, available};

use self::builder::Builder;
use self::style::Style;
use crate::graph::{Case, Route};
use crate::ops::Dice;

/// How many bytes the generator reads for all but the largest graphs.
pub const BYTES: usize = 512;

/// The case that `bytes` describe, with one sample. `inputs::fill` adds more.
pub fn generate(bytes: &[u8], settings: &Settings) -> Case {
    let mut dice = Dice::new(bytes);
    let options = style::options(&mut dice, settings);
    let style = Style::draw(&mut dice, settings, &options);
    Builder::new(dice, style).grow(settings.route, options)
}

/// A relative of `parent`: its first few nodes, then new ones that `bytes` describe.
pub fn mutate(parent: &Case, bytes: &[u8], settings: &Settings) -> Case {
    let mut dice = Dice::new(bytes);
    let options = style::recompile(&mut dice, settings, &parent.options);
    let style = Style::draw(&mut dice, settings, &options);
    let mut builder = Builder::new(dice, style);
    builder.resume(parent);
    builder.grow(parent.route, options)
}

impl Case {
    /// The case that fuzzer bytes describe. Any bytes give a valid case.
    pub fn from_bytes(route: Route, bytes: &[u8]) -> Self {
        let mut case = generate(bytes, &Settings::new(route));
        inputs::fill(&mut case, inputs::SAMPLES);
        case
    }
}
