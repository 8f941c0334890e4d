//! What a job does next.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::ledger::Ledger;
use super::{Budget, Plan};
use crate::oracle::Bug;
use crate::route::Route;
use crate::target::Tvm;

/// The share of a timed campaign in which a reduction may start. With the one that is under way
/// that keeps reduction within a quarter.
const REDUCING_SHARE: f64 = 0.18;
/// What is left to minimize at the end gets as long as the campaign had, within these limits.
const OVERTIME: [Duration; 2] = [Duration::from_secs(60), Duration::from_secs(600)];

/// A route on which no graph has run gets this many, even if the time is up.
const FEWEST_TRIED: u64 = 10;

/// How many graphs share a pack. More gain little, and are chosen with less to learn from.
const PACK: u64 = 5;

/// How many graphs a job takes at once.
pub fn graphs_per_round(route: Route) -> u64 {
    if route.tvm() == Tvm::Relax { PACK } else { 1 }
}

/// Today's TVM gets twice the time of Relay, whatever the number of routes into each.
fn share(tvm: Tvm) -> f64 {
    match tvm {
        Tvm::Relax => 2.0,
        Tvm::Relay => 1.0,
    }
}

pub enum Task {
    /// So many graphs of a route.
    Fuzz(Route, u64),
    Reduce(usize, Box<Bug>),
    /// Another job is still at work, and may leave something to do.
    Wait,
    Stop,
}

#[derive(Default)]
struct Spent {
    cases: u64,
    time: Duration,
    has_run: bool,
}

pub struct Schedule {
    budget: Budget,
    jobs: usize,
    /// When the first task was asked for.
    start: Option<Instant>,
    routes: BTreeMap<Route, Spent>,
    reducing: Duration,
    reducers: usize,
    fuzzers: usize,
}

impl Schedule {
    pub fn new(plan: &Plan) -> Self {
        let routes = plan.constraints.iter().map(|own| (own.route, Spent::default())).collect();
        let (start, reducing, reducers, fuzzers) = Default::default();
        Self { budget: plan.budget, jobs: plan.jobs, start, routes, reducing, reducers, fuzzers }
    }

    pub fn elapsed(&self) -> f64 {
        self.start.map_or(0.0, |start| start.elapsed().as_secs_f64())
    }

    /// Whether even reductions must stop. A campaign of so many cases never looks at the clock, so
    /// that it repeats exactly.
    pub fn is_over(&self) -> bool {
        match self.budget {
            Budget::Time(time) => self.elapsed() > (time + time.clamp(OVERTIME[0], OVERTIME[1])).as_secs_f64(),
            Budget::Cases(_) => false,
        }
    }

    /// The time that a route has had, in units of its due.
    fn served(&self, route: Route) -> Duration {
        let peers = self.routes.keys().filter(|other| other.tvm() == route.tvm()).count();
        self.routes[&route].time.mul_f64(peers as f64 / share(route.tvm()))
    }

    /// The route whose turn it is, and how many graphs it gets.
    fn next_round(&self) -> Option<(Route, u64)> {
        let routes = self.routes.iter();
        match self.budget {
            Budget::Time(time) => routes
                .filter(|(_, spent)| {
                    self.elapsed() < time.as_secs_f64() || (!spent.has_run && spent.cases < FEWEST_TRIED)
                })
                .min_by_key(|(route, spent)| (self.served(**route), spent.cases))
                .map(|(route, _)| (*route, graphs_per_round(*route))),
            Budget::Cases(cases) => routes
                .filter(|(_, spent)| spent.cases < cases)
                .min_by_key(|(_, spent)| spent.cases)
                .map(|(route, spent)| (*route, graphs_per_round(*route).min(cases - spent.cases))),
        }
    }

    fn has_time_to_reduce(&self) -> bool {
        let Budget::Time(_) = self.budget else { return true };
        self.reducers < self.jobs.div_ceil(4)
            && self.reducing.as_secs_f64() <= REDUCING_SHARE * self.elapsed() * self.jobs as f64
    }

    pub fn next(&mut self, ledger: &mut Ledger) -> Task {
        self.start.get_or_insert_with(Instant::now);
        if self.is_over() {
            return Task::Stop;
        }
        let round = self.next_round();
        if (round.is_none() || self.has_time_to_reduce())
            && let Some((ticket, bug)) = ledger.take()
        {
            self.reducers += 1;
            return Task::Reduce(ticket, Box::new(bug));
        }
        let Some((route, count)) = round else {
            return if self.reducers + self.fuzzers > 0 { Task::Wait } else { Task::Stop };
        };
        self.fuzzers += 1;
        self.routes.entry(route).or_default().cases += count;
        Task::Fuzz(route, count)
    }

    pub fn judged(&mut self, route: Route, has_run: bool) {
        self.routes.entry(route).or_default().has_run |= has_run;
    }

    pub fn finished(&mut self, task: &Task, time: Duration) {
        match task {
            Task::Fuzz(route, _) => {
                self.fuzzers -= 1;
                self.routes.entry(*route).or_default().time += time;
            }
            Task::Reduce(..) => (self.reducers, self.reducing) = (self.reducers - 1, self.reducing + time),
            Task::Wait | Task::Stop => {}
        }
    }
}
