//! What sets one use of an operator apart, beyond its attributes and element types.

use strum::Display;

use crate::ir::{TensorType, is_integer};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[strum(serialize_all = "snake_case")]
pub enum Variant {
    /// An operator on images has an operand with one axis besides the batch and the channels, or with three.
    #[strum(serialize = "in_1d")]
    In1d,
    #[strum(serialize = "in_3d")]
    In3d,
    /// A slice has a negative step.
    Backwards,
    Bias,
    Broadcast,
    /// A shape has a 0, for the operand's own size.
    CopiedSize,
    /// Its lower bound is above its upper one.
    CrossedBounds,
    Depthwise,
    /// It computes on integers without a scale.
    Integers,
    LeftBatched,
    LeftVector,
    LeftZeroPoint,
    MixedSigns,
    /// A depthwise convolution has several outputs for each channel.
    Multiplier,
    /// A fully connected layer reads rows of another length than its input's.
    Regrouped,
    /// A reduction names no axis.
    NoAxes,
    /// A number stands for an operand.
    Number,
    /// An operand is converted to another type first.
    Promotion,
    RightBatched,
    RightVector,
    RightZeroPoint,
    RuntimeScale,
    /// Its equal parts leave a smaller last one.
    Uneven,
    /// It has one operand or over two, where two are usual.
    Variadic,
    VectorZeroPoint,
}

impl Variant {
    /// The variants of an operator that takes integers as well as reals.
    pub fn of_numbers(x: &TensorType) -> Vec<Self> {
        holding([(Self::Integers, is_integer(x.dtype()) && !x.is_quantized())])
    }
}

/// The items whose condition holds.
pub fn holding<T, const N: usize>(conditions: [(T, bool); N]) -> Vec<T> {
    conditions.into_iter().filter(|(_, holds)| *holds).map(|(item, _)| item).collect()
}
