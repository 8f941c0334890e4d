//! ONNX nodes as the reference interpreter's operators. What is not understood gives `None`.

use itertools::Itertools;
use serde_json::{Value, json};

use super::lower::{Lowered, Operand, Site};
use crate::tensor::{DType, Element, Grid, Quant, Scale};

/// The type with this number in `TensorProto.DataType`.
fn numbered(number: i64) -> Option<DType> {
    use DType::*;
    [(1, Float32), (2, Uint8), (3, Int8), (4, Uint16), (5, Int16), (6, Int32), (10, Float16)]
        .into_iter()
        .find_map(|(known, dtype)| (known == number).then_some(dtype))
}

fn resolve(axis: i64, rank: usize) -> Option<usize> {
    usize::try_from(if axis < 0 { axis + rank as i64 } else { axis }).ok()
}

fn merged(mut attributes: Value, more: Value) -> Option<Value> {
    attributes.as_object_mut()?.extend(more.as_object()?.clone());
    Some(attributes)
}

impl<'a> Site<'a> {
    fn dtype(&self, position: usize) -> Option<DType> {
        DType::from_name(self.stored(position)?.dtype())
    }

    fn flag(&self, name: &str, default: bool) -> Option<bool> {
        Some(self.node.get_or(name, i64::from(default))? != 0)
    }

    fn text(&self, name: &str, default: &str) -> Option<String> {
        self.node.get_or(name, default.to_string())
    }

    /// A list of integers that older opsets give as an attribute and newer ones as an input.
    fn integers(&self, name: &str, position: usize, default: Vec<i64>) -> Option<Vec<i64>> {
        match self.input(position) {
            Some(_) => Some(self.numbers(position)?.into_iter().map(|number| number as i64).collect()),
            None => self.node.get_or(name, default),
        }
    }

    /// As `integers`, for one real number that may be absent.
    fn real(&self, name: &str, position: usize) -> Option<Option<f64>> {
        match self.input(position) {
            Some(_) => self.numbers(position)?.into_iter().exactly_one().ok().filter(|x| x.is_finite()).map(Some),
            None => self.node.get_or(name, None),
        }
    }

    /// The element type given by the scale at `position` and the zero point after it.
    fn element(&self, dtype: DType, position: usize, axis: Option<usize>) -> Option<Element> {
        let scales = self.numbers(position)?;
        let zero_points = if self.input(position + 1).is_some() { self.numbers(position + 1)? } else { vec![0.0] };
        let count = scales.len().max(zero_points.len());
        let suits = |values: &[f64]| values.len() == 1 || values.len() == count;
        if dtype.is_float() || self.stored(position)?.shape.len() > 1 || !suits(&scales) || !suits(&zero_points) {
            return None;
        }
        let grid =
            |(scale, zero): (&f64, &f64)| Some(Grid { scale: Scale::new(*scale).ok()?, zero_point: *zero as i32 });
        let grids =
            scales.iter().cycle().zip(zero_points.iter().cycle()).take(count).map(grid).collect::<Option<_>>()?;
        Some(Element { dtype, quant: Some(Quant { grids, axis: if count > 1 { Some(axis?) } else { None } }) })
    }

