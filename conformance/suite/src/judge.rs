//! The verdict on one trial.

use bitexact_api::{BackendError, Case};

use crate::compare::{self, Mismatch};
use crate::op::floats::{forgiven, widened};
use crate::op::verdict::element_count;
pub(crate) use crate::op::verdict::{Failed, Kind, Tally, Verdict};
use crate::op::{Answer, Contract, Kernel, Op, Trial};

/// Starts a note which says that a pass is weaker than usual. Every form of a report shows it.
pub(crate) const NOT_BIT_FOR_BIT: &str = "not bit for bit: ";

/// The verdict when a backend gives no outputs for a valid case.
pub(crate) fn declined(trial: &Trial, error: BackendError) -> Verdict {
    let (kind, message) = match error {
        BackendError::Unsupported(reason) => return Verdict::Unsupported(reason),
        BackendError::Rejects(reason) => {
            (Kind::RefusedValid, format!("a valid input was refused: {reason}"))
        }
        BackendError::Crashed(reason) => (Kind::Crashed, reason),
        BackendError::TimedOut(reason) => (Kind::TimedOut, reason),
        other => (Kind::Error, format!("the backend failed: {other}")),
    };
    Failed::new(kind, trial, message).into()
}

/// An answer to one of a trial's calls, mended on the points that the offer leaves unjudged.
pub(crate) fn as_judged(op: &dyn Op, trial: &Trial, case: &Case, answer: Answer) -> Answer {
    if !trial.without.is_lenient() || !trial.contract.has_answer() {
        return answer;
    }
    let got = answer?;
    let expected = if *case == trial.case { trial.expected(op).clone() } else { op.oracle(case) };
    Ok(match expected {
        Ok(expected) => forgiven(op, case, trial.without, &expected, got),
        Err(_) => got,
    })
}

/// Judges any trial.
pub(crate) fn judge(op: &dyn Op, trial: &Trial, kernel: &mut Kernel<'_>) -> Verdict {
    for earlier in &trial.before {
        if let Err(error @ (BackendError::Crashed(_) | BackendError::TimedOut(_))) = kernel(earlier)
        {
            return declined(&Trial::from(earlier.clone()), error);
        }
    }
    if trial.is_refusal() {
        return judge_refusal(op, trial, kernel);
    }
    let kernel = &mut |case: &Case| as_judged(op, trial, case, kernel(case));
    match op.judge(trial, kernel).unwrap_or_else(|| against_oracle(op, trial, kernel)) {
        Verdict::Passed(tally) => {
            // An empty input can still have outputs, such as a count of 0. They show nothing.
            let is_empty = op.shape(&trial.case).is_some_and(|shape| shape.contains(&0));
            let expected = trial.expected(op).as_ref().ok().filter(|_| !is_empty);
            Verdict::Passed(Tally { compared: expected.map_or(0, element_count), ..tally })
        }
        other => other,
    }
}

fn judge_refusal(op: &dyn Op, trial: &Trial, kernel: &mut Kernel<'_>) -> Verdict {
    let Err(reason) = trial.expected(op) else {
        return Verdict::Void(
            "the input is marked as invalid, but the oracle accepts it".to_owned(),
        );
    };
    match kernel(&trial.case) {
        Err(BackendError::Rejects(_)) => Verdict::Passed(Tally::default()),
        Err(other) => declined(trial, other),
        Ok(got) => {
            let message = format!("an invalid input was accepted ({reason})");
            Failed { got: Some(got), ..Failed::new(Kind::AcceptedInvalid, trial, message) }.into()
        }
    }
}

/// The usual contract: one call, whose outputs must be the oracle's and obey the trial's law.
pub(crate) fn against_oracle<O: Op + ?Sized>(
    op: &O,
    trial: &Trial,
    kernel: &mut Kernel<'_>,
) -> Verdict {
    let case = &trial.case;
    let law = match trial.contract {
        Contract::Oracle => None,
        Contract::Law(law) => Some(law),
        _ => return Verdict::Void(format!("{} has no such contract", op.name())),
    };
    let expected = match trial.expected(op) {
        Ok(expected) => expected.clone(),
        Err(reason) => return Verdict::Void(format!("the oracle refuses the input: {reason}")),
    };
    let got = match kernel(case) {
        Ok(got) => got,
        Err(error) => {
            return match declined(trial, error) {
                Verdict::Failed(failed) => Failed { expected: Some(expected), ..*failed }.into(),
                other => other,
            };
        }
    };
    if let Err(message) = compare::signatures(&expected, &got) {
        return Failed::new(Kind::WrongSignature, trial, message)
            .with_outputs(expected, got)
            .into();
    }
    let broken_law = law.and_then(|law| (law.holds)(&widened(op, case), &got).err());
    let mismatch = match (compare::outputs(op, case, &expected, &got), broken_law) {
        (Ok(()), None) => {
            return Verdict::Passed(Tally { note: op.note(case, &got), ..Tally::default() });
        }
        (Err(mismatch), None) => mismatch,
        (compared, Some(message)) => Mismatch { message, ..compared.err().unwrap_or_default() },
    };
    Failed::new(Kind::WrongValues, trial, mismatch).with_outputs(expected, got).into()
}
