//! A case, and what is demanded of a backend on it.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use bitexact_api::{Case, Tensors};

use super::{Answer, Op, Without};

/// A property of an op's outputs that is stated without the op's own oracle.
#[derive(Debug)]
pub(crate) struct Law {
    /// The name of its class. It starts with `law-`.
    pub(crate) name: &'static str,
    /// It is given outputs whose names, dtypes and shapes are right.
    pub(crate) holds: fn(&Case, &Tensors) -> Result<(), String>,
}

/// What is demanded of a backend.
#[derive(Clone, Debug)]
pub(crate) enum Contract {
    /// The oracle's outputs, under the op's comparison rule.
    Oracle,
    /// That, and a law.
    Law(&'static Law),
    /// A refusal.
    Refusal,
    /// Each token lies within the oracle's intervals, starting from the backend's own state.
    Bounded,
    /// The same bits for the whole sequence, for pieces of these lengths, and token by token.
    Replay(Vec<usize>),
    /// The same bits on a second run from the same state.
    Rerun,
}

impl Contract {
    /// The lengths of the pieces that `splits` cuts so many tokens into. The last piece takes
    /// what is left, so that the same splits serve while a failure shrinks.
    pub(crate) fn pieces(splits: &[usize], tokens: usize) -> Vec<usize> {
        let mut left = tokens;
        let take = |&len: &usize| {
            let len = len.min(left);
            left -= len;
            (len > 0).then_some(len)
        };
        splits.iter().chain([&tokens]).filter_map(take).collect()
    }
}

/// A case and its contract.
#[derive(Clone)]
pub(crate) struct Trial {
    /// Change it through [`Trial::with_case`], which forgets the oracle's answer.
    pub(crate) case: Case,
    pub(crate) contract: Contract,
    /// The calls that are made first, whose answers are not judged.
    pub(crate) before: Vec<Case>,
    /// The values that the backend's offer leaves out, on which results are not judged either.
    pub(crate) without: Without,
    /// The tensor of a real checkpoint that went into it, and the elements of that.
    pub(crate) weights: Option<(usize, Range<usize>)>,
    expected: Arc<OnceLock<Answer>>,
}

impl From<Case> for Trial {
    fn from(case: Case) -> Self {
        Self::new(case, Contract::Oracle)
    }
}

impl Trial {
    pub(crate) fn new(case: Case, contract: Contract) -> Self {
        let (before, without, expected) = Default::default();
        Self { case, contract, before, without, weights: None, expected }
    }

    pub(crate) fn with_case(&self, case: Case) -> Self {
        Self { case, expected: Arc::default(), ..self.clone() }
    }

    /// The oracle's answer. It is computed once, however many kernels and faults are judged.
    pub(crate) fn expected<O: Op + ?Sized>(&self, op: &O) -> &Answer {
        self.expected.get_or_init(|| op.oracle(&self.case))
    }

    /// Whether the input is invalid, and must be refused.
    pub(crate) fn is_refusal(&self) -> bool {
        matches!(self.contract, Contract::Refusal)
    }
}

impl fmt::Debug for Trial {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        (&self.case, &self.contract, &self.before, self.without).fmt(formatter)
    }
}
