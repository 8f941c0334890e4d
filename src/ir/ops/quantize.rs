//! Operators that change an element's type and keep its value.

use super::prelude::*;

attributes!(Quantize {
    /// ONNX: leave out a zero point of zero.
    omit_zero_point: bool = false,
    /// ONNX: give one scale as a vector of one, or count the axis from the back.
    odd_spelling: bool = false,
    /// ONNX: name the result's type, even if it follows from the operands.
    output_dtype: bool = false,
    /// ONNX: the scale is `float16` and the floats are `float32`, or the other way round.
    mixed_scale: bool = false,
    /// ONNX: the type in which to divide, if not the scale's.
    precision: Option<DType> = None,
    /// ONNX: what is too large for an 8-bit float becomes NaN or infinite, not the greatest value.
    unsaturated: bool = false,
});

attributes!(
    /// With two more operands, those are the scale and zero point, known only at run time.
    Dequantize {
        omit_zero_point: bool = false,
        odd_spelling: bool = false,
        output_dtype: bool = false,
        mixed_scale: bool = false,
        /// ATen: subtract the zero point in integers, not in floats.
        via_int32: bool = false,
    }
);

attributes!(Requantize {});

/// The type of the scale that goes with these floats.
fn scale_type(float: DType, mixed_scale: bool) -> DType {
    if (float == DType::Float16) != mixed_scale { DType::Float16 } else { DType::Float32 }
}

/// What `QuantizeLinear` and `DequantizeLinear` have in common.
struct Linear<'a> {
    op_type: &'static str,
    input: String,
    /// The tensor after which the scale and zero point are named.
    owner: String,
    quantized: &'a TensorType,
    float: DType,
    omit_zero_point: bool,
    odd_spelling: bool,
    mixed_scale: bool,
}

impl Linear<'_> {
    fn call(self, node: &mut onnx::Node) -> Result<Call, String> {
        let quant = self.quantized.quant().ok_or("its quantized values need a scale")?;
        let (opset, dtype) = (node.opset(), self.quantized.dtype());
        node.check_types(&[dtype])?;
        require!(dtype != DType::Int64, "ONNX has no int64 values");
        require!(quant.axis.is_none() || opset >= 13, "per-axis scales need opset 13");
        require!(quant.block.is_none() || opset >= 21, "scales by the block need opset 21");
        require!(!matches!(dtype, DType::Uint16 | DType::Int16) || opset >= 21, "{dtype} needs opset 21");
        require!(dtype != DType::Int32 || !quant.has_zero_point(), "int32 has no zero point");
        require!(self.float != DType::Float16 || opset >= 19, "float16 needs opset 19");
        require!(!self.mixed_scale || opset >= 23, "a scale of another type needs opset 23");
        let scale_type = scale_type(self.float, self.mixed_scale);
        require!(quant.has_scales_of(scale_type), "a scale is no {scale_type}");
        let [scale, mut zero] = node.parameters(&self.owner, self.quantized, scale_type, self.odd_spelling)?;
        if self.omit_zero_point {
            require!(!quant.has_zero_point(), "only a zero point of 0 can be omitted");
            zero.clear();
        }
        let call = Call::new(self.op_type, [self.input, scale, zero]).unless("block_size", quant.block.unwrap_or(0), 0);
        Ok(match quant.axis {
            Some(axis) if self.odd_spelling => call.set("axis", axis as i64 - self.quantized.rank() as i64),
            Some(axis) => call.unless("axis", axis, 1),
            None => call,
        })
    }
}

/// The scale and zero point as ATen operands that broadcast along the axis.
fn aten_parameters(ty: &TensorType) -> Result<(String, String), String> {
    let quant = ty.quant().ok_or("its quantized values need a scale")?;
    require!(quant.block.is_none() && !ty.dtype().is_narrow(), "blocks and narrow types are for ONNX only");
    let (scale, zero_point) = python::parameters(quant);
    let Some(axis) = quant.axis else { return Ok((scale, zero_point)) };
    let mut shape = vec![1; ty.rank() - axis];
    shape[0] = quant.params.len();
    let tensor = |list| format!("torch.tensor({list}, dtype=torch.float32).reshape({shape:?})");
    Ok((tensor(scale), tensor(zero_point)))
}

