//! The cases near a bug's own, which pass or fail alike, and whose traces are compared with its own.

use itertools::Itertools;
use serde_json::{Value, json};

use super::comparison::Others;
use super::passes;
use super::trace::{Trace, Until, trace};
use crate::case::{Case, Feature, all_features, features};
use crate::error::Result;
use crate::generate::inputs;
use crate::ir::{Node, Op, SymbolicDim};
use crate::oracle::{Bug, Depth, Harness, Kind};
use crate::route::Route;
use crate::target::Options;
use crate::triage::{Signature, reduce};

const SAMPLES: usize = 16;
/// How many of reduction's passing candidates are traced.
const MOST_NEIGHBOURS: usize = 5;

/// What reduction saw on its way to the minimized case.
#[derive(Clone, Debug, Default)]
pub struct Relatives {
    /// The candidates on which TVM was right, in the order in which they were tried.
    pub passing: Vec<Case>,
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

/// Whether a case has all the operators of a bug's.
fn has_operators(case: &Case, bug: &Bug) -> bool {
    bug.case.graph.main_operators().iter().all(|op| case.graph.nodes.iter().any(|node| node.op.name() == *op))
}

/// The plainest graphs, with what the bug's has around its operators: a dequantize, and a symbolic size.
fn unrelated(bug: &Bug) -> Vec<Case> {
    let is_unrelated = |case: &Case| !has_operators(case, bug) && case.check().is_ok();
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

/// The bug's case without each of its attributes, by their names.
fn without_attributes(bug: &Bug) -> Vec<(String, Case)> {
    let own = all_features(&bug.case);
    let named = |case: Case| {
        let name = |lost: &Feature| if let Feature::Attribute(name, _) = lost { Some(name.clone()) } else { None };
        Some((own.difference(&all_features(&case)).find_map(name)?, case))
    };
    reduce::plainer(&bug.case).into_iter().filter_map(named).unique_by(|(name, _)| name.clone()).collect()
}

/// The same graph on those other routes of the worker on which its values are wrong in the same way.
fn wrong_elsewhere(harness: &mut Harness, bug: &Bug) -> Result<Vec<Case>> {
    let (own, mut wrong) = (bug.case.route, vec![]);
    let is_value = bug.violation().is_some_and(|violation| Kind::Value.includes(violation.kind));
    let shares_compiler = |route: &Route| route.tvm() == own.tvm() && !route.compiler().quantizes();
    let is_other = |route: &Route| is_value && *route != own && shares_compiler(route) && shares_compiler(&own);
    for route in harness.routes().iter().copied().unique().filter(is_other).collect_vec() {
        let mut case = bug.case.on(route);
        case.options = passes::with_fast_codegen(&case.options);
        let is_alike = |other: &Bug| Signature::of(other) == Signature::of(bug);
        if case.check().is_ok() && harness.examine(&case, Depth::AsItIs, |_| true)?.symptoms().any(is_alike) {
            wrong.push(case);
        }
    }
    Ok(wrong)
}

fn traces<'a>(harness: &mut Harness, cases: impl IntoIterator<Item = &'a Case>, until: Until) -> Result<Vec<Trace>> {
    cases.into_iter().map(|case| trace(harness, case, until, false)).flatten_ok().collect()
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

    /// The traces with which the bug's own is compared.
    pub(super) fn traces(&self, harness: &mut Harness, bug: &Bug, until: Until) -> Result<Others> {
        let (neighbours, smaller): (Vec<_>, Vec<_>) =
            self.neighbours(bug).into_iter().partition(|case| has_operators(case, bug));
        let (plainest, elsewhere, mut without) = (unrelated(bug), wrong_elsewhere(harness, bug)?, vec![]);
        for (name, case) in without_attributes(bug) {
            without.extend(trace(harness, &case, Until::Import, true)?.map(|trace| (name, trace)));
        }
        Ok(Others {
            unrelated: traces(harness, plainest.iter().chain(smaller), until)?,
            neighbours: traces(harness, neighbours, until)?,
            without,
            wrong_elsewhere: traces(harness, &elsewhere, Until::Import)?,
        })
    }
}
