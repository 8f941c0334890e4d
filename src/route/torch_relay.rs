//! A traced, quantized PyTorch model through `relay.frontend.from_pytorch`.

use super::{compile, function, torch_model};
use crate::graph::{Case, CaseError, Types};
use crate::ops::{Engine, Flow, Op, Rules};

/// The statement that imports the traced module named `model`.
pub const IMPORT: &str =
    "relay.frontend.from_pytorch(model, [(name, (shape, dtype)) for name, dtype, shape in INPUTS])";

pub fn program(case: &Case, types: &Types) -> Result<Vec<String>, CaseError> {
    let model = match case.options.flow {
        Flow::Direct => "Model().eval()",
        Flow::Eager => "convert_eager(Model(), qat=False)",
        Flow::Qat => "convert_eager(Model(), qat=True)",
        Flow::Fx => "convert_fx(Model(), INPUTS)",
    };
    let trace = format!("return torch.jit.trace({model}, examples(INPUTS), check_trace=False)");
    let mut program = torch_model::classes(case, types)?;
    program.extend([
        function("build()", [torch_model::select_engine(case.options.engine), trace]),
        torch_model::reference(),
        function("convert(model)", [format!("return {IMPORT}")]),
        compile::relay(&case.options),
    ]);
    Ok(program)
}

/// PyTorch does not say how its quantized kernels round a tie.
pub const KERNELS: Rules = Rules { ties_to_even: false, torch_kernels: true, dynamic_range: 127.0, ..Rules::SPECIFIED };

/// A dynamic linear layer asks for 7-bit inputs. fbgemm and Relay obey, and qnnpack uses all 8.
pub fn alternatives(case: &Case) -> Vec<Rules> {
    let is_dynamic = case.graph.nodes.iter().any(|node| matches!(node.op, Op::DynamicLinear(_)));
    let full_range =
        (is_dynamic && case.options.engine == Engine::Qnnpack).then_some(Rules { dynamic_range: 255.0, ..KERNELS });
    [KERNELS].into_iter().chain(full_range).collect()
}
