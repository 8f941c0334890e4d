use std::fs;
use std::path::Path;

use serde::Deserialize;
use serde_json::json;

use super::*;

/// A file of `tests/errors`.
#[derive(Deserialize)]
struct Recorded {
    verdict: String,
    title: String,
    failure: Failure,
}

fn verdict(crash: &Crash) -> &'static str {
    match (crash.is_external(), crash.is_refusal(), crash.is_timeout()) {
        (true, ..) => "undecided",
        (_, true, _) => "unsupported",
        (.., true) => "timeout",
        _ => "crash",
    }
}

#[test]
fn each_recorded_error_has_its_verdict_and_title() {
    let mut wrong = vec![];
    for folder in ["machine", "relax", "relay"] {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/errors").join(folder);
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            let recorded: Recorded = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
            let crash = Crash::new(recorded.failure);
            if verdict(&crash) != recorded.verdict || crash.title() != recorded.title {
                wrong.push(json!([path, verdict(&crash), crash.title()]));
            }
        }
    }
    assert!(wrong.is_empty(), "these give another verdict or title:\n{}", wrong.iter().join("\n"));
}

fn crash(kind: &str, message: &str, log: &str) -> Crash {
    let frames = ["relay/frontend/common.py:infer_type", "_ffi/base.py:raise_last_ffi_error"];
    let died = kind.starts_with("SIG");
    let failure =
        json!({"stage": "convert", "kind": kind, "died": died, "message": message, "frames": frames, "log": log});
    Crash::new(serde_json::from_value(failure).unwrap())
}

#[test]
fn a_library_cannot_refuse_for_tvm() {
    assert_eq!(verdict(&crash("NotImplementedError", "this dtype is not supported", "")), "crash");
}

#[test]
fn only_a_signal_from_outside_is_the_machines() {
    let verdicts = ["SIGILL", "SIGSEGV", "SIGALRM", "SIGKILL"].map(|signal| verdict(&crash(signal, "", "")));
    assert_eq!(verdicts, ["crash", "crash", "timeout", "undecided"]);
    assert!(crash("SIGILL", "", "").is_illegal_instruction());
}

#[test]
fn a_signature_ignores_numbers_shapes_types_and_names() {
    let signature = |message: &str| crash("InternalError", message, "").fingerprint();
    let first = signature("InternalError: Check failed: a == b (8 vs. 16) : v3_in of uint8 has shape(T.int64(2),2,4)");
    assert_eq!(first, signature("[12:00:01] /src/op.cc:9: Check failed: a == b (1 vs. -2) : v10 of int8 has shape(7)"));
    assert_ne!(first, signature("Check failed: a == c (8 vs. 16) : v3_in of uint8 has shape(2)"));
}

#[test]
fn one_check_reached_from_two_callers_is_two_crashes() {
    let from = |caller: &str| {
        let trace = format!(
            "Traceback (most recent call last):\n  1: tvm::{caller}(tvm::PrimExpr)\n  0: tvm::PrimExpr tvm::tir::make_const<int>(int)\n"
        );
        crash("TVMError", &(trace + "TVMError: cannot make uint from negative value -2"), "")
    };
    assert_eq!(from("tanh").gist, "cannot make uint from negative value -2");
    assert_ne!(from("tanh").fingerprint(), from("pad").fingerprint());
}

#[test]
fn a_type_error_is_read_from_wherever_relay_puts_it() {
    let said = "The Relay type checker is unable to show the following types match:\n  Tensor[(2), float32]\nIn particular:\n  more";
    let raised =
        crash("TVMError", &format!("TVMError: The source maps are not populated for this module.\nError: {said}"), "");
    let printed = crash(
        "DiagnosticError",
        "one or more error diagnostics were emitted",
        &format!("error: {said}\nnote: run with"),
    );
    assert!(raised.gist.ends_with("match: Tensor[(2), float32]") && raised.gist == printed.gist);
    for line in [
        "[19:09:09] build.cc:7: All functions are lowered",
        "WARNING:autotvm:Some operators are untuned",
        "One or more operators have not been tuned.",
    ] {
        assert_eq!(crash("DiagnosticError", "", &format!("{line}\n{said}")).gist, raised.gist);
    }
    assert!(raised.is_anonymous() && crash("SIGSEGV", "", "Fatal Python error").is_anonymous());
}

#[test]
fn an_abort_on_the_vnni_intrinsic_is_laid_to_the_build() {
    let log = "python: /project/llvm-project/llvm/lib/IR/Instructions.cpp:757: void llvm::CallInst::init(): Assertion";
    assert!(crash("SIGABRT", "", log).title().starts_with("this build's LLVM is too new"));
    assert_eq!(
        crash("SIGABRT", "", "Fatal Python error").title(),
        "SIGABRT in convert, at relay/frontend/common.py:infer_type"
    );
}
