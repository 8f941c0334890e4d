//! From a failure to a finding: whether it is a known bug, its smallest case, and its place in TVM.

mod culprit;
mod evidence;
mod finding;
pub mod fixes;
mod general;
pub mod id;
#[cfg(test)]
pub mod id_tests;
mod kernels;
pub mod locate;
mod minimize;
pub mod reduce;
mod repeat;
mod replay;
mod same;
mod standing;
#[cfg(test)]
mod tests;
mod variations;

pub use culprit::crashing_op;
pub use evidence::Evidence;
pub use finding::*;
pub use id::*;
pub use kernels::Kernel;
pub use locate::*;
pub use minimize::{Minimized, Watcher, shrink};
pub use repeat::{MOST_PROCESSES, RUNS_PER_PROCESS, revisit};
pub use replay::{Replayed, Status, replay};
pub use same::*;
pub use standing::Standing;
pub use variations::Variation;
