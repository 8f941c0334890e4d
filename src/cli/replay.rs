use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use itertools::Itertools;

use super::{Output, ToolchainArguments, say};
use crate::finding::{self, Status, case_files, load_case, write_atomically};
use crate::graph::Case;
use crate::report::{junit, terminal};

#[derive(Args)]
pub struct Arguments {
    /// Folders of cases or of findings, or single cases
    #[arg(value_name = "DIR", default_value = "corpus")]
    paths: Vec<PathBuf>,
    /// Write the results as JUnit XML too
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Record in each changed case what it gives now
    #[arg(long)]
    bless: bool,
    #[command(flatten)]
    toolchain: ToolchainArguments,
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
    let mut harness = arguments.toolchain.harness()?;
    harness.prepare(&cases.iter().map(|(case, _)| case.route).unique().collect_vec())?;
    let mut results = vec![];
    for (case, path) in cases {
        let result = finding::replay(&mut harness, &path, &case)?;
        say(&terminal::replayed(&result));
        if arguments.bless && (result.status != Status::Expected || case.expected.is_none()) {
            write_atomically(&path, &Case { expected: Some(result.observed.clone()), ..case }.to_json())?;
        }
        results.push(result);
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
