//! ONNX nodes as the reference interpreter's operators. What is not understood gives `None`.

use serde_json::json;

use super::images::{self, pad, resize};
use super::operands::{merged, resolve};
use crate::frontend::{Lowered, Reading};
use crate::ir::onnx::numbered;
use crate::ir::{DType, Element};

fn boundary<'a>(call: &Reading<'a>) -> Option<Lowered<'a>> {
    let node = call.node;
    let named_axis = node.get_or("axis", 1)?;
    let axis = resolve(named_axis, call.shape()?.len());
    let is_odd = if call.stored(1)?.size() == 1 { !call.stored(1)?.shape.is_empty() } else { named_axis < 0 };
    let spelling = json!({"omit_zero_point": call.input(2).is_none(), "odd_spelling": is_odd});
    let (asked, scale) = (call.named_type("output_dtype")?, call.dtype(1).filter(|scale| scale.is_float())?);
    let (name, operand, declared, more) = if node.is_quantize() {
        let dtype = if call.input(2).is_some() { call.dtype(2)? } else { asked.unwrap_or(DType::Uint8) };
        let more = json!({
            "output_dtype": asked.is_some() && call.input(2).is_some(),
            "mixed_scale": scale != call.dtype(0)?,
            "precision": call.named_type("precision")?,
            "unsaturated": !call.flag("saturate", true)?,
        });
        ("quantize", call.operand(0)?, Some(call.element(dtype, 1, axis)?), more)
    } else {
        let float = Element::plain(asked.unwrap_or(scale));
        let more = json!({"output_dtype": asked == Some(scale), "mixed_scale": float.dtype != scale});
        ("dequantize", call.quantized(0, axis)?, Some(float).filter(|float| *float != Element::FLOAT), more)
    };
    let signs = call.signs(declared.as_ref().filter(|_| node.is_quantize()).unwrap_or(&operand.element));
    Some(Lowered { declared, signs, ..Lowered::new(name, merged(spelling, more)?, vec![operand])? })
}

/// The QOperators, ONNX Runtime's own among them.
fn quantized<'a>(call: &Reading<'a>) -> Option<Lowered<'a>> {
    let node = call.node;
    let unary = |name, attributes| call.kernel(name, attributes, vec![call.quantized(0, None)?], 3);
    let pair = |axis| Some(vec![call.quantized(0, None)?, call.quantized(3, axis)?]);
    let layer = |axis, bias| {
        let bias = if call.input(bias).is_some() { Some(call.operand(bias)?) } else { None };
        Some(pair(Some(axis))?.into_iter().chain(bias).collect())
    };
    match &*node.op {
        "QLinearConv" if !call.flag("channels_last", false)? => {
            let (name, attributes) = images::convolution(call)?;
            call.kernel(name, attributes, layer(0, 8)?, 6)
        }
        "QLinearMatMul" => call.kernel("matmul", json!({}), pair(call.stored(3)?.shape.len().checked_sub(1))?, 6),
        "QGemm" => call.kernel("gemm", call.gemm()?, layer(usize::from(!call.flag("transB", false)?), 6)?, 7),
        "QLinearAdd" => call.kernel("add", json!({}), pair(None)?, 6),
        "QLinearMul" => call.kernel("mul", json!({}), pair(None)?, 6),
        "QLinearSigmoid" => unary("sigmoid", json!({})),
        "QLinearLeakyRelu" => unary("leaky_relu", json!({"alpha": node.get_or("alpha", 0.01)?})),
        "QLinearSoftmax" => unary("softmax", call.softmax(node.get("opset")?, -1)?),
        "QLinearAveragePool" => unary("avg_pool2d", images::average_pool(call)?),
        "QLinearGlobalAveragePool" => {
            unary("global_avg_pool2d", json!({"channels_last": call.flag("channels_last", false)?}))
        }
        "QLinearConcat" => {
            let operands = (2..node.inputs.len()).step_by(3).map(|position| call.quantized(position, None));
            call.kernel("concat", json!({"axis": node.get::<i64>("axis")?}), operands.collect::<Option<_>>()?, 0)
        }
        _ => None,
    }
}

