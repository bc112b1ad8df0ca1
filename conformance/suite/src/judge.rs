//! The verdict on one trial.

use bitexact_api::{BackendError, Case, Tensors};
use serde::{Deserialize, Serialize};

use crate::compare::{self, Flaw, Mismatch};
use crate::op::floats::{forgiven, widened};
use crate::op::{Answer, Contract, Kernel, Op, Trial};

/// Starts a note which says that a pass is weaker than usual. Every form of a report shows it.
pub(crate) const NOT_BIT_FOR_BIT: &str = "not bit for bit: ";

/// How sharp a bounded judgement was, and what else a pass showed.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tally {
    /// The output elements that were compared.
    pub(crate) compared: u64,
    pub(crate) codes: u64,
    /// The codes that had more than one legal value.
    pub(crate) loose_codes: u64,
    /// The row steps that could overflow, and so were not judged.
    pub(crate) unjudged_steps: u64,
    pub(crate) note: Option<&'static str>,
}

/// The kind of a failure. Shrinking keeps it the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    WrongValues,
    WrongSignature,
    AcceptedInvalid,
    RefusedValid,
    Error,
    Crashed,
    TimedOut,
}

impl Kind {
    /// Whether the backend gave outputs, from which its mistake might be named.
    pub(crate) fn has_outputs(self) -> bool {
        matches!(self, Self::WrongValues | Self::WrongSignature | Self::AcceptedInvalid)
    }

    /// Whether asking again would cost a restart or a timeout.
    pub(crate) fn is_fatal(self) -> bool {
        matches!(self, Self::Crashed | Self::TimedOut)
    }
}

/// A broken contract.
#[derive(Clone, Debug)]
pub(crate) struct Failed {
    pub(crate) kind: Kind,
    /// The trial, or the part of it that is enough to show the failure.
    pub(crate) trial: Trial,
    pub(crate) mismatch: Mismatch,
    pub(crate) expected: Option<Tensors>,
    pub(crate) got: Option<Tensors>,
    /// In a sequence, the first token that went wrong.
    pub(crate) token: Option<usize>,
}

impl Failed {
    pub(crate) fn new(kind: Kind, trial: &Trial, mismatch: impl Into<Mismatch>) -> Self {
        Self {
            kind,
            trial: trial.clone(),
            mismatch: mismatch.into(),
            expected: None,
            got: None,
            token: None,
        }
    }

    pub(crate) fn with_outputs(self, expected: Tensors, got: Tensors) -> Self {
        Self { expected: Some(expected), got: Some(got), ..self }
    }

    /// The output elements that were compared.
    pub(crate) fn compared(&self) -> u64 {
        let expected = self.expected.as_ref().filter(|_| self.kind == Kind::WrongValues);
        expected.map_or(0, element_count)
    }

    /// The flaw that it is shown for. At first that is the gravest.
    pub(crate) fn flaw(&self) -> Option<Flaw> {
        self.mismatch.places.first().map(|place| place.flaw)
    }

    /// The same failure, shown for one of its flaws.
    pub(crate) fn showing(mut self, flaw: Option<Flaw>) -> Self {
        self.mismatch.places.sort_by_key(|place| Some(place.flaw) != flaw);
        self
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Verdict {
    Passed(Tally),
    Failed(Box<Failed>),
    /// The backend said that it does not offer this.
    Unsupported(String),
    /// The trial does not meet its own contract's conditions, so it says nothing about the backend.
    Void(String),
}

impl From<Failed> for Verdict {
    fn from(failed: Failed) -> Self {
        Self::Failed(Box::new(failed))
    }
}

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

fn element_count(outputs: &Tensors) -> u64 {
    outputs.iter().map(|(_, tensor)| tensor.len() as u64).sum()
}

/// An answer to one of a trial's calls, mended on the points that the offer leaves unjudged.
pub(crate) fn as_judged(op: &dyn Op, trial: &Trial, case: &Case, answer: Answer) -> Answer {
    // These contracts compare the backend with itself.
    if !trial.without.is_lenient()
        || matches!(trial.contract, Contract::Replay(_) | Contract::Rerun)
    {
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
    match op.judge(trial, &mut |case| as_judged(op, trial, case, kernel(case))) {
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
