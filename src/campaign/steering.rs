//! Chooses which graphs to try on one route.
//!
//! Generating is cheap, so it draws many candidates and ranks them. It favours what it has seldom
//! tried, and shuns what has kept graphs from running: all that this TVM cannot import or crashes on.

use std::cell::LazyCell;
use std::collections::HashSet;

use fastrand::Rng;
use foldhash::HashMap;
use itertools::Itertools;

use super::coverage::{CoverageKey, coverage_keys};
use super::focus::{Focus, Reach};
use crate::case::{Case, Verdict, all_features};
use crate::error::CaseError;
use crate::generate::{self, BYTES, Constraints, Edge};
use crate::ir::ValueId;
use crate::store::seeds::Seed;
use crate::target::Tvm;
use crate::triage::Trigger;

/// How many candidates are drawn for one graph. A graph on Relax costs too little to pay for as many.
fn candidates(tvm: Tvm) -> usize {
    match tvm {
        Tvm::Relax => 14,
        Tvm::Relay => 40,
    }
}

/// Coverage keys know no sizes, so on a GPU a graph that has been tried is worth trying again, and few are ranked.
const GPU_CANDIDATES: usize = 2;
/// How often a candidate is drawn while it would take too long to emulate.
const MOST_REDRAWN: usize = 20;

/// How many graphs are the plainest of their candidates, before the others are the most promising. A TVM
/// that is wrong on everything is so told from one with many bugs, of which bold graphs meet one in four.
const OPENING: usize = 10;
/// How long the opening lasts if no graph runs. Bolder ones would only bury that under other crashes.
const LONGEST_OPENING: usize = 50;
/// The share of candidates that are mutations of cases that reached something new.
const MUTATED: f64 = 0.25;
/// The share of graphs that are compiled with their tensors exposed. The rest can fuse freely.
const EXPOSED: f64 = 0.7;
/// The same on a GPU, whose schedules are for fused kernels.
const EXPOSED_ON_GPU: f64 = 0.1;
/// The chance that a graph runs although it has all that some minimized crash has.
const PAST_HAZARD: f64 = 0.4;
/// How strongly the more promising of two candidates is preferred.
const GREED: i32 = 3;
/// Screening goes on for as long as it pays. Each graph that is compiled earns it some time, and each that it finds
/// worth compiling earns more. The unit is half a compile.
const EARNED_BY_GRAPH: f64 = 0.05;
const EARNED_BY_FIND: f64 = 0.5;
const MOST_EARNED: f64 = 4.0;
/// Nearly each of Relay's first graphs reaches new code, so screening would only import them twice.
const UNSCREENED_ON_RELAY: usize = 50;
const MOST_PARENTS: usize = 500;
const MOST_AFFECTED: usize = 20;
/// Larger stored cases are not worth mutating.
const LARGEST_PARENT: usize = 5000;

/// What has become of the graphs with one coverage key.
#[derive(Clone, Copy, Default)]
struct Experience {
    ran: f64,
    /// Its share of the graphs that did not run.
    blamed: f64,
}

impl Experience {
    /// The estimated chance that this coverage key keeps a graph from running.
    fn risk(self) -> f64 {
        self.blamed / (self.blamed + self.ran + 0.5)
    }

    /// As `risk`, with the doubt that remains of a coverage key that has seldom run.
    fn suspicion(self) -> f64 {
        self.risk() + 0.2 / (1.0 + self.ran).powi(2)
    }
}

/// The coverage keys of a case. What has run or failed on the CPU says little of a GPU, so that has its own.
fn keys_on_device(case: &Case) -> Vec<CoverageKey> {
    let salt = u64::from(case.options.is_emulated());
    coverage_keys(case).into_iter().map(|each| CoverageKey { key: each.key ^ salt, ..each }).collect()
}

pub struct Steering {
    constraints: Constraints,
    rng: Rng,
    experience: HashMap<u64, Experience>,
    proposals: usize,
    has_any_run: bool,
    /// The triggers of minimized crashes.
    hazards: Vec<Trigger>,
    /// Coverage points.
    reached: HashSet<u32>,
    /// The time that screening has left.
    earned: f64,
    edges: HashSet<(&'static str, Edge)>,
    parents: Vec<Case>,
    pub focus: Focus,
    /// The last few graphs on which a change makes a difference.
    affected: Vec<Case>,
}

impl Steering {
    pub fn new(constraints: Constraints, stream: u64, corpus: &[Case], seeds: &[Seed]) -> Self {
        let is_crash = |case: &&Case| {
            let expected = case.expected.as_ref().filter(|_| case.route == constraints.route);
            expected.is_some_and(|expected| expected.verdict == Verdict::Crash && !expected.unreduced)
        };
        let mut steering = Self {
            hazards: corpus.iter().filter(is_crash).map(Trigger::of).filter(Trigger::has_features).collect(),
            rng: Rng::with_seed(stream.wrapping_mul(8).wrapping_add(constraints.route as u64)),
            constraints,
            experience: HashMap::default(),
            proposals: 0,
            has_any_run: false,
            reached: HashSet::new(),
            earned: MOST_EARNED,
            edges: HashSet::new(),
            parents: vec![],
            focus: Focus::default(),
            affected: vec![],
        };
        steering.parents = corpus.iter().filter(|case| steering.is_usable(case)).cloned().collect();
        seeds.iter().for_each(|seed| steering.adopt(seed));
        steering
    }

