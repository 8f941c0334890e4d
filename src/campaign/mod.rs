//! A campaign: jobs that generate, judge and minimize until the budget is spent.

mod ledger;
mod schedule;
mod steering;

use std::collections::BTreeMap;
use std::sync::{Barrier, Mutex, MutexGuard};
use std::time::Duration;

use serde::Serialize;

use self::ledger::Ledger;
use self::schedule::{Schedule, Task};
use self::steering::Steering;
use crate::error::{Error, Result};
use crate::finding::{self, Finding, Store, Summary};
use crate::generate::{Settings, inputs};
use crate::graph::{Case, Route, Verdict};
use crate::judge::{Bug, Depth, Harness};
use crate::toolchain::Toolchains;
use crate::worker::Coverage;
use crate::{interrupt, route};

/// How many graphs are converted, at most, to choose one to compile.
const SCREENED_PER_COMPILE: usize = 8;

#[derive(Clone, Copy, Debug)]
pub enum Budget {
    Time(Duration),
    /// For each route.
    Cases(u64),
}

pub struct Plan {
    /// One for each route.
    pub settings: Vec<Settings>,
    pub budget: Budget,
    pub seed: u64,
    pub jobs: usize,
    /// Report legal differences too.
    pub strict: bool,
    pub timeout: Duration,
    /// Stored cases: their bugs are known, and their graphs are mutated.
    pub corpus: Vec<Case>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Tally {
    pub screened: u64,
    pub compiled: u64,
    pub executions: u64,
    pub verdicts: BTreeMap<Verdict, u64>,
    /// Lines and branches reached in TVM's Python code.
    pub coverage: usize,
    /// The reasons given for `unsupported`, `reference-fault` and `undecided`, with their counts.
    pub notes: BTreeMap<Verdict, BTreeMap<String, u64>>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub elapsed_s: f64,
    pub seed: u64,
    pub routes: BTreeMap<Route, Tally>,
    /// The new findings.
    pub findings: Vec<Summary>,
    pub waiting: usize,
    pub reductions: usize,
    pub reduction_compiles: usize,
    pub interrupted: bool,
}

/// Hears of a campaign's progress, from any of its threads.
pub trait Observer: Sync {
    fn found(&self, finding: &Finding, summary: &Summary);
    fn progress(&self, report: &dyn Fn() -> Report);
}

struct State<'a> {
    schedule: Schedule,
    ledger: Ledger<'a>,
    steering: BTreeMap<Route, Steering>,
    tallies: BTreeMap<Route, Tally>,
    error: Option<Error>,
}

struct Campaign<'a> {
    plan: &'a Plan,
    observer: &'a dyn Observer,
    state: Mutex<State<'a>>,
}

impl State<'_> {
    fn steering(&mut self, route: Route) -> &mut Steering {
        self.steering.get_mut(&route).expect("each route of the plan is steered")
    }

    fn tally(&mut self, route: Route) -> &mut Tally {
        self.tallies.entry(route).or_default()
    }

    fn report(&self, seed: u64) -> Report {
        let mut routes = self.tallies.clone();
        routes.iter_mut().for_each(|(route, tally)| tally.coverage = self.steering[route].coverage());
        Report {
            elapsed_s: self.schedule.elapsed(),
            seed,
            routes,
            findings: self.ledger.summaries(),
            waiting: self.ledger.waiting(),
            reductions: self.ledger.reductions,
            reduction_compiles: self.ledger.reduction_compiles,
            interrupted: interrupt::check().is_err(),
        }
    }
}

impl<'a> Campaign<'a> {
    fn state(&self) -> MutexGuard<'_, State<'a>> {
        self.state.lock().expect("no job panics")
    }

    /// The next graph to compile. Where converting is cheap, the first that reaches new code.
    fn choose(&self, harness: &mut Harness, route: Route) -> Result<Case> {
        if let Some(case) = self.state().steering(route).take_follow_up() {
            return Ok(case);
        }
        for _ in 0..if route == Route::OnnxRelax { SCREENED_PER_COMPILE } else { 0 } {
            let case = self.state().steering(route).propose();
            let failure = harness.screen(&case)?;
            let mut state = self.state();
            let is_new = state.steering(route).reach(&case, &mut harness.reached);
            match failure {
                Some(Verdict::Unsupported) => state.steering(route).learn(&case, false),
                Some(_) => return Ok(case),
                None if is_new => return Ok(case),
                None => {}
            }
            state.tally(route).screened += 1;
        }
        Ok(self.state().steering(route).propose())
    }

