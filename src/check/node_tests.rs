//! Holds the reference interpreter to ONNX's own node tests, which the `relay` toolchain ships.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use serde_json::json;

use super::layer::batches;
use super::lower::Lowering;
use super::session::readers;
use super::steps::Step;
use crate::frontend::Model;
use crate::ir::Tensor;
use crate::oracle::{Harness, Party};
use crate::route::Route;
use crate::runner::{Batch, Call, Toolchains};
use crate::target::Options;

const READER: (&str, &str) = ("qf_node_tests", include_str!("../../tests/models/qf_node_tests.py"));
/// The tests of onnx 1.16.2 whose operator, types and attributes the interpreter has.
const COVERED: usize = 459;
/// Their expected outputs wrap around where the specification says to saturate.
const WRONG_IN_ONNX: [&str; 2] = ["test_qlinearmatmul_2D_int8_float32", "test_qlinearmatmul_3D_int8_float32"];

/// They sample exactly between two pixels, by a ratio that floats cannot hold. Either pixel is legal.
const IN_DOUBT: [&str; 2] = ["test_resize_downsample_sizes_nearest", "test_resize_upsample_sizes_nearest"];

/// Each try evaluates the whole operator, so a result with more elements gets few.
const LARGE: usize = 1000;

/// One step, or for floats the step of 8-bit quantization over the tensor's range and zero.
fn one_step(tensor: &Tensor, is_float: bool) -> f64 {
    let range = tensor.fold(0.0, |high, x| x.max(high)) - tensor.fold(0.0, |low, x| x.min(low));
    if is_float && range > 0.0 { range / 255.0 } else { 1.0 }
}

#[test]
fn the_interpreter_accepts_onnx_node_tests_and_rejects_them_moved_by_two_steps() {
    let (scratch, mut harness) = (tempfile::tempdir().unwrap(), Harness::new(Toolchains::default()));
    let (modules, arguments) = (
        &[readers(Route::OnnxRelay.frontend().about().format.unwrap()), vec![READER]].concat(),
        json!({"scratch": scratch.path()}),
    );
    let call = Call { modules, function: "read", arguments, timeout: Harness::TIMEOUT };
    let tests: BTreeMap<String, Model> = harness.worker(Route::OnnxRelay).unwrap().call(&call).unwrap().unwrap();

    let (mut covered, mut operators, mut failures) = (0, BTreeSet::new(), vec![]);
    for (name, model) in &tests {
        let step = Step { nodes: vec![0], results: model.outputs.clone() };
        let lowering = Lowering::new(model, &model.tensors, Route::OnnxRelax, &Options::default());
        let Ok(piece) = lowering.piece(&step) else { continue };
        covered += 1;
        operators.insert(&*model.nodes[0].op);
        let expected = model.outputs.iter().map(|name| model.tensors[name].clone()).collect_vec();
        let fault = piece.audit(Party::Tvm, &batches(&expected).unwrap()).violations.pop();
        if fault.is_some() != WRONG_IN_ONNX.contains(&&**name) {
            failures.push(format!("{name} gives {fault:?}"));
        }
        if IN_DOUBT.iter().any(|start| name.starts_with(start)) {
            continue;
        }
        let values = expected.iter().map(|stored| stored.read().unwrap()).collect_vec();
        for (output, steps) in (0..values.len()).cartesian_product([-2.0, 2.0]) {
            let by = steps * one_step(&values[output], expected[output].is_float());
            // One element at a time, so that a tight interval does not cover for a loose one.
            let size = values[output].len();
            let is_accepted = |offset: &usize| {
                let mut moved = values.clone();
                moved[output].as_slice_mut().unwrap()[*offset] += by;
                let moved = expected
                    .iter()
                    .zip(moved)
                    .map(|(like, x)| Batch::of(like.dtype(), &like.shape, x.into_iter().collect()));
                piece.audit(Party::Tvm, &moved.collect_vec()).violations.is_empty()
            };
            let tries = if size > LARGE { 2 } else { 32 };
            let accepted = (0..size).step_by(size.div_ceil(tries)).find(is_accepted);
            failures.extend(accepted.map(|offset| format!("{name} is accepted with {by} added at {offset}")));
        }
    }
    println!("{covered} of {} node tests, of {} operators: {operators:?}", tests.len(), operators.len());
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    assert!(covered >= COVERED, "only {covered} node tests are covered");
    let quantized = ["QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "QLinearConv", "QLinearMatMul"];
    for operator in quantized.into_iter().chain(["ConvInteger", "MatMulInteger"]) {
        assert!(operators.contains(operator), "no node test of {operator} is covered");
    }
}
