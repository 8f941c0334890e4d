//! The description of one of TFLite's builtin operators: where it fits, and how it is drawn, written and read.

use std::ops::RangeInclusive;

use serde_json::{Value, json};

use super::call::{Call, Found, Link, Meaning};
use super::litert;
use crate::ir::DType::{self, Int8, Int16, Uint8};
use crate::ir::{Choices, Element, OpKind, Operand, QParams, Registered, Site, TensorType};

pub const ALL: &[DType] = &[Int8, Uint8, Int16];
pub const BYTES: &[DType] = &[Int8, Uint8];
pub const SIGNED: &[DType] = &[Int8, Int16];

/// How the result of a quantized operator gets its qparams.
#[derive(Clone, Copy)]
pub enum Output {
    /// The node declares it.
    Own,
    /// The node declares the type of the quantized values too.
    AnyType,
    /// It is that of the operands. With any other, implementations disagree.
    Kept,
    /// As `Kept`, but the unsigned kernel rescales its operands.
    KeptIfSigned,
    /// It holds truth values or indices.
    Plain,
    /// The specification fixes it for each type.
    Fixed(fn(DType) -> QParams),
}

/// An operator's attributes, and the operands that it needs after the first.
pub type Drawn = (Value, Vec<Operand>);

pub struct Builtin {
    /// Our operator, which gives its shapes and its legal results.
    pub kind: OpKind,
    /// TFLite's names for it, that of its plainest form first.
    pub names: &'static [&'static str],
    /// The attribute that chooses among the other names, with its value for each.
    pub choice: Option<(&'static str, &'static [&'static str])>,
    /// The quantized values for which LiteRT has a kernel.
    pub quantized: &'static [DType],
    /// Those of them on which it is wrong by more than any formula bounds.
    pub unsound: &'static [DType],
    pub output: Output,
    pub ranks: RangeInclusive<usize>,
    /// It works on height and width, which come before the channels.
    pub is_image: bool,
    /// Its other operands are a weight and a bias.
    pub has_weights: bool,
    /// The fields of `Form` that it has.
    pub forms: &'static [&'static str],
    /// The name of its table of options.
    pub table: Option<&'static str>,
    pub links: &'static [Link],
    /// Writes what its links do not.
    pub write: fn(&mut Call) -> Result<(), String>,
    /// Reads what its links do not. It gives nothing for a form that our operator lacks.
    pub read: fn(&Found, &mut Meaning) -> Option<()>,
    pub draw: fn(&mut Choices, &Builtin, &Site) -> Drawn,
    pub litert: litert::Error,
}

/// An operator that has no options, and is drawn as on any other route.
pub const fn builtin<T: Registered>(
    names: &'static [&'static str],
    quantized: &'static [DType],
    output: Output,
) -> Builtin {
    Builtin {
        kind: T::KIND,
        names,
        choice: None,
        quantized,
        unsound: &[],
        output,
        ranks: 0..=5,
        is_image: false,
        has_weights: false,
        forms: &[],
        table: None,
        links: &[],
        write: |_| Ok(()),
        read: |_, _| Some(()),
        draw: as_elsewhere,
        litert: |_| 0.0,
    }
}

/// What our operator draws for floats.
pub fn as_elsewhere(choices: &mut Choices, builtin: &Builtin, site: &Site) -> Drawn {
    let mut x = TensorType::new(site.x.shape.clone(), Element::FLOAT);
    if builtin.is_image && x.rank() == 4 {
        x.shape[1..].rotate_right(1);
    }
    let (op, operands) = (builtin.kind.draw)(choices, &Site { x: &x, ..*site });
    (op.chosen().into(), operands)
}

/// No attributes, or those that choose one of its other names.
pub fn any_name(choices: &mut Choices, builtin: &Builtin) -> Value {
    let alternatives = builtin.name_choices();
    alternatives
        .get(choices.between(0, alternatives.len()))
        .map_or(json!({}), |(_, attribute, value)| json!({*attribute: value}))
}

impl Builtin {
    /// Each name that an attribute chooses, with that attribute and its value.
    pub fn name_choices(&self) -> Vec<(&'static str, &'static str, Value)> {
        let Some((attribute, values)) = self.choice else { return vec![] };
        let value = |text: &str| text.parse::<bool>().map_or(text.into(), Value::from);
        self.names[1..].iter().zip(values).map(|(name, text)| (*name, attribute, value(text))).collect()
    }

    /// Whether it has this field of `Form`.
    pub fn takes(&self, field: &str) -> bool {
        let of_layers = ["fused", "wide_bias", "bare_bias"];
        field == "unspecified" || self.forms.contains(&field) || self.has_weights && of_layers.contains(&field)
    }

    /// How its result on `x` gets its type. It is never `KeptIfSigned`.
    pub fn output(&self, x: &Element) -> Output {
        match self.output {
            Output::Plain => Output::Plain,
            Output::KeptIfSigned if x.dtype == Uint8 => Output::Own,
            Output::KeptIfSigned => Output::Kept,
            output => x.quant.as_ref().map_or(Output::Kept, |_| output),
        }
    }

    pub fn fits(&self, site: &Site) -> bool {
        let has_kernel = site.x.element.qparams().is_some() && self.quantized.contains(&site.x.dtype());
        let x = &TensorType::new(site.x.shape.clone(), Element::FLOAT);
        self.ranks.contains(&site.rank())
            && match self.output {
                Output::AnyType => has_kernel,
                _ => (has_kernel || site.is_float()) && (self.has_weights || (self.kind.fits)(&Site { x, ..*site })),
            }
    }
}
