//! One worker process and the framing of its messages.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdin, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::json;

use super::Versions;
use crate::error::{Error, Result};
use crate::interrupt;
use crate::toolchain::Toolchain;

const BOOTSTRAP: &str = include_str!("../../python/worker/bootstrap.py");
/// In order of import. The last one has `main`.
const MODULES: [(&str, &str); 5] = [
    ("qf_channel", include_str!("../../python/worker/qf_channel.py")),
    ("qf_coverage", include_str!("../../python/worker/qf_coverage.py")),
    ("qf_job", include_str!("../../python/worker/qf_job.py")),
    ("qf_memo", include_str!("../../python/worker/qf_memo.py")),
    ("qf_zygote", include_str!("../../python/worker/qf_zygote.py")),
];
const MAGIC: [u8; 4] = *b"QFZ1";
/// Importing from a cold disk on a busy machine.
const START_LIMIT: Duration = Duration::from_secs(300);
const STDERR_TAIL: usize = 2000;

/// A JSON header and a payload.
type Message = (Vec<u8>, Vec<u8>);

pub struct Process {
    child: Child,
    requests: ChildStdin,
    replies: Receiver<io::Result<Message>>,
    stderr: Option<JoinHandle<String>>,
}

fn read_message(pipe: &mut impl Read) -> io::Result<Message> {
    let mut head = [0; 20];
    pipe.read_exact(&mut head)?;
    if head[..4] != MAGIC {
        return Err(io::Error::other("it broke the protocol"));
    }
    let mut part = |at: usize| {
        let length = u64::from_le_bytes(head[at..at + 8].try_into().expect("eight bytes"));
        let mut bytes = vec![];
        let read = pipe.by_ref().take(length).read_to_end(&mut bytes)?;
        if read as u64 == length { Ok(bytes) } else { Err(io::Error::from(io::ErrorKind::UnexpectedEof)) }
    };
    Ok((part(4)?, part(12)?))
}

fn tail(mut pipe: impl Read) -> String {
    let (mut tail, mut chunk) = (VecDeque::new(), [0; 8192]);
    while let Ok(count @ 1..) = pipe.read(&mut chunk) {
        tail.extend(&chunk[..count]);
        tail.drain(..tail.len().saturating_sub(STDERR_TAIL));
    }
    String::from_utf8_lossy(tail.make_contiguous()).into_owned()
}

impl Process {
    pub fn start(toolchain: &Toolchain, preload: &[&str]) -> Result<(Self, Versions)> {
        #[derive(Deserialize)]
        #[serde(rename_all = "lowercase")]
        enum Greeting {
            Versions(Versions),
            Error(String),
        }
        let problem = |what: String| Error::Toolchain(format!("{}: {what}", toolchain.python.display()));
        let mut command = toolchain.command();
        // In a group of its own, it does not get the terminal's Ctrl-C, and can be ended whole.
        command.args(["-c", BOOTSTRAP]).process_group(0);
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = child.map_err(|error| problem(format!("cannot be run: {error}")))?;
        let piped = "all three were piped";
        let (requests, mut stdout, stderr) =
            (child.stdin.take().expect(piped), child.stdout.take().expect(piped), child.stderr.take().expect(piped));
        let (sender, replies) = sync_channel(1);
        thread::spawn(move || while sender.send(read_message(&mut stdout)).is_ok() {});
        let mut process = Self { child, requests, replies, stderr: Some(thread::spawn(|| tail(stderr))) };

        let start = json!({"modules": MODULES, "tvm_path": toolchain.tvm_path, "preload": preload});
        let greeting = process.write(&[format!("{start}\n").as_bytes()]).and_then(|()| process.receive(START_LIMIT));
        let (greeting, _) =
            greeting.map_err(|error| if let Error::Worker(what) = error { problem(what) } else { error })?;
        match serde_json::from_slice(&greeting).map_err(|error| problem(error.to_string()))? {
            Greeting::Versions(versions) => Ok((process, versions)),
            Greeting::Error(error) => Err(problem(error)),
        }
    }

    fn kill(&mut self) -> String {
        let Some(stderr) = self.stderr.take() else { return String::new() };
        // SAFETY: `kill` has no memory effects. The child is not yet reaped, so its group is still its own.
        unsafe { libc::kill(-(self.child.id() as libc::pid_t), libc::SIGKILL) };
        let _ = self.child.wait();
        stderr.join().unwrap_or_default()
    }

    fn fail(&mut self, what: impl std::fmt::Display) -> Error {
        Error::Worker(format!("{what}\n{}", self.kill()).trim_end().into())
    }

    fn write(&mut self, parts: &[&[u8]]) -> Result<()> {
        let written = parts.iter().try_for_each(|part| self.requests.write_all(part));
        written.map_err(|_| self.fail("it ended"))
    }

    pub fn send(&mut self, header: &[u8], payload: &[u8]) -> Result<()> {
        let [header_length, payload_length] = [header, payload].map(|part| (part.len() as u64).to_le_bytes());
        self.write(&[&[&MAGIC[..], &header_length, &payload_length, header].concat(), payload])
    }

    pub fn receive(&mut self, limit: Duration) -> Result<Message> {
        let start = Instant::now();
        loop {
            interrupt::check()?;
            match self.replies.recv_timeout(Duration::from_millis(100)) {
                Ok(Ok(message)) => return Ok(message),
                Ok(Err(error)) if error.kind() != io::ErrorKind::UnexpectedEof => return Err(self.fail(error)),
                Err(RecvTimeoutError::Timeout) if start.elapsed() < limit => {}
                Err(RecvTimeoutError::Timeout) => return Err(self.fail("it stopped answering")),
                Ok(Err(_)) | Err(RecvTimeoutError::Disconnected) => return Err(self.fail("it ended")),
            }
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
