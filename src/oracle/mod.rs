//! Runs a case or a model, and says what its outputs show.

mod audit;
mod autoquant;
mod bug;
mod case_subject;
mod compare;
mod crash;
mod examine;
mod external;
mod harness;
mod limits;
mod opaque;
mod pack;
mod ruling;
mod smoke_test;
mod stepwise;
mod stop;
#[cfg(test)]
mod tests;
mod tolerance;
mod violation;

pub use audit::{Audit, Auditor, Party};
pub use bug::{Bug, Symptom};
pub use case_subject::CaseSubject;
pub use crash::{Crash, without_variables};
pub use examine::{Lowered, Screened};
pub use external::Array;
pub use harness::Harness;
pub use limits::LIMITS;
pub use ruling::{Precision, Ruling, agrees, typical};
pub use stepwise::{Assessment, Conclusion, Depth, Exposure, Judged, Subject, judge_stepwise};
pub use stop::Stop;
pub use tolerance::{Departure, Pair, Seen, Tolerance, is_sum};
pub use violation::{Kind, Side, Violation};

use crate::case::Verdict;

/// What became of a case.
#[derive(Clone, Debug)]
pub struct Judgement {
    pub(crate) verdict: Verdict,
    /// Each guilty step in order of execution, or the crash.
    pub(crate) bugs: Vec<Bug>,
    /// The first legal difference from the framework.
    pub(crate) flip: Option<Bug>,
    /// How TVM refuses the case. That is a finding only where a change brought it.
    pub(crate) refusal: Option<Bug>,
    /// The share of the last output's elements that differ from the framework's.
    pub(crate) differing: Option<f64>,
    /// Whether `allclose(rtol=1e-2, atol=1e-3)` holds of the final outputs. No verdict rests on it.
    pub(crate) is_close: Option<bool>,
    /// Why the verdict is `unsupported`, `reference-fault` or `undecided`.
    pub(crate) note: Option<String>,
    /// A crash that came first and did not repeat, or that of `exposed_crash`.
    pub(crate) aside: Option<String>,
    /// How TVM fails on the same graph with its intermediate tensors as outputs.
    pub(crate) exposed_crash: Option<Bug>,
    /// How many samples TVM ran.
    pub(crate) executions: usize,
    /// The target, as TVM understood it.
    pub(crate) target: Option<String>,
    /// The version of TVM.
    pub(crate) tvm: Option<String>,
}

impl Judgement {
    fn new(verdict: Verdict) -> Self {
        let (bugs, flip, refusal, differing, is_close, note, aside, exposed_crash) = Default::default();
        let (executions, target, tvm) = Default::default();
        Self { verdict, bugs, flip, refusal, differing, is_close, note, aside, exposed_crash, executions, target, tvm }
    }

    pub(crate) fn noting(verdict: Verdict, note: String) -> Self {
        Self { note: Some(note), ..Self::new(verdict) }
    }

    /// This judgement, of a run on `target`.
    fn on(mut self, target: String) -> Self {
        self.symptoms_mut().for_each(|bug| bug.target = Some(target.clone()));
        Self { target: Some(target), ..self }
    }

    pub fn verdict(&self) -> Verdict {
        self.verdict
    }

    /// The bugs, and if `strict` the legal difference too.
    pub(crate) fn reportable(&self, strict: bool) -> impl Iterator<Item = &Bug> {
        self.bugs.iter().chain(self.flip.iter().filter(move |_| strict && self.verdict == Verdict::Rounding))
    }

    /// All that a finding can be about.
    pub(crate) fn symptoms(&self) -> impl Iterator<Item = &Bug> {
        self.reportable(true).chain(&self.refusal)
    }

    pub(crate) fn symptoms_mut(&mut self) -> impl Iterator<Item = &mut Bug> {
        self.bugs.iter_mut().chain(&mut self.flip).chain(&mut self.refusal)
    }

    /// One line on what happened.
    pub fn summary(&self) -> String {
        let describe = |bug: &Bug| match &bug.symptom {
            Symptom::Crash(_) => bug.title(),
            Symptom::Wrong(_) => format!("{}: {}", bug.title(), bug.detail()),
        };
        let bug = self.bugs.first().map(describe);
        let agreement = || format!("TVM agrees with the framework on {} input(s)", self.executions);
        let said =
            bug.or_else(|| self.note.clone()).or_else(|| self.flip.as_ref().map(describe)).unwrap_or_else(agreement);
        [said].into_iter().chain(self.aside.clone()).collect::<Vec<_>>().join("; ")
    }
}
