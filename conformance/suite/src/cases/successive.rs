//! The `successive` class: a case straight after one that is nearly the same. A kernel that keeps
//! something under too short a key, such as a shape or a first row, then answers from stale data.

use bitexact_api::Case;

use super::inside::moved_inside;
use super::{Cases, SUCCESSIVE};
use crate::op::variant::edited;
use crate::op::{Class, Contract, Draw, Effort, Trial, with_attrs};

/// The trials for each input, and for the attributes.
const TRIALS_EACH: usize = 10;

/// The tries at a change that is valid and that shows in the outputs.
const TRIES: usize = 12;

/// The case with two nearby elements of an input exchanged. That keeps its shape, its sum and a
/// table's validity, and mostly its first and last rows.
fn with_swap(case: &Case, input: &str, is_late: bool, draw: &mut Draw) -> Option<Case> {
    let tensor = case.inputs.get(input).filter(|tensor| tensor.dtype().bits() >= 8)?;
    let last = tensor.len().checked_sub(2)?;
    let first = draw.size(if is_late { last.div_ceil(2) } else { 0 }..=last);
    let second = (first + draw.size(1..=8)).min(last + 1);
    let swapped = edited(tensor, |bytes, width| {
        (0..width).for_each(|byte| bytes.swap(first * width + byte, second * width + byte));
    });
    Some(case.clone().with_input(input, swapped))
}

/// The case with one bit of an input changed, for inputs whose elements are few or all alike.
fn with_flip(case: &Case, input: &str, draw: &mut Draw) -> Option<Case> {
    let tensor = case.inputs.get(input).filter(|tensor| !tensor.is_empty())?;
    let flipped = edited(tensor, |bytes, _| bytes[draw.below(bytes.len())] ^= 1 << draw.below(8));
    Some(case.clone().with_input(input, flipped))
}

fn trial(cases: &Cases, index: usize, draw: &mut Draw) -> Option<Trial> {
    let (op, choices) = (cases.op(), cases.choices());
    let choice = &choices[index % choices.len()];
    let source = cases.sources(choice, 1, draw).pop()?;
    let first = moved_inside(&cases.offered, &cases.scope_of(choice), source.into(), draw)?;
    let inputs: Vec<&str> = first.case.inputs.iter().map(|(name, _)| name).collect();
    (0..TRIES).find_map(|attempt| {
        let case = match inputs.get(index / TRIALS_EACH) {
            Some(input) if attempt < TRIES / 2 => {
                with_swap(&first.case, input, !index.is_multiple_of(4), draw)?
            }
            Some(input) => with_flip(&first.case, input, draw)?,
            None => with_attrs(&first.case, &choices[draw.below(choices.len())].setting),
        };
        let mut second = Trial::new(case, Contract::Oracle);
        second.before = vec![first.case.clone()];
        let second = cases.offered.admitted(second)?;
        let outputs = second.expected(op).as_ref().ok()?;
        let differs = first.expected(op).as_ref().is_ok_and(|earlier| earlier != outputs);
        (differs && op.keeps_contract(&second)).then_some(second)
    })
}

pub(super) fn class(cases: &Cases) -> Class {
    let cases = cases.clone();
    let count = (cases.op().signature().inputs.len() + 1) * TRIALS_EACH;
    Class::fallible(SUCCESSIVE, Effort::Seeded, count, move |draw, index| {
        Ok(trial(&cases, index, draw))
    })
}
