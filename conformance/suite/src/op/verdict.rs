//! What a trial has shown.

use bitexact_api::Tensors;
use serde::{Deserialize, Serialize};

use super::Trial;
use super::mismatch::{Flaw, Mismatch};

/// How sharp a bounded judgement was, and what else a pass showed.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tally {
    /// The output elements that were compared.
    pub(crate) compared: u64,
    /// The elements that were judged by intervals.
    pub(crate) bounded: u64,
    /// Those of them that had more than one legal value.
    pub(crate) loose: u64,
    /// The parts of the case that have no interval, and so were not judged.
    pub(crate) unjudged: u64,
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
    /// In a sequence, the first step that went wrong.
    pub(crate) step: Option<usize>,
}

impl Failed {
    pub(crate) fn new(kind: Kind, trial: &Trial, mismatch: impl Into<Mismatch>) -> Self {
        Self {
            kind,
            trial: trial.clone(),
            mismatch: mismatch.into(),
            expected: None,
            got: None,
            step: None,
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

pub(crate) fn element_count(outputs: &Tensors) -> u64 {
    outputs.iter().map(|(_, tensor)| tensor.len() as u64).sum()
}
