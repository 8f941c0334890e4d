//! Which source pixels a resized pixel is made of, along one axis.

use serde::{Deserialize, Serialize};

/// How a resized pixel's place among the source pixels is found, by ONNX's names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mapping {
    /// PyTorch's: `Asymmetric` for the nearest pixel, and `HalfPixel` for an interpolation.
    Usual,
    Asymmetric,
    HalfPixel,
    HalfPixelSymmetric,
    PytorchHalfPixel,
    TfHalfPixelForNn,
    TfCropAndResize,
    AlignCorners,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Nearest {
    Floor,
    Ceil,
    RoundPreferFloor,
    RoundPreferCeil,
}

#[derive(Clone, Copy)]
pub enum Filter {
    Nearest(Nearest),
    Linear,
    /// With its coefficient.
    Cubic(f64),
}

/// How far `float32` arithmetic may move a position, relative to the length of the axis.
const POSITION_ERROR: f64 = 1e-6;

#[derive(Clone, Copy)]
pub struct Sampling {
    pub input: usize,
    pub output: usize,
    /// As it was asked for, so `output` may be less than `input` times this.
    pub scale: f64,
    pub mapping: Mapping,
    /// Where the crop starts and ends, from 0 to 1.
    pub region: [f64; 2],
    pub filter: Filter,
    pub antialias: bool,
    pub exclude_outside: bool,
}

fn is_dyadic(x: f64) -> bool {
    (x * 1024.0).fract() == 0.0
}

impl Sampling {
    fn last(&self) -> f64 {
        (self.input - 1) as f64
    }

    fn position(&self, o: usize) -> f64 {
        let (o, [start, end], gaps) = (o as f64, self.region, (self.output - 1) as f64);
        let half_pixel = (o + 0.5) / self.scale - 0.5;
        match self.mapping {
            Mapping::Usual | Mapping::Asymmetric => o / self.scale,
            Mapping::PytorchHalfPixel | Mapping::AlignCorners if self.output == 1 => 0.0,
            Mapping::HalfPixel | Mapping::PytorchHalfPixel => half_pixel,
            Mapping::HalfPixelSymmetric => half_pixel + 0.5 * (self.input as f64 - self.output as f64 / self.scale),
            Mapping::TfHalfPixelForNn => half_pixel + 0.5,
            Mapping::AlignCorners => o * self.last() / gaps,
            Mapping::TfCropAndResize if self.output == 1 => 0.5 * (start + end) * self.last(),
            Mapping::TfCropAndResize => start * self.last() + o * (end - start) * self.last() / gaps,
        }
    }

    /// How far from `position` an implementation may find itself.
    fn doubt(&self) -> f64 {
        let is_exact = match self.mapping {
            Mapping::AlignCorners | Mapping::TfCropAndResize => {
                is_dyadic(self.last() / (self.output - 1).max(1) as f64) && self.region.into_iter().all(is_dyadic)
            }
            // Every framework repeats each pixel alike, whatever the whole factor.
            Mapping::Asymmetric
                if matches!(self.filter, Filter::Nearest(Nearest::Floor)) && self.scale.fract() == 0.0 =>
            {
                true
            }
            _ => is_dyadic(self.scale) && is_dyadic(self.scale.recip()),
        };
        if is_exact { 0.0 } else { POSITION_ERROR * self.input as f64 }
    }

    /// Whether pixel `o` may lie inside the source, and whether it may lie outside a crop of it.
    pub fn sides(&self, o: usize) -> (bool, bool) {
        let (position, doubt) = (self.position(o), self.doubt());
        let beyond = (-position).max(position - self.last());
        if self.mapping == Mapping::TfCropAndResize { (beyond <= doubt, beyond > -doubt) } else { (true, false) }
    }

    /// The least and the greatest source pixel that may count as the nearest.
    pub fn nearest(&self, o: usize, rule: Nearest) -> [usize; 2] {
        let round = |position: f64| match rule {
            Nearest::Floor => position.floor(),
            Nearest::Ceil => position.ceil(),
            Nearest::RoundPreferFloor => (position - 0.5).ceil(),
            Nearest::RoundPreferCeil => (position + 0.5).floor(),
        };
        [-self.doubt(), self.doubt()].map(|error| round(self.position(o) + error).clamp(0.0, self.last()) as usize)
    }

    /// Whether float error decides what some pixel is made of.
    pub fn is_in_doubt(&self) -> bool {
        let has_two =
            |o| matches!(self.filter, Filter::Nearest(rule) if self.nearest(o, rule)[0] != self.nearest(o, rule)[1]);
        (0..self.output).any(|o| has_two(o) || self.sides(o) == (true, true))
    }

    /// The source pixels of an interpolation, with weights that sum to 1.
    pub fn weights(&self, o: usize) -> Vec<(usize, f64)> {
        let stretch = if self.antialias { self.scale.recip().max(1.0) } else { 1.0 };
        let weight = |distance: f64| match (self.filter, distance) {
            (Filter::Cubic(a), d) if d <= 1.0 => ((a + 2.0) * d - (a + 3.0)) * d * d + 1.0,
            (Filter::Cubic(a), d) if d < 2.0 => a * (((d - 5.0) * d + 8.0) * d - 4.0),
            (Filter::Linear, d) if d < 1.0 => 1.0 - d,
            _ => 0.0,
        };
        let position = self.position(o);
        let pixels = ((position - 2.0 * stretch).ceil() as i64..=(position + 2.0 * stretch) as i64).map(|at| at as f64);
        let counted = pixels.filter(|at| !self.exclude_outside || (0.0..=self.last()).contains(at));
        let taps = counted.map(|at| (at.clamp(0.0, self.last()) as usize, weight((at - position).abs() / stretch)));
        let taps: Vec<_> = taps.filter(|(_, weight)| *weight != 0.0).collect();
        let total: f64 = taps.iter().map(|(_, weight)| weight).sum();
        taps.into_iter().map(|(at, weight)| (at, weight / total)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sampling(input: usize, output: usize, mapping: Mapping, filter: Filter) -> Sampling {
        let scale = output as f64 / input as f64;
        Sampling { input, output, scale, mapping, region: [0.0, 1.0], filter, antialias: false, exclude_outside: false }
    }

    #[test]
    fn a_tie_has_two_nearest_pixels_only_if_its_position_is_inexact() {
        let (rule, filter) = (Nearest::RoundPreferFloor, Filter::Nearest(Nearest::RoundPreferFloor));
        assert_eq!(sampling(4, 2, Mapping::HalfPixel, filter).nearest(1, rule), [2, 2]);
        assert_eq!(sampling(2, 3, Mapping::HalfPixel, filter).nearest(1, rule), [0, 1]);
    }

    #[test]
    fn antialiasing_widens_the_filter() {
        let plain = sampling(8, 4, Mapping::HalfPixel, Filter::Linear);
        assert_eq!(plain.weights(1), [(2, 0.5), (3, 0.5)]);
        assert_eq!(Sampling { antialias: true, ..plain }.weights(1), [(1, 0.125), (2, 0.375), (3, 0.375), (4, 0.125)]);
    }
}
