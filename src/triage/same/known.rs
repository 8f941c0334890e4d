//! The bugs that need not be reported again, and the experiments by which they explain a failure.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock, RwLock};

use itertools::Itertools;

use super::{Signature, Trigger, is_recorded, recorded};
use crate::case::{Case, Expected};
use crate::error::{Error, Result};
use crate::generate::inputs;
use crate::oracle::{Bug, Depth, Harness, Judgement, Kind};
use crate::route::Route;
use crate::runner::Stage;
use crate::triage::{Finding, Fingerprint, KnownAs, revisit};

/// On how many inputs a graph is tried whose wrong result may show on few.
const SAMPLES: usize = 32;

/// What is made of a failure.
#[derive(Debug)]
pub enum Explanation {
    /// The known bug of this id explains it.
    Known(String),
    /// None does. This is the failure without the triggers of those that it resembles.
    New(Box<Bug>),
}

/// A finding's case, and what it shows on the TVM under test.
pub struct KnownBug {
    pub id: String,
    case: Case,
    expected: Expected,
    signature: Option<Signature>,
    trigger: Trigger,
    /// For each route that it was run on, how it fails there. A bug that is gone has no failure.
    failures: Mutex<BTreeMap<Route, Vec<Bug>>>,
    /// Whether a gate's base shows it too.
    is_on_base: OnceLock<bool>,
}

impl KnownBug {
    /// The bug that a stored case records, unless it has none or that is fixed.
    pub fn stored(case: &Case) -> Option<Self> {
        let expected = case.expected.clone().filter(|expected| !expected.is_fixed())?;
        let (signature, trigger, failures) = (Signature::recorded(&expected), Trigger::of(case), Mutex::default());
        let (id, case, is_on_base) = (expected.id.clone()?, case.clone(), OnceLock::new());
        Some(Self { id, case, expected, signature, trigger, failures, is_on_base })
    }

    /// A bug that this TVM has just shown.
    pub fn found(harness: &mut Harness, finding: &Finding) -> Result<Self> {
        let known = Self::stored(&finding.case()).expect("a finding has an id");
        let failures = with_other_side(harness, finding.bug.clone())?;
        Ok(Self { failures: Mutex::new([(finding.bug.case.route, failures)].into()), ..known })
    }

    /// How its case fails on a route of the TVM under test, if that is in the recorded way.
    fn failures(&self, harness: &mut Harness, route: Route) -> Result<Vec<Bug>> {
        if let Some(failures) = self.failures.lock().expect("no holder panics").get(&route) {
            return Ok(failures.clone());
        }
        let case = harness.deployed(&self.case.on(route));
        let judgement = case.check().is_ok().then(|| revisit(harness, &case)).transpose()?;
        let bug = judgement.iter().flat_map(|judgement| judgement.symptoms()).find(|bug| is_recorded(&case, bug));
        let failures = bug.map(|bug| with_other_side(harness, bug.clone())).transpose()?.unwrap_or_default();
        self.failures.lock().expect("no holder panics").insert(route, failures.clone());
        Ok(failures)
    }

    /// Whether its record is like the failure. Past the importer, a crash is one bug on every route of its TVM.
    fn is_like(&self, bug: &Bug) -> bool {
        let is_shared =
            bug.case.route.tvm() == self.case.route.tvm() && bug.stage().is_some_and(|at| at != Stage::Convert);
        let is_alike = match (&self.signature, Signature::of(bug)) {
            // Only a run shows whether it errs on the other side too.
            (Some(Signature::Wrong(Kind::OneStep, _)), Signature::Wrong(Kind::OneStep, _)) => true,
            (own, other) => own.as_ref().is_some_and(|own| own.includes(&other)),
        };
        (is_shared || bug.case.route == self.case.route) && (is_alike || recorded::has_fingerprint(&self.expected, bug))
    }

    /// Whether it is worth an experiment to see if this bug explains the failure.
    pub fn may_explain(&self, bug: &Bug) -> bool {
        self.is_like(bug) && self.trigger.is_in(bug)
    }

    /// The failure that is left of `bug` once this bug's trigger is out, if any. A wrong result of any kind at
    /// the same step counts, since this bug would mask it.
    fn rest_of(&self, harness: &mut Harness, bug: &Bug) -> Result<Option<Bug>> {
        let Some(mut case) = self.trigger.taken_out_of(bug) else { return Ok(None) };
        let Some(wrong) = bug.violation() else {
            let judgement = match bug.stage() {
                Some(Stage::Convert) => harness.screen(&case)?,
                _ => Some(harness.examine(&case, Depth::AsItIs, |_| true)?),
            };
            let mut rest = judgement.iter().flat_map(Judgement::symptoms);
            return Ok(rest.find(|rest| Signature::of(rest) == Signature::of(bug)).cloned());
        };
        inputs::fill(&mut case, SAMPLES);
        let bugs = harness.packing(|harness| harness.examine(&case, Depth::AsItIs, |_| true))?.bugs;
        Ok(bugs.into_iter().find(|rest| rest.violation().is_some_and(|other| other.value == wrong.value)))
    }

    /// What it makes of a failure. It has nothing to say of one that is unlike it, or if it is gone.
    pub fn explain(&self, harness: &mut Harness, bug: &Bug) -> Result<Option<Explanation>> {
        let signature = Signature::of(bug);
        if !self.may_explain(bug)
            || !self.failures(harness, bug.case.route)?.iter().any(|own| Signature::of(own).includes(&signature))
        {
            return Ok(None);
        }
        Ok(Some(
            self.rest_of(harness, bug)?
                .map_or(Explanation::Known(self.id.clone()), |rest| Explanation::New(rest.into())),
        ))
    }