/// Operators that take quantized values as they take floats.
fn movement<'a>(call: &Reading<'a>) -> Option<Lowered<'a>> {
    let (node, x) = (call.node, call.shape()?);
    let (name, attributes) = match &*node.op {
        "Concat" => {
            let attributes = json!({"axis": node.get::<i64>("axis")?, "ordinary": call.dtype(0)?.is_byte()});
            return Lowered::new("concat", attributes, call.moved(usize::MAX)?);
        }
        "MaxPool" => ("max_pool2d", images::max_pool(call)?),
        "Identity" => ("reshape", json!({"shape": x})),
        "Transpose" => ("transpose", json!({"permutation": node.get_or::<Vec<usize>>("perm", vec![])?})),
        "Resize" => ("resize", resize(call)?),
        _ => return None,
    };
    Lowered::new(name, attributes, call.moved(1)?)
}

/// Operators on floats, and those that give their own meaning to bare integers.
fn arithmetic<'a>(call: &Reading<'a>) -> Option<Lowered<'a>> {
    let node = call.node;
    let plain = |name| (name, json!({}), usize::MAX);
    let only_right = json!({"only_right_zero_point": call.input(2).is_none() && call.input(3).is_some()});
    let epsilon = json!({"epsilon": node.get_or("epsilon", 1e-5)?});
    let (name, attributes, count) = match &*node.op {
        "Relu" => plain("relu"),
        "Sigmoid" => plain("sigmoid"),
        "Tanh" => plain("tanh"),
        "HardSwish" => plain("hardswish"),
        "Abs" => plain("abs"),
        "Add" => plain("add"),
        "Sub" => plain("sub"),
        "Mul" => plain("mul"),
        "MatMul" => plain("matmul"),
        "GlobalAveragePool" => plain("global_avg_pool2d"),
        "GlobalMaxPool" => plain("global_max_pool2d"),
        // Of zeros any result is legal to the interpreter. ONNX has since said which, so the framework decides.
        "DynamicQuantizeLinear" if call.stored(0)?.read().ok()?.iter().any(|x| *x != 0.0) => plain("dynamic_quantize"),
        "Clip" => ("clip", json!({"min": call.real("min", 1)?, "max": call.real("max", 2)?}), 1),
        "LeakyRelu" => ("leaky_relu", json!({"alpha": node.get_or("alpha", 0.01)?}), 1),
        "HardSigmoid" => {
            ("hardsigmoid", json!({"alpha": node.get_or("alpha", 0.2)?, "beta": node.get_or("beta", 0.5)?}), 1)
        }
        "Gemm" => ("gemm", call.gemm()?, 3),
        "Conv" => images::convolution(call).map(|(name, attributes)| (name, attributes, 3))?,
        "ConvTranspose" => ("conv_transpose2d", images::transposed_convolution(call)?, 3),
        "MatMulInteger" => ("matmul_integer", only_right, 4),
        "ConvInteger" => ("conv_integer", merged(images::convolution(call)?.1, only_right)?, 4),
        "AveragePool" => ("avg_pool2d", images::average_pool(call)?, 1),
        "Softmax" => ("softmax", call.softmax(call.opset(), if call.opset() < 13 { 1 } else { -1 })?, 1),
        "LayerNormalization" => {
            let more = json!({"first_axis": node.get_or("axis", -1)?, "statistics": node.outputs.len() > 1});
            ("layer_norm", merged(epsilon, more)?, 3)
        }
        "BatchNormalization" if !call.flag("training_mode", false)? => ("batch_norm", epsilon, 5),
        "Pad" => ("pad", pad(call)?, 1),
        "Cast" => {
            let declared = Some(Element::plain(numbered(node.get("to")?)?));
            let attributes = json!({"unsaturated": !call.flag("saturate", true)?});
            return Some(Lowered { declared, ..Lowered::new("cast", attributes, call.operands(1)?)? });
        }
        _ => return None,
    };
    Lowered::new(name, attributes, call.operands(count)?)
}

pub fn lower<'a>(call: &Reading<'a>) -> Option<Lowered<'a>> {
    match &*call.node.domain {
        "" | "ai.onnx" | "com.microsoft" if call.node.is_boundary() => boundary(call),
        "" | "ai.onnx" => quantized(call)
            .or_else(|| movement(call))
            .or_else(|| arithmetic(call))
            .or_else(|| super::numbers::lower(call)),
        "com.microsoft" => quantized(call),
        _ => None,
    }
}
