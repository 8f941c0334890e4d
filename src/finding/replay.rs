//! Runs a stored case again, and compares what it gives with what it recorded.

use std::fmt;
use std::path::Path;
use std::time::Instant;

use serde::Serialize;

use super::{Outcome, revisit};
use crate::case::{Case, Expected, Verdict};
use crate::device;
use crate::error::Result;
use crate::identity::{self, Sign};
use crate::judge::{Depth, Harness};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Expected,
    /// It has a bug that it did not record, or TVM can no longer be judged on it.
    Regressed,
    /// Its recorded bug is gone.
    Fixed,
    /// It cannot run here: it needs a device, or leave to run its build script.
    Skipped,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Replayed {
    #[serde(flatten)]
    pub outcome: Outcome,
    pub status: Status,
    /// The version of TVM.
    pub tvm: String,
    pub expected: Option<Expected>,
    pub seconds: f64,
    /// What the case would record now.
    #[serde(skip)]
    pub observed: Expected,
}

fn status(expected: Option<&Expected>, now: &Outcome) -> Status {
    // Whether a correct TVM matches or only rounds differently depends on the processor.
    let (verdict, id) = expected.map_or((Verdict::Match, None), |expected| (expected.verdict, expected.id.as_ref()));
    if verdict == now.verdict && id.is_none_or(|id| Some(id) == now.id.as_ref()) {
        Status::Expected
    } else if now.verdict.is_correct() {
        if verdict.is_correct() && id.is_none() { Status::Expected } else { Status::Fixed }
    } else if verdict.is_bug() && now.verdict == Verdict::Unsupported {
        Status::Fixed
    } else {
        Status::Regressed
    }
}

pub fn replay(harness: &mut Harness, path: &Path, case: &Case) -> Result<Replayed> {
    let (tvm, start) = (harness.versions(case.route)?.tvm, Instant::now());
    let expected = case.expected.as_ref();
    let is_finding = expected.is_some_and(|expected| expected.id.is_some());
    let deployed = &harness.deployed(case);
    let mut judgement = if is_finding {
        revisit(harness, deployed)?
    } else {
        harness.examine(deployed, Depth::IfInDoubt, |_| false)?
    };
    // The recorded bug keeps its id under the user's own build and device.
    judgement.bugs.iter_mut().chain(&mut judgement.flip).for_each(|bug| bug.case.options = case.options.clone());
    let is_skipped = harness.obstacle(case.route, &deployed.options)?.is_some()
        || judgement.note.as_deref() == Some(device::LACKS_INSTRUCTION);
    let outcome = Outcome::of(path.into(), case, &judgement, false);
    let bug = judgement.reportable(true).next().filter(|_| outcome.id.is_some());
    let observed = Expected {
        verdict: outcome.verdict,
        id: outcome.id.clone(),
        identity: bug
            .and(expected.filter(|_| is_finding).map_or(Some(identity::VERSION), |expected| expected.identity)),
        title: outcome.title.clone(),
        symptom: bug.map(|bug| Sign::of(bug).to_string()),
        cause: expected.filter(|expected| expected.id == outcome.id).and_then(|expected| expected.cause.clone()),
        unreduced: bug.is_some() && expected.is_none_or(|expected| expected.unreduced || !is_finding),
        flaky: bug.and(expected).is_some_and(|expected| expected.flaky),
        general: bug.and(expected).is_some_and(|expected| expected.general),
        first_seen_s: None,
        tvm: Some(tvm.clone()),
    };
    let status = if is_skipped { Status::Skipped } else { status(expected, &outcome) };
    let seconds = start.elapsed().as_secs_f64();
    Ok(Replayed { outcome, status, tvm, expected: expected.cloned(), seconds, observed })
}
