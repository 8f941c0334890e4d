//! Compares a bug with what a stored case records.

use std::sync::LazyLock;

use regex::Regex;

use super::{Signature, Trigger};
use crate::case::{Case, Expected};
use crate::identity::Fingerprint;
use crate::judge::{Bug, without_variables};

/// The error in the title of a crash.
static TITLED_ERROR: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(\w+|exit status \d+) in (convert|compile|run)(?:: (.+))?").expect("a valid pattern")
});
/// A title's error is cut short or goes on with the bug's features, so only this much of it counts.
const TITLED_CHARACTERS: usize = 60;

/// The signature that a case records. Formats 1 and 2 have it only in their symptom and their title.
pub(super) fn signature(expected: &Expected) -> Option<Signature> {
    if let Some(text) = &expected.signature {
        return Some(Signature::parse(text));
    }
    let title = expected.title.as_deref().unwrap_or_default();
    if let wrong @ Signature::Wrong(..) = Signature::parse(expected.symptom.as_ref()?) {
        let side = ["low", "high"].into_iter().find(|side| title.contains(&format!("is one step {side}")));
        return Some(side.map_or(wrong.clone(), |side| Signature::parse(&format!("{wrong} {side}"))));
    }
    let parts = TITLED_ERROR.captures(title)?;
    let said = parts.get(3).map(|said| format!("{:.TITLED_CHARACTERS$}…", without_variables(said.as_str())));
    Some(Signature::parse(&format!("{} in {}: {}", &parts[1], &parts[2], said.unwrap_or_default())))
}

/// The operator to which a case's record lays its bug. Formats 1 and 2 have that of a wrong result in their id.
pub fn recorded_op(case: &Case) -> Option<&str> {
    let Expected { blamed_op, id, symptom, .. } = case.expected.as_ref()?;
    let (id, symptom) = (id.as_ref()?, symptom.as_ref()?);
    let is_named = |op: &&str| id.contains(&format!("-{}-{symptom}-", op.replace("::", "_")));
    blamed_op.as_deref().or_else(|| case.graph.nodes.iter().map(|node| node.op.name()).find(is_named))
}

/// Whether a record is of a crash that comes from how the toolchain was built. Formats 1 and 2 say so in their title.
pub fn is_build_fault(expected: &Expected) -> bool {
    expected.build_fault || expected.title.as_ref().is_some_and(|title| title.starts_with("this build's LLVM"))
}

/// Whether a crash is the recorded one down to its frames.
pub(super) fn has_fingerprint(expected: &Expected, bug: &Bug) -> bool {
    bug.stage().is_some() && expected.symptom == Some(Fingerprint::of(bug).to_string())
}

/// Whether a bug that a stored case shows is the one that it records.
pub fn is_recorded(stored: &Case, bug: &Bug) -> bool {
    let Some(expected) = stored.expected.as_ref().filter(|expected| expected.id.is_some()) else { return false };
    let is_alike = signature(expected).map_or(expected.symptom.is_none(), |own| own.matches(&Signature::of(bug)));
    let is_same_step = bug.blamed_op().zip(recorded_op(stored)).is_none_or(|(own, recorded)| own == recorded);
    expected.verdict == bug.verdict() && (is_alike || has_fingerprint(expected, bug)) && is_same_step
}

/// Whether two minimized cases record one bug, where there is no TVM to ask: they fail alike and need the same.
pub fn are_recorded_alike(own: &Case, other: &Case) -> bool {
    let key = |case: &Case| {
        let expected = case.expected.as_ref().filter(|expected| !expected.unreduced)?;
        let wrong = signature(expected).filter(|signature| matches!(signature, Signature::Wrong(..)));
        let blamed = wrong.as_ref().and(recorded_op(case)).map(String::from);
        Some((case.route, expected.symptom.clone()?, wrong, blamed, Trigger::of(case)))
    };
    key(own).is_some_and(|own| Some(own) == key(other))
}
