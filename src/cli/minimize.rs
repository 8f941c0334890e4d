use std::fmt;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use serde::Serialize;

use super::flags::{Flags, format_of};
use super::progress::Progress;
use super::thresholds::FailOn;
use super::{DEFAULT_OUT, Output, say};
use crate::case::Verdict;
use crate::check::{self, Cut, Inputs, LARGEST_EXCERPT, Occurrence};
use crate::frontend::Format;
use crate::oracle::{Bug, Harness};
use crate::report::{self, terminal};
use crate::store::{Record, Skipped, Store, Summary, shipped};
use crate::triage::{Finding, Known, Location, Outcome};

#[derive(Args)]
#[group(skip)]
pub struct Arguments {
    /// A model (.onnx, .tflite, TorchScript .pt, exported .pt2), a case, the folder of a finding, or
    /// with --route a libFuzzer artifact
    file: PathBuf,
    /// Write the finding to DIR/findings
    #[arg(long, value_name = "DIR", default_value = DEFAULT_OUT)]
    out: PathBuf,
    /// Minimize this one of a model's blockers, as `check` numbers them [default: the first that is a bug]
    #[arg(long, value_name = "N")]
    blocker: Option<NonZeroUsize>,
    #[command(flatten)]
    flags: Flags,
    #[command(flatten)]
    fail_on: FailOn,
}

fn nothing_to_minimize(outcome: &Outcome, fail_on: &FailOn) -> Result<Output> {
    let text =
        format!("{}\n  {}\nThere is no bug to minimize.", terminal::outcome(outcome), terminal::subject(outcome));
    Ok(Output::new(outcome, text, false)?.unjudged(&fail_on.unjudged(outcome.verdict)))
}

/// The finding that a bug reduces to, or that of the earlier bug of which it is the effect.
fn minimized(harness: &mut Harness, bug: &Bug) -> Result<Finding> {
    say(&format!("Minimizing: {}", bug.title()));
    let mut finding = Finding::new(bug.clone(), false, 0.0, harness.versions(bug.case.route)?);
    let (mut next, progress) = (Some(bug.clone()), Progress::new());
    let watcher = &|smallest: &_, spent| {
        progress.reducing(smallest, spent);
        false
    };
    while let Some(bug) = next.take() {
        let Some(mut minimized) = crate::triage::shrink(harness, &bug, watcher)? else { continue };
        next = minimized.earlier.take();
        if next.is_none() {
            minimized.locate(harness)?;
        }
        finding = minimized.finding;
    }
    Ok(finding)
}

/// Where in TVM a bug lies, for a result that is stored as no finding.
#[derive(Serialize)]
pub struct Located {
    #[serde(flatten)]
    location: Location,
    passes: Vec<&'static str>,
    cause: String,
}

impl fmt::Display for Located {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = terminal::location(&self.location);
        f.write_str(if text.is_empty() { "Nothing points at a place in TVM." } else { &text })
    }
}

/// Minimizes a bug, since its passing neighbours come from that, and locates it.
pub fn located(harness: &mut Harness, bug: &Bug) -> Result<Located> {
    let finding = minimized(harness, bug)?;
    let Summary { passes, cause, .. } = Record::of(&finding, Path::new("")).summary();
    Ok(Located { location: finding.location, passes, cause })
}

/// Shrinks a bug's case, and stores the finding, in place of those stored cases that it `covers`.
fn shrink(harness: &mut Harness, store: &Store, bug: &Bug, covers: &[PathBuf]) -> Result<(Finding, Summary)> {
    let mut finding = minimized(harness, bug)?;
    match (finding.standing.is_minimal, finding.standing.is_flaky) {
        (true, _) => {}
        (false, true) => say("The bug does not show often enough to be minimized, so it is stored as it is."),
        (false, false) => say("The reduction did not end. This is its smallest case so far; minimize that to go on."),
    }
    let mut summary = report::save(store, &mut finding, &Known::default(), covers)?;
    summary.outcome.known = Known::of(shipped().iter().map(|record| &record.case)).name(harness, &finding.bug)?;
    Ok((finding, summary))
}

