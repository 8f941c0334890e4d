//! Pools over windows of an image.

use itertools::iproduct;
use ndarray::{Array4, ArrayView2, Ix4, s};

use super::attributes::settings;
use super::operator::{Framework, Operand, Operator, Rounding, Site, exactly, require};
use super::torch::{self, Spelling};
use super::window::{AutoPad, Freedom, Sweep, Window, plane};
use super::{Dice, Evaluation, onnx};
use crate::tensor::{Interval, Intervals, Shape, TensorType};

settings!(MaxPool2d {
    kernel: [usize; 2] = [1; 2],
    stride: [usize; 2] = [1; 2],
    dilation: [usize; 2] = [1; 2],
    pads: [usize; 4] = [0; 4],
    auto_pad: AutoPad = AutoPad::Explicit,
    ceil_mode: bool = false,
});

settings!(AvgPool2d {
    kernel: [usize; 2] = [1; 2],
    stride: [usize; 2] = [1; 2],
    pads: [usize; 4] = [0; 4],
    auto_pad: AutoPad = AutoPad::Explicit,
    ceil_mode: bool = false,
    count_include_pad: bool = false,
});

settings!(AdaptiveAvgPool2d { size: [usize; 2] = [1; 2] });

/// The mean of `terms`, taken as a sum over `count`.
pub fn mean(eval: &Evaluation, terms: impl Iterator<Item = Interval>, count: usize) -> Interval {
    let mean = (Interval::sum(terms, eval.roundoff()) * (count as f64).recip()).blur(3.0 * eval.roundoff());
    // A quantized kernel may average the codes and subtract the zero point afterwards.
    let offset = eval.operands[0].element.grid().map_or(0.0, |grid| grid.real(0.0).abs());
    mean.widen(3.0 * eval.roundoff() * offset)
}

/// Computes each output from its image plane, row and column.
fn each_place(
    eval: &Evaluation,
    x: &Intervals,
    f: impl Fn(ArrayView2<Interval>, usize, usize) -> Interval,
) -> Vec<Intervals> {
    let (x, shape) = (x.view().into_dimensionality::<Ix4>().expect("rank 4"), eval.shape());
    let place = |(image, channel, row, column)| f(x.slice(s![image, channel, .., ..]), row, column);
    vec![Array4::from_shape_fn((shape[0], shape[1], shape[2], shape[3]), place).into_dyn()]
}

/// Whether rounding up adds a window that starts beyond the input. PyTorch leaves that window
/// out, and ONNX says to only from opset 22.
fn drops_a_window(sweep: &Sweep) -> bool {
    let room = sweep.before + sweep.input + sweep.after - ((sweep.kernel - 1) * sweep.dilation + 1);
    room.div_ceil(sweep.stride) + 1 != sweep.output
}

/// Why ONNX gives this pool no agreed answer, if so.
fn check_in_onnx(window: &Window, site: &Site, counts_padding: bool) -> Result<(), String> {
    require!(!window.auto_pad.is_same() || window.dilation == [1; 2], "dilated SAME pooling is undefined");
    let is_short = |axis: usize| window.kernel[axis] < window.stride[axis];
    require!(!window.auto_pad.is_same() || !(is_short(0) || is_short(1)), "SAME padding may be negative");
    if window.ceil_mode {
        require!(window.auto_pad == AutoPad::Explicit, "ceil_mode with auto_pad is undefined");
        require!(!counts_padding, "ONNX does not say whether a window's overhang counts as padding");
        let drops = window.sweeps(plane(site.shape()))?.iter().any(drops_a_window);
        require!(!drops || site.has_opset(22), "a window starts in the padding");
    }
    Ok(())
}

fn draw_window(dice: &mut Dice, site: &Site, dilation: bool, counts_padding: bool) -> Window {
    let mut window = Window::draw(dice, plane(site.shape()), Freedom { onnx: site.is_onnx(), dilation });
    if window.kernel == [1, 1] && site.qnnpack_codes() {
        // qnnpack refuses a window of one pixel.
        (window.kernel, window.pads) = ([1, 2], [0, 1, 0, 1]);
    }
    let rounded_up = Window { ceil_mode: true, ..window };
    let is_defined = pooled_shape(&rounded_up, site.shape()).is_ok()
        && (!site.needs_onnx() || check_in_onnx(&rounded_up, site, counts_padding).is_ok());
    if dice.sometimes() && is_defined { rounded_up } else { window }
}

fn pooled_shape(window: &Window, x: &[usize]) -> Result<Shape, String> {
    let sweeps = window.sweeps(plane(x))?;
    for sweep in &sweeps {
        require!(sweep.before.max(sweep.after) < sweep.kernel, "its padding must be less than its kernel");
        let sees_data = |o| sweep.taps(o).next().is_some();
        require!(sees_data(0) && sees_data(sweep.output - 1), "a window holds only padding");
    }
    Ok(vec![x[0], x[1], sweeps[0].output, sweeps[1].output])
}

fn torch_arguments(window: &Window) -> Result<String, String> {
    require!((0..2).all(|axis| 2 * window.pads[axis] <= window.kernel[axis]), "PyTorch pads half a kernel at most");
    Ok(format!("{:?}{}", window.kernel, window.torch(2)?))
}

