//! Reduces a bug's case without sliding to another bug.

use std::borrow::Cow;

use itertools::Itertools;

use super::kernels::{Diagnosis, diagnose};
use super::locate::{Reason, Relatives, locate};
use super::reduce::{self, Predicate};
use super::repeat::{self, Repeat};
use super::same::{Provenance, Signature, provenance};
use super::variations::variations;
use super::{Finding, Standing, general};
use crate::case::{Case, Features, Verdict, all_features, program};
use crate::error::{Error, Result};
use crate::generate::inputs;
use crate::ir::Shape;
use crate::oracle::{Bug, Depth, Harness, Symptom};
use crate::runner::Stage;
use crate::target::{Options, Pass, Tvm};

/// How many samples each candidate is tried on, since a change of scale or size moves the inputs
/// that show a bug.
const SEARCHED_SAMPLES: usize = 48;
/// Larger graphs are tried on their own sample only.
const LARGEST_SEARCHED: usize = 100_000;
/// A candidate has this many processes in which to show a flaky bug.
const PROCESSES_PER_CANDIDATE: usize = 2;

/// How many of a candidate's failing samples are run on the base, in search of one that it gets right.
const TRIES_ON_BASE: usize = 8;
/// The work that one reduction may take, as `Harness::work` counts it: some 40 s.
pub(super) const BUDGET: u64 = 4000;

/// Hears of a reduction's smallest case so far and of the share of its budget that is spent, and says
/// whether to stop.
pub type Watcher<'a> = &'a dyn Fn(&Case, f64) -> bool;

pub struct Minimized {
    /// It is not minimal if the budget or the time ran out, or if the bug did not stay through reduction.
    pub finding: Finding,
    pub compiles: usize,
    /// The bug is only the effect of this other one, earlier in its graph.
    pub earlier: Option<Bug>,
    pub relatives: Relatives,
}

/// What a bug must keep to be the same one.
struct Likeness {
    signature: Signature,
    /// The operators between which the blame for a wrong result may move.
    suspects: Vec<&'static str>,
}

impl Likeness {
    fn of(bug: &Bug) -> Self {
        let region = bug.violation().into_iter().flat_map(|violation| &violation.region);
        let names = region.map(|at| &bug.case.graph.nodes[*at].op).filter(|op| !op.is_boundary()).map(|op| op.name());
        let suspects = names.flat_map(|name| [Some(name), reduce::plainer_kin(name)]).flatten().collect();
        Self { signature: Signature::of(bug), suspects }
    }

    fn is_wrong_result(&self) -> bool {
        matches!(self.signature, Signature::Wrong(..))
    }

    fn is_same(&self, bug: &Bug) -> bool {
        let is_suspect = |at: &usize| {
            let op = &bug.case.graph.nodes[*at].op;
            self.suspects.contains(&op.name()) || bug.case.graph.operators().next().is_none()
        };
        let is_guilty = bug.violation().is_none_or(|violation| {
            violation.inherited_from.is_none() && (self.suspects.is_empty() || violation.region.iter().any(is_suspect))
        });
        is_guilty && Signature::of(bug) == self.signature
    }
}

struct SameBug<'a> {
    harness: &'a mut Harness,
    likeness: &'a Likeness,
    features: Features,
    repeat: Repeat,
    /// Whether the bug is a crash that shows before any code is generated.
    is_early: bool,
    /// Whether it shows in a pack. The reduced case is confirmed without one.
    is_packed: bool,
    compiles: usize,
    /// The candidates on which TVM was right.
    passing: Vec<Case>,
    /// The bug on the last candidate that showed it.
    best: Bug,
    /// What the base must say of a candidate, so that a bug that a change brought does not slide to an old one.
    least: Provenance,
    /// The harness's work at the start.
    start: u64,
    watcher: Watcher<'a>,
}

impl<'a> SameBug<'a> {
    fn new(harness: &'a mut Harness, likeness: &'a Likeness, bug: &Bug, watcher: Watcher<'a>) -> Self {
        let (features, start) = (all_features(&with_fast_codegen(&bug.case)), harness.work);
        let (repeat, best, (is_early, is_packed, compiles, passing)) = (Repeat::Alone, bug.clone(), Default::default());
        let least = Provenance::Old;
        Self {
            harness,
            likeness,
            features,
            repeat,
            is_early,
            is_packed,
            compiles,
            passing,
            best,
            least,
            start,
            watcher,
        }
    }

