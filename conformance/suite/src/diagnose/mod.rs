//! Naming a mistake. A fault is named only when it explains every observation.

mod cast;
mod named;
mod pair;
mod pattern;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use bitexact_api::{Attrs, Case};

pub use self::cast::CastDiagnosis;
pub use self::named::Diagnosis;
pub(crate) use self::pair::together;
pub(crate) use self::pattern::{Symptom, describe, is_repeatable};
use crate::cases::Cases;
use crate::interrupt::is_interrupted;
use crate::judge::{Failed, Kind, Verdict, as_judged, judge};
use crate::op::floats::forgiven;
use crate::op::signature::bare;
use crate::op::sizes::cross;
use crate::op::{Answer, Kernel, Op, Trial, Variant, input_bytes, with_attrs};
use crate::{catalogue, compare};

/// The fresh seeds on which inputs are sought that tell the last candidates apart.
const FRESH_SEEDS: u64 = 2;

/// The most bytes of input in a large case that confirms a diagnosis.
const CONFIRMING_BYTES: usize = 10 << 20;

/// The time for trying pairs of faults. On failures that stay large, there are too many to try.
const PAIR_TIME: Duration = Duration::from_secs(20);

/// Each way to fix some of an op's dialect attributes, whatever a case asks for. The ways that
/// fix the fewest come first.
fn dialects(op: &dyn Op) -> Vec<Variant> {
    let mut choices = vec![Attrs::default()];
    for dialect in op.signature().dialects() {
        for (mut attrs, value) in cross(&choices, &dialect.choices()) {
            attrs.set(dialect.name, value);
            choices.push(attrs);
        }
    }
    choices.sort_by_key(|attrs| attrs.iter().count());
    let variant = |attrs: Attrs| {
        let words: Vec<String> =
            attrs.iter().map(|(name, value)| format!("{name}={}", bare(value))).collect();
        let mut variant = Variant::around_oracle(
            &format!("dialect:{}", words.join(",")),
            &format!("follows the dialect {} when another is asked for", words.join(", ")),
            "Offer only the dialects that the kernel has.",
            move |op, case| op.oracle(&with_attrs(case, &attrs)).or_else(|_| op.oracle(case)),
        );
        variant.is_dialect = true;
        variant
    };
    choices.into_iter().skip(1).map(variant).collect()
}

/// Everything that an expected failure can name.
pub(crate) fn known_faults(op: &dyn Op) -> Vec<Variant> {
    dialects(op).into_iter().chain(catalogue::variants(op)).collect()
}

/// Whether a variant could have given this answer. Errors and refusals of valid input are failures
/// of their own, which neither support a variant nor speak against it.
fn explains(op: &dyn Op, variant: &Variant, trial: &Trial, case: &Case, answer: &Answer) -> bool {
    if trial.is_refusal() {
        return !variant.validates || variant.run(op, case).is_ok() == answer.is_ok();
    }
    let Ok(got) = as_judged(op, trial, case, answer.clone()) else { return true };
    let model = as_judged(op, trial, case, variant.answer(op, trial, case));
    // The fault may make a subnormal where the oracle has none, and the kernel then flushes it.
    model.is_ok_and(|model| match trial.without.is_lenient() {
        true => compare::alike(op, case, &model, &forgiven(op, case, trial.without, &model, got)),
        false => compare::alike(op, case, &model, &got),
    })
}

/// Whether a variant gives the very outputs of a failure.
pub(crate) fn gives(op: &dyn Op, variant: &Variant, failed: &Failed) -> bool {
    let trial = &failed.trial;
    let got = failed.got.clone().filter(|_| !trial.is_refusal());
    got.is_some_and(|got| explains(op, variant, trial, &trial.case, &Ok(got)))
}

fn fails_alike(op: &dyn Op, variant: &Variant, failed: &Failed) -> bool {
    let trial = &failed.trial;
    let verdict = judge(op, trial, &mut |case| variant.answer(op, trial, case));
    matches!(verdict, Verdict::Failed(own) if own.kind == failed.kind)
}

fn is_consistent(op: &dyn Op, variant: &Variant, failed: &Failed) -> bool {
    let is_one_call = failed.trial.contract.has_answer();
    let got = failed.got.clone().filter(|_| is_one_call);
    got.is_none_or(|got| explains(op, variant, &failed.trial, &failed.trial.case, &Ok(got)))
}

/// What diagnosis needs to know about the backend.
#[derive(Clone, Copy)]
pub(crate) struct Suspect<'a> {
    pub(crate) cases: &'a Cases,
    pub(crate) validates: bool,
    pub(crate) seed: u64,
}

