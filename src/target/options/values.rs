//! The values that options take.

use serde::{Deserialize, Serialize};
use strum::Display;

use crate::ir::require;

/// The two generations of TVM.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, clap::ValueEnum, Display,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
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

macro_rules! choices {
    ($($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident),* $(,)? })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum $name { $($(#[$variant_doc])* $variant,)* }
    )*};
}

choices! {
    /// What writes the quantization of a model for `torch.export`.
    Toolkit {
        /// Nothing: it is spelled out in core ATen operators.
        Aten,
        /// PT2E's `quantized_decomposed` operators, decomposed before TVM sees them.
        Pt2e,
        /// The same operators as they are exported.
        Pt2eExported,
        /// torchao's tensors hold the weights of linear layers.
        Torchao,
    }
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
