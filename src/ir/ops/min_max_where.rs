//! Operators that compare two operands, or choose between them.

use ndarray::Zip;
use serde::{Deserialize, Serialize};

use super::prelude::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Relation {
    Less,
    LessEqual,
    Greater,
    GreaterEqual,
    Equal,
    NotEqual,
}

pair_attributes!(Compare { relation: Relation = Relation::Less });
pair_attributes!(
    /// The operands are a tensor, the condition under which it is taken, and what is taken otherwise.
    Where {}
);
attributes!(
    /// False wherever the operand is defined. Attention guards its softmax with it.
    IsNan {}
);
attributes!(
    /// The second operand is the slope below zero, which broadcasts to the first.
    Prelu {}
);

/// Declares the greater or the lesser of its operands, of which ONNX takes any number.
macro_rules! extreme {
    ($name:ident, $choose:expr, $onnx:literal, $torch:literal, $bound:literal) => {
        pair_attributes!($name {});

        impl Operator for $name {
            fn fits(site: &Site) -> bool {
                site.is_real() || site.is_integer() && site.has_opset(12)
            }

            fn draw(choices: &mut Choices, site: &Site) -> (Self, Vec<Operand>) {
                let (mut pair, mut operands) = Pair::draw(choices, site);
                pair.swap &= site.needs_onnx() || pair.value.is_none();
                if site.is_onnx() && pair.value.is_none() && choices.sometimes() {
                    operands = if choices.sometimes() {
                        vec![]
                    } else {
                        vec![draw_tensor(choices, site), draw_tensor(choices, site)]
                    };
                    pair.swap = false;
                }
                (Self::on(pair), operands)
            }

            fn shapes(&self, operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
                if is_pair(&self.pair(), operands) { self.pair().shapes(operands) } else { all_broadcast(operands) }
            }

            fn element(&self, node_types: &NodeTypes, _: usize) -> Result<Element, String> {
                if is_pair(&self.pair(), node_types.operands) {
                    return self.pair().element(node_types);
                }
                let x = node_types.inherited(false)?;
                require!(node_types.operands.iter().all(|other| other.element == x), "its operands must all be {x}");
                Ok(x)
            }

            fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
                if is_pair(&self.pair(), eval.operands) {
                    return self.pair().zip(eval, operands, $choose);
                }
                let mut result = operands[0].broadcast(eval.shape()).expect("shapes were checked").to_owned();
                operands.iter().for_each(|other| result.zip_mut_with(other, |own, other| *own = $choose(*own, *other)));
                vec![result]
            }

            fn variants(&self, operands: &[&TensorType]) -> Vec<Variant> {
                if is_pair(&self.pair(), operands) { self.pair().variants(operands) } else { vec![Variant::Variadic] }
            }

            fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
                if is_pair(&self.pair(), node.operands) {
                    self.pair().onnx(node, $onnx)
                } else {
                    node.finish(node.call($onnx))
                }
            }

            fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
                require!(is_pair(&self.pair(), node.operands), "PyTorch takes two operands");
                require!(!self.swap || self.value.is_none(), "PyTorch takes a number only as a bound");
                // Only a clamp takes a number, and it takes a tensor too.
                let is_clamp = self.value.is_some() || self.syntax == Syntax::Operator;
                self.pair().torch(node, if is_clamp { $bound } else { $torch }, None, "")
            }
        }
    };
}

extreme!(Maximum, Interval::max, "Max", "maximum", "clamp_min");
extreme!(Minimum, Interval::min, "Min", "minimum", "clamp_max");

fn is_pair(pair: &Pair, operands: &[&TensorType]) -> bool {
    pair.value.is_some() || operands.len() == 2
}

fn all_broadcast(operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
    let shape = operands.iter().try_fold(vec![], |shape, operand| broadcast(&shape, &operand.shape));
    Ok(vec![shape.ok_or("its operands do not broadcast")?])
}

