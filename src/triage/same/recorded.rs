//! Compares a bug with what a stored case records.

use super::{Signature, Trigger};
use crate::case::{Case, Expected};
use crate::oracle::Bug;
use crate::triage::Fingerprint;

/// Whether a crash is the recorded one down to its frames.
pub(super) fn has_fingerprint(expected: &Expected, bug: &Bug) -> bool {
    bug.stage().is_some() && expected.symptom == Some(Fingerprint::of(bug).to_string())
}

/// Whether a bug that a stored case shows is the one that it records.
pub fn is_recorded(stored: &Case, bug: &Bug) -> bool {
    let Some(expected) = stored.expected.as_ref().filter(|expected| expected.id.is_some()) else { return false };
    let is_alike =
        Signature::recorded(expected).map_or(expected.symptom.is_none(), |own| own.matches(&Signature::of(bug)));
    let is_same_step = bug.blamed_op().zip(expected.blamed_op.as_ref()).is_none_or(|(own, recorded)| own == recorded);
    expected.bug_verdict() == bug.verdict() && (is_alike || has_fingerprint(expected, bug)) && is_same_step
}

/// Whether two minimized cases record one bug, where there is no TVM to ask: they fail alike and need the same.
pub fn are_recorded_alike(own: &Case, other: &Case) -> bool {
    let symptom = |case: &Case| case.expected.as_ref()?.symptom.clone();
    let key = |case: &Case| {
        let expected = case.expected.as_ref().filter(|expected| !expected.unreduced)?;
        let wrong = Signature::recorded(expected).filter(|signature| matches!(signature, Signature::Wrong(..)));
        let blamed = wrong.as_ref().and(expected.blamed_op.clone());
        Some((symptom(case)?, wrong, blamed, Trigger::of(case)))
    };
    own.route == other.route && symptom(own) == symptom(other) && key(own).is_some_and(|own| Some(own) == key(other))
}
