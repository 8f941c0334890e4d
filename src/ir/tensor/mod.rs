//! Tensors: their element types, their stored data, and intervals of legal values.
//!
//! Every element is held as an `f64`, which is exact for all supported types. A quantized tensor
//! holds its integer values.

mod data;
mod dtype;
mod element;
mod interval;

pub use data::{Data, Seeded};
pub use dtype::DType;
pub use element::{Element, QParams, Quant, Scale, TensorType};
pub use interval::Interval;

pub type Shape = Vec<usize>;
pub type Tensor = ndarray::ArrayD<f64>;
pub type Intervals = ndarray::ArrayD<Interval>;

/// Builds an array from elements in row-major order.
pub fn array<T>(shape: &[usize], elements: impl IntoIterator<Item = T>) -> ndarray::ArrayD<T> {
    ndarray::ArrayD::from_shape_vec(shape, elements.into_iter().collect())
        .expect("shape inference fixes the number of elements")
}

/// The index of the element at row-major `offset`.
pub fn unravel(mut offset: usize, shape: &[usize]) -> Vec<usize> {
    let mut index = vec![0; shape.len()];
    for (position, size) in index.iter_mut().zip(shape).rev() {
        *position = offset % size;
        offset /= size;
    }
    index
}

/// The shape to which NumPy's rules broadcast two shapes.
pub fn broadcast(a: &[usize], b: &[usize]) -> Option<Shape> {
    let size = |shape: &[usize], back| shape.len().checked_sub(back).map_or(1, |i| shape[i]);
    (1..=a.len().max(b.len()))
        .rev()
        .map(|back| match (size(a, back), size(b, back)) {
            (1, n) | (n, 1) => Some(n),
            (m, n) => (m == n).then_some(n),
        })
        .collect()
}

/// The shortest text that reads back as the same integer or `float32`.
pub fn number(value: f64) -> String {
    if value.fract() == 0.0 && value.abs() < 1e15 { format!("{}", value as i64) } else { format!("{:?}", value as f32) }
}
