//! Real worker processes, around an empty package in place of TVM. They need only NumPy.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;
use crate::runner::Toolchains;
use crate::target::Tvm;

/// Like the real one, it imports PyTorch if it can.
const TVM: &str = "
__version__ = '0'
try:
    import torch
except ImportError:
    torch = None
def refuse(): raise ValueError('no')
def insist(): assert False
def slip(): None + 1
def delegate(): __import__('json').loads('')
";

fn worker() -> (Worker, TempDir) {
    let folder = TempDir::new().unwrap();
    fs::create_dir(folder.path().join("tvm")).unwrap();
    fs::write(folder.path().join("tvm/__init__.py"), TVM).unwrap();
    fs::write(folder.path().join("torch.py"), "__version__ = '1'").unwrap();
    let toolchain = Toolchains::new(None, Some(folder.path().into())).unwrap().get(Tvm::Relax).unwrap();
    (Worker::start(toolchain, vec!["tvm"]).unwrap(), folder)
}

/// Runs one line of Python in the stage `compile`, with half a second of CPU time.
fn call(worker: &mut Worker, line: &str) -> Result<Value, Failure> {
    let imports = "import os, signal, subprocess, sys, tempfile, time, tvm";
    let source = format!("{imports}\ndef f(stage):\n    stage('compile')\n    {line}");
    let timeout = Duration::from_millis(500);
    worker.call_json(&Call { modules: &[("task", &source)], function: "f", arguments: json!({}), timeout }).unwrap()
}

#[test]
fn pytorch_is_imported_only_once_a_request_needs_it() {
    let (mut worker, _folder) = worker();
    assert_eq!(call(&mut worker, "return 'torch' in sys.modules").unwrap(), false);
    assert_eq!(worker.versions.torch, None);
    assert_eq!(call(&mut worker, "import torch; return tvm.torch is torch").unwrap(), true);
    assert_eq!(worker.versions.torch.as_deref(), Some("1"));
}

#[test]
fn a_failure_says_who_raised_it_and_what_was_printed() {
    let (mut worker, _folder) = worker();
    let origins = [Origin::Statement, Origin::Statement, Origin::Elsewhere, Origin::Elsewhere];
    for (function, origin) in ["refuse", "insist", "slip", "delegate"].into_iter().zip(origins) {
        let failure = call(&mut worker, &format!("print('{function}', tvm.__file__); tvm.{function}()")).unwrap_err();
        assert_eq!((failure.origin, failure.log), (origin, format!("{function} tvm/__init__.py\n")));
        assert_eq!(failure.frames, [format!("__init__.py:{function}")]);
    }
}

#[test]
fn the_time_limit_counts_the_cpu_time_of_children_and_no_stop_or_short_sleep() {
    let (mut worker, _folder) = worker();
    let spinning = call(&mut worker, "subprocess.run([sys.executable, '-c', 'while True: pass'])").unwrap_err();
    assert_eq!((&*spinning.kind, spinning.stage), ("SIGALRM", Stage::Compile));
    let stopped = "return os.system(f'kill -STOP {os.getpid()}; sleep 1; kill -CONT {os.getpid()}; sleep 1')";
    assert_eq!(call(&mut worker, stopped).unwrap(), 0);
}

#[test]
fn neither_a_death_nor_the_end_leaves_a_file() {
    let (mut worker, _folder) = worker();
    let mut litter = |then: &str| call(&mut worker, &format!("tempfile.mkdtemp(); tempfile.mkstemp(); {then}"));
    let scratch = litter("return tempfile.gettempdir()").unwrap();
    let scratch = Path::new(scratch.as_str().unwrap());
    assert_eq!(litter("os.abort()").unwrap_err().kind, "SIGABRT");
    assert_eq!(fs::read_dir(scratch).unwrap().count(), 0);
    litter("return 0").unwrap();
    drop(worker);
    assert!(!scratch.exists());
}

#[test]
fn a_reply_must_hold_what_its_header_says() {
    let header = br#"{"runs": [["tvm", [{"dtype": "int8", "shape": [2]}]]]}"#;
    let payload = [1f64, 2.0, 3.0, 4.0].map(f64::to_le_bytes).concat();
    assert_eq!(Reply::decode(header, &payload, 2).unwrap().take("tvm").unwrap()[0].values(1), [3.0, 4.0]);
    assert!(Reply::decode(header, &payload, 3).is_err());
    assert!(Reply::decode(b"{}", &[], 1).is_err());
}
