//! Asks a TVM which operators it imports.

use serde::Serialize;

use super::steering::Steering;
use crate::case::{Case, Verdict};
use crate::error::Result;
use crate::generate::Constraints;
use crate::oracle::Harness;
use crate::route::Route;
use crate::triage::reduce::{self, Predicate};

/// How many forms of an operator are converted.
const TRIES: usize = 4;
/// How many graphs are drawn, at most, to find those.
const DRAWS: usize = 400;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Imports {
    Yes,
    /// It refused, or crashed on, some of the forms that were tried.
    Some,
    No,
}

pub fn probe(harness: &mut Harness, route: Route, op: &'static str) -> Result<Imports> {
    let mut steering = Steering::new(Constraints { ops: Some(vec![op]), ..Constraints::new(route) }, 0, &[], &[]);
    let has_op = |case: &Case| case.graph.nodes.iter().any(|node| node.op.name() == op);
    let mut cases: Vec<_> = (0..DRAWS).map(|_| steering.unguided()).filter(has_op).collect();
    cases.sort_by_key(|case| case.graph.operators().count());
    let failures = cases.iter().take(TRIES).map(|case| Ok(harness.screen(case)?.is_some()));
    let failures = failures.collect::<Result<Vec<_>>>()?;
    Ok(match (failures.contains(&false), failures.contains(&true)) {
        (true, false) => Imports::Yes,
        (true, true) => Imports::Some,
        (false, _) => Imports::No,
    })
}

struct IsRefused<'a>(&'a mut Harness);

impl Predicate for IsRefused<'_> {
    fn test(&mut self, candidate: &Case, _: bool) -> Result<Option<Case>> {
        let is_refused = self.0.screen(candidate)?.is_some_and(|judgement| judgement.verdict == Verdict::Unsupported);
        Ok(is_refused.then(|| candidate.clone()))
    }
}

/// The node of an unsupported graph that TVM refuses on its own, or else the whole graph.
pub fn refused_part(harness: &mut Harness, case: &Case) -> Result<Case> {
    Ok(reduce::isolate(case, &mut IsRefused(harness))?.unwrap_or_else(|| case.clone()))
}
