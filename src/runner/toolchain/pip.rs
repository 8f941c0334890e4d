//! All that comes from PyPI comes through pip, which knows the user's mirrors, proxies and certificates.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::system;
use crate::error::{Error, Result};
use crate::interrupt;

/// The pip of a throwaway venv.
pub struct Pip {
    pub python: PathBuf,
}

/// Runs one step of a set-up, with its output on stderr.
pub fn run(command: &mut Command) -> Result<()> {
    command.env_remove("PYTHONPATH").env_remove("PYTHONDONTWRITEBYTECODE");
    let (status, program) = (command.stdout(Stdio::from(io::stderr())).status(), command.get_program().display());
    interrupt::check()?;
    match status.map_err(|error| Error::Toolchain(format!("cannot run {program}: {error}")))? {
        status if status.success() => Ok(()),
        status => Err(Error::Toolchain(format!("{program} failed ({status}), for the reason above"))),
    }
}

impl Pip {
    /// Makes a venv of `python` in `scratch`. Its pip picks wheels for that Python.
    pub fn new(python: &Path, scratch: &Path) -> Result<Self> {
        let venv = scratch.join("venv");
        run(Command::new(python).args(["-I", "-m", "venv"]).arg(&venv))?;
        if let Some(conf) = system::pip_conf()? {
            fs::copy(&conf, venv.join("pip.conf")).map_err(Error::io(&conf))?;
        }
        Ok(Self { python: venv.join("bin/python") })
    }

    fn command(&self, verb: &str) -> Command {
        let mut pip = Command::new(&self.python);
        pip.args(["-I", "-m", "pip", verb, "--no-deps", "--only-binary=:all:", "--disable-pip-version-check"]);
        pip
    }

    /// The command that installs just the packages that it is then given.
    pub fn install(&self) -> Command {
        let mut pip = self.command("install");
        pip.arg("--no-user");
        pip
    }

    /// Likewise, but it only puts their wheels in a folder. Those that are there are not fetched again.
    pub fn download(&self, folder: &Path) -> Command {
        let mut pip = self.command("download");
        pip.arg("--dest").arg(folder);
        pip
    }
}
