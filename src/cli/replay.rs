use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use anyhow::{Result, ensure};
use clap::Args;
use itertools::Itertools;

use super::{CORPUS, Jobs, Output, ToolchainArguments, say, skipping};
use crate::case::Case;
use crate::report::{junit, terminal};
use crate::route::Route;
use crate::runner::toolchain::emulator;
use crate::store::{Skipped, amend, case_files, load_case, shipped, write_atomically};
use crate::target::{Deployment, KernelEngine, Tvm};
use crate::triage::{Replayed, Status};

#[derive(Args)]
pub struct Arguments {
    /// Folders of cases or of findings, or single cases
    #[arg(value_name = "DIR", default_value = CORPUS)]
    paths: Vec<PathBuf>,
    /// Run only this route's cases; may be repeated [default: all, or those that your own TVM serves]
    #[arg(long = "route", value_name = "ROUTE", value_delimiter = ',')]
    routes: Vec<Route>,
    /// Write the results as JUnit XML too
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Record in each changed case what it gives now
    #[arg(long)]
    bless: bool,
    #[command(flatten)]
    jobs: Jobs,
    #[command(flatten)]
    deployment: Deployment,
    #[command(flatten)]
    toolchain: ToolchainArguments,
}

/// Fewer cases than this are not worth a worker's start.
const CASES_PER_JOB: usize = 4;

fn replay_all(arguments: &Arguments, cases: &[(Case, PathBuf)]) -> Result<Vec<Replayed>> {
    let (routes, next) = (cases.iter().map(|(case, _)| case.route).unique().collect_vec(), AtomicUsize::new(0));
    let job = || {
        let mut harness = arguments.toolchain.harness(&arguments.deployment)?;
        harness.prepare(&routes)?;
        let turns = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|at| *at < cases.len());
        let replay = |at: usize| {
            let result = crate::triage::replay(&mut harness, &cases[at].1, &cases[at].0)?;
            say(&terminal::replayed(&result));
            Ok((at, result))
        };
        turns.map(replay).collect::<Result<Vec<_>>>()
    };
    let results: Vec<_> = thread::scope(|scope| {
        let count = arguments.jobs.count().min(cases.len().div_ceil(CASES_PER_JOB));
        let jobs = (0..count).map(|_| scope.spawn(job)).collect_vec();
        jobs.into_iter().map(|job| job.join().expect("no job panics")).flatten_ok().try_collect()
    })?;
    Ok(results.into_iter().sorted_by_key(|(at, _)| *at).map(|(_, result)| result).collect())
}

fn load(paths: &[PathBuf], skipped: &mut Skipped) -> Result<Vec<(Case, PathBuf)>> {
    let mut cases = vec![];
    for folder in paths {
        let files = case_files(folder)?;
        ensure!(!files.is_empty(), "{} holds no case, so there is nothing to replay", folder.display());
        cases.extend(files.into_iter().filter_map(|path| Some((skipped.or_note(&path, load_case(&path))?, path))));
    }
    Ok(cases)
}

/// Takes out the shipped bugs whose emulator is not installed, unless they are all that was asked for, and counts them.
/// The user's own cases stay, so that no gate passes without them.
fn without_emulator(cases: &mut Vec<(Case, PathBuf)>, deployment: &Deployment) -> Vec<(KernelEngine, usize)> {
    let engine_of = |case: &Case| deployment.fixed().over(case.options.clone()).kernel_engine();
    if cases.iter().all(|(case, _)| engine_of(case).is_some()) {
        return vec![];
    }
    let lacking = [KernelEngine::Oclgrind, KernelEngine::Wgpu].into_iter().filter(|engine| {
        cases.iter().any(|(case, _)| engine_of(case) == Some(*engine)) && !emulator::is_installed(*engine)
    });
    let lacking = lacking.collect_vec();
    let take_out = |engine| {
        let shipped = shipped();
        let is_shipped = |case: &Case| shipped.iter().any(|record| record.case.graph == case.graph);
        (engine, cases.extract_if(.., |(case, _)| engine_of(case) == Some(engine) && is_shipped(case)).count())
    };
    lacking.into_iter().map(take_out).filter(|(_, count)| *count > 0).collect()
}

