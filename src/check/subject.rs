//! A model file as a subject of the judge.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::difference::agree;
use super::layer::{Layer, LayerJudge};
use super::lower::Lowering;
use super::part::Part;
use super::session::{Outputs, Session};
use super::state;
use super::steps::{Plan, Step};
use crate::case::Verdict;
use crate::error::Result;
use crate::frontend::{Model, Node, Stored, Tensors};
use crate::oracle::{Assessment, Exposure, Harness, Kind, Ruling, Stop, Subject};
use crate::route::Route;
use crate::runner::Stage;

/// The runs with tensors exposed. Each compile serves all the calls, which it makes in order.
pub struct Exposed {
    /// For each call, the inputs, and the framework's results of the nodes that are replaced.
    calls: Vec<Tensors>,
    runs: BTreeMap<Part, Result<Vec<Outputs>, Stop>>,
}

impl Exposed {
    pub fn new(calls: Vec<Tensors>) -> Self {
        Self { calls, runs: BTreeMap::new() }
    }

    /// TVM's values of these tensors in each call.
    pub fn run(
        &mut self,
        harness: &mut Harness,
        session: &Session,
        model: &Model,
        names: &[String],
    ) -> Result<Result<Vec<Outputs>, Stop>> {
        let writers = model.state.iter().flat_map(|state| state.writers.clone());
        let part = Part::computing(model, writers, names.to_vec());
        if !self.runs.contains_key(&part) {
            let run = match self.calls.iter().map(|tensors| part.feeds(tensors)).collect::<Option<Vec<_>>>() {
                Some(samples) => session.run(harness, &samples, Some((model, &part)), Stage::Run)?,
                None => Err(Stop::Unjudged(Verdict::Undecided, "its calls take different branches".into())),
            };
            self.runs.insert(part.clone(), run);
        }
        Ok(self.runs[&part].clone())
    }
}

/// A model on one sample.
pub struct ModelSubject<'a> {
    pub session: &'a Session,
    pub model: &'a Model,
    /// What TVM returned for the model as it is, but for the nodes that are replaced.
    plain: Outputs,
    runs: &'a mut Exposed,
    /// The place of the sample among those of `runs`.
    place: usize,
    /// How many tensors the last compile returned.
    exposed: usize,
}

/// A step, with the framework's results if it took the operands.
type Replayed = (Step, Option<Outputs>);

pub struct Run {
    /// What TVM returned; nothing, if it was another number of tensors than was asked for.
    tensors: Tensors,
    count: usize,
    /// The steps between the tensors, or none if the whole model is one.
    exposure: Option<Exposure>,
}

/// The steps of one run.
#[derive(Default)]
pub struct Layers {
    pub layers: Vec<Layer>,
    /// What TVM returned.
    pub tensors: Tensors,
    /// Whether the model's outputs differ from the framework's.
    pub differs: bool,
    pub is_end_to_end: bool,
    /// How many outputs TVM returned, if the model has another number.
    pub miscount: Option<usize>,
    /// Why the steps could not be run in the framework.
    pub failure: Option<String>,
}

impl Assessment for Layers {
    fn verdict(&self) -> Verdict {
        if self.failure.is_some() {
            return Verdict::Undecided;
        }
        let rulings = self.layers.iter().map(|layer| layer.status).chain(self.miscount.map(|_| Ruling::Guilty));
        Ruling::verdict(&rulings.collect_vec(), self.differs)
    }

    fn is_inconclusive(&self) -> bool {
        self.is_end_to_end && self.differs
    }
}

/// TVM's tensors, and the framework's where TVM returned none.
pub fn overlay(model: &Model, tvm: &Tensors) -> Tensors {
    model.tensors.clone().into_iter().chain(tvm.clone()).collect()
}

/// TVM may hold an intermediate tensor in another shape or type, if its values are the same and
/// nothing comes of it.
fn excuse_layouts(model: &Model, tvm: &Tensors, layers: &mut [Layer]) {
    let is_harmless = model.outputs.iter().all(|name| tvm[name].is_like(&model.tensors[name]))
        && tvm.iter().all(|(name, tensor)| tensor.size() == model.tensors[name].size());
    for layer in layers.iter_mut().filter(|layer| layer.kind.is_some_and(Kind::is_structural)) {
        if is_harmless && layer.own.as_ref().is_some_and(|own| own.first.is_none()) {
            (layer.status, layer.kind) = (Ruling::Legal, None);
        }
    }
}

