//! TFLite's operators. Each is one of ours, with its axes in TFLite's order and the options that
//! only TFLite has. Its shapes and legal results are those of the operator inside.

mod builtin;
mod call;
mod elementwise;
mod layers;
mod litert;
mod movement;
mod reduction;
mod spelling;
mod view;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use builtin::{Builtin, Output};
pub use call::Found;
pub use spelling::read;

use self::view::View;
use crate::ir::attributes::{self, Attributes, attributes};
use crate::ir::{
    Choices, DType, Element, Evaluation, Framework, Interval, Intervals, NodeTypes, Op, Operand, Operator, Shape, Site,
    TensorType, Variant, holding, require,
};

/// The percentage of operators with a fused activation, among those that can have one.
const WITH_FUSED_ACTIVATION: u8 = 45;

pub fn builtins() -> impl Iterator<Item = &'static Builtin> {
    [layers::BUILTINS, elementwise::BUILTINS, reduction::BUILTINS, movement::BUILTINS].into_iter().flatten()
}

/// TFLite's form of our operator of this name, if it has one.
pub fn builtin(name: &str) -> Option<&'static Builtin> {
    builtins().find(|builtin| builtin.kind.name == name)
}

/// An activation that an operator applies to its own result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fused {
    None,
    Relu,
    Relu6,
    #[serde(rename = "relu_n1_to_1")]
    ReluN1To1,
}

impl Fused {
    pub const ALL: [Self; 4] = [Self::None, Self::Relu, Self::Relu6, Self::ReluN1To1];

    /// Its name in TFLite's schema.
    pub fn name(self) -> &'static str {
        ["NONE", "RELU", "RELU6", "RELU_N1_TO_1"][self as usize]
    }

    fn apply(self, x: Interval) -> Interval {
        match self {
            _ if !x.is_bounded() => x,
            Self::None => x,
            Self::Relu => x.relu(),
            Self::Relu6 => x.clamp(0.0, 6.0),
            Self::ReluN1To1 => x.clamp(-1.0, 1.0),
        }
    }
}

attributes!(Form {
    fused: Fused = Fused::None,
    /// `conv2d`: one group for each channel, and a weight of shape `[1, height, width, outputs]`.
    depthwise: bool = false,
    /// `linear`: keep the input's leading axes. Otherwise it is read as rows of the weight's depth.
    keep_num_dims: bool = false,
    /// `conv_transpose2d` with SAME padding: how far the output falls short of the input times the stride.
    trim: [usize; 2] = [0; 2],
    /// `matmul`: swap the last two axes of the left or the right operand.
    adj_x: bool = false,
    adj_y: bool = false,
    /// `softmax`: multiply the input by this first.
    beta: f64 = 1.0,
    /// `argmax`: give `int32`, not `int64`.
    narrow_indices: bool = false,
    /// Store the bias as `int64`.
    wide_bias: bool = false,
    /// Store the bias without its scale.
    bare_bias: bool = false,
    /// Write -1 for a bias that is left out.
    absent_bias: bool = false,
    /// Use the less usual of two spellings: `SLICE`, `SPLIT_V`, a shape among the options, a scalar
    /// for a list of one axis, or no table for options that are all at their defaults.
    odd_spelling: bool = false,
    /// A file gives its tensors qparams for which TFLite defines no result, so that any is legal.
    unspecified: bool = false,
});

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "BTreeMap<String, Attributes>")]
pub struct Kernel {
    pub op: Op,
    pub form: Form,
}

impl TryFrom<BTreeMap<String, Attributes>> for Kernel {
    type Error = String;

    fn try_from(mut written: BTreeMap<String, Attributes>) -> Result<Self, String> {
        let (name, attributes) = written.pop_first().filter(|_| written.is_empty()).ok_or("name one operator")?;
        Self::named(&name, attributes)
    }
}

impl From<Kernel> for Op {
    fn from(kernel: Kernel) -> Self {
        Self::Tflite(Box::new(kernel))
    }
}

