//! The linear layer of quantized language models: low-bit weights packed in words, with a scale for each group.
//!
//! No importer makes its kernel, so `python/prelude/packed_linear.py` writes that, for Relax alone.

use super::matmul::{depth, multiply, product_shape};
use super::prelude::*;

const WORD_BITS: usize = 32;
const BITS: [usize; 3] = [4, 3, 8];

attributes!(
    /// `x · weightᵀ`, of `x`, the words and the scales. Along the summed axis, a word holds `32 / bits` fields from its
    /// lowest bits up, and a field `q` means `(q - (2^(bits - 1) - 1)) · scale`. Words and scales may be to spare.
    PackedLinear {
        bits: usize = 4,
        /// How many neighbours share a scale.
        group: usize = 32,
        /// The summed axis of the words and the scales is the first: [K, N], not [N, K].
        transposed: bool = false,
        /// The weight is unpacked by a kernel of its own.
        apart: bool = false,
    }
);

impl PackedLinear {
    /// A layer with these sizes, and the shapes of its words and its scales.
    pub fn draw_sized(choices: &mut Choices, depth: usize, outputs: usize) -> (Self, [Shape; 2]) {
        let bits = choices.mostly(&BITS);
        let group = WORD_BITS / bits * choices.mostly(&[4, 1, 2, 8]);
        let layer = Self { bits, group, transposed: choices.evenly(), apart: choices.sometimes() };
        let shapes = layer.lengths(depth).map(|length| layer.turned([outputs, length]).to_vec());
        (layer, shapes)
    }

    /// How many words and scales an output needs.
    fn lengths(&self, depth: usize) -> [usize; 2] {
        [depth.div_ceil(WORD_BITS / self.bits), depth.div_ceil(self.group)]
    }

    fn turned(&self, [output, summed]: [usize; 2]) -> [usize; 2] {
        if self.transposed { [summed, output] } else { [output, summed] }
    }
}

impl Operator for PackedLinear {
    fn fits(site: &Site) -> bool {
        site.is_onnx() && site.x.dtype().is_float() && site.rank() >= 1
    }

    fn draw(choices: &mut Choices, site: &Site) -> (Self, Vec<Operand>) {
        let outputs = choices.pick(&[2, 3, 1, 4, 8]);
        let (layer, [words, scales]) = Self::draw_sized(choices, depth(site.shape()), outputs);
        let (low, high) = DType::Int32.range();
        let words = Operand::Integers { shape: words, dtype: DType::Int32, low, high };
        (layer, vec![words, Operand::Constant { shape: scales, low: 0.02, high: 0.2 }])
    }

    fn shapes(&self, operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
        let [x, words, scales] = exactly(operands)?;
        require!(BITS.contains(&self.bits) && self.group > 0, "it takes 3, 4 or 8 bits, in groups of at least 1");
        require!(words.element == Element::plain(DType::Int32), "its words are int32");
        require!(scales.element == x.element, "its scales are {}", x.element);
        require!(words.rank() == 2 && scales.rank() == 2, "its words and its scales are matrices");
        let [[outputs, stored], [scaled, groups]] = [words, scales].map(|ty| self.turned([ty.shape[0], ty.shape[1]]));
        let [least_stored, least_groups] = self.lengths(depth(&x.shape));
        require!(outputs == scaled, "it has words for {outputs} outputs, and scales for {scaled}");
        require!(stored >= least_stored, "each output needs {least_stored} words");
        require!(groups >= least_groups, "each output needs {least_groups} scales");
        Ok(vec![product_shape(&x.shape, &[depth(&x.shape), outputs])?])
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        let (terms, per_word) = (depth(operands[0].shape()), WORD_BITS / self.bits);
        let (mask, middle) = ((1u32 << self.bits) - 1, f64::from((1u32 << (self.bits - 1)) - 1));
        let weight = ndarray::Array2::from_shape_fn((terms, depth(eval.shape())), |(k, n)| {
            let word = operands[1][self.turned([n, k / per_word])];
            let field = match word.is_point() {
                true => Interval::point(((word.lo as i32 as u32 >> (k % per_word * self.bits)) & mask).into()),
                false => Interval::new(0.0, mask.into()),
            };
            let weight = (field - Interval::point(middle)) * operands[2][self.turned([n, k / self.group])];
            weight.blur(eval.roundoff()).widen(eval.precision().underflow())
        });
        let mut sums = multiply(operands[0], &weight.into_dyn(), sum_error(eval, terms));
        allow_underflow(eval, &mut sums, terms);
        vec![sums]
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        let Self { bits, group, transposed, apart } = *self;
        let (depth, to) = (depth(node.site.shape()), onnx::type_number(node.site.x.dtype()));
        let layout = format!("bits={bits}, group={group}, transposed={}", u8::from(transposed));
        let more = format!("apart={}, depth={depth}, to={to}", u8::from(apart));
        node.script.nodes.push(format!("packed_linear({:?}, {:?}, {layout}, {more})", node.inputs, node.outputs));
        Ok(())
    }
}

#[test]
fn fields_are_read_from_the_lowest_bits_up_in_both_layouts() {
    // The fields are 1, 2, six of 7, and in the second word 15. The last has a scale of its own.
    let (x, words, scales) =
        ([1.0, 10.0, 0.0, 0.0, 0.0, 0.0, 0.0, 1.0, 100.0], [f64::from(0x7777_7721), -1.0], [0.5, 2.0]);
    for (transposed, shape) in [(false, [1, 2]), (true, [2, 1])] {
        let layer = PackedLinear { group: 8, transposed, ..PackedLinear::default() };
        let operands =
            [array(&[9], x), array(&shape, words), array(&shape, scales)].map(|tensor| crate::ir::points(&tensor));
        let ty = &TensorType::new(vec![1], Element::FLOAT);
        let eval = Evaluation { rules: &Rules::SPECIFIED, operands: &[ty], results: &[ty] };
        let sum = layer.evaluate(&eval, &operands.each_ref())[0][[0]];
        assert!(sum.excess(-3.0 - 25.0 + 1600.0) <= 0.0 && sum.width() < 0.01, "{sum}");
    }
}
