//! The patterns that make a pass fire, which random graphs seldom hold.
//!
//! Each is built with its near misses, since that is where a pass's checks fall short: vector and
//! broadcast operands, second users, tied weights, operators that change nothing, a constant on the left.

use itertools::Itertools;
use serde_json::json;

use super::builder::Builder;
use super::config;
use super::kernels::WITH_KERNEL;
use crate::ir::{DType, Element, Interval, Operand, Shape, Site, ValueId, ops};
use crate::target::{Motif, Options};

/// The sizes of matrices. They repeat, since equal sizes let a wrong axis pass the shape checks.
const SIZES: &[usize] = &[2, 3, 2, 3, 1, 4, 6];
/// How many motifs one graph may hold.
const MOST_MOTIFS: usize = 2;
/// The percentage of the other graphs that hold a block of a real network.
const WITH_BLOCK: u8 = 10;
/// How many other operators follow a motif or a block.
const FOLLOWERS: &[usize] = &[0, 0, 1, 2];

/// The operators that a motif cannot do without.
fn needs(motif: Motif) -> &'static [&'static str] {
    match motif {
        Motif::Any | Motif::After(_) | Motif::Repetition | Motif::Kernel(_) => &[],
        Motif::ParallelProducts | Motif::ProductOfSum => &["matmul", "add", "relu"],
        Motif::ChainedProducts | Motif::ProductOfTranspose => &["matmul", "transpose", "relu"],
        Motif::ProductOfGather => &["matmul", "gather", "relu"],
        Motif::ConcatOfTransposes => &["concat", "transpose", "relu"],
        Motif::DyingOperand => &["add", "sub", "mul", "relu", "cast", "reshape", "slice", "transpose", "concat"],
        Motif::NormalizedConvolution => &["conv2d", "batch_norm", "relu"],
        Motif::Reshapes => &["reshape", "relu"],
        Motif::Constants => &["add", "mul"],
    }
}

/// The operators in a row of which TFLite's importer makes a motif.
fn in_tflite(motif: Motif) -> &'static [&'static str] {
    match motif {
        Motif::ParallelProducts => &["linear", "linear"],
        Motif::ChainedProducts => &["linear", "matmul", "matmul"],
        Motif::ProductOfSum => &["add", "matmul"],
        Motif::ProductOfTranspose => &["transpose", "matmul", "linear"],
        Motif::ConcatOfTransposes => &["transpose", "concat"],
        Motif::DyingOperand => &["mul", "reshape", "add", "sub"],
        Motif::ProductOfGather => &["gather", "matmul"],
        Motif::Reshapes => &["reshape", "reshape"],
        _ => &[],
    }
}

/// The shape that broadcasts to `full`, and has as many axes as `model` and its sizes of 1.
fn broadcasting_like(model: &[usize], full: &[usize]) -> Shape {
    model.iter().rev().zip(full.iter().rev()).map(|(own, size)| if *own == 1 { 1 } else { *size }).rev().collect()
}

