use std::fs;
use std::time::Duration;

use tempfile::TempDir;

use super::ledger::{Ledger, PATIENCE, Settled};
use super::schedule::{Schedule, Task};
use super::settle::settle;
use super::*;
use crate::runner::Versions;
use crate::stand_in::{Fault, chain, first_bug, is_strided, pool, recorded, relax};
use crate::store::{Skipped, layout};
use crate::triage::Standing;

fn store() -> (Store, TempDir) {
    let folder = TempDir::new().unwrap();
    (Store::open(folder.path()).unwrap(), folder)
}

/// Both pools are wrong, the average only where it has a stride.
fn two_bugs() -> Harness {
    relax(|_, node| (node.op.name() == "max_pool2d" || is_strided(node)).then_some(Fault::Off(9.0)))
}

fn add(ledger: &mut Ledger, tvm: &mut Harness, ops: &[serde_json::Value]) {
    ledger.add(first_bug(tvm, &chain(ops)), 1.0, &Versions::default()).unwrap();
}

/// Minimizes the next occurrence, and gives its finding if that is new.
fn reduce_next(ledger: &mut Ledger, known: &Known, tvm: &mut Harness) -> Option<Summary> {
    let (ticket, bug) = ledger.take().expect("an occurrence waits");
    let (settled, _) = settle(tvm, known, &bug, &|_, _| false, |found| ledger.like(found)).unwrap();
    ledger.settle(ticket, settled).unwrap().map(|(_, summary)| summary)
}

/// Whether each finding on disk is minimized, and how many occurrences wait beside them.
fn stored(store: &Store) -> (Vec<bool>, usize) {
    let skipped = &mut Skipped::default();
    let findings = Record::all(store.root(), skipped).unwrap().iter().map(Record::is_minimal).collect();
    (findings, Store::waiting(store.root(), skipped).unwrap().len())
}

#[test]
fn every_occurrence_is_on_disk_until_a_finding_explains_it() {
    let ((store, _folder), known, tvm) = (store(), &Known::default(), &mut two_bugs());
    let ledger = &mut Ledger::new(&store, known);
    add(ledger, tvm, &[pool("avg", true)]);
    add(ledger, tvm, &[pool("avg", false), pool("avg", true)]);
    add(ledger, tvm, &[pool("avg", false), pool("avg", false), pool("max", false)]);
    assert_eq!(stored(&store), (vec![false, false], 1));
    assert_eq!(reduce_next(ledger, known, tvm).unwrap().outcome.blamed_op.unwrap(), "avg_pool2d");
    assert_eq!((stored(&store), ledger.waiting()), ((vec![true, false], 0), 1));
}

#[test]
fn two_bugs_with_one_error_are_two_findings_and_stay_two_in_a_merge() {
    let tvm = &mut relax(|_, node| {
        node.op.name().contains("pool").then(|| Fault::Fails(recorded("relax/pow_types_float32_int32")))
    });
    let shards = [["avg", "max"], ["max", "avg"]].map(|kinds| {
        let ((store, folder), known) = (store(), &Known::default());
        let ledger = &mut Ledger::new(&store, known);
        let [first, second] = kinds.map(|kind| {
            add(ledger, tvm, &[pool(kind, false)]);
            reduce_next(ledger, known, tvm).unwrap().outcome.id.unwrap()
        });
        assert_eq!(second, first + "-2");
        folder
    });
    let (joined, _folder) = store();
    let merged = merge(&shards.each_ref().map(|shard| shard.path().into()), &joined, &mut Skipped::default()).unwrap();
    let records = Record::all(joined.root(), &mut Skipped::default()).unwrap();
    let mut blamed: Vec<_> = records.iter().filter_map(|record| record.summary().outcome.blamed_op).collect();
    blamed.sort();
    assert_eq!((merged.added.len(), blamed), (2, vec!["avg_pool2d".into(), "max_pool2d".into()]));
}

#[test]
fn no_campaign_replaces_or_removes_a_report_that_the_user_has_edited() {
    let ((store, _folder), tvm) = (store(), &mut two_bugs());
    let mut edited = vec![];
    let mut edit = |summary: &Summary| {
        edited.push(summary.dir.join("report.md"));
        fs::write(summary.dir.join("report.md"), "notes").unwrap();
    };
    for is_first in [true, false] {
        let known = &Known::default();
        let ledger = &mut Ledger::new(&store, known);
        add(ledger, tvm, &[pool("max", true)]);
        ledger.summaries().iter().filter(|_| is_first).for_each(&mut edit);
        reduce_next(ledger, known, tvm).iter().filter(|_| is_first).for_each(&mut edit);
    }
    assert_eq!(edited.iter().map(|file| fs::read_to_string(file).unwrap()).collect::<Vec<_>>(), ["notes"; 2]);
    assert_eq!(stored(&store), (vec![true], 0));
}

#[test]
fn a_crash_that_is_traced_to_a_bug_with_a_full_queue_is_not_lost() {
    let ((store, _folder), known, tvm) = (store(), &Known::default(), &mut two_bugs());
    let ledger = &mut Ledger::new(&store, known);
    add(ledger, &mut relax(|_, _| Some(Fault::Fails(recorded("relax/constant_pad")))), &[pool("avg", false)]);
    let (ticket, _) = ledger.take().unwrap();
    (0..20).for_each(|_| add(ledger, tvm, &[pool("max", false)]));
    let before = ledger.waiting();
    ledger
        .settle(ticket, Settled::Effect(first_bug(tvm, &chain(&[pool("max", true)])).into(), Versions::default()))
        .unwrap();
    assert_eq!((before, ledger.waiting()), (9, 9));
}

