//! The transposed convolution: each input element scatters a scaled kernel into the output.

use itertools::iproduct;
use ndarray::Array5;

use super::conv::{draw_channels, weight_and_bias};
use super::prelude::*;

attributes!(ConvTranspose2d {
    stride: [usize; 2] = [1; 2],
    dilation: [usize; 2] = [1; 2],
    pads: [usize; 4] = [0; 4],
    auto_pad: AutoPad = AutoPad::Explicit,
    output_padding: [usize; 2] = [0; 2],
    groups: usize = 1,
    /// For an input of rank 5.
    depth_stride: usize = 1,
    depth_pad: usize = 0,
    /// ONNX: give the output's shape, and leave the padding to follow from it.
    output_shape: bool = false,
    /// ONNX: leave `kernel_shape` to be inferred from the weight.
    omit_kernel_shape: bool = false,
});

/// The sweep of the convolution that is transposed: its input is our output.
fn sweep(window: &Window, axis: usize, size: usize, output_padding: usize) -> Result<Sweep, String> {
    let (kernel, stride, dilation) = (window.kernel[axis], window.stride[axis], window.dilation[axis]);
    require!(output_padding < stride.max(dilation), "output_padding must be less than the stride or the dilation");
    let full = (size - 1) * stride + window.extent(axis) + output_padding;
    let (mut before, mut after) = (window.pads[axis], window.pads[axis + 2]);
    if window.auto_pad.is_same() {
        require!(full >= size * stride, "SAME padding needs a kernel as long as the stride");
        before = window.auto_pad.before(full - size * stride);
        after = full - size * stride - before;
    }
    require!(full > before + after, "its padding leaves no output");
    Ok(Sweep { input: full - before - after, output: size, kernel, stride, dilation, before, after })
}

impl ConvTranspose2d {
    fn window(&self, weight: &[usize]) -> Window {
        let Self { stride, dilation, pads, auto_pad, .. } = *self;
        let depth = [volume(weight)[2], self.depth_stride, self.depth_pad];
        Window { kernel: plane(weight), stride, dilation, pads, auto_pad, ceil_mode: false, depth }
    }

    fn sweeps(&self, x: &[usize], weight: &[usize]) -> Result<[Sweep; 3], String> {
        let (window, [_, _, depth, height, width], [below, right]) =
            (self.window(weight), volume(x), self.output_padding);
        window.check(x.len())?;
        Ok([
            sweep(&window.through_depth(), 0, depth, 0)?,
            sweep(&window, 0, height, below)?,
            sweep(&window, 1, width, right)?,
        ])
    }

    /// Draws the geometry of height or width, and returns the kernel's size.
    fn draw_axis(&mut self, choices: &mut Choices, site: &Site, axis: usize) -> usize {
        let (kernel, is_free) = (choices.pick(&[2, 3, 1]), site.is_onnx() || site.is_aten());
        let longest = if self.auto_pad.is_same() { kernel } else { 3 };
        self.stride[axis] = choices.pick(&[1, 2, 1, 2, if is_free { 3 } else { 2 }]).min(longest);
        self.dilation[axis] = if choices.rarely() { 2 } else { 1 };
        let has_room = self.stride[axis] > 1 || (site.is_aten() && self.dilation[axis] > 1);
        self.output_padding[axis] = usize::from(has_room && choices.sometimes());
        if self.auto_pad == AutoPad::Explicit {
            // Padding may crop more than the kernel added.
            let is_deep = is_free && plane(site.shape())[axis] > kernel + 1 && choices.rarely();
            let before = if is_deep { kernel } else { choices.between(0, (kernel - 1) / 2) };
            let after = if site.is_onnx() { choices.between(0, kernel / 2) } else { before };
            let (before, after) =
                if self.output_shape { ((before + after).div_ceil(2), (before + after) / 2) } else { (before, after) };
            (self.pads[axis], self.pads[axis + 2]) = (before, after);
        }
        kernel
    }
}

impl Operator for ConvTranspose2d {
    fn fits(site: &Site) -> bool {
        site.or_in_halves(|site| {
            (site.takes_weights() && !site.is_onnx_quantized() && site.rank() == 4) || site.is_line_or_volume()
        })
    }

