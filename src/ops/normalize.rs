//! Softmax, layer norm and batch norm.

use ndarray::Axis;

use super::attributes::settings;
use super::operator::{Framework, Operand, Operator, Rounding, Site, axis_of, exactly, require, valid_axis, weighted};
use super::pool::mean;
use super::python::float;
use super::torch::{self, Spelling};
use super::{Dice, Evaluation, Usage, holding, onnx};
use crate::tensor::{Element, Interval, Intervals, Shape, TensorType, array};

settings!(Softmax {
    axis: i64 = -1,
    /// Normalize over `axis` and all after it, as ONNX does before opset 13.
    trailing_axes: bool = false,
});
settings!(
    /// Over the last axis. The operands are the input, a scale and an optional bias.
    LayerNorm { epsilon: f64 = 1e-5 }
);
settings!(
    /// The operands are the input, then the scale, bias, mean and variance of each channel.
    BatchNorm { epsilon: f64 = 1e-5 }
);

fn softmax(eval: &Evaluation, lane: &[Interval]) -> Vec<Interval> {
    let top = lane.iter().fold(f64::MIN, |top, x| top.max(x.hi));
    // Subtracting the maximum rounds, and the exponential turns that into a relative error.
    let power = |x: &Interval| x.widen(2.0 * eval.roundoff() * (top - x.lo)).rising(|x| (x - top).exp());
    let powers: Vec<Interval> = lane.iter().map(power).collect();
    let total = Interval::sum(powers.iter().copied(), 0.0);
    let share = |own: &Interval| {
        let others = Interval::new(total.lo - own.lo, total.hi - own.hi).relu();
        let share = Interval::new((own.lo / (own.lo + others.hi)).max(0.0), (own.hi / (own.hi + others.lo)).min(1.0));
        share.blur(lane.len() as f64 * eval.roundoff()).widen(eval.library_error())
    };
    powers.iter().map(share).collect()
}

impl Operator for Softmax {
    fn fits(site: &Site) -> bool {
        site.rank() > 0 && site.is_float_or_codes() && !site.is_converted()
    }

    fn draw(dice: &mut Dice, site: &Site) -> (Self, Vec<Operand>) {
        let last = site.rank() - 1;
        let axis = if site.is_onnx() || site.has_opset(13) { last - dice.between(0, last) } else { last };
        // ONNX Runtime's quantized kernel overflows on a lone element.
        let longer = site.shape().iter().rposition(|size| *size > 1);
        let axis = longer.filter(|_| site.onnx_codes() && site.shape()[axis] == 1).unwrap_or(axis);
        let trailing_axes = !site.has_opset(13) && axis != last;
        let axis = if site.has_opset(11) { dice.signed(axis, site.rank()) } else { axis as i64 };
        (Self { axis, trailing_axes }, vec![])
    }

    fn shapes(&self, operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
        let [x] = exactly(operands)?;
        axis_of(self.axis, x.rank())?;
        Ok(vec![x.shape.clone()])
    }

    fn has_own_grid(&self, _: Framework) -> bool {
        true
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        let axis = valid_axis(self.axis, eval.shape().len());
        let mut shape = eval.shape().to_vec();
        if self.trailing_axes {
            let size = shape.drain(axis..).product();
            shape.push(size);
        }
        let mut result = array(&shape, operands[0].iter().copied());
        for mut lane in result.lanes_mut(Axis(axis)) {
            let shares = softmax(eval, &lane.to_vec());
            lane.assign(&ndarray::aview1(&shares));
        }
        vec![array(eval.shape(), result)]
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        let (opset, rank) = (node.opset(), node.site.rank());
        let is_last = valid_axis(self.axis, rank) == rank - 1;
        require!(is_last || self.trailing_axes == (opset < 13), "trailing_axes goes with opsets before 13");
        require!(opset >= 11 || self.axis >= 0, "a negative axis needs opset 11");
        let call = node.either("Softmax", "QLinearSoftmax")?;
        node.finish(if node.is_quantized() {
            call.set("axis", self.axis).set("opset", opset.min(13))
        } else {
            call.unless("axis", self.axis, if opset < 13 { 1 } else { -1 })
        })
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        require!(!self.trailing_axes, "PyTorch normalizes over one axis");
        if node.is_quantized() {
            node.call("torch.ops.quantized.softmax", &format!("{}, {}", self.axis, node.output_grid()?))
        } else {
            node.call("torch.softmax", &self.axis.to_string())
        }
    }
}

fn constants(size: usize, ranges: &[(f64, f64)]) -> Vec<Operand> {
    ranges.iter().map(|&(low, high)| Operand::Constant { shape: vec![size], low, high }).collect()
}

