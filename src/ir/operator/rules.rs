//! The implementation choices that are legal, and the conversions between quantized values and reals.
//!
//! `docs/oracle.md` gives the reason for each widening.

use std::borrow::Cow;

use crate::ir::{DType, Interval, Intervals, QParams, TensorType};

/// What `FastMathTransform`'s approximations may be off by.
const FAST_MATH_ERROR: f64 = 1e-5;

/// The choices open to an implementation. Each route names those that apply to it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rules {
    /// The specification sends an exact tie to the even quantized value.
    pub ties_to_even: bool,
    /// The shortcuts of PyTorch's quantized kernels: a float bias or addend rounded to integers,
    /// operands rescaled one by one, and the zero point applied after the scale.
    pub torch_kernels: bool,
    /// A quantized convolution or product may be summed in floats.
    pub float_sums: bool,
    /// The float operators between a dequantize and a quantize may run in integers.
    pub integer_regions: bool,
    /// The fixed-point shortcuts of LiteRT's reference kernels. They serve the audit of LiteRT alone.
    pub litert_kernels: bool,
    /// A pass may have any float operator compute in `float16`.
    pub mixed_precision: bool,
    /// A pass has replaced `exp`, `erf` and `tanh` by approximations.
    pub fast_math: bool,
    /// A GPU computes `exp`, `log`, `tanh` and quotients in its approximate instructions.
    pub gpu_intrinsics: bool,
    /// The greatest quantized value of a dynamic linear's input.
    pub dynamic_range: f64,
    /// Take the one nearest quantized value, not every legal one. This follows an ideal implementation, with
    /// float error only.
    pub nominal: bool,
}

impl Rules {
    /// What the ONNX specification allows.
    pub const SPECIFIED: Self = Self {
        ties_to_even: true,
        torch_kernels: false,
        float_sums: false,
        integer_regions: false,
        litert_kernels: false,
        mixed_precision: false,
        fast_math: false,
        gpu_intrinsics: false,
        dynamic_range: 255.0,
        nominal: false,
    };

    pub const NOMINAL: Self = Self { nominal: true, ..Self::SPECIFIED };

    /// What a float may become where a pass may hold it in `float16`.
    pub fn in_half(&self, x: Interval) -> Interval {
        let half = DType::Float16;
        match self.mixed_precision {
            false => x,
            true if x.magnitude() > half.range().1 => Interval::ANY,
            true => x.blur(half.roundoff()).widen(half.underflow()),
        }
    }

    /// An operand as its reader may be handed it.
    pub fn held<'a>(&self, values: &'a Intervals, ty: &TensorType) -> Cow<'a, Intervals> {
        let is_in_half = self.mixed_precision && ty.dtype().is_float();
        if is_in_half { Cow::Owned(values.mapv(|x| self.in_half(x))) } else { Cow::Borrowed(values) }
    }

    /// The integers to which a member of `position` may be rounded.
    pub fn round(&self, position: Interval) -> Interval {
        if self.nominal && position.is_bounded() {
            Interval::point(position.mid().round_ties_even() + 0.0)
        } else {
            position.nearest_integers()
        }
    }

    /// The reals that `quantized` stand for, as floats with this `roundoff` compute them.
    pub fn decode(&self, quantized: Interval, qparams: QParams, roundoff: f64) -> Interval {
        // One rounding for the conversion and one for the product.
        let real = quantized.rising(|q| qparams.real(q)).blur(2.0 * roundoff);
        if self.torch_kernels {
            // `q * s - z * s` rounds the second product too.
            real.widen(roundoff * qparams.real(0.0).abs())
        } else {
            real
        }
    }

    /// The quantized values of `dtype` to which `real` may be quantized.
    pub fn encode(&self, real: Interval, qparams: QParams, dtype: DType, roundoff: f64) -> Interval {
        if !real.is_bounded() {
            return Interval::ANY;
        }
        let zero_point = f64::from(qparams.zero_point);
        let steps = real.rising(|x| x / qparams.scale.get());
        let is_exact = self.ties_to_even && real.is_point() && qparams.scale.is_power_of_two();
        if dtype.is_float8() {
            let steps = if self.nominal { Interval::point(steps.mid()) } else { steps };
            let error = if is_exact || self.nominal { 0.0 } else { 4.0 * roundoff };
            return steps.blur(error).rising(|steps| dtype.nearest(steps));
        }
        let rounded = if is_exact && steps.lo.fract().abs() == 0.5 {
            Interval::point(steps.lo.round_ties_even())
        } else {
            // The scale, its reciprocal, the product, and adding the zero point before rounding.
            self.round(steps.blur(4.0 * roundoff).widen(roundoff * zero_point.abs()))
        };
        let (min, max) = dtype.range();
        rounded.rising(|steps| steps + zero_point).clamp(min, max)
    }
}

