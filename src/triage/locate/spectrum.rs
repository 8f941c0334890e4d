//! Ranks the functions that a failing case runs, by what its relatives run too.
//!
//! Each step from one line to the next starts with the prior of its file. A passing case that takes the
//! step lowers its weight, and so does a failing one that does not. A line that speaks of what the bug
//! needs raises it. A function's score comes from its lines, and from its place on the stack.

use std::collections::{BTreeMap, HashMap, HashSet};

use itertools::Itertools;

use super::prior::prior;
use super::trace::{Function, Step, Trace};
use super::{Reason, Suspect};
use crate::case::{Chosen, Feature, Property, features};
use crate::oracle::{Bug, Kind, Symptom};
use crate::runner::Origin;

const MOST_SUSPECTS: usize = 5;
/// A function with less than this share of the first one's score is left out.
const LEAST_SHARE: f64 = 0.02;

/// What a step keeps of its weight if a passing case without the guilty operators takes it.
const UNRELATED: f64 = 0.02;
/// The same for the first passing case with them. Further ones say less, since they are much alike.
const NEIGHBOUR: f64 = 0.3;
/// The same for the very graph and inputs, passing through another importer.
const RESPELLED: f64 = 0.3;
/// What it keeps if a case that fails alike does not take it.
const NOT_IN_FAILING_RUN: f64 = 0.15;
/// What it gains if its line speaks of what the bug needs.
const MENTION: f64 = 4.0;
/// The same if it rounds, and the result is a step off. Far fewer lines round than name an attribute.
const ROUNDING: f64 = MENTION * MENTION;
/// What a function gains if it builds the graph, and only for the guilty operators: their converter, their
/// legalizer, or their rule in a pass.
const BUILDER: f64 = 2.5;
/// What it keeps if it serves other operators too.
const SHARED: f64 = 0.4;
/// Only so many of a function's lines count, or a long table would outweigh all else.
const COUNTED_LINES: usize = 16;
/// The score of the frame that raises an error, against that of the best function without the stack.
const RAISING: f64 = 2.0;
/// The same for the innermost frame, where C++ or a kernel objects to what it was given.
const CALLING: f64 = 0.6;
/// Each frame further out has this much of the last one's.
const OUTWARDS: f64 = 0.3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunKind {
    /// It passes, and lacks a guilty operator.
    PassingUnrelated,
    /// It passes, and has them all.
    Neighbour,
    /// It is the same graph through another importer, and passes.
    Respelled,
    /// It fails alike.
    Failing,
}

#[derive(Debug)]
pub struct TracedRun {
    kind: RunKind,
    steps: HashMap<String, HashSet<Step>>,
    /// The fingerprints of its module, where it is compiled as the bug's is and means something else.
    imported: Option<String>,
    lowered: Option<String>,
}

impl TracedRun {
    pub fn new(kind: RunKind, trace: &Trace) -> Self {
        let mut steps = HashMap::<_, HashSet<_>>::new();
        for function in &trace.functions {
            steps.entry(function.file.clone()).or_default().extend(&function.steps);
        }
        Self { kind, steps, imported: trace.imported.clone(), lowered: trace.lowered.clone() }
    }

    fn takes(&self, file: &str, step: Step) -> bool {
        self.steps.get(file).is_some_and(|steps| steps.contains(&step))
    }

    fn runs(&self, file: &str, line: u32) -> bool {
        self.steps.get(file).is_some_and(|steps| steps.iter().any(|(_, to)| *to == line))
    }
}

/// The words by which source code would speak of what the bug needs and of how it is wrong, with what
/// a line gains by each.
fn keywords(bug: &Bug) -> Vec<(String, f64)> {
    let (of_kind, gain): (&[&str], _) = match bug.violation().map(|violation| violation.kind) {
        Some(Kind::Tie | Kind::OneStep) => (&["round", "floor(", "ceil(", "trunc", " int(", "(int("], ROUNDING),
        Some(Kind::Dtype) => (&["dtype"], MENTION),
        Some(Kind::Shape) => (&["shape"], MENTION),
        _ => (&[], MENTION),
    };
    let of_feature = |feature: Feature| match feature {
        Feature::Attribute(name, Chosen::Is(choice)) => vec![name, choice],
        Feature::Attribute(name, _) => vec![name],
        Feature::Activation(Property::PerAxis) | Feature::Weight(Property::PerAxis) => vec!["axis".into()],
        Feature::Activation(Property::ZeroPoint) | Feature::Weight(Property::ZeroPoint) => vec!["zero_point".into()],
        Feature::Variant(variant) => vec![variant.to_string().replace("left_", "").replace("right_", "")],
        Feature::Rescale => vec!["scale".into()],
        Feature::Nested => vec!["tuple".into()],
        _ => vec![],
    };
    let needs = bug.case.types().map(|types| features(&bug.case, &types, &bug.case.graph.nodes)).unwrap_or_default();
    let needs = needs.into_iter().flat_map(of_feature).map(|word| (word, MENTION));
    needs.chain(of_kind.iter().map(|word| (word.to_string(), gain))).collect()
}

