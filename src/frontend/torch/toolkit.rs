//! Quantization as today's toolkits leave it in an exported program: PT2E's operators and torchao's weights.

use itertools::Itertools;
use serde_json::json;

use crate::frontend::{Draft, Lowered, Operand, Reading};
use crate::ir::python::{self, float, nested};
use crate::ir::{DType, Element, Node, Op, QParams, Quant, Scale, TensorType, ValueId, require};
use crate::target::Toolkit;

/// A call of PT2E's `quantize` or `dequantize`, for these quantized values.
fn pt2e_call(direction: &str, x: &str, quantized: &TensorType) -> Result<String, String> {
    let (quant, dtype) = (quantized.quant().ok_or("its quantized values need a scale")?, quantized.dtype());
    require!(quant.block.is_none() && (dtype.is_byte() || dtype == DType::Int16), "PT2E has no such quantized values");
    let ((scale, zero_point), (min, max)) = (python::parameters(quant), dtype.range());
    let (granularity, parameters) = match quant.axis {
        None => ("tensor", format!("{scale}, {zero_point}")),
        Some(axis) => ("channel", format!("torch.tensor({scale}), torch.tensor({zero_point}), {axis}")),
    };
    Ok(format!("pt2e.{direction}_per_{granularity}({x}, {parameters}, {min}, {max}, torch.{dtype})"))
}

impl Draft<'_> {
    /// The expression of a quantize or dequantize of `x`, if PT2E writes it.
    pub(super) fn in_pt2e(&self, node: &Node, x: &str) -> Option<Result<String, String>> {
        matches!(self.options.toolkit, Toolkit::Pt2e | Toolkit::Pt2eExported).then_some(())?;
        let (from, to) = (&self.types[node.inputs[0]], &self.types[node.outputs[0]]);
        let is_single = node.inputs.len() == 1 && [from, to].iter().all(|ty| ty.dtype() != DType::Float16);
        match node.op {
            _ if !is_single => None,
            Op::Quantize(_) => Some(pt2e_call("quantize", x, to)),
            Op::Dequantize(_) => Some(pt2e_call("dequantize", x, from)),
            Op::Requantize(_) => {
                Some(pt2e_call("dequantize", x, from).and_then(|real| pt2e_call("quantize", &real, to)))
            }
            _ => None,
        }
    }

    /// Whether `value` is read only as the weight of linear layers, which take torchao's tensors as they are.
    pub(super) fn is_linear_weight(&self, value: ValueId) -> bool {
        let takes =
            |node: &Node| matches!(node.op, Op::Linear(_)) && node.inputs.iter().positions(|x| *x == value).eq([1]);
        self.graph.consumers(value).all(takes) && !self.graph.outputs.contains(&value)
    }

    /// The constructor of the parameter that a dequantized constant is, if torchao has a tensor for it.
    pub(super) fn in_torchao(&self, node: &Node) -> Option<String> {
        let is_weight = matches!(node.op, Op::Dequantize(_)) && self.types[node.outputs[0]].element == Element::FLOAT;
        let constant =
            self.graph.constant(node.inputs[0]).filter(|_| is_weight && self.options.toolkit == Toolkit::Torchao)?;
        let (ty, bits) =
            (constant.ty(), [DType::Int4, DType::Int8].into_iter().find(|bits| *bits == constant.element.dtype)?);
        let (&[_, depth], quant) = (&ty.shape[..], ty.quant()?) else { return None };
        // torchao holds every quantized value in a byte.
        let quantized = python::array(&constant.data, &TensorType::new(ty.shape.clone(), Element::plain(DType::Int8)));
        match (quant.axis, quant.block) {
            (Some(1), Some(group)) if depth.is_multiple_of(group) => {
                let shape = quant.shape(&ty.shape);
                let scales = nested(&quant.params, &shape, &|qparams| float(qparams.scale.get()));
                let zero_points = nested(&quant.params, &shape, &|qparams| qparams.zero_point.to_string());
                Some(format!("grouped_weight({quantized}, {scales}, {zero_points}, torch.{bits})"))
            }
            (None | Some(0), None)
                if bits == DType::Int8 && !quant.has_zero_point() && self.is_linear_weight(node.outputs[0]) =>
            {
                Some(format!("int8_weight({quantized}, {})", python::parameters(quant).0))
            }
            _ => None,
        }
    }
}

/// The type of the quantized values that a call of PT2E's reads or gives.
fn pt2e_quantized(call: &Reading, dtype: DType) -> Option<Element> {
    let node = call.node;
    let qparams =
        |scale: f64, zero_point: f64| Some(QParams { scale: Scale::new(scale).ok()?, zero_point: zero_point as i32 });
    if node.op.ends_with("per_tensor") {
        return Some(Element::quantized(dtype, qparams(node.get("scale")?, node.get("zero_point")?)?));
    }
    let scales = call.numbers(1).filter(|_| node.op.ends_with("per_channel"))?;
    let zero_points = if call.input(2).is_some() { call.numbers(2)? } else { vec![0.0; scales.len()] };
    let params =
        scales.into_iter().zip(zero_points).map(|(scale, zero)| qparams(scale, zero)).collect::<Option<_>>()?;
    Some(Element { dtype, quant: Some(Quant::along(call.axis("axis")?, params)) })
}

/// A quantize or dequantize of PT2E's as our own.
pub fn lower<'a>(call: &Reading<'a>) -> Option<Lowered<'a>> {
    let node = call.node;
    let name = node.op.strip_prefix("quantized_decomposed::")?;
    if name.starts_with("dequantize") && call.result()?.dtype() == "float32" {
        let element = pt2e_quantized(call, call.stored(0)?.element()?.dtype)?;
        return Lowered::new("dequantize", json!({}), vec![Operand { name: call.input(0)?, element, is_exact: true }]);
    }
    let dtype = call.result()?.element()?.dtype;
    let is_whole_range = (node.get("quant_min")?, node.get("quant_max")?) == dtype.range();
    let declared = Some(pt2e_quantized(call, dtype).filter(|_| name.starts_with("quantize") && is_whole_range)?);
    Some(Lowered { declared, ..Lowered::new("quantize", json!({}), call.operands(1)?)? })
}
