//! `.tflite` files, with real TVM and LiteRT.

use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;

use serde_json::json;

use crate::common::*;

fn file(name: &str) -> PathBuf {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| build_models("relax", "tflite.py", &[]));
    FOLDER.join(format!("{name}.tflite"))
}

#[test]
fn a_right_model_passes_and_one_without_a_defined_result_is_not_judged() {
    let ran = quantfuzz("check", &[&file("right"), &file("unspecified"), &file("signatures")]);
    let [right, unspecified] = [0, 1].map(|at| &ran.json["results"][at]);
    assert!(right["verdict"] == "match" || right["verdict"] == "rounding", "{right}");
    assert_eq!((ran.status, &right["route"]), (3, &json!("tflite-relax")));
    assert_eq!(unspecified["verdict"], "undecided");
    assert!(ran.json["results"][2]["notes"].to_string().contains("the signature decode gives match"), "{}", ran.json);
}

#[test]
fn the_truncating_pool_is_cut_out_and_exported_as_a_model_that_shows_it() {
    let out = scratch();
    let ran = quantfuzz("minimize", &[&file("pool"), &"--out", &out.path()]);
    assert_result(&ran, 1, json!({"verdict": "wrong-result", "blamed_op": "AVERAGE_POOL_2D", "nodes": 1}));
    assert!(repro_fails("relax", &ran.json, None));

    let exported = quantfuzz("export --format tflite", &[&ran.json["dir"].as_str().unwrap(), &"--out", &out.path()]);
    assert_eq!(exported.status, 0, "{}", exported.stderr);
    let again = quantfuzz("check", &[&out.path().join("model.tflite"), &"--inputs", &out.path().join("inputs.npz")]);
    assert_result(&again, 1, json!({"verdict": "wrong-result", "blamed_op": "AVERAGE_POOL_2D"}));
}

#[test]
fn an_operator_that_quantfuzz_lacks_goes_into_a_finding() {
    let cube = |source: &str| source.replace("relax.const(2, exp_type)", "relax.const(3, exp_type)");
    let (out, tvm) = (scratch(), edited_tvm("relax", "relax/frontend/tflite/tflite_frontend.py", cube));
    let ran = quantfuzz("minimize", &[&file("foreign"), &"--out", &out.path(), &"--tvm-path", &tvm.path()]);
    assert_result(&ran, 1, json!({"verdict": "wrong-result", "blamed_op": "SQUARE", "nodes": 1}));
    assert!(repro_fails("relax", &ran.json, Some(tvm.path())) && !repro_fails("relax", &ran.json, None));
}

#[test]
fn a_truncated_or_foreign_file_is_refused() {
    let (folder, whole) = (scratch(), fs::read(file("right")).unwrap());
    for (bytes, cause) in [(&whole[..whole.len() / 2], "truncated"), (b"GIF89a and so on", "not a TFLite model")] {
        assert_refused(quantfuzz("check", &[&write(&folder, "bad.tflite", bytes)]), cause);
    }
    assert_refused(quantfuzz("check", &[&file("unsorted")]), "out of order");
}
