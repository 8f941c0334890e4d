//! Every option.

use super::Ladder::{self, AnyOther, Each, Flat, Implies, Thresholds};
use super::Role::{self, Compilation, Model, TimeSaver};
use super::{Calibration, Container, Cpu, Device, Executor, Fq2i, Offer, Pass, Pipeline, Script, Toolkit};
use crate::ir::attributes::attributes;
use crate::ir::{Choices, Engine, Flow};

macro_rules! options {
    ($($(#[$doc:meta])* $key:ident($field:ident: $ty:ty = $default:expr), $role:expr, $ladder:expr, $draw:expr;)*) => {
        attributes!(Options { $($(#[$doc])* $field: $ty = $default,)* });

        /// Names an option.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Key { $($key,)* }

        impl Key {
            pub const ALL: &[Self] = &[$(Self::$key,)*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$key => stringify!($field),)* }
            }

            pub fn role(self) -> Role {
                match self { $(Self::$key => $role,)* }
            }

            pub fn ladder(self) -> Ladder {
                match self { $(Self::$key => $ladder,)* }
            }

            pub fn reset(self, options: &mut Options) {
                match self { $(Self::$key => options.$field = $default,)* }
            }

            /// Draws this option, to go with those that were drawn before it.
            pub fn draw(self, choices: &mut Choices, offer: &Offer, options: &mut Options) {
                type Draw<T> = fn(&mut Choices, &Offer, &Options) -> T;
                match self {
                    $(Self::$key => {
                        const DRAW: Draw<$ty> = $draw;
                        options.$field = DRAW(choices, offer, options);
                    })*
                }
            }
        }
    };
}

options! {
    /// Any target but this machine's own processor. It is drawn only where a GPU is to be emulated.
    Device(device: Option<Device> = None), Compilation, AnyOther("target"),
        |choices, _, _| Some(Device::draw_gpu(choices));

    /// The user's own code, which compiles in place of ours.
    Build(build: Option<Script> = None), Compilation, AnyOther("build_script"),
        |_, _, _| None;

    /// `host` is another processor on each machine, so all of them are one feature.
    Cpu(cpu: Cpu = Cpu::generic()), Compilation, AnyOther("mcpu"),
        |choices, _, _| choices.mostly(&[Cpu::generic(), Cpu::host()]);

    /// Turn LLVM's own optimizations off, which halves the time of a compile.
    FastCodegen(fast_codegen: bool = false), TimeSaver, Flat,
        |choices, _, _| !choices.rarely();

    /// The thresholds are the opsets at which quantization or many operators changed.
    Opset(opset: u8 = 13), Model, Thresholds { below: &[11, 13], from: &[14, 18, 19, 21, 23] },
        draw_opset;

    Pipeline(pipeline: Pipeline = Pipeline::Default), Compilation, Implies("target", "zero"),
        |choices, _, _| choices.mostly(&[Pipeline::Default, Pipeline::Zero, Pipeline::Target]);

    /// What is applied to a model that Relax has imported, in order, before the pipeline.
    Passes(passes: Vec<Pass> = vec![]), Compilation, Each,
        |choices, _, options| match &options.device {
            _ if options.is_on_gpu() => Pass::draw_gpu_rule(choices),
            Some(device) if !device.target.is_llvm() => vec![],
            _ => Pass::draw(choices),
        };

    /// Import the weights as arguments, not as constants.
    KeepParams(keep_params: bool = false), Compilation, Flat,
        |choices, _, options| match options.passes.is_empty() {
            // A GPU's pipeline folds a constant weight to floats, and its kernel then never dequantizes.
            _ if options.is_on_gpu() => choices.evenly(),
            true => choices.rarely(),
            false => choices.sometimes(),
        };

    /// Compile the VM's own program too, in place of interpreting it.
    Compiled(compiled: bool = false), Compilation, Flat,
        |choices, _, _| choices.rarely() && choices.sometimes();

    /// Below level 2 no constant is folded, which saves a run of LLVM for each.
    OptLevel(opt_level: u8 = 3), TimeSaver, Thresholds { below: &[1, 2, 3], from: &[] },
        |choices, _, _| choices.pick(&[3, 1, 2, 1, 3, 1, 0]);

    /// Lower QNN operators with `Legalize` and `CanonicalizeOps` before the build, as `opt_level` 0 requires.
    Canonicalize(canonicalize: bool = false), TimeSaver, Flat,
        |choices, _, options| options.opt_level == 0 || choices.rarely();

    /// Leave out that `Legalize`, which TVM does not allow. Version 1 did, and its cases keep their meaning.
    SkipLegalize(skip_legalize: bool = false), Compilation, Flat,
        |_, _, _| false;

    Executor(executor: Executor = Executor::Graph), Compilation, Flat,
        |choices, _, options| if options.opt_level > 0 && choices.rarely() { Executor::Vm } else { Executor::Graph };

    Fq2i(fq2i: Fq2i = Fq2i::Off), Compilation, Implies("strict", "on"),
        |choices, _, _| if choices.evenly() { Fq2i::Off } else if choices.rarely() { Fq2i::Strict } else { Fq2i::On };

    Flow(flow: Flow = Flow::Direct), Model, Implies("qat", "eager"),
        |choices, _, _| choices.pick(&[Flow::Direct, Flow::Direct, Flow::Direct, Flow::Eager, Flow::Qat, Flow::Fx]);

    Engine(engine: Engine = Engine::Fbgemm), Model, Flat,
        |choices, offer, options| if has_kernels(offer, options) && choices.evenly() { Engine::Qnnpack } else { Engine::Fbgemm };

    Returns(returns: Container = Container::Tuple), Model, Flat,
        |choices, offer, options| if has_kernels(offer, options) && choices.sometimes() { Container::List } else { Container::Tuple };

    /// Export quantized modules to ONNX, in place of `torch.export` on core ATen operators.
    ViaOnnx(via_onnx: bool = false), Model, Flat,
        |choices, _, _| choices.sometimes();

    Toolkit(toolkit: Toolkit = Toolkit::Aten), Model, Implies("pt2e_exported", "pt2e"),
        draw_toolkit;

    Calibration(calibration: Calibration = Calibration::GlobalScale), Model, Implies("kl_divergence", "percentile"),
        draw_calibration;

    /// Scale weights by their greatest magnitude, not by a power of two.
    MaxWeightScale(max_weight_scale: bool = false), Model, Flat,
        |choices, _, _| choices.sometimes();

    /// Leave the first convolution and all dense layers in floats, as `relay.quantize` would.
    SkipLayers(skip_layers: bool = false), Model, Flat,
        |choices, _, _| choices.rarely();

    /// Give the calibration data under a key that names no input.
    StrayName(stray_key: bool = false), Model, Flat,
        |choices, _, options| options.calibration == Calibration::Percentile && choices.sometimes();
}

fn draw_opset(choices: &mut Choices, offer: &Offer, _: &Options) -> u8 {
    let newest = offer.tvm.newest_opset();
    let any = choices.between(10, newest.into()) as u8;
    choices.pick(&[13, any, any, any, 10, 11, 12, 19, 21, newest])
}

fn draw_toolkit(choices: &mut Choices, _: &Offer, options: &Options) -> Toolkit {
    // TVM refuses PT2E's operators as they are exported, and importing torchao takes seconds.
    let unusual = choices.pick(&[Toolkit::Torchao, Toolkit::Pt2eExported, Toolkit::Torchao]);
    let toolkit = if choices.rarely() { unusual } else { Toolkit::Pt2e };
    if !options.via_onnx && choices.sometimes() { toolkit } else { Toolkit::Aten }
}

fn draw_calibration(choices: &mut Choices, _: &Offer, _: &Options) -> Calibration {
    // The search for a KL threshold takes seconds for each tensor.
    let from_data = if choices.sometimes() { Calibration::KlDivergence } else { Calibration::Percentile };
    choices.mostly(&[Calibration::GlobalScale, from_data])
}

/// Whether the model has PyTorch's quantized kernels, which `torch.export` does not take.
fn has_kernels(offer: &Offer, options: &Options) -> bool {
    options.via_onnx || !offer.keys.contains(&Key::ViaOnnx)
}
