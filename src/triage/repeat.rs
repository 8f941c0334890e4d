//! The ways of running a case so that its bug shows.

use itertools::Itertools;

use super::same::is_recorded;
use crate::case::{Case, Verdict};
use crate::error::Result;
use crate::generate::inputs::SAMPLES;
use crate::oracle::{Bug, Depth, Harness, Judgement};
use crate::runner::Stage;

/// A flaky bug is sought in up to this many processes when it must be told from a fixed one.
pub const MOST_PROCESSES: usize = 16;
/// Each of them runs the compiled function up to this often.
pub const RUNS_PER_PROCESS: usize = BATCHES * SAMPLES;
const BATCHES: usize = 4;
/// Samples are repeated only while all their tensors have no more elements than this.
const LARGEST_BATCH: usize = 1_000_000;
/// How often a wrong result must show in a row to count as steady. Such a run needs no compile.
const STEADY_RUNS: usize = 8;
/// The same for a crash, or for a sequence of samples, which need a compile each time.
const STEADY_COMPILES: usize = 3;

/// Says whether a bug is the one that is looked for.
pub type Sought<'a> = &'a dyn Fn(&Bug) -> bool;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Repeat {
    /// Its sample shows it every time.
    Alone,
    /// It shows every time after the samples that ran before it, as a stale output does.
    InOrder,
    /// It shows only now and then.
    Repeated,
}

fn find(judgement: &Judgement, is_sought: Sought) -> Option<Bug> {
    judgement.symptoms().find(|bug| is_sought(bug)).cloned()
}

fn run(harness: &mut Harness, case: &Case) -> Result<Judgement> {
    harness.examine(case, Depth::AsItIs, |_| true)
}

/// Runs the case once, and gives the bug if it shows. A worker keeps its last compiled function.
pub fn once(harness: &mut Harness, case: &Case, is_sought: Sought) -> Result<Option<Bug>> {
    Ok(find(&run(harness, case)?, is_sought))
}

/// As `once`, in a process that has run nothing before.
pub fn afresh(harness: &mut Harness, case: &Case, is_sought: Sought) -> Result<Option<Bug>> {
    harness.restart(case.route)?;
    once(harness, case, is_sought)
}

/// Runs the samples over and over, in up to so many processes. Gives the first judgement that has the
/// bug, or else the last.
pub fn persist(harness: &mut Harness, case: &Case, processes: usize, is_sought: Sought) -> Result<Judgement> {
    let count = (LARGEST_BATCH / case.types()?.elements().max(1)).min(SAMPLES).max(case.samples.len());
    let batch = Case { samples: case.samples.iter().cycle().take(count).cloned().collect(), ..case.clone() };
    let mut judgement = run(harness, &batch)?;
    for number in 1..processes * BATCHES {
        if find(&judgement, is_sought).is_some() {
            break;
        }
        if number % BATCHES == 0 {
            harness.restart(case.route)?;
        }
        judgement = run(harness, &batch)?;
    }
    // One turn of the samples says all that the repeats before it do.
    for bug in judgement.symptoms_mut() {
        bug.case.samples.truncate(case.samples.len());
        bug.earlier.drain(..bug.earlier.len().saturating_sub(case.samples.len() - 1));
    }
    Ok(judgement)
}

/// As `persist`, and gives the bug if it shows.
pub fn eventually(harness: &mut Harness, case: &Case, processes: usize, is_sought: Sought) -> Result<Option<Bug>> {
    Ok(find(&persist(harness, case, processes, is_sought)?, is_sought))
}

/// The bug, if it shows in a fresh process and then in every further run there.
fn steadily(harness: &mut Harness, case: &Case, is_sought: Sought) -> Result<Option<Bug>> {
    let Some(bug) = afresh(harness, case, is_sought)? else { return Ok(None) };
    let runs = match (bug.verdict(), bug.stage()) {
        (Verdict::Timeout, _) => 1,
        (_, Some(Stage::Convert) | None) => STEADY_RUNS,
        _ => STEADY_COMPILES,
    };
    for _ in 1..runs {
        if once(harness, case, is_sought)?.is_none() {
            return Ok(None);
        }
    }
    Ok(Some(bug))
}

/// The bug, if it shows at the same sample in each of several fresh processes.
fn in_order(harness: &mut Harness, case: &Case, is_sought: Sought) -> Result<Option<Bug>> {
    let mut bugs = vec![];
    for _ in 0..STEADY_COMPILES {
        let Some(bug) = afresh(harness, case, is_sought)? else { return Ok(None) };
        bugs.push(bug);
    }
    let is_steady = bugs.iter().map(|bug| bug.earlier.len()).all_equal();
    Ok(bugs.pop().filter(|_| is_steady))
}

impl Repeat {
    /// The bug, if it shows in this way. A flaky one gets half the tries that a replay gives it.
    pub fn confirm(self, harness: &mut Harness, case: &Case, is_sought: Sought) -> Result<Option<Bug>> {
        match self {
            Self::Alone => steadily(harness, case, is_sought),
            Self::InOrder => in_order(harness, case, is_sought),
            Self::Repeated => eventually(harness, case, MOST_PROCESSES / 2, is_sought),
        }
    }

    /// The first way in which an occurrence shows again, and what it shows.
    pub fn of(harness: &mut Harness, occurrence: &Bug, is_sought: Sought) -> Result<Option<(Self, Bug)>> {
        let sequence = occurrence.sequence();
        for (repeat, case) in [(Self::Alone, &occurrence.case), (Self::InOrder, &sequence), (Self::Repeated, &sequence)]
        {
            if let Some(bug) = repeat.confirm(harness, case, is_sought)? {
                return Ok(Some((repeat, bug)));
            }
        }
        Ok(None)
    }
}

/// Judges a stored finding's case as it stands. One lucky run does not clear a flaky one.
pub fn revisit(harness: &mut Harness, case: &Case) -> Result<Judgement> {
    let is_sought = &|bug: &Bug| is_recorded(case, bug);
    match case.expected.as_ref().is_some_and(|expected| expected.flaky) {
        true => persist(harness, case, MOST_PROCESSES, is_sought),
        false => harness.examine(case, Depth::AsItIs, is_sought),
    }
}
