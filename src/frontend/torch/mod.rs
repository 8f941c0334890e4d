//! PyTorch's two ways into TVM, which share their spelling and their reading.

mod aten;
mod numbers;
mod read;
pub(super) mod script;
mod toolkit;
pub(super) mod write;

pub use aten::Aten;
pub use script::Script;

use crate::ir::Rules;

/// PyTorch does not say how its quantized kernels round a tie.
const KERNELS: Rules = Rules { ties_to_even: false, torch_kernels: true, dynamic_range: 127.0, ..Rules::SPECIFIED };
