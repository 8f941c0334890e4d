//! A campaign: jobs that generate, judge and minimize until the budget is spent.

pub mod bench;
mod change;
mod coverage;
mod focus;
mod gate;
mod ledger;
mod merge;
mod probe;
mod retest;
mod round;
mod schedule;
mod settle;
mod steering;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Barrier, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use serde::Serialize;

pub use change::Change;
pub use gate::Changed;
pub use merge::merge;
pub use probe::{Imports, probe};
pub use retest::Retest;
pub use steering::Steering;

use self::gate::Gate;
use self::ledger::{Ledger, Settled};
use self::schedule::{Schedule, Task};
use crate::case::Case;
use crate::error::{Error, Result};
use crate::generate::Constraints;
use crate::interrupt;
use crate::oracle::{Bug, Harness};
use crate::route::Route;
use crate::runner::{Coverage, Versions};
use crate::store::seeds::Seed;
use crate::store::{History, Peers, Record, Run, Store, Summary, Tally, amend};
use crate::triage::{Explanation, Finding, Known, KnownBug, is_recorded};

/// How often the record of the run is written.
const SAVE_INTERVAL: Duration = Duration::from_secs(20);
/// How often a shard looks at what the others have found, besides before each reduction.
const EXCHANGE_INTERVAL: Duration = Duration::from_secs(3);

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
    /// The stored bugs to run again.
    pub retests: Vec<Retest>,
    /// It makes the campaign a gate, whose harnesses have a base.
    pub change: Option<Change>,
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
    /// The positions among the plan's retests of those that no job has taken.
    retests: BTreeSet<usize>,
    fixed: BTreeSet<String>,
    reopened: BTreeSet<String>,
    saved: Instant,
    exchanged: Instant,
    own_errors: Vec<String>,
    error: Option<Error>,
}

struct Campaign<'a> {
    plan: &'a Plan,
    store: &'a Store,
    known: &'a Known,
    gate: Option<Gate<'a>>,
    peers: Option<&'a Peers>,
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

    fn record(&mut self, explanations: Vec<Explanation>, versions: &Versions) -> Result<()> {
        for explanation in explanations {
            match explanation {
                Explanation::Known(id) => self.ledger.count_known(id),
                Explanation::New(bug) => self.ledger.add(*bug, self.schedule.elapsed(), versions)?,
            }
        }
        Ok(())
    }

    /// Writes into the folder's findings when each was last seen.
    fn save_sightings(&self, plan: &Plan) -> Result<()> {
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

    fn report(&self, gate: Option<&Gate>) -> Report {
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
            interrupted: interrupt::check().is_err(),
            has_news: self.ledger.has_news() || (gate.is_none() && !self.reopened.is_empty()),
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

    /// Takes over what the other shards have found, unless that was done within this time.
    fn exchange(&self, interval: Duration) {
        let Some(peers) = self.peers.filter(|_| self.state().exchanged.elapsed() >= interval) else { return };
        self.state().exchanged = Instant::now();
        peers.findings().iter().filter_map(KnownBug::stored).for_each(|bug| self.known.add(bug));
        let seeds = peers.seeds();
        self.steering.keys().for_each(|route| seeds.iter().for_each(|seed| self.steering(*route).adopt(seed)));
    }

    fn reduce(&self, harness: &mut Harness, ticket: usize, bug: &Bug) -> Result<()> {
        self.exchange(Duration::ZERO);
        let watcher = &|smallest: &Case, spent| {
            self.exchange(EXCHANGE_INTERVAL);
            self.observer.progress(&|| self.state().report(self.gate.as_ref()), Some((smallest, spent)));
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
                judgement.iter().flat_map(|judgement| judgement.symptoms()).find(|bug| is_recorded(case, bug))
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
                (if error.is_some() { Task::Stop } else { schedule.next(ledger)? }, Instant::now())
            };
            match &task {
                Task::Fuzz(route, count) => self.fuzz(harness, *route, *count)?,
                Task::Reduce(ticket, bug) => self.reduce(harness, *ticket, bug)?,
                Task::Retest => self.retest(harness)?,
                Task::Wait => interrupt::check().map(|()| std::thread::sleep(Duration::from_millis(100)))?,
                Task::Stop => return Ok(()),
            }
            self.gate.iter().for_each(|gate| _ = gate.reach(harness));
            self.exchange(EXCHANGE_INTERVAL);
            self.finished(&task, start.elapsed())?;
            self.observer.progress(&|| self.state().report(self.gate.as_ref()), None);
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
    let gate = plan.change.as_ref().map(|change| Gate::new(change, &plan.corpus));
    // A gate stays red for as long as the change is bad, whoever has stored its bug.
    let known = &if gate.is_some() { Known::default() } else { Known::of(&plan.corpus) };
    let peers = (plan.shard > 0 && gate.is_none()).then(|| Peers::join(store.root())).transpose()?;
    let (mut ledger, peers) = (Ledger::new(store, known), peers.as_ref());
    ledger.peers = peers;
    let state = Mutex::new(State {
        schedule: Schedule::new(plan),
        ledger,
        run: Run::new(plan.seed, plan.shard, routes()),
        repeats: BTreeMap::new(),
        history,
        unreduced: plan.unreduced.iter(),
        retests: (0..plan.retests.len()).collect(),
        fixed: BTreeSet::new(),
        reopened: BTreeSet::new(),
        saved: Instant::now(),
        exchanged: Instant::now(),
        own_errors: vec![],
        error: None,
    });
    let campaign = Campaign {
        plan,
        store,
        known,
        gate,
        peers,
        observer,
        state,
        steering: plan.constraints.iter().map(steer).collect(),
    };
    campaign.exchange(Duration::ZERO);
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
            let error = error.or(state.save().and_then(|()| state.save_sightings(plan)).err()).map(Arc::new);
            Ok(Report { error, ..state.report(campaign.gate.as_ref()) })
        }
    }
}
