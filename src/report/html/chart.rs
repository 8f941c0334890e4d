//! Line charts, in a box of 100 by 100 that the page stretches.

use itertools::Itertools;
use serde::Serialize;

/// An axis has at most this many gaps between its ticks.
const MOST_GAPS: f64 = 5.0;

/// It begins at zero, and ends on a tick.
#[derive(Clone, Copy)]
pub struct Axis {
    step: f64,
    gaps: u32,
}

impl Axis {
    /// With ticks at 1, 2 or 5 times a power of ten, and no nearer to each other than `finest`.
    pub fn reaching(values: impl IntoIterator<Item = f64>, finest: f64) -> Self {
        let greatest = values.into_iter().filter(|value| value.is_finite()).fold(0.0, f64::max);
        let greatest = if greatest > 0.0 { greatest } else { 1.0 };
        let least = (greatest / MOST_GAPS).max(finest);
        let power = 10f64.powf(least.log10().floor());
        let step = [1.0, 2.0, 5.0].map(|n| n * power).into_iter().find(|step| *step >= least).unwrap_or(10.0 * power);
        Self { step, gaps: (greatest / step).ceil() as u32 }
    }

    fn percent(self, value: f64) -> f64 {
        (100.0 * value / (self.step * f64::from(self.gaps))).min(100.0)
    }

    /// The label and the place of each.
    fn ticks(self) -> Vec<(String, f64)> {
        let decimals = (-self.step.log10().floor()).max(0.0) as usize;
        let values = (0..=self.gaps).map(|n| f64::from(n) * self.step);
        values.map(|value| (format!("{value:.decimals$}"), self.percent(value))).collect()
    }
}

/// Lines with one name share their colour and their key.
pub type Line<'a> = (&'a str, Vec<(f64, f64)>);

#[derive(Serialize)]
pub struct Chart {
    title: &'static str,
    unit: &'static str,
    ticks: [Vec<(String, f64)>; 2],
    keys: Vec<String>,
    /// The number of each line's key, from 1, and its SVG points.
    lines: Vec<(usize, String)>,
    /// The place on the horizontal axis of a vertical mark.
    mark: Option<f64>,
}

/// The horizontal axis, which the charts that stand side by side share.
#[derive(Clone, Copy)]
pub struct Across {
    pub unit: &'static str,
    pub axis: Axis,
    pub mark: Option<f64>,
}

impl Across {
    /// `finest` is 1 for a count.
    pub fn chart(self, title: &'static str, finest: f64, lines: &[Line]) -> Chart {
        let up = Axis::reaching(lines.iter().flat_map(|(_, points)| points).map(|point| point.1), finest);
        let place = |(x, y): &(f64, f64)| format!("{:.2},{:.2}", self.axis.percent(*x), 100.0 - up.percent(*y));
        let keys = lines.iter().map(|(name, _)| name.to_string()).unique().collect_vec();
        let line = |(name, points): &Line| {
            // A lone point is drawn as a dot if it is given twice.
            let points = points.iter().chain(points.last().filter(|_| points.len() == 1));
            (1 + keys.iter().take_while(|key| *key != name).count(), points.map(place).join(" "))
        };
        let (lines, mark) = (lines.iter().map(line).collect(), self.mark.map(|x| self.axis.percent(x)));
        Chart { title, unit: self.unit, ticks: [self.axis.ticks(), up.ticks()], keys, lines, mark }
    }
}

#[test]
fn ticks_are_round_and_reach_the_greatest_value() {
    let labels = |value, finest| Axis::reaching([value], finest).ticks().into_iter().map(|tick| tick.0).join(" ");
    assert_eq!(labels(61.3, 1.0), "0 20 40 60 80");
    assert_eq!(labels(2.0, 1.0), "0 1 2");
    assert_eq!(labels(0.013, 0.0), "0.000 0.005 0.010 0.015");
    assert_eq!(labels(f64::INFINITY, 1.0), "0 1");
}