/// The one fault or dialect that behaves like the kernel, or else the one pair of them. It must do
/// so on the failures that were seen, on the whole quick level, and on fresh inputs.
pub(crate) fn name_fault(
    suspect: Suspect<'_>,
    failures: &[&Failed],
    kernel: &mut Kernel<'_>,
) -> Option<Variant> {
    let op = suspect.cases.op();
    let shows_values = |failed: &&Failed| failed.kind.has_outputs() && failed.got.is_some();
    let mut failures: Vec<&Failed> = failures.iter().copied().filter(shows_values).collect();
    // Most candidates fall at the first failure, so that should be a cheap one.
    failures.sort_by_key(|failed| input_bytes(&failed.trial.case));
    let fits = |variant: &Variant| {
        failures.iter().all(|failed| is_consistent(op, variant, failed))
            && failures.iter().any(|failed| fails_alike(op, variant, failed))
    };
    let mut faults = known_faults(op);
    faults.retain(|fault| fault.is_fault() && fault.recognisable);
    let singles: Vec<Variant> = faults.iter().filter(|fault| fits(fault)).cloned().collect();
    let mut contradictions = Vec::new();
    let confirmed = confirm(suspect, singles, &mut contradictions, kernel)?;
    if !confirmed.is_empty() {
        return single(op, confirmed);
    }
    let observed: Vec<&Failed> = failures.iter().copied().chain(&contradictions).collect();
    let mut pairs = pair::candidates(op, &faults, &observed);
    let deadline = Instant::now() + PAIR_TIME;
    pairs.retain(|pair| {
        Instant::now() < deadline && observed.iter().all(|failed| is_consistent(op, pair, failed))
    });
    if Instant::now() >= deadline {
        return None;
    }
    pairs.retain(|pair| pair::needs_both(op, pair, &observed));
    pair::single(op, confirm(suspect, pairs, &mut Vec::new(), kernel)?)
}

/// The mistakes to name for each of `failures`. `others` are further evidence.
pub(crate) fn mistakes(
    suspect: Suspect<'_>,
    failures: &[&Failed],
    others: &[&Failed],
    kernel: &mut Kernel<'_>,
) -> Vec<Vec<Variant>> {
    let op = suspect.cases.op();
    if let Some(fault) = name_fault(suspect, &[failures, others].concat(), kernel) {
        return failures.iter().map(|failed| applied_to(op, &fault, failed)).collect();
    }
    let mut named = op.diagnose(failures, &|like| suspect.cases.probes(like), kernel);
    named.resize(failures.len(), Vec::new());
    named
}

/// The candidates that answer as the kernel does, unless it stops answering. A failure that rules
/// some out is added to `contradictions`.
fn confirm(
    suspect: Suspect<'_>,
    mut candidates: Vec<Variant>,
    contradictions: &mut Vec<Failed>,
    kernel: &mut Kernel<'_>,
) -> Option<Vec<Variant>> {
    let Suspect { cases, validates, seed } = suspect;
    let op = cases.op();
    let mut first_failing_class = None;
    for fresh in 0..=FRESH_SEEDS {
        if candidates.is_empty() || fresh > 1 && candidates.len() == 1 {
            break;
        }
        let seed = seed.wrapping_add(fresh);
        let is_about_size = fresh == 0 && candidates.iter().any(Variant::depends_on_shape);
        let large = is_about_size.then(|| cases.large_trials(seed)).into_iter().flatten();
        let large = large.take_while(|trial| input_bytes(&trial.case) <= CONFIRMING_BYTES);
        for (class, trial) in
            cases.small_trials(seed).chain(large.map(|trial| (String::new(), trial)))
        {
            if is_interrupted() {
                return None;
            }
            if candidates.is_empty() {
                break;
            }
            let is_sent = trial.contract.has_answer() && (validates || !trial.is_refusal());
            // Fresh inputs are chosen where the kernel goes wrong, or where the candidates differ.
            let confirms = fresh == 0 || fresh == 1 && first_failing_class.as_ref() == Some(&class);
            if !is_sent || !(confirms || differ(op, &candidates, &trial)) {
                continue;
            }
            let trial = cases.settled(trial);
            let count = candidates.len();
            let verdict = judge(op, &trial, &mut |case| {
                let answer = kernel(case);
                if !trial.before.contains(case) {
                    candidates.retain(|variant| explains(op, variant, &trial, case, &answer));
                }
                answer
            });
            let Verdict::Failed(failed) = verdict else { continue };
            if failed.kind.is_fatal() {
                return None;
            }
            if matches!(failed.kind, Kind::WrongValues | Kind::WrongSignature) {
                first_failing_class.get_or_insert(class);
                contradictions.extend((candidates.len() < count).then_some(*failed));
            }
        }
    }
    Some(candidates)
}

fn differ(op: &dyn Op, candidates: &[Variant], trial: &Trial) -> bool {
    let [first, others @ ..] = candidates else { return false };
    !others.is_empty() && {
        let answer = first.answer(op, trial, &trial.case);
        others.iter().any(|other| !explains(op, other, trial, &trial.case, &answer))
    }
}

/// The candidate to name, if those that are left all say the same thing.
fn single(op: &dyn Op, mut candidates: Vec<Variant>) -> Option<Variant> {
    if candidates.first()?.is_dialect || candidates.len() == 1 {
        return Some(candidates.swap_remove(0));
    }
    let families: BTreeSet<&str> = candidates.iter().map(Variant::family).collect();
    op.variants()
        .into_iter()
        .find(|variant| families.len() == 1 && families.contains(variant.id.as_str()))
}

/// The mistakes of a fault if it is the cause of a failure, with one that shows there first.
fn applied_to(op: &dyn Op, fault: &Variant, failed: &Failed) -> Vec<Variant> {
    if !fails_alike(op, fault, failed) {
        return Vec::new();
    }
    let mut parts = if fault.parts.is_empty() { vec![fault.clone()] } else { fault.parts.clone() };
    if parts.len() > 1 {
        parts.sort_by_cached_key(|part| (!gives(op, part, failed), !fails_alike(op, part, failed)));
    }
    parts
}
