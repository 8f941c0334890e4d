//! Failures that a sick machine causes, and that are never TVM's bug.

use std::sync::LazyLock;

use regex::Regex;

use super::{Crash, regex};
use crate::runner::Failure;

/// Signals from outside, and errors whose class says enough.
const KINDS: [&str; 8] =
    ["SIGKILL", "SIGTERM", "SIGINT", "SIGHUP", "SIGXCPU", "SIGXFSZ", "MemoryError", Failure::STARVED];

static COMPLAINT: LazyLock<Regex> = LazyLock::new(|| {
    let complaints = [
        // The disk, in the words of `strerror`.
        "No space left on device|Disk quota exceeded|File too large|Read-only file system|Input/output error",
        // Memory, as C, C++, LLVM, Python, ONNX Runtime and PyTorch lack it.
        "can(no|')t allocate memory|bad_alloc|out of memory|MemoryError|failed to allocate memory",
        // Threads, processes and descriptors.
        "can't start new thread|(pthread_create|thread creation) failed|Resource temporarily unavailable",
        "Too many open files",
        // The dynamic loader, given no memory, or a library that the linker did not finish.
        "failed to map segment|cannot map zero-fill pages|file too short|invalid ELF header",
        // The linker of `linked`, when it cannot start, fails, or writes nothing.
        r"\[Errno \d+\] .*: 'ld'|Command '\['ld'|cannot find file .*/model\.so",
    ];
    regex(&format!("(?i){}", complaints.join("|")))
});

/// The line of a log that tells of a sick machine.
pub fn complaint(log: &str) -> Option<&str> {
    log.lines().rfind(|line| COMPLAINT.is_match(line))
}

/// The user's environment may lack a package that only some of TVM needs. One of TVM's own modules is no such.
fn lacks_a_package(Failure { kind, message, .. }: &Failure) -> bool {
    message.contains("with: pip install ") || (kind == "ModuleNotFoundError" && !message.contains("named 'tvm"))
}

pub fn is_at_fault(crash: &Crash) -> bool {
    let Failure { kind, died, message, log, .. } = &crash.failure;
    KINDS.contains(&&**kind)
        || COMPLAINT.is_match(if *died { log } else { message })
        || lacks_a_package(&crash.failure)
        // Relax calls the system's C++ compiler to load a module with no kernels.
        || crash.place().is_some_and(|place| place.contains("/cc.py:"))
}
