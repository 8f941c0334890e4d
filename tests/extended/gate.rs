//! Changes on which a gate must not be green, although no graph crashes or is wrong in TVM's own Python.

use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;

use crate::common::*;

const ONNX: &str = "relax/frontend/onnx/onnx_frontend.py";

fn pinned() -> PathBuf {
    python("relax").parent().unwrap().join("../lib/python3.12/site-packages")
}

fn gate(head: &TempDir) -> Ran {
    let flags = "fuzz --cases 5 --seed 1 --jobs 1 --route onnx-relax --ops Sigmoid,Relu --no-corpus --base";
    quantfuzz(flags, &[&pinned(), &"--tvm-path", &head.path(), &"--out", &scratch().path()])
}

#[test]
fn the_python_of_the_ffi_is_part_of_a_change() {
    let head = edited_tvm("relax", ONNX, |source| format!("{source}# A comment.\n"));
    link_files(&pinned().join("tvm_ffi"), &head.path().join("tvm_ffi"));
    let file = head.path().join("tvm_ffi/container.py");
    let source = fs::read_to_string(&file).unwrap();
    fs::remove_file(&file).unwrap();
    fs::write(&file, source + "UNUSED = 1\n").unwrap();
    let ran = gate(&head);
    assert_eq!(ran.json["changed"]["libraries"], serde_json::json!(["tvm_ffi/container.py"]), "{}", ran.stderr);
}

#[test]
fn a_change_that_leaves_some_graphs_unjudged_does_not_pass() {
    let converter = "return relax.op.sigmoid(inputs[0])";
    let ran = gate(&edited_tvm("relax", ONNX, |source| source.replace(converter, "raise MemoryError")));
    assert!(ran.status == 3 && ran.json["changed"]["undecided"]["onnx-relax"].is_string(), "{}", ran.json);
}
