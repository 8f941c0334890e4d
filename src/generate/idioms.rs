//! The runs of operators that quantized transformers and low-bit weights are written in.

use itertools::Itertools;
use serde_json::{Value, json};

use super::builder::Builder;
use super::config::{self, Theme};
use crate::ir::{DType, Element, Operand, TensorType, ValueId};

/// The widths of a token's vector. They are even, so that two 4-bit values fill a byte.
const WIDTHS: &[usize] = &[4, 2, 8, 6];

/// An idiom, and the operators that it cannot do without.
type Idiom = (fn(&mut Builder) -> Option<ValueId>, &'static [&'static str]);

const OF_TRANSFORMERS: &[Idiom] = &[
    (|builder| builder.embedding(), &["gather"]),
    (|builder| builder.masked_attention(), &["matmul", "div", "where", "softmax"]),
    (|builder| builder.spelled_norm(), &["pow", "mean", "add_scalar", "sqrt", "rsqrt", "div", "mul"]),
    (|builder| builder.per_token_quantization(), &["abs", "reduce_max", "maximum", "div", "round", "clip", "cast"]),
    (|builder| builder.folded_constants(), &["cast", "mul"]),
];

const OF_INTEGERS: &[Idiom] = &[
    (|builder| builder.unpacked_weight(), &["div", "remainder", "concat", "cast", "sub", "mul", "matmul"]),
    (|builder| builder.folded_constants(), &["cast", "mul"]),
];

