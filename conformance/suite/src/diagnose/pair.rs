//! Two mistakes at once.

use std::collections::BTreeSet;

use bitexact_api::{Case, Dtype, Tensor};

use super::{fails_alike, gives, is_consistent};
use crate::compare;
use crate::judge::Failed;
use crate::op::variant::edited;
use crate::op::{Answer, Op, Variant};

/// `base`, with the elements of `top` wherever those are not the right ones.
fn overlaid(right: &Tensor, base: &Tensor, top: &Tensor, by_nibble: bool) -> Tensor {
    edited(base, |bytes, width| {
        let others = right.bytes().chunks(width).zip(top.bytes().chunks(width));
        for (own, (right, top)) in bytes.chunks_mut(width).zip(others) {
            if by_nibble {
                let changed =
                    [0x0F, 0xF0].into_iter().filter(|half| (right[0] ^ top[0]) & half != 0);
                changed.for_each(|half| own[0] = own[0] & !half | top[0] & half);
            } else if top != right {
                own.copy_from_slice(top);
            }
        }
    })
}

/// The outputs of `first`, but those of `second` wherever it goes wrong by itself.
fn overlay(op: &dyn Op, case: &Case, first: &Variant, second: &Variant) -> Answer {
    let (right, base, top) = (op.oracle(case)?, first.run(op, case)?, second.run(op, case)?);
    if compare::signatures(&right, &base).and(compare::signatures(&right, &top)).is_err() {
        return Ok(base);
    }
    let merged = right.iter().map(|(name, right)| {
        // A byte that is no float's code may hold two codes, each with its own mistake.
        let by_nibble = right.dtype() == Dtype::U8 && op.code_format(case, name).is_none();
        (name, overlaid(right, &base[name], &top[name], by_nibble))
    });
    Ok(merged.collect())
}

/// A kernel with both faults. Where they meet in one element, the second decides.
pub(crate) fn together(op: &dyn Op, first: &Variant, second: &Variant) -> Variant {
    let flat = |fault: &Variant| {
        if fault.parts.is_empty() { vec![fault.clone()] } else { fault.parts.clone() }
    };
    let mut both = op.combined(first, second).unwrap_or_else(|| {
        let (own, other) = (first.clone(), second.clone());
        Variant::around_oracle("", "", "", move |op, case| overlay(op, case, &own, &other))
    });
    both.id = format!("{}+{}", first.id, second.id);
    both.parts = [flat(first), flat(second)].concat();
    both
}

/// The pairs that have a fault which by itself gives the outputs of some failure, and those that
/// the op can combine.
pub(super) fn candidates(op: &dyn Op, faults: &[Variant], failures: &[&Failed]) -> Vec<Variant> {
    let faults: Vec<&Variant> = faults.iter().filter(|fault| !fault.validates).collect();
    let small =
        || failures.iter().filter(|failed| super::input_bytes(&failed.trial.case) < 1 << 20);
    let is_seen = |fault: &Variant| small().any(|failed| gives(op, fault, failed));
    let seen: Vec<bool> = faults.iter().map(|fault| is_seen(fault)).collect();
    let is_staged = Vec::from_iter(faults.iter().map(|fault| op.combined(fault, fault).is_some()));
    let mut pairs = Vec::new();
    for (first, own) in faults.iter().enumerate() {
        for (second, other) in faults.iter().enumerate() {
            // Faults that an op combines exactly may hide each other in every failure.
            let is_likely = || {
                seen[first]
                    || seen[second]
                    || first < second && is_staged[first] && is_staged[second]
            };
            if own.family() != other.family() && is_likely() {
                pairs.push(together(op, own, other));
            }
        }
    }
    pairs
}

/// Whether each part fails somewhere, and neither would be enough alone.
pub(super) fn needs_both(op: &dyn Op, pair: &Variant, failures: &[&Failed]) -> bool {
    pair.parts.iter().all(|part| {
        failures.iter().any(|failed| !is_consistent(op, part, failed))
            && failures.iter().any(|failed| fails_alike(op, part, failed))
    })
}

/// The pair to name, if those that are left all say the same two things.
pub(super) fn single(op: &dyn Op, mut pairs: Vec<Variant>) -> Option<Variant> {
    let names = |pair: &Variant, name: fn(&Variant) -> &str| -> BTreeSet<String> {
        pair.parts.iter().map(|part| name(part).to_owned()).collect()
    };
    let agree = |name: fn(&Variant) -> &str| {
        pairs.iter().all(|pair| names(pair, name) == names(&pairs[0], name))
    };
    if pairs.is_empty() || !agree(Variant::family) {
        return None;
    }
    let is_exact = agree(|part| &part.id);
    let mut pair = pairs.swap_remove(0);
    for part in pair.parts.iter_mut().filter(|_| !is_exact) {
        let plainest = op.variants().into_iter().find(|variant| variant.id == part.family());
        *part = plainest.unwrap_or_else(|| part.clone());
    }
    Some(pair)
}
