//! ONNX nodes as the reference interpreter's operators. What is not understood gives `None`.

use itertools::Itertools;
use serde_json::{Value, json};

use super::images::{self, pad, resize};
use crate::frontend::{Lowered, Operand, Reading};
use crate::ir::onnx::numbered;
use crate::ir::{DType, Element, Grid, Quant, Scale};

pub(super) fn resolve(axis: i64, rank: usize) -> Option<usize> {
    usize::try_from(if axis < 0 { axis + rank as i64 } else { axis }).ok()
}

pub(super) fn merged(mut attributes: Value, more: Value) -> Option<Value> {
    attributes.as_object_mut()?.extend(more.as_object()?.clone());
    Some(attributes)
}

impl<'a> Reading<'a> {
    fn dtype(&self, position: usize) -> Option<DType> {
        DType::from_name(self.stored(position)?.dtype())
    }

    /// The type that an attribute names, if it names one.
    fn named_type(&self, name: &str) -> Option<Option<DType>> {
        match self.node.get_or(name, 0)? {
            0 => Some(None),
            number => numbered(number).map(Some),
        }
    }

    pub(super) fn flag(&self, name: &str, default: bool) -> Option<bool> {
        Some(self.node.get_or(name, i64::from(default))? != 0)
    }

    pub(super) fn text(&self, name: &str, default: &str) -> Option<String> {
        self.node.get_or(name, default.to_string())
    }

    /// A list of integers that older opsets give as an attribute and newer ones as an input.
    pub(super) fn integers(&self, name: &str, position: usize, default: Vec<i64>) -> Option<Vec<i64>> {
        match self.input(position) {
            Some(_) => Some(self.numbers(position)?.into_iter().map(|number| number as i64).collect()),
            None => self.node.get_or(name, default),
        }
    }

    /// As `integers`, for one real number that may be absent.
    pub(super) fn real(&self, name: &str, position: usize) -> Option<Option<f64>> {
        match self.input(position) {
            Some(_) => self.numbers(position)?.into_iter().exactly_one().ok().filter(|x| x.is_finite()).map(Some),
            None => self.node.get_or(name, None),
        }
    }

    /// The element type given by the scale at `position` and the zero point after it.
    fn element(&self, dtype: DType, position: usize, axis: Option<usize>) -> Option<Element> {
        let scales = self.numbers(position)?;
        let zero_points = if self.input(position + 1).is_some() { self.numbers(position + 1)? } else { vec![0.0] };
        let count = scales.len().max(zero_points.len());
        let suits = |values: &[f64]| values.len() == 1 || values.len() == count;
        let block = Some(self.node.get_or("block_size", 0)?).filter(|block| *block > 0);
        let is_laid_out = block.is_some() || self.stored(position)?.shape.len() <= 1;
        let is_offset_float = dtype.is_float8() && zero_points.iter().any(|zero| *zero != 0.0);
        if dtype.is_float() || is_offset_float || !is_laid_out || !suits(&scales) || !suits(&zero_points) {
            return None;
        }
        let grid =
            |(scale, zero): (&f64, &f64)| Some(Grid { scale: Scale::new(*scale).ok()?, zero_point: *zero as i32 });
        let grids =
            scales.iter().cycle().zip(zero_points.iter().cycle()).take(count).map(grid).collect::<Option<_>>()?;
        let axis = if count > 1 || block.is_some() { Some(axis?) } else { None };
        Some(Element { dtype, quant: Some(Quant { grids, axis, block }) })
    }

    /// The input at `position`, with the scale and zero point that follow it.
    fn codes(&self, position: usize, axis: Option<usize>) -> Option<Operand<'a>> {
        let element = self.element(self.dtype(position)?, position + 1, axis)?;
        Some(Operand { name: self.input(position)?, element, is_exact: true })
    }

    /// The first `count` inputs of an operator that moves elements. Bare bytes count as codes.
    pub(super) fn moved(&self, count: usize) -> Option<Vec<Operand<'a>>> {
        let mut operands = self.operands(count)?;
        for operand in operands.iter_mut().filter(|operand| operand.element.dtype.is_byte()) {
            operand.element = Element::quantized(operand.element.dtype, Grid::new(1.0, 0));
        }
        Some(operands)
    }

    /// A quantized kernel, whose result has the scale at `position` and the zero point after it.
    fn kernel(
        &self,
        name: &str,
        attributes: Value,
        operands: Vec<Operand<'a>>,
        position: usize,
    ) -> Option<Lowered<'a>> {
        self.dtype(position).filter(|dtype| *dtype == DType::Float32)?;
        let dtype = self.dtype(position + 1).unwrap_or(operands.first()?.element.dtype);
        Some(Lowered {
            declared: Some(self.element(dtype, position, None)?),
            ..Lowered::new(name, attributes, operands)?
        })
    }

    fn gemm(&self) -> Option<Value> {
        let (alpha, beta) = (self.node.get_or("alpha", 1.0)?, self.node.get_or("beta", 1.0)?);
        let (trans_a, trans_b) = (self.flag("transA", false)?, self.flag("transB", false)?);
        Some(json!({"alpha": alpha, "beta": beta, "trans_a": trans_a, "trans_b": trans_b}))
    }

    pub(super) fn softmax(&self, opset: u8, default_axis: i64) -> Option<Value> {
        let (axis, rank) = (self.node.get_or("axis", default_axis)?, self.shape()?.len());
        Some(json!({"axis": axis, "trailing_axes": opset < 13 && resolve(axis, rank)? + 1 != rank}))
    }
}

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
        ("dequantize", call.codes(0, axis)?, Some(float).filter(|float| *float != Element::FLOAT), more)
    };
    Some(Lowered { declared, ..Lowered::new(name, merged(spelling, more)?, vec![operand])? })
}

/// The QOperators, ONNX Runtime's own among them.
fn quantized<'a>(call: &Reading<'a>) -> Option<Lowered<'a>> {
    let node = call.node;
    let unary = |name, attributes| call.kernel(name, attributes, vec![call.codes(0, None)?], 3);
    let pair = |axis| Some(vec![call.codes(0, None)?, call.codes(3, axis)?]);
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
            let operands = (2..node.inputs.len()).step_by(3).map(|position| call.codes(position, None));
            call.kernel("concat", json!({"axis": node.get::<i64>("axis")?}), operands.collect::<Option<_>>()?, 0)
        }
        _ => None,
    }
}

/// Operators that take codes as they take floats.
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
        "DynamicQuantizeLinear" => plain("dynamic_quantize"),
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
