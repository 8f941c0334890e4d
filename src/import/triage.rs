//! The verdict on a model file, in words.

use super::file::Inputs;
use super::layer::Layer;
use super::session::Session;
use super::subject::{Examinee, Layers};
use crate::case::Verdict;
use crate::error::Result;
use crate::judge::{Account, Conclusion, Crash, Depth, Harness, Kind, Ruling, Stop, inquire};
use crate::model::{Model, Tensors};
use crate::route::Route;

/// What became of a model.
pub struct Triage {
    pub route: Route,
    /// As TVM understood it.
    pub target: String,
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
        let (target, layers, tensors) = (String::new(), vec![], Tensors::new());
        Self { route, target, verdict, title: None, detail, crash: None, layers, culprit: None, model: None, tensors }
    }

    fn stopped(route: Route, stop: Stop) -> Self {
        let triage = Self::new(route, stop.verdict(), stop.reason());
        let Stop::Bug(crash) = stop else { return triage };
        let detail = if crash.gist.is_empty() { crash.title() } else { crash.gist.clone() };
        Self { title: Some(crash.title()), detail, crash: Some(crash), ..triage }
    }

    pub fn culprit(&self) -> Option<&Layer> {
        self.culprit.map(|at| &self.layers[at])
    }

    /// The operator of the first guilty layer.
    pub fn blamed_op(&self) -> Option<&str> {
        self.culprit().filter(|_| self.verdict == Verdict::WrongResult).map(|layer| &*layer.op)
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
            let place = total.as_ref()?.first.as_ref()?.describe(tensor, self.route.reference());
            Some((at, format!("the first flip is in layer {} ({op} {name}): {place}", at + 1)))
        })
    }

    fn of_layers(route: Route, model: &Model, account: Layers) -> Self {
        let (verdict, framework, differs) = (account.verdict(), route.reference(), account.differs);
        if let Some(count) = account.miscount {
            let detail = format!("there are {count}, not {}", model.outputs.len());
            return Self { title: Some(Kind::OutputCount.title("", "")), ..Self::new(route, verdict, detail) };
        }
        let mut triage =
            Self { layers: account.layers, tensors: account.tensors, ..Self::new(route, verdict, String::new()) };
        let why = |ruling| triage.first(ruling).map(|(_, why)| why).unwrap_or_default();
        (triage.culprit, triage.detail) = match (verdict, triage.first(Ruling::Guilty), triage.first_flip()) {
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
        triage.title = triage.culprit().filter(|_| verdict.is_bug()).map(Layer::title);
        triage
    }

    /// The verdict on the outputs alone, where the layers could not be judged for this `reason`.
    fn of_outputs(route: Route, model: &Model, account: Layers, reason: &str) -> Self {
        let is_whole = |layer: &Layer| layer.step.nodes(model).filter(|node| !node.is_boundary()).count() > 1;
        let triage = Self::of_layers(route, model, account);
        match triage.culprit().filter(|layer| is_whole(layer)).and_then(|layer| layer.detail.clone()) {
            Some(fault) if triage.verdict.is_bug() => Self {
                title: Some("the model's output is illegal".into()),
                tensors: triage.tensors,
                ..Self::new(route, triage.verdict, format!("{fault}; no layer is blamed, because {reason}"))
            },
            _ if triage.verdict.is_bug() => triage,
            _ => Self { detail: format!("{}; its layers were not judged, because {reason}", triage.detail), ..triage },
        }
    }
}

/// Says whether TVM is right on a model, and if not, where.
pub fn triage(harness: &mut Harness, session: &Session, inputs: &Inputs) -> Result<Triage> {
    let route = session.route;
    let model = match session.describe(harness, inputs)? {
        Ok(model) => model,
        Err(stop) => return Ok(Triage::stopped(route, stop)),
    };
    let inquiry = inquire(&mut Examinee::new(session, &model), harness, Depth::EveryStep, |_| false)?;
    let aside = inquiry.aside();
    let mut triage = match inquiry.conclusion {
        Conclusion::Stopped(stop) => Triage::stopped(route, stop),
        Conclusion::Stepwise(layers, _) | Conclusion::EndToEnd(layers, None) => {
            Triage::of_layers(route, &model, layers)
        }
        Conclusion::EndToEnd(whole, Some(reason)) => Triage::of_outputs(route, &model, whole, &reason),
        Conclusion::Undecided(_, reason) => Triage::new(route, Verdict::Undecided, reason),
    };
    triage.detail.extend(aside.map(|aside| format!("; {aside}")));
    Ok(Triage { model: Some(model), ..triage })
}
