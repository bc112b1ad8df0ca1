//! Failures that need earlier calls. A replay starts a new backend, so it has to hold those calls.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use bitexact_api::Case;

use super::{Candidate, call};
use crate::interrupt::is_interrupted;
use crate::judge::{Failed, Verdict, judge};
use crate::op::Op;
use crate::op::input_bytes;

/// The most bytes of inputs that are remembered for one op.
const BYTES: usize = 48 << 20;

/// The time for finding out which of the calls matter. Each try starts a backend.
const SEARCH_TIME: Duration = Duration::from_secs(12);

/// The first calls of an op, which fill a cache, and the latest one.
#[derive(Default)]
pub(super) struct History {
    first: Vec<Case>,
    bytes: usize,
    /// The latest call, if there was no room for it among the first.
    latest: Option<Case>,
}

impl History {
    pub(super) fn add(&mut self, case: &Case) {
        self.bytes += input_bytes(case) + 1024;
        if self.bytes <= BYTES {
            self.first.push(case.clone());
        } else {
            self.latest = Some(case.clone()).filter(|case| input_bytes(case) <= BYTES);
        }
    }

    pub(super) fn moment(&self) -> Moment {
        Moment { count: self.first.len(), latest: self.latest.clone() }
    }

    pub(super) fn up_to(&self, moment: &Moment) -> Vec<Case> {
        self.first[..moment.count].iter().chain(&moment.latest).cloned().collect()
    }
}

/// A point in a history.
#[derive(Clone, Default)]
pub(super) struct Moment {
    count: usize,
    latest: Option<Case>,
}

/// The same failure on a backend that has seen nothing but `before`. If none can be opened beside
/// the running one, nothing is learnt, and the failure stands.
pub(super) fn repeated(
    candidate: &Candidate,
    op: &dyn Op,
    failed: &Failed,
    before: &[Case],
) -> Option<Failed> {
    let Ok(mut backend) = candidate.open() else { return Some(failed.clone()) };
    let mut trial = failed.trial.clone();
    trial.before = before.to_vec();
    match judge(op, &trial, &mut |case| call(backend.as_mut(), case)) {
        Verdict::Failed(again) if again.kind == failed.kind => Some(*again),
        _ => None,
    }
}

/// The failure with as few of the earlier calls as it needs, if they are enough to bring it back.
pub(super) fn recovered(
    candidate: &Candidate,
    op: &dyn Op,
    failed: &Failed,
    earlier: Vec<Case>,
) -> Option<Failed> {
    let deadline = Instant::now() + SEARCH_TIME;
    let repeat = |before: &[Case]| repeated(candidate, op, failed, before);
    let own = &failed.trial.before;
    let previous = &earlier[earlier.len().saturating_sub(1)..];
    // A cache's key is often the shape of one input. The first or the last call with that key fills it.
    let mut places = BTreeSet::new();
    for (name, input) in failed.trial.case.inputs.iter() {
        let is_alike =
            |case: &Case| case.inputs.get(name).is_some_and(|old| old.shape() == input.shape());
        places.extend(earlier.iter().position(is_alike));
        places.extend(earlier.iter().rposition(is_alike));
    }
    let alike: Vec<Case> = places.into_iter().map(|place| earlier[place].clone()).collect();
    let mut best =
        [own, previous, &alike, &[&earlier[..], own].concat()].into_iter().find_map(repeat)?;
    while best.trial.before.len() > 1 && Instant::now() < deadline && !is_interrupted() {
        let (older, newer) = best.trial.before.split_at(best.trial.before.len() / 2);
        match repeat(newer).or_else(|| repeat(older)) {
            Some(shorter) => best = shorter,
            None => break,
        }
    }
    // A race may have struck by chance.
    repeat(&best.trial.before).filter(|again| again.got == best.got)
}
