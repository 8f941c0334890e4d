//! Softmax, layer norm and batch norm.

use itertools::Itertools;
use ndarray::Axis;

use super::pool::mean;
use super::prelude::*;

attributes!(Softmax {
    axis: i64 = -1,
    /// Normalize over `axis` and all after it, as ONNX does before opset 13.
    trailing_axes: bool = false,
});
attributes!(
    /// The operands are the input, then optionally a scale and a bias, which broadcast to it.
    LayerNorm {
        epsilon: f64 = 1e-5,
        /// Normalize over this axis and all after it.
        first_axis: i64 = -1,
        /// ONNX: two more results give the mean and the reciprocal of the deviation.
        statistics: bool = false,
    }
);
attributes!(
    /// The operands are the input, then the scale, bias, mean and variance of each channel.
    BatchNorm {
        epsilon: f64 = 1e-5,
        /// There is no scale or bias.
        unscaled: bool = false,
    }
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
        site.or_in_halves(|site| site.rank() > 0 && site.is_float_or_quantized() && !site.is_converted())
    }

    fn draw(choices: &mut Choices, site: &Site) -> (Self, Vec<Operand>) {
        let last = site.rank() - 1;
        let axis = if site.is_onnx() || site.has_opset(13) { last - choices.between(0, last) } else { last };
        // ONNX Runtime's quantized kernel overflows on a lone element.
        let longer = site.shape().iter().rposition(|size| *size > 1);
        let axis = longer.filter(|_| site.is_onnx_quantized() && site.shape()[axis] == 1).unwrap_or(axis);
        let trailing_axes = !site.has_opset(13) && axis != last;
        let axis = if site.has_opset(11) { choices.signed(axis, site.rank()) } else { axis as i64 };
        (Self { axis, trailing_axes }, vec![])
    }

    fn shapes(&self, operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
        let [x] = exactly(operands)?;
        axis_of(self.axis, x.rank())?;
        Ok(vec![x.shape.clone()])
    }

    fn has_own_qparams(&self, _: Framework) -> bool {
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
            node.call("torch.ops.quantized.softmax", &format!("{}, {}", self.axis, node.output_qparams()?))
        } else {
            node.call("torch.softmax", &self.axis.to_string())
        }
    }
}

/// The ranges from which a scale and a bias are drawn, and those of a mean and a variance.
const AFFINE: [(f64, f64); 2] = [(0.5, 2.0), (-1.0, 1.0)];
const MOMENTS: [(f64, f64); 2] = [(-1.0, 1.0), (0.5, 2.0)];

fn constants(shape: &[usize], ranges: &[(f64, f64)]) -> Vec<Operand> {
    ranges.iter().map(|&(low, high)| Operand::Constant { shape: shape.to_vec(), low, high }).collect()
}

/// The mean and the variance of some values.
fn moments(eval: &Evaluation, values: &[Interval]) -> (Interval, Interval) {
    let centre = mean(eval, values.iter().copied(), values.len());
    let mean_square = |origin| mean(eval, values.iter().map(|x| (*x - origin).turning(0.0, |d| d * d)), values.len());
    // The variance may be taken as E[x²] - E[x]², whose error goes with E[x²].
    let error = 3.0 * (values.len() + 2) as f64 * eval.roundoff() * mean_square(Interval::ZERO).hi;
    (centre, mean_square(centre).widen(error))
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
    let variance = variance.widen(2.0 * eval.precision().underflow());
    let deviation = variance.rising(|variance| (variance + epsilon).max(0.0).sqrt());
    // The sum, epsilon itself, the root, its reciprocal and the product.
    scale / deviation.blur(5.0 * eval.roundoff())
}

const ONE: Interval = Interval::point(1.0);

impl Operator for LayerNorm {
    fn fits(site: &Site) -> bool {
        site.or_in_halves(|site| site.is_float() && site.rank() > 0 && site.has_opset(17))
    }

    fn draw(choices: &mut Choices, site: &Site) -> (Self, Vec<Operand>) {
        let (last, is_free) = (site.rank() - 1, site.is_onnx() || site.is_aten());
        let first = if is_free && choices.sometimes() { choices.between(last.saturating_sub(2), last) } else { last };
        let first_axis = first as i64 - if site.is_onnx() && choices.sometimes() { 0 } else { site.rank() as i64 };
        let mut shape = site.shape()[first..].to_vec();
        if site.is_onnx() && choices.sometimes() {
            shape =
                choices.pick(&[site.shape()[last..].to_vec(), vec![1], [&[1][..first.min(1)], &shape[..]].concat()]);
        }
        let count = if site.is_aten() && choices.rarely() { 0 } else { choices.mostly(&[2, 1]) };
        let op =
            Self { epsilon: choices.mostly(&[1e-5, 0.1]), first_axis, statistics: site.is_onnx() && choices.rarely() };
        (op, constants(&shape, &AFFINE[..count]))
    }

