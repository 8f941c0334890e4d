//! Results for people and for other programs to read.

mod export;
pub mod html;
pub mod junit;
pub mod layers;
mod listing;
pub mod markdown;
mod pytest;
pub mod repro;
pub mod terminal;

use std::path::PathBuf;

pub use export::{Export, export};

use self::repro::repro;
use crate::error::Result;
use crate::store::{
    CASE_FILE, EVIDENCE_FILE, Place, REPORT_FILE, REPRO_FILE, Record, Store, Summary, Versioned, Written, amend,
    load_case,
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
            let expected = amend(&stored.path, |record| record.sight(finding.versions.now()))?;
            return Ok(Record { expected, ..*stored }.summary());
        }
    };
    let mut record = Record::of(finding, &folder);
    let earlier = covers.iter().chain([&record.path]).filter_map(|path| load_case(path).ok()?.expected);
    earlier.for_each(|earlier| record.expected.inherit(&earlier));
    record.expected.sight(finding.versions.now());
    let files = [
        (REPRO_FILE, repro(finding)?),
        (REPORT_FILE, markdown::report(finding)?),
        (EVIDENCE_FILE, record.evidence.to_json()),
        (CASE_FILE, record.case.clone().recording(record.expected.clone()).to_json()),
    ];
    store.save(&folder, |folder| Written::in_folder(folder).write(&files)).map(|()| record.summary())
}
