use anyhow::{Result, ensure};
use clap::Args;

use super::{Output, show, skipping};
use crate::case::{Moment, State};
use crate::report::terminal;
use crate::store::{Record, amend, folder_of};

#[derive(Args)]
#[group(required = true, multiple = false)]
struct Mark {
    /// It is reported at this address
    #[arg(long, value_name = "URL", value_parser = address)]
    filed: Option<String>,
    /// It will stay as it is
    #[arg(long)]
    wont_fix: bool,
    /// It is another form of this finding or known bug
    #[arg(long, value_name = "ID")]
    duplicate_of: Option<String>,
    /// None of these holds
    #[arg(long)]
    open: bool,
}

#[derive(Args)]
#[group(skip)]
pub struct Arguments {
    #[command(flatten)]
    finding: show::Arguments,
    #[command(flatten)]
    mark: Mark,
}

/// The report links to it, so it may not be a script.
fn address(text: &str) -> Result<String, String> {
    let is_address = ["https://", "http://"].iter().any(|scheme| text.starts_with(scheme));
    is_address.then(|| text.trim().into()).ok_or_else(|| "give an address that begins with https:// or http://".into())
}

pub fn run(Arguments { finding, mark }: Arguments) -> Result<Output> {
    let (record, _) = skipping(|skipped| finding.record(skipped))?;
    let id = record.id().to_string();
    ensure!(record.path.is_file(), "{id} ships with quantfuzz; only a finding in a folder can be marked");
    // Its own folder, or the one that holds those of the findings.
    let beside = folder_of(record.folder().unwrap_or(&record.path));
    let find = |name: &String| skipping(|skipped| finding.other(name, beside, skipped)).map(|(other, _)| other);
    let original = mark.duplicate_of.as_ref().map(find).transpose()?;
    let original = original.map(|other| other.expected.duplicate_of.clone().unwrap_or_else(|| other.id().into()));
    ensure!(original.as_ref() != Some(&id), "that would make {id} a duplicate of itself");
    let state = match (&mark.filed, &original, mark.wont_fix) {
        (Some(_), ..) => State::Filed,
        (_, Some(_), _) => State::Duplicate,
        (.., true) => State::WontFix,
        (.., false) => State::Open,
    };
    let expected = amend(&record.path, |expected| {
        expected.mark(state, Moment::now(None));
        expected.duplicate_of = original;
        expected.life.link = mark.filed.or(expected.life.link.take()).filter(|_| !mark.open);
    })?;
    let text = format!("{id} is now {}", terminal::state(&expected));
    Output::new(&Record { expected, ..record }.summary(), text, false)
}
