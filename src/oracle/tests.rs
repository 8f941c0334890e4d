//! The oracle on outputs made up for the purpose: each legal choice is allowed where it applies,
//! and nothing beyond it.

use serde_json::{Value, json};

use super::audit::Auditor;
use super::*;
use crate::case::Case;
use crate::runner::Batch;

fn quantized(scale: f64, zero_point: i32) -> Value {
    json!({"dtype": "uint8", "scale": scale, "zero_point": zero_point})
}

/// A chain of nodes on one float input, `v0`. A node is an operator, its constant operands or `v1`
/// again, and its type. The nodes' results are `v1`, `v2` and so on.
struct Chain {
    route: &'static str,
    options: Value,
    input: (Vec<usize>, Vec<f64>),
    nodes: Vec<(Value, Vec<Value>, Value)>,
}

impl Chain {
    fn case(&self, outputs: &[usize]) -> Case {
        let (mut constants, mut nodes) = (vec![], vec![]);
        for (i, (op, operands, element)) in self.nodes.iter().enumerate() {
            let mut inputs = vec![json!(format!("v{i}"))];
            for mut operand in operands.iter().cloned() {
                if operand.is_object() {
                    operand["id"] = json!(format!("v{}", 10_000 + constants.len()));
                    constants.push(operand.clone());
                }
                inputs.push(operand.get("id").unwrap_or(&operand).clone());
            }
            nodes.push(json!({"op": op, "inputs": inputs, "outputs": [format!("v{}", i + 1)], "type": element}));
        }
        let inputs = json!([{"id": "v0", "shape": self.input.0, "type": {"dtype": "float32"}}]);
        let outputs: Vec<_> = outputs.iter().map(|output| format!("v{output}")).collect();
        let graph = json!({"inputs": inputs, "constants": constants, "nodes": nodes, "outputs": outputs});
        let case = json!({"version": 1, "route": self.route, "options": self.options, "graph": graph, "samples": [{"v0": self.input.1}]});
        Case::from_json(&case.to_string()).unwrap()
    }

    /// Judges stored values of one element each, given for TVM and for the framework.
    fn judge(&self, outputs: &[usize], tvm: &[f64], framework: &[f64]) -> Judgement {
        let case = &self.case(outputs);
        let (types, samples) = (&case.types().unwrap(), &[case.tensors(0)]);
        let batches = |stored: &[f64]| -> Vec<Batch> {
            let batch = |(value, stored): (&_, &f64)| {
                let (ty, dtype) = (&types[*value], case.returned_dtype(&types[*value]));
                let qparams = ty.element.qparams().filter(|_| dtype.is_float());
                Batch::of(
                    dtype.name(),
                    &ty.shape,
                    vec![dtype.nearest(qparams.map_or(*stored, |qparams| qparams.real(*stored)))],
                )
            };
            case.graph.outputs.iter().zip(stored).map(batch).collect()
        };
        Auditor::new(case, types, samples).compare(&batches(tvm), &batches(framework), None).judgement
    }

    /// The quantized values that are legal for the last node's one element.
    fn legal_quantized(&self) -> Vec<u8> {
        let is_legal =
            |q: &u8| self.judge(&[self.nodes.len()], &[(*q).into()], &[(*q).into()]).verdict == Verdict::Match;
        (0..=255).filter(is_legal).collect()
    }
}

fn quantize(element: Value) -> (Value, Vec<Value>, Value) {
    (json!({"quantize": {}}), vec![], element)
}

fn plain(op: Value) -> (Value, Vec<Value>, Value) {
    (op, vec![], Value::Null)
}

fn chain(route: &'static str, shape: &[usize], values: &[f64], nodes: Vec<(Value, Vec<Value>, Value)>) -> Chain {
    Chain { route, options: json!({}), input: (shape.into(), values.into()), nodes }
}

fn pool(route: &'static str) -> Chain {
    chain(
        route,
        &[1, 1, 1, 3],
        &[1.0, 1.0, 0.0],
        vec![quantize(quantized(1.0, 0)), plain(json!({"avg_pool2d": {"kernel": [1, 3]}}))],
    )
}

#[test]
fn a_truncated_mean_is_one_step_low() {
    let judgement = pool("torch-relay").judge(&[2], &[0.0], &[1.0]);
    assert_eq!(
        judgement.summary(),
        "avg_pool2d is one step low: v2[0, 0, 0, 0] is 0 in TVM and 1 in PyTorch; legal is 1"
    );
}

