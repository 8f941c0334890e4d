use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use itertools::Itertools;

use super::{DEFAULT_OUT, Output, skipping};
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
}

fn entry(group: &Group) -> String {
    let line = |Summary { outcome, nodes, minimized, duplicate_of, .. }: &&Summary| {
        let id = outcome.id.as_deref().unwrap_or_default();
        let duplicate =
            duplicate_of.as_ref().map(|original| format!(", a duplicate of {original}")).unwrap_or_default();
        format!("  {id} ({nodes} node(s){}{duplicate})", if *minimized { "" } else { ", unreduced" })
    };
    format!("{}\n{}", terminal::cause(group), group.findings.iter().map(line).join("\n"))
}

pub fn run(arguments: Arguments) -> Result<Output> {
    let (mut records, skipped): (Vec<_>, _) = skipping(|skipped| {
        arguments.folders.iter().map(|folder| Record::all(folder, skipped)).flatten_ok().try_collect()
    })?;
    records.retain(|record| arguments.route.is_none_or(|route| route == record.case.route));
    let findings = records.iter().map(Record::summary).collect_vec();
    let causes = by_cause(&findings);
    let totals = format!("{}, in {} finding(s)", terminal::count(&causes), findings.len());
    let text = causes.iter().map(entry).chain([totals]).join("\n\n");
    let text = if records.is_empty() { "There are no findings.".into() } else { text };
    Output::new(&serde_json::json!({"findings": findings, "causes": causes, "skipped": skipped}), text, false)
}
