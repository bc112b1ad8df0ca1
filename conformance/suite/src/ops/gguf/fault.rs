//! A variant that concerns only some types.

use bitexact_api::Case;
use bitexact_oracle::gguf::Type;

use super::stored_type;
use crate::op::{Answer, Variant};

/// The description of a fault. Until it has a fix, it describes a legal variant.
pub(super) struct Fault {
    types: &'static [Type],
    id: &'static str,
    summary: &'static str,
    fix: Option<&'static str>,
}

impl Fault {
    pub(super) fn new(types: &'static [Type], id: &'static str, summary: &'static str) -> Self {
        Self { types, id, summary, fix: None }
    }

    pub(super) fn fix(self, fix: &'static str) -> Self {
        Self { fix: Some(fix), ..self }
    }

    /// The variant that answers with `run` for its types, and is the oracle for the others.
    pub(super) fn variant(self, run: impl Fn(&Case) -> Answer + Send + Sync + 'static) -> Variant {
        let Self { types, id, summary, fix } = self;
        let variant = match fix {
            Some(fix) => Variant::fault(id, summary, fix, run),
            None => Variant::legal(id, summary, run),
        };
        only_for(types, variant)
    }
}

/// Makes a variant the oracle, except for these types.
pub(super) fn only_for(types: &'static [Type], variant: Variant) -> Variant {
    variant.only_for(|case| stored_type(case).is_ok_and(|stored| types.contains(&stored)))
}
