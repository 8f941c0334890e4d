use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::case::features;
use crate::generate::tests::{any_case, seeded};
use crate::generate::{BYTES, Constraints, generate};
use crate::ir::{Constant, Data, Interpreter};
use crate::route::Route;

struct Holds<F>(F, usize);

impl<F: Fn(&Case) -> bool> Predicate for Holds<F> {
    fn test(&mut self, candidate: &Case, _: bool) -> Result<Option<Case>> {
        self.1 += 1;
        assert!(candidate.check().is_ok() && self.1 < 5000);
        Ok(self.0(candidate).then(|| candidate.clone()))
    }
}

fn minimum(route: Route, holds: impl Fn(&Case) -> bool + Copy) -> Vec<String> {
    let mut rng = fastrand::Rng::with_seed(5);
    let cases = std::iter::repeat_with(|| {
        generate(&(0..BYTES).map(|_| rng.u8(..)).collect::<Vec<_>>(), &Constraints::new(route))
    });
    cases.filter(holds).take(8).map(|case| reduce(&case, &mut Holds(holds, 0)).unwrap().case.to_string()).collect()
}

fn has(case: &Case, op: &str, feature: &str) -> bool {
    let nodes = case.graph.nodes.iter().filter(|node| node.op.name() == op);
    features(case, &case.types().unwrap(), nodes).iter().any(|found| found.to_string() == feature)
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn reduction_ends_on_a_valid_case_that_keeps_its_predicate(case in any_case(), choice: usize) {
        prop_assume!(!case.graph.nodes.is_empty());
        let name = case.graph.nodes[choice % case.graph.nodes.len()].op.name();
        let holds = |case: &Case| case.graph.nodes.iter().any(|node| node.op.name() == name);
        let reduced = reduce(&case, &mut Holds(holds, 0)).unwrap();
        prop_assert!(reduced.is_minimal && holds(&reduced.case) && reduced.case.check().is_ok());
        prop_assert!(reduced.case.graph.operators().count() <= 1, "{:?}", reduced.case);
    }

    #[test]
    fn each_edit_is_refused_or_gives_a_case_that_has_a_program_and_results(case in any_case()) {
        for mut edited in GRAPH_PASSES.iter().flat_map(|pass| (pass.edits)(&case)).filter_map(|edit| edit(&case)) {
            edited.prune();
            let Ok(types) = edited.check() else { continue };
            prop_assert!(crate::case::program::functions(&edited, &types).is_ok(), "{edited:?}");
            let results = Interpreter::new(&edited.graph, &types, edited.ideal_rules()).into_all(&edited.tensors(0));
            prop_assert!(edited.graph.outputs.iter().all(|id| results[id].shape() == types[*id].shape), "{edited:?}");
        }
    }
}

#[test]
fn a_tflite_maximum_keeps_both_operands() {
    let is_maximum = |node: &&crate::ir::Node| node.op.name() == "maximum";
    let mut rng = fastrand::Rng::with_seed(5);
    let mut draw =
        || generate(&(0..BYTES).map(|_| rng.u8(..)).collect::<Vec<_>>(), &Constraints::new(Route::TfliteRelax));
    let cases = std::iter::repeat_with(&mut draw).filter(|case| case.graph.nodes.iter().any(|node| is_maximum(&node)));
    for case in cases.take(8).flat_map(|case| plainer(&case)) {
        assert!(case.graph.nodes.iter().filter(is_maximum).all(|node| node.inputs.len() == 2), "{case}");
    }
}

#[test]
fn a_quantized_relu_reduces_to_one_element() {
    let expected = "torch-relay\nv0 = input [0] : [1] float32\nv1 = quantize(v0) : [1] uint8(0.5, 0)\n\
                    v2 = relu(v1) : [1] uint8(0.5, 0)\nreturn v2";
    let holds = |case: &Case| has(case, "relu", "quantized");
    assert_eq!(minimum(Route::TorchRelay, holds), [expected; 8]);
}

#[test]
fn a_convolution_keeps_only_the_feature_that_the_predicate_needs() {
    for text in minimum(Route::OnnxRelax, |case| has(case, "conv2d", "bias") && !has(case, "conv2d", "quantized")) {
        assert!(text.contains(") : [1, 1, 1, 1] float32\nreturn"), "{text}");
        assert!(text.starts_with("onnx-relax\n"), "{text}");
    }
}

