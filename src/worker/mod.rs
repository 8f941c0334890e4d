//! Workers: warm Python processes that run programs in the frameworks and in TVM.

mod process;
mod protocol;

use std::time::Duration;

pub use protocol::{Batch, Coverage, Failure, Reply, Request, Stage, Versions};

use self::process::Process;
use crate::error::{Error, Result};
use crate::toolchain::Toolchain;

/// How long after its own alarm a worker may stay silent before it is killed.
const GRACE: Duration = Duration::from_secs(20);

/// One toolchain's worker, which is replaced whenever it fails.
pub struct Worker {
    toolchain: Toolchain,
    preload: Vec<&'static str>,
    process: Option<Process>,
    pub versions: Versions,
}

impl Worker {
    /// Starts a worker that has imported the modules `preload`.
    pub fn start(toolchain: Toolchain, preload: Vec<&'static str>) -> Result<Self> {
        let (process, versions) = Process::start(&toolchain, &preload)?;
        Ok(Self { toolchain, preload, process: Some(process), versions })
    }

    fn try_run(&mut self, request: &Request) -> Result<Reply> {
        let mut process = match self.process.take() {
            Some(process) => process,
            None => Process::start(&self.toolchain, &self.preload)?.0,
        };
        let (header, payload) = request.encode();
        process.send(&header, &payload)?;
        let (header, payload) = process.receive(request.timeout + GRACE)?;
        let reply = Reply::decode(&header, &payload, request.samples.len())?;
        self.process = Some(process);
        Ok(reply)
    }

    /// Runs a program. A crash in it is a reply; an error means that the worker itself is broken.
    pub fn run(&mut self, request: &Request) -> Result<Reply> {
        self.try_run(request).or_else(|error| match error {
            Error::Worker(_) => self.try_run(request),
            other => Err(other),
        })
    }

    /// Makes the next request run in a process that has run nothing before.
    pub fn refresh(&mut self) {
        self.process.take_if(|process| process.send(br#"{"retire": true}"#, &[]).is_err());
    }
}
