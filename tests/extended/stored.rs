//! The whole corpus, and a TVM of the past.

use crate::common::*;

#[test]
fn the_corpus_replays() {
    let ran = quantfuzz("replay", &[]);
    assert!(ran.status == 0 && ran.json["results"].as_array().unwrap().len() > 250, "{}", ran.stderr);
}

#[test]
fn compare_runs_an_earlier_release() {
    let folder = scratch();
    let earlier = &quantfuzz("compare --tvm 0.25", &[&write(&folder, "relu.json", RELU)]).json["results"][0];
    assert_eq!(earlier["verdict"], "match");
    assert!(earlier["tvm"].as_str().unwrap().starts_with("0.25"));
}
