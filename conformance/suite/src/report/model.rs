//! The report as it is stored in JSON. A field may be added, with a default, but never changed.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use super::{BenchResults, Failure, MutationScore};
use crate::expect::Expectation;
use crate::op::Level;
use crate::selection::Shard;

/// The version of every JSON value that bitexact prints or stores.
pub const SCHEMA_VERSION: u32 = 1;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// The results of a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub(crate) schema_version: u32,
    /// The run finished, nothing failed unexpectedly, and everything asked for could be checked.
    pub(crate) passed: bool,
    /// Every selected case was judged, apart from attribute values that a backend never offers.
    pub(crate) complete: bool,
    /// The run reached its end.
    pub(crate) finished: bool,
    pub(crate) summary: Counts,
    /// Why something could not be checked: `errors`, and what follows from the results.
    pub(crate) problems: Vec<String>,
    /// What went wrong in the suite itself, such as a file that could not be read.
    pub(crate) errors: Vec<String>,
    /// What is worth knowing, and changes no verdict.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) notes: Vec<String>,
    pub(crate) version: String,
    pub(crate) revision: Option<String>,
    pub(crate) platform: String,
    pub(crate) started: String,
    pub(crate) level: Level,
    pub(crate) seed: u64,
    pub(crate) op_globs: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) class_globs: Vec<String>,
    /// Whether a run that is not complete exits 2.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) strict: bool,
    /// Whether it is of one saved case, which may be an empty or an invalid one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) is_replay: bool,
    pub(crate) shard: Option<Shard>,
    pub(crate) checkpoint: Option<Coverage>,
    pub(crate) backends: Vec<BackendReport>,
    pub(crate) mutants: Option<MutationScore>,
    /// Timings, if they were measured.
    pub benchmarks: Option<BenchResults>,
}

/// Numbers of cases.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Counts {
    pub(crate) passed: u64,
    pub(crate) failed: u64,
    pub(crate) expected_failures: u64,
    pub(crate) skipped: u64,
}

/// How much of a checkpoint was used.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Coverage {
    pub(crate) file: String,
    /// The tensors that went into a case which was compared.
    pub(crate) tensors: u64,
    pub(crate) elements: u64,
    /// The elements that did.
    pub(crate) elements_used: u64,
    /// A hash of a sample of each tensor, which tells checkpoints of one shape apart.
    #[serde(default)]
    pub(crate) fingerprint: Option<String>,
    /// The formats of its quantised layers of which no block was compared.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) formats_left_out: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Status {
    Passed,
    Failed,
    ExpectedFailure,
    #[default]
    NotRun,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct BackendReport {
    pub(crate) name: String,
    pub(crate) version: Option<String>,
    pub(crate) device: Option<String>,
    pub(crate) emulated: bool,
    pub(crate) validates: bool,
    /// Whether it was asked for by name.
    pub(crate) required: bool,
    /// Why it could not be opened.
    pub(crate) unavailable: Option<String>,
    pub(crate) counts: Counts,
    pub(crate) seconds: f64,
    pub(crate) ops: Vec<OpReport>,
    pub(crate) expectations: Vec<ExpectationReport>,
    /// The end of an external backend's standard error.
    pub(crate) stderr: String,
    /// How its process ended after the last case, if that was badly.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) bad_exit: Option<String>,
    /// The ops that it lists and the case files that it was given, and that were not run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) left_out: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct OpReport {
    pub(crate) op: String,
    pub(crate) status: Status,
    pub(crate) counts: Counts,
    /// The skipped cases that follow from attribute values which the backend never offers.
    pub(crate) not_offered: u64,
    /// The passed cases that were refusals of invalid input.
    pub(crate) refusals_passed: u64,
    /// Whether the backend made an offer for it. Then every case that it declines is a skip.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) has_offer: bool,
    /// What the offer is limited to, in words. It was checked inside each of these.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) limits: Vec<String>,
    pub(crate) notes: BTreeSet<String>,
    pub(crate) classes: Vec<ClassReport>,
    /// The attribute values of the judged cases. They are kept only where skips depend on them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) offered: BTreeSet<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ClassReport {
    pub(crate) class: String,
    pub(crate) status: Status,
    pub(crate) counts: Counts,
    /// The output elements that were compared. Reports of the first release do not have it.
    pub(crate) compared: Option<u64>,
    /// The invalid inputs that were kept from a backend that does not validate.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) not_sent: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) bounds: Bounds,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) skip_reason: Option<String>,
    /// Each reason for a skip, with its number of cases.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) skips: BTreeMap<String, u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) declined: Vec<Declined>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) expected_because: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) failure: Option<Failure>,
    /// Examples of the ways of failing that no class's own failure shows.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) other_failures: Vec<Failure>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) evidence: Vec<Evidence>,
}

/// How sharp the bounded contract was in a class.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Bounds {
    pub(crate) codes: u64,
    /// The codes that had more than one legal value.
    pub(crate) loose_codes: u64,
    /// The row steps that could overflow, and so were not judged.
    pub(crate) unjudged_steps: u64,
}

/// Cases with the same attributes that a backend called unsupported.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Declined {
    pub(crate) attrs: Vec<String>,
    pub(crate) cases: u64,
}

/// A case file of the backend's own outputs, under the report's folder.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Evidence {
    pub(crate) path: String,
    pub(crate) sha256: String,
}

