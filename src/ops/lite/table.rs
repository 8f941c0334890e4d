//! Which of our operators TFLite has, and on which tensors.

use std::ops::RangeInclusive;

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
    /// The specification fixes it for each type.
    Fixed(fn(DType) -> Grid),
}

pub struct Builtin {
    /// Our name.
    pub op: &'static str,
    /// TFLite's name for its plainest form.
    pub name: &'static str,
    /// The codes for which LiteRT has a sound kernel. It has one for floats too.
    pub codes: &'static [DType],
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
const FUSED: &[&str] = &["fused", "odd_spelling"];
const ODD: &[&str] = &["odd_spelling"];
const LAYER: &[&str] = &["fused", "wide_bias", "bare_bias", "absent_bias"];

const fn row(op: &'static str, name: &'static str, codes: &'static [DType], output: Output) -> Builtin {
    Builtin { op, name, codes, output, ranks: 0..=5, is_image: false, forms: &[] }
}

impl Builtin {
    const fn ranks(self, ranks: RangeInclusive<usize>) -> Self {
        Self { ranks, ..self }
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

pub static BUILTINS: &[Builtin] = {
    use Output::*;
    &[
        row("conv2d", "CONV_2D", ALL, Own).image().forms(&["depthwise"]),
        row("conv_transpose2d", "TRANSPOSE_CONV", ALL, Own).image().forms(&["trim"]),
        row("linear", "FULLY_CONNECTED", ALL, Own).ranks(1..=5).forms(&["keep_num_dims"]),
        row("matmul", "BATCH_MATMUL", SIGNED, Own).ranks(2..=5).forms(&["adj_x", "adj_y"]),
        row("avg_pool2d", "AVERAGE_POOL_2D", ALL, Kept).image().forms(&["fused"]),
        row("max_pool2d", "MAX_POOL_2D", ALL, Kept).image().forms(&["fused"]),
        row("add", "ADD", ALL, Own).forms(FUSED),
        row("sub", "SUB", ALL, Own).forms(FUSED),
        row("mul", "MUL", ALL, Own).forms(FUSED),
        row("requantize", "QUANTIZE", ALL, AnyCodes),
        row("relu", "RELU", ALL, Own),
        row("relu6", "RELU6", ALL, Own),
        row("clip", "RELU_N1_TO_1", BYTES, Own),
        row("leaky_relu", "LEAKY_RELU", ALL, Own),
        row("sigmoid", "LOGISTIC", ALL, Fixed(unit)),
        row("tanh", "TANH", ALL, Fixed(signed_unit)),
        row("hardswish", "HARD_SWISH", BYTES, Own),
        row("abs", "ABS", SIGNED, Own),
        row("gelu", "GELU", BYTES, Own),
        row("softmax", "SOFTMAX", ALL, Fixed(unit)).ranks(1..=5).forms(&["beta"]),
        row("mean", "MEAN", ALL, Own).ranks(1..=5).forms(ODD),
        row("concat", "CONCATENATION", ALL, Kept).ranks(1..=5),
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
        self.forms.contains(&field) || self.has_weights() && LAYER.contains(&field)
    }

    pub fn output(&self, x: &Element) -> Output {
        match (self.op, x.dtype) {
            _ if x.quant.is_none() => Output::Kept,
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
