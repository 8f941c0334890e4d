//! An ONNX model through `relay.frontend.from_onnx`.

use super::{compile, function, onnx_model};
use crate::graph::{Case, CaseError, Fq2i, Options, Types};
use crate::ops::Rules;

pub fn program(case: &Case, types: &Types) -> Result<Vec<String>, CaseError> {
    Ok(vec![
        onnx_model::builder("build", case, types)?,
        onnx_model::reference(),
        function("convert(model)", ["return relay.frontend.from_onnx(model)"]),
        compile::relay(&case.options),
    ])
}

pub fn rules(options: &Options) -> Rules {
    Rules { integer_regions: options.fq2i != Fq2i::Off, ..Rules::SPECIFIED }
}
