//! A graph is a list of operators in order of execution.

mod check;
mod symbolic;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};

pub use check::{MAX_ELEMENTS, Types, result_types};
pub use symbolic::SymbolicDim;

use crate::ir::{Data, Element, Op, Shape, TensorType};

/// Names a tensor. It is written `v7`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, SerializeDisplay, DeserializeFromStr)]
pub struct ValueId(pub u32);

impl fmt::Display for ValueId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "v{}", self.0)
    }
}

impl std::str::FromStr for ValueId {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let number = name.strip_prefix('v').and_then(|digits| digits.parse().ok());
        let number = number.filter(|number| *number < 1_000_000_000);
        number.map(Self).ok_or_else(|| format!("a tensor is named v0, v1 and so on, not {name:?}"))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Input {
    pub id: ValueId,
    pub shape: Shape,
    #[serde(rename = "type")]
    pub element: Element,
    /// The axes whose sizes TVM learns only at run time.
    #[serde(rename = "open", default, skip_serializing_if = "Vec::is_empty")]
    pub symbolic: Vec<SymbolicDim>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Constant {
    pub id: ValueId,
    pub shape: Shape,
    #[serde(rename = "type")]
    pub element: Element,
    pub data: Data,
}

impl Input {
    pub fn new(id: ValueId, shape: Shape, element: Element) -> Self {
        Self { id, shape, element, symbolic: vec![] }
    }

    pub fn ty(&self) -> TensorType {
        TensorType::new(self.shape.clone(), self.element.clone())
    }
}

impl Constant {
    pub fn ty(&self) -> TensorType {
        TensorType::new(self.shape.clone(), self.element.clone())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Node {
    pub op: Op,
    pub inputs: Vec<ValueId>,
    pub outputs: Vec<ValueId>,
    /// The result's element type, where the operator does not fix it.
    #[serde(rename = "type", default, skip_serializing_if = "Option::is_none")]
    pub element: Option<Element>,
    /// PyTorch: the node is in a submodule, which returns what the other nodes need.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub nested: bool,
    /// ONNX: the scales, shapes and axes that the node takes as tensors are inputs of the model.
    #[serde(rename = "late", default, skip_serializing_if = "std::ops::Not::not")]
    pub runtime_params: bool,
}

impl Node {
    pub fn new(op: Op, inputs: Vec<ValueId>, outputs: Vec<ValueId>, element: Option<Element>) -> Self {
        Self { op, inputs, outputs, element, nested: false, runtime_params: false }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Graph {
    pub inputs: Vec<Input>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub constants: Vec<Constant>,
    pub nodes: Vec<Node>,
    pub outputs: Vec<ValueId>,
}

impl Graph {
    /// The position of the node that computes `value`.
    pub fn producer(&self, value: ValueId) -> Option<usize> {
        self.nodes.iter().position(|node| node.outputs.contains(&value))
    }

    pub fn consumers(&self, value: ValueId) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(move |node| node.inputs.contains(&value))
    }

    pub fn constant(&self, value: ValueId) -> Option<&Constant> {
        self.constants.iter().find(|constant| constant.id == value)
    }

    /// Every tensor: the inputs, the constants, then the results.
    pub fn values(&self) -> impl Iterator<Item = ValueId> {
        let inputs = self.inputs.iter().map(|input| input.id);
        let constants = self.constants.iter().map(|constant| constant.id);
        inputs.chain(constants).chain(self.results())
    }

    pub fn results(&self) -> impl Iterator<Item = ValueId> {
        self.nodes.iter().flat_map(|node| node.outputs.iter().copied())
    }

    pub fn unused_id(&self) -> ValueId {
        ValueId(self.values().map(|value| value.0 + 1).max().unwrap_or(0))
    }

    /// The tensors that depend on an input.
    pub fn activations(&self) -> BTreeSet<ValueId> {
        let mut activations: BTreeSet<_> = self.inputs.iter().map(|input| input.id).collect();
        for node in &self.nodes {
            if node.inputs.iter().any(|value| activations.contains(value)) {
                activations.extend(&node.outputs);
            }
        }
        activations
    }

    /// The nodes other than quantize and dequantize.
    pub fn operators(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| !node.op.is_boundary())
    }

    /// The names of the operators, or if there are none of the quantizes and dequantizes.
    pub fn main_operators(&self) -> BTreeSet<&'static str> {
        let has_operators = self.operators().next().is_some();
        self.nodes.iter().filter(|node| node.op.is_boundary() != has_operators).map(|node| node.op.name()).collect()
    }

    /// Whether it has a node of a user's file, for which there is no operator of ours.
    pub fn has_opaque(&self) -> bool {
        self.nodes.iter().any(|node| matches!(node.op, Op::Opaque(_)))
    }

    pub fn has_packed(&self) -> bool {
        self.nodes.iter().any(|node| matches!(node.op, Op::PackedLinear(_)))
    }

    /// Removes all that no output depends on.
    pub fn prune(&mut self) {
        let mut needed: BTreeSet<_> = self.outputs.iter().copied().collect();
        let is_needed = |node: &Node, needed: &BTreeSet<_>| node.outputs.iter().any(|v| needed.contains(v));
        for node in self.nodes.iter().rev() {
            if is_needed(node, &needed) {
                needed.extend(&node.inputs);
            }
        }
        self.nodes.retain(|node| is_needed(node, &needed));
        self.inputs.retain(|input| needed.contains(&input.id));
        self.constants.retain(|constant| needed.contains(&constant.id));
    }

    /// Makes every reader of `old` read `new`.
    pub fn redirect(&mut self, old: ValueId, new: ValueId) {
        let reads = self.nodes.iter_mut().flat_map(|node| &mut node.inputs).chain(&mut self.outputs);
        reads.filter(|value| **value == old).for_each(|value| *value = new);
    }

    /// Numbers the tensors from zero, and returns the new name of each.
    pub fn renumber(&mut self) -> BTreeMap<ValueId, ValueId> {
        let names: BTreeMap<_, _> = self.values().zip((0..).map(ValueId)).collect();
        let inputs = self.inputs.iter_mut().map(|input| &mut input.id);
        let constants = self.constants.iter_mut().map(|constant| &mut constant.id);
        let nodes = self.nodes.iter_mut().flat_map(|node| node.inputs.iter_mut().chain(&mut node.outputs));
        inputs.chain(constants).chain(nodes).chain(&mut self.outputs).for_each(|id| *id = names[id]);
        names
    }
}
