//! All in which a case departs from the plainest one with the same operators.
//!
//! The features that survive reduction are those that a bug needs, so they are part of its id.

use std::collections::BTreeSet;
use std::fmt;

use itertools::Itertools;
use serde_json::Value;
use strum::{Display, IntoStaticStr};

use super::Case;
use crate::ir::attributes::{self, Attributes, INCIDENTAL};
use crate::ir::{DType, Framework, Graph, Node, TensorType, Types, ValueId, Variant, holding};
use crate::target::{KernelEngine, Key, Ladder, Options};

pub type Features = BTreeSet<Feature>;

/// What is known of an option or an attribute that is not at its default.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
pub enum Chosen {
    #[strum(to_string = "")]
    Set,
    #[strum(to_string = "={0}")]
    Is(String),
    #[strum(to_string = "<{0}")]
    Below(u8),
    #[strum(to_string = ">={0}")]
    From(u8),
}

/// What is unusual about a tensor's type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[strum(serialize_all = "snake_case")]
pub enum Property {
    #[strum(transparent)]
    DType(DType),
    PerAxis,
    Blocked,
    ZeroPoint,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Feature {
    Option(Key, Chosen),
    Attribute(String, Chosen),
    Activation(Property),
    Weight(Property),
    Variant(Variant),
    /// Which operands of this operator `relay.quantize` holds in integers.
    Mixture(&'static str, Vec<bool>),
    /// An operator is spelled as a quantized kernel.
    Quantized,
    Nested,
    Scalar,
    /// A bound, fill value or addend lies outside what its operand's quantized values can hold.
    OutOfRange,
    /// The activations have more than one scale or zero point.
    Rescale,
    ReturnedInput,
    RepeatedOutput,
    /// A size is known only at run time.
    Symbolic,
    /// A scale, a shape or an axis is known only at run time.
    #[strum(serialize = "late")]
    RuntimeParams,
    /// Two operators read one tensor, or one reads it twice.
    SecondUser,
    /// The kernels are WGSL. All other emulated GPUs share one code generator.
    Wgsl,
}

impl Feature {
    /// That constants are folded and kernels fused.
    pub fn fusion() -> Self {
        Self::Option(Key::Pipeline, Chosen::Is("zero".into()))
    }

    /// The name of the pass, if it is one.
    pub fn pass(&self) -> Option<&str> {
        if let Self::Option(Key::Passes, Chosen::Is(name)) = self { Some(name) } else { None }
    }

    /// Its name for a reader, with passes as TVM calls them.
    pub fn title(&self) -> String {
        match self {
            Self::Option(Key::Passes, Chosen::Is(name)) => name.clone(),
            Self::Option(Key::Fq2i, Chosen::Is(mode)) if mode == "on" => "FakeQuantizationToInteger".into(),
            Self::Option(Key::Fq2i, _) => "FakeQuantizationToInteger(hard_fail=True)".into(),
            Self::Option(Key::Device, _) => "this target".into(),
            Self::Option(Key::Build, _) => "the build script".into(),
            Self::Option(Key::Canonicalize, _) => "CanonicalizeOps".into(),
            Self::Option(Key::KeepParams, _) => "keep_params_in_input".into(),
            Self::Option(Key::Compiled, _) => "exec_mode=compiled".into(),
            Self::Wgsl => "WGSL".into(),
            Self::Symbolic => "a symbolic size".into(),
            Self::RuntimeParams => "run-time parameters".into(),
            _ => self.to_string(),
        }
    }

    /// Whether a case with this feature has that other one as a matter of course.
    pub fn implies(&self, other: &Self) -> bool {
        use Chosen::{Below, From, Is};
        match (self, other) {
            (Self::Option(key, own), Self::Option(same, theirs)) if key == same => match (own, theirs, key.ladder()) {
                (Below(own), Below(theirs), _) => own < theirs,
                (From(own), From(theirs), _) => own > theirs,
                (Is(own), Is(theirs), Ladder::Implies(more, less)) => own == more && theirs == less,
                _ => false,
            },
            (Self::Attribute(name, Is(own)), Self::Attribute(same, Is(theirs))) if name == same => {
                attributes::implied(name, own) == Some(theirs)
            }
            _ => false,
        }
    }
}

/// Ids are made of these names, so none may change.
impl fmt::Display for Feature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Option(key, setting) => match key.ladder() {
                Ladder::AnyOther(name) => f.write_str(name),
                _ => write!(f, "{}{setting}", key.name()),
            },
            Self::Attribute(name, setting) => write!(f, "{name}{setting}"),
            Self::Activation(property) => property.fmt(f),
            Self::Weight(property) => write!(f, "weight_{property}"),
            Self::Variant(variant) => variant.fmt(f),
            Self::Mixture(op, kinds) => {
                let kinds = kinds.iter().map(|is_quantized| if *is_quantized { "quantized" } else { "float" });
                write!(f, "{op}({})", kinds.format(", "))
            }
            _ => f.write_str(self.into()),
        }
    }
}

