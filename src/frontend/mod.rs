//! Frontends: the formats in which a model reaches TVM.
//!
//! A frontend says how a graph is spelled in it, how a file of it is read back into operators, which
//! framework is the reference, and which implementation choices are legal there.

mod float;
mod model;
mod onnx;
mod tflite;
mod torch;

pub use float::Float;
pub use model::*;
pub use onnx::Onnx;
pub use tflite::Tflite;
pub use torch::{Aten, Script};

use crate::error::CaseError;
use crate::ir::{Dialect, Framework, Graph, Rules, Types};
use crate::target::{Key, Options, Tvm};

/// A graph, with all that its spelling depends on.
pub struct Draft<'a> {
    pub graph: &'a Graph,
    pub types: &'a Types,
    pub options: &'a Options,
    pub dialect: Dialect,
}

/// A kind of model file.
#[derive(Debug, PartialEq, Eq)]
pub struct Format {
    /// The usual one first.
    pub extensions: &'static [&'static str],
    pub about: &'static str,
    /// The names and texts of the Python modules that read it, in order of import. The last has `Model`.
    pub readers: &'static [(&'static str, &'static str)],
}

/// The names and texts of modules in the folders of `python/`.
macro_rules! modules {
    ($($folder:literal / $name:literal),*) => {
        &[$(($name, include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/python/", $folder, "/", $name, ".py")))),*]
    };
}
pub(crate) use modules;

pub struct About {
    /// The name of the framework whose output TVM's is compared with.
    pub reference: &'static str,
    /// The options that it takes, in the order in which they are drawn.
    pub options: &'static [Key],
    /// The compiler's options that its importer does not offer.
    pub lacks: &'static [Key],
    /// The users' files that it takes.
    pub format: Option<&'static Format>,
}

pub trait Frontend: Sync {
    fn about(&self) -> About;

    fn framework(&self, options: &Options) -> Framework;

    /// The Python modules that a worker imports before it serves this frontend.
    fn preload(&self, tvm: Tvm) -> &'static [&'static str];

    /// The files of its importer in this TVM's package begin so.
    fn importer(&self, _tvm: Tvm) -> &'static [&'static str] {
        &[]
    }

    /// The functions `build` and `reference`, and `exported` if the model is exported before TVM sees it.
    fn spell(&self, draft: &Draft) -> Result<Vec<String>, CaseError>;

    /// The function `convert`, which imports what `build` returns.
    fn convert(&self, tvm: Tvm, options: &Options) -> String;

    /// As `spell` and `convert` together, for a run that only screens.
    fn screening(&self, tvm: Tvm, draft: &Draft) -> Result<Vec<String>, CaseError> {
        Ok([self.spell(draft)?, vec![self.convert(tvm, draft.options)]].concat())
    }

    /// What follows those functions in a program that only a worker runs: a member of a pack, or one that screens.
    fn in_worker(&self, _draft: &Draft) -> Option<String> {
        None
    }

    /// The sets of choices under which a result is legal. It must be legal under one of them whole.
    fn alternatives(&self, _graph: &Graph, _options: &Options) -> Vec<Rules> {
        vec![Rules::SPECIFIED]
    }

    /// As `alternatives`, for the audit of the framework, whose own kernels may need more.
    fn reference_alternatives(&self, graph: &Graph, options: &Options) -> Vec<Rules> {
        self.alternatives(graph, options)
    }

    /// The extensions of the files as which a case can be exported, that of the model that TVM imports first.
    fn exports(&self, options: &Options) -> &'static [&'static str];

    /// A node of a user's file as one of our operators; none if it is not understood.
    fn read<'a>(&self, _node: &Reading<'a>) -> Option<Lowered<'a>> {
        None
    }
}
