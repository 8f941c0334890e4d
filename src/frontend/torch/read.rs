//! PyTorch calls as the reference interpreter's operators. What is not understood gives `None`.

use itertools::Itertools;
use serde_json::{Value, json};

use super::{numbers, toolkit};
use crate::frontend::{Lowered, Reading};
use crate::ir::Framework;

/// An operator's name, its attributes, and how many of the call's tensors are its operands. The
/// others are scales and zero points, which the result shows too.
type Spelled = (&'static str, Value, usize);

impl Reading<'_> {
    /// A size for each of two axes, which may be given once for both.
    fn pair(&self, name: &str, default: [usize; 2]) -> Option<[usize; 2]> {
        let sizes = self.node.get(name).map(|size| vec![size]).or_else(|| self.node.get_or(name, vec![]))?;
        match sizes[..] {
            [] => Some(default),
            [both] => Some([both; 2]),
            _ => sizes.try_into().ok(),
        }
    }

    fn pads(&self) -> Option<Vec<usize>> {
        Some(self.pair("padding", [0; 2])?.repeat(2))
    }

    pub(super) fn is_absent(&self, name: &str) -> bool {
        self.node.attributes.get(name).is_none_or(Value::is_null)
    }

    pub(super) fn axis(&self, name: &str) -> Option<usize> {
        Some(self.node.get::<i64>(name)?.checked_rem_euclid(self.shape()?.len() as i64)? as usize)
    }
}

fn convolution(call: &Reading, is_transposed: bool, relu: bool) -> Option<Spelled> {
    let (stride, dilation, pads) = (call.pair("stride", [1; 2])?, call.pair("dilation", [1; 2])?, call.pads()?);
    let groups: usize = call.node.get_or("groups", 1)?;
    let mut attributes = json!({"stride": stride, "dilation": dilation, "pads": pads, "groups": groups});
    let name = match (is_transposed, call.shape()?.len()) {
        (false, 3) => {
            attributes = json!({"stride": stride[0], "dilation": dilation[0], "pads": pads[..2], "groups": groups});
            "conv1d"
        }
        (false, 4) => "conv2d",
        (true, 4) => "conv_transpose2d",
        _ => return None,
    };
    match is_transposed {
        true => attributes["output_padding"] = json!(call.pair("output_padding", [0; 2])?),
        false => attributes["relu"] = json!(relu),
    }
    Some((name, attributes, weighted(call)))
}

/// The number of a layer's operands: the input, the weight, and a bias if there is one.
fn weighted(call: &Reading) -> usize {
    2 + usize::from(call.stored(2).is_some_and(|bias| !bias.shape.is_empty()))
}

fn binary(call: &Reading, name: &'static str, relu: bool) -> Option<Spelled> {
    let is_real = call.stored(0).is_some_and(|x| x.is_float() || x.is_quantized());
    call.node.get_or("alpha", 1.0).filter(|alpha| *alpha == 1.0 && is_real && call.is_absent("self"))?;
    let Some(value) = call.node.get::<f64>("other").or_else(|| call.node.get("b")) else {
        return Some((name, if relu { json!({"relu": true}) } else { json!({}) }, 2));
    };
    let (name, value) = match name {
        _ if relu => return None,
        "add" => ("add_scalar", value),
        "sub" => ("add_scalar", -value),
        _ => ("mul_scalar", value),
    };
    Some((name, json!({"value": value}), 1))
}

/// A pool's size along depth, height and width. It may be given once for all of its `rank` axes.
fn per_axis(call: &Reading, name: &str, rank: usize, absent: usize) -> Option<Option<[usize; 3]>> {
    let sizes = call.node.get(name).map(|size| vec![size]).or_else(|| call.node.get_or(name, vec![]))?;
    let sizes = if sizes.len() == 1 { sizes.repeat(rank) } else { sizes };
    Some([vec![absent; 3 - rank], sizes].concat().try_into().ok())
}

