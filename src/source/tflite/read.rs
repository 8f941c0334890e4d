//! An operator of a TFLite file as one of ours. A form that is not known here stays foreign.

use itertools::Itertools;
use serde_json::{Value, json};

use crate::model::{Lowered, Operand, Reading};
use crate::ops::lite::{BUILTINS, Builtin, Fused, Kernel, Output, SAMPLINGS, VARIANTS};
use crate::ops::{Framework, Operator, Signature};
use crate::tensor::{DType, Element, TensorType};

/// How far a bias's scale may be from the input's times the weight's: the roundings of all three.
const BIAS_SCALE_ERROR: f64 = 3.0 * DType::Float32.roundoff();

/// The operator's name, its attributes, and the positions of its operands among the node's inputs.
type Meaning = (&'static str, Value, Vec<usize>);

fn integers(node: &Reading, position: usize) -> Option<Vec<i64>> {
    Some(node.numbers(position)?.into_iter().map(|number| number as i64).collect())
}

fn pair(node: &Reading, names: [&str; 2]) -> Option<[usize; 2]> {
    Some([node.node.get(names[0])?, node.node.get(names[1])?])
}

fn window(node: &Reading) -> Option<Value> {
    let auto_pad = if node.node.get::<String>("padding")? == "SAME" { "same_upper" } else { "explicit" };
    Some(json!({"stride": pair(node, ["strideH", "strideW"])?, "auto_pad": auto_pad}))
}

fn convolution(node: &Reading, is_depthwise: bool) -> Option<Meaning> {
    let mut attributes = window(node)?;
    attributes["dilation"] = json!(pair(node, ["dilationHFactor", "dilationWFactor"])?);
    attributes["depthwise"] = json!(is_depthwise);
    if !is_depthwise {
        attributes["groups"] = json!(node.shape()?.last()?.checked_div(*node.stored(1)?.shape.last()?)?);
    }
    Some(("conv2d", attributes, vec![0, 1, 2]))
}

fn transposed_convolution(node: &Reading) -> Option<Meaning> {
    let (mut attributes, stride) = (window(node)?, pair(node, ["strideH", "strideW"])?);
    let (output, weight, x) = (&node.result()?.shape, &node.stored(1)?.shape, &node.stored(2)?.shape);
    let is_same = attributes["auto_pad"] == "same_upper";
    let beyond = |axis: usize| {
        let (strides, size) = (x.get(axis + 1)? * stride[axis], *output.get(axis + 1)?);
        if is_same {
            strides.checked_sub(size)
        } else {
            (size + stride[axis]).checked_sub(strides + weight.get(axis + 1)?)
        }
    };
    attributes[if is_same { "trim" } else { "output_padding" }] = json!([beyond(0)?, beyond(1)?]);
    Some(("conv_transpose2d", attributes, vec![2, 1, 3]))
}

fn pool(node: &Reading, name: &'static str) -> Option<Meaning> {
    let mut attributes = window(node)?;
    attributes["kernel"] = json!(pair(node, ["filterHeight", "filterWidth"])?);
    Some((name, attributes, vec![0]))
}

fn reduction(node: &Reading, name: &'static str) -> Option<Meaning> {
    let (axes, keep_dims) = (integers(node, 1).filter(|axes| !axes.is_empty())?, node.node.get_or("keepDims", false)?);
    Some((
        name,
        json!({"axes": axes, "keep_dims": keep_dims, "odd_spelling": node.stored(1)?.shape.is_empty()}),
        vec![0],
    ))
}

fn pad(node: &Reading, mut attributes: Value) -> Option<Meaning> {
    let mut widths = integers(node, 1)?;
    if widths.len() == 8 && widths.split_off(6) != [0; 2] {
        return None;
    }
    // A vector has no top or bottom.
    widths.splice(..0, [0; 2]);
    let (others, &[top, bottom, left, right]) = widths.split_last_chunk()?;
    attributes["widths"] = json!([top, left, bottom, right]);
    others.iter().all(|width| *width == 0).then_some(("pad", attributes, vec![0]))
}

fn resize(node: &Reading, linear: bool) -> Option<Meaning> {
    let asked = (linear, node.node.get_or("alignCorners", false)?, node.node.get_or("halfPixelCenters", false)?);
    let sampling = SAMPLINGS.iter().find(|own| (own.linear, own.align_corners, own.half_pixel_centers) == asked)?;
    let (mut attributes, from, to) = (json!(sampling), node.shape()?.get(1..3)?, node.result()?.shape.get(1..3)?);
    // In lowest terms, so that the ratio stays one of small numbers when the image is cropped.
    let common = |axis: usize| (1..=from[axis]).rfind(|d| from[axis].is_multiple_of(*d) && to[axis].is_multiple_of(*d));
    let common = [common(0)?, common(1)?];
    attributes["factors"] = json!([0, 1].map(|axis| to[axis] / common[axis]));
    attributes["divisors"] = json!([0, 1].map(|axis| from[axis] / common[axis]));
    Some(("resize", attributes, vec![0]))
}

fn gather(node: &Reading) -> Option<Meaning> {
    let (axis, shape): (i64, _) = (node.node.get("axis")?, node.shape()?);
    let size = shape.get(axis.checked_rem_euclid(shape.len() as i64)? as usize)?;
    (node.node.get_or("batchDims", 0)? == 0).then(|| ("gather", json!({"axis": axis, "size": size}), vec![0, 1]))
}

/// An operator that has no parameters but its name.
fn by_name(name: &str) -> Option<Meaning> {
    let variant = VARIANTS.iter().find(|(.., own)| *own == name).map(|(op, key, value, _)| (*op, json!({*key: value})));
    let plain = || BUILTINS.iter().find(|builtin| builtin.name == name).map(|builtin| (builtin.op, json!({})));
    variant.or_else(plain).map(|(op, attributes)| (op, attributes, vec![0, 1]))
}

fn meaning(node: &Reading) -> Option<Meaning> {
    let flag = |name| node.node.get_or(name, false);
    Some(match &*node.node.op {
        "CONV_2D" => convolution(node, false)?,
        "DEPTHWISE_CONV_2D" => convolution(node, true)?,
        "TRANSPOSE_CONV" => transposed_convolution(node)?,
        "FULLY_CONNECTED" if node.node.get_or("weightsFormat", 0)? == 0 => {
            ("linear", json!({"keep_num_dims": flag("keepNumDims")?}), vec![0, 1, 2])
        }
        "BATCH_MATMUL" => ("matmul", json!({"adj_x": flag("adjX")?, "adj_y": flag("adjY")?}), vec![0, 1]),
        "AVERAGE_POOL_2D" => pool(node, "avg_pool2d")?,
        "MAX_POOL_2D" => pool(node, "max_pool2d")?,
        "RELU_N1_TO_1" => ("clip", json!({"min": -1, "max": 1}), vec![0]),
        "RELU_0_TO_1" => ("clip", json!({"min": 0, "max": 1}), vec![0]),
        "LEAKY_RELU" => ("leaky_relu", json!({"alpha": node.node.get::<f64>("alpha")?}), vec![0]),
        "SOFTMAX" => ("softmax", json!({"beta": node.node.get::<f64>("beta")?}), vec![0]),
        name @ ("MEAN" | "SUM" | "REDUCE_PROD" | "REDUCE_MAX" | "REDUCE_MIN") => reduction(node, by_name(name)?.0)?,
        name @ ("ARG_MAX" | "ARG_MIN") => {
            let (axis, is_narrow) = (*integers(node, 1)?.first()?, node.result()?.dtype() == "int32");
            ("argmax", json!({"axis": axis, "least": name == "ARG_MIN", "narrow_indices": is_narrow}), vec![0])
        }
        "RESIZE_BILINEAR" => resize(node, true)?,
        "RESIZE_NEAREST_NEIGHBOR" => resize(node, false)?,
        "GATHER" => gather(node)?,
        "SQUEEZE" => ("squeeze", json!({"axes": node.node.get_or("squeezeDims", Vec::<i64>::new())?}), vec![0]),
        "EXPAND_DIMS" => ("unsqueeze", json!({"axes": integers(node, 1)?}), vec![0]),
        "CONCATENATION" => {
            ("concat", json!({"axis": node.node.get::<i64>("axis")?}), (0..node.node.inputs.len()).collect())
        }
        "RESHAPE" if node.input(1).is_none() => {
            ("reshape", json!({"shape": node.node.get::<Vec<i64>>("newShape")?, "odd_spelling": true}), vec![0])
        }
        "RESHAPE" => ("reshape", json!({"shape": integers(node, 1)?}), vec![0]),
        "TRANSPOSE" => ("transpose", json!({"permutation": integers(node, 1)?}), vec![0]),
        "PAD" => pad(node, json!({}))?,
        "PADV2" if !node.stored(0)?.is_quantized() => pad(node, json!({"value": node.numbers(2)?.first()?}))?,
        "MIRROR_PAD" if node.node.get::<String>("mode")? == "REFLECT" => pad(node, json!({"fill": "reflect"}))?,
        "GELU" if flag("approximate")? => return None,
        "FULLY_CONNECTED" | "STRIDED_SLICE" | "SPLIT" => return None,
        name => by_name(name)?,
    })
}

/// The bias of a quantized layer, as the plain numbers that a graph has for it.
fn bias<'a>(node: &Reading<'a>, position: usize, layer: &[Operand], attributes: &mut Value) -> Option<Operand<'a>> {
    let (stored, x, weight) = (node.stored(position)?, layer[0].element.step(), layer[1].element.quant.as_ref()?);
    if stored.is_quantized() {
        let own = stored.element()?.quant.filter(|own| !own.has_zero_point())?;
        let pairs = own.grids.iter().cycle().zip(weight.grids.iter().cycle()).take(stored.size());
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

fn kernel(name: &str, attributes: Value) -> Option<Kernel> {
    Kernel::named(name, serde_json::from_value(attributes).ok()?).ok()
}

/// The node as a kernel whose result TFLite defines.
fn specified<'a>(
    node: &Reading<'a>,
    (name, mut attributes, positions): Meaning,
    result: &Element,
) -> Option<Lowered<'a>> {
    let (builtin, mut operands) = (Builtin::of(name)?, operands(node, &positions)?);
    if builtin.has_weights() && operands.len() == 3 && result.quant.is_some() {
        operands[2] = bias(node, positions[2], &operands, &mut attributes)?;
    }
    let is_declared = matches!(builtin.output(&operands.first()?.element), Output::Own | Output::AnyCodes);
    let (kernel, declared) = (kernel(name, attributes)?, is_declared.then(|| result.clone()));
    let ty = |operand: &Operand| {
        Some(TensorType::new(node.tensors.get(operand.name)?.shape.clone(), operand.element.clone()))
    };
    let types: Vec<_> = operands.iter().map(ty).collect::<Option<_>>()?;
    let signature =
        Signature { framework: Framework::Lite, operands: &types.iter().collect_vec(), declared: declared.as_ref() };
    kernel.shapes(signature.operands).ok()?;
    (kernel.element(&signature, 0).ok()? == *result).then(|| Lowered { op: kernel.into(), operands, declared })
}