/// The approximations that CUDA documents for `--use_fast_math`, and WGSL for its built-in functions.
#[derive(Clone, Copy)]
pub enum Intrinsic {
    /// Relative to its result, and so absolute too.
    Tanh,
    /// Absolute.
    Log,
    /// Relative to the argument of `exp`: 2 units in the last place of the result for each unit of that.
    ExpArgument,
    /// Relative. With a quotient's own rounding it makes 2.5 units in the last place.
    Quotient,
}

/// One operator's place in a graph, as its `evaluate` sees it.
pub struct Evaluation<'a> {
    pub rules: &'a Rules,
    pub operands: &'a [&'a TensorType],
    pub results: &'a [&'a TensorType],
}

impl Evaluation<'_> {
    /// Whether this goes from one quantized tensor to another through floats, which a pass narrows as it does any
    /// others.
    pub fn is_kernel_in_half(&self) -> bool {
        let has_quantized = |types: &[&TensorType]| types.iter().any(|ty| ty.is_quantized());
        self.rules.mixed_precision
            && self.rules.float_sums
            && has_quantized(self.operands)
            && has_quantized(self.results)
    }

    /// The narrowest float type that the operator touches.
    pub fn precision(&self) -> DType {
        let is_half = self.operands.iter().chain(self.results).any(|t| t.dtype() == DType::Float16);
        let is_in_half =
            self.rules.mixed_precision && self.results.iter().chain(self.operands).all(|ty| !ty.is_quantized());
        if is_half || is_in_half || self.is_kernel_in_half() { DType::Float16 } else { DType::Float32 }
    }

    pub fn roundoff(&self) -> f64 {
        self.precision().roundoff()
    }

    /// The error allowed to a library's `exp`, relative, and to its sigmoid, `tanh` or `erf`, whose results
    /// are at most 1: 16 units in the last place. Vectorized kernels use rational approximations of
    /// about this size.
    pub fn library_error(&self) -> f64 {
        let roundings = if self.precision() == DType::Float16 { 4.0 } else { 32.0 };
        (roundings * self.roundoff()).max(if self.rules.fast_math { FAST_MATH_ERROR } else { 0.0 })
    }

    /// What a GPU's approximate instruction adds to the error of a function, if one may compute it.
    pub fn intrinsic_error(&self, intrinsic: Intrinsic) -> f64 {
        let exponent = match intrinsic {
            Intrinsic::Tanh => -11,
            Intrinsic::Log => -21,
            Intrinsic::ExpArgument => -22,
            Intrinsic::Quotient => -23,
        };
        if self.rules.gpu_intrinsics { 2f64.powi(exponent) } else { 0.0 }
    }

    pub fn shape(&self) -> &[usize] {
        &self.results[0].shape
    }

    /// Whether this is one of PyTorch's quantized kernels, with their shortcuts.
    pub fn is_torch_kernel(&self) -> bool {
        self.rules.torch_kernels && !self.rules.nominal && self.operands[0].is_quantized()
    }

    /// The scale of the first result.
    pub fn output_step(&self) -> f64 {
        self.results[0].element.step()
    }

    /// Applies `f` to each element of a single operand.
    pub fn map(&self, operands: &[&Intervals], f: impl Fn(Interval) -> Interval) -> Vec<Intervals> {
        vec![operands[0].mapv(f)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn quantized(rules: Rules, real: f64, scale: f64) -> Interval {
        let roundoff = DType::Float32.roundoff();
        rules.encode(Interval::point(real), QParams::new(scale, 3), DType::Uint8, roundoff)
    }

    #[test]
    fn an_exact_tie_goes_to_even_before_the_zero_point_is_added() {
        assert_eq!(quantized(Rules::SPECIFIED, 1.25, 0.5), Interval::point(5.0));
        assert_eq!(quantized(Rules::SPECIFIED, 1.75, 0.5), Interval::point(7.0));
    }

    #[test]
    fn a_tie_goes_either_way_where_the_rule_or_the_arithmetic_is_not_fixed() {
        let free = Rules { ties_to_even: false, ..Rules::SPECIFIED };
        assert_eq!(quantized(free, 1.25, 0.5), Interval::new(5.0, 6.0));
        assert_eq!(quantized(Rules::SPECIFIED, 17.5, 7.0), Interval::new(5.0, 6.0));
    }

    #[test]
    fn a_thousandth_of_a_step_from_a_tie_has_one_code() {
        assert_eq!(quantized(Rules::SPECIFIED, 0.2501, 0.1), Interval::point(6.0));
    }

    #[test]
    fn an_8_bit_float_has_two_codes_only_at_an_inexact_tie() {
        let quantized = |real, scale| {
            let roundoff = DType::Float32.roundoff();
            Rules::SPECIFIED.encode(Interval::point(real), QParams::new(scale, 0), DType::Float8E4m3fn, roundoff)
        };
        assert_eq!(quantized(8.5, 0.5), Interval::point(16.0));
        assert_eq!(quantized(119.0, 7.0), Interval::new(16.0, 18.0));
        assert_eq!(quantized(119.1, 7.0), Interval::point(18.0));
        assert_eq!(quantized(1e6, 7.0), Interval::point(448.0));
    }

    #[test]
    fn only_a_gpu_may_approximate() {
        let is_legal = |op: &str, operands: &[f64], value: f64, gpu_intrinsics| {
            let ty = &TensorType::new(vec![], crate::ir::Element::FLOAT);
            let rules = &Rules { gpu_intrinsics, ..Rules::SPECIFIED };
            let eval = Evaluation { rules, operands: &vec![ty; operands.len()], results: &[ty] };
            let operands: Vec<_> = operands.iter().map(|x| crate::ir::points(&crate::ir::array(&[], [*x]))).collect();
            let op = (crate::ir::ops::kind(op).unwrap().plain)();
            op.evaluate(&eval, &operands.iter().collect::<Vec<_>>())[0].iter().all(|legal| legal.excess(value) <= 0.0)
        };
        let cases: [(_, &[f64], _, _); 4] = [
            ("tanh", &[1.0], 1f64.tanh(), 3e-4),
            ("log", &[1.0], 0.0, 3e-7),
            ("exp", &[-16.0], (-16f64).exp(), 5e-6 * (-16f64).exp()),
            ("div", &[1.0, 3.0], 1.0 / 3.0, 8e-8),
        ];
        for (op, operands, exact, error) in cases {
            let verdicts = [(error, false), (error, true), (8.0 * error, true)];
            assert_eq!(
                verdicts.map(|(error, gpu)| is_legal(op, operands, exact + error, gpu)),
                [false, true, false],
                "{op}"
            );
        }
    }

    #[test]
    fn quantized_values_saturate() {
        assert_eq!(quantized(Rules::SPECIFIED, -9.0, 0.1), Interval::point(0.0));
        assert_eq!(quantized(Rules::SPECIFIED, 99.0, 0.1), Interval::point(255.0));
    }
}
