use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;

use super::{Output, check, say};
use crate::finding::{self, Finding, Outcome, Store};
use crate::graph::Case;
use crate::judge::Harness;
use crate::report::{self, terminal};

#[derive(Args)]
pub struct Arguments {
    /// Write the finding to DIR/findings
    #[arg(long, value_name = "DIR", default_value = "quantfuzz-out")]
    out: PathBuf,
    #[command(flatten)]
    check: check::Arguments,
}

fn minimize(harness: &mut Harness, case: &Case, arguments: &Arguments) -> Result<Output> {
    let (store, strict) = (Store::open(&arguments.out)?, arguments.check.strict);
    let judgement = harness.check(case)?;
    let Some(bug) = judgement.reportable(strict).next() else {
        let outcome = Outcome::of(arguments.check.file.clone(), case, &judgement, strict);
        return Output::new(&outcome, format!("{}\nThere is no bug to minimize.", terminal::outcome(&outcome)), false);
    };
    say(&format!("Minimizing: {}", bug.title()));
    let mut reduce = |bug| {
        finding::minimize(harness, &bug, &|| false)?
            .context("the bug does not show every time, so it cannot be minimized")
    };
    let mut minimized = reduce(bug.clone())?;
    if let Some(cause) = minimized.cause {
        minimized = reduce(cause)?;
    }
    let finding = Finding {
        variations: minimized.variations,
        ..Finding::new(minimized.bug, true, 0.0, harness.versions(case.route)?)
    };
    let summary = report::save(&store, &finding)?;
    Output::new(&summary, terminal::finding(&finding, &summary), true)
}

pub fn run(arguments: Arguments) -> Result<Output> {
    let case = arguments.check.case()?;
    minimize(&mut arguments.check.toolchain.harness()?, &case, &arguments)
}
