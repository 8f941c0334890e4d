//! A float model, imported from ONNX and from PyTorch, through `relay.quantize.quantize`.
//!
//! The compiled function returns, for each frontend, the outputs, the outputs of TVM's float
//! simulation of the same quantization, and the largest step that TVM chose. Last comes 1 if the
//! calibration data had an effect, and else 0.

use super::{block, compile, function, onnx_model, torch_model, torch_relay};
use crate::graph::{Calibration, Case, CaseError, Options, Types};
use crate::ops::{Op, python};

fn config(options: &Options) -> String {
    let mode = match options.calibration {
        Calibration::GlobalScale => "global_scale",
        Calibration::KlDivergence => "kl_divergence",
        Calibration::Percentile => "percentile",
    };
    let weights = if options.max_weight_scale { "max" } else { "power2" };
    let layers = if options.skip_layers { "" } else { ", \"skip_conv_layers\": [], \"skip_dense_layer\": False" };
    format!("config = {{\"calibrate_mode\": \"{mode}\", \"weight_scale\": \"{weights}\"{layers}}}")
}

pub fn program(case: &Case, types: &Types) -> Result<Vec<String>, CaseError> {
    let options = &case.options;
    // Larger data must give larger scales only if an input itself is quantized.
    let starts_with_weights =
        case.graph.nodes.first().is_some_and(|node| matches!(node.op, Op::Conv1d(_) | Op::Conv2d(_) | Op::Linear(_)));
    let is_calibrated = options.calibration != Calibration::GlobalScale && starts_with_weights && !options.skip_layers;
    let counts = if options.stray_key || is_calibrated {
        format!("calibration_counts(mods[0], config, INPUTS, stray={})", python::boolean(options.stray_key))
    } else {
        "True".into()
    };
    let mut program = torch_model::classes(case, types)?;
    program.extend([
        onnx_model::builder("build_onnx", case, types)?,
        function(
            "build()",
            ["return build_onnx(), torch.jit.trace(Model().eval(), examples(INPUTS), check_trace=False)"],
        ),
        function("reference(models)", ["return in_onnxruntime(models[0])"]),
        function(
            "convert(models)",
            [
                "model = models[1]".into(),
                format!("return relay.frontend.from_onnx(models[0]), {}", torch_relay::IMPORT),
            ],
        ),
        function(
            "compile_model(converted)",
            [
                compile::target(options),
                config(options),
                function("build_quantized(mod, params=None)", [compile::relay_build(options)]),
                "mods = [relay.quantize.prerequisite_optimize(mod, params) for mod, params in converted]".into(),
                block(
                    "with target:",
                    [
                        format!("counts = np.array({counts}, \"float32\")"),
                        "run = quantized_runner(mods, config, INPUTS, build_quantized)".into(),
                    ],
                ),
                "return lambda *inputs: [*run(*inputs), counts]".into(),
            ],
        ),
    ]);
    Ok(program)
}

/// Quantizes the ONNX model alone, with no calibration, which would need a build.
pub fn screening(case: &Case, types: &Types) -> Result<Vec<String>, CaseError> {
    let screen = [
        compile::target(&case.options),
        config(&Options { calibration: Calibration::GlobalScale, ..case.options.clone() }),
        "mod = relay.quantize.prerequisite_optimize(*converted)".into(),
        block("with target:", ["relay.transform.InferType()(auto_quantize(mod, config, [], False))"]),
    ];
    Ok(vec![
        onnx_model::builder("build", case, types)?,
        function("convert(model)", ["return relay.frontend.from_onnx(model)"]),
        function("screen(converted)", screen),
    ])
}
