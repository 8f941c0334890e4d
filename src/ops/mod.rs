//! Operators. Each knows its local rules only: where it fits, which attributes it may take, its
//! shapes, its legal results, and how ONNX and PyTorch spell it.
//!
//! An operator is a function of real numbers. Whether it is spelled as a float operator or as a
//! quantized kernel follows from the type of its first operand.

mod activation;
pub mod attributes;
mod bilinear;
mod binary;
mod boundary;
mod cast;
mod conv;
mod conv_transpose;
mod dice;
mod dynamic;
mod foreign;
mod integer;
pub mod lite;
mod matmul;
mod movement;
mod normalize;
pub mod onnx;
mod operator;
mod pad;
mod pool;
pub mod python;
mod reduction;
mod resize;
mod rules;
mod sampling;
pub mod torch;
mod usage;
mod window;

use serde::{Deserialize, Serialize, Serializer};

pub use boundary::{Dequantize, Quantize};
pub use cast::Cast;
pub use dice::Dice;
pub use foreign::Foreign;
pub(crate) use operator::require;
pub use operator::{Dialect, Engine, Flow, Framework, Operand, Operator, Rounding, Signature, Site};
pub use rules::{Evaluation, Rules};
pub use usage::{Usage, holding};

use self::attributes::Attributes;

/// One row of the operator table: a precondition, and a way to draw an operator that meets it.
pub struct OpKind {
    pub name: &'static str,
    pub fits: fn(&Site) -> bool,
    pub draw: fn(&mut Dice, &Site) -> (Op, Vec<Operand>),
    /// The operator with every attribute at its default.
    pub plain: fn() -> Op,
}

macro_rules! operators {
    ($($name:literal => $module:ident::$op:ident,)*) => {
        #[derive(Clone, Debug, PartialEq, Deserialize)]
        pub enum Op {
            $(#[serde(rename = $name)] $op($module::$op),)*
            /// One of the others, as TFLite has it.
            #[serde(rename = "tflite")]
            Lite(Box<lite::Kernel>),
        }

        const ALL: &[OpKind] = &[$(OpKind {
            name: $name,
            fits: $module::$op::fits,
            draw: |dice, site| {
                let (op, operands) = $module::$op::draw(dice, site);
                (Op::$op(op), operands)
            },
            plain: || Op::$op(Default::default()),
        },)*];

        impl Op {
            pub fn name(&self) -> &'static str {
                match self { $(Self::$op(_) => $name,)* Self::Lite(kernel) => kernel.op.name() }
            }

            pub fn fits(&self, site: &Site) -> bool {
                match self { $(Self::$op(_) => $module::$op::fits(site),)* Self::Lite(kernel) => kernel.fits(site) }
            }

            /// Every attribute, defaults included.
            pub fn attributes(&self) -> Attributes {
                match self { $(Self::$op(op) => attributes::all(op),)* Self::Lite(kernel) => kernel.attributes() }
            }

            /// The attributes that differ from their defaults.
            pub fn chosen(&self) -> Attributes {
                match self { $(Self::$op(op) => attributes::chosen(op),)* Self::Lite(kernel) => kernel.chosen() }
            }

            /// This operator with other attributes, the missing ones at their defaults.
            pub fn with(&self, attributes: Attributes) -> Option<Self> {
                match self {
                    $(Self::$op(_) => attributes::parse(attributes).map(Self::$op),)*
                    Self::Lite(_) => lite::Kernel::named(self.name(), attributes).ok().map(Self::from),
                }
            }
        }

        impl std::ops::Deref for Op {
            type Target = dyn Operator;

            fn deref(&self) -> &Self::Target {
                match self { $(Self::$op(op) => op,)* Self::Lite(kernel) => &**kernel }
            }
        }
    };
}

operators! {
    "quantize" => boundary::Quantize,
    "dequantize" => boundary::Dequantize,
    "requantize" => boundary::Requantize,
    "cast" => cast::Cast,
    "relu" => activation::Relu,
    "relu6" => activation::Relu6,
    "clip" => activation::Clip,
    "leaky_relu" => activation::LeakyRelu,
    "sigmoid" => activation::Sigmoid,
    "tanh" => activation::Tanh,
    "hardsigmoid" => activation::Hardsigmoid,
    "hardswish" => activation::Hardswish,
    "abs" => activation::Abs,
    "gelu" => activation::Gelu,
    "add" => binary::Add,
    "sub" => binary::Sub,
    "mul" => binary::Mul,
    "add_scalar" => binary::AddScalar,
    "mul_scalar" => binary::MulScalar,
    "linear" => matmul::Linear,
    "gemm" => matmul::Gemm,
    "matmul" => matmul::Matmul,
    "conv1d" => conv::Conv1d,
    "conv2d" => conv::Conv2d,
    "conv_transpose2d" => conv_transpose::ConvTranspose2d,
    "dynamic_quantize" => dynamic::DynamicQuantize,
    "dynamic_linear" => dynamic::DynamicLinear,
    "matmul_integer" => integer::MatmulInteger,
    "conv_integer" => integer::ConvInteger,
    "max_pool2d" => pool::MaxPool2d,
    "avg_pool2d" => pool::AvgPool2d,
    "adaptive_avg_pool2d" => pool::AdaptiveAvgPool2d,
    "global_avg_pool2d" => reduction::GlobalAvgPool2d,
    "global_max_pool2d" => reduction::GlobalMaxPool2d,
    "mean" => reduction::Mean,
    "softmax" => normalize::Softmax,
    "layer_norm" => normalize::LayerNorm,
    "batch_norm" => normalize::BatchNorm,
    "concat" => movement::Concat,
    "split" => movement::Split,
    "reshape" => movement::Reshape,
    "flatten" => movement::Flatten,
    "transpose" => movement::Transpose,
    "slice" => movement::Slice,
    "pad" => pad::Pad,
    "resize" => resize::Resize,
    "foreign" => foreign::Foreign,
}

/// The operators that are generated: all but the last, which is only ever cut out of a user's file.
pub const KINDS: &[OpKind] = ALL.split_at(ALL.len() - 1).0;

impl Op {
    /// Whether this is a quantize or dequantize, which surround the operators of interest.
    pub fn is_boundary(&self) -> bool {
        matches!(self, Self::Quantize(_) | Self::Dequantize(_))
    }
}

pub fn kind(name: &str) -> Option<&'static OpKind> {
    KINDS.iter().find(|kind| kind.name == name)
}

impl Serialize for Op {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let named = std::collections::BTreeMap::from([(self.name(), self.chosen())]);
        if let Self::Lite(_) = self { serializer.collect_map([("tflite", named)]) } else { named.serialize(serializer) }
    }
}
