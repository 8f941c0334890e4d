//! An output folder as one page that needs no network.

mod chart;
mod drawing;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use itertools::Itertools;
use minijinja::Environment;
use serde::Serialize;
use serde_json::json;

use self::chart::Chart;
use self::drawing::{Drawing, draw};
use super::model::{Gap, LayerRecord, ModelRecord};
use crate::error::{Error, Result};
use crate::finding::{Evidence, REPRO_FILE, Record, Skipped, Summary};
use crate::history::{History, OperatorTally, Point, Run};
use crate::ops::KINDS;
use crate::route::Route;

#[derive(Serialize)]
struct FindingView<'a> {
    #[serde(flatten)]
    summary: Summary,
    evidence: &'a Evidence,
    variations: Vec<String>,
    framework: &'static str,
    tvm: &'a Option<String>,
    drawing: Option<Drawing>,
    text: String,
    repro: Option<String>,
}

fn finding<'a>(record: &'a Record, skipped: &mut Skipped) -> FindingView<'a> {
    let script = record.folder().map(|folder| folder.join(REPRO_FILE)).filter(|path| path.is_file());
    FindingView {
        summary: record.summary(),
        evidence: &record.evidence,
        variations: record.evidence.variations.iter().map(ToString::to_string).collect(),
        framework: record.case.route.reference(),
        tvm: &record.expected.tvm,
        drawing: draw(&record.case, record.evidence.blamed_node),
        text: record.case.to_string(),
        repro: script.and_then(|path| skipped.or_note(&path, fs::read_to_string(&path).map_err(Error::io(&path)))),
    }
}

fn layer_charts(model: &ModelRecord) -> [Chart; 2] {
    let chart = |title, value: fn(Gap) -> Option<f64>| {
        let line = |gap: fn(&LayerRecord) -> Gap| {
            let layers = model.layers.iter().zip(1..);
            layers.filter_map(|(layer, at)| Some((f64::from(at), value(gap(layer))?))).collect()
        };
        let lines = [("up to this layer", line(|layer| layer.total)), ("this layer alone", line(|layer| layer.own))];
        Chart::new(title, "layer", &lines, model.culprit.map(|at| at as f64 + 1.0))
    };
    [chart("Steps off", |gap| gap.steps), chart("Elements that differ, %", |gap| Some(100.0 * gap.share))]
}

/// The runs are laid end to end. A run's findings add to the earlier ones, but its coverage does not.
fn time_charts(runs: &[Run]) -> [Chart; 2] {
    let (mut coverage, mut findings) = (vec![(0.0, 0.0)], vec![(0.0, 0.0)]);
    for run in runs {
        let (start, earlier) = findings[findings.len() - 1];
        for &Point { seconds, coverage: places, findings: count, .. } in &run.timeline {
            coverage.push((start + seconds, places as f64));
            findings.push((start + seconds, earlier + count as f64));
        }
    }
    [("Lines and branches reached in TVM", coverage), ("Findings", findings)]
        .map(|(title, points)| Chart::new(title, "seconds", &[("", points)], None))
}

/// For each operator that was tried, its tally on each of `routes`.
fn operators(runs: &[Run], routes: &[Route]) -> Vec<(&'static str, Vec<Option<OperatorTally>>)> {
    let cell = |op: &str, route| {
        let tallies = runs.iter().filter_map(|run| run.routes.get(route)?.operators.get(op).copied());
        tallies.reduce(|a, b| OperatorTally {
            ran: a.ran + b.ran,
            guilty: a.guilty + b.guilty,
            failed: a.failed + b.failed,
        })
    };
    let rows = KINDS.iter().map(|kind| (kind.name, routes.iter().map(|route| cell(kind.name, route)).collect_vec()));
    rows.filter(|(_, cells)| cells.iter().any(Option::is_some)).collect()
}

pub fn page(out: &Path, skipped: &mut Skipped) -> Result<String> {
    let (records, models) = (Record::all(out, skipped)?, ModelRecord::all(out, skipped)?);
    let runs = History::load(out, skipped)?.runs;
    if records.is_empty() && models.is_empty() && runs.is_empty() {
        return Err(Error::Input(format!("{} holds no finding, model or campaign", out.display())));
    }
    let findings = records.iter().map(|record| finding(record, skipped)).collect_vec();
    let tallies = || runs.iter().flat_map(|run| &run.routes);
    let routes = tallies().map(|(route, _)| *route).sorted().dedup().collect_vec();
    let mut verdicts = BTreeMap::<_, u64>::new();
    tallies()
        .flat_map(|(_, tally)| &tally.verdicts)
        .for_each(|(verdict, n)| *verdicts.entry(verdict).or_default() += n);
    let context = json!({
        "name": out.file_name().unwrap_or(out.as_os_str()).to_string_lossy(),
        "version": env!("CARGO_PKG_VERSION"),
        "findings": findings,
        "models": models.iter().map(|model| json!({"model": model, "charts": layer_charts(model)})).collect_vec(),
        "graphs": verdicts.values().sum::<u64>(),
        "inputs": tallies().map(|(_, tally)| tally.executions).sum::<u64>(),
        "verdicts": verdicts.iter().filter(|(_, count)| **count > 0).collect_vec(),
        "charts": time_charts(&runs),
        "operators": operators(&runs, &routes),
        "routes": routes,
        "style": include_str!("page.css"),
        "script": include_str!("page.js"),
    });
    // The name's extension makes the engine escape every value.
    let page =
        Environment::new().render_named_str("page.html", include_str!("page.html"), minijinja::value::Serde(context));
    Ok(page.expect("the template is valid"))
}