pub fn lower<'a>(node: &Reading<'a>) -> Option<Lowered<'a>> {
    let result = node.result()?.element()?;
    if node.node.is_boundary() {
        let lowered = Lowered::new(&node.node.op.to_lowercase(), json!({}), node.operands(1)?)?;
        return Some(Lowered { declared: result.quant.is_some().then_some(result), ..lowered });
    }
    let (name, mut attributes, positions) = meaning(node)?;
    if positions.iter().any(|at| node.node.inputs.get(*at).is_some_and(String::is_empty)) {
        attributes["absent_bias"] = json!(true);
    }
    let fused = node.node.get_or("fusedActivationFunction", "NONE".to_string())?;
    if fused != "NONE" {
        attributes["fused"] = json!(Fused::ALL.into_iter().find(|own| own.name() == fused)?);
    }
    let is_quantized = node.stored(positions[0])?.is_quantized() && result.quant.is_some();
    let lowered = specified(node, (name, attributes.clone(), positions.clone()), &result);
    if lowered.is_some() || !is_quantized {
        return lowered;
    }
    // Held against LiteRT as a foreign node, TVM would be blamed for its own reading of such grids.
    attributes["unspecified"] = json!(true);
    Some(Lowered {
        op: kernel(name, attributes)?.into(),
        operands: operands(node, &positions)?,
        declared: Some(result),
    })
}