fn declared_quantized(node_types: &NodeTypes) -> Result<Element, String> {
    let declared = node_types.declared.filter(|declared| declared.quant.is_some());
    declared.cloned().ok_or_else(|| "it needs a `type` with a scale".into())
}

impl Quantize {
    fn onnx_call(&self, node: &mut onnx::Node, input: String, float: DType) -> Result<Call, String> {
        let quantized = node.results[0];
        require!(quantized.dtype() != DType::Int32, "ONNX does not quantize to int32");
        let Self { omit_zero_point, odd_spelling, output_dtype, mixed_scale, precision, unsaturated } = *self;
        let names_type = output_dtype || (omit_zero_point && quantized.dtype() != DType::Uint8);
        require!(!names_type || node.opset() >= 21, "output_dtype needs opset 21, and without it the result is uint8");
        require!(
            precision.is_none_or(|to| to.is_float() && node.opset() >= 23),
            "precision needs a float and opset 23"
        );
        require!(!unsaturated || node.opset() >= 19, "saturate needs opset 19");
        let (op_type, owner) = ("QuantizeLinear", node.outputs[0].clone());
        let call = Linear { op_type, input, owner, quantized, float, omit_zero_point, odd_spelling, mixed_scale }
            .call(node)?;
        let call = call.unless("precision", precision.map_or(0, onnx::type_number), 0);
        let call = call.unless("saturate", u8::from(!unsaturated), 1);
        Ok(if names_type { call.set("output_dtype", onnx::type_number(quantized.dtype())) } else { call })
    }

    fn torch_on(node: &torch::Node, x: &str) -> Result<Spelling, String> {
        let quantized = node.results[0];
        if node.site.dialect.framework == Framework::Aten {
            require!(!matches!(quantized.dtype(), DType::Uint16 | DType::Int32 | DType::Int64), "no ATen spelling");
            let (scale, zero) = aten_parameters(quantized)?;
            let ((min, max), dtype) = (quantized.dtype().range(), quantized.dtype());
            return Ok(Spelling::Expression(format!(
                "torch.clamp(torch.round({x} / {scale}) + {zero}, {min}, {max}).to(torch.{dtype})"
            )));
        }
        require!(quantized.element.qparams().is_some(), "PyTorch quantizes activations per tensor");
        let (qparams, dtype) = (node.output_qparams()?, torch::quantized_dtype(quantized.dtype())?);
        require!(node.flow() == Flow::Direct || quantized.dtype() == DType::Uint8, "convert gives quint8");
        Ok(match node.flow() {
            Flow::Direct => Spelling::Expression(format!("torch.quantize_per_tensor({x}, {qparams}, {dtype})")),
            Flow::Eager | Flow::Qat => Spelling::Module("tq.QuantStub()".into()),
            Flow::Fx => Spelling::Module("nn.Identity()".into()),
        })
    }
}

impl Operator for Quantize {
    fn fits(site: &Site) -> bool {
        site.x.dtype().is_float() && site.dialect.framework != Framework::Float
    }

    fn element(&self, node_types: &NodeTypes, _: usize) -> Result<Element, String> {
        declared_quantized(node_types)
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        let (quantized, half) = (eval.results[0], DType::Float16);
        let division = self.precision.unwrap_or(scale_type(eval.operands[0].dtype(), self.mixed_scale));
        let is_in_half = division == half && eval.precision() != half;
        let limit =
            if self.unsaturated && quantized.dtype().is_float8() { quantized.dtype().range().1 } else { f64::INFINITY };
        let real = |(x, qparams): (&Interval, QParams)| match qparams.scale.get() {
            scale if x.magnitude() / scale > limit => Interval::ANY,
            // The operand, the scale, its reciprocal and the product are each rounded to `float16`.
            scale if is_in_half => x.blur(4.0 * half.roundoff() + half.underflow() / scale).widen(half.underflow()),
            _ => *x,
        };
        let params = quantized.quant().into_iter().flat_map(|quant| quant.each(&quantized.shape));
        vec![array(&quantized.shape, operands[0].iter().zip(params).map(real))]
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        let call = self.onnx_call(node, node.input(0), node.site.x.dtype())?;
        node.finish(call)
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        require!(node.site.is_float(), "PyTorch quantizes float32 only");
        require!(!self.mixed_scale && self.precision.is_none(), "PyTorch divides in float32");
        Self::torch_on(node, node.x())
    }
}

