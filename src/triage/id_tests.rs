use super::*;
use crate::case::{Case, Expected};
use crate::ir::{DType, Interval, ValueId, array};
use crate::oracle::{Bug, Kind, Symptom, Violation};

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

fn id(bug: &Bug) -> String {
    Standing { is_minimal: true, ..Standing::default() }.id(bug)
}

#[test]
fn an_id_depends_on_features_and_kind_but_not_on_sizes() {
    let id = |kind, attributes| id(&wrong_pool(kind, attributes, 0));
    let plain = id(Kind::OneStep, r#""kernel": [1, 2]"#);
    assert_eq!(plain, id(Kind::OneStep, r#""kernel": [1, 3]"#));
    assert_ne!(plain, id(Kind::OneStep, PADDED));
    assert_ne!(plain, id(Kind::Value, r#""kernel": [1, 2]"#));
}

#[test]
fn each_id_that_todays_rules_stored_follows_from_its_case() {
    let mut count = 0;
    for case in crate::store::load_cases(["corpus", "tests/formats"], &mut Default::default()).unwrap() {
        let Some(expected @ Expected { id: Some(id), symptom: Some(symptom), identity: Some(VERSION), .. }) =
            &case.expected
        else {
            continue;
        };
        let fingerprint = match (serde_json::from_value(symptom.clone().into()), symptom.split_once('-')) {
            (Ok(kind), _) => Fingerprint::Wrong(kind),
            (_, Some(("silent", error))) => Fingerprint::Silent(error.into()),
            (_, Some(("anonymous", error))) => Fingerprint::Anonymous(error.into()),
            _ => Fingerprint::Crash(symptom.clone()),
        };
        let blamed = expected.blamed_op.as_deref();
        let plain = fingerprint.id(&case, blamed, !expected.unreduced, expected.general);
        assert!(super::alternatives(&plain).take(9).any(|name| name == *id), "{id} is not {plain}");
        count += 1;
    }
    assert!(count > 80);
}
