//! The coverage keys by which graphs are told apart: what a campaign tries to cover, and what it blames
//! when a graph does not run.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, Hash};

use foldhash::quality::FixedState;
use itertools::Itertools;
use serde_json::Value;

use crate::case::{Case, Chosen, Feature, Features, overall_features, with_nodes};
use crate::ir::attributes::INCIDENTAL;
use crate::ir::{Framework, Graph, Node, Types, ValueId};
use crate::target::{Key, Role};

/// An operator in one of its forms, each of which goes through other code in TVM.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Form {
    op: &'static str,
    is_kernel: bool,
    in_integer_region: bool,
    is_exported: bool,
    /// It works out a new size from symbols.
    is_symbolic: bool,
}

/// One thing that is true of a node.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Detail {
    Feature(Feature),
    /// An attribute that is no feature is set.
    Attribute(String),
    /// The sign of a number often picks a branch.
    Negative(String),
    Uneven(String),
    Rank(usize),
    /// The first operand's size along this axis depends on a symbol.
    SymbolicDim(usize),
    /// The second operand is no input or constant.
    ComputedOperand,
}

#[derive(Hash)]
enum Aspect {
    Operator(Form),
    Use(Form, Detail),
    /// The node sets these attributes and no others. A bug may need one to be left at its default.
    Setting(Form, Vec<Feature>),
    /// The operand at this position comes from that operator.
    Follows(Form, usize, &'static str),
    Pass(&'static str),
}

/// An aspect of a graph or a combination of its details, by a hash, since each graph has hundreds.
#[derive(Clone, Copy, Debug)]
pub struct CoverageKey {
    pub key: u64,
    /// What it is worth to try it for the first time.
    pub worth: f64,
    pub is_combination: bool,
}

const PAIR_WORTH: f64 = 0.1;
/// There are many more of these, and they count once the pairs have been tried.
const TRIPLE_WORTH: f64 = 0.02;

fn hash(of: impl Hash) -> u64 {
    FixedState::default().hash_one(of)
}

impl From<Aspect> for CoverageKey {
    fn from(aspect: Aspect) -> Self {
        Self { worth: aspect.worth(), key: hash(aspect), is_combination: false }
    }
}

impl Detail {
    /// Whether it is a way of compiling that has no form of its own, which few bugs need.
    fn is_compilation(&self) -> bool {
        matches!(self, Self::Feature(Feature::Option(key, _)) if key.role() != Role::Model && *key != Key::Fq2i)
    }
}

impl Aspect {
    fn worth(&self) -> f64 {
        match self {
            Self::Operator(_) | Self::Pass(_) => 8.0,
            // Each mix of operands has a rule of its own.
            Self::Use(_, Detail::Feature(Feature::Mixture(..))) => 8.0,
            Self::Setting(..) => 3.0,
            Self::Use(_, detail) if detail.is_compilation() => 0.2,
            Self::Use(..) | Self::Follows(..) => 1.0,
        }
    }
}

/// What the features do not say of the attributes that a node sets.
fn attributes(node: &Node) -> impl Iterator<Item = Detail> {
    let is_negative = |value: &Value| value.as_f64().is_some_and(|number| number < 0.0);
    node.op.chosen().into_iter().filter_map(move |(name, value)| match &value {
        Value::Array(items) if items.iter().any(is_negative) => Some(Detail::Negative(name)),
        Value::Array(items) if !items.iter().all_equal() => Some(Detail::Uneven(name)),
        _ if is_negative(&value) => Some(Detail::Negative(name)),
        _ => INCIDENTAL.contains(&name.as_str()).then_some(Detail::Attribute(name)),
    })
}

/// The operator that a node's operand comes from, through any quantizes and dequantizes.
fn source(graph: &Graph, node: &Node, operand: usize) -> Option<&'static str> {
    let earlier = &graph.nodes[graph.producer(*node.inputs.get(operand)?)?];
    if earlier.op.is_boundary() { source(graph, earlier, 0) } else { Some(earlier.op.name()) }
}

/// Whether a dequantize comes straight before the node and a quantize straight after, or it is one of those.
pub fn is_enclosed(graph: &Graph, node: &Node) -> bool {
    let follows = graph.producer(node.inputs[0]).is_some_and(|at| graph.nodes[at].op.is_boundary());
    node.op.is_boundary() || follows && graph.consumers(node.outputs[0]).any(|next| next.op.is_boundary())
}

/// The types of a graph with symbolic sizes, where those are all larger.
fn grown(case: &Case) -> Option<Types> {
    let at = |(factor, step): (usize, usize)| {
        let mut graph = case.graph.clone();
        for input in &mut graph.inputs {
            input
                .symbolic
                .iter()
                .for_each(|symbolic| input.shape[symbolic.axis] = factor * input.shape[symbolic.axis] + step);
        }
        graph.types(case.dialect()).ok()
    };
    [(2, 2), (1, 2), (3, 3)].into_iter().filter(|_| case.graph.is_symbolic()).find_map(at)
}

/// The axes of a value that depend on symbols, each with its size as it is and as it has grown.
fn symbolic_axes(value: ValueId, types: &Types, grown: Option<&Types>) -> Vec<(usize, [usize; 2])> {
    let sizes = grown.into_iter().flat_map(|grown| types[value].shape.iter().zip(&grown[value].shape));
    sizes.map(|(size, grown)| [*size, *grown]).enumerate().filter(|(_, [size, grown])| size != grown).collect()
}

/// A node's features, attributes and place in the graph.
fn details(case: &Case, types: &Types, overall: &Features, node: &Node) -> BTreeSet<Detail> {
    let graph = &case.graph;
    // A float operator is quantized by the dequantizes before it and the quantize after it.
    let before = node.inputs.iter().filter_map(|value| Some(&graph.nodes[graph.producer(*value)?]));
    let around = before.chain(node.outputs.iter().flat_map(|value| graph.consumers(*value)));
    let is_float = !node.op.is_boundary() && types[node.inputs[0]].dtype().is_float();
    let nodes = around.filter(|other| is_float && other.op.is_boundary()).chain([node]);
    let features = with_nodes(overall.clone(), case, types, nodes);
    let mut details: BTreeSet<_> = features.into_iter().map(Detail::Feature).chain(attributes(node)).collect();
    details.insert(Detail::Rank(types[node.inputs[0]].rank()));
    details.extend(source(graph, node, 1).map(|_| Detail::ComputedOperand));
    details
}

fn add_node(
    keys: &mut Vec<CoverageKey>,
    case: &Case,
    (types, grown): (&Types, Option<&Types>),
    overall: &Features,
    node: &Node,
) {
    let (graph, mut details) = (&case.graph, details(case, types, overall, node));
    let [given, made] = [node.inputs[0], node.outputs[0]].map(|value| symbolic_axes(value, types, grown));
    details.extend(given.iter().map(|(axis, _)| Detail::SymbolicDim(*axis)));
    let has = |feature| details.contains(&Detail::Feature(feature));
    let form = Form {
        op: node.op.name(),
        is_kernel: has(Feature::Quantized),
        in_integer_region: has(Feature::Option(Key::Fq2i, Chosen::Is("on".into()))) && is_enclosed(graph, node),
        is_exported: case.options.via_onnx,
        is_symbolic: made.iter().any(|(_, sizes)| given.iter().all(|(_, other)| other != sizes)),
    };
    keys.push(Aspect::Operator(form).into());
    // A float operator among PyTorch's quantized ones matters little in its details.
    let is_float = !types.of(&node.inputs).iter().any(|ty| ty.is_quantized()) && !node.op.is_boundary();
    if is_float && case.dialect().framework == Framework::Torch {
        return;
    }
    let attribute = |detail: &Detail| match detail {
        Detail::Feature(feature @ Feature::Attribute(..)) => Some(feature.clone()),
        _ => None,
    };
    keys.push(Aspect::Setting(form, details.iter().filter_map(attribute).collect()).into());
    let own = details.iter().filter(|detail| !detail.is_compilation()).map(|detail| hash((form, detail))).collect_vec();
    let combination = |key, worth| CoverageKey { key, worth, is_combination: true };
    keys.extend(own.iter().array_combinations().map(|[a, b]| combination(a ^ b, PAIR_WORTH)));
    keys.extend(own.iter().array_combinations().map(|[a, b, c]| combination(a ^ b ^ c, TRIPLE_WORTH)));
    keys.extend(details.into_iter().map(|detail| CoverageKey::from(Aspect::Use(form, detail))));
    for operand in (0..2).filter(|_| !node.op.is_boundary()) {
        keys.extend(
            source(graph, node, operand).map(|earlier| CoverageKey::from(Aspect::Follows(form, operand, earlier))),
        );
    }
}

/// Each coverage key of the case, once.
pub fn coverage_keys(case: &Case) -> Vec<CoverageKey> {
    let Ok(types) = case.types() else { return vec![] };
    let mut keys = case.options.passes.iter().map(|pass| Aspect::Pass(pass.name()).into()).collect_vec();
    let (overall, grown) = (overall_features(case), grown(case));
    case.graph.nodes.iter().for_each(|node| add_node(&mut keys, case, (&types, grown.as_ref()), &overall, node));
    keys.sort_unstable_by_key(|each| each.key);
    keys.dedup_by_key(|each| each.key);
    keys
}