    fn show(&mut self, case: &Case) -> Result<Option<Bug>> {
        let mut case = Cow::Borrowed(case);
        for _ in 0..TRIES_ON_BASE {
            let Some(bug) = self.run(&case)? else { break };
            let base = self.harness.base.as_deref_mut().filter(|_| self.least > Provenance::Uncovered);
            let said = base.map_or(Ok(self.least), |base| provenance(base, &bug))?;
            if said >= self.least {
                (self.best, self.least) = (bug.clone(), said);
                return Ok(Some(bug));
            } else if bug.violation().is_none() || case.samples.len() == 1 {
                break;
            }
            case.to_mut().samples.remove(bug.earlier.len());
        }
        Ok(None)
    }

    fn run(&mut self, case: &Case) -> Result<Option<Bug>> {
        let is_same = &|bug: &Bug| self.likeness.is_same(bug);
        let judgement = match self.repeat {
            Repeat::Alone if self.is_early => self.harness.screen(case)?,
            Repeat::Alone if self.is_packed => {
                Some(self.harness.packing(|harness| harness.examine(case, Depth::AsItIs, |_| true))?)
            }
            Repeat::Alone => Some(self.harness.examine(case, Depth::AsItIs, |_| true)?),
            Repeat::InOrder => return repeat::afresh(self.harness, case, is_same),
            Repeat::Repeated => return repeat::eventually(self.harness, case, PROCESSES_PER_CANDIDATE, is_same),
        };
        let bug = judgement.iter().flat_map(|judgement| judgement.symptoms()).find(|bug| is_same(bug)).cloned();
        if bug.is_none() && judgement.is_none_or(|judgement| judgement.verdict.is_correct()) {
            self.passing.push(case.with_sample(0));
        }
        Ok(bug)
    }

    /// Whether screening shows a crash, and could tell which passes it needs. It runs no pipeline, so it would
    /// keep a pass that only does early what the pipeline does anyway.
    fn is_screened(&mut self, bug: &Bug) -> Result<bool> {
        if !self.harness.screen(&bug.case)?.is_some_and(|seen| seen.symptoms().any(|bug| self.likeness.is_same(bug))) {
            return Ok(false);
        }
        let plain = Case { options: Options { passes: vec![], ..bug.case.options.clone() }, ..bug.case.clone() };
        Ok(bug.stage() != Some(Stage::Compile) || self.run(&with_fast_codegen(&plain))?.is_none())
    }

    /// The case with only the samples that the bug needs.
    fn thinned(&mut self, case: &Case) -> Result<Case> {
        reduce::fewest_samples(case, |candidate| Ok(!self.is_spent() && self.show(candidate)?.is_some()))
    }

    /// The smallest case that shows the bug.
    fn shrink(&mut self, bug: &Bug) -> Result<reduce::Reduced> {
        let mut start = self.thinned(&bug.sequence())?;
        // Which quantized values flip legally depends on the code that LLVM generates.
        if with_fast_codegen(&start) != start && bug.verdict() != Verdict::Rounding {
            start = self.test(&with_fast_codegen(&start), true)?.unwrap_or(start);
        }
        self.is_packed = [Verdict::WrongResult, Verdict::Crash].contains(&bug.verdict()) && program::can_pack(&start);
        self.is_packed = self.is_packed && self.show(&start)?.is_some();
        reduce::reduce(&start, self)
    }

    /// The bug on the smallest case that the budget leads to, if whole runs confirm it there.
    fn smallest(&mut self, bug: &Bug) -> Result<Option<(Bug, Standing)>> {
        let is_early = self.repeat == Repeat::Alone
            && matches!(bug.verdict(), Verdict::Crash | Verdict::Unsupported)
            && self.is_screened(bug)?;
        // Screening does not run the framework, so it may end at a graph that the framework rejects.
        for is_early in [is_early, false].into_iter().dedup() {
            self.is_early = is_early;
            let reduce::Reduced { case, is_minimal } = self.shrink(bug)?;
            if let Some((bug, is_flaky)) = self.confirm(&case)? {
                return Ok(Some((bug, Standing { is_minimal, is_flaky, is_general: false })));
            }
        }
        Ok(None)
    }

    /// The bug of a reduced case, from whole runs in a fresh worker, and whether it is flaky.
    fn confirm(&mut self, case: &Case) -> Result<Option<(Bug, bool)>> {
        let is_same = &|bug: &Bug| self.likeness.is_same(bug);
        for repeat in [self.repeat, Repeat::Repeated].into_iter().dedup() {
            if let Some(bug) = repeat.confirm(self.harness, case, is_same)? {
                return Ok(Some((bug, repeat == Repeat::Repeated)));
            }
        }
        Ok(None)
    }
}

