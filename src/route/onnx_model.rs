//! A graph as an ONNX model.

use itertools::Itertools;

use super::{block, function, spec};
use crate::graph::{Case, CaseError, Types, ValueId};
use crate::ops::onnx::{self, Call, Script};
use crate::ops::{Site, python};

/// A Python function with this name that makes the model.
pub fn builder(name: &str, case: &Case, types: &Types) -> Result<String, CaseError> {
    let graph = &case.graph;
    let mut script = Script::default();
    script.constants.extend(graph.constants.iter().map(|c| (c.id.to_string(), python::array(&c.data, &types[c.id]))));
    let names = |values: &[ValueId]| values.iter().map(ValueId::to_string).collect();
    for (position, node) in graph.nodes.iter().enumerate() {
        let (operands, results) = (&types.of(&node.inputs), &types.of(&node.outputs));
        let site = Site { dialect: case.dialect(), x: operands[0] };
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
            format!("return onnx_model(nodes, INPUTS, outputs, constants, opset={})", case.options.opset),
        ],
    ))
}

pub fn reference() -> String {
    function("reference(model)", ["return in_onnxruntime(model)"])
}
