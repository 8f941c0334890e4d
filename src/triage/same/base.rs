//! Whether a change brought a failure. The TVM before the change, its base, runs the same graph on the same inputs.

use itertools::izip;

use super::Signature;
use crate::case::Verdict;
use crate::error::Result;
use crate::ir::Interval;
use crate::oracle::{Bug, Depth, Harness, Judgement, Kind, Side, Violation};
use crate::runner::Stage;

/// The surer it is that the change is to blame, the greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Provenance {
    /// The base fails on the same step in the same way.
    Old,
    /// The base does not get as far, so the failure may have lain behind another.
    Uncovered,
    /// The base is wrong at that step in the same way, but on fewer elements.
    Spread,
    Brought,
}

/// Whether the base's result is illegal wherever the head's is, and no nearer to the legal values.
fn is_as_wrong(base: &Violation, head: &Violation) -> bool {
    if base.actual.shape() != head.actual.shape() || base.actual_dtype != head.actual_dtype {
        return false;
    }
    if !Kind::Value.includes(head.kind) {
        return base.kind == head.kind;
    }
    // A value from memory that was never written lies on either side.
    let side = |legal: &Interval, value: &f64| {
        (legal.excess(*value) > 0.0).then(|| (base.kind != Kind::Value).then(|| Side::of(*legal, *value)))
    };
    let mut sides =
        izip!(&head.legal, &head.actual, &base.legal, &base.actual).map(|(a, b, c, d)| (side(a, b), side(c, d)));
    base.kind.includes(head.kind) && sides.all(|(head, base)| head.is_none() || head == base)
}

fn of_wrong_result(base: &Judgement, bug: &Bug, wrong: &Violation) -> Provenance {
    let same_step =
        base.symptoms().find_map(|own| Some((own, own.violation().filter(|own| own.value == wrong.value)?)));
    let has_run = base.verdict.is_correct() || base.verdict == Verdict::WrongResult;
    match same_step {
        Some((_, own)) if is_as_wrong(own, wrong) => Provenance::Old,
        Some((own, _)) if Signature::of(own) == Signature::of(bug) => Provenance::Spread,
        _ if !has_run || base.bugs.iter().any(Bug::is_mistyped) => Provenance::Uncovered,
        _ => Provenance::Brought,
    }
}

/// Runs a failure of the head on the base.
pub fn provenance(base: &mut Harness, bug: &Bug) -> Result<Provenance> {
    let judge = |base: &mut Harness, case: &_| base.examine(case, Depth::AsItIs, |_| true);
    if let Some(wrong) = bug.violation() {
        let alone = of_wrong_result(&judge(base, &bug.case)?, bug, wrong);
        if alone != Provenance::Brought || bug.earlier.is_empty() {
            return Ok(alone);
        }
        // The bug may need the runs before it.
        let mut in_order = judge(base, &bug.sequence())?;
        in_order.bugs.retain(|own| own.earlier.len() == bug.earlier.len());
        return Ok(if of_wrong_result(&in_order, bug, wrong) == Provenance::Old { Provenance::Old } else { alone });
    }
    if bug.verdict() == Verdict::Unsupported {
        // To refuse what the base got wrong is to mend it.
        return Ok(if judge(base, &bug.case)?.verdict.is_correct() { Provenance::Brought } else { Provenance::Old });
    }
    let judgement =
        if bug.stage() == Some(Stage::Convert) { base.screen(&bug.case)? } else { Some(judge(base, &bug.case)?) };
    let is_same = |own: &Bug| Signature::of(own).placeless() == Signature::of(bug).placeless();
    Ok(match judgement {
        Some(judgement) if judgement.bugs.iter().any(is_same) => Provenance::Old,
        Some(judgement) if !judgement.verdict.is_correct() => Provenance::Uncovered,
        _ => Provenance::Brought,
    })
}
