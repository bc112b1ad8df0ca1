//! The report as JUnit XML: a suite for each backend, and a test for each op and class.

use std::time::Duration;

use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};

use super::model::{BackendReport, ClassReport, Report, Status};
use crate::error::Error;
use crate::text::one_line;

/// Text without what XML cannot hold. The library takes care of markup.
fn plain(text: &str) -> String {
    one_line(text).replace(['\u{FFFE}', '\u{FFFF}'], "\u{FFFD}")
}

fn with_message(mut status: TestCaseStatus, message: &str) -> TestCaseStatus {
    status.set_message(plain(message));
    status
}

fn class_status(class: &ClassReport) -> TestCaseStatus {
    match (class.status, &class.failure) {
        (Status::Passed, _) => TestCaseStatus::success(),
        (Status::Failed, failure) => {
            let headline = failure.as_ref().map_or("failed", |failure| failure.headline());
            let mut status =
                with_message(TestCaseStatus::non_success(NonSuccessKind::Failure), headline);
            status.set_description(
                failure
                    .iter()
                    .flat_map(|failure| failure.lines())
                    .map(|line| plain(&line) + "\n")
                    .collect::<String>(),
            );
            status
        }
        (Status::ExpectedFailure | Status::NotRun, _) => {
            with_message(TestCaseStatus::skipped(), &class.remarks().join("; "))
        }
    }
}

fn suite(backend: &BackendReport) -> TestSuite {
    let name = plain(&backend.name);
    let mut suite = TestSuite::new(&name);
    suite.set_time(Duration::try_from_secs_f64(backend.seconds).unwrap_or_default());
    suite.add_property(("emulated", if backend.emulated { "true" } else { "false" }));
    for op in &backend.ops {
        for limits in &op.limits {
            suite.add_property((plain(&format!("limits of {}", op.op)), plain(limits)));
        }
    }
    if let Some(reason) = &backend.unavailable {
        suite.add_test_case(TestCase::new(
            "available",
            with_message(TestCaseStatus::skipped(), reason),
        ));
    }
    if !backend.stderr.is_empty() {
        suite.set_system_err(
            backend.stderr.lines().map(|line| plain(line) + "\n").collect::<String>(),
        );
    }
    for (op, class) in
        backend.ops.iter().flat_map(|op| op.classes.iter().map(move |class| (op, class)))
    {
        let mut test =
            TestCase::new(plain(&format!("{}::{}", op.op, class.class)), class_status(class));
        test.set_classname(&name).set_assertions(class.counts.judged() as usize);
        suite.add_test_case(test);
    }
    suite
}

impl Report {
    pub(super) fn to_junit(&self) -> Result<String, Error> {
        // Whatever fails a run without failing a class must fail a test too, or CI would show a pass.
        let mut run = TestSuite::new("bitexact");
        let interrupted =
            (!self.finished).then(|| "the run was interrupted, and is incomplete".to_owned());
        let errors = self
            .problems
            .iter()
            .cloned()
            .chain(interrupted)
            .map(|message| (NonSuccessKind::Error, message));
        let wrong_when_timed = self
            .benchmarks
            .iter()
            .filter(|results| results.any_failed())
            .map(|_| "a benchmark's output was wrong".to_owned());
        let failures = self
            .unexpected_passes()
            .into_iter()
            .chain(wrong_when_timed)
            .map(|message| (NonSuccessKind::Failure, message));
        for (index, (kind, message)) in errors.chain(failures).enumerate() {
            run.add_test_case(TestCase::new(
                format!("problem-{}", index + 1),
                with_message(TestCaseStatus::non_success(kind), &message),
            ));
        }
        let mut report = quick_junit::Report::new("bitexact");
        report
            .add_test_suites(self.backends.iter().map(suite).chain((run.tests > 0).then_some(run)));
        report
            .to_string()
            .map_err(|error| Error(format!("the JUnit report could not be written: {error}")))
    }
}
