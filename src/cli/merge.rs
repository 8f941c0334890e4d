use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::Args;

use super::{DEFAULT_OUT, Output, skipping};
use crate::campaign;
use crate::store::{Store, layout};

#[derive(Args)]
pub struct Arguments {
    /// The output folders of campaigns. They are only read
    #[arg(value_name = "DIR", required = true)]
    sources: Vec<PathBuf>,
    /// The folder to add them to
    #[arg(long, value_name = "DIR", default_value = DEFAULT_OUT)]
    out: PathBuf,
}

pub fn run(Arguments { sources, out }: Arguments) -> Result<Output> {
    let other = sources.iter().find(|source| !layout::is_output_folder(source));
    other.map_or(Ok(()), |path| bail!("{} is not an output folder: it has no findings folder", path.display()))?;
    let store = Store::open(&out)?;
    let (merged, skipped) = skipping(|skipped| campaign::merge(&sources, &store, skipped))?;
    let (added, findings, seeds, pruned) = (merged.added.len(), merged.findings, merged.seeds, merged.pruned_seeds);
    let counts = format!("{findings} finding(s), {added} of them new, and {seeds} seed(s); {pruned} were pruned");
    let text = format!("{} has {counts}", out.display());
    Output::new(&merged, text, added > 0)?.with("skipped", &skipped)
}
