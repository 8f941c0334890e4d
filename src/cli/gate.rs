//! The flags that make `fuzz` a gate, and what it then says of the change.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use itertools::Itertools;

use crate::campaign::{Change, Changed, Report};
use crate::report::junit;
use crate::report::markdown::{code, escape};
use crate::route::Route;
use crate::store::{Group, Tally, by_cause, layout, write_atomically};

/// How many items of each list a summary shows. The JSON has them all.
const SHOWN: usize = 8;

#[derive(Args)]
#[command(next_help_heading = "Gating a change")]
pub struct Gate {
    /// The TVM before a change: a folder that holds the package tvm, or a release such as 0.26. Only what the
    /// change brought is reported
    #[arg(long, value_name = "DIR|VERSION")]
    pub base: Option<PathBuf>,
    /// Where to write the Markdown for a pull request [default: summary.md in --out]
    #[arg(long, value_name = "FILE", requires = "base")]
    summary: Option<PathBuf>,
    /// Where to write the JUnit XML [default: junit.xml in --out]
    #[arg(long, value_name = "FILE", requires = "base")]
    junit: Option<PathBuf>,
}

fn some(items: impl ExactSizeIterator<Item = String>) -> Vec<String> {
    let more = items.len().saturating_sub(SHOWN);
    items.take(SHOWN).chain((more > 0).then(|| format!("and {more} more"))).collect()
}

pub fn opening(change: &Change) -> String {
    let (lines, files, [base, head]) = (change.lines.len(), change.files.len(), &change.tvms);
    let what = match &change.libraries[..] {
        _ if change.is_empty() => "they differ in nothing that can run".into(),
        [] => format!("{lines} line(s) of Python differ, in {files} file(s)"),
        others => format!("{} differ(s), so the search goes everywhere", some(others.iter().cloned()).join(", ")),
    };
    format!("Gating TVM {head} against {base}: {what}")
}

/// What a gate reached of its change, and the lines that it never ran.
pub fn reach(Changed { lines, reached, unreached, old_failures, .. }: &Changed) -> (String, Vec<String>) {
    let old = format!("The base has {old_failures} of the failures too, which are not reported.");
    let others = if unreached.is_empty() { "." } else { ". These never ran, so nothing is known of them:" };
    let each = unreached.iter().map(|line| format!("tvm/{}:{}  {:.70}", line.file, line.line, line.source));
    (format!("{old} {reached} of {lines} changed line(s) of Python ran{others}"), some(each))
}

fn cause(group: &Group) -> String {
    let first = group.first();
    let (title, id) =
        (first.outcome.title.as_deref().unwrap_or_default(), first.outcome.id.as_deref().unwrap_or_default());
    let base = first.base.map(|verdict| match verdict.is_correct() {
        true => " The base is right.".into(),
        false => format!(" The base gives `{verdict}`, so this may have lain behind that."),
    });
    let place = first.suspects.first().map(|suspect| format!(" Suspect: {}.", escape(&suspect.to_string())));
    let [base, place] = [base, place].map(Option::unwrap_or_default);
    format!("**{}**: {}.{base}{place} See `{id}`.", first.outcome.verdict, escape(title))
}

fn markdown(report: &Report, changed: &Changed, unjudged: &BTreeMap<Route, String>) -> String {
    let list = |items: Vec<String>| items.iter().map(|item| format!("- {item}")).join("\n");
    let causes = by_cause(&report.findings).into_iter().filter(|group| !group.first().build_fault).collect_vec();
    let heading = match (report.has_news, unjudged.is_empty() && report.error.is_none()) {
        (true, _) => format!("This change brings {} bug(s)", causes.len().max(1)),
        (false, true) => "Nothing new is wrong".into(),
        (false, false) => "TVM was not judged".into(),
    };
    let tallies = report.run.routes.values();
    let (judged, compared) =
        (tallies.clone().map(Tally::graphs).sum::<u64>(), tallies.map(|own| own.screened).sum::<u64>());
    let (routes, seconds, seed) = (report.run.routes.keys().join(", "), report.run.elapsed_s, report.run.seed);
    let ((reached, unreached), fixed) =
        (reach(changed), some(report.fixed.iter().map(|id| format!("`{}`", id.replace(['`', '\n'], "")))));
    let untested = format!("There was no time to run {} known bug(s) again.", report.untested);
    let parts = [
        format!("### quantfuzz: {heading}"),
        list(some(causes.iter().map(cause))),
        list(
            unjudged
                .values()
                .map(|why| escape(why))
                .chain(report.error.iter().map(|error| escape(&error.to_string())))
                .collect(),
        ),
        if fixed.is_empty() { String::new() } else { format!("These known bugs are gone:\n\n{}", list(fixed)) },
        escape(&format!(
            "TVM {} against {}, for {seconds:.0} s with seed {seed}: {judged} graphs were judged and {compared} more \
             screened, on {routes}. {reached}",
            changed.head, changed.base
        )),
        code(&unreached.join("\n")),
        if report.untested > 0 { untested } else { String::new() },
    ];
    parts.iter().filter(|part| !part.is_empty()).join("\n\n") + "\n"
}

impl Gate {
    /// Writes the summary and the JUnit file, if the campaign was a gate.
    pub fn write(&self, report: &Report, unjudged: &BTreeMap<Route, String>, out: &Path) -> Result<()> {
        let Some(changed) = &report.changed else { return Ok(()) };
        let routes = report.run.routes.keys().map(|route| (*route, unjudged.get(route).cloned()));
        write_atomically(
            &self.junit.clone().unwrap_or(out.join(layout::JUNIT_FILE)),
            junit::gate(&report.findings, routes),
        )?;
        let summary = self.summary.clone().unwrap_or(out.join(layout::SUMMARY_FILE));
        Ok(write_atomically(&summary, markdown(report, changed, unjudged))?)
    }
}
