use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use itertools::Itertools;

use super::{DEFAULT_OUT, Output, skipping};
use crate::finding::Record;
use crate::report::terminal;
use crate::route::Route;

#[derive(Args)]
pub struct Arguments {
    /// Output folders or corpora
    #[arg(value_name = "DIR", default_value = DEFAULT_OUT)]
    folders: Vec<PathBuf>,
    /// List only this route's findings
    #[arg(long)]
    route: Option<Route>,
}

pub fn run(arguments: Arguments) -> Result<Output> {
    let (mut records, skipped): (Vec<_>, _) = skipping(|skipped| {
        arguments.folders.iter().map(|folder| Record::all(folder, skipped)).flatten_ok().try_collect()
    })?;
    records.retain(|record| arguments.route.is_none_or(|route| route == record.case.route));
    let row = |record: &Record| {
        let (verdict, nodes) = (record.expected.verdict, record.case.graph.operators().count());
        let nodes = format!("{nodes}{}", if record.is_minimal() { "" } else { ", unreduced" });
        vec![record.id().into(), verdict.to_string(), nodes, format!("{:.90}", record.title())]
    };
    let table = terminal::table(["id", "verdict", "nodes", "title"], records.iter().map(row));
    let text = if records.is_empty() { "There are no findings.".into() } else { table };
    Output::new(
        &serde_json::json!({"findings": records.iter().map(Record::summary).collect_vec(), "skipped": skipped}),
        text,
        false,
    )
}
