//! What a source reads one node of a file with, and what it makes of it.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{Model, Node, Stored, Tensors};
use crate::ir::{Element, Op, Tensor};

/// A tensor as one node reads it. In ONNX each reader brings its own scale and zero point.
pub struct Operand<'a> {
    pub name: &'a String,
    pub element: Element,
    /// Whether the node means this element type, and does not merely accept it.
    pub is_exact: bool,
}

/// A node in the reference interpreter's terms.
pub struct Lowered<'a> {
    pub op: Op,
    pub operands: Vec<Operand<'a>>,
    pub declared: Option<Element>,
    /// The sign of each element's scale, for a quantize or a dequantize whose scales are not all positive.
    pub signs: Option<Tensor>,
}

impl<'a> Lowered<'a> {
    pub fn new(name: &str, attributes: Value, operands: Vec<Operand<'a>>) -> Option<Self> {
        Some(Self {
            op: serde_json::from_value(json!({name: attributes})).ok()?,
            operands,
            declared: None,
            signs: None,
        })
    }
}

/// A node, with the tensors around it.
pub struct Reading<'a> {
    pub node: &'a Node,
    pub model: &'a Model,
    /// The values of its operands.
    pub tensors: &'a Tensors,
    /// What the step computes itself, and so has no fixed value.
    pub inner: &'a BTreeSet<&'a String>,
}

impl<'a> Reading<'a> {
    pub fn opset(&self) -> u8 {
        self.model.opset.unwrap_or_default()
    }

    pub fn input(&self, position: usize) -> Option<&'a String> {
        self.node.inputs.get(position).filter(|name| !name.is_empty())
    }

    pub fn stored(&self, position: usize) -> Option<&'a Stored> {
        self.tensors.get(self.input(position)?)
    }

    /// The first result, as the framework gives it.
    pub fn result(&self) -> Option<&'a Stored> {
        self.model.tensors.get(self.node.outputs.first()?)
    }

    pub fn shape(&self) -> Option<&'a [usize]> {
        Some(&self.stored(0)?.shape)
    }

    /// The values of an input that serves as a parameter.
    pub fn numbers(&self, position: usize) -> Option<Vec<f64>> {
        self.input(position).filter(|name| !self.inner.contains(name))?;
        Some(self.stored(position)?.read().ok()?.into_iter().collect())
    }

    /// Whether an input has an element below zero.
    pub fn has_negatives(&self, position: usize) -> Option<bool> {
        Some(self.stored(position)?.read().ok()?.iter().any(|x| *x < 0.0))
    }

    /// An input with the element type that it has by itself.
    pub fn operand(&self, position: usize) -> Option<Operand<'a>> {
        Some(Operand { name: self.input(position)?, element: self.stored(position)?.element()?, is_exact: false })
    }

    /// Those of the first `count` inputs that are given.
    pub fn operands(&self, count: usize) -> Option<Vec<Operand<'a>>> {
        let given = (0..count.min(self.node.inputs.len())).filter(|position| self.input(*position).is_some());
        given.map(|position| self.operand(position)).collect()
    }
}
