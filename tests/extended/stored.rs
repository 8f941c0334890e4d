//! The whole corpus, and a TVM of the past.

use crate::common::*;

#[test]
fn the_corpus_replays_and_the_field_reports_have_their_verdicts() {
    let ran = quantfuzz("replay", &[]);
    let results = ran.json["results"].as_array().unwrap();
    assert!(ran.status == 0 && results.len() > 250, "{}", ran.stderr);
    let verdict = |name: &str| {
        &results.iter().find(|result| result["path"] == format!("corpus/field/{name}.json")).unwrap()["verdict"]
    };
    for name in ["a-adaptive-pool", "c-calibration-key"] {
        assert_eq!(verdict(name), "wrong-result", "{name}");
    }
    for name in ["b-mobilenet", "c-both-frontends", "d-linear-stack", "d-encoder"] {
        assert_eq!(verdict(name), "rounding", "{name}");
    }
    for name in ["d-linear-relu", "e-two-outputs"] {
        assert!(verdict(name) == "match" || verdict(name) == "rounding", "{name}");
    }
}

#[test]
fn compare_runs_an_earlier_release() {
    let folder = scratch();
    let earlier = &quantfuzz("compare --tvm 0.25", &[&write(&folder, "relu.json", RELU)]).json["results"][0];
    assert_eq!(earlier["verdict"], "match");
    assert!(earlier["tvm"].as_str().unwrap().starts_with("0.25"));
}
