//! Tells that two minimized wrong results are one bug, although their ids differ.
//!
//! A helper that several converters share shows its bug in each of them, and reduction may stop at several
//! forms of one operator. The top suspect, and so the cause, is then often the caller.

use super::{Location, Suspect};
use crate::identity::{Feature, Features, Sign, features};
use crate::judge::Bug;

/// So many suspects of each are compared.
const LEADING: usize = 3;
/// The share of each one's evidence that must lie in the functions that they have in common.
const COMMON_EVIDENCE: f64 = 0.3;

fn attributes(bug: &Bug) -> Features {
    let mut all = bug.case.types().map(|types| features(&bug.case, &types, &bug.case.graph.nodes)).unwrap_or_default();
    all.retain(|feature| matches!(feature, Feature::Attribute(..)));
    all
}

/// Whether most of the leading suspects of `own` lead in `other` too.
fn leans_on(own: &Location, other: &Location) -> bool {
    let is_same = |a: &Suspect, b: &Suspect| (&a.file, &a.function) == (&b.file, &b.function);
    let is_common = |suspect: &&Suspect| other.suspects.iter().take(LEADING).any(|theirs| is_same(suspect, theirs));
    let shares: Vec<_> = own.suspects.iter().take(LEADING).filter(is_common).map(|suspect| suspect.share).collect();
    2 * shares.len() > LEADING && shares.iter().sum::<f64>() >= COMMON_EVIDENCE
}

/// They are wrong alike and in the same places, and one needs all the attributes that the other needs.
pub fn are_twins((a, here): (&Bug, &Location), (b, there): (&Bug, &Location)) -> bool {
    let is_within = |few: &Features, many: &Features| !few.is_empty() && few.is_subset(many);
    let (own, theirs) = (attributes(a), attributes(b));
    a.violation().is_some()
        && (a.case.route, Sign::of(a), &here.pass) == (b.case.route, Sign::of(b), &there.pass)
        && (is_within(&own, &theirs) || is_within(&theirs, &own))
        && leans_on(here, there)
        && leans_on(there, here)
}
