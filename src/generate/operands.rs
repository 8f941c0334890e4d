//! Supplies the operands that an operator asks for.

use super::builder::Builder;
use super::config::{self, Theme};
use crate::ir::{
    Choices, DType, Data, Element, Engine, Framework, Interval, Operand, QParams, Quant, Seeded, Shape, TensorType,
    ValueId, array, points,
};

impl Builder<'_> {
    /// A new activation: quantized values of `dtype`, or if that is `None` a float, usually quantized.
    pub fn source(&mut self, shape: Shape, dtype: Option<DType>) -> ValueId {
        let framework = self.style.dialect.framework;
        let stays_float = match framework {
            Framework::Float | Framework::Torch => true,
            _ if !self.style.has_bytes() => true,
            Framework::Onnx | Framework::Aten | Framework::Tflite => self.choices.rarely(),
        };
        if dtype.is_none() && stays_float {
            return self.input(shape, Element::FLOAT);
        }
        let span = config::INPUT_SPAN * self.choices.pick(config::INPUT_STRETCH);
        let ends = [self.choices.mostly(&[-span, 0.0]), span].into_iter().cycle();
        let spread = points(&array(&shape, ends.take(shape.iter().product())));
        let stored = dtype.unwrap_or_else(|| self.choices.pick(&self.style.dtypes));
        let element = match shape.iter().product() {
            1 => Element::quantized(stored, self.qparams(Interval::new(-span, span), stored)),
            _ => self.quantized(&spread, stored, dtype.is_none()),
        };
        if dtype.is_none() && self.is_onnx() && self.choices.chance(config::INT32_INPUTS) {
            let scale = self.scale(span / config::INT32_SPAN);
            return self.input(shape, Element::quantized(DType::Int32, QParams::new(scale, 0)));
        }
        if framework != Framework::Torch
            && self.choices.chance(if self.style.is_tflite() { Choices::USUALLY } else { Choices::EVENLY })
        {
            return self.input(shape, element);
        }
        let float = if self.style.half && self.choices.evenly() { DType::Float16 } else { DType::Float32 };
        let input = self.input(shape, Element::plain(float));
        // The example must span the quantized range, as the samples will.
        let reals = element.quant.as_ref().map(|quant| super::inputs::example_on(&self.types[input], quant, stored));
        self.examples.extend(reals.map(|reals| (input, points(&reals))));
        self.quantize_to(input, element)
    }

    pub fn seeded(&mut self, ty: TensorType, low: f64, high: f64) -> ValueId {
        let seed = self.choices.seed();
        self.constant(ty, Data::Seeded(Seeded { seed, low, high }))
    }

    fn peer(&mut self, shape: Shape, x: ValueId) -> ValueId {
        if !self.types[x].is_quantized() && !self.types[x].dtype().is_float() {
            return self.plain(shape, self.types[x].dtype());
        }
        let dtype = self.types[x].is_quantized().then(|| self.types[x].dtype());
        let alike: Vec<_> = self.live.iter().rev().copied().filter(|value| self.types[*value].shape == shape).collect();
        let peer = if !alike.is_empty() && self.choices.evenly() {
            self.choices.pick(&alike)
        } else {
            self.source(shape, dtype)
        };
        match dtype {
            Some(dtype) => self.as_quantized(peer, dtype),
            None => self.as_float(peer),
        }
    }

    /// A tensor with just the type of `x`: one that the graph has, a constant or an input.
    fn alike(&mut self, shape: Shape, x: ValueId) -> ValueId {
        let ty = TensorType::new(shape, self.types[x].element.clone());
        let (live, (min, max)) = (self.live.iter().rfind(|id| self.types[**id] == ty).copied(), ty.dtype().range());
        match live.filter(|_| self.choices.sometimes()) {
            Some(live) => live,
            None if self.choices.rarely() => self.seeded(ty, min, max),
            None => self.input(ty.shape, ty.element),
        }
    }

    /// A constant with reals from `low` to `high`.
    fn reals(&mut self, shape: Shape, (low, high): (f64, f64), x: ValueId) -> ValueId {
        let dtype = self.types[x].dtype();
        if !self.style.is_tflite() || dtype.is_float() {
            return self.seeded(TensorType::new(shape, Element::FLOAT), low, high);
        }
        let qparams = self.qparams(Interval::new(low.min(0.0), high), dtype);
        let [low, high] = [low, high].map(|real| dtype.nearest(qparams.position(real)));
        self.seeded(TensorType::new(shape, Element::quantized(dtype, qparams)), low, high)
    }

    /// The type and greatest magnitude of the quantized values of a weight that multiplies `x`.
    fn weight_type(&mut self, x: ValueId) -> (DType, f64) {
        let (dialect, x) = (self.style.dialect, self.types[x].dtype());
        // ONNX Runtime has no kernel for signed inputs with unsigned weights.
        let is_unsigned = self.is_onnx() && x != DType::Int8 && self.choices.sometimes();
        let dtype =
            if is_unsigned || (self.style.is_tflite() && x == DType::Uint8) { DType::Uint8 } else { DType::Int8 };
        let adds_pairs = self.is_onnx() || (dialect.engine == Engine::Fbgemm && !self.style.is_tflite());
        let may_saturate = dtype == DType::Int8 && x.is_byte() && adds_pairs;
        let magnitude = self.choices.pick(config::WEIGHT_MAGNITUDES);
        (dtype, if may_saturate { magnitude.min(config::UNSATURATING_WEIGHT) } else { magnitude })
    }

    fn quantized_weight(&mut self, shape: Shape, axis: Option<usize>, x: ValueId) -> ValueId {
        let (dtype, magnitude) = self.weight_type(x);
        // TFLite's signed weights are symmetric, and its unsigned ones have one scale.
        let [is_symmetric, is_per_tensor] =
            [DType::Int8, DType::Uint8].map(|own| self.style.is_tflite() && dtype == own);
        let axis =
            axis.filter(|axis| self.style.per_axis && !is_per_tensor && shape[*axis] > 1 && self.choices.usually());
        let centre = if dtype == DType::Uint8 { 128 } else { 0 };
        let is_offset = axis.is_none() && !is_symmetric && self.choices.sometimes();
        let zero_point = centre + if is_offset { self.choices.pick(&[3, -2, 11]) } else { 0 };
        let params = (0..axis.map_or(1, |axis| shape[axis])).map(|_| {
            let wanted = self.choices.pick(config::HEADROOM) / magnitude;
            QParams::new(self.scale(wanted), zero_point)
        });
        let element = Element { dtype, quant: Some(Quant { params: params.collect(), axis, block: None }) };
        if self.style.is_tflite() && self.types[x].is_quantized() && self.choices.chance(config::COMPUTED_WEIGHTS) {
            return self.input(shape, element);
        }
        let centre = f64::from(centre);
        self.seeded(TensorType::new(shape, element), centre - magnitude - f64::from(!is_symmetric), centre + magnitude)
    }

    /// A dequantized matrix of low-bit values, with a scale for each group of neighbours in a row.
    fn grouped_weight(&mut self, rows: usize, depth: usize) -> ValueId {
        let groups: Vec<usize> = (1..=depth).rev().filter(|group| depth.is_multiple_of(*group)).collect();
        let (group, dtype) = (
            groups[self.choices.between(0, groups.len().min(3) - 1)],
            self.choices.mostly(&[DType::Int4, DType::Int8]),
        );
        // A few scales in turn tell the groups apart, and leave choices for the rest of the graph.
        let few: Vec<_> = (0..5).map(|_| self.qparams(Interval::new(-1.0, 1.0), dtype)).collect();
        let params = few.into_iter().cycle().take(rows * depth / group).collect();
        let element = Element { dtype, quant: Some(Quant { params, axis: Some(1), block: Some(group) }) };
        let quantized = self.seeded(TensorType::new(vec![rows, depth], element), dtype.range().0, dtype.range().1);
        self.dequantize(quantized, DType::Float32)
    }

    fn weight(&mut self, shape: Shape, axis: Option<usize>, x: ValueId) -> ValueId {
        if self.types[x].is_quantized() {
            return self.quantized_weight(shape, axis, x);
        }
        let is_seldom_quantized = self.style.is_tflite() && self.choices.rarely();
        if !is_seldom_quantized && (!self.style.is_qdq() || !self.style.has_bytes() || self.choices.rarely()) {
            return self.seeded(TensorType::new(shape, Element::FLOAT), -0.7, 0.7);
        }
        if let (&[rows, depth], Theme::WeightOnly, true) = (&shape[..], self.theme, axis == Some(0))
            && self.choices.evenly()
        {
            return self.grouped_weight(rows, depth);
        }
        if let Some(weight) = self.unusual_weight(&shape) {
            return weight;
        }
        let quantized = self.quantized_weight(shape, axis, x);
        self.dequantize(quantized, DType::Float32)
    }

    /// The quantized values that `value` is or was dequantized from.
    fn quant_behind(&self, value: ValueId) -> Option<&Quant> {
        let dequantized = self.graph.producer(value).map(|position| &self.graph.nodes[position]);
        let quantized = dequantized.filter(|node| node.op.is_boundary()).map(|node| node.inputs[0]);
        self.types[value].quant().or_else(|| self.types[quantized?].quant()).filter(|quant| quant.block.is_none())
    }

    fn bias(&mut self, size: usize, x: ValueId, weight: ValueId) -> ValueId {
        let (input, weight) = (self.quant_behind(x).map(Quant::coarsest), self.quant_behind(weight).cloned());
        let is_quantized = self.types[x].is_quantized();
        if let (true, Some(input), Some(weight)) = (self.style.dialect.is_exported, input, &weight) {
            // PyTorch's exporter truncates a bias to units of the two scales. These lose nothing by that.
            let units = weight.params.iter().cycle().take(size).map(|qparams| input * qparams.scale.get());
            let values = units.map(|unit| {
                unit * ((self.choices.real(0.0, 1.0) / unit).round() + 0.25) * self.choices.pick(&[1.0, -1.0])
            });
            let data = Data::Values(values.map(|value| DType::Float32.nearest(value)).collect());
            return self.constant(TensorType::new(vec![size], Element::FLOAT), data);
        }
        let in_integers = if is_quantized {
            self.is_onnx() || self.style.is_tflite()
        } else {
            self.is_onnx() && self.choices.usually()
        };
        let Some((input, weight)) = input.zip(weight).filter(|_| in_integers) else {
            return self.seeded(TensorType::new(vec![size], Element::FLOAT), -1.0, 1.0);
        };
        let magnitude = (1.0 / (input * weight.coarsest())).clamp(3.0, config::INT32_SPAN).round();
        let per_axis = weight.axis.is_some() && weight.params.len() == size;
        let params = weight.params.iter().map(|qparams| QParams::new(input * qparams.scale.get(), 0));
        let quant = Quant {
            params: params.take(if per_axis { size } else { 1 }).collect(),
            axis: per_axis.then_some(0),
            block: None,
        };
        let element = Element { dtype: DType::Int32, quant: (!is_quantized).then_some(quant) };
        let quantized = self.seeded(TensorType::new(vec![size], element), -magnitude, magnitude);
        if is_quantized { quantized } else { self.dequantize(quantized, DType::Float32) }
    }

    /// Makes the operand that follows `before`.
    pub fn operand(&mut self, wanted: Operand, before: &[ValueId]) -> ValueId {
        let x = before[0];
        match wanted {
            Operand::Peer(shape) => self.peer(shape, x),
            Operand::Weight { shape, axis } => self.weight(shape, axis, x),
            Operand::QuantizedWeight(shape) => self.quantized_weight(shape, Some(0), x),
            Operand::Bias(size) => self.bias(size, x, before[1]),
            Operand::Constant { shape, low, high } => self.reals(shape, (low, high), x),
            Operand::Alike(shape) => self.alike(shape, x),
            Operand::Bytes(shape) => {
                let (dtype, magnitude) = self.weight_type(x);
                let low = if dtype == DType::Uint8 { 0.0 } else { -magnitude };
                self.seeded(TensorType::new(shape, Element::plain(dtype)), low, low + 2.0 * magnitude)
            }
            Operand::UnsignedBytes(shape) => {
                self.seeded(TensorType::new(shape, Element::plain(DType::Uint8)), 0.0, 255.0)
            }
            Operand::Integers { shape, dtype, low, high } => {
                self.seeded(TensorType::new(shape, Element::plain(dtype)), low, high)
            }
            Operand::Plain(shape, dtype) => self.plain(shape, dtype),
            Operand::Mask(shape) => self.plain(shape, DType::Bool),
            Operand::ZeroPoint { of, shape } => {
                let dtype = self.types[before[of]].dtype();
                let (min, max) = dtype.range();
                let values = (0..shape.iter().product()).map(|_: usize| dtype.nearest(self.choices.real(min, max)));
                let data = Data::Values(values.collect());
                self.constant(TensorType::new(shape, Element::plain(dtype)), data)
            }
        }
    }
}
