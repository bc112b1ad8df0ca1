//! The runner: backends times ops times classes, into a report.

mod blocks;
mod candidate;
mod checkpoint;
mod class_run;
mod evidence;
mod explain;
mod history;
mod memory;
mod op_run;
mod options;
mod plan;
mod saved;

use std::path::Path;
use std::time::Instant;

use bitexact_api::Info;

pub use self::blocks::QuantisedLayer;
pub use self::candidate::Candidate;
pub(crate) use self::candidate::{OUTSIDE_OFFER, call, call_inside};
pub use self::checkpoint::Checkpoint;
use self::class_run::Context;
use self::op_run::{Share, run_op};
pub use self::options::Options;
use self::plan::shares;
pub(crate) use self::plan::{Plan, Purpose};
use crate::case_file::CaseFile;
use crate::cases::Cases;
use crate::disk;
use crate::error::Error;
use crate::expect::{Expectation, Expectations};
use crate::interrupt::is_interrupted;
use crate::op::{Class, Effort};
use crate::ops::select_ops;
use crate::progress::Progress;
use crate::report::{BackendReport, ExpectationReport, Report};
use crate::selection::glob_matches;

/// Runs every selected op on every backend. `on_progress` sees the report so far, marked as
/// unfinished, so that a run that is killed can still leave one.
pub fn run(
    candidates: &[Candidate],
    options: &Options,
    on_progress: &mut dyn FnMut(&Report),
) -> Result<Report, Error> {
    let mut report = run_plan(candidates, &Plan::new(options)?, options, on_progress);
    let names: Vec<&str> = report.backends.iter().map(BackendReport::own_name).collect();
    // An entry for another backend is fine in a shared list, but one for a near miss is a slip.
    let is_whole = report.finished
        && report.backends.iter().all(|each| each.unavailable.is_none() || !each.required);
    let (slips, unused) = options.expectations.for_no_backend(&names);
    if is_whole {
        report.errors.extend(slips);
        report.notes.extend(unused);
    }
    report.settle();
    Ok(report)
}

/// Runs one case file on one backend. Known failures count as failures here.
pub fn replay(path: &Path, candidate: Candidate) -> Result<Report, Error> {
    let CaseFile { op, trial, .. } =
        CaseFile::parse(&disk::read(path)?).map_err(|reason| Error::in_file(path, reason))?;
    let only = Class::random("case", 1, move |_| trial.clone()).with_effort(Effort::Fixed);
    let options = Options { ops: vec![op.name().to_owned()], ..Options::default() };
    let plan = Plan { purpose: Purpose::Count, only: Some(only), ..Plan::new(&options)? };
    let candidate = candidate.with_known_failures(Expectations::default());
    Ok(run_plan(&[candidate], &plan, &options, &mut |_| {}))
}

pub(crate) fn run_plan(
    candidates: &[Candidate],
    plan: &Plan,
    options: &Options,
    on_progress: &mut dyn FnMut(&Report),
) -> Report {
    let mut report = Report::new(options);
    report.is_replay = plan.only.is_some();
    report.checkpoint = plan.sample.as_ref().map(|sample| sample.coverage.clone());
    for candidate in candidates.iter().take_while(|_| !is_interrupted()) {
        run_backend(&mut report, candidate, plan, options, on_progress);
    }
    report.finished = !is_interrupted();
    report.settle();
    report
}

/// The backend's own known failures, and then the user's for it.
pub(crate) fn expectations_of(
    candidate: &Candidate,
    info: &Info,
    options: &Options,
) -> Vec<Expectation> {
    let own = options.expectations.entries.iter().filter(|entry| entry.is_for(&info.name));
    candidate.known.entries.iter().chain(own).cloned().collect()
}

fn tracked(
    entry: &Expectation,
    info: &Info,
    work: &[(Cases, Vec<Share>)],
    options: &Options,
) -> ExpectationReport {
    let is_partly_elsewhere = |cases: &Cases, (class, taken): &Share| {
        entry.covers(cases.op().name(), &class.name) && taken.len() < class.count(options.level)
    };
    let is_left_out = |name: &String| {
        glob_matches(&entry.op, name) && !work.iter().any(|(cases, _)| cases.op().name() == name)
    };
    let has_every_class = options.classes.is_empty()
        || entry.class.as_ref().is_some_and(|class| options.classes.contains(class));
    ExpectationReport {
        entry: entry.clone(),
        built_in: false,
        needs_other_shards: (work.iter())
            .any(|(cases, shares)| shares.iter().any(|share| is_partly_elsewhere(cases, share))),
        needs_other_ops: info.ops.iter().any(is_left_out) || !has_every_class,
        met: false,
        now_passes: false,
    }
}

fn run_backend(
    report: &mut Report,
    candidate: &Candidate,
    plan: &Plan,
    options: &Options,
    on_progress: &mut dyn FnMut(&Report),
) {
    let start = Instant::now();
    let mut backend = match candidate.open() {
        Ok(backend) => backend,
        Err(reason) => return report.add_backend(BackendReport::unavailable(candidate, reason)),
    };
    let info = backend.info();
    let expectations = expectations_of(candidate, &info, options);
    let classes = match plan.classes(&info, options, &expectations) {
        Ok(classes) => classes,
        Err(reason) => return report.errors.push(format!("{}: {reason}", info.name)),
    };
    let left_out = plan.left_out(&info, &classes);
    let with_shares = |(cases, classes): (Cases, Vec<Class>)| {
        let shares = shares(cases.op(), &classes, options);
        (cases, shares)
    };
    let work: Vec<(Cases, Vec<Share>)> = classes.into_iter().map(with_shares).collect();
    let track = |(index, entry)| ExpectationReport {
        built_in: index < candidate.known.entries.len(),
        ..tracked(entry, &info, &work, options)
    };
    report.add_backend(BackendReport {
        expectations: expectations.iter().enumerate().map(track).collect(),
        left_out,
        ..BackendReport::new(candidate, &info)
    });

    let trials = work.iter().flat_map(|(_, shares)| shares).map(|(_, taken)| taken.len());
    let progress = Progress::new(options.shows_progress, trials.sum());
    let context = Context {
        candidate,
        info: &info,
        options,
        expectations: &expectations,
        progress: &progress,
    };
    for (cases, shares) in work.into_iter().take_while(|_| !is_interrupted()) {
        let outcome = run_op(context, &cases, shares, plan.purpose, backend.as_mut());
        report.errors.extend(outcome.problems);
        report.checkpoint =
            plan.sample.as_ref().map(|sample| sample.coverage_with(outcome.weights));
        if let Some(results) = report.backends.last_mut() {
            outcome.met.into_iter().for_each(|index| results.expectations[index].met = true);
            results.ops.push(outcome.report);
            results.seconds = start.elapsed().as_secs_f64();
            results.stderr = candidate.stderr_text();
        }
        report.settle();
        on_progress(report);
    }
    // Only the end of this process is of interest, and not that of those that were opened beside it.
    candidate.take_bad_exit();
    drop(backend);
    if let Some(results) = report.backends.last_mut().filter(|_| !is_interrupted()) {
        results.bad_exit = candidate.take_bad_exit();
        results.stderr = candidate.stderr_text();
    }
}
