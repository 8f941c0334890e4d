//! Legal results of sums of products, and the bias that follows them.

use ndarray::{Axis, Zip};

use crate::ir::{DType, Evaluation, Interval, Intervals, Tensor, TensorType, require};

/// Applies `kernel`, a sum of products with no other arithmetic, to intervals.
///
/// `error` is the rounding error relative to the sum of the products' magnitudes.
pub fn products(a: &Intervals, b: &Intervals, error: f64, kernel: impl Fn(&Tensor, &Tensor) -> Tensor) -> Intervals {
    let (a_mid, b_mid) = (a.mapv(Interval::mid), b.mapv(Interval::mid));
    let centre = kernel(&a_mid, &b_mid);
    let inner = kernel(&a_mid.mapv_into(f64::abs), &b_mid.mapv_into(f64::abs));
    let outer = kernel(&a.mapv(Interval::magnitude), &b.mapv(Interval::magnitude));
    Zip::from(&centre)
        .and(&inner)
        .and(&outer)
        .map_collect(|centre, inner, outer| Interval::point(*centre).widen(((1.0 + error) * outer - inner).max(0.0)))
}

/// The relative error of a sum of `terms` products: none in the sum if it runs in integers.
pub fn sum_error(eval: &Evaluation, terms: usize) -> f64 {
    let is_integer = eval.operands[0].is_quantized() && !eval.rules.float_sums;
    (if is_integer { 2 } else { terms + 2 }) as f64 * eval.roundoff()
}

/// In `float16` each of the `terms` products may also be rounded to a subnormal.
pub fn allow_underflow(eval: &Evaluation, sums: &mut Intervals, terms: usize) {
    if eval.precision() == DType::Float16 {
        sums.mapv_inplace(|sum| sum.widen(terms as f64 * DType::Float16.underflow()));
    }
}

pub fn check_operands(x: &TensorType, weight: &TensorType) -> Result<(), String> {
    let is_alike = if x.is_quantized() { weight.is_quantized() } else { weight.dtype() == x.dtype() };
    require!(is_alike, "its input is {} but its weight is {}", x.element, weight.element);
    Ok(())
}

/// Checks the weight's channel axis and the bias of a layer with `channels` outputs.
pub fn check_layer(operands: &[&TensorType], channels: usize, channel_axis: usize) -> Result<(), String> {
    let (x, weight) = (operands[0], operands[1]);
    check_operands(x, weight)?;
    require!(weight.quant().is_none_or(|quant| quant.block.is_none()), "no kernel takes scales by the block");
    let axis = weight.quant().and_then(|quant| quant.axis);
    require!(axis.is_none_or(|axis| axis == channel_axis), "weight scales go along axis {channel_axis}");
    let Some(bias) = operands.get(2) else { return Ok(()) };
    require!(bias.shape == [channels], "its bias has shape {:?}, not [{channels}]", bias.shape);
    let is_integer = x.is_quantized() && bias.dtype() == DType::Int32 && !bias.is_quantized();
    require!(
        is_integer || bias.dtype() == if x.is_quantized() { DType::Float32 } else { x.dtype() },
        "its bias cannot be {}",
        bias.element
    );
    Ok(())
}

/// Adds the third operand, if any, along `axis`, where `terms` products were summed.
///
/// An integer bias counts in units of the input's scale times the weight's.
pub fn add_bias(eval: &Evaluation, operands: &[&Intervals], sums: &mut Intervals, axis: usize, terms: usize) {
    allow_underflow(eval, sums, terms);
    let Some(bias) = operands.get(2) else { return };
    let unit = |channel: usize| {
        let params = eval.operands[1].quant().map_or(&[][..], |quant| &quant.params);
        let scale = params.get(channel % params.len().max(1)).map_or(0.0, |qparams| qparams.scale.get());
        eval.operands[0].element.step() * scale
    };
    for (channel, (mut sums, bias)) in sums.axis_iter_mut(Axis(axis)).zip(*bias).enumerate() {
        let bias = match eval.operands[2].dtype() {
            DType::Int32 => *bias * unit(channel),
            // PyTorch's export to ONNX truncates a float bias to that unit, before TVM sees it.
            _ if eval.is_torch_kernel() && eval.rules.float_sums => {
                let truncated = (*bias * unit(channel).recip()).blur(2.0 * eval.roundoff()).rising(f64::trunc);
                bias.widen(0.5 * unit(channel)).hull(truncated * unit(channel))
            }
            // The kernel may round it.
            _ if eval.is_torch_kernel() => bias.widen(0.5 * unit(channel)),
            _ => *bias,
        };
        // The bias may be where the sum starts.
        let bias = bias.blur(sum_error(eval, terms) + eval.roundoff());
        sums.mapv_inplace(|sum| sum + bias);
    }
}