impl Predicate for SameBug<'_> {
    fn admits(&self, candidate: &Case) -> bool {
        let is_suspect = |node: &crate::ir::Node| self.likeness.suspects.contains(&node.op.name());
        // A lone quantize or dequantize may turn out to be the culprit behind any operator.
        let has_suspect = candidate.graph.operators().any(is_suspect) || candidate.graph.operators().next().is_none();
        // A feature that the original lacks could bring in another bug.
        let is_plainer = || all_features(candidate).is_subset(&self.features);
        (!self.likeness.is_wrong_result() || has_suspect) && !candidate.graph.nodes.is_empty() && is_plainer()
    }

    fn test(&mut self, candidate: &Case, search: bool) -> Result<Option<Case>> {
        self.compiles += usize::from(search && !self.is_early);
        // A search among other samples would lengthen the sequence, so the candidate's own go first.
        if self.repeat != Repeat::Alone && self.show(candidate)?.is_some() {
            return Ok(Some(candidate.clone()));
        }
        let is_searched =
            search && self.likeness.is_wrong_result() && candidate.types()?.elements() <= LARGEST_SEARCHED;
        if self.repeat != Repeat::Alone && !is_searched {
            return Ok(None);
        }
        let mut candidate = candidate.clone();
        if is_searched {
            inputs::fill(&mut candidate, SEARCHED_SAMPLES);
        }
        match self.show(&candidate)? {
            Some(bug) if self.repeat != Repeat::Alone => self.thinned(&bug.sequence()).map(Some),
            bug => Ok(bug.map(|bug| bug.case)),
        }
    }

    fn shapes(&mut self, case: &Case) -> Result<Option<Vec<Shape>>> {
        self.harness.shapes(case)
    }

    fn is_spent(&self) -> bool {
        let spent = (self.harness.work - self.start) as f64 / BUDGET as f64;
        (self.watcher)(&self.best.case, spent) || spent >= 1.0
    }
}

/// The case under the options that compile fastest. Reduction resets those last.
fn with_fast_codegen(case: &Case) -> Case {
    let mut case = case.clone();
    case.options.fast_codegen = true;
    if case.route.tvm() == Tvm::Relay {
        case.options.opt_level = case.options.opt_level.min(1);
    }
    case
}

/// A wrong shape or type that makes a later node crash.
fn earlier_bug(harness: &mut Harness, bug: &Bug) -> Result<Option<Bug>> {
    let is_possible = matches!(bug.symptom, Symptom::Crash(_))
        && bug.case.graph.nodes.len() > 1
        && !bug.case.route.compiler().quantizes();
    let fronts = [reduce::without_last_boundaries(&bug.case), reduce::without_last_operator(&bug.case)];
    let bugs = fronts.into_iter().flatten().filter(|_| is_possible).map(|front| structural_bug(harness, &front));
    bugs.flatten_ok().next().transpose()
}

fn structural_bug(harness: &mut Harness, front: &Case) -> Result<Option<Bug>> {
    // An operator that TVM cannot lower as it was imported may run in another layout.
    let in_layout = |pass| Case { options: Options { passes: vec![pass], ..front.options.clone() }, ..front.clone() };
    let relaid = Pass::layouts().map(in_layout).filter(|case| case.check().is_ok());
    for case in [front.clone()].into_iter().chain(relaid) {
        let judgement = harness.examine(&with_fast_codegen(&case), Depth::AsItIs, |_| true)?;
        if judgement.bugs.first().is_none_or(|bug| bug.stage() != Some(Stage::Compile)) {
            let is_structural = |bug: &Bug| bug.violation().is_some_and(|violation| violation.kind.is_structural());
            return Ok(judgement.bugs.into_iter().find(is_structural));
        }
    }
    Ok(None)
}

/// The bug of one step alone, where its error may be inherited from an earlier guilty step.
fn isolated(harness: &mut Harness, bug: &Bug) -> Result<Option<Bug>> {
    let likeness = &Likeness::of(bug);
    let mut same = SameBug::new(harness, likeness, bug, &|_, _| false);
    let Some(mut alone) = reduce::isolate(&bug.case, &mut same)? else { return Ok(None) };
    inputs::fill(&mut alone, SEARCHED_SAMPLES);
    same.show(&alone)
}

/// The bug to minimize, unless the base has it too. A change upstream may have moved a step's operands into an old bug,
/// so a step that is wrong alone is put to the base alone.
fn unless_old(harness: &mut Harness, bug: Bug) -> Result<Option<Bug>> {
    let Some(base) = harness.base.as_deref_mut() else { return Ok(Some(bug)) };
    let alone = match provenance(base, &bug)? {
        Provenance::Old => return Ok(None),
        Provenance::Spread | Provenance::Brought if bug.violation().is_some() => isolated(harness, &bug)?,
        _ => None,
    };
    let Some(mut alone) = alone else { return Ok(Some(bug)) };
    inputs::fill(&mut alone.case, SEARCHED_SAMPLES);
    let likeness = &Likeness::of(&alone);
    SameBug { least: Provenance::Spread, ..SameBug::new(harness, likeness, &alone, &|_, _| false) }.show(&alone.case)
}

