//! FP8 and MX, and the parts that GGUF shares with them.

pub(super) mod blocks;
mod fp8;
mod fp8_faults;
mod mx;
mod mx_faults;
mod mx_read;
pub(super) mod settings;

use bitexact_oracle::float::Format;

use crate::compare::Difference;
use crate::op::{Draw, Op, Scope, Trial, Weights, with_attrs};

pub(super) const FP8_OPS: &[&dyn Op] = &[&fp8::Encode, &fp8::Decode];
pub(super) const MX_OPS: &[&dyn Op] = &[&mx::Quantize, &mx_read::Dequantize];

/// Whether both sides of a difference in an f32 output are NaN.
pub(super) fn both_nan(difference: &Difference<'_>) -> bool {
    [difference.expected, difference.got].iter().all(|&bits| f32::from_bits(bits as u32).is_nan())
}

/// A trial of `decoder` on what the default dialect of `encoder` makes of real weights.
pub(super) fn on_encoded_weights(
    decoder: &dyn Op,
    encoder: &dyn Op,
    scope: &Scope,
    weights: &Weights,
    draw: &mut Draw,
) -> Option<Trial> {
    let mut case = with_attrs(&encoder.on_weights(scope, weights, draw)?.case, &scope.settings[0]);
    case.inputs = encoder.oracle(&case).ok()?;
    case.op = decoder.name().to_owned();
    Some(case.into())
}

fn smallest_normal(format: Format) -> f32 {
    format.widen(1 << format.fraction_bits())
}

/// `value` without the bits that `format` cannot hold, as if its exponent had no upper limit.
fn truncated(format: Format, value: f32) -> f32 {
    if !value.is_finite() {
        return value;
    }
    let exponent = libm::ilogbf(value.abs().max(smallest_normal(format)));
    let step = libm::scalbnf(1.0, exponent - format.fraction_bits() as i32);
    (value / step).trunc() * step
}

/// `value`, or a zero of its sign if it is below the normal range of `format`.
pub(super) fn flushed(format: Format, value: f32) -> f32 {
    if value.abs() < smallest_normal(format) { 0f32.copysign(value) } else { value }
}

pub(super) fn rounded(format: Format, value: f32) -> f32 {
    format.widen(format.narrow(value))
}
