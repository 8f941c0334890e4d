//! Resizing the height and width of an image. An image of rank 3 has only a width.

use ndarray::Axis;
use serde::{Deserialize, Serialize};

use super::prelude::*;

/// What ONNX does with sizes that would change the ratio of height to width.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Aspect {
    Stretch,
    NotLarger,
    NotSmaller,
}

attributes!(Resize {
    /// A size is multiplied by its factor, divided by its divisor and rounded down.
    factors: [usize; 2] = [1, 2],
    divisors: [usize; 2] = [1; 2],
    /// Interpolate between four pixels, or between sixteen, in place of copying the nearest.
    linear: bool = false,
    cubic: bool = false,
    align_corners: bool = false,
    /// Give the output's size, not the factors.
    by_size: bool = false,
    mapping: Mapping = Mapping::Usual,
    nearest: Nearest = Nearest::Floor,
    cubic_coefficient: f64 = -0.75,
    /// Pixels beyond the edge get no weight, in place of repeating the edge.
    exclude_outside: bool = false,
    antialias: bool = false,
    /// The top, left, bottom and right of a crop, from 0 to 1, and the value outside the image.
    region: [f64; 4] = [0.0, 0.0, 1.0, 1.0],
    value: f64 = 0.0,
    /// The layout is NHWC.
    channels_last: bool = false,
    /// ONNX: give factors or sizes for the named axes alone.
    named_axes: bool = false,
    /// ONNX: ask for one size that this policy must correct.
    aspect: Aspect = Aspect::Stretch,
});

/// How often to draw again when float error would choose the pixels, or the framework has no such form.
const ATTEMPTS: usize = 3;

impl Resize {
    pub fn only_copies(&self) -> bool {
        !self.interpolates() && self.mapping != Mapping::TfCropAndResize
    }

    fn interpolates(&self) -> bool {
        self.linear || self.cubic
    }

    fn mapping(&self) -> Mapping {
        match self.mapping {
            _ if self.align_corners => Mapping::AlignCorners,
            Mapping::Usual if self.interpolates() => Mapping::HalfPixel,
            Mapping::Usual => Mapping::Asymmetric,
            other => other,
        }
    }

    /// Each resized axis of an input of this shape.
    fn samplings(&self, x: &[usize]) -> Vec<(usize, Sampling)> {
        let filter = match (self.linear, self.cubic) {
            (false, false) => Filter::Nearest(self.nearest),
            (true, _) => Filter::Linear,
            (_, true) => Filter::Cubic(self.cubic_coefficient),
        };
        let Self { antialias, exclude_outside, .. } = *self;
        let sampling = |side: usize| {
            let axis = x.len() - 2 + side - usize::from(self.channels_last);
            let (input, output) = (x[axis], x[axis] * self.factors[side] / self.divisors[side]);
            let (to, from) = if self.by_size { (output, input) } else { (self.factors[side], self.divisors[side]) };
            let (scale, region) = (to as f64 / from as f64, [self.region[side], self.region[side + 2]]);
            (
                axis,
                Sampling { input, output, scale, mapping: self.mapping(), region, filter, antialias, exclude_outside },
            )
        };
        (usize::from(x.len() == 3)..2).map(sampling).collect()
    }

    fn shape(&self, x: &[usize]) -> Result<Shape, String> {
        require!(!self.divisors.contains(&0), "a divisor starts at 1");
        require!(x.len() > 3 || (self.factors[0], self.divisors[0]) == (1, 1), "an image of rank 3 has no height");
        require!(x.len() == 4 || !(self.channels_last || self.cubic || self.antialias), "that form needs rank 4");
        require!(!(self.linear && self.cubic), "it is linear or cubic");
        require!(self.mapping != Mapping::AlignCorners, "align_corners is an attribute of its own");
        require!(!self.align_corners || self.mapping == Mapping::Usual, "align_corners and a mapping clash");
        require!(!self.antialias || self.interpolates(), "antialias goes with an interpolation");
        require!(!self.exclude_outside || self.cubic || self.antialias, "exclude_outside goes with a wide filter");
        let is_crop = self.mapping == Mapping::TfCropAndResize;
        let is_centred = matches!(self.mapping(), Mapping::HalfPixel | Mapping::PytorchHalfPixel);
        require!(!self.antialias || is_centred, "antialias has an agreed answer for half_pixel only");
        require!(!is_crop || (self.by_size && !self.cubic), "only sizes give a crop an agreed answer");
        require!(self.region.iter().all(|edge| edge.abs() <= 4.0), "its region lies too far outside");
        let mut shape = x.to_vec();
        for (axis, Sampling { input, output, scale, .. }) in self.samplings(x) {
            require!(output > 0, "it leaves no pixel");
            // Kernels take the short cut of a whole factor wherever the two sizes allow it.
            let is_whole = self.by_size || scale.fract() == 0.0 || !output.is_multiple_of(input);
            require!(is_whole, "a factor of {scale} from {input} to {output} has no agreed answer");
            shape[axis] = output;
        }
        Ok(shape)
    }

