//! Names for all in which a case departs from the plainest one with the same operators.
//!
//! The features that survive reduction are those that a bug needs, so they are part of its id.

use std::collections::BTreeSet;

use itertools::Itertools;
use serde_json::Value;

use super::{Case, Graph, Node, Route, Types, ValueId};
use crate::ops::attributes::Attributes;
use crate::tensor::DType;

pub type Features = BTreeSet<String>;

/// Attributes that are sizes or plain numbers. A bug rarely needs one such value in particular,
/// so two reductions of it would end at different ones.
const INCIDENTAL: &[&str] = &[
    "kernel",
    "size",
    "factors",
    "shape",
    "widths",
    "permutation",
    "axis",
    "axes",
    "at",
    "start",
    "end",
    "min",
    "max",
    "value",
    "alpha",
    // The operator's own traits say which zero points it has.
    "only_right_zero_point",
];

/// The first setting does all that the second does, and more. A case with the first has both
/// features, and reduction tries the second in its place.
pub const IMPLIED: &[(&str, &str, &str)] = &[
    ("auto_pad", "same_lower", "same_upper"),
    ("flow", "qat", "eager"),
    ("fq2i", "strict", "on"),
    ("pipeline", "target", "zero"),
    ("calibration", "kl_divergence", "percentile"),
];

/// The opsets at which quantization or many operators changed.
const LATER_OPSETS: [u8; 5] = [14, 18, 19, 21, 23];

/// `relay.quantize` rewrites these by one rule for each mix of quantized and float operands.
const ARITHMETIC: &[&str] = &["add", "sub", "mul", "add_scalar", "mul_scalar"];
/// Its integers begin at these operators.
const WEIGHTED: &[&str] = &["conv1d", "conv2d", "linear", "gemm", "matmul"];
/// They end at these, which it leaves in floats.
const LEFT_IN_FLOATS: &[&str] =
    &["sigmoid", "tanh", "gelu", "softmax", "leaky_relu", "abs", "sub", "layer_norm", "resize", "conv_transpose2d"];

/// Which operands of a node `relay.quantize` holds in integers, if any: `mul(float, quantized)`.
fn mixture(graph: &Graph, node: &Node, is_swapped: bool) -> Option<String> {
    let mut quantized = BTreeSet::<ValueId>::new();
    for earlier in &graph.nodes {
        let (name, follows) = (earlier.op.name(), earlier.inputs.iter().any(|input| quantized.contains(input)));
        if WEIGHTED.contains(&name) || follows && !LEFT_IN_FLOATS.contains(&name) {
            quantized.extend(&earlier.outputs);
        }
    }
    let mut kinds = node.inputs.iter().map(|x| if quantized.contains(x) { "quantized" } else { "float" }).collect_vec();
    if is_swapped {
        kinds.reverse();
    }
    kinds.contains(&"quantized").then(|| format!("{}({})", node.op.name(), kinds.join(", ")))
}

fn add_settings(features: &mut Features, settings: Attributes) {
    for (key, value) in settings {
        match value {
            _ if INCIDENTAL.contains(&key.as_str()) => {}
            Value::String(choice) => {
                let implied = IMPLIED.iter().filter(|(k, more, _)| *k == key && *more == choice);
                features.extend(implied.map(|(_, _, less)| format!("{key}={less}")));
                features.insert(format!("{key}={choice}"));
            }
            _ => {
                features.insert(key);
            }
        }
    }
}

fn add_options(features: &mut Features, case: &Case) {
    let mut options = case.options.chosen();
    options.retain(|key, _| key != "opset" && key != "opt_level");
    // `host` is another processor on each machine, so all of them are one feature.
    features.extend(options.remove("cpu").map(|_| "mcpu".into()));
    add_settings(features, options);
    let (opset, opt_level) = (case.options.opset, case.options.opt_level);
    features.extend([11, 13].into_iter().filter(|limit| opset < *limit).map(|limit| format!("opset<{limit}")));
    features.extend(LATER_OPSETS.into_iter().filter(|first| opset >= *first).map(|first| format!("opset>={first}")));
    features.extend((opt_level + 1..=3).map(|limit| format!("opt_level<{limit}")));
}

fn add_tensor(features: &mut Features, types: &Types, value: ValueId, is_weight: bool) {
    let ty = &types[value];
    // Bytes without a grid feed an integer product, whose plainest form is unsigned throughout.
    let usual = if is_weight && ty.is_quantized() {
        [DType::Float32, DType::Int8, DType::Int32]
    } else {
        [DType::Float32, DType::Uint8, DType::Int32]
    };
    let names = [
        (ty.dtype().name(), !usual.contains(&ty.dtype())),
        ("int32", ty.dtype() == DType::Int32 && ty.is_quantized()),
        ("per_axis", ty.quant().is_some_and(|quant| quant.axis.is_some())),
        ("zero_point", ty.quant().is_some_and(|quant| quant.has_zero_point())),
    ];
    let prefix = if is_weight { "weight_" } else { "" };
    features.extend(names.iter().filter(|(_, holds)| *holds).map(|(name, _)| format!("{prefix}{name}")));
}

/// Whether a bound, fill value or addend of the node lies outside what its operand's codes can hold.
fn is_out_of_range(case: &Case, types: &Types, node: &Node) -> bool {
    let dequantize = case
        .graph
        .producer(node.inputs[0])
        .map(|at| &case.graph.nodes[at])
        .filter(|_| !types[node.inputs[0]].is_quantized());
    let codes = &types[dequantize.filter(|earlier| earlier.op.is_boundary()).unwrap_or(node).inputs[0]];
    let Some(grid) = codes.element.grid() else { return false };
    let (attributes, (min, max)) = (node.op.attributes(), codes.dtype().range());
    let mut constants = ["value", "min", "max"].into_iter().filter_map(|key| attributes.get(key)?.as_f64());
    constants.any(|real| !(min..=max).contains(&grid.position(real).round()))
}

/// The features of some of a case's nodes, and of its options.
pub fn features<'a>(case: &Case, types: &Types, nodes: impl IntoIterator<Item = &'a Node>) -> Features {
    let mut features = Features::new();
    add_options(&mut features, case);
    let activations = case.graph.activations();
    let mut grids = vec![];
    for node in nodes {
        let operands = types.of(&node.inputs);
        let mut settings = node.op.chosen();
        if case.route == Route::AutoquantRelay && ARITHMETIC.contains(&node.op.name()) {
            let is_swapped = settings.remove("swap").is_some();
            features.extend(mixture(&case.graph, node, is_swapped));
        }
        add_settings(&mut features, settings);
        for value in node.inputs.iter().chain(&node.outputs) {
            let is_weight = !activations.contains(value);
            add_tensor(&mut features, types, *value, is_weight);
            grids.extend(types[*value].quant().filter(|_| !is_weight));
        }
        let is_kernel = !node.op.is_boundary() && operands[0].is_quantized() && !node.op.reads_codes(operands.len());
        let names = [
            ("quantized", is_kernel),
            ("nested", node.nested),
            ("scalar", operands[0].rank() == 0),
            ("out_of_range", !node.op.is_boundary() && is_out_of_range(case, types, node)),
        ];
        let names = names.into_iter().filter(|(_, holds)| *holds).map(|(name, _)| name);
        features.extend(names.chain(node.op.traits(&operands)).map(String::from));
    }
    if !grids.iter().all_equal() {
        features.insert("rescale".into());
    }
    features
}
