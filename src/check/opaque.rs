//! Writes a step of a model as a case of opaque nodes, each as it stands in the file.

use itertools::Itertools;
use serde_json::{Value, json};

use super::lower::{Draft, Lowering, Piece};
use super::steps::Step;
use crate::frontend::{Node, Stored};
use crate::ir::{DType, Data, Element, Framework, Name, Op, Opaque, Slot, TensorType, Types, ValueId, graph};
use crate::target::Options;

/// Up to this many integers are taken for a shape, axes or the like.
const LONGEST_PARAMETER: usize = 16;

struct OpaqueBuilder<'a> {
    from: &'a Lowering<'a>,
    framework: Framework,
    draft: Draft,
}

/// The type of a tensor, if a case has it.
fn type_of(stored: &Stored) -> Option<TensorType> {
    let ty = TensorType::new(stored.shape.clone(), stored.element()?);
    Types::default().define(ValueId(0), ty.clone()).ok().map(|()| ty)
}

impl OpaqueBuilder<'_> {
    /// The tensor as an input or a constant of the case, unless a node computes it.
    fn value(&mut self, name: &String) -> Option<ValueId> {
        if let Some(id) = self.draft.named(name).next() {
            return Some(id);
        }
        let stored = self.from.tensors.get(name)?;
        // PyTorch's quantized tensors can only be made from an input.
        let is_input = self.from.is_activation(name) || stored.is_quantized() && self.framework != Framework::Tflite;
        self.draft.given(name, type_of(stored)?, Data::of(&stored.read().ok()?), is_input)
    }

    /// Whether an input of an ONNX or TFLite node is one that reduction would only make invalid.
    fn is_parameter(&self, node: &Node, name: &String) -> bool {
        let has_parameters = matches!(self.framework, Framework::Onnx | Framework::Tflite);
        let is_fixed = has_parameters && self.draft.named(name).next().is_none() && !self.from.is_activation(name);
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
                    self.draft.holds_weights |= !is_parameter && stored.size() > 1;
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
        let (first, ty) = (self.draft.graph.inputs.first(), TensorType::new(vec![1], Element::FLOAT));
        first.map(|input| input.id).or_else(|| self.draft.given("", ty, Data::Values([0.0].into()), true))
    }

    fn push(&mut self, mut node: Opaque, inputs: Vec<ValueId>, results: &[(&str, Option<TensorType>)]) -> Option<()> {
        node.operands = self.draft.types.of(&inputs).into_iter().map_into().collect();
        node.results = results.iter().map(|(_, ty)| ty.as_ref().map(Slot::from)).collect();
        let untyped = TensorType::new(vec![], Element::FLOAT);
        let outputs = results.iter().map(|(name, ty)| self.draft.define(name, ty.clone().unwrap_or(untyped.clone())));
        let outputs = outputs.collect::<Option<_>>()?;
        self.draft.graph.nodes.push(graph::Node::new(Op::Opaque(node.into()), inputs, outputs, None));
        Some(())
    }

    fn add_node(&mut self, node: &Node, is_last: bool) -> Option<()> {
        let (opaque, mut inputs) = (node.opaque.as_ref()?, vec![]);
        let arguments = opaque.arguments.iter().map(|argument| self.bind(argument, Some(node), &mut inputs));
        let arguments = arguments.collect::<Option<_>>()?;
        let attributes = self.bind(&opaque.attributes.clone().into(), None, &mut inputs)?.as_object()?.clone();
        inputs.extend(node.after.iter().filter_map(|name| self.draft.named(name).next()));
        if inputs.is_empty() || (is_last && self.draft.graph.inputs.is_empty()) {
            inputs.push(self.any_input()?);
        }
        let variant = if self.framework == Framework::Onnx { &node.domain } else { &opaque.overload }.clone();
        let omitted = node.outputs.iter().positions(String::is_empty).collect();
        let opaque =
            Opaque { name: Name::new(&node.op).ok()?, variant, arguments, attributes, omitted, ..Opaque::default() };
        let results = node.results().map(|name| (&**name, self.from.model.tensors.get(name).and_then(type_of)));
        self.push(opaque, inputs, &results.collect_vec())
    }

    /// A result as a case can return it: itself, or else as `float32`, or if it has no elements its shape.
    fn returned(&mut self, name: &String) -> Option<ValueId> {
        let (id, stored) = (self.draft.named(name).next()?, self.from.model.tensors.get(name)?);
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
        let node = Opaque { name: Name::new(op).ok()?, arguments, attributes, ..Opaque::default() };
        self.push(node, vec![id], &[(converted, Some(ty))])?;
        self.draft.named(converted).next()
    }
}

impl Lowering<'_> {
    /// The step as a case of opaque nodes; none if a node holds something that is not data.
    pub fn opaque(&self, step: &Step) -> Option<Piece> {
        let options = Options { opset: self.model.opset.unwrap_or(self.options.opset), ..self.options.clone() };
        let dialect = self.route.dialect(&options);
        let mut builder = OpaqueBuilder { from: self, framework: dialect.framework, draft: Draft::default() };
        for (at, node) in step.nodes(self.model).enumerate() {
            builder.add_node(node, at + 1 == step.nodes.len())?;
        }
        let outputs = step.results.iter().map(|name| builder.returned(name)).collect::<Option<_>>()?;
        builder.draft.graph.outputs = outputs;
        builder.draft.types = builder.draft.graph.types(dialect).ok()?;
        Some(builder.draft.finish(self.route, options))
    }
}
