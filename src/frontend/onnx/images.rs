//! The attributes of ONNX's operators on images, as the reference interpreter names them.

use itertools::Itertools;
use serde_json::{Value, json};

use super::operands::{merged, resolve};
use crate::frontend::Reading;

/// A list with a number for each spatial axis, as its depth and its height and width.
fn split(values: &[usize], absent: usize) -> Option<(usize, [usize; 2])> {
    match *values {
        [width] => Some((absent, [absent, width])),
        [height, width] => Some((absent, [height, width])),
        [depth, height, width] => Some((depth, [height, width])),
        _ => None,
    }
}

fn spatial_rank(call: &Reading) -> Option<usize> {
    call.shape()?.len().checked_sub(2)
}

fn per_axis(call: &Reading, name: &str, default: usize) -> Option<(usize, [usize; 2])> {
    split(&call.node.get_or(name, vec![default; spatial_rank(call)?])?, default)
}

/// The attributes of a window with these pads, then its stride and padding in depth.
fn window(call: &Reading, pads: Option<Vec<usize>>) -> Option<(Value, usize, usize)> {
    let auto_pad = call.text("auto_pad", "NOTSET")?.to_lowercase().replace("notset", "explicit");
    let pads = pads.or(call.node.get_or("pads", vec![0; 2 * spatial_rank(call)?]))?;
    let ((front, before), (back, after)) = (split(&pads[..pads.len() / 2], 0)?, split(&pads[pads.len() / 2..], 0)?);
    let ((depth_stride, stride), (depth_dilation, dilation)) =
        (per_axis(call, "strides", 1)?, per_axis(call, "dilations", 1)?);
    let pads = [before, after].concat();
    let attributes = json!({"stride": stride, "dilation": dilation, "pads": pads, "auto_pad": auto_pad});
    (front == back && depth_dilation == 1).then_some((attributes, depth_stride, front))
}

fn grouped_window(call: &Reading, pads: Option<Vec<usize>>) -> Option<Value> {
    let (mut attributes, depth_stride, depth_pad) = window(call, pads)?;
    attributes["groups"] = json!(call.node.get_or("group", 1)?);
    let in_depth = json!({"depth_stride": depth_stride, "depth_pad": depth_pad});
    if spatial_rank(call)? == 3 { merged(attributes, in_depth) } else { Some(attributes) }
}

pub fn convolution(call: &Reading) -> Option<(&'static str, Value)> {
    let plane = grouped_window(call, None)?;
    if spatial_rank(call)? > 1 {
        return Some(("conv2d", plane));
    }
    let line = json!({"stride": plane["stride"][1], "dilation": plane["dilation"][1], "pads": [plane["pads"][1], plane["pads"][3]]});
    Some(("conv1d", merged(plane, line)?))
}

/// The pads that give a transposed convolution the `output_shape` that it names.
fn pads_for(call: &Reading, output: &[usize]) -> Option<Vec<usize>> {
    let (x, kernel, rank) = (call.shape()?.get(2..)?, call.stored(1)?.shape.get(2..)?, output.len());
    let list = |name, default: usize| call.node.get_or(name, vec![default; rank]);
    let axes =
        itertools::izip!(x, kernel, output, list("strides", 1)?, list("dilations", 1)?, list("output_padding", 0)?);
    let totals = axes.map(|(size, kernel, output, stride, dilation, extra)| {
        (size.checked_sub(1)? * stride + kernel.checked_sub(1)? * dilation + 1 + extra).checked_sub(*output)
    });
    let totals: Vec<usize> = totals.collect::<Option<_>>().filter(|_| x.len() == rank)?;
    Some(totals.iter().map(|total| total.div_ceil(2)).chain(totals.iter().map(|total| total / 2)).collect())
}

pub fn transposed_convolution(call: &Reading) -> Option<Value> {
    let output: Option<Vec<usize>> = call.node.get_or("output_shape", None)?;
    let pads = match &output {
        Some(output) => Some(
            pads_for(call, output).filter(|_| call.text("auto_pad", "NOTSET").is_some_and(|pad| pad == "NOTSET"))?,
        ),
        None => None,
    };
    let (0, output_padding) = per_axis(call, "output_padding", 0)? else { return None };
    merged(grouped_window(call, pads)?, json!({"output_padding": output_padding, "output_shape": output.is_some()}))
}

fn pool(call: &Reading) -> Option<Value> {
    let ((attributes, stride, pad), (depth, kernel)) = (window(call, None)?, per_axis(call, "kernel_shape", 1)?);
    merged(
        attributes,
        json!({"kernel": kernel, "depth": [depth, stride, pad], "ceil_mode": call.flag("ceil_mode", false)?}),
    )
}

pub fn max_pool(call: &Reading) -> Option<Value> {
    let order = if call.flag("storage_order", false)? { "in_tensor_by_column" } else { "in_tensor" };
    merged(pool(call)?, json!({"indices": (call.node.outputs.len() > 1).then_some(order)}))
}

pub fn average_pool(call: &Reading) -> Option<Value> {
    let counting = json!({"count_include_pad": call.flag("count_include_pad", false)?});
    merged(pool(call)?, counting).filter(|_| call.flag("channels_last", false) == Some(false))
}

/// A value for every axis, from those for the named ones.
fn by_axis<T: Copy>(values: &[T], named: &[i64], mut all: Vec<T>) -> Option<Vec<T>> {
    let rank = all.len();
    let axes = if named.is_empty() { (0..rank as i64).collect() } else { named.to_vec() };
    for (axis, value) in axes.iter().zip(values) {
        *all.get_mut(resolve(*axis, rank)?)? = *value;
    }
    (axes.len() == values.len()).then_some(all)
}