fn pool(call: &Reading, name: &str) -> Option<Spelled> {
    let (kind, rank) = name.strip_suffix('d')?.rsplit_once("_pool")?;
    let rank: usize =
        rank.parse().ok().filter(|rank| (1..=3).contains(rank) && call.shape().is_some_and(|x| x.len() == rank + 2))?;
    if kind == "adaptive_avg" {
        let ([depth, height, width], x) = (per_axis(call, "output_size", rank, 1)??, call.shape()?);
        if rank < 3 || depth == x[2] {
            return Some(("adaptive_avg_pool2d", json!({"size": [height, width]}), 1));
        }
        let [depth, height, width] = [(x[2], depth), (x[3], height), (x[4], width)]
            .map(|(from, to)| from.checked_div(to).filter(|_| from % to == 0));
        return Some((
            "avg_pool2d",
            json!({"kernel": [height?, width?], "stride": [height, width], "depth": [depth?, depth, 0]}),
            1,
        ));
    }
    let kernel = per_axis(call, "kernel_size", rank, 1)??;
    let (stride, pads) =
        (per_axis(call, "stride", rank, 1)?.unwrap_or(kernel), per_axis(call, "padding", rank, 0)?.unwrap_or([0; 3]));
    let mut attributes = json!({
        "kernel": kernel[1..],
        "stride": stride[1..],
        "pads": pads[1..].repeat(2),
        "depth": [kernel[0], stride[0], pads[0]],
        "ceil_mode": call.node.get_or("ceil_mode", false)?,
    });
    match (kind, per_axis(call, "dilation", rank, 1)?.unwrap_or([1; 3])) {
        ("max" | "quantized_max", [1, height, width]) => {
            attributes["dilation"] = json!([height, width]);
            Some(("max_pool2d", attributes, 1))
        }
        ("avg", _) => {
            attributes["count_include_pad"] = json!(call.node.get_or("count_include_pad", true)?);
            attributes["divisor_override"] = json!(call.node.get_or("divisor_override", None::<usize>)?);
            Some(("avg_pool2d", attributes, 1))
        }
        _ => None,
    }
}

fn pad(call: &Reading, fill: &str, key: &str) -> Option<Spelled> {
    let mut given: Vec<i64> = call.node.get(key)?;
    given.resize(given.len().max(6), 0);
    let [left, right, top, bottom, front, back] = given[..] else { return None };
    let sides = [top, left, bottom, right];
    let attributes = json!({
        "widths": sides.map(|width| width.max(0)),
        "crops": sides.map(|width| width.min(0).unsigned_abs()),
        "depths": [front, back],
        "fill": match fill { "replicate" => "edge", "circular" => "wrap", same => same },
        "value": call.node.get_or("value", 0.0)?,
    });
    Some(("pad", attributes, 1))
}

fn resize(call: &Reading, linear: bool) -> Option<Spelled> {
    let (&[_, _, height, width], &[_, _, rows, columns]) = (call.shape()?, &call.result()?.shape[..]) else {
        return None;
    };
    let factors = [rows.checked_div(height)?, columns.checked_div(width)?];
    let asked = call.node.get_or("scale_factors", factors.map(|factor| factor as f64))?;
    let is_whole =
        [height * factors[0], width * factors[1]] == [rows, columns] && asked.iter().all(|x| x.fract() == 0.0);
    let (align_corners, by_size) = (call.node.get_or("align_corners", false)?, call.is_absent("scale_factors"));
    let attributes = json!({"factors": factors, "linear": linear, "align_corners": align_corners, "by_size": by_size});
    is_whole.then_some(("resize", attributes, 1))
}

fn movement(call: &Reading, name: &str) -> Option<Spelled> {
    let (node, x) = (call.node, call.shape()?);
    let (name, attributes) = match name {
        "dropout" if node.get("train") != Some(false) => return None,
        "reshape" | "view" | "unsafe_view" | "flatten" | "unflatten" | "squeeze" | "unsqueeze" | "contiguous"
        | "clone" | "alias" | "detach" | "dropout" => ("reshape", json!({"shape": call.result()?.shape})),
        "permute" => {
            let axes = node.get::<Vec<i64>>("dims")?.into_iter().map(|axis| axis.rem_euclid(x.len() as i64));
            ("transpose", json!({"permutation": axes.collect_vec()}))
        }
        "t" => ("transpose", json!({})),
        "transpose" => {
            let mut axes = (0..x.len()).collect_vec();
            axes.swap(call.axis("dim0")?, call.axis("dim1")?);
            ("transpose", json!({"permutation": axes}))
        }
        "slice" => {
            let axis = call.axis("dim")?;
            let end = node.get_or("end", None::<i64>)?.filter(|end| *end < x[axis] as i64);
            (
                "slice",
                json!({"axis": axis, "start": node.get_or("start", 0)?, "end": end, "step": node.get_or("step", 1)?}),
            )
        }
        "split" | "split_with_sizes" | "chunk" => {
            let axis = call.axis("dim")?;
            let sizes = node.outputs.iter().map(|part| call.model.tensors.get(part)?.shape.get(axis).copied());
            let sizes: Vec<usize> = sizes.collect::<Option<_>>()?;
            let cuts = (1..sizes.len()).map(|count| sizes[..count].iter().sum::<usize>()).collect_vec();
            let (at, then) = cuts.split_first()?;
            ("split", json!({"axis": axis, "at": at, "then": then}))
        }
        _ => return None,
    };
    Some((name, attributes, 1))
}

