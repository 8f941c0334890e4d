//! From a minimized bug to its place in TVM: the first pass that is wrong, the lines of Python that are
//! suspect, and a name for the cause that its other findings share.

mod cause;
mod changed;
mod passes;
mod prior;
mod relatives;
mod spectrum;
#[cfg(test)]
mod tests;
mod trace;

use std::fmt;

use serde::{Deserialize, Serialize};

pub use cause::{cause, provisional_cause};
pub use passes::needed_passes;
pub use relatives::{Relatives, plainest};

use crate::case::Verdict;
use crate::error::Result;
use crate::oracle::{Bug, Harness, Symptom};
use crate::runner::{Origin, Stage};
use crate::triage::Fingerprint;

/// Why a line is suspect, the strongest reason first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    #[strum(to_string = "the change touched it")]
    Changed,
    #[strum(to_string = "the error comes from here")]
    Raised,
    #[strum(to_string = "it leads to the error")]
    OnTheStack,
    #[strum(to_string = "no passing graph goes this way")]
    OnlyWhenFailing,
    #[strum(to_string = "it serves the guilty operator, in passing graphs too")]
    OnlyForItsOperators,
    #[strum(to_string = "it runs for other operators too")]
    Ran,
}

/// The most suspect line of one function.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Suspect {
    /// Relative to the `tvm` package.
    pub file: String,
    pub line: u32,
    pub function: String,
    /// The text of the line.
    pub source: String,
    pub reason: Reason,
    /// Its part of the evidence against all suspects, from 0 to 1. It is no probability.
    pub share: f64,
}

impl fmt::Display for Suspect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "tvm/{}:{} in {}", self.file, self.line, self.function)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Location {
    /// Best first. There are none where the evidence points into C++.
    pub suspects: Vec<Suspect>,
    /// The first pass after which the module is wrong, or in which TVM fails.
    pub pass: Option<String>,
}

impl Location {
    /// How far the evidence goes, in a sentence.
    pub fn assurance(&self) -> Option<String> {
        let pass = self.pass.as_ref().map(|pass| format!("{pass} is the first pass that goes wrong."));
        let lines = match self.suspects.first() {
            None if pass.is_some() => "The evidence points into its C++, so no line is named.",
            None => return None,
            Some(first) if first.reason == Reason::Changed => "Of the lines that changed, the case runs these.",
            Some(first) if first.share >= 0.5 && first.reason <= Reason::OnlyWhenFailing => {
                "The first suspect is likely: it has most of the evidence."
            }
            Some(first) if first.reason <= Reason::OnlyWhenFailing => "No suspect has most of the evidence.",
            Some(_) => "These are only leads: passing graphs run the same Python, and the fault may lie in C++.",
        };
        Some(pass.map_or(lines.into(), |pass| format!("{pass} {lines}")))
    }
}

/// Locates a minimized bug that shows in every run. One that every graph shows has no relatives.
pub fn locate(harness: &mut Harness, bug: &Bug, relatives: Option<&Relatives>) -> Result<Location> {
    if bug.verdict() == Verdict::Timeout || bug.is_build_fault() {
        return Ok(Location::default());
    }
    let optional = passes::first_wrong(harness, bug)?;
    let suspects = changed::suspects(harness, bug)?;
    if !suspects.is_empty() {
        return Ok(Location { suspects, pass: optional });
    }
    let dies_in_tvm = matches!(&bug.symptom, Symptom::Crash(crash) if crash.failure.died);
    let has_stack = !dies_in_tvm && matches!(bug.stage(), Some(Stage::Convert | Stage::Compile));
    if !has_stack && (relatives.is_none() || dies_in_tvm && bug.stage() != Some(Stage::Run)) {
        return Ok(Location { pass: optional, ..Location::default() });
    }
    let runs = relatives.map(|all| all.runs(harness, bug)).transpose()?.unwrap_or_default();
    // It goes last, so that what TVM does once in a process is not held against it.
    let Some(mut failing) = trace::of_bug(harness, bug)? else {
        return Ok(Location { pass: optional, suspects: vec![] });
    };
    // A type error is that of whoever wrote the call, not of the pass that came upon it.
    let is_own_error =
        bug.stage() == Some(Stage::Compile) && !matches!(Fingerprint::of(bug), Fingerprint::Anonymous(_));
    let failed = failing.pass.clone().filter(|pass| is_own_error && pass != "InferType");
    let is_native = matches!(&bug.symptom, Symptom::Crash(crash) if crash.failure.origin == Origin::Native);
    let is_in_cpp = is_native && is_own_error && failing.pass == failed && !failing.has_culprit();
    let pass = optional.clone().or(failed);
    if optional.is_some() || is_in_cpp {
        failing.keep_within(pass.as_deref());
    }
    Ok(Location { suspects: spectrum::suspects(bug, &failing, &runs), pass })
}
