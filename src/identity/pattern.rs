//! What a minimized case says of its bug, by which a sighting is recognized before it is minimized.

use std::collections::BTreeSet;

use super::{Feature, Features, Sign, features};
use crate::case::Case;
use crate::graph::{Node, Types};
use crate::judge::{Bug, Kind};
use crate::route::Route;

/// How a bug shows, and what it needs.
#[derive(Clone, Debug, PartialEq)]
pub struct Pattern {
    pub(super) route: Route,
    pub(super) sign: Sign,
    /// The operators, or if there are none the quantizes and dequantizes.
    pub(super) ops: BTreeSet<&'static str>,
    is_boundary_only: bool,
    pub(super) features: Features,
}

/// The nodes that the bug is laid to: the guilty region, or for a crash the whole graph.
fn region(bug: &Bug) -> Vec<&Node> {
    let nodes = &bug.case.graph.nodes;
    bug.violation().map_or(nodes.iter().collect(), |violation| violation.region.iter().map(|at| &nodes[*at]).collect())
}

impl Pattern {
    fn new(case: &Case, sign: Sign) -> Self {
        let graph = &case.graph;
        let is_boundary_only = graph.operators().next().is_none();
        let nodes = graph.nodes.iter().filter(|node| is_boundary_only || !node.op.is_boundary());
        let needs_operators = !sign.is_telling() && !matches!(sign, Sign::Silent(_));
        let mut features = case.types().map(|types| features(case, &types, &graph.nodes)).unwrap_or_default();
        // An error from C++ does not say in which pass it was raised.
        features.retain(|feature| !sign.is_telling() || feature.pass().is_some());
        Self {
            route: case.route,
            sign,
            ops: nodes.filter(|_| needs_operators).map(|node| node.op.name()).collect(),
            is_boundary_only,
            features,
        }
    }

    pub fn of(bug: &Bug) -> Self {
        Self::new(&bug.case, Sign::of(bug))
    }

    /// The same sign under the same options, whatever the graph.
    pub(super) fn of_any_graph(mut self) -> Self {
        self.features.retain(|feature| matches!(feature, Feature::Option(..)));
        Self { ops: BTreeSet::new(), is_boundary_only: false, ..self }
    }

    /// The pattern of a stored finding, if its sign is telling or it was minimized. One that needs no
    /// operator has none, since on a TVM without that bug it would hide all others.
    pub fn recorded(case: &Case) -> Option<Self> {
        let expected = case.expected.as_ref()?;
        let sign = Sign::parse(expected.symptom.as_ref()?);
        (sign.is_telling() || !(expected.unreduced || expected.general)).then(|| Self::new(case, sign))
    }

    fn names(&self, node: &Node) -> bool {
        self.ops.contains(node.op.name())
    }

    fn is_within<'a>(&self, nodes: impl IntoIterator<Item = &'a Node>) -> bool {
        self.ops.is_subset(&nodes.into_iter().map(|node| node.op.name()).collect())
    }

    /// For a pattern of quantizes and dequantizes alone, the nodes of `bug` that it would be about.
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

    /// For a pattern of operators, the nodes of `bug` that it would be about. One must be in the region.
    fn operators_in<'a>(&self, bug: &'a Bug) -> Option<Vec<&'a Node>> {
        let (nodes, region) = (&bug.case.graph.nodes, region(bug));
        if !self.is_within(nodes) || !region.iter().any(|node| self.names(node)) {
            return None;
        }
        let counts = |node: &&Node| match region.iter().any(|other| other.outputs == node.outputs) {
            true => self.names(node) || node.op.is_boundary(),
            // Of an operator that is in the region, only that use counts.
            false => self.names(node) && region.iter().all(|other| other.op.name() != node.op.name()),
        };
        Some(nodes.iter().filter(counts).collect())
    }

    fn shows_like(&self, bug: &Bug) -> bool {
        // A quantize or dequantize that gives the wrong type can spoil its reader in any way.
        let spoils = self.sign == Sign::Wrong(Kind::Dtype) && self.is_boundary_only && !self.features.is_empty();
        self.route == bug.case.route && (spoils || self.sign.includes(&Sign::of(bug)))
    }

    /// Whether `bug`, which need not be minimized, has all that this pattern's bug needs.
    pub fn covers(&self, bug: &Bug) -> bool {
        if !self.shows_like(bug) {
            return false;
        }
        if self.sign.is_telling() {
            return self.features.is_subset(&Self::of(bug).features);
        }
        let Ok(types) = bug.case.types() else { return false };
        let counterpart = match (self.ops.is_empty(), self.is_boundary_only) {
            (true, _) => Some(bug.case.graph.nodes.iter().collect()),
            (false, true) => self.boundaries_in(bug, &types),
            (false, false) => self.operators_in(bug),
        };
        counterpart.is_some_and(|nodes| self.features.is_subset(&features(&bug.case, &types, nodes)))
    }

    /// Whether a case lacks, in this bug's operators, a feature that the bug needs.
    pub fn is_evaded_by(&self, case: &Case) -> bool {
        let nodes = case.graph.nodes.iter().filter(|node| node.op.is_boundary() || self.names(node));
        case.types().is_ok_and(|types| !self.features.is_subset(&features(case, &types, nodes)))
    }

    /// Whether a finding of `other` is a mere instance of this one, so that it need not stay.
    pub fn supersedes(&self, other: &Bug) -> bool {
        let theirs = Self::of(other);
        let is_stronger = theirs.ops == self.ops && theirs.features == self.features;
        !self.sign.is_telling() && (self.is_boundary_only || is_stronger) && self.covers(other)
    }
}
