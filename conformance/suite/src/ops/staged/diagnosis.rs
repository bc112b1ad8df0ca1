//! Naming each of a quantiser's mistakes that the evidence supports.

use bitexact_api::{Case, Tensors};

use super::search::{Explanation, Search};
use super::{Change, Leeway, Observation, Run};
use crate::judge::{Failed, Kind};
use crate::op::{Kernel, Probes, Trial, Variant, as_sent};

/// The most faults that are sought in each stage.
const FAULTS: usize = 2;

/// The most combinations of attributes whose failures are diagnosed in one run.
const SETTINGS: usize = 8;

/// The most values in a failure that is used as evidence.
const LARGEST: usize = 1 << 20;

/// What diagnosis needs of an op.
#[derive(Clone, Copy)]
pub(in crate::ops) struct Quantiser {
    /// A kernel's outputs, beside the writer that changes are made to. Nothing if they are unusable.
    pub(in crate::ops) observe: fn(&Case, &Tensors) -> Vec<Observation>,
    /// The changes to try on cases like this one. Some take their numbers from the evidence.
    pub(in crate::ops) changes: fn(&Case, &[Exhibit]) -> Vec<Change>,
    /// Whether a case names no dialect, so that a choice is no mistake.
    pub(in crate::ops) is_inferred: fn(&Case) -> bool,
    pub(in crate::ops) run: Run,
}

impl Quantiser {
    /// For a format with one definition, or whose dialects every case names.
    pub(in crate::ops) const fn defined(
        observe: fn(&Case, &Tensors) -> Vec<Observation>,
        changes: fn(&Case, &[Exhibit]) -> Vec<Change>,
        run: Run,
    ) -> Self {
        Self { observe, changes, is_inferred: |_| false, run }
    }
}

/// A piece of evidence.
#[derive(Clone)]
pub(in crate::ops) struct Exhibit {
    /// The class that it came from, or nothing for a failure.
    pub(in crate::ops) class: String,
    pub(in crate::ops) trial: Trial,
    pub(in crate::ops) observation: Observation,
}

impl Exhibit {
    /// How readily it is set aside. A kernel with an unknown mistake at the extremes still has a
    /// dialect, and its other mistakes still have names.
    fn oddness(&self) -> usize {
        let is_about = |words: &[&str]| words.iter().any(|word| self.class.contains(word));
        if self.class.is_empty() {
            3
        } else if is_about(&["tiny", "huge", "largest", "subnormal"]) {
            2
        } else {
            usize::from(is_about(&["small", "zeros"]))
        }
    }
}

/// Sends the trials, until the kernel gives no answer to one.
pub(in crate::ops) fn exhibits(
    quantiser: Quantiser,
    trials: Vec<(String, Trial)>,
    kernel: &mut Kernel<'_>,
) -> Vec<Exhibit> {
    let mut exhibits = Vec::new();
    for (class, trial) in trials.into_iter().filter(|(class, _)| class != "non-finite") {
        let Ok(got) = kernel(&trial.case) else { break };
        for observation in (quantiser.observe)(&trial.case, &got) {
            exhibits.push(Exhibit { class: class.clone(), trial: trial.clone(), observation });
        }
    }
    exhibits
}

/// The explanation of as much of the evidence as has one, and the leeway that it needs.
pub(in crate::ops) fn explain<'c>(
    exhibits: &[Exhibit],
    changes: &'c [Change],
    leeway: Leeway,
) -> (Explanation<'c>, Leeway) {
    let approximate = Leeway { approximate: true, ..leeway };
    let leeways = if leeway.is_inferred { vec![leeway, approximate] } else { vec![leeway] };
    let mut partial = (Explanation::default(), leeway);
    for oddest in (0..=3).rev().filter(|&n| exhibits.iter().any(|each| each.oddness() == n)) {
        for &leeway in &leeways {
            let kept = exhibits.iter().filter(|exhibit| exhibit.oddness() <= oddest);
            let observations = kept.map(|exhibit| exhibit.observation.clone()).collect();
            let found = Search::new(observations, leeway).explain(changes, FAULTS);
            if found.is_whole() {
                return (found, leeway);
            }
            let is_first = !partial.0.has_scales && !partial.0.has_codes;
            if is_first || found.has_scales && !partial.0.has_scales {
                partial = (found, leeway);
            }
        }
    }
    partial
}

/// For each failure, the kernel's mistakes under its attributes, with those that it shows first.
/// A failure that shows none of them gets none.
pub(in crate::ops) fn diagnose(
    quantiser: Quantiser,
    failures: &[&Failed],
    probes: &Probes<'_>,
    kernel: &mut Kernel<'_>,
) -> Vec<Vec<Variant>> {
    let observed = |failed: &&Failed| {
        let got = failed.got.as_ref().filter(|_| failed.kind == Kind::WrongValues);
        let mut all = got.map_or(Vec::new(), |got| (quantiser.observe)(&failed.trial.case, got));
        all.retain(|observation| observation.task.values.len() <= LARGEST);
        all
    };
    let observed: Vec<Vec<Observation>> = failures.iter().map(observed).collect();
    let setting = |index: usize| {
        let input = observed[index].first()?.task.writer.input;
        Some((as_sent(&failures[index].trial.case).attrs.clone(), input))
    };
    let mut named = vec![Vec::new(); failures.len()];
    let is_first = |&index: &usize| {
        setting(index).is_some() && (0..index).all(|earlier| setting(earlier) != setting(index))
    };
    for first in (0..failures.len()).filter(is_first).take(SETTINGS) {
        let group = Vec::from_iter((0..failures.len()).filter(|&at| setting(at) == setting(first)));
        let Trial { case, without, .. } = &failures[first].trial;
        let mut evidence = exhibits(quantiser, probes(case), kernel);
        let input = observed[first][0].task.writer.input;
        evidence.retain(|exhibit| exhibit.observation.task.writer.input == input);
        // The failures alone are too few values to tell faults apart.
        if evidence.is_empty() {
            continue;
        }
        for &index in &group {
            evidence.extend(observed[index].iter().map(|observation| Exhibit {
                class: String::new(),
                trial: failures[index].trial.clone(),
                observation: observation.clone(),
            }));
        }
        let changes = (quantiser.changes)(case, &evidence);
        let is_inferred = (quantiser.is_inferred)(case);
        let leeway = Leeway { without: *without, is_inferred, ..Leeway::default() };
        let (explanation, leeway) = explain(&evidence, &changes, leeway);
        for index in group {
            let mistakes = mistakes(&explanation, &observed[index], leeway).into_iter();
            named[index] = mistakes.map(|each| each.clone().variant(quantiser.run)).collect();
        }
    }
    named
}

fn mistakes<'c>(
    explanation: &Explanation<'c>,
    failure: &[Observation],
    leeway: Leeway,
) -> Vec<&'c Change> {
    let shown = failure.iter().flat_map(|observation| explanation.shown_by(observation, leeway));
    let shown = Vec::from_iter(shown.map(|change| &change.id));
    let mut mistakes = explanation.certain.clone();
    mistakes.retain(|change| change.is_fault() || !leeway.is_inferred);
    mistakes.sort_by_key(|change| !shown.contains(&&change.id));
    if mistakes.first().is_some_and(|first| shown.contains(&&first.id)) { mistakes } else { vec![] }
}
