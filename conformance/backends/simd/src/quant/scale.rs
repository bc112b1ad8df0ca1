//! A dialect's steps from a block's extremes to what its values are scaled by, for eight blocks.

use bitexact_api::quant::{
    Apply, Dialect, Element, Exponent, Format, Narrow, Outer, OuterFormula, Rounding, ScaleFormula,
    Statistic, Zero, ZeroPoint, ZeroScale,
};
use fearless_simd::{f32x8, i32x8, prelude::*};

use super::element::{round_from, threshold};
use super::floats::Float;
use crate::isa::Isa;
use crate::lanes::INFINITY;

const MANTISSA: i32 = (1 << 23) - 1;
const LARGEST_E4M3: f32 = 448.0;

/// A format and a dialect, with the numbers that follow from them.
#[derive(Clone, Copy)]
pub(super) struct Recipe<'a> {
    pub(super) format: &'a Format,
    pub(super) dialect: &'a Dialect,
    /// The type that the steps up to the zero point are rounded to.
    scale_type: Float,
    /// The type that scaling a value is rounded to.
    pub(super) value_type: Float,
    pub(super) target: f32,
    range: (f32, f32),
    pub(super) has_zeros: bool,
    pub(super) zero_scale: Option<f32>,
    /// `g`, once it is known.
    pub(super) outer: f32,
}

/// What eight blocks need, before anything is rounded to its stored type.
pub(super) struct Choice<S: Simd> {
    pub(super) statistic: f32x8<S>,
    pub(super) scale: f32x8<S>,
    /// The zero point or the bias.
    pub(super) zero: f32x8<S>,
    /// The scale before its floor.
    pub(super) bare_scale: f32x8<S>,
}

/// `x`, or `floor` if `x` is less. A NaN stays.
#[inline(always)]
pub(super) fn at_least<S: Simd>(x: f32x8<S>, floor: f32x8<S>) -> f32x8<S> {
    x.simd_lt(floor).select(floor, x)
}

#[inline(always)]
pub(super) fn at_most<S: Simd>(x: f32x8<S>, cap: f32x8<S>) -> f32x8<S> {
    x.simd_gt(cap).select(cap, x)
}

impl<'a> Recipe<'a> {
    pub(super) fn new(format: &'a Format, dialect: &'a Dialect, input: Float) -> Self {
        let narrows_values = dialect.narrow == Narrow::Both && format.outer == Outer::None;
        Self {
            format,
            dialect,
            scale_type: if dialect.narrow == Narrow::None { Float::F32 } else { input },
            value_type: if narrows_values { input } else { Float::F32 },
            target: dialect.target_for(format),
            range: format.element.range(),
            has_zeros: format.has_zeros(),
            zero_scale: dialect.zero_scale.map(|scale| match scale {
                ZeroScale::Number(scale) => scale,
                _ => input.epsilon(),
            }),
            outer: 1.0,
        }
    }

    /// Whether a block's minimum and maximum are needed, and not just its largest magnitude.
    #[inline(always)]
    pub(super) fn is_signed(&self) -> bool {
        self.dialect.stat != Statistic::Amax || self.has_zeros
    }

    pub(super) fn divides(&self) -> bool {
        matches!(self.dialect.apply, Apply::Divide | Apply::OverProduct | Apply::OverQuotient)
    }

    /// The outer scale for a tensor with this largest magnitude.
    #[inline(always)]
    pub(super) fn outer_for<S: Isa>(&self, simd: S, largest: f32) -> f32 {
        let round = |x| self.scale_type.round(f32x8::splat(simd, x))[0];
        let full = LARGEST_E4M3 * self.target.abs();
        round(match self.dialect.outer {
            OuterFormula::Reciprocal => largest * round(1.0 / full),
            OuterFormula::Multiplier => full / largest,
            OuterFormula::ReciprocalMultiplier => round(1.0 / largest) * full,
            _ => largest / full,
        })
    }