    fn check_in_onnx(&self, site: &Site) -> Result<(), String> {
        let (opset, samplings) = (site.dialect.opset, self.samplings(site.shape()));
        let is_plain = self.mapping() == Mapping::Asymmetric && self.nearest == Nearest::Floor && !self.cubic;
        let enlarges = self.divisors == [1; 2] && !self.by_size;
        require!(opset >= 11 || (is_plain && enlarges), "that form needs opset 11");
        require!(opset >= 18 || !(self.antialias || self.named_axes), "antialias and axes need opset 18");
        require!(opset >= 19 || self.mapping != Mapping::HalfPixelSymmetric, "that mapping needs opset 19");
        let is_retired = opset >= 13 || self.interpolates();
        require!(!is_retired || self.mapping != Mapping::TfHalfPixelForNn, "that mapping ended with opset 12");
        // The specification, its reference code and ONNX Runtime differ on the length that the corners span.
        let fills = samplings.iter().all(|(_, axis)| axis.output as f64 == axis.input as f64 * axis.scale);
        require!(self.by_size || fills || !self.align_corners, "its corners have no agreed place");
        // ONNX Runtime skips an axis that keeps its size, though the specification's formula may move its pixels.
        let is_cropped = |axis: &Sampling| self.mapping == Mapping::TfCropAndResize && axis.region != [0.0, 1.0];
        let rounds_up = matches!(self.nearest, Nearest::Ceil | Nearest::RoundPreferCeil);
        let moves = samplings.iter().any(|(_, axis)| axis.input == axis.output && is_cropped(axis));
        require!(
            !(moves || rounds_up && self.mapping == Mapping::TfHalfPixelForNn),
            "it moves an axis that keeps its size"
        );
        require!(!site.x.is_quantized() || self.only_copies(), "only floats are interpolated or cropped");
        if self.aspect != Aspect::Stretch {
            let keeps_ratio = samplings.len() == 2 && samplings[0].1.scale == samplings[1].1.scale;
            require!(self.by_size && self.named_axes && keeps_ratio, "that policy gives named axes one scale");
        }
        Ok(())
    }

