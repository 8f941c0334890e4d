//! What the page says of the campaigns that went into a folder.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::Serialize;

use super::chart::{Across, Axis, Chart, Line};
use crate::case::Verdict;
use crate::ir::KINDS;
use crate::route::Route;
use crate::store::{Group, OperatorTally, Point, Record, Run};

/// How many runs have a colour of their own in a chart. Those before them share one.
const COLOURED_RUNS: usize = 5;

/// What became of an operator on a route.
#[derive(Serialize)]
struct Cell {
    #[serde(flatten)]
    tally: OperatorTally,
    route: Route,
    /// How many findings blame it.
    findings: usize,
}

#[derive(Serialize)]
pub struct Runs {
    /// Each in a few words, the latest last: when, with which seed, and for how long.
    each: Vec<String>,
    graphs: u64,
    inputs: u64,
    /// How many graphs had each.
    verdicts: BTreeMap<Verdict, u64>,
    charts: [Chart; 2],
    routes: Vec<Route>,
    /// For each operator that was tried, a cell for each route.
    operators: Vec<(&'static str, Vec<Option<Cell>>)>,
}

fn describe(run: &Run) -> String {
    let shard = (run.shard > 0).then(|| format!("shard {}", run.shard));
    let parts = [run.started.clone(), Some(format!("seed {}", run.seed)), shard];
    parts.into_iter().flatten().chain([format!("{:.0} s", run.elapsed_s)]).join(", ")
}

/// A run's timeline up to its last graph. After that it only minimizes, which would pass for a plateau.
fn searching(run: &Run) -> &[Point] {
    let last = run.timeline.last().map(|point| point.graphs);
    &run.timeline[..run.timeline.iter().position(|point| Some(point.graphs) == last).map_or(0, |at| at + 1)]
}

/// How many of `times` have come, as steps from zero to `end`.
fn staircase(times: impl Iterator<Item = f64>, end: f64) -> Vec<(f64, f64)> {
    let times = times.sorted_by(f64::total_cmp).collect_vec();
    let steps = times.iter().zip(0..).flat_map(|(time, n)| [n, n + 1].map(|count| (*time, f64::from(count))));
    [(0.0, 0.0)].into_iter().chain(steps).chain([(end, times.len() as f64)]).collect()
}

/// Every run starts at zero, as shards do. The findings are the folder's, so each counts once.
fn charts(runs: &[Run], causes: &[&Group]) -> [Chart; 2] {
    let name = |at: usize| match runs.len() - at {
        _ if runs.len() == 1 => String::new(),
        ..=COLOURED_RUNS => format!("run {}", at + 1),
        _ => "earlier runs".into(),
    };
    let names = (0..runs.len()).map(name).collect_vec();
    let points = |run| searching(run).iter().map(|point| (point.seconds, point.coverage as f64));
    let lines = runs.iter().map(|run| [(0.0, 0.0)].into_iter().chain(points(run)).collect());
    let coverage: Vec<Line> = names.iter().map(String::as_str).zip(lines).collect();
    let seen = |group: &&Group| group.findings.iter().map(|finding| finding.first_seen_s).collect_vec();
    let earliest = causes.iter().filter_map(|group| seen(group).into_iter().reduce(f64::min));
    let marks = coverage.iter().flat_map(|(_, points)| points).map(|point| point.0);
    let end = marks.chain(causes.iter().flat_map(seen)).fold(0.0, f64::max);
    let unit = if runs.len() > 1 { "seconds into each run" } else { "seconds" };
    let time = Across { unit, axis: Axis::reaching([end], 1.0), mark: None };
    let found = [("causes", staircase(earliest, end)), ("findings", staircase(causes.iter().flat_map(seen), end))];
    [time.chart("Lines and branches reached in TVM", 1.0, &coverage), time.chart("First seen", 1.0, &found)]
}

fn cell(op: &str, route: Route, runs: &[Run], records: &[Record]) -> Option<Cell> {
    let tallies = runs.iter().filter_map(|run| run.routes.get(&route)?.operators.get(op).copied());
    let tally = tallies.reduce(|a, b| OperatorTally {
        ran: a.ran + b.ran,
        guilty: a.guilty + b.guilty,
        failed: a.failed + b.failed,
    })?;
    let blames = |record: &&Record| record.case.route == route && super::drawing::blamed(record).contains(&op);
    Some(Cell { tally, route, findings: records.iter().filter(blames).count() })
}

impl Runs {
    pub fn new(runs: &[Run], records: &[Record], causes: &[&Group]) -> Self {
        let tallies = || runs.iter().flat_map(|run| run.routes.values());
        let routes = runs.iter().flat_map(|run| run.routes.keys().copied()).sorted().dedup().collect_vec();
        let mut verdicts = BTreeMap::new();
        for (verdict, count) in tallies().flat_map(|tally| &tally.verdicts).filter(|(_, count)| **count > 0) {
            *verdicts.entry(*verdict).or_default() += count;
        }
        let row = |op| (op, routes.iter().map(|route| cell(op, *route, runs, records)).collect_vec());
        let rows = KINDS.iter().map(|kind| row(kind.name));
        Self {
            each: runs.iter().map(describe).collect(),
            graphs: verdicts.values().sum(),
            inputs: tallies().map(|tally| tally.executions).sum(),
            verdicts,
            charts: charts(runs, causes),
            operators: rows.filter(|(_, cells)| cells.iter().any(Option::is_some)).collect(),
            routes,
        }
    }
}

#[test]
fn the_last_reductions_are_no_plateau() {
    let point = |seconds, graphs| Point { seconds, graphs, coverage: 7, findings: 0 };
    let run = Run { timeline: vec![point(1.0, 4), point(2.0, 9), point(3.0, 9), point(8.0, 9)], ..Run::default() };
    assert_eq!(searching(&run), &run.timeline[..2]);
    assert_eq!(searching(&Run::default()), []);
}