    fn draw(choices: &mut Choices, site: &Site) -> (Self, Vec<Operand>) {
        let (groups, outputs) = draw_channels(choices, site.shape()[1]);
        let auto_pad = if site.is_onnx() { AutoPad::draw(choices) } else { AutoPad::Explicit };
        let output_shape = site.is_onnx() && auto_pad == AutoPad::Explicit && choices.sometimes();
        let omit_kernel_shape = site.is_onnx() && choices.sometimes();
        let mut op = Self { groups, auto_pad, output_shape, omit_kernel_shape, ..Self::default() };
        let mut weight = vec![site.shape()[1], outputs / groups];
        if site.rank() == 5 {
            let kernel = choices.pick(&[2, 3, 1]);
            weight.push(kernel);
            op.depth_stride = choices.between(1, kernel.min(2));
            op.depth_pad = if auto_pad == AutoPad::Explicit { choices.between(0, (kernel - 1) / 2) } else { 0 };
        }
        weight.extend((usize::from(site.rank() == 3)..2).map(|axis| op.draw_axis(choices, site, axis)));
        // PyTorch has no per-channel kernel for this layer.
        let mut operands = weight_and_bias(choices, weight, site.is_float().then_some(1), outputs);
        if site.dialect.is_exported && site.is_torch_quantized() && operands.len() == 1 {
            // PyTorch's exporter makes up a missing bias, and sizes it by the input's channels.
            operands.push(Operand::Bias(outputs));
        }
        (op, operands)
    }

    fn shapes(&self, operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
        let (x, weight, _) = weighted(operands)?;
        require!(weight.rank() == x.rank() && weight.shape[0] == x.shape[1], "its weight does not suit {x}");
        require!(self.groups > 0 && x.shape[1].is_multiple_of(self.groups), "groups must divide the channels");
        let sizes = self.sweeps(&x.shape, &weight.shape)?.map(|sweep| sweep.input);
        let channels = weight.shape[1] * self.groups;
        check_layer(operands, channels, 1)?;
        Ok(vec![resized(&x.shape, channels, sizes)])
    }

    fn has_own_qparams(&self, _: Framework) -> bool {
        true
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        let (x, weight) = (operands[0].shape(), operands[1].shape());
        let [layers, rows, columns] = self.sweeps(x, weight).expect("shapes were checked");
        let (images, depth, width) = (x[0], x[1] / self.groups, weight[1]);
        let terms = depth * layers.kernel * rows.kernel * columns.kernel;
        // For each axis and place in the kernel, the input's places with those of the result that they add to.
        let [along_z, along_y, along_x] = [layers, rows, columns].map(|sweep| {
            let pairs = |k| (0..sweep.output).filter_map(|i| Some((i, sweep.tap(i, k)?))).collect::<Vec<_>>();
            (0..sweep.kernel).map(pairs).collect::<Vec<_>>()
        });
        let mut sums = products(operands[0], operands[1], sum_error(eval, terms), |x, weight| {
            let [x, weight] = [x, weight].map(|tensor| tensor.to_shape(volume(tensor.shape())).expect("sizes agree"));
            let mut result = Array5::zeros(volume(eval.shape()));
            for ((channel, filter, kz, ky, kx), weight) in weight.indexed_iter() {
                let target = channel / depth * width + filter;
                for (image, &(iz, oz), &(iy, oy)) in iproduct!(0..images, &along_z[kz], &along_y[ky]) {
                    for &(ix, ox) in &along_x[kx] {
                        result[[image, target, oz, oy, ox]] += weight * x[[image, channel, iz, iy, ix]];
                    }
                }
            }
            array(eval.shape(), result)
        });
        add_bias(eval, operands, &mut sums, 1, terms);
        vec![sums]
    }

    fn variants(&self, operands: &[&TensorType]) -> Vec<Variant> {
        [holding([(Variant::Bias, operands.len() > 2)]), rank_variants(operands[0])].concat()
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        let (weight, rank) = (&node.operands[1].shape, node.site.rank() - 2);
        require!(
            (0..2).all(|axis| self.output_padding[axis] < self.stride[axis]),
            "output_padding needs a longer stride"
        );
        let (mut call, mut window) = (node.call("ConvTranspose"), self.window(weight));
        if !self.omit_kernel_shape {
            call = call.set("kernel_shape", &weight[2..]);
        }
        if self.output_shape {
            let is_split = |axis: usize| self.pads[axis] == (self.pads[axis] + self.pads[axis + 2]).div_ceil(2);
            let follows = self.auto_pad == AutoPad::Explicit && is_split(0) && is_split(1);
            require!(follows, "output_shape splits the padding evenly, with the odd one in front");
            call = call.set("output_shape", &node.results[0].shape[2..]);
            (window.pads, window.depth[2]) = ([0; 4], 0);
        }
        let call = window.onnx(call, rank).unless("group", self.groups, 1);
        node.finish(call.unless("output_padding", last(rank, 0, &self.output_padding), vec![0; rank]))
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        let (weight, rank) = (&node.operands[1].shape, node.site.rank() - 2);
        let (window, padding) = (self.window(weight).torch(rank)?, last(rank, 0, &self.output_padding));
        let keywords = format!("{window}, output_padding={padding:?}, groups={}", self.groups);
        if !node.is_quantized() {
            return node.call_all(&format!("F.conv_transpose{rank}d"), &keywords, false);
        }
        let arguments = format!("{}, {}, {:?}{keywords}", weight[0], node.results[0].shape[1], &weight[2..]);
        node.layer("ConvTranspose2d", &arguments, Fused::default())
    }
}
