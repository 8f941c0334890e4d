use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use itertools::Itertools;

use super::compilation::Compilation;
use super::gate::{self, Gate};
use super::progress::{self, Progress};
use super::thresholds::FailOn;
use super::{CORPUS, DEFAULT_OUT, Jobs, Output, ToolchainArguments, duration, say, skipping};
use crate::campaign::{self, Budget, Change, Part, Plan, Report, Retest};
use crate::case::{Case, Verdict};
use crate::generate::Constraints;
use crate::ir::{KINDS, ops};
use crate::oracle::Harness;
use crate::route::Route;
use crate::runner::Toolchains;
use crate::runner::toolchain::emulator;
use crate::store::{History, Record, Skipped, Store, Tally, by_cause, load_cases, seeds, shipped};
use crate::target::{KernelEngine, Patience, Tvm};
use crate::triage::KnownAs;

#[derive(Args)]
pub struct Arguments {
    /// Fuzz this route; may be repeated [default: all]
    #[arg(long = "route", value_name = "ROUTE", value_delimiter = ',')]
    routes: Vec<Route>,
    /// How long to generate graphs, such as 90s or 2h. With --base, how long all of it may take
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
    /// Use only these operators, besides quantize and dequantize, by our names or a framework's
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = operator)]
    ops: Option<Vec<Operators>>,
    /// Start from nothing: ignore the known bugs, ./corpus and what --out already holds
    #[arg(long)]
    no_corpus: bool,
    /// Do not report the bugs that this folder's cases record; may be repeated
    #[arg(long, value_name = "DIR", conflicts_with = "no_corpus")]
    known: Vec<PathBuf>,
    /// Be campaign I of N, which with one seed draw different graphs. Shards whose --out have one parent learn from
    /// each other, and `merge` joins their folders
    #[arg(long, value_name = "I/N", value_parser = shard)]
    shard: Option<u16>,
    /// Turn parts of the search off, to measure their worth
    #[arg(long, value_name = "PART", value_delimiter = ',', hide = true)]
    without: Vec<Part>,
    /// Report legal differences from the framework too
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    gate: Gate,
    #[command(flatten)]
    fail_on: FailOn,
    #[command(flatten)]
    compilation: Compilation,
    #[command(flatten)]
    toolchain: ToolchainArguments,
}

