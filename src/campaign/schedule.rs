//! What a job does next.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use itertools::chain;

use super::ledger::Ledger;
use super::{Budget, Change, Part, Plan};
use crate::error::Result;
use crate::oracle::Bug;
use crate::route::Route;
use crate::runner::Stage;
use crate::target::Tvm;

/// The share of a timed campaign that goes to reductions while there are graphs to draw.
const REDUCING_SHARE: f64 = 0.18;
/// The same for a gate that searches everywhere, where a release may have brought many bugs.
const WIDE_GATE_REDUCING_SHARE: f64 = 0.4;
/// A reduction takes about as long as so many graphs of its route. A crash in the importer needs no compile.
const GRAPHS_PER_REDUCTION: f64 = 40.0;
const GRAPHS_PER_EARLY_REDUCTION: f64 = 5.0;
/// The share in which a stored bug may be run again.
const RETESTING_SHARE: f64 = 0.2;
/// A gate gets no more than its time, and searches for this share of it.
const GATE_SEARCH: f64 = 0.8;
/// What is left to minimize at the end gets as long as the campaign had, within these limits.
const OVERTIME: [Duration; 2] = [Duration::from_secs(60), Duration::from_secs(600)];

/// How long a shard with nothing else to do waits for others to minimize what it has seen too. They may be suspended.
const PATIENCE: Duration = OVERTIME[1];

/// A route on which no graph has run gets this many, even if the time is up.
const FEWEST_TRIED: u64 = 10;

/// Until a route has had this many graphs its time counts for less, so that a short campaign leaves no slow one out.
pub const FEW_GRAPHS: u64 = 24;
const HASTE: f64 = 3.0;

/// How many graphs share a pack. More gain little, and are chosen with less to learn from.
const PACK: u64 = 8;

/// After so many draws, most of ONNX's node tests have been tried in several forms.
const MOST_NODE_TESTS: u64 = 10_000;

/// Where the graphs of a lane come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    /// The generator, as the user asked.
    Generator,
    /// The generator, for emulated GPUs.
    Gpus,
    NodeTests,
}

impl Source {
    /// The part of Relax's time that it gets beside the generator, once it has had so many graphs.
    fn share(self, graphs: u64) -> f64 {
        match self {
            Self::Generator => 0.0,
            Self::Gpus => 0.25,
            Self::NodeTests if graphs < MOST_NODE_TESTS => 0.2,
            Self::NodeTests => 0.05,
        }
    }

    /// The time that it is taken to have had at the start, so that the first seconds go where bugs of quantization
    /// show soonest. A gate's change may lie where only a node test goes.
    fn handicap(self, is_gate: bool) -> Duration {
        match self {
            Self::Gpus => Duration::from_secs(4),
            Self::NodeTests if !is_gate => Duration::from_secs(12),
            _ => Duration::ZERO,
        }
    }
}

/// What gets turns.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lane {
    pub route: Route,
    pub source: Source,
}

impl Lane {
    /// How many graphs a job takes at once. Kernels for a GPU or from Relay share no library.
    fn graphs_per_round(self) -> u64 {
        if self.route.tvm() == Tvm::Relax && self.source != Source::Gpus { PACK } else { 1 }
    }
}

/// Today's TVM gets twice the time of Relay, whatever the number of routes into each.
fn share(tvm: Tvm) -> f64 {
    match tvm {
        Tvm::Relax => 2.0,
        Tvm::Relay => 1.0,
    }
}

pub enum Task {
    /// So many graphs.
    Fuzz(Lane, u64),
    Reduce(usize, Box<Bug>),
    /// Running a stored bug again.
    Retest,
    /// Another job or shard is still at work, and may leave something to do.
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
    is_gate: bool,
    /// Whether it is a gate that aims at its change.
    is_aimed: bool,
    /// How many stored bugs have yet to run again, and the time that the others took.
    retests: usize,
    retesting: Duration,
    /// When the first task was asked for.
    start: Option<Instant>,
    /// When the last one that did any work ended.
    worked: Instant,
    lanes: BTreeMap<Lane, Spent>,
    reducing: Duration,
    reducers: usize,
    fuzzers: usize,
}

impl Schedule {
    pub fn new(plan: &Plan) -> Self {
        // A count of cases is of the generator's graphs.
        let has_node_tests = matches!(plan.budget, Budget::Time(_)) && !plan.without.contains(&Part::NodeTests);
        let node_tests = plan.constraints.iter().filter(|own| has_node_tests && own.admits_node_tests());
        let sources = chain!(
            plan.constraints.iter().map(|own| (own.route, Source::Generator)),
            plan.gpu_route.map(|route| (route, Source::Gpus)),
            node_tests.map(|own| (own.route, Source::NodeTests))
        );
        // A timed campaign waits only for the generator's graphs to run.
        let spent = |source: Source| Spent {
            time: source.handicap(plan.change.is_some()),
            has_run: source != Source::Generator,
            cases: 0,
        };
        let lanes = sources.map(|(route, source)| (Lane { route, source }, spent(source))).collect();
        let (start, reducing, retesting, reducers, fuzzers) = Default::default();
        let (is_gate, retests) = (plan.change.is_some(), plan.retests.len());
        let is_aimed = plan.change.as_ref().is_some_and(Change::is_in_python);
        Self {
            budget: plan.budget,
            jobs: plan.jobs,
            is_gate,
            is_aimed,
            retests,
            retesting,
            start,
            worked: Instant::now(),
            lanes,
            reducing,
            reducers,
            fuzzers,
        }
    }

