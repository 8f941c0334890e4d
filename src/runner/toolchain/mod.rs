//! A toolchain is a Python interpreter with one TVM, PyTorch and ONNX Runtime in it.

pub mod emulator;
mod installation;
mod interpreter;
mod needs;
mod pip;
mod provision;
mod release;
mod system;
mod tested;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

pub use installation::{ChangedLine, Installation};
pub use interpreter::Interpreter;
pub use release::Release;

use self::interpreter::Survey;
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

#[derive(Clone, Debug, PartialEq)]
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
    interpreter: Option<Interpreter>,
    /// What that has.
    survey: Option<Survey>,
    /// Whether it is that of the environment that we are installed in. Nothing is then downloaded unasked.
    is_environment: bool,
    tvm_path: Option<PathBuf>,
}

fn generation(package: &Path) -> Tvm {
    if package.join("relay").is_dir() { Tvm::Relay } else { Tvm::Relax }
}

fn installed_package(python: &Path) -> Result<PathBuf> {
    let lack = || format!("{} lacks the package tvm; install it there, or give --tvm-path", python.display());
    Interpreter::at(python).survey(None)?.tvm().map(PathBuf::from).ok_or_else(|| Error::Toolchain(lack()))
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
        let interpreter = python.map(Interpreter::at);
        let survey = interpreter.as_ref().map(|own| own.survey(tvm_path.as_deref())).transpose()?;
        let custom = Custom { tvm: generation(&package), interpreter, survey, is_environment: false, tvm_path };
        Ok(Self { custom: Some(custom), ..Self::default() })
    }

    /// Uses the environment that we are installed in, if that has a TVM, and one of `tvm_path`'s generation.
    pub(crate) fn of_environment(tvm_path: Option<PathBuf>) -> Result<Self> {
        let named = Self::new(None, tvm_path)?;
        let Some(interpreter) = Interpreter::of_environment()? else { return Ok(named) };
        let installed = interpreter.survey(None)?.tvm().map(generation);
        let Some(tvm) = installed.filter(|tvm| named.generation().is_none_or(|own| own == *tvm)) else {
            return Ok(named);
        };
        let tvm_path = named.custom.and_then(|custom| custom.tvm_path);
        let survey = Some(interpreter.survey(tvm_path.as_deref())?);
        let custom = Custom { tvm, interpreter: Some(interpreter), survey, is_environment: true, tvm_path };
        Ok(Self { custom: Some(custom), ..Self::default() })
    }

    /// The interpreter of the environment that we are installed in, if these toolchains use it.
    fn environment(&self) -> Option<&Interpreter> {
        self.custom.as_ref().filter(|custom| custom.is_environment)?.interpreter.as_ref()
    }

    pub(crate) fn is_environment(&self) -> bool {
        self.environment().is_some()
    }

    /// What to do for a generation of TVM that the environment does not have.
    pub(crate) fn lacking_tvm(&self, tvm: Tvm) -> Option<String> {
        let wanted = match tvm {
            Tvm::Relax => "a TVM of today",
            Tvm::Relay => "a TVM with Relay (0.19 or older)",
        };
        (self.is_environment() && self.generation() != Some(tvm)).then(|| format!("{wanted}; --pinned downloads one"))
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
            Ok(release) if !name.join("tvm").is_dir() => self.release(&release)?,
            _ if self.is_environment() => Self::of_environment(Some(name.into()))?,
            _ => {
                let python = self.custom.as_ref().and_then(|own| Some(own.interpreter.clone()?.python));
                Self::new(python, Some(name.into()))?
            }
        };
        match self.generation().zip(base.generation()).filter(|(head, base)| head != base) {
            Some((head, base)) => Err(Error::Input(format!("the base is a {base} TVM, and yours is a {head} one"))),
            None => base.deploying(&self.deployment),
        }
    }

    /// The environment, or else the `relax` toolchain, with another release of TVM, which is installed now if need be.
    pub(crate) fn release(&self, release: &Release) -> Result<Self> {
        match self.environment().filter(|_| self.generation() == Some(Tvm::Relax)) {
            Some(own) => Self::of_environment(Some(release.ensure(Some(own))?)),
            None => Self::new(None, Some(release.ensure(None)?)),
        }
    }

    /// The generation of the user's own TVM, if there is one.
    pub(crate) fn generation(&self) -> Option<Tvm> {
        self.custom.as_ref().map(|custom| custom.tvm)
    }

    /// The toolchain for one generation of TVM, which is installed now if need be.
    pub(crate) fn get(&self, tvm: Tvm) -> Result<Toolchain> {
        system::check_kernel(std::env::consts::OS)?;
        if let Some(need) = self.lacking_tvm(tvm) {
            return Err(Error::Toolchain(format!("the {tvm} routes need {need}")));
        }
        let custom = self.custom.as_ref().filter(|custom| custom.tvm == tvm);
        let tvm_path = custom.and_then(|custom| custom.tvm_path.clone());
        let (mut variables, watched) = (self.deployment.environment(), self.watched.clone());
        Ok(match custom.and_then(|custom| custom.interpreter.clone()) {
            Some(Interpreter { python, module_path }) => {
                variables.extend(module_path.map(|path| ("PYTHONPATH", Some(path))));
                Toolchain { python, tvm_path, watched, is_provisioned: false, variables }
            }
            None => Toolchain { python: provision::ensure(tvm)?, tvm_path, watched, is_provisioned: true, variables },
        })
    }
}
