//! A campaign: jobs that generate, judge and minimize until the budget is spent.

pub mod bench;
mod change;
mod choose;
mod coverage;
mod focus;
mod gate;
mod ledger;
mod merge;
mod node_tests;
mod plan;
mod probe;
mod profile;
mod retest;
mod round;
mod schedule;
mod settle;
mod state;
mod steering;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Barrier, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

pub use change::Change;
pub use gate::Changed;
pub use merge::merge;
pub use plan::{Budget, Part, Plan, Retest};
pub use probe::{Imports, probe};
pub use state::Report;
pub use steering::Steering;

use self::gate::Gate;
use self::ledger::{Ledger, Settled};
use self::node_tests::NodeTests;
use self::profile::Activity;
use self::schedule::{Schedule, Task};
use self::state::State;
use crate::case::Case;
use crate::error::{Error, Result};
use crate::generate::Constraints;
use crate::interrupt;
use crate::oracle::{Bug, Harness};
use crate::route::Route;
use crate::runner::Coverage;
use crate::store::{History, Peers, Record, Run, Store, Summary};
use crate::triage::fixes::Fixes;
use crate::triage::{Finding, Known, KnownBug, is_recorded};

/// How often the record of the run is written.
const SAVE_INTERVAL: Duration = Duration::from_secs(20);
/// How often a shard looks at what the others have found, besides before each reduction.
const EXCHANGE_INTERVAL: Duration = Duration::from_secs(3);

/// Hears of a campaign's progress, from any of its threads.
pub trait Observer: Sync {
    fn found(&self, finding: &Finding, summary: &Summary);
    /// `reducing` has the smallest case so far of a reduction, and the share of its budget that is spent.
    fn progress(&self, report: &dyn Fn() -> Report, reducing: Option<(&Case, f64)>);
}

struct Campaign<'a> {
    plan: &'a Plan,
    store: &'a Store,
    known: &'a Known,
    fixes: Fixes,
    gate: Option<Gate<'a>>,
    peers: Option<&'a Peers>,
    observer: &'a dyn Observer,
    state: Mutex<State<'a>>,
    steering: BTreeMap<Route, Mutex<Steering>>,
    node_tests: NodeTests,
}

impl<'a> Campaign<'a> {
    fn state(&self) -> MutexGuard<'_, State<'a>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn steering(&self, route: Route) -> MutexGuard<'_, Steering> {
        self.steering[&route].lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn constraints(&self, route: Route) -> &Constraints {
        self.plan.constraints.iter().find(|own| own.route == route).expect("a lane's route is planned")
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
            settle::settle(harness, (self.known, &self.fixes), bug, watcher, |found| self.state().ledger.like(found))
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
            // A reduction goes through several fresh processes, in each of which all coverage would be new.
            harness.coverage = if let Task::Fuzz(..) = task { Coverage::New } else { Coverage::Off };
            match &task {
                Task::Fuzz(route, count) => self.fuzz(harness, *route, *count)?,
                Task::Reduce(ticket, bug) => {
                    self.timed(bug.case.route, Activity::Reducing, || self.reduce(harness, *ticket, bug))?
                }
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
        harness.timeout = self.plan.timeout;
        // Which functions run depends a little on addresses, and a count of cases must repeat.
        harness.reports_functions = self.uses(Part::Native) && matches!(self.plan.budget, Budget::Time(_));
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
        profile: BTreeMap::new(),
        functions: Default::default(),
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
        fixes: Fixes::default(),
        gate,
        peers,
        observer,
        state,
        steering: plan.constraints.iter().map(steer).collect(),
        node_tests: NodeTests::default(),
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
