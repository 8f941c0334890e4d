//! The error of LiteRT's reference kernels, which compute in fixed point.
//!
//! These widenings serve the audit of LiteRT alone: granted to TVM, they would hide a pool that
//! truncates. `docs/tflite.md` gives the formula and the reason for each.

use ndarray::Zip;

use crate::ir::{Attributes, DType, Evaluation, Interval, Intervals};

/// One run of a quantized kernel, with its real result.
pub struct Run<'a> {
    pub attributes: Attributes,
    pub eval: &'a Evaluation<'a>,
    pub operands: &'a [&'a Intervals],
    pub result: &'a mut Intervals,
}

/// Widens the result by the error that differs between its elements, and gives that of all, in output steps.
pub type Error = fn(&mut Run) -> f64;

impl Run<'_> {
    fn multiplier(&self) -> f64 {
        self.eval.operands[0].element.step() / self.eval.output_step()
    }

    fn is_wide(&self) -> bool {
        self.eval.operands[0].dtype() == DType::Int16
    }

    /// What a kernel that looks its results up in a table was measured to be off by, for 8 bits and for 16.
    pub fn table(&self, narrow: f64, wide: f64) -> f64 {
        if self.is_wide() { wide } else { narrow }
    }
}

/// A product with `multiplier` is rounded to the leading bit of that, and only then to a quantized value.
fn double_rounding(multiplier: f64) -> f64 {
    // The kernel's own multiplier may have been rounded up to a power of two.
    let leading_bit = (multiplier * (1.0 + f64::from(f32::EPSILON))).log2().floor().exp2();
    if multiplier < 0.5 { leading_bit.min(0.25) } else { 0.0 }
}

pub fn rescaling(run: &mut Run) -> f64 {
    double_rounding(run.multiplier())
}

pub fn leaky_relu(run: &mut Run) -> f64 {
    rescaling(run).max(double_rounding(run.multiplier() * run.attributes["alpha"].as_f64().unwrap_or(0.0).abs()))
}

pub fn product(run: &mut Run) -> f64 {
    if run.is_wide() {
        // The multiplier of a 64-bit sum is cut to 16 bits.
        run.result.mapv_inplace(|y| y.blur((-15f64).exp2()));
    }
    let params = run.eval.operands[1].quant().into_iter().flat_map(|quant| &quant.params);
    params.map(|qparams| double_rounding(run.multiplier() * qparams.scale.get())).fold(0.0, f64::max)
}

/// Each operand is shifted left, and rescaled to twice the coarser scale.
pub fn addition(run: &mut Run) -> f64 {
    let (unit, [a, b]) = (run.table(-20.0, -15.0).exp2(), [0, 1].map(|i| run.eval.operands[i].element.step()));
    Zip::from(&mut *run.result).and_broadcast(run.operands[0]).and_broadcast(run.operands[1]).for_each(|y, x, z| {
        *y = y.widen(unit * a.max(b) * (x.magnitude() / a + z.magnitude() / b).min(4.0));
    });
    double_rounding(2.0 * a.max(b) * unit / run.eval.output_step())
}

/// An element far below the greatest may get the least quantized value.
pub fn log_softmax(run: &mut Run) -> f64 {
    run.result.mapv_inplace(|y| if y.lo < -15.5 { y.hull(Interval::point(-16.0)) } else { y });
    0.29
}

/// It computes in 16 bits, with the input shifted left by 7.
pub fn hard_swish(run: &mut Run) -> f64 {
    (1.0 + run.multiplier()) / 64.0
}

pub fn sum(run: &mut Run) -> f64 {
    (2.0 * run.multiplier()).min(0.25)
}

pub fn mean(run: &mut Run) -> f64 {
    (2.0 * run.multiplier() * run.result.len() as f64 / run.operands[0].len() as f64).min(0.25)
}

/// For signed values the ratio of the sizes has 10 bits, and its error grows with each row and column.
pub fn resize(run: &mut Run) -> f64 {
    let span = run.operands[0].iter().copied().reduce(Interval::hull).unwrap_or_default().width();
    if run.eval.operands[0].dtype() != DType::Uint8 {
        run.result.indexed_iter_mut().for_each(|(at, y)| *y = y.widen(span * (at[1] + at[2] + 4) as f64 / 2048.0));
    }
    0.0
}

/// The operands are compared as multiples of 2^-8.
pub fn comparison(run: &mut Run) -> f64 {
    let sides = Zip::from(&mut *run.result).and_broadcast(run.operands[0]).and_broadcast(run.operands[1]);
    sides.for_each(|y, a, b| *y = if (*a - *b).excess(0.0) <= 1.0 / 128.0 { Interval::new(0.0, 1.0) } else { *y });
    0.0
}
