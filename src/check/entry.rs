//! The calls of a model that TVM runs: the outputs of each, and the layers of those that drift most.

use std::rc::Rc;

use itertools::Itertools;

use super::file::Inputs;
use super::outputs::Survey;
use super::session::{Outputs, Session};
use super::subject::{Exposed, ModelSubject};
use super::verdict::ModelVerdict;
use crate::case::Verdict;
use crate::error::Result;
use crate::frontend::{Feeds, Model, Node, Tensors};
use crate::oracle::{Depth, Harness, Stop, judge_stepwise};

/// Layers are judged on as many inputs as have about this many elements in all their tensors,
const MOST_ELEMENTS: usize = 1 << 25;
/// on at least this many,
const FEWEST_JUDGED: usize = 2;
/// and on no more than have this many layers in all, since the framework loads each apart.
const MOST_LAYERS: usize = 4096;
/// Where each input needs compiles of its own, they are judged on at most this many.
const MOST_APART: usize = 4;

/// Whether one compile of a part cannot serve several inputs. The copy of a branch may be invalid on another, and what
/// stands in for a node may have other sizes there.
fn is_compiled_apart(model: &Model) -> bool {
    model.has_branches() || model.has_symbolic_dims && !model.replaced.is_empty()
}

fn affordable(model: &Model) -> usize {
    let elements: usize = model.tensors.values().map(|tensor| tensor.size()).sum();
    let most = if is_compiled_apart(model) { MOST_APART } else { MOST_LAYERS / model.nodes.len().max(1) };
    (MOST_ELEMENTS / elements.max(1)).min(most).max(FEWEST_JUDGED)
}

/// How much a verdict on one input says, beside those on the others.
fn gravity(verdict: Verdict) -> usize {
    let mild = [Verdict::Match, Verdict::Rounding, Verdict::ReferenceFault, Verdict::Undecided, Verdict::Unsupported];
    mild.iter().position(|other| *other == verdict).unwrap_or(mild.len())
}

/// Of two verdicts the graver, or else the first, with the blockers and the notes of both.
pub fn graver(first: ModelVerdict, second: ModelVerdict) -> ModelVerdict {
    let (mut kept, other) =
        if gravity(second.verdict) > gravity(first.verdict) { (second, first) } else { (first, second) };
    other.blockers.into_iter().for_each(|blocker| blocker.join(&mut kept.blockers));
    kept.notes = kept.notes.into_iter().chain(other.notes).unique().collect();
    kept
}

/// One entry point of a file, on the user's inputs.
pub struct EntryPoint<'a> {
    pub session: &'a Session,
    pub inputs: &'a Inputs,
    /// The samples. A model with state is called on them in order.
    pub samples: &'a [Feeds],
    /// The call on the first.
    pub first: &'a Model,
}

