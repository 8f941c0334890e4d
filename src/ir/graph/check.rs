//! Validation, which also gives the type of every tensor.

use std::collections::BTreeMap;

use super::{Graph, Node, ValueId};
use crate::error::CaseError;
use crate::ir::{Dialect, NodeTypes, Site, TensorType, attributes, require};

pub const MAX_NODES: usize = 20_000;
pub const MAX_RANK: usize = 8;
/// Over all the tensors of a graph, and again over all its samples.
pub const MAX_ELEMENTS: usize = 1 << 27;
/// Keeps the arithmetic on sizes far from overflow.
const MAX_ATTRIBUTE: f64 = (1 << 27) as f64;

impl CaseError {
    pub(crate) fn at_node(position: usize, node: &Node, reason: String) -> Self {
        Self::new(format!("graph.nodes[{position}] ({})", node.op.name()), reason)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Types {
    types: BTreeMap<ValueId, TensorType>,
    elements: usize,
}

impl std::ops::Index<ValueId> for Types {
    type Output = TensorType;

    fn index(&self, value: ValueId) -> &TensorType {
        &self.types[&value]
    }
}

impl Types {
    pub fn of(&self, values: &[ValueId]) -> Vec<&TensorType> {
        values.iter().map(|value| &self[*value]).collect()
    }

    pub fn define(&mut self, value: ValueId, ty: TensorType) -> Result<(), String> {
        require!(ty.rank() <= MAX_RANK, "{value} has rank {}; the limit is {MAX_RANK}", ty.rank());
        require!(ty.size() > 0, "{value} has no elements");
        self.elements = self.elements.saturating_add(ty.size());
        require!(self.elements <= MAX_ELEMENTS, "with {value} the graph is past the limit of {MAX_ELEMENTS} elements");
        if let Some((quant, axis)) = ty.quant().and_then(|quant| Some((quant, quant.axis?))) {
            let scales = quant.params.len();
            require!(
                axis < ty.rank() && quant.shape(&ty.shape).iter().product::<usize>() == scales,
                "{value} has {scales} scales for axis {axis} of {:?}",
                ty.shape
            );
        }
        require!(self.types.insert(value, ty).is_none(), "{value} is defined twice");
        Ok(())
    }

    /// The number of elements in all tensors.
    pub fn elements(&self) -> usize {
        self.elements
    }

    fn check_defined(&self, values: &[ValueId]) -> Result<(), String> {
        match values.iter().find(|value| !self.types.contains_key(value)) {
            Some(value) => Err(format!("{value} is not an input, a constant or the result of an earlier node")),
            None => Ok(()),
        }
    }

    fn add_node(&mut self, node: &Node, dialect: Dialect) -> Result<(), String> {
        self.check_defined(&node.inputs)?;
        for (name, value) in node.op.attributes() {
            let is_sane = attributes::numbers(&value).iter().all(|number| number.abs() <= MAX_ATTRIBUTE);
            require!(is_sane, "{name} is past the limit of {MAX_ATTRIBUTE}");
        }
        let results = result_types(node, &self.of(&node.inputs), dialect)?;
        require!(results.len() == node.outputs.len(), "it has {} result(s)", results.len());
        node.outputs.iter().zip(results).try_for_each(|(value, ty)| self.define(*value, ty))
    }
}

/// The types of a node's results, or why the node is invalid on these operands.
pub fn result_types(node: &Node, operands: &[&TensorType], dialect: Dialect) -> Result<Vec<TensorType>, String> {
    let x = operands.first().ok_or("it has no inputs")?;
    require!(node.op.fits(&Site { dialect, x }), "it cannot take {x} on this route with these options");
    let node_types = NodeTypes { framework: dialect.framework, operands, declared: node.element.as_ref() };
    let shapes = node.op.shapes(operands)?.into_iter().enumerate();
    shapes.map(|(i, shape)| Ok(TensorType::new(shape, node.op.element(&node_types, i)?))).collect()
}

impl Graph {
    pub fn types(&self, dialect: Dialect) -> Result<Types, CaseError> {
        if self.nodes.len() > MAX_NODES {
            return Err(CaseError::new("graph.nodes", format!("more than the limit of {MAX_NODES}")));
        }
        self.check_symbolic()?;
        let mut types = Types::default();
        for (i, input) in self.inputs.iter().enumerate() {
            let defined = types.define(input.id, input.ty());
            defined.map_err(|reason| CaseError::new(format!("graph.inputs[{i}]"), reason))?;
        }
        for (i, constant) in self.constants.iter().enumerate() {
            let defined = types.define(constant.id, constant.ty()).and_then(|()| constant.data.check(&constant.ty()));
            defined.map_err(|reason| CaseError::new(format!("graph.constants[{i}]"), reason))?;
        }
        for (i, node) in self.nodes.iter().enumerate() {
            types.add_node(node, dialect).map_err(|reason| CaseError::at_node(i, node, reason))?;
        }
        types.check_defined(&self.outputs).map_err(|reason| CaseError::new("graph.outputs", reason))?;
        if self.inputs.is_empty() || self.outputs.is_empty() {
            return Err(CaseError::new("graph", "it needs an input and an output"));
        }
        Ok(types)
    }
}
