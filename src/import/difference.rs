//! How far one of TVM's tensors is from the framework's.

use serde::Serialize;

use crate::error::Result;
use crate::judge::{agreement, typical};
use crate::model::Stored;
use crate::tensor::{DType, Tensor, number, unravel};

/// What two elements may differ by.
#[derive(Clone, Copy)]
pub enum Tolerance {
    /// Within this, two tensors agree.
    Agreement,
    /// For an operator that has no legal intervals: approximations of functions differ between
    /// libraries, by far less than one step of an 8-bit grid. Integers may be `steps` apart, and a
    /// float may be what is left of `terms` of this size.
    Unknown { steps: f64, terms: f64 },
}

/// The largest magnitude among the finite elements.
pub fn magnitude(tensor: &Tensor) -> f64 {
    tensor.fold(0.0, |largest, x| if x.is_finite() { x.abs().max(largest) } else { largest })
}

impl Tolerance {
    /// The bound for each value of the `expected` tensor.
    fn bound(self, stored: &Stored, expected: &Tensor) -> impl Fn(f64) -> f64 + use<> {
        let dtype = if stored.dtype() == "float16" { DType::Float16 } else { DType::Float32 };
        let (is_float, size) = (
            stored.is_float(),
            match self {
                Self::Agreement => typical(expected.iter().copied()),
                Self::Unknown { terms, .. } => magnitude(expected).max(terms),
            },
        );
        move |value| match self {
            Self::Agreement if is_float => agreement(dtype, value, size),
            Self::Agreement => 0.0,
            Self::Unknown { .. } if is_float => {
                (if dtype == DType::Float16 { 8.0 } else { 2048.0 }) * dtype.roundoff() * size
            }
            Self::Unknown { steps, .. } => steps,
        }
    }
}

/// One element of both tensors.
#[derive(Clone, Debug, Serialize)]
pub struct Place {
    pub index: Vec<usize>,
    pub tvm: f64,
    pub framework: f64,
}

impl Place {
    pub fn describe(&self, tensor: &str, framework: &str) -> String {
        let (tvm, theirs) = (number(self.tvm), number(self.framework));
        format!("{tensor}{:?} is {tvm} in TVM and {theirs} in {framework}", self.index)
    }
}

/// Distances are in steps if `in_steps`, and otherwise in the tensor's own values.
#[derive(Clone, Debug, Serialize)]
pub struct Difference {
    pub in_steps: bool,
    pub largest: f64,
    /// The share of elements that differ.
    pub share: f64,
    /// The mean of TVM's elements less the framework's.
    pub bias: f64,
    /// The first element that differs.
    pub first: Option<Place>,
}

impl Difference {
    /// Compares two tensors of one size, element by element in row-major order.
    pub fn between(tvm: &Stored, framework: &Stored, tolerance: Tolerance) -> Result<Option<Self>> {
        if tvm.size() != framework.size() {
            return Ok(None);
        }
        let (actual, expected) = (tvm.read()?, framework.read()?);
        let (bound, count) = (tolerance.bound(framework, &expected), tvm.size() as f64);
        let mut difference = Self { in_steps: !framework.is_float(), largest: 0.0, share: 0.0, bias: 0.0, first: None };
        let mut differing = 0.0;
        for (offset, (&tvm, &theirs)) in actual.iter().zip(&expected).enumerate() {
            let gap = tvm - theirs;
            if tvm == theirs || (gap.is_finite() && gap.abs() <= bound(theirs)) || (tvm.is_nan() && theirs.is_nan()) {
                continue;
            }
            differing += 1.0;
            difference.share = differing / count;
            difference.largest = difference.largest.max(if gap.is_nan() { f64::INFINITY } else { gap.abs() });
            difference.bias += gap / count;
            let place = || Place { index: unravel(offset, &framework.shape), tvm, framework: theirs };
            difference.first.get_or_insert_with(place);
        }
        Ok(Some(difference))
    }
}

/// Whether two tensors have one shape and type, equal integers, and floats within float error.
pub fn agree(tvm: &Stored, framework: &Stored) -> Result<bool> {
    Ok(tvm.is_like(framework)
        && Difference::between(tvm, framework, Tolerance::Agreement)?.is_some_and(|gap| gap.first.is_none()))
}