fn minimize_case(Arguments { file, out, blocker, flags, fail_on }: &Arguments) -> Result<Output> {
    anyhow::ensure!(blocker.is_none(), "--blocker is for model files");
    let case = flags.case(file)?;
    let (harness, store) = (&mut flags.harness()?, Store::open(out)?);
    let is_flaky = case.expected.as_ref().is_some_and(|expected| expected.flaky);
    let judgement = if is_flaky { crate::triage::revisit(harness, &case)? } else { harness.check(&case)? };
    let Some(bug) = crate::triage::shown(&case, &judgement, flags.strict) else {
        return nothing_to_minimize(&Outcome::of(file.clone(), &case, &judgement, flags.strict), fail_on);
    };
    let unreduced =
        Record::all(out, &mut Skipped::default())?.into_iter().filter(|own| !own.is_minimal() && own.case == case);
    let (finding, summary) = shrink(harness, &store, bug, &unreduced.map(|own| own.path).collect::<Vec<_>>())?;
    Output::new(&summary, terminal::finding(&finding, &summary), true)
}

#[derive(Serialize)]
struct MinimizedModel {
    #[serde(flatten)]
    summary: Summary,
    /// Whether the finding holds values of the model's weights.
    original_weights: bool,
    /// Whether it holds values that the model computed from its input.
    original_activations: bool,
}

/// A model's bug as a case.
pub fn cut_out(harness: &mut Harness, occurrence: Option<&Occurrence>) -> Result<Cut> {
    let cut = occurrence.map(|occurrence| check::cut(harness, occurrence)).transpose()?.flatten();
    let most = LARGEST_EXCERPT >> 20;
    cut.with_context(|| format!("no case can hold the bug: it needs over {most} MB of the model or code in it, or it shows only now and then"))
}

fn minimize_model(
    Arguments { file, out, blocker, flags, fail_on }: &Arguments,
    format: &'static Format,
) -> Result<Output> {
    let (harness, store) = (&mut flags.harness()?, Store::open(out)?);
    let mut checked = flags.checked(harness, file, format, &flags.inputs())?.1;
    if checked.verdict == Verdict::Unsupported || blocker.is_some_and(|number| number.get() > 1) {
        let inputs = Inputs { on_blocker: Some(|news| say(&terminal::clipped(news))), ..flags.inputs() };
        checked = flags.checked(harness, file, format, &inputs)?.1;
    }
    checked.record(file).save(out)?;
    checked.notes.iter().for_each(|note| say(note));
    let (mut outcome, mut occurrence) = (flags.outcome(file, &checked), checked.occurrence());
    let lacking = || format!("the model has {} blocker(s)", checked.blockers.len());
    let named = blocker.map(|number| checked.blockers.get(number.get() - 1).with_context(lacking)).transpose()?;
    if let Some(chosen) = named.or(checked.first_bug()) {
        (outcome.verdict, outcome.blamed_op) = (chosen.verdict, chosen.blamed_op.clone());
        (outcome.title, outcome.detail, occurrence) = (None, chosen.title.clone(), chosen.occurrences.first());
    }
    if !flags.is_reportable(&checked) || !outcome.verdict.is_judged() {
        return nothing_to_minimize(&outcome, fail_on);
    }
    let cut = cut_out(harness, occurrence)?;
    let (finding, mut summary) = shrink(harness, &store, &cut.bug, &[])?;
    if finding.standing.blamed_op(&finding.bug) == cut.bug.last_op() && cut.bug.case.graph.operators().count() <= 1 {
        summary.outcome.blamed_op = outcome.blamed_op.or(summary.outcome.blamed_op);
    }
    let case = &finding.bug.case;
    let (original_weights, original_activations) = (cut.keeps_weights(case), cut.keeps_activations(case));
    let remains = match (original_weights, original_activations) {
        (true, _) => "Some of the model's original weights remain. Read case.json before you publish it.",
        (false, true) => "None of the model's weights remain, but the inputs keep values that the model computed.",
        (false, false) => "None of the model's weights or inputs remain.",
    };
    let names = if case.graph.file().is_some() { " It holds a part of the file, with that part's names." } else { "" };
    let text = format!("{}\n{remains}{names}", terminal::finding(&finding, &summary));
    Output::new(&MinimizedModel { summary, original_weights, original_activations }, text, true)
}

pub fn run(arguments: Arguments) -> Result<Output> {
    match format_of(&arguments.file) {
        Some(format) => minimize_model(&arguments, format),
        None => minimize_case(&arguments),
    }
}
