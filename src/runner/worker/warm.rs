//! Keeps workers from one command to the next, in a process that runs many.

use std::sync::{Mutex, MutexGuard, PoisonError};

use super::{Runner, Worker};
use crate::error::Result;
use crate::runner::Toolchain;

/// Each holds a TVM and its frameworks in memory.
const MOST_IDLE: usize = 3;

/// The most recently used is last. Without a list, a worker ends with the harness that started it.
static IDLE: Mutex<Option<Vec<Worker>>> = Mutex::new(None);

fn idle() -> MutexGuard<'static, Option<Vec<Worker>>> {
    IDLE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `commands`, whose harnesses hand their workers on to each other, and then ends those.
pub fn keeping_warm<T>(commands: impl FnOnce() -> T) -> T {
    *idle() = Some(vec![]);
    let result = commands();
    let workers = idle().take();
    workers.into_iter().flatten().for_each(Worker::end);
    result
}

impl Worker {
    /// An idle worker of this toolchain that has imported `preload`, or else a new one.
    pub fn warm_or_new(toolchain: Toolchain, preload: Vec<&'static str>) -> Result<Self> {
        let fits = |own: &Self| own.toolchain == toolchain && preload.iter().all(|name| own.preload.contains(name));
        let warm = idle().as_mut().and_then(|workers| Some(workers.remove(workers.iter().rposition(fits)?)));
        warm.map_or_else(|| Self::start(toolchain, preload), Ok)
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
            workers.push(kept);
            (workers.len() > MOST_IDLE).then(|| workers.remove(0))
        });
        oldest.into_iter().for_each(Self::end);
    }
}
