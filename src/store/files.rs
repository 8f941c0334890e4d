//! Finding, reading and writing files, so that none is passed over in silence and none of the user's is lost.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use itertools::Itertools;
use walkdir::WalkDir;

use super::layout::{CASE_FILE, EVIDENCE_FILE};
use super::{Skipped, layout, migrate, read_json};
use crate::case::{Case, Expected, Verdict, pretty};
use crate::digest;
use crate::error::{Error, Result};
use crate::route::Route;

const MAX_CASE_BYTES: u64 = 256 << 20;
const MAX_ARTIFACT_BYTES: u64 = 1 << 20;

pub fn load_case(path: &Path) -> Result<Case> {
    let problem = |what: &dyn std::fmt::Display| Error::Input(format!("{}: {what}", path.display()));
    if fs::metadata(path).map_err(Error::io(path))?.len() > MAX_CASE_BYTES {
        return Err(problem(&format_args!("a case may be {} MB at most", MAX_CASE_BYTES >> 20)));
    }
    let text = fs::read_to_string(path).map_err(Error::io(path))?;
    let case = Case::from_json(&text).and_then(|case| case.check().map(|_| case)).map_err(|error| problem(&error))?;
    Ok(migrate::migrated(case, path))
}

/// Changes the record of a stored case, and gives it. This needs no hold on the output folder, so a finding can be
/// marked while a campaign runs.
pub fn amend(path: &Path, change: impl FnOnce(&mut Expected)) -> Result<Expected> {
    let folder = folder_of(path);
    let _lock = fs::File::open(folder).and_then(|open| open.lock().map(|()| open)).map_err(Error::io(folder))?;
    let case = load_case(path)?;
    let mut expected = case.expected.clone().unwrap_or(Expected::new(Verdict::Undecided));
    change(&mut expected);
    if case.expected.as_ref() != Some(&expected) {
        let (text, written) = (case.recording(expected.clone()).to_json(), Written::in_folder(folder));
        match path.ends_with(CASE_FILE) && written.may_replace(CASE_FILE) {
            true => written.write(&[(CASE_FILE, text)])?,
            false => write_atomically(path, text)?,
        }
    }
    Ok(expected)
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// The case that a libFuzzer target of this route makes of a file.
pub fn load_artifact(path: &Path, route: Route) -> Result<Case> {
    if fs::metadata(path).map_err(Error::io(path))?.len() > MAX_ARTIFACT_BYTES {
        return Err(Error::Input(format!("{}: an artifact may be 1 MB at most", path.display())));
    }
    Ok(Case::from_bytes(route, &fs::read(path).map_err(Error::io(path))?))
}

pub fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension))
}

/// The files under a folder, to any depth and in order of their names. Hidden ones are left out, and so is what
/// an output folder keeps beside its findings. An entry that cannot be looked into is listed itself, so that
/// its reader names it.
pub fn files_under(folder: &Path, is_wanted: impl Fn(&Path) -> bool) -> Result<Vec<PathBuf>> {
    fs::metadata(folder).map_err(Error::io(folder))?;
    let is_listed = |entry: &walkdir::DirEntry| {
        let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
        entry.depth() == 0 || !(is_hidden || layout::is_bookkeeping(entry.path()))
    };
    let entries = WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter().filter_entry(is_listed);
    let file = |entry: Result<walkdir::DirEntry, walkdir::Error>| match entry {
        Ok(entry) if entry.file_type().is_dir() => None,
        Ok(entry) => (entry.depth() == 0 || is_wanted(entry.path())).then(|| entry.into_path()),
        // A link back to a folder above leads to nothing new.
        Err(error) => error.path().filter(|_| error.loop_ancestor().is_none()).map(PathBuf::from),
    };
    Ok(entries.filter_map(file).collect())
}

/// The case files at or under `path`.
pub fn case_files(path: &Path) -> Result<Vec<PathBuf>> {
    // What else a finding's folder holds is its evidence, or the user's notes.
    let is_in_finding = |file: &Path| file.with_file_name(EVIDENCE_FILE).exists() && !file.ends_with(CASE_FILE);
    files_under(path, |file| has_extension(file, "json") && !is_in_finding(file))
}

/// The cases at or under these paths.
pub fn load_cases(paths: impl IntoIterator<Item = impl AsRef<Path>>, skipped: &mut Skipped) -> Result<Vec<Case>> {
    let files: Vec<_> = paths.into_iter().map(|path| case_files(path.as_ref())).flatten_ok().try_collect()?;
    Ok(files.iter().filter_map(|path| skipped.or_note(path, load_case(path))).collect())
}

/// Writes a file so that a reader sees the old contents or the new, never a part. A link, a pipe or a device
/// stays what it is, and is written through.
pub fn write_atomically(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    let write = || {
        let existing = fs::symlink_metadata(path).ok();
        if existing.as_ref().is_some_and(|file| !file.is_file() || file.nlink() > 1) {
            return fs::write(path, contents);
        }
        let permissions = existing.map_or(PermissionsExt::from_mode(0o666), |file| file.permissions());
        let mut file = tempfile::Builder::new().permissions(permissions).tempfile_in(folder_of(path))?;
        file.write_all(contents.as_ref())?;
        file.as_file().sync_all()?;
        file.persist(path).map(drop).map_err(io::Error::from)
    };
    write().map_err(Error::io(path))
}

/// The digests of the files that quantfuzz wrote into a folder. Only those that are still so may be replaced.
pub struct Written {
    folder: PathBuf,
    digests: BTreeMap<String, String>,
}

impl Written {
    pub const FILE: &str = ".quantfuzz";

    pub fn in_folder(folder: &Path) -> Self {
        Self { folder: folder.into(), digests: read_json(&folder.join(Self::FILE)).ok().flatten().unwrap_or_default() }
    }

    pub fn lists(&self, name: &str) -> bool {
        self.digests.contains_key(name)
    }

    /// Whether writing this file would lose nothing of the user's.
    pub fn may_replace(&self, name: &str) -> bool {
        let path = self.folder.join(name);
        let is_ours = || fs::read(&path).is_ok_and(|bytes| self.digests.get(name) == Some(&digest(bytes)));
        fs::symlink_metadata(&path).is_err() || is_ours()
    }

    pub fn write(mut self, files: &[(impl AsRef<str>, impl AsRef<[u8]>)]) -> Result<()> {
        for (name, contents) in files {
            write_atomically(&self.folder.join(name.as_ref()), contents)?;
            self.digests.insert(name.as_ref().into(), digest(contents));
        }
        write_atomically(&self.folder.join(Self::FILE), pretty(&self.digests))
    }
}
