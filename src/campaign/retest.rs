//! Runs stored bugs again, to see which are gone and which are back.

use std::path::Path;

use super::focus::Reach;
use super::gate::Gate;
use super::{Campaign, Retest};
use crate::case::{Case, Moment, Verdict};
use crate::error::Result;
use crate::generate::inputs;
use crate::oracle::Harness;
use crate::store::amend;
use crate::triage::{KnownBug, Status, replay};

impl Campaign<'_> {
    /// The one that is nearest to the change, or else the first.
    fn next_retest(&self) -> Option<&Retest> {
        let left = self.state().retests.clone();
        let promise = |at: &usize| {
            let case = &self.plan.retests[*at].case;
            self.steering(case.route).focus.promise(case)
        };
        let mut ranked: Vec<_> = left.iter().map(|at| (promise(at), *at)).collect();
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
        let mut state = self.state();
        ranked.into_iter().find(|(_, at)| state.retests.remove(at)).map(|(_, at)| &self.plan.retests[at])
    }

    /// Records in a finding of the folder whether this TVM shows it.
    fn update(&self, harness: &mut Harness, case: &Case, file: &Path) -> Result<()> {
        let result = replay(harness, file, case)?;
        // Under a build or on a device of the user's, it may be absent without being fixed.
        let is_gone = result.status == Status::Fixed && harness.deployed(case) == *case;
        let (moment, mut state) = (harness.versions(case.route)?.now(), self.state());
        if !(result.is_same || is_gone) || !file.exists() {
            return Ok(());
        }
        let began = state.history.runs.first().and_then(|run| run.started.clone());
        let record = amend(file, |record| {
            // Formats 1 and 2 have no dates but those of the runs.
            record.life.first_seen =
                record.life.first_seen.take().or(began.map(|time| Moment { time, revision: None }));
            if is_gone { record.fix(result.outcome.verdict, moment) } else { record.sight(moment) }
        })?;
        let id = record.id.clone().unwrap_or_default();
        if result.status == Status::Regressed {
            let back = KnownBug::stored(&case.clone().recording(record)).filter(|_| self.gate.is_none());
            back.into_iter().for_each(|bug| self.known.add(bug));
            state.reopened.insert(id);
        } else if is_gone && self.gate.is_none() {
            state.fixed.insert(id);
        }
        Ok(())
    }

    /// Sees whether the change mends a stored bug, and searches where it was.
    fn verify(&self, gate: &Gate, harness: &mut Harness, stored: &Case) -> Result<()> {
        let mut case = Case { expected: None, comment: None, ..harness.deployed(stored) };
        let is_decided = gate.compares(case.route) && gate.change.is_in_importers();
        if case.check().is_err() || (is_decided && gate.compare(harness, &case)?.0 != Reach::Differs) {
            return Ok(());
        }
        let path = Path::new("");
        let head = replay(harness, path, stored)?;
        // A crash may only stand in front of it.
        let is_gone = !head.is_same
            && (head.outcome.verdict.is_correct()
                || [Verdict::Unsupported, Verdict::WrongResult].contains(&head.outcome.verdict));
        let is_on_base =
            harness.base.as_mut().map(|base| replay(base, path, stored)).transpose()?.is_some_and(|base| base.is_same);
        if is_gone && is_on_base {
            self.state().fixed.extend(head.expected.and_then(|record| record.id));
            self.steering(case.route).note(&case, Reach::Differs);
        } else if head.is_same == is_on_base && !is_decided {
            return Ok(());
        }
        // Other inputs show half a fix, and what lay behind a whole one.
        inputs::fill(&mut case, inputs::SAMPLES);
        self.examine(harness, &case)
    }

    pub(super) fn retest(&self, harness: &mut Harness) -> Result<()> {
        let Some(Retest { case, file }) = self.next_retest() else { return Ok(()) };
        let work = |harness: &mut Harness| {
            file.iter().try_for_each(|file| self.update(harness, case, file))?;
            self.gate
                .iter()
                .filter(|gate| !gate.change.is_empty())
                .try_for_each(|gate| self.verify(gate, harness, case))
        };
        self.contained(harness, work).map(drop)
    }
}