    fn torch_mode(&self, rank: usize) -> Result<&'static str, String> {
        require!(!self.channels_last, "PyTorch's images have their channels first");
        let coefficient = if self.antialias { -0.5 } else { -0.75 };
        let is_own_filter =
            self.exclude_outside == self.antialias && (!self.cubic || self.cubic_coefficient == coefficient);
        match (self.interpolates(), self.mapping(), self.nearest) {
            (false, Mapping::Asymmetric, Nearest::Floor) => Ok("nearest"),
            (false, Mapping::HalfPixel, Nearest::RoundPreferCeil) => Ok("nearest-exact"),
            (true, Mapping::HalfPixel | Mapping::AlignCorners, _) if is_own_filter => {
                Ok(if self.cubic { "bicubic" } else { ["linear", "bilinear", "trilinear"][rank - 3] })
            }
            _ => Err("PyTorch does not resize in that way".into()),
        }
    }

    fn is_agreed(&self, site: &Site) -> bool {
        self.shape(site.shape()).is_ok()
            && self.samplings(site.shape()).iter().all(|(_, axis)| !axis.is_in_doubt())
            && if site.is_onnx() { self.check_in_onnx(site).is_ok() } else { self.torch_mode(site.rank()).is_ok() }
    }

    /// An enlargement by whole factors, which every framework has.
    fn draw_plain(choices: &mut Choices, site: &Site) -> Self {
        let factors = [if site.rank() == 3 { 1 } else { choices.pick(&[2, 1, 3]) }, choices.pick(&[2, 1, 3])];
        // No framework specifies how interpolated quantized values are rounded.
        let linear = site.has_opset(11) && site.is_float() && choices.sometimes();
        let (align_corners, by_size) = (linear && choices.evenly(), site.has_opset(11) && choices.evenly());
        Self { factors, linear, align_corners, by_size, ..Self::default() }
    }

    fn draw_any(choices: &mut Choices, site: &Site) -> Self {
        let mut op = Self::draw_plain(choices, site);
        if choices.evenly() {
            for side in usize::from(site.rank() == 3)..2 {
                (op.factors[side], op.divisors[side]) = choices.pick(&[(1, 2), (3, 2), (3, 4), (5, 2), (1, 1), (2, 1)]);
            }
        }
        op.cubic = !op.linear && site.is_float() && site.rank() == 4 && choices.sometimes();
        op.antialias = op.interpolates() && op.divisors != [1; 2] && site.has_opset(18) && choices.evenly();
        op.align_corners = (op.interpolates() || site.is_onnx()) && !op.antialias && choices.sometimes();
        if site.is_onnx() {
            return op.with_onnx_choices(choices, site);
        }
        op.exclude_outside = op.antialias;
        op.cubic_coefficient = if op.cubic && op.antialias { -0.5 } else { -0.75 };
        if !op.interpolates() && choices.sometimes() {
            (op.mapping, op.nearest) = (Mapping::HalfPixel, Nearest::RoundPreferCeil);
        }
        op
    }

    fn with_onnx_choices(mut self, choices: &mut Choices, site: &Site) -> Self {
        use Mapping::*;
        if !self.align_corners && !self.antialias {
            let other = if self.interpolates() { Asymmetric } else { HalfPixel };
            let dated = if site.has_opset(13) { HalfPixelSymmetric } else { TfHalfPixelForNn };
            self.mapping = choices.pick(&[Usual, other, other, PytorchHalfPixel, dated, TfCropAndResize]);
        }
        if self.mapping == TfCropAndResize {
            let edges = [[0.0, 0.25, -0.25], [1.0, 0.75, 1.25]];
            self.region = [0, 0, 1, 1].map(|end| choices.pick(&edges[end]));
            (self.by_size, self.value) = (true, choices.pick(&[0.0, 1.5]));
        }
        if !self.interpolates() {
            use Nearest::*;
            self.nearest = choices.pick(&[Floor, RoundPreferFloor, RoundPreferFloor, RoundPreferCeil, Ceil]);
        }
        self.cubic_coefficient = if self.cubic && choices.sometimes() { -0.5 } else { -0.75 };
        self.exclude_outside = (self.cubic || self.antialias) && choices.sometimes();
        self.channels_last = site.rank() == 4 && !self.cubic && !self.antialias && choices.rarely();
        self.named_axes = site.has_opset(18) && choices.sometimes();
        if self.named_axes && self.by_size && site.rank() > 3 && choices.evenly() {
            (self.factors[0], self.divisors[0]) = (self.factors[1], self.divisors[1]);
            self.aspect = choices.pick(&[Aspect::NotLarger, Aspect::NotSmaller]);
        }
        self
    }

    /// The inputs after the image: the region, the factors and the sizes.
    fn onnx_inputs(&self, node: &mut onnx::Node, axes: &[usize]) -> Vec<String> {
        let samplings = self.samplings(node.site.shape());
        let each = |other: f64, own: &dyn Fn(&Sampling) -> f64| -> Vec<f64> {
            let find = |axis: &usize| samplings.iter().find(|(known, _)| known == axis);
            axes.iter().map(|axis| find(axis).map_or(other, |(_, sampling)| own(sampling))).collect()
        };
        // Opsets 11 and 12 want an empty tensor where later ones want no name.
        let nothing = if (11..13).contains(&node.opset()) { node.constant("empty", &[], &[0]) } else { String::new() };
        let mut inputs = vec![];
        if self.mapping == Mapping::TfCropAndResize {
            let region = [each(0.0, &|axis| axis.region[0]), each(1.0, &|axis| axis.region[1])].concat();
            inputs.push(node.constant("region", &region, &[region.len()]));
        } else if node.opset() >= 11 {
            inputs.push(nothing.clone());
        }
        if !self.by_size {
            inputs.push(node.constant("factors", &each(1.0, &|axis| axis.scale), &[axes.len()]));
            return inputs;
        }
        let mut sizes: Vec<usize> = axes.iter().map(|axis| node.results[0].shape[*axis]).collect();
        match self.aspect {
            Aspect::Stretch => {}
            Aspect::NotLarger => sizes[0] += 2,
            Aspect::NotSmaller => sizes[0] = 1,
        }
        inputs.extend([nothing, node.integers("sizes", sizes)]);
        inputs
    }
}

/// Resizes one axis.
fn resample(x: &Intervals, axis: usize, sampling: &Sampling) -> Intervals {
    let mut shape = x.shape().to_vec();
    shape[axis] = sampling.output;
    let mut result = Intervals::from_elem(shape, Interval::ZERO);
    for (o, mut line) in result.axis_iter_mut(Axis(axis)).enumerate() {
        let source = |at: usize| x.index_axis(Axis(axis), at);
        if let Filter::Nearest(rule) = sampling.filter {
            let [first, second] = sampling.nearest(o, rule);
            line.assign(&source(first));
            line.zip_mut_with(&source(second), |pixel, other| *pixel = pixel.hull(*other));
            continue;
        }
        for (at, weight) in sampling.weights(o) {
            line.zip_mut_with(&source(at), |sum, pixel| *sum = *sum + *pixel * weight);
        }
    }
    result
}