    /// The input at `position`, with the scale and zero point that follow it.
    fn codes(&self, position: usize, axis: Option<usize>) -> Option<Operand<'a>> {
        let element = self.element(self.dtype(position)?, position + 1, axis)?;
        Some(Operand { name: self.input(position)?, element, is_exact: true })
    }

    /// The first `count` inputs of an operator that moves elements. Bare bytes count as codes.
    fn moved(&self, count: usize) -> Option<Vec<Operand<'a>>> {
        let mut operands = self.operands(count)?;
        for operand in operands.iter_mut().filter(|operand| operand.element.dtype.is_byte()) {
            operand.element = Element::quantized(operand.element.dtype, Grid::new(1.0, 0));
        }
        Some(operands)
    }

    /// A quantized kernel, whose result has the scale at `position` and the zero point after it.
    fn kernel(
        &self,
        name: &str,
        attributes: Value,
        operands: Vec<Operand<'a>>,
        position: usize,
    ) -> Option<Lowered<'a>> {
        self.dtype(position).filter(|dtype| *dtype == DType::Float32)?;
        let dtype = self.dtype(position + 1).unwrap_or(operands.first()?.element.dtype);
        Some(Lowered {
            declared: Some(self.element(dtype, position, None)?),
            ..Lowered::new(name, attributes, operands)?
        })
    }

    /// The attributes of a window over two axes.
    fn window(&self, rank: usize) -> Option<Value> {
        let auto_pad = match self.text("auto_pad", "NOTSET")?.to_lowercase() {
            explicit if explicit == "notset" => "explicit".into(),
            other => other,
        };
        let stride = self.node.get_or("strides", vec![1; rank])?;
        let pads = self.node.get_or("pads", vec![0; 2 * rank])?;
        Some(json!({"stride": per_axis(stride), "pads": pads, "auto_pad": auto_pad}))
    }

    fn dilation(&self, rank: usize) -> Option<Value> {
        Some(per_axis(self.node.get_or("dilations", vec![1; rank])?))
    }

    fn convolution(&self) -> Option<(&'static str, Value)> {
        let rank = self.shape()?.len().checked_sub(2)?;
        let more = json!({"dilation": self.dilation(rank)?, "groups": self.node.get_or("group", 1)?});
        Some((*["conv1d", "conv2d"].get(rank.checked_sub(1)?)?, merged(self.window(rank)?, more)?))
    }

    fn pool(&self, more: Value) -> Option<Value> {
        let kernel: [usize; 2] = self.node.get("kernel_shape")?;
        merged(merged(self.window(2)?, json!({"kernel": kernel, "ceil_mode": self.flag("ceil_mode", false)?}))?, more)
    }

    fn average_pool(&self) -> Option<Value> {
        let is_plain = self.dilation(2)? == json!([1, 1]) && !self.flag("channels_last", false)?;
        self.pool(json!({"count_include_pad": self.flag("count_include_pad", false)?})).filter(|_| is_plain)
    }

    fn gemm(&self) -> Option<Value> {
        let (alpha, beta) = (self.node.get_or("alpha", 1.0)?, self.node.get_or("beta", 1.0)?);
        let (trans_a, trans_b) = (self.flag("transA", false)?, self.flag("transB", false)?);
        Some(json!({"alpha": alpha, "beta": beta, "trans_a": trans_a, "trans_b": trans_b}))
    }

    fn softmax(&self, opset: u8, default_axis: i64) -> Option<Value> {
        let (axis, rank) = (self.node.get_or("axis", default_axis)?, self.shape()?.len());
        Some(json!({"axis": axis, "trailing_axes": opset < 13 && resolve(axis, rank)? + 1 != rank}))
    }
}

/// One-dimensional operators take a number where the others take a list.
fn per_axis(values: Vec<usize>) -> Value {
    if let [value] = values[..] { json!(value) } else { json!(values) }
}

fn boundary<'a>(site: &Site<'a>) -> Option<Lowered<'a>> {
    let node = site.node;
    if node.get_or("block_size", 0)? != 0 || node.get_or("precision", 0)? != 0 {
        return None;
    }
    let named_axis = node.get_or("axis", 1)?;
    let axis = resolve(named_axis, site.shape()?.len());
    let is_odd = if site.stored(1)?.size() == 1 { !site.stored(1)?.shape.is_empty() } else { named_axis < 0 };
    let spelling = json!({"omit_zero_point": site.input(2).is_none(), "odd_spelling": is_odd});
    let asked = match node.get_or("output_dtype", 0)? {
        0 => None,
        number => Some(numbered(number)?),
    };
    let (name, operand, declared) = if node.is_quantize() {
        let dtype = if site.input(2).is_some() { site.dtype(2)? } else { asked.unwrap_or(DType::Uint8) };
        site.dtype(1).filter(|scale| Some(*scale) == site.dtype(0))?;
        ("quantize", site.operand(0)?, Some(site.element(dtype, 1, axis)?))
    } else {
        let float = Element::plain(asked.or(site.dtype(1))?);
        ("dequantize", site.codes(0, axis)?, Some(float).filter(|float| *float != Element::FLOAT))
    };
    Some(Lowered { declared, ..Lowered::new(name, spelling, vec![operand])? })
}

/// The QOperators, ONNX Runtime's own among them.
fn quantized<'a>(site: &Site<'a>) -> Option<Lowered<'a>> {
    let node = site.node;
    let unary = |name, attributes| site.kernel(name, attributes, vec![site.codes(0, None)?], 3);
    let pair = |axis| Some(vec![site.codes(0, None)?, site.codes(3, axis)?]);
    let layer = |axis, bias| {
        let bias = if site.input(bias).is_some() { Some(site.operand(bias)?) } else { None };
        Some(pair(Some(axis))?.into_iter().chain(bias).collect())
    };
    match &*node.op {
        "QLinearConv" if !site.flag("channels_last", false)? => {
            let (name, attributes) = site.convolution()?;
            site.kernel(name, attributes, layer(0, 8)?, 6)
        }
        "QLinearMatMul" => site.kernel("matmul", json!({}), pair(site.stored(3)?.shape.len().checked_sub(1))?, 6),
        "QGemm" => site.kernel("gemm", site.gemm()?, layer(usize::from(!site.flag("transB", false)?), 6)?, 7),
        "QLinearAdd" => site.kernel("add", json!({}), pair(None)?, 6),
        "QLinearMul" => site.kernel("mul", json!({}), pair(None)?, 6),
        "QLinearSigmoid" => unary("sigmoid", json!({})),
        "QLinearLeakyRelu" => unary("leaky_relu", json!({"alpha": node.get_or("alpha", 0.01)?})),
        "QLinearSoftmax" => unary("softmax", site.softmax(node.get("opset")?, -1)?),
        "QLinearAveragePool" => unary("avg_pool2d", site.average_pool()?),
        "QLinearGlobalAveragePool" => {
            unary("global_avg_pool2d", json!({"channels_last": site.flag("channels_last", false)?}))
        }
        "QLinearConcat" => {
            let operands = (2..node.inputs.len()).step_by(3).map(|position| site.codes(position, None));
            site.kernel("concat", json!({"axis": node.get::<i64>("axis")?}), operands.collect::<Option<_>>()?, 0)
        }
        _ => None,
    }
}

