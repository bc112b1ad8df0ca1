//! Running the trials of one class on one backend, and keeping count.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError, mpsc};
use std::thread;

use bitexact_api::{Backend, Case, Info};

use super::history::{History, Moment};
use super::{Candidate, OUTSIDE_OFFER, Options, Progress, call, call_inside, evidence, memory};
use crate::cases::Cases;
use crate::compare::Flaw;
use crate::diagnose::Symptom;
use crate::expect::{self, Expectation};
use crate::interrupt::is_interrupted;
use crate::judge::{Failed, Kind, Verdict};
use crate::op::signature::attribute_keys;
use crate::op::{Class, Effort, Made, Op, Trial};
use crate::report::{ClassReport, Declined};

/// After this many crashes, or one hang, the rest of a class is not run.
const CRASHES: usize = 3;

/// After this many failures, the rest of a sweep is not run.
const SWEEP_FAILURES: u64 = 64;

const INTERRUPTED: &str = "not run, because the run was interrupted";

/// What stays the same for all classes on one backend.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub(crate) candidate: &'a Candidate,
    pub(crate) info: &'a Info,
    pub(crate) options: &'a Options,
    pub(crate) expectations: &'a [Expectation],
    pub(crate) progress: &'a Progress,
}

/// A failure, and how far the op's calls had got before it.
pub(super) struct Seen {
    pub(super) failed: Failed,
    pub(super) moment: Moment,
}

/// Everything that running a class has shown.
#[derive(Default)]
pub(super) struct Outcome {
    pub(super) report: ClassReport,
    /// The first failure of each kind and flaw. Expected ones are here only while there is no other.
    failures: BTreeMap<(Kind, Option<Flaw>), Seen>,
    pub(super) symptoms: Vec<Symptom>,
    pub(super) notes: BTreeSet<String>,
    pub(super) weights: Vec<(usize, Range<usize>)>,
    /// The attribute values under which some case passed, and under which any was judged.
    pub(super) passed_with: BTreeSet<String>,
    pub(super) offered: BTreeSet<String>,
    /// The indices of the expectations that a failure has met.
    pub(super) met: BTreeSet<usize>,
    pub(super) problems: Vec<String>,
    pub(super) refusals_passed: u64,
    pub(super) has_hung: bool,
    declined: BTreeMap<Vec<String>, u64>,
    crashes: usize,
    stopped_because: Option<String>,
}

impl Outcome {
    /// One failure for each distinct way of failing. Wrong outputs come first, the gravest leading.
    pub(super) fn take_failures(&mut self) -> Vec<Seen> {
        let mut failures = Vec::from_iter(std::mem::take(&mut self.failures));
        failures.sort_by_key(|&((kind, flaw), _)| (kind, std::cmp::Reverse(flaw)));
        failures.into_iter().map(|(_, seen)| seen).collect()
    }

    fn skip(&mut self, reason: &str) {
        self.report.counts.skipped += 1;
        self.report.add_skips(reason, 1);
    }

    fn decline(&mut self, case: &Case, reason: &str) {
        self.skip(&format!("unsupported: {reason}"));
        *self.declined.entry(attribute_keys(&case.attrs)).or_default() += 1;
    }

    fn fail(&mut self, context: Context<'_>, op: &dyn Op, failed: Failed, moment: &Moment) {
        let met = expect::meeting(context.expectations, op, &self.report.class, &failed);
        self.met.extend(&met);
        self.crashes += usize::from(failed.kind == Kind::Crashed);
        self.has_hung |= failed.kind == Kind::TimedOut;
        if self.has_hung || self.crashes >= CRASHES {
            self.stopped_because =
                Some("not run, because the backend kept crashing or hung".to_owned());
        }
        self.symptoms.push(Symptom::of(op, &failed));
        let counts = &mut self.report.counts;
        if let Some(&index) = met.first() {
            counts.expected_failures += 1;
            let reason = &context.expectations[index].reason;
            self.report.expected_because.get_or_insert_with(|| reason.clone());
            if counts.failed > 0 {
                return;
            }
        } else {
            counts.failed += 1;
            if counts.failed == 1 {
                self.failures.clear();
            }
        }
        let flaws = failed.mismatch.flaws().into_iter().map(Some);
        for flaw in flaws.chain(failed.flaw().is_none().then_some(None)) {
            let seen = || Seen { failed: failed.clone().showing(flaw), moment: moment.clone() };
            self.failures.entry((failed.kind, flaw)).or_insert_with(seen);
        }
    }