impl Dequantize {
    fn onnx_call(&self, node: &mut onnx::Node, float: DType) -> Result<Call, String> {
        let Self { omit_zero_point, odd_spelling, output_dtype, mixed_scale, .. } = *self;
        require!(!output_dtype || node.opset() >= 23, "output_dtype needs opset 23");
        let (op_type, owner) = ("DequantizeLinear", format!("{}_in", node.outputs[0]));
        let (input, quantized) = (node.input(0), node.operands[0]);
        let call = Linear { op_type, input, owner, quantized, float, omit_zero_point, odd_spelling, mixed_scale }
            .call(node)?;
        Ok(if output_dtype || mixed_scale { call.set("output_dtype", onnx::type_number(float)) } else { call })
    }

    fn expression(&self, node: &torch::Node) -> Result<String, String> {
        let x = node.x();
        if node.site.dialect.framework != Framework::Aten {
            return Ok(format!("{x}.dequantize()"));
        }
        let (scale, zero) = aten_parameters(node.site.x)?;
        let via = if self.via_int32 { DType::Int32 } else { DType::Float32 };
        Ok(format!("({x}.to(torch.{via}) - {zero}) * {scale}"))
    }
}

impl Operator for Dequantize {
    fn fits(site: &Site) -> bool {
        !site.x.dtype().is_float() && site.dialect.framework != Framework::Float
    }

    fn shapes(&self, operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
        let x = operands[0];
        if operands.len() == 1 {
            require!(x.is_quantized(), "its operand has no scale");
        } else {
            let [_, scale, zero] = exactly(operands)?;
            require!(scale.rank() == 0 && scale.element == Element::FLOAT, "scale is no float scalar");
            require!(zero.rank() == 0 && zero.dtype() == x.dtype(), "its zero point does not match");
        }
        Ok(vec![x.shape.clone()])
    }

    fn element(&self, node_types: &NodeTypes, _: usize) -> Result<Element, String> {
        let element = node_types.declared.cloned().unwrap_or(Element::FLOAT);
        require!(element.dtype.is_float(), "its result is a float, not {element}");
        Ok(element)
    }

    fn reads_quantized(&self, operands: usize) -> bool {
        operands > 1
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        let [_, scale, zero] = operands else {
            // The result's type is that of the product, so a `float32` scale may be rounded to it first.
            let (float, step) = (eval.results[0].dtype(), eval.operands[0].element.step());
            let error = if self.mixed_scale { float.roundoff() + float.underflow() / step } else { 0.0 };
            return eval.map(operands, |x| x.blur(error));
        };
        eval.map(operands, |q| ((q - zero[[]]) * scale[[]]).blur(2.0 * eval.roundoff()))
    }

    fn variants(&self, operands: &[&TensorType]) -> Vec<Variant> {
        holding([(Variant::RuntimeScale, operands.len() > 1)])
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        let call = match node.operands.len() {
            1 => self.onnx_call(node, node.results[0].dtype())?,
            _ => node.call("DequantizeLinear"),
        };
        node.finish(call)
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        require!(node.operands.len() == 1, "a run-time scale is for ONNX only");
        require!(node.results[0].dtype() == DType::Float32, "PyTorch dequantizes to float32");
        Ok(match node.flow() {
            Flow::Direct => Spelling::Expression(self.expression(node)?),
            Flow::Eager | Flow::Qat => Spelling::Module("tq.DeQuantStub()".into()),
            Flow::Fx => Spelling::Module("nn.Identity()".into()),
        })
    }
}

impl Operator for Requantize {
    fn fits(site: &Site) -> bool {
        site.is_quantized_byte() && !site.is_converted()
    }

    fn has_own_qparams(&self, _: Framework) -> bool {
        true
    }

    fn element(&self, node_types: &NodeTypes, _: usize) -> Result<Element, String> {
        declared_quantized(node_types)
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        eval.map(operands, |x| x)
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        let call = Dequantize::default().onnx_call(node, DType::Float32)?;
        let real = node.intermediate("real", call);
        let call = Quantize::default().onnx_call(node, real, DType::Float32)?;
        node.finish(call)
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        Quantize::torch_on(node, &format!("({})", Dequantize::default().expression(node)?))
    }
}
