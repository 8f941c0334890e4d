//! The names of what an output folder holds.

use std::path::Path;

pub const CASE_FILE: &str = "case.json";
pub const REPRO_FILE: &str = "repro.py";
pub const EVIDENCE_FILE: &str = "evidence.json";
pub const REPORT_FILE: &str = "report.md";

pub const FINDINGS: &str = "findings";
/// The occurrences that are not minimized yet, beyond the first of each bucket.
pub const WAITING: &str = "waiting";
/// Examples of the graphs on which TVM could not be judged.
pub const UNJUDGED: &str = "unjudged";
pub const MODELS: &str = "models";
pub const SEEDS: &str = "seeds";
/// Only a shard's folder has it. A locked file in it says that the shard is minimizing such an occurrence.
pub const CLAIMS: &str = ".claims";
/// What a gate writes for a pull request.
pub const SUMMARY_FILE: &str = "summary.md";
pub const JUNIT_FILE: &str = "junit.xml";

pub fn is_output_folder(folder: &Path) -> bool {
    folder.join(FINDINGS).is_dir()
}

/// Whether a path is one of those in an output folder that hold no finding.
pub fn is_bookkeeping(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_history = name.starts_with("campaign") && name.ends_with(".json");
    (is_history || [WAITING, UNJUDGED, MODELS, SEEDS].contains(&&*name)) && path.parent().is_some_and(is_output_folder)
}
