//! From a finding to its place in TVM, its cause and its report.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::common::*;
use serde_json::{Value, json};
use tempfile::TempDir;

fn minimize(case: &Value, out: &TempDir, tvm: Option<&TempDir>) -> Value {
    let folder = scratch();
    let mut command = command("minimize", &[&write(&folder, "case.json", case.to_string()), &"--out", &out.path()]);
    command.args(tvm.iter().flat_map(|tvm| [Path::new("--tvm-path"), tvm.path()]));
    let ran = Ran::from(command.output().unwrap());
    assert_eq!(ran.status, 1, "{}{}", ran.json, ran.stderr);
    ran.json
}

fn gemm(attributes: Value) -> Value {
    let float = json!({"dtype": "float32"});
    let graph = json!({
        "inputs": [{"id": "v0", "shape": [2, 2], "type": float}],
        "constants": [
            {"id": "v1", "shape": [2, 2], "type": float, "data": [1, 2, 3, 4]},
            {"id": "v2", "shape": [2], "type": float, "data": [5, 6]},
        ],
        "nodes": [{"op": {"gemm": attributes}, "inputs": ["v0", "v1", "v2"], "outputs": ["v3"]}],
        "outputs": ["v3"],
    });
    json!({"version": 2, "route": "onnx-relax", "graph": graph, "samples": [{"v0": [1, 2, 3, 4]}]})
}

#[test]
fn two_bugs_in_one_converter_are_located_there_stay_two_and_have_reports_that_run() {
    let file = "relax/frontend/onnx/onnx_frontend.py";
    let tvm = edited_tvm("relax", file, |source| {
        source.replace("if transA:", "if transA and transB:").replace("and beta != 1.0:", "and beta < 1.0:")
    });
    let out = scratch();
    let found = [json!({"trans_a": true}), json!({"beta": 2.0})].map(|set| minimize(&gemm(set), &out, Some(&tvm)));
    for (finding, word) in found.iter().zip(["transA", "beta"]) {
        let first = &finding["suspects"][0];
        assert_eq!((&first["file"], &first["function"]), (&json!(file), &json!("Gemm._impl_v13")), "{finding}");
        assert!(first["source"].as_str().unwrap().contains(word) && finding["pass"].is_null(), "{first}");
    }
    assert_eq!(quantfuzz("list", &[&out.path()]).json["causes"].as_array().unwrap().len(), 2);

    let report = fs::read_to_string(Path::new(found[0]["dir"].as_str().unwrap()).join("report.md")).unwrap();
    assert!(report.starts_with("# [Bug] [Relax] [ONNX] Gemm gives a wrong value"), "{report}");
    let blocks: Vec<_> = report.split("```python\n").skip(1).map(|rest| rest.split_once("```").unwrap().0).collect();
    assert!(blocks[1].lines().count() <= 25 && blocks[1].contains("tvm.compile("), "{report}");
    let output = Command::new(python("relax")).args(["-c", &blocks.concat()]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn the_guilty_pass_is_named_among_others_and_no_python_line_is_invented() {
    let case = json!({
        "version": 2,
        "route": "onnx-relax",
        "options": {"passes": ["CanonicalizeBindings", "ToMixedPrecision", "FoldConstant", "DeadCodeElimination"]},
        "graph": {
            "inputs": [{"id": "v0", "shape": [1, 1], "type": {"dtype": "uint8", "scale": 0.5}}],
            "constants": [{"id": "v1", "shape": [1, 1], "type": {"dtype": "int8"}, "data": [15]}],
            "nodes": [
                {"op": {"matmul_integer": {}}, "inputs": ["v0", "v1"], "outputs": ["v2"]},
                {"op": {"cast": {}}, "inputs": ["v2"], "outputs": ["v3"], "type": {"dtype": "float32"}},
            ],
            "outputs": ["v3", "v2"],
        },
        "samples": [{"v0": [137]}],
    });
    let finding = minimize(&case, &scratch(), None);
    let seen = [&finding["pass"], &finding["passes"], &finding["suspects"]];
    assert_eq!(seen, [&json!("ToMixedPrecision"), &json!(["ToMixedPrecision"]), &json!([])]);
}

/// A pass that makes every ReLU an absolute value, at the start of the `zero` pipeline.
const CARELESS_PASS: &str = r#"

@tvm.transform.module_pass(opt_level=0)
def Careless(mod, _context):
    @tvm.relax.expr_functor.mutator
    class Rewriter(tvm.relax.PyExprMutator):
        def visit_call_(self, call):
            call = self.visit_expr_post_order(call)
            return tvm.relax.op.abs(call.args[0]) if call.op.name == "relax.nn.relu" else call

    return tvm.IRModule({"main": Rewriter().visit_expr(mod["main"])})
"#;

#[test]
fn a_wrong_pass_is_found_inside_a_pipeline() {
    let first = "transform.LegalizeOps(enable_warning=enable_warning),";
    let edit = |source: &str| {
        source.replace(first, &format!("transform.DeadCodeElimination(), Careless, {first}")) + CARELESS_PASS
    };
    let mut case: Value = serde_json::from_str(RELU).unwrap();
    case["options"] = json!({"pipeline": "zero"});
    let finding = minimize(&case, &scratch(), Some(&edited_tvm("relax", "relax/pipeline.py", edit)));
    assert_eq!(finding["pass"], "Careless", "{finding}");
}

#[test]
fn a_quantize_that_crashes_on_a_wrong_shape_leads_to_the_operator_that_gave_it() {
    let quantized = json!({"dtype": "uint8", "scale": [0.5, 0.25], "zero_point": [0, 0], "axis": 2});
    let graph = json!({
        "inputs": [{"id": "v0", "shape": [1, 1, 1, 1], "type": {"dtype": "float32"}}],
        "constants": [{"id": "v1", "shape": [1, 1, 3, 1], "type": {"dtype": "float32"}, "data": [1, 2, 3]}],
        "nodes": [
            {"op": {"conv_transpose2d": {"pads": [1, 0, 0, 0], "output_shape": true}}, "inputs": ["v0", "v1"], "outputs": ["v2"]},
            {"op": {"quantize": {}}, "inputs": ["v2"], "outputs": ["v3"], "type": quantized},
        ],
        "outputs": ["v3"],
    });
    let case = json!({"version": 2, "route": "onnx-relax", "graph": graph, "samples": [{"v0": [1]}]});
    let finding = minimize(&case, &scratch(), None);
    assert_eq!([&finding["verdict"], &finding["blamed_op"]], ["wrong-result", "conv_transpose2d"], "{finding}");
}
