//! Writes a step of a model as a case, in the reference interpreter's operators.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::steps::Step;
use crate::case::{Case, Sample};
use crate::frontend::{Lowered, Model, Node, Operand, Reading, Tensors};
use crate::ir::{
    Constant, DType, Data, Dialect, Element, Engine, Graph, Input, SymbolicDim, Tensor, TensorType, Types, ValueId,
    graph, kind, require, result_types,
};
use crate::route::Route;
use crate::target::Options;

/// A step as a case of one sample.
#[derive(Clone)]
pub struct Piece {
    pub case: Case,
    pub types: Types,
    /// The inputs and constants that hold the model's weights.
    pub weights: Vec<ValueId>,
    /// The model's names for the tensors.
    pub names: BTreeMap<ValueId, String>,
    /// Whether an opaque node holds weights in itself.
    pub holds_weights: bool,
}

impl Piece {
    /// The piece with those sizes of its inputs symbolic that are symbolic in the model; none if there are no such.
    pub fn with_symbols(&self, model: &Model) -> Option<Self> {
        let (mut piece, mut symbols) = (self.clone(), vec![]);
        for input in &mut piece.case.graph.inputs {
            let sizes = self.names.get(&input.id).and_then(|name| model.symbolic.get(name)).into_iter().flatten();
            for (axis, (symbol, size)) in
                sizes.zip(&input.shape).enumerate().filter(|(_, (symbol, _))| symbol.is_some())
            {
                symbols.push((symbol, *size));
                let place = symbols.iter().unique().position(|known| *known == (symbol, *size))?;
                let name = ('n'..='z').chain('a'..'n').nth(place)?.into();
                input.symbolic.push(SymbolicDim { axis, name, traced: (*size).clamp(2, 4096) });
            }
        }
        piece.case.graph.is_symbolic().then_some(piece)
    }
}

/// Writes the steps of one model.
pub struct Lowering<'a> {
    pub model: &'a Model,
    /// The values of the steps' operands.
    pub tensors: &'a Tensors,
    activations: BTreeSet<&'a String>,
    pub route: Route,
    pub options: Options,
}

/// A piece as it is being written.
#[derive(Default)]
pub(super) struct Draft {
    pub graph: Graph,
    pub types: Types,
    sample: Sample,
    names: BTreeMap<ValueId, String>,
    pub holds_weights: bool,
}

impl Draft {
    pub fn define(&mut self, name: &str, ty: TensorType) -> Option<ValueId> {
        let id = ValueId(self.names.len() as u32);
        self.types.define(id, ty).ok()?;
        self.names.insert(id, name.into());
        Some(id)
    }

    /// The values that stand for a tensor of the model. It may be read as several types.
    pub fn named(&self, name: &str) -> impl Iterator<Item = ValueId> {
        self.names.iter().filter(move |(_, known)| *known == name).map(|(id, _)| *id)
    }

    /// Adds an input or a constant.
    pub fn given(&mut self, name: &str, ty: TensorType, data: Data, is_input: bool) -> Option<ValueId> {
        data.check(&ty).ok()?;
        let (id, TensorType { shape, element }) = (self.define(name, ty.clone())?, ty);
        if is_input {
            self.graph.inputs.push(Input::new(id, shape, element));
            self.sample.insert(id, data);
        } else {
            self.graph.constants.push(Constant { id, shape, element, data });
        }
        Some(id)
    }

    pub fn finish(self, route: Route, options: Options) -> Piece {
        let Self { mut graph, types, mut sample, names, holds_weights } = self;
        let weights = graph.constants.iter().map(|constant| constant.id).collect();
        if graph.inputs.is_empty() {
            // A graph needs an input, and a step on weights alone has none.
            let Constant { id, shape, element, data } = graph.constants.remove(0);
            graph.inputs.push(Input::new(id, shape, element));
            sample.insert(id, data);
        }
        Piece { case: Case::new(route, options, graph, vec![sample]), types, weights, names, holds_weights }
    }

    /// Multiplies a float by the signs of its scales, which in a case are all positive.
    fn signed(&mut self, x: ValueId, signs: &Tensor, name: &str) -> Option<ValueId> {
        let ty = self.types[x].clone();
        let (signs, product) = (self.given("", ty.clone(), Data::of(signs), false)?, self.define(name, ty)?);
        self.graph.nodes.push(graph::Node::new((kind("mul")?.plain)(), vec![x, signs], vec![product], None));
        Some(product)
    }

    fn result(&self, name: &str) -> Option<ValueId> {
        self.named(name).find(|id| self.graph.producer(*id).is_some())
    }

    fn operand(&mut self, Operand { name, element, is_exact }: Operand, from: &Lowering) -> Option<ValueId> {
        if let Some(id) = self.result(name) {
            return (!is_exact || is_close(&self.types[id].element, &element)).then_some(id);
        }
        let (same, stored) = (self.named(name).find(|id| self.types[*id].element == element), from.tensors.get(name)?);
        let ty = TensorType::new(stored.shape.clone(), element);
        same.or_else(|| self.given(name, ty, Data::of(&stored.read().ok()?), from.is_activation(name)))
    }
}

