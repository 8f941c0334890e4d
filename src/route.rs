//! Routes: each is a source and a compiler that go together.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use clap::builder::PossibleValue;
use itertools::Itertools;
use serde::{Deserialize, Serialize, Serializer};

use crate::compiler::{Autoquant, Compiler, Relax, Relay};
use crate::device;
use crate::ops::{Dialect, require};
use crate::options::{Key, Options, Tvm};
use crate::source::{self, Format, Source};

struct Row {
    name: &'static str,
    about: &'static str,
    source: &'static dyn Source,
    compiler: &'static dyn Compiler,
    /// The options that need this source and this compiler together.
    options: &'static [Key],
    /// How many graphs can be screened for under half the cost of one compile.
    screened: usize,
}

macro_rules! routes {
    ($($constant:ident = $row:expr;)*) => {
        #[allow(non_camel_case_types)]
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        enum Name { $($constant,)* }

        static TABLE: &[Row] = &[$($row,)*];

        impl Route {
            $(pub const $constant: Self = Self(Name::$constant);)*
            pub const ALL: &[Self] = &[$(Self::$constant,)*];
        }
    };
}

routes! {
    ONNX_RELAX = Row {
        name: "onnx-relax",
        about: "ONNX into Relax",
        source: &source::Onnx,
        compiler: &Relax,
        options: &[],
        screened: 8,
    };
    TORCH_RELAX = Row {
        name: "torch-relax",
        about: "PyTorch into Relax, through torch.export or ONNX",
        source: &source::Aten,
        compiler: &Relax,
        options: &[],
        screened: 0,
    };
    TORCH_RELAY = Row {
        name: "torch-relay",
        about: "Quantized TorchScript into Relay",
        source: &source::Script,
        compiler: &Relay,
        options: &[],
        screened: 2,
    };
    ONNX_RELAY = Row {
        name: "onnx-relay",
        about: "ONNX into Relay",
        source: &source::Onnx,
        compiler: &Relay,
        options: &[Key::Fq2i],
        screened: 2,
    };
    AUTOQUANT_RELAY = Row {
        name: "autoquant-relay",
        about: "A float model through relay.quantize",
        source: &source::Float,
        compiler: &Autoquant,
        options: &[],
        screened: 16,
    };
    TFLITE_RELAX = Row {
        name: "tflite-relax",
        about: "TFLite into Relax",
        source: &source::Lite,
        compiler: &Relax,
        options: &[],
        screened: 8,
    };
}

/// One way into TVM. Later releases add more.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct Route(Name);

impl Route {
    fn row(self) -> &'static Row {
        &TABLE[self.number()]
    }

    /// Its place in the table.
    pub(crate) fn number(self) -> usize {
        self.0 as usize
    }

    /// The routes that are named, each once, or all if none is.
    pub(crate) fn chosen(named: &[Self]) -> Vec<Self> {
        Self::ALL.iter().copied().filter(|route| named.is_empty() || named.contains(route)).collect()
    }

    /// The kinds of model file that some route takes.
    pub(crate) fn formats() -> impl Iterator<Item = &'static Format> {
        Self::ALL.iter().filter_map(|route| route.source().format()).unique_by(|format| format.extensions)
    }

    /// The kind of model file that a path's extension names.
    pub(crate) fn format_of(path: &Path) -> Option<&'static Format> {
        let extension = path.extension()?;
        Self::formats().find(|format| format.extensions.iter().any(|known| extension.eq_ignore_ascii_case(known)))
    }

    /// The routes that import a kind of file, the newest TVM first.
    pub(crate) fn importing(format: &Format) -> Vec<Self> {
        Self::ALL.iter().copied().filter(|route| route.source().format() == Some(format)).collect()
    }

    pub(crate) fn source(self) -> &'static dyn Source {
        self.row().source
    }

    pub(crate) fn compiler(self) -> &'static dyn Compiler {
        self.row().compiler
    }

    pub(crate) fn tvm(self) -> Tvm {
        self.compiler().tvm()
    }

    /// The framework whose output TVM's is compared with.
    pub(crate) fn reference(self) -> &'static str {
        self.source().reference()
    }

    /// The Python modules that a worker imports before it serves this route.
    pub(crate) fn preload(self) -> &'static [&'static str] {
        self.source().preload(self.tvm())
    }

    pub(crate) fn screened_per_compile(self) -> usize {
        self.row().screened
    }

    /// The options that mean something on this route, in the order in which they are drawn.
    pub(crate) fn options(self) -> Vec<Key> {
        let mut keys =
            [device::OPTIONS, self.compiler().options(), self.row().options, self.source().options()].concat();
        keys.retain(|key| !self.source().lacks().contains(key));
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
        Dialect { framework: self.source().framework(options), opset, flow, engine, is_exported: via_onnx }
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.row().name)
    }
}

impl fmt::Debug for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Route {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let route = Self::ALL.iter().copied().find(|route| route.row().name == name);
        route.ok_or_else(|| format!("there is no route {name:?}; the routes are {}", Self::ALL.iter().join(", ")))
    }
}

impl TryFrom<String> for Route {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        name.parse()
    }
}

impl Serialize for Route {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl clap::ValueEnum for Route {
    fn value_variants<'a>() -> &'a [Self] {
        Self::ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(self.row().name).help(self.row().about))
    }
}
