//! The user's own build, and an RPC server on loopback.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};

use crate::common::*;

/// It registers its fault for the whole process, where the stock build must not meet it.
const LEAKY_SCRIPT: &str = r#"
import pathlib
import tvm
from tvm import topi

pathlib.Path(__file__).with_name("it ran").touch()  # '''Neither torch nor relay is needed.'''


@tvm.ir.register_op_attr("relax.nn.relu", "FLegalize", level=11)
def leaky(builder, call):
    return builder.call_te(topi.nn.leaky_relu, call.args[0], 0.5)


def build(mod, target):
    return tvm.compile(mod, target)
"#;

#[test]
fn a_build_script_is_blamed_and_runs_only_when_asked() {
    let folder = scratch();
    let (script, out) = (write(&folder, "build.py", LEAKY_SCRIPT), folder.path().join("out"));
    let line = "fuzz --route onnx-relax --ops relu --cases 3 --seed 1 --jobs 1 --no-corpus --build";
    let ran = quantfuzz(line, &[&script, &"--out", &out]);
    let is_relu = |finding: &&Value| finding["blamed_op"] == "relu" && finding["verdict"] == "wrong-result";
    let finding = findings(&ran).iter().find(is_relu).unwrap_or_else(|| panic!("{}", ran.stderr));
    assert!(report(finding).contains("with the stock build, it vanishes"), "{}", report(finding));

    // From here on the case alone holds the script.
    fs::remove_file(script).unwrap();
    let (stored, mark) = (Path::new(text(&finding["dir"])), folder.path().join("it ran"));
    fs::remove_file(&mark).unwrap();
    let replay = |line: &str| Ran::from(command(line, &[&stored]).current_dir(&folder).output().unwrap());
    let unasked = replay("replay");
    assert_eq!((unasked.status, text(&unasked.json["results"][0]["status"])), (2, "skipped"));
    assert!(!mark.exists());
    let asked = replay("replay --run-scripts");
    assert_eq!((asked.status, text(&asked.json["results"][0]["status"])), (0, "expected"));
    assert!(mark.exists());
    let mended = quantfuzz("replay --build examples/build.py", &[&stored]);
    assert_eq!(mended.json["results"][0]["status"], "fixed", "{}", mended.stderr);

    let mut repro = Command::new(python("relax"));
    let output = repro.arg(stored.join("repro.py")).current_dir(&folder).output().unwrap();
    assert_eq!(output.status.code(), Some(1), "{}", String::from_utf8_lossy(&output.stdout));
}

#[test]
fn an_error_in_a_build_script_is_no_crash_of_tvm() {
    let folder = scratch();
    let case = write(&folder, "relu.json", RELU);
    for (body, complaint) in [
        ("return tvm.compile(mod, tagret)", "line 3: NameError"),
        ("return tvm.compile(mod, target, relax_pipeline='fastest')", "with any model"),
    ] {
        let script = write(&folder, "build.py", format!("import tvm\ndef build(mod, target):\n    {body}\n"));
        let ran = quantfuzz("check", &[&case, &"--build", &script]);
        assert!(ran.status == 2 && ran.stderr.contains(complaint), "{}: {}", ran.json, ran.stderr);
    }
}

