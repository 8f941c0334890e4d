//! One worker process with all that it starts, its scratch folder, and its time limit.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdin, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::thread;
use std::time::Duration;

use serde::Deserialize;
use serde_json::json;
use tempfile::TempDir;

use super::clock::{Clock, Load, Overrun};
use super::frame::{self, Message};
use super::log::Log;
use super::{Failure, Versions, room};
use crate::error::{Error, Result};
use crate::frontend::modules;
use crate::interrupt;
use crate::runner::Toolchain;

const BOOTSTRAP: &str = include_str!("../../../python/worker/bootstrap.py");
const MODULES: &[(&str, &str)] = modules! {
    "worker" / "qf_channel", "worker" / "qf_native", "worker" / "qf_coverage", "worker" / "qf_failure",
    "worker" / "qf_hidden", "worker" / "qf_imports", "worker" / "qf_inferred", "worker" / "qf_job",
    "worker" / "qf_kernels", "worker" / "qf_memo", "worker" / "qf_pack", "worker" / "qf_record",
    "worker" / "qf_zygote"
};
const START_LIMIT: Duration = Duration::from_secs(150);
/// How long a worker may take to answer once its time is up.
const GRACE: Duration = Duration::from_secs(5);
const LOOK_EVERY: Duration = Duration::from_millis(100);
const LINES_SHOWN: usize = 20;

pub struct Process {
    child: Child,
    requests: ChildStdin,
    replies: Receiver<io::Result<Message>>,
    log: Log,
    /// The folder of the package `tvm`, which no report should name.
    package: String,
    /// Of the request in progress.
    clock: Clock,
    overrun: Option<Overrun>,
    /// The worker's `TMPDIR`. It goes when the process does.
    scratch: TempDir,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Greeting {
    Ready { versions: Versions },
    Failed { error: String },
}

impl Process {
    fn spawn(toolchain: &Toolchain, scratch: TempDir) -> io::Result<Self> {
        let (log, printing) = Log::open()?;
        let (mut from_worker, replying) = io::pipe()?;
        let (sender, replies) = sync_channel(0);
        thread::Builder::new().spawn(move || while sender.send(frame::read(&mut from_worker)).is_ok() {})?;
        let mut command = toolchain.command();
        // In a group of its own, it does not get the terminal's Ctrl-C, and can be ended whole.
        command.args(["-c", BOOTSTRAP]).process_group(0);
        // The worker may remove the second. A script around Python could point the first elsewhere.
        command.env("TMPDIR", scratch.path()).env("QUANTFUZZ_SCRATCH", scratch.path());
        let mut child = command.stdin(Stdio::piped()).stdout(replying).stderr(printing).spawn()?;
        let requests = child.stdin.take().expect("it was piped");
        let (package, clock) = (String::new(), Clock::default());
        Ok(Self { child, requests, replies, log, package, clock, overrun: None, scratch })
    }

    fn greet(&mut self, start: &serde_json::Value) -> Result<Versions> {
        let line = format!("{start}\n");
        io::Write::write_all(&mut self.requests, line.as_bytes()).map_err(|_| self.fail("it ended"))?;
        let greeting = self.receive(START_LIMIT)?.header;
        match serde_json::from_slice(&greeting).map_err(|error| self.fail(error))? {
            Greeting::Ready { versions } => {
                self.package = versions.installation.package.to_string_lossy().into();
                Ok(versions)
            }
            Greeting::Failed { error } => Err(Error::Worker(error)),
        }
    }

    pub fn start(toolchain: &Toolchain, preload: &[&str]) -> Result<(Self, Versions)> {
        let problem = |what: String| Error::Toolchain(format!("{}: {what}", toolchain.python.display()));
        let scratch = TempDir::with_prefix("quantfuzz-worker-").map_err(Error::io(&std::env::temp_dir()))?;
        let mut process =
            Self::spawn(toolchain, scratch).map_err(|error| problem(format!("cannot be run: {error}")))?;
        let settings = json!({"tvm_path": toolchain.tvm_path, "preload": preload, "watched": toolchain.watched});
        match process.greet(&json!({"modules": MODULES, "settings": settings})) {
            Ok(versions) => Ok((process, versions)),
            Err(Error::Worker(what)) => Err(problem(what)),
            Err(other) => Err(other),
        }
    }

    fn signal(&self, signal: libc::c_int) {
        // SAFETY: `kill` has no memory effects. Only `drop` reaps the child, so its group is still its own.
        unsafe { libc::kill(-(self.child.id() as libc::pid_t), signal) };
    }

    fn fail(&self, what: impl std::fmt::Display) -> Error {
        let log = self.log.take();
        let last_lines = itertools::Itertools::tail(log.lines(), LINES_SHOWN).collect::<Vec<_>>().join("\n");
        Error::Worker(format!("{what}\n{last_lines}").trim_end().into())
    }

    pub fn send(&mut self, header: &[u8], payload: &[u8]) -> Result<()> {
        self.log.take();
        frame::write(&mut self.requests, header, payload).map_err(|_| self.fail("it ended"))
    }

    /// The next message, unless the clock runs out first.
    fn wait(&self, clock: &mut Clock) -> Result<Result<Message, Overrun>> {
        loop {
            interrupt::check()?;
            match self.replies.recv_timeout(LOOK_EVERY) {
                Ok(Ok(message)) => return Ok(Ok(message)),
                Ok(Err(error)) if error.kind() != io::ErrorKind::UnexpectedEof => return Err(self.fail(error)),
                Ok(Err(_)) | Err(RecvTimeoutError::Disconnected) => return Err(self.fail("it ended")),
                Err(RecvTimeoutError::Timeout) => {}
            }
            if let Some(overrun) = clock.advance(LOOK_EVERY, Load::of_group(self.child.id())) {
                return Ok(Err(overrun));
            }
        }
    }

    pub fn receive(&mut self, limit: Duration) -> Result<Message> {
        let mut clock = Clock::new(limit);
        let first = self.wait(&mut clock)?;
        (self.clock, self.overrun) = (clock, first.as_ref().err().copied());
        first.or_else(|_| {
            // This ends the server even inside C++. The worker lives on, and says in which stage.
            self.signal(libc::SIGALRM);
            self.wait(&mut Clock::new(GRACE))?.map_err(|_| self.fail("it stopped answering"))
        })
    }

    fn is_out_of_address_space(&self) -> bool {
        let mapped = || self.clock.peak_mapped.max(Load::of_group(self.child.id()).mapped);
        room::address_space_left(0).is_some() && room::address_space_left(mapped()) == Some(0)
    }

    /// Adds to the last request's failure what only this side knows: the log, and the machine's state.
    pub fn explain(&self, failure: &mut Failure) {
        failure.log = self.log.take().replace(&self.package, "tvm");
        if !failure.died {
            return;
        }
        if self.overrun == Some(Overrun::Starved) {
            *failure = Failure::starved(failure.stage);
        } else if self.is_out_of_address_space() {
            // Much code does not check its allocations, and dies without a word.
            *failure = Failure::out_of_memory(failure.stage, format!("{} at the limit of `ulimit -v`", failure.kind));
        }
        // The dead server's files. Whatever stays goes with the folder.
        for entry in std::fs::read_dir(self.scratch.path()).into_iter().flatten().flatten() {
            let _ = std::fs::remove_dir_all(entry.path()).or_else(|_| std::fs::remove_file(entry.path()));
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal(libc::SIGKILL);
        let _ = self.child.wait();
    }
}
