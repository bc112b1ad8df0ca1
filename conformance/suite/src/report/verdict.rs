//! Everything that follows from the counts. Every command takes its verdict from here, so that
//! they agree, and so that none can pass with nothing compared.

use super::model::{BackendReport, ClassReport, Counts, OpReport, Report, Status};
use crate::cases::CHECKPOINT;
use crate::selection::glob_matches;

impl Counts {
    fn status(self) -> Status {
        match self {
            Self { failed: 1.., .. } => Status::Failed,
            Self { expected_failures: 1.., .. } => Status::ExpectedFailure,
            Self { passed: 1.., .. } => Status::Passed,
            _ => Status::NotRun,
        }
    }
}

impl ClassReport {
    pub(crate) fn has_compared(&self) -> bool {
        // The first release did not count elements. Its `invalid` class never had any.
        self.compared.map_or(self.counts.judged() > 0 && self.class != "invalid", |count| count > 0)
    }
}

impl OpReport {
    /// Whether any element of an output was compared. Refusals, empty tensors and errors are not.
    pub(crate) fn has_compared(&self) -> bool {
        self.classes.iter().any(ClassReport::has_compared)
    }

    /// Why it was not checked, if it was not.
    pub(crate) fn why_unchecked(&self) -> Option<String> {
        if self.status != Status::NotRun {
            return None;
        }
        let reason = match (self.skip_reasons().first(), self.counts) {
            (Some((reason, _)), _) => reason.clone(),
            (_, Counts { expected_failures: 1.., .. }) => {
                "its failures are expected, but have no outputs".to_owned()
            }
            (_, Counts { passed: 1.., .. }) => "its cases were all empty or invalid".to_owned(),
            _ => self
                .classes
                .iter()
                .find_map(|class| class.remarks().pop())
                .unwrap_or("none lies inside the offer".to_owned()),
        };
        Some(match self.counts.judged() {
            0 => format!("no case of {} was judged ({reason})", self.op),
            _ => format!("no element of {} was compared ({reason})", self.op),
        })
    }

    fn settle(&mut self, is_shard: bool, is_replay: bool) {
        (self.counts, self.not_offered) = (Counts::default(), 0);
        for class in &mut self.classes {
            class.status = class.counts.status();
            self.counts += class.counts;
            let never_offered = class
                .declined
                .iter()
                .filter(|declined| declined.attrs.iter().any(|key| !self.offered.contains(key)))
                .filter(|_| !self.has_offer);
            self.not_offered += never_offered.map(|declined| declined.cases).sum::<u64>();
        }
        let shows_something = self.has_compared() || self.counts.failed > 0 || is_replay;
        self.status = if shows_something { self.counts.status() } else { Status::NotRun };
        if !is_shard && self.classes.iter().all(|class| class.declined.is_empty()) {
            self.offered.clear();
        }
    }

    /// The skips that make a run incomplete.
    pub(crate) fn missed(&self) -> u64 {
        self.counts.skipped.saturating_sub(self.not_offered)
    }
}

impl BackendReport {
    fn settle(&mut self, is_shard: bool, is_replay: bool, is_finished: bool) {
        self.counts = Counts::default();
        for op in &mut self.ops {
            op.settle(is_shard, is_replay);
            self.counts += op.counts;
        }
        for tracked in &mut self.expectations {
            let classes =
                self.ops.iter().flat_map(|op| op.classes.iter().map(move |class| (op, class)));
            let mut covered = Counts::default();
            classes
                .filter(|(op, class)| tracked.entry.covers(&op.op, &class.class))
                .for_each(|(_, class)| covered += class.counts);
            let has_all = is_finished && !tracked.needs_other_shards && !tracked.needs_other_ops;
            tracked.now_passes = has_all && !tracked.met && covered.status() == Status::Passed;
        }
    }
}

