use super::*;
use crate::case::Case;
use crate::graph::ValueId;
use crate::judge::{Bug, Kind, Symptom, Violation};
use crate::tensor::{DType, Interval, array};

/// A wrong result at the pool of a graph that quantizes and pools.
pub fn wrong_pool(kind: Kind, attributes: &str, zero_point: u8) -> Bug {
    let case = Case::from_json(&format!(
        r#"{{"version": 1, "route": "torch-relay", "samples": [{{"v0": [0, 1, 2]}}], "graph": {{
            "inputs": [{{"id": "v0", "shape": [1, 1, 1, 3], "type": {{"dtype": "float32"}}}}],
            "nodes": [
                {{"op": {{"quantize": {{}}}}, "inputs": ["v0"], "outputs": ["v1"],
                  "type": {{"dtype": "uint8", "scale": 0.5, "zero_point": {zero_point}}}}},
                {{"op": {{"avg_pool2d": {{{attributes}}}}}, "inputs": ["v1"], "outputs": ["v2"]}}],
            "outputs": ["v2"]}}}}"#
    ));
    let violation = Violation {
        kind,
        value: ValueId(2),
        output: 0,
        sample: 0,
        offset: 0,
        legal: array(&[], [Interval::point(1.0)]),
        actual: array(&[], [0.0]),
        actual_dtype: "float32".into(),
        dtype: DType::Float32,
        reference: None,
        region: vec![1],
        inherited_from: None,
    };
    Bug::new(case.unwrap(), Symptom::Wrong(Box::new(violation)))
}

pub const PADDED: &str = r#""kernel": [1, 2], "pads": [0, 1, 0, 1]"#;

#[test]
fn an_id_depends_on_features_and_kind_but_not_on_sizes() {
    let id = |kind, attributes| id(&wrong_pool(kind, attributes, 0), true, VERSION);
    let plain = id(Kind::OneStep, r#""kernel": [1, 2]"#);
    assert_eq!(plain, id(Kind::OneStep, r#""kernel": [1, 3]"#));
    assert_ne!(plain, id(Kind::OneStep, PADDED));
    assert_ne!(plain, id(Kind::Value, r#""kernel": [1, 2]"#));
}

#[test]
fn a_known_bug_explains_only_sightings_that_have_what_it_needs() {
    let (mild, padded) =
        (Pattern::of(&wrong_pool(Kind::OneStep, "", 0)), Pattern::of(&wrong_pool(Kind::Value, PADDED, 0)));
    assert!(mild.covers(&wrong_pool(Kind::OneStep, PADDED, 9)) && !mild.covers(&wrong_pool(Kind::Value, "", 0)));
    assert!(padded.covers(&wrong_pool(Kind::OneStep, PADDED, 9)) && !padded.covers(&wrong_pool(Kind::Value, "", 9)));
}

fn crash(route: &str, message: &str, nodes: &str) -> Bug {
    let case = Case::from_json(&format!(
        r#"{{"version": 1, "route": "{route}", "samples": [{{"v0": [1]}}], "graph": {{
            "inputs": [{{"id": "v0", "shape": [1, 1], "type": {{"dtype": "float32"}}}}],
            "nodes": [{nodes}], "outputs": ["v2"]}}}}"#
    ));
    let failure = serde_json::json!({
        "stage": "compile", "kind": "ValueError", "message": message, "frames": ["a.py:f"], "log": "", "died": false
    });
    let crash = crate::judge::Crash::new(serde_json::from_value(failure).unwrap());
    Bug::new(case.unwrap(), Symptom::Crash(crash))
}

#[test]
fn an_error_without_a_message_does_not_hide_another_cause() {
    let product = |message, left| {
        let nodes = format!(
            r#"{{"op": {{"matmul": {{}}}}, "inputs": ["v0", "v0"], "outputs": ["v1"]}},
               {{"op": {{"{left}": {{}}}}, "inputs": ["v1"], "outputs": ["v3"]}},
               {{"op": {{"mul": {{}}}}, "inputs": ["v3", "v1"], "outputs": ["v2"]}}"#
        );
        crash("autoquant-relay", message, &nodes)
    };
    let of_two_quantized = Pattern::of(&product("", "relu"));
    assert!(of_two_quantized.covers(&product("", "relu6")) && !of_two_quantized.covers(&product("", "sigmoid")));
    assert!(Pattern::of(&product("why", "relu")).covers(&product("why", "sigmoid")));
}

#[test]
fn a_boundary_of_the_wrong_type_explains_a_crash_after_it() {
    let graph = |via_int32| {
        let nodes = format!(
            r#"{{"op": {{"quantize": {{}}}}, "inputs": ["v0"], "outputs": ["v1"], "type": {{"dtype": "uint8", "scale": 1}}}},
               {{"op": {{"dequantize": {{"via_int32": {via_int32}}}}}, "inputs": ["v1"], "outputs": ["v2"]}}"#
        );
        crash("torch-relax", "Divide by zero", &nodes)
    };
    let mistyped = Pattern::of(&Bug { case: graph(true).case, ..wrong_pool(Kind::Dtype, "", 0) });
    assert!(mistyped.covers(&graph(true)) && !mistyped.covers(&graph(false)));
}

#[test]
fn a_newer_feature_narrows_a_stored_pattern_and_leaves_its_id() {
    let (plain, mut returning) = (wrong_pool(Kind::Value, "", 0), wrong_pool(Kind::Value, "", 0));
    returning.case.graph.outputs.push(ValueId(0));
    assert_eq!(id(&returning, true, 1), id(&plain, true, 1));
    assert_ne!(id(&returning, true, 2), id(&plain, true, 2));
    assert!(Pattern::of(&returning).covers(&returning) && !Pattern::of(&returning).covers(&plain));
}

#[test]
fn each_stored_id_follows_from_its_case() {
    for case in crate::finding::load_cases(["corpus", "tests/formats"], &mut Default::default()).unwrap() {
        let Some((pattern, expected)) = Pattern::recorded(&case).zip(case.expected) else { continue };
        let recorded = expected.id.as_deref().unwrap();
        let passes: Vec<_> = pattern.features.iter().filter_map(Feature::pass).collect();
        let mut words = recorded.strip_prefix(&format!("{}-", case.route)).unwrap().split('-');
        let blamed = words.find(|word| !passes.contains(word));
        assert_eq!(pattern.id(blamed, !expected.unreduced, expected.identity()), recorded);
    }
}
