//! Values and scales in their stored types, at any alignment.

use bitexact_api::Dtype;
use bitexact_api::quant::ScaleType;
use bytemuck::cast;
use fearless_simd::{f32x8, i32x8, prelude::*, u16x16};

use super::groups::RUN;
use crate::KernelError;
use crate::cast::toward_bf16;
use crate::error::Result;
use crate::formats::minifloat::Minifloat;
use crate::isa::Isa;
use crate::lanes::{BLOCK, Floats, block_at, each, magnitude, padded, quarters};

/// The f32 bits of 2^-127, the smallest E8M0 scale.
const LEAST_E8M0: i32 = 1 << 22;
const LARGEST_E8M0: i32 = 254 << 23;

/// The types that values come in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Float {
    F32,
    BF16,
    F16,
}

impl Float {
    pub(super) fn of(dtype: Dtype) -> Result<Self> {
        match dtype {
            Dtype::F32 => Ok(Self::F32),
            Dtype::BF16 => Ok(Self::BF16),
            Dtype::F16 => Ok(Self::F16),
            _ => Err(KernelError::argument("dtype", "F32, BF16 or F16", dtype)),
        }
    }

    /// The type of a bias that goes with these scales.
    pub(super) fn of_scale(scale: ScaleType) -> Self {
        Self::of(scale.dtype()).unwrap_or(Self::F32)
    }

    #[inline(always)]
    pub(super) fn bytes(self) -> usize {
        if self == Self::F32 { 4 } else { 2 }
    }

    /// The distance from 1 to the next value.
    pub(super) fn epsilon(self) -> f32 {
        match self {
            Self::F32 => f32::EPSILON,
            Self::BF16 => 1.0 / 128.0,
            Self::F16 => 1.0 / 1024.0,
        }
    }

    /// The first [`RUN`] values of `bytes`.
    #[inline(always)]
    pub(super) fn load_run<S: Isa>(self, simd: S, bytes: &[u8]) -> [f32x8<S>; 2] {
        match self {
            Self::F32 => {
                let [a, b] = cast(bytes.as_chunks::<{ 4 * RUN }>().0[0]);
                [f32x8::load_array(simd, a), f32x8::load_array(simd, b)]
            }
            Self::BF16 => {
                let halves = u16x16::load_array(simd, cast(bytes.as_chunks::<{ 2 * RUN }>().0[0]));
                let (a, b) = halves.widen();
                [(a << 16).bitcast(), (b << 16).bitcast()]
            }
            Self::F16 => {
                let [a, b] = cast(bytes.as_chunks::<{ 2 * RUN }>().0[0]);
                [simd.widen_f16(&a), simd.widen_f16(&b)]
            }
        }
    }

    /// The first [`BLOCK`] values of `bytes`.
    #[inline(always)]
    pub(super) fn load_whole<S: Isa>(self, simd: S, bytes: &[u8]) -> Floats<S> {
        let [a, b] = self.load_run(simd, bytes);
        let [c, d] = self.load_run(simd, &bytes[RUN * self.bytes()..]);
        [a, b, c, d]
    }

    /// Block `index` of a row, padded with zeros.
    #[inline(always)]
    pub(super) fn load<S: Isa>(self, simd: S, row: &[u8], index: usize) -> Floats<S> {
        let spare: [u8; 4 * BLOCK];
        let mut rest = &row[index * BLOCK * self.bytes()..];
        if rest.len() < BLOCK * self.bytes() {
            std::hint::cold_path();
            spare = padded(rest);
            rest = &spare;
        }
        self.load_whole(simd, rest)
    }

    /// The nearest value of this type, ties to even.
    #[inline(always)]
    pub(super) fn round<S: Isa>(self, x: f32x8<S>) -> f32x8<S> {
        match self {
            Self::F32 => x,
            Self::BF16 => {
                let quiet = x.bitcast::<i32x8<S>>() | 0x0040_0000;
                (x.is_nan().select(quiet, toward_bf16(x)) & !0xFFFF).bitcast()
            }
            Self::F16 => x.simd.widen_f16(&x.simd.narrow_f16(x)),
        }
    }

