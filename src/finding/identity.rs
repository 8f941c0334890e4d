//! What makes two bugs the same one.

use std::collections::BTreeSet;

use itertools::Itertools;

use crate::graph::{Case, Features, IMPLIED, Node, Route, features};
use crate::judge::{Bug, Kind, Symptom};
use crate::{digest, reduce};

/// Begins the symptom of a crash whose error names no place, so that its operators must tell.
const ANONYMOUS: &str = "anonymous-";
/// Begins the symptom of a crash whose error gives no cause, so that its features must tell.
const SILENT: &str = "silent-";

/// How a bug shows, as text: a kind of wrong result, or the fingerprint of a crash.
pub fn symptom_key(bug: &Bug) -> String {
    match &bug.symptom {
        Symptom::Wrong(violation) => violation.kind.to_string(),
        Symptom::Crash(crash) => {
            let prefixes = [(crash.is_anonymous(), ANONYMOUS), (crash.is_silent(), SILENT)];
            let prefix = prefixes.into_iter().find_map(|(holds, prefix)| holds.then_some(prefix)).unwrap_or_default();
            format!("{prefix}{}-{}", bug.verdict(), digest(&crash.signature()))
        }
    }
}

fn bare(symptom: &str) -> &str {
    symptom.trim_start_matches(ANONYMOUS).trim_start_matches(SILENT)
}

/// What a minimized case says of its bug: how it shows, and what it needs.
#[derive(Clone, Debug, PartialEq)]
pub struct Pattern {
    route: Route,
    symptom: String,
    kind: Option<Kind>,
    /// The operators, or if there are none the quantizes and dequantizes.
    ops: BTreeSet<&'static str>,
    is_boundary_only: bool,
    features: Features,
}

impl Pattern {
    fn new(case: &Case, symptom: String) -> Self {
        let graph = &case.graph;
        let is_boundary_only = graph.operators().next().is_none();
        let nodes = graph.nodes.iter().filter(|node| is_boundary_only || !node.op.is_boundary());
        let kind = serde_json::from_value(symptom.as_str().into()).ok();
        let mut pattern = Self {
            route: case.route,
            symptom,
            kind,
            ops: BTreeSet::new(),
            is_boundary_only,
            features: Features::new(),
        };
        if !pattern.is_known_by_symptom() {
            if !pattern.symptom.starts_with(SILENT) {
                pattern.ops = nodes.map(|node| node.op.name()).collect();
            }
            pattern.features = case.types().map(|types| features(case, &types, &graph.nodes)).unwrap_or_default();
        }
        pattern
    }

    pub fn of(bug: &Bug) -> Self {
        Self::new(&bug.case, symptom_key(bug))
    }

    /// The pattern of a stored finding, if it was minimized.
    pub fn recorded(case: &Case) -> Option<Self> {
        let expected = case.expected.as_ref()?;
        Some(Self::new(case, expected.symptom.clone()?))
            .filter(|pattern| !expected.unreduced || pattern.is_known_by_symptom())
    }

    /// Whether the symptom alone identifies the bug, whatever the graph.
    pub fn is_known_by_symptom(&self) -> bool {
        self.kind.map_or(bare(&self.symptom) == self.symptom, |kind| kind == Kind::Calibration)
    }

