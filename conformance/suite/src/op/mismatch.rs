//! The ways in which outputs are wrong.

use bitexact_api::Dtype;
use serde::{Deserialize, Serialize};

use super::floats::Encoding;

/// One element whose bits are not the expected ones.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Difference<'a> {
    pub(crate) output: &'a str,
    pub(crate) index: usize,
    pub(crate) expected: u64,
    pub(crate) got: u64,
}

/// The way in which an element is wrong, from the mildest to the gravest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Flaw {
    SignOfZero,
    /// It is the next value of its type.
    OneStep,
    /// It or the right value is an infinity or a NaN.
    NotFinite,
    Gross,
}

impl Flaw {
    pub(crate) fn of(
        encoding: Option<Encoding>,
        dtype: Dtype,
        difference: &Difference<'_>,
    ) -> Self {
        let Difference { expected, got, .. } = *difference;
        let Some(encoding) = encoding else {
            let all_ones = u64::MAX >> (64 - dtype.bits());
            let is_signed = matches!(dtype, Dtype::I8 | Dtype::I16 | Dtype::I32 | Dtype::I64);
            let bias = if is_signed { all_ones / 2 + 1 } else { 0 };
            let is_next = (expected ^ bias).abs_diff(got ^ bias) == 1;
            return if is_next { Self::OneStep } else { Self::Gross };
        };
        let (right, own) = (encoding.decode(expected).value, encoding.decode(got).value);
        if !right.is_finite() || !own.is_finite() {
            Self::NotFinite
        } else if right == 0.0 && own == 0.0 {
            Self::SignOfZero
        } else if encoding.rank(expected).abs_diff(encoding.rank(got)) == 1 {
            Self::OneStep
        } else {
            Self::Gross
        }
    }

    pub(crate) fn in_words(self) -> &'static str {
        match self {
            Self::SignOfZero => "the sign of a zero",
            Self::OneStep => "off by one step",
            Self::NotFinite => "an infinity or a NaN",
            Self::Gross => "off by more than one step",
        }
    }
}

/// A wrong element of an output.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    pub(crate) output: String,
    pub(crate) index: usize,
    pub(crate) flaw: Flaw,
}

/// How outputs are wrong.
#[derive(Clone, Debug, Default)]
pub(crate) struct Mismatch {
    pub(crate) message: String,
    /// The first wrong elements of each flaw, the gravest first.
    pub(crate) places: Vec<Place>,
    /// The number of wrong elements.
    pub(crate) count: usize,
}

impl Mismatch {
    /// The distinct ways in which elements are wrong, the gravest first.
    pub(crate) fn flaws(&self) -> Vec<Flaw> {
        let mut flaws: Vec<Flaw> = self.places.iter().map(|place| place.flaw).collect();
        flaws.dedup();
        flaws
    }
}

impl From<String> for Mismatch {
    fn from(message: String) -> Self {
        Self { message, ..Self::default() }
    }
}
