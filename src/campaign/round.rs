//! One round of fuzzing: a few graphs are chosen, judged together, and learned from.

use itertools::Itertools;

use super::focus::Reach;
use super::profile::Activity;
use super::schedule::{Lane, Source};
use super::{Campaign, Part};
use crate::case::{Case, Verdict};
use crate::error::Result;
use crate::generate::{Edge, inputs};
use crate::ir::ValueId;
use crate::oracle::{Bug, Harness, Judgement};
use crate::runner::{Reply, Versions};
use crate::store::seeds::Seed;
use crate::triage::Explanation;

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
    /// What is made of a failure; nothing, if a gate's base has it too.
    pub(super) fn explain(&self, harness: &mut Harness, bug: &Bug) -> Result<Option<Explanation>> {
        self.timed(bug.case.route, Activity::Explaining, || match &self.gate {
            Some(gate) => gate.explain(harness, self.known, bug),
            None => self.known.explain(harness, bug).map(Some),
        })
    }

    pub(super) fn reach(&self, harness: &mut Harness) -> Reach {
        let reach = self.gate.as_ref().map(|gate| (gate.reach(harness), gate.change.is_in_python()));
        reach.filter(|(_, is_aimed_at)| *is_aimed_at).map_or(Reach::Nothing, |(reach, _)| reach)
    }

    /// Stores a graph that reached new coverage points.
    pub(super) fn save(&self, seed: &Seed) -> Result<()> {
        if seed.points.is_empty() { Ok(()) } else { seed.save(self.store.root()) }
    }

    fn draw(
        &self,
        harness: &mut Harness,
        Lane { route, source }: Lane,
        position: u64,
    ) -> Result<Option<(Drawn, Case)>> {
        let (seed, reach) = match (source, self.gate.as_ref().filter(|gate| gate.compares(route))) {
            (Source::Generator, Some(gate)) => {
                self.aim(gate, harness, route).map(|(case, reach)| (Some(case.into()), reach))?
            }
            (Source::Generator, None) => (Some(self.choose(harness, route)?), Reach::Nothing),
            (Source::Gpus, _) => (Some(self.steering(route).propose_for_gpus().into()), Reach::Nothing),
            (Source::NodeTests, _) => (self.choose_node_test(harness, route)?, Reach::Nothing),
        };
        let Some(mut seed): Option<Seed> = seed else { return Ok(None) };
        if source != Source::Gpus && self.constraints(route).leaves_level_open() {
            seed.case.options.fast_codegen = !self.is_optimized(route, position);
        }
        // An opaque node is judged as one step with its neighbours, on the inputs that it is known to take.
        if source == Source::NodeTests {
            return Ok(Some((Drawn { seed: seed.clone(), edges: vec![], reach }, seed.case)));
        }
        let mut case = self.steering(route).with_exposure(&seed.case)?;
        let aim = || if self.uses(Part::Aiming) { inputs::fill(&mut case, inputs::SAMPLES) } else { vec![] };
        let edges = self.timed(route, Activity::Drawing, aim);
        inputs::fill_evenly(&mut case, inputs::SAMPLES);
        Ok(Some((Drawn { seed, edges, reach }, case)))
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
        let packed = self
            .compiling(harness, case, |harness| enlisted.map(|reply| harness.examine_packed(case, reply)).transpose())?
            .flatten();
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
        let alone = self.compiling(harness, case, |harness| {
            harness.examine_alone(case, packed, |bug| self.state().ledger.has_seen(bug))
        })?;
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
        for position in 0..count {
            harness.reached.clear();
            pack.extend(self.contained(harness, |harness| self.draw(harness, lane, position))?.ok().flatten());
        }
        let mut enlisted = vec![];
        for (drawn, case) in &mut pack {
            let reply = self
                .contained(harness, |harness| self.compiling(harness, case, |harness| harness.enlist(case)))?
                .ok()
                .flatten();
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
        self.state().functions.entry(route.tvm()).or_default().extend(harness.functions.drain());
        refused
            .iter()
            .try_for_each(|case| self.contained(harness, |harness| self.learn_refusal(harness, case)).map(drop))
    }
}
