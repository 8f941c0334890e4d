//! One round of fuzzing: a few graphs are chosen, judged together, and learned from.

use itertools::Itertools;

use super::focus::Reach;
use super::schedule::Lane;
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
    /// How near it has come to a gate's change.
    reach: Reach,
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
                    None if judgement.verdict != Verdict::Unsupported => true,
                    None => self.is_new_refusal(harness, &seed.case)?,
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

    /// What is made of a failure; nothing, if a gate's base has it too.
    fn explain(&self, harness: &mut Harness, bug: &Bug) -> Result<Option<Explanation>> {
        match &self.gate {
            Some(gate) => gate.explain(harness, self.known, bug),
            None => self.known.explain(harness, bug).map(Some),
        }
    }

    fn reach(&self, harness: &mut Harness) -> Reach {
        let reach = self.gate.as_ref().map(|gate| (gate.reach(harness), gate.change.is_in_python()));
        reach.filter(|(_, is_aimed_at)| *is_aimed_at).map_or(Reach::Nothing, |(reach, _)| reach)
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

    fn draw(&self, harness: &mut Harness, Lane { route, is_for_gpus }: Lane) -> Result<(Drawn, Case)> {
        let (seed, reach) = match self.gate.as_ref().filter(|gate| gate.compares(route)) {
            _ if is_for_gpus => {
                (Seed { case: self.steering(route).propose_for_gpus(), points: vec![] }, Reach::Nothing)
            }
            Some(gate) => self.aim(gate, harness, route).map(|(case, reach)| (Seed { case, points: vec![] }, reach))?,
            None => (self.choose(harness, route)?, Reach::Nothing),
        };
        let mut case = self.steering(route).with_exposure(&seed.case)?;
        let edges = if self.uses(Part::Aiming) { inputs::fill(&mut case, inputs::SAMPLES) } else { vec![] };
        inputs::fill_evenly(&mut case, inputs::SAMPLES);
        Ok((Drawn { seed, edges, reach }, case))
    }

    fn triage(&self, harness: &mut Harness, judgement: Judgement) -> Result<Triaged> {
        let refusal = judgement.refusal.iter().filter(|_| self.gate.is_some());
        let bugs = judgement.reportable(self.plan.strict).chain(&judgement.exposed_crash).chain(refusal);
        // What the experiments reach is not this graph's.
        let own = (std::mem::take(&mut harness.reached), std::mem::take(&mut harness.touched));
        let explanations = bugs.map(|bug| self.explain(harness, bug)).flatten_ok().collect::<Result<_>>()?;
        self.reach(harness);
        (harness.reached, harness.touched) = own;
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
        if let Some(gate) = self.gate.as_ref().filter(|_| alone.verdict == Verdict::Undecided) {
            gate.note_undecided(harness, case)?;
        }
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
        let (Drawn { mut seed, edges, reach }, (judgement, explanations), route) = (drawn, triaged, case.route);
        let (mut steering, mut state) = (self.steering(route), self.state());
        seed.points.extend(steering.reach(&seed.case, &mut points));
        steering.reach_edges(&seed.case, &edges);
        steering.note(&seed.case, reach);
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
        state.schedule.judged(route, judgement.executions > 0);
        state.record(explanations, versions)
    }

    /// Judges a graph that was not drawn, and records its failures.
    pub(super) fn examine(&self, harness: &mut Harness, case: &Case) -> Result<()> {
        let ((_, explanations), versions) = (self.judge(harness, case, None)?, harness.versions(case.route)?);
        self.state().record(explanations, &versions)
    }

    pub(super) fn fuzz(&self, harness: &mut Harness, lane: Lane, count: u64) -> Result<()> {
        let (route, mut pack) = (lane.route, vec![]);
        for _ in 0..count {
            harness.reached.clear();
            pack.extend(self.contained(harness, |harness| self.draw(harness, lane))?);
        }
        let mut enlisted = vec![];
        for (drawn, case) in &mut pack {
            let reply = self.contained(harness, |harness| harness.enlist(case))?.ok().flatten();
            drawn.reach = drawn.reach.max(self.reach(harness));
            enlisted.push((reply, std::mem::take(&mut harness.reached)));
        }
        let (versions, mut refused) = (harness.versions(route)?, vec![]);
        for ((mut drawn, case), (reply, mut points)) in pack.into_iter().zip(enlisted) {
            let failed = |error| (Judgement::noting(Verdict::Undecided, format!("quantfuzz failed: {error}")), vec![]);
            let triaged = self.contained(harness, |harness| self.judge(harness, &case, reply))?.unwrap_or_else(failed);
            points.append(&mut harness.reached);
            drawn.reach = drawn.reach.max(self.reach(harness));
            refused.extend((triaged.0.verdict == Verdict::Unsupported).then(|| drawn.seed.case.clone()));
            self.contained(harness, |_| self.learn(drawn, &case, triaged, points, &versions))?.ok();
        }
        refused
            .iter()
            .try_for_each(|case| self.contained(harness, |harness| self.learn_refusal(harness, case)).map(drop))
    }
}
