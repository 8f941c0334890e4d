//! Element types, and the affine map between a quantized type's quantized values and real numbers.

use std::fmt;

use itertools::{Either, Itertools};
use serde::{Deserialize, Serialize};

use super::{DType, Shape, number};

/// The real distance between two neighbouring quantized values: a positive, normal `float32`.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize)]
pub struct Scale(f32);

impl Scale {
    pub fn new(value: f64) -> Result<Self, String> {
        let scale = value as f32;
        if scale.is_normal() && scale > 0.0 {
            Ok(Self(scale))
        } else {
            Err(format!("a scale must be a positive float32, not {value}"))
        }
    }

    /// The scale nearest to `value`, for values that the program computes itself.
    pub fn near(value: f64) -> Self {
        let value = if value.is_nan() { 1.0 } else { value };
        Self(value.clamp(1e-12, 1e12) as f32)
    }

    pub fn get(self) -> f64 {
        self.0.into()
    }

    /// Whether dividing by this scale is exact.
    pub fn is_power_of_two(self) -> bool {
        self.0.to_bits().trailing_zeros() >= f32::MANTISSA_DIGITS - 1
    }
}

/// One scale and zero point: the quantized value `q` stands for `(q - zero_point) * scale`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct QParams {
    pub scale: Scale,
    pub zero_point: i32,
}

impl QParams {
    pub fn new(scale: f64, zero_point: i32) -> Self {
        Self { scale: Scale::near(scale), zero_point }
    }

    pub fn real(self, q: f64) -> f64 {
        (q - f64::from(self.zero_point)) * self.scale.get()
    }

    /// The quantized value that a `float32` was dequantized from. One that is between two quantized values gives a
    /// fraction.
    pub fn quantize(self, real: f64) -> f64 {
        let position = self.position(real);
        let error = 4.0 * DType::Float32.roundoff() * (position.abs() + f64::from(self.zero_point).abs());
        if (position - position.round()).abs() <= error { position.round() + 0.0 } else { position }
    }

    /// Where `real` lies among the quantized values, before rounding and saturation.
    pub fn position(self, real: f64) -> f64 {
        real / self.scale.get() + f64::from(self.zero_point)
    }
}

/// The qparams of a quantized tensor: one, one for each index along `axis`, or one for each block.
#[derive(Clone, Debug, PartialEq)]
pub struct Quant {
    pub params: Vec<QParams>,
    pub axis: Option<usize>,
    /// How many neighbours along `axis` share a scale. Each index of every other axis then has its own.
    pub block: Option<usize>,
}

impl Quant {
    pub fn per_tensor(qparams: QParams) -> Self {
        Self { params: vec![qparams], axis: None, block: None }
    }

    pub fn along(axis: usize, params: Vec<QParams>) -> Self {
        Self { params, axis: Some(axis), block: None }
    }

    /// The shape in which the qparams of a tensor of this shape lie. The tensor must have the axis.
    pub fn shape(&self, tensor: &[usize]) -> Shape {
        match (self.axis, self.block) {
            (None, _) => vec![],
            (Some(axis), None) => vec![tensor[axis]],
            (Some(axis), Some(block)) => {
                [&tensor[..axis], &[tensor[axis].div_ceil(block)], &tensor[axis + 1..]].concat()
            }
        }
    }

    /// The qparams of each element of a tensor of this shape, in row-major order.
    pub fn each(&self, shape: &[usize]) -> impl Iterator<Item = QParams> {
        let run = self.axis.map_or(usize::MAX, |axis| shape[axis + 1..].iter().product());
        let Some((axis, block)) = self.axis.zip(self.block) else {
            return Either::Left(
                self.params.iter().flat_map(move |qparams| std::iter::repeat_n(*qparams, run)).cycle(),
            );
        };
        let length = shape[axis];
        let qparams = move |offset: usize| {
            let (outer, along, inner) = (offset / run / length, offset / run % length, offset % run);
            self.params[(outer * length.div_ceil(block) + along / block) * run + inner]
        };
        Either::Right((0..shape.iter().product()).map(qparams))
    }

    pub fn coarsest(&self) -> f64 {
        self.params.iter().map(|qparams| qparams.scale.get()).fold(0.0, f64::max)
    }

    /// Whether this float type holds every scale exactly.
    pub fn has_scales_of(&self, float: DType) -> bool {
        self.params.iter().all(|qparams| float.nearest(qparams.scale.get()) == qparams.scale.get())
    }

    pub fn has_zero_point(&self) -> bool {
        self.params.iter().any(|qparams| qparams.zero_point != 0)
    }
}

/// What an element is: a plain number, or a quantized value with its quantization parameters.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Written", into = "Written")]
pub struct Element {
    pub dtype: DType,
    pub quant: Option<Quant>,
}

impl Element {
    pub const FLOAT: Self = Self::plain(DType::Float32);

    pub const fn plain(dtype: DType) -> Self {
        Self { dtype, quant: None }
    }

    pub fn quantized(dtype: DType, qparams: QParams) -> Self {
        Self { dtype, quant: Some(Quant::per_tensor(qparams)) }
    }

