//! A campaign: jobs that generate, judge and minimize until the budget is spent.

pub mod bench;
mod coverage;
mod ledger;
mod merge;
mod probe;
mod round;
mod schedule;
mod settle;
mod steering;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Barrier, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use serde::Serialize;

pub use merge::merge;
pub use probe::{Imports, probe};
pub use steering::Steering;

use self::ledger::{Ledger, Settled};
use self::schedule::{Schedule, Task};
use crate::case::Case;
use crate::error::{Error, Result};
use crate::generate::Constraints;
use crate::interrupt;
use crate::oracle::{Bug, Harness};
use crate::route::Route;
use crate::runner::Coverage;
use crate::store::seeds::Seed;
use crate::store::{History, Record, Run, Store, Summary, Tally};
use crate::triage::{Finding, Known, is_recorded};

/// How often the record of the run is written.
const SAVE_INTERVAL: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug)]
pub enum Budget {
    Time(Duration),
    /// For each route.
    Cases(u64),
}

/// A part of the search that a benchmark turns off, to see what it is worth.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Part {
    /// Ranking candidates, mutation and screening
    Guidance,
    Screening,
    /// Inputs on ties and range ends
    Aiming,
}

pub struct Plan {
    /// One for each route.
    pub constraints: Vec<Constraints>,
    pub budget: Budget,
    pub seed: u64,
    /// Campaigns with one seed and different shards draw different graphs.
    pub shard: u16,
    pub jobs: usize,
    /// Report legal differences too.
    pub strict: bool,
    pub timeout: Duration,
    /// Stored cases: their bugs are known, and their graphs are mutated.
    pub corpus: Vec<Case>,
    pub seeds: Vec<Seed>,
    /// What earlier campaigns in the folder had no time to minimize.
    pub unreduced: Vec<Record>,
    pub without: Vec<Part>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub run: Run,
    /// The new findings.
    pub findings: Vec<Summary>,
    /// How often each stored bug was seen again.
    pub known: BTreeMap<String, u64>,
    pub waiting: usize,
    pub reductions: usize,
    pub reduction_compiles: usize,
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

/// Hears of a campaign's progress, from any of its threads.
pub trait Observer: Sync {
    fn found(&self, finding: &Finding, summary: &Summary);
    /// `reducing` has the smallest case so far of a reduction, and the share of its budget that is spent.
    fn progress(&self, report: &dyn Fn() -> Report, reducing: Option<(&Case, f64)>);
}

struct State<'a> {
    schedule: Schedule,
    ledger: Ledger<'a>,
    run: Run,
    /// How many graphs of each route have crashed, or been mistyped, in a way that was seen before.
    repeats: BTreeMap<Route, f64>,
    /// The folder's earlier runs.
    history: History,
    /// Those of the plan's unreduced cases that no job has run yet.
    unreduced: std::slice::Iter<'a, Record>,
    saved: Instant,
    own_errors: Vec<String>,
    error: Option<Error>,
}

struct Campaign<'a> {
    plan: &'a Plan,
    store: &'a Store,
    known: &'a Known,
    observer: &'a dyn Observer,
    state: Mutex<State<'a>>,
    steering: BTreeMap<Route, Mutex<Steering>>,
}

impl State<'_> {
    fn tally(&mut self, route: Route) -> &mut Tally {
        self.run.routes.entry(route).or_default()
    }

    fn mark(&mut self) {
        self.run.elapsed_s = self.schedule.elapsed();
        self.run.mark(self.ledger.count());
    }

    fn save(&mut self) -> Result<()> {
        self.saved = Instant::now();
        self.history.save(std::slice::from_ref(&self.run))
    }

    fn report(&self, plan: &Plan) -> Report {
        let is_stored = |id: &String| {
            plan.corpus.iter().any(|case| case.expected.as_ref().and_then(|own| own.id.as_ref()) == Some(id))
        };
        Report {
            run: self.run.clone(),
            findings: self.ledger.summaries(),
            known: self.ledger.explained().clone().into_iter().filter(|(id, _)| is_stored(id)).collect(),
            waiting: self.ledger.waiting(),
            reductions: self.ledger.reductions,
            reduction_compiles: self.ledger.reduction_compiles,
            interrupted: interrupt::check().is_err(),
            has_news: self.ledger.has_news(),
            own_errors: self.own_errors.clone(),
            error: None,
        }
    }
}

impl<'a> Campaign<'a> {
    fn state(&self) -> MutexGuard<'_, State<'a>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn steering(&self, route: Route) -> MutexGuard<'_, Steering> {
        self.steering[&route].lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn uses(&self, part: Part) -> bool {
        !self.plan.without.contains(&part)
    }

    /// Does the work for one graph. An error of our own in it, or a panic, is noted and ends only that work.
    fn contained<T>(
        &self,
        harness: &mut Harness,
        work: impl FnOnce(&mut Harness) -> Result<T>,
    ) -> Result<Result<T, String>> {
        const MOST_OWN_ERRORS: usize = 20;
        let error = match catch_unwind(AssertUnwindSafe(|| work(harness))) {
            Ok(Err(error @ (Error::Worker(_) | Error::Case(_)))) => error.to_string(),
            Ok(done) => return done.map(Ok),
            Err(panic) => {
                let words = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
                format!("a panic: {}", words.unwrap_or_default())
            }
        };
        harness.reset();
        let errors = &mut self.state().own_errors;
        errors.extend((errors.len() < MOST_OWN_ERRORS && !errors.contains(&error)).then(|| error.clone()));
        Ok(Err(error))
    }

