//! The other shards of a campaign: those whose output folders stand beside its own.

use std::collections::HashSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use super::layout::{CLAIMS, FINDINGS, SEEDS};
use super::seeds::Seed;
use super::{Record, case_files, folder_of, load_case};
use crate::case::Case;
use crate::digest;
use crate::error::{Error, Result};

/// They are only read. A file of theirs that cannot be read is theirs to report.
pub struct Peers {
    own: PathBuf,
    /// The files that have been taken over.
    taken: Mutex<HashSet<PathBuf>>,
}

impl Peers {
    /// Makes `out` a shard's folder.
    pub fn join(out: &Path) -> Result<Self> {
        let own = fs::create_dir_all(out.join(CLAIMS)).and_then(|()| out.canonicalize()).map_err(Error::io(out))?;
        Ok(Self { own, taken: Mutex::default() })
    }

    fn folders(&self) -> impl Iterator<Item = PathBuf> {
        let beside = fs::read_dir(folder_of(&self.own)).into_iter().flatten().flatten().map(|entry| entry.path());
        beside.filter(|folder| folder.join(CLAIMS).is_dir() && folder.canonicalize().is_ok_and(|own| own != self.own))
    }

    /// What `read` makes of the files in one of their subfolders that it has not made anything of before.
    fn take<T>(&self, subfolder: &str, read: impl Fn(&Path) -> Option<T>) -> Vec<T> {
        let files = self.folders().flat_map(|folder| case_files(&folder.join(subfolder)).unwrap_or_default());
        let mut taken = self.taken.lock().expect("no holder panics");
        let new = |file: PathBuf| (!taken.contains(&file)).then(|| read(&file))?.inspect(|_| _ = taken.insert(file));
        files.filter_map(new).collect()
    }

    /// The findings that they have minimized since the last call.
    pub fn findings(&self) -> Vec<Case> {
        let read = |file: &Path| Record::lone(load_case(file).ok()?, file.into()).filter(Record::is_minimal);
        self.take(FINDINGS, |file| read(file).map(|record| record.case))
    }

    pub fn seeds(&self) -> Vec<Seed> {
        self.take(SEEDS, |file| Seed::read(file).ok())
    }

    /// The sole right to minimize an occurrence of this kind, for as long as the file is open. There is none while
    /// another shard has it.
    pub fn claim(&self, kind: &str) -> Result<Option<File>> {
        let name = Path::new(CLAIMS).join(digest(kind));
        let own = File::create(self.own.join(&name)).and_then(|file| file.lock().map(|()| file));
        let own = own.map_err(Error::io(&self.own))?;
        let is_held =
            |folder: PathBuf| File::open(folder.join(&name)).is_ok_and(|file| file.try_lock_shared().is_err());
        Ok((!self.folders().any(is_held)).then_some(own))
    }
}

#[test]
fn one_shard_at_a_time_has_a_claim() {
    let parent = tempfile::tempdir().unwrap();
    let [first, second] = ["1", "2"].map(|name| Peers::join(&parent.path().join(name)).unwrap());
    let claim = first.claim("pool").unwrap();
    assert!(claim.is_some() && second.claim("pool").unwrap().is_none() && second.claim("conv").unwrap().is_some());
    drop(claim);
    assert!(second.claim("pool").unwrap().is_some());
}
