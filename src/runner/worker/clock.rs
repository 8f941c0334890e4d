//! What a worker's processes use, and when a request has had its time.
//!
//! The time limit counts CPU time. A hang that sleeps uses none, so sleep has a limit of its own.
//! Waiting for a core or a disk, or being stopped, is neither: that is the machine's doing.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use itertools::Itertools;

/// Linux counts CPU time in these units, whatever its own clock.
const TICKS_A_SECOND: f64 = 100.0;
/// A request may sleep for twice its limit, and for this long besides.
const SLEEP_ALLOWANCE: Duration = Duration::from_secs(10);
/// A request that has neither run nor slept its fill is given up after this many times as long.
const PATIENCE: u32 = 30;
/// Emulated code runs about this many times more slowly, which is no hang.
const EMULATION: u32 = 20;

/// The fields that matter here of a process's or a thread's `stat`.
pub struct Stat {
    is_asleep: bool,
    group: u32,
    /// With that of the children that have ended.
    cpu: Duration,
    /// Bytes of address space.
    pub mapped: u64,
}

impl Stat {
    pub fn read(folder: &Path) -> Option<Self> {
        let text = fs::read_to_string(folder.join("stat")).ok()?;
        // proc(5) numbers the fields. The second is a name in brackets, which may hold anything.
        let fields = text.rsplit_once(") ")?.1.split(' ').collect_vec();
        let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        let ticks: u64 = (14..=17).map(field).sum::<Option<_>>()?;
        let slowdown = if text.contains(" (qemu-aarch64) ") { EMULATION } else { 1 };
        Some(Self {
            is_asleep: matches!(fields[0], "S" | "Z"),
            group: field(5)?.try_into().ok()?,
            cpu: Duration::from_secs_f64(ticks as f64 / TICKS_A_SECOND) / slowdown,
            mapped: field(23)?,
        })
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// One look at a process group.
#[derive(Clone, Copy, Debug)]
pub struct Load {
    cpu: Duration,
    /// Of every thread but the leader's, which only watches the others.
    is_asleep: bool,
    /// The address space of the largest process.
    pub mapped: u64,
}

impl Load {
    pub fn of_group(leader: u32) -> Self {
        let mut load = Self { cpu: Duration::ZERO, is_asleep: true, mapped: 0 };
        for folder in entries("/proc".as_ref()) {
            let Some(process) = Stat::read(&folder).filter(|process| process.group == leader) else { continue };
            load.cpu += process.cpu;
            load.mapped = load.mapped.max(process.mapped);
            if !folder.ends_with(leader.to_string()) {
                let mut threads = entries(&folder.join("task")).filter_map(|thread| Stat::read(&thread));
                load.is_asleep &= threads.all(|thread| thread.is_asleep);
            }
        }
        load
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overrun {
    Timeout,
    Starved,
}

/// The time that one request has taken.
#[derive(Default)]
pub struct Clock {
    limit: Duration,
    /// At the first look. Most requests end before it, and so cost none.
    first_cpu: Option<Duration>,
    asleep: Duration,
    wall: Duration,
    pub peak_mapped: u64,
}

impl Clock {
    pub fn new(limit: Duration) -> Self {
        Self { limit, ..Self::default() }
    }

    /// Takes `load` to stand for the last `period`.
    pub fn advance(&mut self, period: Duration, load: Load) -> Option<Overrun> {
        self.wall += period;
        if load.is_asleep {
            self.asleep += period;
        }
        self.peak_mapped = self.peak_mapped.max(load.mapped);
        let cpu = load.cpu.saturating_sub(*self.first_cpu.get_or_insert(load.cpu));
        let longest_sleep = self.limit.saturating_mul(2).saturating_add(SLEEP_ALLOWANCE);
        if cpu >= self.limit || self.asleep >= longest_sleep {
            Some(Overrun::Timeout)
        } else {
            (self.wall >= longest_sleep.saturating_mul(PATIENCE)).then_some(Overrun::Starved)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// After how many seconds a request with a limit of three ends, and why.
    fn end(share_of_a_core: f64, is_asleep: bool) -> (u32, Overrun) {
        let mut clock = Clock::new(Duration::from_secs(3));
        let look = |second: u32| {
            let cpu = Duration::from_secs_f64(500.0 + f64::from(second) * share_of_a_core);
            Some((second, clock.advance(Duration::from_secs(1), Load { cpu, is_asleep, mapped: 0 })?))
        };
        (1..).find_map(look).unwrap()
    }

    #[test]
    fn running_and_sleeping_count_and_waiting_for_a_core_does_not() {
        assert_eq!(end(1.0, false), (4, Overrun::Timeout));
        assert_eq!(end(1.0 / 64.0, false), (193, Overrun::Timeout));
        assert_eq!(end(0.0, true), (16, Overrun::Timeout));
        assert_eq!(end(0.0, false), (480, Overrun::Starved));
    }
}
