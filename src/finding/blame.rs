//! Reruns a minimized bug under other settings, to narrow down where in TVM it lies.

use std::fmt;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::case::{Case, Verdict};
use crate::error::Result;
use crate::generate::inputs;
use crate::identity::Sign;
use crate::judge::{Bug, Depth, Harness};
use crate::ops::Flow;
use crate::options::{Fq2i, Key, Options, Role};
use crate::tensor::{Data, Element, Tensor, TensorType, array};
use crate::worker::Stage;

const AS_FLOATS: &str = "as a float graph";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Variation {
    pub name: String,
    /// Whether the bug is still there; `None` if the run says neither.
    pub persists: Option<bool>,
}

fn reals(data: &Data, ty: &TensorType) -> Data {
    let stored: Tensor = data.tensor(ty);
    let Some(quant) = ty.quant() else { return Data::of(&stored) };
    let reals =
        stored.iter().zip(quant.each(&ty.shape)).map(|(code, grid)| Element::FLOAT.dtype.nearest(grid.real(*code)));
    Data::of(&array(&ty.shape, reals))
}

/// The same operators on floats, if the case has any quantization.
fn as_floats(case: &Case) -> Option<Case> {
    let (mut float, types) = (case.clone(), case.types().ok()?);
    for (id, data) in float.samples.iter_mut().flatten() {
        *data = reals(data, &types[*id]);
    }
    let graph = &mut float.graph;
    for constant in &mut graph.constants {
        (constant.data, constant.element) = (reals(&constant.data, &types[constant.id]), Element::FLOAT);
    }
    graph.inputs.iter_mut().for_each(|input| input.element = Element::FLOAT);
    graph.nodes.iter_mut().for_each(|node| node.element = None);
    for at in graph.nodes.iter().positions(|node| node.op.is_boundary()).collect_vec() {
        graph.redirect(graph.nodes[at].outputs[0], graph.nodes[at].inputs[0]);
    }
    (float.options.fq2i, float.options.flow) = (Fq2i::Off, Flow::Direct);
    float.prune();
    let is_quantized = case.graph.values().any(|value| types[value].is_quantized());
    (is_quantized && !float.graph.nodes.is_empty() && !case.route.compiler().quantizes()).then_some(float)
}

fn candidates(case: &Case) -> Vec<(String, Case)> {
    let with = |options: Options| Case { options, ..case.clone() };
    let name = |key: Key| match key {
        Key::Device => "on the local generic CPU".into(),
        Key::Build => "with the stock build".into(),
        _ => format!("with the default {}", key.name()),
    };
    let without = |key: Key| Some((name(key), with(case.options.with(key, None)?)));
    let compilation = case.options.each_chosen().map(|(key, _)| key).filter(|key| key.role() != Role::Model);
    let (mut candidates, keys) = (compilation.filter_map(without).collect_vec(), case.route.options());
    if keys.contains(&Key::OptLevel) && case.options.opt_level > 0 {
        let mut lowest = Options { opt_level: 0, canonicalize: true, ..case.options.clone() };
        lowest.keep(&keys);
        candidates.push(("at opt_level 0".into(), with(lowest)));
    }
    candidates.extend(as_floats(case).map(|float| (AS_FLOATS.into(), float)));
    candidates.retain(|(_, candidate)| candidate.check().is_ok());
    candidates
}

impl fmt::Display for Variation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let result = match (self.persists, self.name == AS_FLOATS) {
            (Some(true), false) => "it persists",
            (Some(false), false) => "it vanishes",
            (Some(true), true) => "it persists, so it is not specific to quantization",
            (Some(false), true) => "it vanishes, so it is specific to quantization",
            (None, _) => "the graph fails in another way",
        };
        write!(f, "Run {}, {result}.", self.name)
    }
}

pub fn variations(harness: &mut Harness, bug: &Bug) -> Result<Vec<Variation>> {
    let is_float = |name: &str| name == AS_FLOATS;
    let run = |(name, mut case): (String, Case)| {
        inputs::fill(&mut case, if bug.violation().is_some() { 16 } else { 1 });
        let judgement = harness.examine(&case, Depth::AsItIs, |_| true)?;
        // A float has no steps, so there any wrong value is the same bug.
        let is_same = |other: &Bug| {
            Sign::of(other) == Sign::of(bug)
                || (is_float(&name) && other.verdict() == Verdict::WrongResult && bug.verdict() == Verdict::WrongResult)
        };
        let persists = judgement.reportable(true).any(is_same);
        let is_clear = persists || matches!(judgement.verdict, Verdict::Match | Verdict::Rounding);
        Ok(Variation { name, persists: is_clear.then_some(persists) })
    };
    // How a model is compiled cannot matter to its conversion.
    let is_relevant = |(name, _): &(String, Case)| is_float(name) || bug.stage() != Some(Stage::Convert);
    candidates(&bug.sequence()).into_iter().filter(is_relevant).map(run).collect()
}
