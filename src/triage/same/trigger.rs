//! What a graph must have to meet a bug, as its minimized case shows.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::Signature;
use crate::case::{Case, Feature, Features, all_features, features};
use crate::ir::{Graph, Node, Types};
use crate::oracle::{Bug, Kind, Symptom};
use crate::triage::{Standing, reduce};

#[derive(Clone, Debug, PartialEq)]
pub struct Trigger {
    /// The operators, or if there are none the quantizes and dequantizes. A general bug needs none.
    ops: BTreeSet<&'static str>,
    is_boundary_only: bool,
    /// The operator at which a crash happens, since reduction leaves nothing after that.
    last: Option<&'static str>,
    features: Features,
}

/// The nodes that the bug is laid to: the guilty region, or for a crash the whole graph.
fn region(bug: &Bug) -> Vec<&Node> {
    let nodes = &bug.case.graph.nodes;
    bug.violation().map_or(nodes.iter().collect(), |violation| violation.region.iter().map(|at| &nodes[*at]).collect())
}

impl Trigger {
    /// The trigger of the bug that a case records.
    pub fn of(stored: &Case) -> Self {
        let (graph, mut features) = (&stored.graph, all_features(stored));
        let is_general = stored.expected.as_ref().is_some_and(|expected| {
            let is_calibration = Signature::recorded(expected) == Some(Signature::Wrong(Kind::Calibration, None));
            is_calibration || Standing::recorded(expected).needs_no_operator()
        });
        if is_general {
            let is_minimal = stored.expected.as_ref().is_some_and(|expected| !expected.unreduced);
            features.retain(|feature| is_minimal && matches!(feature, Feature::Option(..)));
            return Self { ops: BTreeSet::new(), is_boundary_only: false, last: None, features };
        }
        let last = graph.operators().last().or(graph.nodes.last()).map(|node| node.op.name());
        Self { ops: graph.main_operators(), is_boundary_only: graph.operators().next().is_none(), last, features }
    }

    /// Whether a quantize or a dequantize is enough, or any graph. Many operators then show the bug.
    pub fn needs_no_operator(&self) -> bool {
        self.is_boundary_only || self.ops.is_empty()
    }

    /// Whether it needs more than its operators. A crash that does not may need a rank or a size, which it does not
    /// say.
    pub fn has_features(&self) -> bool {
        self.features.iter().any(|feature| *feature != Feature::Quantized)
    }

    /// Whether a graph that has not run yet has all that this crash needs.
    pub fn may_crash<'a>(&self, graph: &Graph, features: impl FnOnce() -> &'a Features) -> bool {
        let has = |op| self.is_boundary_only || graph.operators().any(|node| node.op.name() == op);
        self.last.is_none_or(has) && self.features.is_subset(features())
    }

    fn names(&self, node: &Node) -> bool {
        self.ops.contains(node.op.name())
    }

    fn is_within<'a>(&self, nodes: impl IntoIterator<Item = &'a Node>) -> bool {
        self.ops.is_subset(&nodes.into_iter().map(|node| node.op.name()).collect())
    }

    /// For a trigger of quantizes and dequantizes alone, the nodes of `bug` that it would be about.
    fn boundaries_in<'a>(&self, bug: &'a Bug, types: &Types) -> Option<Vec<&'a Node>> {
        let region = region(bug);
        // A quantized kernel may be built from the same quantize and dequantize, and in PyTorch it is
        // only ever seen through them.
        let has_kernel = region.iter().any(|node| !node.op.is_boundary() && types[node.outputs[0]].is_quantized());
        if !has_kernel && !self.is_within(region.iter().copied()) {
            return None;
        }
        // Several boundaries make one bug only by their places in the whole graph.
        Some(if self.features.contains(&Feature::Nested) { bug.case.graph.nodes.iter().collect() } else { region })
    }

    /// For a trigger of operators, the nodes of `bug` that it would be about. One must be in the region.
    fn operators_in<'a>(&self, bug: &'a Bug) -> Option<Vec<&'a Node>> {
        let (nodes, region) = (&bug.case.graph.nodes, region(bug));
        // Where an error names its place, other operators can stand for those that only lead up to it.
        let has_place = matches!(&bug.symptom, Symptom::Crash(crash) if crash.frames().is_some());
        let has_operators = match has_place {
            true => nodes.iter().any(|node| Some(node.op.name()) == self.last),
            false => self.is_within(nodes) && region.iter().any(|node| self.names(node)),
        };
        let counts = |node: &&Node| match region.iter().any(|other| other.outputs == node.outputs) {
            true => self.names(node) || node.op.is_boundary(),
            // Of an operator that is in the region, only that use counts.
            false => self.names(node) && region.iter().all(|other| other.op.name() != node.op.name()),
        };
        has_operators.then(|| nodes.iter().filter(counts).collect())
    }

    /// Whether a bug, which need not be minimized, has this trigger where it fails.
    pub fn is_in(&self, bug: &Bug) -> bool {
        let Ok(types) = bug.case.types() else { return false };
        let counterpart = match (self.ops.is_empty(), self.is_boundary_only) {
            (true, _) => Some(bug.case.graph.nodes.iter().collect()),
            (false, true) => self.boundaries_in(bug, &types),
            (false, false) => self.operators_in(bug),
        };
        counterpart.is_some_and(|nodes| self.features.is_subset(&features(&bug.case, &types, nodes)))
    }

    fn is_absent_from(&self, case: &Case) -> bool {
        let nodes = case.graph.nodes.iter().filter(|node| node.op.is_boundary() || self.names(node));
        case.types().is_ok_and(|types| !self.features.is_subset(&features(case, &types, nodes)))
    }

    /// The graph of a bug without this trigger. That of a crash loses the operator, and so shows whether that one
    /// was at fault. A wrong result is known to be in its step, which loses one feature. There is none if
    /// nothing would be left that could fail.
    pub fn taken_out_of(&self, bug: &Bug) -> Option<Case> {
        if let Some(op) = self.last.filter(|_| bug.stage().is_some()) {
            let lacks_it = |rest: &Case| rest.graph.nodes.iter().all(|node| node.op.name() != op);
            return reduce::without_operator(&bug.case, op).filter(lacks_it);
        }
        let plainer = reduce::plainer(&bug.case).into_iter().filter(|case| self.is_absent_from(case));
        plainer.find_or_first(|case| case.options == bug.case.options)
    }
}