fn concluded(harness: &mut Harness, bug: Bug, standing: Standing) -> Result<Minimized> {
    let versions = harness.versions(bug.case.route)?;
    let finding = Finding { timeout: harness.timeout, ..Finding::with_standing(bug, standing, versions) };
    Ok(Minimized { finding, compiles: 0, earlier: None, relatives: Relatives::default() })
}

/// Reduces a bug that shows under `repeat`. If the result does not show it, the bug stays as it is.
fn reduced(
    harness: &mut Harness,
    (repeat, bug): (Repeat, Bug),
    is_general: bool,
    watcher: Watcher,
) -> Result<Minimized> {
    let likeness = &Likeness::of(&bug);
    let least = harness.base.as_deref_mut().map_or(Ok(Provenance::Old), |base| provenance(base, &bug))?;
    let mut same = SameBug { repeat, least, ..SameBug::new(harness, likeness, &bug, watcher) };
    let unfinished = Standing { is_flaky: repeat == Repeat::Repeated, ..Standing::default() };
    let confirmed = match same.smallest(&bug) {
        // Ctrl-C loses none of the work.
        Err(Error::Interrupted) => Some((same.best.clone(), unfinished)),
        confirmed => confirmed?,
    };
    let (compiles, relatives) = (same.compiles, Relatives { passing: same.passing });
    let (bug, standing) = confirmed.unwrap_or((bug, unfinished));
    if !standing.is_minimal {
        return concluded(harness, bug, standing);
    }
    let earlier = if is_general { None } else { earlier_bug(harness, &bug)? };
    let finding = concluded(harness, bug, Standing { is_general, ..standing })?.finding;
    Ok(Minimized { finding, compiles, earlier, relatives })
}

fn shown_again(harness: &mut Harness, bug: &Bug) -> Result<Option<(Repeat, Bug)>> {
    let likeness = Likeness::of(bug);
    Repeat::of(harness, bug, &|other| likeness.is_same(other))
}

/// Minimizes an occurrence until its budget is spent or `watcher` says to stop. One that never shows again is kept as
/// it is, as flaky. Gives `None` only for one that follows from an earlier guilty step, or that the base has too.
pub fn shrink(harness: &mut Harness, occurrence: &Bug, watcher: Watcher) -> Result<Option<Minimized>> {
    let is_inherited = occurrence.violation().is_some_and(|violation| violation.inherited_from.is_some());
    let own = if is_inherited { isolated(harness, occurrence)? } else { Some(occurrence.clone()) };
    let Some(bug) = own.map(|bug| unless_old(harness, bug)).transpose()?.flatten() else { return Ok(None) };
    let shown = shown_again(harness, &bug)?;
    let repeat = shown.as_ref().map_or(Repeat::Repeated, |(repeat, _)| *repeat);
    if let Some(example) = general::example(harness, &bug, repeat)?
        && let Some(example) = unless_old(harness, example)?
        && let Some(example) = shown_again(harness, &example)?
    {
        return reduced(harness, example, true, watcher).map(Some);
    }
    match shown {
        Some(shown) => reduced(harness, shown, false, watcher).map(Some),
        None => concluded(harness, bug, Standing { is_flaky: true, ..Standing::default() }).map(Some),
    }
}

impl Minimized {
    /// Looks for the bug's place in TVM. One run says nothing of a flaky bug.
    pub fn locate(&mut self, harness: &mut Harness) -> Result<()> {
        let Self { finding, relatives, .. } = self;
        let Standing { is_minimal, is_flaky, is_general } = finding.standing;
        if is_minimal && !is_flaky {
            if !is_general {
                finding.variations = variations(harness, &finding.bug)?;
            }
            let Diagnosis { variations, location, kernel } = diagnose(harness, &finding.bug)?;
            finding.variations.extend(variations);
            finding.kernel = kernel;
            if location.is_none() || harness.base.is_some() {
                finding.location = locate(harness, &finding.bug, Some(&*relatives).filter(|_| !is_general))?;
            }
            // The lines that a gate's change touched say more than the experiments do.
            let is_changed = finding.location.suspects.iter().any(|suspect| suspect.reason == Reason::Changed);
            if let Some(location) = location.filter(|_| !is_changed) {
                finding.location = location;
            }
        }
        Ok(())
    }
}
