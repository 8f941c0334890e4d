//! A model that TVM crashes on or refuses: the node at which it does, and what else stops it behind that one.

use std::rc::Rc;

use itertools::Itertools;

use super::blocker::{Blocker, Trail};
use super::part::Part;
use super::session::Session;
use super::steps::{Plan, Step, ends};
use crate::case::Verdict;
use crate::error::Result;
use crate::frontend::{Model, Node};
use crate::oracle::{Crash, Harness, Stop};
use crate::runner::Stage;
use crate::triage::Signature;

/// The search ends after so many compiles of the whole model.
const MOST_ROUNDS: usize = 64;
/// So many nodes whose operator a refusal names are tried alone, before the model is bisected.
const MOST_GUESSES: usize = 4;

fn error(stop: &Stop) -> Option<&Crash> {
    match stop {
        Stop::Bug(crash) | Stop::Refusal(crash) => Some(crash),
        Stop::Unjudged(..) => None,
    }
}

pub fn is_same(stop: &Stop, other: &Stop) -> bool {
    match (stop, other) {
        (Stop::Bug(crash), Stop::Bug(other)) => {
            Signature::of_crash(crash).is_like_with_other_names(&Signature::of_crash(other))
        }
        // A refusal lists what a part of the model lacks, so its words change.
        _ => stop.verdict() == other.verdict(),
    }
}

/// As `is_same`, and for a refusal also from the same place in TVM.
fn is_repeat(stop: &Stop, other: &Stop) -> bool {
    is_same(stop, other) && error(stop).map(Crash::frames) == error(other).map(Crash::frames)
}

/// Whether a refusal has the name of a node's operator among its words.
fn names(stop: &Stop, node: &Node) -> bool {
    let Stop::Refusal(crash) = stop else { return false };
    let op = node.op.rsplit(':').next().unwrap_or_default().trim_end_matches('_');
    crash.failure.message.split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| word == op)
}

/// How far a run must go to show this stop.
pub fn stage(stop: &Stop) -> Stage {
    if error(stop).is_some_and(|crash| crash.failure.stage == Stage::Convert) { Stage::Convert } else { Stage::Run }
}

pub fn steps(session: &Session, model: &Model) -> Vec<Step> {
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
    let is_named = |step: &Step| step.nodes(model).next_back().is_some_and(|node| names(stop, node));
    for at in steps.iter().positions(is_named).take(MOST_GUESSES) {
        let Some(alone) = Part::alone(model, &steps[at]) else { continue };
        if let Some(own) = session.stop(harness, model, &alone, stage(stop))?.filter(|own| is_repeat(stop, own)) {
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
        if failing == 0 || failing > 1 && !stops(failing)? {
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
        self.blocker.trails[0].stop.as_ref().expect("it is made of a stop")
    }
}

/// The node at which TVM stops.
pub fn locate(harness: &mut Harness, session: &Session, model: &Model, stop: &Stop) -> Result<Found> {
    let steps = steps(session, model);
    // Each part of a model that hangs would take the whole time limit, so only `minimize` looks into that.
    let is_sought = stop.verdict() != Verdict::Timeout;
    let found = is_sought.then(|| first_stopping(harness, session, model, &steps, stop)).transpose()?.flatten();
    let (at, own) = found.unzip();
    // The nodes that the step shares with earlier ones have passed.
    let is_new = |node: &usize| steps[..at.unwrap_or(0)].iter().all(|earlier| !earlier.nodes.contains(node));
    let new = at.map(|at| Step { nodes: steps[at].nodes.iter().copied().filter(is_new).collect(), results: vec![] });
    let nodes =
        new.iter().flat_map(|new| new.main(model).into_iter().chain(new.nodes.last().copied())).dedup().collect_vec();
    let stop = own.filter(|own| own.verdict() == Verdict::Unsupported).unwrap_or_else(|| stop.clone());
    let (title, place) = (stop.reason(), nodes.first().map(|at| (&model.nodes[*at].op, &model.nodes[*at].name)));
    let trail = Trail::new(session, Rc::new(model.clone()), Rc::default(), stop.verdict());
    let trail = Trail { stop: Some(stop), step: at.map(|at| steps[at].clone()), ..trail };
    Ok(Found { blocker: Blocker::new(title, place, trail), nodes })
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
    let known = found
        .nodes
        .iter()
        .map(|at| &model.nodes[*at])
        .filter(|node| Some(&node.op) == found.blocker.blamed_op.as_ref());
    let is_again = |node: &&Node| {
        is_repeat(found.stop(), stop)
            && (names(stop, node) || stop.reason() == found.stop().reason() || stop.verdict().is_bug())
    };
    let known = known.filter(is_again).collect_vec();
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
    holds_it && is_same(known.stop(), new.stop()) || is_same_place && is_repeat(known.stop(), new.stop())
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
        let (steps, route) = (steps(session, model), session.route);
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
                announce(&new.blocker.line());
                found.push(new);
            }
        }
    }
    Ok(Some(format!("the search ends after {MOST_ROUNDS} compiles")))
}
