//! Models as they are shipped: with state, branches, several blockers, and bugs that only the file itself shows.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use base64::Engine;
use serde_json::{Value, json};

use crate::common::*;

fn file(name: &str) -> PathBuf {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| build_models("relax", "deployed.py", &[]));
    FOLDER.join(name)
}

/// Runs a command on a model with its own inputs, and with a flag's folder at the end.
fn on_model(line: &str, name: &str, folder: Option<(&str, &Path)>) -> Ran {
    let (model, inputs) = (file(name), file(name).with_extension("npz"));
    match folder {
        Some((flag, folder)) => quantfuzz(line, &[&model, &"--inputs", &inputs, &flag, &folder]),
        None => quantfuzz(line, &[&model, &"--inputs", &inputs]),
    }
}

fn blockers(result: &Value) -> Vec<[&str; 2]> {
    result["blockers"].as_array().unwrap().iter().map(|own| [text(&own["verdict"]), text(&own["blamed_op"])]).collect()
}

#[test]
fn one_run_lists_each_blocker_once_and_a_bug_behind_a_refusal_fails() {
    let ran = on_model("check --fail-on none", "blockers.onnx", None);
    assert_result(&ran, 1, json!({"verdict": "unsupported", "blamed_op": "Bernoulli"}));
    assert_eq!(
        blockers(&ran.json),
        [["unsupported", "Bernoulli"], ["crash", "QuantizeLinear"], ["wrong-result", "Cast"]]
    );
    let out = scratch();
    let found = on_model("minimize --blocker 3", "blockers.onnx", Some(("--out", out.path())));
    assert_result(&found, 1, json!({"verdict": "wrong-result", "blamed_op": "Cast"}));
}

#[test]
fn branches_and_loops_are_judged_inside_and_advice_is_tried() {
    let ran = quantfuzz("check", &[&file("onnx")]);
    let [branch, repeated, qoperator, types] = [0, 1, 2, 3].map(|at| &ran.json["results"][at]);
    assert_eq!(blockers(branch), [["wrong-result", "Cast"]]);
    assert!(text(&branch["detail"]).ends_with("on input 2 of 2"), "{branch}");
    assert_eq!(blockers(repeated), [["unsupported", "Loop"], ["wrong-result", "Cast"]]);
    assert!(repeated["blockers"][0]["advice"].is_null() && text(&qoperator["blockers"][0]["advice"]).contains("QDQ"));
    assert_eq!([&types["verdict"], &types["detail"]], ["match", "TVM agrees with ONNX's reference"]);
}

#[test]
fn a_refusal_that_was_kept_is_still_no_pass() {
    let out = scratch();
    assert_eq!(on_model("check --first-blocker", "onnx/qoperator.onnx", Some(("--out", out.path()))).status, 3);
    let again = on_model("check --first-blocker", "onnx/qoperator.onnx", Some(("--known", out.path())));
    assert_result(&again, 3, json!({"verdict": "unsupported", "accepted": false}));
}

#[test]
fn outputs_are_fed_back_from_an_empty_past() {
    let out = scratch();
    let ran =
        on_model("check --feed logits=ids --feed present=past --steps 3", "decoder.onnx", Some(("--save", out.path())));
    assert_result(&ran, 0, json!({"verdict": "match", "inputs": 3}));
    assert_eq!(ran.json["drift"]["top1"], 1.0);
    let saved = fs::read(out.path().join("tvm-3.npz")).unwrap();
    assert!(String::from_utf8_lossy(&saved).contains("'shape': (1, 4, 3)"));
}

#[test]
fn a_lost_write_is_a_wrong_result_even_where_the_outputs_hide_it() {
    let ran = on_model("check", "cache.pt2", None);
    assert_result(&ran, 1, json!({"verdict": "wrong-result", "blamed_op": "aten::copy_", "inputs": 2}));
    // The buffer that each call overwrites is no state.
    assert_eq!(blockers(&ran.json).len(), 1);
    assert!(text(&ran.json["detail"]).contains("first value of keys"), "{}", ran.json);
}

#[test]
fn a_bug_that_no_copy_of_the_nodes_shows_is_a_finding_with_the_files_own_bytes() {
    for (name, verdict) in [("rnn.tflite", "wrong-result"), ("sparse.onnx", "crash")] {
        let (out, format) = (scratch(), name.rsplit('.').next().unwrap());
        let found = on_model("minimize", name, Some(("--out", out.path())));
        assert_result(&found, 1, json!({"verdict": verdict, "nodes": 1, "original_weights": true}));
        assert!(repro_fails("relax", &found.json, None));
        let line = format!("export --format {format}");
        assert_eq!(quantfuzz(&line, &[&text(&found.json["dir"]), &"--out", &out.path()]).status, 0);
        let (model, inputs) = (out.path().join(format!("model.{format}")), out.path().join("inputs.npz"));
        assert_result(
            &quantfuzz("check --first-blocker", &[&model, &"--inputs", &inputs]),
            1,
            json!({"verdict": verdict}),
        );
    }
}

#[test]
fn the_file_in_a_case_is_only_data() {
    let (folder, slot) = (scratch(), json!({"shape": [1], "type": {"dtype": "float32"}}));
    for (route, name, cause) in
        [("onnx-relax", "external.onnx", "other files"), ("torch-relax", "compiled.bin", "compiled code")]
    {
        let content = base64::engine::general_purpose::STANDARD.encode(fs::read(file(name)).unwrap());
        let node = json!({"name": "model", "arguments": [{"operand": 0}], "operands": [slot], "results": [slot], "file": content});
        let graph = json!({
            "inputs": [{"id": "v0", "shape": [1], "type": {"dtype": "float32"}}],
            "nodes": [{"op": {"foreign": node}, "inputs": ["v0"], "outputs": ["v1"]}],
            "outputs": ["v1"],
        });
        let case = json!({"version": 3, "route": route, "graph": graph, "samples": [{"v0": [1]}]});
        let ran = quantfuzz("check", &[&write(&folder, "case.json", case.to_string())]);
        assert!(ran.status == 3 && text(&ran.json["detail"]).contains(cause), "{}", ran.json);
    }
}
