//! Reduces a bug's case without sliding to another bug.

use super::blame::{Variation, variations};
use crate::case::{Case, Verdict};
use crate::error::Result;
use crate::generate::inputs;
use crate::identity::Sign;
use crate::identity::{Features, features};
use crate::judge::{Bug, Depth, Harness, Symptom};
use crate::options::Tvm;
use crate::reduce::{self, Predicate};

/// How many samples each candidate is tried on, since a change of scale or size moves the inputs
/// that show a bug.
const SEARCHED_SAMPLES: usize = 48;
/// Larger graphs are tried on their own sample only.
const LARGEST_SEARCHED: usize = 100_000;

pub struct Minimized {
    pub bug: Bug,
    pub is_minimal: bool,
    pub variations: Vec<Variation>,
    pub compiles: usize,
    /// The bug is only the effect of this other one, earlier in its graph.
    pub cause: Option<Bug>,
}

struct SameBug<'a> {
    harness: &'a mut Harness,
    best: Bug,
    sign: Sign,
    /// The operators between which the blame for a wrong result may move.
    suspects: Vec<&'static str>,
    features: Features,
    /// Whether the bug is a crash that shows before any code is generated.
    is_early: bool,
    compiles: usize,
    is_spent: &'a dyn Fn() -> bool,
}

impl SameBug<'_> {
    fn is_same(&self, bug: &Bug) -> bool {
        let is_suspect = |at: &usize| {
            let op = &bug.case.graph.nodes[*at].op;
            self.suspects.contains(&op.name()) || bug.case.graph.operators().next().is_none()
        };
        let is_guilty = bug.violation().is_none_or(|violation| {
            violation.inherited_from.is_none() && (self.suspects.is_empty() || violation.region.iter().any(is_suspect))
        });
        is_guilty && Sign::of(bug) == self.sign
    }
}

impl Predicate for SameBug<'_> {
    fn admits(&self, candidate: &Case) -> bool {
        let is_suspect = |node: &crate::graph::Node| self.suspects.contains(&node.op.name());
        // A lone quantize or dequantize may turn out to be the culprit behind any operator.
        let has_suspect = candidate.graph.operators().any(is_suspect) || candidate.graph.operators().next().is_none();
        // A feature that the original lacks could bring in another bug.
        let is_plainer = || {
            candidate
                .types()
                .is_ok_and(|types| features(candidate, &types, &candidate.graph.nodes).is_subset(&self.features))
        };
        (self.best.violation().is_none() || has_suspect) && !candidate.graph.nodes.is_empty() && is_plainer()
    }

    fn test(&mut self, candidate: &Case, search: bool) -> Result<Option<Case>> {
        let mut candidate = candidate.clone();
        if search && self.best.violation().is_some() && candidate.types()?.elements() <= LARGEST_SEARCHED {
            inputs::fill(&mut candidate, SEARCHED_SAMPLES);
        }
        let judgement = if self.is_early {
            self.harness.screen(&candidate)?
        } else {
            self.compiles += usize::from(search);
            Some(self.harness.examine(&candidate, Depth::AsItIs, |_| true)?)
        };
        let mut bugs = judgement.iter().flat_map(|judgement| judgement.reportable(true));
        let Some(bug) = bugs.find(|bug| self.is_same(bug)).cloned() else { return Ok(None) };
        self.best = bug;
        Ok(Some(self.best.case.clone()))
    }

    fn is_spent(&self) -> bool {
        (self.is_spent)()
    }
}

/// The case under the options that compile fastest. Reduction resets those last.
fn hastened(case: &Case) -> Case {
    let mut case = case.clone();
    case.options.fast_codegen = true;
    if case.route.tvm() == Tvm::Relay {
        case.options.opt_level = case.options.opt_level.min(1);
    }
    case
}

/// A wrong shape or type that makes a later operator crash.
fn earlier_cause(harness: &mut Harness, bug: &Bug) -> Result<Option<Bug>> {
    let is_possible = matches!(bug.symptom, Symptom::Crash(_))
        && bug.case.graph.nodes.len() > 1
        && !bug.case.route.compiler().quantizes();
    let Some(front) = reduce::without_last_operator(&bug.case).filter(|_| is_possible) else { return Ok(None) };
    let bugs = harness.examine(&front, Depth::AsItIs, |_| true)?.bugs;
    Ok(bugs.into_iter().find(|bug| bug.violation().is_some_and(|violation| violation.kind.is_structural())))
}

/// Minimizes a bug until `is_spent` says to stop. Gives `None` if the bug does not show again on its
/// own: it was flaky, or it only follows from an earlier guilty step.
pub fn minimize(harness: &mut Harness, bug: &Bug, is_spent: &dyn Fn() -> bool) -> Result<Option<Minimized>> {
    let (graph, types) = (&bug.case.graph, bug.case.types()?);
    let region = bug.violation().map(|violation| violation.region.iter().map(|at| &graph.nodes[*at].op));
    let suspects = region.into_iter().flatten().filter(|op| !op.is_boundary()).map(|op| op.name());
    let suspects = suspects.flat_map(|name| [Some(name), reduce::plainer_kin(name)]).flatten().collect();
    let hasty = hastened(&bug.case);
    let features = features(&hasty, &types, &graph.nodes);
    let (best, sign, is_early) = (bug.clone(), Sign::of(bug), bug.verdict() == Verdict::Crash);
    let mut same = SameBug { harness, best, sign, suspects, features, is_early, compiles: 0, is_spent };
    same.is_early = is_early && same.test(&bug.case, true)?.is_some();
    let mut start = bug.case.clone();
    if bug.violation().is_some_and(|violation| violation.inherited_from.is_some()) {
        // An inherited error counts only if its step is wrong alone, which reduction tries first.
        let Some(alone) = reduce::isolate(&start, &mut same)? else { return Ok(None) };
        start = alone;
    }
    // Which codes flip legally depends on the code that LLVM generates.
    if hasty != bug.case && bug.verdict().is_bug() {
        start = same.test(&hastened(&start), true)?.unwrap_or(start);
    }
    let reduced = reduce::reduce(&start, &mut same)?;
    // The reducer renumbers the tensors, so the bug is taken from one more run, a whole one.
    same.is_early = false;
    if same.test(&reduced.case, false)?.is_none() {
        return Ok(None);
    }
    let SameBug { best: bug, compiles, .. } = same;
    let (cause, variations) = match reduced.is_minimal {
        true => (earlier_cause(harness, &bug)?, variations(harness, &bug)?),
        false => (None, vec![]),
    };
    Ok(Some(Minimized { bug, is_minimal: reduced.is_minimal, variations, compiles, cause }))
}
