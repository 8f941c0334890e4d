//! One round of fuzzing: a few graphs are chosen, judged together, and learned from.

use super::{Campaign, Part, probe};
use crate::case::{Case, Verdict};
use crate::error::Result;
use crate::generate::{Edge, inputs};
use crate::ir::ValueId;
use crate::oracle::{Bug, Harness, Judgement, Screened};
use crate::route::Route;
use crate::runner::{Reply, Versions};
use crate::store::seeds::Seed;
use crate::triage::Explanation;

/// Screening finds crashes and wrong shapes, old ones too. It pauses while more than this share of graphs repeat one.
const MOST_REPEATS: f64 = 0.12;

/// A graph as it was drawn, and the edges that the inputs of its run reach.
struct Drawn {
    seed: Seed,
    edges: Vec<(ValueId, Edge)>,
}

/// A graph's judgement, and what is made of each of its failures.
type Triaged = (Judgement, Vec<Explanation>);

fn is_known(explanation: &Explanation) -> bool {
    matches!(explanation, Explanation::Known(_))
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

    /// The next graph to compile, with the new coverage points that screening it reached. Of the best few it is
    /// the first that is mistyped, reaches new code or crashes in a new way, or else the
    /// best that converts and that its passes change.
    fn choose(&self, harness: &mut Harness, route: Route) -> Result<Seed> {
        let unscreened = |case| Seed { case, points: vec![] };
        if !self.uses(Part::Guidance) {
            return Ok(unscreened(self.steering(route).unguided()));
        }
        let mut proposals = self.steering(route).propose().into_iter();
        let (mut best, mut converted) = (None::<Seed>, 0u64);
        for case in proposals.by_ref().take(self.screened_per_compile(route)) {
            let Ok(screened) = self.contained(harness, |harness| harness.preview(&case))? else {
                // The compile will meet the same error, and keep the graph.
                return Ok(unscreened(case));
            };
            let seed = Seed { points: self.steering(route).screened(&case, &mut harness.reached), case };
            converted += 1;
            let is_wanted = match &screened {
                Screened::Stops(judgement) => match judgement.bugs.first() {
                    Some(crash) => !self.is_old(harness, crash)?,
                    None => judgement.verdict != Verdict::Unsupported,
                },
                Screened::IsMistyped => true,
                Screened::Converts | Screened::IsInert => !seed.points.is_empty(),
            };
            match screened {
                _ if is_wanted => {
                    best = Some(seed);
                    break;
                }
                Screened::Stops(judgement) => {
                    self.save(&seed)?;
                    self.learn_stop(harness, &seed.case, &judgement)?;
                    harness.reached.clear();
                }
                Screened::Converts | Screened::IsMistyped => best = best.or(Some(seed)),
                Screened::IsInert => {}
            }
        }
        self.state().tally(route).screened += converted - u64::from(best.is_some());
        Ok(best.or(proposals.next().map(unscreened)).expect("more graphs are proposed than screened"))
    }

    /// Whether a crash that screening showed would add nothing: it is explained, or one like it waits.
    fn is_old(&self, harness: &mut Harness, crash: &Bug) -> Result<bool> {
        let Explanation::Known(id) = self.known.explain(harness, crash)? else {
            return Ok(self.state().ledger.awaits(crash));
        };
        self.state().ledger.count_known(id);
        Ok(true)
    }

    /// Stores a graph that reached new coverage points.
    fn save(&self, seed: &Seed) -> Result<()> {
        if seed.points.is_empty() { Ok(()) } else { seed.save(self.store.root()) }
    }

    fn learn_refusal(&self, harness: &mut Harness, case: &Case) -> Result<()> {
        let refused = probe::refused_part(harness, case)?;
        self.steering(case.route).learn(&refused, false);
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

    fn draw(&self, harness: &mut Harness, route: Route) -> Result<(Drawn, Case)> {
        let seed = self.choose(harness, route)?;
        let mut case = self.steering(route).with_exposure(&seed.case)?;
        let edges = if self.uses(Part::Aiming) { inputs::fill(&mut case, inputs::SAMPLES) } else { vec![] };
        inputs::fill_evenly(&mut case, inputs::SAMPLES);
        Ok((Drawn { seed, edges }, case))
    }

    fn triage(&self, harness: &mut Harness, judgement: Judgement) -> Result<Triaged> {
        let bugs = judgement.reportable(self.plan.strict).chain(&judgement.exposed_crash);
        // What the experiments reach is not this graph's.
        let reached = std::mem::take(&mut harness.reached);
        let explanations = bugs.map(|bug| self.known.explain(harness, bug)).collect::<Result<_>>()?;
        harness.reached = reached;
        Ok((judgement, explanations))
    }

    /// Judges a graph in its pack, and again alone unless it passes there or meets only known bugs.
    fn judge(&self, harness: &mut Harness, case: &Case, enlisted: Option<Reply>) -> Result<Triaged> {
        let packed = enlisted.map(|reply| harness.examine_packed(case, reply)).transpose()?.flatten();
        let packed = match packed.map(|judgement| self.triage(harness, judgement)).transpose()? {
            Some((judgement, explanations))
                if judgement.verdict != Verdict::Undecided
                    && judgement.verdict != Verdict::Unsupported
                    && explanations.iter().all(is_known) =>
            {
                return Ok((judgement, explanations));
            }
            packed => packed.map(|(judgement, _)| judgement),
        };
        let alone = harness.examine_alone(case, packed, |bug| self.state().ledger.has_seen(bug))?;
        self.triage(harness, alone)
    }

    fn learn(
        &self,
        drawn: Drawn,
        case: &Case,
        triaged: Triaged,
        mut points: Vec<u32>,
        versions: &Versions,
    ) -> Result<()> {
        let (Drawn { mut seed, edges }, (judgement, explanations), route) = (drawn, triaged, case.route);
        let (mut steering, mut state) = (self.steering(route), self.state());
        seed.points.extend(steering.reach(&seed.case, &mut points));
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
        state.schedule.judged(route, judgement.executions > 0);
        for explanation in explanations {
            match explanation {
                Explanation::Known(id) => state.ledger.count_known(id),
                Explanation::New(bug) => state.ledger.add(*bug, now, versions)?,
            }
        }
        Ok(())
    }

    pub(super) fn fuzz(&self, harness: &mut Harness, route: Route, count: u64) -> Result<()> {
        let mut pack = vec![];
        for _ in 0..count {
            harness.reached.clear();
            pack.extend(self.contained(harness, |harness| self.draw(harness, route))?);
        }
        let mut enlisted = vec![];
        for (_, case) in &pack {
            let reply = self.contained(harness, |harness| harness.enlist(case))?.ok().flatten();
            enlisted.push((reply, std::mem::take(&mut harness.reached)));
        }
        let (versions, mut refused) = (harness.versions(route)?, vec![]);
        for ((drawn, case), (reply, mut points)) in pack.into_iter().zip(enlisted) {
            let failed = |error| (Judgement::noting(Verdict::Undecided, format!("quantfuzz failed: {error}")), vec![]);
            let triaged = self.contained(harness, |harness| self.judge(harness, &case, reply))?.unwrap_or_else(failed);
            points.append(&mut harness.reached);
            refused.extend((triaged.0.verdict == Verdict::Unsupported).then(|| drawn.seed.case.clone()));
            self.contained(harness, |_| self.learn(drawn, &case, triaged, points, &versions))?.ok();
        }
        refused
            .iter()
            .try_for_each(|case| self.contained(harness, |harness| self.learn_refusal(harness, case)).map(drop))
    }
}
