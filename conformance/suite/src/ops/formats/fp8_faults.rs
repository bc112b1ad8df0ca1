//! The ways that FP8 casts go wrong.

use bitexact_api::{Case, Tensor, Tensors};
use bitexact_oracle::float::{Format, Overflow, Ties};

use super::fp8::{encoding, format};
use super::{flushed, rounded, smallest_normal, truncated};
use crate::op::variant::{narrow_offset, strides_ignored, tail_unwritten};
use crate::op::{Answer, Variant};

fn encodes(rule: impl Fn(Format, Overflow, f32) -> u32) -> impl Fn(&Case) -> Answer {
    move |case| {
        let ((format, overflows), x) = (encoding(case)?, case.input::<f32>("x")?);
        let codes = x.iter().map(|&value| rule(format, overflows.of(value), value) as u8);
        Ok(Tensors::one("y", Tensor::new(x.shape, codes.collect())))
    }
}

/// A right cast of a value that `change` has seen first.
fn after(change: fn(Format, f32) -> f32) -> impl Fn(&Case) -> Answer {
    encodes(move |format, overflow, value| {
        format.round(change(format, value), Ties::Even, overflow)
    })
}

/// How much larger a code is when it is read with the OCP bias.
fn with_ocp_bias(format: Format) -> f32 {
    if is_fnuz(format) { 2.0 } else { 1.0 }
}

fn is_fnuz(format: Format) -> bool {
    format.widen(format.sign_bit()).is_nan()
}

pub(super) fn of_encode() -> Vec<Variant> {
    let nearest_even = "Add half a step minus one, plus the lowest kept bit, before dropping bits.";
    let directly = "Cast from f32 directly, so that there is one rounding.";
    vec![
        Variant::fault("truncates", "truncates; this format rounds to nearest", nearest_even, after(truncated))
            .like("tenstorrent/tt-metal/pull/19882"),
        Variant::fault(
            "ties-away",
            "rounds ties away from zero; this format rounds them to even",
            nearest_even,
            encodes(|format, overflow, value| format.round(value, Ties::Away, overflow)),
        )
        .like("sgl-project/sglang/pull/40581"),
        Variant::fault("through-f16", "rounds twice, first to f16", directly, after(|_, value| rounded(Format::F16, value)))
            .like("openvinotoolkit/openvino/pull/30057"),
        Variant::fault("through-bf16", "rounds twice, first to bf16", directly, after(|_, value| rounded(Format::BF16, value))),
        Variant::fault(
            "flushes-subnormals",
            "flushes values below the smallest normal to zero",
            "Shift the significand into the subnormal range, and round there.",
            after(flushed),
        )
        .like("ggml-org/llama.cpp/pull/7843"),
        Variant::fault(
            "overflows-before-rounding",
            "overflows on any value above the largest, even one that rounds down to it",
            "Round first, and compare the rounded value with the largest.",
            after(|format, value| if value.abs() > format.widen(format.largest()) { value * f32::INFINITY } else { value }),
        ),
        Variant::fault(
            "top-binade-lost",
            "overflows E4M3 above 240, as if its top exponent were reserved; the largest value is 448",
            "In e4m3fn only the code with every bit set is NaN.",
            after(|format, value| if format == Format::E4M3FN && value.abs() >= 248.0 { value * f32::INFINITY } else { value }),
        )
        .like("sgl-project/sglang/pull/40581"),
        Variant::fault(
            "infinity-not-saturated",
            "follows the dialect overflow=saturate-finite, as AMD does, when saturate is asked for: it clamps finite values, but not infinity",
            "If that is meant, offer overflow = saturate-finite in place of saturate.",
            encodes(|format, overflow, value| {
                format.round(value, Ties::Even, if value.is_finite() { overflow } else { Overflow::NonFinite })
            }),
        ),
        Variant::fault(
            "clamp-swallows-nan",
            "turns NaN into the largest value",
            "Test for NaN before the clamp: fminf and fmaxf return their other operand.",
            after(|format, value| if value.is_nan() { format.widen(format.largest()) } else { value }),
        ),
        Variant::fault(
            "sign-of-zero-lost",
            "gives +0 for a negative value that rounds to zero",
            "Copy the sign bit before any test for zero.",
            after(|format, value| if rounded(format, value) == 0.0 { 0.0 } else { value }),
        )
        .like("g-truc/glm/issues/19"),
        Variant::fault(
            "fnuz-negative-zero",
            "gives 0x80 for a negative zero, which is NaN in the fnuz formats",
            "Clear the sign when the magnitude rounds to zero.",
            encodes(|format, overflow, value| match format.round(value, Ties::Even, overflow) {
                0 if value.is_sign_negative() => 0x80,
                code => code,
            }),
        ),
        Variant::fault(
            "fnuz-bias",
            "uses the OCP bias for the fnuz formats, whose bias is one higher",
            "The bias is 8 in e4m3fnuz and 16 in e5m2fnuz.",
            after(|format, value| value / with_ocp_bias(format)),
        ),
        tail_unwritten("y", 4),
        narrow_offset("x"),
        Variant::legal(
            "other-nan",
            "gives 0xFF for every NaN that it can",
            encodes(|format, overflow, value| match format.round(value, Ties::Even, overflow) {
                code if format.widen(code).is_nan() && !is_fnuz(format) => 0xFF,
                code => code,
            }),
        ),
    ]
}

