//! Sets up what emulation needs, in the user's cache folder: the server of the Arm device, and wgpu.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use itertools::Itertools;

use super::pip::{Pip, run};
use super::{provision, system};
use crate::error::{Error, Result};
use crate::target::device::emulator::{PINS, folder, server_source};
use crate::target::device::gpu::{WGPU_PINS, wgpu_folder};
use crate::target::{KernelEngine, Tvm};

const COMPILER: &str = "aarch64-linux-gnu-g++";
/// The programs that emulation needs, each with its package in Debian and Ubuntu.
const PROGRAMS: [(&str, &str); 2] = [("qemu-aarch64", "qemu-user"), (COMPILER, "g++-aarch64-linux-gnu")];
const LIBRARIES: [&str; 3] =
    ["tvm/lib/libtvm_runtime.so", "tvm/lib/libtvm_runtime_extra.so", "tvm_ffi/lib/libtvm_ffi.so"];
const RELAY_HEADERS: [&str; 5] =
    ["", "include", "3rdparty/dlpack/include", "3rdparty/dmlc-core/include", "3rdparty/compiler-rt"];

fn check_programs() -> Result<()> {
    let is_missing = |(program, _): &(&str, &str)| Command::new(program).arg("--version").output().is_err();
    let (programs, packages): (Vec<_>, Vec<_>) = PROGRAMS.into_iter().filter(is_missing).unzip();
    if programs.is_empty() {
        return Ok(());
    }
    let (programs, packages) = (programs.iter().join(" and "), packages.iter().join(" "));
    Err(Error::Toolchain(format!("emulating aarch64 needs {programs}; run `apt-get install {packages}`")))
}

/// Takes the runtime out of Apache's wheels, and has `compiler` link it.
fn add_relax_runtime(compiler: &mut Command, python: &Path, scratch: &Path, built: &Path) -> Result<()> {
    eprintln!("It downloads Apache's wheels for aarch64 (95 MB), and keeps the runtime (7 MB).");
    let (pins, wheels) = (scratch.join("pins.txt"), scratch.join("wheels"));
    fs::write(&pins, PINS).map_err(Error::io(&pins))?;
    let flags = [
        "--require-hashes",
        "--no-compile",
        "--platform",
        "manylinux_2_28_aarch64",
        "--python-version",
        "3.12",
        "--target",
    ];
    run(Pip::new(python, scratch)?.install().args(flags).arg(&wheels).arg("-r").arg(pins))?;
    compiler.arg("-I").arg(wheels.join("tvm_ffi/include")).arg("-L").arg(built);
    compiler.args(["-O1", "-Wl,--no-as-needed", "-Wl,-rpath,$ORIGIN"]);
    for library in LIBRARIES {
        let name = library.rsplit('/').next().unwrap_or(library);
        fs::rename(wheels.join(library), built.join(name)).map_err(Error::io(&wheels.join(library)))?;
        compiler.arg(format!("-l:{name}"));
    }
    Ok(())
}

fn add_relay_runtime(compiler: &mut Command, python: &Path) -> Result<()> {
    eprintln!("It compiles the runtime from the toolchain's source, which takes about half a minute.");
    let package = super::installed_package(python)?;
    for headers in RELAY_HEADERS {
        compiler.arg("-I").arg(package.join(headers));
    }
    // Kernels call back into the runtime, so its symbols must be visible.
    compiler.args(["-w", "-rdynamic"]);
    Ok(())
}

/// The folder of the server for one generation of TVM, which is built now if need be.
pub fn ensure(tvm: Tvm) -> Result<PathBuf> {
    check_programs()?;
    let cache = provision::cache()?;
    let folder = cache.join(folder(tvm));
    if folder.is_dir() {
        return Ok(folder);
    }
    // Relax's runtime comes from wheels, so a user with their own TVM needs no toolchain for it.
    let python = if tvm == Tvm::Relax { system::installing_python()? } else { provision::ensure(tvm)? };
    let _lock = provision::lock(&folder, &format!("the aarch64 runtime of {tvm}"))?;
    if folder.is_dir() {
        return Ok(folder);
    }
    eprintln!("Setting up the aarch64 runtime of {tvm} in {}.", folder.display());
    let scratch = tempfile::tempdir_in(&cache).map_err(Error::io(&cache))?;
    let (source, built) = (scratch.path().join("server.cc"), scratch.path().join("built"));
    fs::write(&source, server_source(tvm)).and_then(|()| fs::create_dir(&built)).map_err(Error::io(scratch.path()))?;
    let mut compiler = Command::new(COMPILER);
    compiler.arg("-std=c++17").arg(source).arg("-o").arg(built.join("server"));
    match tvm {
        Tvm::Relax => add_relax_runtime(&mut compiler, &python, scratch.path(), &built)?,
        Tvm::Relay => add_relay_runtime(&mut compiler, &python)?,
    }
    run(&mut compiler)?;
    fs::rename(built, &folder).map_err(Error::io(&folder))?;
    Ok(folder)
}

/// Whether an engine for a GPU's kernels can run without anything being installed first.
pub fn is_installed(engine: KernelEngine) -> bool {
    match engine {
        KernelEngine::Oclgrind => Command::new("oclgrind").arg("--version").output().is_ok(),
        KernelEngine::Wgpu => provision::cache().is_ok_and(|cache| cache.join(wgpu_folder()).is_dir()),
    }
}

/// The folder with wgpu for this Python, which is downloaded now if need be.
pub fn ensure_wgpu(python: &Path) -> Result<PathBuf> {
    let asked = Command::new(python).args(["-I", "-c", "import sys; print(sys.implementation.cache_tag)"]).output();
    let tag = String::from_utf8_lossy(&asked.map_err(Error::io(python))?.stdout).trim().to_string();
    let parent = provision::cache()?.join(wgpu_folder());
    let folder = parent.join(tag);
    if folder.is_dir() {
        return Ok(folder);
    }
    fs::create_dir_all(&parent).map_err(Error::io(&parent))?;
    let _lock = provision::lock(&parent, "wgpu")?;
    if !folder.is_dir() {
        eprintln!("Setting up wgpu (4 MB) in {}.", folder.display());
        let scratch = tempfile::tempdir_in(&parent).map_err(Error::io(&parent))?;
        let (pins, packages) = (scratch.path().join("pins.txt"), scratch.path().join("packages"));
        fs::write(&pins, WGPU_PINS).map_err(Error::io(&pins))?;
        let flags = ["--quiet", "--require-hashes", "--target"];
        run(Pip::new(python, scratch.path())?.install().args(flags).arg(&packages).arg("-r").arg(pins))?;
        fs::rename(packages, &folder).map_err(Error::io(&folder))?;
    }
    Ok(folder)
}