    /// Whether a stored case can be mutated. The generator knows nothing of a model's own nodes.
    fn is_usable(&self, case: &Case) -> bool {
        let is_allowed = |ops: &Vec<_>| case.graph.operators().all(|node| ops.contains(&node.op.name()));
        case.route == self.constraints.route
            && !case.graph.has_opaque()
            && self.constraints.ops.as_ref().is_none_or(is_allowed)
            && case.types().is_ok_and(|types| types.elements() <= LARGEST_PARENT)
    }

    /// Takes over a seed of an earlier run or of another shard.
    pub fn adopt(&mut self, Seed { case, points }: &Seed) {
        self.reached.extend(points.iter().filter(|_| case.route == self.constraints.route));
        self.parents.extend(self.is_usable(case).then(|| case.clone()));
    }

    /// Notes how near a graph came to the change that a gate aims at.
    pub fn note(&mut self, case: &Case, reach: Reach) {
        self.focus.note(case, reach);
        self.affected.extend((reach == Reach::Differs && self.is_usable(case)).then(|| case.with_sample(0)));
        self.affected.drain(..self.affected.len().saturating_sub(MOST_AFFECTED));
    }

    pub fn coverage(&self) -> usize {
        self.reached.len()
    }

    /// A graph with the outputs with which it is compiled. A float that is exposed has a second user, which
    /// keeps most passes from firing.
    pub fn with_exposure(&mut self, case: &Case) -> Result<Case, CaseError> {
        let share = if case.options.is_on_gpu() { EXPOSED_ON_GPU } else { EXPOSED };
        Ok(match (self.rng.f64() < share, case.options.passes.is_empty()) {
            (true, true) => case.exposed(&case.types()?),
            (true, false) => case.exposing(&case.types()?, true),
            (false, _) => case.clone(),
        })
    }

    fn is_opening(&self) -> bool {
        self.proposals <= if self.has_any_run { OPENING } else { LONGEST_OPENING }
    }

    /// How many graphs are worth screening for one compile.
    pub fn worth_screening(&self) -> usize {
        let is_early =
            self.is_opening() || (self.constraints.route.tvm() == Tvm::Relay && self.proposals <= UNSCREENED_ON_RELAY);
        // Screening ends before any kernel is scheduled.
        let is_useless = is_early || self.constraints.fixed.emulates();
        if is_useless {
            0
        } else {
            (self.earned.min(1.0) * self.constraints.route.screened_per_compile() as f64) as usize
        }
    }

    /// Notes whether screening a graph showed something new.
    pub fn screened(&mut self, has_paid: bool) {
        let spent = 1.0 / self.constraints.route.screened_per_compile() as f64;
        self.earned += if has_paid { EARNED_BY_FIND } else { 0.0 } - spent;
    }

    pub fn bytes(&mut self) -> Vec<u8> {
        (0..BYTES).map(|_| self.rng.u8(..)).collect()
    }

    /// A graph that owes nothing to earlier ones.
    pub fn unguided(&mut self) -> Case {
        generate::generate(&self.bytes(), &self.constraints)
    }

    /// A new graph or a mutant. One that is `narrowed` to a change descends from a graph that the change affects.
    fn candidate(&mut self, narrowed: Option<&Constraints>) -> Case {
        let parents = if narrowed.is_some() { &self.affected } else { &self.parents };
        let is_mutant = !parents.is_empty() && self.rng.f64() < MUTATED;
        let bytes: Vec<_> = (0..BYTES).map(|_| self.rng.u8(..)).collect();
        let parent = is_mutant.then(|| &parents[self.rng.usize(..parents.len())]);
        // A graph for an emulated GPU has sizes and types of its own.
        let parent = parent.filter(|parent| parent.options.is_emulated() == self.constraints.fixed.emulates());
        // A stored case may hold what the generator would never draw, and cannot go on from.
        match parent.map(|parent| generate::mutate(parent, &bytes, &self.constraints)) {
            Some(mutant) if mutant.check().is_ok() => mutant,
            Some(_) => self.unguided(),
            None => generate::generate(&bytes, narrowed.unwrap_or(&self.constraints)),
        }
    }