fn check_vectors(vectors: &[&TensorType], size: usize) -> Result<(), String> {
    let suits = |vector: &&TensorType| vector.shape == [size] && vector.element == Element::FLOAT;
    require!(vectors.iter().all(suits), "its parameters must be float vectors of {size}");
    Ok(())
}

/// `(x - mean) * gain + bias`, which may also be computed as `x * gain + (bias - mean * gain)`.
fn affine(eval: &Evaluation, x: Interval, mean: Interval, gain: Interval, bias: Interval) -> Interval {
    if !gain.is_bounded() {
        return Interval::ANY;
    }
    let size = (x.magnitude() + mean.magnitude()) * gain.magnitude() + bias.magnitude();
    ((x - mean) * gain + bias).widen(4.0 * eval.roundoff() * size)
}

fn gain(eval: &Evaluation, scale: Interval, variance: Interval, epsilon: f64) -> Interval {
    let deviation = variance.rising(|variance| (variance + epsilon).max(0.0).sqrt());
    // The sum, epsilon itself, the root, its reciprocal and the product.
    scale / deviation.blur(5.0 * eval.roundoff())
}

impl Operator for LayerNorm {
    fn fits(site: &Site) -> bool {
        site.is_float() && site.rank() > 0 && site.has_opset(17)
    }

    fn draw(dice: &mut Dice, site: &Site) -> (Self, Vec<Operand>) {
        let ranges = &[(0.5, 2.0), (-1.0, 1.0)][..if dice.sometimes() { 1 } else { 2 }];
        (Self { epsilon: dice.mostly(&[1e-5, 0.1]) }, constants(site.shape()[site.rank() - 1], ranges))
    }

    fn shapes(&self, operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
        let (x, ..) = weighted(operands)?;
        check_vectors(&operands[1..], x.shape[x.rank() - 1])?;
        Ok(vec![x.shape.clone()])
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        let mut result = operands[0].clone();
        for mut row in result.rows_mut() {
            let centre = mean(eval, row.iter().copied(), row.len());
            let mean_square = |origin| mean(eval, row.iter().map(|x| (*x - origin).turning(0.0, |d| d * d)), row.len());
            // The variance may be taken as E[x²] - E[x]², whose error goes with E[x²].
            let error = 3.0 * (row.len() + 2) as f64 * eval.roundoff() * mean_square(Interval::ZERO).hi;
            let variance = mean_square(centre).widen(error);
            for (i, x) in row.iter_mut().enumerate() {
                let bias = operands.get(2).map_or(Interval::ZERO, |bias| bias[i]);
                *x = affine(eval, *x, centre, gain(eval, operands[1][i], variance, self.epsilon), bias);
            }
        }
        vec![result]
    }

    fn usages(&self, operands: &[&TensorType]) -> Vec<Usage> {
        holding([(Usage::Bias, operands.len() > 2)])
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        node.finish(node.call("LayerNormalization").unless("epsilon", self.epsilon, 1e-5))
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        let (shape, parameters) = (&node.operands[1].shape, node.inputs[1..].join(", "));
        node.call("F.layer_norm", &format!("{shape:?}, {parameters}, eps={}", float(self.epsilon)))
    }
}

impl Operator for BatchNorm {
    fn fits(site: &Site) -> bool {
        site.is_float() && site.rank() >= 2
    }

    fn draw(dice: &mut Dice, site: &Site) -> (Self, Vec<Operand>) {
        let ranges = [(0.5, 2.0), (-1.0, 1.0), (-1.0, 1.0), (0.5, 2.0)];
        (Self { epsilon: dice.mostly(&[1e-5, 0.1]) }, constants(site.shape()[1], &ranges))
    }

    fn shapes(&self, operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
        let [x, ..] = exactly::<5>(operands)?;
        check_vectors(&operands[1..], x.shape[1])?;
        Ok(vec![x.shape.clone()])
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        let mut result = operands[0].clone();
        for (channel, mut x) in result.axis_iter_mut(Axis(1)).enumerate() {
            let [scale, bias, mean, variance] = [1, 2, 3, 4].map(|i| operands[i][channel]);
            let gain = gain(eval, scale, variance, self.epsilon);
            x.mapv_inplace(|x| affine(eval, x, mean, gain, bias));
        }
        vec![result]
    }

    fn rounding(&self) -> Rounding {
        Rounding::EachOperand
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        node.finish(node.call("BatchNormalization").unless("epsilon", self.epsilon, 1e-5))
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        let parameters = [3, 4, 1, 2].map(|i| &node.inputs[i][..]).join(", ");
        node.call("F.batch_norm", &format!("{parameters}, eps={}", float(self.epsilon)))
    }
}
