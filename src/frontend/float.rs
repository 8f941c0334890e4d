//! One float graph, written in ONNX and in PyTorch, for TVM itself to quantize.

use super::{About, Draft, Frontend, Onnx, onnx, torch};
use crate::error::CaseError;
use crate::ir::Framework;
use crate::ir::python::function;
use crate::target::{Options, Tvm};

pub struct Float;

impl Frontend for Float {
    fn about(&self) -> About {
        About { reference: Onnx.about().reference, options: &[], lacks: &[], format: None }
    }

    fn framework(&self, _: &Options) -> Framework {
        Framework::Float
    }

    fn preload(&self, _: Tvm) -> &'static [&'static str] {
        &["tvm.relay", "onnx", "onnxruntime", "torch"]
    }

    fn spell(&self, draft: &Draft) -> Result<Vec<String>, CaseError> {
        let both = "return build_onnx(), torch.jit.trace(Model().eval(), examples(INPUTS), check_trace=False)";
        let mut functions = torch::write::classes(draft)?;
        functions.extend([
            onnx::write::builder("build_onnx", draft)?,
            function("build()", [both]),
            function("reference(models)", ["return in_onnxruntime(models[0])"]),
        ]);
        Ok(functions)
    }

    fn convert(&self, _: Tvm, _: &Options) -> String {
        let both = format!("return relay.frontend.from_onnx(models[0]), {}", torch::script::IMPORT);
        function("convert(models)", ["model = models[1]".into(), both])
    }

    /// The ONNX model alone.
    fn screening(&self, tvm: Tvm, draft: &Draft) -> Result<Vec<String>, CaseError> {
        Ok(vec![onnx::write::builder("build", draft)?, Onnx.convert(tvm, draft.options)])
    }

    fn exports(&self, _: &Options) -> &'static [&'static str] {
        &["onnx", "pt"]
    }
}
