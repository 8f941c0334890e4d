//! Writes a step of a model as a case of opaque nodes, each as it stands in the file, or of one that is the file.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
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
        let data = Data::of(&stored.read().ok()?);
        if stored.dtype() == "bfloat16" && stored.size() > 0 {
            let float = TensorType::new(stored.shape.clone(), Element::FLOAT);
            let wide = self.draft.given(&format!("\0\0{name}"), float, data, is_input)?;
            return self.cast(wide, (Opaque::ONNX_BFLOAT16, "bfloat16"), name, None);
        }
        self.draft.given(name, type_of(stored)?, data, is_input)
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

    /// Adds a node that the file does not have, on one operand and perhaps on constants.
    fn add(&mut self, op: &str, more: Value, x: ValueId, name: &str, ty: Option<TensorType>) -> Option<ValueId> {
        let arguments =
            [json!({"operand": 0})].into_iter().chain(more.as_array().cloned().unwrap_or_default()).collect();
        let attributes = more.as_object().cloned().unwrap_or_default();
        let node = Opaque { name: Name::new(op).ok()?, arguments, attributes, added: true, ..Opaque::default() };
        self.push(node, vec![x], &[(name, ty)])?;
        self.draft.named(name).next()
    }

    /// `to` has ONNX's number for the type, and PyTorch's name.
    fn cast(&mut self, x: ValueId, to: (u8, &str), name: &str, ty: Option<TensorType>) -> Option<ValueId> {
        match self.framework {
            Framework::Onnx => self.add("Cast", json!({"to": to.0}), x, name, ty),
            _ => self.add("aten::_to_copy", json!({"dtype": {"torch": to.1}}), x, name, ty),
        }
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
        let results = node
            .outputs
            .iter()
            .filter(|name| !name.is_empty())
            .map(|name| (&**name, self.from.model.tensors.get(name).and_then(type_of)));
        self.push(opaque, inputs, &results.collect_vec())
    }

    /// A result as a case can return it: itself, or else as `float32`, or if it has no elements its shape.
    fn returned(&mut self, name: &String) -> Option<ValueId> {
        let stored = self.from.model.tensors.get(name)?;
        let made = self.draft.named(name).next();
        let id = made.or_else(|| {
            let (sequence, at) = name.strip_suffix(']')?.rsplit_once('[')?;
            let (sequence, at) = (self.draft.named(sequence).next()?, at.parse::<usize>().ok()?);
            self.add(
                "SequenceAt",
                json!([{"array": [at], "dtype": "int64", "shape": []}]),
                sequence,
                name,
                type_of(stored),
            )
        })?;
        let converted = &format!("\0{name}");
        match (type_of(stored), self.framework, stored.size()) {
            (Some(_), ..) => Some(id),
            (None, Framework::Onnx, 0) => {
                let shape = TensorType::new(vec![stored.shape.len()], Element::plain(DType::Int64));
                self.add("Shape", json!({}), id, converted, Some(shape))
            }
            _ => self.cast(id, (1, "float32"), converted, Some(TensorType::new(stored.shape.clone(), Element::FLOAT))),
        }
    }

    /// Makes a state a constant, and gives a copy of it as it is before the step writes it.
    fn state(&mut self, name: &String) -> Option<ValueId> {
        let stored = self.from.tensors.get(name)?;
        let state = self.draft.given(name, type_of(stored)?, Data::of(&stored.read().ok()?), false)?;
        self.add("aten::clone", json!({}), state, &format!("\0{name}"), type_of(stored))
    }

    /// A tensor at the edge of a file, as a case has it. It may be of another type, and if it is empty, its shape.
    fn adapted(stored: &Stored) -> TensorType {
        type_of(stored).unwrap_or_else(|| match stored.size() {
            0 => TensorType::new(vec![stored.shape.len()], Element::plain(DType::Int64)),
            _ => TensorType::new(stored.shape.clone(), Element::FLOAT),
        })
    }
}

impl Lowering<'_> {
    fn builder(&self) -> (OpaqueBuilder<'_>, Options) {
        let options = Options { opset: self.model.opset.unwrap_or(self.options.opset), ..self.options.clone() };
        (
            OpaqueBuilder { from: self, framework: self.route.dialect(&options).framework, draft: Draft::default() },
            options,
        )
    }

    fn finished(&self, mut draft: Draft, options: Options) -> Option<Piece> {
        draft.types = draft.graph.types(self.route.dialect(&options)).ok()?;
        Some(draft.finish(self.route, options))
    }

    /// The step as a case of opaque nodes; none if a node holds something that is not data. A result that is a state
    /// of the model stays one.
    pub fn opaque(&self, step: &Step) -> Option<Piece> {
        let (mut builder, options) = self.builder();
        let is_state = |name: &&String| self.model.state.iter().any(|state| state.name == **name);
        let (state, results): (Vec<_>, Vec<_>) = step.results.iter().partition(is_state);
        let mut outputs: Vec<_> = state.into_iter().map(|name| builder.state(name)).collect::<Option<_>>()?;
        for (at, node) in step.nodes(self.model).enumerate() {
            builder.add_node(node, at + 1 == step.nodes.len())?;
        }
        outputs.extend(results.into_iter().map(|name| builder.returned(name)).collect::<Option<Vec<_>>>()?);
        builder.draft.graph.outputs = outputs;
        self.finished(builder.draft, options)
    }

    /// A case of one node, which is the file with these bytes, inputs and outputs. `op` is its name.
    pub fn file(&self, content: &[u8], inputs: &[String], outputs: &[String], op: &str) -> Option<Piece> {
        let (mut builder, options) = self.builder();
        let (mut arguments, mut operands) = (vec![], vec![]);
        for name in inputs {
            let stored = self.tensors.get(name)?;
            // PyTorch's quantized tensors reach a file as their quantized values.
            let is_plain = builder.framework != Framework::Tflite;
            let ty = type_of(stored)
                .map(|ty| if is_plain { TensorType::new(ty.shape.clone(), Element::plain(ty.dtype())) } else { ty });
            let id = ty.and_then(|ty| builder.draft.given(name, ty, Data::of(&stored.read().ok()?), true));
            arguments.push(if id.is_some() { json!({"operand": operands.len()}) } else { stored.literal().ok()? });
            builder.draft.holds_weights |= id.is_none() && stored.size() > 0;
            operands.extend(id);
        }
        let stored = |name: &String| &self.model.tensors[name];
        let is_adapted = operands.len() < inputs.len() || outputs.iter().any(|name| type_of(stored(name)).is_none());
        let variant = match outputs.iter().any(|name| stored(name).dtype() == "bfloat16") {
            true => Opaque::OF_BFLOAT16,
            false => {
                if is_adapted {
                    Opaque::ADAPTED
                } else {
                    ""
                }
            }
        };
        if operands.is_empty() {
            operands.push(builder.any_input()?);
        }
        let name = Name::new(op).or_else(|_| Name::new("model")).ok()?;
        let node =
            Opaque { name, variant: variant.into(), arguments, file: STANDARD.encode(content), ..Opaque::default() };
        let results = outputs.iter().map(|name| ("", Some(OpaqueBuilder::adapted(stored(name))))).collect_vec();
        builder.push(node, operands, &results)?;
        builder.draft.graph.outputs = builder.draft.graph.results().collect();
        self.finished(builder.draft, options)
    }
}
