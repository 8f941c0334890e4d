//! The flags that `check` and `minimize` share, and what they make of a file.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use itertools::Itertools;

use super::compilation::Compilation;
use super::{ToolchainArguments, say};
use crate::case::{Case, Verdict};
use crate::check::{self, Changes, Feed, InputShape, Inputs, Layer, ModelVerdict, Session};
use crate::frontend::Format;
use crate::ir::Graph;
use crate::oracle::{Bug, Harness, Symptom};
use crate::route::Route;
use crate::store::{CASE_FILE, load_artifact, load_case};
use crate::target::{Key, Options};
use crate::triage::{Finding, Outcome};

#[derive(Args)]
#[command(next_help_heading = "Models")]
pub struct ModelFlags {
    /// A model's inputs: .npz by name, .npy for a single one, or a folder of them. A file may hold a stack of
    /// samples, and the flag may be repeated [default: seeded]
    #[arg(long, value_name = "FILE", conflicts_with_all = ["shapes", "seed"])]
    inputs: Vec<PathBuf>,
    /// The shape of a seeded input, where the model leaves it symbolic: x=1,3,224,224 or ids=1,128:int64
    #[arg(long = "shape", value_name = "[NAME=]SIZES[:DTYPE]")]
    shapes: Vec<InputShape>,
    /// The seed of a model's inputs [default: 0]
    #[arg(long)]
    seed: Option<u32>,
    /// Judge the layers on the N inputs that drift most [default: all, or fewer for a large model]
    #[arg(long, value_name = "N")]
    layerwise: Option<NonZeroUsize>,
    /// Make an output an input of the next step, as decoding does: logits=ids, 1=past or 'present.*=past.*'
    #[arg(long = "feed", value_name = "OUTPUT=INPUT")]
    feeds: Vec<Feed>,
    /// How many steps to run with --feed
    #[arg(long, value_name = "N", default_value_t = 4, requires = "feeds", value_parser = clap::value_parser!(u16).range(2..=4096))]
    steps: u16,
    /// Check only this signature of a TFLite file [default: all, those after the first on seeded inputs]
    #[arg(long, value_name = "KEY")]
    signature: Option<String>,
    /// Give a model's symbolic sizes those of its inputs before TVM sees it
    #[arg(long)]
    fix_sizes: bool,
    /// Spell the quantize and dequantize operators of PT2E in core ones before TVM sees them
    #[arg(long)]
    decompose: bool,
}

#[derive(Args)]
pub struct Flags {
    /// The way into TVM [default: a case's own, or for a model that of your TVM or of the newest]
    #[arg(long)]
    pub route: Option<Route>,
    /// Count a legal difference from the framework as a bug
    #[arg(long)]
    pub strict: bool,
    #[command(flatten)]
    model: ModelFlags,
    #[command(flatten)]
    pub compilation: Compilation,
    #[command(flatten)]
    pub toolchain: ToolchainArguments,
}

/// The format of a file, if it is a model.
pub fn format_of(file: &Path) -> Option<&'static Format> {
    Route::format_of(file).filter(|_| !file.is_dir())
}

impl Flags {
    pub fn harness(&self) -> Result<Harness> {
        self.toolchain.harness(&self.compilation.deployment)
    }

    /// Refuses a route that would run on the pinned TVM, where the user names their own.
    fn check_tvm(&self, file: &Path, route: Route) -> Result<()> {
        self.toolchain.toolchains()?.require(route)?;
        match self.toolchain.toolchains()?.generation() {
            Some(own) if own != route.tvm() => {
                bail!("{} runs on {route}, but the TVM that you named is {own}", file.display())
            }
            _ => Ok(()),
        }
    }

    /// Whether the user says where a model's inputs come from.
    pub fn has_inputs(&self) -> bool {
        !self.model.inputs.is_empty() || self.model.seed.is_some() || !self.model.shapes.is_empty()
    }

    pub fn inputs(&self) -> Inputs {
        let ModelFlags { inputs, shapes, seed, layerwise, feeds, steps, .. } = &self.model;
        Inputs {
            paths: inputs.clone(),
            shapes: shapes.clone(),
            seed: seed.unwrap_or(0),
            layerwise: layerwise.map(usize::from),
            feeds: feeds.clone(),
            steps: usize::from(*steps),
            on_blocker: None,
        }
    }

