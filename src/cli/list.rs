use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::Result;
use clap::Args;
use itertools::Itertools;

use super::{DEFAULT_OUT, Output, duration, skipping};
use crate::case::{State, timestamp};
use crate::report::terminal;
use crate::route::Route;
use crate::store::{Group, Record, Summary, by_cause};

#[derive(Args)]
pub struct Arguments {
    /// Output folders or corpora
    #[arg(value_name = "DIR", default_value = DEFAULT_OUT)]
    folders: Vec<PathBuf>,
    /// List only this route's findings
    #[arg(long)]
    route: Option<Route>,
    /// List only the findings in these states
    #[arg(long = "state", value_name = "STATE", value_delimiter = ',')]
    states: Vec<State>,
    /// List only what was found, or changed its state, since then: 24h, 2026-12-01 or 2026-12-01T08:00:00Z, in UTC
    #[arg(long, value_name = "TIME", value_parser = since)]
    since: Option<String>,
}

fn since(text: &str) -> Result<String, String> {
    let ago = duration(text).ok().map(|time| SystemTime::now() - time);
    let date =
        [text, &format!("{text} 00:00:00")].into_iter().find_map(|text| humantime::parse_rfc3339_weak(text).ok());
    date.or(ago).map(timestamp).ok_or_else(|| "give an age such as 24h, or a date in UTC such as 2026-12-01".into())
}

fn entry(group: &Group, records: &[Record]) -> String {
    let line = |Summary { outcome, nodes, minimized, first_seen, .. }: &&Summary| {
        let record = records.iter().find(|record| record.path == outcome.path).expect("a summary is of a record");
        let (size, state) = (format!("{nodes} node(s)"), terminal::state(&record.expected));
        let since = first_seen.as_ref().map(|time| format!("first seen {time:.10}"));
        let parts = [Some(size), (!minimized).then(|| "unreduced".into()), Some(state), since];
        format!("  {} ({})", record.id(), parts.iter().flatten().join(", "))
    };
    format!("{}\n{}", terminal::cause(group), group.findings.iter().map(line).join("\n"))
}

pub fn run(arguments: Arguments) -> Result<Output> {
    let (mut records, skipped): (Vec<_>, _) = skipping(|skipped| {
        arguments.folders.iter().map(|folder| Record::all(folder, skipped)).flatten_ok().try_collect()
    })?;
    records.retain(|record| arguments.route.is_none_or(|route| route == record.case.route));
    records.retain(|Record { expected, .. }| {
        let is_recent = arguments.since.as_deref() <= expected.life.last_news();
        is_recent && (arguments.states.is_empty() || arguments.states.contains(&expected.life.state))
    });
    let findings = records.iter().map(Record::summary).collect_vec();
    let causes = by_cause(&findings);
    let totals = format!("{}, in {} finding(s)", terminal::count(&causes), findings.len());
    let text = causes.iter().map(|group| entry(group, &records)).chain([totals]).join("\n\n");
    let text = if records.is_empty() { "There are no findings.".into() } else { text };
    Output::new(&serde_json::json!({"findings": findings, "causes": causes, "skipped": skipped}), text, false)
}