    fn record(
        &mut self,
        context: Context<'_>,
        op: &dyn Op,
        trial: &Trial,
        verdict: Verdict,
        moment: &Moment,
    ) {
        let keys = attribute_keys(&trial.case.attrs);
        let compared = match verdict {
            // One of the contract's own calls lies outside the offer, such as a single token.
            Verdict::Unsupported(reason) if reason == OUTSIDE_OFFER => return,
            Verdict::Unsupported(reason) => return self.decline(&trial.case, &reason),
            Verdict::Void(reason) => return self.skip(&format!("not judged: {reason}")),
            Verdict::Failed(failed) => {
                let compared = failed.compared();
                self.fail(context, op, *failed, moment);
                compared
            }
            Verdict::Passed(tally) => {
                self.report.counts.passed += 1;
                self.report.bounds.add(tally.bounded, tally.loose, tally.unjudged);
                self.notes.extend(tally.note.map(str::to_owned));
                if trial.is_refusal() {
                    self.refusals_passed += 1;
                } else {
                    self.passed_with.extend(keys.iter().cloned());
                }
                tally.compared
            }
        };
        *self.report.compared.get_or_insert(0) += compared;
        // A refusal or an empty tensor says nothing about whether its attributes are offered.
        if compared > 0 {
            self.offered.extend(keys);
            self.weights.extend(trial.weights.clone());
        }
    }
}

/// One class in progress. Only sweeps share it among threads.
struct ClassRun<'a> {
    context: Context<'a>,
    cases: &'a Cases,
    class: &'a Class,
    history: &'a Mutex<History>,
    indices: Mutex<std::vec::IntoIter<usize>>,
    outcome: Mutex<Outcome>,
}

impl ClassRun<'_> {
    fn outcome(&self) -> MutexGuard<'_, Outcome> {
        self.outcome.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The next trial, or the reason why it is skipped.
    fn next(&self) -> Option<Result<Made, String>> {
        let index = self.indices.lock().ok()?.next()?;
        let stopped_because = self.outcome().stopped_because.clone();
        let skip_because =
            stopped_because.or_else(|| is_interrupted().then(|| INTERRUPTED.to_owned()));
        let make = || self.class.trial(self.cases.op().name(), self.context.options.seed, index);
        Some(skip_because.map_or_else(|| Ok(make()), Err))
    }

    fn take(&self, next: Result<Made, String>, backend: &mut dyn Backend) {
        self.context.progress.advance(1);
        let stopped_because = self.outcome().stopped_because.clone();
        match stopped_because.map_or(next, Err) {
            Ok(Ok(Some(trial))) => self.run_trial(&trial, backend),
            Ok(Ok(None)) => {}
            Ok(Err(problem)) => self.outcome().problems.push(problem),
            Err(reason) => self.outcome().skip(&reason),
        }
    }

    fn work(&self, backend: &mut dyn Backend) {
        while let Some(next) = self.next() {
            self.take(next, backend);
        }
    }

    /// Makes each large trial, with the oracle's answer, while the backend has the one before.
    fn work_ahead(&self, backend: &mut dyn Backend) {
        let (made, ready) = mpsc::sync_channel(0);
        thread::scope(|scope| {
            scope.spawn(move || {
                std::iter::from_fn(|| self.next()).all(|next| made.send(next).is_ok())
            });
            ready.into_iter().for_each(|next| self.take(next, backend));
        });
    }

    fn run_trial(&self, trial: &Trial, backend: &mut dyn Backend) {
        let (context, is_sweep) = (self.context, self.class.effort == Effort::Sweep);
        let (op, offered) = (self.cases.op(), &self.cases.offered);
        if trial.is_refusal() && !context.info.validates {
            self.outcome().report.not_sent += 1;
            return;
        }
        // A replay is the only source of cases that no offer has been applied to.
        let admitted = (self.class.name == "case").then(|| offered.admitted(trial.clone()));
        let trial = match &admitted {
            Some(None) => return self.outcome().skip(OUTSIDE_OFFER),
            Some(Some(admitted)) => admitted,
            None => trial,
        };
        // Once a sweep's setting has been declined, its other parts are not worth the oracle's time.
        if is_sweep && self.outcome().declined.contains_key(&attribute_keys(&trial.case.attrs)) {
            return self
                .outcome()
                .decline(&trial.case, "an earlier part of this sweep was declined");
        }
        let is_small = matches!(self.class.effort, Effort::Seeded | Effort::Fixed);
        let evidence_folder = context.options.evidence_folder.as_deref().filter(|_| is_small);
        let moment = self.history().moment();
        let verdict = self.cases.judge(&self.class.name, trial, &mut |case| {
            let is_own = trial.is_refusal() || *case == trial.case;
            let answer =
                if is_own { call(backend, case) } else { call_inside(offered, backend, case) };
            if !is_sweep {
                self.history().add(case);
            }
            if let Some(folder) = evidence_folder.filter(|_| !trial.before.contains(case)) {
                let mut sent = trial.with_case(case.clone());
                sent.before.clear();
                match evidence::save(
                    folder,
                    &context.info.name,
                    op,
                    &self.class.name,
                    sent,
                    &answer,
                ) {
                    Ok(saved) => self.outcome().report.evidence.extend(saved),
                    Err(error) => self.outcome().problems.push(error.to_string()),
                }
            }
            answer
        });
        let mut outcome = self.outcome();
        // An interrupt kills child processes, which is no failure of theirs.
        if is_interrupted() {
            return outcome.skip(INTERRUPTED);
        }
        outcome.record(context, op, trial, verdict, &moment);
        if is_sweep && outcome.report.counts.failed >= SWEEP_FAILURES {
            outcome.stopped_because = Some(format!("not run after {SWEEP_FAILURES} failures"));
        }
    }

    /// Each core gets its own backend, so an external one runs as several processes.
    fn work_on_all_cores(&self, backend: &mut dyn Backend) {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        thread::scope(|scope| {
            for _ in 1..cores.min(self.class.count(self.context.options.level)) {
                // If no further backend can be opened, the first one does all of the work.
                scope.spawn(|| {
                    self.context.candidate.open().map(|mut backend| {
                        backend.set_threads(1);
                        self.work(backend.as_mut());
                    })
                });
            }
            backend.set_threads(1);
            self.work(backend);
        });
        backend.set_threads(cores);
    }
}

