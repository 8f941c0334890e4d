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

/// The float type whose rounding errors a tensor has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    Float32,
    Float16,
    Bfloat16,
}

impl Precision {
    /// That of the type that NumPy so names; none for integers.
    pub fn of(dtype: &str) -> Option<Self> {
        match dtype {
            "float16" => Some(Self::Float16),
            "bfloat16" => Some(Self::Bfloat16),
            _ => dtype.starts_with("float").then_some(Self::Float32),
        }
    }

    pub fn roundoff(self) -> f64 {
        match self {
            Self::Float32 => DType::Float32.roundoff(),
            Self::Float16 => DType::Float16.roundoff(),
            Self::Bfloat16 => 1.0 / 256.0,
        }
    }

    pub fn underflow(self) -> f64 {
        if self == Self::Float16 { DType::Float16 } else { DType::Float32 }.underflow()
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
pub fn agreement(float: Option<Precision>, value: f64, typical: f64) -> f64 {
    let roundings = if float == Some(Precision::Float32) { 1024.0 } else { 2.0 };
    float.map_or(0.0, |float| roundings * float.roundoff() * value.abs().max(typical))
}

/// Whether TVM's element agrees with the framework's, among values of a `typical` size.
pub fn agrees(float: Option<Precision>, actual: f64, expected: f64, typical: f64) -> bool {
    let (gap, bound) = ((actual - expected).abs(), agreement(float, expected, typical));
    actual == expected || (gap.is_finite() && gap <= bound) || (actual.is_nan() && expected.is_nan())
}
