use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use itertools::Itertools;

use super::compilation::Compilation;
use super::gates::FailOn;
use super::progress::{self, Progress};
use super::{CORPUS, DEFAULT_OUT, Jobs, Output, ToolchainArguments, duration, say, skipping};
use crate::campaign::{self, Budget, Part, Plan, Report};
use crate::case::Verdict;
use crate::generate::Constraints;
use crate::ir::{KINDS, ops};
use crate::oracle::Harness;
use crate::route::Route;
use crate::store::{History, Record, Skipped, Store, Tally, by_cause, load_cases, seeds};
use crate::target::Patience;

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
    #[command(flatten)]
    jobs: Jobs,
    /// Write the findings to DIR/findings, and resume from what DIR holds
    #[arg(long, value_name = "DIR", default_value = DEFAULT_OUT)]
    out: PathBuf,
    /// Use only these operators, besides quantize and dequantize
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = operator)]
    ops: Option<Vec<&'static str>>,
    /// Start from nothing: ignore ./corpus and what --out already holds
    #[arg(long)]
    no_corpus: bool,
    /// Do not report the bugs that this folder's cases record; may be repeated
    #[arg(long, value_name = "DIR", conflicts_with = "no_corpus")]
    known: Vec<PathBuf>,
    /// Be campaign I of N, which with one seed draw different graphs; `merge` joins their folders
    #[arg(long, value_name = "I/N", value_parser = shard)]
    shard: Option<u16>,
    /// Turn parts of the search off, to measure their worth
    #[arg(long, value_name = "PART", value_delimiter = ',', hide = true)]
    without: Vec<Part>,
    /// Report legal differences from the framework too
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    fail_on: FailOn,
    #[command(flatten)]
    compilation: Compilation,
    #[command(flatten)]
    toolchain: ToolchainArguments,
}

fn operator(name: &str) -> Result<&'static str, String> {
    let kind = ops::kind(name.trim());
    kind.map(|kind| kind.name)
        .ok_or_else(|| format!("the operators are {}", KINDS.iter().map(|kind| kind.name).join(", ")))
}

fn shard(text: &str) -> Result<u16, String> {
    let numbers = text.split_once('/').and_then(|(index, count)| Some((index.parse().ok()?, count.parse().ok()?)));
    let index = numbers.filter(|(index, count)| (1..=*count).contains(index)).map(|(index, _)| index);
    index.ok_or_else(|| "a shard is I/N with I from 1 to N, such as 2/8".into())
}

impl Arguments {
    fn constraints(&self) -> Result<Vec<Constraints>> {
        let constraints = |route| Constraints { route, ops: self.ops.clone(), fixed: self.compilation.fixed() };
        let mut chosen = self.compilation.routes(&self.routes, Route::chosen(&self.routes))?;
        if self.routes.is_empty() {
            chosen = self.compilation.served(chosen, self.toolchain.toolchains()?.generation());
        }
        let (usable, unusable): (Vec<_>, Vec<_>) =
            chosen.into_iter().map(constraints).partition(Constraints::has_operators);
        let names = unusable.iter().map(|own| own.route).join(", ");
        let advice = "none of these operators; `quantfuzz ops` lists them";
        ensure!(self.routes.is_empty() || unusable.is_empty(), "{names} has {advice}");
        ensure!(!usable.is_empty(), "the flags leave only {names}, with {advice}");
        Ok(usable)
    }

    /// The routes that the flags rule out, and the operators that were asked for and that a route lacks.
    fn left_out(&self, constraints: &[Constraints]) -> Vec<String> {
        let unused =
            Route::chosen(&self.routes).into_iter().filter(|route| constraints.iter().all(|own| own.route != *route));
        let lacks = constraints.iter().filter_map(|Constraints { route, .. }| {
            let is_spelled = |op| Constraints { ops: Some(vec![op]), ..Constraints::new(*route) }.has_operators();
            let is_lacking = |op: &&&'static str| !is_spelled(op) && !["quantize", "dequantize"].contains(op);
            let ops = self.ops.iter().flatten().filter(is_lacking).join(", ");
            (!ops.is_empty()).then(|| format!("{route} has no {ops}"))
        });
        unused.map(|route| format!("{route} does not go with the flags")).chain(lacks).collect()
    }

