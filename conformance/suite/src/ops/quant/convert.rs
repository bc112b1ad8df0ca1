//! The api's descriptions in the oracle's terms. The oracle depends on no crate of ours, so each
//! has its own types.

use bitexact_api::Dtype;
use bitexact_api::quant as api;
use bitexact_oracle::float;
use bitexact_oracle::quant::{
    Apply, Arrange, Dialect, Element, Exponent, Format, Layout, MinusZero, Outer, OuterFormula,
    Precision, Rounding, ScaleFormula, ScaleType, Statistic, Table, Zero, ZeroPoint,
};

use crate::op::values::power_of_two;
use crate::ops::staged::Layouts;

/// The oracle's variant of the same name. A test converts every value of each enum.
macro_rules! same {
    ($value:expr, $name:ident: $($variant:ident)*) => {
        match $value {
            $(api::$name::$variant => $name::$variant,)*
            other => unreachable!("the oracle has no {other:?}"),
        }
    };
}

pub(in crate::ops) fn precision(dtype: Dtype) -> Precision {
    match dtype {
        Dtype::BF16 => Precision::BF16,
        Dtype::F16 => Precision::F16,
        _ => Precision::F32,
    }
}

fn minifloat(described: api::Minifloat) -> float::Format {
    match (described.specials, described.exponent_bits, described.fraction_bits) {
        (api::Specials::Ieee, _, 2) => float::Format::E5M2,
        (api::Specials::Ieee, ..) => float::Format::F16,
        (api::Specials::NanAtTop, ..) => float::Format::E4M3FN,
        (api::Specials::NanAtNegativeZero, 4, _) => float::Format::E4M3FNUZ,
        (api::Specials::NanAtNegativeZero, ..) => float::Format::E5M2FNUZ,
        (_, exponent_bits, fraction_bits) => float::Format::finite(exponent_bits, fraction_bits),
    }
}

pub(super) fn format(described: &api::Format) -> Format {
    let (lowest, highest) = described.element.range();
    let mut format = Format::new(match &described.element {
        api::Element::Float(float) => Element::Float(minifloat(*float)),
        api::Element::Table(values) => Element::Table(Table::new(values)),
        _ => Element::Int { lowest: lowest as i32, highest: highest as i32 },
    });
    format.scale = match described.scale {
        api::ScaleType::E4M3 => ScaleType::E4M3,
        api::ScaleType::E8M0 => ScaleType::E8M0,
        // A nested scale is an F32 once it is decoded.
        other => ScaleType::Float(precision(other.dtype())),
    };
    format.zero = match described.zero {
        api::Zero::Constant(zero) => Zero::Constant(zero),
        api::Zero::Stored => Zero::Stored,
        api::Zero::Bias => Zero::Bias,
        _ => Zero::None,
    };
    format.outer = same!(described.outer, Outer: None Multiplies Divides);
    format.inverse = described.inverse;
    format
}

fn layout(described: &api::Layout, item_bits: u32, signed: bool) -> Layout {
    let mut layout = Layout::new(item_bits);
    layout.signed = signed;
    layout.offset = described.offset;
    layout.slot_bits = described.bits;
    layout.order = described.order.clone();
    layout.word_bytes = described.word.bits() / 8;
    layout.packs_columns = described.pack == api::Axis::N;
    layout.arrange = match described.arrange {
        api::Arrange::Columns => Arrange::Columns,
        api::Arrange::Swizzled => Arrange::Swizzled,
        _ => Arrange::Rows,
    };
    layout
}

pub(super) fn layouts(described: &api::Format) -> Layouts {
    let code_bits = described.element.bits();
    let scale_bits = described.scale.dtype().bits() as u32;
    let signed = matches!(described.element, api::Element::Int { signed: true, .. });
    let mut codes = layout(&described.codes, code_bits, signed);
    if described.codes.arrange == api::Arrange::Blocks {
        codes.piece = described.block.columns;
    }
    let zeros = &described.zeros;
    let zeros = match described.zero {
        api::Zero::Bias => Some(layout(zeros, scale_bits, false)),
        api::Zero::Stored if zeros.bits > 8 => Some(layout(zeros, zeros.bits, true)),
        api::Zero::Stored => Some(layout(zeros, code_bits, signed)),
        _ => None,
    };
    Layouts { codes, scales: layout(&described.scales, scale_bits, false), zeros }
}

/// The machine epsilon of an input's dtype.
pub(super) fn epsilon(input: Precision) -> f32 {
    match input {
        Precision::BF16 => power_of_two(-7),
        Precision::F16 => power_of_two(-10),
        _ => f32::EPSILON,
    }
}

pub(super) fn dialect(described: &api::Dialect, format: &api::Format, input: Precision) -> Dialect {
    let mut dialect = Dialect::plain(described.target_for(format));
    dialect.outer =
        same!(described.outer, OuterFormula: Divide Reciprocal Multiplier ReciprocalMultiplier);
    dialect.stat = same!(described.stat, Statistic: Amax Peak Span Span0 Gptq GptqSymmetric);
    dialect.amax_floor = described.amax_floor.unwrap_or(0.0);
    dialect.scale = same!(described.scale, ScaleFormula: Divide Reciprocal InvertedMultiplier
        Multiplier OverProduct OverOuter TimesOuter ReciprocalTimesOuter TimesScaledOuter Mlx);
    dialect.scale_floor = described.scale_floor.unwrap_or(0.0);
    dialect.zero_point = same!(described.zero_point, ZeroPoint: Inside Outside Unclamped Middle);
    dialect.exponent = described
        .exponent
        .map(|rule| same!(rule, Exponent: Up Down Log2f Floor Ceil Even EvenOneBit));
    dialect.zero_scale = described.zero_scale.map(|replacement| match replacement {
        api::ZeroScale::Number(scale) => scale,
        _ => epsilon(input),
    });
    dialect.replaces_underflow = described.zero_test == api::ZeroTest::Scale;
    dialect.narrow_scales = described.narrow != api::Narrow::None;
    dialect.uses_unrounded = described.scale_used == api::ScaleUsed::Unrounded;
    dialect.apply = same!(described.apply, Apply: Divide Reciprocal Multiplier Multiply
        OverProduct OuterReciprocal OverQuotient TwoReciprocals);
    dialect.zero_multiplier = described.zero_multiplier;
    dialect.narrow_values = described.narrow == api::Narrow::Both;
    dialect.clamps_to_target = described.clamp == api::Clamp::Target;
    dialect.adds_zero_first = described.zero_add == api::ZeroAdd::Before;
    dialect.rounding =
        same!(described.rounding, Rounding: Even Away TiesTowardZero Truncate Stochastic);
    dialect.random_bits = described.random_bits;
    dialect.minus_zero = same!(described.minus_zero, MinusZero: Kept LostForZero Lost);
    dialect
}
