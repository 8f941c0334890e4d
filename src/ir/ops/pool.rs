//! Pools over windows of an image.

use itertools::{Itertools, iproduct};
use ndarray::{Array5, ArrayView3, s};
use serde::{Deserialize, Serialize};

use super::prelude::*;

/// How the place of each maximum is counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(clippy::enum_variant_names, reason = "they are the words of a case")]
pub enum Indices {
    /// As PyTorch does.
    InChannel,
    /// As ONNX does, with either `storage_order`.
    InTensor,
    InTensorByColumn,
}

attributes!(MaxPool2d {
    kernel: [usize; 2] = [1; 2],
    stride: [usize; 2] = [1; 2],
    dilation: [usize; 2] = [1; 2],
    pads: [usize; 4] = [0; 4],
    auto_pad: AutoPad = AutoPad::Explicit,
    ceil_mode: bool = false,
    depth: Depth = FLAT,
    /// PyTorch: leave out a stride that equals the kernel.
    omit_stride: bool = false,
    /// A second result says where each maximum is.
    indices: Option<Indices> = None,
});

attributes!(AvgPool2d {
    kernel: [usize; 2] = [1; 2],
    stride: [usize; 2] = [1; 2],
    pads: [usize; 4] = [0; 4],
    auto_pad: AutoPad = AutoPad::Explicit,
    ceil_mode: bool = false,
    count_include_pad: bool = false,
    dilation: [usize; 2] = [1; 2],
    depth: Depth = FLAT,
    omit_stride: bool = false,
    /// PyTorch: divide each sum by this, not by the size of its window.
    divisor_override: Option<usize> = None,
});

attributes!(AdaptiveAvgPool2d { size: [usize; 2] = [1; 2] });

/// The mean of `terms`, taken as a sum over `count`.
pub fn mean(eval: &Evaluation, terms: impl Iterator<Item = Interval>, count: usize) -> Interval {
    let mean = (Interval::sum(terms, eval.roundoff()) * (count as f64).recip()).blur(3.0 * eval.roundoff());
    // A quantized kernel may average the quantized values and subtract the zero point afterwards.
    let offset = eval.operands[0].element.qparams().map_or(0.0, |qparams| qparams.real(0.0).abs());
    mean.widen(3.0 * eval.roundoff() * offset)
}

/// Computes each output from the number of its channel among all images, that channel, and its place there.
fn each_place(
    eval: &Evaluation,
    x: &Intervals,
    f: impl Fn(usize, ArrayView3<Interval>, [usize; 3]) -> Interval,
) -> Intervals {
    let x = x.to_shape(volume(x.shape())).expect("sizes agree");
    let place = |(image, channel, layer, row, column)| {
        f(image * x.dim().1 + channel, x.slice(s![image, channel, .., .., ..]), [layer, row, column])
    };
    array(eval.shape(), Array5::from_shape_fn(volume(eval.shape()), place))
}

/// The places in a channel that one output reads.
fn taps(sweeps: &[Sweep; 3], [layer, row, column]: [usize; 3]) -> impl Iterator<Item = (usize, usize, usize)> {
    iproduct!(sweeps[0].taps(layer), sweeps[1].taps(row), sweeps[2].taps(column))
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
    let sweeps = window.sweeps(site.shape())?;
    let is_short = sweeps.iter().any(|sweep| sweep.kernel < sweep.stride);
    require!(!window.auto_pad.is_same() || !is_short, "SAME padding may be negative");
    if window.ceil_mode {
        require!(window.auto_pad == AutoPad::Explicit, "ceil_mode with auto_pad is undefined");
        require!(!counts_padding, "ONNX does not say whether a window's overhang counts as padding");
        require!(!sweeps.iter().any(drops_a_window) || site.has_opset(22), "a window starts in the padding");
    }
    Ok(())
}

