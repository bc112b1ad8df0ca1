//! The stages that run for each value.

use super::{Apply, Element, MinusZero, Rounding, Scaling, Writer, Zero};
use crate::float::{Overflow, Ties};

/// What each value of a block is multiplied or divided by.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Factor {
    /// The number.
    pub by: f32,
    /// Whether it is a divisor.
    pub divides: bool,
}

/// Step 11: all of the formula that follows `x·` or `x/`.
pub(super) fn factor(writer: &Writer, scaling: &Scaling) -> Factor {
    let round = |value| writer.in_value_precision(value);
    let dialect = &writer.dialect;
    let s = if dialect.uses_unrounded { scaling.unrounded } else { scaling.scale };
    let g = scaling.outer;
    let by = match dialect.apply {
        Apply::Divide | Apply::Multiply => s,
        Apply::Reciprocal => round(1.0 / s),
        Apply::Multiplier => round(dialect.target / scaling.statistic),
        Apply::OverProduct => s * g,
        Apply::OuterReciprocal => (1.0 / g) / s,
        Apply::OverQuotient => s / g,
        Apply::TwoReciprocals => 1.0 / (s * (1.0 / g)),
    };
    Factor {
        by: dialect.zero_multiplier.filter(|_| s == 0.0).unwrap_or(by),
        divides: matches!(dialect.apply, Apply::Divide | Apply::OverProduct | Apply::OverQuotient),
    }
}

/// Steps 11 and 12.
pub(super) fn apply(writer: &Writer, value: f32, scaling: &Scaling, factor: Factor) -> f32 {
    let round = |value| writer.in_value_precision(value);
    let shifted = match writer.format.zero {
        Zero::Bias if writer.dialect.uses_unrounded => round(value - scaling.unrounded_bias),
        Zero::Bias => round(value - writer.format.scale.value(scaling.zero)),
        _ => value,
    };
    let scaled = round(if factor.divides { shifted / factor.by } else { shifted * factor.by });
    let limit = writer.dialect.target.abs();
    if writer.dialect.clamps_to_target { scaled.clamp(-limit, limit) } else { scaled }
}

/// Rounds the magnitude and keeps the sign. `random` is from 0 up to 1, which is left out.
#[inline]
pub(super) fn round_to_integer(value: f32, rounding: Rounding, random: f32) -> f32 {
    const ALL_WHOLE_FROM: f32 = (1 << 23) as f32;
    let magnitude = value.abs();
    if magnitude.is_nan() || magnitude >= ALL_WHOLE_FROM {
        return value;
    }
    let whole = magnitude as i32;
    let fraction = magnitude - whole as f32;
    // `|` and `&` do not branch, which matters on random data.
    let goes_up = match rounding {
        Rounding::Even => (fraction > 0.5) | (fraction == 0.5) & (whole % 2 == 1),
        Rounding::Away => fraction >= 0.5,
        Rounding::TiesTowardZero => fraction > 0.5,
        Rounding::Truncate => false,
        // The sum of the two would be rounded, but this difference is exact.
        Rounding::Stochastic => fraction >= 1.0 - random,
    };
    ((whole + i32::from(goes_up)) as f32).copysign(value)
}

/// Step 14: the element's value, as if its range had no end. For a table, it is the code.
pub(super) fn round(writer: &Writer, scaled: f32, random: u16) -> f32 {
    let dialect = &writer.dialect;
    // The bits that count become the top of a fraction of 16 bits.
    let random = f32::from(random << (16 - dialect.random_bits)) / 65536.0;
    match &writer.format.element {
        Element::Int { .. } => round_to_integer(scaled, dialect.rounding, random),
        Element::Table(table) => table.nearest(scaled).into(),
        Element::Float(float) => {
            // Below the smallest normal value the step stops shrinking.
            let exponent = (scaled.abs().to_bits() >> 23) as i32 - 127;
            let step_exponent =
                exponent.clamp(float.least_exponent(), 127) - float.fraction_bits() as i32;
            let step = f32::from_bits(((step_exponent + 127) as u32) << 23);
            let rounded = round_to_integer(scaled / step, dialect.rounding, random) * step;
            // Step 15.
            match dialect.minus_zero {
                MinusZero::LostForZero if scaled == 0.0 => 0.0,
                MinusZero::Lost if rounded == 0.0 => 0.0,
                _ => rounded,
            }
        }
    }
}

/// The code of a rounded value, which saturates. A NaN gives a NaN if the element has one.
pub(super) fn clamp(writer: &Writer, rounded: f32) -> i32 {
    match &writer.format.element {
        Element::Int { lowest, highest } => (rounded as i32).clamp(*lowest, *highest),
        Element::Table(_) => rounded as i32,
        Element::Float(float) => float.round(rounded, Ties::Even, Overflow::Saturate) as i32,
    }
}
