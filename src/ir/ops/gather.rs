//! Looks elements up by index: embeddings, codebooks, and Python's indexing.

use ndarray::Dimension;
use serde::{Deserialize, Serialize};

use super::concat_reshape_transpose::{draw_axis, is_movable};
use super::prelude::*;

/// The ways to look up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Lookup {
    /// `Gather`, or `x[:, indices]`.
    Index,
    /// The same by PyTorch's `index_select`, or `select`.
    IndexSelect,
    /// The same by PyTorch's `embedding`.
    Embedding,
    /// `GatherElements` or `torch.gather`: each index picks one element, not a slice.
    Elements,
}

attributes!(
    /// The operands are a table and indices into its `axis`.
    Gather {
        axis: i64 = 0,
        /// The indices are below this. Stating it keeps them valid when inputs and sizes change.
        size: usize = 1,
        /// They may count from the back, as far as `-size`.
        negative: bool = false,
        /// One index, in place of the second operand.
        at: Option<i64> = None,
        lookup: Lookup = Lookup::Index,
    }
);

impl Gather {
    fn indices(&self) -> Interval {
        Interval::new(if self.negative { -(self.size as f64) } else { 0.0 }, self.size as f64 - 1.0)
    }
}

impl Operator for Gather {
    fn fits(site: &Site) -> bool {
        site.rank() > 0
            && is_movable(site)
            && !site.is_torch_quantized()
            && site.dialect.framework != crate::ir::Framework::Float
    }

    fn draw(choices: &mut Choices, site: &Site) -> (Self, Vec<Operand>) {
        let mut lookups = vec![Lookup::Index, Lookup::Index];
        lookups.extend(site.has_opset(11).then_some(Lookup::Elements));
        lookups.extend((site.is_pytorch()).then_some(Lookup::IndexSelect));
        lookups.extend((site.is_pytorch() && site.rank() == 2).then_some(Lookup::Embedding));
        let lookup = choices.pick(&lookups);
        let axis = if lookup == Lookup::Embedding { 0 } else { choices.between(0, site.rank() - 1) };
        let size = site.shape()[axis];
        let is_number = matches!(lookup, Lookup::Index | Lookup::IndexSelect) && choices.sometimes();
        let wraps = if site.needs_onnx() { site.has_opset(11) } else { lookup == Lookup::Index || is_number };
        let op = Self {
            axis: draw_axis(choices, site, axis),
            size,
            negative: wraps && choices.sometimes(),
            at: None,
            lookup,
        };
        if is_number {
            let at = choices.between(0, size - 1) as i64 - if op.negative { size as i64 } else { 0 };
            return (Self { at: Some(at), ..op }, vec![]);
        }
        let shape: Shape = match lookup {
            Lookup::Elements => {
                let mut own = |size: &usize| if choices.rarely() { choices.between(1, *size) } else { *size };
                let mut shape: Shape = site.shape().iter().map(&mut own).collect();
                shape[axis] = choices.between(1, 3);
                shape
            }
            Lookup::IndexSelect => vec![choices.between(1, 4)],
            _ => (0..choices.pick(&[1, 1, 2, 0]).min(7usize.saturating_sub(site.rank())))
                .map(|_| choices.between(1, 3))
                .collect(),
        };
        // PyTorch reads an index without axes when it traces, so it cannot be left to run time.
        let shape = if shape.is_empty() && site.is_pytorch() { vec![2] } else { shape };
        let dtype = if lookup == Lookup::Elements && site.is_pytorch() {
            DType::Int64
        } else {
            choices.mostly(&[DType::Int64, DType::Int32])
        };
        let Interval { lo: low, hi: high } = op.indices();
        (
            op,
            vec![if choices.evenly() {
                Operand::Plain(shape, dtype)
            } else {
                Operand::Integers { shape, dtype, low, high }
            }],
        )
    }

