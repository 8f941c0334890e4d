use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::Args;
use itertools::Itertools;
use serde::Serialize;
use serde_json::json;

use super::flags::{Flags, format_of};
use super::known::Knowledge;
use super::minimize::{cut_out, located};
use super::thresholds::Gates;
use super::tried_fix::MendedTvm;
use super::{Output, UNJUDGED, say};
use crate::case::Verdict;
use crate::check::{Baseline, Blocker, Changes, Drift, Inputs, Layer, ModelVerdict, Session};
use crate::frontend::Format;
use crate::oracle::{Bug, Harness};
use crate::report::junit::{self, Checked};
use crate::report::{layers, terminal};
use crate::route::Route;
use crate::store::{CASE_FILE, Store, case_files, files_under, has_extension, load_case, write_atomically};
use crate::target::Options;
use crate::triage::{Outcome, is_recorded, plainest};

/// The status by which `git bisect run` skips a commit.
pub const SKIP: u8 = 125;

#[derive(Args)]
pub struct Command {
    /// Models (.onnx, .tflite, TorchScript .pt, exported .pt2), cases, folders of them, the folder of a
    /// finding, or with --route a libFuzzer artifact
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Keep a model's verdict and layers in DIR, for `report`
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Accept the failures that this folder records, from `check --out`, `minimize` or `fuzz`; may be repeated
    #[arg(long, value_name = "DIR")]
    known: Vec<PathBuf>,
    /// The model before it was quantized, to set TVM's drift beside what quantization itself costs
    #[arg(long, value_name = "FLOAT_MODEL")]
    baseline: Option<PathBuf>,
    /// Write the outputs of TVM and of the framework to DIR, as .npz files
    #[arg(long, value_name = "DIR")]
    save: Option<PathBuf>,
    /// Write the results as JUnit XML too
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// On a bug, also say where in TVM it lies. This minimizes it first
    #[arg(long)]
    locate: bool,
    /// End at the first crash, refusal or guilty input, and look for nothing behind it
    #[arg(long)]
    first_blocker: bool,
    /// For `git bisect run`: exit with 125 where TVM does not start, cannot be judged or fails in another way
    #[arg(long)]
    pub bisect: bool,
    #[command(flatten)]
    flags: Flags,
    #[command(flatten)]
    gates: Gates,
    #[arg(skip)]
    knowledge: Knowledge,
    #[arg(skip)]
    mended: MendedTvm,
}

#[derive(Serialize)]
struct CheckedCase<'a> {
    #[serde(flatten)]
    outcome: &'a Outcome,
    /// Every guilty step.
    bugs: Vec<String>,
    /// The share of the last output's elements that differ from the framework's.
    differing: Option<f64>,
}

#[derive(Serialize)]
struct CheckedModel<'a> {
    #[serde(flatten)]
    outcome: &'a Outcome,
    /// How many samples ran.
    inputs: usize,
    drift: Option<Drift>,
    baseline: Option<Baseline>,
    notes: &'a [String],
    blockers: &'a [Blocker],
    /// The position in `layers` of the first guilty one, or of the first legal flip.
    culprit: Option<usize>,
    layers: &'a [Layer],
}

/// What a file's failure is to the user.
struct Met {
    /// It is the one that `--bisect` looks for.
    is_sought: bool,
    is_accepted: bool,
}

/// The result of one file.
struct Answer {
    output: Output,
    outcome: Outcome,
    /// The gates that it does not pass.
    failures: Vec<String>,
}

/// The models and the cases under a folder. Beside models, JSON that is no case belongs to them.
fn collected(folder: &Path) -> Result<Vec<PathBuf>> {
    let models = files_under(folder, |file| format_of(file).is_some())?;
    let cases = case_files(folder)?.into_iter().filter(|file| models.is_empty() || load_case(file).is_ok());
    let files = models.iter().cloned().chain(cases).sorted().dedup().collect_vec();
    ensure!(!files.is_empty(), "{} has no model and no case", folder.display());
    Ok(files)
}

/// The other files under a folder, but for arrays of inputs.
fn left_out(folder: &Path, checked: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let is_input = |file: &Path| has_extension(file, "npz") || has_extension(file, "npy");
    let is_of_finding = |file: &Path| checked.contains(&file.with_file_name(CASE_FILE));
    Ok(files_under(folder, |file| !checked.iter().any(|own| own == file) && !is_input(file) && !is_of_finding(file))?)
}