/// What a line gains by its words. One that hands a value on under its own name decides nothing.
fn mention(line: &str, keywords: &[(String, f64)]) -> f64 {
    // One name is spelled `trans_a` here and `transA` there.
    let line = line.to_lowercase().replace('_', "");
    let hands_on = line.trim_end_matches(',').split_once('=').is_some_and(|(name, value)| name == value);
    let spoken = keywords.iter().filter(|(word, _)| !hands_on && line.contains(&word.replace('_', "")));
    spoken.map(|(_, gain)| *gain).fold(1.0, f64::max)
}

/// The evidence against one line.
#[derive(Clone, Copy)]
struct Suspicion {
    weight: f64,
    reason: Reason,
}

fn suspicion(file: &str, step: Step, runs: &[TracedRun]) -> Suspicion {
    let count =
        |kind, takes| runs.iter().filter(|other| other.kind == kind && other.takes(file, step) == takes).count();
    let (unrelated, neighbours) = (count(RunKind::PassingUnrelated, true), count(RunKind::Neighbour, true));
    let respelled = count(RunKind::Respelled, true);
    let factors = [
        (unrelated > 0, UNRELATED),
        (neighbours > 0, NEIGHBOUR / (neighbours as f64).sqrt()),
        (respelled > 0, RESPELLED),
        (count(RunKind::Failing, false) > 0, NOT_IN_FAILING_RUN),
    ];
    let is_compared = runs.iter().any(|other| matches!(other.kind, RunKind::Neighbour | RunKind::Respelled));
    let reason = match (unrelated, neighbours + respelled) {
        (0, 0) if is_compared => Reason::OnlyWhenFailing,
        (0, _) => Reason::OnlyForItsOperators,
        _ => Reason::Ran,
    };
    Suspicion { weight: factors.iter().filter(|(applies, _)| *applies).map(|(_, factor)| factor).product(), reason }
}

fn an_unrelated_graph_runs(file: &str, line: u32, runs: &[TracedRun]) -> bool {
    runs.iter().any(|other| other.kind == RunKind::PassingUnrelated && other.runs(file, line))
}

fn is_shared(parts: &[&Function], runs: &[TracedRun]) -> bool {
    let enters = |part: &Function, (from, to): &Step| *from == 0 && an_unrelated_graph_runs(&part.file, *to, runs);
    parts.iter().any(|part| part.steps.iter().any(|step| enters(part, step)))
}

/// A function as a suspect, with its score as its share. `parts` are its runs in each pass.
fn as_suspect(parts: &[&Function], runs: &[TracedRun], keywords: &[(String, f64)]) -> Option<Suspect> {
    let Function { file, name, .. } = parts.first()?;
    let text = |line: u32| parts.iter().find_map(|part| part.lines.get(&line)).cloned().unwrap_or_default();
    let mut lines = BTreeMap::<u32, Suspicion>::new();
    for &(from, to) in parts.iter().flat_map(|part| &part.steps) {
        let mut suspicion = suspicion(file, (from, to), runs);
        // Where passing cases come to the same line by another way, it is the choice of way that is suspect.
        let is_shortcut = from != 0
            && suspicion.reason == Reason::OnlyWhenFailing
            && runs.iter().any(|other| other.kind != RunKind::Failing && other.runs(file, to));
        let line = if is_shortcut { from } else { to };
        suspicion.weight *= mention(&text(line), keywords);
        let worst = lines.entry(line).or_insert(suspicion);
        *worst = if suspicion.weight > worst.weight { suspicion } else { *worst };
    }
    let (&line, worst) = lines.iter().max_by(|a, b| a.1.weight.total_cmp(&b.1.weight))?;
    // More lines are more room for a mistake, but they rise and fall together.
    let weights = lines.values().map(|suspicion| suspicion.weight).sorted_by(|a, b| b.total_cmp(a)).take(COUNTED_LINES);
    let role = match is_shared(parts, runs) {
        true => SHARED,
        false if parts.iter().any(|part| part.builds) => BUILDER,
        false => 1.0,
    };
    let score = prior(file) * role * weights.map(|weight| weight * weight).sum::<f64>().sqrt();
    let (file, function) = (file.clone(), name.clone());
    Some(Suspect { file, line, function, source: text(line), reason: worst.reason, share: score })
}

