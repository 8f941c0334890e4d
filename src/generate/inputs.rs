//! Inputs for a graph. A run costs far less than a compile, so each graph gets many.

use fastrand::Rng;
use itertools::Itertools;

use super::aim::{Aim, Edge};
use super::{config, cost};
use crate::case::{Case, Sample};
use crate::ir::{DType, Data, Graph, Input, Interval, Op, QParams, Quant, Tensor, TensorType, ValueId, array};

/// How many inputs a generated graph is run on.
pub const SAMPLES: usize = 128;
/// How many of them are interpreted to see what they reach: one of each spread, and a few mixed.
const SURVEYED: usize = 16;
/// How many of them may be aimed at what those do not reach.
const AIMED: usize = 4;
/// In a graph with more elements than this, aiming costs more than a compile.
const LARGEST_AIMED: usize = 5000;

/// Where in a range of quantized values the elements of one tensor lie.
#[derive(Clone, Copy)]
enum Spread {
    Anywhere,
    OnQuantized,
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

const SPREADS: [Spread; 12] = {
    use Spread::*;
    [Anywhere, OnQuantized, Ties, NearZero, Ends, Positive, BesideTies, Negative, Narrow, Constant, Sparse, Overflowing]
};

/// The spreads from which a climb takes its moves.
const DONORS: [Spread; 4] = [Spread::Ends, Spread::Ends, Spread::Overflowing, Spread::Anywhere];

impl Spread {
    /// A position among the quantized values from `min` to `max`. `shared` is one draw for the whole tensor.
    fn position(self, rng: &mut Rng, shared: f64, zero: f64, (min, max): (f64, f64)) -> f64 {
        let (draw, coin) = (rng.f64(), rng.bool());
        let between = |low: f64, high: f64, draw: f64| low + (high - low) * draw;
        let anywhere = between(min, max, draw);
        match self {
            Self::Anywhere => anywhere,
            Self::OnQuantized => anywhere.round(),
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

/// Draws a tensor of type `ty` that lies on `quant`, whose quantized values are of type `quantized`.
fn draw_on(rng: &mut Rng, spread: Spread, ty: &TensorType, quant: &Quant, quantized: DType) -> Tensor {
    let is_wide = matches!(quantized, DType::Int32 | DType::Int64);
    let range = if is_wide { (-config::INT32_SPAN, config::INT32_SPAN) } else { quantized.range() };
    let shared = rng.f64();
    let elements = quant.each(&ty.shape).take(ty.size()).map(|qparams| {
        let position = spread.position(rng, shared, qparams.zero_point.into(), range);
        ty.dtype().nearest(if ty.dtype().is_float() { qparams.real(position) } else { position })
    });
    array(&ty.shape, elements)
}

/// The qparams that give an input its natural range: its own, or that of a quantize that reads it.
fn natural_qparams(graph: &Graph, input: &Input) -> (Quant, DType) {
    let quantizes = graph.consumers(input.id).filter(|node| matches!(node.op, Op::Quantize(_)));
    let elements = [&input.element].into_iter().chain(quantizes.filter_map(|node| node.element.as_ref()));
    let found = elements.filter_map(|element| Some((element.quant.clone()?, element.dtype))).next();
    found.unwrap_or_else(|| match input.element.dtype {
        dtype if dtype.is_float() => (Quant::per_tensor(QParams::new(config::INPUT_SPAN / 128.0, 0)), DType::Int8),
        dtype => (Quant::per_tensor(QParams::new(1.0, 0)), dtype),
    })
}

pub(super) fn example_on(ty: &TensorType, quant: &Quant, quantized: DType) -> Tensor {
    draw_on(&mut Rng::with_seed(ty.size() as u64), Spread::Anywhere, ty, quant, quantized)
}

pub(super) fn example(input: &Input) -> Tensor {
    let (quant, quantized) = natural_qparams(&Graph::default(), input);
    example_on(&input.ty(), &quant, quantized)
}

/// Draws the tensors of a graph's samples.
struct Sampler(Vec<(TensorType, Quant, DType, Vec<Interval>)>);

impl Sampler {
    fn new(graph: &Graph) -> Self {
        let params = graph.inputs.iter().map(|input| (input, natural_qparams(graph, input)));
        Self(params.map(|(input, (quant, quantized))| (input.ty(), quant, quantized, domains(graph, input))).collect())
    }

    fn draw(&self, rng: &mut Rng, mut spread: impl FnMut(&mut Rng) -> Spread) -> Vec<Tensor> {
        let draw = |(ty, quant, quantized, domains): &(TensorType, Quant, DType, Vec<Interval>)| {
            let spread = spread(rng);
            let drawn = draw_on(rng, spread, ty, quant, *quantized);
            domains.iter().fold(drawn, |drawn, domain| drawn.mapv_into(|x| folded(x, *domain, ty.dtype())))
        };
        self.0.iter().map(draw).collect()
    }

    /// The sample with this number. Every other round, the inputs follow different spreads.
    fn patterned(&self, rng: &mut Rng, number: usize) -> Vec<Tensor> {
        let is_mixed = (number / SPREADS.len()) % 2 == 1;
        self.draw(rng, |rng| SPREADS[if is_mixed { rng.usize(..SPREADS.len()) } else { number % SPREADS.len() }])
    }
}

fn sample(graph: &Graph, tensors: &[Tensor]) -> Sample {
    graph.inputs.iter().zip(tensors).map(|(input, tensor)| (input.id, Data::of(tensor))).collect()
}

pub(super) fn first(graph: &Graph) -> Sample {
    sample(graph, &Sampler::new(graph).patterned(&mut Rng::with_seed(0), 0))
}

fn rng_for(graph: &Graph) -> Rng {
    Rng::with_seed(1 + graph.values().count() as u64)
}

fn affordable(case: &Case, count: usize) -> usize {
    if case.options.is_emulated() { count.min(cost::samples(case)) } else { count }
}

/// Adds samples until the case has `count`, or on an emulated GPU a few, and gives the edges that they are
/// known to reach. The same graph always gets the same ones.
pub fn fill(case: &mut Case, count: usize) -> Vec<(ValueId, Edge)> {
    // Nothing says which values an opaque node takes.
    if case.graph.has_opaque() {
        return vec![];
    }
    let (graph, wanted) = (&case.graph, affordable(case, count).saturating_sub(case.samples.len()));
    let (source, rng) = (Sampler::new(graph), &mut rng_for(graph));
    let mut drawn = (0..wanted).map(|number| source.patterned(rng, number)).collect_vec();
    let mut reached = vec![];
    if let Some(types) = case.types().ok().filter(|types| wanted >= 2 * SURVEYED && types.elements() <= LARGEST_AIMED) {
        let mut aim = Aim::new(graph, &types, drawn[..SURVEYED].to_vec());
        let aimed = aim.climb(AIMED, rng, |rng| source.draw(rng, |rng| DONORS[rng.usize(..DONORS.len())]));
        drawn.splice(wanted - aimed.len().., aimed);
        reached.extend(aim.reached());
    }
    case.samples.extend(drawn.iter().map(|tensors| sample(graph, tensors)));
    reached
}

/// As `fill`, with evenly random values alone. The benchmarks compare the two.
pub fn fill_evenly(case: &mut Case, count: usize) {
    let (source, rng) = (Sampler::new(&case.graph), &mut rng_for(&case.graph));
    let drawn = (case.samples.len()..affordable(case, count)).map(|_| source.draw(rng, |_| Spread::Anywhere));
    case.samples.extend(drawn.map(|tensors| sample(&case.graph, &tensors)));
}

#[cfg(test)]
pub(super) fn fill_patterned(case: &mut Case, count: usize) {
    let (source, rng) = (Sampler::new(&case.graph), &mut rng_for(&case.graph));
    let drawn = (0..count - case.samples.len()).map(|number| source.patterned(rng, number));
    case.samples.extend(drawn.map(|tensors| sample(&case.graph, &tensors)));
}

/// The domains that the readers of an input set for it.
fn domains(graph: &Graph, input: &Input) -> Vec<Interval> {
    let reads =
        graph.nodes.iter().flat_map(|node| node.inputs.iter().positions(|x| *x == input.id).map(move |at| (node, at)));
    reads.filter_map(|(node, at)| node.op.domain(at, input.element.dtype)).collect()
}

/// A value of `dtype` within `domain`: `x` itself if it lies there.
pub fn folded(x: f64, domain: Interval, dtype: DType) -> f64 {
    if dtype.is_float() {
        return (if domain.lo < 0.0 { x } else { x.abs() }).clamp(domain.lo, domain.hi);
    }
    let (min, max) = dtype.range();
    Interval::point(x).wrap((domain.lo.ceil().max(min), domain.hi.floor().min(max))).lo
}