    /// The nodes of `bug` that this pattern would be about, or `None` if its operators are not there.
    fn counterpart<'a>(&self, bug: &'a Bug) -> Option<Vec<&'a Node>> {
        let graph = &bug.case.graph;
        if self.ops.is_empty() {
            return Some(graph.nodes.iter().collect());
        }
        let is_named = |node: &&Node| self.ops.contains(node.op.name());
        let region = bug.violation().map_or(graph.nodes.iter().collect(), |violation| {
            violation.region.iter().map(|at| &graph.nodes[*at]).collect_vec()
        });
        if self.is_boundary_only {
            // A quantized kernel may be built from the same quantize and dequantize, and in PyTorch
            // it is only ever seen through them.
            let has_kernel = region.iter().any(|node| {
                !node.op.is_boundary() && bug.case.types().is_ok_and(|types| types[node.outputs[0]].is_quantized())
            });
            let is_there = has_kernel || self.ops.iter().all(|op| region.iter().any(|node| node.op.name() == *op));
            // Several boundaries make one bug only by their places in the whole graph.
            return is_there
                .then(|| if self.features.contains("nested") { graph.nodes.iter().collect() } else { region });
        }
        let is_there = self.ops.iter().all(|op| graph.nodes.iter().any(|node| node.op.name() == *op));
        let is_in_region = |node: &&Node| region.iter().any(|other| other.outputs == node.outputs);
        // Of an operator that is in the region, only that use counts.
        let is_rival = |node: &&Node| region.iter().any(|other| other.op.name() == node.op.name());
        let counts = |node: &&Node| {
            if is_in_region(node) { is_named(node) || node.op.is_boundary() } else { is_named(node) && !is_rival(node) }
        };
        (is_there && region.iter().any(is_named)).then(|| graph.nodes.iter().filter(counts).collect())
    }

    /// Whether `bug`, which need not be minimized, has all that this pattern's bug needs.
    pub fn covers(&self, bug: &Bug) -> bool {
        let shows_alike = match (self.kind, bug.violation()) {
            // A quantize or dequantize that gives the wrong type can spoil its reader in any way.
            (Some(Kind::Dtype), _) if self.is_boundary_only && !self.features.is_empty() => true,
            (Some(kind), Some(violation)) => kind.includes(violation.kind),
            _ => self.symptom == symptom_key(bug),
        };
        if self.route != bug.case.route || !shows_alike {
            return false;
        }
        let has_features =
            |nodes| bug.case.types().is_ok_and(|types| self.features.is_subset(&features(&bug.case, &types, nodes)));
        self.is_known_by_symptom() || self.counterpart(bug).is_some_and(has_features)
    }

    /// Relatives of a case that lack a feature which this bug needs, but have its operators and options.
    /// A second bug in those operators, which this one would mask, can show there.
    pub fn evasions(&self, case: &Case) -> Vec<Case> {
        let evades = |candidate: &Case| {
            let nodes =
                candidate.graph.nodes.iter().filter(|node| node.op.is_boundary() || self.ops.contains(node.op.name()));
            candidate.types().is_ok_and(|types| !self.features.is_subset(&features(candidate, &types, nodes)))
        };
        reduce::plainer(case).into_iter().filter(|candidate| candidate.options == case.options).filter(evades).collect()
    }

    /// Whether a finding of `other` is a mere instance of this one, so that it need not stay.
    pub fn supersedes(&self, other: &Bug) -> bool {
        let theirs = Self::of(other);
        let is_stronger = theirs.ops == self.ops && theirs.features == self.features;
        !self.is_known_by_symptom() && (self.is_boundary_only || is_stronger) && self.covers(other)
    }
}

/// The id of a bug. That of a minimized one is the same for every seed.
pub fn id(bug: &Bug, is_minimal: bool) -> String {
    let pattern = Pattern::of(bug);
    let Pattern { route, symptom, ops, features, .. } = &pattern;
    let verdict = bug.verdict();
    match (&bug.symptom, bug.blamed_op().unwrap_or("graph")) {
        _ if pattern.is_known_by_symptom() => format!("{route}-{symptom}"),
        (Symptom::Wrong(_), op) if !is_minimal => format!("{route}-{op}-{symptom}-unreduced"),
        (Symptom::Crash(_), _) if !is_minimal => format!("{route}-{}-unreduced", bare(symptom)),
        (Symptom::Wrong(_), op) => format!("{route}-{op}-{symptom}-{}", digest(&format!("{ops:?}{features:?}"))),
        (Symptom::Crash(_), _) => format!("{route}-{verdict}-{}", digest(&format!("{symptom}{ops:?}{features:?}"))),
    }
}

/// The features worth naming: not those that another implies, nor the mark of a quantized kernel.
fn notable(features: &Features) -> Vec<&str> {
    let is_implied = |feature: &str| {
        let by_table = IMPLIED
            .iter()
            .any(|(key, more, less)| feature == format!("{key}={less}") && features.contains(&format!("{key}={more}")));
        let bound = |name: &str, sign: &str| {
            name.split_once(sign).and_then(|(key, bound)| Some((key.to_string(), bound.parse::<u8>().ok()?)))
        };
        let is_looser = |sign, order| {
            let rivals = features.iter().filter_map(|other| bound(other, sign));
            bound(feature, sign).is_some_and(|(key, own)| {
                rivals.into_iter().any(|(other, rival)| other == key && rival.cmp(&own) == order)
            })
        };
        by_table || is_looser("<", std::cmp::Ordering::Less) || is_looser(">=", std::cmp::Ordering::Greater)
    };
    features.iter().map(String::as_str).filter(|feature| *feature != "quantized" && !is_implied(feature)).collect()
}

pub fn title(bug: &Bug, is_minimal: bool) -> String {
    let (case, title) = (&bug.case, bug.title());
    let Some(types) = case.types().ok().filter(|_| is_minimal) else { return title };
    let features = features(case, &types, &case.graph.nodes);
    let operators = case.graph.operators().map(|node| node.op.name()).filter(|op| Some(*op) != bug.blamed_op());
    let needs = operators.unique().chain(notable(&features)).join(", ");
    if needs.is_empty() { title } else { format!("{title} (with {needs})") }
}