/// Draws a window, and whether to leave out its stride.
fn draw_window(choices: &mut Choices, site: &Site, dilation: bool, counts_padding: bool) -> (Window, bool) {
    let mut window = Window::draw(choices, site.shape(), Freedom { onnx: site.is_onnx(), dilation });
    if window.kernel == [1, 1] && site.is_qnnpack_quantized() {
        // qnnpack refuses a window of one pixel.
        (window.kernel, window.pads) = ([1, 2], [0, 1, 0, 1]);
    }
    let omit_stride = !site.needs_onnx() && choices.sometimes();
    if omit_stride {
        (window.stride, window.depth[1]) = (window.kernel, window.depth[0]);
    }
    let rounded_up = Window { ceil_mode: true, ..window };
    let is_defined = pooled_shape(&rounded_up, site.shape()).is_ok()
        && (!site.needs_onnx() || check_in_onnx(&rounded_up, site, counts_padding).is_ok());
    (if choices.sometimes() && is_defined { rounded_up } else { window }, omit_stride)
}

fn pooled_shape(window: &Window, x: &[usize]) -> Result<Shape, String> {
    let sweeps = window.sweeps(x)?;
    for sweep in &sweeps {
        require!(sweep.before.max(sweep.after) < sweep.kernel, "its padding must be less than its kernel");
        let sees_data = |o| sweep.taps(o).next().is_some();
        require!(sees_data(0) && sees_data(sweep.output - 1), "a window holds only padding");
    }
    Ok(resized(x, x[1], sweeps.map(|sweep| sweep.output)))
}

/// A call of PyTorch's pool of this kind, with `more` arguments.
fn in_torch(
    node: &torch::Node,
    kind: &str,
    window: &Window,
    omit_stride: bool,
    more: &str,
) -> Result<Spelling, String> {
    let (rank, sweeps) = (node.site.rank() - 2, window.sweeps(node.site.shape())?);
    require!(sweeps.iter().all(|sweep| 2 * sweep.before <= sweep.kernel), "PyTorch pads half a kernel at most");
    let mut keywords = window.torch(rank)?;
    if omit_stride {
        require!(sweeps.iter().all(|sweep| sweep.stride == sweep.kernel), "only the kernel's own stride is left out");
        keywords = keywords.replace(&window.torch_stride(rank), "");
    }
    node.call(&format!("F.{kind}_pool{rank}d"), &format!("{:?}{keywords}{more}", window.kernel(rank)))
}

/// Whether a pool can take an operand of rank 3 or 5 here. PyTorch has quantized kernels for those on fbgemm.
fn is_line_or_volume(site: &Site) -> bool {
    let is_direct = site.dialect.framework == Framework::Torch && !site.needs_onnx() && !site.is_converted();
    let has_kernel = is_direct && site.is_float_or_quantized() && !site.is_qnnpack_quantized();
    site.is_line_or_volume() || (has_kernel && matches!(site.rank(), 3 | 5))
}

macro_rules! windowed {
    ($($pool:ident),*) => {$(
        impl $pool {
            fn window(&self) -> Window {
                let Self { kernel, stride, dilation, pads, auto_pad, ceil_mode, depth, .. } = *self;
                Window { kernel, stride, dilation, pads, auto_pad, ceil_mode, depth }
            }

            fn over(Window { kernel, stride, dilation, pads, auto_pad, ceil_mode, depth }: Window) -> Self {
                Self { kernel, stride, dilation, pads, auto_pad, ceil_mode, depth, ..Self::default() }
            }
        }
    )*};
}
windowed!(MaxPool2d, AvgPool2d);

impl Operator for MaxPool2d {
    fn fits(site: &Site) -> bool {
        is_line_or_volume(site)
            || (site.rank() == 4 && site.is_float_or_quantized() && (site.is_float() || site.has_opset(12)))
    }