/// Whether a node makes integers of floats, so that another order of arithmetic may flip them.
fn rounds(model: &Model, node: &Node) -> bool {
    let is_float = |name: &String| model.tensors.get(name).map(Stored::is_float);
    node.operands().any(|name| is_float(name) == Some(true)) && node.results().any(|name| is_float(name) != Some(true))
}

/// Rules on a branch or a loop that differs from the framework's, by the copy of its nodes. Those layers explain it if
/// it gives what they give. It is guilty itself if they give what the framework does.
fn rule_by_copy(model: &Model, tensors: &Tensors, layer: &mut Layer, expected: &[Stored]) -> Result<()> {
    let Some(&at) = layer.step.nodes.last().filter(|_| layer.status != Ruling::Legal) else { return Ok(()) };
    let node = &model.nodes[at];
    let copy = |name| tensors.get(node.forwards.get(node.outputs.iter().position(|own| own == name)?)?);
    let Some(copies) = layer.step.results.iter().map(copy).collect::<Option<Vec<_>>>() else { return Ok(()) };
    let all_agree = |others: Vec<&Stored>| {
        others
            .into_iter()
            .zip(&copies)
            .map(|(other, copy)| agree(copy, other))
            .process_results(|mut all| all.all(|is| is))
    };
    if all_agree(layer.step.results.iter().map(|name| &tensors[name]).collect())? {
        (layer.status, layer.kind, layer.detail) = (Ruling::Legal, None, None);
    } else if all_agree(expected.iter().collect())?
        && !model.nodes[at - node.inner..at].iter().any(|own| rounds(model, own))
    {
        (layer.status, layer.kind) = (Ruling::Guilty, layer.kind.or(Some(Kind::Value)));
    }
    Ok(())
}

impl<'a> ModelSubject<'a> {
    pub fn new(session: &'a Session, model: &'a Model, plain: Outputs, runs: &'a mut Exposed, place: usize) -> Self {
        Self { session, model, plain, runs, place, exposed: model.outputs.iter().unique().count() }
    }

    fn plan(&self, exposure: Option<Exposure>) -> Plan<'a> {
        Plan::new(self.model, exposure == Some(Exposure::Quantized) || self.session.has_integer_regions())
    }

    /// The outputs, then the results of the other steps, and the state.
    fn wanted(&self, exposure: Exposure) -> Vec<String> {
        let plan = self.plan(Some(exposure));
        let results = plan.steps().into_iter().flat_map(|step| step.results);
        let state = plan.state().filter(|state| !state.is_hidden).map(|state| state.name.clone());
        self.model.outputs.iter().cloned().chain(results).chain(state).unique().collect()
    }

    fn observed(&self, names: &[String], values: Vec<Stored>, exposure: Option<Exposure>) -> Run {
        let (count, pairs) = (values.len(), names.iter().zip(values));
        let with_qparams =
            pairs.map(|(name, stored)| (name.clone(), stored.with_qparams_of(&self.model.tensors[name])));
        Run { tensors: with_qparams.filter(|_| count == names.len()).collect(), count, exposure }
    }

    fn all_agree(&self, tvm: &Tensors, other: &Tensors) -> Result<bool> {
        self.model.outputs.iter().try_fold(true, |all, name| Ok(all && agree(&tvm[name], &other[name])?))
    }

    /// Each step with the framework's results on TVM's operands, then each output that no step computes.
    fn steps(&self, harness: &mut Harness, plan: &Plan, tvm: &Tensors) -> Result<Result<Vec<Replayed>, Stop>> {
        let is_state = |name: &String| plan.state().any(|state| state.name == *name);
        let steps = plan.steps().into_iter().filter(|step| !step.results.iter().all(is_state)).collect_vec();
        let is_computed = |name: &&String| is_state(name) || steps.iter().any(|step| step.results.contains(name));
        let returned = self.model.outputs.iter().filter(|name| !is_computed(name)).unique().collect_vec();
        let returned = returned.into_iter().map(|name| {
            (Step { nodes: vec![], results: vec![name.clone()] }, Some(vec![self.model.tensors[name].clone()]))
        });
        let expected = self.session.replay(harness, self.model, &steps, tvm)?;
        Ok(expected.map(|expected| steps.iter().cloned().zip(expected).chain(returned).collect()))
    }
}

