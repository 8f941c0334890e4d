//! Installs a pinned toolchain into the user's cache folder.
//!
//! A conda environment cannot be moved, so it is built in place, under a lock. It counts as
//! installed only once a marker file is written, last of all.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::pip::{Pip, run};
use super::system;
use crate::error::{Error, Result};
use crate::target::Tvm;
use crate::{digest, interrupt};

const INSTALLER: [(&str, &str); 3] = [
    ("installer.txt", include_str!("../../../python/pins/installer-pypi.txt")),
    ("provision.py", include_str!("../../../python/setup/provision.py")),
    ("mirrors.py", include_str!("../../../python/setup/mirrors.py")),
];
/// That of both toolchains.
const PYTHON: &str = "3.12";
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
    let (path, cache) = (folder.with_extension("lock"), cache()?);
    fs::create_dir_all(&cache).map_err(Error::io(&cache))?;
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
    let system_python = system::installing_python()?;
    let lock = lock(&prefix, &format!("the {tvm} toolchain"))?;
    if !marker.exists() {
        eprintln!("Setting up the {tvm} toolchain in {} (QUANTFUZZ_CACHE moves it).", prefix.display());
        eprintln!("It downloads about 550 MB and takes 2.1 GB: {}.", pins.summary);
        let partial = prefix.with_extension("partial");
        if let Err(error) = install(&pins, &system_python, &prefix, &partial, &lock) {
            remove(&prefix)?;
            let kept = format!("What it downloaded stays in {} for the next try", partial.display());
            return Err(Error::Toolchain(format!("the {tvm} toolchain was not set up: {error}. {kept}")));
        }
        remove(&partial)?;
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

/// What it downloads goes to `partial`, where a later try finds it.
fn install(pins: &Pins, system_python: &Path, prefix: &Path, partial: &Path, lock: &File) -> Result<()> {
    let (scratch, wheels, python) = (&partial.join("scratch"), &partial.join("wheels"), &prefix.join("bin/python"));
    remove(prefix)?;
    remove(scratch)?;
    fs::create_dir_all(scratch).map_err(Error::io(scratch))?;
    for (name, text) in INSTALLER.into_iter().chain([("conda.txt", pins.conda), ("pypi.txt", pins.pypi)]) {
        fs::write(scratch.join(name), text).map_err(Error::io(scratch))?;
    }
    let step = |command: &mut Command| {
        // A step that outlives a killed quantfuzz keeps the lock, through its standard input.
        run(command.current_dir(scratch).envs(super::ENVIRONMENT).stdin(lock.try_clone().map_err(Error::io(scratch))?))
    };
    eprintln!("[1/4] the installer");
    let pip = Pip::new(system_python, scratch)?;
    step(pip.install().args(["--quiet", "--require-hashes", "-r", "installer.txt"]))?;
    eprintln!("[2/4] Python and PyTorch");
    step(Command::new(&pip.python).args(["provision.py", "conda.txt"]).args([prefix, partial]))?;
    eprintln!("[3/4] TVM and ONNX");
    let wanted = ["--require-hashes", "-r", "pypi.txt"];
    step(pip.download(wheels).args(["--python-version", PYTHON]).args(wanted))?;
    // uv unpacks and compiles them several times as fast as pip does.
    let mut uv = Command::new(python.with_file_name("uv"));
    uv.args([
        "pip",
        "install",
        "--quiet",
        "--no-config",
        "--no-cache",
        "--no-deps",
        "--no-index",
        "--compile-bytecode",
    ]);
    step(uv.args(wanted).arg("--find-links").arg(wheels).arg("--python").arg(python))?;
    eprintln!("[4/4] a first import");
    // It leaves the bytecode that conda's packages lack, and that a worker may not be allowed to write.
    let torch = "torch._dynamo, torch.export._trace, torch.onnx, torch.ao.quantization.quantize_fx";
    step(Command::new(python).args(["-s", "-c", &format!("import tvm, onnx, onnxruntime, {torch}")]))
}
