use std::fmt;

use serde::{Deserialize, Serialize};

/// How an element is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DType {
    Float32,
    Float16,
    Uint8,
    Int8,
    Uint16,
    Int16,
    Int32,
    Int64,
    Bool,
}

impl DType {
    pub const ALL: [Self; 9] = {
        use DType::*;
        [Float32, Float16, Uint8, Int8, Uint16, Int16, Int32, Int64, Bool]
    };

    /// NumPy's name for the type.
    pub fn name(self) -> &'static str {
        match self {
            Self::Float32 => "float32",
            Self::Float16 => "float16",
            Self::Uint8 => "uint8",
            Self::Int8 => "int8",
            Self::Uint16 => "uint16",
            Self::Int16 => "int16",
            Self::Int32 => "int32",
            Self::Int64 => "int64",
            Self::Bool => "bool",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|dtype| dtype.name() == name)
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::Float32 | Self::Float16)
    }

    pub fn is_byte(self) -> bool {
        matches!(self, Self::Uint8 | Self::Int8)
    }

    /// The least and greatest finite values. Those of `int64` end where an `f64` stops being exact.
    pub fn range(self) -> (f64, f64) {
        match self {
            Self::Float32 => (f32::MIN.into(), f32::MAX.into()),
            Self::Float16 => (-65504.0, 65504.0),
            Self::Uint8 => (0.0, 255.0),
            Self::Int8 => (-128.0, 127.0),
            Self::Uint16 => (0.0, 65535.0),
            Self::Int16 => (-32768.0, 32767.0),
            Self::Int32 => (i32::MIN.into(), i32::MAX.into()),
            Self::Int64 => (-((1u64 << 53) as f64), (1u64 << 53) as f64),
            Self::Bool => (0.0, 1.0),
        }
    }

    /// The greatest relative error of one rounding to this type; zero for an integer type.
    pub const fn roundoff(self) -> f64 {
        match self {
            Self::Float32 => 1.0 / (1 << 24) as f64,
            Self::Float16 => 1.0 / (1 << 11) as f64,
            _ => 0.0,
        }
    }

    /// The absolute error of a result too small for `roundoff` to bound: `float32` kernels may
    /// flush subnormals to zero, and `float16` ones round to a subnormal.
    pub fn underflow(self) -> f64 {
        match self {
            Self::Float32 => f32::MIN_POSITIVE.into(),
            Self::Float16 => half::f16::MIN_POSITIVE_SUBNORMAL.into(),
            _ => 0.0,
        }
    }

    /// The value of this type that is nearest to `value`.
    pub fn nearest(self, value: f64) -> f64 {
        let (min, max) = self.range();
        let value = value.clamp(min, max);
        match self {
            Self::Float32 => (value as f32).into(),
            Self::Float16 => half::f16::from_f64(value).into(),
            _ => value.round_ties_even() + 0.0,
        }
    }

    /// Appends `values`, which this type can hold, in little-endian order.
    pub fn write(self, values: impl Iterator<Item = f64>, bytes: &mut Vec<u8>) {
        for value in values {
            match self {
                Self::Float32 => bytes.extend((value as f32).to_le_bytes()),
                Self::Float16 => bytes.extend(half::f16::from_f64(value).to_le_bytes()),
                Self::Uint8 | Self::Int8 | Self::Bool => bytes.push(value as i32 as u8),
                Self::Uint16 | Self::Int16 => bytes.extend((value as i32 as u16).to_le_bytes()),
                Self::Int32 => bytes.extend((value as i32).to_le_bytes()),
                Self::Int64 => bytes.extend((value as i64).to_le_bytes()),
            }
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
