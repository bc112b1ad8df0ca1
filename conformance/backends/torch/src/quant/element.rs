//! Between numbers and their codes, for elements and for scales.

use bitexact_api::quant::{Dialect, Minifloat, MinusZero, Rounding, ScaleType, Specials};
use tch::{Kind, Tensor};

use super::kind_of;

/// libtorch's own type for a float element.
fn native(float: Minifloat) -> Option<Kind> {
    match (float.exponent_bits, float.fraction_bits, float.specials) {
        (4, 3, Specials::NanAtTop) => Some(Kind::Float8e4m3fn),
        (5, 2, Specials::Ieee) => Some(Kind::Float8e5m2),
        (4, 3, Specials::NanAtNegativeZero) => Some(Kind::Float8e4m3fnuz),
        (5, 2, Specials::NanAtNegativeZero) => Some(Kind::Float8e5m2fnuz),
        (5, 10, Specials::Ieee) => Some(Kind::Half),
        _ => None,
    }
}

fn slot_kind(float: Minifloat) -> Kind {
    if sign_bit(float) > 128 { Kind::Int16 } else { Kind::Uint8 }
}

fn sign_bit(float: Minifloat) -> i64 {
    1 << (float.exponent_bits + float.fraction_bits)
}

/// The finite values from 0 upward, whose positions are their codes.
fn magnitudes(float: Minifloat) -> Vec<f32> {
    let one = 1 << float.fraction_bits;
    let value = |code: i32| {
        let exponent = (code / one).max(1);
        let significand = code - (exponent - 1) * one;
        significand as f32 / one as f32 * 2f32.powi(exponent - float.bias)
    };
    let largest = float.largest();
    (0..).map(value).take_while(|&value| value <= largest).collect()
}

fn beside(values: &[f32], like: &Tensor) -> Tensor {
    Tensor::from_slice(values).to_device(like.device())
}

/// The entries of a table at the low bits of each slot.
pub(super) fn look_up(table: &[f32], slots: &Tensor) -> Tensor {
    beside(table, slots).take(&slots.bitwise_and(table.len() as i64 - 1).to_kind(Kind::Int64))
}

pub(super) fn float_values(float: Minifloat, slots: &Tensor) -> Tensor {
    if let Some(kind) = native(float) {
        return slots.view_dtype(kind).to_kind(Kind::Float);
    }
    let mut table = magnitudes(float);
    table.extend(magnitudes(float).iter().map(|value| -value));
    look_up(&table, slots)
}

/// The index of the nearest entry. A tie takes the lower.
pub(super) fn table_codes(table: &[f32], scaled: &Tensor) -> Tensor {
    let (sorted, codes) = beside(table, scaled).sort_stable(true, 0, false);
    let gaps = table.len() as i64 - 1;
    let midpoints = (sorted.narrow(0, 0, gaps) + sorted.narrow(0, 1, gaps)) * 0.5;
    codes.to_kind(Kind::Uint8).take(&scaled.contiguous().bucketize(&midpoints, false, false))
}

/// A dialect's rounding, with its random input.
pub(super) struct Rounder {
    pub(super) rounding: Rounding,
    /// What stochastic rounding adds, as a fraction of a step.
    pub(super) random: Option<Tensor>,
}

impl Rounder {
    /// The rounding of zero points, which is always to the nearest.
    pub(super) fn nearest(dialect: &Dialect) -> Self {
        let rounding = match dialect.rounding {
            ties @ (Rounding::Away | Rounding::TiesTowardZero) => ties,
            _ => Rounding::Even,
        };
        Self { rounding, random: None }
    }

    /// Whether a magnitude goes up from the code `below`, which it passes by `fraction` of a step.
    fn goes_up(&self, below: &Tensor, fraction: &Tensor) -> Tensor {
        match (self.rounding, &self.random) {
            // The sum of the two could round, but this difference cannot.
            (_, Some(random)) => fraction.ge_tensor(&(random.neg() + 1.0)),
            (Rounding::Away, _) => fraction.ge(0.5),
            (Rounding::TiesTowardZero, _) => fraction.gt(0.5),
            (Rounding::Truncate, _) => fraction.ge(1.0),
            _ => fraction.gt(0.5).logical_or(&fraction.eq(0.5).logical_and(&below.bitwise_and(1))),
        }
    }