impl Operator for Resize {
    fn fits(site: &Site) -> bool {
        let takes_quantized =
            site.is_float_or_quantized() || (site.dialect.framework == Framework::Tflite && site.x.is_quantized());
        (site.rank() == 4 && takes_quantized) || site.is_line_or_volume()
    }

    fn draw(choices: &mut Choices, site: &Site) -> (Self, Vec<Operand>) {
        let is_free = site.is_onnx() || site.dialect.framework == Framework::Aten;
        let attempts = if is_free && choices.usually() { ATTEMPTS } else { 0 };
        let any = (0..attempts).map(|_| Self::draw_any(choices, site)).find(|op| op.is_agreed(site));
        (any.unwrap_or_else(|| Self::draw_plain(choices, site)), vec![])
    }

    fn shapes(&self, operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
        let [x] = exactly(operands)?;
        Ok(vec![self.shape(&x.shape)?])
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        let samplings = self.samplings(operands[0].shape());
        let mut result =
            samplings.iter().fold(operands[0].clone(), |x, (axis, sampling)| resample(&x, *axis, sampling));
        if self.interpolates() {
            // A weight's error grows with the position that it is the fraction of. A cubic is steeper.
            let largest = operands[0].fold(0.0, |largest, x| x.magnitude().max(largest));
            let lengths: usize = samplings.iter().map(|(_, sampling)| sampling.input).sum();
            let error = (6 * lengths + 6) as f64 * if self.cubic { 8.0 } else { 1.0 } * eval.roundoff() * largest;
            result.mapv_inplace(|x| x.widen(error));
        }
        let outside = Interval::point(DType::Float32.nearest(self.value));
        for (axis, sampling) in &samplings {
            for (o, mut line) in result.axis_iter_mut(Axis(*axis)).enumerate() {
                if let (is_inside, true) = sampling.sides(o) {
                    line.mapv_inplace(|x| if is_inside { x.hull(outside) } else { outside });
                }
            }
        }
        vec![result]
    }

    fn variants(&self, operands: &[&TensorType]) -> Vec<Variant> {
        rank_variants(operands[0])
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        self.check_in_onnx(&node.site)?;
        let named = self.samplings(node.site.shape()).into_iter().map(|(axis, _)| axis);
        let axes: Vec<usize> = if self.named_axes { named.collect() } else { (0..node.site.rank()).collect() };
        let inputs = self.onnx_inputs(node, &axes);
        let mut call = Call::new("Resize", [node.input(0)].into_iter().chain(inputs));
        call = call.unless(
            "mode",
            if self.cubic {
                "cubic"
            } else if self.linear {
                "linear"
            } else {
                "nearest"
            },
            "nearest",
        );
        if node.opset() < 11 {
            return node.finish(call);
        }
        call = call.choice("coordinate_transformation_mode", self.mapping(), Mapping::HalfPixel);
        if !self.interpolates() {
            call = call.choice("nearest_mode", self.nearest, Nearest::RoundPreferFloor);
        }
        call =
            call.unless("cubic_coeff_a", self.cubic_coefficient, -0.75).unless("extrapolation_value", self.value, 0.0);
        call = call.flag("exclude_outside", self.exclude_outside).flag("antialias", self.antialias);
        call = call.choice("keep_aspect_ratio_policy", self.aspect, Aspect::Stretch);
        node.finish(if self.named_axes { call.set("axes", axes) } else { call })
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        require!(!node.is_quantized() || !self.interpolates(), "only floats are interpolated");
        let (mode, samplings) = (self.torch_mode(node.site.rank())?, self.samplings(node.site.shape()));
        let mut arguments = if self.by_size {
            format!("size={:?}", &node.results[0].shape[2..])
        } else {
            let depth = (node.site.rank() == 5).then_some(1.0);
            let factors: Vec<f64> = depth.into_iter().chain(samplings.iter().map(|(_, axis)| axis.scale)).collect();
            format!("scale_factor={factors:?}")
        };
        if mode != "nearest" {
            arguments += &format!(", mode={mode:?}");
        }
        if self.interpolates() {
            arguments += &format!(", align_corners={}", python::boolean(self.align_corners));
        }
        node.call("F.interpolate", &(arguments + if self.antialias { ", antialias=True" } else { "" }))
    }
}
