use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use itertools::Itertools;
use serde::Serialize;

use super::compilation::Compilation;
use super::{Output, ToolchainArguments, say};
use crate::case::{Case, Verdict};
use crate::finding::{CASE_FILE, Finding, Outcome, Store, load_artifact, load_case};
use crate::graph::Graph;
use crate::import::{self, InputShape, Inputs, Layer, Session, Triage};
use crate::judge::{Bug, Harness, Symptom};
use crate::options::Options;
use crate::report::model::ModelRecord;
use crate::report::{layers, terminal};
use crate::route::Route;
use crate::source::Format;

/// The status by which `git bisect run` skips a commit.
pub const SKIP: u8 = 125;

#[derive(Args)]
pub struct Command {
    /// Keep a model's verdict and layers in DIR, for `report`
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// For `git bisect run`: exit with 125 where TVM does not start, cannot be judged or fails in another way
    #[arg(long)]
    pub bisect: bool,
    #[command(flatten)]
    arguments: Arguments,
}

#[derive(Args)]
pub struct Arguments {
    /// A model (.onnx, TorchScript .pt, exported .pt2), a case, the folder of a finding, or
    /// with --route a libFuzzer artifact. Loading a PyTorch file runs its code
    pub file: PathBuf,
    /// The way into TVM [default: a case's own, or the newest that imports the model]
    #[arg(long)]
    pub route: Option<Route>,
    /// A model's inputs: .npz by name, or .npy for a single one [default: seeded]
    #[arg(long, value_name = "FILE", conflicts_with_all = ["shapes", "seed"])]
    pub inputs: Option<PathBuf>,
    /// The shape of a seeded input, where the model leaves it open: x=1,3,224,224 or ids=1,128:int64
    #[arg(long = "shape", value_name = "[NAME=]SIZES[:DTYPE]")]
    pub shapes: Vec<InputShape>,
    /// The seed of a model's inputs [default: 0]
    #[arg(long)]
    pub seed: Option<u32>,
    /// Count a legal difference from the framework as a bug
    #[arg(long)]
    pub strict: bool,
    #[command(flatten)]
    pub compilation: Compilation,
    #[command(flatten)]
    pub toolchain: ToolchainArguments,
}

impl Arguments {
    /// The format of the file, if it is a model.
    pub fn format(&self) -> Option<&'static Format> {
        Route::format_of(&self.file).filter(|_| !self.file.is_dir())
    }

    /// Refuses a route that would run on the pinned TVM, where the user names their own.
    fn check_tvm(&self, route: Route) -> Result<()> {
        match self.toolchain.toolchains()?.generation() {
            Some(own) if own != route.tvm() => {
                bail!("{} runs on {route}, but the TVM that you named is {own}", self.file.display())
            }
            _ => Ok(()),
        }
    }

    /// Judges the model on the route asked for, or else on the first that supports it. `then` gets
    /// the result while the model's tensors still exist.
    pub fn triage<T>(
        &self,
        harness: &mut Harness,
        format: &'static Format,
        then: impl FnOnce(&mut (&mut Harness, &Session), Triage) -> Result<T>,
    ) -> Result<T> {
        let options = self.compilation.fixed().over(Options::default());
        let inputs = Inputs { path: self.inputs.clone(), shapes: self.shapes.clone(), seed: self.seed.unwrap_or(0) };
        let own = self.toolchain.toolchains()?.generation();
        let candidates = self.route.map_or_else(|| Route::importing(format), |route| vec![route]);
        let mut routes = self.compilation.served(self.compilation.routes(self.route.as_slice(), candidates)?, own);
        if routes.iter().any(|route| Some(route.tvm()) == own) {
            routes.retain(|route| Some(route.tvm()) == own);
        }
        routes.first().map(|route| self.check_tvm(*route)).transpose()?;
        for (tried, route) in routes.iter().enumerate() {
            let session = Session::open(&self.file, format, *route, options.clone())?;
            let mut triage = import::triage(harness, &session, &inputs)?;
            triage.target = harness.target(*route, &options)?;
            match routes.get(tried + 1).filter(|_| triage.verdict == Verdict::Unsupported) {
                Some(next) => say(&format!("{route} does not support the model ({}); trying {next}", triage.detail)),
                None => return then(&mut (harness, &session), triage),
            }
        }
        bail!("{}: no route that imports it has that --pass", self.file.display())
    }

    /// Whether the verdict on a model counts as a bug.
    pub fn is_reportable(&self, triage: &Triage) -> bool {
        triage.verdict.is_bug() || (self.strict && triage.verdict == Verdict::Rounding)
    }

    pub fn outcome(&self, triage: &Triage) -> Outcome {
        // A crash is known by its signature, whatever the graph.
        let id = triage.crash.clone().map(|crash| {
            let case = Case::new(triage.route, Options::default(), Graph::default(), vec![]);
            Finding::new(Bug::new(case, Symptom::Crash(crash)), false, 0.0, Default::default()).id
        });
        Outcome {
            path: self.file.clone(),
            route: triage.route,
            target: triage.target.clone(),
            verdict: triage.verdict,
            id,
            title: triage.title.clone().or(triage.culprit().filter(|_| self.strict).map(Layer::title)),
            stage: triage.crash.as_ref().map(|crash| crash.failure.stage),
            blamed_op: triage.blamed_op().map(String::from),
            detail: triage.detail.clone(),
        }
    }

    fn stored(&self) -> Result<Case> {
        let file = if self.file.is_dir() { self.file.join(CASE_FILE) } else { self.file.clone() };
        // libFuzzer and ClusterFuzz give their files no extension.
        match (load_case(&file), self.route.filter(|_| file.extension().is_none())) {
            (Err(_), Some(route)) if file.is_file() => {
                say(&format!("{} is no case, so it is read as a libFuzzer artifact", file.display()));
                Ok(load_artifact(&file, route)?)
            }
            (Err(error), None) if file.is_file() && file.extension().is_none() => {
                bail!("{error}\nIf it is a libFuzzer artifact, name its target's --route")
            }
            (Err(error), _)
                if file.is_file() && !file.extension().is_some_and(|end| end.eq_ignore_ascii_case("json")) =>
            {
                let kinds =
                    Route::formats().map(|format| format!("{} (.{})", format.about, format.extensions[0])).join(", ");
                bail!("{error}\nquantfuzz takes a case (.json), {kinds}, or the folder of a finding")
            }
            (loaded, _) => Ok(loaded?),
        }
    }

    /// The case in the file, with the route and options that the flags ask for.
    pub fn case(&self) -> Result<Case> {
        let is_for_models = self.inputs.is_some() || self.seed.is_some() || !self.shapes.is_empty();
        ensure!(!is_for_models, "--inputs, --shape and --seed are for .onnx, .pt and .pt2 files; a case has its own");
        let stored = self.stored()?;
        let mut case = stored.clone();
        if let Some(route) = self.route {
            case.route = route;
            case.options.keep(&route.options());
            let dropped = stored.options.each_chosen().filter(|(key, _)| !route.options().contains(key));
            dropped.for_each(|(key, _)| say(&format!("{route} has no option {}, so it is left out", key.name())));
        }
        self.check_tvm(case.route)?;
        case.options = self.compilation.fixed().over(case.options);
        case.expected.take_if(|_| (case.route, &case.options) != (stored.route, &stored.options));
        case.check()
            .with_context(|| format!("{} cannot run on {} with these flags", self.file.display(), case.route))?;
        Ok(case)
    }
}

