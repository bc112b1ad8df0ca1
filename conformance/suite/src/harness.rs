//! The suite as a `cargo test` target, with one test for each op and class.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use bitexact_api::{Backend, Info, protocol};
use libtest_mimic::{Completion, Failed};

use crate::cases::IS_ANSWERED;
use crate::expect::{Expectation, Expectations};
use crate::op::{Class, Level, Op};
use crate::report::{Report, Status};
use crate::run::{Candidate, Options, Plan, Purpose, expectations_of, run_plan};
use crate::selection::glob_matches;
use crate::text::suggestion;
use crate::{filters, ops};

/// The argument that makes a test binary speak the backend protocol, for `bitexact replay`.
const SERVE: &str = "--serve";

/// The `main` of a test target that has `harness = false`.
///
/// Tests are named `backend::op::class`. A class that the backend declines, or that has an expected
/// failure, is shown as ignored with the reason, never as passed.
#[derive(Default)]
pub struct Harness {
    candidates: Vec<Candidate>,
    options: Options,
    expected_failures: String,
    descriptions: Vec<String>,
}

impl Harness {
    /// The quick level with the default seed.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a backend. `open` is called once for each test, on that test's thread.
    #[must_use]
    pub fn backend<B: Backend + 'static>(
        mut self,
        open: impl Fn() -> B + Send + Sync + 'static,
    ) -> Self {
        self.candidates.push(Candidate::new("", move || Ok(open())));
        self
    }

    /// Sets how much is tested.
    #[must_use]
    pub fn level(mut self, level: Level) -> Self {
        self.options.level = level;
        self
    }

    /// Sets the seed of the generators.
    #[must_use]
    pub fn seed(mut self, seed: u64) -> Self {
        self.options.seed = seed;
        self
    }

    /// Lists known failures, as the TOML text of `[[expect]]` tables. Each entry gets a test of
    /// its own, which fails once the entry starts to pass.
    #[must_use]
    pub fn expect(mut self, toml: &str) -> Self {
        self.expected_failures = toml.to_owned();
        self
    }

    /// Names formats and dialects for the `quant` ops, as the TOML text of `[format.NAME]` and
    /// `[dialect.NAME]` tables. A backend can then offer them by name.
    #[must_use]
    pub fn formats(mut self, toml: &str) -> Self {
        self.descriptions.push(toml.to_owned());
        self
    }

    /// Makes a test fail if any of its cases is skipped, where it would pass or be ignored.
    #[must_use]
    pub fn strict(mut self) -> Self {
        self.options.strict = true;
        self
    }

    /// Makes tests only for the classes that match this glob, or one given before.
    #[must_use]
    pub fn class(mut self, glob: &str) -> Self {
        self.options.classes.push(glob.to_owned());
        self
    }

    /// Runs the case files under a folder as the class `cases`, so that saved failures become
    /// regression tests.
    #[must_use]
    pub fn cases(mut self, folder: impl Into<PathBuf>) -> Self {
        self.options.case_folders.push(folder.into());
        self
    }

    /// Runs the tests that the command line selects. As with libtest, it may give several filters.
    pub fn run(self) -> ExitCode {
        let mut arguments = std::env::args().skip(1);
        let done = match (arguments.next().as_deref(), arguments.next()) {
            (Some(SERVE), Some(name)) => self.serve(&name).map(|()| ExitCode::SUCCESS),
            _ => self.tests().map(|tests| {
                libtest_mimic::run(&filters::arguments(std::env::args(), &tests), tests).exit_code()
            }),
        };
        done.unwrap_or_else(|reason| {
            eprintln!("error: {reason}");
            ExitCode::from(2)
        })
    }

    fn serve(&self, name: &str) -> Result<(), String> {
        let mut backends = self.candidates.iter().filter_map(|candidate| candidate.open().ok());
        let mut backend = backends
            .find(|backend| backend.info().name == name)
            .ok_or(format!("there is no backend named {name:?}"))?;
        protocol::serve(backend.as_mut()).map_err(|error| error.to_string())
    }

    fn tests(mut self) -> Result<Vec<libtest_mimic::Trial>, String> {
        let program = std::env::current_exe().map_err(|error| error.to_string())?;
        for text in &self.descriptions {
            crate::ops::add_descriptions(text).map_err(|error| format!("formats: {error}"))?;
        }
        self.options.expectations = Expectations::parse(&self.expected_failures)
            .map_err(|error| format!("expected failures: {error}"))?;
        self.options.failure_folder = program
            .ancestors()
            .nth(2)
            .map(|profile| profile.join("bitexact-failures"))
            .or(Some(PathBuf::from("bitexact-failures")));
        let plan = Plan::new(&self.options).map_err(|error| error.to_string())?;
        let (mut tests, mut names) = (Vec::new(), Vec::new());
        for mut candidate in self.candidates {
            let info = candidate.open()?.info();
            let command = shell_words::join([&*program.to_string_lossy(), SERVE, &info.name]);
            candidate.selector = ["--exec".to_owned(), command];
            let subject = Subject { candidate, options: self.options.clone(), plan: plan.clone() };
            tests.extend(tests_of(&Arc::new(subject), &info)?);
            names.push(info.name);
        }
        let names: Vec<&str> = names.iter().map(String::as_str).collect();
        if let Some(slip) = self.options.expectations.for_no_backend(&names).0.pop() {
            return Err(format!("expected failures: {slip}"));
        }
        if tests.is_empty() { Err("no backend lists any op".to_owned()) } else { Ok(tests) }
    }
}

