//! Operators. Each knows its local rules only: where it fits, which attributes it may take, its
//! shapes, its legal results, and how ONNX and PyTorch spell it.
//!
//! An operator is a function of real numbers. Whether it is spelled as a float operator or as a
//! quantized kernel follows from the type of its first operand.

mod activation;
mod argmax;
pub mod attributes;
mod axes;
mod bilinear;
mod binary;
mod bits;
mod boundary;
mod cast;
mod conv;
mod conv_transpose;
mod dice;
mod division;
mod dynamic;
mod elementary;
mod foreign;
mod gather;
mod global_pool;
mod integer;
pub mod lite;
mod matmul;
mod movement;
mod normalize;
pub mod onnx;
mod operator;
mod pad;
mod pair;
mod pool;
mod promotion;
pub mod python;
mod reduction;
mod resize;
mod rules;
mod sampling;
mod selection;
mod sizes;
mod slice;
pub mod torch;
mod transformer;
mod usage;
mod window;

use serde::{Deserialize, Serialize, Serializer};

pub use boundary::{Dequantize, Quantize};
pub use cast::Cast;
pub use dice::Dice;
pub use foreign::{Argument, Foreign, Name, Slot};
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
            /// It is only ever cut out of a user's file.
            #[serde(rename = "foreign")]
            Foreign(Box<Foreign>),
        }

        /// The operators that are generated.
        pub const KINDS: &[OpKind] = &[$(OpKind {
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
                match self {
                    $(Self::$op(_) => $name,)*
                    Self::Lite(kernel) => kernel.op.name(),
                    Self::Foreign(foreign) => foreign.name.get(),
                }
            }

            pub fn fits(&self, site: &Site) -> bool {
                match self {
                    $(Self::$op(_) => $module::$op::fits(site),)*
                    Self::Lite(kernel) => kernel.fits(site),
                    Self::Foreign(_) => Foreign::fits(site),
                }
            }

            /// Every attribute, defaults included.
            pub fn attributes(&self) -> Attributes {
                match self {
                    $(Self::$op(op) => attributes::all(op),)*
                    Self::Lite(kernel) => kernel.attributes(),
                    // They are the framework's, so our limits and meanings do not apply.
                    Self::Foreign(_) => Attributes::new(),
                }
            }

            /// The attributes that differ from their defaults.
            pub fn chosen(&self) -> Attributes {
                match self {
                    $(Self::$op(op) => attributes::chosen(op),)*
                    Self::Lite(kernel) => kernel.chosen(),
                    Self::Foreign(foreign) => foreign.shown(),
                }
            }

            /// This operator with other attributes, the missing ones at their defaults.
            pub fn with(&self, attributes: Attributes) -> Option<Self> {
                match self {
                    $(Self::$op(_) => attributes::parse(attributes).map(Self::$op),)*
                    Self::Lite(_) => lite::Kernel::named(self.name(), attributes).ok().map(Self::from),
                    Self::Foreign(foreign) => foreign.keeping(&attributes).map(Box::new).map(Self::Foreign),
                }
            }
        }

        impl std::ops::Deref for Op {
            type Target = dyn Operator;

            fn deref(&self) -> &Self::Target {
                match self { $(Self::$op(op) => op,)* Self::Lite(kernel) => &**kernel, Self::Foreign(foreign) => &**foreign }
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
    "global_avg_pool2d" => global_pool::GlobalAvgPool2d,
    "global_max_pool2d" => global_pool::GlobalMaxPool2d,
    "mean" => reduction::Mean,
    "softmax" => normalize::Softmax,
    "layer_norm" => normalize::LayerNorm,
    "batch_norm" => normalize::BatchNorm,
    "concat" => movement::Concat,
    "split" => slice::Split,
    "reshape" => movement::Reshape,
    "flatten" => movement::Flatten,
    "transpose" => movement::Transpose,
    "slice" => slice::Slice,
    "pad" => pad::Pad,
    "resize" => resize::Resize,
    "div" => division::Div,
    "remainder" => division::Remainder,
    "pow" => division::Pow,
    "maximum" => selection::Maximum,
    "minimum" => selection::Minimum,
    "compare" => selection::Compare,
    "is_nan" => selection::IsNan,
    "where" => selection::Where,
    "prelu" => selection::Prelu,
    "bitwise" => bits::Bitwise,
    "shift" => bits::Shift,
    "not" => bits::Not,
    "sqrt" => elementary::Sqrt,
    "rsqrt" => elementary::Rsqrt,
    "reciprocal" => elementary::Reciprocal,
    "erf" => elementary::Erf,
    "exp" => elementary::Exp,
    "log" => elementary::Log,
    "neg" => elementary::Neg,
    "round" => elementary::Round,
    "silu" => transformer::Silu,
    "rms_norm" => transformer::RmsNorm,
    "log_softmax" => transformer::LogSoftmax,
    "squared_difference" => transformer::SquaredDifference,
    "sum" => reduction::Sum,
    "prod" => reduction::Prod,
    "reduce_max" => reduction::ReduceMax,
    "reduce_min" => reduction::ReduceMin,
    "argmax" => argmax::Argmax,
    "gather" => gather::Gather,
    "expand" => axes::Expand,
    "squeeze" => axes::Squeeze,
    "unsqueeze" => axes::Unsqueeze,
}

impl Op {
    /// Whether this is a quantize or dequantize, which surround the operators of interest.
    pub fn is_boundary(&self) -> bool {
        matches!(self, Self::Quantize(_) | Self::Dequantize(_))
            || matches!(self, Self::Foreign(foreign) if foreign.is_boundary())
    }
}

pub fn kind(name: &str) -> Option<&'static OpKind> {
    KINDS.iter().find(|kind| kind.name == name)
}

impl Serialize for Op {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if let Self::Foreign(foreign) = self {
            return serializer.collect_map([("foreign", attributes::chosen(&**foreign))]);
        }
        let named = std::collections::BTreeMap::from([(self.name(), self.chosen())]);
        if let Self::Lite(_) = self { serializer.collect_map([("tflite", named)]) } else { named.serialize(serializer) }
    }
}