impl Builder<'_> {
    /// A float with a vector for each token: the newest tensor, or a new one.
    fn tokens(&mut self) -> ValueId {
        let newest = self.live.last().copied().filter(|value| self.types[*value].rank() > 1);
        let x = newest.unwrap_or_else(|| {
            let mut shape =
                vec![self.choices.pick(config::BATCHES), self.choices.pick(config::SIZES), self.choices.pick(WIDTHS)];
            shape.drain(..self.choices.between(0, 1));
            self.source(shape, None)
        });
        self.as_float(x)
    }

    /// Rows of a table, which is dequantized before the lookup or after it.
    fn embedding(&mut self) -> Option<ValueId> {
        let shape = vec![self.choices.pick(config::SIZES), self.choices.pick(WIDTHS)];
        let x = self.input(vec![], Element::FLOAT);
        let mut table = self.operand(Operand::Weight { shape, axis: Some(0) }, &[x]);
        if self.choices.evenly() {
            table = self.existing_quantized(table).unwrap_or(table);
        }
        let size = self.shape_of(table)[0];
        let is_negative = self.is_onnx() && self.style.dialect.opset >= 11 && self.choices.sometimes();
        let lookup = if self.is_onnx() { "index" } else { self.choices.mostly(&["embedding", "index"]) };
        let op = serde_json::from_value(json!({"gather": {"size": size, "negative": is_negative, "lookup": lookup}}))
            .ok()?;
        let shape = vec![self.choices.pick(config::BATCHES), self.choices.pick(config::SIZES)];
        let dtype = self.choices.mostly(&[DType::Int64, DType::Int32]);
        let mut inputs = vec![table, self.input(shape, Element::plain(dtype))];
        self.keep_within_domain(&op, &mut inputs);
        let rows = self.node(op, inputs, None)[0];
        Some(self.as_float(rows))
    }

    fn masked_attention(&mut self) -> Option<ValueId> {
        let queries = self.tokens();
        let shape = vec![*self.shape_of(queries).last()?, self.choices.pick(config::CHANNELS)];
        let keys = self.operand(Operand::Peer(shape), &[queries]);
        let scores = self.named("matmul", json!({}), &[queries, keys]);
        let scores = self.named("div", json!({"value": self.types[keys].shape[0] as f64}), &[scores]);
        let mut shape = self.shape_of(scores);
        shape.drain(..self.choices.between(0, shape.len() - 1));
        let mask = self.operand(Operand::Mask(shape), &[scores]);
        let (swap, syntax) = (self.choices.evenly(), if self.is_onnx() { "function" } else { "method" });
        let masked = self.named("where", json!({"value": -1e4, "swap": swap, "syntax": syntax}), &[scores, mask]);
        Some(self.named("softmax", json!({"axis": self.last_axis(masked)}), &[masked]))
    }

    /// The last axis, counted from the back where the opset allows.
    fn last_axis(&self, value: ValueId) -> i64 {
        if self.style.dialect.opset >= 11 { -1 } else { self.types[value].rank() as i64 - 1 }
    }

    fn along_tokens(&mut self, name: &str, x: ValueId) -> ValueId {
        self.named(name, json!({"axes": [self.last_axis(x)], "keep_dims": true}), &[x])
    }

    /// An RMS norm, as exporters write it where the format has none.
    fn spelled_norm(&mut self) -> Option<ValueId> {
        let x = self.tokens();
        let squares = self.named("pow", json!({"value": 2.0}), &[x]);
        let mean = self.along_tokens("mean", squares);
        let variance = self.named("add_scalar", json!({"value": 1e-3}), &[mean]);
        let [root, product] = self.choices.pick(&[["sqrt", "div"], ["rsqrt", "mul"]]);
        let root = self.named(root, json!({}), &[variance]);
        Some(self.named(product, json!({}), &[x, root]))
    }

    /// Dynamic quantization with a scale for each token.
    fn per_token_quantization(&mut self) -> Option<ValueId> {
        (self.style.dialect.opset >= 11).then_some(())?;
        let x = self.tokens();
        let sizes = self.named("abs", json!({}), &[x]);
        let top = self.along_tokens("reduce_max", sizes);
        let top = self.named("maximum", json!({"value": 1e-3}), &[top]);
        let most = self.choices.pick(&[127.0, 7.0]);
        let scale = self.named("div", json!({"value": most}), &[top]);
        let steps = self.named("div", json!({}), &[x, scale]);
        let quantized = self.named("round", json!({}), &[steps]);
        let quantized = self.named("clip", json!({"min": -most, "max": most}), &[quantized]);
        Some(self.cast(quantized, DType::Int8))
    }

    /// The low or the high four bits of each byte: by a mask or a shift, or else by division.
    fn nibbles(&mut self, packed: ValueId, is_high: bool) -> ValueId {
        let TensorType { shape, element } = self.types[packed].clone();
        let (name, value) = if is_high { ("shift", 4) } else { ("bitwise", 15) };
        let syntax = if self.is_onnx() { "function" } else { self.choices.mostly(&["operator", "function"]) };
        if self.choices.evenly() && self.allowed(name).is_some_and(|kind| self.takes_plain(kind, &shape, element.dtype))
        {
            return self.named(name, json!({"value": value, "syntax": syntax}), &[packed]);
        }
        let mut attributes: Value = json!({"value": 16, "syntax": syntax});
        if is_high {
            attributes["rounding_mode"] = json!(if self.is_onnx() { "trunc" } else { "floor" });
        }
        self.named(if is_high { "div" } else { "remainder" }, attributes, &[packed])
    }

    /// A product with a weight that has two 4-bit values in each byte, and a scale for each column.
    fn unpacked_weight(&mut self) -> Option<ValueId> {
        let (rows, columns) = (self.choices.pick(WIDTHS), self.choices.pick(config::CHANNELS));
        let has_bytes = !self.is_onnx() || self.style.dialect.opset >= 14;
        let dtype = if has_bytes { self.choices.mostly(&[DType::Uint8, DType::Int32]) } else { DType::Int32 };
        let ty = TensorType::new(vec![rows / 2, columns], Element::plain(dtype));
        let packed = if self.choices.evenly() { self.input(ty.shape, ty.element) } else { self.seeded(ty, 0.0, 255.0) };
        let halves = [false, true].map(|is_high| self.nibbles(packed, is_high));
        let quantized = self.named("concat", json!({}), &halves);
        let signed = if has_bytes { self.choices.pick(&[DType::Int8, DType::Float32]) } else { DType::Float32 };
        let quantized = self.cast(quantized, signed);
        let centred = self.named("sub", json!({"value": 8}), &[quantized]);
        // PyTorch converts the quantized values by itself.
        let centred = if self.is_onnx() || self.choices.evenly() { self.as_float(centred) } else { centred };
        let scales = self.seeded(TensorType::new(vec![columns], Element::FLOAT), 0.05, 0.2);
        let weight = self.named("mul", json!({}), &[centred, scales]);
        let shape = vec![self.choices.pick(config::SIZES), rows];
        let x = self.operand(Operand::Peer(shape), &[weight]);
        Some(self.named("matmul", json!({}), &[x, weight]))
    }

    /// An operator on bare constants, which an importer may compute by itself, and an activation that meets it.
    fn folded_constants(&mut self) -> Option<ValueId> {
        let rank = self.choices.pick(&[1, 1, 2, 3, 0]);
        let (shape, dtype) = (self.shape(rank), self.choices.pick(&[DType::Float32, DType::Int64, DType::Int32]));
        let dtype = if self.theme == Theme::Integers { dtype } else { DType::Float32 };
        let kinds = self.style.kinds.iter().copied().filter(|kind| self.takes_plain(kind, &shape, dtype)).collect_vec();
        let kind = *kinds.get(self.choices.between(0, kinds.len().checked_sub(1)?))?;
        // NumPy, with which an importer folds, rounds a negative quotient otherwise than the frameworks do.
        let is_signed = (kind.plain)().domain(0, dtype).is_none() && self.choices.evenly();
        let constant =
            self.seeded(TensorType::new(shape, Element::plain(dtype)), if is_signed { -7.0 } else { 1.0 }, 3.0);
        let result = self.apply_to_constants(kind, constant);
        let result = self.as_float(result);
        let x = self.operand(Operand::Peer(self.shape_of(result)), &[result]);
        Some(self.named("mul", json!({}), &[x, result]))
    }

    /// Adds one of the theme's idioms, if the user allows the operators of any.
    pub fn add_idiom(&mut self) -> Option<()> {
        self.style.is_qdq().then_some(())?;
        let idioms = if self.theme == Theme::Integers { OF_INTEGERS } else { OF_TRANSFORMERS };
        let idioms =
            idioms.iter().filter(|(_, needs)| needs.iter().all(|name| self.allowed(name).is_some())).collect_vec();
        let (build, _) = idioms.get(self.choices.between(0, idioms.len().checked_sub(1)?))?;
        let result = build(self)?;
        self.offer(vec![result]);
        Some(())
    }
}
