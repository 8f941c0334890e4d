//! A campaign: jobs that generate, judge and minimize until the budget is spent.

mod ledger;
mod merge;
mod probe;
mod round;
mod schedule;
pub mod seeds;
mod steering;
#[cfg(test)]
mod tests;
mod traits;

use std::collections::BTreeMap;
use std::sync::{Barrier, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use serde::Serialize;

pub use merge::merge;
pub use probe::{Imports, probe};
pub use schedule::graphs_per_round;
pub use steering::Steering;

use self::ledger::Ledger;
use self::schedule::{Schedule, Task};
use self::seeds::Seed;
use crate::case::Case;
use crate::error::{Error, Result};
use crate::finding::{self, Finding, Record, Store, Summary};
use crate::generate::Settings;
use crate::history::{History, Run, Tally};
use crate::interrupt;
use crate::judge::{Bug, Harness};
use crate::route::Route;
use crate::toolchain::Toolchains;
use crate::worker::Coverage;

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
    pub settings: Vec<Settings>,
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
    /// Why it ended early, if its RPC server went away for good.
    #[serde(skip)]
    pub lost: Option<String>,
}

/// Hears of a campaign's progress, from any of its threads.
pub trait Observer: Sync {
    fn found(&self, finding: &Finding, summary: &Summary);
    fn progress(&self, report: &dyn Fn() -> Report);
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
    error: Option<Error>,
}

struct Campaign<'a> {
    plan: &'a Plan,
    store: &'a Store,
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

    fn report(&self) -> Report {
        Report {
            run: self.run.clone(),
            findings: self.ledger.summaries(),
            known: self.ledger.seen_again(),
            waiting: self.ledger.waiting(),
            reductions: self.ledger.reductions,
            reduction_compiles: self.ledger.reduction_compiles,
            interrupted: interrupt::check().is_err(),
            lost: None,
        }
    }
}

impl<'a> Campaign<'a> {
    fn state(&self) -> MutexGuard<'_, State<'a>> {
        self.state.lock().expect("no job panics")
    }

    fn steering(&self, route: Route) -> MutexGuard<'_, Steering> {
        self.steering[&route].lock().expect("no job panics")
    }

    fn uses(&self, part: Part) -> bool {
        !self.plan.without.contains(&part)
    }

    fn reduce(&self, harness: &mut Harness, ticket: usize, bug: &Bug) -> Result<()> {
        let minimized = finding::minimize(harness, bug, &|| self.state().schedule.is_over())?;
        if let Some(Finding { bug, standing, .. }) = minimized.as_ref().map(|minimized| &minimized.finding)
            && bug.stage().is_some()
            && !standing.is_general
        {
            self.steering(bug.case.route).shun(&bug.case);
        }
        if let Some((finding, summary)) = self.state().ledger.settle(ticket, minimized)? {
            self.observer.found(&finding, &summary);
        }
        Ok(())
    }

    fn finished(&self, task: &Task, time: Duration) -> Result<()> {
        let mut state = self.state();
        state.schedule.finished(task, time);
        state.mark();
        if state.saved.elapsed() < SAVE_INTERVAL { Ok(()) } else { state.save() }
    }

    /// Queues the stored sightings that still show. The others stay as they are.
    fn resume(&self, harness: &mut Harness) -> Result<()> {
        for Record { path, case, expected, .. } in std::iter::from_fn(|| self.state().unreduced.next()) {
            let judgement = finding::revisit(harness, case)?;
            if let Some(bug) = judgement.reportable(true).find(|bug| finding::is_recorded(bug, expected)) {
                self.state().ledger.queue(bug.clone(), 0.0, path.clone());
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
            self.observer.progress(&|| self.state().report());
        }
    }

    fn job(&self, toolchains: &Toolchains, ready: &Barrier) {
        let mut harness = Harness::new(toolchains.clone());
        (harness.timeout, harness.coverage) = (self.plan.timeout, Coverage::New);
        let prepared = harness.prepare(&self.plan.settings.iter().map(|settings| settings.route).collect::<Vec<_>>());
        let prepared = prepared.and_then(|()| self.resume(&mut harness));
        ready.wait();
        if let Err(error) = prepared.and_then(|()| self.work(&mut harness)) {
            self.state().error.get_or_insert(error);
        }
    }
}

/// Runs a campaign. Ctrl-C ends it early, with all that it found.
pub fn run(
    plan: &Plan,
    toolchains: &Toolchains,
    store: &Store,
    history: History,
    observer: &dyn Observer,
) -> Result<Report> {
    let routes = || plan.settings.iter().map(|settings| settings.route);
    routes().try_for_each(|route| toolchains.get(route.tvm()).map(drop))?;
    // A resumed campaign does not draw its first graphs again.
    let resumptions = if plan.seeds.is_empty() { 0 } else { history.runs.len() as u64 };
    let stream = plan.seed ^ (u64::from(plan.shard) << 32) ^ (resumptions << 48);
    let steer = |settings: &Settings| {
        (settings.route, Mutex::new(Steering::new(settings.clone(), stream, &plan.corpus, &plan.seeds)))
    };
    let state = Mutex::new(State {
        schedule: Schedule::new(plan),
        ledger: Ledger::new(store, &plan.corpus),
        run: Run::new(plan.seed, plan.shard, routes()),
        repeats: BTreeMap::new(),
        history,
        unreduced: plan.unreduced.iter(),
        saved: Instant::now(),
        error: None,
    });
    let campaign = Campaign { plan, store, observer, state, steering: plan.settings.iter().map(steer).collect() };
    let ready = Barrier::new(plan.jobs);
    std::thread::scope(|scope| {
        for _ in 0..plan.jobs {
            scope.spawn(|| campaign.job(toolchains, &ready));
        }
    });
    let mut state = campaign.state();
    state.mark();
    match state.error.take() {
        None | Some(Error::Interrupted) => state.save().map(|()| state.report()),
        Some(lost @ Error::Lost(_)) => state.save().map(|()| Report { lost: Some(lost.to_string()), ..state.report() }),
        Some(error) => Err(error),
    }
}