/// The outcome without the words of a crash, where its title has them already.
fn briefly(outcome: &Outcome, checked: &ModelVerdict) -> Outcome {
    let gist = checked
        .crash
        .as_ref()
        .map(|crash| &crash.gist)
        .filter(|gist| outcome.title.iter().any(|title| title.contains(*gist)));
    let rest = gist.and_then(|gist| outcome.detail.strip_prefix(gist)?.strip_prefix("; "));
    Outcome { detail: rest.unwrap_or(&outcome.detail).into(), ..outcome.clone() }
}

impl Command {
    /// Applies the gates. With `--bisect`, skips a TVM that is neither right nor has the bug that `is_sought`.
    fn conclude(&self, mut output: Output, outcome: Outcome, drift: Option<Drift>, met: Met) -> Result<Answer> {
        let Met { is_sought, is_accepted } = met;
        if is_accepted {
            (output.status, output.text) = (0, output.text + "\n--known accepts this failure.");
        }
        let (verdict, mut failures) = (outcome.verdict, self.gates.failures(outcome.verdict, drift));
        let status = output.status.max((!failures.is_empty()).into());
        let text =
            [output.text.clone()].into_iter().chain(failures.iter().map(|why| format!("FAILED: {why}"))).join("\n");
        let unjudged = self.gates.fail_on.unjudged(verdict);
        let mut output = Output { status, text, ..output }.unjudged(&unjudged);
        if self.bisect && !verdict.is_correct() && !is_sought {
            output.status = SKIP;
        }
        failures.extend(unjudged);
        Ok(Answer {
            output: output.with("failed_gates", &failures)?.with("accepted", &is_accepted)?,
            outcome,
            failures,
        })
    }

    /// Whether a bug is the one to bisect, where nothing records that. A TVM that crashes on any graph is only broken.
    fn is_worth_bisecting(&self, harness: &mut Harness, outcome: &Outcome) -> Result<bool> {
        let mut is_broken = self.bisect && outcome.stage.is_some();
        for case in plainest(outcome.route, &Options::default()).into_iter().flatten() {
            is_broken = is_broken && harness.check(&case)?.bugs.iter().any(|bug| bug.stage().is_some());
        }
        Ok(outcome.verdict.is_bug() && !is_broken)
    }

    /// Adds where in TVM a bug lies.
    fn locating(&self, harness: &mut Harness, mut output: Output, bug: Option<&Bug>) -> Result<Output> {
        let Some(bug) = bug.filter(|_| self.locate) else { return Ok(output) };
        let located = located(harness, bug)?;
        output.text += &format!("\n\n{located}");
        let keys: serde_json::Map<_, _> = serde_json::from_value(json!(located))?;
        keys.iter().try_fold(output, |output, (key, value)| output.with(key, value))
    }

    /// The float model, in the framework of the checked one if that can run it.
    fn float_model(&self, beside: Route) -> Result<Option<Session>> {
        let open = |file: &PathBuf| {
            let format =
                format_of(file).with_context(|| format!("--baseline takes a model, not {}", file.display()))?;
            let route = Route::importing(format).into_iter().min_by_key(|route| route.tvm() != beside.tvm());
            let route = route.expect("each format has a route");
            Ok(Session::open(file, format, route, Options::default(), Changes::default())?)
        };
        self.baseline.as_ref().map(open).transpose()
    }

    fn check_model(
        &self,
        harness: &mut Harness,
        file: &Path,
        format: &'static Format,
        inputs: &Inputs,
        save: Option<PathBuf>,
    ) -> Result<Answer> {
        let store = self.out.as_deref().map(Store::open).transpose()?;
        // A mistyped baseline should not wait for the compiles.
        self.float_model(Route::ALL[0])?;
        let (session, mut checked) = self.flags.checked(harness, file, format, inputs)?;
        let is_kept = checked.first_bug().is_some() && self.knowledge.has_verdict(&checked.record(file));
        let is_strict = self.knowledge.accepts && !is_kept;
        let (bug, is_explained) = self.knowledge.explain_blockers(harness, &mut checked.blockers, is_strict)?;
        let known = checked.blockers.first().and_then(|first| first.known.clone());
        store.map(|store| checked.record(file).save(store.root())).transpose()?;
        let ModelVerdict { survey, notes, culprit, route, blockers, .. } = &checked;
        save.map(|folder| survey.save(harness, &session, &folder)).transpose()?;
        let baseline = self.float_model(*route)?.map(|float| survey.baseline(harness, &float)).transpose()?.flatten();
        let (outcome, drift) = (Outcome { known, ..self.flags.outcome(file, &checked) }, survey.drift()?);
        let head = [terminal::subject(&outcome)]
            .into_iter()
            .chain(layers::drifts(&checked, drift, baseline))
            .chain(layers::blockers(blockers))
            .chain(notes.clone());
        let text = format!(
            "{}\n{}\n{}",
            terminal::outcome(&briefly(&outcome, &checked)),
            terminal::indent(&head.collect_vec().join("\n")),
            layers::layers(&checked)
        );
        let (inputs, layers) = (survey.count(), &checked.layers);
        let json =
            CheckedModel { outcome: &outcome, inputs, drift, baseline, notes, blockers, culprit: *culprit, layers };
        let output = Output::new(&json, text.trim_end().into(), self.flags.is_reportable(&checked))?;
        let is_uncut = self.locate && checked.first_bug().is_some() && bug.is_none();
        let bug = if is_uncut { Some(cut_out(harness, checked.occurrence())?.bug) } else { bug };
        let output = self.locating(harness, output, bug.as_ref())?;
        let is_sought = self.is_worth_bisecting(harness, &outcome)?;
        self.conclude(output, outcome, drift, Met { is_sought, is_accepted: is_kept || is_explained })
    }

