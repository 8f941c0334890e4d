//! Graphs for a GPU: one operator that dlight has a rule for, between those that TVM fuses with it.
//!
//! A schedule cuts each axis into tiles, so what breaks it is a size: 1, an odd one, or one beside a tile's.

use serde_json::json;

use super::builder::Builder;
use super::config::{self, MOST_IN_ROWS, ROWS, SUMS};
use crate::ir::{DType, Element, Op, PackedLinear, Shape, TensorType, ValueId};
use crate::target::Kernel;

/// The percentage of graphs for a GPU that are built around one kernel.
pub const WITH_KERNEL: u8 = 80;
const SMALL: &[usize] = &[1, 2, 3, 1, 4, 5, 7, 8];
const BESIDE_TILES: &[usize] = &[16, 17, 15, 32, 33, 31, 64, 65, 63, 128];
/// The summed axis of a packed weight mostly holds whole words and groups.
const PACKED_DEPTHS: &[usize] = &[32, 64, 8, 128, 40, 16, 24, 256];
const MOST_PRODUCTS: usize = 20_000;

const ON_IMAGES: &[&str] =
    &["conv2d", "conv2d", "conv_transpose2d", "avg_pool2d", "max_pool2d", "global_avg_pool2d", "resize", "pad"];
const FUSED: &[&str] = &["add", "add", "add", "mul", "sub", "relu", "silu", "gelu", "transpose", "reshape"];
const BEFORE: [Option<&str>; 4] = [None, None, Some("add"), Some("mul")];
const FUSED_COUNTS: &[usize] = &[0, 1, 1, 1, 2];

