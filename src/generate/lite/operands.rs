//! The tensors of a TFLite graph: its inputs, constants and grids.

use super::{Grower, config};
use crate::generate::config as common;
use crate::generate::{grids, inputs};
use crate::graph::{Node, ValueId};
use crate::interpret::points;
use crate::ops::lite::{Fused, Kernel, Output};
use crate::ops::{Dequantize, Op, Operand, Quantize};
use crate::tensor::{DType, Data, Element, Grid, Interval, Quant, Seeded, Shape, TensorType};

impl Grower<'_> {
    pub fn shape(&mut self, rank: usize) -> Shape {
        let mut shape = self.builder.shape(rank);
        if rank > 2 {
            shape[1..].rotate_left(1);
        }
        shape
    }

    fn element(&mut self, range: Interval, dtype: DType) -> Element {
        let is_symmetric = dtype == DType::Int16;
        let grid = self.builder.grid(if is_symmetric { range.hull(-range) } else { range }, dtype);
        Element::quantized(dtype, Grid { zero_point: if is_symmetric { 0 } else { grid.zero_point }, ..grid })
    }

    fn input_element(&mut self, dtype: DType) -> Element {
        let span = common::INPUT_SPAN * self.builder.dice.pick(common::INPUT_STRETCH);
        let low = self.builder.dice.mostly(&[-span, 0.0]);
        self.element(Interval::new(low, span), dtype)
    }

    fn quantize_to(&mut self, value: ValueId, element: Element) -> ValueId {
        self.builder.node(Op::Quantize(Quantize::default()), vec![value], Some(element))[0]
    }

    /// New codes: an input of the model, or a float input that is quantized.
    fn source_of(&mut self, shape: Shape, element: Element) -> ValueId {
        let Some(quant) = element.quant.as_ref().filter(|_| self.builder.dice.rarely()) else {
            return self.builder.input(shape, element);
        };
        let input = self.builder.input(shape, Element::FLOAT);
        // The example must span the grid, as the samples will.
        let reals = inputs::example_on(&self.builder.types[input], quant, element.dtype);
        self.builder.examples.insert(input, points(&reals));
        self.quantize_to(input, element)
    }

    pub fn source(&mut self, shape: Shape) -> ValueId {
        let element = self.input_element(self.codes);
        self.source_of(shape, element)
    }

    pub fn as_float(&mut self, value: ValueId) -> ValueId {
        self.builder.as_float(value)
    }

    pub fn as_codes(&mut self, value: ValueId, dtype: DType) -> ValueId {
        if self.builder.types[value].dtype() == dtype {
            return value;
        }
        let float = self.as_float(value);
        let element = self.element(grids::range(&self.builder.examples[&float]), dtype);
        self.quantize_to(float, element)
    }

    fn seeded(&mut self, ty: TensorType, low: f64, high: f64) -> ValueId {
        let seed = self.builder.dice.seed();
        self.builder.constant(ty, Data::Seeded(Seeded { seed, low, high }))
    }

    /// The type of a further operand of a kernel that reads `x`.
    fn alike(&mut self, kernel: &Kernel, x: &Element) -> Element {
        let is_kept = matches!(kernel.builtin().output(x), Output::Kept);
        if is_kept || self.builder.dice.rarely() { x.clone() } else { self.input_element(x.dtype) }
    }

    /// A constant with reals from `low` to `high`.
    fn constant(&mut self, kernel: &Kernel, shape: Shape, x: &Element, (low, high): (f64, f64)) -> ValueId {
        let is_kept = x.quant.is_none() || matches!(kernel.builtin().output(x), Output::Kept);
        let element = if is_kept { x.clone() } else { self.element(Interval::new(low.min(0.0), high), x.dtype) };
        let stored = |real| element.grid().map_or(real, |grid| x.dtype.nearest(grid.position(real)));
        let (low, high) = (stored(low), stored(high));
        self.seeded(TensorType::new(shape, element), low, high)
    }

    /// Another activation, new or live, or else a constant.
    fn peer(&mut self, kernel: &Kernel, shape: Shape, x: &Element) -> ValueId {
        let is_kept = x.quant.is_some() && matches!(kernel.builtin().output(x), Output::Kept);
        let suits = |ty: &TensorType| ty.shape == shape && (!is_kept || ty.element == *x);
        let live: Vec<_> =
            self.builder.live.iter().rev().copied().filter(|id| suits(&self.builder.types[*id])).collect();
        if self.builder.dice.rarely() {
            return self.constant(kernel, shape, x, (-common::INPUT_SPAN, common::INPUT_SPAN));
        }
        let peer = if !live.is_empty() && self.builder.dice.sometimes() {
            self.builder.dice.pick(&live)
        } else if x.quant.is_some() {
            let element = self.alike(kernel, x);
            self.source_of(shape, element)
        } else {
            self.source(shape)
        };
        if x.quant.is_some() { self.as_codes(peer, x.dtype) } else { self.as_float(peer) }
    }

    fn weight(&mut self, shape: Shape, axis: Option<usize>, x: &Element) -> ValueId {
        let is_computed = self.builder.dice.chance(config::COMPUTED_WEIGHTS);
        if x.quant.is_none() && !is_computed {
            return self.seeded(TensorType::new(shape, Element::FLOAT), -0.7, 0.7);
        }
        let dice = &mut self.builder.dice;
        let (dtype, centre) = if x.dtype == DType::Uint8 { (DType::Uint8, 128) } else { (DType::Int8, 0) };
        let zero_point = if dtype == DType::Uint8 { centre + dice.mostly(&[0, 3, -2, 11]) } else { 0 };
        let magnitude = dice.pick(common::WEIGHT_CODES);
        let axis = axis.filter(|_| dtype == DType::Int8 && dice.evenly());
        let grids = (0..axis.map_or(1, |axis| shape[axis])).map(|_| {
            let wanted = self.builder.dice.pick(common::HEADROOM) / magnitude;
            Grid::new(self.builder.scale(wanted), zero_point)
        });
        let element = Element { dtype, quant: Some(Quant { grids: grids.collect(), axis, block: None }) };
        if is_computed && x.quant.is_some() {
            return self.builder.input(shape, element);
        }
        let centre = f64::from(centre);
        let codes = self.seeded(TensorType::new(shape, element), centre - magnitude, centre + magnitude);
        if x.quant.is_some() {
            codes
        } else {
            self.builder.node(Op::Dequantize(Dequantize::default()), vec![codes], None)[0]
        }
    }

    fn bias(&mut self, size: usize, x: &Element, weight: ValueId) -> ValueId {
        if x.quant.is_none() {
            return self.seeded(TensorType::new(vec![size], Element::FLOAT), -1.0, 1.0);
        }
        let unit = x.step() * self.builder.types[weight].element.step();
        let magnitude = unit.recip().clamp(3.0, common::INT32_SPAN).round();
        self.seeded(TensorType::new(vec![size], Element::plain(DType::Int32)), -magnitude, magnitude)
    }

    /// `value`, after a maximum and a minimum if it could otherwise leave `domain`.
    pub fn confined(&mut self, mut value: ValueId, domain: Interval) -> ValueId {
        let element = self.builder.types[value].element.clone();
        let (min, max) = element.dtype.range();
        let stored = |real: f64| element.grid().map_or(real, |grid| grid.position(real));
        let whole = |round: fn(f64) -> f64, stored: f64| if element.quant.is_some() { round(stored) } else { stored };
        let (low, high) = (whole(f64::ceil, stored(domain.lo)), whole(f64::floor, stored(domain.hi)));
        for (name, bound, is_needed) in [("maximum", low, low > min), ("minimum", high, high < max.min(config::FAR))] {
            if is_needed {
                let bound = Data::Values([element.dtype.nearest(bound)].into());
                let bound = self.builder.constant(TensorType::new(vec![], element.clone()), bound);
                let kernel = Kernel::named(name, Default::default()).expect("TFLite has both");
                value = self.builder.node(kernel.into(), vec![value, bound], None)[0];
            }
        }
        value
    }

    /// Makes the operand that follows `before`.
    pub fn operand(&mut self, kernel: &Kernel, wanted: Operand, before: &[ValueId]) -> ValueId {
        let x = &self.builder.types[before[0]].element.clone();
        match wanted {
            Operand::Peer(shape) => self.peer(kernel, shape, x),
            Operand::Constant { shape, low, high } => self.constant(kernel, shape, x, (low, high)),
            Operand::Weight { shape, axis } => self.weight(shape, axis, x),
            Operand::Bias(size) => self.bias(size, x, before[1]),
            other => self.builder.operand(other, before),
        }
    }

    /// The element type that a new node declares, if any.
    pub fn declared(&mut self, kernel: &Kernel, inputs: &[ValueId]) -> Option<Element> {
        let x = self.builder.types[inputs[0]].element.clone();
        let dtype = match kernel.builtin().output(&x) {
            Output::Kept | Output::Fixed(_) | Output::Plain => return None,
            Output::Own => x.dtype,
            Output::AnyCodes => self.builder.dice.pick(match x.dtype {
                DType::Int8 => &[DType::Int8, DType::Uint8, DType::Int16],
                DType::Uint8 => &[DType::Uint8, DType::Int8],
                _ => &[DType::Int16, DType::Int8],
            }),
        };
        // A converter fits the grid to the fused activation, whose bounds then only repeat those of the codes.
        let mut measured = kernel.clone();
        if self.builder.dice.evenly() {
            measured.form.fused = Fused::None;
        }
        let node = Node::new(measured.into(), inputs.to_vec(), vec![], Some(x.clone()));
        let range = grids::range(self.builder.preview(&node).remove(0).1.unrounded.iter().flatten());
        let is_narrow = range.width() < common::NARROWEST_STEPS * x.step();
        Some(if dtype == x.dtype && (is_narrow || self.builder.dice.rarely()) { x } else { self.element(range, dtype) })
    }
}
