//! A model on all its inputs: one compile, the outputs of each, and the layers of those that drift most.

use std::rc::Rc;

use itertools::Itertools;

use super::advice::advise;
use super::file::Inputs;
use super::outputs::Survey;
use super::session::{Outputs, Session};
use super::stopped::{self, bisect};
use super::subject::{Exposed, ModelSubject};
use super::verdict::ModelVerdict;
use crate::case::Verdict;
use crate::error::{Error, Result};
use crate::frontend::{Feeds, Model, Tensors};
use crate::oracle::{Depth, Harness, Stop, judge_stepwise};
use crate::runner::Stage;
use crate::target::{Executor, Key};

/// Layers are judged on as many inputs as have about this many elements in all their tensors,
const MOST_ELEMENTS: usize = 1 << 25;
/// on at least this many,
const FEWEST_JUDGED: usize = 2;
/// and on no more than have this many layers in all, since the framework loads each apart.
const MOST_LAYERS: usize = 4096;
/// Where each input needs compiles of its own, they are judged on at most this many.
const MOST_APART: usize = 4;

/// Runs the model as it is. Where Relay's graph executor cannot, and the user named none, the VM does.
fn run_plain(
    harness: &mut Harness,
    session: &mut Session,
    samples: &[Feeds],
    may_choose_executor: bool,
) -> Result<Result<Vec<Outputs>, Stop>> {
    let plain = session.run(harness, samples, None, Stage::Run)?;
    let mut with_vm = session.clone();
    with_vm.options.executor = Executor::Vm;
    let has_choice = may_choose_executor && session.route.options().contains(&Key::Executor);
    if plain.is_ok()
        || !has_choice
        || with_vm.route.check(&with_vm.options).is_err()
        || !session.is_dynamic(harness, &samples[0])?
    {
        return Ok(plain);
    }
    *session = with_vm;
    session.run(harness, samples, None, Stage::Run)
}

/// The first sample on which TVM stops, where it stops on them all together.
fn first_stopping(harness: &mut Harness, session: &Session, samples: &[Feeds], stop: &Stop) -> Result<usize> {
    let is_early =
        matches!(stop, Stop::Bug(crash) if crash.failure.stage != Stage::Run) || stop.verdict() == Verdict::Unsupported;
    if samples.len() == 1 || is_early && session.run(harness, &samples[..1], None, Stage::Run)?.is_err() {
        return Ok(0);
    }
    bisect(0, samples.len(), |count| Ok(session.run(harness, &samples[..count], None, Stage::Run)?.is_err()))
}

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
fn graver(first: ModelVerdict, second: ModelVerdict) -> ModelVerdict {
    let (mut kept, other) =
        if gravity(second.verdict) > gravity(first.verdict) { (second, first) } else { (first, second) };
    other.blockers.into_iter().for_each(|blocker| blocker.join(&mut kept.blockers));
    kept.notes = kept.notes.into_iter().chain(other.notes).unique().collect();
    kept
}

/// One entry point of a file, on the user's inputs.
struct Trial<'a> {
    session: &'a Session,
    inputs: &'a Inputs,
    /// The samples. A model with state is called on them in order.
    samples: &'a [Feeds],
    /// The call on the first.
    first: &'a Model,
}

