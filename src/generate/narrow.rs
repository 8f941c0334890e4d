//! Types of fewer than 8 bits, 8-bit floats, scales by the block, and layers in `float16`.
//!
//! Few operators read such a tensor, and no model can return a narrow one, so each becomes `float32` at once.

use super::builder::Builder;
use super::scales;
use crate::ir::{Cast, DType, Element, Interval, Op, QParams, Quant, Shape, TensorType, ValueId};

const BLOCK_SIZES: &[usize] = &[2, 3, 4];
/// Beyond this a sum of a few products could overflow `float16`.
const LARGEST_HALF_OPERAND: f64 = 40.0;

impl Builder<'_> {
    /// Whether to compute a layer on `float32` operands in `float16`, between casts.
    pub fn runs_in_halves(&mut self, op: &Op, inputs: &[ValueId]) -> bool {
        let is_layer = match op {
            Op::LayerNorm(norm) => !norm.statistics,
            Op::Conv1d(_) | Op::Conv2d(_) | Op::ConvTranspose2d(_) | Op::AvgPool2d(_) => true,
            _ => matches!(op, Op::Linear(_) | Op::Gemm(_) | Op::Matmul(_) | Op::Softmax(_) | Op::BatchNorm(_)),
        };
        let is_small = |value| scales::range(&self.examples[value]).magnitude() < LARGEST_HALF_OPERAND;
        let suits = |value: &ValueId| self.types[*value].element == Element::FLOAT;
        self.style.half_layers
            && self.allowed("cast").is_some()
            && is_layer
            && inputs.iter().all(|value| suits(value) && is_small(value))
            && self.choices.evenly()
    }

    /// The type of a tensor of this shape with a scale for each block along one axis.
    fn blocked(&mut self, shape: &[usize], range: Interval, dtype: DType) -> Option<Element> {
        let axis = self.choices.between(0, shape.len().checked_sub(1)?);
        let mut quant = Quant { params: vec![], axis: Some(axis), block: Some(self.choices.pick(BLOCK_SIZES)) };
        // A few scales in turn tell the blocks apart, and leave choices for the rest of the graph.
        let few: Vec<_> = (0..5).map(|_| self.qparams(range, dtype)).collect();
        quant.params = few.into_iter().cycle().take(quant.shape(shape).iter().product()).collect();
        Some(Element { dtype, quant: Some(quant) })
    }

    /// A type of the style's unusual kind for values in `range`, now and then.
    fn unusual(&mut self, shape: &[usize], range: Interval) -> Option<Element> {
        if !(self.style.blocks || self.style.narrow.is_some()) || !self.choices.evenly() {
            return None;
        }
        let dtype = self.style.narrow.unwrap_or(self.style.dtypes[0]);
        if self.style.blocks {
            return self.blocked(shape, range, dtype);
        }
        if shape.is_empty() || !self.style.per_axis || self.choices.evenly() {
            return Some(Element::quantized(dtype, self.qparams(range, dtype)));
        }
        let params: Vec<QParams> = (0..shape[0]).map(|_| self.qparams(range, dtype)).collect();
        Some(Element { dtype, quant: Some(Quant::along(0, params)) })
    }

    /// A float after a round trip through quantized values of an unusual kind, if the style has one.
    pub fn through_unusual_type(&mut self, value: ValueId) -> Option<ValueId> {
        let element = self.unusual(&self.types[value].shape.clone(), scales::range(&self.examples[&value]))?;
        if element.dtype.is_float8() && self.allowed("cast").is_some() && self.choices.evenly() {
            let cast = Op::Cast(Cast { unsaturated: self.choices.sometimes() });
            let narrowed = self.node(cast, vec![value], Some(Element::plain(element.dtype)))[0];
            return Some(self.cast(narrowed, DType::Float32));
        }
        let quantized = self.quantize_to(value, element);
        Some(self.dequantize(quantized, DType::Float32))
    }

    /// A float weight that is stored in quantized values of an unusual kind, if the style has one.
    pub fn unusual_weight(&mut self, shape: &Shape) -> Option<ValueId> {
        let mut element = self.unusual(shape, Interval::new(-1.0, 1.0))?;
        let (mut low, mut high) = element.dtype.range();
        let is_cast = element.dtype.is_narrow() && self.allowed("cast").is_some() && self.choices.rarely();
        if is_cast {
            (element.quant, low, high) = (None, low.max(-8.0), high.min(8.0));
        }
        let quantized = self.seeded(TensorType::new(shape.clone(), element), low, high);
        Some(self.as_float(quantized))
    }
}
