//! Cuts a model down to a case that shows the same bug, for the reducer to shrink.

use std::collections::BTreeSet;

use itertools::{Itertools, MinMaxResult};

use super::lower::{Lowering, Piece};
use super::session::Session;
use super::steps::{Plan, Step};
use super::subject::overlay;
use super::triage::Triage;
use crate::case::Case;
use crate::error::{Error, Result};
use crate::graph::{self, ValueId};
use crate::judge::{Bug, Crash, Harness, Stop, Symptom};
use crate::model::{Model, Node};
use crate::ops::{Framework, Op, Quantize};
use crate::tensor::{Data, Element, Seeded};

/// How many times the cut takes in the steps before it, while the bug does not show.
const WIDENINGS: usize = 6;

/// A bug of a model's, on a case.
pub struct Cut {
    pub bug: Bug,
    /// The values of the model's own weights, if the bug does not show on seeded ones.
    weights: BTreeSet<u64>,
    /// Likewise for the values that the model's input gave the case's inputs.
    activations: BTreeSet<u64>,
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
        !values(case, |_| true).is_disjoint(&self.weights)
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

/// A PyTorch model takes floats, so each quantized input becomes a float and a quantize.
fn with_float_inputs(mut case: Case) -> Case {
    for at in 0..case.graph.inputs.len() {
        let (input, codes) = (case.graph.inputs[at].clone(), case.graph.unused_id());
        let Some(grid) = input.element.grid().filter(|_| case.dialect().framework == Framework::Torch) else {
            continue;
        };
        let reals = case.samples[0][&input.id].tensor(&input.ty()).mapv_into(|code| (grid.real(code) as f32).into());
        case.samples[0].insert(input.id, Data::of(&reals));
        case.graph.inputs[at].element = Element::FLOAT;
        case.graph.redirect(input.id, codes);
        let quantize =
            graph::Node::new(Op::Quantize(Quantize::default()), vec![input.id], vec![codes], Some(input.element));
        case.graph.nodes.insert(0, quantize);
    }
    case
}

/// The first step with which the model crashes as `crash` does.
fn crashing_step(
    harness: &mut Harness,
    session: &Session,
    model: &Model,
    steps: Vec<Step>,
    crash: &Crash,
) -> Result<Option<Step>> {
    let (mut passing, mut failing) = (0, steps.len());
    while passing + 1 < failing {
        let front = &steps[..passing.midpoint(failing)];
        let read: BTreeSet<_> = front.iter().flat_map(|step| step.operands(model)).collect();
        let ends =
            front.iter().flat_map(|step| &step.results).filter(|name| !read.contains(name)).cloned().collect_vec();
        match session.run(harness, model, Some(&ends))? {
            Err(Stop::Bug(other)) if other.signature() == crash.signature() => failing = front.len(),
            _ => passing = front.len(),
        }
    }
    Ok(steps.into_iter().nth(passing))
}

struct Cutter<'a> {
    harness: &'a mut Harness,
    triage: &'a Triage,
}

impl Cutter<'_> {
    /// The model's bug, if the case shows it.
    fn bug(&mut self, case: &Case) -> Result<Option<Bug>> {
        if case.check().is_err() {
            return Ok(None);
        }
        let kind = self.triage.culprit().and_then(|layer| layer.kind);
        let is_same = |bug: &&Bug| match (&bug.symptom, &self.triage.crash) {
            (Symptom::Crash(own), Some(crash)) => own.signature() == crash.signature(),
            (Symptom::Wrong(violation), None) => {
                let is_structural = kind.is_some_and(|kind| kind.is_structural());
                bug.verdict() == self.triage.verdict && violation.kind.is_structural() == is_structural
            }
            _ => false,
        };
        Ok(self.harness.check(case)?.reportable(true).find(is_same).cloned())
    }

    /// The bug on this piece, with as little of the user's data as it needs.
    fn cut(&mut self, Piece { case, weights, .. }: Piece) -> Result<Option<Cut>> {
        let (case, is_weight) = (with_float_inputs(case), |id| weights.contains(&id));
        let Some(recorded) = self.bug(&case)? else { return Ok(None) };
        let (none, activations) = (BTreeSet::new, values(&case, |id| !is_weight(id)));
        if let Some(bug) = self.bug(&reseeded(&case, |_| true))? {
            return Ok(Some(Cut { bug, weights: none(), activations: none() }));
        }
        Ok(Some(match if weights.is_empty() { None } else { self.bug(&reseeded(&case, is_weight))? } {
            Some(bug) => Cut { bug, weights: none(), activations },
            None => Cut { bug: recorded, weights: values(&case, is_weight), activations },
        }))
    }
}

/// The crash or the culprit of `triage`, on as few operators as show it.
pub fn cut((harness, session): &mut (&mut Harness, &Session), triage: &Triage) -> Result<Cut> {
    let refuse = |why: &str| Error::Input(format!("the model cannot be minimized ({}): {why}", triage.detail));
    let model = triage.model.as_ref().ok_or_else(|| refuse("it does not run"))?;
    let plan = Plan::new(model, session.has_integer_regions());
    let step = match (&triage.crash, triage.culprit()) {
        (Some(crash), _) => crashing_step(harness, session, model, plan.steps(), crash)?,
        (None, Some(layer)) => Some(layer.step.clone()),
        (None, None) => Some(plan.whole()),
    };
    let mut step = step.ok_or_else(|| refuse("it has no operator"))?;
    let ops = step.nodes(model).map(|node: &Node| &node.op).unique().join(", ");
    let tensors = overlay(model, &triage.tensors);
    let lowering = Lowering::new(model, &tensors, session.route, &session.options);
    if lowering.piece(&step).is_none() {
        return Err(refuse(&format!("quantfuzz has no operator for {ops} with these types and attributes")));
    }
    let mut cutter = Cutter { harness, triage };
    for _ in 0..=WIDENINGS {
        let Some(piece) = lowering.piece(&step) else { break };
        if let Some(cut) = cutter.cut(piece)? {
            return Ok(cut);
        }
        let wider = plan.widened(&step);
        if wider.nodes == step.nodes {
            break;
        }
        step = wider;
    }
    Err(refuse(&format!("the bug does not show on {ops} as quantfuzz writes it, alone or with the layers before it")))
}
