//! An output folder as one page that needs no network.

mod chart;
mod drawing;
mod runs;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use itertools::Itertools;
use minijinja::Environment;
use serde::Serialize;
use serde_json::json;

use self::chart::{Across, Axis, Chart};
use self::drawing::{Drawing, draw};
use self::runs::Runs;
use crate::case::{State, Verdict};
use crate::error::{Error, Result};
use crate::ir::KINDS;
use crate::store::{
    CASE_FILE, Gap, History, LayerRecord, ModelRecord, REPORT_FILE, REPRO_FILE, Record, Run, Skipped, Summary, by_cause,
};
use crate::target::Tvm;
use crate::triage::{Evidence, Suspect};

#[derive(Serialize)]
struct SuspectView<'a> {
    place: String,
    reason: String,
    source: Option<&'a str>,
}

#[derive(Serialize)]
struct FindingView<'a> {
    #[serde(flatten)]
    summary: &'a Summary,
    /// How far the evidence against the suspects goes.
    assurance: Option<String>,
    leads: Vec<SuspectView<'a>>,
    comment: &'a Option<String>,
    evidence: &'a Evidence,
    variations: Vec<String>,
    framework: &'static str,
    tvm: &'a Option<String>,
    drawing: Option<Drawing>,
    text: String,
    blamed: Vec<&'static str>,
    /// Whether it is a bug that today's TVM has.
    is_current: bool,
    /// The name and the text of each that can be copied or saved.
    files: Vec<(&'static str, String)>,
}

fn is_current(finding: &Summary) -> bool {
    finding.outcome.route.tvm() == Tvm::Relax && finding.state != State::Fixed && !finding.build_fault
}

fn finding<'a>(record: &'a Record, summary: &'a Summary, skipped: &mut Skipped) -> FindingView<'a> {
    let beside = |name| Some((name, record.folder()?.join(name)));
    let paths = [beside(REPORT_FILE), beside(REPRO_FILE), Some((CASE_FILE, record.path.clone()))];
    let files = paths.into_iter().flatten().filter(|(_, path)| path.is_file()).filter_map(|(name, path)| {
        Some((name, skipped.or_note(&path, fs::read_to_string(&path).map_err(Error::io(&path)))?))
    });
    let lead =
        |own: &'a Suspect| SuspectView { place: own.to_string(), reason: own.reason.to_string(), source: own.quoted() };
    FindingView {
        summary,
        assurance: record.evidence.location.assurance(),
        leads: summary.suspects.iter().map(lead).collect(),
        comment: &record.case.comment,
        evidence: &record.evidence,
        variations: record.evidence.variations.iter().map(ToString::to_string).collect(),
        framework: record.case.route.reference(),
        tvm: &record.expected.tvm,
        drawing: draw(record),
        text: record.case.to_string(),
        blamed: drawing::blamed(record),
        is_current: is_current(summary),
        files: files.collect(),
    }
}

fn layer_charts(model: &ModelRecord) -> [Chart; 2] {
    let axis = Axis::reaching([model.layers.len() as f64], 1.0);
    let layers = Across { unit: "layer", axis, mark: model.culprit.map(|at| at as f64 + 1.0) };
    let chart = |title, value: fn(Gap) -> Option<f64>| {
        let line = |gap: fn(&LayerRecord) -> Gap| {
            let layers = model.layers.iter().zip(1..);
            layers.filter_map(|(layer, at)| Some((f64::from(at), value(gap(layer))?))).collect()
        };
        let lines = [("up to this layer", line(|layer| layer.total)), ("this layer alone", line(|layer| layer.own))];
        layers.chart(title, 0.0, &lines)
    };
    [chart("Steps off", |gap| gap.steps), chart("Elements that differ, %", |gap| Some(100.0 * gap.share))]
}

fn counts(verdicts: impl Iterator<Item = Verdict>) -> BTreeMap<Verdict, usize> {
    verdicts.counts().into_iter().collect()
}

/// Every version of TVM that the folder names.
fn versions<'a>(records: &'a [Record], runs: &'a [Run]) -> Vec<&'a String> {
    let of_runs = runs.iter().flat_map(|run| run.routes.values()).map(|tally| &tally.tvm);
    of_runs.chain(records.iter().map(|record| &record.expected.tvm)).flatten().sorted().dedup().collect()
}

pub fn page(out: &Path, skipped: &mut Skipped) -> Result<String> {
    let (records, models) = (Record::all(out, skipped)?, ModelRecord::all(out, skipped)?);
    let records = records.into_iter().unique_by(|record| record.id().to_string()).collect_vec();
    let runs = History::load(out, skipped)?
        .runs
        .into_iter()
        .sorted_by_key(|run| (run.started.clone(), run.shard))
        .collect_vec();
    if records.is_empty() && models.is_empty() && runs.is_empty() {
        return Err(Error::Input(format!("{} holds no finding, model or campaign", out.display())));
    }
    let summaries = records.iter().map(Record::summary).collect_vec();
    let causes = by_cause(&summaries);
    let by_path: BTreeMap<_, _> = records.iter().map(|record| (&record.path, record)).collect();
    let mut views = vec![];
    for group in &causes {
        let each = group.findings.iter().map(|summary| finding(by_path[&summary.outcome.path], summary, skipped));
        views.push(each.collect_vec());
    }
    let bugs = causes.iter().filter(|group| !group.first().build_fault).collect_vec();
    let context = json!({
        "name": out.file_name().unwrap_or(out.as_os_str()).to_string_lossy(),
        "version": env!("CARGO_PKG_VERSION"),
        "tvms": versions(&records, &runs),
        "causes": views,
        "bugs": bugs.len(),
        "current": bugs.iter().filter(|group| group.findings.iter().copied().any(is_current)).count(),
        "operators": KINDS.iter().map(|kind| kind.name).join(" "),
        "findings": bugs.iter().map(|group| group.findings.len()).sum::<usize>(),
        "verdicts": counts(bugs.iter().flat_map(|group| &group.findings).map(|finding| finding.outcome.verdict)),
        "choices": {
            "route": summaries.iter().map(|finding| finding.outcome.route).sorted().dedup().collect_vec(),
            "state": summaries.iter().map(|finding| finding.state).sorted().dedup().collect_vec(),
            "verdict": summaries.iter().map(|finding| finding.outcome.verdict).sorted().dedup().collect_vec(),
        },
        "models": models.iter().map(|model| json!({"model": model, "charts": layer_charts(model)})).collect_vec(),
        "model_verdicts": counts(models.iter().map(|model| model.verdict)),
        "runs": Runs::new(&runs, &records, &bugs),
        "style": include_str!("page.css"),
        "script": include_str!("page.js"),
    });
    let template = concat!(include_str!("macros.html"), include_str!("page.html"));
    // The name's extension makes the engine escape every value.
    let page = Environment::new().render_named_str("page.html", template, minijinja::value::Serde(context));
    Ok(page.expect("the template is valid"))
}