/// `relay.quantize` rewrites these by one rule for each mix of quantized and float operands.
const ARITHMETIC: &[&str] = &["add", "sub", "mul", "add_scalar", "mul_scalar"];
/// Its integers begin at these operators.
const WEIGHTED: &[&str] = &["conv1d", "conv2d", "linear", "gemm", "matmul"];
/// They end at these, which it leaves in floats.
const LEFT_IN_FLOATS: &[&str] =
    &["sigmoid", "tanh", "gelu", "softmax", "leaky_relu", "abs", "sub", "layer_norm", "resize", "conv_transpose2d"];

/// Which operands of a node `relay.quantize` holds in integers, if any: `mul(float, quantized)`.
fn mixture(graph: &Graph, node: &Node, is_swapped: bool) -> Option<Feature> {
    let mut quantized = BTreeSet::<ValueId>::new();
    for earlier in &graph.nodes {
        let (name, follows) = (earlier.op.name(), earlier.inputs.iter().any(|input| quantized.contains(input)));
        if WEIGHTED.contains(&name) || follows && !LEFT_IN_FLOATS.contains(&name) {
            quantized.extend(&earlier.outputs);
        }
    }
    let mut kinds = node.inputs.iter().map(|x| quantized.contains(x)).collect_vec();
    if is_swapped {
        kinds.reverse();
    }
    kinds.contains(&true).then(|| Feature::Mixture(node.op.name(), kinds))
}

/// A choice with the one that it implies, or else the mere fact that something is set.
fn settings(value: &Value, implied: Option<&str>) -> Vec<Chosen> {
    match value {
        Value::String(choice) => [choice.as_str()].into_iter().chain(implied).map(|c| Chosen::Is(c.into())).collect(),
        _ => vec![Chosen::Set],
    }
}

fn add_attributes(features: &mut Features, chosen: Attributes) {
    for (name, value) in chosen.iter().filter(|(name, _)| !INCIDENTAL.contains(&name.as_str())) {
        let implied = value.as_str().and_then(|choice| attributes::implied(name, choice));
        features.extend(settings(value, implied).into_iter().map(|setting| Feature::Attribute(name.clone(), setting)));
    }
}

fn add_options(features: &mut Features, options: &Options) {
    for (key, value) in options.each_chosen() {
        let found = match key.ladder() {
            Ladder::Flat => settings(&value, None),
            Ladder::AnyOther(_) => vec![Chosen::Set],
            Ladder::Each => value.as_array().into_iter().flatten().flat_map(|item| settings(item, None)).collect(),
            Ladder::Implies(more, less) => settings(&value, (value == more).then_some(less)),
            Ladder::Thresholds { below, from } => {
                let number = value.as_u64().unwrap_or_default() as u8;
                let below = below.iter().copied().filter(|limit| number < *limit).map(Chosen::Below);
                below.chain(from.iter().copied().filter(|first| number >= *first).map(Chosen::From)).collect()
            }
        };
        features.extend(found.into_iter().map(|setting| Feature::Option(key, setting)));
    }
    // A GPU's pipeline folds and fuses, so a bug that needs only that is the CPU's too.
    features.extend(options.is_emulated().then(Feature::fusion));
    features.extend((options.kernel_engine() == Some(KernelEngine::Wgpu)).then_some(Feature::Wgsl));
}

fn add_wiring(features: &mut Features, case: &Case) {
    let graph = &case.graph;
    features.extend(graph.is_symbolic().then_some(Feature::Symbolic));
    // Only a pass looks at who else reads a tensor.
    let is_shared = || !graph.nodes.iter().flat_map(|node| &node.inputs).all_unique();
    features.extend((!case.options.passes.is_empty() && is_shared()).then_some(Feature::SecondUser));
    let returns_input = graph.inputs.iter().any(|input| graph.outputs.contains(&input.id));
    features.extend(returns_input.then_some(Feature::ReturnedInput));
    features.extend((!graph.outputs.iter().all_unique()).then_some(Feature::RepeatedOutput));
}