    fn experience(&self, of: &CoverageKey) -> Experience {
        self.experience.get(&of.key).copied().unwrap_or_default()
    }

    fn is_hazardous(&self, case: &Case) -> bool {
        let features = LazyCell::new(|| all_features(case));
        self.hazards.iter().any(|hazard| hazard.may_crash(&case.graph, || &features))
    }

    fn promise(&self, case: &Case) -> f64 {
        let (mut chance, mut novelty) = (if self.is_hazardous(case) { PAST_HAZARD } else { 1.0 }, 0.0);
        for each in keys_on_device(case) {
            let past = self.experience(&each);
            chance *= 1.0 - past.risk();
            let tries = 1.0 + past.ran + past.blamed;
            novelty += each.worth / (tries * tries.sqrt());
        }
        (f64::powi(chance, 2) * novelty / generate::compile_cost(case)).powi(GREED)
    }

    /// New graphs, the more promising ones first.
    pub fn propose(&mut self) -> Vec<Case> {
        let narrowed = self.focus.narrow(&mut self.rng, &self.constraints);
        self.proposals += 1;
        self.earned = (self.earned + EARNED_BY_GRAPH).min(MOST_EARNED);
        // Sorting by these keys draws candidates in proportion to their promise.
        let count =
            if self.constraints.fixed.emulates() { GPU_CANDIDATES } else { candidates(self.constraints.route.tvm()) };
        let keyed = (0..count).map(|_| {
            let tried = std::iter::repeat_with(|| self.candidate(narrowed.as_ref())).take(MOST_REDRAWN);
            let mut case = tried.find_or_last(generate::is_affordable).expect("at least one is drawn");
            case.options.fast_codegen |= self.constraints.leaves_level_open();
            match self.is_opening() {
                true => (-(all_features(&case).len() as f64), case),
                false => (self.rng.f64().ln() / self.promise(&case), case),
            }
        });
        keyed.sorted_by(|a, b| b.0.total_cmp(&a.0)).map(|(_, case)| case).collect()
    }

    /// The most promising of some new graphs for emulated GPUs, where the route's own are for the CPU.
    pub fn propose_for_gpus(&mut self) -> Case {
        let fixed = self.constraints.fixed.on_emulated_gpus().expect("the plan gives GPUs a share only if they can");
        let own = std::mem::replace(&mut self.constraints.fixed, fixed);
        let best = self.propose().swap_remove(0);
        self.constraints.fixed = own;
        best
    }

    /// Notes whether TVM could be judged on a case. If not, and no hazard explains that, its coverage keys
    /// share the blame.
    pub fn learn(&mut self, case: &Case, has_run: bool) {
        self.has_any_run |= has_run;
        // The generator does not draw opaque nodes, so nothing in its graphs takes the blame for one.
        if case.graph.has_opaque() || (!has_run && self.is_hazardous(case)) {
            return;
        }
        let mut keys = keys_on_device(case);
        // Combinations seldom come again, so blame that went to them would teach nothing.
        keys.retain(|each| has_run || !each.is_combination);
        let total: f64 = keys.iter().map(|each| self.experience(each).suspicion()).sum();
        for each in keys {
            let past = self.experience.entry(each.key).or_default();
            if has_run {
                // A coverage key that has now run was blamed too much.
                (past.ran, past.blamed) = (past.ran + 1.0, past.blamed * 0.7);
            } else {
                past.blamed += past.suspicion() / total;
            }
        }
    }

    /// Steers away from a minimized crash, but not from other uses of its operators.
    pub fn shun(&mut self, case: &Case) {
        self.hazards.extend(Some(Trigger::of(case)).filter(Trigger::has_features));
    }

    fn keep(&mut self, case: &Case) {
        if self.parents.last() != Some(case) && !case.graph.has_opaque() {
            if self.parents.len() >= MOST_PARENTS {
                self.parents.remove(self.rng.usize(..self.parents.len()));
            }
            self.parents.push(case.clone());
        }
    }

    /// Empties `points`, and gives the new ones. A case that has any is kept for mutation.
    pub fn reach(&mut self, case: &Case, points: &mut Vec<u32>) -> Vec<u32> {
        let new = points.drain(..).filter(|point| self.reached.insert(*point)).collect_vec();
        if !new.is_empty() {
            self.keep(case);
        }
        new
    }

