//! From codes to numbers, and back.

use bitexact_api::quant::{self, Dialect, Element, Format, Layout, MinusZero, Rounding, Zero};
use bytemuck::cast;
use fearless_simd::{f32x8, i32x8, prelude::*};

use super::bits::mask;
use super::floats::Float;
use super::groups::both;
use crate::formats::minifloat::{Minifloat, Specials};
use crate::isa::Isa;
use crate::kernels::{Kernels, vectorized};
use crate::lanes::{BLOCK, Floats, INFINITY, block_at, each, magnitude, quarters};

/// How integers sit in a layout's slots.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Integers {
    pub(super) offset: i32,
    pub(super) mask: i32,
    /// The weight of the sign bit, or 0.
    pub(super) sign: i32,
}

impl Integers {
    pub(super) fn of(layout: &Layout, element: &Element) -> Self {
        let is_signed = layout.bits > 8 || matches!(element, Element::Int { signed: true, .. });
        let sign = i32::from(is_signed) << (layout.bits - 1);
        Self { offset: layout.offset, mask: mask(layout.bits).cast_signed(), sign }
    }

    #[inline(always)]
    pub(super) fn read(self, slot: u32) -> i32 {
        let moved = slot.cast_signed().wrapping_add(self.sign.wrapping_sub(self.offset));
        (moved & self.mask).wrapping_sub(self.sign)
    }

    #[inline(always)]
    pub(super) fn slot(self, value: i32) -> u32 {
        (value.wrapping_add(self.offset) & self.mask).cast_unsigned()
    }
}

/// The zero point of a format that stores none.
pub(super) fn constant_zero(format: &Format) -> f32 {
    if let Zero::Constant(zero) = format.zero { zero as f32 } else { 0.0 }
}

fn minifloat(float: quant::Minifloat) -> Minifloat {
    let sign_bit = float.exponent_bits + float.fraction_bits;
    let all_ones = (1 << sign_bit) - 1;
    let (specials, largest_code) = match float.specials {
        quant::Specials::Ieee => (Specials::Ieee, all_ones - (1 << float.fraction_bits)),
        quant::Specials::NanAtTop => (Specials::NoInfinity, all_ones - 1),
        quant::Specials::NanAtNegativeZero => (Specials::NoNegativeZero, all_ones),
        _ => (Specials::NoInfinity, all_ones),
    };
    Minifloat {
        sign_bit,
        mantissa_bits: float.fraction_bits,
        bias: float.bias,
        largest_code,
        specials,
    }
}

/// Turns a row of items into unscaled numbers.
#[derive(Clone, Copy, Debug)]
pub(super) enum Decoder {
    Int(Integers),
    /// Any element of up to four bits that is not an integer. A short table repeats.
    Table([f32; 16]),
    Float(Minifloat),
    Half,
}

impl Decoder {
    pub(super) fn of(kernels: &Kernels, format: &Format) -> Self {
        match &format.element {
            Element::Table(values) => {
                Self::Table(std::array::from_fn(|i| values[i % values.len()]))
            }
            Element::Float(float) => match format.element.bits() {
                16 => Self::Half,
                5.. => Self::Float(minifloat(*float)),
                _ => Self::Table(cast([0, 8].map(|first| {
                    let codes = std::array::from_fn(|i| first + i as u8);
                    vectorized!(kernels, |simd| *minifloat(*float).decode(simd, &codes))
                }))),
            },
            element => Self::Int(Integers::of(&format.codes, element)),
        }
    }

    /// The numbers of the 32 items from `32 * index`.
    #[inline(always)]
    pub(super) fn decode<S: Isa>(&self, simd: S, items: &[u8], index: usize) -> Floats<S> {
        if let Self::Half = self {
            return Float::F16.load(simd, items, index);
        }
        let block: [u8; BLOCK] = block_at(items, index);
        let slots = each!(quarters(&block), |run| simd.widen_i8(bytemuck::cast_ref(run)));
        match self {
            Self::Int(Integers { offset, mask, sign }) => {
                each!(slots, |slots| (((slots + (sign - offset)) & *mask) - *sign).to_float())
            }
            Self::Table(table) => each!(slots, |slots| simd.look_up(table, slots)),
            Self::Float(format) => each!(quarters(&block), |run| format.decode(simd, run)),
            Self::Half => unreachable!("it returned above"),
        }
    }
}

/// The least fraction that is rounded up, for the roundings that need no random bits.
pub(super) fn threshold(rounding: Rounding) -> f32 {
    match rounding {
        Rounding::Away => 0.5,
        Rounding::TiesTowardZero => 0.5f32.next_up(),
        _ => 1.0,
    }
}

/// Rounds to an integer, away from zero if the fraction is at least `threshold`.
#[inline(always)]
pub(super) fn round_from<S: Isa>(x: f32x8<S>, threshold: f32x8<S>) -> f32x8<S> {
    let whole = x.abs().floor();
    (x.abs() - whole).simd_ge(threshold).select(whole + 1.0, whole).copysign(x)
}