/// Raises the functions on the error's stack, the innermost most, and points at the lines of the calls.
fn weigh_stack(suspects: &mut Vec<Suspect>, bug: &Bug, failing: &Trace, runs: &[TracedRun]) {
    let Symptom::Crash(crash) = &bug.symptom else { return };
    let best = suspects.iter().map(|suspect| suspect.share).fold(f64::MIN_POSITIVE, f64::max);
    let is_innermost = |file: &str| crash.failure.frames.last().is_some_and(|last| last.starts_with(file));
    let frames = failing.stack.iter().rev().filter(|frame| prior(&frame.file) > 0.0);
    let mut weight = CALLING;
    for (depth, frame) in frames.unique_by(|frame| (&frame.file, &frame.function)).enumerate() {
        let raises = depth == 0 && crash.failure.origin != Origin::Native && is_innermost(&frame.file);
        // A call that every graph goes through only happens to notice what was built before it.
        let calling =
            if an_unrelated_graph_runs(&frame.file, frame.line, runs) { SHARED * SHARED * weight } else { weight };
        let gain = best * prior(&frame.file).sqrt() * if raises { RAISING } else { calling };
        weight *= if prior(&frame.file) < 0.5 { 1.0 } else { OUTWARDS };
        let own = suspects.iter().position(|other| (&other.file, &other.function) == (&frame.file, &frame.function));
        let own = own.map(|at| suspects.remove(at));
        let share = gain + own.as_ref().map_or(0.0, |own| own.share);
        let reason = if raises { Reason::Raised } else { Reason::OnTheStack };
        let (file, function, source) = (frame.file.clone(), frame.function.clone(), frame.source.clone());
        suspects.push(Suspect { file, line: frame.line, function, source, reason, share });
    }
}

/// Where a passing neighbour comes to the very module of the failing case, what told the two apart was
/// lost on the way. That clears the importer, or all but the importer.
fn weigh_loss(suspects: &mut [Suspect], failing: &Trace, runs: &[TracedRun]) {
    let neighbours = || runs.iter().filter(|other| other.kind == RunKind::Neighbour);
    let is_in_import = neighbours().any(|other| other.imported.is_some() && other.imported == failing.imported);
    if is_in_import || neighbours().any(|other| other.lowered.is_some() && other.lowered == failing.lowered) {
        let cleared = suspects.iter_mut().filter(|suspect| suspect.file.contains("/frontend/") != is_in_import);
        cleared.for_each(|suspect| suspect.share *= NOT_IN_FAILING_RUN);
    }
}

/// Shapes and types are settled before anything is lowered, so no legalizer or kernel makes them wrong.
fn weigh_kind(suspects: &mut [Suspect], bug: &Bug) {
    let lowers = |suspect: &&mut Suspect| suspect.file.contains("/legalize_ops/") || suspect.file.starts_with("topi/");
    if bug.violation().is_some_and(|violation| violation.kind.is_structural()) {
        suspects.iter_mut().filter(lowers).for_each(|suspect| suspect.share *= UNRELATED);
    }
}

pub fn suspects(bug: &Bug, failing: &Trace, runs: &[TracedRun]) -> Vec<Suspect> {
    let keywords = keywords(bug);
    let functions = failing.functions.iter().filter(|function| prior(&function.file) > 0.0);
    let functions = functions.into_group_map_by(|function| (&function.file, &function.name));
    let mut suspects = functions.values().filter_map(|parts| as_suspect(parts, runs, &keywords)).collect_vec();
    weigh_loss(&mut suspects, failing, runs);
    weigh_kind(&mut suspects, bug);
    weigh_stack(&mut suspects, bug, failing, runs);
    suspects.sort_by(|a, b| b.share.total_cmp(&a.share).then_with(|| (&a.file, a.line).cmp(&(&b.file, b.line))));
    let first = suspects.first().map_or(0.0, |first| first.share);
    suspects.retain(|suspect| suspect.share >= LEAST_SHARE * first);
    let total: f64 = suspects.iter().map(|suspect| suspect.share).sum();
    let rounded = |suspect: Suspect| Suspect { share: (100.0 * suspect.share / total).round() / 100.0, ..suspect };
    suspects.into_iter().take(MOST_SUSPECTS).map(rounded).collect()
}
