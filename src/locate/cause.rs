//! The name that the findings of one cause share, whatever their routes, ranks and types.

use itertools::Itertools;

use super::{Location, Reason, Suspect};
use crate::identity::{Feature, Sign, features};
use crate::judge::{Bug, Kind, Symptom};
use crate::ops::Usage::*;

/// How the title begins of a crash that comes from how the toolchain was built, and not from TVM's source.
pub const BUILD_FAULT: &str = "this build's LLVM";

pub fn is_build_fault(bug: &Bug) -> bool {
    bug.title().starts_with(BUILD_FAULT)
}

/// What tells two mistakes in one function apart: the attributes and the uses of operands that a bug needs.
fn condition(bug: &Bug) -> String {
    let Ok(types) = bug.case.types() else { return String::new() };
    let name = |feature: Feature| match feature {
        Feature::Attribute(name, _) => Some(name),
        // Those are matters of types and ranks.
        Feature::Usage(MixedSigns | Integers | Promotion | In1d | In3d) => None,
        Feature::Usage(LeftVector | LeftBatched | RightVector | RightBatched) => None,
        Feature::Usage(_) | Feature::Symbolic | Feature::Late | Feature::ReturnedInput => Some(feature.title()),
        _ => None,
    };
    let names = features(&bug.case, &types, &bug.case.graph.nodes).into_iter().filter_map(name).unique().join(", ");
    if names.is_empty() { names } else { format!(" with {names}") }
}

fn symptom(bug: &Bug) -> String {
    match &bug.symptom {
        // How far off a value is depends on the inputs.
        Symptom::Wrong(violation) if Kind::Value.includes(violation.kind) => "value".into(),
        Symptom::Wrong(violation) => violation.kind.to_string(),
        Symptom::Crash(_) => bug.verdict().to_string(),
    }
}

/// The cause of a bug, if it is located or its error names a place.
pub fn cause(bug: &Bug, location: &Location) -> Option<String> {
    let sign = Sign::of(bug);
    if is_build_fault(bug) {
        return Some(bug.title());
    }
    let first = location.suspects.first();
    let function = first.map(|first| format!("{}:{}", first.file, first.function));
    match first {
        // One line may raise many errors, one for each rank and type.
        Some(Suspect { reason: Reason::Raised, file, line, .. }) => Some(format!("{file}:{line}: crash")),
        // An error that tells its own place does so whichever importer brought the graph.
        _ if sign.is_telling() && first.is_none_or(|first| first.reason != Reason::OnTheStack) => {
            Some(format!("{}: {sign}", location.pass.clone().unwrap_or(bug.case.route.tvm().to_string())))
        }
        _ => function.or(location.pass.clone()).map(|place| format!("{place}: {}{}", symptom(bug), condition(bug))),
    }
}
