use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use itertools::Itertools;

use super::{Output, ToolchainArguments, show};
use crate::report::{Export, export};

#[derive(Args)]
#[group(skip)]
pub struct Arguments {
    #[command(flatten)]
    finding: show::Arguments,
    /// [default: the model that TVM imports]
    #[arg(long)]
    format: Option<Export>,
    /// The folder to write to
    #[arg(long, value_name = "DIR", default_value = "quantfuzz-export")]
    out: PathBuf,
    #[command(flatten)]
    toolchain: ToolchainArguments,
}

pub fn run(arguments: Arguments) -> Result<Output> {
    let (case, _) = arguments.finding.case()?;
    let forms = Export::of(&case);
    let form = arguments.format.unwrap_or(forms[0]);
    let names = forms.iter().filter_map(Export::to_possible_value).map(|value| value.get_name().to_string()).join(", ");
    ensure!(forms.contains(&form), "this {} case can be exported as {names}", case.route);
    arguments.toolchain.toolchains()?.tested([case.route])?;
    let files = export(&mut arguments.toolchain.harness(&Default::default())?, &case, form, &arguments.out)?;
    let files = files.iter().map(|file| file.to_string_lossy()).collect_vec();
    Output::new(&serde_json::json!({"files": files}), format!("Wrote {}", files.join(", ")), false)
}
