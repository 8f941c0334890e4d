//! The other end of the Python package: it runs one command line after another, with warm workers.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::mpsc;

use anyhow::{Context, Result};
use clap::{Args, Parser};
use serde::Deserialize;
use serde_json::json;

use super::{Cli, Output, refusal};
use crate::interrupt;
use crate::report::terminal;
use crate::runner::{Interpreter, keeping_warm};

#[derive(Args)]
pub struct Arguments {
    /// The caller's interpreter
    python: PathBuf,
    /// Its sys.path
    module_path: OsString,
}

/// One line of standard input.
#[derive(Deserialize)]
struct Request {
    /// The caller's working directory.
    folder: PathBuf,
    words: Vec<String>,
}

fn answer(line: &str) -> Result<Output> {
    let Request { folder, words } = serde_json::from_str(line).context("a path or a flag is not valid UTF-8")?;
    std::env::set_current_dir(folder)?;
    let cli = Cli::try_parse_from(words).map_err(|error| anyhow::Error::msg(refusal(&error)))?;
    super::run(cli.command)
}

pub fn run(Arguments { python, module_path }: Arguments) -> Result<Output> {
    Interpreter { python, module_path: Some(module_path) }.adopt();
    let (sender, requests) = mpsc::channel();
    std::thread::spawn(move || {
        let _ = io::stdin().lines().map_while(Result::ok).try_for_each(|line| sender.send(line));
        // The caller has gone, or has given up on the command in progress.
        interrupt::request();
    });
    let serve = |line: String| {
        let reply = match answer(&line) {
            Ok(Output { json, text, status }) => {
                json!({"json": json, "text": terminal::plain(&text), "status": status})
            }
            Err(error) => {
                Interpreter::forget_surveys();
                json!({"error": format!("{error:#}")})
            }
        };
        writeln!(io::stdout(), "{reply}")
    };
    // A reply that cannot be written has nobody left to read it.
    let _ = keeping_warm(|| requests.iter().try_for_each(serve));
    Output::new(&json!({}), String::new(), false)
}
