//! A gate: a campaign that aims at a change, and reports only what that change brought.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::Serialize;

use super::focus::Reach;
use super::{Campaign, Change};
use crate::case::{Case, Verdict};
use crate::error::Result;
use crate::oracle::{Bug, Depth, Harness, Lowered};
use crate::route::Route;
use crate::runner::ChangedLine;
use crate::triage::{Explanation, Known, Provenance, provenance};

/// How many graphs are lowered on both TVMs, at most, for one to compile: so many of the best of so many draws.
const DRAWS: usize = 3;
const LOWERED_PER_DRAW: usize = 4;

pub struct Gate<'a> {
    pub change: &'a Change,
    /// The stored bugs. One that the base has too may lie behind a fix, but none explains what the base gets right.
    stored: Known,
    /// The positions of the changed lines that have run.
    reached: Mutex<BTreeSet<usize>>,
    old: AtomicU64,
    undecided: Mutex<BTreeMap<Route, String>>,
}

/// What a gate has to say of its change.
#[derive(Clone, Debug, Serialize)]
pub struct Changed {
    pub base: String,
    pub head: String,
    pub files: Vec<String>,
    pub libraries: Vec<String>,
    /// How many changed lines of Python can run, and how many did.
    pub lines: usize,
    pub reached: usize,
    pub unreached: Vec<ChangedLine>,
    /// How many failures the base has too.
    pub old_failures: u64,
    /// For each route with a graph that is right on the base and cannot be judged on the head, the reason.
    pub undecided: BTreeMap<Route, String>,
}

impl<'a> Gate<'a> {
    pub fn new(change: &'a Change, stored: &[Case]) -> Self {
        let (reached, old, undecided) = Default::default();
        Self { change, stored: Known::of(stored), reached, old, undecided }
    }

    pub fn changed(&self) -> Changed {
        let Change { files, lines, libraries, tvms: [base, head] } = self.change;
        let reached = self.reached.lock().expect("no holder panics");
        let unreached = (0..).zip(lines).filter(|(at, _)| !reached.contains(at));
        Changed {
            base: base.clone(),
            head: head.clone(),
            files: files.clone(),
            libraries: libraries.clone(),
            lines: lines.len(),
            reached: reached.len(),
            unreached: unreached.map(|(_, line)| line.clone()).collect(),
            old_failures: self.old.load(Ordering::Relaxed),
            undecided: self.undecided.lock().expect("no holder panics").clone(),
        }
    }

    /// Asks whether the change is why a graph could not be judged. The head runs it again, since a busy
    /// machine can be the reason too.
    pub fn note_undecided(&self, harness: &mut Harness, case: &Case) -> Result<()> {
        let judge = |harness: &mut Harness| harness.examine(case, Depth::AsItIs, |_| true);
        if harness.base.as_deref_mut().map(judge).transpose()?.is_some_and(|base| base.verdict.is_correct())
            && let head = judge(harness)?
            && head.verdict == Verdict::Undecided
        {
            self.undecided.lock().expect("no holder panics").insert(case.route, head.summary());
        }
        Ok(())
    }

    /// How near the head has come to the change since this was last asked.
    pub fn reach(&self, harness: &mut Harness) -> Reach {
        let touched = std::mem::take(&mut harness.touched);
        self.reached.lock().expect("no holder panics").extend(&touched.lines);
        match (harness.changed_lines(&touched).is_empty(), touched.is_near) {
            (false, _) => Reach::Line,
            (true, true) => Reach::Function,
            (true, false) => Reach::Nothing,
        }
    }

    /// Whether it is cheaper on this route to compare what the two make of a graph than to compile it.
    pub fn compares(&self, route: Route) -> bool {
        self.change.is_in_python() && route.screened_per_compile() > 0
    }

    /// Lowers a case on both TVMs. Gives how near it comes to the change, and whether the head takes it.
    pub fn compare(&self, harness: &mut Harness, case: &Case) -> Result<(Reach, bool)> {
        self.reach(harness);
        let legalizes = !self.change.is_in_importers();
        let (head, reach) = (harness.lower(case, legalizes)?, self.reach(harness));
        let base = harness.base.as_mut().map(|base| base.lower(case, legalizes)).transpose()?;
        let is_taken = matches!(head, Lowered::Module(_));
        Ok((if base.is_some_and(|base| base != head) { Reach::Differs } else { reach }, is_taken))
    }

    /// The id of the stored bug that explains a failure, if the base has that bug too.
    fn behind_a_fix(&self, harness: &mut Harness, bug: &Bug) -> Result<Option<String>> {
        let id = match self.stored.explain(harness, bug)? {
            Explanation::Known(id) => Some(id),
            // A fix lets new operators reach an old crash, and no stored case can have those.
            Explanation::New(_) => self.stored.with_error_of(bug),
        };
        let (Some(id), Some(base)) = (id, &mut harness.base) else { return Ok(None) };
        Ok(self.stored.is_on_base(base, &id)?.then_some(id))
    }

    /// What is made of a failure, unless the base has it too. `found` has the gate's own findings.
    pub fn explain(&self, harness: &mut Harness, found: &Known, bug: &Bug) -> Result<Option<Explanation>> {
        // Two TVMs that differ in nothing need no base.
        let known = match harness.base.as_mut().map_or(Ok(Provenance::Old), |base| provenance(base, bug))? {
            Provenance::Old => {
                self.old.fetch_add(1, Ordering::Relaxed);
                return Ok(None);
            }
            Provenance::Uncovered => self.behind_a_fix(harness, bug)?,
            Provenance::Spread | Provenance::Brought => None,
        };
        known.map_or_else(|| found.explain(harness, bug), |id| Ok(Explanation::Known(id))).map(Some)
    }
}

impl Campaign<'_> {
    /// The next graph to compile: the first of which the two TVMs make different things, or else the one that
    /// comes nearest to the change, since that may act later in the compile.
    pub(super) fn aim(&self, gate: &Gate, harness: &mut Harness, route: Route) -> Result<(Case, Reach)> {
        let mut tried = vec![];
        for case in (0..DRAWS).flat_map(|_| self.steering(route).propose().into_iter().take(LOWERED_PER_DRAW)) {
            let (reach, is_taken) = gate.compare(harness, &case)?;
            if reach == Reach::Differs {
                self.state().tally(route).screened += tried.len() as u64;
                return Ok((case, reach));
            }
            let mut steering = self.steering(route);
            steering.learn(&case, is_taken);
            steering.note(&case, reach);
            tried.push((is_taken, reach, case));
        }
        self.state().tally(route).screened += tried.len() as u64 - 1;
        let nearest = tried.into_iter().rev().max_by_key(|(is_taken, reach, _)| (*is_taken, *reach));
        Ok(nearest.map(|(_, reach, case)| (case, reach)).expect("some were drawn"))
    }
}
