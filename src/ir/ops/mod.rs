//! Operators. Each knows its local rules only: where it fits, which attributes it may take, its
//! shapes, its legal results, and how ONNX and PyTorch spell it.
//!
//! An operator is a function of real numbers. Whether it is spelled as a float operator or as a
//! quantized kernel follows from the type of its first operand.

mod activation;
mod add_mul;
mod argmax;
mod bitwise;
mod cast;
mod concat_reshape_transpose;
mod conv;
mod conv_transpose;
mod div_pow;
mod dynamic_quantize;
mod expand_squeeze;
mod gather;
mod global_pool;
mod matmul;
mod matmul_conv_integer;
mod min_max_where;
mod opaque;
mod packed_linear;
mod pad;
mod pool;
mod prelude;
mod quantize;
mod reduction;
mod resize;
mod rms_norm_log_softmax;
mod slice_split;
mod softmax_norm;
mod sqrt_exp_round;
pub mod tflite;

use serde::{Deserialize, Serialize, Serializer};

pub use cast::Cast;
pub use opaque::{Argument, Name, Opaque, Slot};
pub use packed_linear::PackedLinear;
pub use quantize::{Dequantize, Quantize};

use crate::ir::attributes::{self, Attributes};
use crate::ir::{Choices, Framework, Operand, Operator, Site};

/// In which graphs an operator is drawn.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tag {
    /// Convolutional networks and plain stacks of layers.
    Layers,
    /// Transformers, and arithmetic on integers.
    Transformers,
    /// It reads or gives plain integers or truth values, which quantized TorchScript models leave out.
    Indices,
    /// PyTorch can export its quantized form to ONNX.
    Exportable,
    /// We write its kernel, which only Relax takes.
    RelaxOnly,
}

/// An operator that has a row in the table.
pub trait Registered {
    const KIND: OpKind;
}

/// One row of the operator table: a precondition, and a way to draw an operator that meets it.
pub struct OpKind {
    pub name: &'static str,
    /// The frameworks' names for it, but for those of its `Builtin` and those that are ours in another spelling.
    other_names: &'static str,
    tags: &'static [Tag],
    fits: fn(&Site) -> bool,
    draw: fn(&mut Choices, &Site) -> (Op, Vec<Operand>),
    /// The operator with every attribute at its default.
    pub plain: fn() -> Op,
}

macro_rules! operators {
    ($($name:literal => $module:ident::$op:ident [$($tag:ident),*] $(also $names:literal)?,)*) => {
        #[derive(Clone, Debug, PartialEq, Deserialize)]
        pub enum Op {
            $(#[serde(rename = $name)] $op($module::$op),)*
            /// One of the others, as TFLite has it.
            #[serde(rename = "tflite")]
            Tflite(Box<tflite::Kernel>),
            /// It is only ever cut out of a user's file.
            #[serde(rename = "foreign")]
            Opaque(Box<Opaque>),
        }

                $(impl Registered for $module::$op {
            const KIND: OpKind = OpKind {
                name: $name,
                other_names: concat!($($names)?),
                tags: &[$(Tag::$tag),*],
                fits: Self::fits,
                draw: |choices, site| {
                    let (op, operands) = Self::draw(choices, site);
                    (Op::$op(op), operands)
                },
                plain: || Op::$op(Default::default()),
            };
        })*

        /// The operators that are generated.
        pub const KINDS: &[OpKind] = &[$($module::$op::KIND,)*];

impl Op {
            pub fn name(&self) -> &'static str {
                match self {
                    $(Self::$op(_) => $name,)*
                    Self::Tflite(kernel) => kernel.op.name(),
                    Self::Opaque(opaque) => opaque.name.get(),
                }
            }

            pub fn fits(&self, site: &Site) -> bool {
                match self {
                    $(Self::$op(_) => $module::$op::fits(site),)*
                    Self::Tflite(kernel) => kernel.fits(site),
                    Self::Opaque(_) => Opaque::fits(site),
                }
            }

            /// Every attribute, defaults included.
            pub fn attributes(&self) -> Attributes {
                match self {
                    $(Self::$op(op) => attributes::all(op),)*
                    Self::Tflite(kernel) => kernel.attributes(),
                    // They are the framework's, so our limits and meanings do not apply.
                    Self::Opaque(_) => Attributes::new(),
                }
            }

            /// The attributes that differ from their defaults.
            pub fn chosen(&self) -> Attributes {
                match self {
                    $(Self::$op(op) => attributes::chosen(op),)*
                    Self::Tflite(kernel) => kernel.chosen(),
                    Self::Opaque(opaque) => opaque.shown(),
                }
            }

            /// This operator with other attributes, the missing ones at their defaults.
            pub fn with(&self, attributes: Attributes) -> Option<Self> {
                match self {
                    $(Self::$op(_) => attributes::parse(attributes).map(Self::$op),)*
                    Self::Tflite(_) => tflite::Kernel::named(self.name(), attributes).ok().map(Self::from),
                    Self::Opaque(opaque) => opaque.keeping(&attributes).map(Box::new).map(Self::Opaque),
                }
            }
        }

        impl std::ops::Deref for Op {
            type Target = dyn Operator;

            fn deref(&self) -> &Self::Target {
                match self { $(Self::$op(op) => op,)* Self::Tflite(kernel) => &**kernel, Self::Opaque(opaque) => &**opaque }
            }
        }
    };
}

