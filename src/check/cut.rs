//! Cuts a model down to a case that shows the same bug, for the reducer to shrink.

use std::collections::BTreeSet;

use itertools::{Itertools, MinMaxResult};

use super::lower::{Lowering, Piece};
use super::session::Session;
use super::steps::{Plan, Step};
use super::stopped::{ends, first_stopping};
use super::subject::overlay;
use super::verdict::ModelVerdict;
use crate::case::Case;
use crate::error::{Error, Result};
use crate::frontend::{Model, Node};
use crate::ir::{Data, Seeded, ValueId};
use crate::oracle::{Bug, Harness, Ruling, Stop, Symptom};
use crate::triage::Signature;
use crate::triage::reduce::with_float_inputs;

/// How many times the cut takes in the steps before it, while the bug does not show.
const WIDENINGS: usize = 6;

/// A bug of a model's, on a case.
pub struct Cut {
    pub bug: Bug,
    /// The values of the model's own weights, if the bug does not show on seeded ones.
    weights: BTreeSet<u64>,
    /// Likewise for the values that the model's input gave the case's inputs.
    activations: BTreeSet<u64>,
    /// Whether an opaque node holds weights in itself.
    holds_weights: bool,
}

/// The constants and the inputs of a case.
fn leaves(case: &Case) -> impl Iterator<Item = (ValueId, &Data)> {
    let inputs = case.samples.iter().flatten().map(|(id, data)| (*id, data));
    case.graph.constants.iter().map(|constant| (constant.id, &constant.data)).chain(inputs)
}

/// The listed values of some of a case's leaves.
fn values(case: &Case, is_chosen: impl Fn(ValueId) -> bool) -> BTreeSet<u64> {
    let listed = leaves(case).filter(|(id, _)| is_chosen(*id)).flat_map(|(_, data)| match data {
        Data::Values(values) => &values[..],
        Data::Seeded(_) => &[],
    });
    listed.map(|value| value.to_bits()).collect()
}

impl Cut {
    /// Whether `case`, which was reduced from this cut, holds a value of the model's weights.
    pub fn keeps_weights(&self, case: &Case) -> bool {
        self.holds_weights || !values(case, |_| true).is_disjoint(&self.weights)
    }

    /// Whether its inputs hold a value that the model computed from the user's.
    pub fn keeps_activations(&self, case: &Case) -> bool {
        !values(case, |id| case.graph.constant(id).is_none()).is_disjoint(&self.activations)
    }
}

/// The case with seeded values, of the same range, in the chosen leaves.
fn reseeded(case: &Case, is_chosen: impl Fn(ValueId) -> bool) -> Case {
    let mut case = case.clone();
    let constants = case.graph.constants.iter_mut().map(|constant| (constant.id, &mut constant.data));
    let inputs = case.samples.iter_mut().flatten().map(|(id, data)| (*id, data));
    for (id, data) in constants.chain(inputs).filter(|(id, _)| is_chosen(*id)) {
        let Data::Values(values) = data else { continue };
        let (low, high) = match values.iter().copied().minmax() {
            MinMaxResult::MinMax(low, high) => (low, high),
            MinMaxResult::OneElement(only) => (only, only),
            MinMaxResult::NoElements => continue,
        };
        // Whole bounds do not give the extreme values away.
        *data = Data::Seeded(Seeded { seed: id.0, low: low.floor(), high: high.ceil() });
    }
    case
}

/// The model's bug, if the case shows it.
fn shown(harness: &mut Harness, checked: &ModelVerdict, case: &Case) -> Result<Option<Bug>> {
    if case.check().is_err() {
        return Ok(None);
    }
    let is_structural = checked.culprit().and_then(|layer| layer.kind).map(|kind| kind.is_structural());
    let is_same = |bug: &&Bug| match (&bug.symptom, &checked.crash) {
        (Symptom::Crash(own), Some(crash)) => {
            Signature::of_crash(own).is_like_with_other_names(&Signature::of_crash(crash))
        }
        // A wrong shape of no elements shows as a wrong value of its `Shape`.
        (Symptom::Wrong(violation), None) => {
            let is_alike = is_structural.is_none_or(|own| own == violation.kind.is_structural());
            bug.verdict() == checked.verdict && (is_alike || case.graph.has_opaque())
        }
        _ => false,
    };
    Ok(harness.check(case)?.symptoms().find(is_same).cloned())
}