    #[inline(always)]
    pub(super) fn choose<S: Isa>(&self, low: f32x8<S>, high: f32x8<S>) -> Choice<S> {
        let (mut statistic, low, high) = self.statistic(low, high);
        if let Some(floor) = self.dialect.amax_floor {
            statistic = self.floored(statistic, floor);
        }
        let bare_scale = self.formula(statistic);
        let mut scale = bare_scale;
        if let Some(floor) = self.dialect.scale_floor {
            scale = self.floored(scale, floor);
        }
        let mut zero = low;
        if self.dialect.scale == ScaleFormula::Mlx {
            (scale, zero) = self.refit(scale, low, high);
        } else if self.format.zero == Zero::Stored {
            zero = self.zero_point(scale, low);
        }
        if let Some(rule) = self.dialect.exponent {
            scale = self.power_of_two(rule, statistic, scale);
        }
        Choice { statistic, scale, zero, bare_scale }
    }

    /// Raises each magnitude to at least `floor`.
    #[inline(always)]
    fn floored<S: Isa>(&self, x: f32x8<S>, floor: f32) -> f32x8<S> {
        at_least(x.abs(), self.scale_type.round(f32x8::splat(x.simd, floor))).copysign(x)
    }

    /// The statistic, and the range that it stands for.
    #[inline(always)]
    fn statistic<S: Isa>(&self, low: f32x8<S>, high: f32x8<S>) -> (f32x8<S>, f32x8<S>, f32x8<S>) {
        if !self.is_signed() {
            return (high, low, high);
        }
        let zero = f32x8::splat(low.simd, 0.0);
        let amax = at_least(high.abs(), low.abs());
        let (from, to) = (at_most(low, zero), at_least(high, zero));
        let is_empty = amax.simd_eq(0.0);
        let (from, to) = match self.dialect.stat {
            Statistic::Amax => return (amax, low, high),
            Statistic::Peak => return (high.abs().simd_gt(low.abs()).select(high, low), low, high),
            Statistic::Span => (low, high),
            Statistic::Span0 => (from, to),
            Statistic::Gptq => (is_empty.select(zero - 1.0, from), is_empty.select(zero + 1.0, to)),
            _ => {
                let from = from.simd_lt(0.0).select(-amax, from);
                (is_empty.select(zero - 1.0, from), is_empty.select(zero + 1.0, amax))
            }
        };
        (self.scale_type.round(to - from), from, to)
    }

    #[inline(always)]
    fn formula<S: Isa>(&self, a: f32x8<S>) -> f32x8<S> {
        let narrow = self.scale_type;
        let (target, outer) = (f32x8::splat(a.simd, self.target), self.outer);
        let reciprocal = f32x8::splat(a.simd, 1.0 / self.target);
        match self.dialect.scale {
            ScaleFormula::Reciprocal => narrow.round(a * narrow.round(reciprocal)),
            ScaleFormula::InvertedMultiplier => narrow.round(narrow.round(target / a).recip()),
            ScaleFormula::Multiplier => {
                let most = f32x8::splat(a.simd, f32::MAX);
                at_least(at_most(narrow.round(target / a), most), -most)
            }
            ScaleFormula::OverProduct => a / (target * outer),
            ScaleFormula::OverOuter => narrow.round(a / target) / outer,
            ScaleFormula::TimesOuter => narrow.round(a / target) * outer,
            ScaleFormula::ReciprocalTimesOuter => a * reciprocal * outer,
            ScaleFormula::TimesScaledOuter => a * (reciprocal * outer),
            _ => narrow.round(a / target),
        }
    }

    #[inline(always)]
    fn nearest<S: Isa>(&self, x: f32x8<S>) -> f32x8<S> {
        match self.dialect.rounding {
            ties @ (Rounding::Away | Rounding::TiesTowardZero) => {
                round_from(x, f32x8::splat(x.simd, threshold(ties)))
            }
            _ => x.round_ties_even(),
        }
    }

