//! The first release's closed list of routes, and all that takes or gives it.

use std::fmt;
use std::path::PathBuf;

use proptest::strategy::Strategy;
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::libfuzzer::Target;
use crate::{AnyRoute, Case, Toolchains};

/// One of the first five ways into TVM. [`AnyRoute`] has the later ones too.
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
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl From<Route> for AnyRoute {
    fn from(route: Route) -> Self {
        match route {
            Route::OnnxRelax => Self::ONNX_RELAX,
            Route::TorchRelax => Self::TORCH_RELAX,
            Route::TorchRelay => Self::TORCH_RELAY,
            Route::OnnxRelay => Self::ONNX_RELAY,
            Route::AutoquantRelay => Self::AUTOQUANT_RELAY,
        }
    }
}

impl Case {
    /// The case's route. One that [`Route`] lacks is given as `OnnxRelax`, whose toolchain it shares;
    /// [`any_route`](Self::any_route) is always exact.
    pub fn route(&self) -> Route {
        Route::ALL.into_iter().find(|route| self.route == (*route).into()).unwrap_or(Route::OnnxRelax)
    }

    /// The case that fuzzer bytes describe. Any bytes give a valid case.
    pub fn from_bytes(route: Route, bytes: &[u8]) -> Self {
        AnyRoute::from(route).case(bytes)
    }
}

/// A `proptest` strategy for valid cases on one route.
///
/// It shrinks the bytes that the generator reads, and fewer or smaller bytes give a plainer case.
pub fn cases(route: Route) -> impl Strategy<Value = Case> {
    AnyRoute::from(route).cases()
}

impl Target {
    /// As [`Target::on`].
    pub fn new(toolchains: Toolchains, route: Route, known: &[PathBuf]) -> Result<Self> {
        Self::on(toolchains, route.into(), known)
    }
}