fn spell(call: &Reading) -> Option<Spelled> {
    let node = call.node;
    let (namespace, name) =
        node.op.split_once("::").filter(|(namespace, _)| ["aten", "quantized"].contains(namespace))?;
    // In place or not, and public or not, an operator means the same.
    let name = name.trim_matches('_');
    let (name, relu) = name.strip_suffix("_relu").filter(|name| *name != "leaky").map_or((name, false), |n| (n, true));
    let is_kernel = namespace == "quantized";
    let plain = |name| Some((name, json!({}), 1));
    let clip = |min, max| {
        let (min, max) = (node.get_or(min, None::<f64>)?, node.get_or(max, None::<f64>)?);
        (node.inputs.len() == 1).then(|| ("clip", json!({"min": min, "max": max}), 1))
    };
    match name {
        "linear" => Some(("linear", json!({"relu": relu}), weighted(call))),
        "conv1d" | "conv2d" => convolution(call, false, relu),
        "add" | "add_scalar" => binary(call, "add", relu),
        "mul" | "mul_scalar" => binary(call, "mul", relu),
        _ if relu => None,
        "sub" => binary(call, "sub", false),
        "conv_transpose2d" => convolution(call, true, false),
        "convolution" => convolution(call, node.get("transposed")?, false),
        "linear_dynamic" => Some(("dynamic_linear", json!({}), weighted(call))),
        "matmul" | "mm" | "bmm" => Some(("matmul", json!({}), 2)),
        "quantize_per_tensor" => plain("quantize"),
        "dequantize" => plain("dequantize"),
        "to" | "to_copy" if call.stored(0)?.dtype() == call.result()?.dtype() => movement(call, "clone"),
        "to" | "to_copy" => plain("cast"),
        "relu" => plain("relu"),
        "relu6" => Some(("relu6", json!({"quantized_kernel": is_kernel}), 1)),
        "hardtanh" if (node.get("min_val"), node.get("max_val")) == (Some(0.0), Some(6.0)) => plain("relu6"),
        "hardtanh" => clip("min_val", "max_val"),
        "clamp" | "clip" | "clamp_min" | "clamp_max" => clip("min", "max"),
        "leaky_relu" => Some(("leaky_relu", json!({"alpha": node.get::<f64>("negative_slope")?}), 1)),
        "sigmoid" => plain("sigmoid"),
        "tanh" => plain("tanh"),
        "hardsigmoid" => plain("hardsigmoid"),
        "hardswish" => plain("hardswish"),
        "abs" => plain("abs"),
        _ if name.contains("_pool") => pool(call, name),
        "mean" if call.is_absent("dtype") => {
            let axes = node.get_or("dim", (0..call.shape()?.len() as i64).collect_vec())?;
            Some(("mean", json!({"axes": axes, "keep_dims": node.get_or("keepdim", false)?}), 1))
        }
        "softmax" if call.is_absent("dtype") => Some(("softmax", json!({"axis": node.get::<i64>("dim")?}), 1)),
        "layer_norm" if !node.attributes.contains_key("weight") || node.inputs.len() == 1 => {
            let first_axis = -(node.get::<Vec<usize>>("normalized_shape")?.len() as i64);
            Some(("layer_norm", json!({"epsilon": node.get::<f64>("eps")?, "first_axis": first_axis}), 3))
        }
        "batch_norm" if node.get("training") == Some(false) => {
            Some(("batch_norm", json!({"epsilon": node.get::<f64>("eps")?}), 5))
        }
        "cat" => {
            let count =
                (0..node.inputs.len()).filter(|at| call.stored(*at).is_none_or(|x| !x.shape.is_empty())).count();
            let ordinary = !is_kernel && call.stored(0)?.is_quantized();
            Some(("concat", json!({"axis": node.get::<i64>("dim")?, "ordinary": ordinary}), count))
        }
        "pad" => pad(call, &node.get::<String>("mode")?, "pad"),
        "constant_pad_nd" => pad(call, "constant", "pad"),
        "reflection_pad2d" => pad(call, "reflect", "padding"),
        "upsample_nearest2d" => resize(call, false),
        "upsample_bilinear2d" => resize(call, true),
        _ => movement(call, name),
    }
}

pub fn lower<'a>(call: &Reading<'a>) -> Option<Lowered<'a>> {
    if call.node.op == "aten::addmm" {
        let factors = json!({"alpha": call.node.get_or("alpha", 1.0)?, "beta": call.node.get_or("beta", 1.0)?});
        return Lowered::new("gemm", factors, vec![call.operand(1)?, call.operand(2)?, call.operand(0)?]);
    }
    let Some((name, attributes, count)) = spell(call) else {
        return numbers::lower(call).or_else(|| toolkit::lower(call));
    };
    let mut lowered = Lowered::new(name, attributes, call.operands(count)?)?;
    let is_kernel = call.result()?.is_quantized() && lowered.op.has_own_qparams(Framework::Torch);
    if is_kernel || matches!(name, "quantize" | "cast") {
        lowered.declared = Some(call.result()?.element()?);
    }
    Some(lowered)
}
