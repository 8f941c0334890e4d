//! Padding and cropping of the last three axes.

use itertools::Itertools;
use ndarray::Dimension;
use serde::{Deserialize, Serialize};

use super::prelude::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fill {
    Constant,
    Reflect,
    Edge,
    Wrap,
}

attributes!(Pad {
    /// Top, left, bottom, right. A vector has no top or bottom.
    widths: [usize; 4] = [0, 0, 0, 1],
    /// What is taken off those widths, which may leave them negative.
    crops: [usize; 4] = [0; 4],
    /// Before and after the third axis from the back.
    depths: [usize; 2] = [0; 2],
    fill: Fill = Fill::Constant,
    value: f64 = 0.0,
    /// ONNX: give widths for the named axes alone.
    named_axes: bool = false,
});

impl Pad {
    /// The widths before and after each axis of a tensor of this rank.
    fn sides(&self, rank: usize) -> Result<Vec<[i64; 2]>, String> {
        let net = |axis: usize| [axis, axis + 2].map(|at| self.widths[at] as i64 - self.crops[at] as i64);
        let mut sides = [vec![[0; 2]; rank], vec![self.depths.map(|width| width as i64), net(0), net(1)]].concat();
        require!(sides.drain(..3).all(|side| side == [0; 2]), "it pads an axis that rank {rank} lacks");
        Ok(sides)
    }

    /// The index that position `o` copies along an axis of `size` with `before` in front.
    fn source(&self, o: usize, before: i64, size: usize) -> Option<usize> {
        let (index, last) = (o as i64 - before, size as i64 - 1);
        let index = match self.fill {
            Fill::Constant => index,
            Fill::Reflect => last - (last - index.abs()).abs(),
            Fill::Edge => index.clamp(0, last),
            Fill::Wrap => index.rem_euclid(last + 1),
        };
        (0..=last).contains(&index).then_some(index as usize)
    }

    /// How many axes PyTorch is given widths for. All but a constant fill leave one or two axes alone.
    fn torch_axes(&self, rank: usize) -> usize {
        let is_copied = self.fill != Fill::Constant;
        if self.depths != [0; 2] || (is_copied && rank == 5) { 3 } else { (rank - usize::from(is_copied)).min(2) }
    }
}

fn fills(site: &Site) -> Vec<Fill> {
    let has_batch = site.is_onnx() || site.rank() == 4 || site.is_line_or_volume();
    let has_all = has_batch && site.is_float();
    let wraps = has_all && if site.is_onnx() { site.has_opset(19) } else { site.is_aten() };
    crate::ir::holding([(Fill::Constant, true), (Fill::Reflect, has_batch), (Fill::Edge, has_all), (Fill::Wrap, wraps)])
}

impl Operator for Pad {
    fn fits(site: &Site) -> bool {
        site.rank() > 0 && (site.is_float() || (site.is_torch_quantized() && site.dialect.flow != Flow::Fx))
    }

    fn draw(choices: &mut Choices, site: &Site) -> (Self, Vec<Operand>) {
        let (fill, is_free) = (choices.mostly(&fills(site)), site.is_onnx() || site.is_aten());
        let size = |back: usize| site.rank().checked_sub(back).map(|axis| site.shape()[axis]);
        let width = |choices: &mut Choices, back| match (size(back), fill) {
            (None, _) => 0,
            (Some(size), Fill::Reflect) => choices.between(0, 2).min(size - 1),
            (Some(size), Fill::Wrap) => choices.between(0, 2).min(size),
            _ => choices.pick(&[1, 0, 2]),
        };
        let mut op = Self { widths: [2, 1, 2, 1].map(|back| width(choices, back)), fill, ..Self::default() };
        if is_free && (site.is_onnx() || fill == Fill::Constant || site.rank() > 3) && choices.rarely() {
            op.depths = [3, 3].map(|back| width(choices, back));
        }
        let side = choices.between(0, 3);
        if is_free && fill == Fill::Constant && size(2 - side % 2).is_some_and(|size| size > 1) && choices.sometimes() {
            (op.widths[side], op.crops[side]) = (0, 1);
        }
        op.value = if fill == Fill::Constant { choices.pick(&[0.0, 1.0, -0.37, 2.6, 0.13]) } else { 0.0 };
        op.named_axes = site.is_onnx() && site.has_opset(18) && choices.sometimes();
        (op, vec![])
    }

    fn shapes(&self, operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
        let [x] = exactly(operands)?;
        require!(
            self.fill == Fill::Constant || self.crops == [0; 4],
            "frameworks differ on what a crop leaves to copy"
        );
        let padded = |(&size, [before, after]): (&usize, [i64; 2])| {
            let size = size as i64;
            require!(self.fill != Fill::Reflect || before.max(after) < size, "it reflects more than there is");
            require!(self.fill != Fill::Wrap || before.max(after) <= size, "it wraps more than once");
            require!(size + before.min(0) + after.min(0) > 0, "it crops all that there is");
            Ok((before + size + after) as usize)
        };
        Ok(vec![x.shape.iter().zip(self.sides(x.rank())?).map(padded).try_collect()?])
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        let (x, value) = (operands[0], Interval::point(DType::Float32.nearest(self.value)));
        let sides = self.sides(x.ndim()).expect("shapes were checked");
        let element = |mut index: ndarray::IxDyn| {
            for (axis, o) in index.slice_mut().iter_mut().enumerate() {
                let Some(source) = self.source(*o, sides[axis][0], x.shape()[axis]) else { return value };
                *o = source;
            }
            x[index]
        };
        vec![Intervals::from_shape_fn(eval.shape(), element)]
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        require!(self.fill != Fill::Wrap || node.opset() >= 19, "wrap needs opset 19");
        require!(!self.named_axes || node.opset() >= 18, "axes need opset 18");
        let mut sides = self.sides(node.site.rank())?;
        if self.named_axes {
            // The last axis comes first, so that an importer has to heed their order.
            sides = sides.into_iter().rev().take(3).collect();
        }
        let pads = [0, 1].into_iter().flat_map(|end| sides.iter().map(move |side| side[end])).collect_vec();
        let call = if node.opset() < 11 {
            node.call("Pad").set("pads", pads).unless("value", self.value, 0.0)
        } else {
            let mut inputs = vec![node.input(0), node.integers("pads", pads)];
            inputs.push(if self.value == 0.0 { String::new() } else { node.scalar("value", self.value) });
            inputs.extend(self.named_axes.then(|| node.integers("axes", &[-1, -2, -3][..sides.len()])));
            Call::new("Pad", inputs)
        };
        node.finish(call.choice("mode", self.fill, Fill::Constant))
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        let (rank, count) = (node.site.rank(), self.torch_axes(node.site.rank()));
        let sides = self.sides(rank)?;
        let has_batch = (3..=5).contains(&rank) && (1..=2).contains(&(rank - count));
        require!(self.fill == Fill::Constant || has_batch, "that fill needs a batch axis");
        let widths = sides.into_iter().rev().take(count).flatten().collect_vec();
        let fill = match self.fill {
            Fill::Constant => format!("value={}", float(self.value)),
            Fill::Reflect => "mode=\"reflect\"".into(),
            Fill::Edge => "mode=\"replicate\"".into(),
            Fill::Wrap => "mode=\"circular\"".into(),
        };
        node.call("F.pad", &format!("{widths:?}, {fill}"))
    }
}
