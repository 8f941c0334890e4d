//! `check` and `minimize` on model files, with real TVM.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use crate::common::*;
use serde_json::{Value, json};

fn build(toolchain: &str) -> PathBuf {
    build_models(toolchain, "build.py", &[toolchain])
}

fn file(name: &str) -> PathBuf {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| build("relay"));
    FOLDER.join(name)
}

/// Runs a command on one of the ONNX models, with its own inputs.
fn on_model(line: &str, name: &str, out: Option<&Path>) -> Ran {
    let (model, inputs) = (file(&format!("{name}.onnx")), file(&format!("{name}.npz")));
    match out {
        Some(out) => quantfuzz(line, &[&model, &"--inputs", &inputs, &"--out", &out]),
        None => quantfuzz(line, &[&model, &"--inputs", &inputs]),
    }
}

#[track_caller]
fn results<const N: usize>(ran: &Ran) -> &[Value; N] {
    ran.json["results"]
        .as_array()
        .and_then(|results| results[..].try_into().ok())
        .unwrap_or_else(|| panic!("{}", ran.json))
}

fn says(result: &Value, words: &str) -> bool {
    result["notes"].to_string().contains(words)
}

fn layers(ran: &Ran) -> &[Value] {
    ran.json["layers"].as_array().unwrap()
}

#[test]
fn a_correct_model_with_external_data_only_rounds() {
    let ran = on_model("check --strict", "rounds", None);
    assert_result(&ran, 1, json!({"route": "onnx-relax", "verdict": "rounding", "blamed_op": null}));
    let flip = &layers(&ran)[ran.json["culprit"].as_u64().unwrap() as usize];
    assert_eq!((&flip["op"], &flip["total"]["largest"]), (&json!("QuantizeLinear"), &json!(1.0)));
    let compared: Vec<_> = layers(&ran).iter().filter(|layer| layer["basis"] == "framework").collect();
    assert_eq!(compared.iter().map(|layer| &layer["name"]).collect::<Vec<_>>(), ["\"'\n); raise #"]);
}

#[test]
fn one_bad_layer_is_cut_out_of_its_model_without_the_weights() {
    let out = scratch();
    let ran = on_model("minimize --fix-sizes", "pool", Some(out.path()));
    let expected = json!({"verdict": "wrong-result", "blamed_op": "MaxPool", "nodes": 1, "original_weights": false});
    assert_result(&ran, 1, expected);
    assert!(repro_fails("relax", &ran.json, None));
}

#[test]
fn an_integer_region_is_one_step() {
    let ran = on_model("check --pass fq2i --fix-sizes", "leaky", None);
    assert_result(&ran, 1, json!({"route": "onnx-relay", "verdict": "wrong-result", "blamed_op": "LeakyRelu"}));
    assert_eq!(layers(&ran).len(), 1);
    assert_result(&on_model("check --route onnx-relay", "leaky", None), 0, json!({"verdict": "match"}));
    let narrowed = on_model("check --pass FakeQuantizationToInteger --fix-sizes", "region", None);
    assert_result(&narrowed, 1, json!({"verdict": "wrong-result", "blamed_op": "AveragePool"}));
}

#[test]
fn a_crash_is_traced_to_its_operator() {
    let out = scratch();
    let ran = on_model("minimize --route onnx-relay", "mixed", Some(out.path()));
    assert_result(&ran, 1, json!({"verdict": "crash", "stage": "convert", "ops": ["matmul_integer"]}));
    assert_result(&on_model("check --route onnx-relay", "mixed", None), 1, json!({"id": ran.json["id"]}));
}

#[test]
fn a_truncating_pool_is_blamed_in_torchscript() {
    let ran = quantfuzz("check --shape 1,2,6,6", &[&file("pooled.pt")]);
    assert_result(&ran, 1, json!({"route": "torch-relay", "verdict": "wrong-result", "blamed_op": "aten::avg_pool2d"}));
    let statuses: Vec<_> = layers(&ran).iter().map(|layer| &layer["status"]).collect();
    assert_eq!(statuses, ["legal", "legal", "guilty", "legal", "legal"]);
    let own = &layers(&ran)[2]["own"];
    assert!(own["largest"] == 1.0 && own["bias"].as_f64().unwrap() < 0.0, "{own}");
}

#[test]
fn exported_programs_get_a_blame_or_a_way_around() {
    let folder = build("relax");
    let ran = quantfuzz("check", &[&folder]);
    let [pt2e, spelled] = results(&ran);
    assert_eq!([&spelled["verdict"], &spelled["blamed_op"]], ["wrong-result", "aten::mul"]);
    assert_eq!(pt2e["verdict"], "unsupported");
    assert!(says(pt2e, "With --decompose"), "{pt2e}");
}

