//! The operands and attributes of an ONNX node, wherever its opset keeps them.

use itertools::Itertools;
use serde_json::{Value, json};

use crate::frontend::{Lowered, Operand, Reading};
use crate::ir::onnx::numbered;
use crate::ir::{DType, Element, QParams, Quant, Scale, Tensor, array};

pub(super) fn resolve(axis: i64, rank: usize) -> Option<usize> {
    usize::try_from(if axis < 0 { axis + rank as i64 } else { axis }).ok()
}

pub(super) fn merged(mut attributes: Value, more: Value) -> Option<Value> {
    attributes.as_object_mut()?.extend(more.as_object()?.clone());
    Some(attributes)
}

impl<'a> Reading<'a> {
    pub(super) fn dtype(&self, position: usize) -> Option<DType> {
        DType::from_name(self.stored(position)?.dtype())
    }

    /// The type that an attribute names, if it names one.
    pub(super) fn named_type(&self, name: &str) -> Option<Option<DType>> {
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
    pub(super) fn element(&self, dtype: DType, position: usize, axis: Option<usize>) -> Option<Element> {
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
        // The `signs` of a quantize or a dequantize make up for this.
        let magnitude = |scale: f64| match self.node.is_boundary() {
            true if scale == 0.0 && self.node.is_dequantize() => 1.0,
            true => scale.abs(),
            false => scale,
        };
        let qparams = |(scale, zero): (&f64, &f64)| {
            Some(QParams { scale: Scale::new(magnitude(*scale)).ok()?, zero_point: *zero as i32 })
        };
        let params =
            scales.iter().cycle().zip(zero_points.iter().cycle()).take(count).map(qparams).collect::<Option<_>>()?;
        let axis = if count > 1 || block.is_some() { Some(axis?) } else { None };
        Some(Element { dtype, quant: Some(Quant { params, axis, block }) })
    }

    /// The sign of each element's scale in a quantize or a dequantize, unless all are positive.
    pub(super) fn signs(&self, element: &Element) -> Option<Tensor> {
        let (scales, shape) =
            (self.numbers(1).filter(|scales| scales.iter().any(|scale| *scale <= 0.0))?, self.shape()?);
        let quant = element.quant.as_ref()?;
        // As zero points, they are spread over the tensor just as the scales are.
        let sign = |scale: &f64| QParams::new(1.0, i32::from(*scale > 0.0) - i32::from(*scale < 0.0));
        let spread =
            Quant { params: scales.iter().cycle().take(quant.params.len()).map(sign).collect(), ..quant.clone() };
        Some(array(shape, spread.each(shape).take(shape.iter().product()).map(|sign| sign.zero_point.into())))
    }

    /// The input at `position`, with the scale and zero point that follow it.
    pub(super) fn quantized(&self, position: usize, axis: Option<usize>) -> Option<Operand<'a>> {
        let element = self.element(self.dtype(position)?, position + 1, axis)?;
        Some(Operand { name: self.input(position)?, element, is_exact: true })
    }

    /// The first `count` inputs of an operator that moves elements. Bare bytes count as quantized values.
    pub(super) fn moved(&self, count: usize) -> Option<Vec<Operand<'a>>> {
        let mut operands = self.operands(count)?;
        for operand in operands.iter_mut().filter(|operand| operand.element.dtype.is_byte()) {
            operand.element = Element::quantized(operand.element.dtype, QParams::new(1.0, 0));
        }
        Some(operands)
    }

    /// A quantized kernel, whose result has the scale at `position` and the zero point after it.
    pub(super) fn kernel(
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

    pub(super) fn gemm(&self) -> Option<Value> {
        let (alpha, beta) = (self.node.get_or("alpha", 1.0)?, self.node.get_or("beta", 1.0)?);
        let (trans_a, trans_b) = (self.flag("transA", false)?, self.flag("transB", false)?);
        Some(json!({"alpha": alpha, "beta": beta, "trans_a": trans_a, "trans_b": trans_b}))
    }

    pub(super) fn softmax(&self, opset: u8, default_axis: i64) -> Option<Value> {
        let (axis, rank) = (self.node.get_or("axis", default_axis)?, self.shape()?.len());
        Some(json!({"axis": axis, "trailing_axes": opset < 13 && resolve(axis, rank)? + 1 != rank}))
    }
}
