//! Tensors in a scratch folder, so that memory holds only those of the step in hand.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::error::{Error, Result};
use crate::ir::{DType, Element, Shape, Tensor, array};

/// A model's tensors by name.
pub type Tensors = BTreeMap<String, Stored>;

/// One array, as `python/model/qf_store.py` writes it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stored {
    file: PathBuf,
    dtype: String,
    pub shape: Shape,
    /// The element type of one of PyTorch's quantized tensors. The file has its quantized values or its reals.
    quant: Option<Value>,
}

fn decode<const N: usize>(bytes: &[u8], read: impl Fn([u8; N]) -> f64) -> Vec<f64> {
    bytes.as_chunks::<N>().0.iter().map(|chunk| read(*chunk)).collect()
}

impl Stored {
    pub fn size(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn is_quantized(&self) -> bool {
        self.quant.is_some()
    }

    fn holds_reals(&self) -> bool {
        self.is_quantized() && self.dtype == "float32"
    }

    /// NumPy's name for the type of the values that `read` gives.
    pub fn dtype(&self) -> &str {
        let quantized = self.quant.as_ref().filter(|_| self.holds_reals()).and_then(|quant| quant["dtype"].as_str());
        quantized.unwrap_or(&self.dtype)
    }

    pub fn is_float(&self) -> bool {
        self.dtype().contains("float")
    }

    /// Whether NumPy lacks its type.
    pub fn is_narrow(&self) -> bool {
        self.dtype == "bfloat16"
            || self.dtype.contains('_')
            || self.dtype.ends_with("int4")
            || self.dtype.ends_with("int2")
    }

    pub fn bytes(&self) -> Result<Vec<u8>> {
        fs::read(&self.file).map_err(Error::io(&self.file))
    }

    pub fn is_like(&self, other: &Self) -> bool {
        self.shape == other.shape && self.dtype() == other.dtype()
    }

    /// Whether the two hold the same bits.
    pub fn equals(&self, other: &Self) -> Result<bool> {
        Ok(self.is_like(other) && self.bytes()? == other.bytes()?)
    }

    /// The element type, if the reference interpreter has it.
    pub fn element(&self) -> Option<Element> {
        match &self.quant {
            Some(quant) => Element::deserialize(quant).ok(),
            None => DType::from_name(&self.dtype).map(Element::plain),
        }
    }

    /// This tensor of TVM's, with the qparams that the framework gives it.
    pub fn with_qparams_of(self, reference: &Self) -> Self {
        Self { quant: reference.quant.clone(), ..self }
    }

    /// The elements: quantized values, if the tensor is quantized. A real that is between two quantized values gives a
    /// fraction.
    pub fn read(&self) -> Result<Tensor> {
        let bytes = &self.bytes()?;
        let mut values = match self.dtype.as_str() {
            "bool" | "uint8" => decode(bytes, |b| u8::from_le_bytes(b).into()),
            "int8" => decode(bytes, |b| i8::from_le_bytes(b).into()),
            "uint16" => decode(bytes, |b| u16::from_le_bytes(b).into()),
            "int16" => decode(bytes, |b| i16::from_le_bytes(b).into()),
            "uint32" => decode(bytes, |b| u32::from_le_bytes(b).into()),
            "int32" => decode(bytes, |b| i32::from_le_bytes(b).into()),
            "uint64" => decode(bytes, |b| u64::from_le_bytes(b) as f64),
            "int64" => decode(bytes, |b| i64::from_le_bytes(b) as f64),
            "float16" => decode(bytes, |b| half::f16::from_le_bytes(b).into()),
            "float64" => decode(bytes, f64::from_le_bytes),
            // A type that NumPy lacks is stored as this one too.
            _ => decode(bytes, |b| f32::from_le_bytes(b).into()),
        };
        if values.len() != self.size() {
            return Err(Error::Worker(format!("it stored an unreadable {} {:?}", self.dtype, self.shape)));
        }
        if let Some(quant) = self.element().and_then(|element| element.quant).filter(|_| self.holds_reals()) {
            for (value, qparams) in values.iter_mut().zip(quant.each(&self.shape)) {
                *value = qparams.quantize(*value);
            }
        }
        Ok(array(&self.shape, values))
    }

    /// The numbers that the elements stand for.
    pub fn reals(&self) -> Result<Tensor> {
        let mut values = self.read()?;
        if let Some(quant) = self.element().and_then(|element| element.quant) {
            values.iter_mut().zip(quant.each(&self.shape)).for_each(|(value, qparams)| *value = qparams.real(*value));
        }
        Ok(values)
    }

    /// The array as an opaque node holds it, with each bit of its longest integers.
    pub fn literal(&self) -> Result<Value> {
        let number = |x: &f64| match *x {
            x if !x.is_finite() => json!({"float": x.to_string().to_lowercase()}),
            x if self.dtype == "float64" => json!(x),
            // Going through text keeps the shortest form of an `f32`.
            x if self.dtype.contains("float") => json!((x as f32).to_string().parse().unwrap_or(x)),
            x => json!(x as i64),
        };
        let bytes = self.bytes()?;
        let words = bytes.as_chunks().0.iter().copied();
        let values: Vec<Value> = match self.dtype.as_str() {
            "int64" => words.map(|word| i64::from_le_bytes(word).into()).collect(),
            "uint64" => words.map(|word| u64::from_le_bytes(word).into()).collect(),
            _ => self.read()?.iter().map(number).collect(),
        };
        Ok(json!({"array": values, "dtype": self.dtype, "shape": self.shape}))
    }

    /// Whether each element is a value of the tensor's type, as a dequantized one need not be.
    pub fn is_representable(&self) -> Result<bool> {
        let Some(element) = self.element().filter(|_| self.holds_reals()) else { return Ok(true) };
        Ok(self.read()?.iter().all(|q| element.dtype.nearest(*q) == *q))
    }
}
