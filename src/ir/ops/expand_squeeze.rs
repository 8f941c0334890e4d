//! Operators that add, remove or stretch axes of size 1.

use itertools::Itertools;

use super::concat_reshape_transpose::{check_axis, copied, draw_axis, is_movable};
use super::prelude::*;

/// The generator adds no axis to a tensor that has this many.
const MOST_AXES: usize = 6;

attributes!(
    /// Broadcasts the operand with `shape`, in which a 1 keeps the operand's size.
    Expand { shape: Vec<usize> = vec![1], sizes: ShapeSource = ShapeSource::Constant }
);
attributes!(
    /// No axes means all those of size 1. PyTorch passes over a named axis that is longer.
    Squeeze { axes: Vec<i64> = vec![] }
);
attributes!(
    /// The axes are those of the result.
    Unsqueeze { axes: Vec<i64> = vec![0] }
);

pub fn distinct_axes(axes: &[i64], rank: usize) -> Result<Vec<usize>, String> {
    let axes: Vec<usize> = axes.iter().map(|axis| axis_of(*axis, rank)).try_collect()?;
    require!(axes.iter().all_unique(), "it needs distinct axes");
    Ok(axes)
}

fn write_onnx(node: &mut onnx::Node, op_type: &'static str, axes: &[i64]) -> Result<(), String> {
    axes.iter().try_for_each(|axis| check_axis(node, *axis))?;
    let call = with_axes(node, op_type, "axes", node.input(0), axes);
    node.finish(call)
}

fn fits(site: &Site) -> bool {
    is_movable(site) && !(site.is_torch_quantized() && site.is_converted())
}

impl Expand {
    /// The target's sizes, with the operand's own where it keeps them, for each of the last `rank` axes.
    fn target(&self, operand_rank: usize, rank: usize) -> Vec<Size> {
        let size = |back: usize| match self.shape.len().checked_sub(back).map_or(1, |at| self.shape[at]) {
            1 if back <= operand_rank => Size::Of(operand_rank - back),
            size => Size::Fixed(size as i64),
        };
        (1..=rank).rev().map(size).collect()
    }
}

impl Operator for Expand {
    fn fits(site: &Site) -> bool {
        fits(site)
    }

    fn draw(choices: &mut Choices, site: &Site) -> (Self, Vec<Operand>) {
        let mut size = |own: &usize| if *own == 1 { choices.pick(&[2, 3, 1]) } else { choices.pick(&[1, *own]) };
        let mut shape = site.shape().iter().map(&mut size).collect_vec();
        if shape.is_empty() || site.rank() < MOST_AXES && choices.evenly() {
            shape.insert(0, choices.pick(&[2, 1, 3]));
        } else if site.needs_onnx() && choices.sometimes() {
            shape.drain(..choices.between(0, shape.len() - 1));
        }
        (Self { shape, sizes: ShapeSource::draw(choices, site) }, vec![])
    }

    fn shapes(&self, operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
        let [x] = exactly(operands)?;
        require!(!self.shape.is_empty(), "it needs a shape");
        Ok(vec![
            broadcast(&x.shape, &self.shape).ok_or_else(|| format!("{:?} cannot become {:?}", x.shape, self.shape))?,
        ])
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        copied(eval, operands[0].broadcast(eval.shape()).expect("shapes were checked"))
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        let shape = match self.sizes {
            ShapeSource::Constant => node.integers("shape", &self.shape),
            sizes => sizes.onnx(node, &self.target(node.site.rank(), self.shape.len()))?,
        };
        node.finish(Call::new("Expand", [node.input(0), shape]))
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        let size = |size: &Size| match (size, self.sizes) {
            (Size::Of(_), ShapeSource::Constant) => "-1".into(),
            _ => size.torch(node.x()),
        };
        let sizes = self.target(node.site.rank(), node.results[0].rank()).iter().map(size).join(", ");
        Ok(Spelling::Expression(format!("{}.expand({sizes})", node.x())))
    }
}

impl Operator for Squeeze {
    fn fits(site: &Site) -> bool {
        fits(site) && site.rank() > 0
    }

    fn draw(choices: &mut Choices, site: &Site) -> (Self, Vec<Operand>) {
        let is_named = |size: &usize| if *size == 1 { choices.usually() } else { site.is_aten() && choices.rarely() };
        let axes = site.shape().iter().positions(is_named).collect_vec();
        let most = if site.needs_onnx() || site.is_aten() { axes.len() } else { 1 };
        (Self { axes: axes.into_iter().rev().take(most).map(|axis| draw_axis(choices, site, axis)).collect() }, vec![])
    }

    fn shapes(&self, operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
        let [x] = exactly(operands)?;
        let axes = distinct_axes(&self.axes, x.rank())?;
        let stays = |(axis, size): &(usize, &usize)| **size > 1 || !(axes.is_empty() || axes.contains(axis));
        Ok(vec![x.shape.iter().enumerate().filter(stays).map(|(_, size)| *size).collect()])
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        copied(eval, operands[0].view())
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        let removed = node.site.rank() - node.results[0].rank();
        require!(self.axes.is_empty() || self.axes.len() == removed, "ONNX squeezes only an axis of size 1");
        write_onnx(node, "Squeeze", &self.axes)
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        let axes = if self.axes.len() > 1 { format!("{:?}", self.axes) } else { self.axes.iter().join("") };
        // An export fixes which axes go, so sizes that change the rank must not pass for the same program.
        let rank = if node.site.is_aten() { format!("  # to rank {}", node.results[0].rank()) } else { String::new() };
        Ok(Spelling::Expression(format!("{}.squeeze({axes}){rank}", node.x())))
    }
}

impl Operator for Unsqueeze {
    fn fits(site: &Site) -> bool {
        fits(site) && site.rank() < MOST_AXES + 2
    }

    fn draw(choices: &mut Choices, site: &Site) -> (Self, Vec<Operand>) {
        let count = if site.is_onnx() && site.rank() < MOST_AXES { choices.mostly(&[1, 2]) } else { 1 };
        let rank = site.rank() + count;
        let mut free = (0..rank).collect_vec();
        let mut axis = |_| {
            let axis = free.remove(choices.between(0, free.len() - 1));
            if site.has_opset(11) { choices.signed(axis, rank) } else { axis as i64 }
        };
        (Self { axes: (0..count).map(&mut axis).collect() }, vec![])
    }

    fn shapes(&self, operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
        let [x] = exactly(operands)?;
        require!(!self.axes.is_empty(), "it needs an axis");
        let mut shape = x.shape.clone();
        distinct_axes(&self.axes, x.rank() + self.axes.len())?
            .into_iter()
            .sorted()
            .for_each(|axis| shape.insert(axis, 1));
        Ok(vec![shape])
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        copied(eval, operands[0].view())
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        write_onnx(node, "Unsqueeze", &self.axes)
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        let [axis] = self.axes[..] else { return Err("PyTorch adds one axis at a time".into()) };
        Ok(Spelling::Expression(format!("{}.unsqueeze({axis})", node.x())))
    }
}
