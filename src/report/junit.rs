//! A replay as JUnit XML.

use std::time::Duration;

use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use super::terminal;
use crate::finding::{Replayed, Skipped, Status, Unreadable};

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
    let (mut suite, mut report) = (TestSuite::new("replay"), Report::new("quantfuzz"));
    suite.add_test_cases(results.iter().map(test));
    for Unreadable { path, reason } in &skipped.0 {
        let mut status = TestCaseStatus::non_success(NonSuccessKind::Error);
        status.set_message(reason);
        suite.add_test_case(TestCase::new(path, status));
    }
    report.add_test_suite(suite).to_string().expect("the report is written to memory")
}
