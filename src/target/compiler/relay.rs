//! TVM up to 0.19, and its forks.

use super::Compiler;
use crate::ir::Graph;
use crate::ir::python::{block, function};
use crate::target::{Fq2i, Key, Options, Tvm, device};

pub struct Relay;

/// The statement that builds `mod` with `params` and returns its runner.
pub(super) fn build(options: &Options) -> String {
    if options.build.is_some() {
        return format!("return {}", device::library_runner(options, "scripted(BUILD_SCRIPT, mod, params, target)"));
    }
    let context = format!("with tvm.transform.PassContext(opt_level={}):", options.opt_level);
    block(&context, [format!("return {}", device::relay_runner(options))])
}

/// The statements that run the optional passes on `mod`.
fn passes(options: &Options) -> Vec<String> {
    let fq2i = match options.fq2i {
        Fq2i::Off => None,
        Fq2i::On => Some("relay.transform.FakeQuantizationToInteger()"),
        Fq2i::Strict => Some("relay.transform.FakeQuantizationToInteger(hard_fail=True)"),
    };
    let apply = |pass| format!("mod = {pass}(relay.transform.InferType()(mod))");
    let legalize = (options.canonicalize && !options.skip_legalize)
        .then(|| block("with target:", [apply("relay.qnn.transform.Legalize()")]));
    let canonicalize = options.canonicalize.then(|| apply("relay.qnn.transform.CanonicalizeOps()"));
    [fq2i.map(apply), legalize, canonicalize].into_iter().flatten().collect()
}

impl Compiler for Relay {
    fn tvm(&self) -> Tvm {
        Tvm::Relay
    }

    fn options(&self) -> &'static [Key] {
        &[Key::OptLevel, Key::Executor, Key::Canonicalize, Key::SkipLegalize]
    }

    fn compile(&self, _: &Graph, options: &Options) -> String {
        let start = vec!["mod, params = converted".into(), device::target(options)];
        let body = [start, passes(options), vec![build(options)]].concat();
        super::with_script(options, function("compile_model(converted)", body))
    }

    fn screen(&self, options: &Options) -> Option<String> {
        let start = vec!["mod, params = converted".into(), device::target(options)];
        Some(function("screen(converted)", [start, passes(options)].concat()))
    }
}
