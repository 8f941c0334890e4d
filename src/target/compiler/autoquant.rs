//! `relay.quantize.quantize`, on one float model from two frontends.
//!
//! The compiled function returns, for each frontend, the outputs, the outputs of TVM's float
//! simulation of the same quantization, and the largest step that TVM chose. Then come the largest
//! errors of the first frontend's single steps, by kind. Last comes 1 if the calibration data had an
//! effect, and else 0.

use super::{Compiler, relay};
use crate::ir::python::{self, block, function};
use crate::ir::{Graph, Op};
use crate::target::{Calibration, Key, Options, Tvm, device};

pub struct Autoquant;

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

/// The expression that says whether the calibration data has an effect, where it must have one.
fn calibration_counts(graph: &Graph, options: &Options) -> String {
    // Larger data must give larger scales only if an input itself is quantized.
    let starts_with_weights =
        graph.nodes.first().is_some_and(|node| matches!(node.op, Op::Conv1d(_) | Op::Conv2d(_) | Op::Linear(_)));
    let is_calibrated = options.calibration != Calibration::GlobalScale && starts_with_weights && !options.skip_layers;
    if options.stray_key || is_calibrated {
        format!("calibration_counts(mods[0], config, INPUTS, stray={})", python::boolean(options.stray_key))
    } else {
        "True".into()
    }
}

impl Compiler for Autoquant {
    fn tvm(&self) -> Tvm {
        Tvm::Relay
    }

    fn options(&self) -> &'static [Key] {
        &[Key::OptLevel, Key::Executor, Key::Calibration, Key::StrayName, Key::MaxWeightScale, Key::SkipLayers]
    }

    fn compile(&self, graph: &Graph, options: &Options) -> String {
        let under_target = [
            format!("counts = np.array({}, \"float32\")", calibration_counts(graph, options)),
            "run = quantized_runner(mods, config, INPUTS, build_quantized)".into(),
        ];
        let body = [
            device::target(options),
            config(options),
            function("build_quantized(mod, params=None)", [relay::build(options)]),
            "mods = [relay.quantize.prerequisite_optimize(mod, params) for mod, params in converted]".into(),
            block(device::own_scope(options), under_target),
            "return lambda *inputs: [*run(*inputs), counts]".into(),
        ];
        super::with_script(options, function("compile_model(converted)", body))
    }

    /// Quantizes with no calibration, which would need a build.
    fn screen(&self, options: &Options) -> Option<String> {
        let body = [
            device::target(options),
            config(&Options { calibration: Calibration::GlobalScale, ..options.clone() }),
            "mod = relay.quantize.prerequisite_optimize(*converted)".into(),
            block("with target:", ["relay.transform.InferType()(auto_quantize(mod, config, [], False))"]),
        ];
        Some(function("screen(converted)", body))
    }

    fn quantizes(&self) -> bool {
        true
    }
}
