//! Runs a case and says what its outputs show.

mod audit;
mod autoquant;
mod compare;
mod crash;
mod foreign;
mod harness;
#[cfg(test)]
mod tests;
mod violation;

pub use crash::Crash;
pub use foreign::Array;
pub use harness::{Depth, Harness};
pub use violation::{Kind, Violation};

use crate::case::{Case, Verdict};
use crate::worker::Stage;

/// How a bug shows.
#[derive(Clone, Debug)]
pub enum Symptom {
    Crash(Crash),
    Wrong(Box<Violation>),
}

/// A symptom, with the case and the one sample that show it.
#[derive(Clone, Debug)]
pub struct Bug {
    pub case: Case,
    pub symptom: Symptom,
}

impl Bug {
    pub fn verdict(&self) -> Verdict {
        match &self.symptom {
            Symptom::Crash(crash) if crash.is_timeout() => Verdict::Timeout,
            Symptom::Crash(_) => Verdict::Crash,
            Symptom::Wrong(violation) if violation.kind == Kind::Drift => Verdict::Rounding,
            Symptom::Wrong(_) => Verdict::WrongResult,
        }
    }

    pub fn stage(&self) -> Option<Stage> {
        match &self.symptom {
            Symptom::Crash(crash) => Some(crash.failure.stage),
            Symptom::Wrong(_) => None,
        }
    }

    pub fn violation(&self) -> Option<&Violation> {
        match &self.symptom {
            Symptom::Crash(_) => None,
            Symptom::Wrong(violation) => Some(violation),
        }
    }

    pub fn title(&self) -> String {
        match &self.symptom {
            Symptom::Crash(crash) => crash.title(),
            Symptom::Wrong(violation) => violation.title(&self.case.graph),
        }
    }

    /// The wrong element, or the error's own words.
    pub fn detail(&self) -> String {
        match &self.symptom {
            Symptom::Crash(crash) if crash.gist.is_empty() => crash.title(),
            Symptom::Crash(crash) => crash.gist.clone(),
            Symptom::Wrong(violation) => violation.detail(&self.case),
        }
    }

    /// The guilty operator of a wrong result.
    pub fn blamed_op(&self) -> Option<&'static str> {
        Some(self.case.graph.nodes[self.violation()?.blamed(&self.case.graph)?].op.name())
    }
}

/// What became of a case.
#[derive(Clone, Debug)]
pub struct Judgement {
    pub(crate) verdict: Verdict,
    /// Each guilty step in order of execution, or the crash.
    pub(crate) bugs: Vec<Bug>,
    /// The first legal difference from the framework.
    pub(crate) flip: Option<Bug>,
    /// The share of the last output's elements that differ from the framework's.
    pub(crate) differing: Option<f64>,
    /// Whether `allclose(rtol=1e-2, atol=1e-3)` holds of the final outputs. No verdict rests on it.
    pub(crate) is_close: Option<bool>,
    /// Why the verdict is `unsupported`, `reference-fault` or `undecided`.
    pub(crate) note: Option<String>,
    /// How many samples TVM ran.
    pub(crate) executions: usize,
}

impl Judgement {
    fn new(verdict: Verdict) -> Self {
        Self { verdict, bugs: vec![], flip: None, differing: None, is_close: None, note: None, executions: 0 }
    }

    fn noting(verdict: Verdict, note: String) -> Self {
        Self { note: Some(note), ..Self::new(verdict) }
    }

    pub fn verdict(&self) -> Verdict {
        self.verdict
    }

    /// The bugs, and if `strict` the legal difference too.
    pub(crate) fn reportable(&self, strict: bool) -> impl Iterator<Item = &Bug> {
        self.bugs.iter().chain(self.flip.iter().filter(move |_| strict && self.verdict == Verdict::Rounding))
    }

    /// One line on what happened.
    pub fn summary(&self) -> String {
        let describe = |bug: &Bug| match &bug.symptom {
            Symptom::Crash(_) => bug.title(),
            Symptom::Wrong(_) => format!("{}: {}", bug.title(), bug.detail()),
        };
        let bug = self.bugs.first().map(describe);
        let agreement = || format!("TVM agrees with the framework on {} input(s)", self.executions);
        bug.or_else(|| self.note.clone()).or_else(|| self.flip.as_ref().map(describe)).unwrap_or_else(agreement)
    }
}
