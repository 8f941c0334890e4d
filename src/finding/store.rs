//! Findings and cases on disk.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::{Record, Skipped, alternatives};
use crate::case::Case;
use crate::digest;
use crate::error::{Error, Result};
use crate::route::Route;

pub const CASE_FILE: &str = "case.json";
pub const REPRO_FILE: &str = "repro.py";
pub const EVIDENCE_FILE: &str = "evidence.json";
pub const REPORT_FILE: &str = "report.md";
pub const FINDING_FILES: [&str; 4] = [CASE_FILE, REPRO_FILE, REPORT_FILE, EVIDENCE_FILE];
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
    let is_json = |entry: &PathBuf| entry.extension().is_some_and(|end| end.eq_ignore_ascii_case("json"));
    let wanted = entries.into_iter().filter(|entry| !is_hidden(entry) && (entry.is_dir() || is_json(entry)));
    // An entry that cannot be looked into is listed itself, so that its reader names it.
    Ok(wanted.sorted().flat_map(|entry| case_files(&entry).unwrap_or_else(|_| vec![entry])).collect())
}

/// The cases at or under these paths.
pub fn load_cases(paths: impl IntoIterator<Item = impl AsRef<Path>>, skipped: &mut Skipped) -> Result<Vec<Case>> {
    let files: Vec<_> = paths.into_iter().map(|path| case_files(path.as_ref())).flatten_ok().try_collect()?;
    Ok(files.iter().filter_map(|path| skipped.or_note(path, load_case(path))).collect())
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
    /// The sightings that are not minimized yet, beyond the first of each id.
    const WAITING: &str = "waiting";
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

    /// Where the finding with this id is kept. A place that holds anything damaged is passed over.
    pub fn folder(&self, id: &str) -> PathBuf {
        let is_usable = |folder: &PathBuf| {
            let skipped = &mut Skipped::default();
            !folder.exists() || Record::load(&folder.join(CASE_FILE), skipped).is_ok() && skipped.0.is_empty()
        };
        let mut folders = alternatives(id).map(|name| self.root.join(Self::FINDINGS).join(name));
        folders.find(is_usable).expect("there is no end of names")
    }

    pub fn record(&self, id: &str) -> Option<Record> {
        Record::load(&self.folder(id).join(CASE_FILE), &mut Skipped::default()).ok()?
    }

    /// Stores a sighting that has no finding of its own, and gives its file.
    pub fn keep_waiting(&self, case: &Case) -> Result<PathBuf> {
        let (folder, text) = (self.root.join(Self::WAITING), case.to_json());
        fs::create_dir_all(&folder).map_err(Error::io(&folder))?;
        let name = format!("{}-{}", case.route, digest(&text));
        let mut files = alternatives(&name).map(|name| folder.join(format!("{name}.json")));
        let file = files.find(|file| !file.exists() || fs::read_to_string(file).is_ok_and(|stored| stored == text));
        let file = file.expect("there is no end of names");
        write_atomically(&file, &text).map(|()| file)
    }

    /// The sightings that wait in an output folder.
    pub fn waiting(out: &Path, skipped: &mut Skipped) -> Result<Vec<Record>> {
        let folder = out.join(Self::WAITING);
        if folder.is_dir() { Record::all(&folder, skipped) } else { Ok(vec![]) }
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

    /// Removes a stored case, with the other files of its finding. A file that someone added stays.
    pub fn remove(&self, case: &Path) -> Result<()> {
        let removed = match case.parent().filter(|_| case.ends_with(CASE_FILE)) {
            Some(folder) => self.remove_finding(folder),
            None => fs::remove_file(case),
        };
        removed.or_else(|error| if case.exists() { Err(Error::io(case)(error)) } else { Ok(()) })
    }

    fn remove_finding(&self, folder: &Path) -> io::Result<()> {
        let own = FINDING_FILES.iter().map(|name| folder.join(name)).filter(|file| file.exists()).collect_vec();
        if fs::read_dir(folder)?.count() > own.len() {
            return own.iter().rev().try_for_each(fs::remove_file);
        }
        fs::rename(folder, self.empty_scratch()?)?;
        self.empty_scratch().map(drop)
    }
}
