//! GPU kernels in Oclgrind and through wgpu.

use serde_json::{Value, json};

use crate::common::*;

/// A packed layer with a symbolic batch and a ReLU, which TVM gets right.
fn packed(options: Value, bits: u8, transposed: bool) -> String {
    let shape = |length: usize| if transposed { [length, 32] } else { [32, length] };
    let floats = |seed: u8| json!({"seed": seed, "low": -1.0, "high": 1.0});
    let words = json!({"seed": 1, "low": i32::MIN, "high": i32::MAX});
    let layer = json!({"packed_linear": {"bits": bits, "group": 8, "transposed": transposed}});
    let batch = json!([{"axis": 0, "name": "n", "traced": 2}]);
    json!({
        "version": 2, "route": "onnx-relax", "options": options,
        "graph": {
            "inputs": [{"id": "v0", "shape": [2, 16], "type": {"dtype": "float32"}, "open": batch}],
            "constants": [
                {"id": "v1", "shape": shape(4), "type": {"dtype": "int32"}, "data": words},
                {"id": "v2", "shape": shape(2), "type": {"dtype": "float32"}, "data": floats(2)}
            ],
            "nodes": [
                {"op": layer, "inputs": ["v0", "v1", "v2"], "outputs": ["v3"]},
                {"op": {"relu": {}}, "inputs": ["v3"], "outputs": ["v4"]}
            ],
            "outputs": ["v4"]
        },
        "samples": [{"v0": floats(3)}]
    })
    .to_string()
}

#[test]
fn a_packed_layer_is_right_on_the_cpu_and_in_both_engines() {
    let on = |kind: &str| json!({"device": {"target": {"kind": kind}, "emulated": true}, "keep_params": true});
    let folder = scratch();
    write(&folder, "cpu.json", packed(json!({}), 3, true));
    write(&folder, "metal.json", packed(on("metal"), 4, false));
    write(&folder, "webgpu.json", packed(on("webgpu"), 8, true));
    let ran = quantfuzz("replay --jobs 1", &[&folder.path()]);
    let verdicts: Vec<_> = ran.json["results"].as_array().unwrap().iter().map(|own| text(&own["verdict"])).collect();
    assert_eq!((ran.status, verdicts), (0, vec!["match"; 3]), "{}", ran.stderr);
}

/// A TVM whose `Fallback` rule lets this many threads work on a tensor of 3 elements.
fn with_threads(count: usize) -> tempfile::TempDir {
    let stock = "        return sch\n";
    let faulty = format!(
        "        import tvm\n        text = sch.mod.script().replace('< T.int64(3)', '< T.int64({count})')\n        \
         return s_tir.Schedule(tvm.script.from_source(text))\n"
    );
    edited_tvm("relax", "s_tir/dlight/gpu/fallback.py", |source| source.replace(stock, &faulty))
}

#[test]
fn a_rule_that_writes_past_the_end_is_named_with_its_line_though_the_values_are_right() {
    let tvm = with_threads(4);
    let folder = scratch();
    let (case, out) = (write(&folder, "relu.json", RELU), folder.path().join("out"));
    let ran = quantfuzz("minimize --target cuda --emulate", &[&case, &"--tvm-path", &tvm.path(), &"--out", &out]);
    assert_result(&ran, 1, json!({"verdict": "wrong-result", "pass": "dlight.Fallback"}));
    assert!(text(&ran.json["title"]).contains("outside a global buffer"), "{}", ran.json);
    let report = report(&ran.json);
    for part in ["schedule of opencl as OpenCL", "\n    >", "on the local generic CPU, it vanishes", "tvm.device("] {
        assert!(report.contains(part), "{part}\n{report}");
    }
    assert!(repro_fails("relax", &ran.json, Some(tvm.path())) && !repro_fails("relax", &ran.json, None));
}

#[test]
fn an_element_that_is_never_written_is_a_wrong_result() {
    let (tvm, folder) = (with_threads(2), scratch());
    let ran = quantfuzz("check --emulate", &[&write(&folder, "relu.json", RELU), &"--tvm-path", &tvm.path()]);
    assert_result(
        &ran,
        1,
        json!({"verdict": "wrong-result", "detail": "a kernel never writes an element of an output"}),
    );
}

#[test]
fn what_the_emulator_lacks_is_never_tvms_fault() {
    let models = build_models("relax", "emulated.py", &[]);
    assert_refused(quantfuzz("check --emulate", &[&models.join("large.onnx")]), "too large to emulate");
    let half = models.join("half.onnx");
    assert_result(&quantfuzz("check --target cuda --emulate", &[&half]), 3, json!({"verdict": "undecided"}));
    let ran = quantfuzz("check --target webgpu", &[&half]);
    assert_eq!(ran.status, 0, "{}", ran.json);
}

#[test]
fn a_refusal_names_what_is_missing() {
    let folder = scratch();
    let case = write(&folder, "relu.json", RELU);
    assert_refused(quantfuzz("check --target metal", &[&case]), "a TVM built with the metal runtime");
    assert_refused(quantfuzz("check --target host --emulate", &[&case]), "is for a GPU");
    python("relax");
    let bare = |line| Ran::from(command(line, &[&case]).env("PATH", only_ld(&folder)).output().unwrap());
    assert_refused(bare("check --emulate"), "apt-get install oclgrind");
}

/// A folder for `PATH` with the linker and no Oclgrind.
fn only_ld(folder: &tempfile::TempDir) -> std::path::PathBuf {
    let bin = folder.path().join("bin");
    std::fs::create_dir(&bin).unwrap();
    std::os::unix::fs::symlink("/usr/bin/ld", bin.join("ld")).unwrap();
    bin
}
