use super::spectrum::{RunKind, TracedRun, suspects};
use super::trace::{Function, Trace};
use super::*;
use crate::oracle::Kind;
use crate::route::Route;
use crate::target::Options;
use crate::triage::id_tests::{PADDED, wrong_pool};

const IMPORTER: &str = "relay/frontend/pytorch.py";

/// A trace of functions that each run these lines in order.
fn trace(functions: &[(&str, &str, &[u32])]) -> Trace {
    let function = |(file, name, lines): &(&str, &str, &[u32])| Function {
        file: file.to_string(),
        name: name.to_string(),
        steps: [0].iter().chain(*lines).copied().zip(lines.iter().copied()).collect(),
        ..Function::default()
    };
    Trace { functions: functions.iter().map(function).collect(), ..Trace::default() }
}

fn ranked(failing: &Trace, runs: &[(RunKind, Trace)]) -> Vec<(String, u32, Reason)> {
    let runs: Vec<_> = runs.iter().map(|(kind, trace)| TracedRun::new(*kind, trace)).collect();
    let suspects = suspects(&wrong_pool(Kind::Value, "", 0), failing, &runs);
    suspects.into_iter().map(|suspect| (suspect.function, suspect.line, suspect.reason)).collect()
}

#[test]
fn what_only_the_failing_case_runs_goes_first_and_what_all_graphs_run_last() {
    let (driver, pool) = ((IMPORTER, "driver", &[1, 2, 3][..]), (IMPORTER, "pool", &[10, 11][..]));
    let failing = trace(&[driver, pool, (IMPORTER, "padding", &[20])]);
    let runs = [(RunKind::PassingUnrelated, trace(&[driver])), (RunKind::Neighbour, trace(&[driver, pool]))];
    let ranked = ranked(&failing, &runs);
    assert_eq!(ranked[0], ("padding".into(), 20, Reason::OnlyWhenFailing));
    assert_eq!((&*ranked[1].0, ranked[1].2, ranked.len()), ("pool", Reason::OnlyForItsOperators, 2));
}

#[test]
fn a_branch_that_is_skipped_is_laid_to_its_condition() {
    let passing = [(RunKind::Neighbour, trace(&[(IMPORTER, "pool", &[10, 11, 12, 13])]))];
    assert_eq!(ranked(&trace(&[(IMPORTER, "pool", &[10, 11, 13])]), &passing)[0].1, 11);
}

#[test]
fn a_bug_that_shows_through_another_importer_is_not_the_importers() {
    let legalizer = ("relax/transform/legalize_ops/nn.py", "legalize", &[5, 6][..]);
    let failing = trace(&[(IMPORTER, "pool", &[10, 11]), legalizer]);
    let other = trace(&[("relay/frontend/onnx.py", "Pool", &[30]), legalizer]);
    assert_eq!(ranked(&failing, &[(RunKind::Failing, other.clone())])[0].0, "legalize");
    assert_eq!(ranked(&failing, &[(RunKind::Respelled, other)])[0].0, "pool");
}

#[test]
fn a_difference_is_lost_where_a_passing_neighbour_comes_to_the_same_module() {
    let functions = trace(&[(IMPORTER, "pool", &[10]), ("relax/transform/legalize_ops/nn.py", "legalize", &[5])]);
    let module = |imported: &str| Trace {
        imported: Some(imported.into()),
        lowered: Some("kernels".into()),
        ..functions.clone()
    };
    assert_eq!(ranked(&module("a"), &[(RunKind::Neighbour, module("a"))])[0].0, "pool");
    assert_eq!(ranked(&module("a"), &[(RunKind::Neighbour, module("b"))])[0].0, "legalize");
}

#[test]
fn a_line_that_rounds_is_suspected_of_one_step_and_one_that_hands_on_is_not() {
    let mut failing = trace(&[(IMPORTER, "pool", &[10, 11, 12]), (IMPORTER, "bound", &[20])]);
    failing.functions[0].lines = [(11, "rounding=rounding,".into())].into();
    failing.functions[1].lines = [(20, "return round(x / scale)".into())].into();
    let first = |kind| suspects(&wrong_pool(kind, "", 0), &failing, &[]).remove(0).function;
    assert_eq!([first(Kind::OneStep), first(Kind::Value)], ["bound", "pool"]);
}

#[test]
fn a_pass_in_cpp_has_no_python_to_suspect() {
    let mut failing = trace(&[(IMPORTER, "pool", &[10]), ("relax/transform/legalize_ops/nn.py", "legalize", &[5])]);
    failing.functions[1].pass = Some("FoldConstant".into());
    failing.keep_within(Some("FoldConstant"));
    assert_eq!(ranked(&failing, &[]), []);
}

#[test]
fn a_cause_ignores_grids_and_the_size_of_an_error_but_tells_attributes_apart() {
    let suspects = suspects(&wrong_pool(Kind::Value, "", 0), &trace(&[(IMPORTER, "pool", &[10])]), &[]);
    let location = Location { suspects, ..Location::default() };
    let cause = |kind, attributes, zero_point| cause(&wrong_pool(kind, attributes, zero_point), &location).unwrap();
    assert_eq!(cause(Kind::Value, "", 0), cause(Kind::OneStep, "", 9));
    assert_ne!(cause(Kind::Value, "", 0), cause(Kind::Value, PADDED, 0));
    assert_ne!(cause(Kind::Value, "", 0), cause(Kind::Shape, "", 0));
}

#[test]
fn every_route_has_two_plainest_graphs() {
    for route in Route::ALL {
        let [first, second] = plainest(route, &Options::default()).unwrap_or_else(|| panic!("{route}"));
        assert_ne!(first.graph.nodes[0].op.name(), second.graph.nodes[0].op.name());
    }
}
