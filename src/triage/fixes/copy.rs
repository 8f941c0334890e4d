//! A mended copy of a TVM, as a folder for `--tvm-path`.

use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::Path;

use itertools::Itertools;
use tempfile::TempDir;
use walkdir::WalkDir;

use super::patch::Patch;
use crate::digest;
use crate::error::{Error, Result};
use crate::runner::Installation;

pub const DIFF_FILE: &str = "fixes.diff";
const PACKAGE: &str = "tvm";

/// A TVM and the changes to it.
pub struct Mending<'a> {
    pub tvm: &'a Installation,
    /// Its `--tvm-path`, which may hold a `tvm_ffi` of its own.
    pub tvm_path: Option<&'a Path>,
    pub patch: &'a Patch<'a>,
}

/// The line by which a diff vouches for the copy beside it.
fn seal(folder: &Path) -> Result<String> {
    let files = Installation { package: folder.join(PACKAGE), ..Installation::default() }.files()?;
    Ok(format!("The files of the mended copy have the digest {}.", digest(format!("{files:?}"))))
}

/// Whether a folder has no copy yet, or one that is still as it was written.
fn may_replace(folder: &Path) -> Result<bool> {
    match fs::read_to_string(folder.join(DIFF_FILE)) {
        Ok(diff) => Ok(diff.contains(&seal(folder)?)),
        Err(_) => Ok([PACKAGE, DIFF_FILE].iter().all(|name| folder.join(name).symlink_metadata().is_err())),
    }
}

impl Mending<'_> {
    /// Writes the package into a folder. `place` puts an unchanged file there.
    fn write(&self, folder: &Path, place: impl Fn(&Path, &Path) -> io::Result<()>) -> Result<()> {
        let (source, copy) = (&self.tvm.package, folder.join(PACKAGE));
        // A broken link is passed over, as Python does.
        let entries = WalkDir::new(source).follow_links(true).into_iter().flatten().collect_vec();
        for entry in entries {
            let name = entry.path().strip_prefix(source).expect("it lies in the package");
            let path = copy.join(name);
            match self.patch.files.get(&*name.to_string_lossy()) {
                Some((_, mended)) => fs::write(&path, mended),
                None if entry.file_type().is_dir() => fs::create_dir(&path),
                None => place(entry.path(), &path),
            }
            .map_err(Error::io(&path))?;
        }
        // A checkout keeps its libraries outside the package, where a copy would not look.
        let is_ffi = |path: &Path| path.file_name().is_some_and(|name| name.to_string_lossy().contains("tvm_ffi"));
        for library in self.tvm.libraries.iter().filter(|library| !is_ffi(library)) {
            let path = copy.join("lib").join(library.file_name().unwrap_or_default());
            if !path.exists() {
                fs::create_dir_all(copy.join("lib")).and_then(|()| place(library, &path)).map_err(Error::io(&path))?;
            }
        }
        Ok(())
    }

    fn link_ffi(&self, folder: &Path) -> Result<()> {
        let Some(own) = self.tvm_path else { return Ok(()) };
        let entries = fs::read_dir(own.canonicalize().map_err(Error::io(own))?).map_err(Error::io(own))?.flatten();
        for entry in entries.filter(|entry| entry.file_name().to_string_lossy().contains("tvm_ffi")) {
            let link = folder.join(entry.file_name());
            if !link.exists() {
                symlink(entry.path(), &link).map_err(Error::io(&link))?;
            }
        }
        Ok(())
    }

    /// A copy for one run. Its unchanged files are links, their bytecode too, so it is quick to make and to import.
    pub fn scratch(&self) -> Result<TempDir> {
        let folder = TempDir::with_prefix("quantfuzz-mended-").map_err(Error::io(&std::env::temp_dir()))?;
        self.write(folder.path(), |from, to| symlink(from, to))?;
        self.link_ffi(folder.path()).map(|()| folder)
    }

    /// A copy to keep and to edit, which shares no file with the original, and the diff. It replaces an earlier
    /// copy only if nobody has changed that.
    pub fn save(&self, folder: &Path) -> Result<()> {
        if !may_replace(folder)? {
            let what = format!("a {PACKAGE} or a {DIFF_FILE} that `patch` did not write, or that was edited since");
            return Err(Error::Input(format!("{} holds {what}; name another --out", folder.display())));
        }
        let staged = fs::create_dir_all(folder).and_then(|()| TempDir::with_prefix_in(".patch-", folder));
        let staged = staged.map_err(Error::io(folder))?;
        let is_bytecode = |file: &Path| file.extension().is_some_and(|end| end == "pyc");
        self.write(staged.path(), |from, to| if is_bytecode(from) { Ok(()) } else { fs::copy(from, to).map(drop) })?;
        let fixes = self.patch.applied.iter().map(|fix| format!("{}: {}\n", fix.name, fix.summary)).join("");
        let diff = format!("{fixes}\n{}\n\n{}", seal(staged.path())?, self.patch.diff());
        let commit = || {
            fs::write(staged.path().join(DIFF_FILE), diff)?;
            if folder.join(PACKAGE).exists() {
                fs::rename(folder.join(PACKAGE), staged.path().join("earlier"))?;
            }
            [PACKAGE, DIFF_FILE].iter().try_for_each(|name| fs::rename(staged.path().join(name), folder.join(name)))
        };
        commit().map_err(Error::io(folder))?;
        self.link_ffi(folder)
    }
}
