//! `fuzz --base`, the states of a finding, and the known bugs outside a checkout.

use std::fs;

use serde_json::json;

use crate::common::*;

const ONNX: &str = "relax/frontend/onnx/onnx_frontend.py";
const SAME_LOWER: &str = "corpus/live/onnx-relax/max-pool-same-lower.json";

#[test]
fn a_gate_reports_a_new_refusal_names_a_fix_and_says_what_it_never_ran() {
    let head = edited_tvm("relax", ONNX, |source| {
        let mended = source.replace("_np.floor(input_spatial_shape[i]", "_np.ceil(input_spatial_shape[i]");
        mended.replace("        \"Sigmoid\": Sigmoid,\n", "") + "\n\ndef unused():\n    return 1  # ```\n"
    });
    let (base, out) = (python("relax").parent().unwrap().join("../lib/python3.12/site-packages"), scratch());
    let flags = "fuzz --cases 5 --seed 1 --jobs 1 --ops Sigmoid,Relu --no-corpus --base";
    let mut gate = command(flags, &[&base, &"--tvm-path", &head.path(), &"--out", &out.path()]);
    let ran = Ran::from(gate.output().unwrap());
    let [finding] = findings(&ran) else { panic!("{}", ran.json) };
    assert_eq!((ran.status, &finding["verdict"], &finding["base"]), (1, &json!("unsupported"), &json!("match")));
    assert!(text(&finding["title"]).contains("Sigmoid") && finding["suspects"][0]["reason"] == "changed", "{finding}");
    assert!(repro_fails("relax", finding, Some(head.path())) && !repro_fails("relax", finding, None));
    assert_eq!(ran.json["routes"].as_object().unwrap().keys().collect::<Vec<_>>(), ["onnx-relax"]);
    let unreached = ran.json["changed"]["unreached"].as_array().unwrap();
    assert!(unreached.iter().any(|line| line["function"] == "unused" && line["file"] == ONNX), "{unreached:?}");
    let [summary, junit] = ["summary.md", "junit.xml"].map(|name| fs::read_to_string(out.path().join(name)).unwrap());
    assert!(summary.contains("brings 1 bug") && junit.contains("failures=\"1\""), "{summary}{junit}");

    let (flags, out) = ("fuzz --cases 5 --seed 1 --jobs 1 --ops MaxPool --base", scratch());
    let mut gate = command(flags, &[&base, &"--tvm-path", &head.path(), &"--out", &out.path()]);
    let ran = Ran::from(gate.current_dir(&out).output().unwrap());
    assert!(ran.json["fixed"].as_array().unwrap().contains(&json!(POOL)), "{}", ran.json);
}

#[test]
fn a_mark_and_a_blessed_fix_stay_in_the_record() {
    let out = copy_of_v1();
    let listed = |flags: &str| findings(&quantfuzz(&format!("list {flags}"), &[&out.path()])).to_vec();
    let mark = |how: &str| quantfuzz(&format!("mark {how}"), &[&out.path()]);
    assert_result(&mark("--filed https://example.com/1 max_pool"), 0, json!({"state": "filed", "id": POOL}));
    assert_result(&mark("--duplicate-of max_pool relu6"), 0, json!({"state": "duplicate", "duplicate_of": POOL}));
    assert_refused(mark("--duplicate-of relu6 max_pool"), "a duplicate of itself");
    assert_refused(mark("--filed javascript:alert(1) max_pool"), "https://");
    let counts =
        ["--state filed,duplicate", "--state open", "--since 1h", "--since 2999-01-01"].map(|by| listed(by).len());
    assert_eq!(counts, [2, 1, 2, 0]);

    let mended =
        edited_tvm("relax", ONNX, |source| source.replace("_np.floor(input_spatial", "_np.ceil(input_spatial"));
    let ran = quantfuzz("replay --bless --tvm-path", &[&mended.path(), &out.path()]);
    assert_result(&ran, 0, json!({"left_out": ["2 case(s) of torch-relay"]}));
    let [fixed] = &listed("--state fixed")[..] else { panic!("one is fixed") };
    assert_eq!([&fixed["id"], &fixed["verdict"], &fixed["link"]], [POOL, "wrong-result", "https://example.com/1"]);
    assert!(text(&fixed["history"][1]["revision"]).starts_with("digest "), "{fixed}");
    let ran = quantfuzz("replay --route onnx-relax", &[&out.path()]);
    assert_eq!((ran.status, text(&ran.json["results"][0]["status"])), (1, "regressed"));
}

#[test]
fn check_names_a_shipped_bug_and_accepts_only_what_the_user_keeps() {
    let folder = scratch();
    let run = |line: &str| Ran::from(command(line, &[]).current_dir(&folder).output().unwrap());
    fs::copy(SAME_LOWER, folder.path().join("pool.json")).unwrap();
    assert_eq!(run("export pool.json --format onnx --out .").status, 0);
    let ran = run("check model.onnx --out kept");
    assert!(ran.status == 1 && text(&ran.json["known"]["link"]).ends_with("/20404"), "{}", ran.json);
    assert_result(&run("check model.onnx --known kept"), 0, json!({"accepted": true, "verdict": "wrong-result"}));
    fs::copy("corpus/live/tflite-relax/average-pool-truncates.json", folder.path().join("other.json")).unwrap();
    let ran = run("check model.onnx other.json --known pool.json");
    let accepted: Vec<_> = ran.json["results"].as_array().unwrap().iter().map(|result| &result["accepted"]).collect();
    assert_eq!((ran.status, accepted), (1, vec![&json!(true), &json!(false)]));
}
