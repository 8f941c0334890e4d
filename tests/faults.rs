//! TVM that crashes, hangs or floods, and workers that are killed. Only TVM's own faults are bugs.

mod common;

use common::*;
use serde_json::{Value, json};
use tempfile::TempDir;

/// Makes the importer misbehave as the environment says. `once` does so in one process only.
const INJECTION: &str = r#"

def from_onnx(model, convert=from_onnx):
    import ctypes, os, pathlib, signal, time
    fault, marker = os.environ["FAULT"], pathlib.Path(os.environ["MARKER"])
    is_due = not (fault.endswith("once") and marker.exists())
    marker.touch()
    if is_due:
        match fault.removesuffix(" once"):
            case "segfault": ctypes.string_at(0)
            case "hang": time.sleep(1000)
            case "flood": [os.write(fd, b"x" * 2**20) for fd in (1, 2) for _ in range(50)]
            case "killed": os.kill(os.getpid(), signal.SIGKILL)
            case "all killed": os.killpg(0, signal.SIGKILL)
            case "garbage": os.write(4, b"garbage" * 9)  # The channel for replies.
    return convert(model)
"#;

fn with_fault(fault: &str, line: &str, folder: &TempDir, path: &std::path::Path) -> Ran {
    let tvm = edited_tvm("relax", "relax/frontend/onnx/onnx_frontend.py", |source| format!("{source}{INJECTION}"));
    let mut command = command(line, &[&path, &"--tvm-path", &tvm.path()]);
    command.env("FAULT", fault).env("MARKER", folder.path().join("marker")).output().unwrap().into()
}

fn check(fault: &str, flags: &str) -> Value {
    let folder = scratch();
    let ran = with_fault(fault, &format!("check {flags}"), &folder, &write(&folder, "relu.json", RELU));
    assert!(ran.status < 2, "{}", ran.stderr);
    ran.json
}

#[test]
fn a_segmentation_fault_is_a_finding_and_the_campaign_goes_on() {
    let out = scratch();
    let line = "fuzz --route onnx-relax --ops relu --cases 6 --jobs 1 --seed 1 --no-corpus --out";
    let ran = with_fault("segfault", line, &out, out.path());
    assert_eq!(ran.json["routes"]["onnx-relax"]["verdicts"]["crash"], 6);
    let finding = &findings(&ran)[0];
    assert_eq!((&finding["stage"], &finding["title"]), (&json!("convert"), &json!("SIGSEGV in convert (with relu)")));
}

#[test]
fn a_hang_is_a_timeout() {
    let result = check("hang", "--timeout 3s");
    assert_eq!((&result["verdict"], &result["stage"]), (&json!("timeout"), &json!("convert")));
}

#[test]
fn a_fault_that_does_not_repeat_is_no_bug() {
    for fault in ["segfault once", "all killed once", "garbage once"] {
        assert_eq!(check(fault, "--strict")["verdict"], "match", "{fault}");
    }
}

#[test]
fn a_flood_of_output_does_no_harm() {
    assert_eq!(check("flood", "--strict")["verdict"], "match");
}

#[test]
fn a_worker_that_is_always_killed_decides_nothing() {
    assert_eq!(check("killed", "--strict")["verdict"], "undecided");
}
