//! A case as a subject of the judge.

use super::audit::Auditor;
use super::compare::Comparison;
use super::stepwise::{Conclusion, Exposure, Judged, Subject};
use super::{Bug, Crash, Harness, Judgement, Stop, Symptom};
use crate::case::{Case, Verdict};
use crate::error::Result;
use crate::ir::{Interval, Tensor, Types};
use crate::route::Route;
use crate::runner::{Batch, Stage};

pub struct CaseSubject<'a> {
    case: &'a Case,
    types: &'a Types,
    samples: Vec<Vec<Tensor>>,
    /// How many outputs the last compile had.
    exposed: usize,
    exposed_crash: Option<Bug>,
}

/// What the programs of one case returned.
pub struct Run {
    case: Case,
    tvm: Vec<Batch>,
    reference: Vec<Batch>,
    /// ONNX Runtime's outputs, for a model that was exported before TVM saw it.
    exported: Option<Vec<Batch>>,
}

/// A crash, with as much of its case as it can depend on.
pub fn crashed(case: &Case, crash: Crash) -> Bug {
    let mut case = Case { comment: None, expected: None, ..case.clone() };
    case.samples.truncate(if crash.failure.stage == Stage::Run { usize::MAX } else { 1 });
    Bug::new(case, Symptom::Crash(crash))
}

pub fn stopped(case: &Case, stop: Stop) -> Judgement {
    match (stop.verdict(), stop) {
        (verdict, Stop::Bug(crash)) => Judgement { bugs: vec![crashed(case, crash)], ..Judgement::new(verdict) },
        (verdict, Stop::Refusal(crash)) => {
            Judgement { refusal: Some(crashed(case, crash.clone())), ..Judgement::noting(verdict, crash.gist) }
        }
        (verdict, Stop::Unjudged(_, reason)) => Judgement::noting(verdict, reason),
    }
}

impl<'a> CaseSubject<'a> {
    /// The memory that judging a case takes: a few copies of each tensor's intervals, and of each sample's
    /// tensors as TVM and the framework return them.
    pub fn bytes(case: &Case, types: &Types) -> usize {
        let returned: usize =
            case.graph.values().filter(|id| case.graph.constant(*id).is_none()).map(|id| types[id].size()).sum();
        4 * size_of::<Interval>() * types.elements() + 4 * size_of::<f64>() * returned * case.samples.len()
    }

    pub fn new(case: &'a Case, types: &'a Types) -> Self {
        let samples = (0..case.samples.len()).map(|sample| case.tensors(sample)).collect();
        Self { case, types, samples, exposed: case.graph.outputs.len(), exposed_crash: None }
    }

    fn compile(&self, harness: &mut Harness, case: Case) -> Result<Result<Run, Stop>> {
        let mut reply = harness.request(&case, self.types, &self.samples)?;
        let [tvm, reference, exported] = ["tvm", "reference", "exported"].map(|function| reply.take(function));
        let misrecorded = || Auditor::new(&case, self.types, &self.samples).misrecorded(reference.as_ref()?);
        Ok(match reply.failure {
            Some(failure) => Err(misrecorded().unwrap_or_else(|| Stop::of(failure, case.route, &case.options))),
            None => Ok(Run { case, tvm: tvm.unwrap_or_default(), reference: reference.unwrap_or_default(), exported }),
        })
    }

    pub fn judgement(self, judged: Judged<Comparison>) -> Judgement {
        let exposed = |crash: &Bug| format!("with its tensors exposed, it ends in {}", crash.title());
        let aside = judged.aside.or(self.exposed_crash.as_ref().map(exposed));
        let judgement = match judged.conclusion {
            Conclusion::Stopped(stop) => stopped(self.case, stop),
            Conclusion::EndToEnd(whole, _) | Conclusion::Stepwise(whole, None) => whole.judgement,
            Conclusion::Stepwise(steps, Some(whole)) => {
                // The case's own outputs tell `match` from `rounding`, and the steps where that starts.
                let (steps, whole) = (steps.judgement, whole.judgement);
                let are_correct = steps.verdict.is_correct() && whole.verdict.is_correct();
                let verdict = if are_correct { whole.verdict } else { steps.verdict };
                Judgement { verdict, flip: steps.flip.or(whole.flip), differing: whole.differing, ..steps }
            }
            Conclusion::Undecided(whole, reason) => {
                Judgement { executions: whole.judgement.executions, ..Judgement::noting(Verdict::Undecided, reason) }
            }
        };
        Judgement { aside, exposed_crash: self.exposed_crash, ..judgement }
    }
}

impl Subject for CaseSubject<'_> {
    type Run = Run;
    type Assessment = Comparison;

    fn route(&self) -> Route {
        self.case.route
    }

    fn run(&mut self, harness: &mut Harness) -> Result<Result<Run, Stop>> {
        self.compile(harness, self.case.clone())
    }

    fn expose(&mut self, harness: &mut Harness, exposure: Exposure) -> Result<Option<Result<Run, Stop>>> {
        if self.case.graph.has_opaque() {
            return Ok(None);
        }
        let case = match exposure {
            Exposure::Everything => self.case.exposed(self.types),
            Exposure::Quantized => self.case.exposing(self.types, true),
        };
        let count = case.graph.outputs.len();
        let is_new = count != std::mem::replace(&mut self.exposed, count) && count != self.case.graph.outputs.len();
        let run = is_new.then(|| self.compile(harness, case.clone())).transpose()?;
        if let Some(Err(Stop::Bug(crash))) = &run {
            self.exposed_crash = Some(crashed(&case, crash.clone()));
        }
        Ok(run)
    }

    fn assess(&mut self, _: &mut Harness, run: &Run) -> Result<Comparison> {
        let auditor = Auditor::new(&run.case, self.types, &self.samples);
        Ok(match run.case.route.compiler().quantizes() {
            true => auditor.compare_autoquant(&run.tvm, &run.reference),
            false if run.case.graph.has_opaque() => auditor.compare_opaque(&run.tvm, &run.reference),
            false => auditor.compare(&run.tvm, &run.reference, run.exported.as_deref()),
        })
    }

    fn splice(&self, plain: &Run, exposed: &Run) -> Result<Option<Run>> {
        let intermediates = exposed.tvm.get(self.case.graph.outputs.len()..).unwrap_or_default();
        Ok((!exposed.tvm.starts_with(&plain.tvm)).then(|| Run {
            case: exposed.case.clone(),
            tvm: [&plain.tvm[..], intermediates].concat(),
            reference: exposed.reference.clone(),
            exported: exposed.exported.clone(),
        }))
    }
}