    fn draw(choices: &mut Choices, site: &Site) -> (Self, Vec<Operand>) {
        // qnnpack pads with the edge, which a dilated window would not otherwise see.
        let (window, omit_stride) = draw_window(choices, site, !site.is_qnnpack_quantized(), false);
        let has_indices = (site.is_onnx() || site.is_aten()) && site.is_float() && choices.rarely();
        let counts: &[_] =
            if site.is_onnx() { &[Indices::InTensor, Indices::InTensorByColumn] } else { &[Indices::InChannel] };
        let indices = has_indices.then(|| choices.mostly(counts));
        (Self { omit_stride, indices, ..Self::over(window) }, vec![])
    }

    fn shapes(&self, operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
        let shape = pooled_shape(&self.window(), &exactly::<1>(operands)?[0].shape)?;
        Ok(vec![shape; 1 + usize::from(self.indices.is_some())])
    }

    fn element(&self, node_types: &NodeTypes, position: usize) -> Result<Element, String> {
        if position == 0 { node_types.inherited(false) } else { Ok(Element::plain(DType::Int64)) }
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        let sweeps = self.window().sweeps(operands[0].shape()).expect("shapes were checked");
        let greatest = |x: ArrayView3<Interval>, place| taps(&sweeps, place).map(|tap| x[tap]).reduce(Interval::max);
        let maxima = each_place(eval, operands[0], |_, x, place| greatest(x, place).unwrap_or(Interval::ANY));
        let Some(indices) = self.indices else { return vec![maxima] };
        let places = each_place(eval, operands[0], |channel, x, place| {
            let (depth, height, width) = x.dim();
            let index = |(layer, row, column): (usize, usize, usize)| match indices {
                Indices::InChannel => (layer * height + row) * width + column,
                Indices::InTensor => channel * x.len() + (layer * height + row) * width + column,
                Indices::InTensorByColumn => channel * x.len() + (column * height + row) * depth + layer,
            };
            // No specification says which of two equal values is the maximum.
            let least = greatest(x, place).map_or(0.0, |greatest| greatest.lo);
            let candidates = taps(&sweeps, place).filter(|tap| x[*tap].hi >= least).map(index).minmax().into_option();
            candidates.map_or(Interval::ANY, |(first, last)| Interval::new(first as f64, last as f64))
        });
        vec![maxima, places]
    }

    fn variants(&self, operands: &[&TensorType]) -> Vec<Variant> {
        rank_variants(operands[0])
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        let (window, rank) = (self.window(), node.site.rank() - 2);
        check_in_onnx(&window, &node.site, false)?;
        require!(self.indices != Some(Indices::InChannel), "ONNX counts indices through the whole tensor");
        let call = window.onnx(node.call("MaxPool").set("kernel_shape", window.kernel(rank)), rank);
        node.finish(call.flag("storage_order", self.indices == Some(Indices::InTensorByColumn)))
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        let more = match self.indices {
            None => "",
            Some(Indices::InChannel) if !node.is_quantized() => ", return_indices=True",
            Some(_) => return Err("PyTorch counts the indices of floats, within each channel".into()),
        };
        in_torch(node, "max", &self.window(), self.omit_stride, more)
    }
}

impl Operator for AvgPool2d {
    fn fits(site: &Site) -> bool {
        site.or_in_halves(|site| is_line_or_volume(site) || (site.rank() == 4 && site.is_float_or_quantized()))
    }

    fn draw(choices: &mut Choices, site: &Site) -> (Self, Vec<Operand>) {
        let count_include_pad = choices.evenly();
        let may_dilate = site.is_onnx() && site.is_float() && site.has_opset(19);
        let (window, omit_stride) = draw_window(choices, site, may_dilate, count_include_pad);
        // qnnpack counts the padding whatever it is told.
        let count_include_pad = count_include_pad || (site.is_qnnpack_quantized() && window.pads != [0; 4]);
        let divisor_override =
            (site.is_aten() && site.rank() > 3 && choices.rarely()).then(|| choices.pick(&[2, 1, 5]));
        (Self { count_include_pad, omit_stride, divisor_override, ..Self::over(window) }, vec![])
    }

