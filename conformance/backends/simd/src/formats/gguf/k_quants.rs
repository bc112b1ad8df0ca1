//! Readers for the K-quants, whose blocks are eight runs.

use bytemuck::cast;

use super::run::{Block, Output, affine, scaled};
use crate::isa::Isa;

const LOW_NIBBLES: u32 = 0x0F0F_0F0F;
const LOW_SIX_BITS: u32 = 0x3F3F_3F3F;
/// Bits 4 and 5 of each byte.
const ABOVE_NIBBLES: u32 = 0x3030_3030;

/// Signed sub-scales times the block's scale, in pairs.
#[inline(always)]
fn steps<const PAIRS: usize>(scale: f32, sub_scales: [[u8; 2]; PAIRS]) -> [[f32; 2]; PAIRS] {
    let mut steps = [[0.0; 2]; PAIRS];
    for (step, sub_scale) in steps.as_flattened_mut().iter_mut().zip(sub_scales.as_flattened()) {
        *step = scale * f32::from(sub_scale.cast_signed());
    }
    steps
}

#[inline(always)]
pub(super) fn q2_k<S: Isa>(block: Block<S, 84>, output: &mut Output<S>) {
    let (sub_scales, sub_minimums) = cast::<_, [[[u8; 2]; 8]; 2]>(*block.nibbles(0)).into();
    let (offsets, steps) = (steps(-block.f16(82), sub_minimums), steps(block.f16(80), sub_scales));
    for run in 0..8 {
        let codes = block.bits::<2>(16 + run / 4 * 32, run % 4);
        output.push(affine(block.simd, codes, steps[run], offsets[run]));
    }
}

#[inline(always)]
pub(super) fn q3_k<S: Isa>(block: Block<S, 110>, output: &mut Output<S>) {
    let mut sub_scales = [[0; 4]; 4];
    for (quarter, four) in sub_scales.iter_mut().enumerate() {
        let low = block.u32(96 + quarter % 2 * 4) >> (quarter / 2 * 4) & LOW_NIBBLES;
        let high = block.u32(104) >> (2 * quarter) << 4 & ABOVE_NIBBLES;
        *four = (low | high).to_le_bytes().map(|biased| biased.wrapping_sub(32));
    }
    let steps = steps::<8>(block.f16(108), cast(sub_scales));
    for (run, steps) in steps.into_iter().enumerate() {
        let codes = block.bits::<2>(32 + run / 4 * 32, run % 4) | block.bits::<1>(0, run) << 2;
        output.push(scaled(block.simd, codes - 4, steps));
    }
}

/// The step and the offset of each run of Q4_K or Q5_K, from 16 numbers of 6 bits in 12 bytes.
#[inline(always)]
fn steps_and_offsets<S: Isa, const BYTES: usize>(block: Block<S, BYTES>) -> [[f32; 8]; 2] {
    let eight = |first: u32, nibbles: u32| -> [[u8; 2]; 4] {
        let last = nibbles & LOW_NIBBLES | first >> 2 & ABOVE_NIBBLES;
        cast([(first & LOW_SIX_BITS).to_le_bytes(), last.to_le_bytes()])
    };
    let sub_scales = eight(block.u32(4), block.u32(12));
    let sub_minimums = eight(block.u32(8), block.u32(12) >> 4);
    cast([steps(block.f16(0), sub_scales), steps(-block.f16(2), sub_minimums)])
}

#[inline(always)]
pub(super) fn q4_k<S: Isa>(block: Block<S, 144>, output: &mut Output<S>) {
    let [steps, offsets] = steps_and_offsets(block);
    for run in 0..8 {
        let codes = block.bits::<4>(16 + run / 2 * 32, run % 2);
        output.push(affine(block.simd, codes, [steps[run]; 2], [offsets[run]; 2]));
    }
}

#[inline(always)]
pub(super) fn q5_k<S: Isa>(block: Block<S, 176>, output: &mut Output<S>) {
    let [steps, offsets] = steps_and_offsets(block);
    for run in 0..8 {
        let codes = block.bits::<4>(48 + run / 2 * 32, run % 2) | block.bits::<1>(16, run) << 4;
        output.push(affine(block.simd, codes, [steps[run]; 2], [offsets[run]; 2]));
    }
}

#[inline(always)]
pub(super) fn q6_k<S: Isa>(block: Block<S, 210>, output: &mut Output<S>) {
    let steps = steps::<8>(block.f16(208), cast(block.array::<16>(192)));
    for (run, steps) in steps.into_iter().enumerate() {
        let low = block.bits::<4>(run / 4 * 64 + run % 2 * 32, run / 2 % 2);
        let high = block.bits::<2>(128 + run / 4 * 32, run % 4);
        output.push(scaled(block.simd, (low | high << 4) - 32, steps));
    }
}