/// A scale as a whole factor and divisor.
fn ratio(scale: f64) -> Option<(usize, usize)> {
    let divisor = (0..=26).map(|bits| f64::from(1 << bits)).find(|divisor| (scale * divisor).fract() == 0.0)?;
    Some(((scale * divisor) as usize, divisor as usize))
}

/// The factor and divisor of every axis, and whether they come from sizes.
fn ratios(call: &Reading, named: &[i64]) -> Option<(Vec<(usize, usize)>, bool)> {
    let x = call.shape()?;
    if call.stored(3).is_none_or(|sizes| sizes.size() == 0) {
        let scales = by_axis(&call.numbers(if call.opset() < 11 { 1 } else { 2 })?, named, vec![1.0; x.len()])?;
        return Some((scales.into_iter().map(ratio).collect::<Option<_>>()?, false));
    }
    let sizes = by_axis(&call.numbers(3)?, named, x.iter().map(|size| *size as f64).collect())?;
    let of_sizes = |(to, from): (f64, &usize)| match to as usize {
        to if *from > 0 && to.is_multiple_of(*from) => (to / from, 1),
        to => (to, *from),
    };
    Some((sizes.into_iter().zip(x).map(of_sizes).collect(), true))
}

pub fn resize(call: &Reading) -> Option<Value> {
    let (named, mode) = (call.node.get_or("axes", vec![])?, call.text("mode", "nearest")?);
    let (ratios, by_size) = ratios(call, &named)?;
    let channels_last = matches!(ratios[..], [_, second, _, (1, 1)] if second != (1, 1));
    let first = ratios.len().checked_sub(2 + usize::from(channels_last))?;
    let resizes_others =
        ratios.iter().enumerate().any(|(axis, ratio)| *ratio != (1, 1) && !(first..first + 2).contains(&axis));
    if resizes_others || call.text("keep_aspect_ratio_policy", "stretch")? != "stretch" {
        return None;
    }
    let (mapping, nearest) =
        if call.opset() < 11 { ("asymmetric", "floor") } else { ("half_pixel", "round_prefer_floor") };
    let (mapping, nearest) =
        (call.text("coordinate_transformation_mode", mapping)?, call.text("nearest_mode", nearest)?);
    // The specification and ONNX Runtime differ on where the corners lie when a scale gives no whole size.
    let fills =
        ratios.iter().zip(call.shape()?).all(|((factor, divisor), size)| (size * factor).is_multiple_of(*divisor));
    (fills || mapping != "align_corners").then_some(())?;
    let (factors, divisors): (Vec<_>, Vec<_>) = ratios[first..first + 2].iter().copied().unzip();
    let is_usual = ["align_corners", if mode == "nearest" { "asymmetric" } else { "half_pixel" }].contains(&&*mapping);
    let mut attributes = json!({
        "factors": factors,
        "divisors": divisors,
        "by_size": by_size,
        "channels_last": channels_last,
        "named_axes": !named.is_empty(),
        "align_corners": mapping == "align_corners",
        "mapping": if is_usual { "usual" } else { &mapping },
    });
    if mapping == "tf_crop_and_resize" {
        let (region, rank) = (call.numbers(1)?, ratios.len());
        let (starts, ends) = region.split_at(region.len() / 2);
        let (mut starts, mut ends) =
            (by_axis(starts, &named, vec![0.0; rank])?, by_axis(ends, &named, vec![1.0; rank])?);
        attributes["region"] = json!(starts.drain(first..first + 2).chain(ends.drain(first..first + 2)).collect_vec());
        attributes["value"] = json!(call.node.get_or("extrapolation_value", 0.0)?);
        starts.into_iter().zip(ends).all(|edges| edges == (0.0, 1.0)).then_some(())?;
    }
    let (antialias, exclude_outside) = (call.flag("antialias", false)?, call.flag("exclude_outside", false)?);
    merged(
        attributes,
        match &*mode {
            "nearest" => json!({"nearest": nearest}),
            "linear" => {
                json!({"linear": true, "antialias": antialias, "exclude_outside": exclude_outside && antialias})
            }
            "cubic" => {
                let coefficient = call.node.get_or("cubic_coeff_a", -0.75)?;
                json!({"cubic": true, "antialias": antialias, "exclude_outside": exclude_outside, "cubic_coefficient": coefficient})
            }
            _ => return None,
        },
    )
}

pub fn pad(call: &Reading) -> Option<Value> {
    let (pads, named, rank) =
        (call.integers("pads", 1, vec![])?, call.integers("axes", 3, vec![])?, call.shape()?.len());
    let last_three = |side: &[i64]| {
        let side = [vec![0; 3], by_axis(side, &named, vec![0; rank])?].concat();
        let (others, last) = side.split_last_chunk::<3>()?;
        others.iter().all(|width| *width == 0).then_some(*last)
    };
    let (before, after) = pads.split_at(pads.len() / 2);
    let ([front, top, left], [back, bottom, right]) = (last_three(before)?, last_three(after)?);
    let sides = [top, left, bottom, right];
    Some(json!({
        "widths": sides.map(|width| width.max(0)),
        "crops": sides.map(|width| width.min(0).unsigned_abs()),
        "depths": [front, back],
        "fill": call.text("mode", "constant")?,
        "value": call.real("value", 2)?.unwrap_or(0.0),
        "named_axes": !named.is_empty(),
    }))
}
