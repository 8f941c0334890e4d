use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use clap::Args;
use itertools::Itertools;
use serde_json::json;

use super::{Output, ToolchainArguments};
use crate::runner::Worker;
use crate::store::shipped;
use crate::target::Tvm;
use crate::triage::fixes::{DIFF_FILE, Fix, Mending, Patch, Stale};

#[derive(Args)]
pub struct Arguments {
    /// The known bugs to fix, by the ids that `check` gives, or the names of fixes [default: all]
    #[arg(value_name = "ID")]
    ids: Vec<String>,
    /// Write the mended package to DIR/tvm, and the changes to DIR/fixes.diff
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    #[command(flatten)]
    toolchain: ToolchainArguments,
}

fn fixes_for(id: &str) -> Result<Vec<&'static Fix>> {
    let fixes = Fix::named(id).map_or_else(|| Fix::for_bug(id), |fix| vec![fix]);
    if fixes.is_empty() {
        ensure!(!shipped().iter().any(|record| record.id() == id), "the known bug {id} has no fix");
        bail!("{id} is neither the id of a known bug nor the name of a fix; `quantfuzz check` names the known bug");
    }
    Ok(fixes)
}

pub fn run(Arguments { ids, out, toolchain }: Arguments) -> Result<Output> {
    let wanted: Vec<_> = match ids.is_empty() {
        true => Fix::all().iter().filter(|fix| !fix.ends.is_empty()).collect(),
        false => ids.iter().map(|id| fixes_for(id)).flatten_ok().try_collect()?,
    };
    let toolchains = toolchain.toolchains()?;
    ensure!(
        toolchains.generation() != Some(Tvm::Relay),
        "the fixes are for Relax, and the TVM that you named is Relay"
    );
    let versions = Worker::start(toolchains.get(Tvm::Relax)?, vec!["tvm"])?.versions.clone();
    let patch = Patch::new(&versions.installation.package, wanted);
    let stale = patch.stale.iter().map(|Stale { name, reason }| format!("{name} no longer applies: {reason}"));
    let stale = stale.collect_vec();
    ensure!(stale.is_empty() || (ids.is_empty() && !patch.applied.is_empty()), "{}", stale.join("\n"));
    Mending { tvm: &versions.installation, tvm_path: toolchain.tvm_path.as_deref(), patch: &patch }.save(&out)?;

    let (fixes, diff) = (patch.applied.iter().filter(|fix| !fix.ends.is_empty()).collect_vec(), out.join(DIFF_FILE));
    let ending = [
        format!(
            "\n{} is TVM {} with {} fix(es). Use it with --tvm-path, or on PYTHONPATH.",
            out.display(),
            versions.tvm,
            fixes.len()
        ),
        format!("{} has the changes, for `git apply` in a checkout of TVM.", diff.display()),
    ];
    let text = fixes.iter().map(|fix| format!("{}: {}", fix.name, fix.summary)).chain(stale).chain(ending).join("\n");
    let fixes = fixes.iter().map(|fix| json!({"name": fix.name, "summary": fix.summary, "ends": fix.ends}));
    let json = json!({
        "dir": out.to_string_lossy(),
        "diff": diff.to_string_lossy(),
        "tvm": versions.tvm,
        "fixes": fixes.collect_vec(),
        "stale": patch.stale,
    });
    Output::new(&json, text, false)
}
