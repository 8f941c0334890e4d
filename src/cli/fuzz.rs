use std::num::{NonZeroU16, NonZeroU64};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use itertools::Itertools;

use super::progress::{self, Progress};
use super::{Output, ToolchainArguments, duration, say};
use crate::campaign::{self, Budget, Plan};
use crate::finding::{Store, case_files, load_case};
use crate::generate::{Settings, available};
use crate::graph::{Case, Cpu, Route};
use crate::ops::{self, KINDS};

#[derive(Args)]
pub struct Arguments {
    /// Fuzz this route; may be repeated [default: all]
    #[arg(long = "route", value_name = "ROUTE", value_delimiter = ',')]
    routes: Vec<Route>,
    /// How long to generate graphs, such as 90s or 2h
    #[arg(long, default_value = "60s", value_parser = duration)]
    time: Duration,
    /// Judge this many graphs on each route, in place of --time
    #[arg(long, value_name = "N", conflicts_with = "time")]
    cases: Option<NonZeroU64>,
    /// [default: a random one]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// How many graphs to compile at once [default: one for each core, up to 8]
    #[arg(long, value_name = "N")]
    jobs: Option<NonZeroU16>,
    /// Write the findings to DIR/findings
    #[arg(long, value_name = "DIR", default_value = "quantfuzz-out")]
    out: PathBuf,
    /// Use only these operators, besides quantize and dequantize
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = operator)]
    ops: Option<Vec<&'static str>>,
    /// Compile every graph for llvm, host or "llvm -mcpu=NAME"
    #[arg(long)]
    target: Option<Cpu>,
    /// Start from nothing: ignore ./corpus and the findings already in --out
    #[arg(long)]
    no_corpus: bool,
    /// Report legal differences from the framework too
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    toolchain: ToolchainArguments,
}

fn operator(name: &str) -> Result<&'static str, String> {
    let kind = ops::kind(name.trim());
    kind.map(|kind| kind.name)
        .ok_or_else(|| format!("the operators are {}", KINDS.iter().map(|kind| kind.name).join(", ")))
}

impl Arguments {
    fn settings(&self) -> Result<Vec<Settings>> {
        let settings = |route| Settings { route, ops: self.ops.clone(), cpu: self.target.clone() };
        let has_operators =
            |settings: &Settings| KINDS.iter().any(|kind| settings.allows(kind) && available(kind, settings.route));
        let chosen = Route::ALL.into_iter().filter(|route| self.routes.is_empty() || self.routes.contains(route));
        let (usable, unusable): (Vec<_>, Vec<_>) = chosen.map(settings).partition(has_operators);
        let names = unusable.iter().map(|settings| settings.route).join(", ");
        ensure!(
            self.routes.is_empty() || unusable.is_empty(),
            "{names} has none of these operators; `quantfuzz ops` lists them"
        );
        Ok(usable)
    }

    fn corpus(&self) -> Result<Vec<Case>> {
        let folders = [Path::new("corpus"), &self.out].into_iter().filter(|folder| !self.no_corpus && folder.is_dir());
        Ok(folders.map(case_files).flatten_ok().map(|path| load_case(&path?)).try_collect()?)
    }
}

pub fn run(arguments: Arguments) -> Result<Output> {
    let (settings, toolchains) = (arguments.settings()?, arguments.toolchain.toolchains()?);
    let store = Store::open(&arguments.out)?;
    let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get().min(8));
    let plan = Plan {
        settings,
        budget: arguments.cases.map_or(Budget::Time(arguments.time), |cases| Budget::Cases(cases.get())),
        seed: arguments.seed.unwrap_or_else(|| fastrand::u32(..).into()),
        jobs: arguments.jobs.map_or(cores, |jobs| jobs.get().into()),
        strict: arguments.strict,
        timeout: arguments.toolchain.timeout,
        corpus: arguments.corpus()?,
    };
    let routes = plan.settings.iter().map(|settings| settings.route).join(", ");
    say(&format!(
        "Fuzzing {routes} with seed {}, {} job(s) and {} stored case(s)",
        plan.seed,
        plan.jobs,
        plan.corpus.len()
    ));
    let report = campaign::run(&plan, &toolchains, &store, &Progress::new())?;
    Output::new(&report, progress::summary(&report, &arguments.out), !report.findings.is_empty())
}
