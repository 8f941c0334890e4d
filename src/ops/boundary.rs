//! Operators that change an element's type and keep its value.

use super::attributes::settings;
use super::onnx::{self, Call};
use super::operator::{Framework, Operator, Rounding, Signature, Site, exactly, require};
use super::torch::{self, Spelling};
use super::{Evaluation, Flow, Usage, holding, python};
use crate::tensor::{DType, Element, Interval, Intervals, Shape, TensorType};

settings!(Quantize {
    /// ONNX: leave out a zero point of zero.
    omit_zero_point: bool = false,
    /// ONNX: give one scale as a vector of one, or count the axis from the back.
    odd_spelling: bool = false,
});

settings!(
    /// With two more operands, those are the scale and zero point, known only at run time.
    Dequantize {
        omit_zero_point: bool = false,
        odd_spelling: bool = false,
        /// ATen: subtract the zero point in integers, not in floats.
        via_int32: bool = false,
    }
);

settings!(Requantize {});
settings!(Cast {});

/// What `QuantizeLinear` and `DequantizeLinear` have in common.
struct Linear<'a> {
    op_type: &'static str,
    input: String,
    /// The tensor after which the scale and zero point are named.
    owner: String,
    codes: &'a TensorType,
    float: DType,
    omit_zero_point: bool,
    odd_spelling: bool,
}

impl Linear<'_> {
    fn call(self, node: &mut onnx::Node) -> Result<Call, String> {
        let quant = self.codes.quant().ok_or("its codes need a scale")?;
        let (opset, dtype) = (node.opset(), self.codes.dtype());
        require!(dtype != DType::Int64, "ONNX has no int64 codes");
        require!(quant.axis.is_none() || opset >= 13, "per-axis scales need opset 13");
        require!(dtype.is_byte() || dtype == DType::Int32 || opset >= 21, "{dtype} needs opset 21");
        require!(dtype != DType::Int32 || !quant.has_zero_point(), "int32 has no zero point");
        if self.float == DType::Float16 {
            require!(opset >= 19 && dtype.is_byte(), "float16 needs opset 19 and 8-bit codes");
            let is_half = |scale: f64| self.float.nearest(scale) == scale;
            require!(quant.grids.iter().all(|g| is_half(g.scale.get())), "a scale is no float16");
        }
        let [scale, mut zero] = node.parameters(&self.owner, self.codes, self.float, self.odd_spelling)?;
        if self.omit_zero_point {
            require!(!quant.has_zero_point(), "only a zero point of 0 can be omitted");
            zero.clear();
        }
        let call = Call::new(self.op_type, [self.input, scale, zero]);
        Ok(match quant.axis {
            Some(axis) if self.odd_spelling => call.set("axis", axis as i64 - self.codes.rank() as i64),
            Some(axis) => call.unless("axis", axis, 1),
            None => call,
        })
    }
}

/// The scale and zero point as ATen operands that broadcast along the axis.
fn aten_parameters(ty: &TensorType) -> Result<(String, String), String> {
    let quant = ty.quant().ok_or("its codes need a scale")?;
    let (scale, zero_point) = python::parameters(quant);
    let Some(axis) = quant.axis else { return Ok((scale, zero_point)) };
    let mut shape = vec![1; ty.rank() - axis];
    shape[0] = quant.grids.len();
    let tensor = |list| format!("torch.tensor({list}, dtype=torch.float32).reshape({shape:?})");
    Ok((tensor(scale), tensor(zero_point)))
}

fn declared_codes(signature: &Signature) -> Result<Element, String> {
    let declared = signature.declared.filter(|declared| declared.quant.is_some());
    declared.cloned().ok_or_else(|| "it needs a `type` with a scale".into())
}

impl Quantize {
    fn onnx_call(&self, node: &mut onnx::Node, input: String, float: DType) -> Result<Call, String> {
        let codes = node.results[0];
        require!(codes.dtype() != DType::Int32, "ONNX does not quantize to int32");
        let omits_type = self.omit_zero_point && codes.dtype() != DType::Uint8;
        require!(!omits_type || node.opset() >= 21, "without a zero point the result is uint8");
        let Self { omit_zero_point, odd_spelling } = *self;
        let (op_type, owner) = ("QuantizeLinear", node.outputs[0].clone());
        let call = Linear { op_type, input, owner, codes, float, omit_zero_point, odd_spelling }.call(node)?;
        Ok(if omits_type { call.set("output_dtype", type_number(codes.dtype())) } else { call })
    }

