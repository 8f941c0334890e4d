//! Chooses the next graph to compile, by screening the most promising ones.

use super::focus::Reach;
use super::profile::Activity;
use super::{Campaign, Part, probe};
use crate::case::{Case, Verdict};
use crate::error::Result;
use crate::oracle::{Bug, Harness, Judgement, Screened};
use crate::route::Route;
use crate::store::seeds::Seed;
use crate::triage::Explanation;

/// Screening finds crashes and wrong shapes, old ones too. It pauses while more than this share of graphs repeat one.
const MOST_REPEATS: f64 = 0.12;

/// What screening makes of a graph. A seed has the new coverage points that it reached.
enum Candidate {
    /// It is mistyped, reaches new code or crashes in a new way.
    Wanted(Seed),
    /// It converts, and its passes change it.
    Fit(Seed),
    Unfit,
}

impl Campaign<'_> {
    /// How many graphs to screen, at most, for one to compile.
    fn screened_per_compile(&self, route: Route) -> usize {
        let wanted = self.steering(route).worth_screening();
        let mut state = self.state();
        let repeats = state.repeats.get(&route).copied().unwrap_or_default();
        let is_paused = !self.uses(Part::Screening) || repeats > MOST_REPEATS * state.tally(route).graphs() as f64;
        if is_paused { 0 } else { wanted }
    }

    fn screen(&self, harness: &mut Harness, case: Case) -> Result<Candidate> {
        let route = case.route;
        let preview = |harness: &mut Harness| self.timed(route, Activity::Screening, || harness.preview(&case));
        let Ok(screened) = self.contained(harness, preview)? else {
            // The compile will meet the same error, and keep the graph.
            return Ok(Candidate::Wanted(case.into()));
        };
        let seed = Seed { points: self.steering(route).reach(&case, &mut harness.reached), case };
        let is_wanted = match &screened {
            Screened::Stops(judgement) => match judgement.bugs.first() {
                Some(crash) => !self.is_old(harness, crash)?,
                None if judgement.verdict != Verdict::Unsupported => true,
                None => self.is_new_refusal(harness, &seed.case)?,
            },
            Screened::IsMistyped => true,
            Screened::Converts | Screened::IsInert => !seed.points.is_empty(),
        };
        Ok(match screened {
            _ if is_wanted => Candidate::Wanted(seed),
            Screened::Converts | Screened::IsMistyped => Candidate::Fit(seed),
            Screened::IsInert => Candidate::Unfit,
            Screened::Stops(judgement) => {
                self.save(&seed)?;
                self.learn_stop(harness, &seed.case, &judgement)?;
                harness.reached.clear();
                Candidate::Unfit
            }
        })
    }

    /// The next graph to compile. Of the best few it is the first that is wanted, or else the best that is fit.
    pub(super) fn choose(&self, harness: &mut Harness, route: Route) -> Result<Seed> {
        if !self.uses(Part::Guidance) {
            return Ok(self.steering(route).unguided().into());
        }
        let mut proposals = self.timed(route, Activity::Drawing, || self.steering(route).propose()).into_iter();
        let (mut best, mut screened) = (None::<Seed>, 0u64);
        for case in proposals.by_ref().take(self.screened_per_compile(route)) {
            let candidate = self.screen(harness, case)?;
            screened += 1;
            self.steering(route).screened(matches!(candidate, Candidate::Wanted(_)));
            match candidate {
                Candidate::Wanted(seed) => {
                    best = Some(seed);
                    break;
                }
                Candidate::Fit(seed) => best = best.or(Some(seed)),
                Candidate::Unfit => {}
            }
        }
        self.state().tally(route).screened += screened - u64::from(best.is_some());
        Ok(best.or(proposals.next().map(Seed::from)).expect("more graphs are proposed than screened"))
    }

    /// The next of ONNX's node tests, if it is worth compiling. TVM refuses many, or crashes in a way that is known.
    pub(super) fn choose_node_test(&self, harness: &mut Harness, route: Route) -> Result<Option<Seed>> {
        let (bytes, constraints) = (self.steering(route).bytes(), self.constraints(route));
        let drawn = self.timed(route, Activity::Drawing, || self.node_tests.draw(harness, &bytes, constraints))?;
        let Some((turn, case)) = drawn else { return Ok(None) };
        self.reach(harness);
        let candidate = self.screen(harness, case)?;
        if self.reach(harness) > Reach::Nothing {
            self.node_tests.favour(turn);
        }
        self.state().tally(route).screened += u64::from(matches!(candidate, Candidate::Unfit));
        Ok(if let Candidate::Wanted(seed) | Candidate::Fit(seed) = candidate { Some(seed) } else { None })
    }

    /// Whether a gate's base imports a graph that the head refuses.
    fn is_new_refusal(&self, harness: &mut Harness, case: &Case) -> Result<bool> {
        harness.base.as_mut().map_or(Ok(false), |base| Ok(base.screen(case)?.is_none()))
    }

    /// Whether a crash that screening showed would add nothing: it is explained, or one like it waits.
    fn is_old(&self, harness: &mut Harness, crash: &Bug) -> Result<bool> {
        match self.explain(harness, crash)? {
            Some(Explanation::New(_)) => return Ok(self.state().ledger.awaits(crash)),
            Some(Explanation::Known(id)) => self.state().ledger.count_known(id),
            None => {}
        }
        Ok(true)
    }

    pub(super) fn learn_refusal(&self, harness: &mut Harness, case: &Case) -> Result<()> {
        if !case.graph.has_opaque() {
            let refused = self.timed(case.route, Activity::Screening, || probe::refused_part(harness, case))?;
            self.steering(case.route).learn(&refused, false);
        }
        Ok(())
    }

    /// Learns from a graph that screening showed to be refused, or to meet a crash that was seen before.
    fn learn_stop(&self, harness: &mut Harness, case: &Case, judgement: &Judgement) -> Result<()> {
        if judgement.bugs.is_empty() {
            return self.learn_refusal(harness, case);
        }
        self.steering(case.route).learn(case, false);
        Ok(())
    }
}
