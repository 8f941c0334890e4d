//! A first look at several cases for about half of what compiling each alone costs.
//!
//! On Relax their kernels share one library. Most have no assertions, and folded constants are computed at LLVM's
//! level 0. No user builds so, and therefore a case that does not pass is judged again alone.

use super::case_subject::stopped;
use super::{Bug, Depth, Harness, Judgement, Stop};
use crate::case::{Case, Verdict, program};
use crate::error::Result;
use crate::runner::Reply;

impl Harness {
    /// Does some work with every case that can be packed compiled so, if need be as a pack of one.
    pub(crate) fn packing<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        self.is_packing = true;
        let result = work(self);
        self.is_packing = false;
        result
    }

    /// Adds a case to the next pack if it can be packed, and gives the reply.
    pub(crate) fn enlist(&mut self, case: &Case) -> Result<Option<Reply>> {
        program::can_pack(case).then(|| self.packing(|harness| harness.request(case, &case.types()?, &[]))).transpose()
    }

    /// Judges a case in the pack that it was added to. TVM may have crashed on it before the pack was built.
    pub(crate) fn examine_packed(&mut self, case: &Case, enlisted: Reply) -> Result<Option<Judgement>> {
        Ok(match enlisted.failure.map(|failure| Stop::of(failure, case.route, &case.options)) {
            None => Some(self.packing(|harness| harness.examine(case, Depth::IfInDoubt, |_| true))?),
            Some(crash @ Stop::Bug(_)) => Some(stopped(case, crash)),
            Some(Stop::Refusal(_) | Stop::Unjudged(..)) => None,
        })
    }

    /// Judges a case as a user would build it, after it was judged as `packed` says.
    pub(crate) fn examine_alone(
        &mut self,
        case: &Case,
        packed: Option<Judgement>,
        is_known: impl Fn(&Bug) -> bool,
    ) -> Result<Judgement> {
        let alone = self.examine(case, Depth::IfInDoubt, is_known)?;
        let Some(first) = packed.filter(|first| first.verdict == Verdict::WrongResult && alone.verdict.is_correct())
        else {
            return Ok(alone);
        };
        // What does not repeat is a flaky bug. What does is an effect of packing, for which nobody is blamed.
        let again = self.packing(|harness| harness.examine(case, Depth::IfInDoubt, |_| true))?;
        Ok(match again.verdict == first.verdict && again.summary() == first.summary() {
            true => Judgement::noting(Verdict::Undecided, format!("only when packed: {}", first.summary())),
            false => first,
        })
    }
}
