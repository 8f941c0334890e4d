//! The name that the findings of one cause share, whatever their routes, ranks and types.

use itertools::Itertools;

use super::{Location, Reason, Suspect};
use crate::case::{Feature, all_features};
use crate::digest;
use crate::ir::Variant::*;
use crate::oracle::{Bug, Crash, Kind, Symptom};
use crate::runner::Stage;
use crate::target::Tvm;
use crate::triage::Fingerprint;

/// What tells two mistakes in one function apart: the attributes and the uses of operands that a bug needs.
fn condition(bug: &Bug) -> String {
    let name = |feature: Feature| match feature {
        Feature::Attribute(name, _) => Some(name),
        // Those are matters of types and ranks.
        Feature::Variant(MixedSigns | Integers | Promotion | In1d | In3d) => None,
        Feature::Variant(LeftVector | LeftBatched | RightVector | RightBatched) => None,
        Feature::Variant(_) | Feature::Symbolic | Feature::RuntimeParams | Feature::ReturnedInput => {
            Some(feature.title())
        }
        _ => None,
    };
    let names = all_features(&bug.case).into_iter().filter_map(name).unique().join(", ");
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

/// An error that tells its own place does so whichever importer brought the graph.
fn of_error(bug: &Bug, crash: &Crash, pass: Option<&str>) -> String {
    // Several passes legalize. What fails there, or in the check of types, is a matter of one operator.
    let legalizes = crash.failure.frames.iter().any(|frame| frame.contains("/legalize_ops/"));
    // Relay's importers check an operator's types only once a later one asks for them.
    let is_late = bug.case.route.tvm() == Tvm::Relay && crash.failure.stage == Stage::Convert;
    let (graph, mut operators) = (&bug.case.graph, bug.case.graph.operators());
    let operator = if is_late { operators.next() } else { operators.last() }.or(graph.nodes.last());
    let place =
        pass.filter(|_| !legalizes).or(crash.operator()).or(operator.map(|node| node.op.name())).unwrap_or_default();
    format!("{}: {place}: crash-{}", bug.case.route.tvm(), digest(crash.statement()))
}

/// The cause of a bug that is not minimized, if its error names a place. Nothing says yet which of its
/// operators and passes it needs.
pub fn provisional_cause(bug: &Bug) -> Option<String> {
    match &bug.symptom {
        _ if bug.is_build_fault() => Some(bug.title()),
        Symptom::Crash(crash) if Fingerprint::of(bug).is_telling() => {
            Some(format!("{}: crash-{}", bug.case.route.tvm(), digest(crash.statement())))
        }
        _ => None,
    }
}

/// The cause of a minimized bug, if it is located or its error names a place.
pub fn cause(bug: &Bug, location: &Location) -> Option<String> {
    if bug.is_build_fault() {
        return Some(bug.title());
    }
    // The layout that is asked for makes no other pass of TVM's.
    let (first, pass) = (
        location.suspects.first(),
        location.pass.as_deref().map(|pass| pass.trim_end_matches("ToNCHW").trim_end_matches("ToBlocks")),
    );
    match (first, &bug.symptom) {
        (Some(Suspect { reason: Reason::Changed, .. }), _) => {
            let places = location.suspects.iter().map(|suspect| format!("{}:{}", suspect.file, suspect.function));
            Some(format!("the change in {}", places.format(", ")))
        }
        // One line may raise many errors, one for each rank and type.
        (Some(Suspect { reason: Reason::Raised, file, line, .. }), _) => Some(format!("{file}:{line}: crash")),
        // Whether a call that is wrong for its operands crashes depends on their sizes.
        (Some(Suspect { reason: Reason::Rejected | Reason::Mistyped, file, line, .. }), _) => {
            Some(format!("{file}:{line}: type"))
        }
        (Some(Suspect { reason: Reason::Ignores, file, function, .. }), _) => {
            Some(format!("{file}:{function}: {} is ignored", location.ignored.as_ref()?))
        }
        (_, Symptom::Crash(crash)) if Fingerprint::of(bug).is_telling() => Some(of_error(bug, crash, pass)),
        (Some(first), _) => Some(format!("{}:{}: {}{}", first.file, first.function, symptom(bug), condition(bug))),
        // A pass of Relax's matches a pattern of operators, whatever their attributes.
        (None, _) if bug.case.route.tvm() == Tvm::Relax => {
            let when = if bug.earlier.is_empty() { "" } else { " after an earlier run" };
            pass.map(|pass| format!("{pass}: {}{when}", symptom(bug)))
        }
        (None, _) => pass.map(|pass| format!("{pass}: {}{}", symptom(bug), condition(bug))),
    }
}
