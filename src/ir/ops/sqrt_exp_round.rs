//! The elementary functions of one element, of which norms and activations are spelled out.

use serde::{Deserialize, Serialize};

use super::prelude::*;

/// Where the generator keeps the operand of a root or a logarithm.
const POSITIVE: Interval = Interval::new(0.0625, 1e6);

/// Declares a function of a real number, with the ONNX operators that make it, in order.
macro_rules! function {
    ($name:ident, $torch:literal, [$($first:literal,)? ; $last:literal], $domain:expr, $legal:expr) => {
        attributes!($name { syntax: Syntax = Syntax::Function });

        impl Operator for $name {
            fn fits(site: &Site) -> bool {
                site.is_real() || site.is_promotable()
            }

            fn draw(choices: &mut Choices, site: &Site) -> (Self, Vec<Operand>) {
                (Self { syntax: Syntax::draw(choices, site) }, vec![])
            }

            fn element(&self, node_types: &NodeTypes, _: usize) -> Result<Element, String> {
                real_element(node_types)
            }

            fn domain(&self, _: usize, _: DType) -> Option<Interval> {
                $domain
            }

            fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
                let legal: fn(&Evaluation, Interval) -> Interval = $legal;
                let is_converted = !eval.operands[0].is_quantized() && !eval.operands[0].dtype().is_float();
                eval.map(operands, |x| legal(eval, if is_converted { converted(x, DType::Float32) } else { x }))
            }

            fn variants(&self, operands: &[&TensorType]) -> Vec<Variant> {
                Variant::of_numbers(operands[0])
            }

            fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
                let x = node.input(0);
                $(let x = node.intermediate("inner", Call::new($first, [x]));)?
                node.finish(Call::new($last, [x]))
            }

            fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
                node.apply($torch, "", self.syntax)
            }
        }
    };
}

/// The root. An operand that only an underflow could make negative counts as zero.
fn root(eval: &Evaluation, x: Interval) -> Interval {
    if x.lo < -2.0 * eval.precision().underflow() || x.hi < 0.0 {
        return Interval::ANY;
    }
    x.relu().rising(f64::sqrt).blur(4.0 * eval.roundoff())
}

fn inverse(eval: &Evaluation, x: Interval) -> Interval {
    let error = 4.0 * eval.roundoff() + eval.intrinsic_error(Intrinsic::Quotient);
    if x.is_bounded() { (Interval::point(1.0) / x).blur(error) } else { Interval::ANY }
}

function!(Sqrt, "sqrt", [; "Sqrt"], Some(Interval::new(0.0, POSITIVE.hi)), root);
function!(Rsqrt, "rsqrt", ["Sqrt",; "Reciprocal"], Some(POSITIVE), |eval, x| inverse(eval, root(eval, x)));
function!(Reciprocal, "reciprocal", [; "Reciprocal"], Some(POSITIVE), inverse);
function!(Erf, "erf", [; "Erf"], None, |eval, x| x.rising(libm::erf).widen(eval.library_error()));
function!(Exp, "exp", [; "Exp"], Some(Interval::new(-16.0, 8.0)), |eval, x| {
    // Reducing the argument to a power of two rounds it.
    x.blur(2.0 * eval.roundoff() + eval.intrinsic_error(Intrinsic::ExpArgument)).rising(f64::exp).blur(eval.library_error())
});
function!(Log, "log", [; "Log"], Some(POSITIVE), |eval, x| {
    let absolute = eval.roundoff() + eval.intrinsic_error(Intrinsic::Log);
    if x.lo > 0.0 { x.rising(f64::ln).blur(eval.library_error()).widen(absolute) } else { Interval::ANY }
});

attributes!(Neg { syntax: Syntax = Syntax::Function });

impl Operator for Neg {
    fn fits(site: &Site) -> bool {
        site.is_number(6) && !(site.needs_onnx() && site.x.dtype() == DType::Uint8)
    }

    fn draw(choices: &mut Choices, site: &Site) -> (Self, Vec<Operand>) {
        (Self { syntax: Syntax::draw(choices, site) }, vec![])
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        eval.map(operands, |x| wrapped(-x, eval.results[0]))
    }

    fn variants(&self, operands: &[&TensorType]) -> Vec<Variant> {
        Variant::of_numbers(operands[0])
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        node.finish(node.call("Neg"))
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        match self.syntax {
            Syntax::Operator => Ok(Spelling::Expression(format!("-{}", node.x()))),
            syntax => node.apply("neg", "", syntax),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Towards {
    /// The nearest integer, and of two the even one.
    Nearest,
    Floor,
    Ceil,
    Trunc,
}

attributes!(Round { towards: Towards = Towards::Nearest, syntax: Syntax = Syntax::Function });

impl Operator for Round {
    fn fits(site: &Site) -> bool {
        site.is_real() || site.is_integer() && site.is_pytorch()
    }

    fn draw(choices: &mut Choices, site: &Site) -> (Self, Vec<Operand>) {
        let mut ways = vec![Towards::Floor, Towards::Ceil];
        ways.extend(site.has_opset(11).then_some([Towards::Nearest; 2]).into_iter().flatten());
        ways.extend((site.is_pytorch()).then_some(Towards::Trunc));
        (Self { towards: choices.pick(&ways), syntax: Syntax::draw(choices, site) }, vec![])
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        let round = [f64::round_ties_even, f64::floor, f64::ceil, f64::trunc][self.towards as usize];
        eval.map(operands, |x| x.rising(round))
    }

    fn variants(&self, operands: &[&TensorType]) -> Vec<Variant> {
        Variant::of_numbers(operands[0])
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        require!(self.towards != Towards::Nearest || node.opset() >= 11, "Round needs opset 11");
        let op_type = ["Round", "Floor", "Ceil"].get(self.towards as usize).ok_or("ONNX does not truncate a float")?;
        node.finish(node.call(op_type))
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        node.apply(["round", "floor", "ceil", "trunc"][self.towards as usize], "", self.syntax)
    }
}
