//! Status 0 means that TVM was judged and found right, and no command costs the user a file.

use std::fs;

use serde_json::json;

use crate::common::*;

const FEW: &str = "fuzz --route onnx-relax --cases 6 --seed 2 --jobs 1 --no-corpus";

#[test]
fn a_build_that_refuses_everything_is_not_judged() {
    let out = scratch();
    let script = write(&out, "build.py", "def build(mod, target):\n    raise NotImplementedError('never')\n");
    let fuzzed = quantfuzz(&format!("{FEW} --ops relu --build"), &[&script, &"--out", &out.path()]);
    assert_eq!((fuzzed.status, &fuzzed.json["routes"]["onnx-relax"]["compiled"]), (3, &json!(0)), "{}", fuzzed.stderr);
    let checked = quantfuzz("check --build", &[&script, &write(&out, "relu.json", RELU)]);
    assert_result(&checked, 3, json!({"verdict": "unsupported", "tvm": "0.27.0.post1"}));
}

#[test]
fn flags_that_leave_no_route_are_refused_and_an_operator_that_a_route_lacks_is_named() {
    assert_refused(quantfuzz("fuzz --ops adaptive_avg_pool2d --pass fq2i", &[]), "none of these operators");
    let ran = quantfuzz("fuzz --route tflite-relax --ops relu,matmul_integer --cases 1 --out", &[&scratch().path()]);
    assert_eq!(ran.json["left_out"], json!(["tflite-relax has no matmul_integer"]));
}

#[test]
fn a_kernel_that_fails_its_assertion_is_found_in_a_pack() {
    let failing = r#"

def build(mod, *rest, build=build, **more):
    if isinstance(mod, tvm.IRModule):
        mod, text = mod.clone(), tvm.ir.StringImm
        for name, f in mod.functions_items():
            if "sigmoid(" in f.body.script():
                check = tvm.tirx.AssertStmt(tvm.tirx.const(False, "bool"), text("ValueError"), [text("a wrong check")])
                mod[name] = f.with_body(tvm.tirx.SeqStmt([check, f.body]))
    return build(mod, *rest, **more)
"#;
    let (tvm, out) = (
        edited_tvm("relax", "tirx/build.py", |source| {
            source.replace("\n\ntvm.register_global_func(", &format!("{failing}\n\ntvm.register_global_func("))
        }),
        scratch(),
    );
    let ran = quantfuzz(&format!("{FEW} --ops sigmoid --out"), &[&out.path(), &"--tvm-path", &tvm.path()]);
    assert!(findings(&ran).iter().any(|finding| finding["stage"] == "run"), "{}", ran.json);
}

#[test]
fn an_export_replaces_only_an_earlier_export() {
    let out = scratch();
    let (mine, export) =
        (write(&out, "model.onnx", "mine"), || quantfuzz("export", &[&POOL, &V1, &"--out", &out.path()]));
    assert_refused(export(), "is there already");
    assert!(fs::read(&mine).unwrap() == b"mine" && !out.path().join("inputs.npz").exists());
    fs::remove_file(mine).unwrap();
    assert_eq!([export().status, export().status], [0, 0]);
}

#[test]
fn a_sick_machine_blesses_nothing() {
    let full = "\ndef from_onnx(*_, **__):\n    raise OSError(28, 'No space left on device')\n";
    let tvm = edited_tvm("relax", "relax/frontend/onnx/onnx_frontend.py", |source| format!("{source}{full}"));
    let (folder, stored) = (scratch(), fs::read(format!("{V1}/findings/{POOL}/case.json")).unwrap());
    let case = write(&folder, "pool.json", &stored);
    assert_eq!(quantfuzz("replay --bless", &[&case, &"--tvm-path", &tvm.path()]).status, 3);
    assert_eq!(fs::read(case).unwrap(), stored);
}
