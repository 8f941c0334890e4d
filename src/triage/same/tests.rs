use super::*;
use crate::case::Case;
use crate::oracle::Harness;
use crate::stand_in::{Fault, chain, first_bug, is_strided, minimized, pool, recorded, relax};
use crate::store::load_cases;

/// An error that the stand-in gives for whichever operator it is told to.
const GENERIC: &str = "relax/pow_types_float32_int32";

fn crashing_on(ops: &'static [&str]) -> Harness {
    relax(|_, node| ops.contains(&node.op.name()).then(|| Fault::Fails(recorded(GENERIC))))
}

fn off_by(steps: f64) -> Harness {
    relax(move |_, node| (node.op.name() == "avg_pool2d").then_some(Fault::Off(steps)))
}

/// The operators of what is left unexplained of a case's first bug, on a TVM that knows `stored`.
fn unexplained(harness: &mut Harness, stored: &Case, case: &Case) -> Option<Vec<&'static str>> {
    let bug = first_bug(harness, case);
    match Known::of([stored]).explain(harness, &bug).unwrap() {
        Explanation::Known(_) => None,
        Explanation::New(rest) => Some(rest.case.graph.nodes.iter().map(|node| node.op.name()).collect()),
    }
}

#[test]
fn a_known_crash_explains_its_own_operator_and_no_other_with_the_same_error() {
    let [both, max] = [chain(&[pool("avg", true), pool("max", false)]), chain(&[pool("max", false)])];
    let stored = &minimized(&mut crashing_on(&["avg_pool2d"]), &both).case();
    assert_eq!(unexplained(&mut crashing_on(&["avg_pool2d"]), stored, &both), None);
    for case in [both, max] {
        assert_eq!(
            unexplained(&mut crashing_on(&["avg_pool2d", "max_pool2d"]), stored, &case),
            Some(vec!["max_pool2d"])
        );
    }
}

#[test]
fn a_stored_bug_explains_nothing_once_its_own_case_passes_or_fails_otherwise() {
    let (plain, strided) = (chain(&[pool("avg", false)]), chain(&[pool("avg", true)]));
    let stored = &minimized(&mut off_by(-1.0), &plain).case();
    assert_eq!(unexplained(&mut off_by(-1.0), stored, &strided), None);
    assert!(unexplained(&mut off_by(1.0), stored, &strided).is_some());
    for without_stride in [None, Some(-1.0)] {
        // It is a step high where it has a stride, and as before or mended where it has none.
        let tvm = &mut relax(move |_, node| if is_strided(node) { Some(1.0) } else { without_stride }.map(Fault::Off));
        assert!(unexplained(tvm, stored, &strided).is_some());
    }
    let only_strided = &mut relax(|_, node| is_strided(node).then_some(Fault::Off(-1.0)));
    assert!(unexplained(only_strided, stored, &strided).is_some());
}

#[test]
fn what_is_still_wrong_without_the_trigger_is_another_bug() {
    let strided = chain(&[pool("avg", true)]);
    let only_strided = || relax(|_, node| is_strided(node).then_some(Fault::Off(9.0)));
    let stored = &minimized(&mut only_strided(), &strided).case();
    assert_eq!(unexplained(&mut only_strided(), stored, &strided), None);
    let (always, known) = (&mut off_by(9.0), Known::of([stored]));
    let bug = first_bug(always, &strided);
    let Explanation::New(rest) = known.explain(always, &bug).unwrap() else { panic!("it is hidden") };
    assert!(!is_strided(&rest.case.graph.nodes[0]));
}

#[test]
fn a_record_of_any_format_outlives_a_renamed_function_and_not_another_error() {
    let case = chain(&[pool("avg", false)]);
    let mut stored = minimized(&mut crashing_on(&["avg_pool2d"]), &case).case();
    let changed = |change: fn(&mut crate::runner::Failure)| {
        let mut failure = recorded(GENERIC);
        change(&mut failure);
        first_bug(&mut relax(move |_, _| Some(Fault::Fails(failure.clone()))), &case)
    };
    let renamed = changed(|failure| failure.frames.iter_mut().for_each(|frame| frame.push('_')));
    let other = changed(|failure| failure.message = "another error".into());
    for _ in ["format 3", "format 2"] {
        assert!(is_recorded(&stored, &renamed) && !is_recorded(&stored, &other));
        stored.expected.as_mut().unwrap().signature = None;
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, stored.to_json()).unwrap();
        stored = crate::store::load_case(file.path()).unwrap();
    }
}

#[test]
fn a_stored_case_that_was_never_minimized_is_known_by_the_bug_that_explains_it() {
    let (tvm, whole) = (&mut off_by(9.0), chain(&[pool("max", false), pool("avg", true)]));
    let unreduced = crate::triage::Finding::new(first_bug(tvm, &whole), false, 0.0, Default::default());
    let finding = minimized(tvm, &chain(&[pool("avg", false)]));
    let found = KnownBug::found(tvm, &finding).unwrap();
    assert_eq!(Known::of([&unreduced.case()]).identify(tvm, &found, &finding.bug).unwrap(), Some(unreduced.id));
}

#[test]
fn each_stored_finding_has_a_signature_and_each_wrong_result_its_operator() {
    let cases = load_cases(["corpus", "tests/formats"], &mut Default::default()).unwrap();
    assert!(cases.len() > 250);
    for (case, expected) in
        cases.iter().filter_map(|case| Some((case, case.expected.as_ref().filter(|own| own.id.is_some())?)))
    {
        let signature = Signature::recorded(expected);
        assert!(
            signature.is_some() || expected.build_fault || expected.verdict == crate::Verdict::Timeout,
            "{expected:?}"
        );
        let names_a_step =
            matches!(signature, Some(Signature::Wrong(kind, _)) if kind != crate::oracle::Kind::Calibration);
        assert!(!names_a_step || case.expected.as_ref().unwrap().blamed_op.as_deref().is_some(), "{expected:?}");
    }
}
