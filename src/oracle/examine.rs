//! How far a case is taken: converted only, or compiled, run and judged.

use super::case_subject::{CaseSubject, crashed, stopped};
use super::{Bug, Crash, Depth, Harness, Judgement, Stop, judge_stepwise};
use crate::case::{Case, Verdict};
use crate::error::Result;
use crate::generate::{inputs, other_sizes};
use crate::ir::ValueId;
use crate::runner::{Inferred, Reply, room};
use crate::target::{Pass, Tvm};

/// How many inputs a program is run on at each further size.
const RESIZED_SAMPLES: usize = 12;

pub enum Screened {
    Converts,
    /// It converts, and its passes change nothing, so that a compile would not test them.
    IsInert,
    /// Relax infers another shape or type for an output than it should have.
    IsMistyped,
    Stops(Box<Judgement>),
}

/// What TVM makes of a case short of generating code. Two TVMs that make the same have the same kernels to compile.
#[derive(PartialEq, Eq)]
pub enum Lowered {
    /// Its fingerprint.
    Module(Option<String>),
    /// The error, without its place.
    Error(String),
}

impl Harness {
    /// Imports a case and runs its passes, and on Relax its legalizers too if `legalizes`.
    pub(crate) fn lower(&mut self, case: &Case, legalizes: bool) -> Result<Lowered> {
        let mut case = case.clone();
        if legalizes && case.route.tvm() == Tvm::Relax {
            case.options.passes.extend("LegalizeOps".parse::<Pass>());
        }
        let Reply { failure, fingerprint, .. } = self.request(&case, &case.types()?, &[])?;
        Ok(failure.map_or(Lowered::Module(fingerprint), |failure| Lowered::Error(Crash::new(failure).error())))
    }

    /// Takes the case as far as it goes without generating code.
    pub(crate) fn preview(&mut self, case: &Case) -> Result<Screened> {
        let types = case.types()?;
        let is_right = |(inferred, value): (&Inferred, &ValueId)| {
            inferred.allows(case.returned_dtype(&types[*value]), &types[*value].shape)
        };
        Ok(match self.request(case, &types, &[])? {
            Reply { failure: Some(failure), .. } => {
                Screened::Stops(Box::new(stopped(case, Stop::of(failure, case.route, &case.options))))
            }
            Reply { inferred, .. } if !inferred.iter().zip(&case.graph.outputs).all(is_right) => Screened::IsMistyped,
            Reply { is_inert: true, .. } => Screened::IsInert,
            Reply { .. } => Screened::Converts,
        })
    }

    /// How the case fails before any code is generated, if it does.
    pub(crate) fn screen(&mut self, case: &Case) -> Result<Option<Judgement>> {
        Ok(if let Screened::Stops(judgement) = self.preview(case)? { Some(*judgement) } else { None })
    }

    fn examine_as_sized(&mut self, case: &Case, depth: Depth, is_known: impl Fn(&Bug) -> bool) -> Result<Judgement> {
        let types = case.types()?;
        if let Err(lack) = room::check(CaseSubject::bytes(case, &types)) {
            return Ok(Judgement::noting(Verdict::Undecided, format!("the case is too large to judge here: {lack}")));
        }
        let mut subject = CaseSubject::new(case, &types);
        let judged = judge_stepwise(&mut subject, self, depth, |crash| is_known(&crashed(case, crash.clone())))?;
        Ok(subject.judgement(judged).on(self.target(case.route, &case.options)?))
    }

    /// Judges a case. A crash for which `is_known` does not hold must repeat in a fresh worker. Unless
    /// it is judged as it is, a program with symbolic sizes is run at other sizes too.
    pub(crate) fn examine(&mut self, case: &Case, depth: Depth, is_known: impl Fn(&Bug) -> bool) -> Result<Judgement> {
        let mut judgement = self.examine_as_sized(case, depth, &is_known)?;
        judgement.tvm = Some(self.versions(case.route)?.tvm);
        let goes_on = judgement.verdict.is_correct() && depth != Depth::AsItIs;
        for mut resized in if goes_on { other_sizes(case) } else { vec![] } {
            inputs::fill(&mut resized, RESIZED_SAMPLES);
            let other = self.examine_as_sized(&resized, depth, &is_known)?;
            judgement.executions += other.executions;
            // The sizes are ours, so a framework that does not take them is at no fault.
            if !other.verdict.is_correct() && other.verdict != Verdict::ReferenceFault {
                return Ok(Judgement { executions: judgement.executions, tvm: judgement.tvm, ..other });
            }
        }
        Ok(judgement)
    }

    /// Compiles and runs a case, and says whether TVM is right.
    pub fn check(&mut self, case: &Case) -> Result<Judgement> {
        self.examine(case, Depth::ToTheBottom, |_| false)
    }
}