    fn torch_on(node: &torch::Node, x: &str) -> Result<Spelling, String> {
        let codes = node.results[0];
        if node.site.dialect.framework == Framework::Aten {
            require!(!matches!(codes.dtype(), DType::Uint16 | DType::Int32 | DType::Int64), "no ATen spelling");
            let (scale, zero) = aten_parameters(codes)?;
            let ((min, max), dtype) = (codes.dtype().range(), codes.dtype());
            return Ok(Spelling::Expression(format!(
                "torch.clamp(torch.round({x} / {scale}) + {zero}, {min}, {max}).to(torch.{dtype})"
            )));
        }
        require!(codes.element.grid().is_some(), "PyTorch quantizes activations per tensor");
        let (grid, dtype) = (node.output_grid()?, torch::quantized_dtype(codes.dtype())?);
        require!(node.flow() == Flow::Direct || codes.dtype() == DType::Uint8, "convert gives quint8");
        Ok(match node.flow() {
            Flow::Direct => Spelling::Expression(format!("torch.quantize_per_tensor({x}, {grid}, {dtype})")),
            Flow::Eager | Flow::Qat => Spelling::Module("tq.QuantStub()".into()),
            Flow::Fx => Spelling::Module("nn.Identity()".into()),
        })
    }
}

impl Operator for Quantize {
    fn fits(site: &Site) -> bool {
        site.x.dtype().is_float() && site.dialect.framework != Framework::Float
    }

    fn element(&self, signature: &Signature, _: usize) -> Result<Element, String> {
        declared_codes(signature)
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        eval.map(operands, |x| x)
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        let call = self.onnx_call(node, node.input(0), node.site.x.dtype())?;
        node.finish(call)
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        require!(node.site.is_float(), "PyTorch quantizes float32 only");
        Self::torch_on(node, node.x())
    }
}

impl Dequantize {
    fn onnx_call(&self, node: &mut onnx::Node, float: DType) -> Result<Call, String> {
        let Self { omit_zero_point, odd_spelling, .. } = *self;
        let (op_type, owner) = ("DequantizeLinear", format!("{}_in", node.outputs[0]));
        let (input, codes) = (node.input(0), node.operands[0]);
        Linear { op_type, input, owner, codes, float, omit_zero_point, odd_spelling }.call(node)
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

    fn element(&self, signature: &Signature, _: usize) -> Result<Element, String> {
        let element = signature.declared.cloned().unwrap_or(Element::FLOAT);
        require!(element.dtype.is_float(), "its result is a float, not {element}");
        Ok(element)
    }

    fn reads_codes(&self, operands: usize) -> bool {
        operands > 1
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        let [_, scale, zero] = operands else { return eval.map(operands, |x| x) };
        eval.map(operands, |code| ((code - zero[[]]) * scale[[]]).blur(2.0 * eval.roundoff()))
    }

    fn rounding(&self) -> Rounding {
        Rounding::Never
    }

    fn usages(&self, operands: &[&TensorType]) -> Vec<Usage> {
        holding([(Usage::RuntimeScale, operands.len() > 1)])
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
        site.is_codes() && !site.is_converted()
    }

    fn has_own_grid(&self, _: Framework) -> bool {
        true
    }

    fn element(&self, signature: &Signature, _: usize) -> Result<Element, String> {
        declared_codes(signature)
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

/// The number of a type in ONNX's `TensorProto.DataType`.
fn type_number(dtype: DType) -> u8 {
    match dtype {
        DType::Float32 => 1,
        DType::Uint8 => 2,
        DType::Int8 => 3,
        DType::Uint16 => 4,
        DType::Int16 => 5,
        DType::Int32 => 6,
        DType::Int64 => 7,
        DType::Bool => 9,
        DType::Float16 => 10,
    }
}

impl Operator for Cast {
    fn fits(site: &Site) -> bool {
        matches!(site.dialect.framework, Framework::Onnx | Framework::Aten)
    }

    fn element(&self, signature: &Signature, _: usize) -> Result<Element, String> {
        let declared = signature.declared.filter(|declared| declared.quant.is_none());
        declared.cloned().ok_or_else(|| "it needs a `type` without a scale".into())
    }

    fn reads_codes(&self, _: usize) -> bool {
        true
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        let to = eval.results[0].dtype();
        let cast = |x: Interval| match (eval.operands[0].dtype().is_float(), to.is_float()) {
            _ if to == DType::Bool => Interval::new((x.excess(0.0) > 0.0).into(), (x != Interval::ZERO).into()),
            (_, true) => x.blur(to.roundoff()),
            (true, false) => x.rising(f64::trunc),
            // ONNX and PyTorch both drop an integer's high bits.
            (false, false) => x.wrap(to.range()),
        };
        eval.map(operands, cast)
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        node.finish(node.call("Cast").set("to", type_number(node.results[0].dtype())))
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        Ok(Spelling::Expression(format!("{}.to(torch.{})", node.x(), node.results[0].dtype())))
    }
}