#[derive(Serialize)]
struct Checked {
    #[serde(flatten)]
    outcome: Outcome,
    /// Every guilty step.
    bugs: Vec<String>,
    /// The share of the last output's elements that differ from the framework's.
    differing: Option<f64>,
}

#[derive(Serialize)]
struct CheckedModel<'a> {
    #[serde(flatten)]
    outcome: &'a Outcome,
    /// The position in `layers` of the first guilty one, or of the first legal flip.
    culprit: Option<usize>,
    layers: &'a [Layer],
}

impl Command {
    /// With `--bisect`, skips a TVM that is neither right nor wrong in the `expected` way.
    fn conclude(&self, output: Output, verdict: Verdict, expected: Option<Verdict>) -> Output {
        let is_sought = verdict.is_bug() && expected.is_none_or(|expected| !expected.is_bug() || expected == verdict);
        let is_clear = is_sought || matches!(verdict, Verdict::Match | Verdict::Rounding);
        Output { status: if self.bisect && !is_clear { SKIP } else { output.status }, ..output }
    }
}

fn check_model(command: &Command, format: &'static Format) -> Result<Output> {
    let (arguments, store) = (&command.arguments, command.out.as_deref().map(Store::open).transpose()?);
    let triage =
        arguments.triage(&mut arguments.compilation.harness(&arguments.toolchain)?, format, |_, triage| Ok(triage))?;
    store.map(|store| ModelRecord::new(&arguments.file, &triage).save(store.root())).transpose()?;
    let outcome = &arguments.outcome(&triage);
    let text = format!("{}\n  on {}\n{}", terminal::outcome(outcome), triage.route, layers::layers(&triage));
    let checked = CheckedModel { outcome, culprit: triage.culprit, layers: &triage.layers };
    let output = Output::new(&checked, text.trim_end().into(), arguments.is_reportable(&triage))?;
    Ok(command.conclude(output, triage.verdict, None))
}

pub fn run(command: Command) -> Result<Output> {
    let arguments = &command.arguments;
    if let Some(format) = arguments.format() {
        return check_model(&command, format);
    }
    ensure!(
        command.out.is_none(),
        "--out keeps the layers of a model; to store a case's bug, use `quantfuzz minimize`"
    );
    let case = arguments.case()?;
    let mut harness = arguments.compilation.harness(&arguments.toolchain)?;
    // A finding's id belongs to its case as it stands.
    let is_finding = case.expected.as_ref().is_some_and(|expected| expected.id.is_some());
    let judgement = if is_finding {
        harness.examine(&case, crate::judge::Depth::AsItIs, |_| false)?
    } else {
        harness.check(&case)?
    };
    let outcome = Outcome::of(arguments.file.clone(), &case, &judgement, arguments.strict);
    let describe = |bug: &Bug| format!("{}: {}", bug.title(), bug.detail());
    let bugs = judgement.bugs.iter().map(describe).collect_vec();
    let mut lines = vec![terminal::outcome(&outcome)];
    lines.extend(bugs.iter().skip(1).map(|bug| format!("  later, {bug}")));
    let differing = judgement.differing.filter(|_| judgement.flip.is_some());
    lines.extend(
        differing.map(|share| {
            format!("  {:.1}% of the last output differs from {}'s", 100.0 * share, case.route.reference())
        }),
    );
    let is_news = judgement.reportable(arguments.strict).next().is_some();
    let output = Output::new(&Checked { outcome, bugs, differing: judgement.differing }, lines.join("\n"), is_news)?;
    Ok(command.conclude(output, judgement.verdict, case.expected.map(|expected| expected.verdict)))
}