/// Turns scaled values into items.
#[derive(Clone, Copy, Debug)]
pub(super) enum Encoder {
    Int {
        slots: Integers,
        lowest: f32,
        highest: f32,
    },
    /// The code at `codes[i]` is for a value above `i` of the midpoints.
    Table {
        midpoints: [f32; 15],
        codes: [f32; 16],
    },
    Float {
        format: Minifloat,
        nan: i32,
        minus_zero: MinusZero,
    },
}

impl Encoder {
    pub(super) fn of(format: &Format, dialect: &Dialect) -> Self {
        match &format.element {
            Element::Table(values) => {
                let mut order: Vec<usize> = (0..values.len()).collect();
                // Adding 0 makes −0 equal to 0.
                order.sort_by(|&a, &b| (values[a] + 0.0).total_cmp(&(values[b] + 0.0)));
                let midpoint = |i: usize| match order.get(i..i + 2) {
                    Some(&[below, above]) => (values[below] + values[above]) / 2.0,
                    _ => f32::INFINITY,
                };
                let codes = std::array::from_fn(|i| order[i % order.len()] as f32);
                Self::Table { midpoints: std::array::from_fn(midpoint), codes }
            }
            Element::Float(float) => {
                let format = minifloat(*float);
                let (nan, minus_zero) = match float.specials {
                    quant::Specials::NanAtNegativeZero => (1 << format.sign_bit, MinusZero::Lost),
                    quant::Specials::None => (0, dialect.minus_zero),
                    _ => ((1 << format.sign_bit) - 1, dialect.minus_zero),
                };
                Self::Float { format, nan, minus_zero }
            }
            element => {
                let (lowest, highest) = element.range();
                Self::Int { slots: Integers::of(&format.codes, element), lowest, highest }
            }
        }
    }

    /// The items for `scaled`. Ties go to even unless there are `thresholds`. An integer has
    /// `zeros` added once it is rounded.
    #[inline(always)]
    pub(super) fn encode<S: Isa>(
        &self,
        simd: S,
        scaled: Floats<S>,
        thresholds: Option<Floats<S>>,
        zeros: Option<Floats<S>>,
    ) -> [i32x8<S>; 4] {
        match *self {
            Self::Int { slots, lowest, highest } => {
                let mut whole = match thresholds {
                    Some(thresholds) => both!(scaled, thresholds, |x, from| round_from(x, from)),
                    None => each!(scaled, |x| x.round_ties_even()),
                };
                if let Some(zeros) = zeros {
                    whole = both!(whole, zeros, |x, zero| x + zero);
                }
                each!(whole, |x| {
                    let x = x.is_nan().select(f32x8::splat(simd, 0.0), x);
                    (simd.round_even(x.max(lowest).min(highest)) + slots.offset) & slots.mask
                })
            }
            Self::Table { ref midpoints, ref codes } => {
                let mut passed = [i32x8::splat(simd, 0); 4];
                for &midpoint in midpoints {
                    passed = both!(passed, scaled, |n, x| n - x.simd_gt(midpoint).to_vector());
                }
                each!(passed, |n| simd.round_even(simd.look_up(codes, n)))
            }
            Self::Float { format, nan, minus_zero } => {
                let capped =
                    each!(scaled, |x| magnitude(x).min(format.bits_of(format.largest_code)));
                let unsigned = match thresholds {
                    Some(thresholds) => both!(capped, thresholds, |x, from| steps(format, x, from)),
                    None => each!(capped, |x| format.round(x)),
                };
                let mut signs = each!(scaled, |x| format.sign(x));
                if minus_zero != MinusZero::Kept {
                    let telling = if minus_zero == MinusZero::Lost { unsigned } else { capped };
                    signs = both!(signs, telling, |sign, x| sign & x.simd_gt(0).to_vector());
                }
                let codes = both!(unsigned, signs, |code, sign| code | sign);
                both!(codes, scaled, |code, x| x.is_nan().select(i32x8::splat(simd, nan), code))
            }
        }
    }
}

/// [`Minifloat::round`] with a threshold: counts the steps of the value's binade, and rounds that.
#[inline(always)]
fn steps<S: Isa>(format: Minifloat, magnitude: i32x8<S>, threshold: f32x8<S>) -> i32x8<S> {
    let least_normal = format.bits_of(1 << format.mantissa_bits);
    let binade = (magnitude & INFINITY).max(least_normal);
    let per_step: f32x8<S> =
        (-binade + ((254 + format.mantissa_bits) << 23).cast_signed()).bitcast();
    let steps = round_from(magnitude.bitcast::<f32x8<S>>() * per_step, threshold);
    magnitude.simd.round_even(steps) + ((binade - least_normal) >> (23 - format.mantissa_bits))
}
