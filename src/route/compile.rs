//! The `compile_model` function of a program, for each generation of TVM.

use super::{block, function};
use crate::graph::{Executor, Fq2i, Options, Pipeline};

pub fn target(options: &Options) -> String {
    let cpu = match options.cpu.name() {
        "generic" => String::new(),
        "host" => ", \"mcpu\": tvm.target.codegen.llvm_get_system_cpu()".into(),
        name => format!(", \"mcpu\": \"{name}\""),
    };
    match cpu + if options.fast_codegen { ", \"opt-level\": 0" } else { "" } {
        plain if plain.is_empty() => "target = tvm.target.Target(\"llvm\")".into(),
        settings => format!("target = tvm.target.Target({{\"kind\": \"llvm\"{settings}}})"),
    }
}

pub fn relax(options: &Options) -> String {
    let mut body = vec![target(options), "mod = relax.transform.DecomposeOpsForInference()(mod)".into()];
    if options.pipeline == Pipeline::Zero {
        body.push(block("with target:", ["mod = relax.get_pipeline(\"zero\")(mod)"]));
    }
    let pipeline =
        if options.pipeline == Pipeline::Target { ", relax_pipeline=relax.get_default_pipeline(target)" } else { "" };
    let compiled = format!("tvm.compile(mod, target{pipeline})");
    let loaded = if options.fast_codegen { format!("linked({compiled})") } else { compiled };
    body.push(format!("return relax_runner({loaded})"));
    function("compile_model(mod)", body)
}

/// The statement that builds `mod` with `params` and returns its runner.
pub fn relay_build(options: &Options) -> String {
    let runner = if options.executor == Executor::Vm { "vm_runner" } else { "graph_runner" };
    let context = format!("with tvm.transform.PassContext(opt_level={}):", options.opt_level);
    block(&context, [format!("return {runner}(mod, params, target, [name for name, _, _ in INPUTS])")])
}

/// The statements that run the optional passes on `mod`.
fn relay_passes(options: &Options) -> Vec<String> {
    let fq2i = match options.fq2i {
        Fq2i::Off => None,
        Fq2i::On => Some("relay.transform.FakeQuantizationToInteger()"),
        Fq2i::Strict => Some("relay.transform.FakeQuantizationToInteger(hard_fail=True)"),
    };
    let passes = fq2i.into_iter().chain(options.canonicalize.then_some("relay.qnn.transform.CanonicalizeOps()"));
    passes.map(|pass| format!("mod = {pass}(relay.transform.InferType()(mod))")).collect()
}

pub fn relay(options: &Options) -> String {
    let start = vec!["mod, params = converted".into(), target(options)];
    function("compile_model(converted)", [start, relay_passes(options), vec![relay_build(options)]].concat())
}

/// The `screen` function: all that `relay` does before it builds.
pub fn relay_screen(options: &Options) -> String {
    function("screen(converted)", [vec!["mod, params = converted".into()], relay_passes(options)].concat())
}