impl Trial<'_> {
    /// The call on a sample, in which the same nodes are replaced as in the first.
    fn call(&self, harness: &mut Harness, sample: usize) -> Result<Result<Model, Stop>> {
        let first = self.first;
        if sample == 0 {
            return Ok(Ok(first.clone()));
        }
        let start = if first.has_state() { 0 } else { sample };
        Ok(self.session.describe(harness, &self.samples[start..=sample])?.map(|mut model| {
            let state = first.state.iter().filter_map(|state| first.tensors.get_key_value(&state.name));
            model.initial = state.map(|(name, stored)| (name.clone(), stored.clone())).collect();
            let replaced = first.replaced.iter().map(|at| &first.nodes[*at].outputs).collect_vec();
            model.replace(model.nodes.iter().positions(|node| replaced.contains(&&node.outputs)).collect_vec());
            if first.outputs.iter().all(|name| model.tensors.contains_key(name)) && !replaced.is_empty() {
                model.outputs.clone_from(&first.outputs);
            }
            model
        }))
    }

    /// The framework's outputs for each sample.
    fn expected(&self, harness: &mut Harness) -> Result<Vec<Outputs>> {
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

    fn place(&self, sample: usize) -> String {
        let noun = if self.first.has_state() { "in call" } else { "on input" };
        format!("; {noun} {} of {}", sample + 1, self.samples.len())
    }

    /// The verdict on a model that TVM has run as it is.
    fn of_outputs(&self, harness: &mut Harness, tvm: Vec<Outputs>) -> Result<ModelVerdict> {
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
    fn of_rest(&self, harness: &mut Harness) -> Result<ModelVerdict> {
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
                Err(stop) => {
                    let reason = format!("with the framework's tensors in it, it does not run: {}", stop.reason());
                    return Ok(ModelVerdict::stopped(route, Stop::Unjudged(Verdict::Undecided, reason)));
                }
            }
        }
        let (calls, framework) = (tensors(&described), described.iter().map(Model::returned).collect());
        let survey = Survey::new(model, &self.samples[..count], tvm, framework);
        let mut checked = self.judge_layers(harness, &(0..count).collect_vec(), &calls, &survey.tvm)?;
        let note = || format!("Only {count} of {} inputs were judged; --layerwise asks for more.", self.samples.len());
        checked.notes.extend((count < self.samples.len()).then(note));
        Ok(ModelVerdict { survey, ..checked })
    }

    /// The verdict on a model that draws numbers. TVM is given the framework's.
    fn of_arbitrary(&self, harness: &mut Harness) -> Result<ModelVerdict> {
        let mut model = self.first.clone();
        model.replace(arbitrary(self.first));
        let mut checked = Trial { first: &model, ..*self }.of_rest(harness)?;
        let ops = arbitrary(&model).map(|at| &model.nodes[at].op).unique().join(", ");
        checked.notes.push(format!("No value of {ops} is wrong, so TVM was given those of {}.", checked.framework));
        Ok(checked)
    }

    /// The layers that TVM can run, once all that stops it on this sample is replaced.
    fn between_blockers(&self, harness: &mut Harness, mut model: Model, sample: usize) -> Result<Option<ModelVerdict>> {
        model.replace(arbitrary(&model).collect_vec());
        let (makers, activations) = (model.makers(), model.activations());
        let is_computed = |name: &&String| {
            let is_seen = model.tensors.contains_key(*name) && !model.hidden.contains(*name);
            is_seen && makers.get(name).is_some_and(|at| !model.replaced.contains(at))
        };
        let read =
            model.replaced.iter().flat_map(|at| model.nodes[*at].inputs.iter().chain(&model.nodes[*at].forwards));
        let outputs = model.outputs.iter().chain(read.filter(|name| activations.contains(name)));
        let outputs = outputs.filter(is_computed).unique().cloned().collect_vec();
        let model = Model { outputs, ..model };
        let trial = Trial { first: &model, samples: &self.samples[sample..], ..*self };
        (!model.outputs.is_empty() && model.earlier.is_empty()).then(|| trial.of_rest(harness)).transpose()
    }

    /// The verdict on a model that gave no outputs.
    fn of_stop(&self, harness: &mut Harness, stop: Stop) -> Result<ModelVerdict> {
        let (session, mut checked) = (self.session, ModelVerdict::stopped(self.session.route, stop.clone()));
        let framework = self.expected(harness)?;
        checked.survey = Survey::new(self.first, self.samples, vec![], framework);
        if matches!(stop, Stop::Unjudged(..)) {
            return Ok(checked);
        }
        self.inputs.on_blocker.inspect(|announce| announce(&format!("TVM stops: {}", stop.reason())));
        let sample = first_stopping(harness, session, self.samples, &stop)?;
        let model = self.call(harness, sample)?.unwrap_or_else(|_| self.first.clone());
        let mut found = vec![stopped::locate(harness, session, &model, &stop)?];
        let first = &found[0].blocker;
        checked.blamed.clone_from(&first.blamed_op);
        checked
            .detail
            .extend(first.node.iter().zip(&first.blamed_op).map(|(node, op)| format!("; at the node {node} ({op})")));
        checked.detail.extend((self.samples.len() > 1).then(|| self.place(sample)));
        let mut behind = None;
        if let Some(announce) = self.inputs.on_blocker {
            announce(&format!("Found {}", first.line()));
            let mut rest = model.clone();
            match stopped::look_behind(harness, session, &mut rest, &mut found, announce)? {
                Some(reason) => checked.notes.push(format!("There may be more blockers: {reason}.")),
                None => behind = self.between_blockers(harness, rest, sample)?,
            }
            checked.notes.extend(advise(harness, session, &model, &mut found)?);
        }
        checked.blockers = found.into_iter().map(|found| found.blocker).collect();
        if let Some(behind) = behind {
            let words =
                format!("With the framework's tensors in place of those nodes, the rest gives {}", behind.verdict);
            checked.notes.push(format!("{words}: {}.", behind.detail));
            checked.notes.extend(behind.notes);
            checked.blockers.extend(behind.blockers);
            (checked.layers, checked.framework) = (behind.layers, behind.framework);
        }
        Ok(checked)
    }
}

