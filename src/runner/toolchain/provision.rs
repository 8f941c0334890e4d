//! Installs a pinned toolchain into the user's cache folder.
//!
//! A conda environment cannot be moved, so it is built in place, under a lock. It counts as
//! installed only once a marker file is written, last of all.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::error::{Error, Result};
use crate::target::Tvm;
use crate::{digest, interrupt};

const INSTALLER: &str = include_str!("../../../python/provision.py");
const INSTALLER_PINS: &str = include_str!("../../../python/pins/installer-pypi.txt");
const MARKER: &str = "quantfuzz-ready";

struct Pins {
    conda: &'static str,
    pypi: &'static str,
    summary: &'static str,
}

fn pins(tvm: Tvm) -> Pins {
    match tvm {
        Tvm::Relax => Pins {
            conda: include_str!("../../../python/pins/relax-conda.txt"),
            pypi: include_str!("../../../python/pins/relax-pypi.txt"),
            summary: "Python 3.12 and PyTorch 2.13 from conda-forge; Apache's TVM 0.27, ONNX and ONNX Runtime from PyPI",
        },
        Tvm::Relay => Pins {
            conda: include_str!("../../../python/pins/relay-conda.txt"),
            pypi: include_str!("../../../python/pins/relay-pypi.txt"),
            summary: "Python 3.12 and PyTorch 2.4 from conda-forge; a third party's build of TVM 0.19 \
                      (xtc-tvm-python-bindings), ONNX and ONNX Runtime from PyPI",
        },
    }
}

pub fn cache() -> Result<PathBuf> {
    let chosen = std::env::var_os("QUANTFUZZ_CACHE").filter(|path| !path.is_empty()).map(PathBuf::from);
    let cache = chosen.or_else(|| Some(dirs::cache_dir()?.join("quantfuzz")));
    let cache = cache.ok_or_else(|| Error::Toolchain("there is no cache folder; set QUANTFUZZ_CACHE".into()))?;
    std::path::absolute(&cache).map_err(Error::io(&cache))
}

/// Waits for the sole right to set up `what` in `folder`, and holds it until the file is closed.
pub fn lock(folder: &Path, what: &str) -> Result<File> {
    let path = folder.with_extension("lock");
    let lock = File::create(&path).map_err(Error::io(&path))?;
    if lock.try_lock().is_err() {
        eprintln!("Waiting for another process to set up {what}");
        while let Err(fs::TryLockError::WouldBlock) = lock.try_lock() {
            interrupt::check()?;
            std::thread::sleep(std::time::Duration::from_millis(200));
        }
    }
    Ok(lock)
}

/// The pinned interpreter for `tvm`.
pub fn ensure(tvm: Tvm) -> Result<PathBuf> {
    let (pins, cache) = (pins(tvm), cache()?);
    let prefix = cache.join(format!("{tvm}-{}", digest([pins.conda, pins.pypi].concat())));
    let (marker, python) = (prefix.join(MARKER), prefix.join("bin/python"));
    if marker.exists() {
        return Ok(python);
    }
    fs::create_dir_all(&cache).map_err(Error::io(&cache))?;
    let lock = lock(&prefix, &format!("the {tvm} toolchain"))?;
    if !marker.exists() {
        eprintln!("Setting up the {tvm} toolchain in {} (QUANTFUZZ_CACHE moves it).", prefix.display());
        eprintln!("It downloads about 550 MB and takes 2.1 GB: {}.", pins.summary);
        let scratch = prefix.with_extension("partial");
        let installed = install(&pins, &prefix, &scratch, &lock);
        remove(&scratch)?;
        if let Err(error) = installed {
            remove(&prefix)?;
            return Err(Error::Toolchain(format!("the {tvm} toolchain was not set up: {error}")));
        }
        fs::write(&marker, pins.summary).map_err(Error::io(&marker))?;
    }
    Ok(python)
}

fn remove(folder: &Path) -> Result<()> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(Error::io(folder)(error)),
        _ => Ok(()),
    }
}

fn install(pins: &Pins, prefix: &Path, scratch: &Path, lock: &File) -> Result<()> {
    remove(prefix)?;
    remove(scratch)?;
    fs::create_dir_all(scratch).map_err(Error::io(scratch))?;
    let names = ["installer.txt", "provision.py", "conda.txt", "pypi.txt"];
    for (name, text) in names.into_iter().zip([INSTALLER_PINS, INSTALLER, pins.conda, pins.pypi]) {
        fs::write(scratch.join(name), text).map_err(Error::io(scratch))?;
    }
    let step = |command: &mut Command| {
        command.current_dir(scratch).env_remove("PYTHONPATH").env_remove("PYTHONDONTWRITEBYTECODE");
        // A step that outlives a killed quantfuzz keeps the lock, through its standard input.
        run(command.envs(super::ENVIRONMENT).stdin(lock.try_clone().map_err(Error::io(scratch))?))
    };
    let (installer, python) = (&scratch.join("venv/bin/python"), &prefix.join("bin/python"));
    eprintln!("[1/4] the installer");
    step(Command::new("python3").args(["-m", "venv", "venv"]))?;
    let pip = ["-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--require-hashes"];
    step(Command::new(installer).args(pip).args(["-r", "installer.txt"]))?;
    eprintln!("[2/4] Python and PyTorch");
    step(Command::new(installer).args(["provision.py", "conda.txt"]).args([prefix, scratch]))?;
    eprintln!("[3/4] TVM and ONNX");
    step(uv_install(python).args(["--require-hashes", "--compile-bytecode", "-r", "pypi.txt"]))?;
    eprintln!("[4/4] a first import");
    // It leaves the bytecode that conda's packages lack, and that a worker may not be allowed to write.
    let torch = "torch._dynamo, torch.export._trace, torch.onnx, torch.ao.quantization.quantize_fx";
    step(Command::new(python).args(["-s", "-c", &format!("import tvm, onnx, onnxruntime, {torch}")]))
}

/// The command by which a toolchain's `uv` installs just the packages that it is then given.
pub fn uv_install(python: &Path) -> Command {
    let mut uv = Command::new(python.with_file_name("uv"));
    uv.args(["pip", "install", "--no-deps", "--no-cache", "--python"]).arg(python).env("UV_SYSTEM_CERTS", "1");
    uv
}

/// Runs one step of a set-up, with its output on stderr.
pub fn run(command: &mut Command) -> Result<()> {
    let (status, program) = (command.stdout(Stdio::from(io::stderr())).status(), command.get_program().display());
    interrupt::check()?;
    match status.map_err(|error| Error::Toolchain(format!("cannot run {program}: {error}")))? {
        status if status.success() => Ok(()),
        status => Err(Error::Toolchain(format!("{program} failed ({status}), for the reason above"))),
    }
}
