//! The distinct things in a model that TVM fails on or refuses.

use std::rc::Rc;

use serde::Serialize;

use super::layer::Layer;
use super::lower::Piece;
use super::session::Session;
use super::steps::Step;
use crate::case::Verdict;
use crate::frontend::{Model, State, Tensors};
use crate::oracle::{Crash, Kind, Stop};
use crate::triage::KnownAs;

/// One place where a blocker shows, with all that it takes to cut it out.
#[derive(Clone)]
pub struct Occurrence {
    pub(super) session: Session,
    pub(super) model: Rc<Model>,
    /// What TVM returned.
    pub(super) tensors: Rc<Tensors>,
    pub(super) verdict: Verdict,
    pub(super) stop: Option<Stop>,
    /// The step that is blamed, if one is.
    pub(super) step: Option<Step>,
    pub(super) kind: Option<Kind>,
    /// The state whose write is lost.
    pub(super) lost: Option<State>,
    /// A part of the guilty region that is wrong without the rest.
    pub(super) guilty_part: Option<Piece>,
}

impl Occurrence {
    pub(super) fn new(session: &Session, model: Rc<Model>, tensors: Rc<Tensors>, verdict: Verdict) -> Self {
        let (session, (stop, step, kind, lost, guilty_part)) = (session.clone(), Default::default());
        Self { session, model, tensors, verdict, stop, step, kind, lost, guilty_part }
    }

    pub(super) fn at(&self, layer: &Layer) -> Self {
        Self { step: Some(layer.step.clone()), kind: layer.kind, lost: layer.lost.clone(), ..self.clone() }
    }

    pub(super) fn crash(&self) -> Option<&Crash> {
        if let Some(Stop::Bug(crash)) = &self.stop { Some(crash) } else { None }
    }
}

#[derive(Clone, Serialize)]
pub struct Blocker {
    pub verdict: Verdict,
    pub blamed_op: Option<String>,
    /// The name of the first node at which it shows.
    pub node: Option<String>,
    pub title: String,
    /// What was tried and gets TVM past it.
    pub advice: Option<String>,
    pub known: Option<KnownAs>,
    /// There is one for a crash or a refusal, and one for each guilty layer.
    #[serde(skip)]
    pub occurrences: Vec<Occurrence>,
}

impl Blocker {
    pub(super) fn new(title: String, place: Option<(&String, &String)>, occurrence: Occurrence) -> Self {
        let (blamed_op, node) = place.map(|(op, name)| (op.clone(), name.clone())).unzip();
        Self {
            verdict: occurrence.verdict,
            blamed_op,
            node,
            title,
            advice: None,
            known: None,
            occurrences: vec![occurrence],
        }
    }

    /// What it is and where, in one line.
    pub fn line(&self) -> String {
        let place = self.node.iter().zip(&self.blamed_op).map(|(node, op)| format!(" at {node} ({op})"));
        format!("{}{}: {}", self.verdict, String::from_iter(place), self.title)
    }

    /// Adds it to a list, in which it may be already from another layer or another input.
    pub(super) fn join(self, blockers: &mut Vec<Self>) {
        let is_same = |own: &&mut Self| (&own.title, &own.blamed_op) == (&self.title, &self.blamed_op);
        let Some(own) = blockers.iter_mut().find(is_same) else { return blockers.push(self) };
        for occurrence in self.occurrences {
            if own.occurrences.iter().all(|known| known.step != occurrence.step) {
                own.occurrences.push(occurrence);
            }
        }
    }
}
