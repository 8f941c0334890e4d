//! A graph under construction, with one example value for each tensor to choose scales from.

use std::collections::BTreeMap;

use super::config::{self, Theme};
use super::inputs;
use super::style::Style;
use crate::case::Case;
use crate::ir::{
    Cast, Choices, Constant, DType, Data, Dequantize, Element, Evaluation, Framework, Graph, Input, Intervals, Node,
    Op, Quantize, Rules, Shape, TensorType, Types, ValueId, Values, apply, points, result_types,
};

pub struct Builder<'a> {
    pub choices: Choices<'a>,
    pub style: Style,
    pub graph: Graph,
    pub types: Types,
    pub examples: Values,
    /// The activations that operators may read, oldest first.
    pub live: Vec<ValueId>,
    pub theme: Theme,
    /// For a float its quantized values, and for quantized values their float, where the graph has both.
    counterparts: BTreeMap<ValueId, ValueId>,
}

impl<'a> Builder<'a> {
    pub fn new(choices: Choices<'a>, style: Style) -> Self {
        let (graph, types) = (Graph::default(), Types::default());
        Self {
            choices,
            style,
            graph,
            types,
            examples: Values::new(),
            live: vec![],
            theme: Theme::Layers,
            counterparts: BTreeMap::new(),
        }
    }

    fn define(&mut self, id: ValueId, ty: TensorType, example: Intervals) {
        self.types.define(id, ty).expect("generated tensors are within the limits");
        self.examples.insert(id, example);
    }

    fn define_input(&mut self, input: Input) {
        let example = inputs::example(&input);
        self.define(input.id, input.ty(), points(&example));
        self.graph.inputs.push(input);
    }

    fn define_constant(&mut self, constant: Constant) {
        self.define(constant.id, constant.ty(), points(&constant.data.tensor(&constant.ty())));
        self.graph.constants.push(constant);
    }

    pub fn input(&mut self, shape: Shape, element: Element) -> ValueId {
        let id = self.graph.unused_id();
        self.define_input(Input::new(id, shape, element));
        id
    }

    pub fn constant(&mut self, ty: TensorType, data: Data) -> ValueId {
        let id = self.graph.unused_id();
        self.define_constant(Constant { id, shape: ty.shape, element: ty.element, data });
        id
    }

    /// The types of a node's results, with their example values and the reals behind them.
    pub fn preview(&self, node: &Node) -> Vec<(TensorType, crate::ir::Legal)> {
        let operands = self.types.of(&node.inputs);
        let results = result_types(node, &operands, self.style.dialect)
            .unwrap_or_else(|reason| panic!("the generator drew an invalid {:?} on {operands:?}: {reason}", node.op));
        let examples: Vec<_> = node.inputs.iter().map(|value| &self.examples[value]).collect();
        let eval =
            Evaluation { rules: &Rules::NOMINAL, operands: &operands, results: &results.iter().collect::<Vec<_>>() };
        let legal = apply(&node.op, &eval, &examples);
        results.into_iter().zip(legal).collect()
    }

    /// Appends a node, naming its results if it does not.
    fn push(&mut self, mut node: Node) -> Vec<ValueId> {
        let results = self.preview(&node);
        if node.outputs.is_empty() {
            node.outputs = (self.graph.unused_id().0..).map(ValueId).take(results.len()).collect();
        }
        for (id, (ty, legal)) in node.outputs.iter().zip(results) {
            self.define(*id, ty, legal.stored);
        }
        if let ([from], [to]) = (&node.inputs[..], &node.outputs[..]) {
            match node.op {
                Op::Quantize(_) => self.counterparts.extend([(*from, *to)]),
                Op::Dequantize(_) if self.types[*to].element == Element::FLOAT => {
                    self.counterparts.extend([(*from, *to), (*to, *from)])
                }
                _ => {}
            }
        }
        self.graph.nodes.push(node.clone());
        node.outputs
    }

    pub fn node(&mut self, op: Op, inputs: Vec<ValueId>, element: Option<Element>) -> Vec<ValueId> {
        if self.runs_in_halves(&op, &inputs) {
            let halves = inputs.into_iter().map(|input| self.cast(input, DType::Float16)).collect();
            let result = self.push(Node::new(op, halves, vec![], None))[0];
            return vec![self.cast(result, DType::Float32)];
        }
        self.push(Node::new(op, inputs, vec![], element))
    }

    /// Starts from the first few nodes of `parent`.
    pub fn resume(&mut self, parent: &Case) {
        let graph = &parent.graph;
        graph.inputs.iter().for_each(|input| self.define_input(Input { symbolic: vec![], ..input.clone() }));
        graph.constants.iter().for_each(|constant| self.define_constant(constant.clone()));
        let kept = graph.nodes.len() - self.choices.between(0, graph.nodes.len());
        for node in &graph.nodes[..kept] {
            self.push(Node { nested: false, runtime_params: false, ..node.clone() });
        }
        if let Some(narrow) = self.graph.results().last().filter(|value| self.types[*value].dtype().is_narrow()) {
            self.as_float(narrow);
        }
        // The parent's scales need not be `float16` numbers.
        self.style.half = false;
        let activations = self.graph.activations();
        self.live = self.graph.values().filter(|value| activations.contains(value) && self.can_read(*value)).collect();
        let inherited =
            self.live.iter().find_map(|value| self.existing_quantized(*value)).filter(|_| self.style.is_tflite());
        self.style.dtypes =
            inherited.map_or(self.style.dtypes.clone(), |quantized| vec![self.types[quantized].dtype()]);
    }

