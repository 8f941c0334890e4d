//! Runs a model as often as it takes to reach a verdict.

use itertools::Itertools;

use super::difference::agree;
use super::file::Inputs;
use super::layer::{Judge, Layer, Status};
use super::lower::Lowering;
use super::session::Session;
use super::steps::{Plan, Step};
use crate::case::Verdict;
use crate::error::Result;
use crate::judge::{Crash, Kind};
use crate::model::Model;
use crate::model::{Stored, Tensors};
use crate::options::Fq2i;
use crate::route::Route;
use crate::worker::Failure;

/// What became of a model.
pub struct Triage {
    pub route: Route,
    pub verdict: Verdict,
    /// The bug in a few words, if there is one.
    pub title: Option<String>,
    pub detail: String,
    pub crash: Option<Crash>,
    /// Each step, in order of execution.
    pub layers: Vec<Layer>,
    /// The first guilty layer, or the first that differs legally.
    pub culprit: Option<usize>,
    pub(super) model: Option<Model>,
    /// What TVM returned.
    pub(super) tensors: Tensors,
}

impl Triage {
    fn new(route: Route, verdict: Verdict, detail: String) -> Self {
        let (layers, tensors) = (vec![], Tensors::new());
        Self { route, verdict, title: None, detail, crash: None, layers, culprit: None, model: None, tensors }
    }

    fn of_failure(route: Route, failure: Failure) -> Self {
        let crash = Crash::new(failure);
        if crash.is_external() || (crash.is_timeout() && !crash.failure.stage.is_tvm()) {
            Self::new(route, Verdict::Undecided, format!("the worker could not go on: {}", crash.title()))
        } else if !crash.failure.stage.is_tvm() {
            Self::new(route, Verdict::ReferenceFault, format!("{} fails: {}", route.reference(), crash.title()))
        } else if crash.is_refusal() {
            Self::new(route, Verdict::Unsupported, crash.gist)
        } else {
            let verdict = if crash.is_timeout() { Verdict::Timeout } else { Verdict::Crash };
            let detail = if crash.gist.is_empty() { crash.title() } else { crash.gist.clone() };
            Self { title: Some(crash.title()), crash: Some(crash), ..Self::new(route, verdict, detail) }
        }
    }

    pub fn culprit(&self) -> Option<&Layer> {
        self.culprit.map(|at| &self.layers[at])
    }

    /// The operator of the first guilty layer.
    pub fn blamed_op(&self) -> Option<&str> {
        self.culprit().filter(|_| self.verdict == Verdict::WrongResult).map(|layer| &*layer.op)
    }

    fn first(&self, status: Status) -> Option<usize> {
        self.layers.iter().position(|layer| layer.status == status)
    }

    fn conclude(&mut self, verdict: Verdict, detail: String) {
        (self.verdict, self.detail) = (verdict, detail);
    }

    /// The layer at `at`, and why it is not simply legal.
    fn explain(&self, at: usize) -> String {
        let Layer { name, op, detail, .. } = &self.layers[at];
        format!("layer {} ({op} {name}): {}", at + 1, detail.as_deref().unwrap_or_default())
    }

    fn blame(&mut self, at: usize) {
        (self.culprit, self.title) = (Some(at), Some(self.layers[at].title()));
        self.conclude(Verdict::WrongResult, self.explain(at));
    }

    /// The verdict on outputs that differ from the framework's, where no layer is guilty.
    fn acquit(&mut self) {
        let (framework, count) = (self.route.reference(), self.layers.len());
        let flips = self.layers.iter().enumerate();
        let flips = flips.filter_map(|(at, layer)| Some((at, layer, layer.total.as_ref()?.first.as_ref()?)));
        let flip = flips.map(|(at, layer, place)| (at, place.describe(&layer.tensor, framework))).next();
        if let Some(at) = self.first(Status::Undecided) {
            self.conclude(
                Verdict::Undecided,
                format!("TVM differs from {framework}, and nothing decides {}", self.explain(at)),
            );
        } else if let Some(at) = self.first(Status::ReferenceFault) {
            let fault = format!("{framework} leaves the legal values in {}", self.explain(at));
            self.conclude(Verdict::ReferenceFault, format!("TVM is legal in all {count} layer(s), but {fault}"));
        } else if let Some((at, place)) = flip {
            let Layer { name, op, .. } = &self.layers[at];
            self.conclude(Verdict::Rounding, format!("the first flip is in layer {} ({op} {name}): {place}", at + 1));
            self.culprit = Some(at);
        } else {
            self.conclude(Verdict::Rounding, format!("TVM differs from {framework}, and every layer is legal"));
        }
    }
}

