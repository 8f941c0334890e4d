//! Fixes for known bugs in TVM's Python, and copies of a TVM that have them. docs/fixes.md gives their format.

mod copy;
mod edit;
mod mended;
mod patch;
mod table;
#[cfg(test)]
mod tests;

pub use copy::{DIFF_FILE, Mending};
pub use mended::{Fixes, Mended};
pub use patch::{Patch, Stale};
pub use table::Fix;
