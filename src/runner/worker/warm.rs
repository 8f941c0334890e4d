//! Keeps workers from one command to the next, in a process that runs many.

use std::sync::{Mutex, MutexGuard, PoisonError};

use walkdir::WalkDir;
use walkdir::os::unix::MetadataExt;

use super::{Runner, Worker};
use crate::error::Result;
use crate::runner::{Installation, Toolchain};

/// Each holds a TVM and its frameworks in memory.
const MOST_IDLE: usize = 3;

/// How many files a TVM has, and when the last of them changed.
type Stamp = (usize, Option<(i64, i64)>);
type Idle = Option<Vec<(Worker, Stamp)>>;

/// The most recently used is last. Without a list, a worker ends with the harness that started it.
static IDLE: Mutex<Idle> = Mutex::new(None);

fn idle() -> MutexGuard<'static, Idle> {
    IDLE.lock().unwrap_or_else(PoisonError::into_inner)
}

fn stamp(Installation { package, libraries, .. }: &Installation) -> Stamp {
    let walk =
        |root| WalkDir::new(root).follow_links(true).into_iter().filter_entry(|e| e.file_name() != "__pycache__");
    let files = libraries.iter().chain([package]).flat_map(walk).flatten().filter_map(|entry| entry.metadata().ok());
    let times: Vec<_> = files.filter(|file| file.is_file()).map(|file| (file.ctime(), file.ctime_nsec())).collect();
    (times.len(), times.into_iter().max())
}

/// Runs `commands`, whose harnesses hand their workers on to each other, and then ends those.
pub fn keeping_warm<T>(commands: impl FnOnce() -> T) -> T {
    *idle() = Some(vec![]);
    let result = commands();
    let workers = idle().take();
    workers.into_iter().flatten().for_each(|(worker, _)| worker.end());
    result
}

impl Worker {
    /// An idle worker of this toolchain that has imported `preload`, or a new one if there is none or its TVM was edited.
    pub fn warm_or_new(toolchain: Toolchain, preload: Vec<&'static str>) -> Result<Self> {
        let fits =
            |(own, _): &(Self, _)| own.toolchain == toolchain && preload.iter().all(|name| own.preload.contains(name));
        let warm = idle().as_mut().and_then(|workers| Some(workers.remove(workers.iter().rposition(fits)?)));
        match warm {
            Some((worker, then)) if then == stamp(&worker.versions.installation) => return Ok(worker),
            Some((stale, _)) => stale.end(),
            None => {}
        }
        Self::start(toolchain, preload)
    }

    fn end(mut self) {
        self.process = None;
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if self.process.is_none() || idle().is_none() {
            return;
        }
        // The files that a build script reads may be others by the next command.
        self.serve(None);
        let (toolchain, preload, versions) = (self.toolchain.clone(), self.preload.clone(), self.versions.clone());
        let kept = Self { toolchain, preload, versions, process: self.process.take(), script: None };
        let oldest = idle().as_mut().and_then(|workers| {
            workers.push((kept, stamp(&self.versions.installation)));
            (workers.len() > MOST_IDLE).then(|| workers.remove(0))
        });
        oldest.into_iter().for_each(|(worker, _)| worker.end());
    }
}
