//! The stages that run once for a tensor or a block.

use super::codes::round_to_integer;
use super::{
    Element, Exponent, OuterFormula, Rounding, ScaleFormula, Statistic, Writer, ZeroPoint,
};

/// The largest E4M3 scale, which an outer scale is chosen to reach.
const LARGEST_INNER_SCALE: f32 = 448.0;

/// The least and the greatest of some values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Extremes {
    /// The minimum.
    pub lo: f32,
    /// The maximum.
    pub hi: f32,
}

impl Extremes {
    /// Both are 0 if there are no values, and NaN if one is not finite.
    pub fn of(values: &[f32]) -> Self {
        let first = values.first().copied().unwrap_or(0.0);
        let mut extremes = Self { lo: first, hi: first };
        for &value in values {
            if !value.is_finite() {
                return Self { lo: f32::NAN, hi: f32::NAN };
            }
            extremes = Self { lo: extremes.lo.min(value), hi: extremes.hi.max(value) };
        }
        extremes
    }

    /// The largest magnitude.
    pub fn amax(self) -> f32 {
        self.lo.abs().max(self.hi.abs())
    }
}

/// Step 1.
pub(super) fn outer(writer: &Writer, amax: f32) -> f32 {
    let round = |value| writer.in_scale_precision(value);
    let reach = LARGEST_INNER_SCALE * writer.dialect.target.abs();
    round(match writer.dialect.outer {
        OuterFormula::Divide => amax / reach,
        OuterFormula::Reciprocal => amax * round(1.0 / reach),
        OuterFormula::Multiplier => reach / amax,
        OuterFormula::ReciprocalMultiplier => round(1.0 / amax) * reach,
    })
}

/// Step 2: the range that a block's codes are to cover.
pub(super) fn range(writer: &Writer, values: &[f32]) -> Extremes {
    let found = Extremes::of(values);
    let with_zero = Extremes { lo: found.lo.min(0.0), hi: found.hi.max(0.0) };
    let amax = found.amax();
    match writer.dialect.stat {
        _ if amax.is_nan() => found,
        Statistic::Amax | Statistic::Peak | Statistic::Span => found,
        Statistic::Gptq | Statistic::GptqSymmetric if amax == 0.0 => Extremes { lo: -1.0, hi: 1.0 },
        Statistic::GptqSymmetric if found.lo < 0.0 => Extremes { lo: -amax, hi: amax },
        Statistic::Span0 | Statistic::Gptq | Statistic::GptqSymmetric => with_zero,
    }
}

/// Steps 2 and 3.
pub(super) fn statistic(writer: &Writer, range: Extremes) -> f32 {
    let statistic = match writer.dialect.stat {
        Statistic::Amax => range.amax(),
        Statistic::Peak if range.hi.abs() > range.lo.abs() => range.hi,
        Statistic::Peak => range.lo,
        _ => writer.in_scale_precision(range.hi - range.lo).abs(),
    };
    at_least(statistic, writer.in_scale_precision(writer.dialect.amax_floor))
}

/// Raises a value's magnitude to `floor`.
pub(super) fn at_least(value: f32, floor: f32) -> f32 {
    if value.abs() < floor { floor.copysign(value) } else { value }
}

/// Step 4.
pub(super) fn scale(writer: &Writer, a: f32, g: f32) -> f32 {
    let round = |value| writer.in_scale_precision(value);
    let d = writer.dialect.target;
    match writer.dialect.scale {
        ScaleFormula::Divide | ScaleFormula::Mlx => round(a / d),
        ScaleFormula::Reciprocal => round(a * round(1.0 / d)),
        ScaleFormula::InvertedMultiplier => round(1.0 / round(d / a)),
        ScaleFormula::Multiplier => round(d / a).clamp(f32::MIN, f32::MAX),
        ScaleFormula::OverProduct => a / (d * g),
        ScaleFormula::OverOuter => round(a / d) / g,
        ScaleFormula::TimesOuter => g * round(a / d),
        ScaleFormula::ReciprocalTimesOuter => g * (a * (1.0 / d)),
        ScaleFormula::TimesScaledOuter => a * (g * (1.0 / d)),
    }
}

/// Rounds to the nearest integer, with the dialect's ties if it has any.
fn nearest(writer: &Writer, value: f32) -> f32 {
    let rounding = match writer.dialect.rounding {
        Rounding::Truncate | Rounding::Stochastic => Rounding::Even,
        nearest => nearest,
    };
    round_to_integer(value, rounding, 0.0)
}

/// MLX's scale and bias, under which 0 and the block's larger edge both have exact codes.
pub(super) fn refit_as_mlx(writer: &Writer, range: Extremes, scale: f32) -> (f32, f32) {
    let round = |value| writer.in_scale_precision(value);
    let starts_low = range.lo.abs() > range.hi.abs();
    let (edge, scale) = if starts_low { (range.lo, scale) } else { (range.hi, -scale) };
    let steps = nearest(writer, round(edge / scale));
    if steps == 0.0 { (scale, 0.0) } else { (round(edge / steps), edge) }
}

/// Step 6.
pub(super) fn zero_point(writer: &Writer, lo: f32, scale: f32) -> i32 {
    let round = |value| writer.in_scale_precision(value);
    let (lowest, highest) = writer.format.element.range();
    let steps = round(lo / scale);
    let inside = nearest(writer, round(lowest - steps));
    let zero = match writer.dialect.zero_point {
        ZeroPoint::Inside => inside.clamp(lowest, highest),
        ZeroPoint::Outside => round(lowest - nearest(writer, steps)).clamp(lowest, highest),
        ZeroPoint::Unclamped => inside,
        ZeroPoint::Middle => (lowest + highest + 1.0) / 2.0,
    };
    // This saturates, and turns NaN into 0.
    zero as i32
}

/// A positive value as significand × 2^exponent, with 1 ≤ significand < 2.
fn split(value: f32) -> (f32, i32) {
    let (fraction, exponent) = libm::frexpf(value);
    (2.0 * fraction, exponent - 1)
}

/// Step 7.
pub(super) fn power_of_two(writer: &Writer, a: f32, scale: f32) -> f32 {
    let Some(rule) = writer.dialect.exponent else { return scale };
    let element = &writer.format.element;
    let (measured, emax) = match rule {
        Exponent::Up | Exponent::Down | Exponent::Log2f => (scale, 0),
        _ => (a, split(element.range().1).1),
    };
    if measured == 0.0 || !measured.is_finite() {
        return measured;
    }
    let (significand, exponent) = split(measured);
    let carries_at = |fraction_bits: u32| {
        let half_a_step = libm::ldexpf(0.5, -(fraction_bits as i32));
        significand >= 2.0 - half_a_step
    };
    let rounds_up = match (rule, element) {
        (Exponent::Down | Exponent::Floor, _) => false,
        (Exponent::Up | Exponent::Ceil, _) => significand > 1.0,
        (Exponent::Log2f, _) => libm::log2(measured.into()) as f32 > exponent as f32,
        (Exponent::Even, Element::Float(float)) => carries_at(float.fraction_bits()),
        (Exponent::Even | Exponent::EvenOneBit, _) => carries_at(1),
    };
    libm::ldexpf(1.0, exponent + i32::from(rounds_up) - emax)
}

/// Step 8.
pub(super) fn store(writer: &Writer, scale: f32) -> i32 {
    writer.format.scale.item(scale)
}
