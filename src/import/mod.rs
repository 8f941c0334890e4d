//! A user's model file, as steps to judge.
//!
//! The file goes to TVM as it is, and then again with its intermediate tensors as outputs. Each
//! step is judged on the operands that TVM itself gave it: by the reference interpreter if its
//! operators are known, and otherwise against the framework.

mod cut;
mod difference;
mod file;
mod layer;
mod lower;
#[cfg(test)]
mod node_tests;
mod session;
mod steps;
mod subject;
mod triage;

pub use crate::judge::Ruling as Status;
pub use cut::cut;
pub use difference::Difference;
pub use file::{InputShape, Inputs};
pub use layer::{Basis, Layer};
pub use session::Session;
pub use triage::{Triage, triage};
