//! Other releases of Apache's TVM, each installed alone for the `relax` toolchain to import.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::str::FromStr;

use super::provision;
use crate::error::{Error, Result};
use crate::graph::Tvm;

/// A version such as 0.25, which stands for its newest patch.
#[derive(Clone, Debug)]
pub struct Release(String);

impl FromStr for Release {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_version = text.split('.').all(|part| part.parse::<u16>().is_ok()) && text.contains('.');
        if is_version { Ok(Self(text.into())) } else { Err("a version is numbers and dots, such as 0.25".into()) }
    }
}

impl Release {
    /// The folder that holds its `tvm` package.
    pub(super) fn ensure(&self) -> Result<PathBuf> {
        let (Self(version), cache) = (self, provision::cache()?);
        let (folder, python) = (cache.join(format!("apache-tvm-{version}")), provision::ensure(Tvm::Relax)?);
        if folder.is_dir() {
            return Ok(folder);
        }
        eprintln!("Installing apache-tvm {version} from PyPI in {}", folder.display());
        let scratch = tempfile::tempdir_in(&cache).map_err(Error::io(&cache))?;
        let (mut uv, package) = (Command::new(python.with_file_name("uv")), scratch.path().join("package"));
        uv.args([
            "pip",
            "install",
            "--no-deps",
            "--no-cache",
            "--compile-bytecode",
            &format!("apache-tvm=={version}.*"),
        ]);
        uv.arg("--python").arg(&python).arg("--target").arg(&package).env("UV_SYSTEM_CERTS", "1");
        if !uv.stdout(Stdio::from(std::io::stderr())).status().map_err(Error::io(&python))?.success() {
            return Err(Error::Toolchain(format!("apache-tvm {version} was not installed, for the reason above")));
        }
        match fs::rename(package, &folder) {
            // Another process may have installed it meanwhile.
            Err(error) if !folder.is_dir() => Err(Error::io(&folder)(error)),
            _ => Ok(folder),
        }
    }
}
