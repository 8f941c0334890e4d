//! Quotients, remainders and powers.

use serde::{Deserialize, Serialize};

use super::prelude::*;

/// Where the generator keeps a divisor or a base that is known only at run time.
const POSITIVE: Interval = Interval::new(0.25, 64.0);

/// How a quotient is made whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Whole {
    Floor,
    Trunc,
}

pair_attributes!(
    /// ONNX divides integers with `trunc`, and floats with no rounding mode.
    Div { rounding_mode: Option<Whole> = None }
);
pair_attributes!(Remainder {
    /// The result has the dividend's sign, as in C, and not the divisor's.
    fmod: bool = false,
});
pair_attributes!(Pow {});

/// The least interval that holds `f` at the four corners.
fn corners(a: Interval, b: Interval, f: impl Fn(f64, f64) -> f64) -> Interval {
    let at = |a, b| Interval::point(f(a, b));
    at(a.lo, b.lo).hull(at(a.lo, b.hi)).hull(at(a.hi, b.lo)).hull(at(a.hi, b.hi))
}

fn has_zero(x: Interval) -> bool {
    x.lo <= 0.0 && x.hi >= 0.0
}

/// `a / b`, which may be taken as a product with the reciprocal.
fn quotient(a: Interval, b: Interval, roundoff: f64, whole: Option<Whole>) -> Interval {
    if has_zero(b) {
        return Interval::ANY;
    }
    let real = corners(a, b, |a, b| a / b).blur(3.0 * roundoff);
    match whole {
        None => real,
        Some(Whole::Floor) => real.rising(f64::floor),
        Some(Whole::Trunc) => real.rising(f64::trunc),
    }
}

/// Draws operands of which the right one is not zero.
fn draw_division(choices: &mut Choices, site: &Site) -> (Pair, Vec<Operand>) {
    let (mut pair, mut operands) = Pair::draw(choices, site);
    // Dividing by an integer zero kills the process.
    pair.swap &= site.is_real() && choices.evenly();
    for operand in &mut operands {
        let is_negative = choices.sometimes();
        match operand {
            Operand::Constant { low, high, .. } => (*low, *high) = if is_negative { (-2.0, -0.5) } else { (0.5, 2.0) },
            Operand::Integers { dtype, low, high, .. } if is_negative && site.x.dtype().range().0 < 0.0 => {
                (*low, *high) = if *dtype == DType::Uint8 { (1.0, 9.0) } else { (-9.0, -2.0) };
            }
            _ => {}
        }
    }
    (pair, operands)
}

impl Operator for Div {
    pair_methods!();

    fn fits(site: &Site) -> bool {
        site.is_number(14)
    }

    fn draw(choices: &mut Choices, site: &Site) -> (Self, Vec<Operand>) {
        let (pair, operands) = draw_division(choices, site);
        let modes = [None, Some(Whole::Floor), Some(Whole::Trunc)];
        let rounding_mode = match (site.is_pytorch(), site.is_integer()) {
            (true, true) => choices.pick(&modes),
            (true, false) => choices.mostly(&modes),
            (false, is_integer) => is_integer.then_some(Whole::Trunc),
        };
        (Self { rounding_mode, ..Self::on(pair) }, operands)
    }

    fn element(&self, node_types: &NodeTypes, _: usize) -> Result<Element, String> {
        let element = self.pair().number_element(node_types)?;
        let is_real = self.rounding_mode.is_none() && element.quant.is_none();
        Ok(if is_real { Element::plain(promotion::real(element.dtype)) } else { element })
    }

