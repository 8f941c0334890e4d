//! What sets one use of an operator apart, beyond its attributes and element types.

use std::fmt;

use serde::Serialize;

use super::promotion::is_integer;
use crate::tensor::TensorType;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Usage {
    /// An operator on images has an operand with one axis besides the batch and the channels, or with three.
    #[serde(rename = "in_1d")]
    In1d,
    #[serde(rename = "in_3d")]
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
    /// It computes on integers without a grid.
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

impl Usage {
    /// The first version of ids that counts it.
    pub fn since(self) -> u32 {
        use Usage::*;
        match self {
            In1d | In3d => 2,
            Bias | Broadcast | Depthwise | LeftBatched | LeftVector | LeftZeroPoint => 1,
            MixedSigns | RightBatched | RightVector | RightZeroPoint | RuntimeScale | VectorZeroPoint => 1,
            Multiplier | Regrouped => 2,
            Backwards | CopiedSize | CrossedBounds | Integers | NoAxes | Number | Promotion | Uneven | Variadic => 2,
        }
    }

    /// The usages of an operator that takes integers as well as reals.
    pub fn of_numbers(x: &TensorType) -> Vec<Self> {
        holding([(Self::Integers, is_integer(x.dtype()) && !x.is_quantized())])
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The items whose condition holds.
pub fn holding<T, const N: usize>(conditions: [(T, bool); N]) -> Vec<T> {
    conditions.into_iter().filter(|(_, holds)| *holds).map(|(item, _)| item).collect()
}
