use serde::{Deserialize, Serialize};

/// How an element is stored.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    strum::Display,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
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
    Uint4,
    Int4,
    Uint2,
    Int2,
    Float8E4m3fn,
    Float8E4m3fnuz,
    Float8E5m2,
    Float8E5m2fnuz,
}

/// The values of an 8-bit float: evenly spaced from one power of two to the next.
#[derive(Clone, Copy)]
struct Codebook {
    mantissa_bits: i32,
    /// The exponent of the least normal value. Below it the spacing stays the same.
    least_exponent: i32,
    greatest: f64,
}

impl Codebook {
    fn exponent(self, value: f64) -> i32 {
        (value.abs().log2().floor() as i32).max(self.least_exponent)
    }

    fn spacing(self, value: f64) -> f64 {
        2f64.powi(self.exponent(value) - self.mantissa_bits)
    }

    fn byte(self, value: f64) -> u8 {
        let binades = self.exponent(value) - self.least_exponent;
        let magnitude = (binades << self.mantissa_bits) as u8 + (value.abs() / self.spacing(value)) as u8;
        magnitude | u8::from(value < 0.0) << 7
    }
}

impl DType {
    /// NumPy's name for the type, or that of `ml_dtypes`.
    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn from_name(name: &str) -> Option<Self> {
        serde_json::from_value(name.into()).ok()
    }

    /// Whether operators compute in this float type. An 8-bit float only ever stores quantized values.
    pub fn is_float(self) -> bool {
        matches!(self, Self::Float32 | Self::Float16)
    }

    pub fn is_float8(self) -> bool {
        self.codebook().is_some()
    }

    pub fn is_byte(self) -> bool {
        matches!(self, Self::Uint8 | Self::Int8)
    }

    /// Whether NumPy lacks the type, so that a model can neither take nor return it.
    pub fn is_narrow(self) -> bool {
        matches!(self, Self::Uint4 | Self::Int4 | Self::Uint2 | Self::Int2) || self.is_float8()
    }

    fn codebook(self) -> Option<Codebook> {
        let (mantissa_bits, least_exponent, greatest) = match self {
            Self::Float8E4m3fn => (3, -6, 448.0),
            Self::Float8E4m3fnuz => (3, -7, 240.0),
            Self::Float8E5m2 => (2, -14, 57344.0),
            Self::Float8E5m2fnuz => (2, -15, 57344.0),
            _ => return None,
        };
        Some(Codebook { mantissa_bits, least_exponent, greatest })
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
            Self::Uint4 => (0.0, 15.0),
            Self::Int4 => (-8.0, 7.0),
            Self::Uint2 => (0.0, 3.0),
            Self::Int2 => (-2.0, 1.0),
            _ => self.codebook().map(|book| (-book.greatest, book.greatest)).expect("an 8-bit float"),
        }
    }

    /// The greatest relative error of one rounding to this type; zero for a type of quantized values.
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

    /// The value of this type that is nearest to `value`. A tie goes to the even one.
    pub fn nearest(self, value: f64) -> f64 {
        let (min, max) = self.range();
        let value = value.clamp(min, max);
        match self {
            Self::Float32 => (value as f32).into(),
            Self::Float16 => half::f16::from_f64(value).into(),
            _ => {
                let spacing = self.codebook().map_or(1.0, |book| book.spacing(value));
                (value / spacing).round_ties_even() * spacing + 0.0
            }
        }
    }

    /// Appends `values`, which this type can hold, in little-endian order. A narrow one takes a whole byte.
    pub fn write(self, values: impl Iterator<Item = f64>, bytes: &mut Vec<u8>) {
        for value in values {
            match self {
                Self::Float32 => bytes.extend((value as f32).to_le_bytes()),
                Self::Float16 => bytes.extend(half::f16::from_f64(value).to_le_bytes()),
                Self::Uint16 | Self::Int16 => bytes.extend((value as i32 as u16).to_le_bytes()),
                Self::Int32 => bytes.extend((value as i32).to_le_bytes()),
                Self::Int64 => bytes.extend((value as i64).to_le_bytes()),
                Self::Int4 => bytes.push(value as i32 as u8 & 0xF),
                Self::Int2 => bytes.push(value as i32 as u8 & 0x3),
                _ => bytes.push(self.codebook().map_or(value as i32 as u8, |book| book.byte(value))),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::DType::{self, *};

    #[test]
    fn an_8_bit_float_rounds_to_even_and_saturates() {
        let nearest = |dtype: DType| [0.0, 0.3, -1.26, 17.0, 19.0, 1e-3, 500.0].map(|x| dtype.nearest(x));
        assert_eq!(nearest(Float8E4m3fn), [0.0, 0.3125, -1.25, 16.0, 20.0, 0.001953125, 448.0]);
        assert_eq!(nearest(Float8E4m3fnuz), [0.0, 0.3125, -1.25, 16.0, 20.0, 0.0009765625, 240.0]);
        assert_eq!(nearest(Float8E5m2), [0.0, 0.3125, -1.25, 16.0, 20.0, 0.0009765625, 512.0]);
    }

    impl DType {
        /// The value of a narrow type that `write` stores as this byte, if there is a finite one.
        fn of_byte(self, byte: u8) -> Option<f64> {
            let (min, max) = self.range();
            let Some(book) = self.codebook() else {
                return Some((f64::from(byte) - min).rem_euclid(max - min + 1.0) + min);
            };
            let (magnitude, one) = (i32::from(byte & 0x7F), 1 << book.mantissa_bits);
            let binades = (magnitude / one - 1).max(0);
            let value = f64::from(magnitude - binades * one) * book.spacing(0.0) * 2f64.powi(binades);
            // The types with no negative zero have their NaN in its place.
            let is_nan = byte == 0x80 && matches!(self, Self::Float8E4m3fnuz | Self::Float8E5m2fnuz);
            (value <= max && !is_nan).then_some(if byte < 0x80 { value } else { 0.0 - value })
        }
    }

    #[test]
    fn every_value_of_a_narrow_type_survives_its_byte() {
        assert_eq!(
            [42, 186, 1, 126].map(|byte| Float8E4m3fn.of_byte(byte).unwrap()),
            [0.3125, -1.25, 0.001953125, 448.0]
        );
        let counts = [
            (Float8E4m3fn, 254),
            (Float8E4m3fnuz, 255),
            (Float8E5m2, 248),
            (Float8E5m2fnuz, 255),
            (Int4, 256),
            (Uint2, 256),
        ];
        for (dtype, finite) in counts {
            assert_eq!(DType::from_name(dtype.name()), Some(dtype));
            let (values, mut bytes) = ((0..=255).filter_map(|byte| dtype.of_byte(byte)).collect::<Vec<_>>(), vec![]);
            assert_eq!(values.len(), finite, "{dtype}");
            assert!(values.iter().all(|value| dtype.nearest(*value) == *value), "{dtype}");
            dtype.write(values.iter().copied(), &mut bytes);
            assert_eq!(bytes.into_iter().filter_map(|byte| dtype.of_byte(byte)).collect::<Vec<_>>(), values);
        }
    }
}
