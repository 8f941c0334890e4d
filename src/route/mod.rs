//! Routes: how a case becomes a Python program, and which implementation choices are legal there.
//!
//! A program defines `build()`, which makes the model; `reference(model)` and
//! `compile_model(convert(model))`, which each give a function from input arrays to output arrays;
//! and, where the model is exported before TVM sees it, `exported(model)` to run that export.
//! Only numbers and enum values reach a program, never text from a file.

mod autoquant_relay;
pub mod compile;
mod onnx_model;
mod onnx_relax;
mod onnx_relay;
mod prelude;
#[cfg(test)]
mod tests;
mod torch_model;
mod torch_relax;
mod torch_relay;

use itertools::Itertools;

pub use prelude::with_prelude;

use crate::graph::{Case, CaseError, Route, Types, ValueId};
use crate::ops::{Framework, Rules, python};
use crate::tensor::{DType, TensorType};

fn program(case: &Case, types: &Types) -> Result<Vec<String>, CaseError> {
    match case.route {
        Route::OnnxRelax => onnx_relax::program(case, types),
        Route::OnnxRelay => onnx_relay::program(case, types),
        Route::TorchRelax => torch_relax::program(case, types),
        Route::TorchRelay => torch_relay::program(case, types),
        Route::AutoquantRelay => autoquant_relay::program(case, types),
    }
}

fn with_inputs(case: &Case, types: &Types, functions: &[String]) -> String {
    let inputs = case.graph.inputs.iter().map(|input| spec(&input.id.to_string(), &types[input.id])).join(", ");
    format!("INPUTS = [{inputs}]\n\n\n{}\n", functions.join("\n\n\n"))
}

/// The functions of the case's program, without the imports and helpers that they name.
pub fn functions(case: &Case, types: &Types) -> Result<String, CaseError> {
    Ok(with_inputs(case, types, &program(case, types)?))
}

/// As `functions`, for a run that stops short of generating code. It converts the model, and
/// calls `screen(converted)` if the route has passes that are cheap to run.
pub fn screening(case: &Case, types: &Types) -> Result<String, CaseError> {
    let functions = match case.route {
        Route::OnnxRelax | Route::TorchRelax => program(case, types)?,
        Route::OnnxRelay | Route::TorchRelay => {
            [program(case, types)?, vec![compile::relay_screen(&case.options)]].concat()
        }
        Route::AutoquantRelay => autoquant_relay::screening(case, types)?,
    };
    Ok(with_inputs(case, types, &functions))
}

/// `functions` with the imports and helpers that they name.
pub fn standalone(functions: &str) -> String {
    let (imports, helpers) = with_prelude(functions);
    [&imports, &helpers, functions].join("\n\n\n")
}

/// One sample, as a Python list of arrays.
pub fn arguments(case: &Case, types: &Types, sample: usize) -> String {
    let arrays =
        case.graph.inputs.iter().map(|input| python::array(&case.samples[sample][&input.id], &types[input.id]));
    format!("[{}]", arrays.format(", "))
}

/// The whole program, with the first sample as `SAMPLE`.
pub fn with_sample(case: &Case, types: &Types) -> Result<String, CaseError> {
    Ok(standalone(&format!("{}\n\nSAMPLE = {}\n", functions(case, types)?, arguments(case, types, 0))))
}

/// Validates a case, down to whether its route can spell each node.
pub fn check(case: &Case) -> Result<Types, CaseError> {
    let types = case.types()?;
    functions(case, &types)?;
    Ok(types)
}

/// The sets of choices under which a result is legal. It must be legal under one of them whole.
pub fn alternatives(case: &Case) -> Vec<Rules> {
    match case.route {
        Route::OnnxRelax | Route::AutoquantRelay => vec![Rules::SPECIFIED],
        Route::OnnxRelay => vec![onnx_relay::rules(&case.options)],
        Route::TorchRelax => vec![torch_relax::rules(&case.options)],
        Route::TorchRelay => torch_relay::alternatives(case),
    }
}

/// The type in which the program returns a tensor. PyTorch's quantized tensors are dequantized.
pub fn returned_dtype(case: &Case, ty: &TensorType) -> DType {
    if case.dialect().framework == Framework::Torch && ty.is_quantized() { DType::Float32 } else { ty.dtype() }
}

/// The case with its intermediate tensors as further outputs.
pub fn expose(case: &Case, types: &Types) -> Case {
    // An exposed float would be computed apart from the integer path, and look innocent.
    let only_codes = alternatives(case)[0].integer_regions;
    let activations = case.graph.activations();
    let is_exposable =
        |value: &ValueId| activations.contains(value) && !(only_codes && types[*value].dtype().is_float());
    let mut exposed = case.clone();
    if case.route != Route::AutoquantRelay {
        let more = case.graph.results().filter(is_exposable).filter(|value| !case.graph.outputs.contains(value));
        exposed.graph.outputs.extend(more);
    }
    exposed
}

/// The Python modules that a worker imports before it serves this route.
pub fn preload(route: Route) -> &'static [&'static str] {
    match route {
        Route::OnnxRelax => &["tvm.relax.frontend.onnx", "onnxruntime"],
        Route::TorchRelax => &[
            "tvm.relax.frontend.onnx",
            "onnxruntime",
            "tvm.relax.frontend.torch",
            "torch._dynamo",
            "torch.export._trace",
            "torch.onnx",
        ],
        Route::OnnxRelay => &["tvm.relay", "onnx", "onnxruntime"],
        Route::TorchRelay => &["tvm.relay", "torch", "torch.ao.quantization.quantize_fx"],
        Route::AutoquantRelay => &["tvm.relay", "onnx", "onnxruntime", "torch"],
    }
}

/// A tensor's name, type and shape, as a Python tuple.
fn spec(name: &str, ty: &TensorType) -> String {
    format!("({name:?}, \"{}\", {:?})", ty.dtype(), ty.shape)
}

/// A Python statement with its indented body.
fn block(head: &str, body: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let indent = |line: &str| if line.is_empty() { String::new() } else { format!("    {line}") };
    let body = body.into_iter().map(|part| part.as_ref().lines().map(indent).join("\n"));
    [head.to_string()].into_iter().chain(body).join("\n")
}

fn function(signature: &str, body: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    block(&format!("def {signature}:"), body)
}
