//! The words and marks that every form of the report shares.

use super::model::{
    BackendReport, ClassReport, Counts, Coverage, ExpectationReport, Report, Status,
};
use crate::ops::about;
use crate::text::counted;

impl Counts {
    /// "12 passed, 1 failed", without the zeros.
    pub(super) fn in_words(self) -> String {
        let others = [
            (self.failed, format!("{} failed", self.failed)),
            (self.expected_failures, counted(self.expected_failures, "expected failure")),
            (self.skipped, format!("{} skipped", self.skipped)),
        ];
        let others = others
            .into_iter()
            .filter(|(count, _)| *count > 0)
            .map(|(_, words)| format!(", {words}"));
        format!("{} passed{}", self.passed, others.collect::<String>())
    }
}

impl ClassReport {
    /// What there is to say about a class, besides its counts and its failure.
    pub(crate) fn remarks(&self) -> Vec<String> {
        let loose = 100.0 * self.bounds.loose_codes as f64 / self.bounds.codes as f64;
        let remarks = [
            self.expected_because.as_ref().map(|reason| format!("expected: {reason}")),
            (self.not_sent > 0).then(|| {
                format!(
                    "{} not sent, as the backend does not validate",
                    counted(self.not_sent, "invalid input")
                )
            }),
            (self.bounds.codes > 0)
                .then(|| format!("{loose:.2}% of codes had more than one legal value")),
            (self.bounds.unjudged_steps > 0).then(|| {
                format!(
                    "{} not judged, for possible overflow",
                    counted(self.bounds.unjudged_steps, "row step")
                )
            }),
            (!self.evidence.is_empty())
                .then(|| counted(self.evidence.len() as u64, "evidence file")),
        ];
        let skips = self.skip_counts().into_iter();
        let skips = skips.map(|(reason, count)| format!("{count} skipped: {reason}"));
        skips.chain(remarks.into_iter().flatten()).collect()
    }
}

impl ExpectationReport {
    pub(crate) fn in_words(&self, backend: &str) -> String {
        let class =
            self.entry.class.as_ref().map(|class| format!(", class {class},")).unwrap_or_default();
        format!(
            "{backend}: {}{class} is listed as an expected failure but now passes; remove its entry ({})",
            self.entry.op, self.entry.reason
        )
    }
}

impl BackendReport {
    /// What ran the kernel in the place of a device, if that was an interpreter.
    pub(super) fn interpreter(&self) -> Option<&str> {
        self.device.as_deref().filter(|_| self.emulated)?.strip_prefix("interpreted by ")
    }
}

impl Report {
    /// The rows of the matrix under their titles. A few rows, or those of one group, have none.
    pub(super) fn groups(&self) -> Vec<(Option<&'static str>, Vec<&str>)> {
        const FEW: usize = 6;
        let ops = self.ops();
        let groups = about::grouped(&ops);
        match ops.len() {
            0 => Vec::new(),
            count if count <= FEW || groups.len() == 1 => vec![(None, ops)],
            _ => groups.into_iter().map(|(title, ops)| (Some(title), ops)).collect(),
        }
    }

    /// The verdict in a word or three.
    pub(super) fn verdict(&self) -> &'static str {
        match (self.exit_code(), self.finished, self.complete) {
            (1, _, true) => "Failed",
            (1, _, false) => "Failed, and incomplete",
            (0, _, true) => "Passed",
            (0, _, false) => "Passed, but incomplete",
            (_, false, _) => "Incomplete: interrupted",
            _ => "Incomplete: could not check",
        }
    }

    /// The conditions of the run, as pairs of a label and a value.
    pub(super) fn facts(&self) -> Vec<(&'static str, String)> {
        let facts = [
            ("level", Some(self.level.name().to_owned())),
            ("seed", Some(self.seed.to_string())),
            ("classes", Some(self.class_globs.join(", ")).filter(|globs| !globs.is_empty())),
            ("shard", self.shard.map(|shard| format!("{}/{}", shard.index, shard.count))),
            ("checkpoint", self.checkpoint.as_ref().map(Coverage::in_words)),
            ("bitexact", Some(self.version.clone())),
            ("revision", self.revision.clone()),
            ("platform", Some(self.platform.clone())),
            ("started", Some(self.started.clone())),
        ];
        facts.into_iter().filter_map(|(label, value)| Some((label, value?))).collect()
    }
}

impl Coverage {
    pub(super) fn in_words(&self) -> String {
        let left_out = match self.formats_left_out.join(", ") {
            none if none.is_empty() => none,
            formats => format!("; no block of {formats} was compared"),
        };
        format!(
            "{} ({} of {} elements, from {}{left_out})",
            self.file,
            self.elements_used,
            self.elements,
            counted(self.tensors, "tensor")
        )
    }
}

/// How one op on one backend is shown. Each has its own mark and word, not only a colour.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cell {
    Pass,
    PartialPass,
    EmulatedPass,
    InterpretedPass,
    Fail,
    ExpectedFailure,
    NotRun,
    NotOffered,
}

impl Cell {
    pub(super) fn of(backend: &BackendReport, op: &str) -> Self {
        match backend.op(op) {
            Some(op) if op.status == Status::Passed && op.missed() > 0 => Self::PartialPass,
            Some(op) => Self::of_status(backend, op.status),
            None if backend.unavailable.is_some() => Self::NotRun,
            None => Self::NotOffered,
        }
    }

    pub(super) fn of_status(backend: &BackendReport, status: Status) -> Self {
        match status {
            Status::Passed if backend.interpreter().is_some() => Self::InterpretedPass,
            Status::Passed if backend.emulated => Self::EmulatedPass,
            Status::Passed => Self::Pass,
            Status::Failed => Self::Fail,
            Status::ExpectedFailure => Self::ExpectedFailure,
            Status::NotRun => Self::NotRun,
        }
    }

    /// The mark, the word, and a name for styling.
    pub(super) fn look(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Pass => ("✓", "pass", "pass"),
            Self::PartialPass => ("◐", "partial", "partial"),
            Self::EmulatedPass => ("≈", "pass (emulated)", "emulated"),
            Self::InterpretedPass => ("≈", "pass (interpreted)", "emulated"),
            Self::Fail => ("✗", "FAIL", "fail"),
            Self::ExpectedFailure => ("△", "expected failure", "expected"),
            Self::NotRun => ("○", "not run", "not-run"),
            Self::NotOffered => ("", "-", "absent"),
        }
    }
}