fn slice(site: &Site) -> Option<Value> {
    let one = |name, position, default| site.integers(name, position, default)?.into_iter().exactly_one().ok();
    let (axis, shape) = (one("axes", 3, vec![0])?, site.shape()?);
    let size = *shape.get(resolve(axis, shape.len())?)? as i64;
    let (start, end) = (one("starts", 1, vec![])?.clamp(-size, size), one("ends", 2, vec![])?.max(-size));
    Some(json!({"axis": axis, "start": start, "end": (end < size).then_some(end), "step": one("steps", 4, vec![1])?}))
}

fn resize(site: &Site) -> Option<Value> {
    let (x, by_size) = (site.shape()?, site.stored(3).is_some_and(|sizes| sizes.size() > 0));
    let factors = match by_size {
        true => site.numbers(3)?.iter().zip(x).map(|(to, from)| to / *from as f64).collect(),
        false => site.numbers(if site.opset < 11 { 1 } else { 2 })?,
    };
    let [1.0, 1.0, rows, columns] = factors[..] else { return None };
    let is_plain = !site.flag("antialias", false)? && site.text("keep_aspect_ratio_policy", "stretch")? == "stretch";
    if rows.fract() != 0.0 || columns.fract() != 0.0 || !is_plain || site.node.attributes.contains_key("axes") {
        return None;
    }
    let (mapping, nearest) =
        if site.opset < 11 { ("asymmetric", "floor") } else { ("half_pixel", "round_prefer_floor") };
    let (mapping, nearest) =
        (site.text("coordinate_transformation_mode", mapping)?, site.text("nearest_mode", nearest)?);
    let linear = match (&*site.text("mode", "nearest")?, &*mapping, &*nearest) {
        // For whole factors these all choose the same pixel.
        ("nearest", "asymmetric", "floor") | ("nearest", "half_pixel", "round_prefer_floor" | "round_prefer_ceil") => {
            false
        }
        ("linear", "half_pixel" | "align_corners", _) => true,
        _ => return None,
    };
    let (factors, align_corners) = ([rows as usize, columns as usize], mapping == "align_corners");
    Some(json!({"factors": factors, "linear": linear, "align_corners": align_corners, "by_size": by_size}))
}

/// Operators that take codes as they take floats.
fn movement<'a>(site: &Site<'a>) -> Option<Lowered<'a>> {
    let (node, x) = (site.node, site.shape()?);
    let (name, attributes) = match &*node.op {
        "Concat" => {
            let attributes = json!({"axis": node.get::<i64>("axis")?, "ordinary": site.dtype(0)?.is_byte()});
            return Lowered::new("concat", attributes, site.moved(usize::MAX)?);
        }
        "MaxPool" => ("max_pool2d", site.pool(json!({"dilation": site.dilation(2)?}))?),
        "Identity" => ("reshape", json!({"shape": x})),
        "Reshape" if !site.flag("allowzero", false)? => {
            let sizes = site.integers("shape", 1, vec![])?.into_iter().enumerate();
            let sizes = sizes.map(|(axis, size)| if size == 0 { x.get(axis).map(|x| *x as i64) } else { Some(size) });
            ("reshape", json!({"shape": sizes.collect::<Option<Vec<_>>>()?}))
        }
        "Flatten" => ("flatten", json!({"axis": resolve(node.get_or("axis", 1)?, x.len())?})),
        "Transpose" => ("transpose", json!({"permutation": node.get_or::<Vec<usize>>("perm", vec![])?})),
        "Split" => {
            let axis = node.get_or("axis", 0)?;
            let half = x.get(resolve(axis, x.len())?)?.div_ceil(2) as i64;
            ("split", json!({"axis": axis, "at": site.integers("split", 1, vec![half])?.first()?}))
        }
        "Slice" => ("slice", slice(site)?),
        "Resize" => ("resize", resize(site)?),
        _ => return None,
    };
    Lowered::new(name, attributes, site.moved(1)?)
}

