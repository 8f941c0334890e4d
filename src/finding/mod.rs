//! A finding is a bug with its minimized case, its id, and the files that a maintainer is handed.

mod blame;
mod evidence;
mod export;
mod known;
mod minimize;
mod record;
mod replay;
mod repro;
mod store;
#[cfg(test)]
mod tests;
mod versioned;

use std::path::{Path, PathBuf};

use serde::Serialize;

pub use blame::Variation;
pub use evidence::Evidence;
pub use export::{Export, export};
pub use known::{Known, evasions};
pub use minimize::{Minimized, minimize};
pub use record::Record;
pub use replay::{Replayed, Status, replay};
use repro::pytest;
pub use repro::repro;
pub use store::{
    CASE_FILE, EVIDENCE_FILE, REPRO_FILE, Store, case_files, load_artifact, load_case, load_cases, write_atomically,
};
pub use versioned::{Versioned, read_json};

use crate::case::{Case, Expected, Verdict};
use crate::identity::{self, Sign};
use crate::judge::{Bug, Judgement};
use crate::route::Route;
use crate::worker::{Stage, Versions};

#[derive(Clone, Debug)]
pub struct Finding {
    pub id: String,
    pub title: String,
    pub bug: Bug,
    /// Whether reduction reached its fixed point.
    pub is_minimal: bool,
    pub first_seen_s: f64,
    pub variations: Vec<Variation>,
    pub versions: Versions,
}

impl Finding {
    pub fn new(bug: Bug, is_minimal: bool, first_seen_s: f64, versions: Versions) -> Self {
        let (id, title) = (identity::id(&bug, is_minimal, identity::VERSION), identity::title(&bug, is_minimal));
        let first_seen_s = (first_seen_s * 10.0).round() / 10.0;
        Self { id, title, bug, is_minimal, first_seen_s, variations: vec![], versions }
    }

    /// The finding as it is stored in `dir`.
    pub fn record(&self, dir: &Path) -> Record {
        let expected = Expected {
            verdict: self.bug.verdict(),
            id: Some(self.id.clone()),
            identity: Some(identity::VERSION),
            title: Some(self.title.clone()),
            symptom: Some(Sign::of(&self.bug).to_string()),
            unreduced: !self.is_minimal,
            first_seen_s: Some(self.first_seen_s),
            tvm: Some(self.versions.tvm.clone()),
        };
        let case = Case { expected: Some(expected.clone()), ..self.bug.case.clone() };
        Record { path: dir.join(CASE_FILE), case, expected, evidence: self.evidence() }
    }
}

/// The result of running one file.
#[derive(Clone, Debug, Serialize)]
pub struct Outcome {
    pub path: PathBuf,
    pub route: Route,
    pub verdict: Verdict,
    pub id: Option<String>,
    pub title: Option<String>,
    pub stage: Option<Stage>,
    pub blamed_op: Option<String>,
    pub detail: String,
}

#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    #[serde(flatten)]
    pub outcome: Outcome,
    pub dir: PathBuf,
    pub nodes: usize,
    pub ops: Vec<String>,
    pub first_seen_s: f64,
    pub minimized: bool,
}

impl Outcome {
    /// Describes the bug that the case recorded, if it is among those judged, and else the first.
    pub fn of(path: PathBuf, case: &Case, judgement: &Judgement, strict: bool) -> Self {
        let recorded = case.expected.as_ref().filter(|expected| expected.id.is_some());
        let is_minimal = recorded.is_some_and(|expected| !expected.unreduced);
        let version = recorded.map_or(identity::VERSION, Expected::identity);
        let id =
            |bug: &Bug| (recorded.is_some() || bug.stage().is_some()).then(|| identity::id(bug, is_minimal, version));
        let bugs =
            || judgement.reportable(strict || recorded.is_some_and(|expected| expected.verdict == Verdict::Rounding));
        let bug = bugs().find(|bug| recorded.is_some_and(|expected| expected.id == id(bug))).or_else(|| bugs().next());
        Self {
            path,
            route: case.route,
            verdict: judgement.verdict,
            id: bug.and_then(id),
            title: bug.map(|bug| identity::title(bug, is_minimal)),
            stage: bug.and_then(Bug::stage),
            blamed_op: bug.and_then(Bug::blamed_op).map(String::from),
            detail: bug.map_or_else(|| judgement.summary(), Bug::detail),
        }
    }
}
