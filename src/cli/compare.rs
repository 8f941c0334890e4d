use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use itertools::Itertools;

use super::{Output, say, show};
use crate::report::terminal;
use crate::runner::Release;
use crate::target::{Deployment, Tvm};
use crate::triage::{Replayed, Status};
use crate::{Harness, Toolchains};

/// Apache's releases on PyPI that are older than the pinned one.
const EARLIER_RELEASES: [&str; 2] = ["0.25", "0.26"];

#[derive(Args)]
#[group(skip)]
pub struct Arguments {
    #[command(flatten)]
    finding: show::Arguments,
    /// Run it on this release of apache-tvm, from PyPI [default for Relax: 0.25 and 0.26]
    #[arg(long = "tvm", value_name = "VERSION", value_delimiter = ',')]
    releases: Vec<Release>,
    /// Run it on this interpreter's TVM; may be repeated
    #[arg(long = "python", value_name = "PATH")]
    pythons: Vec<PathBuf>,
    /// Run it on the tvm package in this folder; may be repeated
    #[arg(long = "tvm-path", value_name = "DIR")]
    tvm_paths: Vec<PathBuf>,
    /// Compare with the pinned TVM, even where pip has installed quantfuzz beside another
    #[arg(long)]
    pinned: bool,
    #[command(flatten)]
    deployment: Deployment,
}

impl Arguments {
    /// The releases, the environment's TVM or the pinned one, and then the user's own, each with where it is from.
    fn toolchains(&self, tvm: Tvm) -> Result<Vec<(String, Toolchains)>> {
        let has_own = !self.pythons.is_empty() || !self.tvm_paths.is_empty();
        ensure!(
            tvm == Tvm::Relax || self.releases.is_empty(),
            "PyPI's releases have no Relay; use --python or --tvm-path"
        );
        ensure!(tvm == Tvm::Relax || has_own, "there is one pinned Relay; name another with --python or --tvm-path");
        let earlier =
            EARLIER_RELEASES.iter().filter(|_| self.releases.is_empty() && !has_own).flat_map(|text| text.parse());
        let releases = self.releases.iter().cloned().chain(earlier);
        let usual = if self.pinned { Toolchains::default() } else { Toolchains::of_environment(None)? };
        let mut all: Vec<_> =
            releases.map(|release| Ok::<_, crate::Error>(("PyPI".into(), usual.release(&release)?))).try_collect()?;
        all.push((if usual.is_environment() { "installed" } else { "pinned" }.into(), usual));
        let at = |path| if self.pinned { Toolchains::new(None, path) } else { Toolchains::of_environment(path) };
        let pythons = self.pythons.iter().map(|path| (path, Toolchains::new(Some(path.clone()), None)));
        for (path, own) in pythons.chain(self.tvm_paths.iter().map(|path| (path, at(Some(path.clone()))))) {
            let own = own?;
            ensure!(own.generation() == Some(tvm), "the case needs {tvm}, and {} has the other TVM", path.display());
            all.push((path.display().to_string(), own));
        }
        Ok(all)
    }
}

/// Where the bug comes and goes, from one TVM to the next of those that have it or are right. Unless the case
/// `is_finding`, the bug is any that it shows.
fn changes(results: &[Replayed], is_finding: bool) -> String {
    let has_it = |result: &Replayed| {
        if is_finding { result.status == Status::Expected } else { result.outcome.verdict.is_bug() }
    };
    let tvm = |result: &Replayed| result.outcome.tvm.clone().unwrap_or_default();
    let (judged, others): (Vec<_>, Vec<_>) =
        results.iter().partition(|result| has_it(result) || result.outcome.verdict.is_correct());
    let change = |(before, after): (&&Replayed, &&Replayed)| match (has_it(before), has_it(after)) {
        (false, true) => Some(format!("It appears in {}.", tvm(after))),
        (true, false) => Some(format!("It is fixed in {}.", tvm(after))),
        _ => None,
    };
    let changes = match (judged.iter().tuple_windows().filter_map(change).join(" "), judged.first()) {
        (changes, _) if !changes.is_empty() => changes,
        (_, Some(first)) if has_it(first) => "It is in each TVM that could be judged.".into(),
        (_, Some(_)) => "It is in none that could be judged.".into(),
        (_, None) => "None of these could be judged.".into(),
    };
    let failing = others.iter().filter(|result| result.outcome.verdict.is_bug());
    [changes].into_iter().chain(failing.map(|result| format!("{} fails in another way.", tvm(result)))).join(" ")
}

pub fn run(arguments: Arguments) -> Result<Output> {
    let (case, path) = arguments.finding.case()?;
    let (mut results, mut rows) = (vec![], vec![]);
    for (source, toolchains) in arguments.toolchains(case.route.tvm())? {
        let result =
            crate::triage::replay(&mut Harness::new(toolchains.deploying(&arguments.deployment)?), &path, &case)?;
        let (tvm, verdict) = (result.outcome.tvm.clone().unwrap_or_default(), result.outcome.verdict.to_string());
        say(&format!("TVM {tvm}: {verdict}"));
        rows.push(vec![tvm, source, verdict, format!("{:.80}", result.outcome.detail)]);
        results.push(result);
    }
    let is_finding = case.expected.is_some_and(|expected| expected.id.is_some());
    let unjudged =
        results.iter().all(|result| !result.outcome.verdict.is_judged()).then(|| "no TVM ran the case".into());
    let (table, changes) = (terminal::table(["TVM", "from", "verdict", "detail"], rows), changes(&results, is_finding));
    let output = Output::new(
        &serde_json::json!({"results": results, "changes": changes}),
        format!("{table}\n{changes}"),
        false,
    )?;
    Ok(output.unjudged(unjudged.as_slice()))
}