    fn domain(&self, position: usize, _: DType) -> Option<Interval> {
        (position == self.pair().right()).then_some(POSITIVE)
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        let (pair, mode) = (self.pair(), self.rounding_mode);
        let common = pair.common(eval.operands);
        let common = if mode.is_none() { promotion::real(common) } else { common };
        let roundoff =
            if common.is_float() { eval.roundoff() + eval.intrinsic_error(Intrinsic::Quotient) / 3.0 } else { 0.0 };
        pair.zip_as(common, eval, operands, |a, b| quotient(a, b, roundoff, mode))
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        let own = node.site.is_integer().then_some(Whole::Trunc);
        require!(self.rounding_mode == own, "ONNX truncates a quotient of integers, and no other");
        self.pair().onnx(node, "Div")
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        match (self.rounding_mode, self.syntax) {
            (None, _) => self.pair().torch(node, "div", Some("/"), ""),
            (Some(Whole::Floor), Syntax::Function) => self.pair().torch(node, "div", None, ", rounding_mode=\"floor\""),
            (Some(Whole::Floor), _) => self.pair().torch(node, "floor_divide", Some("//"), ""),
            (Some(Whole::Trunc), _) => self.pair().torch(node, "div", None, ", rounding_mode=\"trunc\""),
        }
    }
}

impl Operator for Remainder {
    pair_methods!();

    fn fits(site: &Site) -> bool {
        site.is_number(10)
    }

    fn draw(choices: &mut Choices, site: &Site) -> (Self, Vec<Operand>) {
        let (pair, operands) = draw_division(choices, site);
        let starts_with_number = pair.swap && pair.value.is_some();
        let fmod = if site.needs_onnx() {
            site.is_real() || choices.evenly()
        } else {
            !starts_with_number && choices.evenly()
        };
        (Self { fmod, ..Self::on(pair) }, operands)
    }

    fn element(&self, node_types: &NodeTypes, _: usize) -> Result<Element, String> {
        self.pair().number_element(node_types)
    }

    fn domain(&self, position: usize, _: DType) -> Option<Interval> {
        (position == self.pair().right()).then_some(POSITIVE)
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        let (roundoff, whole) = (self.pair().roundoff(eval), if self.fmod { Whole::Trunc } else { Whole::Floor });
        // It may be taken as `a - whole(a / b) * b`, whose quotient can fall on either side of an integer.
        self.pair().zip(eval, operands, |a, b| match quotient(a, b, roundoff, Some(whole)) {
            times if times.is_bounded() => (a - times * b).widen(3.0 * roundoff * (a.magnitude() + b.magnitude())),
            _ => Interval::ANY,
        })
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        require!(self.fmod || node.site.is_integer(), "ONNX needs fmod for floats");
        let inputs = self.pair().onnx_inputs(node);
        node.finish(Call::new("Mod", inputs).flag("fmod", self.fmod))
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        require!(!(self.fmod && self.swap && self.value.is_some()), "PyTorch's fmod takes a tensor first");
        if self.fmod {
            self.pair().torch(node, "fmod", None, "")
        } else {
            self.pair().torch(node, "remainder", Some("%"), "")
        }
    }
}

/// The exact powers, where they are real.
fn power(base: Interval, exponent: Interval) -> Interval {
    let is_whole = exponent.is_point() && exponent.lo.fract() == 0.0;
    if has_zero(base) && exponent.lo < 0.0 || base.lo < 0.0 && !is_whole {
        Interval::ANY
    } else if is_whole {
        base.turning(0.0, |x| x.powf(exponent.lo))
    } else {
        corners(base, exponent, f64::powf)
    }
}

impl Pow {
    /// Whether the exponent is one that every base can take.
    fn is_natural(&self) -> bool {
        !self.swap && self.value.as_ref().map(value_of).is_some_and(|value| value >= 0.0 && value.fract() == 0.0)
    }
}

impl Operator for Pow {
    pair_methods!();

    fn fits(site: &Site) -> bool {
        site.is_real() || site.is_integer() && site.has_opset(12) && (is_wide(site.x.dtype()) || site.is_pytorch())
    }

