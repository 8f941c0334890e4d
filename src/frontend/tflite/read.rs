//! An operator of a TFLite file as one of ours. A form that is not known here stays opaque.

use itertools::Itertools;
use serde_json::{Value, json};

use crate::frontend::{Lowered, Operand, Reading, Stored};
use crate::ir::tflite::{self, Builtin, Found, Kernel, Output};
use crate::ir::{DType, Element, Framework, NodeTypes, Operator, TensorType};

/// How far a bias's scale may be from the input's times the weight's: the roundings of all three.
const BIAS_SCALE_ERROR: f64 = 3.0 * DType::Float32.roundoff();

/// The bias of a quantized layer, as the plain numbers that a graph has for it.
fn bias<'a>(node: &Reading<'a>, position: usize, layer: &[Operand], attributes: &mut Value) -> Option<Operand<'a>> {
    let (stored, x, weight) = (node.stored(position)?, layer[0].element.step(), layer[1].element.quant.as_ref()?);
    if stored.is_quantized() {
        let own = stored.element()?.quant.filter(|own| !own.has_zero_point())?;
        let pairs = own.params.iter().cycle().zip(weight.params.iter().cycle()).take(stored.size());
        let mut errors = pairs.map(|(own, weight)| own.scale.get() / (x * weight.scale.get()) - 1.0);
        errors.all(|error| error.abs() <= BIAS_SCALE_ERROR).then_some(())?;
    }
    attributes["bare_bias"] = json!(!stored.is_quantized());
    attributes["wide_bias"] = json!(stored.dtype() == "int64");
    let element = Element::plain(DType::Int32);
    (!stored.is_float()).then_some(Operand { name: node.input(position)?, element, is_exact: false })
}

/// The operands as the file has them, but for a bias that is left out.
fn operands<'a>(node: &Reading<'a>, positions: &[usize]) -> Option<Vec<Operand<'a>>> {
    positions.iter().filter(|at| node.input(**at).is_some()).map(|at| node.operand(*at)).collect()
}

fn kernel(builtin: &Builtin, attributes: Value) -> Option<Kernel> {
    Kernel::named(builtin.kind.name, serde_json::from_value(attributes).ok()?).ok()
}

/// The node as a kernel whose result TFLite defines.
fn specified<'a>(
    node: &Reading<'a>,
    builtin: &Builtin,
    mut attributes: Value,
    positions: &[usize],
) -> Option<Lowered<'a>> {
    let (mut operands, result) = (operands(node, positions)?, &node.result()?.element()?);
    if builtin.has_weights && operands.len() == 3 && result.quant.is_some() {
        operands[2] = bias(node, positions[2], &operands, &mut attributes)?;
    }
    let is_declared = matches!(builtin.output(&operands.first()?.element), Output::Own | Output::AnyType);
    let (kernel, declared) = (kernel(builtin, attributes)?, is_declared.then(|| result.clone()));
    let ty = |operand: &Operand| {
        Some(TensorType::new(node.tensors.get(operand.name)?.shape.clone(), operand.element.clone()))
    };
    let types: Vec<_> = operands.iter().map(ty).collect::<Option<_>>()?;
    let node_types =
        NodeTypes { framework: Framework::Tflite, operands: &types.iter().collect_vec(), declared: declared.as_ref() };
    kernel.shapes(node_types.operands).ok()?;
    (kernel.element(&node_types, 0).ok()? == *result).then(|| Lowered {
        op: kernel.into(),
        operands,
        declared,
        signs: None,
    })
}

pub fn lower<'a>(node: &Reading<'a>) -> Option<Lowered<'a>> {
    let result = node.result()?.element()?;
    if node.node.is_boundary() {
        let lowered = Lowered::new(&node.node.op.to_lowercase(), json!({}), node.operands(1)?)?;
        return Some(Lowered { declared: result.quant.is_some().then_some(result), ..lowered });
    }
    let ty = |stored: &Stored| Some(TensorType::new(stored.shape.clone(), stored.element()?));
    let (builtin, meaning) = tflite::read(&Found {
        name: &node.node.op,
        options: &node.node.attributes,
        operands: (0..node.node.inputs.len()).map(|at| ty(node.stored(at)?)).collect(),
        result: ty(node.result()?)?,
        numbers: &|at| node.numbers(at),
    })?;
    let (mut attributes, positions) = (meaning.attributes, meaning.positions);
    if positions.iter().any(|at| node.node.inputs.get(*at).is_some_and(String::is_empty)) {
        attributes["absent_bias"] = json!(true);
    }
    let is_quantized = node.stored(*positions.first()?)?.is_quantized() && result.quant.is_some();
    let lowered = specified(node, builtin, attributes.clone(), &positions);
    if lowered.is_some() || !is_quantized {
        return lowered;
    }
    // Held against LiteRT as an opaque node, TVM would be blamed for its own reading of such qparams.
    attributes["unspecified"] = json!(true);
    let (op, operands) = (kernel(builtin, attributes)?.into(), operands(node, &positions)?);
    Some(Lowered { op, operands, declared: Some(result), signs: None })
}
