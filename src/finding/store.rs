//! Findings and cases on disk.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::Record;
use crate::case::Case;
use crate::error::{Error, Result};
use crate::route::Route;

pub const CASE_FILE: &str = "case.json";
pub const REPRO_FILE: &str = "repro.py";
pub const EVIDENCE_FILE: &str = "evidence.json";
const MAX_CASE_BYTES: u64 = 256 << 20;
const MAX_ARTIFACT_BYTES: u64 = 1 << 20;

pub fn load_case(path: &Path) -> Result<Case> {
    let problem = |what: &dyn std::fmt::Display| Error::Input(format!("{}: {what}", path.display()));
    if fs::metadata(path).map_err(Error::io(path))?.len() > MAX_CASE_BYTES {
        return Err(problem(&format_args!("a case may be {} MB at most", MAX_CASE_BYTES >> 20)));
    }
    let text = fs::read_to_string(path).map_err(Error::io(path))?;
    Case::from_json(&text).and_then(|case| case.check().map(|_| case)).map_err(|error| problem(&error))
}

/// The case that a libFuzzer target of this route makes of a file.
pub fn load_artifact(path: &Path, route: Route) -> Result<Case> {
    if fs::metadata(path).map_err(Error::io(path))?.len() > MAX_ARTIFACT_BYTES {
        return Err(Error::Input(format!("{}: an artifact may be 1 MB at most", path.display())));
    }
    Ok(route.case(&fs::read(path).map_err(Error::io(path))?))
}

/// The case files at or under `path`, in order of their names.
pub fn case_files(path: &Path) -> Result<Vec<PathBuf>> {
    if !fs::metadata(path).map_err(Error::io(path))?.is_dir() {
        return Ok(vec![path.into()]);
    }
    if path.join(CASE_FILE).is_file() {
        return Ok(vec![path.join(CASE_FILE)]);
    }
    if Store::is_at(path) {
        return case_files(&path.join(Store::FINDINGS));
    }
    let entries: Vec<_> = fs::read_dir(path)
        .and_then(|entries| entries.map_ok(|entry| entry.path()).collect())
        .map_err(Error::io(path))?;
    let is_hidden = |entry: &PathBuf| entry.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    let is_wanted =
        |entry: &PathBuf| !is_hidden(entry) && (entry.is_dir() || entry.extension().is_some_and(|end| end == "json"));
    entries.into_iter().filter(is_wanted).sorted().map(|entry| case_files(&entry)).flatten_ok().collect()
}

/// The cases at or under these paths.
pub fn load_cases(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Vec<Case>> {
    paths.into_iter().map(|path| case_files(path.as_ref())).flatten_ok().map(|path| load_case(&path?)).collect()
}

/// Replaces a file so that a reader sees the old contents or the new, never a part.
pub fn write_atomically(path: &Path, contents: &str) -> Result<()> {
    let write = || {
        let folder = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let readable = std::os::unix::fs::PermissionsExt::from_mode(0o666);
        let mut file = tempfile::Builder::new().permissions(readable).tempfile_in(folder)?;
        file.write_all(contents.as_bytes())?;
        file.as_file().sync_all()?;
        file.persist(path).map(drop).map_err(io::Error::from)
    };
    write().map_err(Error::io(path))
}

/// An output folder, held by one process at a time.
pub struct Store {
    root: PathBuf,
    _lock: File,
}

impl Store {
    const FINDINGS: &str = "findings";
    /// Where a finding is put together, or taken apart, out of readers' sight.
    const SCRATCH: &str = ".scratch";

    pub fn open(root: &Path) -> Result<Self> {
        let findings = root.join(Self::FINDINGS);
        fs::create_dir_all(&findings).map_err(Error::io(&findings))?;
        let lock = File::create(root.join(".lock")).map_err(Error::io(root))?;
        lock.try_lock().map_err(|_| {
            Error::Input(format!("another quantfuzz is writing to {}; give each its own --out", root.display()))
        })?;
        Ok(Self { root: root.into(), _lock: lock })
    }

    pub fn is_at(folder: &Path) -> bool {
        folder.join(Self::FINDINGS).is_dir()
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn folder(&self, id: &str) -> PathBuf {
        self.root.join(Self::FINDINGS).join(id)
    }

    fn empty_scratch(&self) -> io::Result<PathBuf> {
        let scratch = self.root.join(Self::SCRATCH);
        if scratch.exists() {
            fs::remove_dir_all(&scratch)?;
        }
        Ok(scratch)
    }

    /// Stores a finding's files. A new finding appears whole or not at all.
    pub fn save(&self, id: &str, files: &[(&str, String)]) -> Result<PathBuf> {
        let folder = self.folder(id);
        let write_into = |folder: &Path| {
            files.iter().try_for_each(|(name, contents)| write_atomically(&folder.join(name), contents))
        };
        if folder.is_dir() {
            write_into(&folder)?;
        } else {
            let scratch = self
                .empty_scratch()
                .and_then(|scratch| fs::create_dir(&scratch).map(|()| scratch))
                .map_err(Error::io(&self.root))?;
            write_into(&scratch)?;
            fs::rename(scratch, &folder).map_err(Error::io(&folder))?;
        }
        Ok(folder)
    }

    /// Stores a finding of another folder, with all its files.
    pub fn copy(&self, record: &Record) -> Result<()> {
        let id = record.id();
        if !id.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) || id.is_empty() {
            return Err(Error::Input(format!("{}: {id:?} is not the id of a finding", record.path.display())));
        }
        let names = [REPRO_FILE, "report.md", EVIDENCE_FILE];
        let beside = record.folder().into_iter().flat_map(|folder| names.map(|name| (name, folder.join(name))));
        let files = beside.filter(|(_, path)| path.is_file()).chain([(CASE_FILE, record.path.clone())]);
        let read = |(name, path): (_, PathBuf)| Ok((name, fs::read_to_string(&path).map_err(Error::io(&path))?));
        self.save(id, &files.map(read).collect::<Result<Vec<_>>>()?).map(drop)
    }

    pub fn remove(&self, id: &str) -> Result<()> {
        let folder = self.folder(id);
        let removed =
            self.empty_scratch().and_then(|scratch| fs::rename(&folder, scratch)).and_then(|()| self.empty_scratch());
        removed.map(drop).map_err(Error::io(&folder))
    }
}
