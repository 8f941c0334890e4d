//! Inputs for a graph. A run costs far less than a compile, so each graph gets many.

use fastrand::Rng;
use itertools::Itertools;

use super::config;
use crate::graph::{Case, Graph, Input, Sample};
use crate::ops::Op;
use crate::tensor::{DType, Data, Grid, Quant, Tensor, TensorType, array};

/// How many inputs a generated graph is run on.
pub const SAMPLES: usize = 128;

/// Where in a range of codes the elements of one tensor lie.
#[derive(Clone, Copy)]
enum Pattern {
    Anywhere,
    OnCodes,
    Ties,
    BesideTies,
    NearZero,
    Ends,
    Constant,
    Positive,
    Negative,
    Narrow,
    Sparse,
    Overflowing,
}

const PATTERNS: [Pattern; 12] = {
    use Pattern::*;
    [Anywhere, OnCodes, Ties, NearZero, Ends, Positive, BesideTies, Negative, Narrow, Constant, Sparse, Overflowing]
};

impl Pattern {
    /// A position among the codes from `min` to `max`. `shared` is one draw for the whole tensor.
    fn position(self, rng: &mut Rng, shared: f64, zero: f64, (min, max): (f64, f64)) -> f64 {
        let (draw, coin) = (rng.f64(), rng.bool());
        let between = |low: f64, high: f64, draw: f64| low + (high - low) * draw;
        let anywhere = between(min, max, draw);
        match self {
            Self::Anywhere => anywhere,
            Self::OnCodes => anywhere.round(),
            Self::Ties => anywhere.floor() + 0.5,
            Self::BesideTies => anywhere.floor() + if coin { 0.49 } else { 0.51 },
            Self::NearZero => zero + between(-4.5, 4.5, draw).round(),
            Self::Ends if coin => min,
            Self::Ends => max,
            Self::Constant => between(min, max, shared).round(),
            Self::Positive => between(between(zero + 1.0, max, shared * 0.5), max, draw),
            Self::Negative => between(min, between(zero - 1.0, min, shared * 0.5), draw),
            Self::Narrow => between(zero, anywhere, shared * shared),
            Self::Sparse if coin && rng.bool() => anywhere,
            Self::Sparse => zero,
            Self::Overflowing => between(zero, anywhere, 1.1 + 2.0 * shared),
        }
    }
}

/// Draws a tensor of type `ty` that lies on `quant`, whose codes are of type `codes`.
fn draw_on(rng: &mut Rng, pattern: Pattern, ty: &TensorType, quant: &Quant, codes: DType) -> Tensor {
    let range = if codes == DType::Int32 { (-config::INT32_SPAN, config::INT32_SPAN) } else { codes.range() };
    let shared = rng.f64();
    let elements = quant.each(&ty.shape).take(ty.size()).map(|grid| {
        let position = pattern.position(rng, shared, grid.zero_point.into(), range);
        ty.dtype().nearest(if ty.dtype().is_float() { grid.real(position) } else { position })
    });
    array(&ty.shape, elements)
}

/// The grid that gives an input its natural range: its own, or that of a quantize that reads it.
fn natural_grid(graph: &Graph, input: &Input) -> (Quant, DType) {
    let quantizes = graph.consumers(input.id).filter(|node| matches!(node.op, Op::Quantize(_)));
    let elements = [&input.element].into_iter().chain(quantizes.filter_map(|node| node.element.as_ref()));
    let found = elements.filter_map(|element| Some((element.quant.clone()?, element.dtype))).next();
    found.unwrap_or_else(|| match input.element.dtype {
        dtype if dtype.is_float() => (Quant::per_tensor(Grid::new(config::INPUT_SPAN / 128.0, 0)), DType::Int8),
        dtype => (Quant::per_tensor(Grid::new(1.0, 0)), dtype),
    })
}

pub(super) fn example_on(ty: &TensorType, quant: &Quant, codes: DType) -> Tensor {
    draw_on(&mut Rng::with_seed(ty.size() as u64), Pattern::Anywhere, ty, quant, codes)
}

pub(super) fn example(input: &Input) -> Tensor {
    let (quant, codes) = natural_grid(&Graph::default(), input);
    example_on(&input.ty(), &quant, codes)
}

fn samples(graph: &Graph, seed: u64, count: usize) -> Vec<Sample> {
    let mut rng = Rng::with_seed(seed);
    let grids = graph.inputs.iter().map(|input| (input.id, input.ty(), natural_grid(graph, input))).collect_vec();
    let sample = |number: usize| {
        let tensors = grids.iter().map(|(id, ty, (quant, codes))| {
            // Every other round, the inputs follow different patterns.
            let is_mixed = (number / PATTERNS.len()) % 2 == 1;
            let pattern = PATTERNS[if is_mixed { rng.usize(..PATTERNS.len()) } else { number % PATTERNS.len() }];
            (*id, Data::of(&draw_on(&mut rng, pattern, ty, quant, *codes)))
        });
        tensors.collect()
    };
    (0..count).map(sample).collect()
}

pub(super) fn first(graph: &Graph) -> Sample {
    samples(graph, 0, 1).remove(0)
}

/// Adds samples until the case has `count`. The same graph always gets the same ones.
pub fn fill(case: &mut Case, count: usize) {
    let seed = 1 + case.graph.values().count() as u64;
    case.samples.extend(samples(&case.graph, seed, count.saturating_sub(case.samples.len())));
}
