//! A finding is a bug with its minimized case and its id.

use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;

use super::fixes::Fix;
use super::kernels::Kernel;
use super::locate::{self, Location};
use super::same::{Signature, is_recorded};
use super::variations::Variation;
use super::{Fingerprint, Standing, alternatives};
use crate::case::{Case, Expected, Life, Verdict};
use crate::oracle::{Bug, Harness, Judgement};
use crate::route::Route;
use crate::runner::{Stage, Versions};
use crate::target::device;
use crate::triage::id;

#[derive(Clone, Debug)]
pub struct Finding {
    pub id: String,
    pub title: String,
    pub bug: Bug,
    pub standing: Standing,
    pub first_seen_s: f64,
    pub variations: Vec<Variation>,
    pub location: Location,
    /// The guilty kernel, on an emulated GPU.
    pub kernel: Option<Kernel>,
    pub versions: Versions,
    /// The time limit under which it showed.
    pub timeout: Duration,
    /// For a bug that a change brought, what the TVM before that change gave.
    pub base: Option<Verdict>,
    /// The fix that was shown to end it.
    pub fix: Option<&'static Fix>,
}

pub fn tenths(seconds: f64) -> f64 {
    (seconds * 10.0).round() / 10.0
}

impl Finding {
    pub fn new(bug: Bug, is_minimal: bool, first_seen_s: f64, versions: Versions) -> Self {
        let standing = Standing { is_minimal, ..Standing::default() };
        Self { first_seen_s: tenths(first_seen_s), ..Self::with_standing(bug, standing, versions) }
    }

    pub fn with_standing(bug: Bug, standing: Standing, versions: Versions) -> Self {
        let (id, title) = (standing.id(&bug), standing.title(&bug));
        let ((first_seen_s, variations, location, base, fix), timeout) = (Default::default(), Harness::TIMEOUT);
        Self {
            id,
            title,
            bug,
            standing,
            first_seen_s,
            variations,
            location,
            versions,
            timeout,
            base,
            fix,
            kernel: None,
        }
    }

    pub fn expected(&self) -> Expected {
        Expected {
            verdict: self.bug.verdict(),
            id: Some(self.id.clone()),
            identity: Some(id::VERSION),
            title: Some(self.title.clone()),
            symptom: Some(Fingerprint::of(&self.bug).to_string()),
            signature: Some(Signature::of(&self.bug).to_string()),
            blamed_op: self.standing.blamed_op(&self.bug).map(String::from),
            duplicate_of: None,
            build_fault: self.bug.is_build_fault(),
            cause: match (self.fix, self.standing.is_minimal) {
                (Some(fix), _) => Some(format!("the fix {}", fix.name)),
                (None, true) => locate::cause(&self.bug, &self.location),
                (None, false) => locate::provisional_cause(&self.bug),
            },
            unreduced: !self.standing.is_minimal,
            flaky: self.standing.is_flaky,
            general: self.standing.is_general,
            first_seen_s: Some(self.first_seen_s),
            tvm: Some(self.versions.tvm.clone()),
            base: self.base,
            life: Life::default(),
        }
    }

    /// The case that is stored: the samples in the order in which they ran, and what they gave.
    pub fn case(&self) -> Case {
        self.bug.sequence().recording(self.expected())
    }
}

/// A known bug, as a result names it.
#[derive(Clone, Debug, Serialize)]
pub struct KnownAs {
    pub id: String,
    pub title: Option<String>,
    /// Its cause, in the words of its case.
    pub comment: Option<String>,
    /// Where it is filed.
    pub link: Option<String>,
    /// Whether quantfuzz has a fix for it, which `quantfuzz patch` applies.
    pub has_fix: bool,
}

impl KnownAs {
    pub fn of(stored: &Case) -> Option<Self> {
        let Expected { id, title, life, .. } = stored.expected.clone()?;
        let has_fix = Fix::ending(id.as_ref()?).is_some();
        Some(Self { id: id?, title, comment: stored.comment.clone(), link: life.link, has_fix })
    }
}

/// The result of running one file.
#[derive(Clone, Debug, Serialize)]
pub struct Outcome {
    pub path: PathBuf,
    pub route: Route,
    /// As TVM understood it.
    pub target: String,
    /// The version of TVM.
    pub tvm: Option<String>,
    pub verdict: Verdict,
    pub id: Option<String>,
    pub title: Option<String>,
    pub stage: Option<Stage>,
    pub blamed_op: Option<String>,
    pub detail: String,
    pub known: Option<KnownAs>,
}

/// The bug that a case records, if it is among those judged, and else the first.
pub fn shown<'a>(case: &Case, judgement: &'a Judgement, strict: bool) -> Option<&'a Bug> {
    judgement.symptoms().find(|bug| is_recorded(case, bug)).or_else(|| {
        let records_drift = |own: &Expected| own.id.is_some() && own.bug_verdict() == Verdict::Rounding;
        judgement.reportable(strict || case.expected.as_ref().is_some_and(records_drift)).next()
    })
}

impl Outcome {
    /// Describes the bug that is `shown`. The recorded one keeps its id, and any other gets another.
    pub fn of(path: PathBuf, case: &Case, judgement: &Judgement, strict: bool) -> Self {
        let recorded = case.expected.as_ref().filter(|expected| expected.id.is_some());
        let (standing, bug) = (recorded.map(Standing::recorded).unwrap_or_default(), shown(case, judgement, strict));
        let id = |bug: &Bug| match recorded {
            Some(expected) if is_recorded(case, bug) => expected.id.clone(),
            Some(expected) => alternatives(&standing.id(bug)).find(|id| Some(id) != expected.id.as_ref()),
            None => bug.stage().map(|_| standing.id(bug)),
        };
        Self {
            path,
            route: case.route,
            target: judgement.target.clone().unwrap_or_else(|| device::target_name(&case.options)),
            tvm: judgement.tvm.clone(),
            verdict: judgement.verdict,
            id: bug.and_then(id),
            title: bug.map(|bug| standing.title(bug)),
            stage: bug.and_then(Bug::stage),
            blamed_op: bug.and_then(|bug| standing.blamed_op(bug)).map(String::from),
            detail: bug.map_or_else(|| judgement.summary(), Bug::detail),
            known: None,
        }
    }
}
