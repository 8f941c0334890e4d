//! Today's TVM.

use super::Compiler;
use crate::device;
use crate::graph::Graph;
use crate::ops::python::{block, function};
use crate::options::{Key, Options, Pipeline, Tvm};

pub struct Relax;

impl Compiler for Relax {
    fn tvm(&self) -> Tvm {
        Tvm::Relax
    }

    fn options(&self) -> &'static [Key] {
        &[Key::Pipeline]
    }

    fn compile(&self, _: &Graph, options: &Options) -> String {
        let mut body = vec![device::target(options), "mod = relax.transform.DecomposeOpsForInference()(mod)".into()];
        if options.pipeline == Pipeline::Zero {
            body.push(block("with target:", ["mod = relax.get_pipeline(\"zero\")(mod)"]));
        }
        let pipeline = if options.pipeline == Pipeline::Target {
            ", relax_pipeline=relax.get_default_pipeline(target)"
        } else {
            ""
        };
        body.push(format!("return {}", device::relax_runner(options, &format!("tvm.compile(mod, target{pipeline})"))));
        function("compile_model(mod)", body)
    }
}
