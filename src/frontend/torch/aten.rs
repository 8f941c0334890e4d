//! PyTorch into Relax: ATen operators through `torch.export`, or quantized modules through an
//! export to ONNX.

use itertools::Itertools;

use super::{KERNELS, read, write};
use crate::error::CaseError;
use crate::frontend::{About, Draft, Format, Frontend, Lowered, Reading, modules, spell_file};
use crate::ir::python::function;
use crate::ir::{Framework, Graph, Rules};
use crate::target::{Key, Options, Toolkit, Tvm};

pub struct Aten;

static FORMAT: Format = Format {
    extensions: &["pt2"],
    about: "an exported program",
    readers: modules!(
        "prelude" / "torch_files",
        "model" / "qf_trace",
        "model" / "qf_torch",
        "model" / "qf_flat",
        "model" / "qf_exported"
    ),
};

/// The expression that exports `model`.
fn export(graph: &Graph) -> String {
    if !graph.is_symbolic() {
        return "torch.export.export(model, examples(INPUTS))".into();
    }
    let sizes = graph.symbolic_axes().map(|(symbolic, _)| format!("{:?}: {}", symbolic.name, symbolic.traced)).unique();
    format!("export_open(model, INPUTS, {{{}}})", sizes.format(", "))
}

impl Frontend for Aten {
    fn about(&self) -> About {
        About {
            reference: "PyTorch",
            options: &[Key::ViaOnnx, Key::Engine, Key::Returns, Key::Toolkit],
            lacks: &[],
            format: Some(&FORMAT),
        }
    }

    fn framework(&self, options: &Options) -> Framework {
        if options.via_onnx { Framework::Torch } else { Framework::Aten }
    }

    fn importer(&self, _: Tvm) -> &'static [&'static str] {
        &["relax/frontend/torch/"]
    }

    fn preload(&self, _: Tvm) -> &'static [&'static str] {
        &[
            "tvm.relax.frontend.onnx",
            "onnxruntime",
            "tvm.relax.frontend.torch",
            "torch._dynamo",
            "torch.export._trace",
            "torch.onnx",
        ]
    }

    fn spell(&self, draft: &Draft) -> Result<Vec<String>, CaseError> {
        if let Some(file) = draft.graph.file() {
            return spell_file(draft.graph, file, "exported_file", "in_exported");
        }
        let options = draft.options;
        let mut build = vec!["model = Model().eval()".to_string()];
        if options.via_onnx {
            build.insert(0, write::select_engine(options.engine));
            build.push("return model, export_onnx(model, INPUTS)".into());
        } else if options.toolkit == Toolkit::Pt2e {
            build.push(format!("return model, decomposed({})", export(draft.graph)));
        } else {
            build.push(format!("return model, {}", export(draft.graph)));
        }
        let mut functions = write::classes(draft)?;
        let reference = format!("return in_pytorch({})", write::own_state(draft.graph, "models[0]"));
        functions.extend([function("build()", build), function("reference(models)", [reference])]);
        functions.extend(options.via_onnx.then(|| function("exported(models)", ["return in_onnxruntime(models[1])"])));
        // The export may hold only for some sizes, and then says so when it is run at another.
        let guarded = ["return in_pytorch(models[1].module())"];
        functions
            .extend((draft.graph.is_symbolic() && !options.via_onnx).then(|| function("exported(models)", guarded)));
        Ok(functions)
    }

    fn convert(&self, _: Tvm, options: &Options) -> String {
        let (importer, keyword) = if options.via_onnx {
            ("from_onnx", "keep_params_in_input")
        } else {
            ("from_exported_program", "keep_params_as_input")
        };
        let keeping = if options.keeps_params() { format!(", {keyword}=True") } else { String::new() };
        function("convert(models)", [format!("return {importer}(models[1]{keeping})")])
    }

    fn in_worker(&self, Draft { graph, options, .. }: &Draft) -> Option<String> {
        if options.via_onnx {
            return Some(write::select_engine_again(options.engine));
        }
        // A user's own nodes may be anything, and only a trace leaves sizes symbolic.
        let is_plain = !graph.has_opaque() && !graph.is_symbolic();
        is_plain.then(|| "from qf_record import recording\nbuild = recording(build)".into())
    }

    fn alternatives(&self, _: &Graph, options: &Options) -> Vec<Rules> {
        // The export to ONNX computes each quantized kernel in floats.
        vec![if options.via_onnx { Rules { float_sums: true, ..KERNELS } } else { Rules::SPECIFIED }]
    }

    fn exports(&self, options: &Options) -> &'static [&'static str] {
        if options.via_onnx { &["onnx", "pt"] } else { &["pt2", "pt"] }
    }

    fn read<'a>(&self, node: &Reading<'a>) -> Option<Lowered<'a>> {
        read::lower(node)
    }
}
