//! Arm under emulation.

use serde_json::json;

use crate::common::*;

#[test]
fn a_fault_for_arm_alone_is_blamed_on_the_target() {
    let fault = r#"

@register_legalize("relax.nn.relu")
def _relu(bb, call):
    import tvm
    is_arm = "aarch64" in str(tvm.target.Target.current())
    return bb.call_te(topi.nn.leaky_relu, call.args[0], 0.5 if is_arm else 0.0)
"#;
    let stock = "register_legalize(\"relax.nn.relu\", _call_topi_without_attr(topi.nn.relu))";
    let tvm = edited_tvm("relax", "relax/transform/legalize_ops/nn.py", |source| source.replace(stock, fault));
    let folder = scratch();
    let (case, out) = (write(&folder, "relu.json", RELU), folder.path().join("out"));
    let ran = quantfuzz("minimize --target aarch64", &[&case, &"--tvm-path", &tvm.path(), &"--out", &out]);
    assert_eq!((ran.status, &ran.json["blamed_op"]), (1, &json!("relu")), "{}", ran.stderr);
    assert!(text(&ran.json["target"]).contains("aarch64"));
    assert!(report(&ran.json).contains("on the local generic CPU, it vanishes"), "{}", report(&ran.json));
    assert!(repro_fails("relax", &ran.json, Some(tvm.path())));
}

#[test]
fn relay_runs_with_both_executors() {
    assert_both_executors_run("--target", "aarch64", "arm_cpu");
}