    /// Keeps a case whose inputs are the first to bring one of its operators to a tie or a bound.
    pub fn reach_edges(&mut self, case: &Case, edges: &[(ValueId, Edge)]) {
        let graph = &case.graph;
        let operator = |value| {
            let node = &graph.nodes[graph.producer(value)?];
            let earlier = graph.producer(node.inputs[0]).filter(|_| node.op.is_boundary());
            Some(earlier.map_or(node, |at| &graph.nodes[at]).op.name())
        };
        let before = self.edges.len();
        self.edges.extend(edges.iter().filter_map(|(value, edge)| Some((operator(*value)?, *edge))));
        if self.edges.len() > before {
            self.keep(case);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::campaign::coverage::is_enclosed;
    use crate::route::Route;
    use crate::target::Fq2i;

    fn names(case: &Case) -> BTreeSet<&'static str> {
        case.graph.nodes.iter().map(|node| node.op.name()).collect()
    }

    /// The graphs of a campaign on a TVM that refuses one operator.
    fn campaign(refused: &str, count: usize) -> Vec<Case> {
        let mut steering = Steering::new(Constraints::new(Route::OnnxRelax), 1, &[], &[]);
        let step = |_| {
            let case = steering.propose().remove(0);
            steering.learn(&case, !names(&case).contains(refused));
            case
        };
        (0..count).map(step).collect()
    }

    #[test]
    fn guidance_covers_more_than_chance_does() {
        let covered = |cases: Vec<Case>| cases.iter().flat_map(coverage_keys).unique_by(|each| each.key).count();
        let mut steering = Steering::new(Constraints::new(Route::OnnxRelax), 1, &[], &[]);
        let unguided = covered((0..40).map(|_| steering.unguided()).collect());
        let guided = covered(campaign("none", OPENING + 40).split_off(OPENING));
        assert!(5 * guided > 6 * unguided, "{guided} {unguided}");
    }

    #[test]
    fn most_operators_under_an_integer_rewrite_stand_between_a_dequantize_and_a_quantize() {
        let mut steering = Steering::new(Constraints::new(Route::OnnxRelay), 1, &[], &[]);
        let cases = std::iter::repeat_with(|| steering.unguided()).filter(|case| case.options.fq2i != Fq2i::Off);
        let enclosed = |case: Case| case.graph.operators().map(|node| is_enclosed(&case.graph, node)).collect_vec();
        let counts = cases.take(60).flat_map(enclosed).counts();
        assert!(2 * counts[&true] > 3 * counts[&false], "{counts:?}");
    }

    #[test]
    fn no_mutant_of_a_stored_case_is_invalid_or_compiled_as_tvm_forbids() {
        let corpus = crate::store::load_cases(["corpus"], &mut Default::default()).unwrap();
        assert!(corpus.iter().any(|case| case.options.skip_legalize));
        for route in Route::ALL {
            let mut steering = Steering::new(Constraints::new(route), 1, &corpus, &[]);
            for case in (0..200).map(|_| steering.candidate(None)) {
                assert!(case.check().is_ok() && !case.options.skip_legalize, "{case:?}");
            }
        }
    }

    #[test]
    fn a_campaign_opens_with_plain_graphs() {
        let counts = campaign("none", 2 * OPENING).iter().map(|case| all_features(case).len()).collect_vec();
        let (opening, later) = counts.split_at(OPENING);
        assert!(2 * opening.iter().sum::<usize>() < later.iter().sum(), "{counts:?}");
    }

    #[test]
    fn the_opening_is_longer_while_no_graph_runs() {
        let mut steering = Steering::new(Constraints::new(Route::OnnxRelax), 1, &[], &[]);
        let case = steering.unguided();
        steering.proposals = 2 * OPENING;
        steering.learn(&case, false);
        assert!(steering.is_opening());
        steering.learn(&case, true);
        assert!(!steering.is_opening());
    }

    #[test]
    fn a_crash_repels_its_own_kind_of_graph_and_not_its_operator() {
        let mut steering = Steering::new(Constraints::new(Route::OnnxRelax), 1, &[], &[]);
        let convolutions = std::iter::repeat_with(|| steering.unguided()).filter(|case| names(case).contains("conv2d"));
        let [crash, other] = convolutions.take(2).collect_array().unwrap();
        let before = [&crash, &other].map(|case| steering.promise(case));
        steering.shun(&crash);
        steering.learn(&crash, false);
        assert!(steering.promise(&crash) < before[0] / 100.0 && steering.promise(&other) == before[1]);
    }

    #[test]
    fn what_tvm_refuses_is_seldom_tried_again() {
        let tries = |refused| campaign(refused, 100)[40..].iter().filter(|case| names(case).contains("conv2d")).count();
        assert!(2 * tries("conv2d") < tries("none"));
    }
}