    fn shapes(&self, operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
        require!(self.divisor_override != Some(0), "it cannot divide by zero");
        Ok(vec![pooled_shape(&self.window(), &exactly::<1>(operands)?[0].shape)?])
    }

    fn has_own_qparams(&self, framework: Framework) -> bool {
        framework == Framework::Onnx
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        let sweeps = self.window().sweeps(operands[0].shape()).expect("shapes were checked");
        let count = |(sweep, o): (&Sweep, usize)| {
            if self.count_include_pad { sweep.padded_taps(o) } else { sweep.taps(o).count() }
        };
        vec![each_place(eval, operands[0], |_, x, place| {
            let count = self.divisor_override.unwrap_or_else(|| sweeps.iter().zip(place).map(count).product());
            mean(eval, taps(&sweeps, place).map(|tap| x[tap]), count)
        })]
    }

    fn variants(&self, operands: &[&TensorType]) -> Vec<Variant> {
        rank_variants(operands[0])
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        let (window, rank) = (self.window(), node.site.rank() - 2);
        check_in_onnx(&window, &node.site, self.count_include_pad)?;
        require!(self.divisor_override.is_none(), "ONNX has no divisor_override");
        let may_dilate = node.opset() >= 19 && !node.is_quantized();
        require!(may_dilate || self.dilation == [1; 2], "dilations need floats and opset 19");
        let call = node.either("AveragePool", "QLinearAveragePool")?.set("kernel_shape", window.kernel(rank));
        node.finish(window.onnx(call, rank).flag("count_include_pad", self.count_include_pad))
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        require!(self.dilation == [1; 2], "PyTorch does not dilate an average");
        require!(self.divisor_override.is_none() || node.site.rank() > 3, "avg_pool1d has no divisor_override");
        let counting = if self.count_include_pad { "" } else { ", count_include_pad=False" };
        let divisor = self.divisor_override.map(|divisor| format!(", divisor_override={divisor}")).unwrap_or_default();
        in_torch(node, "avg", &self.window(), self.omit_stride, &format!("{counting}{divisor}"))
    }
}

impl Operator for AdaptiveAvgPool2d {
    fn fits(site: &Site) -> bool {
        (is_line_or_volume(site) || (site.rank() == 4 && site.is_float_or_quantized())) && !site.needs_onnx()
    }

    fn draw(choices: &mut Choices, site: &Site) -> (Self, Vec<Operand>) {
        let is_global = site.dialect.is_exported || !choices.evenly();
        let [height, width] = plane(site.shape()).map(|size| if is_global { 1 } else { choices.between(1, size + 1) });
        (Self { size: [if site.rank() == 3 { 1 } else { height }, width] }, vec![])
    }

    fn shapes(&self, operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
        let ([x], [height, width]) = (exactly(operands)?, self.size);
        require!(x.rank() > 3 || height == 1, "an image of rank 3 has no height");
        Ok(vec![resized(&x.shape, x.shape[1], [volume(&x.shape)[2], height, width])])
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        let input = plane(operands[0].shape());
        let span = |axis: usize, o: usize| {
            o * input[axis] / self.size[axis]..((o + 1) * input[axis]).div_ceil(self.size[axis])
        };
        vec![each_place(eval, operands[0], |_, x, [layer, row, column]| {
            let window = x.slice(s![layer, span(0, row), span(1, column)]);
            mean(eval, window.iter().copied(), window.len())
        })]
    }

    fn variants(&self, operands: &[&TensorType]) -> Vec<Variant> {
        rank_variants(operands[0])
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        let size = &node.results[0].shape[2..];
        node.call(&format!("F.adaptive_avg_pool{}d", size.len()), &format!("{size:?}"))
    }
}
