//! A change of type that knows no scale.

use super::prelude::*;

attributes!(Cast {
    /// ONNX: what is too large for an 8-bit float becomes NaN or infinite, not the greatest value.
    unsaturated: bool = false,
});

impl Operator for Cast {
    fn fits(site: &Site) -> bool {
        matches!(site.dialect.framework, Framework::Onnx | Framework::Aten)
    }

    fn element(&self, node_types: &NodeTypes, _: usize) -> Result<Element, String> {
        let declared = node_types.declared.filter(|declared| declared.quant.is_none());
        let declared = declared.ok_or("it needs a `type` without a scale")?;
        let (from, to) = (node_types.operands[0].dtype(), declared.dtype);
        // ONNX Runtime rounds here, and ONNX's own reference does not.
        let is_agreed = !(from.is_float() || from.is_float8()) || !to.is_narrow() || to.is_float8();
        require!(is_agreed, "a cast from {from} to {to} has no agreed answer");
        Ok(declared.clone())
    }

    fn reads_quantized(&self, _: usize) -> bool {
        true
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        let (from, to) = (eval.operands[0].dtype(), eval.results[0].dtype());
        eval.map(operands, |x| match to {
            DType::Bool => Interval::new((x.excess(0.0) > 0.0).into(), (x != Interval::ZERO).into()),
            _ if to.is_float() => x.blur(to.roundoff()),
            _ if to.is_float8() && self.unsaturated && x.magnitude() > to.range().1 => Interval::ANY,
            _ if to.is_float8() => x.rising(|x| to.nearest(x)),
            _ if from.is_float() || from.is_float8() => x.rising(f64::trunc),
            // ONNX and PyTorch both drop an integer's high bits.
            _ => x.wrap(to.range()),
        })
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        let to = node.results[0].dtype();
        node.check_types(&[node.site.x.dtype(), to])?;
        require!(!self.unsaturated || to.is_float8(), "only an 8-bit float can be left unsaturated");
        node.finish(node.call("Cast").set("to", onnx::type_number(to)).unless(
            "saturate",
            u8::from(!self.unsaturated),
            1,
        ))
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        let to = node.results[0].dtype();
        require!(!to.is_narrow() && !node.site.x.dtype().is_narrow(), "narrow types are for ONNX only");
        require!(!self.unsaturated, "PyTorch has no saturate");
        Ok(Spelling::Expression(format!("{}.to(torch.{to})", node.x())))
    }
}