impl Kernel {
    /// The operator of this name, with its own attributes and those of its form in one map.
    pub fn named(name: &str, attributes: Attributes) -> Result<Self, String> {
        let builtin = builtin(name).ok_or_else(|| format!("TFLite has no {name}"))?;
        let (form, own): (Attributes, Attributes) = attributes.into_iter().partition(|(key, _)| builtin.takes(key));
        let op = serde_json::from_value(serde_json::json!({name: own})).map_err(|error| error.to_string())?;
        Ok(Self { op, form: serde_json::from_value(form.into()).map_err(|error| error.to_string())? })
    }

    pub fn builtin(&self) -> &'static Builtin {
        builtin(self.op.name()).expect("a kernel is made from a row of the table")
    }

    pub fn attributes(&self) -> Attributes {
        let form = attributes::all(&self.form).into_iter().filter(|(key, _)| self.builtin().takes(key));
        self.op.attributes().into_iter().chain(form).collect()
    }

    pub fn chosen(&self) -> Attributes {
        self.op.chosen().into_iter().chain(attributes::chosen(&self.form)).collect()
    }

    pub fn fits(&self, site: &Site) -> bool {
        site.dialect.framework == Framework::Tflite && self.builtin().fits(site)
    }

    fn check_layer(&self, operands: &[&TensorType]) -> Result<(), String> {
        let (x, weight, bias) = (operands[0], operands[1], operands.get(2));
        let Form { wide_bias, bare_bias, absent_bias, depthwise, .. } = self.form;
        require!(bias.is_none() || !absent_bias, "its bias is not absent");
        require!(bias.is_some() && x.is_quantized() || !(wide_bias || bare_bias), "it has no quantized bias");
        require!(!wide_bias || x.dtype() == DType::Int16, "only int16 goes with an int64 bias");
        let Some(quant) = weight.quant().filter(|_| x.is_quantized()) else {
            require!(
                operands.iter().all(|operand| operand.element == Element::FLOAT),
                "it mixes floats and quantized values"
            );
            return Ok(());
        };
        require!(bias.is_none_or(|bias| bias.element == Element::plain(DType::Int32)), "its bias is no plain int32");
        let axis = if depthwise { 3 } else { 0 };
        require!(
            quant.axis.is_none_or(|own| own == axis) && quant.block.is_none(),
            "weight scales go along axis {axis}"
        );
        if x.dtype() == DType::Uint8 {
            require!(
                weight.dtype() == DType::Uint8 && quant.axis.is_none(),
                "uint8 takes uint8 weights with one scale"
            );
        } else {
            require!(weight.dtype() == DType::Int8 && !quant.has_zero_point(), "its weights must be symmetric int8");
        }
        Ok(())
    }

    /// Draws the builtin, with a fused activation or in its less usual spelling where it can have that.
    pub fn draw(choices: &mut Choices, builtin: &Builtin, site: &Site) -> (Self, Vec<Operand>) {
        let (attributes, operands) = (builtin.draw)(choices, builtin, site);
        let attributes = serde_json::from_value(attributes).expect("attributes are a map");
        let mut kernel = Self::named(builtin.kind.name, attributes).expect("they are the operator's own");
        let is_floor = kernel.op.chosen().contains_key("rounding_mode");
        let (may_fuse, may_be_odd) = match &kernel.op {
            Op::Concat(_) => (false, false),
            Op::Slice(slice) => (false, slice.step == 1 && slice.start >= 0),
            _ if builtin.takes("fused") => (!is_floor, !is_floor && site.x.dtype() != DType::Int16),
            op => (false, op.chosen().get("axes").is_none_or(|axes| axes[1].is_null())),
        };
        if may_fuse && choices.chance(WITH_FUSED_ACTIVATION) {
            kernel.form.fused = choices.pick(&Fused::ALL[1..]);
        } else {
            kernel.form.odd_spelling = may_be_odd && builtin.takes("odd_spelling") && choices.sometimes();
        }
        let is_kept = site.x.is_quantized() && matches!(builtin.output(&site.x.element), Output::Kept);
        let peer = |operand| match operand {
            Operand::Peer(shape) if is_kept => Operand::Alike(shape),
            Operand::Peer(shape) if choices.rarely() => Operand::Constant { shape, low: -4.0, high: 4.0 },
            other => other,
        };
        (kernel, operands.into_iter().map(peer).collect())
    }

    /// The operands that hold data of the first one's kind.
    fn peers<'a>(&self, operands: &'a [&'a TensorType]) -> &'a [&'a TensorType] {
        if self.builtin().has_weights || matches!(self.op, Op::Gather(_)) { &operands[..1] } else { operands }
    }
}

