//! Reads and writes output folders and corpora, in every version of their formats.

mod causes;
mod files;
mod folder;
mod history;
pub mod layout;
mod migrate;
mod model;
mod peers;
mod record;
pub mod seeds;
mod shipped;
mod skipped;
mod versioned;

pub use causes::*;
pub use files::*;
pub use folder::*;
pub use history::*;
pub use layout::{CASE_FILE, EVIDENCE_FILE, REPORT_FILE, REPRO_FILE};
pub use model::*;
pub use peers::*;
pub use record::*;
pub use shipped::*;
pub use skipped::*;
pub use versioned::*;
