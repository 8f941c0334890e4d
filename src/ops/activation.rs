//! Functions of one element.

use super::attributes::settings;
use super::onnx::{self, Call};
use super::operator::{Framework, Operand, Operator, Rounding, Signature, Site, require};
use super::python::float;
use super::torch::{self, Spelling};
use super::{Dice, Evaluation};
use crate::tensor::{DType, Element, Grid, Interval, Intervals};

settings!(Relu {});
settings!(Relu6 {
    /// PyTorch: call `quantized::relu6`, not `aten::relu6`.
    quantized_kernel: bool = false,
});
settings!(Clip { min: Option<f64> = None, max: Option<f64> = None });
settings!(LeakyRelu { alpha: f64 = 0.01 });
settings!(Sigmoid {});
settings!(Tanh {});
settings!(Hardsigmoid { alpha: f64 = 1.0 / 6.0, beta: f64 = 0.5 });
settings!(Hardswish {});
settings!(Abs {});
settings!(Gelu {});

/// The result's type where PyTorch's kernel fixes the output grid, given here for `quint8`.
fn fixed_in_torch(signature: &Signature, scale: f64, zero_point: i32) -> Result<Element, String> {
    let x = signature.operands[0];
    if signature.framework != Framework::Torch || !x.is_quantized() {
        return signature.inherited(true);
    }
    require!(signature.declared.is_none(), "PyTorch fixes its output scale: give no `type`");
    let lowest = x.dtype().range().0 as i32;
    Ok(Element::quantized(x.dtype(), Grid::new(scale, lowest + zero_point)))
}

fn clip_in_onnx(node: &mut onnx::Node, min: Option<f64>, max: Option<f64>) -> Result<(), String> {
    let mut call = node.call("Clip");
    if node.opset() < 11 {
        for (name, bound) in [("min", min), ("max", max)] {
            if let Some(bound) = bound {
                call = call.set(name, bound);
            }
        }
    } else {
        let mut bound = |role, bound: Option<f64>| bound.map(|b| node.scalar(role, b)).unwrap_or_default();
        let (min, max) = (bound("min", min), bound("max", max));
        call = Call::new("Clip", [node.input(0), min, max]);
    }
    node.finish(call)
}

impl Operator for Relu {
    fn fits(site: &Site) -> bool {
        site.is_float() || site.torch_codes()
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        eval.map(operands, Interval::relu)
    }

    fn rounding(&self) -> Rounding {
        Rounding::Never
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        node.finish(node.call("Relu"))
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        node.call("torch.relu", "")
    }
}

impl Operator for Relu6 {
    fn fits(site: &Site) -> bool {
        Relu::fits(site)
    }

    fn draw(dice: &mut Dice, site: &Site) -> (Self, Vec<Operand>) {
        (Self { quantized_kernel: site.torch_codes() && !site.is_converted() && dice.evenly() }, vec![])
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        eval.map(operands, |x| x.clamp(0.0, 6.0))
    }

    fn rounding(&self) -> Rounding {
        Rounding::ToInputGrid
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        clip_in_onnx(node, Some(0.0), Some(6.0))
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        require!(!self.quantized_kernel || node.is_quantized(), "that kernel takes codes");
        node.call(if self.quantized_kernel { "torch.ops.quantized.relu6" } else { "F.relu6" }, "")
    }
}

impl Operator for Clip {
    fn fits(site: &Site) -> bool {
        Relu::fits(site)
    }

    fn draw(dice: &mut Dice, site: &Site) -> (Self, Vec<Operand>) {
        let min = dice.pick(&[-1.0, 0.0, -0.37, -2.5, 0.26]);
        let max = dice.pick(&[1.0, 6.0, 0.83, 2.5, 0.5]);
        // qnnpack's kernel insists on both bounds.
        let needs_both = site.qnnpack_codes();
        let choices = [(Some(min), Some(max)), (Some(min), None), (None, Some(max))];
        let (min, max) = if needs_both { choices[0] } else { dice.mostly(&choices) };
        (Self { min, max }, vec![])
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        let bound = |bound: Option<f64>, none| bound.map_or(none, |b| DType::Float32.nearest(b));
        let (min, max) = (bound(self.min, f64::MIN), bound(self.max, f64::MAX));
        eval.map(operands, |x| x.clamp(min, max))
    }

    fn rounding(&self) -> Rounding {
        Rounding::ToInputGrid
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        clip_in_onnx(node, self.min, self.max)
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        require!(self.min.or(self.max).is_some(), "PyTorch needs a bound");
        let bound = |bound: Option<f64>| bound.map_or("None".into(), float);
        node.call("torch.clamp", &format!("{}, {}", bound(self.min), bound(self.max)))
    }
}

impl Operator for LeakyRelu {
    fn fits(site: &Site) -> bool {
        site.is_float_or_codes()
    }

    fn draw(dice: &mut Dice, _: &Site) -> (Self, Vec<Operand>) {
        (Self { alpha: dice.pick(&[0.01, 0.1, 0.2, 0.5]) }, vec![])
    }

