//! One node as a TFLite operator, with the schema's own names for its options.

use std::fmt::Debug;

use itertools::Itertools;
use serde::de::DeserializeOwned;

use crate::graph::{Node, ValueId};
use crate::ops::attributes::Attributes;
use crate::ops::lite::{Form, Fused, Kernel, SAMPLINGS, Sampling, VARIANTS};
use crate::ops::python::{boolean, float, literal};
use crate::ops::{Op, require};
use crate::tensor::{DType, TensorType};

struct Call<'a> {
    name: &'static str,
    inputs: Vec<String>,
    /// The name of its table of options, and their values.
    table: Option<&'static str>,
    options: Vec<String>,
    form: &'a Form,
    attributes: Attributes,
    /// The attributes that were chosen and are not spelled yet.
    unspelled: Attributes,
    operands: &'a [&'a TensorType],
    results: &'a [&'a TensorType],
}

impl Call<'_> {
    fn take<T: DeserializeOwned>(&mut self, name: &str) -> T {
        self.unspelled.remove(name);
        T::deserialize(&self.attributes[name]).expect("the operator has such an attribute")
    }

    fn set(&mut self, option: &str, value: impl Debug) {
        self.options.push(format!("{option}={value:?}"));
    }

    fn flag(&mut self, option: &str, is_set: bool) {
        self.options.extend(is_set.then(|| format!("{option}={}", boolean(true))));
    }

    /// An operand of `int32` numbers.
    fn push(&mut self, numbers: impl Debug) {
        self.inputs.push(format!("{numbers:?}"));
    }

    fn rank(&self) -> usize {
        self.operands[0].rank()
    }

    fn axis(&mut self) -> usize {
        self.take::<i64>("axis").rem_euclid(self.rank() as i64) as usize
    }

    fn window(&mut self, table: &'static str) -> Result<(), String> {
        self.table = Some(table);
        let padding = self.take::<String>("auto_pad");
        require!(["explicit", "same_upper"].contains(&&*padding), "TFLite's auto_pad is same_upper or none");
        self.set("padding", if padding == "explicit" { "VALID" } else { "SAME" });
        let [height, width]: [usize; 2] = self.take("stride");
        self.set("strideH", height);
        self.set("strideW", width);
        Ok(())
    }

    fn convolution(&mut self) -> Result<(), String> {
        self.window(if self.form.depthwise { "DepthwiseConv2D" } else { "Conv2D" })?;
        let [height, width]: [usize; 2] = self.take("dilation");
        if [height, width] != [1; 2] {
            self.set("dilationHFactor", height);
            self.set("dilationWFactor", width);
        }
        self.take::<usize>("groups");
        if self.form.depthwise {
            self.name = "DEPTHWISE_CONV_2D";
            self.set("depthMultiplier", self.operands[1].shape[3] / self.operands[0].shape[3]);
        }
        Ok(())
    }

    fn pool(&mut self) -> Result<(), String> {
        self.window("Pool2D")?;
        let [height, width]: [usize; 2] = self.take("kernel");
        self.set("filterHeight", height);
        self.set("filterWidth", width);
        Ok(())
    }

    fn arithmetic(&mut self, table: &'static str) -> Result<(), String> {
        require!(!self.form.odd_spelling || self.form.fused == Fused::None, "a fused activation needs its table");
        self.table = (!self.form.odd_spelling).then_some(table);
        // The schema's default asks for a kernel that takes only powers of two as scales.
        if self.operands[0].dtype() == DType::Int16 && ["Add", "Sub"].contains(&table) {
            require!(self.table.is_some(), "int16 needs its table");
            self.options.push("potScaleInt16=False".into());
        }
        Ok(())
    }

    fn reduction(&mut self) -> Result<(), String> {
        let (axes, keep_dims): (Vec<i64>, _) = (self.take("axes"), self.take("keep_dims"));
        match (self.form.odd_spelling, &axes[..]) {
            (_, []) => return Err("it needs an axis".into()),
            (false, _) => self.push(axes),
            (true, [axis]) => self.push(axis),
            (true, _) => return Err("only one axis can be a scalar".into()),
        }
        self.table = Some("Reducer");
        self.flag("keepDims", keep_dims);
        Ok(())
    }

    fn reshape(&mut self) -> Result<(), String> {
        let shape: Vec<i64> = self.take("shape");
        require!(!shape.is_empty(), "an empty shape has no agreed spelling");
        if self.form.odd_spelling {
            self.table = Some("Reshape");
            self.set("newShape", shape);
        } else {
            self.push(shape);
        }
        Ok(())
    }

    fn slice(&mut self) -> Result<(), String> {
        let (axis, rank) = (self.axis(), self.rank());
        let (start, end, step): (i64, Option<i64>, i64) = (self.take("start"), self.take("end"), self.take("step"));
        require!(start.abs() <= self.operands[0].shape[axis] as i64, "it starts outside its operand");
        let along = |own: i64, others: i64| (0..rank).map(|at| if at == axis { own } else { others }).collect_vec();
        self.push(along(start, 0));
        if self.form.odd_spelling {
            require!(step == 1 && start >= 0, "SLICE has no step, and counts from the front");
            self.name = "SLICE";
            self.push(along(end.map_or(-1, |_| self.results[0].shape[axis] as i64), -1));
            return Ok(());
        }
        self.push(along(end.unwrap_or(0), 0));
        self.push(along(step, 1));
        let others = ((1 << rank) - 1) ^ (1 << axis);
        self.table = Some("StridedSlice");
        self.set("beginMask", others);
        self.set("endMask", others | usize::from(end.is_none()) << axis);
        Ok(())
    }

    fn split(&mut self) {
        let (axis, at): (i64, usize) = (self.take("axis"), self.take("at"));
        if self.results[0].shape == self.results[1].shape && !self.form.odd_spelling {
            self.table = Some("Split");
            self.inputs.insert(0, axis.to_string());
        } else {
            (self.name, self.table) = ("SPLIT_V", Some("SplitV"));
            let rest = self.results[1].shape[self.axis()] as i64;
            self.push([at as i64, if self.form.odd_spelling { -1 } else { rest }]);
            self.push(axis);
        }
        self.set("numSplits", 2);
    }

    fn pad(&mut self) -> Result<(), String> {
        let ([top, left, bottom, right], value): ([usize; 4], f64) = (self.take("widths"), self.take("value"));
        let mut widths = [vec![[0; 2]; 2], vec![[top, bottom], [left, right]]].concat();
        widths.extend((self.rank() == 4).then_some([0; 2]));
        self.push(&widths[widths.len() - self.rank()..]);
        match &*self.take::<String>("fill") {
            "reflect" => {
                (self.name, self.table) = ("MIRROR_PAD", Some("MirrorPad"));
                self.set("mode", "REFLECT");
            }
            "constant" if value == 0.0 => {}
            "constant" if !self.operands[0].is_quantized() => {
                self.name = "PADV2";
                self.inputs.push(literal(&[value], &[], DType::Float32));
            }
            _ => return Err("TFLite has no such fill".into()),
        }
        Ok(())
    }

    fn resize(&mut self) -> Result<(), String> {
        self.take::<[usize; 2]>("factors");
        self.take::<[usize; 2]>("divisors");
        self.push(&self.results[0].shape[1..3]);
        let (linear, aligns) = (self.take("linear"), self.take("align_corners"));
        let (mapping, nearest): (String, String) = (self.take("mapping"), self.take("nearest"));
        let is_named = |sampling: &&Sampling| {
            (sampling.linear, sampling.align_corners, sampling.mapping, sampling.nearest)
                == (linear, aligns, &mapping, &nearest)
        };
        let sampling = SAMPLINGS.iter().find(is_named).ok_or("TFLite has no such sampling")?;
        (self.name, self.table) = match linear {
            true => ("RESIZE_BILINEAR", Some("ResizeBilinear")),
            false => ("RESIZE_NEAREST_NEIGHBOR", Some("ResizeNearestNeighbor")),
        };
        self.flag("alignCorners", aligns);
        self.flag("halfPixelCenters", sampling.half_pixel_centers);
        Ok(())
    }

    fn argmax(&mut self) {
        let (axis, is_least): (i64, bool) = (self.take("axis"), self.take("least"));
        (self.name, self.table) = if is_least { ("ARG_MIN", Some("ArgMin")) } else { ("ARG_MAX", Some("ArgMax")) };
        self.push(axis);
        self.set("outputType", self.results[0].dtype().name().to_uppercase());
    }

    /// Names an operator of ours that is several of TFLite's, by one attribute.
    fn choose(&mut self, op: &str) -> Result<(), String> {
        let Some(&(_, attribute, ..)) = VARIANTS.iter().find(|(own, ..)| *own == op) else { return Ok(()) };
        let Some(choice) = self.unspelled.remove(attribute) else { return Ok(()) };
        let variant = VARIANTS.iter().find(|(own, _, value, _)| *own == op && choice == *value);
        (.., self.name) = *variant.ok_or_else(|| format!("TFLite has no {attribute} {choice}"))?;
        Ok(())
    }

    fn spell(&mut self, op: &str) -> Result<(), String> {
        if self.attributes.contains_key("swap") {
            require!(self.inputs.len() == 2, "{} takes two tensors", self.name);
            if self.take("swap") {
                self.inputs.swap(0, 1);
            }
        }
        self.choose(op)?;
        match op {
            "conv2d" => self.convolution()?,
            "conv_transpose2d" => {
                self.window("TransposeConv")?;
                self.take::<[usize; 2]>("output_padding");
                self.inputs.swap(0, 1);
                self.inputs.insert(0, format!("{:?}", self.results[0].shape));
            }
            "linear" => {
                self.table = Some("FullyConnected");
                self.flag("keepNumDims", self.form.keep_num_dims);
            }
            "matmul" => {
                self.table = Some("BatchMatMul");
                self.flag("adjX", self.form.adj_x);
                self.flag("adjY", self.form.adj_y);
            }
            "avg_pool2d" | "max_pool2d" => self.pool()?,
            "add" => self.arithmetic("Add")?,
            "sub" => self.arithmetic("Sub")?,
            "mul" => self.arithmetic("Mul")?,
            "div" if self.name == "DIV" => self.arithmetic("Div")?,
            "div" => {
                let is_plain = !self.operands[0].is_quantized() && *self.form == Form::default();
                require!(is_plain, "FLOOR_DIV takes floats, and has no options");
            }
            "clip" => {
                self.name = match (self.take("min"), self.take("max")) {
                    (Some(-1.0), Some(1.0)) => "RELU_N1_TO_1",
                    (Some(0.0), Some(1.0)) => "RELU_0_TO_1",
                    _ => return Err("TFLite clips from -1 or 0 to 1".into()),
                }
            }
            "leaky_relu" => {
                self.table = Some("LeakyRelu");
                let alpha = float(self.take("alpha"));
                self.options.push(format!("alpha={alpha}"));
            }
            "softmax" => {
                self.table = Some("Softmax");
                self.options.push(format!("beta={}", float(self.form.beta)));
            }
            "mean" | "sum" | "prod" | "reduce_max" | "reduce_min" => self.reduction()?,
            "argmax" => self.argmax(),
            "resize" => self.resize()?,
            "gather" => {
                self.table = Some("Gather");
                let (axis, _): (i64, usize) = (self.take("axis"), self.take("size"));
                self.set("axis", axis);
            }
            "squeeze" => {
                self.table = Some("Squeeze");
                let axes: Vec<i64> = self.take("axes");
                require!(
                    axes.is_empty() || self.results[0].rank() + axes.len() == self.rank(),
                    "an axis is not of size 1"
                );
                self.set("squeezeDims", axes);
            }
            "unsqueeze" => {
                let [axis] = self.take::<Vec<i64>>("axes")[..] else { return Err("it adds one axis".into()) };
                self.push(axis);
            }
            "concat" => {
                self.table = Some("Concatenation");
                let axis: i64 = self.take("axis");
                self.set("axis", axis);
            }
            "reshape" => self.reshape()?,
            "transpose" => {
                let order: Vec<usize> = self.take("permutation");
                self.push(if order.is_empty() { (0..self.rank()).rev().collect() } else { order });
            }
            "slice" => self.slice()?,
            "split" => self.split(),
            "pad" => self.pad()?,
            _ => {}
        }
        self.inputs.extend(self.form.absent_bias.then(|| "None".into()));
        if self.form.fused != Fused::None {
            self.set("fusedActivationFunction", self.form.fused.name());
        }
        self.unspelled.keys().next().map_or(Ok(()), |name| Err(format!("{} has no {name}", self.name)))
    }
}

