//! Enlarging an image by whole factors, so that the nearest source pixel is never in doubt.

use ndarray::{Array4, Ix4};

use super::attributes::settings;
use super::onnx::{self, Call};
use super::operator::{Operand, Operator, Rounding, Site, exactly, require};
use super::torch::{self, Spelling};
use super::{Dice, Evaluation, python};
use crate::tensor::{Interval, Intervals, Shape, TensorType};

settings!(Resize {
    factors: [usize; 2] = [1, 2],
    /// Interpolate between four pixels, in place of copying the nearest.
    linear: bool = false,
    align_corners: bool = false,
    /// Give the output's size, not the factors.
    by_size: bool = false,
});

impl Resize {
    /// The two source pixels of output `o` along an axis of `size`, and the second one's weight.
    fn sources(&self, axis: usize, size: usize, o: usize) -> (usize, usize, f64) {
        let factor = self.factors[axis];
        let position = match (self.linear, self.align_corners) {
            (false, _) => (o / factor) as f64,
            (true, true) => (o * (size - 1)) as f64 / (size * factor - 1).max(1) as f64,
            (true, false) => ((o as f64 + 0.5) / factor as f64 - 0.5).max(0.0),
        };
        (position as usize, (position as usize + 1).min(size - 1), position.fract())
    }
}

impl Operator for Resize {
    fn fits(site: &Site) -> bool {
        site.rank() == 4 && site.is_float_or_codes()
    }

    fn draw(dice: &mut Dice, site: &Site) -> (Self, Vec<Operand>) {
        let factors = [dice.pick(&[2, 1, 3]), dice.pick(&[2, 1, 3])];
        // No framework specifies how interpolated codes are rounded.
        let linear = site.has_opset(11) && site.is_float() && dice.sometimes();
        (
            Self {
                factors,
                linear,
                align_corners: linear && dice.evenly(),
                by_size: site.has_opset(11) && dice.evenly(),
            },
            vec![],
        )
    }

    fn shapes(&self, operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
        let [x] = exactly(operands)?;
        require!(self.linear || !self.align_corners, "align_corners goes with linear");
        require!(!self.linear || !x.is_quantized(), "only floats are interpolated");
        Ok(vec![vec![x.shape[0], x.shape[1], x.shape[2] * self.factors[0], x.shape[3] * self.factors[1]]])
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        let x = operands[0].view().into_dimensionality::<Ix4>().expect("rank 4");
        let ((images, channels, height, width), shape) = (x.dim(), eval.shape());
        // A weight's error grows with the position that it is the fraction of.
        let largest = x.fold(0.0, |largest, x| x.magnitude().max(largest));
        let error = (6 * (height + width) + 6) as f64 * eval.roundoff() * largest;
        let blend = |a: Interval, b: Interval, weight: f64| a * (1.0 - weight) + b * weight;
        let pixel = |(image, channel, row, column)| {
            let ((top, bottom, down), (left, right, across)) =
                (self.sources(0, height, row), self.sources(1, width, column));
            let at = |row, column| x[[image, channel, row, column]];
            let line = |row| blend(at(row, left), at(row, right), across);
            if self.linear { blend(line(top), line(bottom), down).widen(error) } else { at(top, left) }
        };
        vec![Array4::from_shape_fn((images, channels, shape[2], shape[3]), pixel).into_dyn()]
    }

    fn rounding(&self) -> Rounding {
        if self.linear { Rounding::ToInputGrid } else { Rounding::Never }
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        require!(node.opset() >= 11 || !(self.linear || self.by_size), "that form needs opset 11");
        let factors = [1.0, 1.0, self.factors[0] as f64, self.factors[1] as f64];
        let mut inputs = vec![node.input(0)];
        // Opsets 11 and 12 want an empty tensor where later ones want no name.
        let nothing = if (11..13).contains(&node.opset()) { node.constant("empty", &[], &[0]) } else { String::new() };
        inputs.extend((node.opset() >= 11).then(|| nothing.clone()));
        if self.by_size {
            inputs.extend([nothing, node.integers("sizes", &node.results[0].shape)]);
        } else {
            inputs.push(node.constant("factors", &factors, &[4]));
        }
        let call = Call::new("Resize", inputs);
        node.finish(match (self.linear, self.align_corners) {
            (false, _) if node.opset() < 11 => call,
            (false, _) => call.set("coordinate_transformation_mode", "asymmetric").set("nearest_mode", "floor"),
            (true, false) => call.set("mode", "linear"),
            (true, true) => call.set("mode", "linear").set("coordinate_transformation_mode", "align_corners"),
        })
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        let mut arguments = if self.by_size {
            format!("size={:?}", &node.results[0].shape[2..])
        } else {
            format!("scale_factor={:?}", self.factors.map(|factor| factor as f64))
        };
        if self.linear {
            arguments += &format!(", mode=\"bilinear\", align_corners={}", python::boolean(self.align_corners));
        }
        node.call("F.interpolate", &arguments)
    }
}
