//! The one place that decides whether two failures are the same bug. It decides by running cases.
//!
//! - A stored bug is still there if its case fails, on the TVM under test, in the way that it recorded:
//!   see [`is_recorded`]. Until that is shown it explains nothing.
//! - It explains a failure that has its [`Signature`] and its [`Trigger`], if the failing graph passes once
//!   that trigger is taken out. What still fails then is another bug: see [`Known::explain`].
//! - A change brought a failure unless the base fails on the same step and inputs in the same way: see [`provenance`].

mod base;
mod known;
mod recorded;
mod signature;
#[cfg(test)]
mod tests;
mod trigger;

pub use base::{Provenance, provenance};
pub use known::{Explanation, Known, KnownBug};
pub use recorded::{are_recorded_alike, is_recorded};
pub use signature::Signature;
pub use trigger::Trigger;