    fn fuzz(&self, harness: &mut Harness, route: Route) -> Result<()> {
        harness.reached.clear();
        let plain = self.choose(harness, route)?;
        let is_exposed = self.state().steering(route).exposes();
        let mut case = if is_exposed { route::expose(&plain, &plain.types()?) } else { plain.clone() };
        inputs::fill(&mut case, inputs::SAMPLES);
        let judgement = harness.examine(&case, Depth::IfInDoubt, |bug| self.state().ledger.has_seen(bug))?;
        let versions = harness.versions(route)?;

        let mut state = self.state();
        let has_run = judgement.executions > 0;
        state.steering(route).reach(&plain, &mut harness.reached);
        state.steering(route).learn(&plain, has_run && judgement.verdict != Verdict::ReferenceFault);
        let tally = state.tally(route);
        tally.compiled += u64::from(has_run);
        tally.executions += judgement.executions as u64;
        *tally.verdicts.entry(judgement.verdict).or_default() += 1;
        if matches!(judgement.verdict, Verdict::Unsupported | Verdict::ReferenceFault | Verdict::Undecided) {
            ledger::note(tally.notes.entry(judgement.verdict).or_default(), judgement.summary());
            state.ledger.keep_unjudged(&case, &judgement)?;
        }
        let now = state.schedule.elapsed();
        for bug in judgement.reportable(self.plan.strict) {
            let evasions = state.ledger.evasions(bug);
            state.steering(route).follow_up(evasions);
            state.ledger.sight(bug, now, &versions)?;
        }
        Ok(())
    }

    fn reduce(&self, harness: &mut Harness, ticket: usize, bug: &Bug) -> Result<()> {
        let minimized = finding::minimize(harness, bug, &|| self.state().schedule.is_over())?;
        let versions = harness.versions(bug.case.route)?;
        if let Some(crash) = minimized.as_ref().map(|minimized| &minimized.bug).filter(|bug| bug.stage().is_some()) {
            self.state().steering(crash.case.route).shun(&crash.case);
        }
        if let Some((finding, summary)) = self.state().ledger.settle(ticket, minimized, versions)? {
            self.observer.found(&finding, &summary);
        }
        Ok(())
    }

    fn work(&self, harness: &mut Harness) -> Result<()> {
        loop {
            let (task, start) = {
                let State { schedule, ledger, error, .. } = &mut *self.state();
                (if error.is_some() { Task::Stop } else { schedule.next(ledger) }, std::time::Instant::now())
            };
            match &task {
                Task::Fuzz(route) => self.fuzz(harness, *route)?,
                Task::Reduce(ticket, bug) => self.reduce(harness, *ticket, bug)?,
                Task::Wait => interrupt::check().map(|()| std::thread::sleep(Duration::from_millis(100)))?,
                Task::Stop => return Ok(()),
            }
            self.state().schedule.finished(&task, start.elapsed());
            self.observer.progress(&|| self.state().report(self.plan.seed));
        }
    }

    fn job(&self, toolchains: &Toolchains, ready: &Barrier) {
        let mut harness = Harness::new(toolchains.clone());
        (harness.timeout, harness.coverage) = (self.plan.timeout, Coverage::New);
        let prepared = harness.prepare(&self.plan.settings.iter().map(|settings| settings.route).collect::<Vec<_>>());
        ready.wait();
        if let Err(error) = prepared.and_then(|()| self.work(&mut harness)) {
            self.state().error.get_or_insert(error);
        }
    }
}

/// Runs a campaign. Ctrl-C ends it early, with all that it found.
pub fn run(plan: &Plan, toolchains: &Toolchains, store: &Store, observer: &dyn Observer) -> Result<Report> {
    let routes = || plan.settings.iter().map(|settings| settings.route);
    routes().try_for_each(|route| toolchains.get(route.tvm()).map(drop))?;
    let steer = |settings: &Settings| (settings.route, Steering::new(settings.clone(), plan.seed, &plan.corpus));
    let fresh = || Tally { verdicts: Verdict::ALL.map(|verdict| (verdict, 0)).into(), ..Tally::default() };
    let state = State {
        schedule: Schedule::new(plan),
        ledger: Ledger::new(store, &plan.corpus),
        steering: plan.settings.iter().map(steer).collect(),
        tallies: routes().map(|route| (route, fresh())).collect(),
        error: None,
    };
    let (campaign, ready) = (Campaign { plan, observer, state: Mutex::new(state) }, Barrier::new(plan.jobs));
    std::thread::scope(|scope| {
        for _ in 0..plan.jobs {
            scope.spawn(|| campaign.job(toolchains, &ready));
        }
    });
    let mut state = campaign.state();
    match state.error.take() {
        None | Some(Error::Interrupted) => Ok(state.report(plan.seed)),
        Some(error) => Err(error),
    }
}
