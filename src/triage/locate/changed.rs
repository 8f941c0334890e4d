//! The suspects for a bug that a change brought: the changed lines that its case runs.

use itertools::Itertools;

use super::{Reason, Suspect};
use crate::error::Result;
use crate::oracle::{Bug, Depth, Harness};
use crate::runner::ChangedLine;

/// A case that runs more changed functions than this is located like any other.
const MOST_FUNCTIONS: usize = 3;

/// The first changed line that the case runs in each function.
pub fn suspects(harness: &mut Harness, bug: &Bug) -> Result<Vec<Suspect>> {
    if harness.base.is_none() {
        return Ok(vec![]);
    }
    // A worker keeps its last program compiled.
    harness.restart(bug.case.route)?;
    let earlier = std::mem::take(&mut harness.touched);
    harness.examine(&bug.case, Depth::AsItIs, |_| true)?;
    let lines = harness.changed_lines(&harness.touched);
    let lines = lines.into_iter().unique_by(|line| (&line.file, &line.function)).cloned().collect_vec();
    harness.touched.lines.extend(earlier.lines);
    let count = lines.len();
    let suspect = |ChangedLine { file, line, function, source }| {
        Some(Suspect { file, line, function: function?, source, reason: Reason::Changed, share: 0.0 })
    };
    Ok(lines.into_iter().filter(|_| count <= MOST_FUNCTIONS).filter_map(suspect).collect())
}
