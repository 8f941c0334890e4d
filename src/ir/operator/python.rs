//! Python literals and statements.

use base64::Engine;
use itertools::Itertools;

use crate::ir::{DType, Data, Quant, TensorType, number};

/// Longer tensors are written as base64, which Python parses far faster than a list.
const LONGEST_LIST: usize = 4096;

pub fn float(value: f64) -> String {
    format!("{:?}", value as f32)
}

pub fn boolean(value: bool) -> &'static str {
    if value { "True" } else { "False" }
}

/// A NumPy array with this data.
pub fn array(data: &Data, ty: &TensorType) -> String {
    let (dtype, shape) = (ty.dtype(), &ty.shape);
    match data {
        Data::Seeded(seeded) => {
            let (seed, low, high) = (seeded.seed, seeded.low, seeded.high);
            format!("seeded({seed}, {low:?}, {high:?}, {shape:?}, \"{dtype}\")")
        }
        Data::Values(values) if values.len() > LONGEST_LIST => {
            let mut bytes = vec![];
            dtype.write(values.iter().copied(), &mut bytes);
            let text = base64::engine::general_purpose::STANDARD.encode(bytes);
            format!("unpack(\"{text}\", {shape:?}, \"{dtype}\")")
        }
        Data::Values(values) => literal(values, shape, dtype),
    }
}

pub fn literal(values: &[f64], shape: &[usize], dtype: DType) -> String {
    format!("np.array({}, \"{dtype}\")", nested(values, shape, &number))
}

/// Nested lists of `values`, each written by `write`.
pub fn nested<T: Copy>(values: &[T], shape: &[usize], write: &impl Fn(T) -> String) -> String {
    match shape {
        [] => write(values[0]),
        [0, ..] => "[]".into(),
        [rows, rest @ ..] => {
            let rows = values.chunks(values.len() / rows);
            format!("[{}]", rows.map(|row| nested(row, rest, write)).join(", "))
        }
    }
}

/// The scale and the zero point: two numbers, or two lists if they are per axis.
pub fn parameters(quant: &Quant) -> (String, String) {
    let shape: Vec<usize> = quant.axis.map(|_| quant.params.len()).into_iter().collect();
    (
        nested(&quant.params, &shape, &|qparams| float(qparams.scale.get())),
        nested(&quant.params, &shape, &|qparams| qparams.zero_point.to_string()),
    )
}

/// A tensor's name, type and shape, as a Python tuple.
pub fn spec(name: &str, ty: &TensorType) -> String {
    format!("({name:?}, \"{}\", {:?})", ty.dtype(), ty.shape)
}

/// A Python statement with its indented body.
pub fn block(head: &str, body: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let indent = |line: &str| if line.is_empty() { String::new() } else { format!("    {line}") };
    let body = body.into_iter().map(|part| part.as_ref().lines().map(indent).join("\n"));
    [head.to_string()].into_iter().chain(body).join("\n")
}

pub fn function(node_types: &str, body: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    block(&format!("def {node_types}:"), body)
}
