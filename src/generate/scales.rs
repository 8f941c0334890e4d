//! Chooses scales and zero points that suit the data, without being tidy.

use ndarray::Axis;

use super::builder::Builder;
use super::config;
use super::style::Scales;
use crate::ir::{DType, Element, Interval, Intervals, QParams, Quant};

/// Smaller scales are not normal `float16` numbers.
const SMALLEST_HALF_SCALE: f64 = 1.0 / 8192.0;
/// The range that is assumed of data that is all zero.
const NARROWEST_RANGE: f64 = 0.01;

/// The range of some values, with zero.
pub fn range<'a>(values: impl IntoIterator<Item = &'a Interval>) -> Interval {
    values.into_iter().filter(|x| x.is_bounded()).fold(Interval::ZERO, |range, x| range.hull(*x))
}

impl Builder<'_> {
    /// A scale near `wanted`, as round as the style says.
    pub fn scale(&mut self, wanted: f64) -> f64 {
        let unit = 10f64.powf(wanted.log10().floor());
        let scale = match self.style.scales {
            Scales::OneDigit => (wanted / unit).round() * unit,
            Scales::PowersOfTwo => wanted.log2().round().exp2(),
            Scales::Any => wanted * self.choices.real(0.9, 1.1),
        };
        if self.style.half { DType::Float16.nearest(scale.clamp(SMALLEST_HALF_SCALE, 64.0)) } else { scale }
    }

    pub fn qparams(&mut self, range: Interval, dtype: DType) -> QParams {
        let (min, max) = dtype.range();
        let headroom = self.choices.pick(config::HEADROOM);
        if dtype.is_float8() || (self.style.is_tflite() && dtype == DType::Int16) {
            return QParams::new(self.scale(range.magnitude().max(NARROWEST_RANGE) * headroom / max), 0);
        }
        let scale = self.scale(range.width().max(NARROWEST_RANGE) * headroom / (max - min));
        let drift = (max - min) * config::ZERO_POINT_DRIFT;
        let suited = min + (max - min) * -range.lo / range.width().max(NARROWEST_RANGE);
        let drifted = suited + self.choices.real(-drift, drift);
        let zero_point = self.choices.mostly(&[drifted, suited, 0.0, (min + max + 1.0) / 2.0]);
        QParams::new(scale, dtype.nearest(zero_point) as i32)
    }

    /// An element type for `values`, perhaps with a scale for each index of one axis.
    pub fn quantized(&mut self, values: &Intervals, dtype: DType, may_be_per_axis: bool) -> Element {
        let axis = self.choices.between(0, values.ndim().max(1) - 1);
        let is_long = values.shape().get(axis).is_some_and(|size| *size > 1);
        if !(may_be_per_axis && self.style.is_qdq() && self.style.per_axis && is_long && self.choices.sometimes()) {
            return Element::quantized(dtype, self.qparams(range(values), dtype));
        }
        let params = values.axis_iter(Axis(axis)).map(|slice| self.qparams(range(slice), dtype)).collect();
        Element { dtype, quant: Some(Quant::along(axis, params)) }
    }
}
