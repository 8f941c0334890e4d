//! Whether TVM keeps what one call of a model writes for the next.

use super::layer::{Layer, LayerJudge};
use super::session::Session;
use super::steps::Step;
use crate::error::Result;
use crate::frontend::{Model, State, Tensors};
use crate::oracle::{Harness, Kind, Ruling};

/// Whether the earlier calls have changed a state in the framework.
fn has_moved(model: &Model, state: &State) -> Result<bool> {
    model.initial.get(&state.name).map_or(Ok(false), |initial| Ok(!initial.equals(&model.tensors[&state.name])?))
}

/// Lays a layer's difference to the write that TVM has lost.
fn blame_write(layer: &mut Layer, judge: &LayerJudge, state: &State) {
    let writer = &judge.lowering.model.nodes[state.writers[0]];
    let seen = layer.detail.as_ref().map(|detail| format!(": {detail}")).unwrap_or_default();
    layer.detail =
        Some(format!("TVM starts this call from the first value of {}, not from what was written{seen}", state.name));
    (layer.name, layer.op, layer.lost) = (writer.name.clone(), writer.op.clone(), Some(state.clone()));
    (layer.status, layer.kind) = (Ruling::Guilty, Some(Kind::Value));
}

/// A layer for each state that TVM returned, as it was at the start of the call.
pub fn returned(judge: &LayerJudge, tvm: &Tensors) -> Result<Vec<Layer>> {
    let (model, mut layers) = (judge.lowering.model, vec![]);
    for state in judge.plan.state().filter(|state| tvm.contains_key(&state.name)) {
        let (step, expected) = (Step { nodes: vec![], results: vec![state.name.clone()] }, &model.tensors[&state.name]);
        let mut layer = judge.layer(&step, Some(std::slice::from_ref(expected)), &mut || Ok(None))?;
        (layer.op, layer.unknown) = ("state".into(), Some("it is what the earlier calls left".into()));
        let has_moved = has_moved(model, state)?;
        if has_moved && tvm[&state.name].equals(&model.initial[&state.name])? {
            blame_write(&mut layer, judge, state);
        } else if has_moved && layer.kind.is_some_and(|kind| !kind.is_structural()) {
            // Legal flips in the earlier calls may have moved it by any amount.
            (layer.status, layer.kind) = (Ruling::Undecided, None);
        }
        layers.push(layer);
    }
    Ok(layers)
}

/// Where TVM returns no state, a step has lost its write if it is wrong, but right on the first value of that state.
pub fn blame_hidden(
    harness: &mut Harness,
    session: &Session,
    judge: &LayerJudge,
    tvm: &Tensors,
    layer: &mut Layer,
) -> Result<()> {
    let (model, step) = (judge.lowering.model, layer.step.clone());
    let operands = step.operands(model);
    let read = judge.plan.state().find(|state| state.is_hidden && operands.contains(&&state.name));
    let Some(state) = read.filter(|_| layer.status != Ruling::Legal && !model.earlier.is_empty()) else {
        return Ok(());
    };
    let afresh = model.initial.clone().into_iter().chain(tvm.clone()).collect();
    let expected = session.replay(harness, model, std::slice::from_ref(&step), &afresh)?.ok();
    let expected = expected.and_then(|mut steps| steps.remove(0));
    if judge.layer(&step, expected.as_deref(), &mut || Ok(None))?.status == Ruling::Legal {
        blame_write(layer, judge, state);
    }
    Ok(())
}