#[test]
fn a_target_that_cannot_be_used_is_refused_and_its_cases_are_skipped() {
    let folder = scratch();
    let obstacles = [
        (json!({"cpu": "cortex-a76"}), "aarch64 -mcpu=cortex-a76"),
        (json!({"device": {"target": {"kind": "llvm", "mattr": ["+banana"]}}}), "no feature banana"),
        (json!({"device": {"target": {"kind": "llvm", "mtriple": "riscv64-linux-gnu"}}}), "--rpc"),
        (json!({"device": {"target": {"kind": "vulkan"}}}), "a TVM built with the vulkan runtime"),
        (json!({"device": {"target": {"kind": "llvm"}, "rpc": true}}), "ran on an RPC server"),
        (json!({"device": {"target": {"kind": "llvm", "cl-opt": ["-time-passes"]}}}), "--run-scripts"),
    ];
    for (number, (options, _)) in obstacles.iter().enumerate() {
        write(&folder, &format!("{number}.json"), with_options("onnx-relax", options.clone()));
    }
    let local = json!({"device": {"target": {"kind": "llvm", "mattr": ["+sse4.2"]}}});
    let case = write(&folder, "9.json", with_options("onnx-relax", local));
    let ran = quantfuzz("replay --jobs 1", &[&folder.path()]);
    assert_eq!(ran.status, 2);
    let results = ran.json["results"].as_array().unwrap();
    for (result, (_, advice)) in results.iter().zip(&obstacles) {
        assert!(result["status"] == "skipped" && text(&result["detail"]).contains(advice), "{result}");
    }
    let usable = &results[obstacles.len()];
    assert!(usable["verdict"] == "match" && text(&usable["target"]).contains("+sse4.2"), "{usable}");

    let ran = quantfuzz("check", &[&case, &"--target", &"llvm -mcpu=banana"]);
    assert!(ran.status == 2 && text(&ran.json["error"]).contains("no processor banana"), "{}", ran.json);
}

/// TVM's own RPC server, on loopback.
struct Server {
    process: Child,
    port: u16,
}

impl Server {
    /// On this port, or on any that is free.
    fn start(toolchain: &str, port: Option<u16>) -> Self {
        let (first, end) = port.map_or((29100, 29200), |port| (port, port + 1));
        // In one process, without the helper that would import TVM a second time.
        let serve = format!(
            "import sys, time; sys.modules['torch'] = None\n\
             from tvm.rpc.server import PopenRPCServerState\n\
             print(PopenRPCServerState('127.0.0.1', {first}, {end}, silent=True).port, flush=True); time.sleep(900)"
        );
        let mut python = Command::new(python(toolchain));
        python.args(["-c", &serve]).env("TVM_NUM_THREADS", "1").process_group(0);
        let mut process = python.stdout(Stdio::piped()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(process.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        Self { process, port: line.trim().parse().unwrap() }
    }

    fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // SAFETY: `kill` has no memory effects, and the group is the server's own until it is reaped.
        unsafe { libc::kill(-(self.process.id() as libc::pid_t), libc::SIGKILL) };
        self.process.wait().unwrap();
    }
}

#[test]
fn a_campaign_outlives_its_rpc_server() {
    let (server, folder) = (Server::start("relax", None), scratch());
    let line = "fuzz --route onnx-relax --ops relu,abs --cases 24 --seed 1 --jobs 1 --known corpus --rpc";
    let mut fuzz = command(line, &[&server.address(), &"--out", &folder.path()]);
    let mut campaign = fuzz.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // A graph is kept only after the server has run the smoke test.
    while !folder.path().join("seeds").exists() {
        assert!(campaign.try_wait().unwrap().is_none(), "{:?}", campaign.wait_with_output());
        sleep(Duration::from_millis(20));
    }
    let port = server.port;
    drop(server);
    let (mut stderr, mut said) = (BufReader::new(campaign.stderr.take().unwrap()), String::new());
    while !said.contains("was lost; waiting") {
        assert!(stderr.read_line(&mut said).unwrap() > 0, "{said}");
    }
    let _server = Server::start("relax", Some(port));
    stderr.read_to_string(&mut said).unwrap();
    let ran = Ran::from(campaign.wait_with_output().unwrap());
    let verdicts = &ran.json["routes"]["onnx-relax"]["verdicts"];
    let count = |verdict: &str| verdicts[verdict].as_u64().unwrap_or_default();
    assert!(said.contains("is back") && count("match") + count("rounding") >= 12, "{verdicts}\n{said}");
    assert_eq!(count("undecided") + count("timeout"), 0, "{verdicts}");
    // A bug of the importer may turn up, but none that needs the server.
    assert!(findings(&ran).iter().all(|finding| finding["stage"] == "convert"), "{said}");
}

#[test]
fn relay_runs_with_both_executors_over_rpc() {
    assert_both_executors_run("--rpc", &Server::start("relay", None).address(), "llvm");
}
