//! A replay, a check or a gate as JUnit XML.

use std::path::Path;
use std::time::Duration;

use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use super::terminal;
use crate::route::Route;
use crate::store::{Skipped, Summary, Unreadable};
use crate::triage::{Outcome, Replayed, Status};

/// The suite as a document, without the characters that XML has no way to write.
fn document(suite: TestSuite) -> String {
    let xml = Report::new("quantfuzz").add_test_suite(suite).to_string().expect("the report is written to memory");
    xml.replace(
        |c| matches!(c, '\0'..='\x08' | '\x0b' | '\x0c' | '\x0e'..='\x1f' | '\u{fffe}' | '\u{ffff}'),
        "\u{fffd}",
    )
}

pub fn report(results: &[Replayed], skipped: &Skipped) -> String {
    let test = |result: &Replayed| {
        let mut status = TestCaseStatus::success();
        if result.status == Status::Skipped {
            status = TestCaseStatus::non_success(NonSuccessKind::Error);
            status.set_message(&result.outcome.detail);
        } else if result.status != Status::Expected {
            status = TestCaseStatus::non_success(NonSuccessKind::Failure);
            status
                .set_type(result.status.to_string())
                .set_message(terminal::change(result))
                .set_description(&result.outcome.detail);
        }
        let mut test = TestCase::new(result.outcome.path.display().to_string(), status);
        test.set_classname(result.outcome.route.to_string()).set_time(Duration::from_secs_f64(result.seconds));
        test
    };
    let mut suite = TestSuite::new("replay");
    suite.add_test_cases(results.iter().map(test));
    for Unreadable { path, reason } in &skipped.0 {
        let mut status = TestCaseStatus::non_success(NonSuccessKind::Error);
        status.set_message(reason);
        suite.add_test_case(TestCase::new(path, status));
    }
    document(suite)
}

/// One file of a `check`.
pub struct Checked<'a> {
    pub path: &'a Path,
    /// Its outcome, or why it could not be checked.
    pub result: Result<&'a Outcome, String>,
    /// If it fails the run, the gates that it does not pass.
    pub failures: Option<&'a [String]>,
    pub seconds: f64,
}

/// A file on which TVM was not judged is skipped, unless a gate fails it.
pub fn checks<'a>(files: impl Iterator<Item = Checked<'a>>) -> String {
    let test = |Checked { path, result, failures, seconds }: Checked| {
        let mut status = match (&result, failures) {
            (Err(_), _) => TestCaseStatus::non_success(NonSuccessKind::Error),
            (Ok(_), Some(_)) => TestCaseStatus::non_success(NonSuccessKind::Failure),
            (Ok(outcome), None) if outcome.verdict.is_correct() => TestCaseStatus::success(),
            (Ok(_), None) => TestCaseStatus::skipped(),
        };
        let said = result.clone().map_or_else(|error| error, terminal::outcome);
        status.set_message([&[said], failures.unwrap_or_default()].concat().join("; "));
        let mut test = TestCase::new(path.display().to_string(), status);
        test.set_classname(result.map_or("check".into(), |outcome| outcome.route.to_string()));
        test.set_time(Duration::from_secs_f64(seconds));
        test
    };
    let mut suite = TestSuite::new("check");
    suite.add_test_cases(files.map(test));
    document(suite)
}

/// A failed test for each finding of a gate, and a test for each route, with the reason if TVM was not judged on it.
pub fn gate(findings: &[Summary], routes: impl Iterator<Item = (Route, Option<String>)>) -> String {
    let mut suite = TestSuite::new("gate");
    let mut add = |name: &str, route: Route, kind, message: Option<String>| {
        let mut status = message.as_ref().map_or(TestCaseStatus::success(), |_| TestCaseStatus::non_success(kind));
        message.map(|message| status.set_message(message));
        let mut test = TestCase::new(name, status);
        test.set_classname(route.to_string());
        suite.add_test_case(test);
    };
    routes.for_each(|(route, unjudged)| add("TVM is judged", route, NonSuccessKind::Error, unjudged));
    for Summary { outcome, .. } in findings.iter().filter(|finding| !finding.build_fault) {
        let id = outcome.id.as_deref().unwrap_or_default();
        add(id, outcome.route, NonSuccessKind::Failure, Some(terminal::outcome(outcome)));
    }
    document(suite)
}

#[test]
fn an_odd_name_leaves_the_file_well_formed() {
    let path = Path::new("a\u{ffff}\u{1}<.onnx");
    let xml = checks([Checked { path, result: Err("\u{fffe}".into()), failures: None, seconds: 0.0 }].into_iter());
    assert!(xml.contains("&lt;.onnx") && !xml.contains(['\u{ffff}', '\u{fffe}', '\u{1}']), "{xml}");
}
