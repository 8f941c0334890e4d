//! Adds operators to a graph, one at a time, and chooses its outputs.

use itertools::Itertools;

use super::builder::Builder;
use super::{Constraints, config, inputs, scales};
use crate::case::Case;
use crate::ir::tflite::{self, Fused, Output};
use crate::ir::{
    DType, Dequantize, Dialect, Element, Engine, Flow, Framework, Node, Op, OpKind, Operand, QParams, Shape, Site,
    TensorType, ValueId, ops,
};
use crate::target::{Key, Options, Pass, Phase};

/// The form in which an operator reads its first operand: quantized values of this type, or else a float.
type Form = Option<DType>;

/// Whether the framework has a sound kernel for these quantized values, without which nothing confirms a finding.
fn has_reference(kind: &OpKind, shape: &[usize], dtype: DType, dialect: Dialect) -> bool {
    match (dialect.framework, kind.name) {
        (Framework::Onnx, "conv_integer") => dtype == DType::Uint8,
        (Framework::Onnx, "matmul") => dialect.opset != 21,
        (Framework::Onnx, "softmax") => shape.iter().any(|size| *size > 1),
        // qnnpack takes a scalar for an empty tensor.
        (Framework::Torch, _) if shape.is_empty() => dialect.engine != Engine::Qnnpack,
        // PyTorch mistakes the layout of an image of one pixel when it enlarges it.
        (Framework::Torch, "resize" | "adaptive_avg_pool2d") => !shape.ends_with(&[1, 1]),
        (Framework::Tflite, name) => tflite::builtin(name).is_some_and(|builtin| !builtin.unsound.contains(&dtype)),
        _ => true,
    }
}

