//! No occurrence is lost or laid to the wrong party, and no damaged file blocks the rest.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use crate::common::*;
use serde_json::{Value, json};
use tempfile::TempDir;

/// Makes the VM misbehave as the environment says.
const INJECTION: &str = r#"

def _get(self, name, get=VirtualMachine.__getitem__):
    import os, random
    function, fault, results = get(self, name), os.environ["FAULT"], []

    def run(*inputs):
        if fault == "error":
            raise ValueError(os.environ.get("WORDS", "a sick machine"))
        results.append(function(*inputs))
        if fault == "flaky" and random.SystemRandom().random() < 0.05:
            return tvm.runtime.tensor(np.asarray(results[-1].numpy() + 7, results[-1].dtype))
        return results[0 if fault == "stale" else -1]

    return run


VirtualMachine.__getitem__ = _get
"#;

fn sick_tvm() -> TempDir {
    edited_tvm("relax", "runtime/vm.py", |source| format!("{source}{INJECTION}"))
}

/// The ReLU on many different samples.
fn relu(folder: &TempDir) -> std::path::PathBuf {
    let mut case: Value = serde_json::from_str(RELU).unwrap();
    case["samples"] = (0..400).map(|seed| json!({"v0": {"seed": seed, "low": 0, "high": 9}})).collect();
    case["options"] = json!({"fast_codegen": true});
    write(folder, "relu.json", case.to_string())
}

fn with_fault(fault: &str, tvm: &TempDir, line: &str, paths: &[&Path]) -> Ran {
    let paths: Vec<_> = paths.iter().map(|path| path as &dyn AsRef<OsStr>).collect();
    command(line, &paths).arg("--tvm-path").arg(tvm.path()).env("FAULT", fault).output().unwrap().into()
}

fn repro(finding: &Value, tvm: &TempDir, environment: &[(&str, &str)]) -> (Option<i32>, bool) {
    let mut command = Command::new(python("relax"));
    command.arg(Path::new(finding["dir"].as_str().unwrap()).join("repro.py")).env("PYTHONPATH", tvm.path());
    let output = command.envs(environment.iter().copied()).output().unwrap();
    (output.status.code(), String::from_utf8_lossy(&output.stdout).contains("BUG:"))
}

#[test]
fn stale_and_rare_outputs_are_kept_with_what_they_need() {
    let tvm = sick_tvm();
    for fault in ["stale", "flaky"] {
        let out = scratch();
        let finding = with_fault(fault, &tvm, "minimize --out", &[out.path(), &relu(&out)]).json;
        assert_eq!((&finding["flaky"], &finding["blamed_op"]), (&json!(fault == "flaky"), &Value::Null), "{finding}");
        assert_eq!(repro(&finding, &tvm, &[("FAULT", fault)]), (Some(1), true), "{fault}");
    }
}

#[test]
fn a_resumed_campaign_reduces_an_occurrence_whose_repro_answers_for_no_other_error() {
    let (tvm, out) = (sick_tvm(), scratch());
    let occurrence = out.path().join("findings").join("seen").join("case.json");
    fs::create_dir_all(occurrence.parent().unwrap()).and_then(|()| fs::write(&occurrence, RELU)).unwrap();
    assert_eq!(with_fault("error", &tvm, "replay --bless", &[&occurrence]).status, 0);
    let mut fuzz = command("fuzz --route onnx-relax --ops add --cases 1 --jobs 1 --seed 1 --out", &[&out.path()]);
    fuzz.arg("--tvm-path").arg(tvm.path()).env("FAULT", "error").current_dir(out.path()).output().unwrap();
    let listed = quantfuzz("list", &[&out.path()]);
    let [finding] = findings(&listed) else { panic!("{}", listed.json) };
    assert!(finding["minimized"] == true && finding["title"].as_str().unwrap().contains("every graph"), "{finding}");
    assert_eq!(repro(finding, &tvm, &[("FAULT", "error")]), (Some(1), true));
    assert_eq!(repro(finding, &tvm, &[("FAULT", "error"), ("WORDS", "another bug")]), (Some(2), false));

    let broken = scratch();
    write(&broken, "tvm.py", "raise ImportError('half built')");
    assert_eq!(repro(finding, &broken, &[]), (Some(2), false));
    let script = Path::new(finding["dir"].as_str().unwrap()).join("repro.py");
    let linking = "__import__('subprocess').run(['ld'], check=True); enter(\"run\")";
    fs::write(&script, fs::read_to_string(&script).unwrap().replace("enter(\"run\")", linking)).unwrap();
    fs::set_permissions(write(&broken, "ld", "#!/bin/sh\nexit 1\n"), fs::Permissions::from_mode(0o755)).unwrap();
    let path = broken.path().to_str().unwrap();
    assert_eq!(repro(finding, &tvm, &[("FAULT", "error"), ("PATH", path)]), (Some(2), false));
}

