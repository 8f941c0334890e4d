//! A bug's id and title.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::{Feature, Pattern, Sign, features};
use crate::digest;
use crate::judge::Bug;

/// The newest version of the rules for ids. A stored case names its own, and is replayed under that.
pub const VERSION: u32 = 2;

/// The id of a bug, from the features that `version` knows. That of a minimized one is the same for every seed.
pub fn id(bug: &Bug, is_minimal: bool, version: u32) -> String {
    Pattern::of(bug).id(bug.blamed_op(), is_minimal, version)
}

impl Pattern {
    pub(super) fn id(&self, blamed: Option<&str>, is_minimal: bool, version: u32) -> String {
        let Self { route, sign, ops, .. } = self;
        let known = self.features.iter().filter(|feature| feature.since() <= version);
        let needs = format!("{ops:?}{:?}", known.map(Feature::to_string).collect::<BTreeSet<_>>());
        let op = blamed.unwrap_or("graph").replace("::", "_");
        let passes = self.features.iter().filter_map(Feature::pass).filter(|_| is_minimal);
        let route = [route.to_string()].into_iter().chain(passes.map(String::from)).join("-");
        match sign {
            Sign::Crash(_) => format!("{route}-{sign}"),
            Sign::Wrong(_) if sign.is_telling() => format!("{route}-{sign}"),
            Sign::Wrong(_) if is_minimal => format!("{route}-{op}-{sign}-{}", digest(&needs)),
            Sign::Wrong(_) => format!("{route}-{op}-{sign}-unreduced"),
            Sign::Silent(fingerprint) | Sign::Anonymous(fingerprint) if is_minimal => {
                let verdict = fingerprint.split('-').next().unwrap_or_default();
                format!("{route}-{verdict}-{}", digest(&format!("{sign}{needs}")))
            }
            Sign::Silent(fingerprint) | Sign::Anonymous(fingerprint) => format!("{route}-{fingerprint}-unreduced"),
        }
    }
}

/// What goes wrong, and for a minimized bug what else it needs.
pub fn title(bug: &Bug, is_minimal: bool) -> String {
    let (case, title) = (&bug.case, bug.title());
    let Some(types) = case.types().ok().filter(|_| is_minimal) else { return title };
    let features = features(case, &types, &case.graph.nodes);
    let is_notable =
        |feature: &&Feature| **feature != Feature::Quantized && !features.iter().any(|other| other.implies(feature));
    let notable = features.iter().filter(is_notable).map(Feature::title).sorted().dedup();
    let operators = case.graph.operators().map(|node| node.op.name()).filter(|op| Some(*op) != bug.blamed_op());
    let needs = operators.unique().map(String::from).chain(notable).join(", ");
    if needs.is_empty() { title } else { format!("{title} (with {needs})") }
}