    fn check_case(&self, harness: &mut Harness, file: &Path) -> Result<Answer> {
        ensure!(
            self.out.is_none(),
            "--out keeps the layers of a model; to store a case's bug, use `quantfuzz minimize`"
        );
        let is_for_models = self.baseline.is_some() || self.save.is_some() || self.gates.has_thresholds();
        ensure!(!is_for_models, "--baseline, --save and the thresholds on drift are for model files");
        let (case, strict) = (self.flags.case(file)?, self.flags.strict);
        // A finding's record belongs to its case as it stands.
        let is_finding = case.expected.as_ref().is_some_and(|expected| expected.id.is_some());
        let judgement = if is_finding { crate::triage::revisit(harness, &case)? } else { harness.check(&case)? };
        let mut outcome = Outcome::of(file.into(), &case, &judgement, strict);
        if let Some(bug) = judgement.bugs.first().filter(|bug| bug.verdict() == Verdict::Crash && !is_finding) {
            outcome.blamed_op = crate::triage::crashing_op(harness, bug)?.map(String::from);
        }
        let failures = judgement.reportable(strict).cloned().map(Some).collect_vec();
        let is_accepted;
        (outcome.known, is_accepted) = self.knowledge.explain(harness, &failures)?;
        let describe = |bug: &Bug| format!("{}: {}", bug.title(), bug.detail());
        let bugs = judgement.bugs.iter().map(describe).collect_vec();
        let mut lines = vec![terminal::outcome(&outcome), terminal::indent(&terminal::subject(&outcome))];
        lines.extend(bugs.iter().skip(1).map(|bug| format!("  later, {bug}")));
        let share = |share: f64| {
            format!("  {:.1}% of the last output differs from {}'s", 100.0 * share, case.route.reference())
        };
        lines.extend(judgement.differing.filter(|_| judgement.flip.is_some()).map(share));
        let is_news = !failures.is_empty();
        let output = Output::new(
            &CheckedCase { outcome: &outcome, bugs, differing: judgement.differing },
            lines.join("\n"),
            is_news,
        )?;
        let output = self.locating(harness, output, judgement.bugs.first())?;
        let is_sought = match is_finding {
            true => judgement.bugs.iter().any(|bug| is_recorded(&case, bug)),
            false => self.is_worth_bisecting(harness, &outcome)?,
        };
        self.conclude(output, outcome, None, Met { is_sought, is_accepted })
    }

    /// Tries the fix of a file's known bug, unless the user bisects or accepts that bug.
    fn with_tried_fix(
        &self,
        harness: &mut Harness,
        answer: Answer,
        judge: impl FnOnce(&mut Harness) -> Result<Outcome>,
    ) -> Result<Answer> {
        if self.bisect || answer.output.status == 0 {
            return Ok(answer);
        }
        let output = self.mended.adding(answer.output, harness, &answer.outcome, judge)?;
        Ok(Answer { output, ..answer })
    }

