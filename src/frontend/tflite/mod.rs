//! TFLite, into Relax, with LiteRT's reference kernels as the reference.

mod read;
#[cfg(test)]
mod tests;
mod write;

use crate::error::CaseError;
use crate::frontend::{About, Draft, Format, Frontend, Lowered, Reading, modules, spell_file};
use crate::ir::python::function;
use crate::ir::{Framework, Graph, Rules};
use crate::target::{Key, Options, Tvm};

pub struct Tflite;

static FORMAT: Format = Format {
    extensions: &["tflite"],
    about: "a TFLite model",
    readers: modules!("prelude" / "tflite_models", "model" / "qf_tflite_bytes", "model" / "qf_tflite"),
};

/// TFLite does not say which way a tie goes, and TVM computes most quantized operators in floats.
const RULES: Rules = Rules { ties_to_even: false, float_sums: true, ..Rules::SPECIFIED };

impl Frontend for Tflite {
    fn about(&self) -> About {
        About { reference: "LiteRT", options: &[], lacks: &[Key::KeepParams], format: Some(&FORMAT) }
    }

    fn framework(&self, _: &Options) -> Framework {
        Framework::Tflite
    }

    fn importer(&self, _: Tvm) -> &'static [&'static str] {
        &["relax/frontend/tflite/"]
    }

    fn preload(&self, _: Tvm) -> &'static [&'static str] {
        &["tvm.relax.frontend.tflite", "tflite", "ai_edge_litert.interpreter", "ai_edge_litert.schema_py_generated"]
    }

    fn spell(&self, draft: &Draft) -> Result<Vec<String>, CaseError> {
        if let Some(file) = draft.graph.file() {
            return spell_file(draft.graph, file, "bytes", "in_litert");
        }
        Ok(vec![write::builder(draft)?, function("reference(model)", ["return in_litert(model)"])])
    }

    fn convert(&self, _: Tvm, options: &Options) -> String {
        let imported = "import_tflite(model, INPUTS)";
        let body = match options.keeps_params() {
            false => format!("return {imported}"),
            // The importer lists the weights as parameters, though `main` holds them as constants.
            true => format!("mod = {imported}\nmod[\"main\"] = mod[\"main\"].without_attr(\"params\")\nreturn mod"),
        };
        function("convert(model)", [body])
    }

    fn alternatives(&self, _: &Graph, _: &Options) -> Vec<Rules> {
        vec![RULES]
    }

    fn reference_alternatives(&self, _: &Graph, _: &Options) -> Vec<Rules> {
        vec![Rules { litert_kernels: true, ..RULES }]
    }

    fn exports(&self, _: &Options) -> &'static [&'static str] {
        &["tflite"]
    }

    fn read<'a>(&self, node: &Reading<'a>) -> Option<Lowered<'a>> {
        read::lower(node)
    }
}
