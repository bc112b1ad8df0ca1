//! Running one op on one backend: its classes, and then the explanation of its failures.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use bitexact_api::Backend;

use super::class_run::{Context, Outcome, run_class};
use super::explain::explain_failures;
use super::history::History;
use super::{Purpose, call_inside};
use crate::cases::{Cases, LARGE, SUCCESSIVE};
use crate::op::{Class, Level};
use crate::report::OpReport;

/// After this many classes have hung, the rest of an op is not run.
const HANGS: usize = 2;

/// A class, and the trials of it that this run takes.
pub(crate) type Share = (Class, Vec<usize>);

pub(crate) struct OpOutcome {
    pub(crate) report: OpReport,
    /// The indices of the expectations that a failure has met.
    pub(crate) met: BTreeSet<usize>,
    /// The elements of the checkpoint that were compared, by tensor.
    pub(crate) weights: Vec<(usize, Range<usize>)>,
    pub(crate) problems: Vec<String>,
}

pub(crate) fn run_op(
    context: Context<'_>,
    cases: &Cases,
    shares: Vec<Share>,
    purpose: Purpose,
    backend: &mut dyn Backend,
) -> OpOutcome {
    let history = Mutex::new(History::default());
    let mut outcomes: Vec<Outcome> = Vec::new();
    for (class, indices) in shares {
        let keeps_hanging = outcomes.iter().filter(|outcome| outcome.has_hung).count() >= HANGS;
        let skip_because =
            keeps_hanging.then(|| "not run, because the backend kept hanging".to_owned());
        if [SUCCESSIVE, LARGE].contains(&class.name.as_str())
            && !indices.is_empty()
            && !keeps_hanging
        {
            cases.probe(&mut |case| call_inside(&cases.offered, backend, case));
        }
        let share = (&class, indices);
        outcomes.push(run_class(context, cases, share, skip_because, &history, backend));
    }
    // A shard's classes may all be empty, invalid or declined. It must still compare something.
    let is_hollow = outcomes.iter().all(|outcome| {
        outcome.report.compared.unwrap_or(0) == 0 && outcome.report.counts.failed == 0
    });
    let is_part = context.options.shard.is_some_and(|shard| shard.count > 1);
    if is_hollow && (is_part || purpose == Purpose::IsAnswered) {
        let kernel = &mut |case: &_| call_inside(&cases.offered, backend, case);
        let class = cases.first_answered(context.options.seed, kernel);
        let share = (&class, (0..class.count(Level::Quick)).collect());
        outcomes.push(run_class(context, cases, share, None, &history, backend));
    }
    let history = history.into_inner().unwrap_or_else(PoisonError::into_inner);
    let shrinks = purpose == Purpose::Check;
    let mut problems = explain_failures(context, cases, &mut outcomes, &history, shrinks, backend);

    let mut report = OpReport {
        op: cases.op().name().to_owned(),
        has_offer: cases.offered.is_explicit,
        limits: cases.offered.limits_in_words(),
        ..OpReport::default()
    };
    report.notes.extend(cases.notes());
    let (mut met, mut weights) = (BTreeSet::new(), Vec::new());
    for outcome in outcomes {
        report.notes.extend(outcome.notes);
        report.offered.extend(outcome.offered);
        report.refusals_passed += outcome.refusals_passed;
        met.extend(outcome.met);
        weights.extend(outcome.weights);
        problems.extend(outcome.problems);
        if outcome.report.counts.total() + outcome.report.not_sent > 0 {
            report.classes.push(outcome.report);
        }
    }
    OpOutcome { report, met, weights, problems }
}
