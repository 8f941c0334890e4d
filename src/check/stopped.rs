//! A model that TVM crashes on or refuses: the node at which it does, and what else stops it behind that one.

use std::rc::Rc;

use itertools::Itertools;

use super::blocker::{Blocker, Occurrence};
use super::part::Part;
use super::session::Session;
use super::steps::{Plan, Step, ends};
use crate::case::Verdict;
use crate::error::Result;
use crate::frontend::{Model, Node};
use crate::oracle::{Crash, Harness, Stop, without_variables};
use crate::runner::Stage;
use crate::triage::Signature;

/// The search ends after so many compiles of the whole model.
const MOST_ROUNDS: usize = 64;
/// So many nodes whose operator a refusal names are tried alone, before the model is bisected.
const MOST_GUESSES: usize = 4;

/// Whether TVM stops in the same way, on models that may have other nodes and other names.
fn is_same(stop: &Stop, other: &Stop) -> bool {
    // A refusal lists what a model lacks, so only the words before that list stay the same.
    let opening = |crash: &Crash| {
        let list = [": ", " ["].iter().filter_map(|mark| crash.gist.find(mark)).min();
        (crash.frames(), list.map(|at| without_variables(&crash.gist[..at])))
    };
    match (stop, other) {
        (Stop::Bug(crash), Stop::Bug(other)) => {
            Signature::of_crash(crash).is_like_with_other_names(&Signature::of_crash(other))
        }
        (Stop::Refusal(crash), Stop::Refusal(other)) => opening(crash) == opening(other),
        _ => false,
    }
}

/// Whether a refusal has the name of a node's operator among its words.
fn names(stop: &Stop, node: &Node) -> bool {
    let Stop::Refusal(crash) = stop else { return false };
    let op = node.op.rsplit(':').next().unwrap_or_default().trim_end_matches('_');
    crash.failure.message.split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| word == op)
}

/// How far a run must go to show this stop.
pub fn stage(stop: &Stop) -> Stage {
    match stop {
        Stop::Bug(crash) | Stop::Refusal(crash) if crash.failure.stage == Stage::Convert => Stage::Convert,
        _ => Stage::Run,
    }
}

pub fn steps_of(session: &Session, model: &Model) -> Vec<Step> {
    Plan::of_nodes(model, session.has_integer_regions()).with_effects()
}

/// The part of the model that has these steps.
pub fn front(model: &Model, steps: &[Step]) -> Part {
    Part::computing(model, steps.iter().flat_map(|step| step.nodes.clone()), ends(model, steps))
}

/// The greatest count that passes, between one that does and one that `fails`.
pub fn bisect(mut passing: usize, mut failing: usize, mut fails: impl FnMut(usize) -> Result<bool>) -> Result<usize> {
    while passing + 1 < failing {
        let middle = passing.midpoint(failing);
        *(if fails(middle)? { &mut failing } else { &mut passing }) = middle;
    }
    Ok(passing)
}

/// The first of the `steps` with which the model stops in this way, and the error that it ends in with that one. There
/// is none if no part of the model stops so.
pub fn first_stopping(
    harness: &mut Harness,
    session: &Session,
    model: &Model,
    steps: &[Step],
    stop: &Stop,
) -> Result<Option<(usize, Stop)>> {
    let last = |at: usize| steps[at].nodes(model).next_back().expect("a step of nodes has one");
    for at in (0..steps.len()).filter(|at| names(stop, last(*at))).take(MOST_GUESSES) {
        let Some(alone) = Part::alone(model, &steps[at]) else { continue };
        // Inside a branch TVM may refuse an operator in other words than outside.
        let is_alike = |own: &Stop| is_same(stop, own) || model.has_branches() && names(own, last(at));
        if let Some(own) = session.stop(harness, model, &alone, stage(stop))?.filter(is_alike) {
            return Ok(Some((at, own)));
        }
    }
    let mut shortest = None;
    let mut stops = |count: usize| -> Result<bool> {
        let own = session.stop(harness, model, &front(model, &steps[..count]), stage(stop))?;
        Ok(own.filter(|own| is_same(stop, own)).map(|own| shortest = Some(own)).is_some())
    };
    // Doubling goes first, since a short front of the model compiles in less time.
    let (mut passing, mut failing) = (0, 1);
    while failing < steps.len() && !stops(failing)? {
        (passing, failing) = (failing, 4 * failing);
    }
    if failing >= steps.len() {
        failing = steps.len();
        let is_certain = failing == 1 && stop.verdict().is_bug();
        if failing == 0 || !is_certain && !stops(failing)? {
            return Ok(None);
        }
    }
    let at = bisect(passing, failing, stops)?;
    Ok(Some((at, shortest.unwrap_or_else(|| stop.clone()))))
}

/// A blocker at which TVM stops.
pub struct Found {
    pub blocker: Blocker,
    /// The positions of the nodes that it showed at, or would.
    pub nodes: Vec<usize>,
}

impl Found {
    pub fn stop(&self) -> &Stop {
        self.blocker.occurrences[0].stop.as_ref().expect("it is made of a stop")
    }
}