impl Operator for Kernel {
    fn fits(_: &Site) -> bool {
        false
    }

    fn shapes(&self, operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
        let view = View::of(self, operands)?;
        let shapes = view.shapes(operands)?;
        if self.form.unspecified {
            return Ok(shapes);
        }
        require!(
            !matches!(self.op, Op::Concat(_)) || self.form.fused == Fused::None,
            "LiteRT ignores its fused activation"
        );
        if self.builtin().has_weights {
            self.check_layer(operands)?;
        }
        let x = operands[0];
        for peer in self.peers(operands) {
            let is_alike = peer.dtype() == x.dtype() && peer.element.qparams().is_some() == x.is_quantized();
            require!(is_alike, "its operands are {} and {}", x.element, peer.element);
            require!(self.builtin().ranks.contains(&peer.rank()), "it takes no operand of rank {}", peer.rank());
            check_symmetry(&peer.element)?;
        }
        Ok(shapes)
    }

    fn element(&self, node_types: &NodeTypes, _: usize) -> Result<Element, String> {
        let x = &node_types.operands[0].element;
        let element = match self.builtin().output(x) {
            _ if self.form.unspecified => return node_types.declared.cloned().ok_or("it needs a `type`".into()),
            Output::Own => node_types.inherited(true)?,
            Output::Plain if self.form.narrow_indices => Element::plain(DType::Int32),
            Output::AnyType | Output::Plain => self.op.element(node_types, 0)?,
            Output::Kept | Output::KeptIfSigned => {
                let is_even = self.peers(node_types.operands).iter().all(|peer| peer.element == *x);
                require!(is_even, "its operands must have one scale and zero point");
                node_types.inherited(false)?
            }
            Output::Fixed(qparams) => {
                let fixed = Element::quantized(x.dtype, qparams(x.dtype));
                require!(node_types.declared.is_none_or(|declared| *declared == fixed), "its result is {fixed}");
                fixed
            }
        };
        require!(element.quant.is_none() || element.qparams().is_some(), "its result has one scale");
        check_symmetry(&element).map(|()| element)
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        if self.form.unspecified {
            return eval.results.iter().map(|ty| Intervals::from_elem(&ty.shape[..], Interval::ANY)).collect();
        }
        let mut results = View::of(self, eval.operands).expect("shapes were checked").evaluate(eval, operands);
        if eval.rules.litert_kernels && eval.operands[0].is_quantized() {
            let run = &mut litert::Run { attributes: self.op.attributes(), eval, operands, result: &mut results[0] };
            let steps = (self.builtin().litert)(run);
            results[0].mapv_inplace(|y| y.widen(steps * eval.output_step()));
        }
        results[0].mapv_inplace(|x| self.form.fused.apply(x));
        results
    }

    fn domain(&self, position: usize, dtype: DType) -> Option<Interval> {
        // A domain is one of reals or indices, and says nothing of quantized values.
        self.op.domain(position, dtype).filter(|_| !dtype.is_byte() && dtype != DType::Int16)
    }

    fn variants(&self, operands: &[&TensorType]) -> Vec<Variant> {
        let (x, is_linear) = (&operands[0].shape, matches!(self.op, Op::Linear(_)));
        let mut variants = self.op.variants(operands);
        variants.retain(|variant| *variant != Variant::Depthwise);
        variants.extend(holding([
            (Variant::Multiplier, self.form.depthwise && operands[1].shape[3] > x[3]),
            (Variant::Regrouped, is_linear && x.last() != operands[1].shape.last()),
            (Variant::LeftVector, is_linear && x.len() == 1),
        ]));
        variants
    }
}

fn check_symmetry(element: &Element) -> Result<(), String> {
    let is_offset = element.quant.as_ref().is_some_and(|quant| quant.has_zero_point());
    require!(element.dtype != DType::Int16 || !is_offset, "int16 has no zero point");
    Ok(())
}