#[test]
fn a_folder_gives_a_result_for_each_model_whatever_becomes_of_the_others() {
    let (out, line) = (scratch(), "check --route onnx-relax --fail-on unsupported --junit");
    let ran = quantfuzz(line, &[&out.path().join("check.xml"), &file("relax")]);
    let [half, open, refused, truncated] = results(&ran);
    assert!(half["verdict"] == "rounding" && says(half, "accumulates in float16"), "{half}");
    assert_eq!(half["layers"][0]["basis"], "intervals");
    assert!(
        open["verdict"] == "crash" && open["blamed_op"] == "Conv" && says(open, "only with symbolic sizes"),
        "{open}"
    );
    assert_eq!([&refused["blamed_op"], &refused["failed_gates"][0]], ["OneHot", "--fail-on names unsupported"]);
    assert!(truncated["error"].is_string() && ran.status == 2);
    let junit = fs::read_to_string(out.path().join("check.xml")).unwrap();
    assert_eq!(["<testcase", "<failure", "<error"].map(|tag| junit.matches(tag).count()), [4, 2, 1]);
    assert_eq!(on_model("check --fix-sizes", "relax/open", None).status, 0);
}

#[test]
fn relay_runs_a_dynamic_shape_in_its_vm_and_a_mask_hides_no_bug() {
    let ran = quantfuzz("check --route onnx-relay --fix-sizes", &[&file("relay")]);
    let [masked, nonzero] = results(&ran);
    assert_eq!([&masked["verdict"], &masked["blamed_op"]], ["wrong-result", "Clip"]);
    assert!(nonzero["verdict"] == "match" && says(nonzero, "Relay's VM"), "{nonzero}");
}

#[test]
fn the_reference_is_what_pytorch_returns_for_views_and_ties() {
    let ran = quantfuzz("check --inputs", &[&file("row.npy"), &file("scripts")]);
    let [assigned, overwritten, scaled, tied] = results(&ran);
    assert_eq!([&assigned["verdict"], &overwritten["verdict"]], ["match", "match"]);
    assert_eq!([&scaled["verdict"], &scaled["blamed_op"]], ["wrong-result", "aten::mul_"]);
    assert!(tied["verdict"] == "match" || tied["verdict"] == "rounding", "{tied}");
}

#[test]
fn a_node_without_an_operator_becomes_a_finding_like_any_other() {
    let out = scratch();
    let ran = on_model("minimize", "dropout", Some(out.path()));
    assert_result(
        &ran,
        1,
        json!({"verdict": "wrong-result", "blamed_op": "Dropout", "ops": ["Dropout"], "minimized": true}),
    );
    let case: Value = serde_json::from_slice(&fs::read(ran.json["path"].as_str().unwrap()).unwrap()).unwrap();
    assert_eq!(case["graph"]["inputs"][0]["shape"], json!([1, 1]));
    assert!(repro_fails("relax", &ran.json, None));
    assert_eq!(quantfuzz("replay", &[&out.path().join("findings")]).json["results"][0]["status"], "expected");
}

#[test]
fn drift_is_over_all_inputs_and_stands_beside_the_cost_of_quantizing() {
    let out = scratch();
    let (model, float, one, stack) = (file("coarse.onnx"), file("float.onnx"), file("coarse.npz"), file("stack.npy"));
    let flags = [
        &model as &dyn AsRef<_>,
        &"--inputs",
        &one,
        &"--inputs",
        &stack,
        &"--baseline",
        &float,
        &"--save",
        &out.path(),
    ];
    let ran = quantfuzz("check --min-cosine 0.999", &flags);
    let drift = json!({"cosine": 1.0, "sqnr_db": 400.0, "top1": 1.0});
    assert_result(&ran, 0, json!({"verdict": "match", "inputs": 4, "drift": drift}));
    // At this scale, 0.52 and 0.54 tie.
    assert_eq!(ran.json["baseline"]["framework"]["top1"], 0.75);
    assert_eq!(ran.json["baseline"]["framework"], ran.json["baseline"]["tvm"]);
    assert!(out.path().join("tvm-4.npz").is_file() && out.path().join("framework-1.npz").is_file());
    let missed = on_model("check --min-sqnr 90", "relax/half", None);
    assert_result(&missed, 1, json!({"verdict": "rounding"}));
}

#[test]
fn a_file_that_is_no_model_is_refused_with_the_cause() {
    let (folder, model) = (scratch(), fs::read(file("rounds.onnx")).unwrap());
    let check = |name, bytes: &[u8]| quantfuzz("check --route onnx-relay", &[&write(&folder, name, bytes)]);
    assert_refused(check("pointer.onnx", b"version https://git-lfs.github.com/spec/v1\n"), "git lfs pull");
    assert_refused(check("half.onnx", &model[..model.len() / 2]), "truncated");
    assert_refused(check("alone.onnx", &model), "rounds.data is missing");
    assert_refused(check("script.pt", b"PK"), "use --route torch-relay");
    assert_refused(check("model.h5", b"HDF"), "takes a case (.json), an ONNX model (.onnx)");
    assert_refused(quantfuzz("check", &[&file("weights.pt")]), "state_dict");
}