#[test]
fn tvm_is_not_blamed_where_the_framework_is_wrong_too() {
    assert_eq!(pool("torch-relay").judge(&[2], &[0.0], &[2.0]).verdict, Verdict::ReferenceFault);
}

#[test]
fn a_tie_is_fixed_in_onnx_and_free_in_pytorch() {
    let tie = |route| chain(route, &[1], &[1.25], vec![quantize(quantized(0.5, 0))]);
    assert_eq!(tie("onnx-relay").judge(&[1], &[3.0], &[2.0]).bugs[0].violation().unwrap().kind, Kind::Tie);
    assert_eq!(tie("torch-relax").legal_quantized(), [2]);
    assert_eq!(tie("torch-relay").judge(&[1], &[3.0], &[2.0]).verdict, Verdict::Rounding);
}

#[test]
fn a_guilty_step_hides_no_later_one_and_taints_no_innocent_one() {
    let relu = || plain(json!({"relu": {}}));
    let steps = chain("torch-relay", &[1], &[5.0], vec![quantize(quantized(1.0, 0)), relu(), relu(), relu()]);
    let bugs = steps.judge(&[1, 2, 3, 4], &[5.0, 9.0, 9.0, 8.0], &[5.0; 4]).bugs;
    let found: Vec<_> =
        bugs.iter().filter_map(Bug::violation).map(|violation| (violation.value.0, violation.kind)).collect();
    assert_eq!(found, [(2, Kind::Value), (4, Kind::OneStep)]);
}

#[test]
fn a_float_bias_may_be_rounded_to_the_product_of_the_scales() {
    let weight = json!({"shape": [1, 1], "type": {"dtype": "int8", "scale": 1.0}, "data": [1]});
    let bias = json!({"shape": [1], "type": {"dtype": "float32"}, "data": [0.3]});
    let linear = (json!({"linear": {}}), vec![weight, bias], quantized(0.25, 0));
    // 2.3 ± 0.5 is 7.2 to 11.2 steps.
    assert_eq!(
        chain("torch-relay", &[1, 1], &[2.0], vec![quantize(quantized(1.0, 0)), linear]).legal_quantized(),
        [7, 8, 9, 10, 11]
    );
}

#[test]
fn only_pytorch_kernels_may_rescale_each_operand_of_a_sum() {
    let sum = |route| {
        chain(
            route,
            &[1],
            &[1.3],
            vec![quantize(quantized(0.1, 0)), (json!({"add": {}}), vec![json!("v1")], quantized(1.0, 0))],
        )
    };
    assert_eq!(sum("torch-relay").legal_quantized(), [2, 3]);
    assert_eq!(sum("onnx-relay").legal_quantized(), [3]);
}

#[test]
fn a_leaky_relu_kernel_has_slack_below_zero_only() {
    let leaky = (json!({"leaky_relu": {"alpha": 0.1}}), vec![], quantized(1.0, 100));
    let at = |x| chain("torch-relay", &[1], &[x], vec![quantize(quantized(1.0, 100)), leaky.clone()]).legal_quantized();
    assert_eq!((at(-23.0), at(23.0)), (vec![97, 98], vec![123]));
}

#[test]
fn an_integer_region_may_round_to_its_input_grid_but_not_truncate() {
    let mut mean = pool("onnx-relay");
    mean.nodes.insert(1, plain(json!({"dequantize": {}})));
    mean.nodes.push(quantize(quantized(0.25, 0)));
    assert_eq!(mean.legal_quantized(), [3]);
    mean.options = json!({"fq2i": "on"});
    // 2/3 rounds to 1, which is the quantized value 4. Truncating would give the quantized value 0.
    assert_eq!(mean.legal_quantized(), [3, 4]);
    mean.nodes[3] = quantize(quantized(1.0, 0));
    assert_eq!(mean.legal_quantized(), [1]);
}

