//! What a campaign or a reduction prints while it runs, and what a campaign prints when it ends.

use std::io::IsTerminal;
use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use indicatif::ProgressBar;
use itertools::{Itertools, chain};
use strum::VariantArray;

use super::{gate, say};
use crate::campaign::{Observer, Report};
use crate::case::{Case, Verdict};
use crate::report::terminal;
use crate::store::{Summary, Tally, by_cause, layout};
use crate::triage::Finding;

const LOG_INTERVAL: Duration = Duration::from_secs(15);
const SHOWN_CAUSES: usize = 8;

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

    fn show(&self, status: impl FnOnce() -> String) {
        if let Some(line) = &self.line {
            line.set_message(status());
            line.tick();
        } else if let Ok(mut last) = self.last_logged.try_lock()
            && last.elapsed() >= LOG_INTERVAL
        {
            *last = Instant::now();
            say(&status());
        }
    }

    pub fn reducing(&self, smallest: &Case, spent: f64) {
        self.show(|| reduction((smallest, spent)));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.line.iter().for_each(ProgressBar::finish_and_clear);
    }
}

fn reduction((smallest, spent): (&Case, f64)) -> String {
    let (nodes, elements) = (smallest.graph.nodes.len(), smallest.types().map_or(0, |types| types.elements()));
    let percent = 100.0 * spent;
    format!("minimizing: {nodes} node(s) and {elements} element(s) are left, with {percent:.0}% of the budget spent")
}

fn status(report: &Report) -> String {
    let total = |field: fn(&Tally) -> u64| report.run.routes.values().map(field).sum::<u64>();
    let (graphs, inputs) = (total(Tally::graphs), total(|tally| tally.executions));
    let (findings, waiting) = (report.findings.iter().filter(|finding| finding.minimized).count(), report.waiting);
    let seconds = report.run.elapsed_s;
    format!("{seconds:.0} s: {graphs} graphs, {inputs} inputs, {findings} findings, {waiting} waiting to be minimized")
}

impl Observer for Progress {
    fn found(&self, finding: &Finding, summary: &Summary) {
        if summary.build_fault {
            return;
        }
        let print = || say(&format!("\n{}\n", terminal::finding(finding, summary)));
        self.line.as_ref().map_or_else(print, |line| line.suspend(print));
    }

    fn progress(&self, report: &dyn Fn() -> Report, reducing: Option<(&Case, f64)>) {
        self.show(|| [status(&report())].into_iter().chain(reducing.map(reduction)).join("; "));
    }
}

/// The reason for which graphs most often got this verdict. The JSON has them all.
fn commonest(report: &Report, verdict: Verdict) -> Option<String> {
    let reasons = report.run.routes.values().filter_map(|tally| tally.notes.get(&verdict)).flatten();
    let (reason, count) = reasons.max_by_key(|(_, count)| **count)?;
    Some(terminal::clipped(&format!("Most often {verdict} ({count} graphs): {reason}")))
}

/// The new causes, in no more lines than leave the whole summary on one screen.
fn causes(report: &Report, out: &Path) -> String {
    let (all, findings) = (by_cause(&report.findings), report.findings.len());
    let ending = if report.interrupted { ", when it was interrupted" } else { "" };
    let mut lines = vec![format!("{findings} new finding(s) after {:.0} s{ending}", report.run.elapsed_s)];
    if findings == 0 {
        return lines.remove(0) + ".";
    }
    lines[0] += &format!(": {}", terminal::count(&all));
    let bugs = all.iter().filter(|group| !group.first().build_fault).collect_vec();
    for group in bugs.iter().take(SHOWN_CAUSES) {
        let more = Some(group.findings.len() - 1).filter(|more| *more > 0).map(|more| format!(" and {more} more"));
        let Summary { outcome, .. } = group.first();
        let id = format!("{}{}", outcome.id.as_deref().unwrap_or_default(), more.unwrap_or_default());
        lines.push(format!("  {}\n      {id}", terminal::clipped(outcome.title.as_deref().unwrap_or_default())));
    }
    lines.extend((bugs.len() > SHOWN_CAUSES).then(|| format!("  and {} more", bugs.len() - SHOWN_CAUSES)));
    lines.push(format!("`quantfuzz list {0}` lists all, and `quantfuzz show ID {0}` explains one.", out.display()));
    lines.join("\n")
}

pub fn summary(report: &Report, out: &Path) -> String {
    let verdicts = Verdict::VARIANTS.iter().map(Verdict::to_string);
    let header = chain(["route", "TVM", "compiled", "inputs"].map(String::from), verdicts);
    let rows = report.run.routes.iter().map(|(route, tally)| {
        let counts = chain([&tally.compiled, &tally.executions], tally.verdicts.values());
        chain([route.to_string(), tally.tvm.clone().unwrap_or_default()], counts.map(u64::to_string)).collect()
    });
    let total = |field: fn(&Tally) -> u64| report.run.routes.values().map(field).sum::<u64>();
    let share = (100 * total(|tally| tally.quantized)).checked_div(total(|tally| tally.compiled));
    let mut notes =
        Vec::from_iter(share.map(|share| format!("{share}% of the compiled graphs held a quantized tensor.")));
    notes.extend(commonest(report, Verdict::Unsupported));
    if let Some(undecided) = commonest(report, Verdict::Undecided) {
        let examples = out.join(layout::UNJUDGED);
        notes.extend([undecided, format!("{} keeps examples of what was not judged.", examples.display())]);
    }
    notes.extend(report.own_errors.iter().map(|error| {
        terminal::clipped(&format!("An error of quantfuzz's own: {}", error.lines().last().unwrap_or_default()))
    }));
    let (reached, unreached) = report.changed.as_ref().map(gate::reach).unzip();
    notes.extend(reached.into_iter().chain(unreached.iter().flatten().map(|line| terminal::indent(line))));
    for (what, ids) in [("Fixed", &report.fixed), ("Reopened", &report.reopened)] {
        notes.extend(ids.iter().map(|id| format!("{what}: {id}")));
    }
    let count = report.untested;
    notes.extend((count > 0).then(|| format!("There was no time to run {count} stored bug(s) again.")));
    let count = report.known.len();
    notes.extend((count > 0).then(|| format!("{count} known bug(s) were seen again; --no-corpus reports them too.")));
    let count = report.waiting;
    notes.extend((count > 0).then(|| {
        format!("{count} occurrence(s) are stored but not minimized; fuzz with this --out goes on with them.")
    }));
    let parts = [terminal::table(header, rows), notes.join("\n"), causes(report, out)];
    parts.iter().filter(|part| !part.is_empty()).join("\n\n")
}