impl Builder<'_> {
    fn fits(&self, kind: &OpKind, shape: &[usize], form: Form) -> bool {
        let element = form.map_or(Element::FLOAT, |dtype| Element::quantized(dtype, QParams::new(1.0, 0)));
        let exists = form.is_none() || self.style.dialect.framework != Framework::Float;
        exists
            && form
                .is_none_or(|dtype| self.style.unsound_kernels || has_reference(kind, shape, dtype, self.style.dialect))
            && kind.fits(&Site { dialect: self.style.dialect, x: &TensorType::new(shape.to_vec(), element) })
    }

    /// The form in which `kind` fits, if any. Most operators take the second only if `takes_either`.
    pub fn form_for(&self, kind: &OpKind, shape: &[usize], forms: [Form; 2], takes_either: bool) -> Option<Form> {
        let count =
            if takes_either || self.style.is_tflite() || config::QUANTIZING.contains(&kind.name) { 2 } else { 1 };
        forms.into_iter().take(count).find(|form| self.fits(kind, shape, *form))
    }

    /// Both forms, the preferred one first.
    pub fn forms(&mut self, value: Option<ValueId>) -> [Form; 2] {
        let bytes = self.style.dtypes.iter().copied().filter(|dtype| self.style.has_kernels(*dtype)).collect_vec();
        let existing =
            value.and_then(|value| self.existing_quantized(value)).map(|quantized| self.types[quantized].dtype());
        let quantized = Some(existing.unwrap_or_else(|| self.choices.pick(&bytes)));
        if self.choices.chance(self.style.quantized) { [quantized, None] } else { [None, quantized] }
    }

    pub fn in_form(&mut self, value: ValueId, form: Form) -> ValueId {
        match form {
            Some(dtype) => self.as_quantized(value, dtype),
            None => self.as_float(value),
        }
    }

    pub fn shape(&mut self, rank: usize) -> Shape {
        if self.style.is_on_gpu {
            return self.awkward_shape(rank, config::MOST_IN_ROWS);
        }
        let sizes = |axis| match (rank, axis) {
            (1, _) | (2, 1) => config::WIDE_SIZES,
            (2, _) | (3.., 1) | (5, 2 | 3) => config::CHANNELS,
            (_, 0) => config::BATCHES,
            _ => config::SIZES,
        };
        let mut shape: Shape = (0..rank).map(|axis| self.choices.pick(sizes(axis))).collect();
        if self.style.is_tflite() && rank > 2 {
            shape[1..].rotate_left(1);
        }
        shape
    }

    /// Picks an operator, then makes an input that it fits.
    fn start(&mut self, takes_either: bool) -> Option<(&'static OpKind, ValueId, Form)> {
        let forms = self.forms(None);
        let shapes = config::RANKS.iter().unique().map(|rank| self.shape(*rank)).collect_vec();
        let shapes =
            config::RANKS.iter().filter_map(|rank| shapes.iter().find(|shape| shape.len() == *rank)).collect_vec();
        let form_of = |kind, shape: &Shape| self.form_for(kind, shape, forms, takes_either);
        let places =
            |kind| shapes.iter().filter_map(|shape| Some(((*shape).clone(), form_of(kind, shape)?))).collect_vec();
        let mut alternatives = self
            .style
            .kinds
            .iter()
            .map(|kind| (*kind, places(kind)))
            .filter(|(_, places)| !places.is_empty())
            .collect_vec();
        let is_opener = |kind: &OpKind| self.style.openers.contains(&kind.name);
        if alternatives.iter().any(|(kind, _)| is_opener(kind)) {
            alternatives.retain(|(kind, _)| is_opener(kind));
        }
        let (kind, places) = alternatives.get(self.choices.between(0, alternatives.len().checked_sub(1)?))?;
        let (shape, form) = self.choices.pick(places);
        let source = self.source(shape, form);
        self.live.push(source);
        Some((kind, source, form))
    }

    /// Picks a live tensor, usually the newest, then an operator that fits it.
    fn extend(&mut self, takes_either: bool) -> Option<(&'static OpKind, ValueId, Form)> {
        let newest = self.live.len().checked_sub(1)?;
        let value = self.live[if self.choices.sometimes() { self.choices.between(0, newest) } else { newest }];
        let (forms, shape) = (self.forms(Some(value)), self.types[value].shape.clone());
        let form_of = |kind: &&'static OpKind| Some((*kind, self.form_for(kind, &shape, forms, takes_either)?));
        let alternatives = self.style.kinds.iter().filter_map(form_of).collect_vec();
        let (kind, form) = *alternatives.get(self.choices.between(0, alternatives.len().checked_sub(1)?))?;
        Some((kind, value, form))
    }

    /// The element type that a new node declares, if any.
    pub fn declared(&mut self, op: &Op, inputs: &[ValueId]) -> Option<Element> {
        let x = self.types[inputs[0]].element.clone();
        if let Op::Cast(_) = op {
            let dtypes = if x.dtype.is_float() { config::CASTS_OF_FLOATS } else { config::CASTS_OF_INTEGERS };
            let dtypes = dtypes.iter().filter(|dtype| **dtype != DType::Float16 || self.style.has_float16());
            return Some(Element::plain(*self.choices.pick(&dtypes.collect_vec())));
        }
        let (mut op, bytes) = (op.clone(), self.style.dtypes.iter().copied().filter(|dtype| dtype.is_byte()));
        let dtypes = match &mut op {
            Op::Tflite(kernel) => {
                // A converter fits the scale to the fused activation, whose bounds then only repeat those of the
                // quantized values.
                kernel.form.fused = self.choices.pick(&[kernel.form.fused, Fused::None]);
                match (kernel.builtin().output(&x), x.dtype) {
                    (Output::Own, dtype) => vec![dtype],
                    (Output::AnyType, DType::Int8) => vec![DType::Int8, DType::Uint8, DType::Int16],
                    (Output::AnyType, dtype) => vec![dtype, DType::Int8],
                    _ => return None,
                }
            }
            op if x.quant.is_none() || !op.has_own_qparams(self.style.dialect.framework) => return None,
            Op::Requantize(_) => bytes.collect(),
            _ => vec![x.dtype],
        };
        if self.choices.rarely() {
            return Some(x);
        }
        let dtype = self.choices.pick(&dtypes);
        if let Op::Softmax(_) = op {
            // Both frameworks' kernels are written for these qparams alone.
            return Some(Element::quantized(dtype, QParams::new(1.0 / 256.0, dtype.range().0 as i32)));
        }
        let reals = self.preview(&Node::new(op, inputs.to_vec(), vec![], Some(x.clone()))).remove(0).1.unrounded;
        let range = scales::range(reals.iter().flatten());
        // The kernels refuse an output scale that is far finer than the input's.
        Some(if range.width() < config::NARROWEST_STEPS * x.step() {
            x
        } else {
            Element::quantized(dtype, self.qparams(range, dtype))
        })
    }

    pub fn apply(&mut self, kind: &OpKind, x: ValueId) -> Vec<ValueId> {
        self.apply_with(kind, x, |operand| operand)
    }

    /// As `apply`, with a constant for each operand that would be another activation.
    pub fn apply_to_constants(&mut self, kind: &OpKind, x: ValueId) -> ValueId {
        let dtype = self.types[x].dtype();
        self.apply_with(kind, x, |operand| match operand {
            Operand::Peer(shape) if dtype.is_float() => Operand::Constant { shape, low: 0.5, high: 2.0 },
            Operand::Peer(shape) => Operand::Integers { shape, dtype, low: 1.0, high: 3.0 },
            Operand::Mask(shape) => Operand::Integers { shape, dtype: DType::Bool, low: 0.0, high: 1.0 },
            other => other,
        })[0]
    }

    fn apply_with(&mut self, kind: &OpKind, x: ValueId, adapt: impl Fn(Operand) -> Operand) -> Vec<ValueId> {
        let ty = self.types[x].clone();
        let (op, wanted) = kind.draw(&mut self.choices, &Site { dialect: self.style.dialect, x: &ty });
        let mut inputs = vec![x];
        for operand in wanted {
            inputs.push(self.operand(adapt(operand), &inputs));
        }
        self.keep_within_domain(&op, &mut inputs);
        let element = self.declared(&op, &inputs);
        self.node(op, inputs, element)
    }

    /// Takes dynamically quantized values back to floats, directly or through a product.
    fn after_dynamic_quantize(&mut self, [quantized, scale, zero_point]: [ValueId; 3]) -> ValueId {
        let depth = self.types[quantized].shape.last().copied();
        let Some(depth) = depth.filter(|_| self.style.dynamic_products && self.choices.evenly()) else {
            return self.node(Op::Dequantize(Dequantize::default()), vec![quantized, scale, zero_point], None)[0];
        };
        let plain = |name| (ops::kind(name).expect("a registered operator").plain)();
        let columns = self.choices.pick(config::CHANNELS);
        let weight = self.operand(Operand::Bytes(vec![depth, columns]), &[quantized]);
        let mut inputs = vec![quantized, weight, zero_point];
        if self.choices.usually() {
            inputs.push(self.operand(Operand::ZeroPoint { of: 1, shape: vec![] }, &inputs));
        }
        let sums = self.node(plain("matmul_integer"), inputs, None)[0];
        let sums = self.cast(sums, DType::Float32);
        self.node(plain("mul"), vec![sums, scale], None)[0]
    }

    pub fn add_operator(&mut self) {
        if self.add_to_theme() {
            return;
        }
        let takes_either = self.choices.rarely();
        let place = self.extend(takes_either).or_else(|| self.start(takes_either)).or_else(|| self.start(true));
        let Some((kind, value, form)) = place else { return };
        let x = self.in_form(value, form);
        let mut results = self.apply(kind, x);
        if let ("dynamic_quantize", Ok(dynamic)) = (kind.name, results[..].try_into()) {
            results = vec![self.after_dynamic_quantize(dynamic)];
        }
        self.offer(results);
    }

    /// A result, often quantized at once.
    pub fn settled(&mut self, result: ValueId) -> ValueId {
        let is_due = self.types[result].element == Element::FLOAT && self.choices.chance(self.style.requantizing);
        if is_due { self.quantize(result) } else { result }
    }

    /// Lets later operators read these results, which are often quantized first.
    pub fn offer(&mut self, results: Vec<ValueId>) {
        for result in results {
            let result = self.settled(result);
            self.live.extend(self.can_read(result).then_some(result));
        }
    }

    /// Takes a result that nothing reads to the form in which the graph returns it.
    fn finish(&mut self, mut value: ValueId) -> ValueId {
        let is_operator = self.graph.producer(value).is_some_and(|at| !self.graph.nodes[at].op.is_boundary());
        if is_operator
            && self.types[value].element == Element::FLOAT
            && self.style.requantizing > 0
            && self.choices.usually()
        {
            value = self.quantize(value);
        }
        if self.types[value].is_quantized() && self.choices.sometimes() {
            let is_half = self.style.half && self.types[value].dtype() != DType::Int32 && self.choices.evenly();
            value = self.dequantize(value, if is_half { DType::Float16 } else { DType::Float32 });
        }
        value
    }

    fn choose_outputs(&mut self) {
        let activations = self.graph.activations();
        let is_unread = |node: &&Node| node.outputs.iter().all(|value| self.graph.consumers(*value).next().is_none());
        let unread = self.graph.nodes.iter().filter(is_unread).flat_map(|node| node.outputs.clone());
        let mut outputs = unread.filter(|value| activations.contains(value)).collect_vec();
        if outputs.is_empty() {
            let rank = self.choices.pick(config::RANKS);
            let shape = self.shape(rank);
            let is_quantized = matches!(self.style.dialect.framework, Framework::Torch | Framework::Tflite);
            let source = self.source(shape, is_quantized.then_some(self.style.dtypes[0]));
            let is_input = self.types[source].is_quantized() && self.graph.producer(source).is_none();
            outputs.push(if is_input { self.dequantize(source, DType::Float32) } else { source });
        }
        self.graph.outputs = outputs.into_iter().map(|value| self.finish(value)).collect();
        if self.choices.rarely() {
            let again = [
                self.graph.outputs[0],
                self.graph.inputs[0].id,
                self.live.first().copied().unwrap_or(self.graph.outputs[0]),
            ];
            self.graph.outputs.push(self.choices.pick(&again));
        }
    }

    /// Moves the first few nodes into a submodule.
    fn nest(&mut self) {
        let dialect = self.style.dialect;
        if dialect.framework == Framework::Torch && dialect.flow != Flow::Fx && self.choices.sometimes() {
            let count = self.graph.nodes.len();
            let nested = if self.choices.evenly() { self.choices.between(1, count.max(1)) } else { count };
            self.graph.nodes.iter_mut().take(nested).for_each(|node| node.nested = true);
        }
    }

    /// Usually gives a transposed convolution with its channels last the pass that moves them to the front.
    fn convert_layout(&mut self, passes: &mut Vec<Pass>) {
        let is_transposed =
            |node: &Node| matches!(&node.op, Op::Tflite(own) if matches!(own.op, Op::ConvTranspose2d(_)));
        let pass: Pass = "ConvertLayoutToNCHW".parse().expect("a declared pass");
        if self.graph.nodes.iter().any(is_transposed)
            && !passes.contains(&pass)
            && self.choices.chance(config::CONVERTED_TO_NCHW)
        {
            passes.insert(passes.partition_point(|pass| pass.phase() <= Phase::Operators), pass);
        }
    }

    pub fn grow(mut self, constraints: &Constraints, mut options: Options) -> Case {
        self.choose_theme(constraints.route.tvm(), &options);
        let count = self.choices.pick(if self.live.is_empty() { config::OPERATORS } else { config::ADDED_OPERATORS });
        let count = if self.style.is_on_gpu { count.min(config::MOST_OPERATORS_ON_GPU) } else { count };
        let least = if self.style.openers.is_empty() { 0 } else { 3 };
        self.add_operators(count.max(least), &options);
        self.choose_outputs();
        self.graph.prune();
        self.nest();
        if !constraints.fixed.has(Key::Passes) {
            self.convert_layout(&mut options.passes);
        }
        let sample = inputs::first(&self.graph);
        let mut case = Case::new(constraints.route, options, self.graph, vec![sample]);
        case.renumber();
        super::symbolic::draw(&mut self.choices, &mut case);
        case
    }
}
