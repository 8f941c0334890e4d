//! A first look at several cases for about half of what compiling each alone costs.
//!
//! Their kernels share one library, and have no assertions. No user builds so, and therefore a
//! case that does not pass is judged again alone.

use super::trial::stopped;
use super::{Bug, Depth, Harness, Judgement, Stop};
use crate::case::{Case, Verdict};
use crate::error::Result;
use crate::program;
use crate::worker::Reply;

/// What a campaign has met before.
pub trait Memory {
    /// Whether a crash like this has been confirmed.
    fn has_seen(&self, bug: &Bug) -> bool;

    /// Whether this is a minimized bug, so that it will lead to no finding.
    fn explains(&self, bug: &Bug) -> bool;
}

/// One case's judgement, and the places in TVM that it reached.
pub type Judged = (Judgement, Vec<u32>);

impl Harness {
    /// Does some work with every case that can be packed compiled so, if need be as a pack of one.
    pub(crate) fn packing<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        self.is_packing = true;
        let result = work(self);
        self.is_packing = false;
        result
    }

    /// The judgement of each case that can be packed. TVM may crash on one before the pack is built.
    fn glance(&mut self, cases: &[Case], depth: Depth) -> Result<Vec<(Option<Judgement>, Vec<u32>)>> {
        let mut enlisted = vec![];
        for case in cases {
            let reply = program::can_pack(case).then(|| self.request(case, &case.types()?, &[])).transpose()?;
            enlisted.push((reply, std::mem::take(&mut self.reached)));
        }
        let judge = |(case, (reply, mut places)): (&Case, (Option<Reply>, Vec<u32>))| {
            let stop = |failure| Stop::of(failure, case.route, &case.options);
            let judgement = match reply.map(|reply| reply.failure.map(stop)) {
                Some(None) => Some(self.examine(case, depth, |_| true)?),
                Some(Some(crash @ Stop::Bug(_))) => Some(stopped(case, crash)),
                _ => None,
            };
            places.append(&mut self.reached);
            Ok((judgement, places))
        };
        cases.iter().zip(enlisted).map(judge).collect()
    }

    fn confirm(
        &mut self,
        case: &Case,
        depth: Depth,
        first: Option<Judgement>,
        memory: &dyn Memory,
    ) -> Result<Judgement> {
        let is_settled = |first: &Judgement| match first.verdict {
            Verdict::WrongResult | Verdict::Crash => first.bugs.iter().all(|bug| memory.explains(bug)),
            verdict => verdict.is_correct() || verdict == Verdict::ReferenceFault,
        };
        let first = match first {
            Some(first) if is_settled(&first) => return Ok(first),
            unsettled => unsettled,
        };
        let alone = self.examine(case, depth, |bug| memory.has_seen(bug))?;
        let Some(first) = first.filter(|first| first.verdict == Verdict::WrongResult && alone.verdict.is_correct())
        else {
            return Ok(alone);
        };
        // What does not repeat is a flaky bug. What does is an effect of packing, for which nobody is blamed.
        let again = self.packing(|harness| harness.examine(case, depth, |_| true))?;
        Ok(match again.verdict == first.verdict && again.summary() == first.summary() {
            true => Judgement::noting(Verdict::Undecided, format!("only when packed: {}", first.summary())),
            false => first,
        })
    }

    /// Judges the cases as `examine` would, and hands each judgement over in order, as soon as it stands.
    pub(crate) fn examine_together(
        &mut self,
        cases: &[Case],
        depth: Depth,
        memory: &dyn Memory,
        mut take: impl FnMut(Judged) -> Result<()>,
    ) -> Result<()> {
        let glanced = self.packing(|harness| harness.glance(cases, depth))?;
        for (case, (first, mut places)) in cases.iter().zip(glanced) {
            let judgement = self.confirm(case, depth, first, memory)?;
            places.append(&mut self.reached);
            take((judgement, places))?;
        }
        Ok(())
    }
}
