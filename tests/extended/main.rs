//! The second tier: tests that take minutes, or need a browser, an emulator or an older TVM. `.ci/run` installs those.

mod arm;
#[path = "../e2e/common.rs"]
mod common;
mod deployed;
mod fixes;
mod gate;
mod gpu;
mod page;
mod setup;
mod stored;
