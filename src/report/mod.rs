//! Results for people and for other programs to read.

pub mod junit;
pub mod layers;
mod markdown;
pub mod terminal;

use crate::error::Result;
use crate::finding::{Finding, Store, Summary, repro};

/// Writes a finding's folder.
pub fn save(store: &Store, finding: &Finding) -> Result<Summary> {
    let files = [
        ("repro.py", repro(finding)?),
        ("report.md", markdown::report(finding)),
        ("case.json", finding.case().to_json()),
    ];
    Ok(finding.summary(store.save(&finding.id, &files)?))
}
