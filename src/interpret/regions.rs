//! The rounding that is legal when the float operators between a dequantize and a quantize are
//! rewritten in integers.

use std::collections::BTreeMap;

use crate::graph::{Graph, Types, ValueId};
use crate::ops::Rounding;

/// For each float tensor, the step of the coarsest grid to which it is finally quantized.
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

/// For each node, the real error that such rounding may add to its results.
pub fn slack(graph: &Graph, types: &Types) -> Vec<f64> {
    let output_steps = output_steps(graph, types);
    // The step of the grid on which each float tensor would be held.
    let mut grains: BTreeMap<ValueId, f64> = BTreeMap::new();
    let slack = graph.nodes.iter().map(|node| {
        let grain = |value: &ValueId| grains.get(value).copied().unwrap_or(types[*value].element.step());
        let input = node.inputs.iter().map(grain).fold(0.0, f64::max);
        let output = node.outputs.iter().filter_map(|value| output_steps.get(value)).fold(0.0, |a, b| b.max(a));
        if input == 0.0 || output == 0.0 {
            return 0.0;
        }
        // The last operator's rounding to the output's grid is the quantize itself.
        let is_last = node.outputs.iter().flat_map(|value| graph.consumers(*value)).all(|next| next.op.is_boundary());
        let own = if is_last { 0.0 } else { output };
        let (steps, result) = match node.op.rounding() {
            Rounding::Never => (0.0, input),
            Rounding::Once => (own, output),
            Rounding::ToInputGrid => (input + own, input.max(output)),
            Rounding::EachOperand => (input + output + own, input.max(output)),
            Rounding::Bias => {
                let product = grain(&node.inputs[0]) * grain(&node.inputs[1]);
                (if node.inputs.len() > 2 { product } else { 0.0 }, product)
            }
        };
        grains.extend(node.outputs.iter().map(|value| (*value, result)));
        0.5 * steps
    });
    slack.collect()
}
