//! Naming the mistake in a cast that somebody has already saved to a file.

use bitexact_api::{Case, Dtype, Tensor, Tensors};

use super::Diagnosis;
use crate::compare;
use crate::op::{Op, Variant};
use crate::ops;

/// The faults of a narrowing cast that explain every element seen so far.
pub struct CastDiagnosis {
    op: &'static dyn Op,
    candidates: Vec<Variant>,
    has_seen_an_error: bool,
}

impl CastDiagnosis {
    /// For casts from F32 to F16 or BF16. Other dtypes have no catalogue.
    pub fn new(target: Dtype) -> Option<Self> {
        let op = ops::named(&format!("cast.f32_to_{}", target.name().to_lowercase()))?;
        let candidates = op
            .variants()
            .into_iter()
            .filter(|variant| variant.is_fault() && variant.recognisable)
            .collect();
        Some(Self { op, candidates, has_seen_an_error: false })
    }

    /// Looks at some F32 values and what they were cast to. Right parts count as much as wrong ones.
    pub fn observe(&mut self, source: Tensor, cast: Tensor) {
        let (op, got) = (self.op, Tensors::one("y", cast));
        let case = Case::new(op.name()).with_input("x", source);
        self.candidates.retain(|variant| {
            variant.run(op, &case).is_ok_and(|model| compare::alike(op, &case, &model, &got))
        });
        if !self.has_seen_an_error && !self.candidates.is_empty() {
            self.has_seen_an_error = op
                .oracle(&case)
                .is_ok_and(|right| compare::outputs(op, &case, &right, &got).is_err());
        }
    }

    /// Whether any fault is left, and so whether more elements are worth reading.
    pub fn has_candidates(&self) -> bool {
        !self.candidates.is_empty()
    }

    /// The mistake, if exactly one explains everything.
    pub fn finish(self) -> Option<Diagnosis> {
        super::single(self.op, self.candidates)
            .filter(|_| self.has_seen_an_error)
            .as_ref()
            .map(Diagnosis::from)
    }
}