    /// The route for a model: of those that take it and the flags, that of the user's own TVM, or else of the newest.
    fn route_of(&self, file: &Path, format: &'static Format) -> Result<Route> {
        let own = self.toolchain.toolchains()?.generation();
        let candidates = self.route.map_or_else(|| Route::importing(format), |route| vec![route]);
        let routes = self.compilation.routes(self.route.as_slice(), candidates)?;
        let route = routes
            .into_iter()
            .find_or_first(|route| Some(route.tvm()) == own)
            .expect("it is an error if there is none");
        self.check_tvm(file, route).map(|()| route)
    }

    /// Judges a model. Its tensors last as long as the session.
    pub fn checked(
        &self,
        harness: &mut Harness,
        file: &Path,
        format: &'static Format,
        inputs: &Inputs,
    ) -> Result<(Session, ModelVerdict)> {
        let (fixed, route) = (self.compilation.fixed(), self.route_of(file, format)?);
        let changes = Changes { fixes_sizes: self.model.fix_sizes, decomposes: self.model.decompose };
        let mut session = Session::open(file, format, route, fixed.over(Options::default()), changes)?;
        session.signature.clone_from(&self.model.signature);
        let mut checked = check::checked(harness, &mut session, inputs, !fixed.has(Key::Executor))?;
        (checked.target, checked.tvm) = (harness.target(route, session.options())?, harness.versions(route)?.tvm);
        Ok((session, checked))
    }

    /// Whether a model shows what counts as a bug.
    pub fn is_reportable(&self, checked: &ModelVerdict) -> bool {
        checked.verdict.is_bug()
            || checked.first_bug().is_some()
            || (self.strict && checked.verdict == Verdict::Rounding)
    }

    pub fn outcome(&self, file: &Path, checked: &ModelVerdict) -> Outcome {
        // A crash's id comes from its error, whatever the graph.
        let id = checked.crash.clone().map(|crash| {
            let case = Case::new(checked.route, Options::default(), Graph::default(), vec![]);
            Finding::new(Bug::new(case, Symptom::Crash(crash)), false, 0.0, Default::default()).id
        });
        Outcome {
            path: file.to_string_lossy().into_owned().into(),
            route: checked.route,
            target: checked.target.clone(),
            tvm: Some(checked.tvm.clone()),
            verdict: checked.verdict,
            id,
            title: checked.title.clone().or(checked.culprit().filter(|_| self.strict).map(Layer::title)),
            stage: checked.crash.as_ref().map(|crash| crash.failure.stage),
            blamed_op: checked.blamed.clone(),
            detail: checked.detail.clone(),
            known: None,
        }
    }

    fn stored(&self, file: &Path) -> Result<Case> {
        let file = if file.is_dir() { file.join(CASE_FILE) } else { file.into() };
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

    /// The case in a file, with the route and options that the flags ask for.
    pub fn case(&self, file: &Path) -> Result<Case> {
        ensure!(!self.has_inputs(), "--inputs, --shape and --seed are for model files; a case has its own");
        let ModelFlags { layerwise, fix_sizes, decompose, feeds, signature, .. } = &self.model;
        ensure!(
            layerwise.is_none() && !fix_sizes && !decompose && feeds.is_empty() && signature.is_none(),
            "--layerwise, --feed, --signature, --fix-sizes and --decompose are for model files"
        );
        let stored = self.stored(file)?;
        let mut case = stored.clone();
        if let Some(route) = self.route {
            case = case.on(route);
            let dropped = stored.options.each_chosen().filter(|(key, _)| !route.options().contains(key));
            dropped.for_each(|(key, _)| say(&format!("{route} has no option {}, so it is left out", key.name())));
        }
        self.check_tvm(file, case.route)?;
        case.options = self.compilation.fixed().over(case.options);
        case.check().with_context(|| format!("{} cannot run on {} with these flags", file.display(), case.route))?;
        Ok(case)
    }
}
