//! The corpus has its page, and guards against regressions. The second tier replays all of it.

use crate::common::*;

#[test]
fn each_live_case_has_a_cause_and_the_page_lists_it() {
    let ran = std::process::Command::new("python3").args(["scripts/live_bugs.py", "--check"]).output().unwrap();
    assert!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));
}

#[test]
fn a_regression_fails_the_replay_and_names_its_case() {
    let tvm = edited_tvm("relay", "relay/frontend/pytorch.py", |source| {
        source.replace("_jit_pass_lower_all_tuples", "_jit_pass_dce")
    });
    let ran = quantfuzz("replay corpus/field/e-two-outputs.json --tvm-path", &[&tvm.path()]);
    assert_eq!((ran.status, ran.json["results"][0]["status"].as_str()), (1, Some("regressed")));
    assert!(ran.stderr.contains("e-two-outputs.json"), "{}", ran.stderr);
}