    pub fn elapsed(&self) -> f64 {
        self.start.map_or(0.0, |start| start.elapsed().as_secs_f64())
    }

    /// Whether even reductions must stop. A campaign of so many cases never looks at the clock, so
    /// that it repeats exactly.
    pub fn is_over(&self) -> bool {
        match self.budget {
            Budget::Time(time) if self.is_gate => self.elapsed() > time.as_secs_f64(),
            Budget::Time(time) => self.elapsed() > (time + time.clamp(OVERTIME[0], OVERTIME[1])).as_secs_f64(),
            Budget::Cases(_) => false,
        }
    }

    /// The time that a lane has had, in units of its due.
    fn served(&self, lane: Lane) -> Duration {
        let peers = self.lanes.keys().filter(|other| other.route.tvm() == lane.route.tvm());
        let (generated, others): (Vec<&Lane>, Vec<_>) = peers.partition(|other| other.source == Source::Generator);
        let share_of = |lane: &Lane| lane.source.share(self.lanes[lane].cases);
        let left = 1.0 - others.into_iter().map(share_of).sum::<f64>();
        let part = if lane.source == Source::Generator { left / generated.len() as f64 } else { share_of(&lane) };
        let Spent { time, cases, .. } = self.lanes[&lane];
        let haste = if cases < FEW_GRAPHS && lane.source == Source::Generator { HASTE } else { 1.0 };
        time.div_f64(haste * part * share(lane.route.tvm()))
    }

    /// The lane whose turn it is, and how many graphs it gets.
    fn next_round(&self) -> Option<(Lane, u64)> {
        let (lanes, share) = (self.lanes.iter(), if self.is_gate { GATE_SEARCH } else { 1.0 });
        match self.budget {
            Budget::Time(time) => lanes
                .filter(|(_, spent)| {
                    self.elapsed() < share * time.as_secs_f64() || (!spent.has_run && spent.cases < FEWEST_TRIED)
                })
                .min_by_key(|(lane, spent)| (self.served(**lane), spent.cases))
                .map(|(lane, _)| (*lane, lane.graphs_per_round())),
            Budget::Cases(cases) => lanes
                .filter(|(_, spent)| spent.cases < cases)
                .min_by_key(|(_, spent)| spent.cases)
                .map(|(lane, spent)| (*lane, lane.graphs_per_round().min(cases - spent.cases))),
        }
    }

    /// Whether some work has had no more than its share so far.
    fn is_due(&self, spent: Duration, share: f64) -> bool {
        matches!(self.budget, Budget::Cases(_)) || spent.as_secs_f64() <= share * self.elapsed() * self.jobs as f64
    }

    /// Whether the share has room for this reduction, which nothing can break off. What an aimed gate has found
    /// matters more than what else it may find.
    fn has_time_to_reduce(&self, bug: &Bug) -> bool {
        let has_job = matches!(self.budget, Budget::Cases(_)) || self.reducers < self.jobs.div_ceil(4);
        let share = if self.is_gate { WIDE_GATE_REDUCING_SHARE } else { REDUCING_SHARE };
        let graphs =
            if bug.stage() == Some(Stage::Convert) { GRAPHS_PER_EARLY_REDUCTION } else { GRAPHS_PER_REDUCTION };
        let lane = self.lanes.get(&Lane { route: bug.case.route, source: Source::Generator });
        let expected = lane.map_or(Duration::ZERO, |spent| spent.time.mul_f64(graphs / spent.cases.max(1) as f64));
        self.is_aimed || (has_job && self.is_due(self.reducing + expected, share))
    }

    pub fn next(&mut self, ledger: &mut Ledger) -> Result<Task> {
        self.start.get_or_insert_with(Instant::now);
        if self.is_over() {
            return Ok(Task::Stop);
        }
        let round = self.next_round();
        if let Some((ticket, bug)) = ledger.take(|bug| round.is_none() || self.has_time_to_reduce(bug))? {
            self.reducers += 1;
            return Ok(Task::Reduce(ticket, Box::new(bug)));
        }
        if self.retests > 0 && (round.is_none() || self.is_due(self.retesting, RETESTING_SHARE)) {
            (self.retests, self.fuzzers) = (self.retests - 1, self.fuzzers + 1);
            return Ok(Task::Retest);
        }
        let Some((lane, count)) = round else {
            let awaits_peer = ledger.has_queued() && self.worked.elapsed() < PATIENCE;
            return Ok(if self.reducers + self.fuzzers > 0 || awaits_peer { Task::Wait } else { Task::Stop });
        };
        self.fuzzers += 1;
        self.lanes.entry(lane).or_default().cases += count;
        Ok(Task::Fuzz(lane, count))
    }

    pub fn judged(&mut self, route: Route, has_run: bool) {
        self.lanes.entry(Lane { route, source: Source::Generator }).or_default().has_run |= has_run;
    }

    pub fn finished(&mut self, task: &Task, time: Duration) {
        match task {
            Task::Fuzz(lane, _) => {
                self.fuzzers -= 1;
                self.lanes.entry(*lane).or_default().time += time;
            }
            Task::Reduce(..) => (self.reducers, self.reducing) = (self.reducers - 1, self.reducing + time),
            Task::Retest => (self.fuzzers, self.retesting) = (self.fuzzers - 1, self.retesting + time),
            Task::Wait | Task::Stop => return,
        }
        self.worked = Instant::now();
    }
}
