//! The three kinds of quantiser, chosen by a case's `type` and `dialect`.

use bitexact_api::{BackendError, Case};
use bitexact_oracle::Refusal;
use bitexact_oracle::gguf::{self, Formula, Quantizer, Type, Undefined};

use super::stored_type;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Writer {
    /// Q8_0 or Q4_0.
    Usual(Quantizer),
    Formula(Formula),
    /// Any search for the scales. The oracle's plain rounding is only its yardstick.
    Search(Type),
}

/// A type's dialects, the default first.
pub(super) fn dialects(stored: Type) -> Vec<(&'static str, Writer)> {
    let fusable = |formula: fn(bool) -> Formula| {
        vec![
            ("reference", Writer::Formula(formula(false))),
            ("fma", Writer::Formula(formula(true))),
        ]
    };
    match stored {
        Type::Q8_0 => vec![
            ("reference", Writer::Usual(Quantizer::Q8Reference)),
            ("neon", Writer::Usual(Quantizer::Q8Neon)),
            ("avx", Writer::Usual(Quantizer::Q8Avx)),
        ],
        Type::Q4_0 => vec![
            ("reference", Writer::Usual(Quantizer::Q4Reference)),
            ("fma", Writer::Usual(Quantizer::Q4Fma)),
        ],
        Type::Q4_1 => fusable(|fused| Formula::Q4_1 { fused }),
        Type::Q5_0 => fusable(|fused| Formula::Q5_0 { fused }),
        Type::Q5_1 => fusable(|fused| Formula::Q5_1 { fused }),
        Type::Tq1_0 => vec![("reference", Writer::Formula(Formula::Tq1_0))],
        Type::Tq2_0 => vec![("reference", Writer::Formula(Formula::Tq2_0))],
        Type::Mxfp4 => vec![
            ("reference", Writer::Formula(Formula::Mxfp4)),
            ("exact-log", Writer::Formula(Formula::Mxfp4Exact)),
        ],
        Type::Nvfp4 => vec![("reference", Writer::Formula(Formula::Nvfp4))],
        _ => vec![("reference", Writer::Search(stored))],
    }
}

impl Writer {
    pub(super) fn of(case: &Case) -> Result<Self, BackendError> {
        case.attrs.choice_or("dialect", &dialects(stored_type(case)?))
    }

    pub(super) fn stores(self) -> Type {
        match self {
            Self::Usual(quantizer) => quantizer.stores(),
            Self::Formula(formula) => formula.stores(),
            Self::Search(stored) => stored,
        }
    }

    pub(super) fn is_search(self) -> bool {
        matches!(self, Self::Search(_))
    }

    /// The oracle's bytes for one block.
    pub(super) fn write(self, block: &[f32]) -> Vec<u8> {
        let bytes: Result<_, Refusal> = match self {
            Self::Usual(quantizer) => gguf::quantize(block, quantizer),
            Self::Formula(formula) => formula.quantize(block),
            Self::Search(stored) => gguf::round_plainly(block, stored),
        };
        bytes.expect("it is given a whole block")
    }

    /// What a formula leaves open in this block.
    pub(super) fn undefined(self, block: &[f32]) -> Option<Undefined> {
        match self {
            Self::Usual(quantizer) => quantizer.undefined(block.try_into().ok()?),
            Self::Formula(formula) => formula.undefined(block),
            Self::Search(_) => None,
        }
    }
}