#[test]
fn inputs_that_do_not_suit_the_model_are_refused_with_the_cause() {
    let check = |name| quantfuzz("check --route onnx-relay", &[&file("leaky.onnx"), &"--inputs", &file(name)]);
    assert_refused(check("misnamed.npz"), "holds data, but the model's inputs are named x");
    assert_refused(check("corrupt.npz"), "is not a whole .npy or .npz file");
    assert_refused(check("matrix.npy"), "has shape [2, 2, 2]");
    assert_refused(check("floats.npy"), "has dtype float64, but the model takes uint8");
    assert_refused(quantfuzz("check --route onnx-relay", &[&file("leaky.onnx")]), "--shape x=");
}

#[test]
fn neither_byte_order_nor_a_nan_is_laid_to_tvm() {
    let check = |inputs| quantfuzz("check", &[&file("quantize.onnx"), &"--inputs", &file(inputs)]);
    assert_result(&check("big-endian.npz"), 0, json!({"verdict": "match"}));
    assert!(matches!(check("nan.npz").json["verdict"].as_str(), Some("match" | "rounding" | "undecided")));
}

#[test]
fn the_tvm_that_is_named_is_the_one_that_is_checked() {
    let fork = edited_tvm("relay", "__init__.py", |source| format!("{source}\n# A fork."));
    let check = |line| quantfuzz(line, &[&file("quantize.onnx"), &"--tvm-path", &fork.path()]);
    assert_result(&check("check --shape 3"), 0, json!({"route": "onnx-relay"}));
    assert_refused(check("check --route onnx-relax"), "the TVM that you named is relay");
}

#[test]
fn a_layer_without_legal_values_passes_ties_and_no_truncation() {
    let ran = quantfuzz("check --route torch-relay", &[&file("pools/even.pt"), &file("pools/uneven.pt")]);
    for (result, basis) in results::<2>(&ran).iter().zip(["intervals", "framework"]) {
        assert_eq!([&result["verdict"], &result["layers"][1]["basis"]], ["wrong-result", basis], "{result}");
    }
    let (out, inputs) = (scratch(), file("pools/uneven.npz"));
    let found = quantfuzz("minimize --inputs", &[&inputs, &file("pools/uneven.pt"), &"--out", &out.path()]);
    assert_result(&found, 1, json!({"blamed_op": "aten::adaptive_avg_pool3d"}));
    assert!(repro_fails("relay", &found.json, None));
    let ties = on_model("check --route onnx-relay --fix-sizes", "pools/with-ties", None);
    assert_result(&ties, 0, json!({"verdict": "rounding"}));
    assert!(layers(&ties)[0]["basis"] == "framework" && layers(&ties)[0]["own"]["bias"].as_f64() > Some(0.2));
}

#[test]
fn a_model_that_todays_tvm_refuses_is_not_judged_and_not_tried_on_another() {
    let expected = json!({"verdict": "unsupported", "route": "onnx-relax", "tvm": "0.27.0.post1"});
    assert_result(&on_model("check", "pools/with-ties", None), 3, expected.clone());
    assert_result(&on_model("minimize --fail-on none", "pools/with-ties", Some(scratch().path())), 0, expected);
}

#[test]
fn an_invalid_model_at_any_depth_of_a_folder_is_bad_input() {
    let folder = scratch();
    std::os::unix::fs::symlink(file("invalid"), folder.path().join("inner")).unwrap();
    write(&folder, "weights.h5", "");
    let ran = quantfuzz("check", &[&folder.path()]);
    assert!(
        results::<3>(&ran).iter().all(|result| result["error"].to_string().contains("checker rejects")),
        "{}",
        ran.json
    );
    assert_eq!((ran.status, &ran.json["left_out"]), (2, &json!([folder.path().join("weights.h5")])));
}

#[test]
fn a_pytorch_file_runs_no_code_unless_it_is_allowed_to() {
    for (toolchain, plain, count) in [("relax", "plain.pt2", 3), ("relay", "plain.pt", 1)] {
        let folder = build_models(toolchain, "unsafe_files.py", &[toolchain]);
        let check = |line: &str| Ran::from(command(line, &[]).current_dir(&folder).output().unwrap());
        let ran = check(&format!("check --shape 4,2 code {plain}"));
        let (plain, others) = ran.json["results"].as_array().unwrap().split_last().unwrap();
        assert!(others.iter().all(|result| result["error"].to_string().contains("--run-scripts")), "{}", ran.json);
        assert_eq!((others.len(), folder.join("marker").exists()), (count, false));
        assert!(plain["verdict"].is_string(), "{plain}");
        if toolchain == "relax" {
            assert_refused(check("check --shape 9,2 plain.pt2"), "break its guards");
        } else {
            check("check --shape 4,2 --run-scripts code");
            assert!(folder.join("marker").exists());
        }
    }
}

#[test]
fn an_error_of_pytorchs_own_inside_the_importer_is_no_crash_of_tvm() {
    let broken = "\nimport torch.export.exported_program as program\nprogram._decompose_exported_program = None\n";
    let tvm = edited_tvm("relax", "relax/frontend/torch/exported_program_translator.py", |source| {
        source.to_string() + broken
    });
    let folder = scratch();
    let case = write(&folder, "case.json", RELU.replace("onnx-relax", "torch-relax"));
    assert_result(&quantfuzz("check", &[&case, &"--tvm-path", &tvm.path()]), 3, json!({"verdict": "reference-fault"}));
}
