use super::*;
use crate::identity::Pattern;
use crate::identity::tests::{PADDED, wrong_pool};
use crate::judge::{Kind, Symptom};

#[test]
fn an_evasion_lacks_one_thing_that_the_known_bug_needs() {
    let known = wrong_pool(Kind::Value, PADDED, 9);
    let evasions = evasions(&Pattern::of(&known), &known.case);
    assert!(evasions.contains(&wrong_pool(Kind::Value, PADDED, 0).case) && !evasions.contains(&known.case));
    assert!(evasions.contains(&wrong_pool(Kind::Value, r#""kernel": [1, 2]"#, 9).case));
}

#[test]
fn an_error_message_cannot_break_out_of_a_repro() {
    let mut finding = Finding::new(wrong_pool(Kind::Value, "", 0), true, 0.0, Versions::default());
    finding.title = "bad\nimport evil\r\"\"\"".into();
    assert!(repro(&finding).unwrap().lines().filter(|line| line.contains("evil")).all(|line| line.starts_with('#')));
}

#[test]
fn the_bug_of_a_returned_input_hides_no_other_concat() {
    let case = Case::from_json(include_str!("../../corpus/live/autoquant-relay/returned-input.json")).unwrap();
    let (known, mut bug) = (Known::of([&case]), Bug { case, ..wrong_pool(Kind::Value, "", 0) });
    if let Symptom::Wrong(violation) = &mut bug.symptom {
        violation.region = vec![0];
    }
    assert!(known.explains(&bug));
    bug.case.graph.outputs.pop();
    assert!(!known.explains(&bug));
}

#[test]
fn causes_lead_with_relax_and_end_with_the_faults_of_the_build() {
    let summary = |route, cause: &str, build_fault| {
        let finding = Finding::new(wrong_pool(Kind::Value, "", 0), true, 0.0, Versions::default());
        let mut summary = Summary { cause: cause.into(), build_fault, ..finding.record(Path::new("")).summary() };
        summary.outcome.route = route;
        summary
    };
    let findings = [
        summary(Route::ONNX_RELAY, "build", true),
        summary(Route::TORCH_RELAY, "old", false),
        summary(Route::ONNX_RELAX, "today's", false),
        summary(Route::ONNX_RELAY, "old", false),
    ];
    let groups: Vec<_> = by_cause(&findings).iter().map(|group| (group.cause, group.findings.len())).collect();
    assert_eq!(groups, [("today's", 1), ("old", 2), ("build", 1)]);
}
