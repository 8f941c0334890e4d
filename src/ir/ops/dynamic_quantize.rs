//! Quantization whose scale and zero point come from the data at run time.

use ndarray::Zip;

use super::matmul::{depth, linear_shape, multiply, transposed};
use super::prelude::*;

attributes!(
    /// Its results are the quantized values, the scale and the zero point.
    DynamicQuantize {}
);
attributes!(DynamicLinear {});

/// PyTorch raises a smaller scale to this and Relay does not, so there is no agreed answer.
const SMALLEST_TORCH_SCALE: f64 = 6.1e-5;

struct Chosen {
    scale: Interval,
    zero_point: Interval,
}

impl Chosen {
    /// The parameters that map the range of `x`, with zero, onto the quantized values up to `top`. There are
    /// none if the scale may be as small as `floor`.
    fn from_range(eval: &Evaluation, x: &Intervals, top: f64, floor: f64) -> Option<Self> {
        let low = x.fold(Interval::ZERO, |low, x| low.min(*x));
        let high = x.fold(Interval::ZERO, |high, x| high.max(*x));
        // An ideal implementation has one range, so its error does not compound from layer to layer.
        let [low, high] = [low, high].map(|end| if eval.rules.nominal { Interval::point(end.mid()) } else { end });
        let scale = ((high - low) * top.recip()).blur(3.0 * eval.roundoff());
        // PyTorch may count down from the top quantized value, so the error goes with that.
        let position = (-low / scale).widen(4.0 * eval.roundoff() * top);
        (scale.lo > floor).then(|| Self { scale, zero_point: eval.rules.round(position).clamp(0.0, top) })
    }

    /// `x` in whole steps, before the zero point is added.
    fn steps(&self, eval: &Evaluation, x: Interval) -> Interval {
        let error = eval.roundoff() * self.zero_point.hi;
        eval.rules.round((x / self.scale).blur(3.0 * eval.roundoff()).widen(error))
    }
}

fn anything(eval: &Evaluation) -> Vec<Intervals> {
    eval.results.iter().map(|ty| Intervals::from_elem(&ty.shape[..], Interval::ANY)).collect()
}

impl Operator for DynamicQuantize {
    fn fits(site: &Site) -> bool {
        site.is_onnx() && site.is_float() && site.has_opset(11)
    }

    fn shapes(&self, operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
        let [x] = exactly(operands)?;
        Ok(vec![x.shape.clone(), vec![], vec![]])
    }

    fn element(&self, _: &NodeTypes, position: usize) -> Result<Element, String> {
        Ok(Element::plain(if position == 1 { DType::Float32 } else { DType::Uint8 }))
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        let Some(chosen) = Chosen::from_range(eval, operands[0], 255.0, DType::Float32.underflow()) else {
            return anything(eval);
        };
        let quantized = operands[0].mapv(|x| (chosen.steps(eval, x) + chosen.zero_point).clamp(0.0, 255.0));
        vec![quantized, array(&[], [chosen.scale]), array(&[], [chosen.zero_point])]
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        node.finish(node.call("DynamicQuantizeLinear"))
    }
}

impl Operator for DynamicLinear {
    fn fits(site: &Site) -> bool {
        site.dialect.framework == Framework::Torch
            && site.dialect.flow != Flow::Fx
            && site.is_float()
            && site.rank() >= 2
    }

    fn draw(choices: &mut Choices, site: &Site) -> (Self, Vec<Operand>) {
        let outputs = choices.pick(&[2, 3, 1, 4, 8]);
        let mut operands = vec![Operand::QuantizedWeight(vec![outputs, depth(site.shape())])];
        operands.extend(choices.evenly().then(|| Operand::Constant { shape: vec![outputs], low: -1.0, high: 1.0 }));
        (Self {}, operands)
    }

    fn shapes(&self, operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
        let shape = linear_shape(operands)?;
        require!(operands[1].is_quantized(), "its weight must be quantized");
        let suits = |bias: &&TensorType| bias.shape == [depth(&shape)] && bias.element == Element::FLOAT;
        require!(operands.get(2).is_none_or(suits), "its bias must be a float for each output");
        Ok(vec![shape])
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        let top = eval.rules.dynamic_range;
        let Some(chosen) = Chosen::from_range(eval, operands[0], top, SMALLEST_TORCH_SCALE) else {
            return anything(eval);
        };
        // The quantized values saturate as bytes, whatever range the scale was chosen for.
        let (least, most) = (-chosen.zero_point, Interval::point(255.0) - chosen.zero_point);
        let x = operands[0].mapv(|x| chosen.steps(eval, x).max(least).min(most) * chosen.scale);
        let mut sums = multiply(&x, &transposed(operands[1]), 4.0 * eval.roundoff());
        if let Some(bias) = operands.get(2) {
            Zip::from(&mut sums).and_broadcast(*bias).for_each(|sum, bias| {
                *sum = Interval::sum([*sum, *bias].into_iter(), eval.roundoff());
            });
        }
        vec![sums]
    }

    fn variants(&self, operands: &[&TensorType]) -> Vec<Variant> {
        holding([(Variant::Bias, operands.len() > 2), (Variant::LeftBatched, operands[0].rank() > 2)])
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        let (weight, parameters) = (&node.operands[1].shape, node.weight_and_bias(0)?);
        let make = if node.flow() == Flow::Direct { "dynamic_linear" } else { "converted_dynamic_linear" };
        Ok(Spelling::Module(format!("{make}({}, {}, {parameters})", weight[1], weight[0])))
    }
}
