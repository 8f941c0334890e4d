//! TVM's side of a test: the options and passes, the compilers that apply them, and the device that runs the code.

pub mod compiler;
pub mod device;
mod options;

pub use compiler::*;
pub use device::gpu::KernelEngine;
pub use device::{Deployment, Patience};
pub use options::*;
