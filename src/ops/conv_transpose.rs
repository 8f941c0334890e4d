//! The transposed convolution: each input element scatters a scaled kernel into the output.

use itertools::iproduct;
use ndarray::Array4;

use super::attributes::settings;
use super::bilinear::{add_bias, check_layer, products, sum_error};
use super::conv::{draw_channels, weight_and_bias};
use super::operator::{Framework, Operand, Operator, Rounding, Site, require, weighted};
use super::torch::{self, Fused, Spelling};
use super::window::{AutoPad, Sweep, Window, plane};
use super::{Dice, Evaluation, Usage, holding, onnx};
use crate::tensor::{Intervals, Shape, TensorType};

settings!(ConvTranspose2d {
    stride: [usize; 2] = [1; 2],
    dilation: [usize; 2] = [1; 2],
    pads: [usize; 4] = [0; 4],
    auto_pad: AutoPad = AutoPad::Explicit,
    output_padding: [usize; 2] = [0; 2],
    groups: usize = 1,
});

impl ConvTranspose2d {
    fn window(&self, weight: &[usize]) -> Window {
        let Self { stride, dilation, pads, auto_pad, .. } = *self;
        Window { kernel: plane(weight), stride, dilation, pads, auto_pad, ceil_mode: false }
    }

    /// The sweep of the convolution that this one transposes: its input is our output.
    fn sweep(&self, window: &Window, axis: usize, size: usize) -> Result<Sweep, String> {
        let (stride, dilation) = (self.stride[axis], self.dilation[axis]);
        require!(self.output_padding[axis] < stride, "output_padding must be less than the stride");
        let full = (size - 1) * stride + window.extent(axis) + self.output_padding[axis];
        let (mut before, mut after) = (self.pads[axis], self.pads[axis + 2]);
        if self.auto_pad.is_same() {
            require!(full >= size * stride, "SAME padding needs a kernel as long as the stride");
            before = self.auto_pad.before(full - size * stride);
            after = full - size * stride - before;
        }
        require!(full > before + after, "its padding leaves no output");
        let (input, kernel) = (full - before - after, window.kernel[axis]);
        Ok(Sweep { input, output: size, kernel, stride, dilation, before, after })
    }

    fn sweeps(&self, x: &[usize], weight: &[usize]) -> Result<[Sweep; 2], String> {
        let window = self.window(weight);
        window.check()?;
        Ok([self.sweep(&window, 0, x[2])?, self.sweep(&window, 1, x[3])?])
    }
}

impl Operator for ConvTranspose2d {
    fn fits(site: &Site) -> bool {
        site.takes_weights() && !site.onnx_codes() && site.rank() == 4
    }

    fn draw(dice: &mut Dice, site: &Site) -> (Self, Vec<Operand>) {
        let (groups, outputs) = draw_channels(dice, site.shape()[1]);
        let auto_pad = if site.is_onnx() { AutoPad::draw(dice) } else { AutoPad::Explicit };
        let mut op = Self { groups, auto_pad, ..Self::default() };
        let mut weight = vec![site.shape()[1], outputs / groups];
        for axis in 0..2 {
            let kernel = dice.pick(&[2, 3, 1]);
            weight.push(kernel);
            op.stride[axis] = dice.between(1, if auto_pad.is_same() { kernel.min(2) } else { 2 });
            if auto_pad == AutoPad::Explicit {
                op.dilation[axis] = if dice.rarely() { 2 } else { 1 };
                op.output_padding[axis] = usize::from(op.stride[axis] > 1 && dice.sometimes());
                let before = dice.between(0, (kernel - 1) / 2);
                op.pads[axis] = before;
                op.pads[axis + 2] = if site.is_onnx() { dice.between(0, kernel / 2) } else { before };
            }
        }
        // PyTorch has no per-channel kernel for this layer.
        let mut operands = weight_and_bias(dice, weight, site.is_float().then_some(1), outputs);
        if site.dialect.is_exported && site.torch_codes() && operands.len() == 1 {
            // PyTorch's exporter makes up a missing bias, and sizes it by the input's channels.
            operands.push(Operand::Bias(outputs));
        }
        (op, operands)
    }

    fn shapes(&self, operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
        let (x, weight, _) = weighted(operands)?;
        require!(weight.rank() == 4 && weight.shape[0] == x.shape[1], "its weight does not suit {x}");
        require!(self.groups > 0 && x.shape[1].is_multiple_of(self.groups), "groups must divide the channels");
        let [rows, columns] = self.sweeps(&x.shape, &weight.shape)?;
        let channels = weight.shape[1] * self.groups;
        check_layer(operands, channels, 1)?;
        Ok(vec![vec![x.shape[0], channels, rows.input, columns.input]])
    }

    fn has_own_grid(&self, _: Framework) -> bool {
        true
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        let (x, weight) = (operands[0].shape(), operands[1].shape());
        let [rows, columns] = self.sweeps(x, weight).expect("shapes were checked");
        let (images, depth, width) = (x[0], x[1] / self.groups, weight[1]);
        let terms = depth * rows.kernel * columns.kernel;
        let mut sums = products(operands[0], operands[1], sum_error(eval, terms), |x, weight| {
            let x = x.to_shape((images, self.groups * depth, rows.output, columns.output)).expect("sizes agree");
            let mut result = Array4::zeros((images, width * self.groups, rows.input, columns.input));
            let weight = weight.view().into_dimensionality::<ndarray::Ix4>().expect("rank 4");
            for ((channel, filter, ky, kx), weight) in weight.indexed_iter() {
                let target = channel / depth * width + filter;
                for (image, iy, ix) in iproduct!(0..images, 0..rows.output, 0..columns.output) {
                    if let Some((oy, ox)) = rows.tap(iy, ky).zip(columns.tap(ix, kx)) {
                        result[[image, target, oy, ox]] += weight * x[[image, channel, iy, ix]];
                    }
                }
            }
            result.into_dyn()
        });
        add_bias(eval, operands, &mut sums, 1, terms);
        vec![sums]
    }

    fn rounding(&self) -> Rounding {
        Rounding::Bias
    }

    fn usages(&self, operands: &[&TensorType]) -> Vec<Usage> {
        holding([(Usage::Bias, operands.len() > 2)])
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        let weight = &node.operands[1].shape;
        let call = node.call("ConvTranspose").set("kernel_shape", &weight[2..]);
        let call = self.window(weight).onnx(call, 2).unless("group", self.groups, 1);
        node.finish(call.unless("output_padding", self.output_padding, [0; 2]))
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        let weight = &node.operands[1].shape;
        let (window, padding) = (self.window(weight).torch(2)?, self.output_padding);
        let keywords = format!("{window}, output_padding={padding:?}, groups={}", self.groups);
        if !node.is_quantized() {
            return node.call_all("F.conv_transpose2d", &keywords, false);
        }
        let arguments = format!("{}, {}, {:?}{keywords}", weight[0], node.results[0].shape[1], &weight[2..]);
        node.layer("ConvTranspose2d", &arguments, Fused::default())
    }
}