/// One backend, and how it is to be run.
struct Subject {
    candidate: Candidate,
    options: Options,
    plan: Plan,
}

impl Subject {
    fn run(&self, ops: Vec<&'static dyn Op>, classes: Vec<String>, purpose: Purpose) -> Report {
        let mut plan = self.plan.clone();
        (plan.ops, plan.purpose) = (ops, purpose);
        let options = Options { classes, ..self.options.clone() };
        run_plan(std::slice::from_ref(&self.candidate), &plan, &options, &mut |_| {})
    }
}

fn tests_of(subject: &Arc<Subject>, info: &Info) -> Result<Vec<libtest_mimic::Trial>, String> {
    let Subject { candidate, options, plan } = &**subject;
    if let Some(name) = info.ops.iter().find(|name| ops::named(name).is_none()) {
        let hint = suggestion(name, ops::op_names());
        return Err(format!("{} lists the unknown op {name:?}{hint}", info.name));
    }
    let expectations = expectations_of(candidate, info, options);
    let work = plan.classes(info, options, &expectations);
    let work = work.map_err(|reason| format!("{}: {reason}", info.name))?;
    let mut tests = Vec::new();
    for left_out in plan.left_out(info, &work) {
        let name = format!("{}::left-out-{}", info.name, tests.len() + 1);
        tests.push(libtest_mimic::Trial::ignorable_test(name, move || {
            Ok(Completion::ignored_with(left_out))
        }));
    }
    for (cases, classes) in &work {
        let op = cases.op();
        let name = |class: &str| format!("{}::{}::{class}", info.name, op.name());
        let is_run = |class: &&Class| {
            class.count(options.level) > 0 && (info.validates || class.name != "invalid")
        };
        for class in classes.iter().filter(is_run) {
            let (subject, class) = (Arc::clone(subject), class.name.clone());
            tests.push(libtest_mimic::Trial::ignorable_test(name(&class), move || {
                class_test(&subject, op, class)
            }));
        }
        let subject = Arc::clone(subject);
        tests
            .push(libtest_mimic::Trial::test(name(IS_ANSWERED), move || answer_test(&subject, op)));
    }
    let entries = options.expectations.entries.iter().enumerate();
    for (index, entry) in entries.filter(|(_, entry)| entry.is_for(&info.name)) {
        let (subject, entry) = (Arc::clone(subject), entry.clone());
        let name = format!("{}::expected-failure-{}::still-fails", info.name, index + 1);
        tests.push(libtest_mimic::Trial::test(name, move || still_fails_test(&subject, &entry)));
    }
    Ok(tests)
}

fn class_test(subject: &Subject, op: &'static dyn Op, class: String) -> Result<Completion, Failed> {
    let report = subject.run(vec![op], vec![class], Purpose::Check);
    let Some((_, results)) = report.cells().next().filter(|_| report.errors.is_empty()) else {
        return Err(report.problems.join("\n").into());
    };
    let Some(class) = results.classes.first() else {
        return Ok(Completion::ignored_with("no case of it lies inside the offer"));
    };
    let remarks = class.remarks().join("; ");
    // One class cannot tell which attribute values are never answered, so every skip counts here.
    match class.status {
        Status::Failed => Err(results.failure_lines().join("\n").into()),
        _ if subject.options.strict && class.counts.skipped > 0 => {
            Err(format!("it is strict, and {remarks}").into())
        }
        Status::Passed if class.counts.skipped == 0 || class.has_compared() => {
            Ok(Completion::Completed)
        }
        Status::ExpectedFailure => {
            let reason = class.expected_because.as_deref().unwrap_or_default();
            Ok(Completion::ignored_with(format!("expected failure: {reason}")))
        }
        Status::Passed | Status::NotRun => Ok(Completion::ignored_with(remarks)),
    }
}

/// Declining is not passing: a backend that lists an op must have some element of it compared.
fn answer_test(subject: &Subject, op: &'static dyn Op) -> Result<(), Failed> {
    let report = subject.run(vec![op], vec![IS_ANSWERED.to_owned()], Purpose::IsAnswered);
    if report.cells().any(|(_, op)| op.has_compared()) {
        return Ok(());
    }
    Err(format!("{} is listed, but no element of it was compared: every case is unsupported, empty or an error", op.name()).into())
}

fn still_fails_test(subject: &Subject, entry: &Expectation) -> Result<(), Failed> {
    let covered = ops::all().iter().copied().filter(|op| glob_matches(&entry.op, op.name()));
    let report =
        subject.run(covered.collect(), entry.class.iter().cloned().collect(), Purpose::Count);
    let mut tracked = report.backends.iter().flat_map(|backend| &backend.expectations);
    if tracked.any(|tracked| tracked.entry == *entry && tracked.now_passes) {
        return Err(format!("{} now passes; remove its entry ({})", entry.op, entry.reason).into());
    }
    Ok(())
}