/// An entry of an expected-failure list, and what became of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ExpectationReport {
    pub(crate) entry: Expectation,
    /// It ships with a built-in backend, and never changes the exit code.
    pub(crate) built_in: bool,
    /// Some of what it covers is in another shard, so only a merge can tell if it passes.
    pub(crate) needs_other_shards: bool,
    /// Some of the ops that it covers were not selected.
    pub(crate) needs_other_ops: bool,
    /// A failure matched it.
    pub(crate) met: bool,
    pub(crate) now_passes: bool,
}

impl Report {
    /// Two backends may call themselves the same, so later ones are numbered.
    pub(crate) fn add_backend(&mut self, mut backend: BackendReport) {
        let (own_name, mut number) = (backend.name.clone(), 1);
        while self.backends.iter().any(|other| other.name == backend.name) {
            number += 1;
            backend.name = format!("{own_name} ({number})");
        }
        self.backends.push(backend);
    }

    /// The ops that any backend ran, in the suite's order.
    pub fn ops(&self) -> Vec<&str> {
        let names: BTreeSet<&str> = self
            .backends
            .iter()
            .flat_map(|backend| &backend.ops)
            .map(|op| op.op.as_str())
            .collect();
        let mut names = Vec::from_iter(names);
        names.sort_by_key(|&name| {
            crate::ops::all().iter().position(|op| op.name() == name).unwrap_or(usize::MAX)
        });
        names
    }

    /// Every op that ran, with its backend.
    pub(crate) fn cells(&self) -> impl Iterator<Item = (&BackendReport, &OpReport)> {
        self.backends.iter().flat_map(|backend| backend.ops.iter().map(move |op| (backend, op)))
    }

    /// Every class that ran, with its backend and op.
    pub(crate) fn classes(
        &self,
    ) -> impl Iterator<Item = (&BackendReport, &OpReport, &ClassReport)> {
        self.cells()
            .flat_map(|(backend, op)| op.classes.iter().map(move |class| (backend, op, class)))
    }
}

impl BackendReport {
    /// Its name without the number that tells it from another of the same name.
    pub(crate) fn own_name(&self) -> &str {
        let numbered = self.name.strip_suffix(')').and_then(|name| name.rsplit_once(" ("));
        numbered
            .filter(|(_, number)| number.parse::<u32>().is_ok())
            .map_or(&self.name, |(name, _)| name)
    }

    pub(crate) fn op(&self, name: &str) -> Option<&OpReport> {
        self.ops.iter().find(|op| op.op == name)
    }
}

impl OpReport {
    /// The smallest example of each distinct failure, the gravest first. Unexpected ones hide the
    /// others, and failures with the same named cause count as one.
    pub(crate) fn distinct_failures(&self) -> Vec<(&ClassReport, &Failure)> {
        let classes = self
            .classes
            .iter()
            .filter(|class| class.status == self.status || self.status == Status::NotRun);
        let mut all: Vec<(&ClassReport, &Failure)> = classes
            .flat_map(|class| class.failures().map(move |failure| (class, failure)))
            .collect();
        all.sort_by_key(|(_, failure)| (failure.replay.is_none(), failure.size()));
        let has_replays = all.first().is_some_and(|(_, failure)| failure.replay.is_some());
        let mut seen = BTreeSet::new();
        all.retain(|(_, failure)| {
            (failure.replay.is_some() || !has_replays) && seen.insert(failure.distinction())
        });
        all.sort_by_key(|(_, failure)| {
            (failure.diagnosis.is_none(), std::cmp::Reverse(failure.flaw))
        });
        let is_echo =
            |index: usize| all[..index].iter().any(|(_, graver)| all[index].1.echoes(graver));
        (0..all.len()).filter(|&index| !is_echo(index)).map(|index| all[index]).collect()
    }

    /// The failure to show for the whole op.
    pub(crate) fn main_failure(&self) -> Option<(&ClassReport, &Failure)> {
        self.distinct_failures().into_iter().next()
    }
}

/// The most reasons for skips that a class keeps apart. A reason may hold a case's shape.
const SKIP_REASONS: usize = 32;

impl ClassReport {
    pub(crate) fn failures(&self) -> impl Iterator<Item = &Failure> {
        self.failure.iter().chain(&self.other_failures)
    }

    pub(crate) fn add_skips(&mut self, reason: &str, cases: u64) {
        self.skip_reason.get_or_insert_with(|| reason.to_owned());
        let has_room = self.skips.len() < SKIP_REASONS || self.skips.contains_key(reason);
        let reason = if has_room { reason } else { "other reasons" };
        *self.skips.entry(reason.to_owned()).or_default() += cases;
    }

    /// Each reason for a skip with its count. Reports of the first release have only the first.
    pub(crate) fn skip_counts(&self) -> Vec<(&str, u64)> {
        match &self.skip_reason {
            Some(first) if self.skips.is_empty() => vec![(first, self.counts.skipped)],
            _ => self.skips.iter().map(|(reason, &count)| (reason.as_str(), count)).collect(),
        }
    }
}

impl Counts {
    pub(crate) fn judged(self) -> u64 {
        self.passed + self.failed + self.expected_failures
    }

    pub(crate) fn total(self) -> u64 {
        self.judged() + self.skipped
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.passed += other.passed;
        self.failed += other.failed;
        self.expected_failures += other.expected_failures;
        self.skipped += other.skipped;
    }
}

impl Bounds {
    pub(crate) fn add(&mut self, codes: u64, loose_codes: u64, unjudged_steps: u64) {
        self.codes += codes;
        self.loose_codes += loose_codes;
        self.unjudged_steps += unjudged_steps;
    }
}
