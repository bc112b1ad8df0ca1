//! What the readers share. Each makes a run of 32 integer codes at a time, and then scales it.

use bytemuck::cast;
use fearless_simd::{f32x8, prelude::*, u8x16, u8x32, u32x8};

use crate::isa::Isa;
use crate::lanes::{BLOCK, each, quarters, unload};
use crate::writer::Writer;

pub(super) type Output<'a, S> = Writer<'a, S, f32>;

/// The bytes of one block, with the instructions to read them by.
#[derive(Clone, Copy)]
pub(super) struct Block<'a, S, const BYTES: usize> {
    pub(super) simd: S,
    pub(super) bytes: &'a [u8; BYTES],
}

impl<S: Isa, const BYTES: usize> Block<'_, S, BYTES> {
    #[inline(always)]
    pub(super) fn array<const N: usize>(self, at: usize) -> [u8; N] {
        *self.bytes[at..].first_chunk().expect("a field lies inside its block")
    }

    #[inline(always)]
    pub(super) fn u16(self, at: usize) -> u16 {
        u16::from_le_bytes(self.array(at))
    }

    #[inline(always)]
    pub(super) fn u32(self, at: usize) -> u32 {
        u32::from_le_bytes(self.array(at))
    }

    #[inline(always)]
    pub(super) fn f16(self, at: usize) -> f32 {
        self.simd.widen_f16(&[self.u16(at); 8])[0]
    }

    #[inline(always)]
    pub(super) fn run(self, at: usize) -> u8x32<S> {
        u8x32::load_array_ref(self.simd, &self.array(at))
    }

    /// The low nibbles of 16 bytes, then their high nibbles.
    #[inline(always)]
    pub(super) fn nibbles(self, at: usize) -> u8x32<S> {
        let bytes = u8x16::load_array_ref(self.simd, &self.array(at));
        (bytes & 15).combine(bytes >> 4)
    }

    /// Bits `WIDTH · index` and up of each of 32 bytes.
    #[inline(always)]
    pub(super) fn bits<const WIDTH: usize>(self, at: usize, index: usize) -> u8x32<S> {
        (self.run(at) >> (WIDTH * index) as u32) & ((1u8 << WIDTH) - 1)
    }
}

/// Each bit of a word as a byte of 0 or 1, the lowest first.
#[inline(always)]
pub(super) fn spread<S: Isa>(simd: S, word: u32) -> u8x32<S> {
    let holders: [u8; BLOCK] = cast([[0u8; 8], [1; 8], [2; 8], [3; 8]]);
    let masks: [u8; BLOCK] = cast([[1u8, 2, 4, 8, 16, 32, 64, 128]; 4]);
    let words: u8x32<S> = u32x8::splat(simd, word.to_le()).bitcast();
    let bytes = words.swizzle_dyn_within_blocks(u8x32::load_array_ref(simd, &holders));
    (bytes & u8x32::load_array_ref(simd, &masks)).min(1)
}

/// The entry of `table` for each nibble.
#[inline(always)]
pub(super) fn look_up<S: Isa>(simd: S, table: [i8; 16], nibbles: u8x32<S>) -> u8x32<S> {
    u8x32::load_array_ref(simd, &cast([table; 2])).swizzle_dyn_within_blocks(nibbles)
}

/// `step · code + offset`, with a step and an offset for each half of the run. Codes are signed.
#[inline(always)]
pub(super) fn affine<S: Isa>(
    simd: S,
    codes: u8x32<S>,
    steps: [f32; 2],
    offsets: [f32; 2],
) -> [f32; BLOCK] {
    let codes: [i8; BLOCK] = cast(*codes);
    let [a, b, c, d] = each!(quarters(&codes), |run| simd.widen_i8(run).to_float::<f32x8<S>>());
    unload([
        a * steps[0] + offsets[0],
        b * steps[0] + offsets[0],
        c * steps[1] + offsets[1],
        d * steps[1] + offsets[1],
    ])
}

/// `step · code`. Adding −0 changes no number, so the compiler drops it.
#[inline(always)]
pub(super) fn scaled<S: Isa>(simd: S, codes: u8x32<S>, steps: [f32; 2]) -> [f32; BLOCK] {
    affine(simd, codes, steps, [-0.0; 2])
}
