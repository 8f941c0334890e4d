use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use serde::Serialize;

use super::flags::{Flags, format_of};
use super::{DEFAULT_OUT, Output, say};
use crate::finding::{self, Finding, Outcome, Store, Summary};
use crate::import;
use crate::judge::{Bug, Harness};
use crate::locate::Location;
use crate::report::model::ModelRecord;
use crate::report::{self, terminal};
use crate::source::Format;

#[derive(Args)]
#[group(skip)]
pub struct Arguments {
    /// A model (.onnx, .tflite, TorchScript .pt, exported .pt2), a case, the folder of a finding, or
    /// with --route a libFuzzer artifact. Loading a PyTorch file runs its code
    file: PathBuf,
    /// Write the finding to DIR/findings
    #[arg(long, value_name = "DIR", default_value = DEFAULT_OUT)]
    out: PathBuf,
    #[command(flatten)]
    flags: Flags,
}

fn nothing_to_minimize(outcome: &Outcome) -> Result<Output> {
    Output::new(outcome, format!("{}\nThere is no bug to minimize.", terminal::outcome(outcome)), false)
}

/// The finding that a bug reduces to, or that of the earlier bug of which it is the effect.
fn minimized(harness: &mut Harness, bug: &Bug) -> Result<Finding> {
    say(&format!("Minimizing: {}", bug.title()));
    let mut finding = Finding::new(bug.clone(), false, 0.0, harness.versions(bug.case.route)?);
    let mut next = Some(bug.clone());
    while let Some(bug) = next.take() {
        if let Some(minimized) = finding::minimize(harness, &bug, &|| false)? {
            (finding, next) = (minimized.finding, minimized.cause);
        }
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
    let Summary { passes, cause, .. } = finding.record(Path::new("")).summary();
    Ok(Located { location: finding.location, passes, cause })
}

/// Shrinks a bug's case, and stores the finding.
fn shrink(harness: &mut Harness, store: &Store, bug: &Bug) -> Result<(Finding, Summary)> {
    let finding = minimized(harness, bug)?;
    if !finding.standing.is_minimal {
        say("The bug does not show often enough to be minimized, so it is stored as it is.");
    }
    let summary = report::save(store, &finding)?;
    Ok((finding, summary))
}

fn minimize_case(Arguments { file, out, flags }: &Arguments) -> Result<Output> {
    let case = flags.case(file)?;
    let (harness, store) = (&mut flags.harness()?, Store::open(out)?);
    let is_flaky = case.expected.as_ref().is_some_and(|expected| expected.flaky);
    let judgement = if is_flaky { finding::revisit(harness, &case)? } else { harness.check(&case)? };
    let Some(bug) = judgement.reportable(flags.strict).next() else {
        return nothing_to_minimize(&Outcome::of(file.clone(), &case, &judgement, flags.strict));
    };
    let (finding, summary) = shrink(harness, &store, bug)?;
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

fn minimize_model(Arguments { file, out, flags }: &Arguments, format: &'static Format) -> Result<Output> {
    let (harness, store) = (&mut flags.harness()?, Store::open(out)?);
    let (session, triage) = flags.triage(harness, file, format, &flags.inputs())?;
    ModelRecord::new(file, &triage).save(out)?;
    let outcome = flags.outcome(file, &triage);
    triage.notes.iter().for_each(|note| say(note));
    if !flags.is_reportable(&triage) {
        return nothing_to_minimize(&outcome);
    }
    let cut = import::cut(harness, &session, &triage)?;
    let (finding, mut summary) = shrink(harness, &store, &cut.bug)?;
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
    let text = format!("{}\n{remains}", terminal::finding(&finding, &summary));
    Output::new(&MinimizedModel { summary, original_weights, original_activations }, text, true)
}

pub fn run(arguments: Arguments) -> Result<Output> {
    match format_of(&arguments.file) {
        Some(format) => minimize_model(&arguments, format),
        None => minimize_case(&arguments),
    }
}
