//! What changed from one report to another.

use std::collections::BTreeMap;
use std::fmt::Write;

use serde::Serialize;

use super::model::{ClassReport, Report, SCHEMA_VERSION, Status};
use crate::text::one_line;

/// A median must grow by this share, and the quartiles must not overlap, to count as slower.
const SLOWER: f64 = 0.10;

#[derive(Debug, Serialize)]
struct Change {
    backend: String,
    op: String,
    class: String,
    /// The diagnosis or message of a failure.
    message: Option<String>,
}

#[derive(Debug, Serialize)]
struct Slowdown {
    backend: String,
    op: String,
    workload: String,
    old_seconds: f64,
    new_seconds: f64,
}

/// The classes whose verdict changed, and the benchmarks that got slower.
#[derive(Debug, Serialize)]
pub struct ReportDiff {
    schema_version: u32,
    newly_failing: Vec<Change>,
    newly_passing: Vec<Change>,
    /// Classes that were judged before and are not now. They are neither passes nor failures.
    no_longer_run: Vec<Change>,
    slower: Vec<Slowdown>,
    /// Why the later run says nothing, or not all, about what fails.
    problems: Vec<String>,
}

type Key<'a> = (&'a str, &'a str, &'a str);

fn by_key(report: &Report) -> BTreeMap<Key<'_>, &ClassReport> {
    report
        .classes()
        .map(|(backend, op, class)| {
            ((backend.name.as_str(), op.op.as_str(), class.class.as_str()), class)
        })
        .collect()
}

/// The classes of `these` whose status, together with their status in `those`, is selected.
fn changes(these: &Report, those: &Report, is_selected: fn(Status, Status) -> bool) -> Vec<Change> {
    let others = by_key(those);
    let selected = by_key(these).into_iter().filter(|(key, class)| {
        is_selected(class.status, others.get(key).map_or(Status::NotRun, |other| other.status))
    });
    let change = |((backend, op, name), class): (Key<'_>, &ClassReport)| Change {
        backend: backend.to_owned(),
        op: op.to_owned(),
        class: name.to_owned(),
        message: class.failure.as_ref().map(|failure| failure.headline().to_owned()),
    };
    selected.map(change).collect()
}

fn slowdowns(old: &Report, new: &Report) -> Vec<Slowdown> {
    let Some((old, new)) = old.benchmarks.as_ref().zip(new.benchmarks.as_ref()) else {
        return Vec::new();
    };
    let slowdown = new.timed().filter_map(|(entry, now)| {
        let (_, before) = old.timed().find(|(other, _)| {
            (&other.backend, &other.op, &other.workload)
                == (&entry.backend, &entry.op, &entry.workload)
        })?;
        let (old_seconds, new_seconds) = (before.time.median, now.time.median);
        let is_slower = new_seconds > old_seconds * (1.0 + SLOWER)
            && now.time.lower_quartile > before.time.upper_quartile;
        is_slower.then(|| Slowdown {
            backend: entry.backend.clone(),
            op: entry.op.clone(),
            workload: entry.workload.clone(),
            old_seconds,
            new_seconds,
        })
    });
    slowdown.collect()
}

impl ReportDiff {
    /// Compares two reports.
    pub fn new(old: &Report, new: &Report) -> Self {
        use Status::{ExpectedFailure, Failed, NotRun, Passed};
        Self {
            schema_version: SCHEMA_VERSION,
            newly_failing: changes(new, old, |now, before| {
                matches!(
                    (before, now),
                    (Passed | ExpectedFailure | NotRun, Failed) | (Passed, ExpectedFailure)
                )
            }),
            newly_passing: changes(new, old, |now, before| {
                matches!((before, now), (Failed | ExpectedFailure, Passed))
            }),
            no_longer_run: changes(old, new, |before, now| before != NotRun && now == NotRun),
            slower: slowdowns(old, new),
            problems: (!new.finished)
                .then(|| "it did not finish".to_owned())
                .into_iter()
                .chain(new.problems.clone())
                .collect(),
        }
    }

    /// 1 if something newly fails, or else 2 if the later run could not check, or else 0. Timings
    /// come from different runs, so they do not count.
    pub fn exit_code(&self) -> u8 {
        match (self.newly_failing.is_empty(), self.problems.is_empty()) {
            (false, _) => 1,
            (true, false) => 2,
            (true, true) => 0,
        }
    }

    /// Why the later run could not check.
    pub fn problems(&self) -> &[String] {
        &self.problems
    }

    /// Each kind of change, with one line for each op.
    pub fn to_terminal(&self) -> String {
        let mut text = String::new();
        for (title, changes) in [
            ("Newly failing", &self.newly_failing),
            ("Newly passing", &self.newly_passing),
            ("No longer run", &self.no_longer_run),
        ] {
            let _ = writeln!(text, "{title}:{}", if changes.is_empty() { " none" } else { "" });
            for same_op in changes.chunk_by(|a, b| (&a.backend, &a.op) == (&b.backend, &b.op)) {
                let Change { backend, op, message, .. } = &same_op[0];
                let classes: Vec<&str> =
                    same_op.iter().map(|change| change.class.as_str()).collect();
                let message =
                    message.as_ref().map(|message| format!(": {message}")).unwrap_or_default();
                let _ = writeln!(
                    text,
                    "  {}",
                    one_line(&format!("{op} on {backend} ({}){message}", classes.join(", ")))
                );
            }
        }
        let _ = writeln!(text, "Slower:{}", if self.slower.is_empty() { " none" } else { "" });
        for Slowdown { backend, op, workload, old_seconds, new_seconds } in &self.slower {
            let times = format!(
                "{:.3} ms to {:.3} ms, {:.2} times as long",
                old_seconds * 1e3,
                new_seconds * 1e3,
                new_seconds / old_seconds
            );
            let _ =
                writeln!(text, "  {}: {times}", one_line(&format!("{op} {workload} on {backend}")));
        }
        text
    }
}
