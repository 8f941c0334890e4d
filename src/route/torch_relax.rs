//! PyTorch into Relax: core ATen operators through `torch.export`, or quantized modules through
//! an export to ONNX.

use super::{compile, function, torch_model, torch_relay};
use crate::graph::{Case, CaseError, Options, Types};
use crate::ops::Rules;

pub fn program(case: &Case, types: &Types) -> Result<Vec<String>, CaseError> {
    let mut program = torch_model::classes(case, types)?;
    let mut build = vec!["model = Model().eval()".to_string()];
    let convert = if case.options.via_onnx {
        build.insert(0, torch_model::select_engine(case.options.engine));
        build.push("return model, export_onnx(model, INPUTS)".into());
        "return from_onnx(models[1])"
    } else {
        build.push("return model, torch.export.export(model, examples(INPUTS))".into());
        "return from_exported_program(models[1])"
    };
    program.extend([function("build()", build), function("reference(models)", ["return in_pytorch(models[0])"])]);
    program.extend(case.options.via_onnx.then(|| function("exported(models)", ["return in_onnxruntime(models[1])"])));
    program.extend([function("convert(models)", [convert]), compile::relax(&case.options)]);
    Ok(program)
}

pub fn rules(options: &Options) -> Rules {
    // The export computes each quantized kernel in floats.
    if options.via_onnx { Rules { float_sums: true, ..torch_relay::KERNELS } } else { Rules::SPECIFIED }
}
