//! A toolchain is a Python interpreter with one TVM, PyTorch and ONNX Runtime in it.

pub mod emulator;
mod installation;
mod provision;
mod release;
mod tested;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

pub use installation::{ChangedLine, Installation};
pub use release::Release;

use crate::error::{Error, Result};
use crate::target::{Deployment, Tvm};

/// Keeps the frameworks off the network, and each process on one core.
pub const ENVIRONMENT: [(&str, &str); 6] = [
    ("TOPHUB_LOCATION", "NONE"),
    ("ORT_DISABLE_TELEMETRY", "1"),
    ("TVM_NUM_THREADS", "1"),
    ("OMP_NUM_THREADS", "1"),
    ("MKL_NUM_THREADS", "1"),
    ("OPENBLAS_NUM_THREADS", "1"),
];

const FIND_TVM: &str =
    "import importlib.util as u, sys; del sys.path[0]; s = u.find_spec('tvm'); print(s and s.origin or '')";

#[derive(Clone, Debug)]
pub struct Toolchain {
    pub python: PathBuf,
    /// A folder that goes first on the module path.
    pub tvm_path: Option<PathBuf>,
    /// The lines of which a reply says whether they ran.
    pub watched: Arc<[ChangedLine]>,
    is_provisioned: bool,
    /// The variables that tell programs of the user's deployment. Those with no value are unset.
    variables: Vec<(&'static str, Option<OsString>)>,
}

impl Toolchain {
    /// The interpreter, ready for its arguments.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.python);
        command.envs(ENVIRONMENT).env("PYTHONHASHSEED", "0");
        for (name, value) in &self.variables {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        if self.is_provisioned {
            // The user's own packages must not shadow the pinned ones.
            command.env_remove("PYTHONPATH").env_remove("PYTHONHOME").env("PYTHONNOUSERSITE", "1");
        }
        command
    }
}

/// Which TVM to test. The default is the pinned toolchains, installed on first use.
#[derive(Clone, Debug, Default)]
pub struct Toolchains {
    custom: Option<Custom>,
    deployment: Deployment,
    watched: Arc<[ChangedLine]>,
}

#[derive(Clone, Debug)]
struct Custom {
    tvm: Tvm,
    python: Option<PathBuf>,
    tvm_path: Option<PathBuf>,
}

fn generation(package: &Path) -> Tvm {
    if package.join("relay").is_dir() { Tvm::Relay } else { Tvm::Relax }
}

fn installed_package(python: &Path) -> Result<PathBuf> {
    let problem = |what: String| Error::Toolchain(format!("{} {what}", python.display()));
    let output = Command::new(python).args(["-c", FIND_TVM]).output();
    let output = output.map_err(|error| problem(format!("cannot be run: {error}")))?;
    if !output.status.success() {
        return Err(problem(format!("is not a working Python: {}", String::from_utf8_lossy(&output.stderr).trim())));
    }
    let origin = PathBuf::from(String::from_utf8_lossy(&output.stdout).trim());
    let package = origin.parent().map(Path::to_path_buf);
    package.ok_or_else(|| problem("lacks the package tvm; install it there, or give --tvm-path".into()))
}

impl Toolchains {
    /// Uses `python` in place of a pinned interpreter, and the `tvm` package in `tvm_path` in place
    /// of the installed one. Both apply to the routes of that TVM's generation, Relay or Relax.
    pub fn new(python: Option<PathBuf>, tvm_path: Option<PathBuf>) -> Result<Self> {
        let tvm_path = tvm_path.map(|path| std::path::absolute(&path).map_err(Error::io(&path))).transpose()?;
        let package = match (&tvm_path, &python) {
            (Some(path), _) if path.join("tvm/__init__.py").is_file() => path.join("tvm"),
            (Some(path), _) => {
                let hint = "in a TVM checkout, that is its python folder";
                return Err(Error::Toolchain(format!("{} does not hold the package tvm; {hint}", path.display())));
            }
            (None, Some(python)) => installed_package(python)?,
            (None, None) => return Ok(Self::default()),
        };
        Ok(Self { custom: Some(Custom { tvm: generation(&package), python, tvm_path }), ..Self::default() })
    }

    /// These toolchains, with the user's build script and device.
    pub(crate) fn deploying(self, deployment: &Deployment) -> Result<Self> {
        deployment.conflict().map_or(Ok(()), |conflict| Err(Error::Input(conflict.into())))?;
        Ok(Self { deployment: deployment.clone(), ..self })
    }

    pub(crate) fn deployment(&self) -> &Deployment {
        &self.deployment
    }

    pub(crate) fn watching(self, lines: &[ChangedLine]) -> Self {
        Self { watched: lines.into(), ..self }
    }

    pub(crate) fn watched(&self) -> &[ChangedLine] {
        &self.watched
    }

    /// These toolchains with the TVM before a change: a folder that holds the package `tvm`, or else a release.
    pub(crate) fn base(&self, name: &Path) -> Result<Self> {
        let base = match name.to_string_lossy().parse() {
            Ok(release) if !name.join("tvm").is_dir() => Self::release(&release)?,
            _ => Self::new(self.custom.as_ref().and_then(|own| own.python.clone()), Some(name.into()))?,
        };
        match self.generation().zip(base.generation()).filter(|(head, base)| head != base) {
            Some((head, base)) => Err(Error::Input(format!("the base is a {base} TVM, and yours is a {head} one"))),
            None => base.deploying(&self.deployment),
        }
    }

    /// The `relax` toolchain with another release of TVM, which is installed now if need be.
    pub(crate) fn release(release: &Release) -> Result<Self> {
        Self::new(None, Some(release.ensure()?))
    }

    /// The generation of the user's own TVM, if there is one.
    pub(crate) fn generation(&self) -> Option<Tvm> {
        self.custom.as_ref().map(|custom| custom.tvm)
    }

    /// The toolchain for one generation of TVM, which is installed now if need be.
    pub(crate) fn get(&self, tvm: Tvm) -> Result<Toolchain> {
        let custom = self.custom.as_ref().filter(|custom| custom.tvm == tvm);
        let tvm_path = custom.and_then(|custom| custom.tvm_path.clone());
        let (variables, watched) = (self.deployment.environment(), self.watched.clone());
        Ok(match custom.and_then(|custom| custom.python.clone()) {
            Some(python) => Toolchain { python, tvm_path, watched, is_provisioned: false, variables },
            None => Toolchain { python: provision::ensure(tvm)?, tvm_path, watched, is_provisioned: true, variables },
        })
    }
}