impl Builder<'_> {
    /// Sizes that break schedules, whose product is at most `most`.
    pub fn awkward_shape(&mut self, rank: usize, most: usize) -> Shape {
        let size = |_| if self.choices.evenly() { self.choices.pick(BESIDE_TILES) } else { self.choices.pick(SMALL) };
        let mut shape: Shape = (0..rank).map(size).collect();
        let first = self.choices.between(0, rank.saturating_sub(1));
        for axis in (0..rank).cycle().skip(first).take(2 * rank) {
            if shape.iter().product::<usize>() > most {
                shape[axis] = if shape[axis] > 8 { self.choices.pick(SMALL) } else { 1 };
            }
        }
        shape
    }

    /// A float input, or as often a dequantized one.
    fn kernel_input(&mut self, shape: Shape) -> ValueId {
        if self.choices.evenly() { self.activation(shape) } else { self.input(shape, Element::FLOAT) }
    }

    /// Up to `count` operators that fuse with their neighbours. An operand of one may be the kernel's `input`.
    fn fused(&mut self, mut x: ValueId, count: usize, input: Option<ValueId>) -> ValueId {
        for _ in 0..count {
            let name = self.choices.pick(FUSED);
            let input = input.filter(|input| {
                crate::ir::broadcast(&self.shape_of(x), &self.shape_of(*input)) == Some(self.shape_of(*input))
            });
            x = match (name, input) {
                _ if self.allowed(name).is_none() || self.types[x].element != Element::FLOAT => x,
                ("add" | "mul" | "sub", Some(input)) if self.choices.evenly() => {
                    self.named(name, json!({}), &[input, x])
                }
                ("add" | "mul" | "sub", _) => self.combined(name, x),
                _ => self.try_apply(name, x).unwrap_or(x),
            };
        }
        x
    }

    /// The shape of a product's left operand, and how many columns its right one has.
    fn product_sizes(&mut self) -> (Shape, usize) {
        let [rows, depth, columns] = self.awkward_shape(3, MOST_PRODUCTS)[..] else { unreachable!("it has rank 3") };
        let batch = if rows * depth * columns < MOST_PRODUCTS / 3 { self.choices.pick(&[1, 2, 3]) } else { 1 };
        // A model that decodes has one row.
        let shapes = [vec![rows, depth], vec![1, depth], vec![batch, rows, depth], vec![batch, 1, depth], vec![depth]];
        (self.choices.pick(&shapes), columns)
    }

    fn product_kernel(&mut self) -> Option<[ValueId; 2]> {
        self.allowed("matmul")?;
        let (shape, columns) = self.product_sizes();
        let (x, depth) = (self.kernel_input(shape.clone()), *shape.last()?);
        let right = match self.choices.between(0, 4) {
            0 | 1 if self.allowed("transpose").is_some() => {
                let weight = self.partner(vec![columns, depth], x);
                self.named("transpose", json!({"permutation": [1, 0]}), &[weight])
            }
            2 => self.partner([&shape[..shape.len().saturating_sub(2)], &[depth, columns]].concat(), x),
            3 if shape.len() > 1 => {
                let vector = self.choices.mostly(&[vec![depth], vec![depth, 1]]);
                self.partner(vector, x)
            }
            _ => self.partner(vec![depth, columns], x),
        };
        Some([x, self.named("matmul", json!({}), &[x, right])])
    }

    fn packed_kernel(&mut self) -> Option<[ValueId; 2]> {
        self.allowed("packed_linear")?;
        let depth =
            if self.choices.rarely() { self.choices.pick(BESIDE_TILES) } else { self.choices.pick(PACKED_DEPTHS) };
        let rows = self.choices.pick(&[1, 1, 2, 3, 5]);
        let outputs = self.awkward_shape(1, MOST_PRODUCTS / depth / rows)[0];
        let shape = self.choices.pick(&[vec![rows, depth], vec![rows, 1, depth], vec![1, rows, depth]]);
        let x = self.input(shape, Element::FLOAT);
        // Such a model keeps its activations in floats.
        self.style.requantizing = 0;
        let is_half = self.style.half_layers && self.allowed("cast").is_some();
        let float = if is_half { DType::Float16 } else { DType::Float32 };
        let left = if is_half { self.cast(x, float) } else { x };
        let (layer, [words, scales]) = PackedLinear::draw_sized(&mut self.choices, depth, outputs);
        let (low, high) = DType::Int32.range();
        let words = self.seeded(TensorType::new(words, Element::plain(DType::Int32)), low, high);
        let scales = self.seeded(TensorType::new(scales, Element::plain(float)), 0.002, 0.03125);
        let result = self.node(Op::PackedLinear(layer), vec![left, words, scales], None)[0];
        Some([x, self.as_float(result)])
    }

    /// One of these operators on an input of one of these ranks, perhaps after a fused one.
    fn kernel_of(&mut self, names: &[&str], ranks: &[usize], most: usize) -> Option<[ValueId; 2]> {
        let (name, rank) = (self.choices.pick(names), self.choices.pick(ranks));
        self.allowed(name)?;
        let (shape, before) = (self.awkward_shape(rank, most), self.choices.pick(&BEFORE));
        let x = self.kernel_input(shape.clone());
        let operand = match before.filter(|name| self.allowed(name).is_some()) {
            // With a vector on one of its axes, a sum looks like a product to dlight.
            Some(name) if rank > 1 => {
                let axis = self.choices.between(0, rank - 1);
                let vector = [&[shape[axis]], &vec![1; rank - 1 - axis][..]].concat();
                let vector = self.partner(vector, x);
                self.named(name, json!({}), &[x, vector])
            }
            _ => {
                let count = self.choices.between(0, 1);
                self.fused(x, count, None)
            }
        };
        Some([x, self.try_apply(name, operand)?])
    }

    /// Adds a kernel with its epilogue, for one of dlight's rules or, as `None`, for any.
    pub fn add_kernel(&mut self, rule: Option<Kernel>) -> Option<()> {
        use Kernel::*;
        let after = self.choices.pick(FUSED_COUNTS);
        let any =
            self.choices.pick(&[Product, Product, Product, Packed, Reduction, Reduction, Reduction, Reduction, Image]);
        let [x, result] = match rule.unwrap_or(any) {
            Product => self.product_kernel(),
            Packed if self.choices.rarely() => self.product_kernel(),
            Packed => self.packed_kernel().or_else(|| self.product_kernel()),
            Reduction if self.choices.sometimes() => self.kernel_of(ROWS, &[2, 2, 3, 1, 4], MOST_IN_ROWS),
            Reduction => self.kernel_of(SUMS, &[2, 3, 3, 1, 4], config::MAX_GPU_ELEMENTS),
            Image => self.kernel_of(ON_IMAGES, &[4], config::MAX_ELEMENTS),
            Transpose => self.kernel_of(&["transpose"], &[2, 2, 2, 3], config::MAX_GPU_ELEMENTS),
            Norm => self.kernel_of(&["rms_norm"], &[2, 3], MOST_IN_ROWS),
        }?;
        let result = self.fused(result, after, Some(x));
        self.live.push(result);
        Some(())
    }
}
