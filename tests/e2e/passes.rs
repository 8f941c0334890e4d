//! Relax's passes, symbolic sizes and packs, end to end.

use serde_json::{Value, json};

use crate::common::*;

fn stored_case(finding: &Value) -> Value {
    serde_json::from_str(&std::fs::read_to_string(finding["path"].as_str().unwrap()).unwrap()).unwrap()
}

fn case(options: Value, inputs: Value, nodes: Value, output: &str, sample: Value) -> String {
    let graph = json!({"inputs": inputs, "nodes": nodes, "outputs": [output]});
    json!({"version": 2, "route": "onnx-relax", "options": options, "graph": graph, "samples": [sample]}).to_string()
}

#[test]
fn reduction_keeps_only_the_pass_that_a_bug_needs_and_the_id_names_it() {
    let input = |id, shape| json!({"id": id, "shape": shape, "type": {"dtype": "float32"}});
    let nodes = json!([
        {"op": {"transpose": {}}, "inputs": ["v0"], "outputs": ["v1"]},
        {"op": {"matmul": {}}, "inputs": ["v0", "v1"], "outputs": ["v2"]},
    ]);
    let out = scratch();
    let gram = case(json!({}), json!([input("v0", [1, 2])]), nodes, "v2", json!({"v0": [1, 2]}));
    let line = "minimize --pass DeadCodeElimination --pass FuseTransposeMatmul --pass FoldConstant";
    let ran = quantfuzz(line, &[&write(&out, "gram.json", gram), &"--out", &out.path().join("out")]);
    assert_eq!((ran.status, &ran.json["passes"]), (1, &json!(["FuseTransposeMatmul"])), "{}", ran.stderr);
    assert!(ran.json["id"].as_str().unwrap().starts_with("onnx-relax-FuseTransposeMatmul-crash-"), "{}", ran.json);
}

#[test]
fn a_bug_that_shows_only_at_another_size_is_found_there() {
    // Only a symbolic size takes this path, and only one above 2 is wrong.
    let tvm = edited_tvm("relax", "relax/frontend/onnx/onnx_frontend.py", |source| {
        let planted = "\n\n_relu = Relu._impl_v13\n\n\ndef _short(cls, bb, inputs, attr, params):\n    \
            size = inputs[0].ty.shape[0]\n    y = bb.normalize(_relu(bb, inputs, attr, params))\n    \
            return y if isinstance(size, tvm.tirx.IntImm) else relax.op.strided_slice(y, [0], [0], [2])\n\n\n\
            Relu._impl_v13 = classmethod(_short)\n";
        format!("{source}{planted}")
    });
    let open = json!([{"axis": 0, "name": "n", "traced": 2}]);
    let inputs = json!([{"id": "v0", "shape": [2], "type": {"dtype": "float32"}, "open": open}]);
    let nodes = json!([{"op": {"relu": {}}, "inputs": ["v0"], "outputs": ["v1"]}]);
    let out = scratch();
    let path = write(&out, "open.json", case(json!({}), inputs, nodes, "v1", json!({"v0": [-1, 2]})));
    let ran = quantfuzz("minimize", &[&path, &"--out", &out.path().join("out"), &"--tvm-path", &tvm.path()]);
    assert_eq!((ran.status, &ran.json["verdict"]), (1, &json!("wrong-result")), "{}", ran.stderr);
    let input = &stored_case(&ran.json)["graph"]["inputs"][0];
    assert_eq!((&input["shape"], &input["open"]), (&json!([3]), &open));
}

#[test]
fn a_pack_that_fails_is_never_blamed_on_tvm() {
    let tvm = edited_tvm("relax", "tirx/build.py", |source| {
        let planted = "\n\n_build = build\n\n\ndef build(mod, *rest, **more):\n    \
            assert not tvm.transform.PassContext.current().config, 'no packs here'\n    \
            return _build(mod, *rest, **more)\n";
        format!("{source}{planted}")
    });
    let out = scratch();
    let line = "fuzz --route onnx-relax --ops relu --pass Normalize --cases 5 --jobs 1 --seed 1 --no-corpus --out";
    let ran = quantfuzz(line, &[&out.path(), &"--tvm-path", &tvm.path()]);
    assert!(!ran.json.to_string().contains("no packs here"), "{}", ran.json);
    let tally = &ran.json["routes"]["onnx-relax"];
    assert!(tally["verdicts"]["undecided"] == 0 && tally["compiled"].as_u64() > Some(2), "{tally}");
}

#[test]
fn mixed_precision_may_narrow_a_quantized_kernel_that_tvm_computes_in_floats() {
    let quantized = json!({"dtype": "uint8", "scale": 0.5});
    let graph = json!({
        "inputs": [{"id": "v0", "shape": [1, 1, 1, 1], "type": {"dtype": "float32"}}],
        "constants": [{"id": "v1", "shape": [1, 1, 1, 1], "type": {"dtype": "int8", "scale": 0.03}, "data": [11]}],
        "nodes": [
            {"op": {"quantize": {}}, "inputs": ["v0"], "outputs": ["v2"], "type": quantized},
            {"op": {"conv2d": {}}, "inputs": ["v2", "v1"], "outputs": ["v3"], "type": quantized},
        ],
        "outputs": ["v3"],
    });
    // The product is 83.49 steps, and 83.5 in float16.
    let (options, samples) = (json!({"passes": ["ToMixedPrecision"], "via_onnx": true}), json!([{"v0": [126.5]}]));
    let case = json!({"version": 2, "route": "torch-relax", "options": options, "graph": graph, "samples": samples});
    let folder = scratch();
    assert_result(
        &quantfuzz("check", &[&write(&folder, "conv.json", case.to_string())]),
        0,
        json!({"verdict": "rounding"}),
    );
}

#[test]
fn a_pass_that_only_meets_the_pipelines_crash_sooner_is_dropped() {
    let input = json!([{"id": "v0", "shape": [1], "type": {"dtype": "int32"}}]);
    let nodes = json!([{"op": {"pow": {}}, "inputs": ["v0", "v0"], "outputs": ["v1"]}]);
    let out = scratch();
    let path = write(&out, "pow.json", case(json!({"passes": ["FuseOps"]}), input, nodes, "v1", json!({"v0": [2]})));
    assert_result(&quantfuzz("minimize", &[&path, &"--out", &out.path().join("out")]), 1, json!({"passes": []}));
}
