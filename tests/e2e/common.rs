//! Runs the real binary against the real toolchains, which it installs if need be.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::Mutex;

use serde_json::{Value, json};
use tempfile::TempDir;

pub struct Ran {
    pub status: i32,
    pub json: Value,
    pub stderr: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
        let json = serde_json::from_slice(&output.stdout).unwrap_or_else(|error| panic!("{error}\n{stderr}"));
        Self { status: output.status.code().expect("it was not killed"), json, stderr }
    }
}

/// `quantfuzz` with the words of `line`, then `paths`, then `--json`.
pub fn command(line: &str, paths: &[&dyn AsRef<OsStr>]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_quantfuzz"));
    command.args(line.split(' ')).args(paths).arg("--json");
    command
}

pub fn quantfuzz(line: &str, paths: &[&dyn AsRef<OsStr>]) -> Ran {
    command(line, paths).output().unwrap().into()
}

/// A folder whose path has a space and a letter outside ASCII.
pub fn scratch() -> TempDir {
    TempDir::with_prefix("quantfuzz é ").unwrap()
}

pub fn python(toolchain: &str) -> PathBuf {
    static KNOWN: Mutex<BTreeMap<String, PathBuf>> = Mutex::new(BTreeMap::new());
    let ask = || {
        let ran = quantfuzz(&format!("setup {toolchain}"), &[]);
        assert_eq!(ran.status, 0, "{}", ran.stderr);
        ran.json["toolchains"][toolchain]["python"].as_str().unwrap().into()
    };
    KNOWN.lock().unwrap().entry(toolchain.into()).or_insert_with(ask).clone()
}

pub fn link_files(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        if entry.path().is_dir() {
            link_files(&entry.path(), &to.join(entry.file_name()));
        } else {
            std::os::unix::fs::symlink(entry.path(), to.join(entry.file_name())).unwrap();
        }
    }
}

/// A copy of a toolchain's TVM, for `--tvm-path`, with one file edited.
pub fn edited_tvm(toolchain: &str, file: &str, edit: impl Fn(&str) -> String) -> TempDir {
    let package = python(toolchain).parent().unwrap().join("../lib/python3.12/site-packages/tvm");
    let copy = scratch();
    link_files(&package, &copy.path().join("tvm"));
    let (path, source) = (copy.path().join("tvm").join(file), fs::read_to_string(package.join(file)).unwrap());
    assert_ne!(edit(&source), source, "the edit changes nothing");
    fs::remove_file(&path).unwrap();
    fs::write(path, edit(&source)).unwrap();
    copy
}

/// Whether a finding's script reports its bug, in the toolchain's own Python.
pub fn repro_fails(toolchain: &str, finding: &Value, tvm_path: Option<&Path>) -> bool {
    let mut command = Command::new(python(toolchain));
    command.arg(Path::new(finding["dir"].as_str().unwrap()).join("repro.py"));
    let output = command.envs(tvm_path.map(|path| ("PYTHONPATH", path))).output().unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout);
    let says_bug = stdout.lines().any(|line| line.starts_with("BUG:"));
    assert_eq!(output.status.code(), Some(says_bug.into()), "{stdout}{}", String::from_utf8_lossy(&output.stderr));
    says_bug
}

pub fn findings(ran: &Ran) -> &[Value] {
    ran.json["findings"].as_array().unwrap_or_else(|| panic!("{}", ran.stderr))
}

/// A quantized ReLU in ONNX, on which Relax is right.
pub const RELU: &str = r#"{
  "version": 1,
  "route": "onnx-relax",
  "graph": {
    "inputs": [{"id": "v0", "shape": [3], "type": {"dtype": "float32"}}],
    "nodes": [
      {"op": {"relu": {}}, "inputs": ["v0"], "outputs": ["v1"]},
      {"op": {"quantize": {}}, "inputs": ["v1"], "outputs": ["v2"], "type": {"dtype": "uint8", "scale": 0.1, "zero_point": 7}}
    ],
    "outputs": ["v2"]
  },
  "samples": [{"v0": [-1, 0.27, 3]}]
}"#;

pub fn write(folder: &TempDir, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
    let path = folder.path().join(name);
    fs::write(&path, contents).unwrap();
    path
}

#[track_caller]
pub fn assert_result(ran: &Ran, status: i32, expected: Value) {
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(&ran.json[key], value, "{key} of {}\n{}", ran.json, ran.stderr);
    }
    assert_eq!(ran.status, status);
}

#[track_caller]
pub fn assert_refused(ran: Ran, cause: &str) {
    assert!(ran.json["error"].as_str().is_some_and(|error| error.contains(cause)), "{}", ran.json);
    assert_eq!(ran.status, 2);
}

/// Runs a script of `tests/models` in a toolchain, and gives the folder of the models that it wrote.
pub fn build_models(toolchain: &str, script: &str, arguments: &[&str]) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{script} é {toolchain}"));
    if folder.exists() {
        fs::remove_dir_all(&folder).unwrap();
    }
    fs::create_dir_all(&folder).unwrap();
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/models").join(script);
    let output = Command::new(python(toolchain)).arg(script).args(arguments).arg(&folder).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    folder
}

pub const V1: &str = "tests/formats/v1";
pub const RELU6: &str = "torch-relay-relu6-value-0a8fe20c";
pub const POOL: &str = "onnx-relax-max_pool2d-shape-e31c654d";

pub fn copy_of(folder: &str) -> TempDir {
    let copy = scratch();
    assert!(Command::new("cp").arg("-r").arg(format!("{folder}/.")).arg(copy.path()).status().unwrap().success());
    copy
}

pub fn copy_of_v1() -> TempDir {
    copy_of(V1)
}

pub fn with_options(route: &str, options: Value) -> String {
    let mut case: Value = serde_json::from_str(RELU).unwrap();
    (case["version"], case["route"], case["options"]) = (2.into(), route.into(), options);
    case.to_string()
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is no text"))
}

pub fn report(finding: &Value) -> String {
    fs::read_to_string(Path::new(text(&finding["dir"])).join("report.md")).unwrap()
}

/// Replays a case with each of Relay's executors on a device, whose target has this `mark`.
pub fn assert_both_executors_run(flag: &str, value: &str, mark: &str) {
    let folder = scratch();
    write(&folder, "graph.json", with_options("onnx-relay", json!({})));
    write(&folder, "vm.json", with_options("onnx-relay", json!({"executor": "vm"})));
    let ran = quantfuzz("replay", &[&folder.path(), &flag, &value]);
    assert_eq!(ran.status, 0, "{}", ran.stderr);
    for result in [0, 1].map(|at| &ran.json["results"][at]) {
        assert!(result["verdict"] == "match" && text(&result["target"]).contains(mark), "{result}");
    }
}