impl EntryPoint<'_> {
    /// The call on a sample, in which the same nodes are replaced as in the first.
    pub fn call(&self, harness: &mut Harness, sample: usize) -> Result<Result<Model, Stop>> {
        let first = self.first;
        if sample == 0 {
            return Ok(Ok(first.clone()));
        }
        let start = if first.has_state() { 0 } else { sample };
        Ok(self.session.describe(harness, &self.samples[start..=sample])?.map(|mut model| {
            let state = first.state.iter().filter_map(|state| first.tensors.get_key_value(&state.name));
            model.initial = state.map(|(name, stored)| (name.clone(), stored.clone())).collect();
            let replaced = first.replaced.iter().map(|at| &first.nodes[*at].outputs).collect_vec();
            let is_replaced =
                |node: &Node| replaced.contains(&&node.outputs) || node.is_arbitrary && !replaced.is_empty();
            model.replace(model.nodes.iter().positions(is_replaced).collect_vec());
            if first.outputs.iter().all(|name| model.tensors.contains_key(name)) && !replaced.is_empty() {
                model.outputs.clone_from(&first.outputs);
            }
            model
        }))
    }

    /// The framework's outputs for each sample.
    pub fn expected(&self, harness: &mut Harness) -> Result<Vec<Outputs>> {
        if self.samples.len() == 1 {
            Ok(vec![self.first.returned()])
        } else {
            self.session.reference(harness, self.samples)
        }
    }

    fn judged_count(&self) -> usize {
        self.inputs.layerwise.unwrap_or_else(|| affordable(self.first)).min(self.samples.len())
    }

    /// The gravest verdict on the `chosen` samples. `calls` has the tensors that TVM is given for each sample, and
    /// `plain` what it returned.
    fn judge_layers(
        &self,
        harness: &mut Harness,
        chosen: &[usize],
        calls: &[Tensors],
        plain: &[Outputs],
    ) -> Result<ModelVerdict> {
        let (session, count) = (self.session, self.samples.len());
        let mut gravest: Option<ModelVerdict> = None;
        for group in chosen.chunks(if is_compiled_apart(self.first) { 1 } else { chosen.len() }) {
            let run = match self.first.has_state() {
                true => (0..=*group.iter().max().expect("a chunk has items")).collect(),
                false => group.to_vec(),
            };
            let mut exposed = Exposed::new(run.iter().map(|sample| calls[*sample].clone()).collect());
            for (place, &sample) in run.iter().enumerate().filter(|(_, sample)| group.contains(sample)) {
                let mut checked = match self.call(harness, sample)?.map(Rc::new) {
                    Ok(model) => {
                        let mut subject =
                            ModelSubject::new(session, &model, plain[sample].clone(), &mut exposed, place);
                        let judged = judge_stepwise(&mut subject, harness, Depth::EveryStep, |_| false)?;
                        ModelVerdict::concluded(session, &model, judged)
                    }
                    Err(stop) => ModelVerdict::stopped(session.route, stop),
                };
                checked.blame_in_region(harness)?;
                if count > 1 && checked.verdict != Verdict::Match {
                    checked.detail += &self.place(sample);
                }
                if checked.verdict.is_bug() && self.inputs.on_blocker.is_none() {
                    return Ok(checked);
                }
                gravest = gravest.into_iter().chain([checked]).reduce(graver);
            }
        }
        Ok(gravest.expect("a sample is chosen"))
    }

    pub fn place(&self, sample: usize) -> String {
        let noun = if self.first.has_state() { "in call" } else { "on input" };
        format!("; {noun} {} of {}", sample + 1, self.samples.len())
    }

    /// The verdict on a model that TVM has run as it is.
    pub fn of_outputs(&self, harness: &mut Harness, tvm: Vec<Outputs>) -> Result<ModelVerdict> {
        let (model, count, judged) = (self.first, self.samples.len(), self.judged_count());
        let survey = Survey::new(model, self.samples, tvm, self.expected(harness)?);
        // The last call shows a write that any other has lost, and the first shows what is wrong without one.
        let ends = [count - 1, 0].into_iter().filter(|_| model.has_state());
        let chosen = ends.chain(survey.worst_first()?).unique().take(judged).collect_vec();
        let calls = self.samples.iter().map(|sample| sample.iter().cloned().collect()).collect_vec();
        let mut checked = self.judge_layers(harness, &chosen, &calls, &survey.tvm)?;
        checked.notes.extend((judged < count).then(|| {
            format!("Layers were judged on the {judged} of {count} inputs that drift most; --layerwise asks for more.")
        }));
        Ok(ModelVerdict { survey, ..checked })
    }

    /// The verdict on the nodes that are not replaced. Each sample needs the framework's tensors, so few are run.
    pub fn of_rest(&self, harness: &mut Harness) -> Result<ModelVerdict> {
        let (model, route) = (self.first, self.session.route);
        let count = self.judged_count().max(if model.has_state() { FEWEST_JUDGED } else { 1 });
        let mut described = vec![];
        for sample in 0..count {
            match self.call(harness, sample)? {
                Ok(call) => described.push(call),
                Err(stop) => return Ok(ModelVerdict::stopped(route, stop)),
            }
        }
        let (mut tvm, is_apart) = (vec![], is_compiled_apart(model) && !model.has_state());
        let tensors = |calls: &[Model]| calls.iter().map(|call| call.tensors.clone()).collect_vec();
        for group in described.chunks(if is_apart { 1 } else { count }) {
            match Exposed::new(tensors(group)).run(harness, self.session, &group[0], &group[0].outputs)? {
                Ok(outputs) => tvm.extend(outputs),
                // Behind a blocker, the inputs so far still have layers to judge.
                Err(_) if !tvm.is_empty() && !model.replaced.iter().all(|at| model.nodes[*at].is_arbitrary) => break,
                Err(stop) => {
                    let reason = format!("with the framework's tensors in it, it does not run: {}", stop.reason());
                    return Ok(ModelVerdict::stopped(route, Stop::Unjudged(Verdict::Undecided, reason)));
                }
            }
        }
        let (count, described) = (tvm.len(), &described[..tvm.len()]);
        let (calls, framework) = (tensors(described), described.iter().map(Model::returned).collect());
        let survey = Survey::new(model, &self.samples[..count], tvm, framework);
        let mut checked = self.judge_layers(harness, &(0..count).collect_vec(), &calls, &survey.tvm)?;
        let note = || format!("Only the first {count} of {} inputs were judged.", self.samples.len());
        checked.notes.extend((count < self.samples.len()).then(note));
        Ok(ModelVerdict { survey, ..checked })
    }

    /// The verdict on a model that draws numbers. TVM is given the framework's.
    pub fn of_arbitrary(&self, harness: &mut Harness) -> Result<ModelVerdict> {
        let mut model = self.first.clone();
        model.replace(model.arbitrary());
        let mut checked = EntryPoint { first: &model, ..*self }.of_rest(harness)?;
        let ops = model.arbitrary().into_iter().map(|at| &model.nodes[at].op).unique().join(", ");
        checked.notes.push(format!("No value of {ops} is wrong, so TVM was given those of {}.", checked.framework));
        Ok(checked)
    }
}