/// Whether two element types are the same, but for the rounding of a scale that is derived.
fn is_close(a: &Element, b: &Element) -> bool {
    let is_near = a.qparams().zip(b.qparams()).is_some_and(|(a, b)| {
        a.zero_point == b.zero_point && (a.scale.get() / b.scale.get() - 1.0).abs() <= f64::from(f32::EPSILON)
    });
    a == b || (a.dtype == b.dtype && is_near)
}

/// The types of a node's results. An operator that is not generated in `float16` has its legal values there
/// all the same, since they follow from the precision of its operands.
fn types_of(node: &graph::Node, operands: &[&TensorType], dialect: Dialect) -> Result<Vec<TensorType>, String> {
    let recast = |ty: &TensorType, from, to| match ty.dtype() == from {
        true => TensorType::new(ty.shape.clone(), Element::plain(to)),
        false => ty.clone(),
    };
    result_types(node, operands, dialect).or_else(|reason| {
        if operands.iter().any(|ty| ty.dtype() == DType::Float32) || node.element.is_some() {
            return Err(reason);
        }
        let singles = operands.iter().map(|ty| recast(ty, DType::Float16, DType::Float32)).collect_vec();
        let results = result_types(node, &singles.iter().collect_vec(), dialect).map_err(|_| reason)?;
        Ok(results.iter().map(|ty| recast(ty, DType::Float32, DType::Float16)).collect())
    })
}

impl<'a> Lowering<'a> {
    pub fn new(model: &'a Model, tensors: &'a Tensors, route: Route, options: &Options) -> Self {
        let mut options = options.clone();
        options.opset = model.opset.map_or(options.opset, |opset| opset.max(10));
        Self { model, tensors, activations: model.activations(), route, options }
    }

    pub fn is_activation(&self, name: &String) -> bool {
        self.activations.contains(name)
    }

    /// Why a node cannot be read as one of our operators.
    fn unreadable(&self, node: &Node) -> String {
        let stored = node.operands().chain(node.results()).map(|name| self.tensors.get(name));
        match stored.clone().flatten().find(|stored| stored.element().is_none()) {
            Some(stored) => format!("quantfuzz has no rules for {}", stored.dtype()),
            None if stored.clone().any(|stored| stored.is_none()) => "it works on more than plain tensors".into(),
            None => "quantfuzz has no rules for the operator, or none for these attributes".into(),
        }
    }

    /// The step as a case, or why it has an operator, a type or an attribute that is not known.
    pub fn piece(&self, step: &Step) -> Result<Piece, String> {
        let mut options = self.options.clone();
        if step.nodes(self.model).any(|node| node.get("reduce_range") == Some(false)) {
            // That engine's dynamic layers use the whole range of quantized values.
            options.engine = Engine::Qnnpack;
        }
        let (dialect, mut draft) = (self.route.dialect(&options), Draft::default());
        let inner = &step.nodes(self.model).flat_map(Node::results).collect();
        for node in step.nodes.iter().map(|at| &self.model.nodes[*at]) {
            require!(node.after.is_empty(), "it writes into another tensor's memory");
            let reading = Reading { node, model: self.model, tensors: self.tensors, inner };
            let Lowered { op, operands, declared, signs } =
                self.route.frontend().read(&reading).ok_or_else(|| self.unreadable(node))?;
            let inputs = operands.into_iter().map(|operand| draft.operand(operand, self)).collect::<Option<_>>();
            let mut inputs: Vec<_> =
                inputs.ok_or("an operand is empty, not finite, too large, or read with two scales")?;
            let (unsigned, too_large) = (&format!("\0{}", node.name), "its result is empty or too large");
            if let Some(signs) = signs.as_ref().filter(|_| node.is_quantize()) {
                inputs[0] = draft.signed(inputs[0], signs, unsigned).ok_or(too_large)?;
            }
            let signs = signs.filter(|_| node.is_dequantize());
            let mut lowered = graph::Node::new(op, inputs, vec![], declared);
            let results = types_of(&lowered, &draft.types.of(&lowered.inputs), dialect)?;
            require!(results.len() == node.outputs.len(), "quantfuzz has no rules for that number of results");
            for (name, ty) in node.outputs.iter().zip(results) {
                // Quantized values are compared with quantized values, so the qparams must be those that PyTorch chose.
                let chosen = self.tensors.get(name).filter(|stored| stored.is_quantized());
                if chosen.is_some_and(|stored| stored.element().is_none_or(|own| !is_close(&own, &ty.element))) {
                    return Err("its result has other qparams than our rules give".into());
                }
                lowered.outputs.push(draft.define(if signs.is_some() { unsigned } else { name }, ty).ok_or(too_large)?);
            }
            let result = lowered.outputs[0];
            draft.graph.nodes.push(lowered);
            signs.map(|signs| draft.signed(result, &signs, &node.outputs[0]).ok_or(too_large)).transpose()?;
        }
        let outputs = step.results.iter().map(|name| draft.result(name)).collect::<Option<_>>();
        draft.graph.outputs = outputs.ok_or("no node computes it")?;
        Ok(draft.finish(self.route, options))
    }
}
