//! A model on all its inputs: one compile, the outputs of each, and the layers of those that drift most.

use super::file::Inputs;
use super::outputs::Survey;
use super::session::{Outputs, Session};
use super::stopped::{bisect, explain};
use super::subject::{Exposed, ModelSubject};
use super::verdict::ModelVerdict;
use crate::case::Verdict;
use crate::error::Result;
use crate::frontend::{Feeds, Model};
use crate::oracle::{Depth, Harness, Stop, judge_stepwise};
use crate::runner::Stage;
use crate::target::{Executor, Key};

/// Layers are judged on as many inputs as have about this many elements in all their tensors,
const MOST_ELEMENTS: usize = 1 << 25;
/// on at least this many,
const FEWEST_JUDGED: usize = 2;
/// and on no more than have this many layers in all, since the framework loads each apart.
const MOST_LAYERS: usize = 4096;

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

/// The first sample on which TVM stops, where it stops on them all together.
fn first_stopping(harness: &mut Harness, session: &Session, samples: &[Feeds], stop: &Stop) -> Result<usize> {
    let is_early =
        matches!(stop, Stop::Bug(crash) if crash.failure.stage != Stage::Run) || stop.verdict() == Verdict::Unsupported;
    if samples.len() == 1 || is_early && session.run(harness, &samples[..1], None, Stage::Run)?.is_err() {
        return Ok(0);
    }
    bisect(0, samples.len(), |count| Ok(session.run(harness, &samples[..count], None, Stage::Run)?.is_err()))
}

fn affordable(model: &Model) -> usize {
    let elements: usize = model.tensors.values().map(|tensor| tensor.size()).sum();
    (MOST_ELEMENTS / elements.max(1)).min(MOST_LAYERS / model.nodes.len().max(1)).max(FEWEST_JUDGED)
}

/// How much a verdict on one input says, beside those on the others.
fn gravity(verdict: Verdict) -> usize {
    let mild = [Verdict::Match, Verdict::Rounding, Verdict::ReferenceFault, Verdict::Undecided, Verdict::Unsupported];
    mild.iter().position(|other| *other == verdict).unwrap_or(mild.len())
}

fn judge(harness: &mut Harness, mut subject: ModelSubject) -> Result<ModelVerdict> {
    let judged = judge_stepwise(&mut subject, harness, Depth::EveryStep, |_| false)?;
    Ok(ModelVerdict::concluded(subject.session.route, subject.model, judged))
}

/// The gravest verdict on the chosen samples, and the sample that it is for.
fn judge_layers(
    harness: &mut Harness,
    session: &Session,
    survey: &Survey,
    chosen: &[usize],
    first: Model,
) -> Result<(ModelVerdict, usize)> {
    let mut exposed = Exposed::new(chosen.iter().map(|sample| survey.samples[*sample].clone()).collect());
    let mut gravest: Option<(ModelVerdict, usize)> = None;
    for (place, &sample) in chosen.iter().enumerate() {
        let model = if sample == 0 { Ok(first.clone()) } else { session.describe(harness, &survey.samples[sample])? };
        let checked = match model {
            Ok(model) => {
                let plain = survey.tvm[sample].clone();
                judge(harness, ModelSubject::new(session, &model, plain, &mut exposed, place))?
            }
            Err(stop) => ModelVerdict::stopped(session.route, stop),
        };
        if checked.verdict.is_bug() {
            return Ok((checked, sample));
        }
        if gravest.as_ref().is_none_or(|(known, _)| gravity(checked.verdict) > gravity(known.verdict)) {
            gravest = Some((checked, sample));
        }
    }
    Ok(gravest.expect("a sample is chosen"))
}

/// Says whether TVM is right on a model, and if not, where. The session is left as the verdict was reached.
pub fn checked(
    harness: &mut Harness,
    session: &mut Session,
    inputs: &Inputs,
    may_choose_executor: bool,
) -> Result<ModelVerdict> {
    let route = session.route;
    let described = match session.samples(harness, inputs)? {
        Ok(samples) => session.describe(harness, &samples[0])?.map(|model| (samples, model)),
        Err(stop) => Err(stop),
    };
    let (samples, model) = match described {
        Ok(described) => described,
        Err(stop) => return Ok(ModelVerdict::stopped(route, stop)),
    };
    let (count, asked) = (samples.len(), session.options.executor);
    let framework = match count {
        1 => vec![model.outputs.iter().map(|name| model.tensors[name].clone()).collect()],
        _ => session.reference(harness, &samples)?,
    };
    let mut survey = Survey { samples, names: model.outputs.clone(), tvm: vec![], framework };
    let run = |harness: &mut Harness| run_plain(harness, session, &survey.samples, may_choose_executor);
    let (plain, aside) = harness.confirmed(route, |_| false, run)?;
    let mut notes = Vec::from_iter((session.options.executor != asked).then(|| {
        "It ran in Relay's VM, since the graph executor takes neither run-time shapes nor branches.".to_string()
    }));
    let left_out = model.left_out.join(", ");
    notes.extend(
        (!left_out.is_empty()).then(|| format!("TVM imports one entry point, so this was left out: {left_out}.")),
    );
    notes.extend(aside.map(|aside| format!("Before this, {aside}.")));
    let (mut checked, sample) = match plain {
        Ok(outputs) => {
            survey.tvm = outputs.into_iter().map(|outputs| model.with_qparams(outputs)).collect();
            survey.framework = survey.framework.into_iter().map(|outputs| model.with_qparams(outputs)).collect();
            let judged = inputs.layerwise.unwrap_or_else(|| affordable(&model)).min(count);
            notes.extend((judged < count).then(|| {
                format!(
                    "Layers were judged on the {judged} of {count} inputs that drift most; --layerwise asks for more."
                )
            }));
            judge_layers(harness, session, &survey, &survey.worst_first()?[..judged], model)?
        }
        Err(stop) => {
            let sample = first_stopping(harness, session, &survey.samples, &stop)?;
            let model =
                if sample == 0 { model } else { session.describe(harness, &survey.samples[sample])?.unwrap_or(model) };
            (explain(harness, session, model, stop)?, sample)
        }
    };
    checked.blame_in_region(harness, session)?;
    if count > 1 && checked.verdict != Verdict::Match {
        checked.detail += &format!("; on input {} of {count}", sample + 1);
    }
    checked.notes.extend(notes);
    Ok(ModelVerdict { survey, ..checked })
}
