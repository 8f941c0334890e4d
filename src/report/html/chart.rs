//! Line charts, in a box of 100 by 100 that the page stretches.

use itertools::Itertools;
use serde::Serialize;

#[derive(Serialize)]
pub struct Chart {
    title: &'static str,
    unit: &'static str,
    /// The greatest values on the two axes, which begin at zero.
    ends: [String; 2],
    /// The name of each line, and its SVG points.
    lines: Vec<(&'static str, String)>,
    /// The place on the horizontal axis of a vertical mark.
    mark: Option<f64>,
}

pub type Line = (&'static str, Vec<(f64, f64)>);

fn label(value: f64) -> String {
    if value >= 100.0 || value.fract() == 0.0 {
        format!("{value:.0}")
    } else {
        format!("{value:.*}", 2 + (-value.log10()).max(0.0) as usize)
    }
}

impl Chart {
    pub fn new(title: &'static str, unit: &'static str, lines: &[Line], mark: Option<f64>) -> Self {
        let points = || lines.iter().flat_map(|(_, points)| points);
        let end = |axis: fn(&(f64, f64)) -> f64| Some(points().map(axis).fold(0.0, f64::max)).filter(|end| *end > 0.0);
        let (right, top) = (end(|point| point.0).unwrap_or(1.0), end(|point| point.1).unwrap_or(1.0));
        let place = |(x, y): &(f64, f64)| format!("{:.2},{:.2}", 100.0 * x / right, 100.0 - 100.0 * y / top);
        let lines = lines.iter().map(|(name, points)| (*name, points.iter().map(place).join(" "))).collect();
        Self { title, unit, ends: [right, top].map(label), lines, mark: mark.map(|x| 100.0 * x / right) }
    }
}