    /// Whether further operators may be built on a tensor. TFLite has no cast for indices or truth values.
    pub fn can_read(&self, value: ValueId) -> bool {
        let ty = &self.types[value];
        let is_unusual = ty.dtype().is_narrow() || ty.quant().is_some_and(|quant| quant.block.is_some());
        let is_data = ty.element.qparams().is_some() || ty.dtype().is_float();
        let most = if self.style.is_on_gpu { config::MAX_GPU_ELEMENTS } else { config::MAX_ELEMENTS };
        ty.size() <= most && !is_unusual && (is_data || !self.style.is_tflite())
    }

    pub fn is_onnx(&self) -> bool {
        self.style.dialect.framework == Framework::Onnx
    }

    pub fn cast(&mut self, value: ValueId, dtype: DType) -> ValueId {
        self.node(Op::Cast(Cast::default()), vec![value], Some(Element::plain(dtype)))[0]
    }

    /// Whether to omit the zero point, and whether to use the odd spelling.
    fn spelling(&mut self, element: &Element) -> (bool, bool) {
        let is_zero = element.quant.as_ref().is_some_and(|quant| !quant.has_zero_point());
        let odd = self.style.odd_spellings;
        (odd && is_zero && self.choices.usually(), odd && self.choices.sometimes())
    }

    /// Whether to give the scale the other float type than the floats have.
    fn mixes_scale(&mut self, element: &Element) -> bool {
        let are_halves = element.quant.as_ref().is_some_and(|quant| quant.has_scales_of(DType::Float16));
        self.has_onnx(23)
            && self.style.has_float16()
            && are_halves
            && if self.style.half { self.choices.sometimes() } else { self.choices.rarely() }
    }

    fn has_onnx(&self, opset: u8) -> bool {
        self.is_onnx() && self.style.dialect.opset >= opset
    }

    /// Whether to spell out an attribute that came with this opset.
    fn spells_out(&mut self, opset: u8) -> bool {
        self.style.odd_spellings && self.has_onnx(opset) && self.choices.sometimes()
    }

    pub fn quantize_to(&mut self, value: ValueId, element: Element) -> ValueId {
        let (omit, odd_spelling) = self.spelling(&element);
        let omit_zero_point = omit && (element.dtype == DType::Uint8 || self.style.dialect.opset >= 21);
        let op = Quantize {
            omit_zero_point,
            odd_spelling,
            output_dtype: self.spells_out(21),
            mixed_scale: self.mixes_scale(&element),
            precision: (self.spells_out(23) && self.choices.rarely())
                .then(|| self.choices.pick(&[DType::Float32, DType::Float16])),
            unsaturated: self.spells_out(19),
        };
        self.node(Op::Quantize(op), vec![value], Some(element))[0]
    }

    /// Quantizes a float to any of the style's types. Quantized values of an unusual kind come back as floats.
    pub fn quantize(&mut self, value: ValueId) -> ValueId {
        if let Some(float) = self.through_unusual_type(value) {
            return float;
        }
        let dtype = self.choices.pick(&self.style.dtypes);
        let element = self.quantized(&self.examples[&value].clone(), dtype, true);
        self.quantize_to(value, element)
    }

    pub fn dequantize(&mut self, value: ValueId, dtype: DType) -> ValueId {
        let element = self.types[value].element.clone();
        let (omit_zero_point, odd_spelling) = self.spelling(&element);
        let (output_dtype, mixed_scale) = (self.spells_out(23), self.mixes_scale(&element));
        let via_int32 = self.style.dialect.framework == Framework::Aten && self.choices.rarely();
        let op = Op::Dequantize(Dequantize { omit_zero_point, odd_spelling, output_dtype, mixed_scale, via_int32 });
        self.node(op, vec![value], (dtype != DType::Float32).then(|| Element::plain(dtype)))[0]
    }

    pub fn as_float(&mut self, value: ValueId) -> ValueId {
        let ty = &self.types[value];
        match (ty.dtype(), self.counterparts.get(&value)) {
            (DType::Float32, _) => value,
            (_, Some(counterpart)) if ty.is_quantized() => *counterpart,
            _ if ty.is_quantized() => self.dequantize(value, DType::Float32),
            _ => self.cast(value, DType::Float32),
        }
    }

    /// The quantized values of `value` that quantized kernels can read, if the graph has them.
    pub fn existing_quantized(&self, value: ValueId) -> Option<ValueId> {
        let is_quantized_byte = |id: &ValueId| {
            self.style.has_kernels(self.types[*id].dtype()) && self.types[*id].element.qparams().is_some()
        };
        [value].into_iter().chain(self.counterparts.get(&value).copied()).find(is_quantized_byte)
    }

    /// `value` as quantized values of `dtype` with one scale and zero point.
    pub fn as_quantized(&mut self, value: ValueId, dtype: DType) -> ValueId {
        if let Some(quantized) =
            self.existing_quantized(value).filter(|quantized| self.types[*quantized].dtype() == dtype)
        {
            return quantized;
        }
        let float = self.as_float(value);
        let element = self.quantized(&self.examples[&float].clone(), dtype, false);
        self.quantize_to(float, element)
    }
}
