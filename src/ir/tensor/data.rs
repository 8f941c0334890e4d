//! The stored contents of a constant or an input.

use std::fmt;
use std::sync::Arc;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Tensor, TensorType, array};

/// The `index`-th number of the SplitMix64 stream of `seed`, in `[0, 1)`.
///
/// Stored cases depend on this stream, and `python/prelude/arrays.py` repeats it.
pub fn splitmix(seed: u64, index: u64) -> f64 {
    let mut z = seed.wrapping_add((index + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15));
    z = (z ^ (z >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    z = (z ^ (z >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    ((z ^ (z >> 31)) >> 11) as f64 / (1u64 << 53) as f64
}

#[derive(Clone, Debug, PartialEq)]
pub enum Data {
    /// Every element, in row-major order.
    Values(Arc<[f64]>),
    Seeded(Seeded),
}

/// Elements drawn evenly from `low` to `high`, then rounded to the tensor's type.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Seeded {
    pub seed: u32,
    pub low: f64,
    pub high: f64,
}

impl Data {
    pub fn of(tensor: &Tensor) -> Self {
        Self::Values(tensor.iter().copied().collect())
    }

    /// The elements, which must have passed `check`.
    pub fn tensor(&self, ty: &TensorType) -> Tensor {
        let nearest = |value| ty.dtype().nearest(value);
        match *self {
            Self::Values(ref values) => array(&ty.shape, values.iter().copied().map(nearest)),
            Self::Seeded(Seeded { seed, low, high }) => {
                let draw = |i| nearest(low + (high - low) * splitmix(seed.into(), i as u64));
                array(&ty.shape, (0..ty.size()).map(draw))
            }
        }
    }

    /// Checks that the data fills a tensor of type `ty` and that the type can hold it.
    pub fn check(&self, ty: &TensorType) -> Result<(), String> {
        let values: &[f64] = match self {
            Self::Values(values) if values.len() != ty.size() => {
                let (given, needed) = (values.len(), ty.size());
                return Err(format!("{given} values given, but {:?} has {needed}", ty.shape));
            }
            Self::Values(values) => values,
            Self::Seeded(seeded) => &[seeded.low, seeded.high],
        };
        let (min, max) = ty.dtype().range();
        let fits = |v: f64| (min..=max).contains(&v) && (ty.dtype().is_float() || ty.dtype().nearest(v) == v);
        match values.iter().find(|value| !fits(**value)) {
            Some(value) => Err(format!("{} cannot hold {value}", ty.dtype())),
            None => Ok(()),
        }
    }
}

impl Serialize for Data {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        #[serde(untagged)]
        enum Shortest {
            Integer(i64),
            Float(f32),
            Large(f64),
        }
        let shortest = |&value: &f64| match value.fract() == 0.0 {
            true if value.abs() < 1e15 => Shortest::Integer(value as i64),
            true => Shortest::Large(value),
            false => Shortest::Float(value as f32),
        };
        match self {
            Self::Values(values) => serializer.collect_seq(values.iter().map(shortest)),
            Self::Seeded(seeded) => seeded.serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Data {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either;
        impl<'de> Visitor<'de> for Either {
            type Value = Data;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a flat list of numbers, or an object with seed, low and high")
            }

            fn visit_seq<A: SeqAccess<'de>>(self, seq: A) -> Result<Data, A::Error> {
                let values = Vec::<f64>::deserialize(SeqAccessDeserializer::new(seq))?;
                let narrow = |v: f64| if v.fract() == 0.0 { v } else { f64::from(v as f32) };
                Ok(Data::Values(values.into_iter().map(narrow).collect()))
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Data, A::Error> {
                Seeded::deserialize(MapAccessDeserializer::new(map)).map(Data::Seeded)
            }
        }
        deserializer.deserialize_any(Either)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_stream_is_splitmix64() {
        let first = 0xE220_A839_7B1D_CDAF_u64;
        assert_eq!(super::splitmix(0, 0), (first >> 11) as f64 / (1u64 << 53) as f64);
    }
}
