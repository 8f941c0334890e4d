//! Convolutions. One dimension is two with a single row, and two are three with a single layer.

use ndarray::linalg::general_mat_mul;
use ndarray::{Array2, Array3, s};

use super::prelude::*;

attributes!(Conv2d {
    stride: [usize; 2] = [1; 2],
    dilation: [usize; 2] = [1; 2],
    pads: [usize; 4] = [0; 4],
    auto_pad: AutoPad = AutoPad::Explicit,
    groups: usize = 1,
    relu: bool = false,
    /// PyTorch: the weight and bias come from folding a batch norm into the layer.
    batch_norm: bool = false,
    /// ONNX: leave `kernel_shape` to be inferred from the weight.
    omit_kernel_shape: bool = false,
    /// For an input of rank 5.
    depth_stride: usize = 1,
    depth_pad: usize = 0,
});

attributes!(Conv1d {
    stride: usize = 1,
    dilation: usize = 1,
    pads: [usize; 2] = [0; 2],
    auto_pad: AutoPad = AutoPad::Explicit,
    groups: usize = 1,
    relu: bool = false,
});

/// Draws the number of groups, and a number of output channels that they divide.
pub fn draw_channels(choices: &mut Choices, channels: usize) -> (usize, usize) {
    let divisors: Vec<usize> = (1..=channels).filter(|d| channels.is_multiple_of(*d)).collect();
    let groups = choices.mostly(&divisors);
    (groups, groups * if groups > 1 { choices.pick(&[1, 1, 2]) } else { choices.pick(&[2, 3, 1, 4]) })
}

impl Conv2d {
    fn window(&self, weight: &[usize]) -> Window {
        let Self { stride, dilation, pads, auto_pad, .. } = *self;
        let depth = [volume(weight)[2], self.depth_stride, self.depth_pad];
        Window { kernel: plane(weight), stride, dilation, pads, auto_pad, ceil_mode: false, depth }
    }

    /// Draws a convolution for an input of rank 3, 4 or 5, and its weight's shape.
    pub fn draw_geometry(choices: &mut Choices, site: &Site) -> (Self, Shape) {
        let freedom = Freedom { onnx: site.is_onnx(), dilation: true };
        let mut window = Window::draw(choices, site.shape(), freedom);
        if site.is_aten() && choices.rarely() {
            // PyTorch's padding by name, of which "same" takes no stride.
            (window.auto_pad, window.pads) = (choices.mostly(&[AutoPad::SameUpper, AutoPad::Valid]), [0; 4]);
            (window.stride, window.depth) = ([1; 2], [window.depth[0], 1, 0]);
        }
        let Window { stride, dilation, pads, auto_pad, depth: [_, depth_stride, depth_pad], .. } = window;
        let (groups, outputs) = draw_channels(choices, site.shape()[1]);
        let weight = [&[outputs, site.shape()[1] / groups], &window.kernel(site.rank() - 2)[..]].concat();
        (Self { stride, dilation, pads, auto_pad, groups, depth_stride, depth_pad, ..Self::default() }, weight)
    }

    pub fn shape(&self, x: &[usize], weight: &[usize]) -> Result<Shape, String> {
        require!(weight.len() == x.len(), "its weight needs rank {}", x.len());
        require!(self.groups > 0 && weight[0].is_multiple_of(self.groups), "groups must divide the outputs");
        require!(x[1] == weight[1] * self.groups, "{} channels do not suit the weight {weight:?}", x[1]);
        Ok(resized(x, weight[0], self.window(weight).sweeps(x)?.map(|sweep| sweep.output)))
    }

    pub fn convolve(&self, x: &Intervals, weight: &Intervals, error: f64, shape: &[usize]) -> Intervals {
        let sweeps = self.window(weight.shape()).sweeps(x.shape()).expect("shapes were checked");
        products(x, weight, error, |x, weight| array(shape, correlate(x, weight, self.groups, sweeps)))
    }

    pub fn onnx_attributes(&self, call: Call, weight: &[usize]) -> Call {
        let call = if self.omit_kernel_shape { call } else { call.set("kernel_shape", &weight[2..]) };
        self.window(weight).onnx(call, weight.len() - 2).unless("group", self.groups, 1)
    }
}

/// The convolution of plain numbers, as one matrix product for each image and group.
fn correlate(x: &Tensor, weight: &Tensor, groups: usize, [layers, rows, columns]: [Sweep; 3]) -> Array3<f64> {
    let (images, outputs, depth) = (x.shape()[0], weight.shape()[0], weight.shape()[1]);
    let area = rows.kernel * columns.kernel;
    let (taps, places) = (layers.kernel * area, layers.output * rows.output * columns.output);
    let x = x.to_shape((images, groups, depth, layers.input * rows.input, columns.input)).expect("sizes agree");
    let weight = weight.to_shape((outputs, depth * taps)).expect("sizes agree");
    let mut result = Array3::zeros((images, outputs, places));
    let mut patches = Array2::zeros((depth * taps, places));
    for (image, group) in itertools::iproduct!(0..images, 0..groups) {
        for (line, mut patch) in patches.rows_mut().into_iter().enumerate() {
            let (channel, kz, ky, kx) =
                (line / taps, line % taps / area, line % area / columns.kernel, line % columns.kernel);
            for (row, (oz, oy)) in itertools::iproduct!(0..layers.output, 0..rows.output).enumerate() {
                let Some((iz, iy)) = layers.tap(oz, kz).zip(rows.tap(oy, ky)) else { continue };
                for ox in 0..columns.output {
                    if let Some(ix) = columns.tap(ox, kx) {
                        patch[row * columns.output + ox] = x[[image, group, channel, iz * rows.input + iy, ix]];
                    }
                }
            }
        }
        let own = group * outputs / groups..(group + 1) * outputs / groups;
        let filters = weight.slice(s![own.clone(), ..]);
        general_mat_mul(1.0, &filters, &patches, 0.0, &mut result.slice_mut(s![image, own, ..]));
    }
    result
}

