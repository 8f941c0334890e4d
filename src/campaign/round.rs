//! One round of fuzzing: a few graphs are chosen, judged together, and learned from.

use super::seeds::Seed;
use super::{Campaign, Part, probe};
use crate::case::{Case, Verdict};
use crate::error::Result;
use crate::generate::{Edge, inputs};
use crate::graph::ValueId;
use crate::judge::{Bug, Depth, Harness, Judgement, Memory, Screened};
use crate::route::Route;
use crate::worker::Versions;

/// Screening finds crashes and wrong shapes, old ones too. It pauses while more than this share of graphs repeat one.
const MOST_REPEATS: f64 = 0.12;

/// A graph as it was drawn, and the edges that the inputs of its run reach.
struct Drawn {
    seed: Seed,
    edges: Vec<(ValueId, Edge)>,
}

impl Memory for Campaign<'_> {
    fn has_seen(&self, bug: &Bug) -> bool {
        self.state().ledger.has_seen(bug)
    }

    fn explains(&self, bug: &Bug) -> bool {
        self.state().ledger.explains(bug)
    }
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

    /// The next graph to compile, with the new places that screening it reached. Of the best few it is
    /// the first that is mistyped, reaches new code or crashes in a new way, or else the
    /// best that converts and that its passes change.
    fn choose(&self, harness: &mut Harness, route: Route) -> Result<Seed> {
        let unscreened = |case| Seed { case, places: vec![] };
        if !self.uses(Part::Guidance) {
            return Ok(unscreened(self.steering(route).unguided()));
        }
        if let Some(case) = self.steering(route).take_follow_up() {
            return Ok(unscreened(case));
        }
        let mut proposals = self.steering(route).propose().into_iter();
        let (mut best, mut converted) = (None::<Seed>, 0u64);
        for case in proposals.by_ref().take(self.screened_per_compile(route)) {
            let screened = harness.preview(&case)?;
            let seed = Seed { places: self.steering(route).screened(&case, &mut harness.reached), case };
            converted += 1;
            let is_wanted = match &screened {
                Screened::Stops(judgement) => {
                    let is_old = judgement.bugs.iter().any(|crash| self.state().ledger.foresees(crash));
                    judgement.verdict != Verdict::Unsupported && !is_old
                }
                Screened::IsMistyped => true,
                Screened::Converts | Screened::IsInert => !seed.places.is_empty(),
            };
            match screened {
                _ if is_wanted => {
                    best = Some(seed);
                    break;
                }
                Screened::Stops(judgement) => {
                    self.save(&seed)?;
                    self.learn_stop(harness, &seed.case, &judgement)?;
                }
                Screened::Converts | Screened::IsMistyped => best = best.or(Some(seed)),
                Screened::IsInert => {}
            }
        }
        self.state().tally(route).screened += converted - u64::from(best.is_some());
        Ok(best.or(proposals.next().map(unscreened)).expect("more graphs are proposed than screened"))
    }

    /// Stores a graph that reached new places.
    fn save(&self, seed: &Seed) -> Result<()> {
        if seed.places.is_empty() { Ok(()) } else { seed.save(self.store.root()) }
    }

    fn learn_refusal(&self, harness: &mut Harness, case: &Case) -> Result<()> {
        let refused = probe::refused_part(harness, case)?;
        self.steering(case.route).learn(&refused, false);
        Ok(())
    }

    /// Learns from a graph that screening showed to be refused, or to meet a crash that was seen before.
    fn learn_stop(&self, harness: &mut Harness, case: &Case, judgement: &Judgement) -> Result<()> {
        let Some(crash) = judgement.bugs.first() else { return self.learn_refusal(harness, case) };
        self.state().ledger.count_known(crash);
        self.steering(case.route).learn(case, false);
        Ok(())
    }

    fn draw(&self, harness: &mut Harness, route: Route) -> Result<(Drawn, Case)> {
        let seed = self.choose(harness, route)?;
        let mut case = self.steering(route).with_exposure(&seed.case)?;
        let edges = if self.uses(Part::Aiming) { inputs::fill(&mut case, inputs::SAMPLES) } else { vec![] };
        inputs::fill_evenly(&mut case, inputs::SAMPLES);
        Ok((Drawn { seed, edges }, case))
    }

    fn learn(&self, drawn: Drawn, case: &Case, judged: (Judgement, Vec<u32>), versions: &Versions) -> Result<()> {
        let (Drawn { mut seed, edges }, (judgement, mut places), route) = (drawn, judged, case.route);
        let (mut steering, mut state) = (self.steering(route), self.state());
        seed.places.extend(steering.reach(&seed.case, &mut places));
        steering.reach_edges(&seed.case, &edges);
        let crash = judgement.bugs.iter().find(|bug| bug.stage().is_some());
        let is_repeat = crash.is_some_and(|crash| state.ledger.has_seen(crash));
        let is_mistyped_again = |bug: &Bug| bug.is_mistyped() && state.ledger.has_seen(bug);
        let was_wasted = is_repeat || judgement.bugs.iter().any(is_mistyped_again);
        *state.repeats.entry(route).or_default() += f64::from(was_wasted);
        // Reduction will say what a new crash needs, so nothing else in its graph is blamed.
        if judgement.verdict != Verdict::Unsupported && (crash.is_none() || is_repeat) {
            steering.learn(&seed.case, judgement.executions > 0 && judgement.verdict != Verdict::ReferenceFault);
        }
        self.save(&seed)?;
        state.tally(route).tvm = Some(versions.tvm.clone());
        state.tally(route).coverage = steering.coverage();
        state.tally(route).count(case, &judgement);
        state.ledger.keep_unjudged(case, &judgement)?;
        let now = state.schedule.elapsed();
        for bug in judgement.reportable(self.plan.strict) {
            steering.follow_up(state.ledger.evasions(bug));
            state.ledger.sight(bug, now, versions)?;
        }
        Ok(())
    }

    pub(super) fn fuzz(&self, harness: &mut Harness, route: Route, count: u64) -> Result<()> {
        harness.reached.clear();
        let (drawn, cases): (Vec<_>, Vec<_>) = (0..count).map(|_| self.draw(harness, route)).collect::<Result<_>>()?;
        let versions = harness.versions(route)?;
        let (mut drawn, mut refused) = (drawn.into_iter().zip(&cases), vec![]);
        harness.examine_together(&cases, Depth::IfInDoubt, self, |judged| {
            let (drawn, case) = drawn.next().expect("one judgement for each case");
            refused.extend((judged.0.verdict == Verdict::Unsupported).then(|| drawn.seed.case.clone()));
            self.learn(drawn, case, judged, &versions)
        })?;
        refused.iter().try_for_each(|case| self.learn_refusal(harness, case))
    }
}