    pub(super) fn whole(&self, x: &Tensor) -> Tensor {
        if self.rounding == Rounding::Even {
            return x.round();
        }
        let magnitude = x.abs();
        let below = magnitude.floor();
        (self.goes_up(&below, &(magnitude - &below)) + below).copysign(x)
    }

    pub(super) fn float_codes(&self, float: Minifloat, scaled: &Tensor, zero: MinusZero) -> Tensor {
        let largest = f64::from(float.largest());
        let mut held = scaled.clamp(-largest, largest);
        if zero != MinusZero::Kept {
            held += 0.0;
        }
        let cast = |kind| held.to_kind(kind).view_dtype(slot_kind(float));
        let mut codes = match native(float) {
            Some(kind) if self.rounding == Rounding::Even => cast(kind),
            Some(kind) => {
                let codes = self.searched(float, &held).to_kind(slot_kind(float));
                cast(kind).where_self(&held.isnan(), &codes)
            }
            None => self.searched(float, &held).to_kind(Kind::Uint8),
        };
        if zero == MinusZero::Lost || float.specials == Specials::NanAtNegativeZero {
            let is_zero = codes.bitwise_and(sign_bit(float) - 1).eq(0);
            codes = codes.masked_fill_(&is_zero.logical_and(&held.isfinite()), 0);
        }
        codes
    }

    /// Finds the two codes around each value in the list of all magnitudes.
    fn searched(&self, float: Minifloat, held: &Tensor) -> Tensor {
        let table = magnitudes(float);
        let gaps = table.len() as i64 - 1;
        let table = beside(&table, held);
        let magnitude = held.abs().contiguous();
        let below = magnitude.bucketize(&table.narrow(0, 1, gaps - 1), false, true);
        let steps = table.narrow(0, 1, gaps) - table.narrow(0, 0, gaps);
        let fraction = (magnitude - table.take(&below)) / steps.take(&below);
        // With no fraction bits, every significand but that of 0 is odd.
        let parity =
            if float.fraction_bits == 0 { below.clamp_max(1) } else { below.shallow_clone() };
        self.goes_up(&parity, &fraction) + below + held.signbit() * sign_bit(float)
    }
}

/// The scales or biases that slots hold. Nested scales are left to the caller.
pub(super) fn scale_values(scale: ScaleType, slots: &Tensor) -> Tensor {
    match scale {
        ScaleType::E4M3 => float_values(Minifloat::E4M3FN, slots),
        ScaleType::E8M0 => {
            let bits = slots.to_kind(Kind::Int).bitwise_left_shift_tensor_scalar(23);
            bits.clamp_min(1 << 22).view_dtype(Kind::Float).masked_fill(&slots.eq(255), f64::NAN)
        }
        _ => slots.view_dtype(kind_of(scale.dtype())).to_kind(Kind::Float),
    }
}

/// Rounds scales or biases to their stored type.
pub(super) fn scale_slots(scale: ScaleType, values: &Tensor) -> Tensor {
    match scale {
        ScaleType::E4M3 => {
            values.clamp(-448.0, 448.0).to_kind(Kind::Float8e4m3fn).view_dtype(Kind::Uint8)
        }
        ScaleType::E8M0 => {
            let fields = values.abs().view_dtype(Kind::Int).bitwise_right_shift_tensor_scalar(23);
            fields.clamp_max(254).masked_fill(&values.isnan(), 255).to_kind(Kind::Uint8)
        }
        ScaleType::F32 => values.view_dtype(Kind::Int),
        _ => values.to_kind(kind_of(scale.dtype())).view_dtype(Kind::Int16),
    }
}
