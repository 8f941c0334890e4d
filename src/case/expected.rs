use serde::{Deserialize, Serialize};

use super::{Case, Verdict};

/// What a stored case gave when it was recorded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Expected {
    pub verdict: Verdict,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// The version of the rules that made the id; without one, the first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub identity: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    /// What a campaign compares to recognize the bug without running this case.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub symptom: Option<String>,
    /// What the findings of one cause share.
    #[serde(default, skip_serializing_if = "Option::is_none")]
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_seen_s: Option<f64>,
    /// The version of TVM.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tvm: Option<String>,
}

impl Expected {
    pub fn identity(&self) -> u32 {
        self.identity.unwrap_or(1)
    }

    /// The first version of the case format that has all its fields.
    fn format(&self) -> u32 {
        if self.identity.is_some() || self.cause.is_some() || self.flaky || self.general { 2 } else { 1 }
    }
}

impl Case {
    /// The case with this record, in a version of the format that can hold it.
    pub(crate) fn recording(self, expected: Expected) -> Self {
        Self { version: self.version.max(expected.format()), expected: Some(expected), ..self }
    }
}
