//! From a minimized bug to its place in TVM: the first pass that is wrong, the lines of Python that are
//! suspect, and a name for the cause that its other findings share.

mod cause;
mod changed;
mod comparison;
mod passes;
mod relatives;
mod rules;
#[cfg(test)]
mod tests;
mod trace;

use std::fmt;

use serde::{Deserialize, Serialize};

pub use cause::{cause, provisional_cause};
pub use passes::needed_passes;
pub use relatives::{Relatives, plainest};

use self::comparison::Comparison;
use self::trace::{Until, trace};
use crate::case::Verdict;
use crate::error::Result;
use crate::oracle::{Bug, Harness, Symptom};
use crate::runner::Stage;
use crate::triage::Fingerprint;

/// Why a line is suspect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    #[strum(to_string = "the change touched it")]
    Changed,
    #[strum(to_string = "the error comes from here")]
    Raised,
    #[strum(to_string = "it leads to the error")]
    OnTheStack,
    #[strum(to_string = "Relax rejects the call that it emits")]
    Rejected,
    #[strum(to_string = "the type or shape first goes wrong here")]
    Mistyped,
    #[strum(to_string = "the ignored attribute should take effect here")]
    Ignores,
    #[strum(to_string = "it rounds")]
    Rounds,
    #[strum(to_string = "passing graphs avoid this way")]
    OnlyWhenFailing,
    #[strum(to_string = "it computes an operand")]
    Feeds,
    #[strum(to_string = "it serves the guilty operator, in passing graphs too")]
    OnlyForItsOperators,
    #[strum(to_string = "it runs for other operators too")]
    Ran,
}

impl Reason {
    /// Whether the evidence is about one line, and not only about its function.
    pub fn names_a_line(self) -> bool {
        !matches!(self, Self::OnlyForItsOperators | Self::Ran)
    }

    /// How often a first suspect with this reason was within three lines of the fix, and of how many.
    /// `scripts/located.py` measures it. A reason that seldom comes first has no figure.
    fn measured(self) -> Option<[u32; 2]> {
        match self {
            Self::Raised => Some([18, 27]),
            Self::Rejected => Some([11, 16]),
            Self::Mistyped => Some([11, 17]),
            Self::Ignores => Some([5, 8]),
            Self::OnlyForItsOperators => Some([3, 12]),
            Self::OnlyWhenFailing => Some([0, 5]),
            _ => None,
        }
    }
}

/// A statement of TVM's Python.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Suspect {
    /// Relative to the `tvm` package.
    pub file: String,
    pub line: u32,
    pub function: String,
    /// The text of the line.
    pub source: String,
    pub reason: Reason,
    /// For the first, the share of the measured cases in which its like was right. The others divide the rest.
    pub share: f64,
}

impl fmt::Display for Suspect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = if self.reason.names_a_line() { format!(":{}", self.line) } else { String::new() };
        write!(f, "tvm/{}{line} in {}", self.file, self.function)
    }
}

impl Suspect {
    /// The text of its line, if the evidence is about that.
    pub fn quoted(&self) -> Option<&str> {
        self.reason.names_a_line().then_some(&self.source)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Location {
    /// Best first. There are none where the evidence points into C++.
    pub suspects: Vec<Suspect>,
    /// The first pass after which the module is wrong, or in which TVM fails.
    pub pass: Option<String>,
    /// An attribute without which the importer gives the same module.
    pub ignored: Option<String>,
    /// How often a first suspect like this one was right, and of how many cases.
    pub measured: Option<[u32; 2]>,
    /// The imported function in TVMScript, with the line that emitted each call.
    pub imported: Option<String>,
}

impl Location {
    fn new(mut suspects: Vec<Suspect>, pass: Option<String>) -> Self {
        let (measured, count) = (suspects.first().and_then(|first| first.reason.measured()), suspects.len() as f64);
        let first = measured.map_or(1.0 / count, |[right, all]| f64::from(right) / f64::from(all));
        for (rank, suspect) in suspects.iter_mut().enumerate() {
            suspect.share = (100.0 * if rank == 0 { first } else { (1.0 - first) / (count - 1.0) }).round() / 100.0;
        }
        Self { suspects, pass, measured, ..Self::default() }
    }

    /// What the experiments showed and how far that goes, in a few sentences.
    pub fn assurance(&self) -> Option<String> {
        let pass = self.pass.as_ref().map(|pass| format!("{pass} is the first pass that goes wrong."));
        let ignored =
            self.ignored.as_ref().map(|name| format!("{name} is ignored: TVM imports the same module without it."));
        let lines = match (self.suspects.first().map(|first| first.reason), self.measured) {
            (None, _) => pass.as_ref().map(|_| "The evidence points into its C++, so no line is named.".into()),
            (Some(Reason::Changed), _) => Some("Of the lines that changed, the case runs these.".into()),
            (Some(reason), _) if !reason.names_a_line() => {
                Some("No evidence singles out a line, and the fault may lie in C++.".into())
            }
            (_, Some([right, all])) => {
                Some(format!("A first suspect of this kind was right in {right} of {all} cases with a known fix."))
            }
            (_, None) => Some(
                "Too few cases with a known fix have a first suspect of this kind to say how often it is right.".into(),
            ),
        };
        Some([pass, ignored, lines].into_iter().flatten().collect::<Vec<_>>().join(" ")).filter(|text| !text.is_empty())
    }
}

/// Locates a minimized bug that shows in every run. One that every graph shows has no relatives.
pub fn locate(harness: &mut Harness, bug: &Bug, relatives: Option<&Relatives>) -> Result<Location> {
    if bug.verdict() == Verdict::Timeout || bug.is_build_fault() {
        return Ok(Location::default());
    }
    let optional = passes::first_wrong(harness, bug)?;
    let suspects = changed::suspects(harness, bug)?;
    let dies_in_tvm = matches!(&bug.symptom, Symptom::Crash(crash) if crash.failure.died);
    let has_stack = !dies_in_tvm && matches!(bug.stage(), Some(Stage::Convert | Stage::Compile));
    let has_no_evidence = !has_stack && (relatives.is_none() || dies_in_tvm && bug.stage() != Some(Stage::Run));
    if !suspects.is_empty() || has_no_evidence {
        return Ok(Location::new(suspects, optional));
    }
    let until = if bug.stage() == Some(Stage::Convert) { Until::Import } else { Until::Kernels };
    let others = relatives.map(|all| all.traces(harness, bug, until)).transpose()?.unwrap_or_default();
    // It goes last, so that what TVM does once in a process is not held against it.
    let until = if bug.stage() == Some(Stage::Compile) { Until::End } else { until };
    let Some(own) = trace(harness, &bug.case, until, !others.without.is_empty())? else {
        return Ok(Location::new(vec![], optional));
    };
    // A type error is that of whoever wrote the call, not of the pass that came upon it.
    let is_own_error =
        bug.stage() == Some(Stage::Compile) && !matches!(Fingerprint::of(bug), Fingerprint::Anonymous(_));
    let failed = own.pass.clone().filter(|pass| is_own_error && pass != "InferType");
    let comparison = Comparison::new(&own, &others);
    let suspects = comparison.suspects(bug, optional.as_deref());
    let is_ignored = suspects.first().is_some_and(|first| first.reason == Reason::Ignores);
    let ignored = comparison.ignored().filter(|_| is_ignored).map(|(name, _)| name.clone());
    Ok(Location { ignored, imported: own.listing(), ..Location::new(suspects, optional.or(failed)) })
}
