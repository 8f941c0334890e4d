//! The stored cases, the five field reports among them, give what they recorded.

mod common;

use common::*;

#[test]
fn the_corpus_replays() {
    let ran = quantfuzz("replay", &[]);
    assert_eq!(ran.status, 0, "{}", ran.stderr);
    let results = ran.json["results"].as_array().unwrap();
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
