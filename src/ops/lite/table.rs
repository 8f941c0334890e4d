//! Which of our operators TFLite has, and on which tensors.

use std::ops::RangeInclusive;

use serde::Serialize;

use crate::ops::{self, Site};
use crate::tensor::DType::{Int8, Int16, Uint8};
use crate::tensor::{DType, Element, Grid, TensorType};

/// How the result of a quantized operator gets its grid.
#[derive(Clone, Copy)]
pub enum Output {
    /// The node declares it.
    Own,
    /// The node declares the type of the codes too.
    AnyCodes,
    /// It is that of the operands. With any other, implementations disagree.
    Kept,
    /// It holds truth values or indices.
    Plain,
    /// The specification fixes it for each type.
    Fixed(fn(DType) -> Grid),
}

pub struct Builtin {
    /// Our name.
    pub op: &'static str,
    /// TFLite's name for its plainest form.
    pub name: &'static str,
    /// The codes for which LiteRT has a kernel. It has one for floats too.
    pub codes: &'static [DType],
    /// Those of them on which it is wrong by more than any formula bounds.
    pub unsound: &'static [DType],
    output: Output,
    pub ranks: RangeInclusive<usize>,
    /// It works on height and width, which come before the channels.
    pub is_image: bool,
    /// The fields of `Form` that it has.
    forms: &'static [&'static str],
}

const ALL: &[DType] = &[Int8, Uint8, Int16];
const BYTES: &[DType] = &[Int8, Uint8];
const SIGNED: &[DType] = &[Int8, Int16];
const NONE: &[DType] = &[];
const FUSED: &[&str] = &["fused", "odd_spelling"];
const ODD: &[&str] = &["odd_spelling"];
const LAYER: &[&str] = &["fused", "wide_bias", "bare_bias"];

const fn row(op: &'static str, name: &'static str, codes: &'static [DType], output: Output) -> Builtin {
    Builtin { op, name, codes, unsound: NONE, output, ranks: 0..=5, is_image: false, forms: &[] }
}

impl Builtin {
    const fn ranks(self, ranks: RangeInclusive<usize>) -> Self {
        Self { ranks, ..self }
    }

    const fn unsound(self, unsound: &'static [DType]) -> Self {
        Self { unsound, ..self }
    }

    const fn image(self) -> Self {
        Self { ranks: 4..=4, is_image: true, ..self }
    }

    const fn forms(self, forms: &'static [&'static str]) -> Self {
        Self { forms, ..self }
    }
}

/// From 0 to 1.
fn unit(dtype: DType) -> Grid {
    if dtype == Int16 { signed_unit(dtype) } else { Grid::new(1.0 / 256.0, dtype.range().0 as i32) }
}

/// From -1 to 1.
fn signed_unit(dtype: DType) -> Grid {
    let (min, max) = dtype.range();
    Grid::new(2.0 / (max - min + 1.0), ((min + max + 1.0) / 2.0) as i32)
}

/// From -16 to 0.
fn logarithms(dtype: DType) -> Grid {
    Grid::new(1.0 / 16.0, dtype.range().1 as i32)
}

pub static BUILTINS: &[Builtin] = {
    use Output::*;
    &[
        row("conv2d", "CONV_2D", ALL, Own).image().forms(&["depthwise"]),
        row("conv_transpose2d", "TRANSPOSE_CONV", ALL, Own).image().forms(&["trim", "absent_bias"]),
        row("linear", "FULLY_CONNECTED", ALL, Own).ranks(1..=5).forms(&["keep_num_dims", "absent_bias"]),
        row("matmul", "BATCH_MATMUL", SIGNED, Own).ranks(2..=5).forms(&["adj_x", "adj_y"]),
        row("avg_pool2d", "AVERAGE_POOL_2D", ALL, Kept).image().forms(&["fused"]),
        row("max_pool2d", "MAX_POOL_2D", ALL, Kept).image().forms(&["fused"]),
        row("add", "ADD", ALL, Own).forms(FUSED),
        row("sub", "SUB", ALL, Own).forms(FUSED),
        row("mul", "MUL", ALL, Own).forms(FUSED),
        row("div", "DIV", ALL, Own).unsound(ALL).forms(FUSED),
        row("remainder", "FLOOR_MOD", NONE, Own).ranks(0..=4),
        row("pow", "POW", NONE, Own).ranks(0..=4),
        row("squared_difference", "SQUARED_DIFFERENCE", &[Int8], Own).ranks(0..=4),
        row("maximum", "MAXIMUM", ALL, Kept),
        row("minimum", "MINIMUM", ALL, Kept),
        row("compare", "LESS", BYTES, Plain).ranks(0..=4),
        row("prelu", "PRELU", BYTES, Own).ranks(0..=4),
        row("requantize", "QUANTIZE", ALL, AnyCodes),
        row("relu", "RELU", ALL, Own),
        row("relu6", "RELU6", ALL, Own),
        row("clip", "RELU_N1_TO_1", BYTES, Own),
        row("leaky_relu", "LEAKY_RELU", ALL, Own),
        row("sigmoid", "LOGISTIC", ALL, Fixed(unit)),
        row("tanh", "TANH", ALL, Fixed(signed_unit)),
        row("hardswish", "HARD_SWISH", BYTES, Own),
        row("abs", "ABS", SIGNED, Own),
        row("neg", "NEG", SIGNED, Own).unsound(SIGNED),
        row("sqrt", "SQRT", SIGNED, Own).unsound(SIGNED),
        row("rsqrt", "RSQRT", SIGNED, Own).unsound(&[Int16]),
        row("exp", "EXP", SIGNED, Own).unsound(&[Int16]),
        row("log", "LOG", SIGNED, Own).unsound(&[Int16]),
        row("round", "ROUND", NONE, Own),
        row("gelu", "GELU", BYTES, Own),
        row("softmax", "SOFTMAX", ALL, Fixed(unit)).ranks(1..=5).forms(&["beta"]),
        row("log_softmax", "LOG_SOFTMAX", BYTES, Fixed(logarithms)).ranks(1..=5),
        row("mean", "MEAN", ALL, Own).ranks(1..=5).forms(ODD),
        row("sum", "SUM", ALL, Own).ranks(1..=5).forms(ODD),
        row("prod", "REDUCE_PROD", SIGNED, Own).unsound(SIGNED).ranks(1..=5).forms(ODD),
        row("reduce_max", "REDUCE_MAX", ALL, Kept).ranks(1..=5).forms(ODD),
        row("reduce_min", "REDUCE_MIN", ALL, Kept).ranks(1..=5).forms(ODD),
        row("argmax", "ARG_MAX", BYTES, Plain).ranks(1..=5).forms(&["narrow_indices"]),
        row("resize", "RESIZE_BILINEAR", ALL, Kept).image(),
        row("gather", "GATHER", ALL, Kept).ranks(1..=4),
        row("squeeze", "SQUEEZE", ALL, Kept).ranks(1..=5),
        row("unsqueeze", "EXPAND_DIMS", ALL, Kept).ranks(0..=4),
        row("concat", "CONCATENATION", ALL, Kept).ranks(1..=5).forms(&["fused"]),
        row("reshape", "RESHAPE", ALL, Kept).forms(ODD),
        row("transpose", "TRANSPOSE", ALL, Kept).ranks(2..=5),
        row("slice", "STRIDED_SLICE", ALL, Kept).ranks(1..=5).forms(ODD),
        row("split", "SPLIT", ALL, Kept).ranks(1..=5).forms(ODD),
        row("pad", "PAD", ALL, Kept).image().ranks(1..=4),
    ]
};

