//! Workers: warm Python processes that run programs in the frameworks and in TVM.

mod process;
mod protocol;

use std::time::Duration;

use serde::de::DeserializeOwned;

pub use protocol::{Batch, Call, Coverage, Failure, Reply, Request, Stage, Versions};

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

    /// Sends one message and decodes its reply. A process that breaks is replaced once.
    fn exchange<T>(
        &mut self,
        (header, payload): (Vec<u8>, Vec<u8>),
        timeout: Duration,
        decode: impl Fn(&[u8], &[u8]) -> Result<T>,
    ) -> Result<T> {
        let mut attempt = || {
            let mut process = match self.process.take() {
                Some(process) => process,
                None => Process::start(&self.toolchain, &self.preload)?.0,
            };
            process.send(&header, &payload)?;
            let (header, payload) = process.receive(timeout + GRACE)?;
            let reply = decode(&header, &payload)?;
            self.process = Some(process);
            Ok(reply)
        };
        attempt().or_else(|error| match error {
            Error::Worker(_) => attempt(),
            other => Err(other),
        })
    }

    /// Runs a program. A crash in it is a reply; an error means that the worker itself is broken.
    pub fn run(&mut self, request: &Request) -> Result<Reply> {
        let decode = |header: &[u8], payload: &[u8]| Reply::decode(header, payload, request.samples.len());
        self.exchange(request.encode(), request.timeout, decode)
    }

    /// Calls a Python function, and gives what it returns or how it failed.
    pub fn call<T: DeserializeOwned>(&mut self, call: &Call) -> Result<Result<T, Failure>> {
        self.exchange((call.encode(), vec![]), call.timeout, |header, _| Call::decode(header))
    }

    /// Makes the next request run in a process that has run nothing before.
    pub fn refresh(&mut self) {
        self.process.take_if(|process| process.send(br#"{"retire": true}"#, &[]).is_err());
    }
}
