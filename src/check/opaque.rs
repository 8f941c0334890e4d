//! Writes a step of a model as a case of opaque nodes, each as it stands in the file.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde_json::{Value, json};

use super::lower::{Lowering, Piece};
use super::steps::Step;
use crate::case::{Case, Sample};
use crate::frontend::{Node, Stored};
use crate::ir::{
    Constant, DType, Data, Element, Framework, Graph, Input, Name, Op, Opaque, Slot, TensorType, Types, ValueId, graph,
};
use crate::target::Options;

/// Up to this many integers are taken for a shape, axes or the like.
const LONGEST_PARAMETER: usize = 16;

struct OpaqueBuilder<'a> {
    from: &'a Lowering<'a>,
    framework: Framework,
    graph: Graph,
    types: Types,
    sample: Sample,
    values: BTreeMap<String, ValueId>,
    /// Whether a weight is held in a node, where it cannot be replaced.
    holds_weights: bool,
}

/// The type of a tensor, if a case has it.
fn type_of(stored: &Stored) -> Option<TensorType> {
    let ty = TensorType::new(stored.shape.clone(), stored.element()?);
    Types::default().define(ValueId(0), ty.clone()).ok().map(|()| ty)
}

impl OpaqueBuilder<'_> {
    fn define(&mut self, name: &str, ty: TensorType) -> Option<ValueId> {
        let id = ValueId(self.values.len() as u32);
        self.types.define(id, ty).ok()?;
        self.values.insert(name.into(), id);
        Some(id)
    }

    /// The tensor as an input or a constant of the case, unless a node computes it.
    fn value(&mut self, name: &String) -> Option<ValueId> {
        if let Some(id) = self.values.get(name) {
            return Some(*id);
        }
        let stored = self.from.tensors.get(name)?;
        let (ty, data) = (type_of(stored)?, Data::of(&stored.read().ok()?));
        data.check(&ty).ok()?;
        let (id, TensorType { shape, element }) = (self.define(name, ty.clone())?, ty);
        // PyTorch's quantized tensors can only be made from an input.
        if self.from.is_activation(name) || stored.is_quantized() && self.framework != Framework::Tflite {
            self.graph.inputs.push(Input::new(id, shape, element));
            self.sample.insert(id, data);
        } else {
            self.graph.constants.push(Constant { id, shape, element, data });
        }
        Some(id)
    }

    /// Whether an input of an ONNX or TFLite node is one that reduction would only make invalid.
    fn is_parameter(&self, node: &Node, name: &String) -> bool {
        let has_parameters = matches!(self.framework, Framework::Onnx | Framework::Tflite);
        let is_fixed = has_parameters && !self.values.contains_key(name) && !self.from.is_activation(name);
        self.from.tensors.get(name).filter(|stored| is_fixed && !stored.is_quantized()).is_some_and(|stored| {
            let is_short = stored.size() <= if stored.is_float() { 1 } else { LONGEST_PARAMETER };
            (is_short && stored.shape.len() <= 1) || (node.is_boundary() && node.inputs[0] != *name)
        })
    }

    /// `value` with each `{"tensor": name}` as an operand, which joins the `operands`, or as an array.
    fn bind(&mut self, value: &Value, parameters_of: Option<&Node>, operands: &mut Vec<ValueId>) -> Option<Value> {
        Some(match (value, value.get("tensor")) {
            (_, Some(Value::String(name))) => {
                let is_parameter = parameters_of.is_some_and(|node| self.is_parameter(node, name));
                let Some(id) = (!is_parameter).then(|| self.value(name)).flatten() else {
                    let stored = self.from.tensors.get(name)?;
                    self.holds_weights |= !is_parameter && stored.size() > 1;
                    return stored.literal().ok();
                };
                operands.push(id);
                json!({"operand": operands.len() - 1})
            }
            (Value::Array(items), _) => {
                items.iter().map(|item| self.bind(item, None, operands)).collect::<Option<_>>()?
            }
            (Value::Object(fields), _) => {
                let bound = fields.iter().map(|(key, field)| Some((key.clone(), self.bind(field, None, operands)?)));
                Value::Object(bound.collect::<Option<_>>()?)
            }
            _ => value.clone(),
        })
    }

    /// A case needs an input, and each of its nodes an operand, even if none is read.
    fn any_input(&mut self) -> Option<ValueId> {
        if self.graph.inputs.is_empty() {
            let id = self.define("", TensorType::new(vec![1], Element::FLOAT))?;
            self.graph.inputs.push(Input::new(id, vec![1], Element::FLOAT));
            self.sample.insert(id, Data::Values([0.0].into()));
        }
        Some(self.graph.inputs[0].id)
    }

    fn push(
        &mut self,
        mut opaque: Opaque,
        inputs: Vec<ValueId>,
        results: Vec<(&str, Option<TensorType>)>,
    ) -> Option<()> {
        opaque.operands = self.types.of(&inputs).into_iter().map_into().collect();
        opaque.results = results.iter().map(|(_, ty)| ty.as_ref().map(Slot::from)).collect();
        let untyped = || TensorType::new(vec![], Element::FLOAT);
        let outputs = results
            .into_iter()
            .map(|(name, ty)| self.define(name, ty.unwrap_or_else(untyped)))
            .collect::<Option<_>>()?;
        self.graph.nodes.push(graph::Node::new(Op::Opaque(opaque.into()), inputs, outputs, None));
        Some(())
    }

    fn add_node(&mut self, node: &Node, is_last: bool) -> Option<()> {
        let (opaque, mut inputs) = (node.opaque.as_ref()?, vec![]);
        let arguments = opaque.arguments.iter().map(|argument| self.bind(argument, Some(node), &mut inputs));
        let arguments = arguments.collect::<Option<_>>()?;
        let attributes = self.bind(&opaque.attributes.clone().into(), None, &mut inputs)?.as_object()?.clone();
        inputs.extend(node.after.iter().filter_map(|name| self.values.get(name)));
        if inputs.is_empty() || (is_last && self.graph.inputs.is_empty()) {
            inputs.push(self.any_input()?);
        }
        let variant = if self.framework == Framework::Onnx { &node.domain } else { &opaque.overload }.clone();
        let omitted = node.outputs.iter().positions(String::is_empty).collect();
        let opaque =
            Opaque { name: Name::new(&node.op).ok()?, variant, arguments, attributes, omitted, ..Opaque::default() };
        let tensors = &self.from.model.tensors;
        self.push(opaque, inputs, node.results().map(|name| (&**name, tensors.get(name).and_then(type_of))).collect())
    }

    /// A result as a case can return it: itself, or else as `float32`, or if it has no elements its shape.
    fn returned(&mut self, name: &String) -> Option<ValueId> {
        let (id, stored) = (*self.values.get(name)?, self.from.model.tensors.get(name)?);
        if type_of(stored).is_some() {
            return Some(id);
        }
        let float = TensorType::new(stored.shape.clone(), Element::FLOAT);
        let (op, attributes, ty) = match (self.framework == Framework::Onnx, stored.size()) {
            (true, 0) => ("Shape", json!({}), TensorType::new(vec![stored.shape.len()], Element::plain(DType::Int64))),
            (true, _) => ("Cast", json!({"to": 1}), float),
            (false, _) => ("aten::_to_copy", json!({"dtype": {"torch": "float32"}}), float),
        };
        let (arguments, attributes) = (vec![json!({"operand": 0})], attributes.as_object()?.clone());
        let converted = &format!("\0{name}");
        self.push(
            Opaque { name: Name::new(op).ok()?, arguments, attributes, ..Opaque::default() },
            vec![id],
            vec![(converted, Some(ty))],
        )?;
        self.values.get(converted).copied()
    }
}

impl Lowering<'_> {
    /// The step as a case of opaque nodes; none if a node holds something that is not data.
    pub fn opaque(&self, step: &Step) -> Option<Piece> {
        let options = Options { opset: self.model.opset.unwrap_or(self.options.opset), ..self.options.clone() };
        let dialect = self.route.dialect(&options);
        let (graph, types, sample, values) = Default::default();
        let mut builder = OpaqueBuilder {
            from: self,
            framework: dialect.framework,
            graph,
            types,
            sample,
            values,
            holds_weights: false,
        };
        for (at, node) in step.nodes(self.model).enumerate() {
            builder.add_node(node, at + 1 == step.nodes.len())?;
        }
        builder.graph.outputs = step.results.iter().map(|name| builder.returned(name)).collect::<Option<_>>()?;
        let OpaqueBuilder { graph, sample, values, holds_weights, .. } = builder;
        let (weights, types) =
            (graph.constants.iter().map(|constant| constant.id).collect(), graph.types(dialect).ok()?);
        let names = values.into_iter().map(|(name, id)| (id, name)).collect();
        Some(Piece { case: Case::new(self.route, options, graph, vec![sample]), types, weights, names, holds_weights })
    }
}
