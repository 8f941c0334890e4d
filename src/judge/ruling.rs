//! What is ruled on one step, and the verdict that the rulings on all of them give.

use serde::Serialize;

use crate::case::Verdict;
use crate::tensor::DType;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ruling {
    Legal,
    Guilty,
    /// The framework's own result is illegal, so nothing confirms what is said of TVM's.
    ReferenceFault,
    /// TVM differs from the framework where nothing says which is right.
    Undecided,
}

impl Ruling {
    /// TVM is not blamed for a step that the framework gets wrong too.
    pub fn of(tvm_is_legal: bool, framework_is_legal: bool) -> Self {
        match (tvm_is_legal, framework_is_legal) {
            (_, false) => Self::ReferenceFault,
            (true, true) => Self::Legal,
            (false, true) => Self::Guilty,
        }
    }

    /// The verdict on a run with these steps. One guilty step is enough, whatever later ones make of it.
    pub fn verdict(rulings: &[Self], outputs_differ: bool) -> Verdict {
        if rulings.contains(&Self::Guilty) {
            Verdict::WrongResult
        } else if outputs_differ && rulings.contains(&Self::Undecided) {
            Verdict::Undecided
        } else if rulings.contains(&Self::ReferenceFault) {
            Verdict::ReferenceFault
        } else if outputs_differ {
            Verdict::Rounding
        } else {
            Verdict::Match
        }
    }
}

/// The median magnitude of the finite values that are not zero. Unlike the largest, a mask cannot set it.
pub fn typical(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut sizes: Vec<f64> = values.into_iter().map(f64::abs).filter(|size| size.is_normal()).collect();
    let middle = sizes.len().saturating_sub(1) / 2;
    if sizes.is_empty() { 0.0 } else { *sizes.select_nth_unstable_by(middle, f64::total_cmp).1 }
}

/// How far a float may be from the framework's `value` and still agree with it, among floats of a
/// `typical` size. Long sums in two orders stay inside this, and one flipped code does not. It tells
/// `match` from `rounding`, and never makes a result legal.
pub fn agreement(dtype: DType, value: f64, typical: f64) -> f64 {
    let roundings = if dtype == DType::Float16 { 2.0 } else { 1024.0 };
    roundings * dtype.roundoff() * value.abs().max(typical)
}
