//! TVM that crashes, hangs or floods, workers and campaigns that are killed, and full disks. Only TVM's own faults are
//! bugs.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::common::*;
use serde_json::{Value, json};
use tempfile::TempDir;

/// Makes the importer misbehave as the environment says. `once` does so in one process only.
const INJECTION: &str = r#"

def from_onnx(model, convert=from_onnx, **keywords):
    import ctypes, os, pathlib, signal, tempfile, time, tvm
    fault, marker = os.environ["FAULT"], pathlib.Path(os.environ["MARKER"])
    if "," in fault:  # One for each case, by its length.
        fault = fault.split(",")[model.graph.input[0].type.tensor_type.shape.dim[0].dim_value - 1]
    is_due = not (fault.endswith("once") and marker.exists())
    marker.touch()
    if is_due:
        match fault.removesuffix(" once"):
            case "segfault": ctypes.string_at(0)
            case "hang": tempfile.mkdtemp(), marker.write_text("asleep"), time.sleep(1000)
            case "endless loop": all(iter(lambda: True, False))
            case "trap": signal.raise_signal(signal.SIGILL)
            case "slip": None + 1
            case "refusal": assert False, "Only constant axes currently supported"
            case "export": tvm.runtime.Module.write_to_file = lambda *_: 1 / 0
            case "memory": tvm.runtime.empty((1 << 50,), "int8")
            case "sound": assert tvm.ir.save_json(tvm.tirx.IntImm("int64", 4)) and "torch" not in os.sys.modules
            case "flood": [os.write(fd, b"x" * 2**20) for fd in (1, 2) for _ in range(50)]
            case "long error": raise ValueError("Traceback\n" + "  9: tvm::Visit()\n" * 5000 + "the cause")
            case "killed": os.kill(os.getpid(), signal.SIGKILL)
            case "all killed": os.killpg(0, signal.SIGKILL)
            case "garbage": os.write(4, b"garbage" * 9)  # The channel for replies.
    return convert(model, **keywords)
"#;

/// A command on a TVM with a fault, and a `TMPDIR` of its own.
struct Faulty {
    command: Command,
    temporary: TempDir,
    _tvm: TempDir,
}

impl Faulty {
    fn new(fault: &str, line: &str, folder: &TempDir, path: &Path) -> Self {
        let tvm = edited_tvm("relax", "relax/frontend/onnx/onnx_frontend.py", |source| format!("{source}{INJECTION}"));
        let (mut command, temporary) = (command(line, &[&path, &"--tvm-path", &tvm.path()]), scratch());
        command.env("FAULT", fault).env("MARKER", folder.path().join("marker")).env("TMPDIR", temporary.path());
        Self { command, temporary, _tvm: tvm }
    }

    fn files_left(&self) -> usize {
        fs::read_dir(self.temporary.path()).unwrap().count()
    }
}

fn with_fault(fault: &str, line: &str, folder: &TempDir, path: &Path) -> Ran {
    let mut faulty = Faulty::new(fault, line, folder, path);
    let output = faulty.command.output().unwrap();
    assert_eq!(faulty.files_left(), 0, "{fault} leaves files in TMPDIR");
    output.into()
}

/// The ReLU on `length` elements, to be linked as a shared library.
fn linked_relu(length: usize) -> String {
    let mut case: Value = serde_json::from_str(RELU).unwrap();
    case["options"] = json!({"fast_codegen": true});
    case["graph"]["inputs"][0]["shape"] = json!([length]);
    case["samples"] = json!([{"v0": vec![0.27; length]}]);
    case.to_string()
}

fn check(fault: &str, flags: &str) -> Value {
    let folder = scratch();
    let ran = with_fault(fault, &format!("check {flags}"), &folder, &write(&folder, "relu.json", RELU));
    assert!(ran.status != 2, "{}", ran.stderr);
    ran.json
}

#[test]
fn a_segmentation_fault_is_a_finding_and_the_campaign_goes_on() {
    let out = scratch();
    let line = "fuzz --route onnx-relax --ops relu --cases 6 --jobs 1 --seed 1 --no-corpus --out";
    let ran = with_fault("segfault", line, &out, out.path());
    assert_eq!(ran.json["routes"]["onnx-relax"]["verdicts"]["crash"], 6);
    let [finding] = findings(&ran) else { panic!("no operator is to blame: {}", ran.json) };
    assert_eq!(finding["title"], "this TVM fails on every graph: SIGSEGV in convert");
}

