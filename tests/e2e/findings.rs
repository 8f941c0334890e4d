//! Looking at findings, joining them and handing them on. `tests/formats` has an output folder as each
//! format version wrote it. None is ever regenerated, so these tests also show that they still open.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::common::*;
use serde_json::{Value, json};

fn ids(folder: &Path) -> Vec<Value> {
    findings(&quantfuzz("list", &[&folder])).iter().map(|finding| finding["id"].clone()).collect()
}

#[test]
fn a_version_1_folder_replays_and_resumes() {
    let out = copy_of_v1();
    assert_eq!(quantfuzz("replay", &[&out.path()]).status, 0);
    let mut fuzz = command("fuzz --route torch-relay --ops relu6 --cases 3 --jobs 1 --seed 1 --out", &[&out.path()]);
    let resumed = Ran::from(fuzz.current_dir(out.path()).output().unwrap());
    assert!(resumed.json["known"][RELU6].as_u64() > Some(0), "{}", resumed.json);
    let history: Value = serde_json::from_slice(&fs::read(out.path().join("campaign.json")).unwrap()).unwrap();
    assert_eq!(history["runs"].as_array().unwrap().len(), 2);
}

#[test]
fn a_version_2_folder_replays_and_resumes() {
    let out = copy_of("tests/formats/v2");
    let listed = quantfuzz("list", &[&out.path()]);
    let passes: Vec<_> = findings(&listed).iter().filter_map(|finding| finding["pass"].as_str()).collect();
    assert_eq!((findings(&listed).len(), passes, &listed.json["skipped"]), (3, vec!["ToMixedPrecision"], &json!([])));
    assert_eq!(quantfuzz("replay", &[&out.path()]).status, 0);
    let mut fuzz =
        command("fuzz --route tflite-relax --ops avg_pool2d --cases 10 --jobs 1 --seed 1 --out", &[&out.path()]);
    let resumed = Ran::from(fuzz.current_dir(out.path()).output().unwrap());
    assert!(resumed.json["known"]["tflite-relax-avg_pool2d-one-step-7cf1862b"].as_u64() > Some(0), "{}", resumed.json);
    let history: Value = serde_json::from_slice(&fs::read(out.path().join("campaign.json")).unwrap()).unwrap();
    assert_eq!(history["runs"].as_array().unwrap().len(), 2);
}

#[test]
fn a_version_3_folder_replays_and_keeps_the_lives_of_its_findings() {
    let listed = quantfuzz("list --state filed", &[&"tests/formats/v3"]);
    let [filed] = findings(&listed) else { panic!("{}", listed.json) };
    assert!(filed["first_seen"].is_string() && filed["history"][0]["state"] == "filed", "{filed}");
    assert_eq!((&listed.json["skipped"], quantfuzz("replay tests/formats/v3", &[]).status), (&json!([]), 0));
}

#[test]
fn a_finding_is_shown_by_a_part_of_its_id() {
    assert_eq!(ids(Path::new(V1)).len(), 3);
    let shown = quantfuzz("show relu6", &[&V1]).json;
    assert_eq!((&shown["id"], &shown["blamed_op"]), (&json!(RELU6), &json!("relu6")));
    let element = json!({"index": [0], "expected": "8", "legal": "8", "actual": "6", "is_legal": false});
    assert_eq!(shown["evidence"]["elements"], json!([element]));
    assert!(quantfuzz("show torch-relay", &[&V1]).stderr.contains("could be any of"));
    assert!(quantfuzz("show absent", &[&V1]).stderr.contains("no finding"));
}

#[test]
fn merging_keeps_each_finding_once_and_prunes_seeds() {
    let (partial, out) = (copy_of_v1(), scratch());
    fs::remove_dir_all(partial.path().join("findings").join(RELU6)).unwrap();
    let first = quantfuzz("merge --out", &[&out.path(), &partial.path()]);
    assert_eq!((first.status, &first.json["findings"]), (1, &json!(2)));
    let second = quantfuzz("merge --out", &[&out.path(), &V1, &partial.path()]);
    assert_eq!(second.json, json!({"added": [RELU6], "findings": 3, "seeds": 2, "pruned_seeds": 4, "skipped": []}));
    assert_eq!(quantfuzz("merge --out", &[&out.path(), &V1]).status, 0);
    let read = |folder: &Path| fs::read(folder.join("findings").join(RELU6).join("repro.py")).unwrap();
    assert_eq!((ids(out.path()), read(out.path())), (ids(Path::new(V1)), read(Path::new(V1))));
    assert!(quantfuzz("merge --out", &[&out.path(), &"src"]).stderr.contains("not an output folder"));
}

#[test]
fn an_exported_model_shows_the_same_bug() {
    for (id, file, op) in [(POOL, "model.onnx", "MaxPool"), (RELU6, "model.pt", "aten::relu6")] {
        let out = scratch();
        assert_eq!(quantfuzz("export", &[&id, &V1, &"--out", &out.path()]).status, 0);
        let checked = quantfuzz("check", &[&out.path().join(file), &"--inputs", &out.path().join("inputs.npz")]);
        assert_eq!((checked.status, &checked.json["blamed_op"]), (1, &json!(op)), "{}", checked.stderr);
    }
    assert!(quantfuzz("export --format pt", &[&POOL, &V1]).stderr.contains("can be exported as onnx, pytest, native"));
}

#[test]
fn an_exported_test_fails_on_the_bug() {
    let out = scratch();
    let test = quantfuzz("export --format pytest", &[&POOL, &V1, &"--out", &out.path()]).json["files"][0].clone();
    let run = "import runpy, sys; [f() for name, f in runpy.run_path(sys.argv[1]).items() if name.startswith('test_')]";
    let output = Command::new(python("relax")).args(["-c", run, test.as_str().unwrap()]).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("(shapes (1, 1, 1, 0), (1, 1, 1, 1) mismatch)"));
}

#[test]
fn compare_and_bisect_tell_a_good_tvm_from_a_bad_and_a_broken_one() {
    let file = "relax/transform/legalize_ops/qdq.py";
    let bad = edited_tvm("relax", file, |source| source.replace("te.round(", "te.floor("));
    let broken = edited_tvm("relax", file, |source| format!("{source}\nraise ImportError('half built')"));
    let folder = scratch();
    let case = write(&folder, "relu.json", RELU);
    let compared = quantfuzz("compare", &[&case, &"--tvm-path", &bad.path()]).json;
    assert_eq!([0, 1].map(|at| compared["results"][at]["verdict"].clone()), ["match", "wrong-result"]);
    assert!(compared["changes"].as_str().unwrap().starts_with("It appears in"));
    let bisect = |tvm: &Path| quantfuzz("check --bisect", &[&case, &"--tvm-path", &tvm]).status;
    assert_eq!([bisect(bad.path()), bisect(broken.path())], [1, 125]);
}

#[test]
fn a_libfuzzer_artifact_needs_its_route() {
    let folder = scratch();
    let artifact = write(&folder, "crash-0123", [0; 8]);
    assert!(quantfuzz("check", &[&artifact]).stderr.contains("name its target's --route"));
    assert_eq!(quantfuzz("check --route onnx-relax", &[&artifact]).status, 0);
}
