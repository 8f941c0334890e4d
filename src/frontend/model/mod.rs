//! A model file, as its framework describes it.

mod excerpt;
mod reading;
mod stored;

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use serde::Deserialize;
use serde::de::DeserializeOwned;

pub use excerpt::spell_file;
pub use reading::{Lowered, Operand, Reading};
pub use stored::{Stored, Tensors};

use crate::ir::Attributes;

/// Operators that read a tensor's shape or type, and not its values.
const METADATA: [&str; 2] = ["Shape", "Size"];

/// A model's inputs with their values, in order.
pub type Feeds = Vec<(String, Stored)>;

/// A node's arguments and attributes as an opaque node holds them, with `{"tensor": name}` for each operand.
#[derive(Clone, Debug, Deserialize)]
pub struct OpaqueCall {
    #[serde(default)]
    pub overload: String,
    pub arguments: Vec<serde_json::Value>,
    pub attributes: Attributes,
}

/// One ONNX node, or one call of a PyTorch operator.
#[derive(Clone, Debug, Deserialize)]
pub struct Node {
    /// The framework's name for the operator: `MaxPool`, `aten::avg_pool2d`.
    pub op: String,
    #[serde(default)]
    pub domain: String,
    pub name: String,
    /// ONNX writes an empty name for an omitted input or output.
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    /// The tensors in those of its outputs that are sequences.
    #[serde(default)]
    pub elements: Vec<String>,
    pub attributes: Attributes,
    /// It runs a graph of its own, whose tensors cannot be exposed.
    pub composite: bool,
    /// How many of the nodes before it are a copy of what that graph runs on these inputs.
    #[serde(default)]
    pub inner: usize,
    /// The results of that copy, one for each output.
    #[serde(default)]
    pub forwards: Vec<String>,
    /// Its results are random or uninitialized, so no value of theirs is wrong.
    pub is_arbitrary: bool,
    /// The results of earlier nodes that wrote into the memory of an operand, through a view or a handle.
    #[serde(default)]
    pub after: Vec<String>,
    /// None if it holds something that a case cannot.
    #[serde(default)]
    pub opaque: Option<OpaqueCall>,
    /// Its first operand is a quantized tensor.
    #[serde(skip)]
    reads_quantized: bool,
}

fn named(names: &[String]) -> impl Iterator<Item = &String> + Clone {
    names.iter().filter(|name| !name.is_empty())
}

impl Node {
    pub fn operands(&self) -> impl Iterator<Item = &String> + Clone {
        named(&self.inputs).chain(&self.after)
    }

    pub fn results(&self) -> impl Iterator<Item = &String> + Clone {
        named(&self.outputs).chain(&self.elements)
    }

    /// TFLite's `QUANTIZE` also goes from one quantized tensor to another, and is then an operator like any other.
    pub fn is_quantize(&self) -> bool {
        matches!(&*self.op, "QuantizeLinear" | "aten::quantize_per_tensor" | "QUANTIZE") && !self.reads_quantized
            || self.op.starts_with("quantized_decomposed::quantize_per_")
    }

    pub fn is_dequantize(&self) -> bool {
        matches!(&*self.op, "DequantizeLinear" | "aten::dequantize" | "DEQUANTIZE")
            || self.op.starts_with("quantized_decomposed::dequantize_per_")
    }

    pub fn is_boundary(&self) -> bool {
        self.is_quantize() || self.is_dequantize()
    }

    /// An attribute that must be given; none if it has another type.
    pub fn get<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        T::deserialize(self.attributes.get(name)?).ok()
    }

    /// An attribute with a default; none if it has another type.
    pub fn get_or<T: DeserializeOwned>(&self, name: &str, default: T) -> Option<T> {
        if self.attributes.get(name).is_none_or(|value| value.is_null()) { Some(default) } else { self.get(name) }
    }
}

/// A tensor that a call reads, and then writes for the next call.
#[derive(Clone, Debug, Deserialize)]
pub struct State {
    /// The tensor as it is at the start of a call.
    pub name: String,
    /// The positions of the nodes that write it.
    pub writers: Vec<usize>,
    /// TVM cannot be made to return it.
    #[serde(default)]
    pub is_hidden: bool,
}

