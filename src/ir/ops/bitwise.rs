//! Masks and shifts, which unpack low-bit weights, and logic on truth values.

use serde::{Deserialize, Serialize};

use super::prelude::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Gate {
    And,
    Or,
    Xor,
}

pair_attributes!(Bitwise { gate: Gate = Gate::And });
pair_attributes!(
    /// To the right, keeping the sign, unless `left`.
    Shift { left: bool = false }
);
attributes!(
    /// Inverts every bit, or a truth value.
    Not { syntax: Syntax = Syntax::Function }
);

fn has_bits(site: &Site) -> bool {
    site.is_bool() || site.is_integer() && site.has_opset(18)
}

/// Draws one of these numbers, or a tensor of the operand's type with values up to `high`.
fn draw_bits(choices: &mut Choices, site: &Site, numbers: &[u8], high: f64) -> (Pair, Vec<Operand>) {
    let (syntax, shape) = (Syntax::draw(choices, site), broadcastable(choices, site));
    if site.is_integer() && choices.evenly() {
        return (Pair { value: Some(choices.pick(numbers).into()), swap: false, syntax }, vec![]);
    }
    let is_constant = site.is_integer() && choices.evenly();
    let dtype = if site.is_aten() && choices.rarely() { DType::Int32 } else { site.x.dtype() };
    let operand = if is_constant { Operand::Integers { shape, dtype, low: 0.0, high } } else { Operand::Peer(shape) };
    (Pair { syntax, ..Pair::default() }, vec![operand])
}

fn whole_element(pair: &Pair, node_types: &NodeTypes) -> Result<Element, String> {
    let element = pair.element(node_types)?;
    require!(!element.dtype.is_float(), "a float has no bits to work on");
    Ok(element)
}

impl Operator for Bitwise {
    pair_methods!();

    fn fits(site: &Site) -> bool {
        has_bits(site)
    }

    fn draw(choices: &mut Choices, site: &Site) -> (Self, Vec<Operand>) {
        let (pair, operands) = draw_bits(choices, site, &[15, 3, 8, 112], 127.0);
        let gate = choices.pick(&[Gate::And, Gate::And, Gate::Or, Gate::Xor]);
        (Self { gate, swap: choices.sometimes(), ..Self::on(pair) }, operands)
    }

    fn element(&self, node_types: &NodeTypes, _: usize) -> Result<Element, String> {
        whole_element(&self.pair(), node_types)
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        let (min, max) = eval.results[0].dtype().range();
        self.pair().zip(eval, operands, |a, b| match (a.is_point() && b.is_point(), a.lo as i64, b.lo as i64) {
            (false, ..) => Interval::new(min, max),
            (true, a, b) => Interval::point(match self.gate {
                Gate::And => a & b,
                Gate::Or => a | b,
                Gate::Xor => a ^ b,
            } as f64),
        })
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        let names = if node.site.is_bool() { ["And", "Or", "Xor"] } else { ["BitwiseAnd", "BitwiseOr", "BitwiseXor"] };
        self.pair().onnx(node, names[self.gate as usize])
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        let (name, symbol) = [("and", "&"), ("or", "|"), ("xor", "^")][self.gate as usize];
        let is_logical = node.results[0].dtype() == DType::Bool && self.syntax == Syntax::Function;
        let name = format!("{}_{name}", if is_logical { "logical" } else { "bitwise" });
        self.pair().torch(node, &name, Some(symbol), "")
    }
}

impl Operator for Shift {
    pair_methods!();

    fn fits(site: &Site) -> bool {
        site.is_integer() && site.has_opset(11) && (site.x.dtype() == DType::Uint8 || site.is_pytorch())
    }

    fn draw(choices: &mut Choices, site: &Site) -> (Self, Vec<Operand>) {
        let (pair, operands) = draw_bits(choices, site, &[4, 2, 1, 7, 0], 7.0);
        let swap = pair.value.is_none() && matches!(operands[..], [Operand::Peer(_)]) && choices.sometimes();
        (Self { left: choices.sometimes(), swap, ..Self::on(pair) }, operands)
    }

    fn element(&self, node_types: &NodeTypes, _: usize) -> Result<Element, String> {
        whole_element(&self.pair(), node_types)
    }

    fn domain(&self, position: usize, _: DType) -> Option<Interval> {
        (position == self.pair().right()).then_some(Interval::new(0.0, 7.0))
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        let (min, max) = eval.results[0].dtype().range();
        self.pair().zip(eval, operands, |x, places| match places.rising(f64::exp2) {
            // A shift by the width of the type, or by less than nothing, is undefined.
            factor if places.lo < 0.0 || factor.hi > max - min => Interval::ANY,
            factor if self.left => x * factor,
            factor => (x / factor).rising(f64::floor),
        })
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        let inputs = self.pair().onnx_inputs(node);
        node.finish(Call::new("BitShift", inputs).set("direction", if self.left { "LEFT" } else { "RIGHT" }))
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        let (name, symbol) = if self.left { ("bitwise_left_shift", "<<") } else { ("bitwise_right_shift", ">>") };
        self.pair().torch(node, name, Some(symbol), "")
    }
}

impl Operator for Not {
    fn fits(site: &Site) -> bool {
        has_bits(site)
    }

    fn draw(choices: &mut Choices, site: &Site) -> (Self, Vec<Operand>) {
        (Self { syntax: Syntax::draw(choices, site) }, vec![])
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        let (min, max) = eval.results[0].dtype().range();
        let all_ones = Interval::point(if min < 0.0 { -1.0 } else { max });
        eval.map(operands, |x| all_ones - x)
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        node.finish(node.call(if node.site.is_bool() { "Not" } else { "BitwiseNot" }))
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        match self.syntax {
            Syntax::Operator => Ok(Spelling::Expression(format!("~{}", node.x()))),
            syntax if is_integer(node.site.x.dtype()) => node.apply("bitwise_not", "", syntax),
            syntax => node.apply("logical_not", "", syntax),
        }
    }
}