/// The weight, and usually a bias.
pub fn weight_and_bias(choices: &mut Choices, shape: Shape, axis: Option<usize>, channels: usize) -> Vec<Operand> {
    let mut operands = vec![Operand::Weight { shape, axis }];
    operands.extend(choices.evenly().then_some(Operand::Bias(channels)));
    operands
}

impl Operator for Conv2d {
    fn fits(site: &Site) -> bool {
        site.or_in_halves(|site| {
            (site.takes_weights() && site.rank() == 4) || (site.is_line_or_volume() && site.rank() == 5)
        })
    }

    fn draw(choices: &mut Choices, site: &Site) -> (Self, Vec<Operand>) {
        let (mut conv, weight) = Self::draw_geometry(choices, site);
        conv.relu = site.is_torch_quantized() && choices.sometimes();
        conv.batch_norm = site.is_converted() && choices.sometimes();
        conv.omit_kernel_shape = site.is_onnx() && choices.sometimes();
        let channels = weight[0];
        (conv, weight_and_bias(choices, weight, Some(0), channels))
    }

    fn shapes(&self, operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
        let (x, weight, _) = weighted(operands)?;
        let shape = self.shape(&x.shape, &weight.shape)?;
        check_layer(operands, shape[1], 0)?;
        Ok(vec![shape])
    }

    fn has_own_qparams(&self, _: Framework) -> bool {
        true
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        let terms = operands[1].len() / operands[1].shape()[0];
        let mut sums = self.convolve(operands[0], operands[1], sum_error(eval, terms), eval.shape());
        add_bias(eval, operands, &mut sums, 1, terms);
        vec![if self.relu { sums.mapv_into(Interval::relu) } else { sums }]
    }

    fn variants(&self, operands: &[&TensorType]) -> Vec<Variant> {
        let is_depthwise = self.groups > 1 && operands[1].shape[1] == 1;
        holding([
            (Variant::Bias, operands.len() > 2),
            (Variant::Depthwise, is_depthwise),
            (Variant::In3d, operands[0].rank() == 5),
        ])
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        require!(!self.relu && !self.batch_norm, "ONNX fuses nothing into a convolution");
        require!(!self.auto_pad.is_same() || self.dilation == [1; 2], "ONNX Runtime rejects dilated SAME padding");
        let call = if node.is_quantized() {
            require!(node.operands.get(2).is_none_or(|bias| bias.dtype() == DType::Int32), "bias is no int32");
            let inputs = node.quantized_inputs(2)?;
            Call::new("QLinearConv", inputs.into_iter().chain([node.input(2)]))
        } else {
            node.call("Conv")
        };
        node.finish(self.onnx_attributes(call, &node.operands[1].shape))
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        let weight = &node.operands[1].shape;
        let rank = weight.len() - 2;
        let mut keywords = Window { auto_pad: AutoPad::Explicit, ..self.window(weight) }.torch(rank)?;
        let is_strided = self.stride != [1; 2] || self.depth_stride > 1;
        keywords += match self.auto_pad {
            AutoPad::Explicit => "",
            AutoPad::Valid if node.site.is_aten() => ", padding=\"valid\"",
            AutoPad::SameUpper if node.site.is_aten() && !is_strided => ", padding=\"same\"",
            _ => return Err("PyTorch has no such auto_pad".into()),
        };
        if self.groups > 1 {
            keywords += &format!(", groups={}", self.groups);
        }
        if !node.is_quantized() {
            return node.call_all(&format!("F.conv{rank}d"), &keywords, self.relu);
        }
        let arguments = format!("{}, {}, {:?}{keywords}", node.site.shape()[1], weight[0], &weight[2..]);
        node.layer(&format!("Conv{rank}d"), &arguments, Fused { batch_norm: self.batch_norm, relu: self.relu })
    }
}

impl Conv1d {
    fn as_2d(&self) -> Conv2d {
        let Self { stride, dilation, pads: [left, right], auto_pad, groups, relu } = *self;
        let (stride, dilation, pads) = ([1, stride], [1, dilation], [0, left, 0, right]);
        Conv2d { stride, dilation, pads, auto_pad, groups, relu, ..Conv2d::default() }
    }
}

impl Operator for Conv1d {
    fn fits(site: &Site) -> bool {
        site.or_in_halves(|site| site.takes_weights() && site.rank() == 3)
    }

    fn draw(choices: &mut Choices, site: &Site) -> (Self, Vec<Operand>) {
        let (Conv2d { stride, dilation, pads, auto_pad, groups, relu, .. }, operands) = Conv2d::draw(choices, site);
        let (stride, dilation, pads) = (stride[1], dilation[1], [pads[1], pads[3]]);
        (Self { stride, dilation, pads, auto_pad, groups, relu }, operands)
    }

    fn shapes(&self, operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
        self.as_2d().shapes(operands)
    }

    fn has_own_qparams(&self, _: Framework) -> bool {
        true
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        self.as_2d().evaluate(eval, operands)
    }

    fn variants(&self, operands: &[&TensorType]) -> Vec<Variant> {
        self.as_2d().variants(operands)
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        self.as_2d().onnx(node)
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        self.as_2d().torch(node)
    }
}