/// How a step is written as a case.
#[derive(Clone, Copy)]
struct Form {
    /// As opaque nodes, not in our operators.
    is_opaque: bool,
    is_symbolic: bool,
}

struct Cutter<'a> {
    harness: &'a mut Harness,
    checked: &'a ModelVerdict,
    lowering: Lowering<'a>,
}

impl Cutter<'_> {
    /// The step as a piece in this form, if that shows the bug.
    fn piece(&mut self, step: &Step, form: Form) -> Result<Option<Piece>> {
        let piece = if form.is_opaque { self.lowering.opaque(step) } else { self.lowering.piece(step).ok() };
        let piece = piece
            .and_then(|piece| if form.is_symbolic { piece.with_symbols(self.lowering.model) } else { Some(piece) });
        let Some(mut piece) = piece else { return Ok(None) };
        with_float_inputs(&mut piece.case);
        Ok(shown(self.harness, self.checked, &piece.case)?.map(|_| piece))
    }

    /// The step without some of its nodes, whose results become operands. A crash may show in any result.
    fn without(&self, step: &Step, dropped: &[usize]) -> Step {
        let model = self.lowering.model;
        let mut kept =
            Step { nodes: step.nodes.iter().copied().filter(|at| !dropped.contains(at)).collect(), results: vec![] };
        let read: BTreeSet<_> = kept.nodes(model).flat_map(Node::operands).collect();
        let is_result = |name: &&String| match self.checked.crash {
            Some(_) => !read.contains(name) && model.tensors.contains_key(*name),
            None => step.results.contains(name),
        };
        kept.results = kept.nodes(model).flat_map(Node::results).filter(is_result).cloned().collect();
        kept
    }

    /// Drops runs of nodes, ever shorter, while the bug shows. The reducer cannot do this for opaque nodes,
    /// since it does not know the values that they gave.
    fn thinned(&mut self, mut step: Step, form: Form, mut piece: Piece) -> Result<Piece> {
        let mut length = step.nodes.len() / 2;
        while length > 0 {
            for dropped in step.nodes.clone().chunks(length) {
                let fewer = self.without(&step, dropped);
                if let Some(smaller) = self.piece(&fewer, form)? {
                    (step, piece) = (fewer, smaller);
                }
            }
            length = if length == 1 { 0 } else { length.div_ceil(2) };
        }
        // Without the unknown nodes that stood around it, the bug may be one of our operators'.
        Ok(if form.is_opaque { self.piece(&step, Form { is_opaque: false, ..form })? } else { None }.unwrap_or(piece))
    }

    /// The step as a piece that shows the bug, in the plainest form in which it does.
    fn showing(&mut self, step: &Step) -> Result<Option<Piece>> {
        for (is_symbolic, is_opaque) in [false, true].into_iter().cartesian_product([false, true]) {
            let form = Form { is_opaque, is_symbolic };
            match self.piece(step, form)? {
                Some(piece) if is_opaque => return self.thinned(step.clone(), form, piece).map(Some),
                Some(piece) => return Ok(Some(piece)),
                None => {}
            }
        }
        Ok(None)
    }

    /// The bug on a piece that shows it, with as little of the user's data as it needs.
    fn cut(&mut self, Piece { case, weights, holds_weights, .. }: Piece) -> Result<Option<Cut>> {
        let (checked, is_weight) = (self.checked, |id| weights.contains(&id));
        let (none, activations) = (BTreeSet::new, values(&case, |id| !is_weight(id)));
        let mut bug = |case: &Case| shown(self.harness, checked, case);
        if let Some(bug) = bug(&reseeded(&case, |_| true))? {
            return Ok(Some(Cut { bug, weights: none(), activations: none(), holds_weights }));
        }
        if let Some(bug) = if weights.is_empty() { None } else { bug(&reseeded(&case, is_weight))? } {
            return Ok(Some(Cut { bug, weights: none(), activations, holds_weights }));
        }
        Ok(bug(&case)?.map(|bug| Cut { bug, weights: values(&case, is_weight), activations, holds_weights }))
    }
}

