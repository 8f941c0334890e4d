//! What "simpler" means.

use serde_json::Value;

use super::plainer_kin;
use crate::case::{Case, features};
use crate::ir::{Attributes, Data, QParams, TensorType, Types, number};
use crate::target::Device;

/// The plainest scales, plainest first. 1 is not first, since it hides a scale that is ignored.
pub const ROUND_SCALES: [f64; 4] = [0.5, 1.0, 0.1, 0.01];

/// Compared field by field. All are natural numbers, so every descent ends.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Complexity {
    operators: usize,
    nodes: usize,
    with_plainer_kin: usize,
    outputs: usize,
    operands: usize,
    inputs: usize,
    features: usize,
    symbolic_axes: usize,
    passes: usize,
    /// An emulated GPU other than the plainest.
    unusual_gpus: usize,
    attributes: usize,
    elements: usize,
    axes: usize,
    params: usize,
    constants: usize,
    samples: usize,
}

/// How hard a number is to read: first by its length, then by its size.
fn clutter(value: f64) -> usize {
    if value == 0.0 { 0 } else { number(value).len() * 1000 + value.abs().min(999.0) as usize }
}

fn setting(value: &Value) -> usize {
    match value {
        Value::Array(items) => items.iter().map(setting).sum(),
        _ => value.as_f64().map_or(0, clutter),
    }
}

fn attributes(attributes: Attributes) -> usize {
    attributes.values().map(|value| 100_000 + setting(value)).sum()
}

fn qparams(qparams: &QParams) -> usize {
    let rank = ROUND_SCALES.iter().position(|round| *round as f32 == qparams.scale.get() as f32);
    rank.unwrap_or_else(|| clutter(qparams.scale.get())) + 100 * clutter(qparams.zero_point.into())
}

/// The stored value that stands for zero.
pub fn zero(ty: &TensorType) -> f64 {
    ty.element.qparams().map_or(0.0, |qparams| qparams.zero_point.into())
}

fn data(data: &Data, ty: &TensorType) -> usize {
    match data {
        Data::Values(values) => values.iter().map(|value| clutter(value - zero(ty))).sum(),
        Data::Seeded(_) => ty.size() * 100_000,
    }
}

/// Whether no tensor of a candidate is larger than its parent's largest. A plainer attribute, such as a
/// divisor of 1, can make one of any size. Tiny tensors are exempt, so that padding can still be dropped.
pub fn is_no_larger(candidate: (&Case, &Types), parent: (&Case, &Types)) -> bool {
    const TINY: usize = 256;
    let largest =
        |(case, types): (&Case, &Types)| case.graph.values().map(|id| types[id].size()).fold(TINY, usize::max);
    largest(candidate) <= largest(parent)
}

pub fn complexity(case: &Case, types: &Types) -> Complexity {
    let graph = &case.graph;
    let tensors = || graph.values().map(|value| &types[value]);
    Complexity {
        operators: graph.operators().count(),
        nodes: graph.nodes.len(),
        with_plainer_kin: graph.nodes.iter().filter_map(|node| plainer_kin(node.op.name())).count(),
        outputs: graph.outputs.len(),
        operands: graph
            .nodes
            .iter()
            .map(|node| node.inputs.len() + usize::from(node.nested) + usize::from(node.runtime_params))
            .sum(),
        inputs: graph.inputs.len(),
        features: features(case, types, &graph.nodes).len(),
        symbolic_axes: graph.symbolic_axes().count(),
        passes: case.options.passes.len(),
        unusual_gpus: case.options.device.iter().filter(|own| own.emulated && **own != Device::plainest_gpu()).count(),
        attributes: graph.nodes.iter().map(|node| attributes(node.op.chosen())).sum::<usize>()
            + attributes(case.options.chosen()),
        elements: types.elements(),
        axes: tensors().map(TensorType::rank).sum(),
        params: tensors().filter_map(TensorType::quant).flat_map(|quant| &quant.params).map(qparams).sum(),
        constants: graph.constants.iter().map(|constant| data(&constant.data, &types[constant.id])).sum(),
        samples: case.samples.iter().flatten().map(|(id, values)| data(values, &types[*id])).sum(),
    }
}
