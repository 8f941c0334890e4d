use std::fs;
use std::time::Duration;

use tempfile::TempDir;

use super::ledger::{Ledger, PATIENCE, Settled};
use super::schedule::{Schedule, Source, Task};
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
    let (ticket, bug) = ledger.take(|_| true).unwrap().expect("an occurrence waits");
    let (settled, _) =
        settle(tvm, (known, &Default::default()), &bug, &|_, _| false, |found| ledger.like(found)).unwrap();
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
    let (ticket, _) = ledger.take(|_| true).unwrap().unwrap();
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
    assert!(reduce_next(ledger, known, &mut relax(|_, _| None)).is_none() && ledger.take(|_| true).unwrap().is_none());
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
        assert_eq!(ledger.take(|_| true).unwrap().unwrap().1.violation().is_some(), is_overdue);
    }
}

/// The nodes of the finding that a gate makes of a case's first failure, if it makes one.
fn gated(base: Harness, head: Harness, ops: &[serde_json::Value]) -> Option<Vec<crate::ir::Node>> {
    let ((store, _folder), known, tvm) = (store(), &Known::default(), &mut head.with_base(Some(base)));
    let ledger = &mut Ledger::new(&store, known);
    add(ledger, tvm, ops);
    let found = reduce_next(ledger, known, tvm);
    assert_eq!(stored(&store), (Vec::from_iter(found.iter().map(|_| true)), 0));
    Some(crate::store::load_case(&found?.outcome.path).unwrap().graph.nodes)
}

#[test]
fn a_gate_keeps_a_second_bug_of_an_operator_from_sliding_to_the_first() {
    let base = || relax(|_, node| (!is_strided(node)).then_some(Fault::Off(9.0)));
    let head = || relax(|_, _| Some(Fault::Off(9.0)));
    assert!(matches!(&gated(base(), head(), &[pool("avg", true)]).unwrap()[..], [node] if is_strided(node)));
    assert!(gated(base(), head(), &[pool("avg", false)]).is_none());
}

#[test]
fn a_gate_takes_another_side_for_another_bug() {
    let off = |steps| relax(move |_, _| Some(Fault::Off(steps)));
    assert!(gated(off(-1.0), off(1.0), &[pool("max", false)]).is_some());
    assert!(gated(off(1.0), off(1.0), &[pool("max", false)]).is_none());
}

#[test]
fn an_old_bug_that_a_fix_uncovers_in_a_graph_is_not_brought_by_it() {
    let base = relax(|_, node| match node.op.name() {
        "avg_pool2d" => Some(Fault::Fails(recorded("relax/constant_pad"))),
        _ => Some(Fault::Off(9.0)),
    });
    let head = relax(|_, node| (node.op.name() == "max_pool2d").then_some(Fault::Off(9.0)));
    assert!(gated(base, head, &[pool("avg", false), pool("max", false)]).is_none());
}

#[test]
fn a_known_bug_excuses_what_lay_behind_a_fix_only_if_the_base_has_it() {
    let stored = [crate::stand_in::minimized(&mut max_pools(true), &chain(&[pool("max", false)])).case()];
    for (has_it, change) in [true, false].map(|has_it| (has_it, Change::default())) {
        let base = relax(move |_, node| match node.op.name() {
            "max_pool2d" if has_it => Some(Fault::Off(9.0)),
            _ => Some(Fault::Fails(recorded("relax/constant_pad"))),
        });
        let tvm = &mut max_pools(true).with_base(Some(base));
        let bug = first_bug(tvm, &chain(&[pool("avg", false), pool("max", false)]));
        let said = Gate::new(&change, &stored).explain(tvm, &Known::default(), &bug).unwrap();
        assert_eq!(matches!(said.unwrap(), crate::triage::Explanation::Known(_)), has_it);
    }
}

fn max_pools(is_wrong: bool) -> Harness {
    relax(move |_, node| (is_wrong && node.op.name() == "max_pool2d").then_some(Fault::Off(9.0)))
}

