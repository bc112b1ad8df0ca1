//! Casts between f32 and the 16-bit floats.

use bitexact_api::{bf16, f16};
use bytemuck::{cast, cast_ref};
use fearless_simd::{f32x8, i32x8, prelude::*, u16x16};

use crate::Kernels;
use crate::error::{Result, check_len};
use crate::isa::Isa;
use crate::kernels::{for_each, paired};
use crate::lanes::{BLOCK, each, load, quarters, unload};
use crate::writer::{Stores, Writer};

/// Checks the lengths, then applies a block function to all of `$x`.
macro_rules! convert {
    ($kernels:expr, $x:ident, $y:ident, $block:ident) => {{
        check_len("y", $y, $x.len())?;
        let stores = Stores::suiting($x, $y);
        for_each!($kernels, paired($x, $y), |simd, (x, y)| {
            Writer::new(simd, stores, y).map(
                x,
                #[inline(always)]
                |x| {
                    simd.read_ahead(x);
                    $block(simd, x)
                },
            )
        });
        Ok(())
    }};
}

impl Kernels {
    /// Rounds to the nearest f16, ties to even. A NaN is quieted and keeps the top of its payload.
    pub fn f32_to_f16(&self, x: &[f32], y: &mut [f16]) -> Result {
        convert!(self, x, y, narrow_f16)
    }

    /// Rounds to the nearest bf16, ties to even. A NaN is quieted and keeps the top of its payload.
    pub fn f32_to_bf16(&self, x: &[f32], y: &mut [bf16]) -> Result {
        convert!(self, x, y, narrow_bf16)
    }

    /// Widens exactly. A NaN is quieted and keeps its payload.
    pub fn f16_to_f32(&self, x: &[f16], y: &mut [f32]) -> Result {
        convert!(self, x, y, widen_f16)
    }

    /// Shifts the bits left by 16, so even a signalling NaN is unchanged.
    pub fn bf16_to_f32(&self, x: &[bf16], y: &mut [f32]) -> Result {
        convert!(self, x, y, widen_bf16)
    }
}

#[inline(always)]
fn narrow_f16<S: Isa>(simd: S, x: &[f32; BLOCK]) -> [f16; BLOCK] {
    cast(each!(load(simd, x), |x| simd.narrow_f16(x)))
}

#[inline(always)]
pub(crate) fn widen_f16<S: Isa>(simd: S, x: &[f16; BLOCK]) -> [f32; BLOCK] {
    unload(each!(quarters(cast_ref(x)), |x| simd.widen_f16(x)))
}

/// Bits whose top half is the nearest bf16. A NaN with low bits set may become anything.
#[inline(always)]
pub(crate) fn toward_bf16<S: Isa>(x: f32x8<S>) -> i32x8<S> {
    let bits: i32x8<S> = x.bitcast();
    bits + 0x7FFF + ((bits >> 16) & 1)
}

#[inline(always)]
pub(crate) fn top_halves<S: Isa>(bits: [i32x8<S>; 4]) -> [bf16; BLOCK] {
    let [a, b, c, d] = each!(bits, |bits| bits >> 16);
    // The shift extended the sign, so nothing saturates.
    cast([*a.saturating_narrow(b), *c.saturating_narrow(d)])
}

#[inline(always)]
fn narrow_bf16<S: Isa>(simd: S, x: &[f32; BLOCK]) -> [bf16; BLOCK] {
    top_halves(each!(load(simd, x), |x| {
        x.is_nan().select(x.bitcast::<i32x8<S>>() | 0x0040_0000, toward_bf16(x))
    }))
}

#[inline(always)]
pub(crate) fn widen_bf16<S: Isa>(simd: S, x: &[bf16; BLOCK]) -> [f32; BLOCK] {
    let [low, high] = cast_ref::<_, [[u16; 16]; 2]>(x);
    let (a, b) = u16x16::load_array_ref(simd, low).widen();
    let (c, d) = u16x16::load_array_ref(simd, high).widen();
    cast([*(a << 16), *(b << 16), *(c << 16), *(d << 16)])
}
