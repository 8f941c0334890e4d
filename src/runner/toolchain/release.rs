//! Other releases of Apache's TVM, each with its own `tvm_ffi`, for a Relax toolchain to import.

use std::fs;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use super::interpreter::{Interpreter, major_minor};
use super::pip::{Pip, run};
use super::provision;
use crate::error::{Error, Result};
use crate::target::Tvm;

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

fn install(pip: &Pip, requirement: &str, folder: &Path) -> Result<()> {
    run(pip.install().args([requirement, "--target"]).arg(folder))
        .map_err(|error| Error::Toolchain(format!("{requirement} was not installed: {error}")))
}

/// The oldest `apache-tvm-ffi` that the release in `folder` accepts. Newer ones lack symbols that it links.
fn oldest_ffi(folder: &Path) -> Option<String> {
    let mut entries = fs::read_dir(folder).ok()?.flatten();
    let metadata = entries.find_map(|entry| fs::read_to_string(entry.path().join("METADATA")).ok())?;
    let bound = metadata.lines().find_map(|line| line.strip_prefix("Requires-Dist: apache-tvm-ffi>="))?;
    bound.split([',', ';', ' ']).next().map(String::from)
}

impl Release {
    /// The folder that holds its `tvm` package, for the user's `own` Python or else the pinned one.
    pub(super) fn ensure(&self, own: Option<&Interpreter>) -> Result<PathBuf> {
        let (Self(version), cache) = (self, provision::cache()?);
        let (folder, python) = match own {
            Some(own) => {
                let (major, minor) = major_minor(&own.survey(None)?.version);
                (cache.join(format!("release-{version}-py{major}.{minor}")), own.python.clone())
            }
            None => (cache.join(format!("release-{version}")), provision::ensure(Tvm::Relax)?),
        };
        if folder.is_dir() {
            return Ok(folder);
        }
        eprintln!("Installing apache-tvm {version} from PyPI in {}", folder.display());
        fs::create_dir_all(&cache).map_err(Error::io(&cache))?;
        let scratch = tempfile::tempdir_in(&cache).map_err(Error::io(&cache))?;
        let (package, pip) = (scratch.path().join("package"), Pip::new(&python, scratch.path())?);
        install(&pip, &format!("apache-tvm=={version}.*"), &package)?;
        if let Some(ffi) = oldest_ffi(&package) {
            install(&pip, &format!("apache-tvm-ffi=={ffi}"), &package)?;
        }
        match fs::rename(package, &folder) {
            // Another process may have installed it meanwhile.
            Err(error) if !folder.is_dir() => Err(Error::io(&folder)(error)),
            _ => Ok(folder),
        }
    }
}
