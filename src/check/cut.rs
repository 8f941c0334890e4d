//! Cuts a model down to a case that shows the same bug, for the reducer to shrink.

use std::collections::BTreeSet;

use itertools::{Itertools, MinMaxResult};

use super::blocker::Occurrence;
use super::lower::{Lowering, Piece};
use super::part::Part;
use super::steps::{Plan, Step, ends};
use super::stopped::first_stopping;
use super::subject::overlay;
use crate::case::Case;
use crate::error::Result;
use crate::frontend::{Model, Node};
use crate::ir::{Data, Framework, Seeded, ValueId};
use crate::oracle::{Bug, Harness, Stop, Symptom};
use crate::triage::Signature;
use crate::triage::reduce::with_float_inputs;

/// How many times the cut takes in the steps before it, while the bug does not show.
const WIDENINGS: usize = 6;
/// The most bytes of a file that a case holds.
pub const LARGEST_EXCERPT: usize = 64 << 20;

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
fn shown(harness: &mut Harness, occurrence: &Occurrence, case: &Case) -> Result<Option<Bug>> {
    if case.check().is_err() {
        return Ok(None);
    }
    let is_structural = occurrence.kind.map(|kind| kind.is_structural());
    let is_same = |bug: &&Bug| match (&bug.symptom, occurrence.crash()) {
        (Symptom::Crash(own), Some(crash)) => {
            Signature::of_crash(own).is_like_with_other_names(&Signature::of_crash(crash))
        }
        // A wrong shape of no elements shows as a wrong value of its `Shape`.
        (Symptom::Wrong(violation), None) => {
            let is_alike = is_structural.is_none_or(|own| own == violation.kind.is_structural());
            let is_late = occurrence.lost.is_none() || !bug.earlier.is_empty();
            bug.verdict() == occurrence.verdict && (is_alike || case.graph.has_opaque()) && is_late
        }
        _ => false,
    };
    if case.samples.len() > 1 {
        // A worker keeps the last program, with the state that its calls have left.
        harness.restart(case.route)?;
    }
    Ok(harness.check(case)?.symptoms().find(is_same).cloned())
}

/// How a step is written as a case.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Spelling {
    Operators,
    Opaque,
    /// A file with the step's own bytes.
    File,
}

#[derive(Clone, Copy)]
struct Form {
    spelling: Spelling,
    is_symbolic: bool,
}

struct Cutter<'a> {
    harness: &'a mut Harness,
    occurrence: &'a Occurrence,
    lowering: Lowering<'a>,
}

