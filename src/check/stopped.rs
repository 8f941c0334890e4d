//! A model that TVM crashes on or refuses: the node at which it does, and what would get past it.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::session::{Changes, Session};
use super::steps::{Plan, Step};
use super::verdict::ModelVerdict;
use crate::case::Verdict;
use crate::error::Result;
use crate::frontend::Model;
use crate::oracle::{Harness, Stop};
use crate::runner::Stage;
use crate::triage::Signature;

/// What to do about operators that TVM lacks, by a part of their names.
const WAYS_AROUND: [(&[&str], &str); 3] = [
    (
        &["QLinear", "QGemm", "ConvInteger"],
        "Relax takes these layers between DequantizeLinear and QuantizeLinear: quantize with QuantFormat.QDQ. \
        --route onnx-relay checks the model on Relay, which has them.",
    ),
    (
        &["MatMulNBits"],
        "TVM has no MatMulNBits: quantize the weights to 8 bits, with one scale for each channel and QuantFormat.QDQ.",
    ),
    (
        &["torchao", "choose_qparams_affine", "quantize_affine"],
        "Of torchao's flows Relax takes those that quantize only the weights, to integers.",
    ),
];

fn is_same(stop: &Stop, other: &Stop) -> bool {
    match (stop, other) {
        (Stop::Bug(crash), Stop::Bug(other)) => {
            Signature::of_crash(crash).is_like_with_other_names(&Signature::of_crash(other))
        }
        // A refusal lists what a part of the model lacks, so its words change.
        _ => stop.verdict() == other.verdict(),
    }
}

/// The results of these steps that none of them reads.
pub fn ends(model: &Model, steps: &[Step]) -> Vec<String> {
    let read: BTreeSet<_> = steps.iter().flat_map(|step| step.operands(model)).collect();
    steps.iter().flat_map(|step| &step.results).filter(|name| !read.contains(name)).cloned().collect()
}

/// The first of the `steps` with which the model stops in this way; none if no part of it does.
pub fn first_stopping(
    harness: &mut Harness,
    session: &Session,
    model: &Model,
    steps: &[Step],
    stop: &Stop,
) -> Result<Option<usize>> {
    let feeds = [model.feeds()];
    let is_early = match stop {
        Stop::Bug(crash) => crash.failure.stage == Stage::Convert,
        Stop::Refusal(_) | Stop::Unjudged(..) => session.run(harness, &feeds, None, Stage::Convert)?.is_err(),
    };
    let mut stops = |count: usize| -> Result<bool> {
        let last = if is_early { Stage::Convert } else { Stage::Run };
        let run = session.run(harness, &feeds, Some(&ends(model, &steps[..count])), last)?;
        Ok(run.is_err_and(|other| is_same(stop, &other)))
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
    bisect(passing, failing, stops).map(Some)
}

/// The greatest count that passes, between one that does and one that `fails`.
pub fn bisect(mut passing: usize, mut failing: usize, mut fails: impl FnMut(usize) -> Result<bool>) -> Result<usize> {
    while passing + 1 < failing {
        let middle = passing.midpoint(failing);
        *(if fails(middle)? { &mut failing } else { &mut passing }) = middle;
    }
    Ok(passing)
}

/// The changes that the user has not asked for and that might help, each with what to say if it does.
fn remedies(model: &Model, asked: Changes) -> Vec<(Changes, &'static str)> {
    let has_pt2e = !asked.decomposes && model.nodes.iter().any(|node| node.op.starts_with("quantized_decomposed::"));
    let decomposed = Changes { decomposes: true, ..asked };
    let all = [
        (
            model.has_symbolic_dims && !has_pt2e,
            Changes { fixes_sizes: true, ..asked },
            "It fails only with symbolic sizes. With --fix-sizes, which takes them from the inputs, TVM runs it.",
        ),
        (has_pt2e, decomposed, "With --decompose, which spells the operators of PT2E in core ones, TVM runs it."),
        (
            model.has_symbolic_dims && has_pt2e,
            Changes { fixes_sizes: true, ..decomposed },
            "With --decompose and --fix-sizes together, TVM runs it.",
        ),
    ];
    all.into_iter().filter(|(applies, ..)| *applies).map(|(_, changes, advice)| (changes, advice)).collect()
}

fn advice(harness: &mut Harness, session: &Session, model: &Model, stop: &Stop) -> Result<Option<&'static str>> {
    for (changes, advice) in remedies(model, session.changes) {
        let mut changed = session.clone();
        changed.changes = changes;
        if changed.run(harness, &[model.feeds()], None, Stage::Run)?.is_ok() {
            return Ok(Some(advice));
        }
    }
    let (reason, is_refusal) = (stop.reason(), stop.verdict() == Verdict::Unsupported);
    let known = WAYS_AROUND.iter().find(|(marks, _)| is_refusal && marks.iter().any(|mark| reason.contains(mark)));
    Ok(known.map(|(_, advice)| *advice))
}

/// The verdict on a model that gave no outputs.
pub fn explain(harness: &mut Harness, session: &Session, model: Model, stop: Stop) -> Result<ModelVerdict> {
    let mut checked = ModelVerdict::stopped(session.route, stop.clone());
    // Each part of a model that hangs would take the whole time limit, so only `minimize` looks into that.
    if matches!(stop.verdict(), Verdict::Crash | Verdict::Unsupported) {
        let steps = Plan::of_nodes(&model, session.has_integer_regions()).steps();
        checked.trail.stopped_at = first_stopping(harness, session, &model, &steps, &stop)?;
        if let Some(node) = checked.trail.stopped_at.and_then(|at| steps[at].main_node(&model)) {
            checked.detail += &format!("; at the node {} ({})", node.name, node.op);
            checked.blamed = Some(node.op.clone());
        }
        checked.notes = advice(harness, session, &model, &stop)?.into_iter().map_into().collect();
    }
    checked.trail.model = Some(model);
    Ok(checked)
}
