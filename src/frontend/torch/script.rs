//! A traced, quantized PyTorch model, through `relay.frontend.from_pytorch`.

use super::{KERNELS, read, write};
use crate::error::CaseError;
use crate::frontend::{About, Draft, Format, Frontend, Lowered, Reading, modules, spell_file};
use crate::ir::python::function;
use crate::ir::{Engine, Flow, Framework, Graph, Op, Rules};
use crate::target::{Key, Options, Tvm};

pub struct Script;

static FORMAT: Format = Format {
    extensions: &["pt", "pth"],
    about: "TorchScript",
    readers: modules!("prelude" / "torch_files", "model" / "qf_trace", "model" / "qf_torch", "model" / "qf_script"),
};

/// The expression that imports the traced module named `model`.
pub const IMPORT: &str =
    "relay.frontend.from_pytorch(model, [(name, (shape, dtype)) for name, dtype, shape in INPUTS])";

impl Frontend for Script {
    fn about(&self) -> About {
        About {
            reference: "PyTorch",
            options: &[Key::Engine, Key::Flow, Key::Returns],
            lacks: &[],
            format: Some(&FORMAT),
        }
    }

    fn framework(&self, _: &Options) -> Framework {
        Framework::Torch
    }

    fn importer(&self, _: Tvm) -> &'static [&'static str] {
        &["relay/frontend/pytorch", "relay/frontend/qnn_torch.py"]
    }

    fn preload(&self, _: Tvm) -> &'static [&'static str] {
        &["tvm.relay", "torch", "torch.ao.quantization.quantize_fx"]
    }

    fn spell(&self, draft: &Draft) -> Result<Vec<String>, CaseError> {
        if let Some(file) = draft.graph.file() {
            return spell_file(draft.graph, file, "script_file", "in_script");
        }
        let model = match draft.options.flow {
            Flow::Direct => "Model().eval()",
            Flow::Eager => "convert_eager(Model(), qat=False)",
            Flow::Qat => "convert_eager(Model(), qat=True)",
            Flow::Fx => "convert_fx(Model(), INPUTS)",
        };
        let trace = format!("return torch.jit.trace({model}, examples(INPUTS), check_trace=False)");
        let mut functions = write::classes(draft)?;
        functions.push(function("build()", [write::select_engine(draft.options.engine), trace]));
        functions.push(function(
            "reference(model)",
            [format!("return in_pytorch({})", write::own_state(draft.graph, "model"))],
        ));
        Ok(functions)
    }

    fn convert(&self, _: Tvm, _: &Options) -> String {
        function("convert(model)", [format!("return {IMPORT}")])
    }

    /// A dynamic linear layer asks for 7-bit inputs. fbgemm and Relay obey, and qnnpack uses all 8.
    fn in_worker(&self, draft: &Draft) -> Option<String> {
        Some(write::select_engine_again(draft.options.engine))
    }

    fn alternatives(&self, graph: &Graph, options: &Options) -> Vec<Rules> {
        let is_dynamic = graph.nodes.iter().any(|node| matches!(node.op, Op::DynamicLinear(_)));
        let full_range =
            (is_dynamic && options.engine == Engine::Qnnpack).then_some(Rules { dynamic_range: 255.0, ..KERNELS });
        [KERNELS].into_iter().chain(full_range).collect()
    }

    fn exports(&self, _: &Options) -> &'static [&'static str] {
        &["pt"]
    }

    fn read<'a>(&self, node: &Reading<'a>) -> Option<Lowered<'a>> {
        read::lower(node)
    }
}
