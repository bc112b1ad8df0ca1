//! A case, and what is demanded of a backend on it.

use std::any::Any;
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use bitexact_api::{Case, Container, Tensors};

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
    /// One that only its op knows how to judge.
    Own(Arc<dyn OwnContract>),
}

/// What the suite needs to know of a contract that belongs to one op.
pub(crate) trait OwnContract: Any + fmt::Debug + Send + Sync {
    /// Whether it judges the outputs of a call. Otherwise it compares the backend with itself.
    fn has_answer(&self) -> bool;

    /// What it means if every failure of a kernel is under this contract.
    fn pattern(&self) -> Option<&'static str>;

    /// A case file with the metadata that [`Op::read_contract`] reads.
    fn saved_in(&self, file: Container, case: &Case) -> Container;
}

impl<T: OwnContract> From<T> for Contract {
    fn from(own: T) -> Self {
        Self::Own(Arc::new(own))
    }
}

impl Contract {
    /// The op's own contract, if it is one of this type.
    pub(crate) fn own<T: OwnContract>(&self) -> Option<&T> {
        let Self::Own(own) = self else { return None };
        (own.as_ref() as &dyn Any).downcast_ref()
    }

    pub(crate) fn has_answer(&self) -> bool {
        !matches!(self, Self::Own(own) if !own.has_answer())
    }

    pub(crate) fn pattern(&self) -> Option<&'static str> {
        if let Self::Own(own) = self { own.pattern() } else { None }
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
