//! Whether there is memory for a large allocation. Rust aborts on one that fails, so callers ask first.

use sysinfo::{MemoryRefreshKind, RefreshKind, System};

use super::clock::Stat;

const MEGABYTE: u64 = 1 << 20;
/// Asking reads several files, which is too slow for every small graph.
const NOT_WORTH_ASKING: u64 = 4 * MEGABYTE;
/// What a process needs beside its tensors: stacks, libraries loaded late, the allocator's slack.
const RESERVE: u64 = 256 * MEGABYTE;

/// What `ulimit -v` leaves to a process that has `mapped` bytes, if it is set.
pub(super) fn address_space_left(mapped: u64) -> Option<u64> {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: `getrlimit` writes only to `limit`.
    unsafe { libc::getrlimit(libc::RLIMIT_AS, &mut limit) };
    (limit.rlim_cur != libc::RLIM_INFINITY).then(|| limit.rlim_cur.saturating_sub(mapped + RESERVE))
}

fn free_bytes() -> u64 {
    let system = System::new_with_specifics(RefreshKind::nothing().with_memory(MemoryRefreshKind::everything()));
    let machine = system.available_memory() + system.free_swap();
    // A cgroup's own figure of free memory counts the page cache as used.
    let cgroup = system.cgroup_limits().map(|limits| limits.total_memory.saturating_sub(limits.rss));
    let address_space = Stat::read("/proc/self".as_ref()).and_then(|own| address_space_left(own.mapped));
    [cgroup, address_space].into_iter().flatten().fold(machine, u64::min)
}

/// Says what is lacking, unless the machine, the container and `ulimit -v` all leave `bytes` more.
pub fn check(bytes: usize) -> Result<(), String> {
    let needed = bytes as u64;
    if needed < NOT_WORTH_ASKING {
        return Ok(());
    }
    match free_bytes() {
        free if free >= needed => Ok(()),
        free => Err(format!("it needs {} MB of memory, and {} MB are free", needed / MEGABYTE, free / MEGABYTE)),
    }
}

#[test]
fn only_what_fits_is_granted() {
    assert_eq!(check(16 << 20), Ok(()));
    assert!(check(1 << 50).unwrap_err().starts_with("it needs 1073741824 MB of memory"));
}
