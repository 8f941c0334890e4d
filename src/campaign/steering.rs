//! Chooses which graphs to try on one route.
//!
//! Generating is cheap, so it draws many candidates and picks one. It favours what it has seldom
//! tried, and shuns what has kept graphs from running: all that this TVM cannot import or crashes on.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use fastrand::Rng;
use itertools::Itertools;

use crate::generate::{self, BYTES, Settings};
use crate::graph::{Case, features};
use crate::ops::Framework;

const CANDIDATES: usize = 20;
/// The share of candidates that are mutations of cases that reached new code.
const MUTATED: f64 = 0.25;
/// The share of graphs that are compiled with their tensors exposed. The rest can fuse freely.
const EXPOSED: f64 = 0.7;
/// A minimized crash counts as this many graphs that did not run.
const MINIMIZED_WEIGHT: usize = 4;
/// How much more an untried operator is worth than an untried use of one.
const OPERATOR_WEIGHT: f64 = 8.0;
const MOST_SEEDS: usize = 500;
/// Larger stored cases are not worth mutating.
const LARGEST_SEED: usize = 5000;

/// What has become of the graphs with one trait.
#[derive(Clone, Copy, Default)]
struct Record {
    ran: f64,
    /// Its share of the graphs that did not run.
    blamed: f64,
}

impl Record {
    /// The estimated chance that this trait keeps a graph from running.
    fn risk(self) -> f64 {
        self.blamed / (self.blamed + self.ran + 0.5)
    }

    /// As `risk`, with the doubt that remains of a trait that has seldom run.
    fn suspicion(self) -> f64 {
        self.risk() + 0.2 / (1.0 + self.ran).powi(2)
    }
}

pub struct Steering {
    settings: Settings,
    rng: Rng,
    records: BTreeMap<String, Record>,
    reached: HashSet<u32>,
    seeds: Vec<Case>,
    follow_ups: Vec<Case>,
}

/// Each operator in its form, alone, with each of its features, and after each operator it reads.
fn traits(case: &Case) -> BTreeSet<String> {
    let (graph, mut traits) = (&case.graph, BTreeSet::new());
    let Ok(types) = case.types() else { return traits };
    for node in &graph.nodes {
        let features = features(case, &types, [node]);
        let form = [("quantized", "q"), ("fq2i=on", "i"), ("via_onnx", "x")]
            .map(|(feature, mark)| if features.contains(feature) { mark } else { "" });
        let op = format!("{}:{}", node.op.name(), form.concat());
        if case.dialect().framework == Framework::Torch
            && !types.of(&node.inputs).iter().any(|ty| ty.is_quantized())
            && !node.op.is_boundary()
        {
            // A float operator matters little in its details, and more where nothing is quantized before it.
            let is_dynamic = graph.nodes.iter().all(|node| !node.op.is_boundary());
            traits.insert(format!("{op}{}", if is_dynamic { "dynamic" } else { " float" }));
            continue;
        }
        traits.extend(features.iter().map(|feature| format!("{op} {feature}")));
        traits.insert(format!("{op} rank {}", types[node.inputs[0]].rank()));
        let mut earlier = graph.producer(node.inputs[0]).map(|at| &graph.nodes[at]);
        while let Some(boundary) = earlier.filter(|earlier| earlier.op.is_boundary()) {
            earlier = graph.producer(boundary.inputs[0]).map(|at| &graph.nodes[at]);
        }
        traits.extend(
            earlier.filter(|_| !node.op.is_boundary()).map(|earlier| format!("{op} after {}", earlier.op.name())),
        );
        traits.insert(op);
    }
    traits
}

impl Steering {
    pub fn new(settings: Settings, seed: u64, corpus: &[Case]) -> Self {
        let is_allowed = |case: &Case| {
            settings.ops.as_ref().is_none_or(|ops| case.graph.operators().all(|node| ops.contains(&node.op.name())))
        };
        let is_small = |case: &Case| case.types().is_ok_and(|types| types.elements() <= LARGEST_SEED);
        let seeds = corpus
            .iter()
            .filter(|case| case.route == settings.route && is_allowed(case) && is_small(case))
            .cloned()
            .collect();
        let rng = Rng::with_seed(seed.wrapping_mul(8).wrapping_add(settings.route as u64));
        Self { settings, rng, records: BTreeMap::new(), reached: HashSet::new(), seeds, follow_ups: vec![] }
    }

    pub fn coverage(&self) -> usize {
        self.reached.len()
    }

    pub fn exposes(&mut self) -> bool {
        self.rng.f64() < EXPOSED
    }

    /// Has one of these graphs tried before any other is drawn.
    pub fn follow_up(&mut self, choices: Vec<Case>) {
        self.follow_ups.extend(self.rng.choice(choices));
    }

    pub fn take_follow_up(&mut self) -> Option<Case> {
        self.follow_ups.pop()
    }

    fn candidate(&mut self) -> Case {
        let bytes = (0..BYTES).map(|_| self.rng.u8(..)).collect_vec();
        let parent = self.rng.choice(&self.seeds).filter(|_| self.rng.f64() < MUTATED);
        let child = parent.map(|parent| generate::mutate(parent, &bytes, &self.settings));
        child.unwrap_or_else(|| generate::generate(&bytes, &self.settings))
    }

    fn promise(&self, case: &Case) -> f64 {
        let (mut chance, mut novelty) = (1.0, 0.0);
        for name in traits(case) {
            let record = self.records.get(&name).copied().unwrap_or_default();
            let weight = if name.contains(' ') { 1.0 } else { OPERATOR_WEIGHT };
            chance *= 1.0 - record.risk();
            novelty += weight * (1.0 + record.ran + record.blamed).powf(-1.5);
        }
        // Compile time grows with the nodes, from a cost that every graph has.
        let cost = (case.graph.nodes.len() + 4) as f64;
        (f64::powi(chance, 2) * novelty / cost).powi(2)
    }

    pub fn propose(&mut self) -> Case {
        // The greatest of these keys picks each candidate in proportion to its promise.
        let keyed = (0..CANDIDATES).map(|_| {
            let case = self.candidate();
            (self.rng.f64().ln() / self.promise(&case), case)
        });
        keyed.max_by(|a, b| a.0.total_cmp(&b.0)).expect("there are candidates").1
    }

    /// Notes whether TVM could be judged on a case. If not, its traits share the blame.
    pub fn learn(&mut self, case: &Case, has_run: bool) {
        let traits = traits(case);
        let total: f64 =
            traits.iter().map(|name| self.records.get(name).copied().unwrap_or_default().suspicion()).sum();
        for name in traits {
            let record = self.records.entry(name).or_default();

            if has_run {
                // A trait that has now run was blamed too much.
                (record.ran, record.blamed) = (record.ran + 1.0, record.blamed * 0.7);
            } else {
                record.blamed += record.suspicion() / total;
            }
        }
    }

    /// Steers away from a minimized crash, whose few traits are surely to blame.
    pub fn shun(&mut self, case: &Case) {
        (0..MINIMIZED_WEIGHT).for_each(|_| self.learn(case, false));
    }

    /// Empties `places`. If any of them is new, keeps the case for mutation.
    pub fn reach(&mut self, case: &Case, places: &mut Vec<u32>) -> bool {
        let before = self.reached.len();
        self.reached.extend(places.drain(..));
        let is_new = self.reached.len() > before;
        if is_new && self.seeds.last() != Some(case) {
            if self.seeds.len() >= MOST_SEEDS {
                self.seeds.remove(self.rng.usize(..self.seeds.len()));
            }
            self.seeds.push(case.clone());
        }
        is_new
    }
}