    fn has_own_grid(&self, _: Framework) -> bool {
        true
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        // The input may be rounded to the output's grid before it is multiplied, and the product
        // apart from the zero point's share.
        let steps = if eval.is_torch_kernel() { 0.5 * self.alpha.abs() + 0.5 } else { 0.0 };
        eval.map(operands, |x| {
            let y = x.turning(0.0, |x| if x < 0.0 { x * self.alpha } else { x });
            let slack = if x.lo < 0.0 { steps * eval.output_step() } else { 0.0 };
            y.blur(2.0 * eval.roundoff()).widen(slack)
        })
    }

    fn rounding(&self) -> Rounding {
        Rounding::EachOperand
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        let call = node.either("LeakyRelu", "QLinearLeakyRelu")?;
        node.finish(call.unless("alpha", self.alpha, 0.01))
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        let alpha = float(self.alpha);
        if node.site.is_converted() {
            Ok(Spelling::Module(format!("nn.LeakyReLU({alpha})")))
        } else if node.is_quantized() {
            node.call("torch.ops.quantized.leaky_relu", &format!("{alpha}, False, {}", node.output_grid()?))
        } else {
            node.call("F.leaky_relu", &alpha)
        }
    }
}

impl Operator for Sigmoid {
    fn fits(site: &Site) -> bool {
        site.is_float_or_codes()
    }

    fn has_own_grid(&self, framework: Framework) -> bool {
        framework == Framework::Onnx
    }

    fn element(&self, signature: &Signature, _: usize) -> Result<Element, String> {
        fixed_in_torch(signature, 1.0 / 256.0, 0)
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        eval.map(operands, |x| x.rising(|x| 1.0 / (1.0 + (-x).exp())).widen(eval.library_error()))
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        let call = node.either("Sigmoid", "QLinearSigmoid")?;
        node.finish(call)
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        node.call("torch.sigmoid", "")
    }
}

impl Operator for Tanh {
    fn fits(site: &Site) -> bool {
        Relu::fits(site)
    }

    fn element(&self, signature: &Signature, _: usize) -> Result<Element, String> {
        fixed_in_torch(signature, 2.0 / 256.0, 128)
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        eval.map(operands, |x| x.rising(f64::tanh).widen(eval.library_error()))
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        node.finish(node.call("Tanh"))
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        node.call("torch.tanh", "")
    }
}

impl Operator for Hardsigmoid {
    fn fits(site: &Site) -> bool {
        Relu::fits(site)
    }

    fn draw(dice: &mut Dice, site: &Site) -> (Self, Vec<Operand>) {
        let choices = [Self::default(), Self { alpha: 0.2, beta: 0.5 }, Self { alpha: 0.5, beta: 0.6 }];
        (if site.is_onnx() { dice.pick(&choices) } else { Self::default() }, vec![])
    }

    fn element(&self, signature: &Signature, _: usize) -> Result<Element, String> {
        fixed_in_torch(signature, 1.0 / 256.0, 0)
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        eval.map(operands, |x| {
            let error = 4.0 * eval.roundoff() * (x.magnitude() * self.alpha.abs() + self.beta.abs());
            (x * self.alpha + Interval::point(self.beta)).widen(error).clamp(0.0, 1.0)
        })
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        let call = node.call("HardSigmoid").unless("alpha", self.alpha, 0.2);
        node.finish(call.unless("beta", self.beta, 0.5))
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        require!(*self == Self::default(), "PyTorch fixes alpha and beta");
        node.call("F.hardsigmoid", "")
    }
}

impl Operator for Hardswish {
    fn fits(site: &Site) -> bool {
        Relu::fits(site) && site.has_opset(14)
    }

    fn has_own_grid(&self, _: Framework) -> bool {
        true
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        let hardswish = |x: f64| x * (x / 6.0 + 0.5).clamp(0.0, 1.0);
        // The gate is at most 1, and takes four roundings; the product takes one more.
        eval.map(operands, |x| x.turning(-1.5, hardswish).widen(5.0 * eval.roundoff() * x.magnitude()))
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        node.finish(node.call("HardSwish"))
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        if node.site.is_converted() {
            Ok(Spelling::Module("nn.Hardswish()".into()))
        } else if node.is_quantized() {
            node.call("torch.ops.quantized.hardswish", &node.output_grid()?)
        } else {
            node.call("F.hardswish", "")
        }
    }
}

impl Operator for Abs {
    fn fits(site: &Site) -> bool {
        site.is_float()
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        eval.map(operands, |x| x.turning(0.0, f64::abs))
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        node.finish(node.call("Abs"))
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        node.call("torch.abs", "")
    }
}

impl Operator for Gelu {
    fn fits(site: &Site) -> bool {
        site.is_float() && site.has_opset(20)
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        const MINIMUM_AT: f64 = -0.751_791_524_693_564_5;
        let gelu = |x: f64| 0.5 * x * (1.0 + libm::erf(x / std::f64::consts::SQRT_2));
        eval.map(operands, |x| x.turning(MINIMUM_AT, gelu).widen(eval.library_error() * x.magnitude()))
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        node.finish(node.call("Gelu"))
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        node.call("F.gelu", "")
    }
}