#[test]
fn a_hang_is_a_timeout() {
    let result = check("endless loop", "--timeout 3s");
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
fn the_cause_is_found_behind_a_long_backtrace() {
    assert_eq!(check("long error", "--strict")["title"], "ValueError in convert: the cause");
}

#[test]
fn a_worker_that_is_always_killed_decides_nothing() {
    assert_eq!(check("killed", "--strict")["verdict"], "undecided");
}

#[test]
fn each_error_is_laid_to_the_right_party() {
    let faults = [
        ("sound", "match"),
        ("trap", "crash"),
        ("slip", "crash"),
        ("refusal", "unsupported"),
        ("memory", "undecided"),
        ("export", "crash"),
    ];
    let (cases, folder) = (scratch(), scratch());
    for length in 1..=faults.len() {
        write(&cases, &format!("{length}.json"), linked_relu(length));
    }
    let ran = with_fault(&faults.map(|(fault, _)| fault).join(","), "replay --jobs 1", &folder, cases.path());
    let results = ran.json["results"].as_array().unwrap_or_else(|| panic!("{}", ran.stderr));
    let verdicts: Vec<_> = results.iter().map(|result| &result["verdict"]).collect();
    assert_eq!(verdicts, faults.map(|(_, verdict)| verdict));
}

#[test]
fn a_machine_with_no_linker_judges_and_a_sick_one_decides_nothing() {
    python("relax");
    let tools = scratch();
    let case = write(&tools, "relu.json", linked_relu(3));
    let verdict = |setup: &str| {
        let mut shell = Command::new("bash");
        shell.args(["-c", &format!("{setup}; exec \"$@\""), "-", env!("CARGO_BIN_EXE_quantfuzz"), "check", "--json"]);
        Ran::from(shell.arg(&case).env("TOOLS", tools.path()).output().unwrap()).json["verdict"].clone()
    };
    assert_eq!(verdict("PATH=$TOOLS"), "match");
    assert_eq!(verdict("ulimit -f 1"), "undecided");
    let linker = write(&tools, "ld", "#!/bin/sh\nexit 1\n");
    fs::set_permissions(linker, fs::Permissions::from_mode(0o755)).unwrap();
    assert_eq!(verdict("PATH=$TOOLS"), "undecided");
}

#[test]
fn neither_ctrl_c_nor_a_kill_leaves_a_file() {
    for signal in [libc::SIGINT, libc::SIGKILL] {
        let folder = scratch();
        let mut faulty = Faulty::new("hang", "check", &folder, &write(&folder, "relu.json", RELU));
        let mut child = faulty.command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        wait_until("the hang", || fs::read(folder.path().join("marker")).is_ok_and(|mark| mark == b"asleep"));
        // SAFETY: `kill` has no memory effects, and the child is not yet reaped.
        unsafe { libc::kill(child.id() as libc::pid_t, signal) };
        child.wait().unwrap();
        wait_until("an empty TMPDIR", || faulty.files_left() == 0);
    }
}

/// The processes whose environment holds `mark`.
fn processes_marked(mark: &str) -> usize {
    let environments =
        fs::read_dir("/proc").unwrap().filter_map(|entry| fs::read(entry.ok()?.path().join("environ")).ok());
    environments.filter(|environment| String::from_utf8_lossy(environment).contains(mark)).count()
}

fn wait_until(what: &str, holds: impl Fn() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(300), "never: {what}");
        std::thread::sleep(Duration::from_micros(200));
    }
}

/// Asserts that each finding in the folder has all its files, and gives how many there are.
fn whole_findings(out: &Path) -> usize {
    let listed = quantfuzz("list", &[&out]);
    for folder in findings(&listed).iter().map(|finding| Path::new(finding["dir"].as_str().unwrap())) {
        assert!(fs::read_to_string(folder.join("repro.py")).unwrap().ends_with(")\n"));
        assert!(fs::read_to_string(folder.join("report.md")).unwrap().contains("### Triage"));
    }
    assert_eq!(findings(&listed).len(), fs::read_dir(out.join("findings")).unwrap().count());
    findings(&listed).len()
}

const FINDS_A_BUG: &str = "fuzz --route torch-relay --ops relu6 --cases 2 --jobs 1 --seed 1 --no-corpus --out";

#[test]
fn a_kill_in_the_middle_of_a_write_leaves_no_half_finding_and_no_worker() {
    python("relay");
    let out = scratch();
    let mark = out.path().display().to_string();
    let mut child = command(FINDS_A_BUG, &[&out.path()]).env("MARK", &mark).stderr(Stdio::null()).spawn().unwrap();
    let is_writing = || out.path().join(".scratch").exists();
    wait_until("a write", || is_writing() || fs::read_dir(out.path().join("findings")).map_or(0, Iterator::count) > 0);
    child.kill().and_then(|()| child.wait()).unwrap();
    wait_until("the end of the workers", || processes_marked(&mark) == 0);
    whole_findings(out.path());
    assert_eq!(quantfuzz(FINDS_A_BUG, &[&out.path()]).status, 1);
    assert!(whole_findings(out.path()) > 0);
}

#[test]
fn a_full_disk_is_an_error_and_spoils_nothing() {
    python("relay");
    let out = scratch();
    // A limit on the size of files makes writes fail part of the way, as a full disk does.
    let mut limited = Command::new("bash");
    limited.args(["-c", "trap '' XFSZ; ulimit -f 2; exec \"$@\"", "-", env!("CARGO_BIN_EXE_quantfuzz"), "--json"]);
    let ran = Ran::from(limited.args(FINDS_A_BUG.split(' ')).arg(out.path()).output().unwrap());
    assert!(ran.status == 2 && ran.stderr.contains("File too large"), "{}", ran.stderr);
    assert_eq!(whole_findings(out.path()), 0);
}

#[test]
fn a_setup_that_was_killed_begins_again() {
    let (cache, tools) = (scratch(), scratch());
    let setup = |script: &str| {
        // It answers questions as a real Python does. Its last argument is then the folder for a venv.
        let start = format!("test $1 = -c && exec '{}' \"$@\"; cd \"${{4%/*}}\"", python("relax").display());
        let installer = write(&tools, "python3", format!("#!/bin/sh\n{start}\n{script}\n"));
        fs::set_permissions(installer, fs::Permissions::from_mode(0o755)).unwrap();
        command("setup relax", &[]).env("QUANTFUZZ_CACHE", cache.path()).env("PATH", tools.path()).output().unwrap()
    };
    assert_eq!(setup("echo > leftover; kill -9 $PPID").status.code(), None);
    let again = Ran::from(setup("test -e leftover || echo 'a clean start'; exit 1"));
    assert!(again.status == 2 && again.stderr.contains("a clean start"), "{}", again.stderr);
}
