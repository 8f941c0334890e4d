//! The command line. Each command is one thin file.

mod check;
mod completions;
mod fuzz;
mod minimize;
mod ops;
mod progress;
mod replay;
mod setup;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, Parser, Subcommand};
use serde::Serialize;

use crate::report::terminal;
use crate::{Harness, Toolchains, interrupt};

const EXAMPLES: &str = "\
Examples:
  quantfuzz fuzz --time 60s                    fuzz every route for a minute
  quantfuzz fuzz --route onnx-relax --tvm-path tvm/python
                                               fuzz your own checkout of TVM
  quantfuzz check case.json                    is this rounding or a bug, and where?
  quantfuzz replay corpus --junit replay.xml   gate a build on stored cases

Exit status: 0 nothing to report, 1 a new bug or a changed replay, 2 bad usage, input or environment.";

#[derive(Parser)]
#[command(name = "quantfuzz", version, about, after_help = EXAMPLES)]
struct Cli {
    /// Print one JSON object on stdout
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Generate graphs, compile them with TVM, and minimize each new bug
    Fuzz(fuzz::Arguments),
    /// Say whether TVM is right on one file, and if not, where
    Check(check::Arguments),
    /// Shrink a file that shows a bug, and write it as a finding
    Minimize(minimize::Arguments),
    /// Run stored cases, and fail if any gives another verdict than it recorded
    Replay(replay::Arguments),
    /// Install the toolchains, and print their versions
    Setup(setup::Arguments),
    /// Print which operators each route generates
    Ops,
    /// Print a completion script for a shell
    Completions(completions::Arguments),
}

/// Which TVM to test.
#[derive(Args)]
#[command(next_help_heading = "Toolchain")]
struct ToolchainArguments {
    /// Use this interpreter, with the TVM installed in it, and install nothing
    #[arg(long, value_name = "PATH")]
    python: Option<PathBuf>,
    /// Take the tvm package from this folder, such as a checkout's python folder
    #[arg(long, value_name = "DIR")]
    tvm_path: Option<PathBuf>,
    /// How long one case may take before it counts as a hang
    #[arg(long, value_name = "TIME", default_value = "120s", value_parser = duration)]
    timeout: Duration,
}

/// Reads `90s`, `5m`, `1h 30m`, or a bare number of seconds.
fn duration(text: &str) -> Result<Duration, String> {
    let duration = text
        .parse()
        .map(Duration::from_secs)
        .or_else(|_| humantime::parse_duration(text))
        .map_err(|error| error.to_string())?;
    let year = Duration::from_secs(365 * 24 * 3600);
    if duration.is_zero() || duration > year {
        Err("it must be more than zero and at most a year".into())
    } else {
        Ok(duration)
    }
}

impl ToolchainArguments {
    fn toolchains(&self) -> Result<Toolchains> {
        Ok(Toolchains::new(self.python.clone(), self.tvm_path.clone())?)
    }

    fn harness(&self) -> Result<Harness> {
        let mut harness = Harness::new(self.toolchains()?);
        harness.timeout = self.timeout;
        Ok(harness)
    }
}

/// What a command has to say, in both forms.
struct Output {
    json: serde_json::Value,
    text: String,
    /// There is a new bug or a changed replay.
    is_news: bool,
}

impl Output {
    fn new(json: &impl Serialize, text: String, is_news: bool) -> Result<Self> {
        Ok(Self { json: serde_json::to_value(json)?, text, is_news })
    }
}

/// Prints a line of progress. A closed stderr is no reason to stop.
fn say(text: &str) {
    let _ = writeln!(io::stderr(), "{}", terminal::plain(text));
}

fn run(command: Command) -> Result<Output> {
    ctrlc::set_handler(interrupt::request)?;
    match command {
        Command::Fuzz(arguments) => fuzz::run(arguments),
        Command::Check(arguments) => check::run(arguments),
        Command::Minimize(arguments) => minimize::run(arguments),
        Command::Replay(arguments) => replay::run(arguments),
        Command::Setup(arguments) => setup::run(arguments),
        Command::Ops => ops::run(),
        Command::Completions(arguments) => completions::run(arguments),
    }
}

/// Runs the `quantfuzz` command.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let (printed, status) = match run(cli.command) {
        Ok(output) => {
            (if cli.json { output.json.to_string() } else { terminal::plain(&output.text) }, u8::from(output.is_news))
        }
        Err(error) => {
            say(&format!("error: {error:#}"));
            (if cli.json { serde_json::json!({"error": format!("{error:#}")}).to_string() } else { String::new() }, 2)
        }
    };
    match if printed.is_empty() { Ok(()) } else { writeln!(io::stdout(), "{printed}") } {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            say(&format!("error: cannot print the result: {error}"));
            ExitCode::from(2)
        }
        _ => ExitCode::from(status),
    }
}