operators! {
    "quantize" => quantize::Quantize [Layers] also "QuantizeLinear quantize_per_tensor quantize_per_channel",
    "dequantize" => quantize::Dequantize [Layers] also "DequantizeLinear",
    "requantize" => quantize::Requantize [Layers],
    "cast" => cast::Cast [Layers, Transformers] also "to",
    "relu" => activation::Relu [Layers, Exportable],
    "relu6" => activation::Relu6 [Layers],
    "clip" => activation::Clip [Layers, Transformers] also "clamp hardtanh",
    "leaky_relu" => activation::LeakyRelu [Layers, Exportable],
    "sigmoid" => activation::Sigmoid [Layers, Exportable],
    "tanh" => activation::Tanh [Layers, Exportable],
    "hardsigmoid" => activation::Hardsigmoid [Layers, Exportable],
    "hardswish" => activation::Hardswish [Layers, Exportable],
    "abs" => activation::Abs [Layers],
    "gelu" => activation::Gelu [Layers, Transformers],
    "add" => add_mul::Add [Layers, Transformers, Exportable],
    "sub" => add_mul::Sub [Layers, Transformers],
    "mul" => add_mul::Mul [Layers, Transformers, Exportable],
    "add_scalar" => add_mul::AddScalar [Layers],
    "mul_scalar" => add_mul::MulScalar [Layers],
    "linear" => matmul::Linear [Layers, Transformers, Exportable],
    "gemm" => matmul::Gemm [Layers] also "QGemm addmm",
    "matmul" => matmul::Matmul [Layers, Transformers] also "bmm mm",
    "conv1d" => conv::Conv1d [Layers, Exportable] also "Conv",
    "conv2d" => conv::Conv2d [Layers, Exportable] also "Conv convolution",
    "conv_transpose2d" => conv_transpose::ConvTranspose2d [Layers, Exportable] also "ConvTranspose",
    "dynamic_quantize" => dynamic_quantize::DynamicQuantize [Layers] also "DynamicQuantizeLinear",
    "dynamic_linear" => dynamic_quantize::DynamicLinear [Layers],
    "matmul_integer" => matmul_conv_integer::MatmulInteger [Layers],
    "conv_integer" => matmul_conv_integer::ConvInteger [Layers],
    "max_pool2d" => pool::MaxPool2d [Layers, Exportable] also "MaxPool",
    "avg_pool2d" => pool::AvgPool2d [Layers, Exportable] also "AveragePool",
    "adaptive_avg_pool2d" => pool::AdaptiveAvgPool2d [Layers, Exportable],
    "global_avg_pool2d" => global_pool::GlobalAvgPool2d [Layers] also "GlobalAveragePool",
    "global_max_pool2d" => global_pool::GlobalMaxPool2d [Layers] also "GlobalMaxPool",
    "mean" => reduction::Mean [Layers, Transformers, Exportable] also "ReduceMean",
    "softmax" => softmax_norm::Softmax [Layers, Transformers],
    "layer_norm" => softmax_norm::LayerNorm [Layers, Transformers] also "LayerNormalization",
    "batch_norm" => softmax_norm::BatchNorm [Layers] also "BatchNormalization",
    "concat" => concat_reshape_transpose::Concat [Layers, Transformers, Exportable] also "cat",
    "split" => slice_split::Split [Layers, Transformers] also "SPLIT_V",
    "reshape" => concat_reshape_transpose::Reshape [Layers, Transformers, Exportable] also "view",
    "flatten" => concat_reshape_transpose::Flatten [Layers, Transformers, Exportable],
    "transpose" => concat_reshape_transpose::Transpose [Layers, Transformers] also "permute",
    "slice" => slice_split::Slice [Layers, Transformers],
    "pad" => pad::Pad [Layers],
    "resize" => resize::Resize [Layers, Exportable] also "Upsample interpolate",
    "div" => div_pow::Div [Transformers],
    "remainder" => div_pow::Remainder [Transformers] also "Mod fmod",
    "pow" => div_pow::Pow [Transformers],
    "maximum" => min_max_where::Maximum [Transformers] also "Max",
    "minimum" => min_max_where::Minimum [Transformers] also "Min",
    "compare" => min_max_where::Compare [Transformers, Indices] also "Equal Less LessOrEqual Greater GreaterOrEqual",
    "is_nan" => min_max_where::IsNan [Transformers, Indices],
    "where" => min_max_where::Where [Transformers, Indices],
    "prelu" => min_max_where::Prelu [Transformers],
    "bitwise" => bitwise::Bitwise [Transformers, Indices] also "And Or Xor BitwiseAnd BitwiseOr BitwiseXor",
    "shift" => bitwise::Shift [Transformers, Indices] also "BitShift",
    "not" => bitwise::Not [Transformers, Indices] also "BitwiseNot",
    "sqrt" => sqrt_exp_round::Sqrt [Transformers],
    "rsqrt" => sqrt_exp_round::Rsqrt [Transformers],
    "reciprocal" => sqrt_exp_round::Reciprocal [Transformers],
    "erf" => sqrt_exp_round::Erf [Transformers],
    "exp" => sqrt_exp_round::Exp [Transformers],
    "log" => sqrt_exp_round::Log [Transformers],
    "neg" => sqrt_exp_round::Neg [Transformers],
    "round" => sqrt_exp_round::Round [Transformers] also "Floor Ceil",
    "silu" => activation::Silu [Transformers] also "Swish",
    "rms_norm" => rms_norm_log_softmax::RmsNorm [Transformers] also "RMSNormalization",
    "log_softmax" => rms_norm_log_softmax::LogSoftmax [Transformers],
    "squared_difference" => add_mul::SquaredDifference [Transformers],
    "sum" => reduction::Sum [Transformers] also "ReduceSum",
    "prod" => reduction::Prod [Transformers] also "ReduceProd",
    "reduce_max" => reduction::ReduceMax [Transformers] also "amax",
    "reduce_min" => reduction::ReduceMin [Transformers] also "amin",
    "argmax" => argmax::Argmax [Transformers, Indices] also "ArgMin",
    "gather" => gather::Gather [Transformers, Indices] also "GatherElements index_select embedding",
    "expand" => expand_squeeze::Expand [Transformers],
    "squeeze" => expand_squeeze::Squeeze [Transformers],
    "unsqueeze" => expand_squeeze::Unsqueeze [Transformers],
    "packed_linear" => packed_linear::PackedLinear [Transformers, RelaxOnly],
}

