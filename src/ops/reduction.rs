//! Means and maxima over whole axes.

use itertools::Itertools;

use super::attributes::settings;
use super::operator::{Framework, Operand, Operator, Rounding, Site, axis_of, exactly, require, valid_axis};
use super::pool::mean;
use super::torch::{self, Spelling};
use super::{Dice, Evaluation, onnx, python};
use crate::tensor::{Interval, Intervals, Shape, TensorType, array};

settings!(GlobalAvgPool2d {
    /// The layout is NHWC, as only the quantized operator allows.
    channels_last: bool = false,
});
settings!(GlobalMaxPool2d {});
settings!(Mean { axes: Vec<i64> = vec![-1], keep_dims: bool = false });

/// Applies `f` to each group of elements that differ only along `axes`.
fn reduce(eval: &Evaluation, x: &Intervals, axes: &[usize], f: impl Fn(&[Interval]) -> Interval) -> Vec<Intervals> {
    let order = (0..x.ndim()).sorted_by_key(|axis| axes.contains(axis)).collect_vec();
    let elements = x.view().permuted_axes(order).iter().copied().collect_vec();
    let groups = elements.chunks(axes.iter().map(|axis| x.shape()[*axis]).product());
    vec![array(eval.shape(), groups.map(f))]
}

fn average(eval: &Evaluation, x: &Intervals, axes: &[usize]) -> Vec<Intervals> {
    reduce(eval, x, axes, |group| mean(eval, group.iter().copied(), group.len()))
}

fn reduced_shape(x: &TensorType, axes: &[usize], keep_dims: bool) -> Vec<Shape> {
    let size = |(axis, size): (usize, &usize)| if axes.contains(&axis) { keep_dims.then_some(1) } else { Some(*size) };
    vec![x.shape.iter().enumerate().filter_map(size).collect()]
}

impl GlobalAvgPool2d {
    fn axes(&self) -> [usize; 2] {
        if self.channels_last { [1, 2] } else { [2, 3] }
    }
}

impl Operator for GlobalAvgPool2d {
    fn fits(site: &Site) -> bool {
        site.rank() == 4 && site.is_float_or_codes() && site.needs_onnx()
    }

    fn draw(dice: &mut Dice, site: &Site) -> (Self, Vec<Operand>) {
        (Self { channels_last: site.is_codes() && dice.sometimes() }, vec![])
    }

    fn shapes(&self, operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
        let [x] = exactly(operands)?;
        require!(x.is_quantized() || !self.channels_last, "only the quantized form has channels_last");
        Ok(reduced_shape(x, &self.axes(), true))
    }

    fn has_own_grid(&self, _: Framework) -> bool {
        true
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        average(eval, operands[0], &self.axes())
    }

    fn rounding(&self) -> Rounding {
        Rounding::EachOperand
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        let call = node.either("GlobalAveragePool", "QLinearGlobalAveragePool")?;
        node.finish(call.flag("channels_last", self.channels_last))
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        node.call("F.adaptive_avg_pool2d", "1")
    }
}

impl Operator for GlobalMaxPool2d {
    fn fits(site: &Site) -> bool {
        site.rank() == 4 && site.is_float()
    }

    fn shapes(&self, operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
        Ok(reduced_shape(exactly::<1>(operands)?[0], &[2, 3], true))
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        reduce(eval, operands[0], &[2, 3], |group| group.iter().fold(group[0], |a, b| a.max(*b)))
    }

    fn rounding(&self) -> Rounding {
        Rounding::Never
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        node.finish(node.call("GlobalMaxPool"))
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        node.call("F.max_pool2d", &format!("{:?}", &node.site.shape()[2..]))
    }
}

impl Operator for Mean {
    fn fits(site: &Site) -> bool {
        site.rank() > 0 && (site.is_float() || site.torch_codes())
    }

    fn draw(dice: &mut Dice, site: &Site) -> (Self, Vec<Operand>) {
        let rank = site.rank();
        let last = rank - 1 - dice.between(0, rank - 1);
        let first = last - usize::from(last > 0 && dice.evenly());
        // Negative axes came with opset 11.
        let signed = |axis| if site.has_opset(11) { dice.signed(axis, rank) } else { axis as i64 };
        (Self { axes: (first..=last).map(signed).collect(), keep_dims: dice.evenly() }, vec![])
    }

    fn shapes(&self, operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
        let [x] = exactly(operands)?;
        let axes: Vec<usize> = self.axes.iter().map(|axis| axis_of(*axis, x.rank())).try_collect()?;
        require!(!axes.is_empty() && axes.iter().all_unique(), "it needs distinct axes");
        Ok(reduced_shape(x, &axes, self.keep_dims))
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        let x = operands[0];
        average(eval, x, &self.axes.iter().map(|axis| valid_axis(*axis, x.ndim())).collect_vec())
    }

    fn rounding(&self) -> Rounding {
        Rounding::ToInputGrid
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        require!(node.opset() >= 11 || self.axes.iter().all(|axis| *axis >= 0), "negative axes need opset 11");
        let call = if node.opset() < 18 {
            node.call("ReduceMean").set("axes", &self.axes)
        } else {
            onnx::Call::new("ReduceMean", [node.input(0), node.integers("axes", &self.axes)])
        };
        node.finish(call.unless("keepdims", u8::from(self.keep_dims), 1))
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        node.call("torch.mean", &format!("{:?}, {}", self.axes, python::boolean(self.keep_dims)))
    }
}
