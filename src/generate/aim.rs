//! Aims inputs at the roundings inside a graph.
//!
//! Spreads put ties and range ends at the first scale that an input meets, and the operators then
//! scatter them. Here the reference interpreter shows which later roundings no sample brings to a
//! tie or past a bound, and a hill climb moves a sample there.

use fastrand::Rng;
use itertools::Itertools;

use crate::ir::{Graph, Interpreter, Intervals, Rules, Tensor, TensorType, Types, ValueId};

/// How near to a tie, in steps, counts as on it.
const BESIDE_TIE: f64 = 0.004;
/// How far past a bound, in steps, a value must be before a kernel has to saturate it.
const PAST_BOUND: f64 = 1.0;
/// How many moves one climb may try.
const MOVES: usize = 24;

/// A place at which kernels go wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Edge {
    Tie,
    BelowRange,
    AboveRange,
}

impl Edge {
    const ALL: [Self; 3] = [Self::BelowRange, Self::AboveRange, Self::Tie];

    /// How many steps the nearest of `reals` is from this edge of the quantized values of `ty`.
    fn distance(self, reals: &Intervals, ty: &TensorType) -> f64 {
        let (min, max) = ty.dtype().range();
        let params = ty.quant().into_iter().flat_map(|quant| quant.each(&ty.shape));
        let positions = reals.iter().zip(params).filter(|(real, _)| real.is_bounded());
        let distances = positions.map(|(real, qparams)| match (self, qparams.position(real.mid())) {
            (Self::BelowRange, position) => position - (min - PAST_BOUND),
            (Self::AboveRange, position) => max + PAST_BOUND - position,
            (Self::Tie, position) if position < min || position > max => 0.5,
            (Self::Tie, position) => (position - position.floor() - 0.5).abs() - BESIDE_TIE,
        });
        distances.fold(f64::INFINITY, f64::min).max(0.0)
    }
}

/// An edge of one rounded tensor, and the sample that comes nearest to it.
struct Goal {
    value: ValueId,
    edge: Edge,
    distance: f64,
    nearest: usize,
}

pub struct Aim<'a> {
    interpreter: Interpreter<'a>,
    types: &'a Types,
    goals: Vec<Goal>,
    samples: Vec<Vec<Tensor>>,
}

impl<'a> Aim<'a> {
    /// Surveys how near `samples` come to each edge.
    pub fn new(graph: &'a Graph, types: &'a Types, samples: Vec<Vec<Tensor>>) -> Self {
        let activations = graph.activations();
        // An operator that only moves quantized values keeps its operand's type, and rounds nothing.
        let rounding = graph.nodes.iter().filter(|node| node.element.as_ref().is_some_and(|ty| ty.quant.is_some()));
        let values = rounding.map(|node| node.outputs[0]).filter(|value| activations.contains(value));
        let goals = values.cartesian_product(Edge::ALL);
        let goals = goals.map(|(value, edge)| Goal { value, edge, distance: f64::INFINITY, nearest: 0 }).collect();
        let mut aim =
            Self { interpreter: Interpreter::new(graph, types, Rules::NOMINAL), types, goals, samples: vec![] };
        for sample in samples {
            aim.consider(sample);
        }
        aim
    }

    /// Keeps a sample, as the nearest to each goal for which it is that.
    fn consider(&mut self, sample: Vec<Tensor>) {
        if self.goals.iter().any(|goal| goal.distance > 0.0) {
            self.interpreter.run_observed(&sample, |value, legal| {
                for goal in self.goals.iter_mut().filter(|goal| goal.value == value && goal.distance > 0.0) {
                    let distance = goal.edge.distance(legal.unrounded.as_ref()?, &self.types[value]);
                    if distance < goal.distance {
                        (goal.distance, goal.nearest) = (distance, self.samples.len());
                    }
                }
                None
            });
        }
        self.samples.push(sample);
    }

    /// Up to `most` new samples, each as near as a climb could get to an edge that the survey missed.
    /// A move takes some elements from a sample that `donor` draws.
    pub fn climb(&mut self, most: usize, rng: &mut Rng, donor: impl Fn(&mut Rng) -> Vec<Tensor>) -> Vec<Vec<Tensor>> {
        let surveyed = self.samples.len();
        let mut missed = self.goals.iter().positions(|goal| goal.distance > 0.0).collect_vec();
        rng.shuffle(&mut missed);
        for at in missed.into_iter().take(most) {
            for _ in 0..MOVES {
                if self.goals[at].distance == 0.0 {
                    break;
                }
                let (mut moved, donor) = (self.samples[self.goals[at].nearest].clone(), donor(rng));
                let share = rng.f64() * 0.5;
                for (own, other) in moved.iter_mut().flatten().zip(donor.iter().flatten()) {
                    *own = if rng.f64() < share { *other } else { *own };
                }
                self.consider(moved);
            }
        }
        let nearest = self.goals.iter().sorted_by(|a, b| a.distance.total_cmp(&b.distance)).map(|goal| goal.nearest);
        nearest.filter(|at| *at >= surveyed).unique().take(most).map(|at| self.samples[at].clone()).collect()
    }

    /// The edges that some sample reaches, each with its tensor.
    pub fn reached(&self) -> impl Iterator<Item = (ValueId, Edge)> {
        self.goals.iter().filter(|goal| goal.distance == 0.0).map(|goal| (goal.value, goal.edge))
    }
}
