use anyhow::Result;
use clap::{Args, CommandFactory};

use super::{Cli, Output};

#[derive(Args)]
pub struct Arguments {
    shell: clap_complete::Shell,
}

pub fn run(arguments: Arguments) -> Result<Output> {
    let mut script = vec![];
    clap_complete::generate(arguments.shell, &mut Cli::command(), "quantfuzz", &mut script);
    let script = String::from_utf8(script)?;
    Output::new(&serde_json::json!({"script": script}), script, false)
}
