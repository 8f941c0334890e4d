//! A symptom with the case that shows it.

use super::{Crash, Kind, Violation};
use crate::case::{Case, Sample, Verdict};
use crate::runner::Stage;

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
    /// The samples that the same compiled function ran before that one.
    pub earlier: Vec<Sample>,
    /// The target of the run, as TVM understood it.
    pub target: Option<String>,
}

impl Bug {
    pub fn new(case: Case, symptom: Symptom) -> Self {
        Self { case, symptom, earlier: vec![], target: None }
    }

    /// The case with the earlier samples before its own.
    pub fn sequence(&self) -> Case {
        Case { samples: [&self.earlier[..], &self.case.samples].concat(), ..self.case.clone() }
    }

    pub fn verdict(&self) -> Verdict {
        match &self.symptom {
            Symptom::Crash(crash) if crash.is_refusal() => Verdict::Unsupported,
            Symptom::Crash(crash) => crash.verdict(),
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

    /// Whether it is a crash that comes from how the toolchain was built, and not from TVM's source.
    pub fn is_build_fault(&self) -> bool {
        matches!(&self.symptom, Symptom::Crash(crash) if crash.build_fault().is_some())
    }

    /// Whether an output has the wrong shape or type.
    pub fn is_mistyped(&self) -> bool {
        self.violation().is_some_and(|violation| matches!(violation.kind, Kind::Shape | Kind::Dtype))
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

    /// The graph's last operator, or its last node if it only quantizes and dequantizes.
    pub fn last_op(&self) -> Option<&'static str> {
        let graph = &self.case.graph;
        Some(graph.operators().last().or(graph.nodes.last())?.op.name())
    }

    /// The guilty operator of a wrong result.
    pub fn blamed_op(&self) -> Option<&'static str> {
        Some(self.case.graph.nodes[self.violation()?.blamed(&self.case.graph)?].op.name())
    }
}
