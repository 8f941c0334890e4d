//! ONNX, into Relax or Relay, with ONNX Runtime as the reference.

mod images;
mod numbers;
mod operands;
mod read;
#[cfg(test)]
mod tests;
pub(super) mod write;

use crate::error::CaseError;
use crate::frontend::{About, Draft, Format, Frontend, Lowered, Reading, modules, spell_file};
use crate::ir::python::function;
use crate::ir::{Framework, Graph, Rules};
use crate::target::{Fq2i, Key, Options, Tvm};

pub struct Onnx;

static FORMAT: Format = Format {
    extensions: &["onnx"],
    about: "an ONNX model",
    readers: modules!(
        "prelude" / "onnx_models",
        "model" / "qf_onnx_nodes",
        "model" / "qf_onnx_branches",
        "model" / "qf_onnx_advice",
        "model" / "qf_onnx"
    ),
};

impl Frontend for Onnx {
    fn about(&self) -> About {
        About { reference: "ONNX Runtime", options: &[Key::Opset], lacks: &[], format: Some(&FORMAT) }
    }

    fn framework(&self, _: &Options) -> Framework {
        Framework::Onnx
    }

    fn importer(&self, tvm: Tvm) -> &'static [&'static str] {
        match tvm {
            Tvm::Relax => &["relax/frontend/onnx/"],
            Tvm::Relay => &["relay/frontend/onnx.py"],
        }
    }

    fn preload(&self, tvm: Tvm) -> &'static [&'static str] {
        match tvm {
            Tvm::Relax => &["tvm.relax.frontend.onnx", "onnxruntime"],
            Tvm::Relay => &["tvm.relay", "onnx", "onnxruntime"],
        }
    }

    fn spell(&self, draft: &Draft) -> Result<Vec<String>, CaseError> {
        if let Some(file) = draft.graph.file() {
            return spell_file(draft.graph, file, "onnx_file", "in_onnx");
        }
        Ok(vec![write::builder("build", draft)?, function("reference(model)", ["return in_onnxruntime(model)"])])
    }

    fn convert(&self, tvm: Tvm, options: &Options) -> String {
        let importer = match tvm {
            Tvm::Relax => "from_onnx",
            Tvm::Relay => "relay.frontend.from_onnx",
        };
        let keeping = if options.keeps_params() { ", keep_params_in_input=True" } else { "" };
        function("convert(model)", [format!("return {importer}(model{keeping})")])
    }

    fn alternatives(&self, _: &Graph, options: &Options) -> Vec<Rules> {
        vec![Rules { integer_regions: options.fq2i != Fq2i::Off, ..Rules::SPECIFIED }]
    }

    fn exports(&self, _: &Options) -> &'static [&'static str] {
        &["onnx"]
    }

    fn read<'a>(&self, node: &Reading<'a>) -> Option<Lowered<'a>> {
        read::lower(node)
    }
}
