//! A known bug hides no other, and is still itself on a TVM with other names.

use std::fs;

use serde_json::json;

use crate::common::*;

const ONNX: &str = "relax/frontend/onnx/onnx_frontend.py";
const SQUEEZE: &str = "corpus/live/onnx-relax/squeeze-symbolic.json";

#[test]
fn a_known_crash_hides_no_other_operator_without_a_legalizer() {
    let unregistered = |source: &str| source.replace("@register_legalize(\"relax.dequantize\")\n", "");
    let (tvm, out) = (edited_tvm("relax", "relax/transform/legalize_ops/qdq.py", unregistered), scratch());
    let line = format!("fuzz --route onnx-relax --ops relu --cases 5 --seed 1 --jobs 1 --known {SQUEEZE} --out");
    let ran = quantfuzz(&line, &[&out.path(), &"--tvm-path", &tvm.path()]);
    let found = findings(&ran).iter().find(|finding| finding["blamed_op"] == "dequantize").expect(&ran.stderr);
    assert!(ran.status == 1 && found["id"] != quantfuzz("show", &[&SQUEEZE]).json["id"], "{found}");
}

#[test]
fn replay_bisect_and_compare_tell_a_renamed_function_from_another_crash() {
    let renamed = edited_tvm("relax", "relax/vm_build.py", |source| source.replace("_vmcodegen", "_generate"));
    let broken = edited_tvm("relax", ONNX, |source| format!("{source}\ndef from_onnx(*_, **__):\n    misspelled\n"));
    let replayed = quantfuzz("replay", &[&SQUEEZE, &"--tvm-path", &renamed.path()]);
    assert_eq!((replayed.status, &replayed.json["results"][0]["status"]), (0, &json!("expected")));
    let bisect = |tvm: &tempfile::TempDir| quantfuzz("check --bisect", &[&SQUEEZE, &"--tvm-path", &tvm.path()]).status;
    assert_eq!([bisect(&renamed), bisect(&broken)], [1, 125]);
    let compared = quantfuzz("compare", &[&SQUEEZE, &"--tvm-path", &broken.path()]).json;
    assert!(compared["changes"].as_str().unwrap().ends_with("fails in another way."), "{compared}");
}

#[test]
fn a_twin_of_format_2_is_a_duplicate_that_every_command_sees() {
    let (out, joined) = (scratch(), scratch());
    quantfuzz("merge --out", &[&out.path(), &"tests/formats/v2"]);
    let (original, id) = ("tflite-relax-avg_pool2d-one-step-7cf1862b", "tflite-relax-avg_pool2d-one-step-0123abcd");
    let mut twin = quantfuzz("show", &[&original, &out.path()]).json["case"].take();
    twin.as_object_mut().unwrap().remove("expected");
    (twin["comment"], twin["options"]) = (json!(format!("Another form of {original}")), json!({"pipeline": "zero"}));
    fs::create_dir(out.path().join("twins")).unwrap();
    write(&out, &format!("twins/{id}.json"), twin.to_string());

    quantfuzz("merge --out", &[&joined.path(), &out.path()]);
    for folder in [&out, &joined] {
        let listed = quantfuzz("list --route tflite-relax", &[&folder.path()]);
        let duplicate = findings(&listed).iter().find(|finding| finding["id"] == id).unwrap();
        assert_eq!(
            (&duplicate["duplicate_of"], &listed.json["causes"][0]["findings"]),
            (&json!(original), &json!([original, id]))
        );
    }
    let replayed = quantfuzz("replay", &[&out.path().join("twins")]);
    assert_eq!((replayed.status, &replayed.json["results"][0]["id"]), (0, &json!(id)));
}