impl Relation {
    /// Its truth values on any members of `a` and `b`.
    fn truth(self, a: Interval, b: Interval) -> Interval {
        let (always, ever) = match self {
            Self::Less => (a.hi < b.lo, a.lo < b.hi),
            Self::LessEqual => (a.hi <= b.lo, a.lo <= b.hi),
            Self::Equal => (a.is_point() && a == b, a.lo <= b.hi && b.lo <= a.hi),
            Self::Greater => return Self::Less.truth(b, a),
            Self::GreaterEqual => return Self::LessEqual.truth(b, a),
            Self::NotEqual => return Interval::point(1.0) - Self::Equal.truth(a, b),
        };
        Interval::new(u8::from(always).into(), u8::from(ever).into())
    }

    fn fits(self, site: &Site) -> bool {
        match self {
            Self::Less | Self::Greater => !(site.is_bool() && site.needs_onnx()),
            Self::LessEqual | Self::GreaterEqual => Self::Less.fits(site) && site.has_opset(12),
            Self::Equal | Self::NotEqual => site.has_opset(11) || site.is_bool(),
        }
    }

    /// Its ONNX operator, its PyTorch function and its symbol.
    fn names(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Less => ("Less", "lt", "<"),
            Self::LessEqual => ("LessOrEqual", "le", "<="),
            Self::Greater => ("Greater", "gt", ">"),
            Self::GreaterEqual => ("GreaterOrEqual", "ge", ">="),
            Self::Equal => ("Equal", "eq", "=="),
            Self::NotEqual => ("Equal", "ne", "!="),
        }
    }
}

impl Operator for Compare {
    pair_methods!();

    fn fits(site: &Site) -> bool {
        site.is_number(9) || site.is_bool()
    }

    fn draw(choices: &mut Choices, site: &Site) -> (Self, Vec<Operand>) {
        use Relation::*;
        let mut relations = vec![Less, Greater, LessEqual, GreaterEqual, Equal, NotEqual];
        relations.retain(|relation| relation.fits(site));
        let (pair, operands) =
            if site.is_bool() { Pair::draw_tensors(choices, site) } else { Pair::draw(choices, site) };
        (Self { relation: choices.pick(&relations), ..Self::on(pair) }, operands)
    }

    fn element(&self, node_types: &NodeTypes, _: usize) -> Result<Element, String> {
        self.pair().element(node_types).map(|_| Element::plain(DType::Bool))
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        self.pair().zip(eval, operands, |a, b| self.relation.truth(a, b))
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        require!(self.relation.fits(&node.site), "this opset has no such comparison of {}", node.site.x.element);
        let call = Call::new(self.relation.names().0, self.pair().onnx_inputs(node));
        if self.relation != Relation::NotEqual {
            return node.finish(call);
        }
        let equal = node.intermediate("equal", call);
        node.finish(Call::new("Not", [equal]))
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        let (_, name, symbol) = self.relation.names();
        self.pair().torch(node, name, Some(symbol), "")
    }
}

impl Operator for IsNan {
    fn fits(site: &Site) -> bool {
        site.is_real()
    }

    fn element(&self, _: &NodeTypes, _: usize) -> Result<Element, String> {
        Ok(Element::plain(DType::Bool))
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        eval.map(operands, |_| Interval::ZERO)
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        node.finish(node.call("IsNaN"))
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        node.call("torch.isnan", "")
    }
}

/// The operands of a `where` other than its condition.
fn alternatives<T: Copy>(operands: &[T]) -> Vec<T> {
    [&operands[..1], operands.get(2..).unwrap_or_default()].concat()
}

impl Operator for Where {
    fn fits(site: &Site) -> bool {
        site.is_number(9) && site.dialect.framework != crate::ir::Framework::Float
    }

    fn draw(choices: &mut Choices, site: &Site) -> (Self, Vec<Operand>) {
        let (pair, mut operands) = Pair::draw(choices, site);
        operands.insert(0, Operand::Mask(broadcastable(choices, site)));
        (Self::on(pair), operands)
    }

    fn shapes(&self, operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
        let condition = operands.get(1).map(|condition| condition.dtype());
        require!(condition == Some(DType::Bool), "its second operand is the condition, of type bool");
        self.pair().shapes(&alternatives(operands))?;
        all_broadcast(operands)
    }

