//! The features of a case, and the id and title that they give its bug.

mod features;
mod id;
mod standing;
#[cfg(test)]
pub mod tests;

pub use features::{
    Feature, Features, Property, Setting, all_features, constant_codes, features, overall_features, with_nodes,
};
pub use id::{Fingerprint, VERSION, title};
pub use standing::Standing;