    fn shapes(&self, operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
        let (x, first) = (operands[0], axis_of(self.first_axis, operands[0].rank())?);
        let suits = |other: &&TensorType| {
            other.element == x.element && broadcast(&other.shape, &x.shape).as_ref() == Some(&x.shape)
        };
        require!(operands.len() <= 3 && operands.iter().all(suits), "its scale and bias must broadcast to {x}");
        let groups = [&x.shape[..first], &vec![1; x.rank() - first]].concat();
        Ok(if self.statistics { vec![x.shape.clone(), groups.clone(), groups] } else { vec![x.shape.clone()] })
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        let (x, shape) = (operands[0].iter().copied().collect_vec(), eval.shape());
        let size = shape[valid_axis(self.first_axis, shape.len())..].iter().product();
        let groups = x.chunks(size).map(|group| moments(eval, group)).collect_vec();
        let spread = |position: usize, absent: Interval| match operands.get(position) {
            Some(operand) => operand.broadcast(shape).expect("shapes were checked").iter().copied().collect_vec(),
            None => vec![absent; x.len()],
        };
        let (scales, biases) = (spread(1, ONE), spread(2, Interval::ZERO));
        let normalized = (0..x.len()).map(|at| {
            let (centre, variance) = groups[at / size];
            affine(eval, x[at], centre, gain(eval, scales[at], variance, self.epsilon), biases[at])
        });
        let mut results = vec![array(shape, normalized)];
        if let Some(TensorType { shape, .. }) = eval.results.get(1) {
            results.push(array(shape, groups.iter().map(|(centre, _)| *centre)));
            results.push(array(shape, groups.iter().map(|(_, variance)| gain(eval, ONE, *variance, self.epsilon))));
        }
        results
    }

    fn variants(&self, operands: &[&TensorType]) -> Vec<Variant> {
        let own = &operands[0].shape[valid_axis(self.first_axis, operands[0].rank())..];
        holding([
            (Variant::Bias, operands.len() > 2),
            (Variant::Broadcast, operands[1..].iter().any(|other| other.shape != own)),
        ])
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        require!(node.operands.len() > 1, "ONNX needs a scale");
        require!(!self.statistics || node.site.x.dtype() == DType::Float32, "its statistics are float32");
        node.finish(node.call("LayerNormalization").unless("epsilon", self.epsilon, 1e-5).unless(
            "axis",
            self.first_axis,
            -1,
        ))
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        let shape = &node.site.shape()[valid_axis(self.first_axis, node.site.rank())..];
        require!(node.operands[1..].iter().all(|other| other.shape == shape), "PyTorch does not broadcast a scale");
        require!(!self.statistics, "PyTorch returns no statistics");
        let parameters: String = node.inputs[1..].iter().map(|name| format!(", {name}")).collect();
        node.call("F.layer_norm", &format!("{shape:?}{parameters}, eps={}", float(self.epsilon)))
    }
}

impl Operator for BatchNorm {
    fn fits(site: &Site) -> bool {
        site.or_in_halves(|site| site.is_float() && site.rank() >= 2)
    }

    fn draw(choices: &mut Choices, site: &Site) -> (Self, Vec<Operand>) {
        let op = Self { epsilon: choices.mostly(&[1e-5, 0.1]), unscaled: site.is_aten() && choices.rarely() };
        let ranges = holding([(AFFINE, !op.unscaled), (MOMENTS, true)]).concat();
        (op, constants(&site.shape()[1..2], &ranges))
    }

    fn shapes(&self, operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
        let x = if self.unscaled { exactly::<3>(operands)?[0] } else { exactly::<5>(operands)?[0] };
        let suits = |vector: &&TensorType| vector.shape == x.shape[1..2] && vector.element == x.element;
        require!(operands[1..].iter().all(suits), "its parameters must be float vectors of {}", x.shape[1]);
        Ok(vec![x.shape.clone()])
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        let mut result = operands[0].clone();
        for (channel, mut x) in result.axis_iter_mut(Axis(1)).enumerate() {
            let [scale, bias] =
                if self.unscaled { [ONE, Interval::ZERO] } else { [1, 2].map(|at| operands[at][channel]) };
            let [mean, variance] = [2, 1].map(|back| operands[operands.len() - back][channel]);
            let gain = gain(eval, scale, variance, self.epsilon);
            x.mapv_inplace(|x| affine(eval, x, mean, gain, bias));
        }
        vec![result]
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        require!(!self.unscaled, "ONNX needs a scale and a bias");
        node.finish(node.call("BatchNormalization").unless("epsilon", self.epsilon, 1e-5))
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        let order: &[usize] = if self.unscaled { &[1, 2] } else { &[3, 4, 1, 2] };
        let parameters = order.iter().map(|at| &node.inputs[*at]).join(", ");
        node.call("F.batch_norm", &format!("{parameters}, eps={}", float(self.epsilon)))
    }
}
