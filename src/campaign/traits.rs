//! The traits by which graphs are told apart: what a campaign tries to cover, and what it blames
//! when a graph does not run.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde_json::Value;

use crate::graph::{Case, Features, Graph, Node, Types, features};
use crate::ops::Framework;

/// How coarse a trait is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grain {
    /// An operator in one of its forms.
    Operator,
    /// One use of an operator: a feature, an attribute, a rank, or what it follows.
    Use,
    /// An operator under one way of compiling, which few bugs need.
    Compilation,
    /// Two features of one operator together.
    Pair,
}

pub type Traits = BTreeMap<String, Grain>;

const COMPILE_FEATURES: [&str; 6] = ["mcpu", "fast_codegen", "pipeline", "opt_level", "canonicalize", "executor"];

/// The attributes that a node sets. The sign of a number often picks a branch.
fn attributes(node: &Node) -> impl Iterator<Item = String> {
    let is_negative = |value: &Value| value.as_f64().is_some_and(|number| number < 0.0);
    node.op.chosen().into_iter().map(move |(key, value)| match &value {
        Value::String(choice) => format!("{key}={choice}"),
        Value::Array(items) if items.iter().any(is_negative) => format!("{key}<0"),
        Value::Array(items) if !items.iter().all_equal() => format!("{key} uneven"),
        _ if is_negative(&value) => format!("{key}<0"),
        _ => key,
    })
}

/// The operator that a node's operand comes from, through any quantizes and dequantizes.
fn source(graph: &Graph, node: &Node, operand: usize) -> Option<&'static str> {
    let earlier = &graph.nodes[graph.producer(*node.inputs.get(operand)?)?];
    if earlier.op.is_boundary() { source(graph, earlier, 0) } else { Some(earlier.op.name()) }
}

/// A node's features, attributes and place in the graph.
fn uses(case: &Case, types: &Types, node: &Node) -> Features {
    let graph = &case.graph;
    // A float operator is quantized by the dequantizes before it and the quantize after it.
    let before = node.inputs.iter().filter_map(|value| Some(&graph.nodes[graph.producer(*value)?]));
    let around = before.chain(node.outputs.iter().flat_map(|value| graph.consumers(*value)));
    let is_float = !node.op.is_boundary() && types[node.inputs[0]].dtype().is_float();
    let mut uses = features(case, types, around.filter(|other| is_float && other.op.is_boundary()).chain([node]));
    uses.extend(attributes(node));
    uses.insert(format!("rank {}", types[node.inputs[0]].rank()));
    let [first, second] = [0, 1].map(|operand| source(graph, node, operand));
    uses.extend(first.filter(|_| node.op.is_boundary()).map(|_| "inner".into()));
    uses.extend(second.map(|_| "computed operand".into()));
    uses
}

/// How values leave the graph and its submodule.
fn plumbing(case: &Case, types: &Types) -> impl Iterator<Item = String> {
    let graph = &case.graph;
    let is_wanted = |value: &_| graph.outputs.contains(value) || graph.consumers(*value).any(|node| !node.nested);
    let nested = graph.nodes.iter().filter(|node| node.nested).flat_map(|node| node.outputs.clone());
    let returned = [("model", graph.outputs.clone()), ("submodule", nested.filter(is_wanted).collect())];
    let container = case.options.returns;
    returned.into_iter().filter(|(_, values)| !values.is_empty()).map(move |(what, values)| {
        let grids = values.iter().filter_map(|value| types[*value].element.grid()).dedup().count();
        format!("{what} returns {} with {} grids in a {container:?}", values.len().min(2), grids.min(2))
    })
}

pub fn traits(case: &Case) -> Traits {
    let (graph, mut traits) = (&case.graph, Traits::new());
    let Ok(types) = case.types() else { return traits };
    traits.extend(plumbing(case, &types).map(|name| (name, Grain::Operator)));
    for node in &graph.nodes {
        let uses = uses(case, &types, node);
        let form = [("quantized", "q"), ("fq2i=on", "i"), ("via_onnx", "x")]
            .map(|(feature, mark)| if uses.contains(feature) { mark } else { "" });
        let op = format!("{}:{}", node.op.name(), form.concat());
        let is_float = !types.of(&node.inputs).iter().any(|ty| ty.is_quantized()) && !node.op.is_boundary();
        if is_float && case.dialect().framework == Framework::Torch {
            // A float operator matters little in its details, and more where nothing is quantized before it.
            let is_dynamic = graph.nodes.iter().all(|node| !node.op.is_boundary());
            traits.extend([if is_dynamic { (op + " dynamic", Grain::Operator) } else { (op + " float", Grain::Use) }]);
            continue;
        }
        let (compilation, own): (Vec<_>, Vec<_>) =
            uses.iter().partition(|name| COMPILE_FEATURES.iter().any(|key| name.starts_with(key)));
        traits.extend(compilation.iter().map(|name| (format!("{op} {name}"), Grain::Compilation)));
        // Each mix of operands, such as `mul(float, quantized)`, has a rule of its own.
        let grain = |name: &str| if name.ends_with(')') { Grain::Operator } else { Grain::Use };
        traits.extend(own.iter().map(|name| (format!("{op} {name}"), grain(name))));
        traits.extend(own.iter().array_combinations().map(|[a, b]| (format!("{op} {a} {b}"), Grain::Pair)));
        for operand in (0..2).filter(|_| !node.op.is_boundary()) {
            let earlier = source(graph, node, operand);
            traits.extend(earlier.map(|earlier| (format!("{op} operand {operand} from {earlier}"), Grain::Use)));
        }
        traits.insert(op, Grain::Operator);
    }
    traits
}
