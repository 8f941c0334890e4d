//! Exports cases with the main binary, and replays them here.

use std::path::Path;
use std::process::Command;

use serde_json::Value;

fn replay(case: &str) -> (Option<i32>, Value) {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let out = Path::new(env!("CARGO_TARGET_TMPDIR")).join(Path::new(case).file_stem().unwrap());
    let mut export = Command::new(std::env::var_os("QUANTFUZZ").expect("native/run.sh names the main binary"));
    assert!(
        export
            .args(["export", "--format", "native", "--out"])
            .arg(&out)
            .arg(root.join(case))
            .status()
            .unwrap()
            .success()
    );
    let output =
        Command::new(env!("CARGO_BIN_EXE_quantfuzz-native")).env_clear().arg(out).arg("--json").output().unwrap();
    let printed = serde_json::from_slice(&output.stdout);
    (output.status.code(), printed.unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr))))
}

#[test]
fn a_live_relax_bug_is_confirmed() {
    let (status, result) = replay("../tests/formats/v1/findings/onnx-relax-max_pool2d-shape-e31c654d");
    assert_eq!((status, &result["verdict"]), (Some(1), &"wrong-result".into()));
    assert_eq!(result["detail"], "max_pool2d gives the wrong shape: v1 is [1, 1, 1, 0], not [1, 1, 1, 1]");
}

#[test]
fn quantized_pytorch_matches_its_export_on_relax() {
    let (status, result) = replay("tests/quantized_linear.json");
    assert_eq!((status, &result["verdict"], &result["pytorch"]), (Some(0), &"match".into(), &true.into()));
}
