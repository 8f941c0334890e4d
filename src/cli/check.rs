use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use itertools::Itertools;
use serde::Serialize;

use super::{Output, ToolchainArguments};
use crate::finding::{Outcome, load_case};
use crate::graph::{Case, Cpu, Fq2i, Route};
use crate::judge::Bug;
use crate::ops::attributes;
use crate::report::terminal;
use crate::route;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Pass {
    /// Relay's FakeQuantizationToInteger
    Fq2i,
    /// Relay's qnn CanonicalizeOps
    Canonicalize,
}

#[derive(Args)]
pub struct Arguments {
    /// A case, or the folder of a finding
    pub file: PathBuf,
    /// The way into TVM [default: the case's own]
    #[arg(long)]
    pub route: Option<Route>,
    /// Run this optional pass too
    #[arg(long = "pass", value_name = "PASS")]
    pub passes: Vec<Pass>,
    /// Compile for llvm, host or "llvm -mcpu=NAME"
    #[arg(long)]
    pub target: Option<Cpu>,
    /// Count a legal difference from the framework as a bug
    #[arg(long)]
    pub strict: bool,
    #[command(flatten)]
    pub toolchain: ToolchainArguments,
}

impl Arguments {
    /// The case in the file, with the route and options that the flags ask for.
    pub fn case(&self) -> Result<Case> {
        let stored = load_case(&if self.file.is_dir() { self.file.join("case.json") } else { self.file.clone() })?;
        let mut case = stored.clone();
        if let Some(route) = self.route {
            let mut options = case.options.chosen();
            options.retain(|key, _| route.options().contains(&key.as_str()));
            (case.route, case.options) =
                (route, attributes::parse(options).context("its options do not suit the route")?);
        }
        if self.passes.contains(&Pass::Fq2i) && case.options.fq2i == Fq2i::Off {
            case.options.fq2i = Fq2i::On;
        }
        case.options.canonicalize |= self.passes.contains(&Pass::Canonicalize);
        case.options.cpu = self.target.clone().unwrap_or(case.options.cpu);
        case.expected.take_if(|_| (case.route, &case.options) != (stored.route, &stored.options));
        route::check(&case)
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

pub fn run(arguments: Arguments) -> Result<Output> {
    let case = arguments.case()?;
    let mut harness = arguments.toolchain.harness()?;
    // A finding's id belongs to its case as it stands.
    let is_finding = case.expected.as_ref().is_some_and(|expected| expected.id.is_some());
    let judgement = if is_finding {
        harness.examine(&case, crate::judge::Depth::AsItIs, |_| false)?
    } else {
        harness.check(&case)?
    };
    let outcome = Outcome::of(arguments.file, &case, &judgement, arguments.strict);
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
    Output::new(&Checked { outcome, bugs, differing: judgement.differing }, lines.join("\n"), is_news)
}