/// The nodes to replace in the last of these steps, the one to blame first. An importer also converts a node whose
/// result cannot be returned, so there the nodes of a step are tried one by one.
fn failing_nodes(
    harness: &mut Harness,
    session: &Session,
    model: &Model,
    steps: &[Step],
    stop: &Stop,
) -> Result<Vec<usize>> {
    let (step, earlier) = steps.split_last().expect("it ends with the step that fails");
    let passed = earlier.iter().flat_map(|step| step.nodes.clone()).collect_vec();
    let new = step.nodes.iter().copied().filter(|at| !passed.contains(at)).collect_vec();
    let Some((&last, others)) = new.split_last() else { return Ok(Vec::from_iter(step.main(model))) };
    for &at in others.iter().filter(|_| stage(stop) == Stage::Convert) {
        let part = Part::computing(model, passed.iter().copied().chain([at]), ends(model, earlier));
        if session.stop(harness, model, &part, Stage::Convert)?.is_some_and(|own| is_same(stop, &own)) {
            return Ok(vec![at]);
        }
    }
    Ok(Step { nodes: new, results: vec![] }.main(model).into_iter().chain([last]).dedup().collect())
}

/// The node at which TVM stops.
pub fn locate(harness: &mut Harness, session: &Session, model: &Model, stop: &Stop) -> Result<Found> {
    let steps = steps_of(session, model);
    // Each part of a model that hangs would take the whole time limit, so only `minimize` looks into that.
    let is_sought = stop.verdict() != Verdict::Timeout;
    let found = is_sought.then(|| first_stopping(harness, session, model, &steps, stop)).transpose()?.flatten();
    let (at, own) = found.unzip();
    let nodes = at.map_or(Ok(vec![]), |at| failing_nodes(harness, session, model, &steps[..=at], stop))?;
    let stop = own.filter(|own| own.verdict() == Verdict::Unsupported).unwrap_or_else(|| stop.clone());
    let (title, place) = (stop.reason(), nodes.first().map(|at| (&model.nodes[*at].op, &model.nodes[*at].name)));
    let occurrence = Occurrence::new(session, Rc::new(model.clone()), Rc::default(), stop.verdict());
    let occurrence = Occurrence { stop: Some(stop), step: at.map(|at| steps[at].clone()), ..occurrence };
    Ok(Found { blocker: Blocker::new(title, place, occurrence), nodes })
}

/// Whether two nodes differ only in the sizes and values of their operands.
fn are_alike(model: &Model, node: &Node, other: &Node) -> bool {
    let types = |node: &Node| {
        let stored = node.inputs.iter().map(|name| model.tensors.get(name));
        stored.map(|stored| stored.map(|own| (own.dtype(), own.shape.len(), own.size() == 0))).collect_vec()
    };
    (&node.op, &node.attributes) == (&other.op, &other.attributes) && !node.composite && types(node) == types(other)
}

/// The nodes that are left and like those of a blocker that has shown again. A model repeats its layers, and so need
/// not be bisected for each.
fn repeats(model: &Model, found: &Found, stop: &Stop) -> Vec<usize> {
    // A refusal that names operators is for those alone.
    let is_again = |node: &&Node| {
        let is_blamed = Some(&node.op) == found.blocker.blamed_op.as_ref();
        is_blamed && is_same(found.stop(), stop) && names(found.stop(), node) == names(stop, node)
    };
    let known = found.nodes.iter().map(|at| &model.nodes[*at]).filter(is_again).collect_vec();
    let is_like = |at: &usize| known.iter().any(|node| are_alike(model, node, &model.nodes[*at]));
    (0..model.nodes.len()).filter(|at| !model.replaced.contains(at)).filter(is_like).collect()
}

/// Whether a new blocker is a known one again: at the same operator, or at the branch or loop that holds its node.
fn is_instance(model: &Model, new: &Found, known: &Found) -> bool {
    let holds_it = new.nodes.first().is_some_and(|at| {
        let inner = at - model.nodes[*at].inner..*at;
        known.nodes.iter().any(|own| inner.contains(own)) && !names(new.stop(), &model.nodes[*at])
    });
    let is_same_place = new.blocker.blamed_op == known.blocker.blamed_op || new.nodes.is_empty();
    holds_it && known.blocker.verdict == new.blocker.verdict || is_same_place && is_same(known.stop(), new.stop())
}

/// Replaces the nodes of each blocker by the framework's tensors, and finds the next. Gives why it ends before TVM
/// runs the rest, if it does.
pub fn look_behind(
    harness: &mut Harness,
    session: &Session,
    model: &mut Model,
    found: &mut Vec<Found>,
    announce: fn(&str),
) -> Result<Option<String>> {
    let mut failing = found[0].nodes.clone();
    for _ in 0..MOST_ROUNDS {
        if failing.is_empty() {
            return Ok(Some("no node is blamed for the last".into()));
        }
        model.replace(failing);
        let (steps, route) = (steps_of(session, model), session.route);
        let run = |harness: &mut Harness| {
            Ok(session.stop(harness, model, &front(model, &steps), Stage::Run)?.map_or(Ok(()), Err))
        };
        let is_found = |crash: &Crash| found.iter().any(|own| is_same(own.stop(), &Stop::Bug(crash.clone())));
        let stop = match if steps.is_empty() { Ok(()) } else { harness.confirmed(route, is_found, run)?.0 } {
            Ok(()) => return Ok(None),
            Err(Stop::Unjudged(_, reason)) => return Ok(Some(reason)),
            Err(stop) => stop,
        };
        if let Some((like, known)) =
            found.iter_mut().map(|known| (repeats(model, known, &stop), known)).find(|(like, _)| !like.is_empty())
        {
            known.nodes.extend(&like);
            failing = like;
            continue;
        }
        let new = locate(harness, session, model, &stop)?;
        failing = new.nodes.clone();
        match found.iter_mut().find(|known| is_instance(model, &new, known)) {
            Some(known) => known.nodes.extend(new.nodes),
            None => {
                announce(&format!("Found {}", new.blocker.line()));
                found.push(new);
            }
        }
    }
    Ok(Some(format!("the search ends after {MOST_ROUNDS} compiles")))
}