    fn element(&self, node_types: &NodeTypes, _: usize) -> Result<Element, String> {
        self.pair().element(&NodeTypes { operands: &alternatives(node_types.operands), ..*node_types })
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        let eval = Evaluation { operands: &alternatives(eval.operands), ..*eval };
        let [taken, other] = self.pair().sides(&eval, &alternatives(operands), self.pair().common(eval.operands));
        let choose = |taken: &Interval, other: &Interval, condition: &Interval| match (condition.lo, condition.hi) {
            (1.0, _) => *taken,
            (_, 0.0) => *other,
            _ => taken.hull(*other),
        };
        vec![Zip::from(&taken).and(&other).and_broadcast(operands[1]).map_collect(choose)]
    }

    fn variants(&self, operands: &[&TensorType]) -> Vec<Variant> {
        let mut variants = self.pair().variants(&alternatives(operands));
        variants.extend(holding([(Variant::Broadcast, operands[1].shape != operands[0].shape)]));
        variants
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        let condition = node.inputs.remove(1);
        let [taken, other] = self.pair().onnx_inputs(node);
        node.finish(Call::new("Where", [condition, taken, other]))
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        let condition = &node.inputs[1];
        let second = self.value.as_ref().map_or_else(|| node.inputs[2].clone(), crate::ir::literal);
        let is_fill = self.swap && self.value.is_some() && node.operands[0] == node.results[0];
        Ok(Spelling::Expression(match (self.syntax, self.swap) {
            (Syntax::InPlace, _) if is_fill => format!("{}.masked_fill_({condition}, {second})", node.owned()),
            (Syntax::Method | Syntax::Operator, _) if is_fill => {
                format!("{}.masked_fill({condition}, {second})", node.x())
            }
            (Syntax::Method, false) => format!("{}.where({condition}, {second})", node.x()),
            (_, false) => format!("torch.where({condition}, {}, {second})", node.x()),
            (_, true) => format!("torch.where({condition}, {second}, {})", node.x()),
        }))
    }
}

impl Operator for Prelu {
    fn fits(site: &Site) -> bool {
        site.is_real()
    }

    fn draw(choices: &mut Choices, site: &Site) -> (Self, Vec<Operand>) {
        let mut channels = vec![1; site.rank().saturating_sub(1)];
        channels.iter_mut().zip(site.shape().get(1)).for_each(|(size, own)| *size = *own);
        let shape = if site.is_onnx() && choices.evenly() {
            broadcastable(choices, site)
        } else {
            choices.mostly(&[channels, vec![]])
        };
        (Self {}, vec![Operand::Constant { shape, low: choices.pick(&[0.05, -1.0]), high: choices.pick(&[0.5, 2.0]) }])
    }

    fn shapes(&self, operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
        let [x, slope] = exactly(operands)?;
        let is_alike = slope.dtype() == x.dtype() && slope.is_quantized() == x.is_quantized();
        require!(
            is_alike && broadcast(&x.shape, &slope.shape).as_ref() == Some(&x.shape),
            "{slope} is no slope for {x}"
        );
        Ok(vec![x.shape.clone()])
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        Pair::default().zip(eval, operands, |x, slope| {
            let below = (x.min(Interval::ZERO) * slope).blur(2.0 * eval.roundoff());
            match (x.lo < 0.0, x.hi > 0.0) {
                (true, true) => below.hull(x.relu()),
                (true, false) => below,
                (false, _) => x,
            }
        })
    }

    fn variants(&self, operands: &[&TensorType]) -> Vec<Variant> {
        holding([(Variant::Broadcast, operands[1].size() > 1)])
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        node.finish(node.call("PRelu"))
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        let (x, slope) = (node.operands[0], node.operands[1]);
        let is_per_channel = slope.rank() + 1 == x.rank() && slope.shape.first() == Some(&slope.size());
        require!(slope.size() == 1 || is_per_channel, "PyTorch has one slope, or one for each channel");
        node.call("F.prelu", &format!("{}{}", node.inputs[1], if slope.rank() == 1 { "" } else { ".flatten()" }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_comparison_is_open_only_where_its_operands_overlap() {
        let (low, high, both) = (Interval::new(0.0, 1.0), Interval::new(1.0, 2.0), Interval::new(0.0, 1.0));
        assert_eq!(Relation::LessEqual.truth(low, high), Interval::point(1.0));
        assert_eq!(Relation::Less.truth(low, high), both);
        assert_eq!(Relation::NotEqual.truth(Interval::ZERO, Interval::ZERO), Interval::ZERO);
    }
}
