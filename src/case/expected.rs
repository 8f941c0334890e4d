use serde::{Deserialize, Serialize};

use super::Verdict;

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
    /// The campaign ended before it could reduce the case.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unreduced: bool,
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
}