fn assert_keys(object: &Value, keys: &str) {
    for key in keys.split(' ') {
        assert!(object.get(key).is_some(), "{key} is missing from {object}");
    }
}

const RESULT: &str = "path route verdict id title stage blamed_op detail";
const FINDING: &str = "dir nodes ops first_seen_s minimized";
const V1: &str = "tests/formats/v1";

#[test]
fn two_jobs_stop_when_the_time_is_up_and_every_released_key_is_there() {
    let out = scratch();
    let ran = quantfuzz(
        "fuzz --route onnx-relax --ops relu --target llvm --time 2s --jobs 2 --no-corpus --seed 1 --out",
        &[&out.path()],
    );
    assert_keys(&ran.json, "elapsed_s seed interrupted routes findings known");
    let tally = &ran.json["routes"]["onnx-relax"];
    assert_keys(tally, "verdicts compiled executions screened coverage notes operators allclose");
    assert!(ran.json["elapsed_s"].as_f64() >= Some(2.0) && ran.json["interrupted"] == false, "{}", ran.json);
    assert!(tally["compiled"].as_u64() >= Some(2), "{tally}");

    let (listed, shown) = (quantfuzz("list", &[&V1]), quantfuzz("show relu6", &[&V1]).json);
    assert_keys(&findings(&listed)[0], &format!("{RESULT} {FINDING}"));
    assert_keys(&shown, &format!("{RESULT} {FINDING} case evidence"));
    assert_keys(&quantfuzz("merge --out", &[&out.path(), &V1]).json, "added findings seeds pruned_seeds");
    assert_keys(&quantfuzz("report", &[&out.path()]).json, "path");
    assert_keys(&quantfuzz("ops", &[]).json, "ops imports");
}

#[test]
fn a_damaged_file_is_named_and_blocks_nothing() {
    let (cases, out) = (scratch(), scratch());
    write(&cases, "A.JSON", RELU);
    write(&cases, "torn.json", &RELU[..50]);
    let replayed = quantfuzz("replay", &[&cases.path()]);
    assert_eq!((replayed.status, &replayed.json["results"][0]["status"]), (2, &json!("expected")));
    assert_keys(&replayed.json["results"][0], &format!("{RESULT} status tvm"));
    assert!(replayed.stderr.contains("torn.json"), "{}", replayed.stderr);

    quantfuzz("merge --out", &[&out.path(), &V1]);
    let damaged = findings(&quantfuzz("list", &[&out.path()]))[0]["path"].as_str().unwrap().to_string();
    fs::write(&damaged, "{").and_then(|()| fs::write(out.path().join("campaign.json"), "[")).unwrap();
    let (listed, joined) = (quantfuzz("list", &[&out.path()]), scratch());
    assert_eq!((findings(&listed).len(), &listed.json["skipped"][0]["path"]), (2, &json!(damaged)));
    assert_eq!(quantfuzz("report", &[&out.path()]).status, 0);
    assert_eq!(quantfuzz("merge --out", &[&joined.path(), &out.path()]).json["findings"], 2);
}

#[test]
fn bad_usage_and_a_tvm_that_would_not_run_are_errors_in_json() {
    let refused = quantfuzz("fuzz --no-such-flag", &[]);
    assert!(refused.status == 2 && refused.json["error"].as_str().unwrap().contains("--no-such-flag"));
    let (relax, out) = (sick_tvm(), scratch());
    let refused = with_fault("none", &relax, "fuzz --route onnx-relay --cases 1 --out", &[out.path()]);
    assert!(refused.status == 2 && refused.stderr.contains("would test the pinned TVM"), "{}", refused.stderr);
}
