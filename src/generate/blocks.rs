//! The blocks that real networks are made of.
//!
//! Their paths part and meet again, which a chain of random operators seldom does. A block ends early
//! at a layer that the route or the user does not allow.

use serde_json::{Value, json};

use super::builder::Builder;
use super::config;
use crate::ir::{DType, Op, OpKind, Operand, ValueId};

const ACTIVATIONS: &[&str] = &["relu", "relu6", "hardswish", "gelu", "leaky_relu", "clip"];
const GATES: &[&str] = &["sigmoid", "hardsigmoid", "tanh"];
const CHANNELS: &[usize] = &[2, 3, 4];
const SIDES: &[usize] = &[3, 2, 4];

/// An operand after the first.
enum Further {
    New(Operand),
    /// A tensor of the block, in the form of the first operand.
    Path(ValueId),
}

impl Builder<'_> {
    /// The named operator, and the form in which it reads `x`.
    fn suited(&mut self, name: &str, x: ValueId) -> Option<(&'static OpKind, Option<DType>)> {
        let (kind, forms) = (self.allowed(name)?, self.forms(Some(x)));
        Some((kind, self.form_for(kind, &self.types[x].shape, forms, true)?))
    }

    fn layer(&mut self, name: &str, attributes: Value, x: ValueId, further: Vec<Further>) -> Option<ValueId> {
        let (_, form) = self.suited(name, x)?;
        let op: Op = serde_json::from_value(json!({name: attributes})).expect("a block names its operators rightly");
        let mut inputs = vec![self.in_form(x, form)];
        for operand in further {
            inputs.push(match operand {
                Further::New(wanted) => self.operand(wanted, &inputs),
                Further::Path(other) => self.in_form(other, form),
            });
        }
        let element = self.declared(&op, &inputs);
        let result = self.node(op, inputs, element)[0];
        Some(self.settled(result))
    }

    /// One of these elementwise operators, or nothing if it is not allowed.
    fn activated(&mut self, names: &[&str], x: ValueId) -> ValueId {
        let name = self.choices.pick(names);
        let Some((kind, form)) = self.suited(name, x) else { return x };
        let x = self.in_form(x, form);
        let result = self.apply(kind, x)[0];
        self.settled(result)
    }

    fn weighted(&mut self, name: &str, attributes: Value, x: ValueId, shape: Vec<usize>) -> Option<ValueId> {
        let bias = self.choices.evenly().then_some(Operand::Bias(shape[0]));
        let further = [Operand::Weight { shape, axis: Some(0) }].into_iter().chain(bias).map(Further::New).collect();
        self.layer(name, attributes, x, further)
    }

    /// A convolution that keeps the size of the image.
    fn convolved(&mut self, x: ValueId, outputs: usize, kernel: usize, groups: usize) -> Option<ValueId> {
        let (pads, depth) = ([kernel / 2; 4], self.types[x].shape[1] / groups);
        self.weighted("conv2d", json!({"pads": pads, "groups": groups}), x, vec![outputs, depth, kernel, kernel])
    }

    fn projected(&mut self, x: ValueId, outputs: usize) -> Option<ValueId> {
        let depth = *self.types[x].shape.last()?;
        self.weighted("linear", json!({}), x, vec![outputs, depth])
    }

    /// Two paths meet, in either order.
    fn joined(&mut self, name: &str, first: ValueId, second: ValueId) -> Option<ValueId> {
        let is_alike = self.types[first].shape == self.types[second].shape;
        let [x, other] = if is_alike && self.choices.evenly() { [second, first] } else { [first, second] };
        self.layer(name, json!({}), x, vec![Further::Path(other)])
    }

    fn residual(&mut self, x: ValueId, channels: usize) -> Option<ValueId> {
        let kernel = self.choices.pick(&[3, 1]);
        let inner = self.convolved(x, channels, kernel, 1)?;
        let inner = self.activated(ACTIVATIONS, inner);
        let inner = if self.choices.evenly() { self.convolved(inner, channels, 1, 1)? } else { inner };
        let shortcut = if self.choices.sometimes() { self.convolved(x, channels, 1, 1)? } else { x };
        let sum = self.joined("add", inner, shortcut)?;
        Some(if self.choices.evenly() { self.activated(ACTIVATIONS, sum) } else { sum })
    }

    fn inverted_residual(&mut self, x: ValueId, channels: usize) -> Option<ValueId> {
        let wide = self.convolved(x, 2 * channels, 1, 1)?;
        let wide = self.activated(ACTIVATIONS, wide);
        let wide = self.convolved(wide, 2 * channels, 3, 2 * channels)?;
        let narrow = self.convolved(wide, channels, 1, 1)?;
        self.joined("add", narrow, x)
    }

    /// A tensor times a gate that is computed from it: swish, a gated unit, or squeeze and excitation.
    fn gated(&mut self, x: ValueId, channels: usize) -> Option<ValueId> {
        let signal = self.convolved(x, channels, 1, 1)?;
        let control = match self.choices.between(0, 2) {
            0 => signal,
            1 => self.convolved(x, channels, 1, 1)?,
            _ => {
                let pooled = self.layer("global_avg_pool2d", json!({}), signal, vec![])?;
                self.convolved(pooled, channels, 1, 1)?
            }
        };
        let gate = self.activated(GATES, control);
        self.joined("mul", signal, gate)
    }

    fn attention(&mut self, x: ValueId, width: usize) -> Option<ValueId> {
        let [query, key] = [self.projected(x, width)?, self.projected(x, width)?];
        let key = self.layer("transpose", json!({"permutation": [0, 2, 1]}), key, vec![])?;
        let scores = self.layer("matmul", json!({}), query, vec![Further::Path(key)])?;
        let shares = self.layer("softmax", json!({}), scores, vec![])?;
        let mixed = self.layer("matmul", json!({}), shares, vec![Further::Path(x)])?;
        self.joined("add", mixed, x)
    }

    fn feed_forward(&mut self, x: ValueId, width: usize) -> Option<ValueId> {
        let wide = self.projected(x, 2 * width)?;
        let wide = self.activated(ACTIVATIONS, wide);
        let narrow = self.projected(wide, width)?;
        let sum = self.joined("add", narrow, x)?;
        Some(self.activated(&["layer_norm", "rms_norm"], sum))
    }

    /// Adds a block on an input of its own, and says whether it could be built whole.
    pub fn add_block(&mut self) -> bool {
        type Block<'a> = fn(&mut Builder<'a>, ValueId, usize) -> Option<ValueId>;
        let (width, side) = (self.choices.pick(CHANNELS), self.choices.pick(SIDES));
        let (image, tokens) = (vec![1, width, side, side], vec![self.choices.pick(config::BATCHES), side, width]);
        let blocks: [(Block, _); 5] = [
            (Self::residual, &image),
            (Self::gated, &image),
            (Self::inverted_residual, &image),
            (Self::attention, &tokens),
            (Self::feed_forward, &tokens),
        ];
        let (block, shape) = self.choices.pick(&blocks);
        let [form, _] = self.forms(None);
        let x = self.source(shape.clone(), form);
        let result = block(self, x, width);
        self.live.extend(result);
        result.is_some()
    }
}
