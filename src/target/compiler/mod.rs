//! Compilers: what TVM does with an imported model, and the options that steer it.

mod autoquant;
mod relax;
mod relay;

pub use autoquant::Autoquant;
pub use relax::Relax;
pub use relay::Relay;

use crate::ir::{Graph, Rules};
use crate::target::{Key, Options, Tvm};

/// `code`, below the text of the build script that it calls, if there is one.
fn with_script(options: &Options, code: String) -> String {
    match &options.build {
        Some(script) => format!("BUILD_SCRIPT = {}\n\n\n{code}", script.literal()),
        None => code,
    }
}

/// The compiler that takes one module of this generation, and nothing else.
pub fn plain(tvm: Tvm) -> &'static dyn Compiler {
    match tvm {
        Tvm::Relax => &Relax,
        Tvm::Relay => &Relay,
    }
}

pub trait Compiler: Sync {
    fn tvm(&self) -> Tvm;

    /// The options that it takes, in the order in which they are drawn.
    fn options(&self) -> &'static [Key];

    /// The function `compile_model`, which takes what `convert` returns and gives a runner. For a
    /// model file the graph is empty.
    fn compile(&self, graph: &Graph, options: &Options) -> String;

    /// As `compile`, for a member of a pack; none if these options rule that out.
    fn pack(&self, graph: &Graph, options: &Options) -> Option<String> {
        (options.device.is_none() && options.build.is_none()).then(|| self.compile(graph, options))
    }

    /// The function `screen`: what it can do to a converted model short of generating code. It returns
    /// `False` if the passes that were asked for change nothing.
    fn screen(&self, _options: &Options) -> Option<String> {
        None
    }

    /// `rules`, with what the options make legal.
    fn widen(&self, rules: Rules, _options: &Options) -> Rules {
        rules
    }

    /// Whether TVM chooses the scales itself, so that a graph has no exact answer and no steps.
    fn quantizes(&self) -> bool {
        false
    }
}
