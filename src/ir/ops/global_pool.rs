//! Pools over a whole image.

use super::pool::mean;
use super::prelude::*;
use super::reduction::{reduce, reduced_shape};

attributes!(GlobalAvgPool2d {
    /// The layout is NHWC, as only the quantized operator allows.
    channels_last: bool = false,
});
attributes!(GlobalMaxPool2d {});

fn average(eval: &Evaluation, x: &Intervals, axes: &[usize]) -> Vec<Intervals> {
    reduce(eval, x, axes, |group| mean(eval, group.iter().copied(), group.len()))
}

impl GlobalAvgPool2d {
    fn axes(&self) -> [usize; 2] {
        if self.channels_last { [1, 2] } else { [2, 3] }
    }
}

impl Operator for GlobalAvgPool2d {
    fn fits(site: &Site) -> bool {
        site.rank() == 4 && site.is_float_or_quantized() && site.needs_onnx()
    }

    fn draw(choices: &mut Choices, site: &Site) -> (Self, Vec<Operand>) {
        (Self { channels_last: site.is_quantized_byte() && choices.sometimes() }, vec![])
    }

    fn shapes(&self, operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
        let [x] = exactly(operands)?;
        require!(x.is_quantized() || !self.channels_last, "only the quantized form has channels_last");
        Ok(reduced_shape(x, &self.axes(), true))
    }

    fn has_own_qparams(&self, _: Framework) -> bool {
        true
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        average(eval, operands[0], &self.axes())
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

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        node.finish(node.call("GlobalMaxPool"))
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        node.call("F.max_pool2d", &format!("{:?}", &node.site.shape()[2..]))
    }
}
