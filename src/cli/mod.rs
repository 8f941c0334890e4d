//! The command line. Each command is one thin file.

mod bench;
mod check;
mod compare;
mod compilation;
mod completions;
mod export;
mod flags;
mod fuzz;
mod gate;
mod known;
mod list;
mod mark;
mod merge;
mod minimize;
mod ops;
mod patch;
mod progress;
mod replay;
mod report;
mod serve;
mod setup;
mod show;
mod thresholds;
mod tried_fix;

use std::io::{self, Write};
use std::num::NonZeroU16;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, Parser, Subcommand};
use serde::Serialize;

use crate::report::terminal;
use crate::store::Skipped;
use crate::target::Deployment;
use crate::{Harness, Toolchains, interrupt};

const DEFAULT_OUT: &str = "quantfuzz-out";
const CORPUS: &str = "corpus";
/// The exit status where TVM was not judged.
const UNJUDGED: u8 = 3;

const EXAMPLES: &str = "\
Examples:
  quantfuzz fuzz --time 60s                    fuzz every route for a minute
  quantfuzz fuzz --route onnx-relax --tvm-path tvm/python
                                               fuzz your own checkout of TVM
  quantfuzz check model.onnx --inputs x.npz    is this rounding or a bug, and where?
  quantfuzz report quantfuzz-out               see the findings in a browser
  quantfuzz fuzz --tvm-path head/python --base base/python
                                               report only what a change brought

Exit status: 0 TVM was judged and nothing new is wrong, 1 a new bug or a changed replay,
2 bad usage, input or environment, 3 TVM was not judged.";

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
    Check(Box<check::Command>),
    /// Shrink a file that shows a bug, and write it as a finding
    Minimize(minimize::Arguments),
    /// Run stored cases, and fail if any gives another verdict than it recorded
    Replay(replay::Arguments),
    /// List the findings in a folder
    List(list::Arguments),
    /// Print one finding
    Show(show::Arguments),
    /// Record that a finding is filed, will not be fixed, or is a duplicate
    Mark(mark::Arguments),
    /// Write a folder's findings, models and campaigns as one HTML page
    Report(report::Arguments),
    /// Write a finding as a model file with its inputs, or as a test
    Export(export::Arguments),
    /// Run a finding on several TVMs, to see where it appears or is fixed
    Compare(compare::Arguments),
    /// Write a copy of TVM in which known bugs are fixed, and the diff
    Patch(patch::Arguments),
    /// Join the output folders of several campaigns
    Merge(merge::Arguments),
    /// Install the toolchains, and print their versions
    Setup(setup::Arguments),
    /// Print which operators each route generates
    Ops(ops::Arguments),
    /// Measure speed
    #[command(hide = true)]
    Bench(bench::Arguments),
    /// Answer the Python package
    #[command(hide = true)]
    Serve(serve::Arguments),
    /// Print a completion script for a shell
    Completions(completions::Arguments),
}

#[derive(Args)]
struct Jobs {
    /// How many graphs to compile at once [default: one for each core, up to 8]
    #[arg(long, value_name = "N")]
    jobs: Option<NonZeroU16>,
}

impl Jobs {
    fn count(&self) -> usize {
        let cores = || std::thread::available_parallelism().map_or(1, |cores| cores.get().min(8));
        self.jobs.map_or_else(cores, |jobs| jobs.get().into())
    }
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
    /// Use the pinned toolchains, even where pip has installed quantfuzz beside a TVM
    #[arg(long, conflicts_with = "python")]
    pinned: bool,
    /// How long one case may take before it counts as a hang
    #[arg(long, value_name = "TIME", default_value = "120s", value_parser = duration)]
    timeout: Duration,
}

/// Reads `90s`, `5m`, `1h 30m`, or a bare number of seconds.
fn duration(text: &str) -> Result<Duration, String> {
    let duration = text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(text));
    let is_usual = |duration: &Duration| !duration.is_zero() && duration.as_secs() <= 365 * 24 * 3600;
    let duration = Some(duration.map_err(|error| error.to_string())?).filter(is_usual);
    duration.ok_or_else(|| "it must be more than zero and at most a year".into())
}

impl ToolchainArguments {
    fn toolchains(&self) -> Result<Toolchains> {
        Ok(match self.python.is_some() || self.pinned {
            true => Toolchains::new(self.python.clone(), self.tvm_path.clone())?,
            false => Toolchains::of_environment(self.tvm_path.clone())?,
        })
    }

