//! A finding is a bug with its minimized case, its id, and the files that a maintainer is handed.

mod blame;
mod causes;
mod culprit;
mod evidence;
mod export;
mod general;
mod known;
mod minimize;
mod record;
mod replay;
mod repro;
mod skipped;
mod store;
#[cfg(test)]
mod tests;
mod trial;
mod versioned;

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;

pub use blame::Variation;
pub use causes::{Group, by_cause};
pub use culprit::crashing_op;
pub use evidence::Evidence;
pub use export::{Export, export};
pub use known::{Known, evasions};
pub use minimize::{Minimized, minimize, shrink};
pub use record::Record;
pub use replay::{Replayed, Status, replay};
use repro::pytest;
pub use repro::repro;
pub use skipped::{Skipped, Unreadable, alternatives};
pub use store::{
    CASE_FILE, EVIDENCE_FILE, REPORT_FILE, REPRO_FILE, Store, case_files, load_artifact, load_case, load_cases,
    write_atomically,
};
pub use trial::revisit;
pub use versioned::{Versioned, read_json};

use crate::case::{Case, Expected, Verdict};
use crate::device;
use crate::identity::{self, Sign, Standing};
use crate::judge::{Bug, Harness, Judgement};
use crate::locate::{self, Location, Suspect};
use crate::route::Route;
use crate::worker::{Stage, Versions};

#[derive(Clone, Debug)]
pub struct Finding {
    pub id: String,
    pub title: String,
    pub bug: Bug,
    pub standing: Standing,
    pub first_seen_s: f64,
    pub variations: Vec<Variation>,
    pub location: Location,
    pub versions: Versions,
    /// The time limit under which it showed.
    pub timeout: Duration,
}

pub fn tenths(seconds: f64) -> f64 {
    (seconds * 10.0).round() / 10.0
}

/// Whether this is the bug whose id a case records.
pub fn is_recorded(bug: &Bug, expected: &Expected) -> bool {
    expected.id == Some(Standing::recorded(expected).id(bug, expected.identity()))
}

impl Finding {
    pub fn new(bug: Bug, is_minimal: bool, first_seen_s: f64, versions: Versions) -> Self {
        let standing = Standing { is_minimal, ..Standing::default() };
        Self { first_seen_s: tenths(first_seen_s), ..Self::with_standing(bug, standing, versions) }
    }

    pub fn with_standing(bug: Bug, standing: Standing, versions: Versions) -> Self {
        let (id, title) = (standing.id(&bug, identity::VERSION), standing.title(&bug));
        let (variations, location) = Default::default();
        Self { id, title, bug, standing, first_seen_s: 0.0, variations, location, versions, timeout: Harness::TIMEOUT }
    }

    fn expected(&self) -> Expected {
        Expected {
            verdict: self.bug.verdict(),
            id: Some(self.id.clone()),
            identity: Some(identity::VERSION),
            title: Some(self.title.clone()),
            symptom: Some(Sign::of(&self.bug).to_string()),
            cause: match self.standing.is_minimal {
                true => locate::cause(&self.bug, &self.location),
                false => locate::provisional_cause(&self.bug),
            },
            unreduced: !self.standing.is_minimal,
            flaky: self.standing.is_flaky,
            general: self.standing.is_general,
            first_seen_s: Some(self.first_seen_s),
            tvm: Some(self.versions.tvm.clone()),
        }
    }

    /// The case that is stored: the samples in the order in which they ran, and what they gave.
    pub fn case(&self) -> Case {
        self.bug.sequence().recording(self.expected())
    }

    /// The finding as it is stored in `dir`.
    pub fn record(&self, dir: &Path) -> Record {
        Record { path: dir.join(CASE_FILE), case: self.case(), expected: self.expected(), evidence: self.evidence() }
    }
}

/// The result of running one file.
#[derive(Clone, Debug, Serialize)]
pub struct Outcome {
    pub path: PathBuf,
    pub route: Route,
    /// As TVM understood it.
    pub target: String,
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
    pub flaky: bool,
    /// What the findings of one cause share.
    pub cause: String,
    /// It comes from how the toolchain was built, so it is no bug of TVM's.
    pub build_fault: bool,
    pub suspects: Vec<Suspect>,
    /// The first pass that is wrong.
    pub pass: Option<String>,
    /// The passes that the case needs.
    pub passes: Vec<&'static str>,
}

impl Outcome {
    /// Describes the bug that the case recorded, if it is among those judged, and else the first.
    pub fn of(path: PathBuf, case: &Case, judgement: &Judgement, strict: bool) -> Self {
        let recorded = case.expected.as_ref().filter(|expected| expected.id.is_some());
        let standing = recorded.map(Standing::recorded).unwrap_or_default();
        let version = recorded.map_or(identity::VERSION, Expected::identity);
        let id = |bug: &Bug| (recorded.is_some() || bug.stage().is_some()).then(|| standing.id(bug, version));
        let bugs =
            || judgement.reportable(strict || recorded.is_some_and(|expected| expected.verdict == Verdict::Rounding));
        let bug = bugs().find(|bug| recorded.is_some_and(|expected| expected.id == id(bug))).or_else(|| bugs().next());
        Self {
            path,
            route: case.route,
            target: judgement.target.clone().unwrap_or_else(|| device::target_name(&case.options)),
            verdict: judgement.verdict,
            id: bug.and_then(id),
            title: bug.map(|bug| standing.title(bug)),
            stage: bug.and_then(Bug::stage),
            blamed_op: bug.and_then(|bug| standing.blamed_op(bug)).map(String::from),
            detail: bug.map_or_else(|| judgement.summary(), Bug::detail),
        }
    }
}
