//! The files that a TVM consists of. They tell two TVMs apart, since every fork has its parent's version.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex};

use serde::{Deserialize, Serialize};
use walkdir::{DirEntry, WalkDir};

use crate::error::{Error, Result};
use crate::{digest, digest_of};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Installation {
    /// The folder of the package `tvm`.
    pub package: PathBuf,
    /// The folder of the package `tvm_ffi`, which Relay does without.
    pub ffi: Option<PathBuf>,
    /// The libraries of TVM and of its FFI that it has loaded. A checkout keeps them outside the package.
    pub libraries: Vec<PathBuf>,
}

/// A line of TVM's Python that differs from the base's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChangedLine {
    /// Within the package.
    pub file: String,
    pub line: u32,
    /// None for a line that runs when its module is imported.
    pub function: Option<String>,
    pub source: String,
}

type Memo = LazyLock<Mutex<HashMap<PathBuf, String>>>;

fn remembered(memo: &Memo, path: PathBuf, compute: impl FnOnce() -> Result<String>) -> Result<String> {
    let mut memo = memo.lock().expect("no holder panics");
    let answer = memo.get(&path).cloned().map_or_else(compute, Ok)?;
    memo.insert(path, answer.clone());
    Ok(answer)
}

fn file_digest(file: &Path) -> Result<String> {
    static DIGESTS: Memo = Memo::new(Mutex::default);
    remembered(&DIGESTS, file.canonicalize().map_err(Error::io(file))?, || {
        fs::File::open(file).and_then(digest_of).map_err(Error::io(file))
    })
}

/// The digests of files, by their names.
type Digests = BTreeMap<String, String>;

fn digests(named: impl Iterator<Item = (PathBuf, PathBuf)>) -> Result<Digests> {
    named.map(|(name, file)| Ok((name.to_string_lossy().into(), file_digest(&file)?))).collect()
}

/// The files of a package, but for its libraries, which count only if they are loaded.
fn sources(package: &Path) -> impl Iterator<Item = PathBuf> {
    let is_kept = |entry: &DirEntry| !["__pycache__", ".git"].iter().any(|name| entry.file_name() == *name);
    let entries = WalkDir::new(package).follow_links(true).into_iter().filter_entry(is_kept).flatten();
    entries.map(DirEntry::into_path).filter(|file| file.is_file() && file.extension().is_none_or(|end| end != "so"))
}

impl Installation {
    /// The digest of each file, by its path within the package.
    pub fn files(&self) -> Result<Digests> {
        digests(sources(&self.package).filter_map(|file| Some((file.strip_prefix(&self.package).ok()?.into(), file))))
    }

    /// The digest of each library, by its name, and of the FFI's Python, by its path.
    pub fn dependencies(&self) -> Result<Digests> {
        let libraries = self.libraries.iter().filter_map(|file| Some((file.file_name()?.into(), file.clone())));
        let ffi = self.ffi.iter().flat_map(|ffi| {
            let python = sources(ffi).filter(|file| file.extension().is_some_and(|end| end == "py"));
            python.filter_map(move |file| Some((file.strip_prefix(ffi.parent()?).ok()?.into(), file)))
        });
        digests(libraries.chain(ffi))
    }

    /// The commit, if the package is an unedited part of a checkout.
    fn commit(&self) -> Option<String> {
        let git = |arguments: &str| {
            let output = Command::new("git").arg("-C").arg(&self.package).args(arguments.split(' ')).output().ok()?;
            output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_string())
        };
        git("ls-files --error-unmatch __init__.py")?;
        git("--no-optional-locks status --porcelain --untracked-files=no").filter(String::is_empty)?;
        git("rev-parse --short=12 HEAD")
    }

    /// Its commit, or else a digest of its files.
    pub fn revision(&self) -> Option<String> {
        static REVISIONS: Memo = Memo::new(Mutex::default);
        let of_files = || Ok(format!("digest {}", digest(format!("{:?}", [self.files()?, self.dependencies()?]))));
        let compute = || self.commit().map_or_else(of_files, |commit| Ok(format!("commit {commit}")));
        self.package.is_dir().then(|| remembered(&REVISIONS, self.package.clone(), compute).ok())?
    }
}

#[test]
fn a_revision_is_the_commit_of_a_clean_checkout_and_else_follows_the_files() {
    let revision = |text: &str, is_committed: bool| {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("__init__.py"), "a = 1").unwrap();
        let commands = ["init -q", "add .", "-c user.name=a -c user.email=a@example.com commit -qm a"];
        for arguments in commands.iter().filter(|_| is_committed) {
            assert!(Command::new("git").current_dir(&folder).args(arguments.split(' ')).status().unwrap().success());
        }
        fs::write(folder.path().join("__init__.py"), text).unwrap();
        Installation { package: folder.path().into(), ..Installation::default() }.revision().unwrap()
    };
    assert!(revision("a = 1", true).starts_with("commit "));
    assert_eq!(revision("a = 2", true), revision("a = 2", false));
    assert_ne!(revision("a = 1", false), revision("a = 2", false));
}
