//! Reads and writes output folders and corpora, in every version of their formats.

mod causes;
mod files;
mod folder;
mod history;
pub mod layout;
mod migrate;
mod model;
mod record;
pub mod seeds;
mod skipped;
mod versioned;

pub use causes::*;
pub use files::*;
pub use folder::*;
pub use history::*;
pub use layout::{CASE_FILE, EVIDENCE_FILE, REPORT_FILE, REPRO_FILE};
pub use model::*;
pub use record::*;
pub use skipped::*;
pub use versioned::*;
