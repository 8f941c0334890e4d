//! Bad files, flags and environments get an error that names the cause.

use std::fs;
use std::process::Command;

use crate::common::*;

#[track_caller]
fn assert_refused(ran: Ran, cause: &str) {
    assert_eq!(ran.status, 2, "{}", ran.json);
    assert!(ran.stderr.contains(cause) && ran.json["error"].is_string(), "{cause:?} is not in {:?}", ran.stderr);
}

#[test]
fn a_broken_case_says_where_it_is_broken() {
    let folder = scratch();
    let edits = [
        (r#""version": 1"#, r#""version": 99, "novel": 0"#, "needs a newer quantfuzz"),
        (r#""scale": 0.1"#, r#""scale": 0"#, "graph.nodes[1].type: a scale must be a positive"),
        (r#""scale": 0.1"#, r#""scale": NaN"#, "at line 8 column"),
        (r#""zero_point": 7"#, r#""zero_point": 700"#, "zero point 700 does not fit uint8"),
        (r#""zero_point""#, r#""zeropoint""#, "unknown field `zeropoint`"),
        (r#""inputs": ["v0"]"#, r#""inputs": ["v2"]"#, "graph.nodes[0] (relu): v2 is not an input"),
        (
            r#""outputs": ["v2"]
"#,
            r#""outputs": ["v9"]"#,
            "graph.outputs: v9 is not",
        ),
        (r#""relu""#, r#""rleu""#, "unknown variant `rleu`"),
        ("[3]", "[100000, 100000]", "past the limit"),
        ("[-1, 0.27, 3]", "[1]", "samples[0].v0: 1 values given"),
        (r#""graph""#, r#""options": {"cpu": "x\"); evil(\""}, "graph""#, "is not the name of a CPU"),
        (r#""graph""#, r#""options": {"fq2i": "on"}, "graph""#, "fq2i does not apply to onnx-relax"),
    ];
    for (old, new, cause) in edits {
        assert_refused(quantfuzz("check", &[&write(&folder, "case.json", RELU.replace(old, new))]), cause);
    }
    assert_refused(quantfuzz("check", &[&write(&folder, "case.json", &RELU[..100])]), "EOF");
}

#[test]
fn a_case_saved_on_windows_reads_the_same() {
    let saved = format!("\u{feff}{}\r\n", RELU.replace('\n', "\r\n"));
    assert_eq!(quantfuzz::Case::from_json(&saved).unwrap(), quantfuzz::Case::from_json(RELU).unwrap());
}

#[test]
fn an_empty_or_missing_corpus_is_no_pass() {
    let folder = scratch();
    assert_refused(quantfuzz("replay", &[&folder.path()]), "holds no case");
    assert_refused(quantfuzz("replay", &[&folder.path().join("absent")]), "absent");
}

#[test]
fn a_route_without_the_named_operators_is_refused() {
    assert_refused(quantfuzz("fuzz --route torch-relay --ops matmul_integer", &[]), "has none of these operators");
}

#[test]
fn an_interpreter_that_lacks_a_package_is_told_which() {
    let folder = scratch();
    let made = Command::new("python3").args(["-m", "venv", "--without-pip"]).arg(folder.path()).status().unwrap();
    assert!(made.success());
    let python = folder.path().join("bin/python");
    assert_refused(quantfuzz("setup relax --python", &[&python]), "lacks the package tvm");
    assert_refused(quantfuzz("setup relax --tvm-path", &[&folder.path()]), "does not hold the package tvm");
    fs::create_dir(folder.path().join("tvm")).unwrap();
    write(&folder, "tvm/__init__.py", "");
    assert_refused(quantfuzz("setup relax --python", &[&python, &"--tvm-path", &folder.path()]), "numpy");
}

#[test]
fn a_failed_setup_says_why_and_leaves_nothing_that_looks_finished() {
    let cache = scratch();
    let setup = command("setup relax", &[]).env("QUANTFUZZ_CACHE", cache.path()).env("PATH", "").output().unwrap();
    assert_refused(setup.into(), "cannot run python3");
    assert!(fs::read_dir(cache.path()).unwrap().all(|entry| !entry.unwrap().path().is_dir()));
}
