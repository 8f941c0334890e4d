//! A bug's id and title. An id is a stored name: it never changes, and nothing is compared by it.

use std::collections::BTreeSet;

use itertools::Itertools;

use crate::case::{Case, Feature, all_features};
use crate::digest;
use crate::oracle::{Bug, Kind, Symptom};
use crate::runner::Stage;
use crate::target::{Device, Key};

/// The version of these rules, which a stored case names beside its id.
pub const VERSION: u32 = 2;

/// How a bug shows, as a word in an id. A crash holds its verdict and a digest of its error.
#[derive(Clone, Debug, PartialEq, Eq, strum::Display)]
pub enum Fingerprint {
    #[strum(transparent)]
    Wrong(Kind),
    /// The error names a place and a cause.
    #[strum(transparent)]
    Crash(String),
    /// The error names no cause, so the graph's features must tell.
    #[strum(to_string = "silent-{0}")]
    Silent(String),
    /// The error names no place, so the graph's operators and features must tell.
    #[strum(to_string = "anonymous-{0}")]
    Anonymous(String),
}

impl Fingerprint {
    pub fn of(bug: &Bug) -> Self {
        let crash = match &bug.symptom {
            Symptom::Wrong(violation) => return Self::Wrong(violation.kind),
            Symptom::Crash(crash) => crash,
        };
        let variant = match (crash.is_anonymous(), crash.is_silent()) {
            (true, _) => Self::Anonymous,
            (false, true) => Self::Silent,
            (false, false) => Self::Crash,
        };
        variant(format!("{}-{}", bug.verdict(), digest(crash.fingerprint())))
    }

    /// Whether it makes an id by itself, whatever the graph.
    pub fn is_telling(&self) -> bool {
        matches!(self, Self::Crash(_) | Self::Wrong(Kind::Calibration))
    }

    /// The id of a bug that shows so on this case. That of a minimized one is the same for every seed.
    /// One that `is_general` needs only its options.
    pub fn id(&self, case: &Case, blamed: Option<&str>, is_minimal: bool, is_general: bool) -> String {
        let mut features = all_features(case);
        features.retain(|feature| !is_general || matches!(feature, Feature::Option(..)));
        let has_operators = !is_general && !matches!(self, Self::Silent(_));
        let ops = if has_operators { case.graph.main_operators() } else { BTreeSet::new() };
        let needs = format!("{ops:?}{:?}", features.iter().map(Feature::to_string).collect::<BTreeSet<_>>());
        let op = blamed.unwrap_or("graph").replace("::", "_");
        // An error from C++ does not say in which pass it was raised.
        let passes = features.iter().filter_map(Feature::pass).filter(|_| is_minimal);
        let route = [case.route.to_string()].into_iter().chain(passes.map(String::from)).join("-");
        match self {
            Self::Crash(_) | Self::Wrong(Kind::Calibration) => format!("{route}-{self}"),
            Self::Wrong(_) if is_minimal => format!("{route}-{op}-{self}-{}", digest(needs)),
            Self::Wrong(_) => format!("{route}-{op}-{self}-unreduced"),
            Self::Silent(error) | Self::Anonymous(error) if is_minimal => {
                let verdict = error.split('-').next().unwrap_or_default();
                format!("{route}-{verdict}-{}", digest(format!("{self}{needs}")))
            }
            Self::Silent(error) | Self::Anonymous(error) => format!("{route}-{error}-unreduced"),
        }
    }
}

/// What goes wrong, and for a minimized bug what else it needs.
pub fn title(bug: &Bug, is_minimal: bool) -> String {
    let (features, title) = (all_features(&bug.case), bug.title());
    let device = bug.case.options.device.as_ref().filter(|device| device.emulated);
    // Until it runs, all is done as for the real GPU.
    let emulation = match bug.stage() {
        None | Some(Stage::Run) => device.and_then(Device::emulation),
        Some(_) => device.map(Device::schedule),
    };
    let is_said = |feature: &Feature| match feature {
        Feature::Option(Key::Device | Key::Pipeline, _) | Feature::Wgsl => emulation.is_some(),
        _ => *feature == Feature::Quantized,
    };
    let is_notable = |feature: &&Feature| !is_said(feature) && !features.iter().any(|other| other.implies(feature));
    let notable = features.iter().filter(is_notable).map(Feature::title).sorted().dedup();
    let operators = bug.case.graph.operators().map(|node| node.op.name()).filter(|op| Some(*op) != bug.blamed_op());
    let needs = operators.unique().map(String::from).chain(notable).join(", ");
    let title = if needs.is_empty() || !is_minimal { title } else { format!("{title} (with {needs})") };
    [title].into_iter().chain(emulation).join(", under ")
}

/// `name`, `name-2`, `name-3` and so on: the names to try where the earlier ones are taken.
pub fn alternatives(name: &str) -> impl Iterator<Item = String> {
    (1..).map(move |number| if number == 1 { name.into() } else { format!("{name}-{number}") })
}
