//! Tells a bug that needs no operator in particular, so that none is blamed for it.

use super::locate::plainest;
use super::repeat::{self, Repeat, Sought};
use super::same::Signature;
use crate::case::{Case, Verdict};
use crate::error::Result;
use crate::oracle::{Bug, Harness, Kind};
use crate::target::Options;

fn show(harness: &mut Harness, case: &Case, repeat: Repeat, is_sought: Sought) -> Result<Option<Bug>> {
    match repeat {
        Repeat::Alone | Repeat::InOrder => repeat::once(harness, case, is_sought),
        Repeat::Repeated => repeat::eventually(harness, case, repeat::MOST_PROCESSES / 4, is_sought),
    }
}

/// The bug on the plainest graph, if both of the plainest show it, with the default options or with its own.
pub fn example(harness: &mut Harness, bug: &Bug, repeat: Repeat) -> Result<Option<Bug>> {
    let signature = Signature::of(bug);
    if bug.verdict() == Verdict::Rounding || signature == Signature::Wrong(Kind::Calibration, None) {
        return Ok(None);
    }
    let is_alike = |other: &Bug| signature.includes(&Signature::of(other)) || Signature::of(other).includes(&signature);
    let mut choices = vec![Options::default(), bug.case.options.clone()];
    choices.dedup();
    for [first, second] in choices.iter().filter_map(|options| plainest(bug.case.route, options)) {
        if let Some(example) = show(harness, &first, repeat, &is_alike)?
            && show(harness, &second, repeat, &is_alike)?.is_some()
        {
            return Ok(Some(example));
        }
    }
    Ok(None)
}
