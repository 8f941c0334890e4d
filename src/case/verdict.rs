use serde::{Deserialize, Serialize};
use strum::{Display, VariantArray};

/// What a run of a case showed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, Display, VariantArray)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum Verdict {
    /// TVM agrees with the framework: quantized values exactly, and floats within float error.
    Match,
    /// TVM differs from the framework, within what is legal.
    Rounding,
    /// TVM gave an illegal value, shape, type or number of outputs.
    WrongResult,
    /// TVM raised an error or died of a signal.
    Crash,
    /// TVM ran past the time limit.
    Timeout,
    /// TVM says that it does not support the case.
    Unsupported,
    /// The framework rejected the case or gave an illegal result, so TVM was not judged.
    ReferenceFault,
    /// None of the others could be shown.
    Undecided,
}

impl Verdict {
    /// Whether TVM was judged and found right.
    pub(crate) fn is_correct(self) -> bool {
        matches!(self, Self::Match | Self::Rounding)
    }

    /// Whether TVM was found right or wrong.
    pub(crate) fn is_judged(self) -> bool {
        self.is_correct() || self.is_bug()
    }

    /// Whether this is a bug in TVM.
    pub fn is_bug(self) -> bool {
        matches!(self, Self::WrongResult | Self::Crash | Self::Timeout)
    }
}