    /// The qparams of a type that is quantized per tensor.
    pub fn qparams(&self) -> Option<QParams> {
        self.quant.as_ref().filter(|quant| quant.axis.is_none()).map(|quant| quant.params[0])
    }

    /// The size of one step; zero for a type that is not quantized.
    pub fn step(&self) -> f64 {
        self.quant.as_ref().map_or(0.0, Quant::coarsest)
    }
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.dtype)?;
        let Some(quant) = &self.quant else { return Ok(()) };
        let scales = quant.params.iter().map(|qparams| number(qparams.scale.get())).join(", ");
        let zero_points = quant.params.iter().map(|qparams| qparams.zero_point).join(", ");
        let blocks = quant.block.map(|block| format!(" in blocks of {block}")).unwrap_or_default();
        match quant.axis {
            None => write!(f, "({scales}, {zero_points})"),
            Some(axis) => write!(f, "([{scales}], [{zero_points}], axis {axis}{blocks})"),
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    dtype: DType,
    #[serde(skip_serializing_if = "Option::is_none")]
    scale: Option<OneOrMany<f32>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    zero_point: Option<OneOrMany<i32>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    axis: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    block: Option<usize>,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a number or a list of numbers (integers, for zero points)")]
enum OneOrMany<T> {
    One(T),
    Many(Vec<T>),
}

impl<T> OneOrMany<T> {
    fn of(quant: &Quant, field: impl Fn(&QParams) -> T) -> Self {
        match quant.axis {
            None => Self::One(field(&quant.params[0])),
            Some(_) => Self::Many(quant.params.iter().map(field).collect()),
        }
    }

    fn into_vec(self) -> Vec<T> {
        match self {
            Self::One(one) => vec![one],
            Self::Many(many) => many,
        }
    }
}

impl From<Element> for Written {
    fn from(Element { dtype, quant }: Element) -> Self {
        let quant = quant.as_ref();
        Self {
            dtype,
            scale: quant.map(|quant| OneOrMany::of(quant, |qparams| qparams.scale.0)),
            zero_point: quant.map(|quant| OneOrMany::of(quant, |qparams| qparams.zero_point)),
            axis: quant.and_then(|quant| quant.axis),
            block: quant.and_then(|quant| quant.block),
        }
    }
}

impl TryFrom<Written> for Element {
    type Error = String;

    fn try_from(Written { dtype, scale, zero_point, axis, block }: Written) -> Result<Self, String> {
        if block == Some(0) || (block.is_some() && axis.is_none()) {
            return Err("a block needs an axis, and a size of at least 1".into());
        }
        let Some(scales) = scale.map(OneOrMany::into_vec) else {
            return match (zero_point, axis) {
                (None, None) => Ok(Self::plain(dtype)),
                _ => Err("a zero_point or an axis needs a scale".into()),
            };
        };
        let zero_points = zero_point.map_or(vec![0; scales.len()], OneOrMany::into_vec);
        if dtype.is_float() || dtype == DType::Bool {
            return Err(format!("{dtype} cannot have a scale: only integers and 8-bit floats are quantized values"));
        }
        if scales.len() != zero_points.len() {
            return Err(format!("{} scales but {} zero points", scales.len(), zero_points.len()));
        }
        if scales.is_empty() || (scales.len() > 1 && axis.is_none()) {
            return Err("give one scale, or a list of scales and an axis".into());
        }
        let qparams = |(scale, zero_point): (f32, i32)| {
            if dtype.nearest(zero_point.into()) != f64::from(zero_point) || (dtype.is_float8() && zero_point != 0) {
                return Err(format!("zero point {zero_point} does not fit {dtype}"));
            }
            Ok(QParams { scale: Scale::new(scale.into())?, zero_point })
        };
        let params = scales.into_iter().zip(zero_points).map(qparams).try_collect()?;
        Ok(Self { dtype, quant: Some(Quant { params, axis, block }) })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct TensorType {
    pub shape: Shape,
    pub element: Element,
}

impl TensorType {
    pub fn new(shape: Shape, element: Element) -> Self {
        Self { shape, element }
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn size(&self) -> usize {
        self.shape.iter().fold(1, |size, dimension| size.saturating_mul(*dimension))
    }

    pub fn dtype(&self) -> DType {
        self.element.dtype
    }

    pub fn quant(&self) -> Option<&Quant> {
        self.element.quant.as_ref()
    }

    pub fn is_quantized(&self) -> bool {
        self.element.quant.is_some()
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {}", self.shape, self.element)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_run_along_one_axis_and_the_last_may_be_short() {
        let quant = Quant { params: (0..8).map(|at| QParams::new(1.0, at)).collect(), axis: Some(1), block: Some(2) };
        assert_eq!(quant.shape(&[2, 3, 2]), [2, 2, 2]);
        let each = quant.each(&[2, 3, 2]).map(|qparams| qparams.zero_point).collect_vec();
        assert_eq!(each, [0, 1, 0, 1, 2, 3, 4, 5, 4, 5, 6, 7]);
    }
}
