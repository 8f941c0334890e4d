//! Learns which operators and passes lead a graph to a change, and narrows the generator to those.

use std::collections::BTreeMap;

use fastrand::Rng;
use itertools::Itertools;

use crate::case::Case;
use crate::generate::Constraints;
use crate::ir::ops;
use crate::target::{Key, Pass};

/// The share of graphs that are narrowed, once any has come near. The others may find another part of the change.
const NARROWED: f64 = 0.75;
/// How strongly the arm whose graphs come nearer is preferred.
const GREED: i32 = 4;

/// How near a graph comes to a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    Nothing,
    /// It enters a function that has a changed line.
    Function,
    Line,
    /// The two TVMs make different things of it.
    Differs,
}

impl Reach {
    fn worth(self) -> f64 {
        [0.0, 0.1, 0.3, 1.0][self as usize]
    }
}

/// One thing that graphs can be narrowed to, by its name.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Arm {
    Operator(&'static str),
    Pass(&'static str),
}

fn arms(case: &Case) -> impl Iterator<Item = Arm> {
    let operators = case.graph.nodes.iter().map(|node| node.op.name()).unique().map(Arm::Operator);
    operators.chain(case.options.passes.iter().map(|pass| Arm::Pass(pass.name())))
}

/// For each arm, how many graphs had it and what they were worth together.
#[derive(Default)]
pub struct Focus(BTreeMap<Arm, (f64, f64)>);

impl Focus {
    /// A graph that comes no nearer than its best arm promises says nothing for its other arms.
    pub fn note(&mut self, case: &Case, reach: Reach) {
        let best = arms(case).map(|arm| self.mean(arm)).fold(0.0, f64::max);
        let is_explained = reach > Reach::Nothing && reach.worth() <= 2.0 * best;
        for arm in arms(case).filter(|arm| !is_explained || self.mean(*arm) >= best).collect_vec() {
            let (graphs, worth) = self.0.entry(arm).or_default();
            (*graphs, *worth) = (*graphs + 1.0, *worth + reach.worth());
        }
    }

    fn mean(&self, arm: Arm) -> f64 {
        self.0.get(&arm).map_or(0.0, |(graphs, worth)| worth / (graphs + 1.0))
    }

    /// An arm that has had many graphs slowly gives way to the others.
    fn weight(&self, arm: Arm) -> f64 {
        self.0.get(&arm).map_or(0.0, |(graphs, _)| self.mean(arm).powi(GREED) / graphs.sqrt())
    }

    /// How likely a case is to come near, beside other cases.
    pub fn promise(&self, case: &Case) -> f64 {
        arms(case).map(|arm| self.weight(arm)).fold(0.0, f64::max)
    }

    /// The user's constraints, narrowed to an arm that is drawn by its weight.
    pub fn narrow(&self, rng: &mut Rng, constraints: &Constraints) -> Option<Constraints> {
        let weighted = self.0.keys().map(|arm| (*arm, self.weight(*arm))).filter(|(_, weight)| *weight > 0.0);
        let keyed = weighted.map(|(arm, weight)| (arm, rng.f64().ln() / weight));
        let (arm, _) = keyed.max_by(|a, b| a.1.total_cmp(&b.1)).filter(|_| rng.f64() < NARROWED)?;
        let (mut narrowed, fixed) = (constraints.clone(), &constraints.fixed);
        match arm {
            Arm::Operator(name) => {
                narrowed.ops = Some(vec![ops::kind(name).filter(|kind| constraints.allows(kind))?.name])
            }
            Arm::Pass(_) if fixed.has(Key::Passes) || fixed.forbids_drawing(Key::Passes) => return None,
            Arm::Pass(name) => narrowed.fixed.set(Key::Passes, Some([name.parse::<Pass>().ok()?])),
        }
        Some(narrowed)
    }
}

#[test]
fn graphs_gather_at_the_operator_or_the_pass_that_reaches_a_change() {
    for sought in [Arm::Operator("clip"), Arm::Pass("FuseTransposeMatmul")] {
        let (mut focus, rng, all) =
            (Focus::default(), &mut Rng::with_seed(1), &Constraints::new(crate::Route::OnnxRelax));
        let step = |_| {
            let constraints = focus.narrow(rng, all).unwrap_or_else(|| all.clone());
            let case = crate::generate::generate(&(0..512).map(|_| rng.u8(..)).collect_vec(), &constraints);
            let is_near = arms(&case).contains(&sought);
            focus.note(&case, if is_near { Reach::Function } else { Reach::Nothing });
            is_near
        };
        let reached = (0..300).map(step).skip(200).filter(|is_near| *is_near).count();
        assert!(reached > 50, "{reached}");
    }
}
