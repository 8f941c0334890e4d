//! Results for people and for other programs to read.

pub mod html;
pub mod junit;
pub mod layers;
mod listing;
mod markdown;
pub mod model;
pub mod terminal;

use crate::error::Result;
use crate::finding::{CASE_FILE, EVIDENCE_FILE, Finding, REPORT_FILE, REPRO_FILE, Store, Summary, Versioned, repro};

/// Writes a finding's folder. A minimized finding does not give way to an unreduced one.
pub fn save(store: &Store, finding: &Finding) -> Result<Summary> {
    if let Some(stored) = store.record(&finding.id).filter(|stored| stored.is_minimal() && !finding.standing.is_minimal)
    {
        return Ok(stored.summary());
    }
    let record = finding.record(&store.folder(&finding.id));
    let files = [
        (REPRO_FILE, repro(finding)?),
        (REPORT_FILE, markdown::report(finding)?),
        (EVIDENCE_FILE, record.evidence.to_json()),
        (CASE_FILE, record.case.to_json()),
    ];
    store.save(&finding.id, &files).map(|_| record.summary())
}
