//! How far one of TVM's tensors is from the framework's.

use serde::Serialize;

use crate::error::Result;
use crate::model::Stored;
use crate::tensor::{DType, Tensor, number, unravel};

/// What two floats may differ by, as a share of their tensor's largest magnitude.
#[derive(Clone, Copy)]
pub struct Tolerance {
    /// In roundings of `float32` and of `float16`.
    roundings: [f64; 2],
    /// For integers, in steps.
    steps: f64,
    /// A magnitude to go by if the tensor's own is smaller.
    magnitude: f64,
}

/// The largest magnitude among the finite elements.
pub fn magnitude(tensor: &Tensor) -> f64 {
    tensor.fold(0.0, |largest, x| if x.is_finite() { x.abs().max(largest) } else { largest })
}

impl Tolerance {
    /// Within this, two tensors agree. Sums of a few thousand terms in two orders stay inside it.
    /// It tells `match` from `rounding`, and never makes a result legal.
    pub const AGREEMENT: Self = Self { roundings: [128.0, 2.0], steps: 0.0, magnitude: 0.0 };

    /// For an operator that has no legal intervals: approximations of functions differ between
    /// libraries, by far less than one step of an 8-bit grid.
    pub fn unknown(steps: f64, magnitude: f64) -> Self {
        Self { roundings: [2048.0, 8.0], steps, magnitude }
    }

    fn bound(self, dtype: &str, expected: &Tensor) -> f64 {
        let relative = match dtype {
            "float32" | "float64" => self.roundings[0] * DType::Float32.roundoff(),
            "float16" => self.roundings[1] * DType::Float16.roundoff(),
            _ => return self.steps,
        };
        relative * magnitude(expected).max(self.magnitude)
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
        let (bound, count) = (tolerance.bound(framework.dtype(), &expected), tvm.size() as f64);
        let mut difference = Self { in_steps: !framework.is_float(), largest: 0.0, share: 0.0, bias: 0.0, first: None };
        let mut differing = 0.0;
        for (offset, (&tvm, &theirs)) in actual.iter().zip(&expected).enumerate() {
            let gap = tvm - theirs;
            if tvm == theirs || gap.abs() <= bound || (tvm.is_nan() && theirs.is_nan()) {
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
        && Difference::between(tvm, framework, Tolerance::AGREEMENT)?.is_some_and(|gap| gap.first.is_none()))
}