/// A convolution of 48 channels as a quantizer writes it, whose bias is huge in one.
fn with_one_huge_bias() -> Case {
    let scales = |factor: f64| (1..=48).map(|channel| factor * f64::from(channel) / 64.0).collect::<Vec<_>>();
    let params = |dtype, factor| json!({"dtype": dtype, "scale": scales(factor), "zero_point": vec![0; 48], "axis": 0});
    let bias: Vec<_> = (0..48).map(|channel| if channel == 37 { -2_000_000_000 } else { channel }).collect();
    let dequantize = |from, to| json!({"op": {"dequantize": {}}, "inputs": [from], "outputs": [to]});
    let graph = json!({
        "inputs": [{"id": "v0", "shape": [1, 1, 1, 1], "type": {"dtype": "uint8", "scale": 0.125, "zero_point": 0}}],
        "constants": [
            {"id": "v1", "shape": [48, 1, 1, 1], "type": params("int8", 1.0), "data": vec![3; 48]},
            {"id": "v2", "shape": [48], "type": params("int32", 0.125), "data": bias},
        ],
        "nodes": [
            dequantize("v0", "v3"), dequantize("v1", "v4"), dequantize("v2", "v5"),
            {"op": {"conv2d": {}}, "inputs": ["v3", "v4", "v5"], "outputs": ["v6"]},
        ],
        "outputs": ["v6"],
    });
    let case = json!({"version": 2, "route": "onnx-relay", "graph": graph, "samples": [{"v0": [1]}]});
    Case::from_json(&case.to_string()).unwrap()
}

#[test]
fn one_channel_is_found_among_many_and_its_bias_keeps_the_scale_of_its_products() {
    let is_huge = |constant: &Constant| constant.data.tensor(&constant.ty()).iter().any(|value| *value < -1e9);
    let holds = |case: &Case| case.graph.nodes.len() == 4 && case.graph.constants.iter().any(is_huge);
    let case = reduce(&with_one_huge_bias(), &mut Holds(holds, 0)).unwrap().case;
    let ([weight, bias], x) = ([0, 1].map(|at| &case.graph.constants[at]), &case.graph.inputs[0]);
    assert_eq!(bias.shape, [1], "{case}");
    assert_eq!(bias.element.step(), x.element.step() * weight.element.step(), "{case}");
}

#[test]
fn a_long_tensor_shows_the_value_that_stands_out() {
    let mut case = with_one_huge_bias();
    case.graph.constants[0].data = Data::Values((0..48).map(|at| if at == 40 { -7.0 } else { 3.0 }).collect());
    assert!(case.to_string().contains("constant [all 3, but -7 at [40, 0, 0, 0]]"), "{case}");
}

#[test]
fn a_bug_that_kindred_operators_share_reduces_to_one_of_them() {
    let holds = |case: &Case| {
        ["abs", "tanh", "sigmoid"]
            .iter()
            .any(|op| has(case, op, "fq2i=on") && case.graph.operators().any(|node| node.op.name() == *op))
    };
    assert!(minimum(Route::OnnxRelay, holds).iter().all(|text| text.contains("= sigmoid(")));
}

#[test]
fn operators_on_a_weight_alone_go_even_where_they_cannot_be_folded() {
    let node = |op: &str, inputs: &[&str], to| json!({"op": {op: {}}, "inputs": inputs, "outputs": [to]});
    let graph = json!({
        "inputs": [{"id": "v0", "shape": [1], "type": {"dtype": "float32"}}],
        "constants": [{"id": "v1", "shape": [1], "type": {"dtype": "int8", "scale": 0.5}, "data": [1]}],
        "nodes": [node("dequantize", &["v1"], "v2"), node("sigmoid", &["v2"], "v3"), node("add", &["v3", "v0"], "v4")],
        "outputs": ["v4"],
    });
    let case = json!({"version": 2, "route": "onnx-relax", "graph": graph, "samples": [{"v0": [1]}]});
    let holds = |case: &Case| case.graph.constants.iter().any(|weight| weight.ty().is_quantized());
    let case = reduce(&Case::from_json(&case.to_string()).unwrap(), &mut Holds(holds, 0)).unwrap().case;
    assert!(!case.to_string().contains("sigmoid"), "{case}");
}

#[test]
fn no_candidate_is_larger_than_its_parent() {
    // This is a scale of 1.7, and with the default divisor it would be one of fourteen million.
    let resize = json!({"resize": {"factors": [14_260_634, 14_260_634], "divisors": [8_388_608, 8_388_608]}});
    let graph = json!({
        "inputs": [{"id": "v0", "shape": [1, 2, 5, 5], "type": {"dtype": "float32"}}],
        "nodes": [{"op": resize, "inputs": ["v0"], "outputs": ["v1"]}],
        "outputs": ["v1"],
    });
    let case = json!({"version": 2, "route": "onnx-relax", "graph": graph, "samples": [{"v0": vec![1; 50]}]});
    let holds = |case: &Case| {
        assert!(case.types().unwrap().elements() < 1000, "{case:?}");
        case.graph.nodes.iter().any(|node| node.op.chosen().contains_key("factors"))
    };
    assert!(reduce(&Case::from_json(&case.to_string()).unwrap(), &mut Holds(holds, 0)).unwrap().is_minimal);
}
