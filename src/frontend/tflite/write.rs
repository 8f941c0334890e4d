//! A graph as a TFLite model.

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::error::CaseError;
use crate::frontend::Draft;
use crate::ir::python::{self, block, function};
use crate::ir::{DType, Graph, Node, Op, QParams, Quant, TensorType, Types, ValueId, require};

/// The scale, zero point and axis as further arguments.
fn quantization(quant: Option<&Quant>) -> String {
    let Some(quant) = quant else { return String::new() };
    let (scale, zero_point) = python::parameters(quant);
    let axis = quant.axis.map(|axis| format!(", axis={axis}")).unwrap_or_default();
    format!(", {scale}, {zero_point}{axis}")
}

fn tensor(graph: &Graph, id: ValueId, ty: &TensorType) -> String {
    match graph.constant(id) {
        Some(constant) => format!("lite_constant({}{})", python::array(&constant.data, ty), quantization(ty.quant())),
        None => format!("lite_tensor({:?}, \"{}\"{})", ty.shape, ty.dtype(), quantization(ty.quant())),
    }
}

/// The bias of a quantized layer. A graph leaves its scale out, since TFLite defines a result only
/// where that is the input's times the weight's.
fn bias(graph: &Graph, types: &Types, node: &Node) -> Result<Option<(ValueId, String)>, String> {
    let (Op::Tflite(kernel), &[x, weight, bias]) = (&node.op, &node.inputs[..]) else { return Ok(None) };
    let Some(quant) = types[weight].quant().filter(|_| kernel.builtin().has_weights && !kernel.form.unspecified) else {
        return Ok(None);
    };
    let constant = graph.constant(bias).ok_or("its bias must be a constant")?;
    require!(!graph.outputs.contains(&bias), "its bias cannot be returned");
    let params =
        quant.params.iter().map(|qparams| QParams::new(types[x].element.step() * qparams.scale.get(), 0)).collect();
    let quant = (!kernel.form.bare_bias).then_some(Quant { params, axis: quant.axis.map(|_| 0), block: None });
    let wide = if kernel.form.wide_bias { ".astype(\"int64\")" } else { "" };
    let values = python::array(&constant.data, &types[bias]);
    Ok(Some((bias, format!("lite_constant({values}{wide}{})", quantization(quant.as_ref())))))
}

/// The Python expression of a node.
fn operator(node: &Node, types: &Types) -> Result<String, String> {
    let [inputs, outputs] = &[&node.inputs, &node.outputs].map(|ids| ids.iter().map(ValueId::to_string).collect_vec());
    let (operands, results) = (&types.of(&node.inputs), &types.of(&node.outputs));
    let (name, float, quantized) = match &node.op {
        Op::Tflite(kernel) => return kernel.write([inputs, outputs], [operands, results]),
        Op::Opaque(opaque) => return opaque.tflite(inputs, outputs),
        Op::Quantize(_) => ("QUANTIZE", operands[0], results[0]),
        Op::Dequantize(_) => ("DEQUANTIZE", results[0], operands[0]),
        op => return Err(format!("on this route it is written {{\"tflite\": {{\"{}\": ...}}}}", op.name())),
    };
    let has_kernel = matches!(quantized.dtype(), DType::Int8 | DType::Uint8 | DType::Int16);
    let is_plain = operands.len() == 1 && float.dtype() == DType::Float32 && node.op.chosen().is_empty();
    require!(has_kernel && is_plain, "TFLite goes between float32 and int8, uint8 or int16, with no attributes");
    Ok(format!("lite_operator({name:?}, {inputs:?}, {outputs:?})"))
}

/// The types that the file states. With a symbolic batch they are those of one fixed size, as a converter leaves them.
fn stated_types(draft: &Draft) -> Result<Option<Types>, CaseError> {
    if !draft.graph.is_symbolic() {
        return Ok(None);
    }
    let mut graph = draft.graph.clone();
    for input in &mut graph.inputs {
        for symbolic in &input.symbolic {
            if symbolic.axis > 0 {
                return Err(CaseError::new("graph.inputs", "only the first axis of a TFLite input can be symbolic"));
            }
            input.shape[0] = symbolic.traced;
        }
    }
    graph.types(draft.dialect).map(Some)
}

/// The Python function `build`, which gives the bytes of the file.
pub fn builder(draft: &Draft) -> Result<String, CaseError> {
    let Draft { graph, types, .. } = *draft;
    let (mut operators, mut biases) = (vec![], BTreeMap::new());
    for (position, node) in graph.nodes.iter().enumerate() {
        let mut spell = || {
            require!(
                !node.nested && !node.runtime_params,
                "TFLite has no submodules, and takes no parameters at run time"
            );
            if let Some((id, text)) = bias(graph, types, node)? {
                require!(*biases.entry(id).or_insert(text.clone()) == text, "its bias has another scale elsewhere");
            }
            operator(node, types)
        };
        operators.push(spell().map_err(|reason| CaseError::at_node(position, node, reason))? + ",");
    }
    let stated = stated_types(draft)?;
    let stated = stated.as_ref().unwrap_or(types);
    let entry = |id| format!("\"{id}\": {},", biases.remove(&id).unwrap_or_else(|| tensor(graph, id, &stated[id])));
    let outputs = graph.outputs.iter().map(|id| format!("\"{id}\"")).join(", ");
    let body = [
        block("tensors = {", graph.values().map(entry)) + "\n}",
        block("operators = [", operators) + "\n]",
        format!("return tflite_model(operators, tensors, INPUTS, [{outputs}])"),
    ];
    Ok(function("build()", body))
}
