//! What operators on two operands share: broadcasting, promotion, a number for an operand, and spelling.

use ndarray::Zip;
use serde_json::Number;

use super::promotion;
use crate::ir::torch::{self, Spelling, Syntax};
use crate::ir::{
    Choices, DType, Element, Evaluation, Framework, Interval, Intervals, NodeTypes, Operand, Shape, Site, TensorType,
    Variant, broadcast, category, converted, exactly, fraction, holding, is_integer, onnx, require, type_of, value_of,
    with_minor, wrapped,
};

/// The types of a second operand that PyTorch has to promote, or promotes the first to.
const OTHER_TYPES: &[DType] = &[DType::Int32, DType::Int64, DType::Uint8, DType::Int8, DType::Float32, DType::Int16];

/// How an operator is given its two operands.
#[derive(Clone, Default)]
pub struct Pair {
    pub value: Option<Number>,
    pub swap: bool,
    pub syntax: Syntax,
}

/// Declares the settings of an operator on two operands, with any of its own.
macro_rules! pair_attributes {
    ($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident: $ty:ty = $default:expr),* $(,)? }) => {
        crate::ir::attributes::attributes!($(#[$doc])* $name {
            $($(#[$field_doc])* $field: $ty = $default,)*
            /// A number in place of the second operand. As in Python, `2` and `2.0` differ.
            value: Option<serde_json::Number> = None,
            /// Take the operands in the other order.
            swap: bool = false,
            syntax: crate::ir::torch::Syntax = crate::ir::torch::Syntax::Function,
        });

        impl $name {
            fn pair(&self) -> crate::ir::Pair {
                crate::ir::Pair { value: self.value.clone(), swap: self.swap, syntax: self.syntax }
            }

            fn on(crate::ir::Pair { value, swap, syntax }: crate::ir::Pair) -> Self {
                Self { $($field: $default,)* value, swap, syntax }
            }
        }
    };
}
pub(crate) use pair_attributes;

/// The methods of `Operator` that follow from the operands alone.
macro_rules! pair_methods {
    () => {
        fn shapes(&self, operands: &[&crate::ir::TensorType]) -> Result<Vec<crate::ir::Shape>, String> {
            self.pair().shapes(operands)
        }

        fn variants(&self, operands: &[&crate::ir::TensorType]) -> Vec<crate::ir::Variant> {
            self.pair().variants(operands)
        }
    };
}
pub(crate) use pair_methods;

/// The operand's shape, or sometimes one that broadcasts to it.
pub fn broadcastable(choices: &mut Choices, site: &Site) -> Shape {
    let mut shape = site.shape().to_vec();
    if choices.sometimes() {
        shape.iter_mut().for_each(|size| *size = if choices.evenly() { 1 } else { *size });
        shape.drain(..choices.between(0, shape.len()));
    }
    shape
}

/// A number to go with the operand. It is not zero, and it fits the type that they meet in.
pub fn draw_number(choices: &mut Choices, site: &Site) -> Number {
    let dtype = site.x.dtype();
    if dtype.is_float() != (site.is_pytorch() && choices.sometimes()) {
        return fraction(choices.pick(&[2.0, 0.5, -1.5, 0.37, 3.0, -2.0]));
    }
    let whole: i64 = choices.pick(&[2, 16, 3, 8, -3, 1, -2, 7]);
    (if dtype == DType::Uint8 { whole.abs() } else { whole }).into()
}

/// A tensor to go with the operand: another activation or a constant, for PyTorch perhaps of another type.
pub fn draw_tensor(choices: &mut Choices, site: &Site) -> Operand {
    let (mut shape, own) = (broadcastable(choices, site), site.x.dtype());
    if site.x.is_quantized() {
        // qnnpack takes a scalar for an empty tensor.
        shape.resize(shape.len().max(site.is_qnnpack_quantized().into()).min(site.rank()), 1);
        return Operand::Peer(shape);
    }
    let is_mixed =
        site.is_aten() && if own.is_float() { choices.rarely() && choices.sometimes() } else { choices.sometimes() };
    let dtype = if is_mixed { choices.pick(OTHER_TYPES) } else { own };
    if is_mixed && choices.sometimes() {
        shape.clear();
    }
    // Without axes it is converted to the other's type, which must hold it.
    let is_converted = is_mixed && shape.is_empty();
    match (choices.sometimes() || is_converted, dtype) {
        (true, DType::Float32) => Operand::Constant { shape, low: choices.pick(&[0.5, -2.0]), high: 2.0 },
        (true, _) if is_integer(dtype) => Operand::Integers { shape, dtype, low: 1.0, high: 15.0 },
        _ if is_mixed => Operand::Plain(shape, dtype),
        _ => Operand::Peer(shape),
    }
}

impl Pair {
    /// Draws a tensor for the second operand.
    pub fn draw_tensors(choices: &mut Choices, site: &Site) -> (Self, Vec<Operand>) {
        // PyTorch's quantized kernels size their result by the first operand.
        let swap = !site.is_torch_quantized() && choices.evenly();
        let syntax = if site.x.is_quantized() { Syntax::Function } else { Syntax::draw(choices, site) };
        (Self { value: None, swap, syntax }, vec![draw_tensor(choices, site)])
    }

    /// Draws a tensor or a number for it.
    pub fn draw(choices: &mut Choices, site: &Site) -> (Self, Vec<Operand>) {
        let has_numbers = !site.x.is_quantized() && site.dialect.framework != Framework::Tflite;
        if !has_numbers || !choices.chance(if site.is_real() { Choices::SOMETIMES } else { Choices::EVENLY }) {
            return Self::draw_tensors(choices, site);
        }
        (
            Self {
                value: Some(draw_number(choices, site)),
                swap: choices.sometimes(),
                syntax: Syntax::draw(choices, site),
            },
            vec![],
        )
    }

    /// The position of the operand on the right.
    pub fn right(&self) -> usize {
        usize::from(!self.swap)
    }

    pub fn shapes(&self, operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
        if self.value.is_some() {
            return Ok(vec![exactly::<1>(operands)?[0].shape.clone()]);
        }
        let [a, b] = exactly(operands)?;
        let shape = broadcast(&a.shape, &b.shape);
        Ok(vec![shape.ok_or_else(|| format!("{:?} and {:?} do not broadcast", a.shape, b.shape))?])
    }

    /// The type in which the operands meet.
    pub fn common(&self, operands: &[&TensorType]) -> DType {
        match &self.value {
            _ if operands[0].is_quantized() => DType::Float32,
            Some(number) => with_minor(operands[0].dtype(), type_of(number)),
            None => promotion::promoted(operands[0], operands[1]),
        }
    }

    /// The type in which the operands meet, if the framework lets them.
    pub fn element(&self, node_types: &NodeTypes) -> Result<Element, String> {
        let (x, common) = (node_types.operands[0], self.common(node_types.operands));
        let promotes = matches!(node_types.framework, Framework::Aten | Framework::Torch) && !x.is_quantized();
        if let Some(number) = &self.value {
            require!(!x.is_quantized() && (promotes || common == x.dtype()), "{} cannot meet {number}", x.element);
            require!(
                converted(Interval::point(value_of(number)), common).is_bounded(),
                "{common} cannot hold {number}"
            );
        } else {
            let other = node_types.operands[1];
            let is_alike =
                x.dtype() == other.dtype() && x.element.qparams().is_some() == other.element.qparams().is_some();
            let is_known = other.dtype().is_float() || is_integer(other.dtype()) || other.dtype() == DType::Bool;
            let is_promoted = promotes && is_known && !other.is_quantized();
            require!(is_alike || is_promoted, "its operands are {} and {}", x.element, other.element);
        }
        let inherited = node_types.inherited(true)?;
        Ok(if x.is_quantized() { inherited } else { Element::plain(common) })
    }

    /// As `element`, for an operator that has no meaning on truth values.
    pub fn number_element(&self, node_types: &NodeTypes) -> Result<Element, String> {
        let element = self.element(node_types)?;
        require!(element.dtype != DType::Bool, "it does not take two truth values");
        Ok(element)
    }

    /// The left and right operands as values of type `common`, in the result's shape.
    pub fn sides(&self, eval: &Evaluation, operands: &[&Intervals], common: DType) -> [Intervals; 2] {
        let tensor = |at: usize| {
            let is_converted = !eval.operands[at].is_quantized() && eval.operands[at].dtype() != common;
            let spread = operands[at].broadcast(eval.shape()).expect("shapes were checked");
            spread.mapv(|x| if is_converted { converted(x, common) } else { x })
        };
        let number = |number| Intervals::from_elem(eval.shape(), converted(Interval::point(value_of(number)), common));
        let (first, second) = (tensor(0), self.value.as_ref().map_or_else(|| tensor(1), number));
        if self.swap { [second, first] } else { [first, second] }
    }

    /// Applies `f` to each left and right element, as values of type `common`.
    pub fn zip_as(
        &self,
        common: DType,
        eval: &Evaluation,
        operands: &[&Intervals],
        f: impl Fn(Interval, Interval) -> Interval,
    ) -> Vec<Intervals> {
        let [left, right] = self.sides(eval, operands, common);
        let apply = |a: &Interval, b: &Interval| match a.is_bounded() && b.is_bounded() {
            true => wrapped(f(*a, *b), eval.results[0]),
            false => Interval::ANY,
        };
        vec![Zip::from(&left).and(&right).map_collect(apply)]
    }

    /// As `zip_as`, in the type in which they meet.
    pub fn zip(
        &self,
        eval: &Evaluation,
        operands: &[&Intervals],
        f: impl Fn(Interval, Interval) -> Interval,
    ) -> Vec<Intervals> {
        self.zip_as(self.common(eval.operands), eval, operands, f)
    }

    /// The relative error of one operation, of which integers have none.
    pub fn roundoff(&self, eval: &Evaluation) -> f64 {
        if self.common(eval.operands).is_float() { eval.roundoff() } else { 0.0 }
    }

    pub fn variants(&self, operands: &[&TensorType]) -> Vec<Variant> {
        let (x, other) = (operands[0], operands.get(1));
        let is_mixed = match &self.value {
            Some(number) => category(type_of(number)) != category(x.dtype()),
            None => operands[1].dtype() != x.dtype(),
        };
        holding([
            (Variant::Broadcast, other.is_some_and(|other| other.shape != x.shape)),
            (Variant::Integers, is_integer(x.dtype()) && !x.is_quantized()),
            (Variant::Number, self.value.is_some()),
            (Variant::Promotion, is_mixed),
        ])
    }

    /// The left and right inputs of an ONNX node.
    pub fn onnx_inputs(&self, node: &mut onnx::Node) -> [String; 2] {
        let second = match &self.value {
            Some(number) => node.number("value", value_of(number), node.site.x.dtype()),
            None => node.input(1),
        };
        if self.swap { [second, node.input(0)] } else { [node.input(0), second] }
    }

    pub fn onnx(&self, node: &mut onnx::Node, op_type: &'static str) -> Result<(), String> {
        let inputs = self.onnx_inputs(node);
        node.finish(onnx::Call::new(op_type, inputs))
    }

    pub fn torch_inputs(&self, node: &torch::Node) -> [String; 2] {
        let second = self.value.as_ref().map_or_else(|| node.inputs[1].clone(), promotion::literal);
        if self.swap { [second, node.x().into()] } else { [node.x().into(), second] }
    }

    /// The call of `torch.{name}`, in the nearest syntax that these operands allow.
    pub fn torch(
        &self,
        node: &torch::Node,
        name: &str,
        symbol: Option<&str>,
        keywords: &str,
    ) -> Result<Spelling, String> {
        let [left, right] = self.torch_inputs(node);
        let starts_with_number = self.swap && self.value.is_some();
        let can_overwrite = !self.swap && node.operands[0] == node.results[0] && symbol.is_some();
        Ok(Spelling::Expression(match (self.syntax, symbol) {
            (syntax, Some(symbol)) if syntax == Syntax::Operator || starts_with_number => {
                if left.starts_with('-') {
                    format!("({left}) {symbol} {right}")
                } else {
                    format!("{left} {symbol} {right}")
                }
            }
            (Syntax::InPlace, _) if can_overwrite => format!("{}.{name}_({right}{keywords})", node.owned()),
            (Syntax::Method | Syntax::InPlace, _) if !starts_with_number => format!("{left}.{name}({right}{keywords})"),
            _ => format!("torch.{name}({left}, {right}{keywords})"),
        }))
    }
}

impl onnx::Node<'_> {
    /// A scalar constant of this type.
    pub fn number(&mut self, role: &str, value: f64, dtype: DType) -> String {
        let name = format!("{}_{role}", self.outputs[0]);
        self.script.constants.push((name.clone(), crate::ir::python::literal(&[value], &[], dtype)));
        name
    }
}