/// One call of a model.
#[derive(Clone, Debug, Deserialize)]
pub struct Model {
    /// In order of execution.
    pub nodes: Vec<Node>,
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    /// The inputs, the constants, and the results of the framework's own run. A result that is no
    /// array of plain numbers is missing.
    pub tensors: Tensors,
    /// The results that are among `tensors`, but that TVM cannot be made to return.
    #[serde(default)]
    pub hidden: BTreeSet<String>,
    pub opset: Option<u8>,
    /// What ran it, if that is not the route's usual framework.
    pub framework: Option<String>,
    #[serde(default)]
    pub state: Vec<State>,
    /// A call changes it, perhaps in a way that `state` does not show.
    #[serde(default)]
    pub changes_itself: bool,
    /// The keys of a TFLite file's signatures, but for the one that TVM imports.
    #[serde(default)]
    pub signatures: Vec<String>,
    /// The other entry points in the file, which TVM does not import.
    #[serde(default)]
    pub left_out: Vec<String>,
    #[serde(default)]
    pub has_symbolic_dims: bool,
    /// For each axis of a tensor, the name of its size if that is symbolic.
    #[serde(default)]
    pub symbolic: BTreeMap<String, Vec<Option<String>>>,
    /// The inputs of the calls before this one, if the model has state.
    #[serde(skip)]
    pub earlier: Vec<Feeds>,
    /// Its state before the first of them.
    #[serde(skip)]
    pub initial: Tensors,
    /// The positions of the nodes that TVM is not to run. It is given the framework's results for them.
    #[serde(skip)]
    pub replaced: BTreeSet<usize>,
}

impl Model {
    /// Tells each node what only its tensors show.
    pub fn linked(mut self) -> Self {
        for node in &mut self.nodes {
            node.reads_quantized =
                node.inputs.first().and_then(|x| self.tensors.get(x)).is_some_and(Stored::is_quantized);
        }
        self
    }

    pub fn feeds(&self) -> Feeds {
        self.inputs.iter().map(|name| (name.clone(), self.tensors[name].clone())).collect()
    }

    pub fn returned(&self) -> Vec<Stored> {
        self.outputs.iter().map(|name| self.tensors[name].clone()).collect()
    }

    /// The inputs of each call up to this one.
    pub fn calls(&self) -> Vec<Feeds> {
        self.earlier.iter().cloned().chain([self.feeds()]).collect()
    }

    pub fn has_state(&self) -> bool {
        self.changes_itself || !self.state.is_empty()
    }

    /// Whether other inputs may run other nodes.
    pub fn has_branches(&self) -> bool {
        self.nodes.iter().any(|node| !node.forwards.is_empty())
    }

    /// The positions of the nodes whose results are random or uninitialized.
    pub fn arbitrary(&self) -> Vec<usize> {
        self.nodes.iter().positions(|node| node.is_arbitrary).collect()
    }

    /// The position of the node that makes each result.
    pub fn makers(&self) -> BTreeMap<&String, usize> {
        self.nodes.iter().enumerate().flat_map(|(at, node)| node.results().map(move |name| (name, at))).collect()
    }

    /// Replaces these nodes, and those that need more of one than its values: a sequence, a view or a write.
    pub fn replace(&mut self, nodes: impl IntoIterator<Item = usize>) {
        let mut replaced: BTreeSet<_> = self.replaced.iter().copied().chain(nodes).collect();
        let makers = self.makers();
        for (at, node) in self.nodes.iter().enumerate() {
            let is_lost = |name: &String| {
                let Some(maker) = makers.get(name).filter(|maker| replaced.contains(maker)) else { return false };
                let may_be_view = self.hidden.contains(name) && !self.nodes[*maker].is_arbitrary;
                may_be_view || node.after.contains(name) || !self.tensors.contains_key(name)
            };
            if node.operands().any(is_lost) {
                replaced.insert(at);
            }
        }
        self.replaced = replaced;
    }

    /// The outputs of another run, with the qparams that the framework gives them.
    pub fn with_qparams(&self, outputs: Vec<Stored>) -> Vec<Stored> {
        let with_qparams = |(at, output): (usize, Stored)| match self.outputs.get(at) {
            Some(name) => output.with_qparams_of(&self.tensors[name]),
            None => output,
        };
        outputs.into_iter().enumerate().map(with_qparams).collect()
    }

    /// The inputs and the state, and the results of the nodes that read their values or for which `starts` holds.
    pub fn reached(&self, starts: impl Fn(&Node) -> bool) -> BTreeSet<&String> {
        let mut reached: BTreeSet<_> = self.inputs.iter().chain(self.state.iter().map(|state| &state.name)).collect();
        for node in &self.nodes {
            let is_reached = !METADATA.contains(&&*node.op) && node.operands().any(|name| reached.contains(name));
            if is_reached || node.is_arbitrary || starts(node) {
                reached.extend(node.results());
            }
        }
        reached
    }

    /// The tensors that depend on the values of the inputs.
    pub fn activations(&self) -> BTreeSet<&String> {
        self.reached(|_| false)
    }
}