    /// MLX's scale and bias, under which 0 and the larger edge both have exact codes.
    #[inline(always)]
    fn refit<S: Isa>(
        &self,
        scale: f32x8<S>,
        low: f32x8<S>,
        high: f32x8<S>,
    ) -> (f32x8<S>, f32x8<S>) {
        let from_low = low.abs().simd_gt(high.abs());
        let edge = from_low.select(low, high);
        let scale = from_low.select(scale, -scale);
        let steps = self.nearest(self.scale_type.round(edge / scale));
        let is_at_zero = steps.simd_eq(0.0);
        let scale = is_at_zero.select(scale, self.scale_type.round(edge / steps));
        (scale, is_at_zero.select(f32x8::splat(low.simd, 0.0), edge))
    }

    #[inline(always)]
    fn zero_point<S: Isa>(&self, scale: f32x8<S>, low: f32x8<S>) -> f32x8<S> {
        let splat = |x| f32x8::splat(low.simd, x);
        let (lowest, highest) = self.range;
        let ratio = self.scale_type.round(low / scale);
        let zero = match self.dialect.zero_point {
            ZeroPoint::Middle => return splat((lowest + highest + 1.0) / 2.0),
            ZeroPoint::Outside => splat(lowest) - self.nearest(ratio),
            _ => self.nearest(self.scale_type.round(splat(lowest) - ratio)),
        };
        let (least, most) = match self.dialect.zero_point {
            ZeroPoint::Unclamped => (i32::MIN as f32, i32::MAX as f32),
            _ => (lowest, highest),
        };
        ratio.is_nan().select(splat(0.0), zero.max(least).min(most))
    }

    #[inline(always)]
    fn power_of_two<S: Isa>(&self, rule: Exponent, a: f32x8<S>, scale: f32x8<S>) -> f32x8<S> {
        let fraction_bits = match self.format.element {
            Element::Float(float) => float.fraction_bits,
            _ => 0,
        };
        let per_largest = 1.0 / f32::from_bits(self.range.1.to_bits() & INFINITY.cast_unsigned());
        match rule {
            Exponent::Up => carried(scale, MANTISSA, 1.0),
            Exponent::Down => carried(scale, 0, 1.0),
            Exponent::Floor => carried(a, 0, per_largest),
            Exponent::Ceil => carried(a, MANTISSA, per_largest),
            Exponent::Even => carried(a, 1 << (22 - fraction_bits), per_largest),
            Exponent::EvenOneBit => carried(a, 1 << 21, per_largest),
            _ => f32x8::from_fn(a.simd, |lane| {
                let logarithm = libm::log2(scale[lane].into()) as f32;
                libm::exp2(logarithm.ceil().into()) as f32
            }),
        }
    }

    /// What follows `x*` or `x/`.
    #[inline(always)]
    pub(super) fn factor<S: Isa>(&self, a: f32x8<S>, scale: f32x8<S>) -> f32x8<S> {
        let splat = |x| f32x8::splat(a.simd, x);
        let factor = match self.dialect.apply {
            Apply::Reciprocal => self.value_type.round(scale.recip()),
            Apply::Multiplier => self.value_type.round(splat(self.target) / a),
            Apply::OverProduct => scale * self.outer,
            Apply::OuterReciprocal => splat(1.0 / self.outer) / scale,
            Apply::OverQuotient => scale / self.outer,
            Apply::TwoReciprocals => (scale * (1.0 / self.outer)).recip(),
            _ => scale,
        };
        match self.dialect.zero_multiplier {
            Some(instead) => scale.simd_eq(0.0).select(splat(instead), factor),
            None => factor,
        }
    }
}

/// `times` the power of two that is left when `carry` is added to the fraction of `x`, and the
/// fraction is then dropped.
#[inline(always)]
fn carried<S: Isa>(x: f32x8<S>, carry: i32, times: f32) -> f32x8<S> {
    // Moving toward 1 first makes a subnormal normal, and leaves room to round the largest up.
    const FAR: f32 = 4_294_967_296.0;
    let splat = |value| f32x8::splat(x.simd, value);
    let is_small = x.simd_lt(1.0);
    let moved: i32x8<S> = (x * is_small.select(splat(FAR), splat(1.0 / FAR))).bitcast();
    let power: f32x8<S> = ((moved + carry) & INFINITY).bitcast();
    x.is_nan().select(x, power * is_small.select(splat(times / FAR), splat(times * FAR)))
}
