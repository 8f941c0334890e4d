//! RMS norm and log-softmax.

use ndarray::Axis;

use super::concat_reshape_transpose::draw_axis;
use super::pool::mean;
use super::prelude::*;

attributes!(
    /// Over `axis` and all after it. The operands are the input and a scale, which PyTorch may omit.
    RmsNorm { axis: i64 = -1, epsilon: f64 = 1e-5 }
);
attributes!(LogSoftmax {
    axis: i64 = -1,
    /// Normalize over `axis` and all after it, as ONNX does before opset 13.
    trailing_axes: bool = false,
});

/// What PyTorch takes for `eps=None`.
const MACHINE_EPSILON: f64 = f32::EPSILON as f64;

/// Rewrites each lane along `axis`, or each run of that axis and all after it.
fn each_lane(x: &Intervals, axis: i64, trailing: bool, f: impl Fn(&[Interval]) -> Vec<Interval>) -> Intervals {
    let (axis, mut shape) = (valid_axis(axis, x.ndim()), x.shape().to_vec());
    if trailing {
        let size = shape.drain(axis..).product();
        shape.push(size);
    }
    let mut result = array(&shape, x.iter().copied());
    for mut lane in result.lanes_mut(Axis(axis)) {
        let values = f(&lane.to_vec());
        lane.assign(&ndarray::aview1(&values));
    }
    array(x.shape(), result)
}

impl Operator for RmsNorm {
    fn fits(site: &Site) -> bool {
        site.is_real() && site.rank() > 0 && site.has_opset(23)
    }

    fn draw(choices: &mut Choices, site: &Site) -> (Self, Vec<Operand>) {
        let last = site.rank() - 1;
        let axis = if choices.sometimes() { choices.between(0, last) } else { last };
        let first = if site.is_onnx() && choices.sometimes() { choices.between(axis, last) } else { axis };
        let scale = Operand::Constant { shape: site.shape()[first..].to_vec(), low: 0.5, high: 2.0 };
        let axis = if site.is_onnx() && choices.sometimes() { axis as i64 } else { axis as i64 - site.rank() as i64 };
        let has_scale = site.needs_onnx() || choices.usually();
        (
            Self { axis, epsilon: choices.mostly(&[1e-5, 0.1, MACHINE_EPSILON]) },
            has_scale.then_some(scale).into_iter().collect(),
        )
    }

    fn shapes(&self, operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
        let x = operands[0];
        let normalized = &x.shape[axis_of(self.axis, x.rank())?..];
        if operands.len() > 1 {
            let [_, scale] = exactly(operands)?;
            let spreads = broadcast(normalized, &scale.shape).is_some_and(|shape| shape == normalized);
            require!(spreads && scale.element == x.element, "{scale} is no scale for {x}");
        }
        Ok(vec![x.shape.clone()])
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        let mut result = each_lane(operands[0], self.axis, true, |lane| {
            let squares = lane.iter().map(|x| x.square().blur(eval.roundoff()));
            let root = mean(eval, squares, lane.len()).rising(|mean| (mean + self.epsilon).max(0.0).sqrt());
            // The sum, epsilon itself, the root, its reciprocal and the two products.
            lane.iter().map(|x| (*x / root).blur(8.0 * eval.roundoff())).collect()
        });
        if let Some(scale) = operands.get(1) {
            result.zip_mut_with(scale, |x, scale| *x = if x.is_bounded() { *x * *scale } else { *x });
        }
        vec![result]
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        require!(node.operands.len() == 2, "ONNX needs a scale");
        node.finish(node.call("RMSNormalization").unless("axis", self.axis, -1).unless("epsilon", self.epsilon, 1e-5))
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        let shape = &node.site.shape()[valid_axis(self.axis, node.site.rank())..];
        require!(node.operands.get(1).is_none_or(|scale| scale.shape == shape), "PyTorch's scale does not broadcast");
        let scale = node.inputs.get(1).map_or("None", String::as_str);
        let is_default = self.epsilon == MACHINE_EPSILON && node.site.is_float();
        node.call(
            "F.rms_norm",
            &format!("{shape:?}, {scale}, {}", if is_default { "None".into() } else { float(self.epsilon) }),
        )
    }
}

impl Operator for LogSoftmax {
    fn fits(site: &Site) -> bool {
        site.is_real() && site.rank() > 0
    }

    fn draw(choices: &mut Choices, site: &Site) -> (Self, Vec<Operand>) {
        let last = site.rank() - 1;
        let axis = if site.is_onnx() || site.has_opset(13) { last - choices.between(0, last) } else { last };
        (Self { axis: draw_axis(choices, site, axis), trailing_axes: !site.has_opset(13) && axis != last }, vec![])
    }

    fn shapes(&self, operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
        let [x] = exactly(operands)?;
        axis_of(self.axis, x.rank())?;
        Ok(vec![x.shape.clone()])
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        vec![each_lane(operands[0], self.axis, self.trailing_axes, |lane| {
            let top = lane.iter().fold(lane[0], |top, x| top.max(*x));
            let log_sum = |end: fn(&Interval) -> f64| {
                end(&top) + lane.iter().map(|x| (end(x) - end(&top)).exp()).sum::<f64>().ln()
            };
            let total = Interval::new(log_sum(|x| x.lo), log_sum(|x| x.hi));
            // A relative error of the sum is an absolute error of its logarithm, which has its own.
            let count = lane.len() as f64;
            let error = eval.library_error() * (1.0 + count.ln()) + count * eval.roundoff();
            let rounded = |x: &Interval| 4.0 * eval.roundoff() * (x.magnitude() + total.magnitude());
            lane.iter().map(|x| (*x - total).widen(error + rounded(x))).collect()
        })]
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        let (opset, rank) = (node.opset(), node.site.rank());
        let is_last = valid_axis(self.axis, rank) == rank - 1;
        require!(is_last || self.trailing_axes == (opset < 13), "trailing_axes goes with opsets before 13");
        require!(opset >= 11 || self.axis >= 0, "a negative axis needs opset 11");
        node.finish(node.call("LogSoftmax").unless("axis", self.axis, if opset < 13 { 1 } else { -1 }))
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        require!(!self.trailing_axes, "PyTorch normalizes over one axis");
        node.call("torch.log_softmax", &self.axis.to_string())
    }
}