/// TVM's values of `names`.
fn observed<'a>(model: &Model, names: impl IntoIterator<Item = &'a String>, values: Vec<Stored>) -> Tensors {
    let pairs = names.into_iter().zip(values);
    pairs.map(|(name, stored)| (name.clone(), stored.on_grid_of(&model.tensors[name]))).collect()
}

/// TVM's tensors, and the framework's where TVM returned none.
pub(super) fn overlay(model: &Model, tvm: &Tensors) -> Tensors {
    model.tensors.clone().into_iter().chain(tvm.clone()).collect()
}

fn all_agree<'a>(names: impl IntoIterator<Item = &'a String>, tvm: &Tensors, other: &Tensors) -> Result<bool> {
    names.into_iter().try_fold(true, |all, name| Ok(all && agree(&tvm[name], &other[name])?))
}

/// One model, whose outputs TVM has computed.
struct Inquiry<'a, 'b> {
    session: &'a mut Session<'b>,
    model: &'a Model,
    plan: Plan<'a>,
    outputs: Tensors,
}

impl Inquiry<'_, '_> {
    fn judge<'a>(&'a self, tensors: &'a Tensors, is_end_to_end: bool) -> Judge<'a> {
        let Session { route, options, .. } = &*self.session;
        Judge {
            lowering: Lowering::new(self.model, tensors, *route, options),
            framework: route.reference(),
            is_end_to_end,
        }
    }

    /// Every tensor of the steps, from a second compile if they are not all outputs; or why not.
    fn expose(&mut self, steps: &[Step]) -> Result<Result<Tensors, String>> {
        let results = steps.iter().flat_map(|step| &step.results);
        if results.clone().all(|name| self.outputs.contains_key(name)) {
            return Ok(Ok(self.outputs.clone()));
        }
        let names = self.model.outputs.iter().chain(results).unique().collect_vec();
        Ok(match self.session.run(self.model, Some(&names))? {
            Ok(values) if values.len() == names.len() => Ok(observed(self.model, names, values)),
            Ok(_) => Err("with its tensors exposed the model returns another number of them".into()),
            Err(failure) => Err(format!("with its tensors exposed the model fails: {}", Crash::new(failure).title())),
        })
    }

    /// Fills in the layers. Gives the reason, if they say nothing certain of the model as it is.
    fn stepwise(&mut self, triage: &mut Triage) -> Result<Option<String>> {
        let mut steps = self.plan.steps();
        let is_computed = |name: &&String| steps.iter().any(|step| step.results.contains(name));
        let returned = self.model.outputs.iter().filter(|name| !is_computed(name)).unique().cloned().collect_vec();
        let mut tvm = match self.expose(&steps)? {
            Ok(tensors) => tensors,
            Err(reason) => return Ok(Some(reason)),
        };
        // Exposing can change fusion. The steps still explain the first run if its outputs are
        // legal given the second run's intermediate tensors, so those outputs are the ones judged.
        let is_changed = !all_agree(&self.model.outputs, &tvm, &self.outputs)?;
        tvm.extend(self.outputs.clone());
        let mut expected = match self.session.replay(self.model, &steps, &tvm)? {
            Ok(expected) => expected,
            Err(failure) => return Ok(Some(format!("the framework fails: {}", Crash::new(failure).title()))),
        };
        for name in returned {
            expected.push(Some(vec![self.model.tensors[&name].clone()]));
            steps.push(Step { nodes: vec![], results: vec![name] });
        }
        let tensors = overlay(self.model, &tvm);
        let judge = self.judge(&tensors, false);
        for (step, expected) in steps.iter().zip(&expected) {
            crate::interrupt::check()?;
            triage.layers.push(judge.layer(step, expected.as_deref())?);
        }
        triage.tensors = tvm;
        self.excuse_layouts(triage);
        let is_doubtful = is_changed && triage.first(Status::Guilty).is_some();
        Ok(is_doubtful.then(|| "exposing the intermediate tensors changes TVM's output".into()))
    }

    /// TVM may hold an intermediate tensor in another shape or type, if its values are the same and
    /// nothing comes of it.
    fn excuse_layouts(&self, triage: &mut Triage) {
        let reference = &self.model.tensors;
        let is_harmless = self.outputs.iter().all(|(name, tensor)| tensor.is_like(&reference[name]))
            && triage.tensors.iter().all(|(name, tensor)| tensor.size() == reference[name].size());
        for layer in triage.layers.iter_mut().filter(|layer| layer.kind.is_some_and(Kind::is_structural)) {
            if is_harmless && layer.own.as_ref().is_some_and(|own| own.first.is_none()) {
                (layer.status, layer.kind) = (Status::Legal, None);
            }
        }
    }

