//! Findings, grouped by their cause.

use itertools::Itertools;
use serde::Serialize;

use super::Summary;
use crate::case::State;
use crate::target::Tvm;

/// The findings of one cause.
#[derive(Clone, Debug, Serialize)]
pub struct Group<'a> {
    pub cause: &'a str,
    /// The one to read goes first: not fixed, minimized, and with the fewest nodes.
    #[serde(serialize_with = "ids")]
    pub findings: Vec<&'a Summary>,
}

fn ids<S: serde::Serializer>(findings: &[&Summary], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(findings.iter().map(|finding| &finding.outcome.id))
}

impl Group<'_> {
    pub fn first(&self) -> &Summary {
        self.findings[0]
    }
}

/// Today's TVM goes before Relay, wrong results before crashes, and what is fixed or no bug of TVM's last.
pub fn by_cause(findings: &[Summary]) -> Vec<Group<'_>> {
    let plainest_first = findings.iter().sorted_by_key(|finding| {
        (
            finding.state == State::Fixed,
            finding.duplicate_of.is_some(),
            !finding.minimized,
            finding.nodes,
            &finding.outcome.id,
        )
    });
    let original = |duplicate: &Summary| {
        findings.iter().find(|other| duplicate.duplicate_of.is_some() && other.outcome.id == duplicate.duplicate_of)
    };
    let groups = plainest_first.into_group_map_by(|finding| original(finding).unwrap_or(finding).cause.as_str());
    let order = |group: &Group| {
        let Summary { outcome, build_fault, minimized, state, .. } = group.first();
        let is_relay = outcome.route.tvm() == Tvm::Relay;
        (
            (*build_fault, *state == State::Fixed),
            is_relay,
            !minimized,
            outcome.stage.is_some(),
            outcome.route,
            group.cause.to_string(),
        )
    };
    groups.into_iter().map(|(cause, findings)| Group { cause, findings }).sorted_by_key(order).collect()
}
