//! Writes a step of a model as a case, in the reference interpreter's operators.

use std::collections::BTreeSet;

use super::steps::Step;
use crate::case::{Case, Sample};
use crate::graph::{self, Constant, Graph, Input, Types, ValueId, result_types};
use crate::model::{Lowered, Model, Node, Operand, Reading, Tensors};
use crate::ops::Engine;
use crate::options::Options;
use crate::route::Route;
use crate::tensor::{Data, Element, TensorType};

/// A step as a case of one sample.
pub struct Piece {
    pub case: Case,
    pub types: Types,
    /// The inputs and constants that hold the model's weights.
    pub weights: Vec<ValueId>,
}

/// Writes the steps of one model.
pub struct Lowering<'a> {
    pub model: &'a Model,
    /// The values of the steps' operands.
    pub tensors: &'a Tensors,
    activations: BTreeSet<&'a String>,
    route: Route,
    options: Options,
}

#[derive(Default)]
struct Builder<'a> {
    graph: Graph,
    types: Types,
    sample: Sample,
    /// Each tensor so far, and whether a node computes it.
    values: Vec<(&'a String, ValueId, bool)>,
}

impl<'a> Builder<'a> {
    fn define(&mut self, name: &'a String, ty: TensorType, is_result: bool) -> Option<ValueId> {
        let id = ValueId(self.values.len() as u32);
        self.types.define(id, ty).ok()?;
        self.values.push((name, id, is_result));
        Some(id)
    }

    fn result(&self, name: &String) -> Option<ValueId> {
        self.values.iter().find(|(known, _, is_result)| *known == name && *is_result).map(|(_, id, _)| *id)
    }

    fn operand(&mut self, Operand { name, element, is_exact }: Operand<'a>, from: &Lowering) -> Option<ValueId> {
        if let Some(id) = self.result(name) {
            return (!is_exact || is_close(&self.types[id].element, &element)).then_some(id);
        }
        let same = self.values.iter().find(|(known, id, _)| *known == name && self.types[*id].element == element);
        if let Some((_, id, _)) = same {
            return Some(*id);
        }
        let stored = from.tensors.get(name)?;
        let (shape, data) = (stored.shape.clone(), Data::of(&stored.read().ok()?));
        let ty = TensorType::new(shape.clone(), element.clone());
        data.check(&ty).ok()?;
        let id = self.define(name, ty, false)?;
        if from.activations.contains(name) {
            self.graph.inputs.push(Input::new(id, shape, element));
            self.sample.insert(id, data);
        } else {
            self.graph.constants.push(Constant { id, shape, element, data });
        }
        Some(id)
    }
}

/// Whether two element types are the same, but for the rounding of a scale that is derived.
fn is_close(a: &Element, b: &Element) -> bool {
    let is_near = a.grid().zip(b.grid()).is_some_and(|(a, b)| {
        a.zero_point == b.zero_point && (a.scale.get() / b.scale.get() - 1.0).abs() <= f64::from(f32::EPSILON)
    });
    a == b || (a.dtype == b.dtype && is_near)
}

impl<'a> Lowering<'a> {
    pub fn new(model: &'a Model, tensors: &'a Tensors, route: Route, options: &Options) -> Self {
        let mut options = options.clone();
        options.opset = model.opset.map_or(options.opset, |opset| opset.max(10));
        Self { model, tensors, activations: model.activations(), route, options }
    }

    /// The step as a case; none if it has an operator, a type or an attribute that is not known.
    pub fn piece(&self, step: &Step) -> Option<Piece> {
        let mut options = self.options.clone();
        if step.nodes(self.model).any(|node| node.get("reduce_range") == Some(false)) {
            // That engine's dynamic layers use the whole range of codes.
            options.engine = Engine::Qnnpack;
        }
        let (dialect, mut builder) = (self.route.dialect(&options), Builder::default());
        let inner = &step.nodes(self.model).flat_map(Node::results).collect();
        for node in step.nodes.iter().map(|at| &self.model.nodes[*at]) {
            let reading = Reading { node, model: self.model, tensors: self.tensors, inner };
            let Lowered { op, operands, declared } = self.route.source().read(&reading)?;
            let inputs = operands.into_iter().map(|operand| builder.operand(operand, self)).collect::<Option<_>>()?;
            let mut lowered = graph::Node::new(op, inputs, vec![], declared);
            let results = result_types(&lowered, &builder.types.of(&lowered.inputs), dialect).ok()?;
            if results.len() != node.outputs.len() {
                return None;
            }
            for (name, ty) in node.outputs.iter().zip(results) {
                // Codes are compared with codes, so the grid must be the one that PyTorch chose.
                let chosen = self.tensors.get(name).filter(|stored| stored.is_quantized());
                if chosen.is_some_and(|stored| stored.element().is_none_or(|own| !is_close(&own, &ty.element))) {
                    return None;
                }
                lowered.outputs.push(builder.define(name, ty, true)?);
            }
            builder.graph.nodes.push(lowered);
        }
        builder.graph.outputs = step.results.iter().map(|name| builder.result(name)).collect::<Option<_>>()?;
        let Builder { mut graph, mut sample, .. } = builder;
        let weights = graph.constants.iter().map(|constant| constant.id).collect();
        if graph.inputs.is_empty() {
            // A graph needs an input, and a step on weights alone has none.
            let Constant { id, shape, element, data } = graph.constants.remove(0);
            graph.inputs.push(Input::new(id, shape, element));
            sample.insert(id, data);
        }
        let types = graph.types(dialect).ok()?;
        Some(Piece { case: Case::new(self.route, options, graph, vec![sample]), types, weights })
    }
}
