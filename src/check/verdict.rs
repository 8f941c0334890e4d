//! The verdict on a model file, in words.

use std::path::Path;
use std::rc::Rc;

use itertools::Itertools;

use super::blocker::{Blocker, Occurrence};
use super::difference::Difference;
use super::layer::Layer;
use super::lower::Lowering;
use super::outputs::Survey;
use super::region::first_wrong;
use super::session::Session;
use super::subject::{Layers, overlay};
use crate::case::{Verdict, now};
use crate::error::Result;
use crate::frontend::Model;
use crate::oracle::{Assessment, Conclusion, Crash, Harness, Judged, Kind, Ruling, Stop};
use crate::route::Route;
use crate::store::{Gap, LayerRecord, ModelRecord};

/// What became of a model.
pub struct ModelVerdict {
    pub route: Route,
    /// As TVM understood it.
    pub target: String,
    /// The version of TVM.
    pub tvm: String,
    pub verdict: Verdict,
    /// The bug in a few words, if there is one.
    pub title: Option<String>,
    pub detail: String,
    pub crash: Option<Crash>,
    /// Each step, in order of execution.
    pub layers: Vec<Layer>,
    /// The first guilty layer, or the first that differs legally.
    pub culprit: Option<usize>,
    /// The operator of the guilty layer, or of the node at which TVM stops.
    pub blamed: Option<String>,
    /// What else the user should know, in whole sentences.
    pub notes: Vec<String>,
    pub survey: Survey,
    /// Each distinct crash, refusal and guilty layer. The first is the one that the verdict is for.
    pub blockers: Vec<Blocker>,
    /// Where the first legal flip is.
    pub(super) flip: Option<Occurrence>,
    /// What TVM was held against.
    pub framework: String,
}

impl ModelVerdict {
    fn new(route: Route, verdict: Verdict, detail: String) -> Self {
        let (target, tvm, title, crash, layers, culprit, blamed, notes, survey) = Default::default();
        let (blockers, flip, framework) = (vec![], None, route.reference().into());
        Self {
            route,
            target,
            tvm,
            verdict,
            title,
            detail,
            crash,
            layers,
            culprit,
            blamed,
            notes,
            survey,
            blockers,
            flip,
            framework,
        }
    }

    pub(super) fn stopped(route: Route, stop: Stop) -> Self {
        let checked = Self::new(route, stop.verdict(), stop.reason());
        let Stop::Bug(crash) = stop else { return checked };
        let detail = if crash.gist.is_empty() { crash.title() } else { crash.gist.clone() };
        Self { title: Some(crash.title()), detail, crash: Some(crash), ..checked }
    }

    /// The first blocker that is a bug. It may lie behind a refusal.
    pub fn first_bug(&self) -> Option<&Blocker> {
        self.blockers.iter().find(|blocker| blocker.verdict.is_bug())
    }

    /// Where the first bug shows, or else the first legal flip.
    pub fn occurrence(&self) -> Option<&Occurrence> {
        self.first_bug().map(|blocker| &blocker.occurrences[0]).or(self.flip.as_ref())
    }

    pub fn culprit(&self) -> Option<&Layer> {
        self.culprit.map(|at| &self.layers[at])
    }

    /// What an output folder keeps of it.
    pub fn record(&self, file: &Path) -> ModelRecord {
        let gap = |gap: &Option<Difference>| {
            let of = |gap: &Difference| Gap { steps: gap.in_steps.then_some(gap.largest), share: gap.share };
            gap.as_ref().map(of).unwrap_or_default()
        };
        let layer = |Layer { name, op, status, own, total, .. }: &Layer| {
            let (name, op, is_guilty) = (name.clone(), op.clone(), *status == Ruling::Guilty);
            LayerRecord { name, op, is_guilty, own: gap(own), total: gap(total) }
        };
        let (name, detail, layers) = (file.display().to_string(), self.detail.clone(), self.layers.iter().map(layer));
        let Self { route, verdict, culprit, .. } = *self;
        let crashes =
            self.blockers.iter().filter(|own| own.occurrences[0].crash().is_some()).map(Blocker::line).collect();
        ModelRecord {
            name,
            route,
            verdict,
            detail,
            checked: Some(now()),
            culprit,
            layers: layers.collect(),
            crashes: Some(crashes),
        }
    }

