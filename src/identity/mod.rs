//! What makes two bugs the same one. `docs/architecture.md` defines the words.

mod features;
mod id;
mod pattern;
mod sign;
mod standing;
#[cfg(test)]
pub mod tests;

pub use features::{Feature, Features, Property, Setting, constant_codes, features, overall_features, with_nodes};
pub use id::{VERSION, id, title};
pub use pattern::Pattern;
pub use sign::Sign;
pub use standing::Standing;