impl Builder<'_> {
    fn size(&mut self) -> usize {
        self.choices.pick(SIZES)
    }

    pub fn shape_of(&self, value: ValueId) -> Shape {
        self.types[value].shape.clone()
    }

    pub fn activation(&mut self, shape: Shape) -> ValueId {
        let source = self.source(shape, None);
        self.as_float(source)
    }

    /// A weight, another activation or a float constant, to go with `x`.
    pub fn partner(&mut self, shape: Shape, x: ValueId) -> ValueId {
        let weight = Operand::Weight { shape: shape.clone(), axis: None };
        let constant = Operand::Constant { shape: shape.clone(), low: -1.0, high: 2.0 };
        let wanted = self.choices.pick(&[weight.clone(), weight, Operand::Peer(shape), constant]);
        self.operand(wanted, &[x])
    }

    /// Now and then gives a tensor inside a motif a second user.
    fn shared(&mut self, value: ValueId) -> ValueId {
        if self.choices.rarely() {
            self.named("relu", json!({}), &[value]);
        }
        value
    }

    /// Axes before a matrix: none, or some that `batch` broadcasts with.
    fn batch(&mut self, batch: &[usize]) -> Shape {
        let kept = batch.iter().map(|size| if self.choices.sometimes() { 1 } else { *size }).collect_vec();
        let own = if batch.is_empty() { vec![self.size()] } else { kept.clone() };
        self.choices.mostly(&[vec![], kept, own])
    }

    /// A left operand of a product: a matrix, a batch of them, or a vector.
    fn left_operand(&mut self) -> ValueId {
        let rank = self.choices.mostly(&[2, 3, 3, 1, 4]);
        let shape = (0..rank).map(|_| self.size()).collect();
        self.activation(shape)
    }

    /// The shape of a right operand for `left`.
    fn right_shape(&mut self, left: &[usize]) -> Shape {
        let depth = left[left.len() - 1];
        if self.choices.rarely() {
            return vec![depth];
        }
        [self.batch(&left[..left.len().saturating_sub(2)]), vec![depth, self.size()]].concat()
    }

    /// A shape that broadcasts to this one: often its last axis alone, as a bias has it.
    fn broadcastable(&mut self, shape: &[usize]) -> Shape {
        let mut other = shape.iter().map(|size| if self.choices.sometimes() { 1 } else { *size }).collect_vec();
        other.drain(..self.choices.between(0, shape.len()));
        self.choices.pick(&[shape[shape.len().saturating_sub(1)..].to_vec(), other, shape.to_vec()])
    }

    /// `x` and a partner that broadcasts to it, in either order.
    pub fn combined(&mut self, name: &str, x: ValueId) -> ValueId {
        let shape = self.broadcastable(&self.shape_of(x));
        let (other, swap) = (self.partner(shape, x), self.choices.sometimes());
        self.named(name, json!({"swap": swap}), &[x, other])
    }

    fn product(&mut self, left: ValueId, right: ValueId) -> ValueId {
        self.named("matmul", json!({}), &[left, right])
    }

    fn permutation(&mut self, rank: usize) -> Vec<usize> {
        let mut order = (0..rank).collect_vec();
        if self.choices.evenly() {
            order.swap(rank - 1, rank - 2);
        } else {
            (1..rank).for_each(|last| order.swap(last, self.choices.between(0, last)));
        }
        order
    }

    /// A transpose whose result has this shape, of a new tensor that goes with `x`.
    fn transposed(&mut self, shape: &[usize], order: &[usize], x: ValueId) -> ValueId {
        let before = (0..shape.len()).sorted_by_key(|at| order[*at]).map(|at| shape[at]).collect();
        let is_default = order.iter().rev().copied().eq(0..order.len()) && self.choices.evenly();
        let operand = self.partner(before, x);
        let turned = self.named("transpose", json!({"permutation": if is_default { &[] } else { order }}), &[operand]);
        self.shared(turned)
    }

    /// Only branches that are alike are combined, so the second mostly has the form of the first.
    fn parallel_products(&mut self) -> Vec<ValueId> {
        let x = self.left_operand();
        let (has_biases, has_activations) = (self.choices.usually(), self.choices.sometimes());
        let (mut shape, mut bias) = (self.right_shape(&self.shape_of(x)), None::<Shape>);
        let mut weights: Vec<ValueId> = vec![];
        let branch = |_| {
            if self.choices.rarely() {
                shape = self.right_shape(&self.shape_of(x));
            } else if let [.., _, columns] = &mut shape[..] {
                *columns = self.size();
            }
            let tied = weights.last().copied().filter(|_| self.choices.rarely());
            weights.push(tied.unwrap_or_else(|| self.partner(shape.clone(), x)));
            let product = self.product(x, weights[weights.len() - 1]);
            let mut result = self.shared(product);
            if has_biases && !self.choices.rarely() {
                let (full, first) = (self.shape_of(product), bias.take().filter(|_| !self.choices.rarely()));
                let own = first.map_or_else(|| self.broadcastable(&full), |first| broadcasting_like(&first, &full));
                let (addend, swap) = (self.partner(own.clone(), x), self.choices.rarely());
                (result, bias) = (self.named("add", json!({"swap": swap}), &[product, addend]), Some(own));
            }
            if has_activations && self.choices.usually() { self.named("relu", json!({}), &[result]) } else { result }
        };
        (0..2).map(branch).collect()
    }

    fn chained_products(&mut self) -> ValueId {
        let x = self.left_operand();
        let mut shape = self.right_shape(&self.shape_of(x));
        shape.resize(shape.len().max(2), 2);
        let first = self.partner(shape.clone(), x);
        if self.choices.evenly() {
            let shape = self.right_shape(&[&self.batch_of(x, first)[..], &[1, shape[shape.len() - 1]]].concat());
            let second = self.partner(shape.clone(), x);
            let weights = self.product(first, second);
            // A product with a vector loses the axis that a batch would need.
            if shape.len() > 1 || self.types[weights].rank() == 1 {
                let weights = self.shared(weights);
                return self.product(x, weights);
            }
        }
        let mut inner = self.product(x, first);
        if self.types[inner].rank() > 1 && self.choices.sometimes() {
            let order = self.permutation(self.types[inner].rank());
            inner = self.named("transpose", json!({"permutation": order}), &[inner]);
        }
        let shape = self.right_shape(&self.shape_of(inner));
        let (inner, second) = (self.shared(inner), self.partner(shape, x));
        self.product(inner, second)
    }

    /// The batch axes of the product of two matrices.
    fn batch_of(&self, left: ValueId, right: ValueId) -> Shape {
        let [left, right] =
            [left, right].map(|value| &self.types[value].shape).map(|s| &s[..s.len().saturating_sub(2)]);
        crate::ir::broadcast(left, right).expect("they were drawn to broadcast")
    }

    fn product_of_sum(&mut self) -> ValueId {
        let x = self.left_operand();
        let shape = self.right_shape(&self.shape_of(x));
        let first = self.partner(shape, x);
        let sum = self.combined("add", first);
        let sum = self.shared(sum);
        self.product(x, sum)
    }

    /// A product with rows or columns of a table, which indices that come at run time choose.
    fn product_of_gather(&mut self) -> ValueId {
        let x = self.left_operand();
        let mut shape = self.right_shape(&self.shape_of(x));
        // The pass takes columns, or whole matrices from a stack of them.
        let axis = self.choices.mostly(&[shape.len() - 1, 0, 0]);
        let is_lookup = self.choices.sometimes();
        let size = self.size();
        let indices = if is_lookup {
            shape.insert(0, size);
            self.choices.pick(&[vec![], vec![1]])
        } else {
            vec![std::mem::replace(&mut shape[axis], size)]
        };
        let (axis, rank) = (if is_lookup { 0 } else { axis }, shape.len());
        let is_vector = is_lookup && rank == 2;
        let table = self.partner(shape, x);
        let indices = self.input(if is_vector { vec![] } else { indices }, Element::plain(DType::Int64));
        self.examples.insert(indices, self.examples[&indices].mapv(|_| Interval::point(0.0)));
        let axis = if self.style.dialect.opset >= 11 { self.choices.signed(axis, rank) } else { axis as i64 };
        let chosen = self.named("gather", json!({"axis": axis, "size": size}), &[table, indices]);
        let chosen = self.shared(chosen);
        self.product(x, chosen)
    }

    fn product_of_transpose(&mut self) -> ValueId {
        let x = self.left_operand();
        let own = self.shape_of(x);
        if own.len() > 1 && self.choices.rarely() {
            let order = (0..own.len() - 2).chain([own.len() - 1, own.len() - 2]).collect_vec();
            let turned = self.named("transpose", json!({"permutation": order}), &[x]);
            return if self.choices.usually() { self.product(x, turned) } else { self.product(turned, x) };
        }
        let depth = own[own.len() - 1];
        let mut batch = self.batch(&own[..own.len().saturating_sub(2)]);
        if own.len() <= 2 && self.choices.evenly() {
            batch = vec![depth];
        }
        let columns = if self.choices.evenly() { depth } else { self.size() };
        let shape = [batch, vec![depth, columns]].concat();
        let order = self.permutation(shape.len());
        let turned = self.transposed(&shape, &order, x);
        self.product(x, turned)
    }

    fn concat_of_transposes(&mut self) -> ValueId {
        let rank = self.choices.mostly(&[2, 3, 3, 4]);
        let mut shape = (0..rank).map(|_| self.size()).collect_vec();
        let (mut order, axis) = (self.permutation(rank), self.choices.between(0, rank - 1));
        let before = (0..rank).sorted_by_key(|at| order[*at]).map(|at| shape[at]).collect();
        let x = self.activation(before);
        let mut parts = vec![self.named("transpose", json!({"permutation": order}), &[x])];
        for _ in 0..self.choices.mostly(&[1, 2, 0]) {
            shape[axis] = self.choices.mostly(&[shape[axis], 1, 2]);
            if self.choices.rarely() {
                order = self.permutation(rank);
            }
            parts.push(self.transposed(&shape, &order, x));
        }
        let axis = if self.style.dialect.opset >= 11 { self.choices.signed(axis, rank) } else { axis as i64 };
        self.named("concat", json!({"axis": axis}), &parts)
    }

    /// The same values under another name, by an operator that changes nothing or only the shape.
    fn alias(&mut self, x: ValueId) -> ValueId {
        let shape = self.shape_of(x);
        match self.choices.between(0, 5) {
            0 => self.cast(x, DType::Float32),
            1 => self.named("slice", json!({}), &[x]),
            2 => self.named("reshape", json!({"shape": shape}), &[x]),
            3 => self.named("reshape", json!({}), &[x]),
            4 if shape.len() > 1 => {
                self.named("transpose", json!({"permutation": (0..shape.len()).collect_vec()}), &[x])
            }
            _ => self.named("concat", json!({}), &[x]),
        }
    }

    fn elementwise(&mut self, x: ValueId) -> ValueId {
        match self.choices.pick(&["add", "mul", "sub", "relu"]) {
            "relu" => self.named("relu", json!({}), &[x]),
            name if self.choices.rarely() => self.named(name, json!({}), &[x, x]),
            name => self.combined(name, x),
        }
    }

    fn dying_operand(&mut self) -> Vec<ValueId> {
        let x = self.left_operand();
        let x = if self.choices.evenly() { self.elementwise(x) } else { x };
        let other = if self.choices.usually() { self.alias(x) } else { x };
        let [overwritten, live] = self.choices.mostly(&[[other, x], [x, other]]);
        let first = self.elementwise(overwritten);
        if self.choices.rarely() { vec![first] } else { vec![first, self.elementwise(live)] }
    }

    /// Applies the named operator to `x`, if it fits.
    pub fn try_apply(&mut self, name: &str, x: ValueId) -> Option<ValueId> {
        let kind = ops::kind(name)?;
        kind.fits(&Site { dialect: self.style.dialect, x: &self.types[x] }).then(|| self.apply(kind, x)[0])
    }

    fn normalized_convolution(&mut self) -> Option<ValueId> {
        let shape = self.shape(4);
        let x = self.activation(shape);
        let site = Site { dialect: self.style.dialect, x: &self.types[x].clone() };
        let (conv, wanted) = ops::kind("conv2d")?.draw(&mut self.choices, &site);
        let Operand::Weight { shape, .. } = wanted.into_iter().next()? else { return None };
        let weight = self.operand(Operand::Constant { shape, low: -1.0, high: 1.0 }, &[x]);
        let sums = self.node(conv, vec![x, weight], None)[0];
        let sums = self.shared(sums);
        self.try_apply("batch_norm", sums)
    }

    fn reshapes(&mut self) -> Option<ValueId> {
        let x = self.left_operand();
        let first = self.try_apply("reshape", x)?;
        let (first, back) = (self.shared(first), json!({"shape": self.shape_of(x)}));
        if self.choices.sometimes() {
            Some(self.named("reshape", back, &[first]))
        } else {
            self.try_apply("reshape", first)
        }
    }

    /// An operator of the style's, then the same again, or another draw of it.
    fn repetition(&mut self) -> Option<ValueId> {
        self.add_operator();
        let node = self.graph.operators().last().filter(|node| node.outputs.len() == 1)?.clone();
        if self.choices.evenly() && self.types[node.inputs[0]].dtype() == DType::Float32 {
            return self.try_apply(node.op.name(), node.inputs[0]);
        }
        Some(self.node(node.op, node.inputs, node.element)[0])
    }

    /// One of the style's operators on a weight, whose result then meets an activation.
    fn constants(&mut self) -> Option<ValueId> {
        let rank = self.choices.pick(config::RANKS);
        let shape = self.shape(rank);
        let peer = self.activation(shape.clone());
        let float = self.operand(Operand::Weight { shape, axis: None }, &[peer]);
        let fitting = self.style.kinds.iter().filter(|kind| !config::QUANTIZING.contains(&kind.name));
        let names = fitting.map(|kind| kind.name).collect_vec();
        let name = *names.get(self.choices.between(0, names.len().checked_sub(1)?))?;
        let folded = self.try_apply(name, float).unwrap_or(float);
        let folded = self.as_float(folded);
        let x = self.operand(Operand::Peer(self.shape_of(folded)), &[peer]);
        let name = self.choices.pick(&["add", "mul"]);
        Some(self.named(name, json!({}), &[folded, x]))
    }

    /// One of these operators on a new input that it fits.
    fn after(&mut self, names: &[&str]) {
        let allowed = self.style.allowed.iter().filter(|kind| names.contains(&kind.name));
        let weighted =
            allowed.flat_map(|kind| names.iter().filter(|name| **name == kind.name).map(|_| *kind)).collect();
        let (kinds, live) = (std::mem::replace(&mut self.style.kinds, weighted), std::mem::take(&mut self.live));
        self.add_operator();
        self.style.kinds = kinds;
        self.live.splice(..0, live);
        self.add_operator();
    }

    /// A motif of TFLite's operators, mostly on floats, which are what the passes look for.
    fn add_in_tflite(&mut self, motif: Motif) {
        let kinds = self.style.kinds.clone();
        let (quantized, requantizing, live) =
            (self.style.quantized, self.style.requantizing, std::mem::take(&mut self.live));
        (self.style.quantized, self.style.requantizing) = (quantized / 4, 0);
        for name in in_tflite(motif) {
            self.style.kinds = Vec::from_iter(self.allowed(name));
            self.live.truncate(if motif == Motif::ParallelProducts { 1 } else { usize::MAX });
            self.add_operator();
        }
        (self.style.kinds, self.style.quantized, self.style.requantizing) = (kinds, quantized, requantizing);
        self.live.splice(..0, live);
    }

    fn add_motif(&mut self, motif: Motif) {
        let results = match motif {
            Motif::Any => vec![],
            Motif::After(names) => return self.after(names),
            Motif::Repetition => self.repetition().into_iter().collect(),
            _ if self.style.is_tflite() => return self.add_in_tflite(motif),
            Motif::ParallelProducts => self.parallel_products(),
            Motif::ChainedProducts => vec![self.chained_products()],
            Motif::ProductOfSum => vec![self.product_of_sum()],
            Motif::ProductOfGather => vec![self.product_of_gather()],
            Motif::ProductOfTranspose => vec![self.product_of_transpose()],
            Motif::ConcatOfTransposes => vec![self.concat_of_transposes()],
            Motif::DyingOperand => self.dying_operand(),
            Motif::NormalizedConvolution => self.normalized_convolution().into_iter().collect(),
            Motif::Reshapes => self.reshapes().into_iter().collect(),
            Motif::Constants => self.constants().into_iter().collect(),
            Motif::Kernel(kernel) => return self.add_kernel(Some(kernel)).unwrap_or_default(),
        };
        let readable = results.into_iter().filter(|result| self.can_read(*result)).collect_vec();
        self.live.extend(readable);
    }

    /// Adds the motifs of the case's passes or a block, and a few operators after them; or else `count` operators.
    pub fn add_operators(&mut self, count: usize, options: &Options) {
        let has_floats = self.style.is_qdq() || self.style.is_tflite();
        let is_allowed = |name: &&str| self.allowed(name).is_some();
        let is_buildable = |motif: &Motif| *motif != Motif::Any && has_floats && needs(*motif).iter().all(is_allowed);
        let motifs =
            options.passes.iter().map(|pass| pass.motif()).filter(is_buildable).take(MOST_MOTIFS).collect_vec();
        motifs.iter().for_each(|motif| self.add_motif(*motif));
        let is_due =
            motifs.is_empty() && self.style.is_on_gpu && self.style.is_qdq() && self.choices.chance(WITH_KERNEL);
        let has_kernel = motifs.iter().any(|motif| matches!(motif, Motif::Kernel(_))) && !self.live.is_empty();
        if has_kernel || (is_due && self.add_kernel(None).is_some()) {
            return;
        }
        let has_block =
            motifs.is_empty() && !self.style.is_tflite() && self.choices.chance(WITH_BLOCK) && self.add_block();
        let count = if motifs.is_empty() && !has_block { count } else { self.choices.pick(FOLLOWERS) };
        (0..count).for_each(|_| self.add_operator());
    }
}
