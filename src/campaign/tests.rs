use std::time::Duration;

use serde_json::json;
use tempfile::TempDir;

use super::ledger::{Ledger, PATIENCE};
use super::schedule::{Schedule, Task};
use super::{Budget, Plan};
use crate::finding::{Finding, Minimized, Record, Skipped, Store};
use crate::generate::Settings;
use crate::identity::Standing;
use crate::identity::tests::{PADDED, wrong_pool};
use crate::judge::{Bug, Crash, Kind, Symptom};
use crate::route::Route;
use crate::worker::Versions;

const MINIMAL: Standing = Standing { is_minimal: true, is_flaky: false, is_general: false };

fn store() -> (Store, TempDir) {
    let folder = TempDir::new().unwrap();
    (Store::open(folder.path()).unwrap(), folder)
}

fn sight(ledger: &mut Ledger, bug: &Bug) {
    ledger.sight(bug, 1.0, &Versions::default()).unwrap();
}

/// Ends the next reduction at this bug, and says whether that is a new finding.
fn settle(ledger: &mut Ledger, bug: &Bug, standing: Standing) -> bool {
    let (ticket, _) = ledger.take().expect("a sighting waits");
    let finding = Finding::with_standing(bug.clone(), standing, Versions::default());
    let minimized = Minimized { finding, compiles: 0, cause: None, relatives: Default::default() };
    ledger.settle(ticket, Some(minimized)).unwrap().is_some()
}

/// The findings on disk, and how many sightings wait beside them.
fn stored(store: &Store) -> (Vec<Record>, usize) {
    let skipped = &mut Skipped::default();
    (Record::all(store.root(), skipped).unwrap(), Store::waiting(store.root(), skipped).unwrap().len())
}

#[test]
fn every_sighting_is_on_disk_until_a_finding_covers_it() {
    let (store, _folder) = store();
    let mut ledger = Ledger::new(&store, &[]);
    for (attributes, zero_point) in [(PADDED, 3), (PADDED, 4), ("", 5)] {
        sight(&mut ledger, &wrong_pool(Kind::Value, attributes, zero_point));
    }
    let (findings, waiting) = stored(&store);
    assert_eq!((findings.len(), findings[0].is_minimal(), waiting), (1, false, 2));

    assert!(settle(&mut ledger, &wrong_pool(Kind::Value, PADDED, 0), MINIMAL));
    let (findings, waiting) = stored(&store);
    assert_eq!((findings.len(), findings[0].is_minimal()), (1, true));
    assert_eq!((waiting, ledger.waiting()), (1, 1), "the pool without padding is another bug");
}

