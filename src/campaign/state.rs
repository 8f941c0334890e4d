//! How far a campaign has come, and its report of that.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Instant;

use serde::Serialize;

use super::Plan;
use super::gate::{Changed, Gate};
use super::ledger::Ledger;
use super::profile::Profile;
use super::schedule::Schedule;
use crate::error::{Error, Result};
use crate::interrupt;
use crate::route::Route;
use crate::runner::Versions;
use crate::store::{History, Record, Run, Summary, Tally, amend};
use crate::target::Tvm;
use crate::triage::Explanation;

#[derive(Clone, Debug, Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub run: Run,
    /// The new findings.
    pub findings: Vec<Summary>,
    /// How often each stored bug was seen again.
    pub known: BTreeMap<String, u64>,
    /// The stored bugs that are gone: for a gate those that only its base shows, and else those of the folder.
    pub fixed: BTreeSet<String>,
    /// The fixed findings of the folder that are back.
    pub reopened: BTreeSet<String>,
    /// How many stored bugs there was no time to run again.
    pub untested: usize,
    pub changed: Option<Changed>,
    pub waiting: usize,
    pub reductions: usize,
    pub reduction_compiles: usize,
    /// Where its time went.
    pub seconds: Profile,
    /// How many functions it has reached in the C++ of each TVM.
    pub functions: BTreeMap<String, usize>,
    pub interrupted: bool,
    /// Whether it met a bug of TVM's that was not known, minimized or not.
    #[serde(skip)]
    pub has_news: bool,
    /// The errors of our own that cost it a graph or a reduction.
    pub own_errors: Vec<String>,
    /// Why it ended early, as when its RPC server went away for good.
    #[serde(skip)]
    pub error: Option<Arc<Error>>,
}

/// What the jobs of a campaign share, under one lock.
pub struct State<'a> {
    pub schedule: Schedule,
    pub ledger: Ledger<'a>,
    pub run: Run,
    /// How many graphs of each route have crashed, or been mistyped, in a way that was seen before.
    pub repeats: BTreeMap<Route, f64>,
    pub profile: Profile,
    pub functions: BTreeMap<Tvm, HashSet<u32>>,
    /// The folder's earlier runs.
    pub history: History,
    /// Those of the plan's unreduced cases that no job has run yet.
    pub unreduced: std::slice::Iter<'a, Record>,
    /// The positions among the plan's retests of those that no job has taken.
    pub retests: BTreeSet<usize>,
    pub fixed: BTreeSet<String>,
    pub reopened: BTreeSet<String>,
    pub saved: Instant,
    pub exchanged: Instant,
    pub own_errors: Vec<String>,
    pub error: Option<Error>,
}

impl State<'_> {
    pub fn tally(&mut self, route: Route) -> &mut Tally {
        self.run.routes.entry(route).or_default()
    }

    pub fn mark(&mut self) {
        self.run.elapsed_s = self.schedule.elapsed();
        self.run.mark(self.ledger.count());
    }

    pub fn save(&mut self) -> Result<()> {
        self.saved = Instant::now();
        self.history.save(std::slice::from_ref(&self.run))
    }

    pub fn record(&mut self, explanations: Vec<Explanation>, versions: &Versions) -> Result<()> {
        for explanation in explanations {
            match explanation {
                Explanation::Known(id) => self.ledger.count_known(id),
                Explanation::New(bug) => self.ledger.add(*bug, self.schedule.elapsed(), versions)?,
            }
        }
        Ok(())
    }

    /// Writes into the folder's findings when each was last seen.
    pub fn save_sightings(&self, plan: &Plan) -> Result<()> {
        let stored = plan.retests.iter().filter_map(|own| Some((own.case.expected.clone()?.id, own.file.clone()?)));
        let found = self.ledger.summaries().into_iter().map(|own| (own.outcome.id, own.outcome.path));
        for (id, file) in stored.chain(found).filter(|(_, file)| file.exists()) {
            let Some(time) = id.and_then(|id| self.ledger.last_seen.get(&id)) else { continue };
            amend(&file, |record| {
                record.life.last_seen.iter_mut().for_each(|seen| seen.time = time.max(&seen.time).clone())
            })?;
        }
        Ok(())
    }

    pub fn report(&self, gate: Option<&Gate>) -> Report {
        let findings = self.ledger.summaries();
        let is_stored = |id: &String| findings.iter().all(|own| own.outcome.id.as_ref() != Some(id));
        Report {
            run: self.run.clone(),
            known: self.ledger.explained().clone().into_iter().filter(|(id, _)| is_stored(id)).collect(),
            findings,
            fixed: self.fixed.clone(),
            reopened: self.reopened.clone(),
            untested: self.retests.len(),
            changed: gate.map(Gate::changed),
            waiting: self.ledger.waiting(),
            reductions: self.ledger.reductions,
            reduction_compiles: self.ledger.reduction_compiles,
            seconds: self.profile.clone(),
            functions: self.functions.iter().map(|(tvm, reached)| (tvm.to_string(), reached.len())).collect(),
            interrupted: interrupt::check().is_err(),
            has_news: self.ledger.has_news() || (gate.is_none() && !self.reopened.is_empty()),
            own_errors: self.own_errors.clone(),
            error: None,
        }
    }
}
