//! Errors of `relay.quantize` that are too small, or too consistent, to show against its own simulation.

use crate::common::*;

/// Two dense layers, and a residual sum.
const LAYERS: &str = r#"{
  "version": 2,
  "route": "autoquant-relay",
  "options": {"fast_codegen": true, "opt_level": 1},
  "graph": {
    "inputs": [{"id": "v0", "shape": [1, 2], "type": {"dtype": "float32"}}],
    "constants": [{"id": "v1", "shape": [2, 2], "type": {"dtype": "float32"}, "data": [0.7, -0.2, 0.1, 0.4]}],
    "nodes": [
      {"op": {"linear": {}}, "inputs": ["v0", "v1"], "outputs": ["v2"]},
      {"op": {"linear": {}}, "inputs": ["v2", "v1"], "outputs": ["v3"]},
      {"op": {"add": {}}, "inputs": ["v3", "v0"], "outputs": ["v4"]}
    ],
    "outputs": ["v4"]
  },
  "samples": [{"v0": [0.3, -0.2]}, {"v0": [1, 0.45]}, {"v0": [-0.6, 0.9]}]
}"#;

fn checked(file: &str, old: &str, new: &str) -> String {
    let (tvm, folder) = (edited_tvm("relay", file, |source| source.replace(old, new)), scratch());
    let ran = quantfuzz("check", &[&write(&folder, "case.json", LAYERS), &"--tvm-path", &tvm.path()]);
    assert_eq!(ran.json["verdict"], "wrong-result", "{}", ran.stderr);
    ran.json["detail"].as_str().unwrap().into()
}

#[test]
fn stock_tvm_keeps_every_limit() {
    let folder = scratch();
    assert_eq!(quantfuzz("check", &[&write(&folder, "case.json", LAYERS)]).json["verdict"], "rounding");
}

#[test]
fn a_sum_whose_terms_cancel_is_not_blamed_for_the_rounding_of_the_simulation() {
    let case = r#"{"version": 2, "route": "autoquant-relay",
      "options": {"calibration": "percentile", "max_weight_scale": true, "fast_codegen": true},
      "graph": {
        "inputs": [{"id": "v0", "shape": [1, 1, 5, 2], "type": {"dtype": "float32"}}],
        "constants": [{"id": "v1", "shape": [2, 1, 2, 2], "type": {"dtype": "float32"}, "data":
          [0.4392873, -0.09091855, 0.53463507, 0.028136754, -0.50977427, -0.6225477, 0.37386778, 0.081872046]}],
        "nodes": [{"op": {"conv2d": {}}, "inputs": ["v0", "v1"], "outputs": ["v2"]}],
        "outputs": ["v2"]},
      "samples": [{"v0": [0, 0, 0, 0, 0, 0, -0.28608656, -1.77, -0.15, 1.3]}]}"#;
    let folder = scratch();
    assert_eq!(quantfuzz("check", &[&write(&folder, "case.json", case)]).json["verdict"], "rounding");
}

#[test]
fn a_shift_that_truncates_is_caught() {
    let detail = checked("relay/quantize/quantize.py", r#""round_for_shift": True"#, r#""round_for_shift": False"#);
    assert!(detail.starts_with("the steps between a quantized tensor and its real value are 0."), "{detail}");
}

#[test]
fn a_scale_that_clips_the_weights_is_caught() {
    let detail = checked("relay/quantize/_calibrate.py", "np.math.ceil", "np.math.floor");
    assert!(detail.starts_with("the steps by which a weight is clipped are 52."), "{detail}");
}

#[test]
fn an_annotation_that_takes_the_wrong_operand_is_caught() {
    let quantized = "rhs_expr = attach_simulated_quantize(rhs_expr, QAnnotateKind.INPUT)";
    let detail = checked("relay/quantize/_annotate.py", quantized, &quantized.replace("(rhs", "(lhs"));
    assert!(detail.starts_with("the outputs that annotation changes"), "{detail}");
}