/// A short campaign on max pools, which resumes the folder.
fn resume(folder: &std::path::Path, shard: u16, is_wrong: bool) -> Report {
    let (store, skipped) = (Store::open(folder).unwrap(), &mut Skipped::default());
    let (records, plan) = (Record::all(folder, skipped).unwrap(), plan(&[Route::TfliteRelax], Budget::Cases(15)));
    let plan = Plan {
        constraints: vec![Constraints { ops: Some(vec!["max_pool2d"]), ..plan.constraints[0].clone() }],
        corpus: records.iter().map(|record| record.case.clone()).collect(),
        retests: records.into_iter().map(|Record { case, path, .. }| Retest { case, file: Some(path) }).collect(),
        shard,
        jobs: 1,
        ..plan
    };
    run(&plan, &|| max_pools(is_wrong), &store, History::load(folder, skipped).unwrap(), &Silent).unwrap()
}

#[test]
fn a_finding_becomes_fixed_and_reopens_by_itself_and_keeps_its_history() {
    use crate::case::State::{Fixed, Open};
    let folder = TempDir::new().unwrap();
    let found = resume(folder.path(), 0, true).findings.remove(0);
    let id = found.outcome.id.unwrap();
    let (mended, broken) = (resume(folder.path(), 0, false), resume(folder.path(), 0, true));
    assert!(mended.fixed.contains(&id) && !mended.has_news);
    assert!(broken.reopened.contains(&id) && broken.has_news && broken.findings.is_empty());
    let now = Record::load(&found.outcome.path, &mut Skipped::default()).unwrap().unwrap().summary();
    assert_eq!(now.history.iter().map(|event| event.state).collect::<Vec<_>>(), [Fixed, Open]);
    assert!(now.first_seen.is_some() && now.first_seen == found.first_seen && crate::store::is_unedited(&now.dir));
}

#[test]
fn a_shard_does_not_minimize_what_the_one_beside_it_has() {
    let parent = TempDir::new().unwrap();
    let [first, second, other] =
        [("1", 1), ("2", 2), ("3", 0)].map(|(name, at)| resume(&parent.path().join(name), at, true));
    assert!(!first.findings.is_empty() && !other.findings.is_empty());
    assert!(second.findings.is_empty() && second.reductions == 0 && !second.known.is_empty());
}

struct Silent;

impl Observer for Silent {
    fn found(&self, _: &Finding, _: &Summary) {}

    fn progress(&self, _: &dyn Fn() -> Report, _: Option<(&Case, f64)>) {}
}

#[test]
fn a_panic_on_one_graph_costs_that_graph_and_hangs_no_job() {
    let ((store, folder), plan) = (store(), plan(&[Route::TfliteRelax], Budget::Cases(10)));
    // Two jobs draw in no fixed order, so the graph is whichever comes first.
    let first = Arc::new(std::sync::OnceLock::new());
    let harness = &|| {
        let first = first.clone();
        relax(move |case, _| (*first.get_or_init(|| case.graph.clone()) == case.graph).then(|| panic!("ours")))
    };
    let history = History::load(folder.path(), &mut Skipped::default()).unwrap();
    let report = run(&plan, harness, &store, history, &Silent).unwrap();
    let tally = &report.run.routes[&Route::TfliteRelax];
    assert_eq!((tally.graphs(), report.own_errors, report.error.is_none()), (10, vec!["a panic: ours".into()], true));
    assert!(tally.verdicts[&crate::Verdict::Undecided] > 0 && tally.compiled > 0, "{tally:?}");
}

fn plan(routes: &[Route], budget: Budget) -> Plan {
    Plan {
        constraints: routes.iter().copied().map(Constraints::new).collect(),
        gpu_route: None,
        budget,
        seed: 0,
        shard: 0,
        jobs: 2,
        strict: false,
        timeout: Duration::from_secs(1),
        corpus: vec![],
        seeds: vec![],
        unreduced: vec![],
        retests: vec![],
        change: None,
        without: vec![],
    }
}