    fn draw(choices: &mut Choices, site: &Site) -> (Self, Vec<Operand>) {
        let (syntax, dtype) = (Syntax::draw(choices, site), site.x.dtype());
        if choices.sometimes() {
            let shape = broadcastable(choices, site);
            let exponents = match site.is_real() {
                true if site.has_opset(12) && choices.rarely() => {
                    Operand::Integers { shape, dtype: DType::Int64, low: 0.0, high: 3.0 }
                }
                true => choices
                    .pick(&[Operand::Constant { shape: shape.clone(), low: -2.0, high: 2.0 }, Operand::Peer(shape)]),
                false => Operand::Integers { shape, dtype, low: 0.0, high: 2.0 },
            };
            return (Self { syntax, ..Self::default() }, vec![exponents]);
        }
        let is_opaque = if site.is_real() { site.has_opset(12) } else { site.is_pytorch() } && choices.sometimes();
        let swap = site.is_pytorch() && site.is_real() && choices.rarely();
        let value = match (site.is_real() != is_opaque, swap) {
            (true, true) => fraction(2.0),
            (true, false) => fraction(choices.pick(&[2.0, 3.0, 0.5, -0.5, -1.0, 1.5, 1.0, 0.0])),
            (false, _) => choices.pick(&[2, 3, 1, if swap { 10 } else { 0 }]).into(),
        };
        (Self::on(Pair { value: Some(value), swap, syntax }), vec![])
    }

    fn element(&self, node_types: &NodeTypes, _: usize) -> Result<Element, String> {
        // ONNX raises a float to an integer too.
        match node_types.operands {
            [base, exponent] if node_types.framework == Framework::Onnx && base.dtype().is_float() && !self.swap => {
                let is_known = is_integer(exponent.dtype()) || exponent.dtype() == base.dtype();
                require!(is_known && !exponent.is_quantized(), "its exponent cannot be {}", exponent.element);
                node_types.inherited(false)
            }
            _ => self.pair().number_element(node_types),
        }
    }

    fn domain(&self, position: usize, dtype: DType) -> Option<Interval> {
        let exponents = Interval::new(if dtype.is_float() { -3.0 } else { 0.0 }, 3.0);
        let bases = (dtype.is_float() && !self.is_natural()).then_some(POSITIVE);
        if position == self.pair().right() { Some(exponents) } else { bases }
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        let is_real = self.pair().common(eval.operands).is_float();
        self.pair().zip(eval, operands, |base, exponent| match power(base, exponent) {
            // A library may take `exp(y * log(x))`, which magnifies the error of the logarithm.
            exact if is_real && exact.is_bounded() => {
                let logarithm = exact.magnitude().max(f64::MIN_POSITIVE).ln().abs();
                let approximation = exponent.magnitude() * eval.intrinsic_error(Intrinsic::Log)
                    + 3.0 * logarithm * eval.intrinsic_error(Intrinsic::ExpArgument);
                exact.blur(eval.library_error() + 4.0 * logarithm * eval.roundoff() + approximation)
            }
            exact if exponent.lo >= 0.0 => exact,
            _ => Interval::ANY,
        })
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        let number = self.value.as_ref().filter(|number| !self.swap && node.site.is_real() && !number.is_f64());
        let Some(number) = number else {
            let is_mixed = node.operands.iter().any(|operand| operand.dtype() != node.site.x.dtype());
            require!(node.opset() >= 12 || !is_mixed, "an exponent of another type needs opset 12");
            return self.pair().onnx(node, "Pow");
        };
        require!(node.opset() >= 12, "an integer exponent needs opset 12");
        let exponent = node.number("value", value_of(number), type_of(number));
        node.finish(Call::new("Pow", [node.input(0), exponent]))
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        self.pair().torch(node, "pow", Some("**"), "")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quotient_of_integers_has_one_answer() {
        let of = |a, b, whole| quotient(Interval::point(a), Interval::point(b), 0.0, Some(whole));
        assert_eq!(of(-7.0, 2.0, Whole::Floor), Interval::point(-4.0));
        assert_eq!(of(-7.0, 2.0, Whole::Trunc), Interval::point(-3.0));
        assert_eq!(of(49.0, 49.0, Whole::Floor), Interval::point(1.0));
        assert_eq!(of(1.0, 0.0, Whole::Floor), Interval::ANY);
    }

    #[test]
    fn a_negative_base_needs_a_whole_exponent() {
        assert_eq!(power(Interval::new(-2.0, 1.0), Interval::point(2.0)), Interval::new(0.0, 4.0));
        assert_eq!(power(Interval::point(-2.0), Interval::point(0.5)), Interval::ANY);
    }
}