#[test]
fn a_dynamic_range_is_127_or_255_and_nothing_between() {
    let weight = json!({"shape": [1, 2], "type": {"dtype": "int8", "scale": 1.0}, "data": [0, 1]});
    let mut linear =
        chain("torch-relay", &[1, 2], &[1.0, 0.31], vec![(json!({"dynamic_linear": {}}), vec![weight], Value::Null)]);
    let (seven_bits, eight_bits) = (39.0 / 127.0, 79.0 / 255.0);
    assert_eq!(linear.judge(&[1], &[eight_bits], &[seven_bits]).verdict, Verdict::WrongResult);
    linear.options = json!({"engine": "qnnpack"});
    assert_eq!(linear.judge(&[1], &[seven_bits], &[eight_bits]).verdict, Verdict::Rounding);
    assert_eq!(linear.judge(&[1], &[0.3085], &[eight_bits]).verdict, Verdict::WrongResult);
}

#[test]
fn a_step_may_read_another_legal_value_of_a_float_than_the_one_returned() {
    let nodes = vec![plain(json!({"sigmoid": {}})), plain(json!({"add_scalar": {"value": -0.5}}))];
    let chain = chain("onnx-relay", &[1], &[0.0], nodes);
    let verdict = |sum: f64| chain.judge(&[1, 2], &[0.5, sum], &[0.5, 0.0]).verdict;
    assert_eq!([verdict(3e-7).is_bug(), verdict(1e-4).is_bug()], [false, true]);
}

#[test]
fn of_two_frontends_that_share_a_simulation_the_one_further_from_the_model_is_blamed() {
    let case = &chain("autoquant-relay", &[1], &[3.0], vec![plain(json!({"clip": {"max": 1.0}}))]).case(&[1]);
    let (types, samples) = (&case.types().unwrap(), &[case.tensors(0)]);
    let auditor = Auditor::new(case, types, samples);
    let batches =
        |values: &[f64]| values.iter().map(|value| Batch::of("float32", &[1], vec![*value])).collect::<Vec<_>>();
    for (onnx, torch, blamed) in [(3.0, 1.0, 0), (1.0, 3.0, 3)] {
        let mut tvm = batches(&[onnx, onnx, 0.0, torch, onnx, 0.0, 1.0]);
        tvm.insert(6, Batch::of("float32", &[8], vec![0.0; 8]));
        let judgement = auditor.compare_autoquant(&tvm, &batches(&[1.0])).judgement;
        assert_eq!(judgement.bugs[0].violation().unwrap().output, blamed);
    }
}

#[test]
fn an_integer_cast_wraps_and_a_float_one_that_overflows_has_no_answer() {
    let cast = |dtype| (json!({"cast": {}}), vec![], json!({"dtype": dtype}));
    let narrowing = chain("onnx-relax", &[1], &[200.0], vec![cast("int32"), cast("int8")]);
    assert_eq!(narrowing.judge(&[2], &[-56.0], &[-56.0]).verdict, Verdict::Match);
    assert_eq!(narrowing.judge(&[2], &[127.0], &[-56.0]).verdict, Verdict::WrongResult);
    assert!(!chain("onnx-relax", &[1], &[200.0], vec![cast("int8")]).judge(&[1], &[127.0], &[-56.0]).verdict.is_bug());
}

#[test]
fn drift_is_rounding_however_wide_the_carried_float_error_has_grown() {
    // Each layer cancels two large terms, and so multiplies the bound on float error.
    let weight = json!({"shape": [1, 1], "type": {"dtype": "float32"}, "data": [1]});
    let scale = |value: f64| plain(json!({"add_scalar": {"value": value}}));
    let layer = [scale(1e4), (json!({"linear": {}}), vec![weight], Value::Null), scale(-1e4)];
    let mut deep = chain("onnx-relax", &[1, 1], &[1.0], layer.iter().cycle().take(900).cloned().collect());
    assert_eq!(deep.judge(&[900], &[1.9], &[1.0]).verdict, Verdict::Rounding);
    deep.nodes.truncate(3);
    assert_eq!(deep.judge(&[3], &[1.001], &[1.0]).verdict, Verdict::Match);
}

#[test]
fn screening_shows_a_wrong_type_without_a_compile() {
    let mut harness = Harness::new(crate::runner::Toolchains::default());
    // Relax's importer keeps the type of the integers that PyTorch promotes.
    let mut preview = |via_int32| {
        let dequantize = plain(json!({"dequantize": {"via_int32": via_int32}}));
        harness
            .preview(&chain("torch-relax", &[2], &[1.0, 2.0], vec![quantize(quantized(0.5, 0)), dequantize]).case(&[2]))
    };
    assert!(matches!(preview(true).unwrap(), Screened::IsMistyped));
    assert!(matches!(preview(false).unwrap(), Screened::Converts));
}
