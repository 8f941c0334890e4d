//! A graph as an ONNX model.

use itertools::Itertools;

use crate::graph::{CaseError, ValueId};
use crate::ops::Site;
use crate::ops::onnx::{self, Call, Script};
use crate::ops::python::{self, block, function, spec};
use crate::source::Draft;

/// A Python function with this name that makes the model.
pub fn builder(name: &str, draft: &Draft) -> Result<String, CaseError> {
    let Draft { graph, types, dialect, .. } = *draft;
    let mut script = Script::default();
    script.constants.extend(graph.constants.iter().map(|c| (c.id.to_string(), python::array(&c.data, &types[c.id]))));
    let names = |values: &[ValueId]| values.iter().map(ValueId::to_string).collect();
    for (position, node) in graph.nodes.iter().enumerate() {
        let (operands, results) = (&types.of(&node.inputs), &types.of(&node.outputs));
        let site = Site { dialect, x: operands[0] };
        let (inputs, outputs) = (names(&node.inputs), names(&node.outputs));
        let written = match node.nested {
            true => Err("ONNX has no submodules".into()),
            false => node.op.onnx(&mut onnx::Node { site, inputs, outputs, operands, results, script: &mut script }),
        };
        written.map_err(|reason| CaseError::at_node(position, node, reason))?;
    }
    let mut outputs = vec![];
    for (position, value) in graph.outputs.iter().enumerate() {
        let mut name = value.to_string();
        if graph.outputs[..position].contains(value) {
            // Each output of a model needs a name of its own.
            let copy = format!("{name}_again{position}");
            script.nodes.push(Call::new("Identity", [name]).line(std::slice::from_ref(&copy)));
            name = copy;
        }
        outputs.push(spec(&name, &types[*value]));
    }
    // A zero point that a node omits is not stored either.
    let nodes = script.nodes.join("\n") + &outputs.join("\n");
    let constants = script.constants.iter().filter(|(name, _)| nodes.contains(&format!("{name:?}")));
    Ok(function(
        &format!("{name}()"),
        [
            block("nodes = [", script.nodes.iter().map(|node| format!("{node},"))) + "\n]",
            block("constants = {", constants.map(|(name, value)| format!("{name:?}: {value},"))) + "\n}",
            format!("outputs = [{}]", outputs.iter().join(", ")),
            format!("return onnx_model(nodes, INPUTS, outputs, constants, opset={})", dialect.opset),
        ],
    ))
}
