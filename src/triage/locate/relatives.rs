//! The cases near a bug's own, which pass or fail alike, and whose traces are compared with its own.

use itertools::Itertools;
use serde_json::{Value, json};

use super::spectrum::{RunKind, TracedRun};
use super::{passes, trace};
use crate::case::{Case, features};
use crate::error::Result;
use crate::generate::inputs;
use crate::ir::{Node, Op, SymbolicDim};
use crate::oracle::{Bug, Depth, Harness};
use crate::route::Route;
use crate::runner::Stage;
use crate::target::{Key, Options};
use crate::triage::Signature;

const SAMPLES: usize = 16;
/// How many of reduction's passing candidates are traced.
const MOST_NEIGHBOURS: usize = 5;

/// What reduction saw on its way to the minimized case.
#[derive(Clone, Debug, Default)]
pub struct Relatives {
    /// The candidates on which TVM was right, in the order in which they were tried.
    pub passing: Vec<Case>,
    /// The case from which it set out.
    pub occurrence: Option<Case>,
}

/// Two graphs of one node each that have nothing in common, if the route can run them with these options.
pub fn plainest(route: Route, options: &Options) -> Option<[Case; 2]> {
    let case = |(op, ty): (Value, Option<Value>)| {
        let graph = json!({
            "inputs": [{"id": "v0", "shape": [1, 2], "type": {"dtype": "float32"}}],
            "nodes": [{"op": op, "inputs": ["v0"], "outputs": ["v1"], "type": ty}],
            "outputs": ["v1"],
        });
        let mut case = Case::new(route, options.clone(), serde_json::from_value(graph).ok()?, vec![]);
        inputs::fill(&mut case, SAMPLES);
        case.check().is_ok().then_some(case)
    };
    let quantized =
        (!route.compiler().quantizes()).then(|| ("quantize", Some(json!({"dtype": "uint8", "scale": 0.5}))));
    let spelled = |(op, ty): (&str, Option<Value>)| {
        [json!({op: {}}), json!({"tflite": {op: {}}})].into_iter().find_map(|op| case((op, ty.clone())))
    };
    let mut cases = [("relu", None)].into_iter().chain(quantized).chain([("sigmoid", None)]).filter_map(spelled);
    Some([cases.next()?, cases.next()?])
}

/// What a passing case says of the code that it shares with the bug's.
fn kind_of_passing(bug: &Bug, passing: &Case) -> RunKind {
    let has_them =
        bug.case.graph.main_operators().iter().all(|op| passing.graph.nodes.iter().any(|node| node.op.name() == *op));
    if has_them { RunKind::Neighbour } else { RunKind::PassingUnrelated }
}

/// The plainest graphs, with what the bug's has around its operators: a dequantize, and a symbolic size.
fn unrelated(bug: &Bug) -> Vec<Case> {
    let is_unrelated = |case: &Case| kind_of_passing(bug, case) == RunKind::PassingUnrelated && case.check().is_ok();
    let dequantized = |mut case: Case| {
        let (quantized, result) = (case.graph.outputs[0], case.graph.unused_id());
        case.graph.nodes.push(Node::new(Op::Dequantize(Default::default()), vec![quantized], vec![result], None));
        case.graph.outputs = vec![result];
        case
    };
    let with_symbols = |mut case: Case| {
        let symbolic =
            bug.case.graph.symbolic_axes().next().map(|(symbolic, _)| SymbolicDim { axis: 0, ..symbolic.clone() });
        case.graph.inputs[0].symbolic.extend(symbolic);
        case
    };
    let widened =
        |case: Case, widen: &dyn Fn(Case) -> Case| Some(widen(case.clone())).filter(is_unrelated).unwrap_or(case);
    let plainest = plainest(bug.case.route, &bug.case.options).into_iter().flatten().filter(is_unrelated);
    plainest.map(|case| widened(widened(case, &dequantized), &with_symbols)).collect()
}

/// The same graph through other importers: those of other opsets, and of the routes that the worker serves.
fn respelled(harness: &Harness, case: &Case) -> Vec<Case> {
    let opsets =
        [10, case.route.tvm().newest_opset()].into_iter().filter(|_| case.route.options().contains(&Key::Opset));
    let at_opset = |opset| Case { options: Options { opset, ..case.options.clone() }, ..case.clone() };
    let shares_compiler = |route: &Route| route.tvm() == case.route.tvm() && !route.compiler().quantizes();
    let routes = harness.routes().iter().copied().unique().filter(shares_compiler);
    let others =
        opsets.map(at_opset).chain(routes.filter(|_| shares_compiler(&case.route)).map(|route| case.on(route)));
    others.filter(|other| other != case && other.check().is_ok()).collect()
}

/// Whether a respelled case fails alike or passes, if it does either.
fn verdict(harness: &mut Harness, bug: &Bug, case: &Case) -> Result<Option<RunKind>> {
    let is_alike = |other: &Bug| Signature::of(other) == Signature::of(bug);
    let case = Case { options: passes::with_fast_codegen(&case.options), ..case.clone() };
    let judgement = match bug.stage() {
        Some(Stage::Convert) => harness.screen(&case)?,
        _ => Some(harness.examine(&case, Depth::AsItIs, |_| true)?),
    };
    Ok(match judgement {
        Some(judgement) if judgement.symptoms().any(is_alike) => Some(RunKind::Failing),
        Some(judgement) if !judgement.verdict.is_correct() => None,
        _ => Some(RunKind::Respelled),
    })
}

impl Relatives {
    /// The last candidates are the nearest. Those that differ in more than their numbers go first.
    fn neighbours(&self, bug: &Bug) -> Vec<&Case> {
        let form = |case: &Case| {
            let types = case.types().ok()?;
            let ranks = case.graph.values().map(|id| types[id].rank()).collect_vec();
            Some((case.graph.main_operators(), features(case, &types, &case.graph.nodes), ranks))
        };
        let sizes =
            |case: &&Case| case.types().ok().map(|types| case.graph.values().map(|id| types[id].size()).collect_vec());
        let (own, nearest_first) = (form(&bug.case), self.passing.iter().rev());
        let (resized, reformed): (Vec<_>, Vec<_>) = nearest_first.partition(|case| form(case) == own);
        let reformed = reformed.into_iter().unique_by(|case| form(case));
        let resized = resized.into_iter().filter(|case| sizes(case) != sizes(&&bug.case)).unique_by(sizes);
        reformed.chain(resized).take(MOST_NEIGHBOURS).collect()
    }

    /// The traces of the relatives.
    pub(super) fn runs(&self, harness: &mut Harness, bug: &Bug) -> Result<Vec<TracedRun>> {
        let passing = unrelated(bug).into_iter().chain(self.neighbours(bug).into_iter().cloned());
        let mut cases = passing.map(|case| (kind_of_passing(bug, &case), case)).collect_vec();
        cases.extend(self.occurrence.clone().map(|case| (RunKind::Failing, case)));

        for case in respelled(harness, &bug.case) {
            let Some(kind) = verdict(harness, bug, &case)? else { continue };
            cases.push((kind, case));
        }
        let mut runs = vec![];
        for (kind, case) in cases {
            let Some(mut trace) = trace::of_relative(harness, &case, bug)? else { continue };
            // Under other options one module may well pass and fail.
            let opset = bug.case.options.opset;
            if passes::with_fast_codegen(&Options { opset, ..case.options })
                != passes::with_fast_codegen(&bug.case.options)
            {
                (trace.imported, trace.lowered) = (None, None);
            }
            runs.push(TracedRun::new(kind, &trace));
        }
        Ok(runs)
    }
}
