//! Tells a bug that needs no operator in particular, so that none is blamed for it.

use serde_json::json;

use super::trial::{self, Sought, Trial};
use crate::case::{Case, Verdict};
use crate::error::Result;
use crate::generate::inputs;
use crate::identity::Sign;
use crate::judge::{Bug, Harness, Kind};
use crate::options::Options;
use crate::route::Route;

const SAMPLES: usize = 16;

/// Two graphs of one node each that have nothing in common, if the route can run them with these options.
fn plainest(route: Route, options: &Options) -> Option<[Case; 2]> {
    let case = |(op, ty): (&str, _)| {
        let graph = json!({
            "inputs": [{"id": "v0", "shape": [1, 2], "type": {"dtype": "float32"}}],
            "nodes": [{"op": {op: {}}, "inputs": ["v0"], "outputs": ["v1"], "type": ty}],
            "outputs": ["v1"],
        });
        let mut case = Case::new(route, options.clone(), serde_json::from_value(graph).expect("a graph"), vec![]);
        inputs::fill(&mut case, SAMPLES);
        case.check().is_ok().then_some(case)
    };
    let codes = (!route.compiler().quantizes()).then(|| ("quantize", Some(json!({"dtype": "uint8", "scale": 0.5}))));
    let mut cases = [("relu", None)].into_iter().chain(codes).chain([("sigmoid", None)]).filter_map(case);
    Some([cases.next()?, cases.next()?])
}

fn show(harness: &mut Harness, case: &Case, trial: Trial, is_sought: Sought) -> Result<Option<Bug>> {
    match trial {
        Trial::Alone | Trial::InOrder => trial::once(harness, case, is_sought),
        Trial::Repeated => trial::eventually(harness, case, trial::MOST_PROCESSES / 4, is_sought),
    }
}

/// The bug on the plainest graph, if both of the plainest show it, with the default options or with its own.
pub fn example(harness: &mut Harness, bug: &Bug, trial: Trial) -> Result<Option<Bug>> {
    let sign = Sign::of(bug);
    if bug.verdict() == Verdict::Rounding || sign == Sign::Wrong(Kind::Calibration) {
        return Ok(None);
    }
    let is_alike = |other: &Bug| sign.includes(&Sign::of(other)) || Sign::of(other).includes(&sign);
    let mut choices = vec![Options::default(), bug.case.options.clone()];
    choices.dedup();
    for [first, second] in choices.iter().filter_map(|options| plainest(bug.case.route, options)) {
        if let Some(example) = show(harness, &first, trial, &is_alike)?
            && show(harness, &second, trial, &is_alike)?.is_some()
        {
            return Ok(Some(example));
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_route_has_two_plainest_graphs() {
        for &route in Route::ALL {
            let [first, second] = plainest(route, &Options::default()).expect("two are valid");
            assert_ne!(first.graph.nodes[0].op.name(), second.graph.nodes[0].op.name());
        }
    }
}
