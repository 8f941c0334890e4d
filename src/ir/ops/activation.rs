//! Functions of one element.

use std::f64::consts::{FRAC_2_PI, SQRT_2};

use super::prelude::*;

attributes!(Relu { syntax: Syntax = Syntax::Function });
attributes!(Relu6 {
    /// PyTorch: call `quantized::relu6`, not `aten::relu6`.
    quantized_kernel: bool = false,
    in_place: bool = false,
});
attributes!(
    /// Where `min` is above `max`, every element becomes `max`.
    Clip {
        min: Option<f64> = None,
        max: Option<f64> = None,
        /// PyTorch: call `hardtanh`, not `clamp`.
        hardtanh: bool = false,
        syntax: Syntax = Syntax::Function,
    }
);
attributes!(LeakyRelu { alpha: f64 = 0.01 });
attributes!(Sigmoid {});
attributes!(Tanh {});
attributes!(Hardsigmoid { alpha: f64 = 1.0 / 6.0, beta: f64 = 0.5 });
attributes!(Hardswish {});
attributes!(Abs {});
attributes!(Gelu {
    /// The approximation by `tanh`.
    approximate: bool = false,
});

/// The result's type where PyTorch's kernel fixes the output qparams, given here for `quint8`.
fn fixed_in_torch(node_types: &NodeTypes, scale: f64, zero_point: i32) -> Result<Element, String> {
    let x = node_types.operands[0];
    if node_types.framework != Framework::Torch || !x.is_quantized() {
        return node_types.inherited(true);
    }
    require!(node_types.declared.is_none(), "PyTorch fixes its output scale: give no `type`");
    let lowest = x.dtype().range().0 as i32;
    Ok(Element::quantized(x.dtype(), QParams::new(scale, lowest + zero_point)))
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
        let dtype = node.site.x.dtype();
        let mut bound = |role, bound: Option<f64>| bound.map(|b| node.number(role, b, dtype)).unwrap_or_default();
        let (min, max) = (bound("min", min), bound("max", max));
        call = Call::new("Clip", [node.input(0), min, max]);
    }
    node.finish(call)
}

/// Whether a function fits that ONNX has for floats alone, and PyTorch for quantized values too.
fn has_torch_kernel(site: &Site) -> bool {
    site.is_float() || site.is_torch_quantized()
}

impl Operator for Relu {
    fn fits(site: &Site) -> bool {
        let is_signed = site.x.dtype() != DType::Uint8 || site.is_pytorch();
        has_torch_kernel(site) || site.is_integer() && is_signed && site.has_opset(14)
    }

    fn draw(choices: &mut Choices, site: &Site) -> (Self, Vec<Operand>) {
        (Self { syntax: Syntax::draw(choices, site) }, vec![])
    }

    fn variants(&self, operands: &[&TensorType]) -> Vec<Variant> {
        Variant::of_numbers(operands[0])
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        eval.map(operands, Interval::relu)
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        node.finish(node.call("Relu"))
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        node.apply("relu", "", self.syntax)
    }
}

impl Operator for Relu6 {
    fn fits(site: &Site) -> bool {
        has_torch_kernel(site)
    }

    fn draw(choices: &mut Choices, site: &Site) -> (Self, Vec<Operand>) {
        let quantized_kernel = site.is_torch_quantized() && !site.is_converted() && choices.evenly();
        (Self { quantized_kernel, in_place: Syntax::draw(choices, site) == Syntax::InPlace }, vec![])
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        eval.map(operands, |x| x.clamp(0.0, 6.0))
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        clip_in_onnx(node, Some(0.0), Some(6.0))
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        require!(!self.quantized_kernel || node.is_quantized(), "that kernel takes quantized values");
        let function = if self.quantized_kernel { "torch.ops.quantized.relu6" } else { "F.relu6" };
        if self.in_place {
            Ok(Spelling::Expression(format!("{function}({}, True)", node.owned())))
        } else {
            node.call(function, "")
        }
    }
}

impl Clip {
    /// Whether integers of this type meet a bound that makes PyTorch convert them to floats.
    fn promotes(&self, x: &TensorType) -> bool {
        is_integer(x.dtype())
            && !x.is_quantized()
            && [self.min, self.max].into_iter().flatten().any(|b| b.fract() != 0.0)
    }
}

impl Operator for Clip {
    fn fits(site: &Site) -> bool {
        has_torch_kernel(site) || site.is_integer() && site.has_opset(12)
    }