    /// Why TVM was not judged, for each route on which it was not and `--fail-on` does not excuse that.
    fn unjudged(&self, report: &Report) -> Vec<String> {
        let verdicts = [Verdict::Unsupported, Verdict::ReferenceFault, Verdict::Undecided];
        let is_excused = |tally: &Tally| {
            let mut given = verdicts.iter().filter(|verdict| tally.verdicts[verdict] > 0).peekable();
            let is_waived = |verdict: &Verdict| !self.fail_on.names(*verdict);
            if given.peek().is_some() { given.all(is_waived) } else { verdicts.iter().all(is_waived) }
        };
        let unjudged = report.run.routes.iter().filter(|(_, tally)| !tally.is_judged() && !is_excused(tally));
        unjudged.map(|(route, _)| format!("no quantized graph ran and was judged on {route}")).collect()
    }

    /// The plan, with what the corpus and the output folder hold.
    fn plan(&self, constraints: Vec<Constraints>, skipped: &mut Skipped) -> Result<Plan> {
        let folders = Some(Path::new(CORPUS)).filter(|folder| !self.no_corpus && folder.is_dir());
        let mut corpus = load_cases(folders.into_iter().chain(self.known.iter().map(PathBuf::as_path)), skipped)?;
        let (mut seeds, mut unreduced) = (vec![], vec![]);
        if !self.no_corpus {
            seeds = seeds::load(&self.out, skipped)?;
            unreduced = [Record::all(&self.out, skipped)?, Store::waiting(&self.out, skipped)?].concat();
        }
        // A flaky bug has had all the reduction that it can get.
        corpus.extend(
            unreduced.extract_if(.., |record| record.is_minimal() || record.expected.flaky).map(|record| record.case),
        );
        unreduced.retain(|record| constraints.iter().any(|own| own.route == record.case.route));
        Ok(Plan {
            constraints,
            budget: self.cases.map_or(Budget::Time(self.time), |cases| Budget::Cases(cases.get())),
            seed: self.seed.unwrap_or_else(|| fastrand::u32(..).into()),
            jobs: self.jobs.count(),
            strict: self.strict,
            timeout: self.toolchain.timeout,
            corpus,
            seeds,
            unreduced,
            shard: self.shard.unwrap_or(0),
            without: self.without.clone(),
        })
    }
}

pub fn run(arguments: Arguments) -> Result<Output> {
    let mut deployment = arguments.compilation.deployment.clone();
    deployment.patience = Patience::of_campaign(arguments.cases.is_none().then_some(arguments.time));
    let (constraints, toolchains) =
        (arguments.constraints()?, arguments.toolchain.toolchains()?.deploying(&deployment)?);
    let tested = toolchains.tested(constraints.iter().map(|own| own.route))?;
    let (store, left_out) = (Store::open(&arguments.out)?, arguments.left_out(&constraints));
    let ((plan, history), skipped) = skipping(|skipped| {
        anyhow::Ok((arguments.plan(constraints, skipped)?, History::load(&arguments.out, skipped)?))
    })?;
    let routes = plan.constraints.iter().map(|own| own.route).join(", ");
    let (Plan { seed, jobs, .. }, stored) = (&plan, plan.corpus.len() + plan.seeds.len());
    say(&format!("Fuzzing {routes} with seed {seed}, {jobs} job(s) and {stored} stored case(s)"));
    tested.to_string().lines().for_each(say);
    left_out.iter().for_each(|what| say(&format!("Left out: {what}")));
    plan.constraints.iter().try_for_each(|own| toolchains.get(own.route.tvm()).map(drop))?;
    let report = campaign::run(&plan, &|| Harness::new(toolchains.clone()), &store, history, &Progress::new())?;
    let text = format!("{tested}{}", progress::summary(&report, &arguments.out));
    let output = Output::new(&report, text, report.has_news)?.with("causes", &by_cause(&report.findings))?;
    let output = output.with("skipped", &skipped)?.with("tested", &tested)?.with("left_out", &left_out)?;
    let Some(error) = &report.error else { return Ok(output.unjudged(&arguments.unjudged(&report))) };
    say(&format!("error: {error}"));
    let text = format!("{}\nIt ended early. The same --out resumes it.", output.text);
    let status = if report.has_news && matches!(**error, crate::Error::Lost(_)) { 1 } else { 2 };
    Output { text, status, ..output }.with("error", &error.to_string())
}
