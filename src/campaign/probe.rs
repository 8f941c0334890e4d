//! Asks a TVM which operators it imports.

use serde::Serialize;

use super::steering::Steering;
use crate::error::Result;
use crate::generate::Settings;
use crate::graph::{Case, Route};
use crate::judge::Harness;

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
    let mut steering = Steering::new(Settings { ops: Some(vec![op]), ..Settings::new(route) }, 0, &[], &[]);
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
