//! A user's model file, as steps to judge.
//!
//! The file goes to TVM as it is, and then again with its intermediate tensors as outputs. Each
//! step is judged on the operands that TVM itself gave it: by the reference interpreter if its
//! operators are known, and otherwise against the framework.

mod advice;
mod blocked;
mod blocker;
mod cut;
mod difference;
mod drift;
mod emulation;
mod entry;
mod file;
mod layer;
mod lower;
#[cfg(test)]
mod node_tests;
mod opaque;
mod outputs;
mod part;
mod region;
mod session;
mod state;
mod steps;
mod stopped;
mod subject;
mod survey;
mod verdict;

pub use blocker::{Blocker, Occurrence};
pub use cut::{Cut, LARGEST_EXCERPT, cut};
pub use difference::Difference;
pub use drift::{Drift, EXACT_DB};
pub use file::{Feed, InputShape, Inputs};
pub use layer::{Basis, Layer};
pub use outputs::Baseline;
pub use session::{Changes, Session};
pub use survey::checked;
pub use verdict::ModelVerdict;
