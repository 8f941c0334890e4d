//! Runs programs: the toolchains that hold a TVM, and the Python workers that serve requests in them.

pub mod toolchain;
mod worker;

pub use toolchain::*;
pub use worker::*;