    fn draw(choices: &mut Choices, site: &Site) -> (Self, Vec<Operand>) {
        let (min, max) = if site.is_integer() {
            let min = choices.pick(&[-8.0, 0.0, 3.0, if site.is_aten() { 0.5 } else { 1.0 }]);
            (site.x.dtype().range().0.max(min), choices.pick(&[7.0, 15.0, 127.0]))
        } else {
            let crossed = site.is_float() && (site.is_onnx() || site.is_pytorch()) && choices.rarely();
            let min = if crossed { 1.5 } else { choices.pick(&[-1.0, 0.0, -0.37, -2.5, 0.26]) };
            (min, choices.pick(&[1.0, 6.0, 0.83, 2.5, 0.5]))
        };
        let hardtanh =
            site.is_pytorch() && !site.is_integer() && !site.is_converted() && min < max && choices.sometimes();
        let alternatives = [(Some(min), Some(max)), (Some(min), None), (None, Some(max)), (None, None)];
        let (min, max) = match site.is_onnx() && choices.rarely() {
            // qnnpack's kernel insists on both bounds.
            _ if hardtanh || site.is_qnnpack_quantized() => alternatives[0],
            true => choices.pick(&alternatives),
            false => choices.mostly(&alternatives[..3]),
        };
        // A quantized tensor has no `clamp_`.
        let syntax = if site.x.is_quantized() && !hardtanh { Syntax::Function } else { Syntax::draw(choices, site) };
        (Self { min, max, hardtanh, syntax }, vec![])
    }

    fn element(&self, node_types: &NodeTypes, _: usize) -> Result<Element, String> {
        let x = node_types.operands[0];
        if self.promotes(x) {
            require!(node_types.framework != Framework::Onnx && !self.hardtanh, "the bounds of integers are whole");
            return Ok(Element::plain(real(x.dtype())));
        }
        let fits = |bound| x.is_quantized() || converted(Interval::point(bound), x.dtype()).is_bounded();
        require!([self.min, self.max].into_iter().flatten().all(fits), "{} cannot hold its bounds", x.dtype());
        node_types.inherited(false)
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        let bound = |bound: Option<f64>, none| bound.map_or(none, |b| DType::Float32.nearest(b));
        let (min, max) = (bound(self.min, f64::MIN), bound(self.max, f64::MAX));
        let promotes = self.promotes(eval.operands[0]);
        eval.map(operands, |x| if promotes { converted(x, DType::Float32) } else { x }.clamp(min, max))
    }

    fn variants(&self, operands: &[&TensorType]) -> Vec<Variant> {
        let is_crossed = self.min.zip(self.max).is_some_and(|(min, max)| min > max);
        let own = holding([(Variant::CrossedBounds, is_crossed), (Variant::Promotion, self.promotes(operands[0]))]);
        [Variant::of_numbers(operands[0]), own].concat()
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        clip_in_onnx(node, self.min, self.max)
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        require!(self.min.or(self.max).is_some(), "PyTorch needs a bound");
        let write =
            |bound: f64| if node.site.is_integer() && bound.fract() == 0.0 { bound.to_string() } else { float(bound) };
        let bounds = [self.min, self.max].map(|bound| bound.map_or("None".into(), write)).join(", ");
        if !self.hardtanh {
            require!(
                !node.is_quantized() || self.syntax != Syntax::InPlace,
                "quantized values cannot be clamped in place"
            );
            return node.apply("clamp", &bounds, self.syntax);
        }
        require!(self.min.zip(self.max).is_some_and(|(min, max)| min < max), "hardtanh needs two bounds in order");
        match self.syntax {
            Syntax::InPlace => Ok(Spelling::Expression(format!("F.hardtanh_({}, {bounds})", node.owned()))),
            _ => node.call("F.hardtanh", &bounds),
        }
    }
}

impl Operator for LeakyRelu {
    fn fits(site: &Site) -> bool {
        site.is_float_or_quantized()
    }

    fn draw(choices: &mut Choices, site: &Site) -> (Self, Vec<Operand>) {
        let is_odd = site.is_float() && choices.sometimes();
        (Self { alpha: choices.pick(if is_odd { &[1.5, -0.5, 0.0] } else { &[0.01, 0.1, 0.2, 0.5] }) }, vec![])
    }

