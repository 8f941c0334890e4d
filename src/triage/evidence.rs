//! What a run showed of a bug, kept so that a finding can be looked at without TVM.

use itertools::{Itertools, izip};
use serde::{Deserialize, Serialize};

use super::locate::Location;
use super::{Finding, Variation};
use crate::ir::{number, unravel};
use crate::oracle::{Bug, Symptom, Violation};
use crate::runner::Stage;

/// How many elements are kept, around the worst.
const MOST_ELEMENTS: usize = 32;
const ERROR_LINES: usize = 25;

/// One element of a wrong tensor. The numbers are text, since JSON has no infinity or NaN.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Element {
    pub index: Vec<usize>,
    /// The framework's value.
    pub expected: Option<String>,
    pub legal: String,
    pub actual: String,
    pub is_legal: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Evidence {
    pub detail: String,
    /// The target, as TVM understood it.
    pub target: Option<String>,
    pub stage: Option<Stage>,
    pub blamed_op: Option<String>,
    /// The position of the guilty node in the graph.
    pub blamed_node: Option<usize>,
    pub elements: Vec<Element>,
    /// The frames of a crash, and the end of what TVM said.
    pub error: Option<String>,
    pub variations: Vec<Variation>,
    #[serde(flatten)]
    pub location: Location,
}

fn elements(violation: &Violation) -> Vec<Element> {
    let Violation { legal, actual, reference, .. } = violation;
    let expected = |offset| reference.as_ref().and_then(|tensor| tensor.iter().nth(offset)).map(|value| number(*value));
    let all = izip!(0.., legal, actual).filter(|_| legal.shape() == actual.shape() && !violation.kind.is_structural());
    let shown = all.skip(violation.offset.saturating_sub(MOST_ELEMENTS / 2)).take(MOST_ELEMENTS);
    let elements = shown.map(|(offset, interval, value)| Element {
        index: unravel(offset, legal.shape()),
        expected: expected(offset),
        legal: interval.to_string(),
        actual: number(*value),
        is_legal: interval.excess(*value) <= 0.0,
    });
    elements.collect()
}

fn error(bug: &Bug) -> Option<String> {
    let Symptom::Crash(crash) = &bug.symptom else { return None };
    let text = format!("{}\n{}", crash.failure.log.trim(), crash.failure.message.trim());
    let frames = crash.failure.frames.iter().map(|frame| format!("in tvm/{frame}"));
    Some(frames.chain(text.trim().lines().tail(ERROR_LINES).map(String::from)).join("\n"))
}

impl Finding {
    pub fn evidence(&self) -> Evidence {
        let (bug, violation) = (&self.bug, self.bug.violation());
        Evidence {
            detail: bug.detail(),
            target: bug.target.clone(),
            stage: bug.stage(),
            blamed_op: self.standing.blamed_op(bug).map(String::from),
            blamed_node: violation
                .filter(|_| !self.standing.is_general)
                .and_then(|violation| violation.blamed(&bug.case.graph)),
            elements: violation.map(elements).unwrap_or_default(),
            error: error(bug),
            location: self.location.clone(),
            variations: self.variations.clone(),
        }
    }
}