/// Why a huge class cannot run here, if it cannot.
fn lack_of_memory(context: Context<'_>, class: &Class) -> Option<String> {
    let Effort::Huge(needed) = class.effort else { return None };
    // Another process has its own copies of the request and the reply.
    let needed = if context.candidate.log.is_some() { needed / 2 * 3 } else { needed };
    let available = memory::available().unwrap_or(0);
    (available < needed).then(|| {
        format!(
            "not run: it needs {} GiB of memory, and {} GiB is known to be free",
            needed >> 30,
            available >> 30
        )
    })
}

/// Runs the trials at `indices`. With `skip_because`, they are only counted as skipped.
pub(super) fn run_class(
    context: Context<'_>,
    cases: &Cases,
    (class, indices): (&Class, Vec<usize>),
    skip_because: Option<String>,
    history: &Mutex<History>,
    backend: &mut dyn Backend,
) -> Outcome {
    let op = cases.op();
    context.progress.describe(&format!("{} {} {}", context.info.name, op.name(), class.name));
    let report =
        ClassReport { class: class.name.clone(), compared: Some(0), ..ClassReport::default() };
    let outcome = Outcome {
        report,
        stopped_because: skip_because.or_else(|| lack_of_memory(context, class)),
        ..Outcome::default()
    };
    let run = ClassRun {
        context,
        cases,
        class,
        history,
        indices: Mutex::new(indices.into_iter()),
        outcome: Mutex::new(outcome),
    };
    match class.effort {
        Effort::Sweep => run.work_on_all_cores(backend),
        Effort::Large(_) => run.work_ahead(backend),
        _ => run.work(backend),
    }

    let mut outcome = std::mem::take(&mut *run.outcome());
    outcome.report.declined = std::mem::take(&mut outcome.declined)
        .into_iter()
        .map(|(attrs, cases)| Declined { attrs, cases })
        .collect();
    outcome.report.evidence.sort();
    outcome.report.evidence.dedup();
    outcome.problems.truncate(1);
    outcome
}
