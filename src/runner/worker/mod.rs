//! Workers: warm Python processes that run programs in the frameworks and in TVM.

mod clock;
mod frame;
mod log;
mod process;
mod protocol;
pub mod room;
#[cfg(test)]
mod tests;
mod warm;

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::Value;

pub use protocol::{Batch, Call, Coverage, Failure, Inferred, Origin, Reply, Request, Stage, Touched, Versions};
pub use warm::keeping_warm;

use self::frame::Message;
use self::process::Process;
use crate::error::{Error, Result};
use crate::runner::Toolchain;
use crate::target::Script;

/// The reply of a worker that hides PyTorch to a request that needs it.
const NEEDS_TORCH: &[u8] = br#"{"needs": "torch"}"#;

/// Runs programs in the frameworks and in one TVM. A [`Worker`] is the real one.
pub trait Runner: Send {
    fn versions(&self) -> &Versions;

    /// Runs a case's program. A crash in it is a reply; an error means that the runner itself is broken.
    fn run(&mut self, request: &Request) -> Result<Reply>;

    /// Calls a Python function, and gives what it returns or how it failed.
    fn call_json(&mut self, call: &Call) -> Result<Result<Value, Failure>>;

    /// Readies it for requests with this build script. What a script registers in TVM stays in its
    /// process, where it would change the stock build or another script's.
    fn serve(&mut self, script: Option<&Script>);

    /// Makes the next request run in a process that has run nothing before.
    fn refresh(&mut self);
}

impl dyn Runner + '_ {
    pub fn call<T: DeserializeOwned>(&mut self, call: &Call) -> Result<Result<T, Failure>> {
        match self.call_json(call)? {
            Ok(answer) => serde_json::from_value(answer).map(Ok).map_err(protocol::garbage),
            Err(failure) => Ok(Err(failure)),
        }
    }
}

/// One toolchain's worker, which is replaced whenever it fails.
pub struct Worker {
    toolchain: Toolchain,
    preload: Vec<&'static str>,
    process: Option<Process>,
    pub versions: Versions,
    /// The build script that its process may have run.
    script: Option<Script>,
}

impl Worker {
    /// Starts a worker that has imported the modules `preload`. Unless one of them is PyTorch's, it
    /// does without PyTorch, and starts again with it when a request first needs it.
    pub fn start(toolchain: Toolchain, preload: Vec<&'static str>) -> Result<Self> {
        let (process, versions) = Process::start(&toolchain, &preload)?;
        Ok(Self { toolchain, preload, process: Some(process), versions, script: None })
    }

    fn take_process(&mut self) -> Result<Process> {
        if let Some(process) = self.process.take() {
            return Ok(process);
        }
        let (process, versions) = Process::start(&self.toolchain, &self.preload)?;
        self.versions = versions;
        Ok(process)
    }

    /// Sends one message and decodes its reply. A process that breaks is replaced once.
    fn exchange<T>(
        &mut self,
        (header, payload): (Vec<u8>, Vec<u8>),
        timeout: Duration,
        decode: impl Fn(Message) -> Result<T>,
    ) -> Result<T> {
        let mut attempt = || loop {
            let mut process = self.take_process()?;
            process.send(&header, &payload)?;
            let message = process.receive(timeout)?;
            if message.header == NEEDS_TORCH {
                self.preload.push("torch");
                continue;
            }
            let reply = decode(message)?;
            self.process = Some(process);
            return Ok(reply);
        };
        attempt().or_else(|error| match error {
            Error::Worker(_) => attempt(),
            other => Err(other),
        })
    }

    fn explain(&self, failure: Option<&mut Failure>) {
        if let (Some(process), Some(failure)) = (&self.process, failure) {
            process.explain(failure);
        }
    }
}

impl Runner for Worker {
    fn versions(&self) -> &Versions {
        &self.versions
    }

    fn run(&mut self, request: &Request) -> Result<Reply> {
        if let Err(lack) = room::check(request.encoding_bytes()) {
            return Ok(Reply::out_of_memory(lack));
        }
        let decode = |Message { header, payload }| match payload {
            Ok(payload) => Reply::decode(&header, &payload, request.samples.len()),
            Err(lack) => Ok(Reply::out_of_memory(lack)),
        };
        let mut reply = self.exchange(request.encode(), request.timeout, decode)?;
        self.explain(reply.failure.as_mut());
        Ok(reply)
    }

    fn call_json(&mut self, call: &Call) -> Result<Result<Value, Failure>> {
        let mut answer = self.exchange((call.encode(), vec![]), call.timeout, |reply| Call::decode(&reply.header))?;
        self.explain(answer.as_mut().err());
        Ok(answer)
    }

    fn serve(&mut self, script: Option<&Script>) {
        if self.script.as_ref() != script && std::mem::replace(&mut self.script, script.cloned()).is_some() {
            self.refresh();
        }
    }

    fn refresh(&mut self) {
        self.process.take_if(|process| process.send(br#"{"retire": true}"#, &[]).is_err());
    }
}