    /// The first layer with this ruling, and why it is not simply legal.
    fn first(&self, ruling: Ruling) -> Option<(usize, String)> {
        let at = self.layers.iter().position(|layer| layer.status == ruling)?;
        let Layer { name, op, detail, .. } = &self.layers[at];
        Some((at, format!("layer {} ({op} {name}): {}", at + 1, detail.as_deref().unwrap_or_default())))
    }

    /// The first layer whose result differs from that of the framework's own run, and how.
    fn first_flip(&self) -> Option<(usize, String)> {
        self.layers.iter().enumerate().find_map(|(at, Layer { name, op, total, tensor, .. })| {
            let place = total.as_ref()?.first.as_ref()?.describe(tensor, &self.framework);
            Some((at, format!("the first flip is in layer {} ({op} {name}): {place}", at + 1)))
        })
    }

    fn of_layers(route: Route, model: &Model, steps: Layers) -> Self {
        let (verdict, framework, differs) =
            (steps.verdict(), model.framework.as_deref().unwrap_or(route.reference()), steps.differs);
        if let Some(failure) = steps.failure {
            let outputs = if differs { "differ from" } else { "agree with" };
            return Self::new(
                route,
                verdict,
                format!("the outputs {outputs} {framework}'s, but the layers cannot be run there: {failure}"),
            );
        }
        if let Some(count) = steps.miscount {
            let detail = format!("there are {count}, not {}", model.outputs.len());
            return Self { title: Some(Kind::OutputCount.title("", "")), ..Self::new(route, verdict, detail) };
        }
        let mut checked =
            Self { layers: steps.layers, framework: framework.into(), ..Self::new(route, verdict, String::new()) };
        let why = |ruling| checked.first(ruling).map(|(_, why)| why).unwrap_or_default();
        (checked.culprit, checked.detail) = match (verdict, checked.first(Ruling::Guilty), checked.first_flip()) {
            (_, Some((at, why)), _) if differs => (Some(at), why),
            (_, Some((at, why)), _) => (Some(at), format!("{why}; on these inputs the outputs hide it")),
            (Verdict::Undecided, ..) => {
                (None, format!("TVM differs from {framework}, and nothing decides {}", why(Ruling::Undecided)))
            }
            (Verdict::ReferenceFault, ..) => (
                None,
                format!(
                    "no layer is guilty, but {framework} leaves the legal values in {}",
                    why(Ruling::ReferenceFault)
                ),
            ),
            (Verdict::Rounding, _, Some((at, flip))) => (Some(at), flip),
            (Verdict::Rounding, ..) => (None, format!("TVM differs from {framework}, and every layer is legal")),
            _ => (None, format!("TVM agrees with {framework}")),
        };
        checked.title = checked.culprit().filter(|_| verdict.is_bug()).map(Layer::title);
        checked.blamed = checked.culprit().filter(|_| verdict.is_bug()).map(|layer| layer.op.clone());
        let coarse =
            checked.layers.iter().filter(|layer| layer.sums_in_float16).map(|layer| &layer.op).unique().join(", ");
        checked.notes.extend(
            (!coarse.is_empty()).then(|| {
                format!("TVM accumulates in float16 in {coarse}. That is legal, but {framework} is more exact.")
            }),
        );
        checked
    }