    /// A harness with the user's build script and device.
    fn harness(&self, deployment: &Deployment) -> Result<Harness> {
        let mut harness = Harness::new(self.toolchains()?.deploying(deployment)?);
        harness.timeout = self.timeout;
        Ok(harness)
    }
}

/// What a command has to say, in both forms.
struct Output {
    json: serde_json::Value,
    text: String,
    status: u8,
}

impl Output {
    /// `is_news` says that there is a new bug or a changed replay.
    fn new(json: &impl Serialize, text: String, is_news: bool) -> Result<Self> {
        Ok(Self { json: serde_json::to_value(json)?, text, status: is_news.into() })
    }

    /// Ends with the status for a TVM that was not judged, for these reasons if there are any. A bug goes first.
    fn unjudged(self, reasons: &[String]) -> Self {
        let status = if self.status == 0 && !reasons.is_empty() { UNJUDGED } else { self.status };
        let lines = reasons.iter().map(|reason| format!("\nNOT JUDGED: {reason}"));
        Self { status, text: self.text + &lines.collect::<String>(), ..self }
    }

    /// Adds a key to the JSON object.
    fn with(mut self, key: &str, value: &impl Serialize) -> Result<Self> {
        self.json[key] = serde_json::to_value(value)?;
        Ok(self)
    }
}

/// Runs `read`, and names the files that it passed over, even if it then fails.
fn skipping<T, E: Into<anyhow::Error>>(read: impl FnOnce(&mut Skipped) -> Result<T, E>) -> Result<(T, Skipped)> {
    let mut skipped = Skipped::default();
    let result = read(&mut skipped);
    skipped.0.iter().for_each(|file| say(&file.to_string()));
    Ok((result.map_err(Into::into)?, skipped))
}

/// Prints a line of progress. A closed stderr is no reason to stop.
fn say(text: &str) {
    let _ = writeln!(io::stderr(), "{}", terminal::plain(text));
}

fn run(command: Command) -> Result<Output> {
    match command {
        Command::Fuzz(arguments) => fuzz::run(arguments),
        Command::Check(arguments) => check::run(*arguments),
        Command::Minimize(arguments) => minimize::run(arguments),
        Command::Replay(arguments) => replay::run(arguments),
        Command::Setup(arguments) => setup::run(arguments),
        Command::List(arguments) => list::run(arguments),
        Command::Show(arguments) => show::run(arguments),
        Command::Mark(arguments) => mark::run(arguments),
        Command::Report(arguments) => report::run(arguments),
        Command::Export(arguments) => export::run(arguments),
        Command::Compare(arguments) => compare::run(arguments),
        Command::Patch(arguments) => patch::run(arguments),
        Command::Merge(arguments) => merge::run(arguments),
        Command::Ops(arguments) => ops::run(arguments),
        Command::Bench(arguments) => bench::run(arguments),
        Command::Serve(arguments) => serve::run(arguments),
        Command::Completions(arguments) => completions::run(arguments),
    }
}

fn refusal(error: &clap::Error) -> String {
    error.to_string().trim_start_matches("error: ").trim_end().into()
}

/// Ends with clap's help, or with its error, which `--json` gets as an object too.
fn refuse(error: &clap::Error) -> ! {
    let mut flags = std::env::args_os().take_while(|argument| argument != "--");
    if error.use_stderr() && flags.any(|flag| flag == "--json") {
        let _ = writeln!(io::stdout(), "{}", serde_json::json!({"error": refusal(error)}));
    }
    error.exit()
}

/// Runs the `quantfuzz` command.
pub fn main() -> ExitCode {
    let cli = Cli::try_parse().unwrap_or_else(|error| refuse(&error));
    let is_bisecting = matches!(&cli.command, Command::Check(command) if command.bisect);
    let handled = ctrlc::set_handler(interrupt::request).map_err(Into::into);
    let (printed, status) = match handled.and_then(|()| run(cli.command)) {
        Ok(output) => (if cli.json { output.json.to_string() } else { terminal::plain(&output.text) }, output.status),
        Err(error) => {
            say(&format!("error: {error:#}"));
            let json = cli.json.then(|| serde_json::json!({"error": format!("{error:#}")}).to_string());
            (json.unwrap_or_default(), if is_bisecting { check::SKIP } else { 2 })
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
