//! Text for a terminal or a log.

use comfy_table::{Table, presets};
use itertools::Itertools;

use crate::finding::{Finding, Outcome, Replayed, Status, Summary};

/// Text from a model or from TVM, without the control characters that a terminal would obey.
pub fn plain(text: &str) -> String {
    text.chars().map(|c| if c.is_control() && c != '\n' { ' ' } else { c }).collect()
}

pub fn indent(text: &str) -> String {
    text.lines().map(|line| format!("  {line}")).join("\n")
}

pub fn table(header: impl IntoIterator<Item = impl ToString>, rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header.into_iter().map(|name| name.to_string())).add_rows(rows);
    table.trim_fmt()
}

pub fn finding(finding: &Finding, summary: &Summary) -> String {
    let body = format!("{}\n{}\n{}", finding.bug.case, summary.outcome.detail, summary.dir.display());
    format!("{}: {}\n{}", summary.outcome.verdict, finding.title, indent(&body))
}

pub fn outcome(outcome: &Outcome) -> String {
    match &outcome.title {
        Some(title) if title.contains(&outcome.detail) => format!("{}: {title}", outcome.verdict),
        Some(title) => format!("{}: {title}\n  {}", outcome.verdict, outcome.detail),
        None => format!("{}: {}", outcome.verdict, outcome.detail),
    }
}

/// What a case recorded, and what it gives now.
pub fn change(result: &Replayed) -> String {
    let named = |verdict, id: &Option<String>| {
        format!("{verdict}{}", id.as_ref().map(|id| format!(" ({id})")).unwrap_or_default())
    };
    let before = result.expected.as_ref().map_or("no bug".into(), |expected| named(expected.verdict, &expected.id));
    format!("expected {before}, but TVM {} gives {}", result.tvm, named(result.outcome.verdict, &result.outcome.id))
}

pub fn replayed(result: &Replayed) -> String {
    let line = format!(
        "{:9} {:15} {}",
        result.status.to_string(),
        result.outcome.verdict.to_string(),
        result.outcome.path.display()
    );
    match result.status {
        Status::Expected => line,
        Status::Regressed | Status::Fixed => format!("{line}\n  {}\n  {}", change(result), result.outcome.detail),
    }
}