    /// The verdict on the outputs alone, where the layers could not be judged for this `reason`.
    fn of_outputs(route: Route, model: &Model, steps: Layers, reason: &str) -> Self {
        let is_whole = |layer: &Layer| layer.step.nodes(model).filter(|node| !node.is_boundary()).count() > 1;
        let checked = Self::of_layers(route, model, steps);
        match checked.culprit().filter(|layer| is_whole(layer)).and_then(|layer| layer.detail.clone()) {
            Some(fault) if checked.verdict.is_bug() => Self {
                title: Some("the model's output is illegal".into()),
                ..Self::new(route, checked.verdict, format!("{fault}; no layer is blamed, because {reason}"))
            },
            _ if checked.verdict.is_bug() => checked,
            _ => {
                Self { detail: format!("{}; its layers were not judged, because {reason}", checked.detail), ..checked }
            }
        }
    }

    pub(super) fn concluded(session: &Session, model: &Rc<Model>, judged: Judged<Layers>) -> Self {
        let route = session.route;
        let tensors = match &judged.conclusion {
            Conclusion::Stepwise(layers, _) | Conclusion::EndToEnd(layers, _) => Rc::new(layers.tensors.clone()),
            Conclusion::Stopped(_) | Conclusion::Undecided(..) => Rc::default(),
        };
        let mut checked = match judged.conclusion {
            Conclusion::Stopped(stop) => Self::stopped(route, stop),
            Conclusion::Stepwise(layers, _) | Conclusion::EndToEnd(layers, None) => {
                Self::of_layers(route, model, layers)
            }
            Conclusion::EndToEnd(whole, Some(reason)) => Self::of_outputs(route, model, whole, &reason),
            Conclusion::Undecided(_, reason) => Self::new(route, Verdict::Undecided, reason),
        };
        let occurrence = Occurrence::new(session, model.clone(), tensors, checked.verdict);
        let guilty = checked.layers.iter().filter(|layer| layer.status == Ruling::Guilty).collect_vec();
        for (at, layer) in guilty.iter().enumerate() {
            if !guilty[..at].iter().any(|earlier| layer.step.includes(&earlier.step)) {
                Blocker::new(layer.title(), Some((&layer.op, &layer.name)), occurrence.at(layer))
                    .join(&mut checked.blockers);
            }
        }
        if let Some(title) = checked.title.clone().filter(|_| guilty.is_empty()) {
            checked.blockers.push(Blocker::new(title, None, occurrence.clone()));
        }
        checked.flip = (checked.verdict == Verdict::Rounding)
            .then(|| checked.culprit().map_or(occurrence.clone(), |layer| occurrence.at(layer)));
        checked
    }

    /// Moves the blame for a guilty region from its last operator to the first that is wrong.
    pub(super) fn blame_in_region(&mut self, harness: &mut Harness) -> Result<()> {
        let (Some(at), Verdict::WrongResult) = (self.culprit, self.verdict) else { return Ok(()) };
        let (occurrence, layer) = (self.blockers[0].occurrences[0].clone(), &mut self.layers[at]);
        let (model, tensors) = (&occurrence.model, &overlay(&occurrence.model, &occurrence.tensors));
        let Ok(region) = Lowering::new(model, tensors, self.route, &occurrence.session.options).piece(&layer.step)
        else {
            return Ok(());
        };
        let Some((position, piece)) = first_wrong(harness, &region)? else { return Ok(()) };
        let result = &region.names[&region.case.graph.nodes[position].outputs[0]];
        let Some(node) = layer.step.nodes(model).find(|node| node.outputs.contains(result)) else { return Ok(()) };
        let old = format!("({} {})", layer.op, layer.name);
        self.detail =
            self.detail.replacen(&old, &format!("({} {}, in the region up to {})", node.op, node.name, layer.name), 1);
        (layer.op, layer.name) = (node.op.clone(), node.name.clone());
        (self.title, self.blamed) = (Some(layer.title()), Some(node.op.clone()));
        let first = &mut self.blockers[0];
        (first.title, first.blamed_op, first.node) = (layer.title(), self.blamed.clone(), Some(node.name.clone()));
        first.occurrences[0].guilty_part = Some(piece);
        Ok(())
    }
}
