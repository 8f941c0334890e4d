//! Runs a stored case again, and compares what it gives with what it recorded.

use std::path::Path;
use std::time::Instant;

use serde::Serialize;
use strum::Display;

use super::same::is_recorded;
use super::{Finding, KnownAs, Outcome, Standing, revisit, shown};
use crate::case::{Case, Expected, Life, Verdict};
use crate::error::Result;
use crate::oracle::{Depth, Harness};
use crate::target::device;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Status {
    Expected,
    /// It has a bug that it did not record or that was fixed, or TVM can no longer be judged on it.
    Regressed,
    /// Its recorded bug is gone.
    Fixed,
    /// It cannot run here: it needs a device, or leave to run its build script.
    Skipped,
}

#[derive(Clone, Debug, Serialize)]
pub struct Replayed {
    #[serde(flatten)]
    pub outcome: Outcome,
    pub status: Status,
    pub expected: Option<Expected>,
    pub seconds: f64,
    /// What the case would record now. A failure of the machine or of the framework says nothing of TVM.
    #[serde(skip)]
    pub observed: Option<Expected>,
    /// Whether it shows the bug that it records.
    #[serde(skip)]
    pub is_same: bool,
}

/// `is_same` says that the case shows the bug that it records.
fn status(expected: Option<&Expected>, now: &Outcome, is_same: bool) -> Status {
    let is_fixed = expected.is_some_and(Expected::is_fixed);
    let (verdict, id) = expected.map_or((Verdict::Match, None), |expected| (expected.verdict, expected.id.as_ref()));
    let id = id.filter(|_| !is_fixed);
    // Whether a correct TVM matches or only rounds differently depends on the processor.
    if is_same && is_fixed {
        Status::Regressed
    } else if is_same || (verdict == now.verdict && id.is_none()) {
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
    let (versions, start) = (harness.versions(case.route)?, Instant::now());
    let expected = case.expected.as_ref();
    let is_finding = expected.is_some_and(|expected| expected.id.is_some());
    let deployed = &harness.deployed(case);
    let mut judgement = if is_finding {
        revisit(harness, deployed)?
    } else {
        harness.examine(deployed, Depth::IfInDoubt, |_| false)?
    };
    // A bug has the same id and title under the user's own build and device.
    judgement.symptoms_mut().for_each(|bug| bug.case.options = case.options.clone());
    let is_skipped = harness.obstacle(case.route, &deployed.options)?.is_some()
        || judgement.note.as_deref() == Some(device::LACKS_INSTRUCTION);
    let mut outcome = Outcome::of(path.into(), case, &judgement, false);
    let (bug, tvm) = (shown(case, &judgement, false), outcome.tvm.clone());
    let is_same = bug.is_some_and(|bug| is_recorded(case, bug));
    let status = if is_skipped { Status::Skipped } else { status(expected, &outcome, is_same) };
    outcome.known = KnownAs::of(case).filter(|_| is_same);
    let observed = match (bug, expected.filter(|_| is_finding).cloned()) {
        (Some(_), Some(mut record)) if is_same => {
            record.sight(versions.now());
            Some(record)
        }
        (Some(bug), earlier) => {
            let (standing, now) = (expected.map(Standing::recorded).unwrap_or_default(), versions.now());
            let found = Finding::with_standing(bug.clone(), standing, versions).expected();
            let life = Life { history: earlier.map(|record| record.life.history).unwrap_or_default(), ..found.life };
            let mut record =
                Expected { id: outcome.id.clone().or(found.id), cause: None, first_seen_s: None, life, ..found };
            record.sight(now);
            Some(record)
        }
        _ if matches!(outcome.verdict, Verdict::Undecided | Verdict::ReferenceFault) => None,
        (None, Some(mut record)) => {
            record.fix(outcome.verdict, versions.now());
            Some(record)
        }
        (None, None) => Some(Expected { tvm, ..Expected::new(outcome.verdict) }),
    };
    let (expected, seconds) = (expected.cloned(), start.elapsed().as_secs_f64());
    Ok(Replayed { outcome, status, expected, seconds, observed, is_same })
}
