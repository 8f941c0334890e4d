//! What is ruled on one step, and the verdict that the rulings on all of them give.

use serde::Serialize;

use crate::case::Verdict;
use crate::ir::DType;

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

/// The median of the different finite magnitudes. A mask is one of them, however much it covers.
pub fn typical(values: impl IntoIterator<Item = f64>) -> f64 {
    const MOST_SORTED: usize = 4096;
    let all: Vec<f64> = values.into_iter().map(f64::abs).filter(|size| size.is_normal()).collect();
    // An odd stride does not fall in with the rows of a tensor, whose lengths are mostly even.
    let mut sizes: Vec<f64> = all.iter().copied().step_by((all.len() / MOST_SORTED) | 1).collect();
    sizes.sort_unstable_by(f64::total_cmp);
    sizes.dedup();
    sizes.get(sizes.len().saturating_sub(1) / 2).copied().unwrap_or(0.0)
}

/// How far a float may be from the framework's `value` and still agree with it, among floats of a
/// `typical` size. Long sums in two orders stay inside this, and one flipped quantized value does not. It tells
/// `match` from `rounding`, and never makes a result legal.
pub fn agreement(dtype: DType, value: f64, typical: f64) -> f64 {
    let roundings = if dtype == DType::Float16 { 2.0 } else { 1024.0 };
    roundings * dtype.roundoff() * value.abs().max(typical)
}

/// Whether TVM's element agrees with the framework's, among values of a `typical` size.
pub fn agrees(float: Option<DType>, actual: f64, expected: f64, typical: f64) -> bool {
    let (gap, bound) = ((actual - expected).abs(), float.map_or(0.0, |dtype| agreement(dtype, expected, typical)));
    actual == expected || (gap.is_finite() && gap <= bound) || (actual.is_nan() && expected.is_nan())
}