    /// Whether a minimized finding is a mere instance of this bug: it has the same trigger and a milder error,
    /// or its operators turn out not to matter.
    pub fn supersedes(&self, other: &Finding) -> bool {
        let is_within = self.trigger.needs_no_operator() || self.trigger == Trigger::of(&other.case());
        let includes = |own: &Signature| own.includes(&Signature::of(&other.bug));
        is_within
            && other.bug.stage().is_none()
            && self.signature.as_ref().is_some_and(includes)
            && self.may_explain(&other.bug)
    }

    pub fn explains(&self, harness: &mut Harness, bug: &Bug) -> Result<bool> {
        Ok(matches!(self.explain(harness, bug)?, Some(Explanation::Known(_))))
    }
}

/// The bug, and if it is a step off to one side, its like to the other side if other inputs show that.
fn with_other_side(harness: &mut Harness, bug: Bug) -> Result<Vec<Bug>> {
    let Signature::Wrong(kind, Some(side)) = Signature::of(&bug) else { return Ok(vec![bug]) };
    let mut case = bug.case.clone();
    inputs::fill(&mut case, SAMPLES);
    let is_mirror = |other: &Bug| {
        other.blamed_op() == bug.blamed_op()
            && matches!(Signature::of(other), Signature::Wrong(same, Some(other)) if same == kind && other != side)
    };
    let mirror = harness.examine(&case, Depth::AsItIs, |_| true)?.bugs.into_iter().find(is_mirror);
    Ok([bug].into_iter().chain(mirror).collect())
}

/// The known bugs of one TVM. Jobs share it, and hold no lock while they run a case.
#[derive(Default)]
pub struct Known(RwLock<Vec<Arc<KnownBug>>>);

impl Known {
    /// The bugs that stored cases record.
    pub fn of<'a>(cases: impl IntoIterator<Item = &'a Case>) -> Self {
        Self(RwLock::new(cases.into_iter().filter_map(KnownBug::stored).map(Arc::new).collect()))
    }

    pub fn add(&self, bug: KnownBug) {
        self.0.write().expect("no holder panics").push(bug.into());
    }

    fn all(&self) -> Vec<Arc<KnownBug>> {
        self.0.read().expect("no holder panics").clone()
    }

    /// Whether a new finding needs another id than this.
    pub fn has_id(&self, id: &str) -> bool {
        self.all().iter().any(|known| known.id == id)
    }

    /// Whether the TVM before a change has the bug of this id.
    pub fn is_on_base(&self, base: &mut Harness, id: &str) -> Result<bool> {
        for known in self.all().iter().filter(|known| known.id == id) {
            if known.is_on_base.get().is_none() {
                let case = base.deployed(&known.case);
                let shows = case.check().is_ok() && revisit(base, &case)?.symptoms().any(|bug| is_recorded(&case, bug));
                known.is_on_base.get_or_init(|| shows);
            }
            if known.is_on_base.get() == Some(&false) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The id of a known bug that crashes with the same error, where that error tells its own place.
    pub fn with_error_of(&self, bug: &Bug) -> Option<String> {
        let is_telling = bug.stage().is_some() && Fingerprint::of(bug).is_telling();
        self.all().iter().find(|known| is_telling && known.is_like(bug)).map(|known| known.id.clone())
    }

    /// The known bug that explains a failure, if one does.
    pub fn name(&self, harness: &mut Harness, bug: &Bug) -> Result<Option<KnownAs>> {
        let Explanation::Known(id) = self.explain(harness, bug)? else { return Ok(None) };
        Ok(self.all().iter().find(|known| known.id == id).and_then(|known| KnownAs::of(&known.case)))
    }

    pub fn may_explain(&self, bug: &Bug) -> bool {
        self.all().iter().any(|known| !known.expected.unreduced && known.may_explain(bug))
    }

    /// Takes the trigger of each known bug that is like the failure out of its graph, until the graph passes.
    pub fn explain(&self, harness: &mut Harness, bug: &Bug) -> Result<Explanation> {
        let (mut bug, mut left) = (Box::new(bug.clone()), self.all());
        left.retain(|known| !known.expected.unreduced);
        loop {
            let answers = left
                .iter()
                .enumerate()
                .map(|(at, known)| Ok::<_, Error>(known.explain(harness, &bug)?.map(|answer| (at, answer))));
            match answers.flatten_ok().next().transpose()? {
                Some((at, Explanation::New(rest))) => (_, bug) = (left.remove(at), rest),
                Some((_, known)) => return Ok(known),
                None => return Ok(Explanation::New(bug)),
            }
        }
    }

    /// The id under which a bug that has just been reduced is known, if it is. A stored case that was never
    /// minimized has no trigger to take out, so it is the new bug that must explain that one.
    pub fn identify(&self, harness: &mut Harness, found: &KnownBug, bug: &Bug) -> Result<Option<String>> {
        for known in self.all() {
            let is_same = match known.expected.unreduced {
                false => known.explains(harness, bug)?,
                true if known.is_like(bug) => match known.failures(harness, bug.case.route)?.first() {
                    Some(stored) => found.explains(harness, stored)?,
                    None => false,
                },
                true => false,
            };
            if is_same {
                return Ok(Some(known.id.clone()));
            }
        }
        Ok(None)
    }
}
