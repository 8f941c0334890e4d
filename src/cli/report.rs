use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::{DEFAULT_OUT, Output, skipping};
use crate::report::html;
use crate::store::write_atomically;

#[derive(Args)]
pub struct Arguments {
    /// An output folder or a corpus
    #[arg(value_name = "DIR", default_value = DEFAULT_OUT)]
    folder: PathBuf,
    /// [default: DIR/report.html]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

pub fn run(Arguments { folder, out }: Arguments) -> Result<Output> {
    let path = out.unwrap_or_else(|| folder.join("report.html"));
    let (page, skipped) = skipping(|skipped| html::page(&folder, skipped))?;
    write_atomically(&path, &page)?;
    let json = serde_json::json!({"path": path.to_string_lossy(), "skipped": skipped});
    Output::new(&json, format!("Wrote {}", path.display()), false)
}