impl Op {
    /// Whether this is a quantize or dequantize, which surround the operators of interest.
    pub fn is_boundary(&self) -> bool {
        matches!(self, Self::Quantize(_) | Self::Dequantize(_))
            || matches!(self, Self::Opaque(opaque) if opaque.is_boundary())
    }
}

impl OpKind {
    pub fn has(&self, tag: Tag) -> bool {
        self.tags.contains(&tag)
    }

    pub fn fits(&self, site: &Site) -> bool {
        match site.dialect.framework == Framework::Tflite && !(self.plain)().is_boundary() {
            true => tflite::builtin(self.name).is_some_and(|builtin| builtin.fits(site)),
            false => (self.fits)(site),
        }
    }

    /// Draws the operator at a site that it fits, and says which further operands it needs.
    pub fn draw(&self, choices: &mut Choices, site: &Site) -> (Op, Vec<Operand>) {
        let builtin = tflite::builtin(self.name).filter(|_| site.dialect.framework == Framework::Tflite);
        let Some(builtin) = builtin else { return (self.draw)(choices, site) };
        let (kernel, operands) = tflite::Kernel::draw(choices, builtin, site);
        (kernel.into(), operands)
    }
}

pub fn kind(name: &str) -> Option<&'static OpKind> {
    KINDS.iter().find(|kind| kind.name == name)
}

/// The operators that have this name, here or in one of the frameworks. Ours goes first.
pub fn named(name: &str) -> Vec<&'static OpKind> {
    let plain = |name: &str| name.rsplit([':', '.']).next().unwrap_or_default().to_lowercase().replace('_', "");
    let sought = plain(name.strip_prefix("QLinear").unwrap_or(name));
    let has_it = |kind: &&OpKind| {
        let builtins = tflite::builtin(kind.name).map_or(&[][..], |builtin| builtin.names).iter().copied();
        kind.other_names.split_whitespace().chain([kind.name]).chain(builtins).any(|own| plain(own) == sought)
    };
    kind(name).map_or_else(|| KINDS.iter().filter(has_it).collect(), |kind| vec![kind])
}

impl Serialize for Op {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if let Self::Opaque(opaque) = self {
            return serializer.collect_map([("foreign", attributes::chosen(&**opaque))]);
        }
        let named = std::collections::BTreeMap::from([(self.name(), self.chosen())]);
        if let Self::Tflite(_) = self {
            serializer.collect_map([("tflite", named)])
        } else {
            named.serialize(serializer)
        }
    }
}