/// A cast that `rule` makes from a code and its right value.
fn decodes(rule: fn(Format, u32, f32) -> f32) -> impl Fn(&Case) -> Answer {
    move |case| {
        let (format, x) = (format(case)?, case.input::<u8>("x")?);
        let values = x.iter().map(|&code| rule(format, code.into(), format.widen(code.into())));
        Ok(Tensors::one("y", Tensor::new(x.shape, values.collect())))
    }
}

pub(super) fn of_decode() -> Vec<Variant> {
    vec![
        Variant::fault(
            "flushes-subnormals",
            "flushes subnormal codes to zero",
            "A code with exponent 0 is its fraction times the least step.",
            decodes(|format, _, value| flushed(format, value)),
        ),
        Variant::fault(
            "subnormals-as-normals",
            "gives subnormal codes a leading one",
            "A code with exponent 0 has no leading one, and the exponent of code 1.",
            decodes(|format, _, value| match smallest_normal(format) {
                normal if value != 0.0 && value.abs() < normal => {
                    (value + normal.copysign(value)) / 2.0
                }
                _ => value,
            }),
        )
        .like("1bit-MONSTER/1bit-MONSTER/issues/300"),
        Variant::fault(
            "nan-is-a-number",
            "decodes the NaN code as a number: 480 in e4m3fn, -0 in the fnuz formats",
            "Test for the NaN code before moving the bits.",
            decodes(|format, code, value| match code {
                0x80 if is_fnuz(format) => -0.0,
                0x7F | 0xFF if format == Format::E4M3FN => 480f32.copysign(value),
                _ => value,
            }),
        )
        .like("triton-lang/triton/issues/10745"),
        Variant::fault(
            "top-binade-lost",
            "decodes the top exponent of e4m3fn as infinity and NaN; those codes are 256 to 448",
            "In e4m3fn only the code with every bit set is NaN.",
            decodes(|format, code, value| match code & 0x7F {
                0x78 if format == Format::E4M3FN => value * f32::INFINITY,
                0x79.. if format == Format::E4M3FN => f32::NAN,
                _ => value,
            }),
        ),
        Variant::fault(
            "fnuz-bias",
            "uses the OCP bias for the fnuz formats, which doubles every value",
            "The bias is 8 in e4m3fnuz and 16 in e5m2fnuz.",
            decodes(|format, _, value| value * with_ocp_bias(format)),
        ),
        strides_ignored("x"),
        Variant::legal(
            "one-nan",
            "gives one fixed NaN for every NaN",
            decodes(|_, _, value| if value.is_nan() { f32::from_bits(0x7F80_0001) } else { value }),
        ),
    ]
}
