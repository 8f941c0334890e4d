//! The error of LiteRT's reference kernels, which compute in fixed point.
//!
//! These widenings serve the audit of LiteRT alone: granted to TVM, they would hide a pool that
//! truncates. `docs/tflite.md` gives the formula and the reason for each.

use ndarray::Zip;

use super::Kernel;
use crate::ops::{Evaluation, Op};
use crate::tensor::{DType, Interval, Intervals};

/// A product with `multiplier` is rounded to the leading bit of that, and only then to a code.
fn double_rounding(multiplier: f64) -> f64 {
    // The kernel's own multiplier may have been rounded up to a power of two.
    let leading_bit = (multiplier * (1.0 + f64::from(f32::EPSILON))).log2().floor().exp2();
    if multiplier < 0.5 { leading_bit.min(0.25) } else { 0.0 }
}

/// What a kernel that looks its results up in a table was measured to be off by, in output steps.
fn table(op: &str, dtype: DType) -> f64 {
    match (op, dtype) {
        ("sigmoid", DType::Int16) => 1.0,
        ("tanh", DType::Int16) => 2.4,
        ("softmax", DType::Int16) => 20.0,
        ("softmax", _) => 0.001,
        ("squared_difference", _) => 0.14,
        ("log_softmax", _) => 0.29,
        _ => 0.0,
    }
}

/// Widens the real `result` of a quantized kernel by what LiteRT adds to its last rounding.
pub fn widen(kernel: &Kernel, eval: &Evaluation, operands: &[&Intervals], result: &mut Intervals) {
    let (x, step) = (eval.operands[0], eval.output_step());
    let (rescale, is_wide) = (x.element.step() / step, x.dtype() == DType::Int16);
    let steps = match (kernel.op.name(), &kernel.op) {
        ("conv2d" | "conv_transpose2d" | "linear" | "matmul" | "mul", _) => {
            if is_wide {
                // The multiplier of a 64-bit sum is cut to 16 bits.
                result.mapv_inplace(|y| y.blur((-15f64).exp2()));
            }
            let grids = eval.operands[1].quant().into_iter().flat_map(|quant| &quant.grids);
            grids.map(|grid| double_rounding(rescale * grid.scale.get())).fold(0.0, f64::max)
        }
        ("add" | "sub", _) => {
            // Each operand is shifted left, and rescaled to twice the coarser grid.
            let unit = (if is_wide { -15f64 } else { -20.0 }).exp2();
            let [a, b] = [0, 1].map(|i| eval.operands[i].element.step());
            Zip::from(&mut *result).and_broadcast(operands[0]).and_broadcast(operands[1]).for_each(|y, left, right| {
                *y = y.widen(unit * a.max(b) * (left.magnitude() / a + right.magnitude() / b).min(4.0));
            });
            double_rounding(2.0 * a.max(b) * unit / step)
        }
        (_, Op::LeakyRelu(leaky)) => double_rounding(rescale).max(double_rounding(rescale * leaky.alpha.abs())),
        ("requantize" | "relu" | "relu6" | "clip" | "abs", _) => double_rounding(rescale),
        ("log_softmax", _) => {
            // An element this far below the greatest may get the least code.
            result.mapv_inplace(|y| if y.lo < -15.5 { y.hull(Interval::point(-16.0)) } else { y });
            table("log_softmax", x.dtype())
        }
        // It computes in 16 bits, with the input shifted left by 7.
        ("hardswish", _) => (1.0 + rescale) / 64.0,
        ("sum", _) => (2.0 * rescale).min(0.25),
        ("resize", _) if x.dtype() != DType::Uint8 => {
            // The ratio of the sizes has 10 bits, and its error grows with each row and column.
            let span = operands[0].iter().copied().reduce(Interval::hull).unwrap_or_default().width();
            result.indexed_iter_mut().for_each(|(at, y)| *y = y.widen(span * (at[1] + at[2] + 4) as f64 / 2048.0));
            0.0
        }
        ("compare", _) => {
            // The operands are compared as multiples of 2^-8.
            let sides = Zip::from(&mut *result).and_broadcast(operands[0]).and_broadcast(operands[1]);
            sides.for_each(|y, a, b| {
                *y = if (*a - *b).excess(0.0) <= 1.0 / 128.0 { Interval::new(0.0, 1.0) } else { *y }
            });
            return;
        }
        ("mean", _) => (2.0 * rescale * result.len() as f64 / x.size() as f64).min(0.25),
        (op, _) => table(op, x.dtype()),
    };
    result.mapv_inplace(|y| y.widen(steps * step));
}
