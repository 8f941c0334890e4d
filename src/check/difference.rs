//! How far one of TVM's tensors is from the framework's.

use serde::Serialize;

use super::drift::Power;
use crate::error::Result;
use crate::frontend::Stored;
use crate::ir::{number, unravel};
use crate::oracle::{Precision, agrees, typical};

/// One element of both tensors.
#[derive(Clone, Debug, Serialize)]
pub struct ElementPair {
    pub index: Vec<usize>,
    pub tvm: f64,
    pub framework: f64,
}

impl ElementPair {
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
    /// The ratio of the framework's values to the differences, in decibels.
    pub sqnr_db: f64,
    /// The first element that differs.
    pub first: Option<ElementPair>,
}

impl Difference {
    /// Compares two tensors of one size, element by element in row-major order.
    pub fn between(tvm: &Stored, framework: &Stored) -> Result<Option<Self>> {
        if tvm.size() != framework.size() {
            return Ok(None);
        }
        let (actual, expected) = (tvm.read()?, framework.read()?);
        let (size, count) = (typical(expected.iter().copied()), tvm.size() as f64);
        let float = Precision::of(framework.dtype());
        let sqnr_db = match framework.is_quantized() {
            true => Power::of(&tvm.reals()?, &framework.reals()?).sqnr_db(),
            false => Power::of(&actual, &expected).sqnr_db(),
        };
        let mut difference =
            Self { in_steps: float.is_none(), largest: 0.0, share: 0.0, bias: 0.0, sqnr_db, first: None };
        let mut differing = 0.0;
        for (offset, (&tvm, &theirs)) in actual.iter().zip(&expected).enumerate() {
            let gap = tvm - theirs;
            if agrees(float, tvm, theirs, size) {
                continue;
            }
            differing += 1.0;
            difference.share = differing / count;
            difference.largest = difference.largest.max(if gap.is_nan() { f64::INFINITY } else { gap.abs() });
            difference.bias += gap / count;
            let place = || ElementPair { index: unravel(offset, &framework.shape), tvm, framework: theirs };
            difference.first.get_or_insert_with(place);
        }
        Ok(Some(difference))
    }
}

/// Whether two tensors have one shape and type, equal integers, and floats within float error.
pub fn agree(tvm: &Stored, framework: &Stored) -> Result<bool> {
    Ok(tvm.is_like(framework) && Difference::between(tvm, framework)?.is_some_and(|gap| gap.first.is_none()))
}
