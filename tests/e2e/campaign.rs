//! `fuzz`, `minimize` and `replay`, end to end.

use std::fs;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use crate::common::*;
use serde_json::{Value, json};

fn stored_case(finding: &Value) -> Value {
    serde_json::from_str(&fs::read_to_string(finding["path"].as_str().unwrap()).unwrap()).unwrap()
}

#[test]
fn the_truncating_pool_is_found_minimized_and_not_reported_twice() {
    let out = scratch();
    let fuzz = |flags: &str| {
        let line = format!("fuzz --route torch-relay --ops adaptive_avg_pool2d --cases 4 --jobs 1 {flags} --out");
        command(&line, &[&out.path()]).current_dir(out.path()).output().unwrap().into()
    };
    let is_truncation = |finding: &&Value| finding["title"] == "adaptive_avg_pool2d is one step low";
    let first: Ran = fuzz("--seed 1 --no-corpus");
    let finding = findings(&first).iter().find(is_truncation).expect("the pool is found");
    assert_eq!((first.status, &finding["verdict"], &finding["nodes"]), (1, &json!("wrong-result"), &json!(1)));
    assert!(stored_case(finding)["samples"][0]["v0"].as_array().unwrap().len() <= 4);
    assert!(repro_fails("relay", finding, None));
    let report = fs::read_to_string(Path::new(finding["dir"].as_str().unwrap()).join("report.md")).unwrap();
    assert!(
        report.contains("### Expected behavior") && report.contains("Run as a float graph, it vanishes."),
        "{report}"
    );

    let resumed: Ran = fuzz("--seed 2");
    assert_ne!(resumed.json["routes"]["torch-relay"]["verdicts"]["wrong-result"], 0);
    assert!(!findings(&resumed).iter().any(|finding| is_truncation(&finding)));
}

#[test]
fn a_planted_rounding_bug_is_caught_and_is_fixed_on_stock_tvm() {
    let tvm =
        edited_tvm("relax", "relax/transform/legalize_ops/qdq.py", |source| source.replace("te.round(", "te.ceil("));
    let out = scratch();
    let line = "fuzz --route onnx-relax --ops relu,add --cases 8 --jobs 1 --seed 1 --no-corpus --out";
    let ran = quantfuzz(line, &[&out.path(), &"--tvm-path", &tvm.path()]);
    let wrong: Vec<_> = findings(&ran).iter().filter(|finding| finding["verdict"] == "wrong-result").collect();
    let [finding] = wrong[..] else { panic!("one bug gives one finding: {}", ran.json) };
    assert_eq!((&finding["blamed_op"], &finding["nodes"]), (&json!("quantize"), &json!(0)));
    assert!(repro_fails("relax", finding, Some(tvm.path())) && !repro_fails("relax", finding, None));

    // A graph of the user's own reduces to the same finding.
    let (case, other) = (write(&out, "relu.json", RELU.replace("0.27", "0.23")), scratch());
    let minimized = quantfuzz("minimize", &[&case, &"--out", &other.path(), &"--tvm-path", &tvm.path()]);
    assert_eq!((minimized.status, &minimized.json["id"]), (1, &finding["id"]));

    let (folder, junit) = (finding["dir"].as_str().unwrap(), out.path().join("junit.xml"));
    let stock = quantfuzz("replay", &[&folder, &"--junit", &junit]);
    assert_eq!((stock.status, &stock.json["results"][0]["status"]), (1, &json!("fixed")));
    assert!(fs::read_to_string(junit).unwrap().contains("failures=\"1\""));
    assert_eq!(quantfuzz("replay --bless", &[&folder]).status, 0);
    let planted = quantfuzz("replay", &[&folder, &"--tvm-path", &tvm.path()]);
    assert_eq!((planted.status, &planted.json["results"][0]["status"]), (1, &json!("regressed")));
}

#[test]
fn every_route_runs_and_counts_each_graph_once() {
    let out = scratch();
    let ran = quantfuzz("fuzz --ops relu,linear --target llvm --cases 3 --jobs 1 --seed 4 --out", &[&out.path()]);
    let routes = ran.json["routes"].as_object().unwrap_or_else(|| panic!("{}", ran.stderr));
    assert_eq!(routes.len(), quantfuzz::Route::ALL.len());
    for (route, tally) in routes {
        let judged: u64 = tally["verdicts"].as_object().unwrap().values().map(|count| count.as_u64().unwrap()).sum();
        let compiled = tally["compiled"].as_u64().unwrap();
        // A graph with symbolic sizes runs on a few more inputs.
        let per_graph = tally["executions"].as_u64().unwrap().checked_div(compiled);
        assert!(judged == 3 && per_graph.is_some_and(|runs| (128..=164).contains(&runs)), "{route}: {tally}");
        assert!(tally["quantized"].as_u64() > Some(0), "{route}: {tally}");
        assert!(ran.json["functions"][&route[route.len() - 5..]].as_u64() > Some(1000), "{}", ran.json["functions"]);
        assert!(ran.json["seconds"][route]["unoptimized"].as_f64() > Some(0.0), "{}", ran.json["seconds"]);
    }
}

#[test]
fn one_seed_gives_the_same_campaign() {
    let run = || {
        let out = scratch();
        let ran = quantfuzz("fuzz --route onnx-relax --cases 20 --jobs 1 --seed 9 --no-corpus --out", &[&out.path()]);
        (
            ran.json["routes"].clone(),
            findings(&ran).iter().map(|finding| stored_case(finding)["graph"].clone()).collect::<Vec<_>>(),
        )
    };
    let first = run();
    assert!(first.0["onnx-relax"]["compiled"].as_u64() > Some(5) && !first.1.is_empty(), "{first:?}");
    assert_eq!(first, run());
}

#[test]
fn ctrl_c_keeps_what_was_found_and_a_folder_serves_one_campaign() {
    python("relay");
    let out = scratch();
    let mut fuzz =
        command("fuzz --route torch-relay --ops relu6 --time 10m --jobs 1 --seed 1 --no-corpus --out", &[&out.path()]);
    let mut child = fuzz.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    while fs::read_dir(out.path().join("findings")).map_or(0, Iterator::count) == 0 {
        assert!(child.try_wait().unwrap().is_none(), "the campaign ended without a finding");
        std::thread::sleep(Duration::from_millis(50));
    }
    let second = quantfuzz("fuzz --out", &[&out.path()]);
    assert!(second.status == 2 && second.stderr.contains("another quantfuzz"), "{}", second.stderr);

    // SAFETY: `kill` has no memory effects, and the child is not yet reaped.
    unsafe { libc::kill(child.id() as libc::pid_t, libc::SIGINT) };
    let ran = Ran::from(child.wait_with_output().unwrap());
    assert_eq!((ran.status, &ran.json["interrupted"]), (1, &json!(true)));
    let replayed = quantfuzz("replay", &[&out.path()]);
    assert_eq!((replayed.status, &replayed.json["results"][0]["id"]), (0, &findings(&ran)[0]["id"]));
}