impl Builtin {
    pub fn of(op: &str) -> Option<&'static Self> {
        BUILTINS.iter().find(|builtin| builtin.op == op)
    }

    pub fn has_weights(&self) -> bool {
        matches!(self.op, "conv2d" | "conv_transpose2d" | "linear")
    }

    /// Whether it has this field of `Form`.
    pub fn takes(&self, field: &str) -> bool {
        field == "unspecified" || self.forms.contains(&field) || self.has_weights() && LAYER.contains(&field)
    }

    pub fn output(&self, x: &Element) -> Output {
        match (self.op, x.dtype) {
            _ if x.quant.is_none() && !matches!(self.output, Output::Plain) => Output::Kept,
            // Only the unsigned kernel rescales its operands.
            ("concat", Uint8) => Output::Own,
            _ => self.output,
        }
    }

    pub fn fits(&self, site: &Site) -> bool {
        let has_kernel = site.x.element.grid().is_some() && self.codes.contains(&site.x.dtype());
        let fits_floats = || {
            let x = &TensorType::new(site.x.shape.clone(), Element::FLOAT);
            self.op == "linear" || ops::kind(self.op).is_some_and(|kind| (kind.fits)(&Site { x, ..*site }))
        };
        self.ranks.contains(&site.rank())
            && if self.op == "requantize" { has_kernel } else { (has_kernel || site.is_float()) && fits_floats() }
    }
}

/// Operators of ours that are several of TFLite's: ours, its attribute, a value of that, and TFLite's name for it.
pub const VARIANTS: &[(&str, &str, &str, &str)] = &[
    ("div", "rounding_mode", "floor", "FLOOR_DIV"),
    ("round", "towards", "floor", "FLOOR"),
    ("round", "towards", "ceil", "CEIL"),
    ("compare", "relation", "less_equal", "LESS_EQUAL"),
    ("compare", "relation", "greater", "GREATER"),
    ("compare", "relation", "greater_equal", "GREATER_EQUAL"),
    ("compare", "relation", "equal", "EQUAL"),
    ("compare", "relation", "not_equal", "NOT_EQUAL"),
];

/// One way in which TFLite resizes, in the attributes of `resize`.
#[derive(Clone, Copy, Serialize)]
pub struct Sampling {
    pub linear: bool,
    pub align_corners: bool,
    pub mapping: &'static str,
    pub nearest: &'static str,
    /// TFLite's own option, beside `align_corners`.
    #[serde(skip)]
    pub half_pixel_centers: bool,
}

pub const SAMPLINGS: [Sampling; 6] = {
    let nearest =
        Sampling { linear: false, align_corners: false, mapping: "usual", nearest: "floor", half_pixel_centers: false };
    let linear = Sampling { linear: true, ..nearest };
    [
        Sampling { half_pixel_centers: true, ..linear },
        Sampling { mapping: "asymmetric", ..linear },
        Sampling { align_corners: true, ..linear },
        nearest,
        Sampling { half_pixel_centers: true, mapping: "tf_half_pixel_for_nn", ..nearest },
        Sampling { align_corners: true, nearest: "round_prefer_ceil", ..nearest },
    ]
};
