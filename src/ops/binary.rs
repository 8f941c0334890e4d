//! Arithmetic on two tensors, or on a tensor and a number.

use ndarray::Zip;

use super::attributes::settings;
use super::onnx::{self, Call};
use super::operator::{Framework, Operand, Operator, Rounding, Signature, Site, exactly, require};
use super::python::float;
use super::torch::{self, Spelling};
use super::{Dice, Evaluation, Flow, Usage, holding};
use crate::tensor::{Element, Grid, Interval, Intervals, Shape, TensorType, broadcast};

settings!(Add { relu: bool = false, swap: bool = false });
settings!(Sub {
    /// Take the operands in the other order.
    swap: bool = false,
});
settings!(Mul { relu: bool = false, swap: bool = false });
settings!(AddScalar { value: f64 = 1.0 });
settings!(MulScalar { value: f64 = 2.0 });

/// Draws the second operand: a tensor of the same shape, one that broadcasts, or a float constant.
fn second_operand(dice: &mut Dice, site: &Site) -> Vec<Operand> {
    let mut shape = site.shape().to_vec();
    if dice.sometimes() {
        shape.iter_mut().for_each(|size| *size = if dice.evenly() { 1 } else { *size });
        shape.drain(..dice.between(0, shape.len()));
    }
    vec![if site.is_float() && dice.sometimes() {
        Operand::Constant { shape, low: dice.pick(&[0.5, -2.0]), high: 2.0 }
    } else {
        Operand::Peer(shape)
    }]
}

fn broadcast_shapes(operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
    let [a, b] = exactly(operands)?;
    let is_alike = a.dtype() == b.dtype() && a.element.grid().is_some() == b.element.grid().is_some();
    require!(is_alike, "its operands are {} and {}", a.element, b.element);
    let shape = broadcast(&a.shape, &b.shape);
    Ok(vec![shape.ok_or_else(|| format!("{:?} and {:?} do not broadcast", a.shape, b.shape))?])
}

fn zip(
    eval: &Evaluation,
    operands: &[&Intervals],
    relu: bool,
    f: impl Fn(Interval, Interval) -> Interval,
) -> Vec<Intervals> {
    let [a, b] = [0, 1].map(|i| operands[i].broadcast(eval.shape()).expect("shapes were checked"));
    vec![Zip::from(a).and(b).map_collect(|a, b| if relu { f(*a, *b).relu() } else { f(*a, *b) })]
}

/// `a + b`. A compiler may fold the sum into its neighbours, so the error goes with the terms.
fn sum(eval: &Evaluation, a: Interval, b: Interval) -> Interval {
    Interval::sum([a, b].into_iter(), eval.roundoff())
}

