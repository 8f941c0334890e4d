//! A graph as an ONNX model.

use itertools::Itertools;

use crate::error::CaseError;
use crate::frontend::Draft;
use crate::ir::onnx::{self, Call, Script};
use crate::ir::python::{self, block, function, spec};
use crate::ir::{Site, ValueId};

/// A Python function with this name that makes the model, after `RUNTIME_PARAMS` if it has run-time parameters.
pub fn builder(name: &str, draft: &Draft) -> Result<String, CaseError> {
    let Draft { graph, types, dialect, .. } = *draft;
    let mut ends = graph.inputs.iter().map(|input| &input.id).chain(&graph.outputs);
    if let Some(value) = ends.find(|value| types[**value].dtype().is_narrow()) {
        let reason = format!("{value} is {}, which ONNX Runtime can neither take nor return", types[*value].dtype());
        return Err(CaseError::new("graph", reason));
    }
    let mut script = Script::default();
    script.constants.extend(graph.constants.iter().map(|c| (c.id.to_string(), python::array(&c.data, &types[c.id]))));
    let mut runtime_params = vec![];
    let names = |values: &[ValueId]| values.iter().map(ValueId::to_string).collect();
    for (position, node) in graph.nodes.iter().enumerate() {
        let (operands, results) = (&types.of(&node.inputs), &types.of(&node.outputs));
        let site = Site { dialect, x: operands[0] };
        let (inputs, outputs) = (names(&node.inputs), names(&node.outputs));
        let defined = script.constants.len();
        let written = match node.nested {
            true => Err("ONNX has no submodules".into()),
            false => node.op.onnx(&mut onnx::Node { site, inputs, outputs, operands, results, script: &mut script }),
        };
        written.map_err(|reason| CaseError::at_node(position, node, reason))?;
        // An empty tensor only stands for an input that is left out, and no input can be narrow.
        let narrow = operands.iter().chain(results).find(|ty| ty.dtype().is_narrow());
        let is_fixed = |value: &str| value.contains("[]") || narrow.is_some_and(|ty| value.contains(ty.dtype().name()));
        let is_late = |(_, value): &mut (String, String)| node.runtime_params && !is_fixed(value);
        runtime_params.extend(script.constants.extract_if(defined.., is_late));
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
        let ty = &types[*value];
        let unknown = || format!("({name:?}, \"{}\", [None] * {})", ty.dtype(), ty.rank());
        outputs.push(if graph.is_symbolic() { unknown() } else { spec(&name, ty) });
    }
    // A zero point that a node omits is not stored either.
    let nodes = script.nodes.join("\n") + &outputs.join("\n");
    let dictionary = |name: &str, arrays: &[(String, String)]| {
        let used = arrays.iter().filter(|(name, _)| nodes.contains(&format!("{name:?}")));
        block(&format!("{name} = {{"), used.map(|(name, value)| format!("{name:?}: {value},"))) + "\n}"
    };
    let is_late = graph.nodes.iter().any(|node| node.runtime_params);
    let inputs = if is_late { "INPUTS + specs(RUNTIME_PARAMS)" } else { "INPUTS" };
    let body = [
        block("nodes = [", script.nodes.iter().map(|node| format!("{node},"))) + "\n]",
        dictionary("constants", &script.constants),
        format!("outputs = [{}]", outputs.iter().join(", ")),
        format!("return onnx_model(nodes, {inputs}, outputs, constants, opset={})", dialect.opset),
    ];
    let runtime_params = is_late.then(|| dictionary("RUNTIME_PARAMS", &runtime_params));
    Ok(runtime_params.into_iter().chain([function(&format!("{name}()"), body)]).join("\n\n\n"))
}
