use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use anyhow::{Result, ensure};
use clap::Args;
use itertools::Itertools;

use super::{CORPUS, Jobs, Output, ToolchainArguments, say};
use crate::case::Case;
use crate::finding::{self, Replayed, Status, case_files, load_case, write_atomically};
use crate::report::{junit, terminal};

#[derive(Args)]
pub struct Arguments {
    /// Folders of cases or of findings, or single cases
    #[arg(value_name = "DIR", default_value = CORPUS)]
    paths: Vec<PathBuf>,
    /// Write the results as JUnit XML too
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Record in each changed case what it gives now
    #[arg(long)]
    bless: bool,
    #[command(flatten)]
    jobs: Jobs,
    #[command(flatten)]
    toolchain: ToolchainArguments,
}

/// Fewer cases than this are not worth a worker's start.
const CASES_PER_JOB: usize = 4;

fn replay_all(arguments: &Arguments, cases: &[(Case, PathBuf)]) -> Result<Vec<Replayed>> {
    let (routes, next) = (cases.iter().map(|(case, _)| case.route).unique().collect_vec(), AtomicUsize::new(0));
    let job = || {
        let mut harness = arguments.toolchain.harness()?;
        harness.prepare(&routes)?;
        let turns = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|at| *at < cases.len());
        let replay = |at: usize| {
            let result = finding::replay(&mut harness, &cases[at].1, &cases[at].0)?;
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

pub fn run(arguments: Arguments) -> Result<Output> {
    let mut cases = vec![];
    for folder in &arguments.paths {
        let files = case_files(folder)?;
        ensure!(!files.is_empty(), "{} holds no case, so there is nothing to replay", folder.display());
        for path in files {
            cases.push((load_case(&path)?, path));
        }
    }
    let results = replay_all(&arguments, &cases)?;
    for ((case, path), result) in cases.into_iter().zip(&results).filter(|_| arguments.bless) {
        if result.status != Status::Expected || case.expected.is_none() {
            write_atomically(&path, &Case { expected: Some(result.observed.clone()), ..case }.to_json())?;
        }
    }
    if let Some(path) = &arguments.junit {
        write_atomically(path, &junit::report(&results))?;
    }
    let changed = results.iter().filter(|result| result.status != Status::Expected).collect_vec();
    let count = |status| results.iter().filter(|result| result.status == status).count();
    let counts = [Status::Expected, Status::Regressed, Status::Fixed]
        .map(|status| format!("{} {status}", count(status)))
        .join(", ");
    let versions = results.iter().map(|result| &result.tvm).unique().join(" and ");
    let blessed = if arguments.bless && !changed.is_empty() { "; the changes are recorded" } else { "" };
    let names = changed.iter().map(|result| format!("{}: {}\n", result.status, result.outcome.path.display())).join("");
    let text = format!("{names}{counts}, on TVM {versions}{blessed}");
    Output::new(&serde_json::json!({"results": results}), text, !changed.is_empty() && !arguments.bless)
}