#[test]
fn an_occurrence_that_never_shows_again_stays_as_flaky() {
    let ((store, _folder), known) = (store(), &Known::default());
    let ledger = &mut Ledger::new(&store, known);
    add(ledger, &mut two_bugs(), &[pool("max", false)]);
    assert!(reduce_next(ledger, known, &mut relax(|_, _| None)).is_none() && ledger.take().is_none());
    let [record] = &Record::all(store.root(), &mut Skipped::default()).unwrap()[..] else { panic!("one finding") };
    assert!(Standing::recorded(&record.expected).is_flaky && ledger.has_news());
}

#[test]
fn what_was_not_judged_outlives_a_resume_and_a_merge() {
    let ((shard, folder), (joined, _folder), known) = (store(), store(), &Known::default());
    for kind in ["avg", "max"] {
        let judgement = crate::oracle::Judgement::noting(crate::Verdict::Undecided, "only when packed".into());
        Ledger::new(&shard, known).keep_unjudged(&chain(&[pool(kind, false)]), &judgement).unwrap();
    }
    shard.add(layout::MODELS, "model", b"{}").unwrap();
    (0..2).for_each(|_| drop(merge(&[folder.path().into()], &joined, &mut Skipped::default()).unwrap()));
    assert_eq!(
        [layout::UNJUDGED, layout::MODELS].map(|name| joined.root().join(name).read_dir().unwrap().count()),
        [2, 1]
    );
}

#[test]
fn a_crash_in_conversion_goes_before_a_wrong_result_until_that_is_overdue() {
    for (reductions, is_overdue) in [(PATIENCE - 1, false), (PATIENCE, true)] {
        let ((store, _folder), known) = (store(), &Known::default());
        let ledger = &mut Ledger::new(&store, known);
        add(ledger, &mut two_bugs(), &[pool("max", false)]);
        ledger.reductions = reductions;
        add(ledger, &mut relax(|_, _| Some(Fault::Fails(recorded("relax/constant_pad")))), &[pool("avg", false)]);
        assert_eq!(ledger.take().unwrap().1.violation().is_some(), is_overdue);
    }
}

struct Silent;

impl Observer for Silent {
    fn found(&self, _: &Finding, _: &Summary) {}

    fn progress(&self, _: &dyn Fn() -> Report, _: Option<(&Case, f64)>) {}
}

#[test]
fn a_panic_on_one_graph_costs_that_graph_and_hangs_no_job() {
    let ((store, folder), plan) = (store(), plan(&[Route::TfliteRelax], Budget::Cases(10)));
    let plan = Plan {
        constraints: vec![Constraints { ops: Some(vec!["relu", "add"]), ..plan.constraints[0].clone() }],
        ..plan
    };
    let harness = &|| relax(|_, node| (node.op.name() == "add").then(|| panic!("ours")));
    let history = History::load(folder.path(), &mut Skipped::default()).unwrap();
    let report = run(&plan, harness, &store, history, &Silent).unwrap();
    let tally = &report.run.routes[&Route::TfliteRelax];
    assert_eq!((tally.graphs(), report.own_errors, report.error.is_none()), (10, vec!["a panic: ours".into()], true));
    assert!(tally.verdicts[&crate::Verdict::Undecided] > 0 && tally.compiled > 0, "{tally:?}");
}

fn plan(routes: &[Route], budget: Budget) -> Plan {
    Plan {
        constraints: routes.iter().copied().map(Constraints::new).collect(),
        budget,
        seed: 0,
        shard: 0,
        jobs: 2,
        strict: false,
        timeout: Duration::from_secs(1),
        corpus: vec![],
        seeds: vec![],
        unreduced: vec![],
        without: vec![],
    }
}

#[test]
fn each_route_gets_exactly_its_cases() {
    let ((store, _folder), known) = (store(), &Known::default());
    let routes = [Route::OnnxRelax, Route::OnnxRelay];
    let (mut schedule, mut ledger, mut counts) =
        (Schedule::new(&plan(&routes, Budget::Cases(7))), Ledger::new(&store, known), [0; 2]);
    while let task @ Task::Fuzz(route, count) = schedule.next(&mut ledger) {
        counts[usize::from(route == routes[1])] += count;
        schedule.finished(&task, Duration::ZERO);
    }
    assert_eq!(counts, [7, 7]);
}

#[test]
fn a_job_waits_for_what_another_may_find_and_reduces_it_after_the_budget() {
    let ((store, _folder), known) = (store(), &Known::default());
    let (mut schedule, mut ledger) =
        (Schedule::new(&plan(&[Route::TorchRelay], Budget::Cases(1))), Ledger::new(&store, known));
    let fuzzing = schedule.next(&mut ledger);
    assert!(matches!(schedule.next(&mut ledger), Task::Wait));
    add(&mut ledger, &mut two_bugs(), &[pool("max", false)]);
    schedule.finished(&fuzzing, Duration::ZERO);
    let reducing = schedule.next(&mut ledger);
    assert!(matches!((&reducing, schedule.next(&mut ledger)), (Task::Reduce(..), Task::Wait)));
    schedule.finished(&reducing, Duration::ZERO);
    assert!(matches!(schedule.next(&mut ledger), Task::Stop));
}