impl Subject for ModelSubject<'_> {
    type Run = Run;
    type Assessment = Layers;

    fn route(&self) -> Route {
        self.session.route
    }

    fn run(&mut self, _: &mut Harness) -> Result<Result<Run, Stop>> {
        let exposure = (self.wanted(Exposure::Everything).len() == self.exposed).then_some(Exposure::Everything);
        Ok(Ok(self.observed(&self.model.outputs, self.plain.clone(), exposure)))
    }

    fn expose(&mut self, harness: &mut Harness, exposure: Exposure) -> Result<Option<Result<Run, Stop>>> {
        let names = self.wanted(exposure);
        let is_repeat = names.len() == std::mem::replace(&mut self.exposed, names.len());
        if is_repeat || names.iter().all(|name| self.model.outputs.contains(name)) {
            return Ok(None);
        }
        Ok(Some(
            match self.runs.run(harness, self.session, self.model, &names)?.map(|mut runs| runs.swap_remove(self.place))
            {
                Ok(values) if values.len() == names.len() => Ok(self.observed(&names, values, Some(exposure))),
                Ok(_) => Err(Stop::Unjudged(Verdict::Undecided, "it returns another number of them".into())),
                Err(stop) => Err(stop),
            },
        ))
    }

    fn assess(&mut self, harness: &mut Harness, run: &Run) -> Result<Layers> {
        let (model, tvm, plan) = (self.model, &run.tensors, &self.plan(run.exposure));
        if tvm.is_empty() {
            return Ok(Layers { miscount: Some(run.count), differs: true, ..Layers::default() });
        }
        let (differs, is_end_to_end) = (!self.all_agree(tvm, &model.tensors)?, run.exposure.is_none());
        let steps = match (is_end_to_end, differs) {
            (false, _) => match self.steps(harness, plan, tvm)? {
                Ok(steps) => steps,
                Err(stop) => return Ok(Layers { failure: Some(stop.reason()), differs, ..Layers::default() }),
            },
            (true, false) => vec![],
            (true, true) => {
                let whole = plan.whole();
                let expected = whole.results.iter().map(|name| model.tensors[name].clone()).collect();
                vec![(whole, Some(expected))]
            }
        };
        let (tensors, Session { route, options, .. }) = (&overlay(model, tvm), self.session);
        let lowering = Lowering::new(model, tensors, *route, options);
        let judge = LayerJudge {
            lowering,
            plan,
            framework: model.framework.as_deref().unwrap_or(route.reference()),
            is_end_to_end,
        };
        let rule = |(step, expected): &Replayed| {
            crate::interrupt::check()?;
            let mut layer =
                judge.layer(step, expected.as_deref(), &mut || self.session.nudged(harness, model, step, tvm))?;
            if let Some(expected) = expected.as_ref().filter(|_| !is_end_to_end) {
                rule_by_copy(model, tensors, &mut layer, expected)?;
                state::blame_hidden(harness, self.session, &judge, tvm, &mut layer)?;
            }
            Ok(layer)
        };
        let mut layers = [state::returned(&judge, tvm)?, steps.iter().map(rule).collect::<Result<_>>()?].concat();
        excuse_layouts(model, tvm, &mut layers);
        Ok(Layers { layers, tensors: tvm.clone(), differs, is_end_to_end, ..Layers::default() })
    }

    fn splice(&self, plain: &Run, exposed: &Run) -> Result<Option<Run>> {
        if plain.tensors.is_empty() {
            return Ok(Some(Run { tensors: Tensors::new(), ..*plain }));
        }
        let mut outputs = plain.tensors.iter();
        let is_same =
            outputs.try_fold(true, |all, (name, own)| own.equals(&exposed.tensors[name]).map(|is| all && is))?;
        let tensors = exposed.tensors.clone().into_iter().chain(plain.tensors.clone()).collect();
        Ok((!is_same).then_some(Run { tensors, ..*exposed }))
    }
}
