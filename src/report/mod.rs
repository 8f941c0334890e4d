//! Results for people and for other programs to read.

mod export;
pub mod html;
pub mod junit;
pub mod layers;
mod listing;
mod markdown;
pub mod repro;
pub mod terminal;

use std::path::PathBuf;

pub use export::{Export, export};

use self::repro::repro;
use crate::error::Result;
use crate::store::{
    CASE_FILE, EVIDENCE_FILE, Place, REPORT_FILE, REPRO_FILE, Record, Store, Summary, Versioned, Written,
};
use crate::triage::{Finding, Known};

/// Writes a finding's folder, in place of the stored cases that it `covers`. It gets another id if a `known`
/// bug or another finding has its own.
pub fn save(store: &Store, finding: &mut Finding, known: &Known, covers: &[PathBuf]) -> Result<Summary> {
    let folder;
    (finding.id, folder) = match store.place(&finding.id, &finding.case(), |id| known.has_id(id), covers) {
        Place::Free { id, folder } => (id, folder),
        Place::Taken(stored) => {
            finding.id = stored.id().into();
            return Ok(stored.summary());
        }
    };
    let record = Record::of(finding, &folder);
    let files = [
        (REPRO_FILE, repro(finding)?),
        (REPORT_FILE, markdown::report(finding)?),
        (EVIDENCE_FILE, record.evidence.to_json()),
        (CASE_FILE, record.case.to_json()),
    ];
    store.save(&folder, |folder| Written::in_folder(folder).write(&files)).map(|()| record.summary())
}