    fn shapes(&self, operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
        let (x, axis) = (operands[0], axis_of(self.axis, operands[0].rank())?);
        require!((1..=x.shape[axis]).contains(&self.size), "its size is 1 to {}", x.shape[axis]);
        let indices: &[usize] = if let Some(at) = self.at {
            exactly::<1>(operands)?;
            require!(self.indices().excess(at as f64) == 0.0, "{at} is outside {}", self.indices());
            require!(matches!(self.lookup, Lookup::Index | Lookup::IndexSelect), "that lookup takes a tensor");
            &[]
        } else {
            let [_, indices] = exactly(operands)?;
            require!(is_wide(indices.dtype()) && !indices.is_quantized(), "its indices are int32 or int64");
            &indices.shape
        };
        if self.lookup != Lookup::Elements {
            return Ok(vec![[&x.shape[..axis], indices, &x.shape[axis + 1..]].concat()]);
        }
        let is_within = indices.len() == x.rank() && (0..x.rank()).all(|at| at == axis || indices[at] <= x.shape[at]);
        require!(is_within, "indices of shape {indices:?} do not lie within {:?}", x.shape);
        Ok(vec![indices.to_vec()])
    }

    fn domain(&self, position: usize, _: DType) -> Option<Interval> {
        (position == 1).then(|| self.indices())
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        let (x, axis) = (operands[0], valid_axis(self.axis, operands[0].ndim()));
        let number = self.at.map(|at| Intervals::from_elem(vec![], Interval::point(at as f64)));
        let indices = number.as_ref().unwrap_or_else(|| operands[1]);
        let look_up = |place: ndarray::IxDyn| {
            let (place, end) = (place.slice(), axis + indices.ndim());
            let (index, mut source) = match self.lookup {
                Lookup::Elements => (indices[place], place.to_vec()),
                _ => (indices[&place[axis..end]], [&place[..axis], &[0], &place[end..]].concat()),
            };
            if index.hull(self.indices()) != self.indices() {
                return Interval::ANY;
            }
            let found = (index.lo as i64..=index.hi as i64).map(|index| {
                source[axis] = valid_axis(index, x.shape()[axis]);
                x[&source[..]]
            });
            found.reduce(Interval::hull).unwrap_or(Interval::ANY)
        };
        vec![Intervals::from_shape_fn(eval.shape(), look_up)]
    }

    fn variants(&self, _: &[&TensorType]) -> Vec<Variant> {
        holding([(Variant::Number, self.at.is_some())])
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        let is_old = !self.negative && self.lookup == Lookup::Index;
        require!(is_old || node.opset() >= 11, "negative indices and GatherElements need opset 11");
        require!(matches!(self.lookup, Lookup::Index | Lookup::Elements), "that lookup is PyTorch's");
        let indices = self.at.map(|at| node.integers("index", at)).unwrap_or_else(|| node.input(1));
        let op_type = if self.lookup == Lookup::Elements { "GatherElements" } else { "Gather" };
        node.finish(Call::new(op_type, [node.input(0), indices]).unless("axis", self.axis, 0))
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        let (x, axis, rank) = (node.x(), self.axis, node.site.rank());
        let indices = self.at.map_or_else(|| node.inputs[1].clone(), |at| at.to_string());
        let wraps = self.lookup == Lookup::Index || self.at.is_some();
        require!(wraps || !self.negative, "that lookup takes no negative index");
        Ok(Spelling::Expression(match self.lookup {
            Lookup::Index if axis < 0 => format!("{x}[..., {indices}{}]", ", :".repeat((-axis - 1) as usize)),
            Lookup::Index => format!("{x}[{}{indices}]", ":, ".repeat(axis as usize)),
            Lookup::IndexSelect if self.at.is_some() => format!("{x}.select({axis}, {indices})"),
            Lookup::IndexSelect => {
                require!(node.operands[1].rank() == 1, "index_select takes a vector");
                format!("{x}.index_select({axis}, {indices})")
            }
            Lookup::Embedding => {
                require!(rank == 2 && valid_axis(axis, rank) == 0, "an embedding picks rows of a matrix");
                format!("F.embedding({indices}, {x})")
            }
            Lookup::Elements => format!("{x}.gather({axis}, {indices})"),
        }))
    }
}