fn pad(site: &Site) -> Option<Value> {
    let pads = site.integers("pads", 1, vec![]).filter(|_| site.input(3).is_none())?;
    let last_two = |side: &[i64]| {
        let side = [&[0], side].concat();
        let (others, last) = side.split_last_chunk::<2>()?;
        others.iter().all(|width| *width == 0).then_some(*last)
    };
    let (before, after) = pads.split_at(pads.len() / 2);
    let (widths, value) = ([last_two(before)?, last_two(after)?].concat(), site.real("value", 2)?.unwrap_or(0.0));
    Some(json!({"widths": widths, "fill": site.text("mode", "constant")?, "value": value}))
}

/// Operators on floats, and those that give their own meaning to bare integers.
fn arithmetic<'a>(site: &Site<'a>) -> Option<Lowered<'a>> {
    let (node, rank) = (site.node, site.shape()?.len());
    let plain = |name| (name, json!({}), usize::MAX);
    let only_right = json!({"only_right_zero_point": site.input(2).is_none() && site.input(3).is_some()});
    let epsilon = json!({"epsilon": node.get_or("epsilon", 1e-5)?});
    let (name, attributes, count) = match &*node.op {
        "Relu" => plain("relu"),
        "Sigmoid" => plain("sigmoid"),
        "Tanh" => plain("tanh"),
        "HardSwish" => plain("hardswish"),
        "Abs" => plain("abs"),
        "Gelu" if site.text("approximate", "none")? == "none" => plain("gelu"),
        "Add" => plain("add"),
        "Sub" => plain("sub"),
        "Mul" => plain("mul"),
        "MatMul" => plain("matmul"),
        "GlobalAveragePool" => plain("global_avg_pool2d"),
        "GlobalMaxPool" => plain("global_max_pool2d"),
        "DynamicQuantizeLinear" => plain("dynamic_quantize"),
        "Clip" => ("clip", json!({"min": site.real("min", 1)?, "max": site.real("max", 2)?}), 1),
        "LeakyRelu" => ("leaky_relu", json!({"alpha": node.get_or("alpha", 0.01)?}), 1),
        "HardSigmoid" => {
            ("hardsigmoid", json!({"alpha": node.get_or("alpha", 0.2)?, "beta": node.get_or("beta", 0.5)?}), 1)
        }
        "Gemm" => ("gemm", site.gemm()?, 3),
        "Conv" => site.convolution().map(|(name, attributes)| (name, attributes, 3))?,
        "ConvTranspose" if !node.attributes.contains_key("output_shape") => {
            let more = json!({"output_padding": node.get_or("output_padding", [0; 2])?});
            ("conv_transpose2d", merged(site.convolution()?.1, more)?, 3)
        }
        "MatMulInteger" => ("matmul_integer", only_right, 4),
        "ConvInteger" => ("conv_integer", merged(site.convolution()?.1, only_right)?, 4),
        "AveragePool" => ("avg_pool2d", site.average_pool()?, 1),
        "ReduceMean" if !site.flag("noop_with_empty_axes", false)? => {
            let axes = site.integers("axes", 1, vec![])?;
            let axes = if axes.is_empty() { (0..rank as i64).collect() } else { axes };
            ("mean", json!({"axes": axes, "keep_dims": site.flag("keepdims", true)?}), 1)
        }
        "Softmax" => ("softmax", site.softmax(site.opset, if site.opset < 13 { 1 } else { -1 })?, 1),
        "LayerNormalization" if resolve(node.get_or("axis", -1)?, rank)? + 1 == rank => ("layer_norm", epsilon, 3),
        "BatchNormalization" if !site.flag("training_mode", false)? => ("batch_norm", epsilon, 5),
        "Pad" => ("pad", pad(site)?, 1),
        "Cast" => {
            let declared = Some(Element::plain(numbered(node.get("to")?)?));
            return Some(Lowered { declared, ..Lowered::new("cast", json!({}), site.operands(1)?)? });
        }
        _ => return None,
    };
    Lowered::new(name, attributes, site.operands(count)?)
}

pub fn lower<'a>(site: &Site<'a>) -> Option<Lowered<'a>> {
    match &*site.node.domain {
        "" | "ai.onnx" | "com.microsoft" if site.node.is_boundary() => boundary(site),
        "" | "ai.onnx" => quantized(site).or_else(|| movement(site)).or_else(|| arithmetic(site)),
        "com.microsoft" => quantized(site),
        _ => None,
    }
}