/// The operators that one name stands for.
#[derive(Clone)]
struct Operators(Vec<&'static str>);

fn operator(name: &str) -> Result<Operators, String> {
    let names = Some(ops::named(name.trim()).iter().map(|kind| kind.name).collect_vec()).filter(|all| !all.is_empty());
    names.map(Operators).ok_or_else(|| format!("the operators are {}", KINDS.iter().map(|kind| kind.name).join(", ")))
}

fn shard(text: &str) -> Result<u16, String> {
    let numbers = text.split_once('/').and_then(|(index, count)| Some((index.parse().ok()?, count.parse().ok()?)));
    let index = numbers.filter(|(index, count)| (1..=*count).contains(index)).map(|(index, _)| index);
    index.ok_or_else(|| "a shard is I/N with I from 1 to N, such as 2/8".into())
}

impl Arguments {
    fn ops(&self) -> Option<Vec<&'static str>> {
        Some(self.ops.as_ref()?.iter().flat_map(|Operators(names)| names.clone()).unique().collect())
    }

    /// The routes that were named, or else all; but for a gate, only those of its `base`.
    fn routes(&self, base: Option<Tvm>) -> Result<Vec<Route>> {
        let is_served = |route: &Route| base.is_none_or(|tvm| tvm == route.tvm());
        let others = self.routes.iter().filter(|route| !is_served(route)).join(", ");
        ensure!(others.is_empty(), "the base does not serve {others}");
        // A schedule is the same after any importer, and this one is the fastest and has packed weights.
        let is_for_gpus = self.routes.is_empty() && self.compilation.deployment.emulates();
        let named = if is_for_gpus { &[Route::OnnxRelax] } else { &self.routes[..] };
        Ok(Route::chosen(named).into_iter().filter(is_served).collect())
    }

    /// The route on which emulated GPUs are due a share. A count of cases must repeat whatever is installed, a gate
    /// needs them only for some changes, and a route that the user names keeps all its time.
    fn gpu_route(&self, constraints: &[Constraints], change: Option<&Change>) -> Option<Route> {
        let is_free = |own: &&Constraints| own.route.tvm() == Tvm::Relax && own.fixed.on_emulated_gpus().is_some();
        let is_due = self.cases.is_none() && change.map_or(self.routes.is_empty(), Change::needs_gpus);
        constraints.iter().find(is_free).filter(|_| is_due).map(|own| own.route)
    }

    fn constraints(&self, routes: &[Route]) -> Result<Vec<Constraints>> {
        let constraints = |route| Constraints { route, ops: self.ops(), fixed: self.compilation.fixed() };
        let mut chosen = self.compilation.routes(&self.routes, routes.to_vec())?;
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
    fn left_out(&self, routes: &[Route], constraints: &[Constraints]) -> Vec<String> {
        let unused = routes.iter().filter(|route| constraints.iter().all(|own| own.route != **route));
        let lacks = constraints.iter().filter_map(|Constraints { route, .. }| {
            let is_spelled = |op| Constraints { ops: Some(vec![op]), ..Constraints::new(*route) }.has_operators();
            let is_lacking = |op: &&&'static str| !is_spelled(op) && !["quantize", "dequantize"].contains(op);
            let ops = self.ops().iter().flatten().filter(is_lacking).join(", ");
            (!ops.is_empty()).then(|| format!("{route} has no {ops}"))
        });
        unused.map(|route| format!("{route} does not go with the flags")).chain(lacks).collect()
    }

    /// Why TVM was not judged, for each route on which it was not and `--fail-on` does not excuse that.
    fn unjudged(&self, report: &Report) -> BTreeMap<Route, String> {
        let verdicts = [Verdict::Unsupported, Verdict::ReferenceFault, Verdict::Undecided];
        let is_excused = |tally: &Tally| {
            let mut given = verdicts.iter().filter(|verdict| tally.verdicts[verdict] > 0).peekable();
            let is_waived = |verdict: &Verdict| !self.fail_on.names(*verdict);
            if given.peek().is_some() { given.all(is_waived) } else { verdicts.iter().all(is_waived) }
        };
        let unjudged = report.run.routes.iter().filter(|(_, tally)| !tally.is_judged() && !is_excused(tally));
        let unjudged = unjudged.map(|(route, _)| (*route, format!("no quantized graph ran and was judged on {route}")));
        let changed = report.changed.iter().filter(|_| self.fail_on.names(Verdict::Undecided));
        let undecided = changed.flat_map(|changed| &changed.undecided).map(|(route, why)| {
            (
                *route,
                format!("a graph that the base gets right cannot be judged on {route}, and is in unjudged/: {why}"),
            )
        });
        unjudged.chain(undecided).collect()
    }

    /// The bugs that ship with quantfuzz, and the cases of `./corpus` and of `--known`.
    fn corpus(&self, skipped: &mut Skipped) -> Result<Vec<Case>> {
        let folders = Some(Path::new(CORPUS)).filter(|folder| folder.is_dir());
        let stored = load_cases(folders.into_iter().chain(self.known.iter().map(PathBuf::as_path)), skipped)?;
        let is_stored = |bug: &Case| {
            stored.iter().any(|own| (own.route, &own.graph, &own.options) == (bug.route, &bug.graph, &bug.options))
        };
        let others = shipped().into_iter().map(|record| record.case).filter(|bug| !is_stored(bug)).collect_vec();
        Ok([stored, others].concat())
    }

    /// The plan, with what the corpus and the output folder hold.
    fn plan(&self, constraints: Vec<Constraints>, change: Option<Change>, skipped: &mut Skipped) -> Result<Plan> {
        let (mut corpus, mut seeds, mut findings, mut unreduced) = (vec![], vec![], vec![], vec![]);
        if !self.no_corpus {
            (corpus, seeds) = (self.corpus(skipped)?, seeds::load(&self.out, skipped)?);
            (findings, unreduced) = (Record::all(&self.out, skipped)?, Store::waiting(&self.out, skipped)?);
        }
        let is_fuzzed = |case: &Case| constraints.iter().any(|own| own.route == case.route);
        // A fixed bug explains nothing until it is reopened, so it goes first.
        let by_need = findings.iter().sorted_by_key(|own| (!own.expected.is_fixed(), &own.expected.life.last_seen));
        let own = by_need.map(|record| Retest { case: record.case.clone(), file: Some(record.path.clone()) });
        let is_verified =
            |case: &&Case| KnownAs::of(case).is_some() && change.as_ref().is_some_and(|change| !change.is_empty());
        let others = corpus.iter().filter(is_verified).map(|case| Retest { case: case.clone(), file: None });
        let retests = own.chain(others).filter(|retest| is_fuzzed(&retest.case)).collect();
        unreduced.splice(..0, findings);
        // A flaky bug has had all the reduction that it can get.
        let minimized = unreduced.extract_if(.., |record| record.is_minimal() || record.expected.flaky);
        corpus.splice(..0, minimized.map(|record| record.case));
        // A gate would drop what its base has too.
        unreduced.retain(|record| is_fuzzed(&record.case) && change.is_none());
        Ok(Plan {
            gpu_route: self.gpu_route(&constraints, change.as_ref()),
            constraints,
            budget: self.cases.map_or(Budget::Time(self.time), |cases| Budget::Cases(cases.get())),
            seed: self.seed.unwrap_or_else(|| fastrand::u32(..).into()),
            jobs: self.jobs.count(),
            strict: self.strict,
            timeout: self.toolchain.timeout,
            corpus,
            seeds,
            unreduced,
            retests,
            change,
            shard: self.shard.unwrap_or(0),
            without: self.without.clone(),
        })
    }
}

pub fn run(arguments: Arguments) -> Result<Output> {
    let mut deployment = arguments.compilation.deployment.clone();
    deployment.patience = Patience::of_campaign(arguments.cases.is_none().then_some(arguments.time));
    let mut toolchains = arguments.toolchain.toolchains()?.deploying(&deployment)?;
    let base = arguments.gate.base.as_ref().map(|name| toolchains.base(name)).transpose()?;
    let generation = base.as_ref().and_then(Toolchains::generation);
    let asked = arguments.routes(generation)?;
    arguments.routes.iter().try_for_each(|route| toolchains.require(*route))?;
    let (routes, lacks) = toolchains.runnable(asked.clone())?;
    let mut constraints = arguments.constraints(&routes)?;
    toolchains.tested(constraints.iter().map(|own| own.route))?;
    let (store, mut left_out) =
        (Store::open(&arguments.out)?, [lacks, arguments.left_out(&routes, &constraints)].concat());
    let change =
        base.as_ref().zip(generation).map(|(base, tvm)| Change::between(base, &toolchains, tvm)).transpose()?;
    if let Some(change) = &change {
        say(&gate::opening(change));
        toolchains = toolchains.watching(&change.lines);
        // A change that only routes without their frameworks can reach must not pass.
        let needed = asked.into_iter().filter(|route| change.needs(*route)).collect_vec();
        if !needed.is_empty() {
            toolchains.runnable(needed)?;
        }
        if arguments.routes.is_empty() && constraints.iter().any(|own| change.needs(own.route)) {
            constraints.retain(|own| change.needs(own.route));
        }
    }
    let base = base.filter(|_| change.as_ref().is_some_and(|change| !change.is_empty()));
    let tested = toolchains.tested(constraints.iter().map(|own| own.route))?;
    let ((mut plan, history), skipped) = skipping(|skipped| {
        anyhow::Ok((arguments.plan(constraints, change, skipped)?, History::load(&arguments.out, skipped)?))
    })?;
    if plan.gpu_route.take_if(|_| !emulator::is_installed(KernelEngine::Oclgrind)).is_some() {
        left_out.push("GPU kernels, which need Oclgrind: `apt-get install oclgrind`".into());
    }
    let gpus = plan.gpu_route.map(|_| "emulated GPUs".into());
    let routes = plan.constraints.iter().map(|own| own.route.to_string()).chain(gpus).join(", ");
    let (Plan { seed, jobs, .. }, stored) = (&plan, plan.corpus.len() + plan.seeds.len());
    say(&format!("Fuzzing {routes} with seed {seed}, {jobs} job(s) and {stored} stored case(s)"));
    tested.to_string().lines().for_each(say);
    left_out.iter().for_each(|what| say(&format!("Left out: {what}")));
    plan.constraints.iter().try_for_each(|own| toolchains.get(own.route.tvm()).map(drop))?;
    let harness = || Harness::new(toolchains.clone()).with_base(base.clone().map(Harness::new));
    let report = campaign::run(&plan, &harness, &store, history, &Progress::new())?;
    let unjudged = arguments.unjudged(&report);
    arguments.gate.write(&report, &unjudged, &arguments.out)?;
    let text = format!("{tested}{}", progress::summary(&report, &arguments.out));
    let output = Output::new(&report, text, report.has_news)?.with("causes", &by_cause(&report.findings))?;
    let output = output.with("skipped", &skipped)?.with("tested", &tested)?.with("left_out", &left_out)?;
    let Some(error) = &report.error else { return Ok(output.unjudged(&unjudged.into_values().collect_vec())) };
    say(&format!("error: {error}"));
    let text = format!("{}\nIt ended early. The same --out resumes it.", output.text);
    let status = if report.has_news && matches!(**error, crate::Error::Lost(_)) { 1 } else { 2 };
    Output { text, status, ..output }.with("error", &error.to_string())
}