    fn has_own_qparams(&self, _: Framework) -> bool {
        true
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        // The input may be rounded to the output's scale before it is multiplied, and the product
        // apart from the zero point's share.
        let steps = if eval.is_torch_kernel() { 0.5 * self.alpha.abs() + 0.5 } else { 0.0 };
        eval.map(operands, |x| {
            let y = x.turning(0.0, |x| if x < 0.0 { x * self.alpha } else { x });
            let slack = if x.lo < 0.0 { steps * eval.output_step() } else { 0.0 };
            y.blur(2.0 * eval.roundoff()).widen(slack)
        })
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
            node.call("torch.ops.quantized.leaky_relu", &format!("{alpha}, False, {}", node.output_qparams()?))
        } else {
            node.call("F.leaky_relu", &alpha)
        }
    }
}

impl Operator for Sigmoid {
    fn fits(site: &Site) -> bool {
        site.is_float_or_quantized()
    }

    fn has_own_qparams(&self, framework: Framework) -> bool {
        framework == Framework::Onnx
    }

    fn element(&self, node_types: &NodeTypes, _: usize) -> Result<Element, String> {
        fixed_in_torch(node_types, 1.0 / 256.0, 0)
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
        has_torch_kernel(site)
    }

    fn element(&self, node_types: &NodeTypes, _: usize) -> Result<Element, String> {
        fixed_in_torch(node_types, 2.0 / 256.0, 128)
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        eval.map(operands, |x| x.rising(f64::tanh).widen(eval.library_error() + eval.intrinsic_error(Intrinsic::Tanh)))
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
        has_torch_kernel(site)
    }

    fn draw(choices: &mut Choices, site: &Site) -> (Self, Vec<Operand>) {
        let alternatives =
            [(1.0 / 6.0, 0.5), (0.2, 0.5), (0.5, 0.6), (-0.25, 0.0)].map(|(alpha, beta)| Self { alpha, beta });
        (if site.is_onnx() { choices.pick(&alternatives) } else { Self::default() }, vec![])
    }

    fn element(&self, node_types: &NodeTypes, _: usize) -> Result<Element, String> {
        fixed_in_torch(node_types, 1.0 / 256.0, 0)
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
        has_torch_kernel(site) && site.has_opset(14)
    }

    fn has_own_qparams(&self, _: Framework) -> bool {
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
            node.call("torch.ops.quantized.hardswish", &node.output_qparams()?)
        } else {
            node.call("F.hardswish", "")
        }
    }
}

impl Operator for Abs {
    fn fits(site: &Site) -> bool {
        site.is_number(6)
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        // The least integer of a type has no opposite there, and nothing says what it becomes.
        eval.map(operands, |x| x.turning(0.0, f64::abs))
    }

    fn variants(&self, operands: &[&TensorType]) -> Vec<Variant> {
        Variant::of_numbers(operands[0])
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

    fn draw(choices: &mut Choices, site: &Site) -> (Self, Vec<Operand>) {
        (Self { approximate: site.dialect.framework != Framework::Tflite && choices.sometimes() }, vec![])
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        let minimum_at = if self.approximate { -0.752_461_422_071_016_3 } else { -0.751_791_524_693_564_5 };
        let gelu = |x: f64| match self.approximate {
            true => 0.5 * x * (1.0 + (FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3))).tanh()),
            false => 0.5 * x * (1.0 + libm::erf(x / SQRT_2)),
        };
        let error =
            eval.library_error() + if self.approximate { eval.intrinsic_error(Intrinsic::Tanh) / 2.0 } else { 0.0 };
        eval.map(operands, |x| x.turning(minimum_at, gelu).widen(error * x.magnitude()))
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        node.finish(node.call("Gelu").unless("approximate", if self.approximate { "tanh" } else { "none" }, "none"))
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        node.call("F.gelu", if self.approximate { "approximate=\"tanh\"" } else { "" })
    }
}

attributes!(Silu {});

impl Operator for Silu {
    fn fits(site: &Site) -> bool {
        site.is_real()
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        const MINIMUM_AT: f64 = -1.278_464_542_761_074;
        let error = eval.library_error() + 2.0 * eval.roundoff();
        eval.map(operands, |x| x.turning(MINIMUM_AT, |x| x / (1.0 + (-x).exp())).widen(error * x.magnitude()))
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        let gate = node.intermediate("gate", node.call("Sigmoid"));
        node.finish(Call::new("Mul", [node.input(0), gate]))
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        node.call("F.silu", "")
    }
}
