//! Minimizes an occurrence, and finds out whether its bug is a new one.

use std::path::Path;

use super::ledger::Settled;
use crate::error::Result;
use crate::oracle::{Bug, Harness};
use crate::triage::fixes::Fixes;
use crate::triage::{Explanation, Known, KnownBug, Minimized, Watcher, replay};

/// How the reduction of an occurrence ends, and its minimized bug with how many compiles that took. `like`
/// gives the other occurrences that a new bug may explain, by their tickets.
pub fn settle(
    harness: &mut Harness,
    (known, fixes): (&Known, &Fixes),
    bug: &Bug,
    watcher: Watcher,
    like: impl FnOnce(&KnownBug) -> Vec<(usize, Bug)>,
) -> Result<(Settled, Option<(Bug, usize)>)> {
    // It may have been queued just before the bug that explains it was minimized.
    let bug = match known.explain(harness, bug)? {
        Explanation::Known(id) => return Ok((Settled::Known(id), None)),
        Explanation::New(bug) => bug,
    };
    let Some(mut minimized) = crate::triage::shrink(harness, &bug, watcher)? else {
        return Ok((Settled::NotItsOwn, None));
    };
    let standing = minimized.finding.standing;
    if !standing.is_minimal && !standing.is_flaky {
        return Ok((Settled::Unfinished(minimized.finding.into()), None));
    }
    if let Some(base) = &mut harness.base {
        let on_base = replay(base, Path::new(""), &minimized.finding.case())?;
        if on_base.is_same {
            return Ok((Settled::NotItsOwn, None));
        }
        minimized.finding.base = Some(on_base.outcome.verdict);
    }
    let Minimized { finding, compiles, .. } = &minimized;
    let mut found = KnownBug::found(harness, finding)?;
    let reduced = (standing.is_minimal && !standing.is_general).then(|| (finding.bug.clone(), *compiles));
    let settled = match (known.identify(harness, &found, &finding.bug)?, minimized.earlier.take()) {
        (Some(id), _) => Settled::Known(id),
        (None, _) if !standing.is_minimal => Settled::Unfinished(minimized.finding.into()),
        (None, Some(earlier)) => {
            known.add(found);
            Settled::Effect(earlier.into(), minimized.finding.versions)
        }
        (None, None) => {
            minimized.finding.fix = fixes.ending(harness, &minimized.finding)?;
            let mut ended = minimized.finding.fix.iter().flat_map(|fix| &fix.ends);
            if let Some(id) = ended.find(|id| known.has_id(id)) {
                // It is another form of that bug, and from now on explains its own occurrences.
                found.id.clone_from(id);
                known.add(found);
                return Ok((Settled::Known(id.clone()), reduced));
            }
            minimized.locate(harness)?;
            let mut explained = vec![];
            for (ticket, other) in like(&found) {
                explained.extend(found.explains(harness, &other)?.then_some(ticket));
            }
            Settled::New(minimized.finding.into(), found.into(), explained)
        }
    };
    Ok((settled, reduced))
}
