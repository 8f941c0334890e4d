//! A model file on all its inputs, and through each of its entry points.

use itertools::Itertools;

use super::emulation::excess;
use super::entry::{EntryPoint, graver};
use super::file::Inputs;
use super::session::{Outputs, Session};
use super::verdict::ModelVerdict;
use crate::case::Verdict;
use crate::error::{Error, Result};
use crate::frontend::{Feeds, Model};
use crate::oracle::{Harness, Stop};
use crate::runner::Stage;
use crate::target::{Executor, Key};

/// Runs the model as it is. Where Relay's graph executor cannot, and the user named none, the VM does.
fn run_plain(
    harness: &mut Harness,
    session: &mut Session,
    samples: &[Feeds],
    may_choose_executor: bool,
) -> Result<Result<Vec<Outputs>, Stop>> {
    let plain = session.run(harness, samples, None, Stage::Run)?;
    let mut with_vm = session.clone();
    with_vm.options.executor = Executor::Vm;
    let has_choice = may_choose_executor && session.route.options().contains(&Key::Executor);
    if plain.is_ok()
        || !has_choice
        || with_vm.route.check(&with_vm.options).is_err()
        || !session.is_dynamic(harness, &samples[0])?
    {
        return Ok(plain);
    }
    *session = with_vm;
    session.run(harness, samples, None, Stage::Run)
}

/// The samples that the model is called on, and its call on the first.
fn described(harness: &mut Harness, session: &Session, inputs: &Inputs) -> Result<Result<(Vec<Feeds>, Model), Stop>> {
    let described = match session.samples(harness, inputs)? {
        Ok(samples) => session.describe(harness, &samples[..1])?.map(|model| (samples, model)),
        Err(stop) => Err(stop),
    };
    let Ok((mut samples, model)) = described else { return Ok(described) };
    if !inputs.feeds.is_empty() {
        let fed: Vec<_> =
            inputs.feeds.iter().map(|feed| feed.pairs(&model.outputs, &model.inputs)).flatten_ok().try_collect()?;
        samples = session.decoded(harness, &samples, &fed, inputs.steps)?;
    }
    if samples.len() == 1 && model.has_state() {
        samples.push(samples[0].clone());
    }
    Ok(Ok((samples, model)))
}

/// The verdict on the entry point that TVM imports, and the keys of the file's other signatures.
fn of_entry(
    harness: &mut Harness,
    session: &mut Session,
    inputs: &Inputs,
    may_choose_executor: bool,
) -> Result<(ModelVerdict, Vec<String>)> {
    let (route, asked) = (session.route, session.options.executor);
    let (samples, model) = match described(harness, session, inputs)? {
        Ok(described) => described,
        Err(stop) => return Ok((ModelVerdict::stopped(route, stop), vec![])),
    };
    if let Some(excess) = session.options.kernel_engine().and_then(|engine| excess(&model, engine, harness.timeout)) {
        return Err(Error::Input(excess));
    }
    let run = |harness: &mut Harness| run_plain(harness, session, &samples, may_choose_executor);
    let (plain, aside) = harness.confirmed(route, |_| false, run)?;
    let entry = EntryPoint { session, inputs, samples: &samples, first: &model };
    let mut checked = match plain {
        Ok(_) if !model.arbitrary().is_empty() => entry.of_arbitrary(harness)?,
        Ok(outputs) => entry.of_outputs(harness, outputs)?,
        Err(stop) => entry.of_stop(harness, stop)?,
    };
    if checked.verdict.is_correct() && model.changes_itself && model.nodes.iter().all(|node| node.composite) {
        checked.verdict = Verdict::Undecided;
        checked.detail +=
            ", but a call changes its buffers, and without its layers nothing shows whether TVM keeps them";
    }
    let emulation = session.options.device.iter().find_map(|device| device.emulation());
    let notes = [
        emulation.map(|emulation| format!("No GPU was used: this ran {emulation}.")),
        (session.options.executor != asked).then(|| {
            "It ran in Relay's VM, since the graph executor takes neither run-time shapes nor branches.".to_string()
        }),
        model.framework.as_ref().map(|own| format!("{} cannot run it, so {own} is the framework.", route.reference())),
        model
            .has_state()
            .then(|| format!("It has state, so both sides made {} calls from the same start.", samples.len())),
        (!model.left_out.is_empty())
            .then(|| format!("TVM imports one entry point, so this was left out: {}.", model.left_out.join(", "))),
        aside.map(|aside| format!("Before this, {aside}.")),
    ];
    checked.notes.extend(notes.into_iter().flatten());
    checked.framework = model.framework.unwrap_or(checked.framework);
    Ok((checked, model.signatures))
}

/// Says whether TVM is right on a model, and if not, where. The session is left as the verdict was reached.
pub fn checked(
    harness: &mut Harness,
    session: &mut Session,
    inputs: &Inputs,
    may_choose_executor: bool,
) -> Result<ModelVerdict> {
    let (mut checked, signatures) = of_entry(harness, session, inputs, may_choose_executor)?;
    let (survey, seeded) = (std::mem::take(&mut checked.survey), inputs.seeded());
    for key in signatures.into_iter().filter(|_| session.signature.is_none()) {
        let mut other = session.clone();
        other.signature = Some(key.clone());
        let mut own = match of_entry(harness, &mut other, &seeded, may_choose_executor) {
            Err(Error::Input(reason)) => {
                ModelVerdict::stopped(session.route, Stop::Unjudged(Verdict::Undecided, reason))
            }
            own => own?.0,
        };
        own.detail += &format!("; in the signature {key}");
        own.notes.push(format!("On seeded inputs, the signature {key} gives {}.", own.verdict));
        checked = graver(checked, own);
    }
    Ok(ModelVerdict { survey, ..checked })
}
