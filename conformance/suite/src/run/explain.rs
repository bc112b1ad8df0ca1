//! From an op's failures to what the report says of them: shrunk, named, and saved.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use bitexact_api::Backend;

use super::class_run::{Context, Outcome, Seen};
use super::history::{History, recovered, repeated};
use super::{Candidate, call_inside};
use crate::cases::Cases;
use crate::diagnose::{self, Diagnosis, Suspect, Symptom};
use crate::error::Error;
use crate::interrupt::is_interrupted;
use crate::judge::{Failed, Kind};
use crate::op::input_bytes;
use crate::op::{Kernel, Op};
use crate::report::Failure;
use crate::shrink::{BULKY, shrink};
use crate::{case_file, disk, text};

/// The time for shrinking an op's first failure. Each further one gets a tenth of it, or less once
/// that much has been spent.
const SHRINK_TIME: Duration = Duration::from_secs(6);

/// After this long, no further failure of an op is located.
const LOCATE_TIME: Duration = Duration::from_secs(6);

/// The largest input that is saved as a counterexample.
const SAVED_BYTES: usize = 1 << 28;

/// One failure that will be shown.
struct Example {
    /// The place of its class among the outcomes.
    class: usize,
    /// Whether it is its class's own, and not a further one with another flaw.
    is_main: bool,
    original: Seen,
    smallest: Failed,
    /// Whether `smallest` is known not to fail in a new process.
    is_lost: bool,
}

/// The gravest failure of each class, and then one for each flaw that those do not show.
fn examples(outcomes: &mut [Outcome]) -> Vec<Example> {
    let mut examples = Vec::new();
    for (class, outcome) in outcomes.iter_mut().enumerate() {
        for (turn, original) in outcome.take_failures().into_iter().enumerate() {
            let smallest = original.failed.clone();
            examples.push(Example {
                class,
                is_main: turn == 0,
                original,
                smallest,
                is_lost: false,
            });
        }
    }
    examples.sort_by_key(|example| !example.is_main);
    let mut shown = BTreeSet::new();
    examples.retain(|example| {
        shown.insert((example.smallest.kind, example.smallest.flaw())) || example.is_main
    });
    examples
}

fn shrink_all(cases: &Cases, examples: &mut Vec<Example>, kernel: &mut Kernel<'_>) {
    if examples.iter().all(|example| !example.smallest.trial.before.is_empty()) {
        return;
    }
    let mut shrink_one = |example: &mut Example, time| {
        let mut alone = example.smallest.clone();
        alone.trial.before.clear();
        example.smallest = shrink(&cases.offered, alone, kernel, time);
    };
    let start = Instant::now();
    shrink_one(&mut examples[0], SHRINK_TIME);
    // A failure that needs a large case shows every flaw, and each would take as long again.
    let is_bulky = |example: &Example| input_bytes(&example.smallest.trial.case) > BULKY;
    if is_bulky(&examples[0]) {
        examples.retain(|example| example.is_main || !is_bulky(example));
    }
    for example in &mut examples[1..] {
        shrink_one(example, SHRINK_TIME / if start.elapsed() < SHRINK_TIME { 10 } else { 40 });
    }
}

/// Gives back their earlier calls to failures that do not happen without them.
fn restore_earlier_calls(
    candidate: &Candidate,
    op: &dyn Op,
    history: &History,
    examples: &mut [Example],
    kernel: &mut Kernel<'_>,
) {
    let stands_alone = |example: &Example| {
        let failed = &example.smallest;
        failed.kind.is_fatal() || repeated(candidate, op, failed, &failed.trial.before).is_some()
    };
    let is_telling = |&(turn, example): &(usize, &Example)| {
        turn == 0 || !example.original.failed.trial.before.is_empty()
    };
    if examples.iter().enumerate().filter(is_telling).all(|(_, example)| stands_alone(example)) {
        return;
    }
    // The search is slow, so only the likeliest to succeed get one.
    let mut order: Vec<&mut Example> = examples.iter_mut().collect();
    order.sort_by_key(|example| example.original.failed.trial.before.is_empty());
    let mut is_found = false;
    for (turn, example) in order.into_iter().enumerate() {
        let Seen { failed, moment } = &example.original;
        let found = (turn < 2 && !is_found && !is_interrupted())
            .then(|| recovered(candidate, op, failed, history.up_to(moment)));
        match found.flatten() {
            Some(failed) => (example.smallest, is_found) = (failed, true),
            // A race comes back by itself, given enough replays.
            None if !is_found && !diagnose::is_repeatable(op, &example.smallest, kernel) => {
                if turn > 0 {
                    return;
                }
            }
            // Once one is known to need earlier calls, the others are not worth a process each.
            None => example.is_lost = is_found || !stands_alone(example),
        }
    }
}

