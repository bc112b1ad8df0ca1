//! The scan's contracts: exact, bounded and replay.

use bitexact_api::{BackendError, Case, Tensor, Tensors, f16};
use bitexact_oracle::state::{self, Layout, StepVerdict, Tier, Violation};

use super::own::{ScanContract, pieces};
use super::{Scan, sequence};
use crate::compare::{self, Flaw, Mismatch, Place};
use crate::judge::{Failed, Kind, Tally, Verdict, against_oracle, declined};
use crate::op::{Contract, Kernel, Op, Trial, refused};
use crate::ops::state::packed;

pub(super) fn judge(trial: &Trial, kernel: &mut Kernel<'_>) -> Verdict {
    let inputs = match sequence::of(&trial.case) {
        Ok(inputs) => inputs,
        Err(reason) => return Verdict::Void(format!("the oracle refuses the input: {reason}")),
    };
    let tokens = inputs.geometry.tokens;
    if matches!(trial.contract, Contract::Oracle | Contract::Law(_)) {
        if !sequence::is_exact(&inputs) {
            return Verdict::Void(
                "the scan has no contract named, and its inputs are not in the exact class"
                    .to_owned(),
            );
        }
        return exact(trial, tokens, kernel);
    }
    if let Err(reason) = trial.expected(&Scan) {
        return Verdict::Void(format!("the oracle refuses the input: {reason}"));
    }
    let judged = match trial.contract.own() {
        Some(ScanContract::Replay(splits)) => replay(trial, tokens, splits, kernel),
        Some(ScanContract::Rerun) => rerun(trial, tokens, kernel),
        _ => bounded(trial, tokens, kernel),
    };
    judged.map_or_else(|verdict| verdict, Verdict::Passed)
}

/// The whole sequence against the oracle. On a failure, bisects for the shortest prefix that fails.
fn exact(trial: &Trial, tokens: usize, kernel: &mut Kernel<'_>) -> Verdict {
    let mut failed = match against_oracle(&Scan, trial, kernel) {
        Verdict::Failed(failed) if failed.kind == Kind::WrongValues => failed,
        other => return other,
    };
    let (mut passing, mut failing) = (0, tokens);
    while failing - passing > 1 {
        let middle = (passing + failing) / 2;
        match against_oracle(
            &Scan,
            &trial.with_case(sequence::tokens(&trial.case, 0..middle)),
            kernel,
        ) {
            Verdict::Failed(shorter) if shorter.kind == Kind::WrongValues => {
                (failed, failing) = (shorter, middle)
            }
            _ => passing = middle,
        }
    }
    // A wrong readout can come earlier still, if it only goes wrong in a longer sequence.
    let readout = failed
        .expected
        .as_ref()
        .zip(failed.got.as_ref())
        .and_then(|(expected, got)| first_wrong_readout(expected, got));
    Failed { step: Some(readout.unwrap_or(failing - 1)), ..*failed }.into()
}

fn first_wrong_readout(expected: &Tensors, got: &Tensors) -> Option<usize> {
    let (expected, got) = (&expected["y"], &got["y"]);
    let &[_, tokens, heads, rows] = expected.shape() else { return None };
    let is_wrong = |&index: &usize| {
        expected.bits(index) != got.bits(index)
            && (expected.bits(index) | got.bits(index)) & 0x7FFF != 0
    };
    (0..expected.len()).filter(is_wrong).map(|index| index / (heads * rows) % tokens).min()
}

/// Outputs with the right signature, made from the inputs.
fn placeholder_outputs(case: &Case) -> Tensors {
    let state = packed::NAMES.into_iter().map(|name| (name, case.inputs[name].clone()));
    state.collect::<Tensors>().with("y", case.inputs["x"].clone())
}

/// One call on part of a trial, with the signature of its outputs checked.
fn call(trial: &Trial, case: &Case, kernel: &mut Kernel<'_>) -> Result<Tensors, Verdict> {
    let got = kernel(case).map_err(|error| declined(trial, error))?;
    compare::signatures(&placeholder_outputs(case), &got)
        .map_err(|message| Failed::new(Kind::WrongSignature, trial, message))?;
    Ok(got)
}

/// The oracle's intervals, applied to one token's outputs.
pub(super) fn judge_step(step: &Case, got: &Tensors) -> Result<StepVerdict, BackendError> {
    let (layout, _, previous) = packed::from_inputs(step)?;
    let y = got["y"].values().unwrap_or_default();
    state::judge_step(&sequence::of(step)?, &previous, y, &packed::from_outputs(got), layout)
        .map_err(refused)
}

