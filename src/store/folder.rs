//! An output folder: where each finding goes, and what may be replaced or removed.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::files::Written;
use super::layout::{CASE_FILE, EVIDENCE_FILE, FINDINGS, REPORT_FILE, REPRO_FILE, WAITING};
use super::{Record, Skipped, write_atomically};
use crate::case::Case;
use crate::digest;
use crate::error::{Error, Result};
use crate::triage::{alternatives, are_recorded_alike};

const FINDING_FILES: [&str; 4] = [CASE_FILE, REPRO_FILE, REPORT_FILE, EVIDENCE_FILE];

/// Where a finding is to be stored.
pub enum Place {
    Free {
        id: String,
        folder: PathBuf,
    },
    /// The same case is there already, with files that the user may have edited.
    Taken(Box<Record>),
}

/// An output folder, held by one process at a time.
pub struct Store {
    root: PathBuf,
    _lock: File,
}

/// Whether all of a finding's files are as quantfuzz wrote them.
pub fn is_unedited(folder: &Path) -> bool {
    let written = Written::in_folder(folder);
    FINDING_FILES.iter().all(|name| written.may_replace(name))
}

impl Store {
    /// Where a finding is put together, or taken apart, out of readers' sight.
    const SCRATCH: &str = ".scratch";

    pub fn open(root: &Path) -> Result<Self> {
        let findings = root.join(FINDINGS);
        fs::create_dir_all(&findings).map_err(Error::io(&findings))?;
        let lock = File::create(root.join(".lock")).map_err(Error::io(root))?;
        lock.try_lock().map_err(|_| {
            Error::Input(format!("another quantfuzz is writing to {}; give each its own --out", root.display()))
        })?;
        Ok(Self { root: root.into(), _lock: lock })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn has_folder(&self, id: &str) -> bool {
        self.root.join(FINDINGS).join(id).exists()
    }

    /// The place for the finding that a case records. It keeps its id unless another bug has that, here or
    /// where `is_taken` says. It replaces only unedited files: of the same bug, or of a case that it `covers`.
    pub fn place(&self, id: &str, case: &Case, is_taken: impl Fn(&str) -> bool, covers: &[PathBuf]) -> Place {
        let mut is_contested = false;
        for name in alternatives(id) {
            let folder = self.root.join(FINDINGS).join(&name);
            let stored = Record::load(&folder.join(CASE_FILE), &mut Skipped::default()).ok().flatten();
            let is_covered = stored.as_ref().is_some_and(|stored| covers.contains(&stored.path));
            let same = stored.as_ref().filter(|stored| are_recorded_alike(&stored.case, case));
            let is_other_bug = (stored.is_some() && same.is_none() || is_taken(&name)) && !is_covered;
            is_contested |= is_other_bug || same.is_some();
            match same {
                _ if is_other_bug => {}
                Some(same) if is_unedited(&folder) => return Place::Free { id: same.id().into(), folder },
                Some(same) if (&same.case.graph, &same.case.options) == (&case.graph, &case.options) => {
                    return Place::Taken(same.clone().into());
                }
                None if !folder.exists() || (is_covered && is_unedited(&folder)) => {
                    return Place::Free { id: if is_contested { name } else { id.into() }, folder };
                }
                _ => {}
            }
        }
        unreachable!("there is no end of names")
    }

    /// Adds a JSON file to one of the folders, under another name if need be, and gives its path.
    pub fn add(&self, folder: &str, name: &str, contents: &[u8]) -> Result<PathBuf> {
        let folder = self.root.join(folder);
        fs::create_dir_all(&folder).map_err(Error::io(&folder))?;
        let mut files = alternatives(name).map(|name| folder.join(format!("{name}.json")));
        let file = files.find(|file| !file.exists() || fs::read(file).is_ok_and(|stored| stored == contents));
        let file = file.expect("there is no end of names");
        write_atomically(&file, contents).map(|()| file)
    }

    /// Adds a case that is no finding to one of the folders, and gives its file.
    pub fn add_case(&self, folder: &str, case: &Case) -> Result<PathBuf> {
        let text = case.to_json();
        self.add(folder, &format!("{}-{}", case.route, digest(&text)), text.as_bytes())
    }

    /// The occurrences that wait in an output folder.
    pub fn waiting(out: &Path, skipped: &mut Skipped) -> Result<Vec<Record>> {
        let folder = out.join(WAITING);
        if folder.is_dir() { Record::all(&folder, skipped) } else { Ok(vec![]) }
    }

    fn empty_scratch(&self) -> io::Result<PathBuf> {
        let scratch = self.root.join(Self::SCRATCH);
        if scratch.exists() {
            fs::remove_dir_all(&scratch)?;
        }
        Ok(scratch)
    }

    /// Has `write` fill a finding's folder. A new finding appears whole or not at all.
    pub fn save(&self, folder: &Path, write: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        if folder.is_dir() {
            return write(folder);
        }
        let scratch = self.empty_scratch().and_then(|scratch| fs::create_dir(&scratch).map(|()| scratch));
        let scratch = scratch.map_err(Error::io(&self.root))?;
        write(&scratch)?;
        fs::rename(scratch, folder).map_err(Error::io(folder))
    }

    /// Removes a stored case, with the other files of its finding. A file that someone added or edited stays.
    pub fn remove(&self, case: &Path) -> Result<()> {
        let removed = match case.parent().filter(|_| case.ends_with(CASE_FILE)) {
            Some(folder) => self.remove_finding(folder),
            None => fs::remove_file(case),
        };
        removed.or_else(|error| if case.exists() { Err(Error::io(case)(error)) } else { Ok(()) })
    }

    fn remove_finding(&self, folder: &Path) -> io::Result<()> {
        let written = Written::in_folder(folder);
        if written.lists(CASE_FILE) && !written.may_replace(CASE_FILE) {
            return Ok(());
        }
        let prose = [REPORT_FILE, REPRO_FILE].into_iter().filter(|name| written.may_replace(name));
        let own = prose.chain([EVIDENCE_FILE, Written::FILE, CASE_FILE]).map(|name| folder.join(name));
        let own = own.filter(|file| file.exists()).collect_vec();
        if fs::read_dir(folder)?.count() > own.len() {
            return own.iter().try_for_each(fs::remove_file);
        }
        fs::rename(folder, self.empty_scratch()?)?;
        self.empty_scratch().map(drop)
    }
}
