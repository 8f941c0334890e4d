//! What a campaign prints while it runs, and when it ends.

use std::io::IsTerminal;
use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use indicatif::ProgressBar;
use itertools::Itertools;

use super::say;
use crate::campaign::{Observer, Report};
use crate::case::Verdict;
use crate::finding::{Finding, Summary};
use crate::history::Tally;
use crate::report::terminal;

const LOG_INTERVAL: Duration = Duration::from_secs(15);
const SHOWN_REASONS: usize = 5;

/// A live line on a terminal, and a plain line now and then in a log.
pub struct Progress {
    line: Option<ProgressBar>,
    last_logged: Mutex<Instant>,
}

impl Progress {
    pub fn new() -> Self {
        let line = std::io::stderr().is_terminal().then(ProgressBar::new_spinner);
        Self { line, last_logged: Mutex::new(Instant::now()) }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.line.iter().for_each(ProgressBar::finish_and_clear);
    }
}

fn status(report: &Report) -> String {
    let total = |field: fn(&Tally) -> u64| report.run.routes.values().map(field).sum::<u64>();
    let (graphs, inputs) = (total(Tally::graphs), total(|tally| tally.executions));
    let (findings, waiting) = (report.findings.iter().filter(|finding| finding.minimized).count(), report.waiting);
    format!(
        "{:.0} s: {graphs} graphs, {inputs} inputs, {findings} findings, {waiting} waiting to be minimized",
        report.run.elapsed_s
    )
}

impl Observer for Progress {
    fn found(&self, finding: &Finding, summary: &Summary) {
        let print = || say(&format!("\n{}\n", terminal::finding(finding, summary)));
        self.line.as_ref().map_or_else(print, |line| line.suspend(print));
    }

    fn progress(&self, report: &dyn Fn() -> Report) {
        if let Some(line) = &self.line {
            line.set_message(status(&report()));
            line.tick();
        } else if let Ok(mut last) = self.last_logged.try_lock()
            && last.elapsed() >= LOG_INTERVAL
        {
            *last = Instant::now();
            say(&status(&report()));
        }
    }
}

pub fn summary(report: &Report, out: &Path) -> String {
    let header = ["route", "compiled", "inputs"]
        .map(String::from)
        .into_iter()
        .chain(Verdict::ALL.map(|verdict| verdict.to_string()));
    let rows = report.run.routes.iter().map(|(route, tally)| {
        let counts = [tally.compiled, tally.executions].into_iter().chain(tally.verdicts.values().copied());
        [route.to_string()].into_iter().chain(counts.map(|count| count.to_string())).collect()
    });
    let mut parts = vec![terminal::table(header, rows)];
    for (route, tally) in &report.run.routes {
        let reasons = tally
            .notes
            .get(&Verdict::Unsupported)
            .into_iter()
            .flatten()
            .sorted_by_key(|(_, count)| std::cmp::Reverse(**count));
        let reasons =
            reasons.take(SHOWN_REASONS).map(|(reason, count)| format!("  {count:4}  {reason:.110}")).join("\n");
        parts.extend((!reasons.is_empty()).then(|| format!("Unsupported on {route}:\n{reasons}")));
    }
    let count = report.known.len();
    parts.extend((count > 0).then(|| format!("{count} known bug(s) were seen again; --no-corpus reports them too.")));
    let count = report.waiting;
    parts.extend(
        (count > 0).then(|| {
            format!("{count} sighting(s) are stored but not minimized; fuzz with this --out goes on with them.")
        }),
    );
    let line = |Summary { outcome, .. }: &Summary| {
        format!(
            "  {}\n      {}",
            outcome.id.as_deref().unwrap_or_default(),
            outcome.title.as_deref().unwrap_or_default()
        )
    };
    let (count, ending) = (report.findings.len(), if report.interrupted { ", when it was interrupted" } else { "" });
    let place = if count > 0 { format!(", in {}:", out.join("findings").display()) } else { ".".into() };
    let headline = format!("{count} new finding(s) after {:.0} s{ending}{place}", report.run.elapsed_s);
    parts.push([headline].into_iter().chain(report.findings.iter().map(line)).join("\n"));
    parts.join("\n\n")
}
