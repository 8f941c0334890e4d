//! The emulated Arm device: an RPC server for aarch64 that qemu-user runs. `toolchain` builds it.

use crate::digest;
use crate::target::Tvm;

/// The wheels that hold Apache's build of the runtime.
pub const PINS: &str = include_str!("../../../python/pins/aarch64-pypi.txt");

pub fn server_source(tvm: Tvm) -> &'static str {
    match tvm {
        Tvm::Relax => include_str!("runtimes/relax.cc"),
        Tvm::Relay => include_str!("runtimes/relay.cc"),
    }
}

/// The name of its folder in the cache.
pub fn folder(tvm: Tvm) -> String {
    format!("aarch64-{tvm}-{}", digest([server_source(tvm), PINS].concat()))
}
