use serde::{Deserialize, Serialize};

use super::{Case, Verdict};

/// What a stored case gave when it was recorded.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Expected {
    pub verdict: Verdict,
    pub id: Option<String>,
    /// The version of the rules that made the id; without one, the first.
    pub identity: Option<u32>,
    pub title: Option<String>,
    /// The kind of wrong result, or a digest of the error with its frames.
    pub symptom: Option<String>,
    /// How the bug shows, in words that name no place in TVM.
    pub signature: Option<String>,
    pub blamed_op: Option<String>,
    /// The id of the finding of which this is another form.
    pub duplicate_of: Option<String>,
    /// The crash comes from how the toolchain was built.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub build_fault: bool,
    /// What the findings of one cause share.
    pub cause: Option<String>,
    /// The campaign ended before it could reduce the case.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unreduced: bool,
    /// The bug does not show in every run.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub flaky: bool,
    /// The bug needs no operator in particular.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub general: bool,
    pub first_seen_s: Option<f64>,
    /// The version of TVM.
    pub tvm: Option<String>,
}

impl Expected {
    /// The record of a case that shows no bug.
    pub fn new(verdict: Verdict) -> Self {
        serde_json::from_value(serde_json::json!({"verdict": verdict})).expect("all else has a default")
    }

    /// The first version of the case format that has all its fields.
    fn format(&self) -> u32 {
        if self.signature.is_some() || self.blamed_op.is_some() || self.duplicate_of.is_some() || self.build_fault {
            3
        } else if self.identity.is_some() || self.cause.is_some() || self.flaky || self.general {
            2
        } else {
            1
        }
    }
}

impl Case {
    /// The case with this record, in a version of the format that can hold it.
    pub(crate) fn recording(self, expected: Expected) -> Self {
        Self { version: self.version.max(expected.format()), expected: Some(expected), ..self }
    }
}