/// The positions of the nodes whose results are random or uninitialized.
fn arbitrary(model: &Model) -> impl Iterator<Item = usize> {
    model.nodes.iter().positions(|node| node.is_arbitrary)
}

/// The samples that the model is called on, and its call on the first.
fn described(harness: &mut Harness, session: &Session, inputs: &Inputs) -> Result<Result<(Vec<Feeds>, Model), Stop>> {
    let described = match session.samples(harness, inputs)? {
        Ok(samples) => session.describe(harness, &samples[..1])?.map(|model| (samples, model)),
        Err(stop) => Err(stop),
    };
    let Ok((mut samples, model)) = described else { return Ok(described) };
    if !inputs.feeds.is_empty() {
        let fed: Vec<_> =
            inputs.feeds.iter().map(|feed| feed.pairs(&model.outputs, &model.inputs)).flatten_ok().try_collect()?;
        samples = session.decoded(harness, &samples, &fed, inputs.steps)?;
    }
    if samples.len() == 1 && model.has_state() {
        samples.push(samples[0].clone());
    }
    Ok(Ok((samples, model)))
}

/// The verdict on the entry point that TVM imports, and the keys of the file's other signatures.
fn of_entry(
    harness: &mut Harness,
    session: &mut Session,
    inputs: &Inputs,
    may_choose_executor: bool,
) -> Result<(ModelVerdict, Vec<String>)> {
    let (route, asked) = (session.route, session.options.executor);
    let (samples, model) = match described(harness, session, inputs)? {
        Ok(described) => described,
        Err(stop) => return Ok((ModelVerdict::stopped(route, stop), vec![])),
    };
    let run = |harness: &mut Harness| run_plain(harness, session, &samples, may_choose_executor);
    let (plain, aside) = harness.confirmed(route, |_| false, run)?;
    let trial = Trial { session, inputs, samples: &samples, first: &model };
    let mut checked = match plain {
        Ok(_) if arbitrary(&model).next().is_some() => trial.of_arbitrary(harness)?,
        Ok(outputs) => trial.of_outputs(harness, outputs)?,
        Err(stop) => trial.of_stop(harness, stop)?,
    };
    let notes = [
        (session.options.executor != asked).then(|| {
            "It ran in Relay's VM, since the graph executor takes neither run-time shapes nor branches.".to_string()
        }),
        model.framework.as_ref().map(|own| format!("{} cannot run it, so {own} is the framework.", route.reference())),
        model
            .has_state()
            .then(|| format!("It has state, so both sides made {} calls from the same start.", samples.len())),
        (!model.left_out.is_empty())
            .then(|| format!("TVM imports one entry point, so this was left out: {}.", model.left_out.join(", "))),
        aside.map(|aside| format!("Before this, {aside}.")),
    ];
    checked.notes.extend(notes.into_iter().flatten());
    checked.framework = model.framework.unwrap_or(checked.framework);
    Ok((checked, model.signatures))
}

/// Says whether TVM is right on a model, and if not, where. The session is left as the verdict was reached.
pub fn checked(
    harness: &mut Harness,
    session: &mut Session,
    inputs: &Inputs,
    may_choose_executor: bool,
) -> Result<ModelVerdict> {
    let (mut checked, signatures) = of_entry(harness, session, inputs, may_choose_executor)?;
    let (survey, seeded) = (std::mem::take(&mut checked.survey), inputs.seeded());
    for key in signatures.into_iter().filter(|_| session.signature.is_none()) {
        let mut other = session.clone();
        other.signature = Some(key.clone());
        let mut own = match of_entry(harness, &mut other, &seeded, may_choose_executor) {
            Err(Error::Input(reason)) => {
                ModelVerdict::stopped(session.route, Stop::Unjudged(Verdict::Undecided, reason))
            }
            own => own?.0,
        };
        own.detail += &format!("; in the signature {key}");
        own.notes.push(format!("On seeded inputs, the signature {key} gives {}.", own.verdict));
        checked = graver(checked, own);
    }
    Ok(ModelVerdict { survey, ..checked })
}
