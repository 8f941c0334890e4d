//! Routes: each is a frontend and a compiler that go together.

use std::path::Path;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use strum::VariantArray;

use crate::frontend::{self, Format, Frontend};
use crate::ir::{Dialect, require};
use crate::target::{Autoquant, Compiler, Key, Options, Relax, Relay, Tvm, device};

struct Row {
    frontend: &'static dyn Frontend,
    compiler: &'static dyn Compiler,
    /// The options that need this frontend and this compiler together.
    options: &'static [Key],
    /// How many graphs can be screened for under half the cost of one compile.
    screened: usize,
}

/// One way into TVM. Later releases add more.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    clap::ValueEnum,
    strum::Display,
    strum::VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum Route {
    /// ONNX into Relax
    OnnxRelax,
    /// PyTorch into Relax, through torch.export or ONNX
    TorchRelax,
    /// Quantized TorchScript into Relay
    TorchRelay,
    /// ONNX into Relay
    OnnxRelay,
    /// A float model through relay.quantize
    AutoquantRelay,
    /// TFLite into Relax
    TfliteRelax,
}

impl Route {
    pub const ALL: [Self; Self::VARIANTS.len()] = *Self::VARIANTS.first_chunk().expect("the lengths are equal");

    fn row(self) -> Row {
        match self {
            Self::OnnxRelax => Row { frontend: &frontend::Onnx, compiler: &Relax, options: &[], screened: 8 },
            Self::TorchRelax => Row { frontend: &frontend::Aten, compiler: &Relax, options: &[], screened: 2 },
            Self::TorchRelay => Row { frontend: &frontend::Script, compiler: &Relay, options: &[], screened: 2 },
            Self::OnnxRelay => Row { frontend: &frontend::Onnx, compiler: &Relay, options: &[Key::Fq2i], screened: 2 },
            Self::AutoquantRelay => {
                Row { frontend: &frontend::Float, compiler: &Autoquant, options: &[], screened: 16 }
            }
            Self::TfliteRelax => Row { frontend: &frontend::Tflite, compiler: &Relax, options: &[], screened: 8 },
        }
    }

    /// The routes that are named, each once, or all if none is.
    pub(crate) fn chosen(named: &[Self]) -> Vec<Self> {
        Self::ALL.iter().copied().filter(|route| named.is_empty() || named.contains(route)).collect()
    }

    /// The kinds of model file that some route takes.
    pub(crate) fn formats() -> impl Iterator<Item = &'static Format> {
        Self::ALL.iter().filter_map(|route| route.frontend().about().format).unique_by(|format| format.extensions)
    }

    /// The kind of model file that a path's extension names.
    pub(crate) fn format_of(path: &Path) -> Option<&'static Format> {
        let extension = path.extension()?;
        Self::formats().find(|format| format.extensions.iter().any(|known| extension.eq_ignore_ascii_case(known)))
    }

    /// The routes that import a kind of file, the newest TVM first.
    pub(crate) fn importing(format: &Format) -> Vec<Self> {
        Self::ALL.iter().copied().filter(|route| route.frontend().about().format == Some(format)).collect()
    }

    pub(crate) fn frontend(self) -> &'static dyn Frontend {
        self.row().frontend
    }

    pub(crate) fn compiler(self) -> &'static dyn Compiler {
        self.row().compiler
    }

    pub(crate) fn tvm(self) -> Tvm {
        self.compiler().tvm()
    }

    /// The framework whose output TVM's is compared with.
    pub(crate) fn reference(self) -> &'static str {
        self.frontend().about().reference
    }

    /// The Python modules that a worker imports before it serves this route.
    pub(crate) fn preload(self) -> &'static [&'static str] {
        self.frontend().preload(self.tvm())
    }

    /// Whether a file of the package `tvm` belongs to this route's importer.
    pub(crate) fn imports_with(self, file: &str) -> bool {
        self.frontend().importer(self.tvm()).iter().any(|start| file.starts_with(start))
    }

    pub(crate) fn screened_per_compile(self) -> usize {
        self.row().screened
    }

    /// The options that mean something on this route, in the order in which they are drawn.
    pub(crate) fn options(self) -> Vec<Key> {
        let mut keys =
            [device::OPTIONS, self.compiler().options(), self.row().options, self.frontend().about().options].concat();
        keys.retain(|key| !self.frontend().about().lacks.contains(key));
        keys
    }

    pub(crate) fn check(self, options: &Options) -> Result<(), String> {
        let keys = self.options();
        for (key, _) in options.each_chosen() {
            require!(keys.contains(&key), "{} does not apply to {self}", key.name());
        }
        options.check(&keys)
    }

    pub(crate) fn dialect(self, options: &Options) -> Dialect {
        let Options { opset, flow, engine, via_onnx, .. } = *options;
        Dialect { framework: self.frontend().framework(options), opset, flow, engine, is_exported: via_onnx }
    }
}
