//! The rounding that is legal when the float operators between a dequantize and a quantize are
//! rewritten in integers.

use std::collections::BTreeMap;

use crate::ir::{Graph, Interval, Node, Rounding, Types, ValueId};

/// The real error that a node's place in the graph makes legal.
#[derive(Clone, Copy, Default)]
pub struct Slack {
    /// The result may be rounded to a multiple of this step.
    qparams: Option<f64>,
    /// It may then be off by this much.
    margin: f64,
}

impl Slack {
    pub fn allow(self, real: Interval) -> Interval {
        let rounded = |step: f64| (real * step.recip()).blur(f64::from(f32::EPSILON)).nearest_integers() * step;
        self.qparams.map_or(real, |step| real.hull(rounded(step))).widen(self.margin)
    }
}

/// The step of a node's only operand, if that comes straight from a dequantize with one scale.
fn exact_qparams(graph: &Graph, types: &Types, node: &Node) -> Option<f64> {
    let [operand] = node.inputs[..] else { return None };
    let source = &graph.nodes[graph.producer(operand)?];
    types[source.inputs[0]].element.qparams().filter(|_| source.op.is_boundary()).map(|qparams| qparams.scale.get())
}

/// For each float tensor, the coarsest scale to which it is finally quantized.
fn output_steps(graph: &Graph, types: &Types) -> BTreeMap<ValueId, f64> {
    let mut steps = BTreeMap::new();
    for node in graph.nodes.iter().rev() {
        let step_of = |value: &ValueId| steps.get(value).copied().unwrap_or(types[*value].element.step());
        let step = node.outputs.iter().map(step_of).fold(0.0, f64::max);
        for value in node.inputs.iter().filter(|value| types[**value].dtype().is_float()) {
            let known = steps.entry(*value).or_insert(0.0);
            *known = step.max(*known);
        }
    }
    steps
}

/// Whether the node's results are quantized next, or only moved or picked from until they are.
fn is_last_to_round(graph: &Graph, node: &Node) -> bool {
    let only_moves = |next: &Node| next.inputs.len() == 1 && next.op.rounding() == Rounding::Never;
    let mut readers = node.outputs.iter().flat_map(|value| graph.consumers(*value));
    readers.all(|next| next.op.is_boundary() || only_moves(next) && is_last_to_round(graph, next))
}

/// For each node, the real error that such rounding may add to its results.
pub fn slack(graph: &Graph, types: &Types) -> Vec<Slack> {
    let output_steps = output_steps(graph, types);
    // The scale at which each float tensor would be held.
    let mut grains: BTreeMap<ValueId, f64> = BTreeMap::new();
    let slack = graph.nodes.iter().map(|node| {
        let grain = |value: &ValueId| grains.get(value).copied().unwrap_or(types[*value].element.step());
        let input = node.inputs.iter().map(grain).fold(0.0, f64::max);
        let output = node.outputs.iter().filter_map(|value| output_steps.get(value)).fold(0.0, |a, b| b.max(a));
        if input == 0.0 || output == 0.0 {
            return Slack::default();
        }
        // The last operator's rounding to the output's scale is the quantize itself.
        let own = if is_last_to_round(graph, node) { 0.0 } else { output };
        let qparams = exact_qparams(graph, types, node).filter(|_| node.op.rounding() == Rounding::ToInputScale);
        let (steps, result) = match node.op.rounding() {
            Rounding::Never => (0.0, input),
            Rounding::Once => (own, output),
            Rounding::ToInputScale if qparams.is_some() => (own, input.max(output)),
            Rounding::ToInputScale => (input + own, input.max(output)),
            Rounding::EachOperand => (input + output + own, input.max(output)),
            Rounding::Bias => {
                let product = grain(&node.inputs[0]) * grain(&node.inputs[1]);
                (if node.inputs.len() > 2 { product } else { 0.0 }, product)
            }
        };
        grains.extend(node.outputs.iter().map(|value| (*value, result)));
        Slack { qparams, margin: 0.5 * steps }
    });
    slack.collect()
}