fn write_onnx(node: &mut onnx::Node, names: [&'static str; 2], relu: bool, swap: bool) -> Result<(), String> {
    require!(!relu, "ONNX has no fused ReLU");
    let mut inputs = if node.is_quantized() { node.quantized_inputs(2)? } else { node.inputs.clone() };
    let each = if node.is_quantized() { 3 } else { 1 };
    if swap {
        inputs[..2 * each].rotate_left(each);
    }
    node.finish(if node.is_quantized() { Call::microsoft(names[1], inputs) } else { Call::new(names[0], inputs) })
}

fn write_torch(node: &torch::Node, name: &str, relu: bool, swap: bool) -> Result<Spelling, String> {
    let arguments = format!("{}, {}", node.inputs[usize::from(swap)], node.inputs[usize::from(!swap)]);
    if node.is_quantized() {
        return node.functional(&format!("{name}{}", if relu { "_relu" } else { "" }), &arguments);
    }
    require!(!relu, "only the quantized kernel fuses a ReLU");
    Ok(Spelling::Expression(format!("torch.{name}({arguments})")))
}

fn broadcasts(operands: &[&TensorType]) -> Vec<Usage> {
    holding([(Usage::Broadcast, operands[0].shape != operands[1].shape)])
}

/// Whether to swap. PyTorch's quantized kernels size their result by the first operand.
fn draw_swap(dice: &mut Dice, site: &Site) -> bool {
    !site.torch_codes() && dice.evenly()
}

impl Operator for Add {
    fn fits(site: &Site) -> bool {
        site.is_float_or_codes()
    }

    fn draw(dice: &mut Dice, site: &Site) -> (Self, Vec<Operand>) {
        let relu = site.torch_codes() && dice.sometimes();
        (Self { relu, swap: draw_swap(dice, site) }, second_operand(dice, site))
    }

    fn shapes(&self, operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
        broadcast_shapes(operands)
    }

    fn has_own_grid(&self, _: Framework) -> bool {
        true
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        // Rescaling each operand apart rounds twice, and the final rounding accounts for one.
        let slack = if eval.is_torch_kernel() { 0.5 * eval.output_step() } else { 0.0 };
        zip(eval, operands, self.relu, |a, b| sum(eval, a, b).widen(slack))
    }

    fn rounding(&self) -> Rounding {
        Rounding::EachOperand
    }

    fn usages(&self, operands: &[&TensorType]) -> Vec<Usage> {
        broadcasts(operands)
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        write_onnx(node, ["Add", "QLinearAdd"], self.relu, self.swap)
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        write_torch(node, "add", self.relu, self.swap)
    }
}

impl Operator for Sub {
    fn fits(site: &Site) -> bool {
        site.is_float()
    }

    fn draw(dice: &mut Dice, site: &Site) -> (Self, Vec<Operand>) {
        (Self { swap: dice.evenly() }, second_operand(dice, site))
    }

    fn shapes(&self, operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
        broadcast_shapes(operands)
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        zip(eval, operands, false, |a, b| if self.swap { sum(eval, b, -a) } else { sum(eval, a, -b) })
    }

    fn rounding(&self) -> Rounding {
        Rounding::EachOperand
    }

    fn usages(&self, operands: &[&TensorType]) -> Vec<Usage> {
        broadcasts(operands)
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        write_onnx(node, ["Sub"; 2], false, self.swap)
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        write_torch(node, "sub", false, self.swap)
    }
}

impl Operator for Mul {
    fn fits(site: &Site) -> bool {
        site.is_float_or_codes()
    }

    fn draw(dice: &mut Dice, site: &Site) -> (Self, Vec<Operand>) {
        // Neither `FloatFunctional` nor the exporter has `mul_relu`.
        let relu = site.torch_codes() && !site.is_converted() && !site.dialect.is_exported && dice.sometimes();
        (Self { relu, swap: draw_swap(dice, site) }, second_operand(dice, site))
    }

    fn shapes(&self, operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
        broadcast_shapes(operands)
    }

    fn has_own_grid(&self, _: Framework) -> bool {
        true
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        zip(eval, operands, self.relu, |a, b| (a * b).blur(2.0 * eval.roundoff()))
    }

    fn rounding(&self) -> Rounding {
        Rounding::ToInputGrid
    }

    fn usages(&self, operands: &[&TensorType]) -> Vec<Usage> {
        broadcasts(operands)
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        write_onnx(node, ["Mul", "QLinearMul"], self.relu, self.swap)
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        write_torch(node, "mul", self.relu, self.swap)
    }
}

/// The result's type where PyTorch derives the grid from the input's grid and range of codes.
fn derived(signature: &Signature, derive: impl Fn(Grid, i32, i32) -> Grid) -> Result<Element, String> {
    let x = signature.inherited(false)?;
    let (min, max) = x.dtype.range();
    Ok(x.grid().map_or(x.clone(), |grid| Element::quantized(x.dtype, derive(grid, min as i32, max as i32))))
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
        site.is_float() || (site.torch_codes() && site.dialect.flow != Flow::Fx)
    }

    fn draw(dice: &mut Dice, site: &Site) -> (Self, Vec<Operand>) {
        let value: f64 = dice.pick(&[1.0, 3.0, -0.37, -2.0, 0.26, 30.0]);
        // Half a step may round either way, and the output's grid depends on which.
        let step = site.x.element.step();
        let is_tie = ((value / step).fract().abs() - 0.5).abs() < 0.01;
        (Self { value: if is_tie { value + step / 4.0 } else { value } }, vec![])
    }

    fn element(&self, signature: &Signature, _: usize) -> Result<Element, String> {
        derived(signature, |grid, min, max| {
            // The zero point moves, and the range is stretched if that takes it out of bounds.
            let scale = grid.scale.get();
            let moved = f64::from(grid.zero_point) - (self.value / scale).round_ties_even();
            let (min, max) = (f64::from(min), f64::from(max));
            let stretch = (max.max(moved) - min.min(moved)) / (max - min);
            Grid::new(scale * stretch, moved.clamp(min, max) as i32)
        })
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        // The kernel rounds the addend to the input's grid.
        let slack = if eval.is_torch_kernel() { 0.5 * eval.operands[0].element.step() } else { 0.0 };
        eval.map(operands, |x| sum(eval, x, Interval::point(self.value)).widen(slack))
    }

    fn rounding(&self) -> Rounding {
        Rounding::EachOperand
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

    fn draw(dice: &mut Dice, _: &Site) -> (Self, Vec<Operand>) {
        (Self { value: dice.pick(&[2.0, 0.5, -1.0, 0.17, -1.5, 3.0, 0.0]) }, vec![])
    }

    fn element(&self, signature: &Signature, _: usize) -> Result<Element, String> {
        derived(signature, |grid, min, max| {
            let scale = grid.scale.get() * self.value.abs();
            if self.value == 0.0 {
                Grid::new(1.0, 0)
            } else if self.value > 0.0 {
                Grid::new(scale, grid.zero_point)
            } else {
                Grid::new(scale, max + min - grid.zero_point)
            }
        })
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        eval.map(operands, |x| (x * self.value).blur(3.0 * eval.roundoff()))
    }

    fn rounding(&self) -> Rounding {
        Rounding::ToInputGrid
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        scalar_in_onnx(node, "Mul", self.value)
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        scalar_in_torch(node, "mul", self.value)
    }
}