fn add_tensor(features: &mut Features, ty: &TensorType, is_weight: bool, framework: Framework) {
    // Bytes without a scale feed an integer product, whose plainest form is unsigned throughout.
    // TFLite leaves no choice: a weight is unsigned just where its activations are.
    let is_signed = is_weight && ty.is_quantized() && !(framework == Framework::Tflite && ty.dtype() == DType::Uint8);
    let usual_dtype = if is_signed { DType::Int8 } else { DType::Uint8 };
    let is_usual =
        [DType::Float32, usual_dtype].contains(&ty.dtype()) || (ty.dtype() == DType::Int32 && !ty.is_quantized());
    let properties = [
        (Property::DType(ty.dtype()), !is_usual),
        // The commonest type of a narrow family stands for all of it.
        (
            Property::DType(if ty.dtype().is_float8() { DType::Float8E4m3fn } else { DType::Int4 }),
            ty.dtype().is_narrow(),
        ),
        (Property::PerAxis, ty.quant().is_some_and(|quant| quant.axis.is_some())),
        (Property::Blocked, ty.quant().is_some_and(|quant| quant.block.is_some())),
        (Property::ZeroPoint, ty.quant().is_some_and(|quant| quant.has_zero_point())),
    ];
    let feature = if is_weight { Feature::Weight } else { Feature::Activation };
    features.extend(holding(properties).into_iter().map(feature));
}

/// The type of the quantized values that a node reads, and its bounds, fill value or addend as such quantized values,
/// unclamped.
fn quantized_constants(graph: &Graph, types: &Types, node: &Node) -> Option<(DType, Vec<f64>)> {
    let dequantize =
        graph.producer(node.inputs[0]).map(|at| &graph.nodes[at]).filter(|_| !types[node.inputs[0]].is_quantized());
    let quantized = &types[dequantize.filter(|earlier| earlier.op.is_boundary()).unwrap_or(node).inputs[0]];
    let qparams = quantized.element.qparams().filter(|_| !node.op.is_boundary())?;
    let attributes = node.op.attributes();
    let constants = ["value", "min", "max"].into_iter().filter_map(|key| attributes.get(key)?.as_f64());
    Some((quantized.dtype(), constants.map(|real| qparams.position(real).round()).collect()))
}

fn is_out_of_range((dtype, quantized): (DType, Vec<f64>)) -> bool {
    let (min, max) = dtype.range();
    quantized.iter().any(|q| !(min..=max).contains(q))
}

/// The features of a case's options and outputs.
pub fn overall_features(case: &Case) -> Features {
    let mut features = Features::new();
    add_options(&mut features, &case.options);
    add_wiring(&mut features, case);
    features
}

/// The features of some of a case's nodes, and its overall ones.
pub fn features<'a>(case: &Case, types: &Types, nodes: impl IntoIterator<Item = &'a Node>) -> Features {
    with_nodes(overall_features(case), case, types, nodes)
}

/// The features of a whole case. An invalid one has none.
pub fn all_features(case: &Case) -> Features {
    case.types().map(|types| features(case, &types, &case.graph.nodes)).unwrap_or_default()
}

/// Adds the features of these nodes.
pub fn with_nodes<'a>(
    mut features: Features,
    case: &Case,
    types: &Types,
    nodes: impl IntoIterator<Item = &'a Node>,
) -> Features {
    let activations = case.graph.activations();
    let mut params = vec![];
    for node in nodes {
        let operands = types.of(&node.inputs);
        let mut chosen = node.op.chosen();
        if case.route.compiler().quantizes() && ARITHMETIC.contains(&node.op.name()) {
            let is_swapped = chosen.remove("swap").is_some();
            features.extend(mixture(&case.graph, node, is_swapped));
        }
        add_attributes(&mut features, chosen);
        for value in node.inputs.iter().chain(&node.outputs) {
            let is_weight = !activations.contains(value);
            add_tensor(&mut features, &types[*value], is_weight, case.dialect().framework);
            params.extend(types[*value].quant().filter(|_| !is_weight));
        }
        let is_kernel =
            !node.op.is_boundary() && operands[0].is_quantized() && !node.op.reads_quantized(operands.len());
        features.extend(holding([
            (Feature::Quantized, is_kernel),
            (Feature::Nested, node.nested),
            (Feature::RuntimeParams, node.runtime_params),
            (Feature::Scalar, operands[0].rank() == 0 && case.graph.has_type(node.inputs[0])),
            (Feature::OutOfRange, quantized_constants(&case.graph, types, node).is_some_and(is_out_of_range)),
        ]));
        features.extend(node.op.variants(&operands).into_iter().map(Feature::Variant));
    }
    features.extend((!params.iter().all_equal()).then_some(Feature::Rescale));
    features
}