pub fn run(arguments: Arguments) -> Result<Output> {
    let (mut cases, skipped) = skipping(|skipped| load(&arguments.paths, skipped))?;
    let unread = skipped.0.iter().join("\n");
    ensure!(!cases.is_empty(), "no case can be read:\n{unread}");
    let toolchains = arguments.toolchain.toolchains()?.deploying(&arguments.deployment)?;
    let is_chosen = |route: Route| match (&arguments.routes[..], toolchains.generation()) {
        ([], _) if arguments.deployment.emulates() => route.tvm() == Tvm::Relax,
        ([], own) => own.is_none_or(|own| own == route.tvm()) && toolchains.lack(route).is_none(),
        (named, _) => named.contains(&route),
    };
    if arguments.routes.is_empty() && !cases.iter().any(|(case, _)| is_chosen(case.route)) {
        toolchains.tested(cases.iter().map(|(case, _)| case.route))?;
    }
    let others = cases.extract_if(.., |(case, _)| !is_chosen(case.route)).map(|(case, _)| case.route).counts();
    others.keys().sorted().filter_map(|route| toolchains.lack(*route)).for_each(|lack| say(&lack));
    let mut left_out = others.iter().sorted().map(|(route, count)| format!("{count} case(s) of {route}")).collect_vec();
    ensure!(!cases.is_empty(), "no case is of the routes that --route names; there are {}", left_out.join(", "));
    let mut notes = left_out.iter().map(|what| format!("Left out: {what}; --route runs them.\n")).collect_vec();
    for (engine, count) in without_emulator(&mut cases, &arguments.deployment) {
        left_out.push(format!("{count} known bug(s) that run as {engine}"));
        notes.push(format!("Left out: {count} known bug(s) that run as {engine}, which is not installed.\n"));
    }
    let is_changed = |case: &Case| arguments.deployment.fixed().over(case.options.clone()) != case.options;
    ensure!(
        !arguments.bless || !cases.iter().any(|(case, _)| is_changed(case)),
        "--bless records what a case gives as it stands, and these flags compile or run it in another way"
    );
    let tested = toolchains.tested(cases.iter().map(|(case, _)| case.route))?;
    let results = replay_all(&arguments, &cases)?;
    for ((case, path), result) in cases.iter().zip(&results).filter(|_| arguments.bless) {
        let is_stale =
            result.status != Status::Skipped && (result.status != Status::Expected || case.expected.is_none());
        if let Some(observed) = result.observed.clone().filter(|_| is_stale) {
            amend(path, |record| *record = observed)?;
        }
    }
    if let Some(path) = &arguments.junit {
        write_atomically(path, junit::report(&results, &skipped))?;
    }
    let changed =
        results.iter().filter(|result| matches!(result.status, Status::Regressed | Status::Fixed)).collect_vec();
    let count = |status| results.iter().filter(|result| result.status == status).count();
    let counts = [Status::Expected, Status::Regressed, Status::Fixed]
        .map(|status| format!("{} {status}", count(status)))
        .join(", ");
    let versions = results.iter().filter_map(|result| result.outcome.tvm.as_ref()).unique().join(" and ");
    let is_blessed = arguments.bless && changed.iter().any(|result| result.observed.is_some());
    let blessed = if is_blessed { "; the changes are recorded" } else { "" };
    let names = changed.iter().map(|result| format!("{}: {}\n", result.status, result.outcome.path.display())).join("");
    let others = notes.concat();
    let text = format!("{names}{others}{tested}{counts}, on TVM {versions}{blessed}");
    let json = serde_json::json!({"results": results, "skipped": skipped, "tested": tested, "left_out": left_out});
    let unrecorded = changed.iter().filter(|result| arguments.bless && result.observed.is_none());
    let mut unjudged =
        unrecorded.map(|result| format!("{} keeps its record", result.outcome.path.display())).collect_vec();
    unjudged.extend(
        results.iter().all(|result| !result.outcome.verdict.is_judged()).then(|| "TVM ran none of the cases".into()),
    );
    let output = Output::new(&json, text, !changed.is_empty() && !arguments.bless)?.unjudged(&unjudged);
    let lacks = [(skipped.0.len(), "file(s) could not be read"), (count(Status::Skipped), "case(s) cannot run here")];
    let error = lacks.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}")).join("; ");
    if error.is_empty() {
        return Ok(output);
    }
    // A gate must not pass with a case that did not run.
    Output { text: format!("{}; {error}", output.text), status: 2, ..output }.with("error", &error)
}