/// Gives each failing class its minimal case, with a diagnosis or else a pattern. With `shrinks`
/// off, failures are shown as they are. What comes back is the problems with saving them.
pub(super) fn explain_failures(
    context: Context<'_>,
    cases: &Cases,
    outcomes: &mut [Outcome],
    history: &History,
    shrinks: bool,
    backend: &mut dyn Backend,
) -> Vec<String> {
    let (op, mut examples) = (cases.op(), examples(outcomes));
    if examples.is_empty() {
        return Vec::new();
    }
    let Context { info, options, progress, .. } = context;
    progress.describe(&format!("{} {}: shrinking and diagnosing", info.name, op.name()));
    let kernel = &mut |case: &_| call_inside(&cases.offered, backend, case);
    if shrinks {
        shrink_all(cases, &mut examples, kernel);
    }
    let smallest = Vec::from_iter(examples.iter().map(|example| &example.smallest));
    let originals = Vec::from_iter(examples.iter().map(|example| &example.original.failed));
    let suspect = Suspect { cases, validates: info.validates, seed: options.seed };
    let named = diagnose::mistakes(suspect, &smallest, &originals, kernel);
    let is_unexpected = outcomes.iter().any(|outcome| outcome.report.counts.failed > 0);
    if named.iter().all(Vec::is_empty) && shrinks && is_unexpected && !is_interrupted() {
        restore_earlier_calls(context.candidate, op, history, &mut examples, kernel);
    }

    let mut symptoms: Vec<Symptom> =
        outcomes.iter_mut().flat_map(|outcome| outcome.symptoms.drain(..)).collect();
    symptoms.extend(examples.iter().map(|example| Symptom::of(op, &example.smallest)));
    let passed_with: BTreeSet<String> =
        outcomes.iter().flat_map(|outcome| outcome.passed_with.iter().cloned()).collect();
    let known = diagnose::known_faults(op);
    let mut problems = Vec::new();
    let started = Instant::now();
    for (Example { class, is_main, original, smallest, is_lost }, named) in
        examples.iter().zip(named)
    {
        let report = &mut outcomes[*class].report;
        let mut failure = Failure::new(op, smallest, &original.failed);
        failure.name(op.name(), named.iter().map(Diagnosis::from).collect());
        // A choice that a search has made up, such as some floor, cannot be listed by its id.
        if named.iter().any(|fault| known.iter().all(|other| other.id != fault.id)) {
            failure.expect = None;
        }
        if *is_lost {
            failure.pattern = vec![LOST.to_owned()];
        } else if failure.diagnosis.is_none() {
            failure.pattern = op.remarks(&original.failed);
            // A single case shows no other pattern.
            if shrinks {
                let shared =
                    diagnose::describe(&cases.offered, smallest, &symptoms, &passed_with, kernel);
                failure.pattern.extend(shared);
            }
        }
        if shrinks && *is_main && !is_lost && started.elapsed() < LOCATE_TIME {
            failure.pattern.splice(..0, op.locate(smallest, kernel));
        }
        let is_saved = (report.counts.failed > 0 || options.saves_expected_failures)
            && input_bytes(&smallest.trial.case) <= SAVED_BYTES
            && !is_lost;
        let folder = options.failure_folder.as_deref().filter(|_| is_saved);
        match folder.map(|folder| save(folder, &info.name, op, smallest)) {
            Some(Ok(path)) => failure.saved_as(&path, &context.candidate.selector),
            Some(Err(error)) => {
                problems.push(format!("a counterexample could not be saved: {error}"))
            }
            None => {}
        }
        if *is_main {
            report.failure = Some(failure);
        } else if failure.diagnosis.is_none() || smallest.kind != Kind::WrongValues {
            report.other_failures.push(failure);
        }
    }
    problems
}

const LOST: &str = "it needs earlier calls that were not kept, so it has no replay";

/// The name comes from the contents, so no file is ever replaced by another.
fn save(folder: &Path, backend: &str, op: &dyn Op, failed: &Failed) -> Result<PathBuf, Error> {
    let bytes = case_file::counterexample(op, failed).to_bytes();
    let name =
        format!("{}-{}-{}.safetensors", text::slug(backend), op.name(), &disk::sha256(&bytes)[..8]);
    let save_in = |folder: &Path| {
        let path = folder.join(&name);
        disk::create(&path, &bytes).map(|()| disk::portable(&path))
    };
    save_in(folder).or_else(|error| {
        save_in(&std::env::temp_dir().join("bitexact-failures")).map_err(|_| error)
    })
}