    fn reduce(&self, harness: &mut Harness, ticket: usize, bug: &Bug) -> Result<()> {
        let watcher = &|smallest: &Case, spent| {
            self.observer.progress(&|| self.state().report(self.plan), Some((smallest, spent)));
            self.state().schedule.is_over()
        };
        let settle = |harness: &mut Harness| {
            settle::settle(harness, self.known, bug, watcher, |found| self.state().ledger.like(found))
        };
        let (settled, reduced) = self.contained(harness, settle)?.unwrap_or((Settled::Failed, None));
        if let Some((bug, compiles)) = reduced {
            self.state().ledger.reduction_compiles += compiles;
            bug.stage().inspect(|_| self.steering(bug.case.route).shun(&bug.case));
        }
        let found = self.state().ledger.settle(ticket, settled)?;
        found.inspect(|(finding, summary)| self.observer.found(finding, summary));
        Ok(())
    }

    fn finished(&self, task: &Task, time: Duration) -> Result<()> {
        let mut state = self.state();
        state.schedule.finished(task, time);
        state.mark();
        if state.saved.elapsed() < SAVE_INTERVAL { Ok(()) } else { state.save() }
    }

    /// Queues the stored occurrences that still show. The others stay as they are.
    fn resume(&self, harness: &mut Harness) -> Result<()> {
        for Record { path, case, .. } in std::iter::from_fn(|| self.state().unreduced.next()) {
            let judgement = self.contained(harness, |harness| crate::triage::revisit(harness, case))?;
            if let Some(bug) =
                judgement.iter().flat_map(|judgement| judgement.reportable(true)).find(|bug| is_recorded(case, bug))
            {
                self.state().ledger.queue(bug.clone(), None, path.clone());
            }
        }
        Ok(())
    }

    fn work(&self, harness: &mut Harness) -> Result<()> {
        loop {
            let (task, start) = {
                let State { schedule, ledger, error, .. } = &mut *self.state();
                (if error.is_some() { Task::Stop } else { schedule.next(ledger) }, Instant::now())
            };
            match &task {
                Task::Fuzz(route, count) => self.fuzz(harness, *route, *count)?,
                Task::Reduce(ticket, bug) => self.reduce(harness, *ticket, bug)?,
                Task::Wait => interrupt::check().map(|()| std::thread::sleep(Duration::from_millis(100)))?,
                Task::Stop => return Ok(()),
            }
            self.finished(&task, start.elapsed())?;
            self.observer.progress(&|| self.state().report(self.plan), None);
        }
    }

    fn job(&self, mut harness: Harness, ready: &Barrier) {
        (harness.timeout, harness.coverage) = (self.plan.timeout, Coverage::New);
        let routes: Vec<_> = self.plan.constraints.iter().map(|constraints| constraints.route).collect();
        // A job that fails tells the others, which would otherwise wait for it.
        let mut attempt = |work: &dyn Fn(&mut Harness) -> Result<()>| {
            if let Err(error) = self.contained(&mut harness, work).and_then(|done| done.map_err(Error::Worker)) {
                self.state().error.get_or_insert(error);
            }
        };
        attempt(&|harness| harness.prepare(&routes).and_then(|()| self.resume(harness)));
        ready.wait();
        attempt(&|harness| self.work(harness));
    }
}

/// Runs a campaign. Ctrl-C or an error ends it early, with all that it found.
pub fn run(
    plan: &Plan,
    harness: &(dyn Fn() -> Harness + Sync),
    store: &Store,
    history: History,
    observer: &dyn Observer,
) -> Result<Report> {
    let routes = || plan.constraints.iter().map(|constraints| constraints.route);
    // A resumed campaign does not draw its first graphs again.
    let resumptions = if plan.seeds.is_empty() { 0 } else { history.runs.len() as u64 };
    let stream = plan.seed ^ (u64::from(plan.shard) << 32) ^ (resumptions << 48);
    let steer = |constraints: &Constraints| {
        (constraints.route, Mutex::new(Steering::new(constraints.clone(), stream, &plan.corpus, &plan.seeds)))
    };
    let known = &Known::of(&plan.corpus);
    let state = Mutex::new(State {
        schedule: Schedule::new(plan),
        ledger: Ledger::new(store, known),
        run: Run::new(plan.seed, plan.shard, routes()),
        repeats: BTreeMap::new(),
        history,
        unreduced: plan.unreduced.iter(),
        saved: Instant::now(),
        own_errors: vec![],
        error: None,
    });
    let campaign =
        Campaign { plan, store, known, observer, state, steering: plan.constraints.iter().map(steer).collect() };
    let ready = Barrier::new(plan.jobs);
    std::thread::scope(|scope| {
        for _ in 0..plan.jobs {
            scope.spawn(|| campaign.job(harness(), &ready));
        }
    });
    let mut state = campaign.state();
    state.mark();
    match state.error.take().filter(|error| !matches!(error, Error::Interrupted)) {
        Some(error)
            if state.run.routes.values().all(|tally| tally.graphs() == 0) && !matches!(error, Error::Lost(_)) =>
        {
            Err(error)
        }
        error => {
            let error = error.or(state.save().err()).map(Arc::new);
            Ok(Report { error, ..state.report(plan) })
        }
    }
}
