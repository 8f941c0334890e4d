//! What a worker prints. Relay's type errors are only there, and so are LLVM's last words.
//!
//! It comes through a pipe, since a file would lose just the lines that tell of a full disk.

use std::collections::VecDeque;
use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::{AsRawFd, RawFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;

const LONGEST: usize = 20_000;
/// One read of this many bytes empties a pipe.
const PIPE_SIZE: usize = 1 << 20;

struct Tail {
    pipe: PipeReader,
    chunk: Vec<u8>,
    bytes: VecDeque<u8>,
}

fn is_readable(pipe: RawFd, milliseconds: i32) -> bool {
    let mut watched = libc::pollfd { fd: pipe, events: libc::POLLIN, revents: 0 };
    // SAFETY: `poll` writes only to the one entry that it is given.
    unsafe { libc::poll(&mut watched, 1, milliseconds) > 0 }
}

impl Tail {
    /// Takes in what waits in the pipe, and says whether more may come.
    fn catch_up(&mut self) -> bool {
        if !is_readable(self.pipe.as_raw_fd(), 0) {
            return true;
        }
        let Ok(count @ 1..) = self.pipe.read(&mut self.chunk) else { return false };
        self.bytes.extend(&self.chunk[count.saturating_sub(LONGEST)..count]);
        self.bytes.drain(..self.bytes.len().saturating_sub(LONGEST));
        true
    }
}

#[derive(Clone)]
pub struct Log(Arc<Mutex<Tail>>);

impl Log {
    /// A log, and the end to print to. A thread empties the pipe, so that printing never blocks.
    pub fn open() -> io::Result<(Self, PipeWriter)> {
        let (pipe, writer) = io::pipe()?;
        let descriptor = pipe.as_raw_fd();
        let log = Self(Arc::new(Mutex::new(Tail { pipe, chunk: vec![0; PIPE_SIZE], bytes: VecDeque::new() })));
        let shared = log.clone();
        thread::Builder::new().spawn(move || while !is_readable(descriptor, -1) || shared.tail().catch_up() {})?;
        Ok((log, writer))
    }

    fn tail(&self) -> MutexGuard<'_, Tail> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The end of what was printed since the last call.
    pub fn take(&self) -> String {
        let mut tail = self.tail();
        tail.catch_up();
        String::from_utf8_lossy(std::mem::take(&mut tail.bytes).make_contiguous()).into_owned()
    }
}

#[test]
fn the_end_of_a_flood_is_kept_and_given_once() {
    use std::io::Write;
    let (log, mut writer) = Log::open().unwrap();
    writer.write_all(&[&vec![b'x'; 3 * PIPE_SIZE], &b"last words"[..]].concat()).unwrap();
    let tail = log.take();
    assert!(tail.len() == LONGEST && tail.ends_with("xlast words"));
    assert_eq!(log.take(), "");
}