impl Cutter<'_> {
    /// The file with only the nodes of a step, or else as it is.
    fn file(&mut self, step: Option<&Step>) -> Result<Option<Piece>> {
        let (model, is_hidden) = (self.lowering.model, |name: &String| {
            self.occurrence.lost.iter().any(|state| state.is_hidden && state.name == *name)
        });
        let seen = |step: &Step| Step {
            results: step.results.iter().filter(|name| !is_hidden(name)).cloned().collect(),
            ..step.clone()
        };
        let part = step.and_then(|step| Part::alone(model, &seen(step))).map(|part| part.trimmed(model));
        if step.is_some_and(|step| step.nodes.is_empty() || part.is_none()) {
            return Ok(None);
        }
        let content = self.occurrence.session.excerpt(self.harness, model, part.as_ref())?;
        let Some(content) = content.filter(|content| content.len() <= LARGEST_EXCERPT) else { return Ok(None) };
        let (inputs, outputs) =
            part.as_ref().map_or((&model.inputs, &model.outputs), |part| (&part.inputs, &part.outputs));
        let blamed = self.occurrence.lost.as_ref().map(|state| &model.nodes[state.writers[0]]);
        let blamed = blamed.or_else(|| self.occurrence.step.as_ref()?.main_node(model));
        let is_weight = |name: &&String| {
            !self.lowering.is_activation(name) && model.tensors.get(*name).is_none_or(|own| own.size() > 1)
        };
        let holds_weights = step.is_none_or(|step| {
            step.operands(model).iter().any(is_weight) || step.nodes(model).any(|node| node.composite)
        });
        // A TorchScript file cannot lose the attributes of its modules.
        let holds_weights =
            holds_weights || self.lowering.route.dialect(&self.lowering.options).framework == Framework::Torch;
        let piece = self.lowering.file(&content, inputs, outputs, blamed.map_or("model", |node| &node.op));
        Ok(piece.map(|piece| Piece { holds_weights: holds_weights || piece.holds_weights, ..piece }))
    }

    /// The piece, if it shows the bug. That of a model with state runs twice.
    fn tried(&mut self, piece: Option<Piece>) -> Result<Option<Piece>> {
        let Some(mut piece) = piece else { return Ok(None) };
        if piece.case.graph.file().is_none() {
            with_float_inputs(&mut piece.case);
        }
        let is_stateful = piece.case.graph.file().is_some() || self.occurrence.lost.is_some();
        if is_stateful && !self.lowering.model.earlier.is_empty() {
            piece.case.samples.push(piece.case.samples[0].clone());
        }
        Ok(shown(self.harness, self.occurrence, &piece.case)?.map(|_| piece))
    }

    /// The step as a piece in this form, if that shows the bug.
    fn piece(&mut self, step: &Step, form: Form) -> Result<Option<Piece>> {
        let piece = match form.spelling {
            Spelling::Operators => self.lowering.piece(step).ok(),
            Spelling::Opaque => self.lowering.opaque(step),
            Spelling::File => self.file(Some(step))?,
        };
        self.tried(
            piece
                .and_then(|piece| if form.is_symbolic { piece.with_symbols(self.lowering.model) } else { Some(piece) }),
        )
    }

    /// The step without some of its nodes, whose results become operands. A crash may show in any result.
    fn without(&self, step: &Step, dropped: &[usize]) -> Step {
        let model = self.lowering.model;
        let mut kept =
            Step { nodes: step.nodes.iter().copied().filter(|at| !dropped.contains(at)).collect(), results: vec![] };
        let read: BTreeSet<_> = kept.nodes(model).flat_map(Node::operands).collect();
        let is_result = |name: &&String| match self.occurrence.crash() {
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
        // Without the nodes that stood around it, the bug may be one of our operators'.
        Ok(self.piece(&step, Form { spelling: Spelling::Operators, ..form })?.unwrap_or(piece))
    }

    /// The step as a piece that shows the bug, in the first of these forms in which it does.
    fn showing(&mut self, step: &Step, forms: &[Form]) -> Result<Option<Piece>> {
        for &form in forms {
            match self.piece(step, form)? {
                Some(piece) if form.spelling == Spelling::Operators => return Ok(Some(piece)),
                Some(piece) => return self.thinned(step.clone(), form, piece).map(Some),
                None => {}
            }
        }
        Ok(None)
    }

    /// The bug on a piece that shows it, with as little of the user's data as it needs.
    fn cut(&mut self, Piece { case, weights, holds_weights, .. }: Piece) -> Result<Option<Cut>> {
        let (occurrence, is_weight) = (self.occurrence, |id| weights.contains(&id));
        let (none, activations) = (BTreeSet::new, values(&case, |id| !is_weight(id)));
        let mut bug = |case: &Case| shown(self.harness, occurrence, case);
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
fn candidates(harness: &mut Harness, occurrence: &Occurrence) -> Result<Vec<Step>> {
    let (session, model): (_, &Model) = (&occurrence.session, &occurrence.model);
    let plan = Plan::of_nodes(model, session.has_integer_regions());
    let (blamed, front) = match (occurrence.crash(), &occurrence.lost) {
        (Some(crash), _) => {
            let steps = plan.with_effects();
            let at = match crash.is_timeout() {
                true => first_stopping(harness, session, model, &steps, &Stop::Bug(crash.clone()))?.map(|(at, _)| at),
                false => steps.iter().position(|step| Some(step) == occurrence.step.as_ref()),
            };
            let front = &steps[..at.map_or(steps.len(), |at| at + 1)];
            let nodes = front.iter().flat_map(|step| step.nodes.clone()).sorted().dedup().collect();
            (at.map(|at| steps[at].clone()), Step { nodes, results: ends(model, front) })
        }
        (None, Some(state)) => {
            return Ok([plan.write_of(state)]
                .into_iter()
                .chain(occurrence.step.clone())
                .chain([plan.whole()])
                .collect());
        }
        (None, None) => (occurrence.step.clone(), plan.whole()),
    };
    let widened = std::iter::successors(blamed, |step| Some(plan.widened(step))).take(1 + WIDENINGS);
    Ok(widened.chain([front, plan.whole()]).unique().collect())
}

/// A blocker's bug on as few operators as show it. Where no copy of the nodes does, it is on a part of the file with
/// its own bytes, or at last on the whole file. There is none if that is too large, or shows it only now and then.
pub fn cut(harness: &mut Harness, occurrence: &Occurrence) -> Result<Option<Cut>> {
    let (model, session, steps) = (&*occurrence.model, &occurrence.session, candidates(harness, occurrence)?);
    let mut tensors = overlay(model, &occurrence.tensors);
    tensors.extend(model.initial.clone().into_iter().filter(|_| occurrence.lost.is_some()));
    let mut cutter =
        Cutter { harness, occurrence, lowering: Lowering::new(model, &tensors, session.route, &session.options) };
    if let Some(cut) = occurrence.guilty_part.clone().map(|piece| cutter.cut(piece)).transpose()?.flatten() {
        return Ok(Some(cut));
    }
    let copies = [false, true].into_iter().cartesian_product([Spelling::Operators, Spelling::Opaque]);
    let copies = copies.map(|(is_symbolic, spelling)| Form { spelling, is_symbolic }).collect_vec();
    let file = [Form { spelling: Spelling::File, is_symbolic: false }];
    for (forms, step) in [&copies[..], &file].into_iter().cartesian_product(&steps) {
        if let Some(cut) = cutter.showing(step, forms)?.map(|piece| cutter.cut(piece)).transpose()?.flatten() {
            return Ok(Some(cut));
        }
    }
    let whole = cutter.file(None)?;
    Ok(cutter.tried(whole)?.map(|piece| cutter.cut(piece)).transpose()?.flatten())
}