impl MaxPool2d {
    fn window(&self) -> Window {
        let Self { kernel, stride, dilation, pads, auto_pad, ceil_mode } = *self;
        Window { kernel, stride, dilation, pads, auto_pad, ceil_mode }
    }
}

impl Operator for MaxPool2d {
    fn fits(site: &Site) -> bool {
        site.rank() == 4 && site.is_float_or_codes() && (site.is_float() || site.has_opset(12))
    }

    fn draw(dice: &mut Dice, site: &Site) -> (Self, Vec<Operand>) {
        // qnnpack pads with the edge, which a dilated window would not otherwise see.
        let Window { kernel, stride, dilation, pads, auto_pad, ceil_mode } =
            draw_window(dice, site, !site.qnnpack_codes(), false);
        (Self { kernel, stride, dilation, pads, auto_pad, ceil_mode }, vec![])
    }

    fn shapes(&self, operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
        Ok(vec![pooled_shape(&self.window(), &exactly::<1>(operands)?[0].shape)?])
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        let [rows, columns] = self.window().sweeps(plane(operands[0].shape())).expect("shapes were checked");
        each_place(eval, operands[0], |x, row, column| {
            let window = iproduct!(rows.taps(row), columns.taps(column)).map(|tap| x[tap]);
            window.reduce(Interval::max).unwrap_or(Interval::ANY)
        })
    }

    fn rounding(&self) -> Rounding {
        Rounding::Never
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        check_in_onnx(&self.window(), &node.site, false)?;
        node.finish(self.window().onnx(node.call("MaxPool").set("kernel_shape", self.kernel), 2))
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        node.call("F.max_pool2d", &torch_arguments(&self.window())?)
    }
}

impl AvgPool2d {
    fn window(&self) -> Window {
        let Self { kernel, stride, pads, auto_pad, ceil_mode, .. } = *self;
        Window { kernel, stride, dilation: [1; 2], pads, auto_pad, ceil_mode }
    }
}

impl Operator for AvgPool2d {
    fn fits(site: &Site) -> bool {
        site.rank() == 4 && site.is_float_or_codes()
    }

    fn draw(dice: &mut Dice, site: &Site) -> (Self, Vec<Operand>) {
        let count_include_pad = dice.evenly();
        let Window { kernel, stride, pads, auto_pad, ceil_mode, .. } =
            draw_window(dice, site, false, count_include_pad);
        // qnnpack counts the padding whatever it is told.
        let count_include_pad = count_include_pad || (site.qnnpack_codes() && pads != [0; 4]);
        (Self { kernel, stride, pads, auto_pad, ceil_mode, count_include_pad }, vec![])
    }

    fn shapes(&self, operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
        Ok(vec![pooled_shape(&self.window(), &exactly::<1>(operands)?[0].shape)?])
    }

    fn has_own_grid(&self, framework: Framework) -> bool {
        framework == Framework::Onnx
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        let [rows, columns] = self.window().sweeps(plane(operands[0].shape())).expect("shapes were checked");
        let count =
            |sweep: &Sweep, o| if self.count_include_pad { sweep.padded_taps(o) } else { sweep.taps(o).count() };
        each_place(eval, operands[0], |x, row, column| {
            let window = iproduct!(rows.taps(row), columns.taps(column)).map(|tap| x[tap]);
            mean(eval, window, count(&rows, row) * count(&columns, column))
        })
    }

    fn rounding(&self) -> Rounding {
        Rounding::ToInputGrid
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        check_in_onnx(&self.window(), &node.site, self.count_include_pad)?;
        let call = node.either("AveragePool", "QLinearAveragePool")?.set("kernel_shape", self.kernel);
        node.finish(self.window().onnx(call, 2).flag("count_include_pad", self.count_include_pad))
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        let counting = if self.count_include_pad { "" } else { ", count_include_pad=False" };
        node.call("F.avg_pool2d", &(torch_arguments(&self.window())? + counting))
    }
}

impl Operator for AdaptiveAvgPool2d {
    fn fits(site: &Site) -> bool {
        site.rank() == 4 && site.is_float_or_codes() && !site.needs_onnx()
    }

    fn draw(dice: &mut Dice, site: &Site) -> (Self, Vec<Operand>) {
        let size = if !site.dialect.is_exported && dice.evenly() {
            plane(site.shape()).map(|size| dice.between(1, size + 1))
        } else {
            [1; 2]
        };
        (Self { size }, vec![])
    }

    fn shapes(&self, operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
        Ok(vec![[&exactly::<1>(operands)?[0].shape[..2], &self.size].concat()])
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        let input = plane(operands[0].shape());
        let span = |axis: usize, o: usize| {
            o * input[axis] / self.size[axis]..((o + 1) * input[axis]).div_ceil(self.size[axis])
        };
        each_place(eval, operands[0], |x, row, column| {
            let window = x.slice(s![span(0, row), span(1, column)]);
            mean(eval, window.iter().copied(), window.len())
        })
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        node.call("F.adaptive_avg_pool2d", &format!("{:?}", self.size))
    }
}