#[test]
fn another_form_of_a_finding_is_set_aside_and_a_bug_of_other_attributes_or_places_is_not() {
    let (store, _folder) = store();
    let mut ledger = Ledger::new(&store, &[]);
    let mut is_new = |attributes: &str, zero_point, functions: [&str; 3]| {
        let suspect = |function| json!({"file": "a.py", "line": 1, "function": function, "source": "", "reason": "ran", "share": 0.3});
        let bug = wrong_pool(Kind::Value, attributes, zero_point);
        ledger.queue(bug.clone(), 0.0, store.keep_waiting(&bug.case).unwrap());
        let location = serde_json::from_value(json!({"suspects": functions.map(suspect)})).unwrap();
        let finding = Finding { location, ..Finding::with_standing(bug, MINIMAL, Versions::default()) };
        let minimized = Minimized { finding, compiles: 0, cause: None, relatives: Default::default() };
        let (ticket, _) = ledger.take().unwrap();
        ledger.settle(ticket, Some(minimized)).unwrap().is_some()
    };
    let (strided, rounded) = (r#""stride": [1, 2]"#, r#""ceil_mode": true"#);
    assert!(is_new(PADDED, 3, ["first", "helper", "inner"]));
    assert!(!is_new(PADDED, 0, ["second", "helper", "inner"]));
    assert!(is_new(strided, 3, ["first", "helper", "inner"]));
    assert!(is_new(rounded, 3, ["first", "helper", "inner"]));
    assert!(is_new(rounded, 0, ["second", "other", "inner"]));
    assert_eq!((stored(&store).0.len(), store.root().join("twins").read_dir().unwrap().count()), (4, 1));
}

#[test]
fn a_sighting_that_never_shows_again_stays_as_flaky() {
    let (store, _folder) = store();
    let (mut ledger, bug) = (Ledger::new(&store, &[]), wrong_pool(Kind::Value, "", 3));
    sight(&mut ledger, &bug);
    settle(&mut ledger, &bug, Standing { is_flaky: true, ..Standing::default() });
    let (findings, _) = stored(&store);
    assert_eq!((findings.len(), findings[0].summary().flaky), (1, true));
    assert!(ledger.take().is_none());
}

#[test]
fn a_campaign_from_nothing_does_not_replace_a_minimized_finding_with_a_sighting() {
    let (store, _folder) = store();
    let bug = crash(Route::TORCH_RELAY);
    let mut first = Ledger::new(&store, &[]);
    sight(&mut first, &bug);
    settle(&mut first, &bug, MINIMAL);
    sight(&mut Ledger::new(&store, &[]), &bug);
    let (findings, waiting) = stored(&store);
    assert_eq!((findings.len(), findings[0].is_minimal(), waiting), (1, true, 1));
}

fn crash(route: Route) -> Bug {
    let failure = r#"{"stage": "compile", "kind": "ValueError", "message": "no rule", "frames": ["topi/nn.py:pool"]}"#;
    let mut case = wrong_pool(Kind::Value, "", 0).case;
    case.graph.outputs = case.graph.nodes[0].outputs.clone();
    case.route = route;
    case.prune();
    Bug::new(case, Symptom::Crash(Crash::new(serde_json::from_str(failure).unwrap())))
}

#[test]
fn a_known_cause_costs_no_reduction_on_another_route_of_its_tvm() {
    let (store, _folder) = store();
    let mut ledger = Ledger::new(&store, &[]);
    sight(&mut ledger, &crash(Route::TORCH_RELAY));
    sight(&mut ledger, &crash(Route::ONNX_RELAY));
    settle(&mut ledger, &crash(Route::TORCH_RELAY), MINIMAL);
    sight(&mut ledger, &crash(Route::ONNX_RELAY));
    assert_eq!((ledger.waiting(), stored(&store).0.len()), (0, 1));
    sight(&mut ledger, &crash(Route::ONNX_RELAX));
    assert_eq!(ledger.waiting(), 1);
}

#[test]
fn a_crash_that_waits_foretells_its_like_until_it_proves_flaky() {
    let (store, _folder) = store();
    let (mut ledger, bug) = (Ledger::new(&store, &[]), crash(Route::ONNX_RELAX));
    assert!(!ledger.foresees(&bug));
    sight(&mut ledger, &bug);
    assert!(ledger.foresees(&bug) && !ledger.explains(&bug));
    settle(&mut ledger, &bug, Standing { is_flaky: true, ..Standing::default() });
    assert!(!ledger.foresees(&bug));
}

#[test]
fn a_crash_in_conversion_goes_before_a_wrong_result_until_that_is_overdue() {
    for (reductions, is_overdue) in [(PATIENCE - 1, false), (PATIENCE, true)] {
        let (store, _folder) = store();
        let mut ledger = Ledger::new(&store, &[]);
        sight(&mut ledger, &wrong_pool(Kind::Value, "", 3));
        ledger.reductions = reductions;
        let failure = serde_json::from_value(json!({"stage": "convert", "kind": "KeyError"})).unwrap();
        sight(&mut ledger, &Bug::new(crash(Route::ONNX_RELAX).case, Symptom::Crash(Crash::new(failure))));
        assert_eq!(ledger.take().unwrap().1.violation().is_some(), is_overdue);
    }
}

fn schedule(routes: &[Route], budget: Budget) -> Schedule {
    Schedule::new(&Plan {
        settings: routes.iter().copied().map(Settings::new).collect(),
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
    })
}

#[test]
fn each_route_gets_exactly_its_cases() {
    let (store, _folder) = store();
    let routes = [Route::ONNX_RELAX, Route::ONNX_RELAY];
    let (mut schedule, mut ledger, mut counts) =
        (schedule(&routes, Budget::Cases(7)), Ledger::new(&store, &[]), [0; 2]);
    while let task @ Task::Fuzz(route, count) = schedule.next(&mut ledger) {
        counts[usize::from(route == routes[1])] += count;
        schedule.finished(&task, Duration::ZERO);
    }
    assert_eq!(counts, [7, 7]);
}

#[test]
fn a_job_waits_for_what_another_may_find_and_reduces_it_after_the_budget() {
    let (store, _folder) = store();
    let (mut schedule, mut ledger) = (schedule(&[Route::TORCH_RELAY], Budget::Cases(1)), Ledger::new(&store, &[]));
    let fuzzing = schedule.next(&mut ledger);
    assert!(matches!(schedule.next(&mut ledger), Task::Wait));
    sight(&mut ledger, &wrong_pool(Kind::Value, "", 0));
    schedule.finished(&fuzzing, Duration::ZERO);
    let reducing = schedule.next(&mut ledger);
    assert!(matches!((&reducing, schedule.next(&mut ledger)), (Task::Reduce(..), Task::Wait)));
    schedule.finished(&reducing, Duration::ZERO);
    assert!(matches!(schedule.next(&mut ledger), Task::Stop));
}