#[test]
fn each_route_gets_exactly_its_cases() {
    let ((store, _folder), known) = (store(), &Known::default());
    let routes = [Route::OnnxRelax, Route::OnnxRelay];
    let (mut schedule, mut ledger, mut counts) =
        (Schedule::new(&plan(&routes, Budget::Cases(7))), Ledger::new(&store, known), [0; 2]);
    while let task @ Task::Fuzz(lane, count) = schedule.next(&mut ledger).unwrap() {
        counts[usize::from(lane.route == routes[1])] += count;
        schedule.finished(&task, Duration::ZERO);
    }
    assert_eq!(counts, [7, 7]);
}

#[test]
fn emulated_gpus_get_a_quarter_of_the_time_of_relax() {
    let ((store, _folder), known) = (store(), &Known::default());
    let routes = [Route::OnnxRelax, Route::TorchRelax, Route::OnnxRelay];
    let plan = Plan { gpu_route: Some(routes[0]), ..plan(&routes, Budget::Time(Duration::from_secs(3600))) };
    let (mut schedule, mut ledger, mut seconds) = (Schedule::new(&plan), Ledger::new(&store, known), 0);
    for _ in 0..600 {
        let task = schedule.next(&mut ledger).unwrap();
        seconds += u32::from(matches!(task, Task::Fuzz(lane, _) if lane.source == Source::Gpus));
        schedule.finished(&task, Duration::from_secs(1));
    }
    assert!((95..=100).contains(&seconds), "{seconds} of Relax's 400");
}

#[test]
fn node_tests_get_a_share_of_a_timed_campaign_that_names_no_operators() {
    let ((store, _folder), known) = (store(), &Known::default());
    let share = |budget, ops| {
        let constraints = vec![Constraints { ops, ..Constraints::new(Route::OnnxRelax) }];
        let (mut schedule, mut ledger) =
            (Schedule::new(&Plan { constraints, ..plan(&[], budget) }), Ledger::new(&store, known));
        let mut round = |_: &u32| {
            let task = schedule.next(&mut ledger).unwrap();
            schedule.finished(&task, Duration::from_secs(1));
            matches!(task, Task::Fuzz(lane, _) if lane.source == Source::NodeTests)
        };
        (0..1000).filter(&mut round).count() / 10
    };
    let hour = Budget::Time(Duration::from_secs(3600));
    assert_eq!([share(hour, None), share(hour, Some(vec!["relu"])), share(Budget::Cases(9000), None)], [19, 0, 0]);
}

#[test]
fn a_reduction_that_would_outlast_its_share_waits_for_the_end() {
    let ((store, _folder), known) = (store(), &Known::default());
    let plan = plan(&[Route::TfliteRelax], Budget::Time(Duration::from_secs(3600)));
    let (mut schedule, mut ledger) = (Schedule::new(&plan), Ledger::new(&store, known));
    let slow = schedule.next(&mut ledger).unwrap();
    schedule.finished(&slow, Duration::from_secs(600));
    add(&mut ledger, &mut two_bugs(), &[pool("max", false)]);
    assert!(matches!(schedule.next(&mut ledger).unwrap(), Task::Fuzz(..)) && ledger.has_queued());
}

#[test]
fn a_job_waits_for_what_another_may_find_and_reduces_it_after_the_budget() {
    let ((store, _folder), known) = (store(), &Known::default());
    let (mut schedule, mut ledger) =
        (Schedule::new(&plan(&[Route::TorchRelay], Budget::Cases(1))), Ledger::new(&store, known));
    let fuzzing = schedule.next(&mut ledger).unwrap();
    assert!(matches!(schedule.next(&mut ledger).unwrap(), Task::Wait));
    add(&mut ledger, &mut two_bugs(), &[pool("max", false)]);
    schedule.finished(&fuzzing, Duration::ZERO);
    let reducing = schedule.next(&mut ledger).unwrap();
    assert!(matches!((&reducing, schedule.next(&mut ledger).unwrap()), (Task::Reduce(..), Task::Wait)));
    schedule.finished(&reducing, Duration::ZERO);
    assert!(matches!(schedule.next(&mut ledger).unwrap(), Task::Stop));
}
