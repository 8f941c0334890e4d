//! Whether a difference matters: the measures by which people accept a quantized model.

use itertools::{Itertools, izip};
use serde::Serialize;

use super::session::Outputs;
use crate::error::Result;
use crate::frontend::{Model, Stored};
use crate::ir::Tensor;

/// The ratio of signal to noise where there is no noise, since JSON has no infinity. No `float64` is as exact.
pub const EXACT_DB: f64 = 400.0;

/// The sums from which the cosine and the ratio of signal to noise follow.
#[derive(Clone, Copy, Default)]
pub struct Power {
    actual: f64,
    expected: f64,
    product: f64,
    noise: f64,
}

impl Power {
    pub fn of(actual: &Tensor, expected: &Tensor) -> Self {
        let mut power = Self::default();
        power.add(actual, expected);
        power
    }

    fn add(&mut self, actual: &Tensor, expected: &Tensor) {
        // An infinity or a NaN that both have is neither signal nor noise.
        let is_shared = |a: f64, b: f64| !a.is_finite() && (a == b || a.is_nan() && b.is_nan());
        for (a, b) in actual.iter().zip(expected).filter(|(a, b)| !is_shared(**a, **b)) {
            self.actual += a * a;
            self.expected += b * b;
            self.product += a * b;
            self.noise += (a - b) * (a - b);
        }
    }

    fn cosine(self) -> f64 {
        let cosine = self.product / (self.actual.sqrt() * self.expected.sqrt());
        if self.noise == 0.0 {
            1.0
        } else if cosine.is_finite() {
            cosine.clamp(-1.0, 1.0)
        } else {
            0.0
        }
    }

    pub fn sqnr_db(self) -> f64 {
        let decibels = 10.0 * (self.expected / self.noise).log10();
        if self.noise == 0.0 {
            EXACT_DB
        } else if decibels.is_nan() {
            -EXACT_DB
        } else {
            decibels.clamp(-EXACT_DB, EXACT_DB)
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Drift {
    pub cosine: f64,
    pub sqnr_db: f64,
    /// The share of rows of scores whose greatest is in the same place; none if no output holds scores.
    pub top1: Option<f64>,
}

/// The position of the first output that is a score for each class: a vector, a batch of them, what is named logits, or
/// a row for each token that the model takes.
pub fn scores(model: &Model) -> Option<usize> {
    let takes_tokens = model.inputs.iter().any(|name| matches!(model.tensors[name].dtype(), "int32" | "int64"));
    model.outputs.iter().position(|name| {
        let output = &model.tensors[name];
        let Some(last) = output.shape.iter().rposition(|size| *size > 1) else { return false };
        let is_scores = output.is_float() || output.dtype().ends_with("int8") || output.dtype().ends_with("int16");
        let is_column = last == 0 && output.shape.len() > 1;
        let is_rows = last <= 1 || takes_tokens && output.shape.len() == 3 || name.to_lowercase().contains("logit");
        is_scores && !is_column && is_rows
    })
}

fn top_classes(scores: &Tensor, classes: usize) -> Vec<Option<usize>> {
    let first_greatest = |row: &[f64]| row.iter().position_min_by(|a, b| (**b + 0.0).total_cmp(&(**a + 0.0)));
    scores.iter().copied().collect_vec().chunks(classes).map(first_greatest).collect()
}

impl Drift {
    /// Over all samples, and over the outputs that hold real values, or over all if none does. There is
    /// none if the outputs differ in number or size.
    pub fn between(scores: Option<usize>, actual: &[Outputs], expected: &[Outputs]) -> Result<Option<Self>> {
        let (mut power, mut same_tops) = (Power::default(), vec![]);
        for (actual, expected) in actual.iter().zip(expected) {
            if !actual.iter().map(Stored::size).eq(expected.iter().map(Stored::size)) {
                return Ok(None);
            }
            let is_real = |output: &Stored| output.is_float() || output.is_quantized();
            let has_reals = expected.iter().any(is_real);
            for (at, actual, expected) in
                izip!(0.., actual, expected).filter(|(.., output)| is_real(output) || !has_reals)
            {
                let (actual, expected) = (actual.reals()?, expected.reals()?);
                power.add(&actual, &expected);
                let classes = expected.shape().iter().copied().rfind(|size| *size > 1);
                if let Some(classes) = classes.filter(|_| scores == Some(at)) {
                    same_tops.extend(
                        izip!(top_classes(&actual, classes), top_classes(&expected, classes)).map(|(a, b)| a == b),
                    );
                }
            }
        }
        let agreeing = same_tops.iter().filter(|is_same| **is_same).count();
        let top1 = (!same_tops.is_empty()).then(|| agreeing as f64 / same_tops.len() as f64);
        Ok(Some(Self { cosine: power.cosine(), sqnr_db: power.sqnr_db(), top1 }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::array;

    fn power(actual: [f64; 2], expected: [f64; 2]) -> (f64, f64) {
        let power = Power::of(&array(&[2], actual), &array(&[2], expected));
        (power.cosine(), power.sqnr_db())
    }

    #[test]
    fn the_measures_are_finite_whatever_the_values() {
        assert_eq!(power([3.3, 4.4], [3.0, 4.0]).1.round(), 20.0);
        assert_eq!(power([0.0, 1.0], [1.0, 0.0]).0, 0.0);
        assert_eq!(power([0.0, f64::NEG_INFINITY], [0.0, f64::NEG_INFINITY]), (1.0, EXACT_DB));
        assert_eq!(power([1.0, f64::NAN], [1.0, 2.0]), (0.0, -EXACT_DB));
    }

    #[test]
    fn the_first_of_equal_scores_is_the_top_class() {
        assert_eq!(top_classes(&array(&[2, 3], [1.0, 7.0, 7.0, 2.0, 0.0, 1.0]), 3), [Some(1), Some(0)]);
    }
}
