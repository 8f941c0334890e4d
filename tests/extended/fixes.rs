//! The fixes, on the pinned TVM.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use serde_json::json;

use crate::common::*;

const POOL_CASE: &str = "corpus/live/onnx-relax/max-pool-same-lower.json";
const ONNX: &str = "relax/frontend/onnx/onnx_frontend.py";

#[test]
fn all_fixes_apply_and_change_only_their_own_cases_which_pass() {
    let mended = scratch();
    let patched = quantfuzz("patch --out", &[&mended.path()]);
    assert_result(&patched, 0, json!({"stale": []}));
    let fixes = patched.json["fixes"].as_array().unwrap();
    let ended: BTreeSet<_> = fixes.iter().flat_map(|fix| fix["ends"].as_array().unwrap()).map(text).collect();
    let replayed = quantfuzz("replay corpus/live --jobs 1 --tvm-path", &[&mended.path()]);
    let mut passed = BTreeSet::new();
    for result in replayed.json["results"].as_array().unwrap() {
        if result["status"] != "expected" && result["status"] != "skipped" {
            assert!(result["verdict"] == "match" || result["verdict"] == "rounding", "{result}");
            passed.insert(text(&result["expected"]["id"]));
        }
    }
    assert_eq!(passed, ended);
}

#[test]
fn check_tries_a_fix_whose_diff_applies_in_a_checkout_and_does_not_apply_twice() {
    let checked = quantfuzz("check", &[&POOL_CASE]);
    let fix = json!({"name": "onnx-max-pool-same-lower", "verdict": "match", "detail": null});
    assert_result(&checked, 1, json!({"verdict": "wrong-result", "fix": fix}));
    assert_eq!(checked.json["known"]["has_fix"], true);

    let [mended, checkout] = [(); 2].map(|()| scratch());
    assert_eq!(quantfuzz("patch --out", &[&mended.path(), &POOL]).json["fixes"].as_array().unwrap().len(), 1);
    let original = python("relax").parent().unwrap().join("../lib/python3.12/site-packages/tvm").join(ONNX);
    let file = checkout.path().join("python/tvm").join(ONNX);
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    fs::copy(original, &file).unwrap();
    let git = Command::new("git").current_dir(&checkout).arg("apply").arg(mended.path().join("fixes.diff")).status();
    assert!(git.unwrap().success());
    assert!(fs::read(file).unwrap() == fs::read(mended.path().join("tvm").join(ONNX)).unwrap());

    let again = quantfuzz("patch --out", &[&checkout.path(), &POOL, &"--tvm-path", &mended.path()]);
    assert_refused(again, "onnx-max-pool-same-lower no longer applies");
    assert_refused(quantfuzz("patch --out", &[&checkout.path(), &RELU6]), "has no fix");
    assert_refused(quantfuzz("patch nothing --out", &[&checkout.path()]), "neither the id of a known bug");
}

#[test]
fn a_campaign_names_the_fix_of_a_finding_as_its_cause() {
    let out = scratch();
    let line = "fuzz --route tflite-relax --ops softmax --no-corpus --cases 40 --seed 1 --jobs 1 --out";
    let ran = quantfuzz(line, &[&out.path()]);
    let causes: Vec<_> = findings(&ran).iter().map(|finding| text(&finding["cause"])).collect();
    assert!(causes.contains(&"the fix tflite-softmax-beta"), "{causes:?}");
}