    #[inline(always)]
    pub(super) fn round_block<S: Isa>(self, x: Floats<S>) -> Floats<S> {
        match self {
            Self::F32 => x,
            Self::BF16 => each!(x, |x| Self::BF16.round(x)),
            Self::F16 => each!(x, |x| Self::F16.round(x)),
        }
    }
}

/// Evaluates the body with `$name` bound to a constant, so that it is compiled once for each type.
macro_rules! for_type {
    ($float:expr, |$name:ident| $body:expr) => {
        match $float {
            Float::F32 => {
                let $name = Float::F32;
                $body
            }
            Float::BF16 => {
                let $name = Float::BF16;
                $body
            }
            Float::F16 => {
                let $name = Float::F16;
                $body
            }
        }
    };
}

pub(super) use for_type;

/// Block `index` of a row of scales. Nested ones are left to the caller.
#[inline(always)]
pub(super) fn load_scales<S: Isa>(simd: S, kind: ScaleType, row: &[u8], index: usize) -> Floats<S> {
    match kind {
        ScaleType::E4M3 => {
            let block = block_at(row, index);
            each!(quarters(&block), |run| Minifloat::E4M3FN.decode(simd, run))
        }
        ScaleType::E8M0 => {
            let block: [u8; BLOCK] = block_at(row, index);
            each!(quarters(&block), |run| {
                let bytes = simd.widen_i8(bytemuck::cast_ref(run)) & 0xFF;
                let power: f32x8<S> = (bytes << 23).max(LEAST_E8M0).bitcast();
                bytes.simd_eq(0xFF).select(f32x8::splat(simd, f32::NAN), power)
            })
        }
        _ => Float::of_scale(kind).load(simd, row, index),
    }
}

/// Rounds eight scales to their type, writes them as run `index` of `row`, and returns what a
/// reader will see.
#[inline(always)]
pub(super) fn store_scales<S: Isa>(
    kind: ScaleType,
    scales: f32x8<S>,
    row: &mut [u8],
    index: usize,
) -> f32x8<S> {
    let simd = scales.simd;
    match kind {
        ScaleType::E4M3 => {
            let format = Minifloat::E4M3FN;
            let capped = magnitude(scales).min(format.bits_of(format.largest_code));
            let codes = format.round(capped) | format.sign(scales);
            let codes = low_bytes(scales.is_nan().select(i32x8::splat(simd, 0x7F), codes));
            row.as_chunks_mut().0[index] = codes;
            format.decode(simd, &codes)
        }
        ScaleType::E8M0 => {
            let bits = magnitude(scales).max(LEAST_E8M0).min(LARGEST_E8M0);
            let codes = scales.is_nan().select(i32x8::splat(simd, 0xFF), bits >> 23);
            row.as_chunks_mut().0[index] = low_bytes(codes);
            scales.is_nan().select(scales, bits.bitcast())
        }
        ScaleType::BF16 => {
            let rounded = Float::BF16.round(scales);
            let (low, high) = (rounded.bitcast::<i32x8<S>>() >> 16).split();
            row.as_chunks_mut::<16>().0[index] = cast(*low.saturating_narrow(high));
            rounded
        }
        ScaleType::F16 => {
            let halves = simd.narrow_f16(scales);
            row.as_chunks_mut::<16>().0[index] = cast(halves);
            simd.widen_f16(&halves)
        }
        _ => {
            row.as_chunks_mut::<32>().0[index] = cast(*scales);
            scales
        }
    }
}

/// Eight integers from 0 to 255.
#[inline(always)]
fn low_bytes<S: Isa>(codes: i32x8<S>) -> [u8; 8] {
    cast::<_, [[u8; 8]; 4]>(codes.simd.narrow_u8([codes; 4]))[0]
}