fn bounded(trial: &Trial, tokens: usize, kernel: &mut Kernel<'_>) -> Result<Tally, Verdict> {
    let (mut tally, mut state) = (Tally::default(), trial.case.inputs.clone());
    for token in 0..tokens {
        let step = trial
            .with_case(packed::with_state(sequence::tokens(&trial.case, token..token + 1), &state));
        let at_token = |failed: Failed| Failed {
            step: Some(token),
            expected: Scan.oracle(&step.case).ok(),
            ..failed
        };
        let may_overflow = || {
            judge_step(&step.case, &placeholder_outputs(&step.case))
                .is_ok_and(|verdict| verdict.unjudged_rows > 0)
        };
        let got = match call(&step, &step.case, kernel) {
            Ok(got) => got,
            Err(Verdict::Failed(failed)) if failed.kind == Kind::RefusedValid && may_overflow() => {
                tally.unjudged += step.case.inputs["x"].len() as u64;
                break;
            }
            Err(Verdict::Failed(failed)) => return Err(at_token(*failed).into()),
            Err(other) => return Err(other),
        };
        let verdict =
            judge_step(&step.case, &got).map_err(|reason| Verdict::Void(reason.to_string()))?;
        if let (Some(first), Ok(layout)) =
            (verdict.violations.first(), packed::layout_of(&step.case))
        {
            let places = verdict
                .violations
                .iter()
                .take(1024)
                .map(|violation| place_of(violation, layout))
                .collect();
            let mismatch = Mismatch {
                message: format!("out of bounds: {first}"),
                places,
                count: verdict.violations.len(),
            };
            return Err(at_token(Failed {
                got: Some(got),
                ..Failed::new(Kind::WrongValues, &step, mismatch)
            })
            .into());
        }
        tally.bounded += verdict.codes as u64;
        tally.loose += verdict.loose_codes as u64;
        tally.unjudged += verdict.unjudged_rows as u64;
        // A row that was not judged may have left a state that cannot be read.
        if verdict.unjudged_rows > 0 {
            break;
        }
        state = got;
    }
    if tally.bounded == 0 && tally.unjudged > 0 {
        return Err(Verdict::Void("no row could be judged, because each may overflow".to_owned()));
    }
    Ok(tally)
}

fn place_of(violation: &Violation, layout: Layout) -> Place {
    let Some(coordinate) = violation.coordinate else {
        return Place {
            output: violation.output.to_owned(),
            index: violation.row,
            flaw: Flaw::Gross,
        };
    };
    let is_int8 = layout.range(Tier::Int8).contains(&coordinate);
    let (output, range) =
        if is_int8 { ("lo", layout.range(Tier::Int8)) } else { ("q4", layout.range(Tier::Int4)) };
    Place {
        output: output.to_owned(),
        index: (violation.row * range.len() + coordinate - range.start) / 2,
        flaw: Flaw::Gross,
    }
}

/// Runs a sequence in pieces, each from the state that the one before left.
fn in_pieces(
    trial: &Trial,
    tokens: usize,
    splits: &[usize],
    kernel: &mut Kernel<'_>,
) -> Result<Tensors, Verdict> {
    let x = &trial.case.inputs["x"];
    let step: usize = x.shape()[2..].iter().product();
    let (mut y, mut state, mut start) = (vec![f16::ZERO; x.len()], trial.case.inputs.clone(), 0);
    for len in pieces(splits, tokens) {
        let piece = packed::with_state(sequence::tokens(&trial.case, start..start + len), &state);
        if let Some(scale) = ["s8", "s4"].into_iter().find(|&name| has_unusable_scale(&state[name]))
        {
            let failed = Failed::new(
                Kind::WrongValues,
                trial,
                format!("output {scale} has a scale that is negative or not finite"),
            );
            return Err(Failed { step: start.checked_sub(1), ..failed }.into());
        }
        state = call(trial, &piece, kernel)?;
        let readouts = state["y"].values::<f16>().unwrap_or_default().chunks((len * step).max(1));
        for (sequence, readout) in readouts.enumerate() {
            y[(sequence * tokens + start) * step..][..readout.len()].copy_from_slice(readout);
        }
        start += len;
    }
    Ok(state.with("y", Tensor::new(x.shape(), y)))
}

fn has_unusable_scale(scales: &Tensor) -> bool {
    (0..scales.len()).any(|index| scales.bits(index) >= 0x7C00 && scales.bits(index) != 0x8000)
}

fn require_same(
    trial: &Trial,
    tokens: usize,
    how: &str,
    whole: &Tensors,
    other: Tensors,
) -> Result<(), Verdict> {
    let whole: Tensors = placeholder_outputs(&trial.case)
        .iter()
        .map(|(name, _)| (name, whole[name].clone()))
        .collect();
    let Err(mismatch) = compare::outputs(&Scan, &trial.case, &whole, &other) else { return Ok(()) };
    let message = format!("{how} differs from the whole sequence in {} elements", mismatch.count);
    let token = Some(first_wrong_readout(&whole, &other).unwrap_or(tokens - 1));
    let failed = Failed::new(Kind::WrongValues, trial, Mismatch { message, ..mismatch });
    Err(Failed { step: token, ..failed.with_outputs(whole, other) }.into())
}

fn replay(
    trial: &Trial,
    tokens: usize,
    splits: &[usize],
    kernel: &mut Kernel<'_>,
) -> Result<Tally, Verdict> {
    let whole = in_pieces(trial, tokens, &[], kernel)?;
    let ways = [
        ("a second run", &[][..]),
        ("a run in pieces", splits),
        ("a run token by token", &vec![1; tokens]),
    ];
    for (how, splits) in ways {
        require_same(trial, tokens, how, &whole, in_pieces(trial, tokens, splits, kernel)?)?;
    }
    Ok(Tally::default())
}

/// Runs the sequence, carries on from its end, then resets the state and runs it again.
fn rerun(trial: &Trial, tokens: usize, kernel: &mut Kernel<'_>) -> Result<Tally, Verdict> {
    let first = call(trial, &trial.case, kernel)?;
    let carried_on = packed::with_state(trial.case.clone(), &first);
    if Scan.oracle(&carried_on).is_ok() {
        call(trial, &carried_on, kernel)?;
    }
    require_same(trial, tokens, "a run after a reset", &first, call(trial, &trial.case, kernel)?)?;
    Ok(Tally::default())
}
