//! How a graph gets into TVM, and how TVM compiles it.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::ops::attributes::{self, Attributes, settings};
use crate::ops::{Dialect, Engine, Flow, Framework, require};

/// The two generations of TVM.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Tvm {
    Relax,
    Relay,
}

impl Tvm {
    pub const ALL: [Self; 2] = [Self::Relax, Self::Relay];

    /// The newest opset that the pinned toolchain's ONNX Runtime runs.
    pub fn newest_opset(self) -> u8 {
        match self {
            Self::Relax => 27,
            Self::Relay => 21,
        }
    }
}

impl fmt::Display for Tvm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// One way into TVM.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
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
}

impl Route {
    pub const ALL: [Self; 5] =
        [Self::OnnxRelax, Self::TorchRelax, Self::TorchRelay, Self::OnnxRelay, Self::AutoquantRelay];

    /// The routes that are named, each once, or all if none is.
    pub(crate) fn chosen(named: &[Self]) -> Vec<Self> {
        Self::ALL.into_iter().filter(|route| named.is_empty() || named.contains(route)).collect()
    }

    pub(crate) fn tvm(self) -> Tvm {
        match self {
            Self::OnnxRelax | Self::TorchRelax => Tvm::Relax,
            Self::TorchRelay | Self::OnnxRelay | Self::AutoquantRelay => Tvm::Relay,
        }
    }

    /// The framework whose output TVM's is compared with.
    pub(crate) fn reference(self) -> &'static str {
        match self {
            Self::TorchRelax | Self::TorchRelay => "PyTorch",
            Self::OnnxRelax | Self::OnnxRelay | Self::AutoquantRelay => "ONNX Runtime",
        }
    }

    /// The options that mean something on this route.
    pub(crate) fn options(self) -> &'static [&'static str] {
        match self {
            Self::OnnxRelax => &["cpu", "fast_codegen", "opset", "pipeline"],
            Self::TorchRelax => &["cpu", "fast_codegen", "pipeline", "via_onnx", "engine", "returns"],
            Self::TorchRelay => {
                &["cpu", "fast_codegen", "opt_level", "canonicalize", "executor", "flow", "engine", "returns"]
            }
            Self::OnnxRelay => &["cpu", "fast_codegen", "opset", "opt_level", "canonicalize", "executor", "fq2i"],
            Self::AutoquantRelay => &[
                "cpu",
                "fast_codegen",
                "opt_level",
                "executor",
                "calibration",
                "max_weight_scale",
                "skip_layers",
                "stray_key",
            ],
        }
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

macro_rules! choices {
    ($($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident),* $(,)? })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum $name { $($(#[$variant_doc])* $variant,)* }
    )*};
}

choices! {
    /// Relay's `FakeQuantizationToInteger`.
    Fq2i {
        Off,
        On,
        /// With `hard_fail`, so that it does not hide its own errors.
        Strict,
    }
    Executor { Graph, Vm }
    /// The passes that Relax runs before it generates code.
    Pipeline {
        Default,
        /// The `zero` pipeline first, which folds constants and fuses.
        Zero,
        /// The target's own default pipeline.
        Target,
    }
    /// What a nested PyTorch module returns several tensors in.
    Container { Tuple, List }
    Calibration { GlobalScale, KlDivergence, Percentile }
}

/// The processor that LLVM generates code for: `generic`, `host`, or one of LLVM's names.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Cpu(String);

impl Cpu {
    pub fn generic() -> Self {
        Self("generic".into())
    }

    pub fn host() -> Self {
        Self("host".into())
    }

    /// The name, which holds only letters, digits, `-` and `_`.
    pub fn name(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Cpu {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let is_name = name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b));
        require!(is_name && (1..=40).contains(&name.len()), "{name:?} is not the name of a CPU");
        Ok(Self(name))
    }
}

impl FromStr for Cpu {
    type Err = String;

    /// Reads a target as TVM's users write it.
    fn from_str(target: &str) -> Result<Self, String> {
        let hint = || "a target is llvm, host or \"llvm -mcpu=NAME\": graphs run on this machine's CPU".to_string();
        match target.split_whitespace().collect::<Vec<_>>()[..] {
            ["llvm" | "generic"] => Ok(Self::generic()),
            ["host"] | ["llvm", "-mcpu=native"] => Ok(Self::host()),
            ["llvm", option] => option.strip_prefix("-mcpu=").ok_or_else(hint)?.to_string().try_into(),
            _ => Err(hint()),
        }
    }
}

settings!(Options {
    cpu: Cpu = Cpu::generic(),
    /// Turn LLVM's own optimizations off, which halves the time of a compile.
    fast_codegen: bool = false,
    opset: u8 = 13,
    pipeline: Pipeline = Pipeline::Default,
    opt_level: u8 = 3,
    /// Lower QNN operators with `CanonicalizeOps` before the build, as `opt_level` 0 requires.
    canonicalize: bool = false,
    executor: Executor = Executor::Graph,
    fq2i: Fq2i = Fq2i::Off,
    flow: Flow = Flow::Direct,
    engine: Engine = Engine::Fbgemm,
    returns: Container = Container::Tuple,
    /// Export quantized modules to ONNX, in place of `torch.export` on core ATen operators.
    via_onnx: bool = false,
    calibration: Calibration = Calibration::GlobalScale,
    /// Scale weights by their greatest magnitude, not by a power of two.
    max_weight_scale: bool = false,
    /// Leave the first convolution and all dense layers in floats, as `relay.quantize` would.
    skip_layers: bool = false,
    /// Give the calibration data under a key that names no input.
    stray_key: bool = false,
});

impl Options {
    /// The options that differ from their defaults.
    pub fn chosen(&self) -> Attributes {
        attributes::chosen(self)
    }

    pub fn dialect(&self, route: Route) -> Dialect {
        let framework = match route {
            Route::OnnxRelax | Route::OnnxRelay => Framework::Onnx,
            Route::TorchRelax if !self.via_onnx => Framework::Aten,
            Route::TorchRelax | Route::TorchRelay => Framework::Torch,
            Route::AutoquantRelay => Framework::Float,
        };
        Dialect { framework, opset: self.opset, flow: self.flow, engine: self.engine, is_exported: self.via_onnx }
    }

    pub fn check(&self, route: Route) -> Result<(), String> {
        for key in self.chosen().keys() {
            require!(route.options().contains(&key.as_str()), "{key} does not apply to {route}");
        }
        require!(self.opset >= 10, "quantization came with opset 10");
        require!(self.opt_level <= 3, "opt_level is 0 to 3");
        require!(self.opt_level > 0 || self.executor == Executor::Graph, "the VM needs opt_level 1");
        let has_qnn = route != Route::AutoquantRelay;
        require!(self.opt_level > 0 || self.canonicalize || !has_qnn, "opt_level 0 needs canonicalize");
        require!(!self.stray_key || self.calibration != Calibration::GlobalScale, "stray_key needs a calibration");
        Ok(())
    }
}