    /// `place` is the file's among several.
    fn check(&self, harness: &mut Harness, file: &Path, place: Option<usize>) -> Result<Answer> {
        let Some(format) = format_of(file) else {
            let answer = self.check_case(harness, file)?;
            return self.with_tried_fix(harness, answer, |mended| {
                let case = self.flags.case(file)?;
                Ok(Outcome::of(file.into(), &case, &crate::triage::revisit(mended, &case)?, false))
            });
        };
        let (mut inputs, mut save) = (self.flags.inputs(), self.save.clone());
        if !self.bisect && !self.first_blocker {
            inputs.on_blocker = Some(|news| say(&terminal::clipped(news)));
        }
        if let Some(place) = place {
            // Several models seldom take the same inputs.
            let beside = [file.with_added_extension("npz"), file.with_extension("npz")];
            let own = beside.into_iter().find(|path| path.is_file() && !self.flags.has_inputs());
            inputs.paths.extend(own.inspect(|path| say(&format!("  with the inputs in {}", path.display()))));
            save = save
                .map(|folder| folder.join(format!("{}-{}", place + 1, file.file_name().unwrap_or_default().display())));
        }
        let answer = self.check_model(harness, file, format, &inputs, save)?;
        inputs.on_blocker = None;
        self.with_tried_fix(harness, answer, |mended| {
            Ok(self.flags.outcome(file, &self.flags.checked(mended, file, format, &inputs)?.1))
        })
    }

    fn write_junit(&self, answers: &[(&PathBuf, Result<Answer>, f64)]) -> Result<()> {
        let tests = answers.iter().map(|(path, answer, seconds)| {
            let result = answer.as_ref().map(|answer| &answer.outcome).map_err(|error| format!("{error:#}"));
            let failed = answer.as_ref().ok().filter(|answer| answer.output.status != 0);
            Checked { path, result, failures: failed.map(|answer| &answer.failures[..]), seconds: *seconds }
        });
        Ok(self.junit.iter().try_for_each(|path| write_atomically(path, junit::checks(tests.clone())))?)
    }
}

/// One line and one object for each file. A file that cannot be checked does not stop the others.
fn summed_up(answers: Vec<(&PathBuf, Result<Answer>, f64)>) -> Output {
    let (mut results, mut lines, mut counts, mut status) = (vec![], vec![], vec![], 0);
    for (path, answer, _) in answers {
        let (word, json, text, own) = match answer {
            Ok(Answer { output, outcome, failures }) => {
                let text = [terminal::outcome(&outcome), terminal::indent(&terminal::subject(&outcome))]
                    .into_iter()
                    .chain(failures.iter().map(|why| format!("FAILED: {why}")));
                (outcome.verdict.to_string(), output.json, text.collect_vec().join("\n"), output.status)
            }
            Err(error) => (
                "error".into(),
                json!({"path": path.display().to_string(), "error": format!("{error:#}")}),
                format!("error: {error:#}"),
                2,
            ),
        };
        lines.push(format!("{}\n{}", path.display(), terminal::indent(&text)));
        results.push(json);
        counts.push(word);
        status =
            std::cmp::max_by_key(status, own, |status| [0, UNJUDGED, 1, 2].iter().position(|other| other == status));
    }
    let counts = counts.into_iter().sorted().dedup_with_count().map(|(count, word)| format!("{count} {word}"));
    Output {
        json: json!({"results": results}),
        text: format!("{}\n\n{}", lines.join("\n"), counts.format(", ")),
        status,
    }
}

pub fn run(mut command: Command) -> Result<Output> {
    command.knowledge = Knowledge::load(&command.known)?;
    let expand = |path: &PathBuf| if path.is_dir() { collected(path) } else { Ok(vec![path.clone()]) };
    let mut files: Vec<_> = command.files.iter().map(expand).flatten_ok().try_collect()?;
    // A finding's folder stands for its case.
    let is_several = files != command.files[..1] && files != [command.files[0].join(CASE_FILE)];
    let folders = command.files.iter().filter(|path| path.is_dir());
    let others: Vec<_> = folders.map(|folder| left_out(folder, &files)).flatten_ok().try_collect()?;
    others.iter().for_each(|file| say(&format!("left out {}: it is no model and no case", file.display())));
    if !is_several {
        files.clone_from(&command.files);
    }
    ensure!(!(is_several && command.bisect), "--bisect takes one file");
    let (harness, mut answers) = (&mut command.flags.harness()?, vec![]);
    for (place, file) in files.iter().enumerate() {
        crate::interrupt::check()?;
        if is_several {
            say(&format!("[{}/{}] {}", place + 1, files.len(), file.display()));
        }
        let start = Instant::now();
        let answer = command.check(harness, file, is_several.then_some(place));
        answers.push((file, answer, start.elapsed().as_secs_f64()));
    }
    command.write_junit(&answers)?;
    if is_several {
        summed_up(answers).with("left_out", &others.iter().map(|file| file.to_string_lossy()).collect_vec())
    } else {
        Ok(answers.remove(0).1?.output)
    }
}