/// The Python expression of the node's operator.
pub fn line(node: &Node, operands: &[&TensorType], results: &[&TensorType]) -> Result<String, String> {
    let names = |values: &[ValueId]| values.iter().map(ValueId::to_string).collect_vec();
    let (name, op, form) = match &node.op {
        Op::Lite(kernel) => {
            let Kernel { op, form } = &**kernel;
            (kernel.builtin().name, op, form)
        }
        Op::Foreign(foreign) => return foreign.tflite(&names(&node.inputs), &names(&node.outputs)),
        op if op.is_boundary() => {
            let is_quantize = matches!(op, Op::Quantize(_));
            let [float, codes] = if is_quantize { [operands[0], results[0]] } else { [results[0], operands[0]] };
            let has_kernel = matches!(codes.dtype(), DType::Int8 | DType::Uint8 | DType::Int16);
            let is_plain = operands.len() == 1 && float.dtype() == DType::Float32;
            require!(has_kernel && is_plain, "TFLite goes between float32 and int8, uint8 or int16");
            (if is_quantize { "QUANTIZE" } else { "DEQUANTIZE" }, op, &Form::default())
        }
        op => return Err(format!("on this route it is written {{\"tflite\": {{\"{}\": ...}}}}", op.name())),
    };
    let inputs = names(&node.inputs).iter().map(|name| format!("{name:?}")).collect();
    let (attributes, unspelled) = (op.attributes(), op.chosen());
    let mut call = Call { name, inputs, table: None, options: vec![], form, attributes, unspelled, operands, results };
    call.spell(op.name())?;
    let head = format!("lite_operator(\"{}\", [{}], {:?}", call.name, call.inputs.join(", "), names(&node.outputs));
    Ok([head].into_iter().chain(call.table.map(|table| format!("{table:?}"))).chain(call.options).join(", ") + ")")
}