    /// Judges again with only the codes exposed, and says whether that removes the doubt. Relay may
    /// order the float arithmetic of a region otherwise once it is exposed, which moves ties.
    fn by_regions(&mut self, triage: &mut Triage) -> Result<bool> {
        let (plan, mut coarse) =
            (Plan::new(self.model, true), Triage::new(triage.route, triage.verdict, String::new()));
        if plan.steps().len() == self.plan.steps().len() {
            return Ok(false);
        }
        self.plan = plan;
        if self.stepwise(&mut coarse)?.is_some() {
            return Ok(false);
        }
        // The finer steps are kept if they say where in the guilty region the fault is.
        let nodes = |triage: &Triage| triage.first(Status::Guilty).map(|at| triage.layers[at].step.nodes.clone());
        let is_inside = nodes(triage)
            .zip(nodes(&coarse))
            .is_some_and(|(fine, region)| fine.iter().all(|at| region.contains(at)) && fine.last() != region.last());
        if !is_inside {
            (triage.layers, triage.tensors) = (coarse.layers, coarse.tensors);
        }
        Ok(true)
    }

    /// Judges the outputs alone, where the layers cannot be trusted for this `reason`.
    fn end_to_end(&self, triage: &mut Triage, reason: String) -> Result<()> {
        let (whole, tensors) = (self.plan.whole(), overlay(self.model, &self.outputs));
        let expected = whole.results.iter().map(|name| self.model.tensors[name].clone()).collect_vec();
        let layer = self.judge(&tensors, true).layer(&whole, Some(&expected))?;
        if layer.status != Status::Guilty {
            triage.conclude(Verdict::Undecided, reason);
        } else if let Some(at) = triage.first(Status::Guilty) {
            triage.blame(at);
        } else if whole.nodes(self.model).filter(|node| !node.is_boundary()).count() <= 1 {
            triage.layers = vec![layer];
            triage.blame(0);
        } else {
            triage.title = Some("the model's output is illegal".into());
            let detail = format!("{}; no layer is blamed, because {reason}", layer.detail.unwrap_or_default());
            triage.conclude(Verdict::WrongResult, detail);
        }
        Ok(())
    }

    fn conclude(&mut self) -> Result<Triage> {
        let route = self.session.route;
        let mut triage = Triage::new(route, Verdict::Match, format!("TVM agrees with {}", route.reference()));
        let agrees = all_agree(&self.model.outputs, &self.outputs, &self.model.tensors)?;
        let mut doubt = self.stepwise(&mut triage)?;
        if doubt.is_some() && !agrees && self.by_regions(&mut triage)? {
            doubt = None;
        }
        let guilty = triage.first(Status::Guilty);
        if agrees {
            if let Some(at) = guilty {
                triage.detail += &format!(" on these inputs, but on the way is wrong in {}", triage.explain(at));
            }
        } else if let Some(reason) = doubt {
            self.end_to_end(&mut triage, reason)?;
        } else if let Some(at) = guilty {
            triage.blame(at);
        } else {
            triage.acquit();
        }
        Ok(triage)
    }
}

impl Session<'_> {
    pub(super) fn plan<'a>(&self, model: &'a Model) -> Plan<'a> {
        Plan::new(model, self.options.fq2i != Fq2i::Off)
    }
}

/// Says whether TVM is right on a model, and if not, where.
pub fn triage(session: &mut Session, inputs: &Inputs) -> Result<Triage> {
    let route = session.route;
    let model = match session.describe(inputs)? {
        Ok(model) => model,
        Err(failure) => return Ok(Triage::of_failure(route, failure)),
    };
    let mut run = session.run(&model, None)?;
    if run.as_ref().is_err_and(|failure| Triage::of_failure(route, failure.clone()).verdict == Verdict::Crash) {
        // A crash counts once it repeats in a fresh worker.
        session.harness.worker(route)?.refresh();
        run = session.run(&model, None)?;
    }
    let triage = match run {
        Err(failure) => Triage::of_failure(route, failure),
        Ok(values) if values.len() != model.outputs.len() => Triage {
            title: Some("the model has the wrong number of outputs".into()),
            ..Triage::new(
                route,
                Verdict::WrongResult,
                format!("there are {}, not {}", values.len(), model.outputs.len()),
            )
        },
        Ok(values) => {
            let (plan, outputs) = (session.plan(&model), observed(&model, &model.outputs, values));
            Inquiry { session, model: &model, plan, outputs }.conclude()?
        }
    };
    Ok(Triage { model: Some(model), ..triage })
}
