//! Arithmetic on two tensors, or on a tensor and a number.

use super::prelude::*;

pair_attributes!(Add {
    relu: bool = false,
    /// PyTorch's `alpha`, by which the right operand is multiplied.
    multiplier: i32 = 1,
});
pair_attributes!(Sub { multiplier: i32 = 1 });
pair_attributes!(Mul { relu: bool = false });
attributes!(AddScalar { value: f64 = 1.0 });
attributes!(MulScalar { value: f64 = 2.0 });

/// `a + b`. A compiler may fold the sum into its neighbours, so the error goes with the terms.
fn sum(eval: &Evaluation, a: Interval, b: Interval) -> Interval {
    Interval::sum([a, b].into_iter(), eval.roundoff())
}

/// `a + multiplier * b`.
fn scaled_sum(a: Interval, b: Interval, multiplier: f64, roundoff: f64) -> Interval {
    let term = (b * multiplier).blur(if multiplier.abs() == 1.0 { 0.0 } else { roundoff });
    Interval::sum([a, term].into_iter(), roundoff)
}

fn rectified(x: Interval, relu: bool) -> Interval {
    if relu { x.relu() } else { x }
}

fn write_onnx(
    node: &mut onnx::Node,
    pair: &Pair,
    names: [&'static str; 2],
    relu: bool,
    multiplier: i32,
) -> Result<(), String> {
    require!(!relu && multiplier == 1, "ONNX has no fused ReLU and no multiplier");
    if !node.is_quantized() {
        return pair.onnx(node, names[0]);
    }
    let mut inputs = node.quantized_inputs(2)?;
    if pair.swap {
        inputs[..6].rotate_left(3);
    }
    node.finish(Call::microsoft(names[1], inputs))
}

fn write_torch(
    node: &torch::Node,
    pair: &Pair,
    [name, symbol]: [&str; 2],
    relu: bool,
    multiplier: i32,
) -> Result<Spelling, String> {
    if node.is_quantized() {
        require!(multiplier == 1, "the quantized kernel has no multiplier");
        let arguments = pair.torch_inputs(node).join(", ");
        return node.functional(&format!("{name}{}", if relu { "_relu" } else { "" }), &arguments);
    }
    require!(!relu, "only the quantized kernel fuses a ReLU");
    match multiplier {
        1 => pair.torch(node, name, Some(symbol), ""),
        _ => pair.torch(node, name, None, &format!(", alpha={multiplier}")),
    }
}

/// Reals meet a number in `add_scalar` and `mul_scalar`, which have quantized kernels too.
fn draw_pair(choices: &mut Choices, site: &Site) -> (Pair, Vec<Operand>) {
    if site.is_real() { Pair::draw_tensors(choices, site) } else { Pair::draw(choices, site) }
}

fn draw_multiplier(choices: &mut Choices, site: &Site) -> i32 {
    let is_offered = site.is_pytorch() && !site.x.is_quantized() && !site.dialect.is_exported;
    if is_offered && choices.rarely() { choices.pick(&[2, 3]) } else { 1 }
}

impl Operator for Add {
    pair_methods!();

    fn fits(site: &Site) -> bool {
        site.is_float_or_quantized() || site.is_number(14)
    }

    fn draw(choices: &mut Choices, site: &Site) -> (Self, Vec<Operand>) {
        let relu = site.is_torch_quantized() && choices.sometimes();
        let (pair, operands) = draw_pair(choices, site);
        (Self { relu, multiplier: draw_multiplier(choices, site), ..Self::on(pair) }, operands)
    }

    fn has_own_qparams(&self, _: Framework) -> bool {
        true
    }

    fn element(&self, node_types: &NodeTypes, _: usize) -> Result<Element, String> {
        self.pair().element(node_types)
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        // Rescaling each operand apart rounds twice, and the final rounding accounts for one.
        let slack = if eval.is_torch_kernel() { 0.5 * eval.output_step() } else { 0.0 };
        let (multiplier, roundoff) = (self.multiplier.into(), self.pair().roundoff(eval));
        self.pair()
            .zip(eval, operands, |a, b| rectified(scaled_sum(a, b, multiplier, roundoff).widen(slack), self.relu))
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        write_onnx(node, &self.pair(), ["Add", "QLinearAdd"], self.relu, self.multiplier)
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        write_torch(node, &self.pair(), ["add", "+"], self.relu, self.multiplier)
    }
}

impl Operator for Sub {
    pair_methods!();

    fn fits(site: &Site) -> bool {
        site.is_number(14)
    }

    fn draw(choices: &mut Choices, site: &Site) -> (Self, Vec<Operand>) {
        let (pair, operands) = Pair::draw(choices, site);
        (Self { multiplier: draw_multiplier(choices, site), ..Self::on(pair) }, operands)
    }

    fn element(&self, node_types: &NodeTypes, _: usize) -> Result<Element, String> {
        self.pair().number_element(node_types)
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        let (multiplier, roundoff) = (-f64::from(self.multiplier), self.pair().roundoff(eval));
        self.pair().zip(eval, operands, |a, b| scaled_sum(a, b, multiplier, roundoff))
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        write_onnx(node, &self.pair(), ["Sub"; 2], false, self.multiplier)
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        write_torch(node, &self.pair(), ["sub", "-"], false, self.multiplier)
    }
}

impl Operator for Mul {
    pair_methods!();

    fn fits(site: &Site) -> bool {
        Add::fits(site) || site.is_promotable()
    }

    fn draw(choices: &mut Choices, site: &Site) -> (Self, Vec<Operand>) {
        // Neither `FloatFunctional` nor the exporter has `mul_relu`.
        let relu =
            site.is_torch_quantized() && !site.is_converted() && !site.dialect.is_exported && choices.sometimes();
        let (pair, operands) = draw_pair(choices, site);
        (Self { relu, ..Self::on(pair) }, operands)
    }

    fn has_own_qparams(&self, _: Framework) -> bool {
        true
    }

    fn element(&self, node_types: &NodeTypes, _: usize) -> Result<Element, String> {
        self.pair().element(node_types)
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        let roundoff = self.pair().roundoff(eval);
        self.pair().zip(eval, operands, |a, b| rectified((a * b).blur(2.0 * roundoff), self.relu))
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        write_onnx(node, &self.pair(), ["Mul", "QLinearMul"], self.relu, 1)
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        write_torch(node, &self.pair(), ["mul", "*"], self.relu, 1)
    }
}

/// The result's type where PyTorch derives the qparams from the input's qparams and range of quantized values.
fn derived(node_types: &NodeTypes, derive: impl Fn(QParams, i32, i32) -> QParams) -> Result<Element, String> {
    let x = node_types.inherited(false)?;
    let (min, max) = x.dtype.range();
    Ok(x.qparams().map_or(x.clone(), |qparams| Element::quantized(x.dtype, derive(qparams, min as i32, max as i32))))
}

fn scalar_in_onnx(node: &mut onnx::Node, op_type: &'static str, value: f64) -> Result<(), String> {
    let value = node.scalar("value", value);
    node.finish(Call::new(op_type, [node.input(0), value]))
}

fn scalar_in_torch(node: &torch::Node, name: &str, value: f64) -> Result<Spelling, String> {
    let value = float(value);
    if node.site.is_converted() {
        node.functional(&format!("{name}_scalar"), &format!("{}, {value}", node.x()))
    } else if node.is_quantized() {
        node.call(&format!("torch.ops.quantized.{name}_scalar"), &value)
    } else {
        node.call(&format!("torch.{name}"), &value)
    }
}

impl Operator for AddScalar {
    fn fits(site: &Site) -> bool {
        site.is_float() || (site.is_torch_quantized() && site.dialect.flow != Flow::Fx)
    }

    fn draw(choices: &mut Choices, site: &Site) -> (Self, Vec<Operand>) {
        let value: f64 = choices.pick(&[1.0, 3.0, -0.37, -2.0, 0.26, 30.0]);
        // Half a step may round either way, and the output's scale depends on which.
        let step = site.x.element.step();
        let is_tie = ((value / step).fract().abs() - 0.5).abs() < 0.01;
        (Self { value: if is_tie { value + step / 4.0 } else { value } }, vec![])
    }

    fn element(&self, node_types: &NodeTypes, _: usize) -> Result<Element, String> {
        derived(node_types, |qparams, min, max| {
            // The zero point moves, and the range is stretched if that takes it out of bounds.
            let scale = qparams.scale.get();
            let moved = f64::from(qparams.zero_point) - (self.value / scale).round_ties_even();
            let (min, max) = (f64::from(min), f64::from(max));
            let stretch = (max.max(moved) - min.min(moved)) / (max - min);
            QParams::new(scale * stretch, moved.clamp(min, max) as i32)
        })
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        // The kernel rounds the addend to the input's scale.
        let slack = if eval.is_torch_kernel() { 0.5 * eval.operands[0].element.step() } else { 0.0 };
        eval.map(operands, |x| sum(eval, x, Interval::point(self.value)).widen(slack))
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        scalar_in_onnx(node, "Add", self.value)
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        scalar_in_torch(node, "add", self.value)
    }
}

impl Operator for MulScalar {
    fn fits(site: &Site) -> bool {
        AddScalar::fits(site)
    }

    fn draw(choices: &mut Choices, _: &Site) -> (Self, Vec<Operand>) {
        (Self { value: choices.pick(&[2.0, 0.5, -1.0, 0.17, -1.5, 3.0, 0.0]) }, vec![])
    }

    fn element(&self, node_types: &NodeTypes, _: usize) -> Result<Element, String> {
        derived(node_types, |qparams, min, max| {
            let scale = qparams.scale.get() * self.value.abs();
            if self.value == 0.0 {
                QParams::new(1.0, 0)
            } else if self.value > 0.0 {
                QParams::new(scale, qparams.zero_point)
            } else {
                QParams::new(scale, max + min - qparams.zero_point)
            }
        })
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        eval.map(operands, |x| (x * self.value).blur(3.0 * eval.roundoff()))
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        scalar_in_onnx(node, "Mul", self.value)
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        scalar_in_torch(node, "mul", self.value)
    }
}

pair_attributes!(SquaredDifference {});

impl Operator for SquaredDifference {
    pair_methods!();

    fn fits(site: &Site) -> bool {
        site.is_real()
    }

    fn draw(choices: &mut Choices, site: &Site) -> (Self, Vec<Operand>) {
        let (pair, operands) = Pair::draw(choices, site);
        (Self::on(pair), operands)
    }

    fn element(&self, node_types: &NodeTypes, _: usize) -> Result<Element, String> {
        self.pair().element(node_types)
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        let difference = |a: Interval, b: Interval| Interval::sum([a, -b].into_iter(), eval.roundoff());
        self.pair().zip(eval, operands, |a, b| difference(a, b).square().blur(2.0 * eval.roundoff()))
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        let inputs = self.pair().onnx_inputs(node);
        let difference = node.intermediate("difference", Call::new("Sub", inputs));
        node.finish(Call::new("Mul", [difference.clone(), difference]))
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        let [left, right] = self.pair().torch_inputs(node);
        let is_plain = self.syntax == torch::Syntax::Function;
        Ok(Spelling::Expression(if is_plain {
            format!("torch.square({left} - {right})")
        } else {
            format!("({left} - {right}) ** 2")
        }))
    }
}