impl Report {
    /// Brings every derived field up to date.
    pub(crate) fn settle(&mut self) {
        self.summary = Counts::default();
        for backend in &mut self.backends {
            backend.settle(self.shard.is_some(), self.is_replay, self.finished);
            self.summary += backend.counts;
        }
        self.problems = [self.errors.clone(), self.unchecked()].concat();
        self.complete = self.finished
            && self.problems.is_empty()
            && self.cells().all(|(_, op)| op.missed() == 0);
        if self.strict && self.finished && self.problems.is_empty() && !self.complete {
            let missed = self.cells().map(|(_, op)| op.missed()).sum();
            let missed = crate::text::counted(missed, "case");
            self.problems.push(format!("the run is strict, and {missed} could not be judged"));
        }
        self.passed = self.exit_code() == 0;
    }

    /// Whether all cases from a checkpoint are in this report.
    pub(super) fn runs_checkpoint(&self) -> bool {
        let globs = &self.class_globs;
        self.checkpoint.is_some()
            && self.shard.is_none_or(|shard| shard.count == 1)
            && (globs.is_empty() || globs.iter().any(|glob| glob_matches(glob, CHECKPOINT)))
    }

    /// What was asked for and could not be checked. Declining is not passing.
    fn unchecked(&self) -> Vec<String> {
        let mut problems = Vec::new();
        for backend in self.backends.iter().filter(|backend| backend.required) {
            match &backend.unavailable {
                Some(reason) => problems.push(format!("{} is unavailable: {reason}", backend.name)),
                None if self.finished && backend.ops.is_empty() => {
                    let classes =
                        if self.class_globs.is_empty() { "" } else { " with a selected class" };
                    let left_out =
                        backend.left_out.iter().map(|what| format!("; left out: {what}"));
                    let hint = classes.to_owned() + &left_out.collect::<String>();
                    problems.push(format!("{} offers none of the selected ops{hint}", backend.name))
                }
                None => {}
            }
        }
        for (backend, op) in self.cells().filter(|_| self.finished) {
            problems.extend(op.why_unchecked().map(|reason| format!("{}: {reason}", backend.name)));
        }
        let checkpoint = self.checkpoint.iter().filter(|_| self.finished && self.runs_checkpoint());
        for coverage in
            checkpoint.filter(|coverage| coverage.elements_used == 0 && self.summary.failed == 0)
        {
            problems.push(format!("{}: no case that was made from it was compared", coverage.file));
        }
        if self.finished && problems.is_empty() && self.errors.is_empty() {
            let globs = self
                .op_globs
                .iter()
                .map(String::as_str)
                .chain(self.op_globs.is_empty().then_some("*"));
            let unoffered =
                globs.filter(|glob| !self.ops().iter().any(|op| glob_matches(glob, op)));
            problems.extend(
                unoffered.map(|glob| format!("no backend offers an op that matches {glob:?}")),
            );
        }
        problems
    }

    /// The user's expected failures that now pass, each as a sentence.
    pub(crate) fn unexpected_passes(&self) -> Vec<String> {
        let of_backend = |backend: &BackendReport| {
            let stale = backend
                .expectations
                .iter()
                .filter(|tracked| tracked.now_passes && !tracked.built_in);
            stale.map(|tracked| tracked.in_words(&backend.name)).collect::<Vec<_>>()
        };
        self.backends.iter().flat_map(of_backend).collect()
    }

    /// 1 if something is wrong, or else 2 if something could not be checked, or else 0.
    pub fn exit_code(&self) -> u8 {
        let is_timed_wrong = self.benchmarks.as_ref().is_some_and(|results| results.any_failed());
        if self.summary.failed > 0 || !self.unexpected_passes().is_empty() || is_timed_wrong {
            1
        } else if !self.finished || !self.problems.is_empty() {
            2
        } else {
            0
        }
    }

    /// Why something could not be checked.
    pub fn problems(&self) -> &[String] {
        &self.problems
    }
}
