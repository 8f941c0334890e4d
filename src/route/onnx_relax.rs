//! An ONNX model through `relax.frontend.onnx.from_onnx`.

use super::{compile, function, onnx_model};
use crate::graph::{Case, CaseError, Types};

pub fn program(case: &Case, types: &Types) -> Result<Vec<String>, CaseError> {
    Ok(vec![
        onnx_model::builder("build", case, types)?,
        onnx_model::reference(),
        function("convert(model)", ["return from_onnx(model)"]),
        compile::relax(&case.options),
    ])
}