/// Ever larger parts of the model that may show its bug: the step that is blamed, that with the steps
/// before it, and all up to there.
fn candidates(harness: &mut Harness, session: &Session, checked: &ModelVerdict, model: &Model) -> Result<Vec<Step>> {
    let plan = Plan::of_nodes(model, session.has_integer_regions());
    let (blamed, front) = match &checked.crash {
        Some(crash) => {
            let steps = plan.steps();
            let at = match crash.is_timeout() {
                true => first_stopping(harness, session, model, &steps, &Stop::Bug(crash.clone()))?,
                false => checked.trail.stopped_at,
            };
            let front = &steps[..at.map_or(steps.len(), |at| at + 1)];
            let nodes = front.iter().flat_map(|step| step.nodes.clone()).sorted().dedup().collect();
            (at.map(|at| steps[at].clone()), Step { nodes, results: ends(model, front) })
        }
        None => (checked.culprit().map(|layer| layer.step.clone()), plan.whole()),
    };
    let widened = std::iter::successors(blamed, |step| Some(plan.widened(step))).take(1 + WIDENINGS);
    Ok(widened.chain([front, plan.whole()]).unique_by(|step| (step.nodes.clone(), step.results.clone())).collect())
}

/// The crash or the culprit of `triage`, on as few operators as show it.
pub fn cut(harness: &mut Harness, session: &Session, checked: &ModelVerdict) -> Result<Cut> {
    let refuse = |why: &str| Error::Input(format!("the model cannot be minimized ({}): {why}", checked.detail));
    let model = checked.trail.model.as_ref().ok_or_else(|| refuse("it does not run"))?;
    let (steps, tensors) = (candidates(harness, session, checked, model)?, &overlay(model, &checked.trail.tensors));
    let mut cutter =
        Cutter { harness, checked, lowering: Lowering::new(model, tensors, session.route, &session.options) };
    if let Some(cut) = checked.trail.guilty_part.clone().map(|piece| cutter.cut(piece)).transpose()?.flatten() {
        return Ok(cut);
    }
    for step in &steps {
        if let Some(cut) = cutter.showing(step)?.map(|piece| cutter.cut(piece)).transpose()?.flatten() {
            return Ok(cut);
        }
    }
    Err(refuse(&match steps.iter().flat_map(|step| step.nodes(model)).find(|node| node.opaque.is_none()) {
        Some(node) => format!("a case holds only data, and the node {} ({}) is more than that", node.name, node.op),
        None => "the bug shows in the file, but in no copy of its nodes".into(),
    }))
}

/// The bug of each guilty layer, or the crash, as `cut` gives it. There is none where nothing can be cut out.
pub fn each_bug(
    harness: &mut Harness,
    session: &Session,
    checked: &mut ModelVerdict,
    most: usize,
) -> Result<Vec<Option<Bug>>> {
    let mut bug = |checked: &ModelVerdict| match cut(harness, session, checked) {
        Err(Error::Input(_)) => Ok(None),
        cut => cut.map(|cut| Some(cut.bug)),
    };
    let mut bugs = vec![bug(checked)?];
    let first = (checked.culprit, checked.trail.guilty_part.take());
    for at in checked.layers.iter().positions(|layer| layer.status == Ruling::Guilty).take(most).skip(1).collect_vec() {
        checked.culprit = Some(at);
        bugs.push(bug(checked)?);
    }
    (checked.culprit, checked.trail.guilty_part) = first;
    Ok(bugs)
}
