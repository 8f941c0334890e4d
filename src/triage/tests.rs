use std::cell::Cell;
use std::fs;

use serde_json::json;
use tempfile::TempDir;

use super::id_tests::wrong_pool;
use std::path::Path;

use itertools::Itertools;

use super::*;
use crate::case::{Case, Verdict};
use crate::oracle::{Harness, Kind};
use crate::report::repro::repro;
use crate::route::Route;
use crate::runner::Versions;
use crate::stand_in::{Fault, chain, first_bug, minimized, pool, recorded, relax};
use crate::store::{Record, Summary, by_cause, case_files, write_atomically};

fn wrong_average() -> Harness {
    relax(|_, node| (node.op.name() == "avg_pool2d").then_some(Fault::Off(-1.0)))
}

fn three_pools() -> Case {
    chain(&[pool("max", false), pool("avg", true), pool("max", true)])
}

#[test]
fn a_wrong_result_is_minimized_to_its_operator_and_one_element() {
    let Finding { title, bug, standing, .. } = minimized(&mut wrong_average(), &three_pools());
    assert_eq!((&*title, standing.is_minimal), ("avg_pool2d is one step low", true));
    assert_eq!((bug.case.graph.nodes.len(), &bug.case.graph.inputs[0].shape[..]), (1, &[1; 4][..]));
}

#[test]
fn a_reduction_that_is_stopped_keeps_its_smallest_case() {
    let (tvm, calls) = (&mut wrong_average(), Cell::new(0));
    let (bug, is_small) = (first_bug(tvm, &three_pools()), |case: &Case| case.graph.nodes.len() == 1);
    let watcher = |smallest: &Case, spent: f64| calls.replace(calls.get() + 1) > 0 && spent > 0.0 && is_small(smallest);
    let finding = shrink(tvm, &bug, &watcher).unwrap().unwrap().finding;
    assert!(
        !finding.standing.is_minimal && is_small(&finding.bug.case) && finding.bug.case.graph.inputs[0].shape != [1; 4]
    );
}

#[test]
fn a_reduction_of_a_hang_ends_with_its_budget() {
    let hang =
        serde_json::from_value::<crate::runner::Failure>(json!({"stage": "compile", "kind": "SIGALRM", "died": true}));
    let hang = hang.unwrap();
    let tvm = &mut relax(move |_, node| (node.op.name() == "avg_pool2d").then(|| Fault::Fails(hang.clone())));
    let finding = minimized(tvm, &three_pools());
    assert!(tvm.work < 3 * super::minimize::BUDGET, "it took {}", tvm.work);
    assert!(finding.bug.verdict() == Verdict::Timeout && finding.bug.case.graph.nodes.len() < 3);
}

#[test]
fn replay_tells_the_same_bug_from_a_fix_another_bug_and_a_sick_machine() {
    let stored = minimized(&mut wrong_average(), &three_pools());
    let replayed =
        |fault: fn() -> Option<Fault>| replay(&mut relax(move |_, _| fault()), Path::new(""), &stored.case()).unwrap();
    let (same, fixed, other) =
        (replayed(|| Some(Fault::Off(-1.0))), replayed(|| None), replayed(|| Some(Fault::Off(1.0))));
    assert_eq!([same.status, fixed.status, other.status], [Status::Expected, Status::Fixed, Status::Regressed]);
    assert!(same.outcome.id == Some(stored.id.clone()) && other.outcome.id.is_some_and(|id| id != stored.id));
    assert_eq!(fixed.observed.unwrap().verdict, Verdict::Match);
    let sick = replayed(|| Some(Fault::Fails(recorded("machine/full_disk"))));
    assert_eq!((sick.outcome.verdict, sick.observed), (Verdict::Undecided, None));
}

#[test]
fn the_first_wrong_pass_is_named() {
    let tvm = &mut relax(|case, _| {
        case.options.passes.iter().any(|pass| pass.name() == "FoldConstant").then_some(Fault::Off(9.0))
    });
    let mut case = chain(&[pool("avg", false)]);
    case.options.passes =
        ["CanonicalizeBindings", "FoldConstant", "DeadCodeElimination"].map(|name| name.parse().unwrap()).into();
    let bug = first_bug(tvm, &case);
    assert_eq!(locate::locate(tvm, &bug, None).unwrap().pass.as_deref(), Some("FoldConstant"));
}

#[test]
fn an_error_message_cannot_break_out_of_a_repro() {
    let mut finding = Finding::new(wrong_pool(Kind::Value, "", 0), true, 0.0, Versions::default());
    finding.title = "bad\nimport evil\r\"\"\"".into();
    let repro = repro(&finding).unwrap();
    assert_eq!(repro.lines().filter(|line| line.contains("evil")).collect_vec(), ["#   bad import evil \"\"\""]);
}

#[test]
fn a_link_and_a_pipe_are_written_through() {
    let folder = TempDir::new().unwrap();
    let [file, link] = ["file", "link"].map(|name| folder.path().join(name));
    std::os::unix::fs::symlink(&file, &link).unwrap();
    write_atomically(&link, "text").unwrap();
    assert!(link.is_symlink() && fs::read(file).unwrap() == b"text");
    let (reader, writer) = std::io::pipe().unwrap();
    write_atomically(Path::new(&format!("/dev/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&writer))), "text").unwrap();
    drop(writer);
    assert_eq!(std::io::read_to_string(reader).unwrap(), "text");
}

#[test]
fn no_case_under_a_folder_is_passed_over() {
    let folder = TempDir::new().unwrap();
    let cases =
        ["case.json", "deep/er/a.json", "out/findings/x/case.json", "out/mine.json", "out/twins/y.json", "z.JSON"];
    let others = ["out/campaign.json", "out/findings/x/evidence.json", "out/seeds/s.json", ".git/a.json"];
    for path in cases.iter().chain(&others).map(|name| folder.path().join(name)) {
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, "")).unwrap();
    }
    assert_eq!(case_files(folder.path()).unwrap(), cases.map(|name| folder.path().join(name)));
}

#[test]
fn causes_lead_with_relax_and_end_with_the_faults_of_the_build() {
    let summary = |route, cause: &str, build_fault| {
        let finding = Finding::new(wrong_pool(Kind::Value, "", 0), true, 0.0, Versions::default());
        let mut summary = Summary { cause: cause.into(), build_fault, ..Record::of(&finding, Path::new("")).summary() };
        summary.outcome.route = route;
        summary
    };
    let findings = [
        summary(Route::OnnxRelay, "build", true),
        summary(Route::TorchRelay, "old", false),
        summary(Route::OnnxRelax, "today's", false),
        summary(Route::OnnxRelay, "old", false),
    ];
    let groups: Vec<_> = by_cause(&findings).iter().map(|group| (group.cause, group.findings.len())).collect();
    assert_eq!(groups, [("today's", 1), ("old", 2), ("build", 1)]);
}
