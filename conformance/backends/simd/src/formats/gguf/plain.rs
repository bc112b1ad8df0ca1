//! Readers for the types with one level of scales.

use bytemuck::cast;
use fearless_simd::{prelude::*, u8x32};

use super::run::{Block, Output, affine, look_up, scaled, spread};
use crate::isa::Isa;

/// Twice each E2M1 value, so the scales below are halved.
const DOUBLED_E2M1: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

#[inline(always)]
pub(super) fn q8_0<S: Isa>(block: Block<S, 34>, output: &mut Output<S>) {
    output.push(scaled(block.simd, block.run(2), [block.f16(0); 2]));
}

#[inline(always)]
pub(super) fn q4_0<S: Isa>(block: Block<S, 18>, output: &mut Output<S>) {
    output.push(scaled(block.simd, block.nibbles(2) - 8, [block.f16(0); 2]));
}

#[inline(always)]
pub(super) fn q4_1<S: Isa>(block: Block<S, 20>, output: &mut Output<S>) {
    output.push(affine(block.simd, block.nibbles(4), [block.f16(0); 2], [block.f16(2); 2]));
}

#[inline(always)]
pub(super) fn q5_0<S: Isa>(block: Block<S, 22>, output: &mut Output<S>) {
    let codes = block.nibbles(6) | spread(block.simd, block.u32(2)) << 4;
    output.push(scaled(block.simd, codes - 16, [block.f16(0); 2]));
}

#[inline(always)]
pub(super) fn q5_1<S: Isa>(block: Block<S, 24>, output: &mut Output<S>) {
    let codes = block.nibbles(8) | spread(block.simd, block.u32(4)) << 4;
    output.push(affine(block.simd, codes, [block.f16(0); 2], [block.f16(2); 2]));
}

#[inline(always)]
pub(super) fn tq1_0<S: Isa>(block: Block<S, 54>, output: &mut Output<S>) {
    // A byte is a fraction of 256. Tripling it brings its next digit in base 3 to the top.
    let mut fractions = [0u8; 256];
    fractions[..32].copy_from_slice(&block.bytes[..32]);
    fractions[160..176].copy_from_slice(&block.bytes[32..48]);
    fractions[240..244].copy_from_slice(&block.bytes[48..52]);
    for (values, bytes) in [(32..160, 32), (176..240, 16), (244..256, 4)] {
        for index in values {
            fractions[index] = fractions[index - bytes].wrapping_mul(3);
        }
    }
    let scale = block.f16(52);
    for run in fractions.as_chunks().0 {
        let run = u8x32::load_array_ref(block.simd, run);
        let digits = (run.max(85) - 85).min(1) + (run.max(170) - 170).min(1);
        output.push(scaled(block.simd, digits - 1, [scale; 2]));
    }
}

#[inline(always)]
pub(super) fn tq2_0<S: Isa>(block: Block<S, 66>, output: &mut Output<S>) {
    let scale = block.f16(64);
    for run in 0..8 {
        output.push(scaled(block.simd, block.bits::<2>(run / 4 * 32, run % 4) - 1, [scale; 2]));
    }
}

#[inline(always)]
pub(super) fn mxfp4<S: Isa>(block: Block<S, 17>, output: &mut Output<S>) {
    // 2^(byte − 128), which is subnormal for the lowest two.
    let scale = f32::from_bits(match u32::from(block.bytes[0]) {
        byte @ 0..2 => 1 << (21 + byte),
        byte => (byte - 1) << 23,
    });
    let codes = look_up(block.simd, DOUBLED_E2M1, block.nibbles(1));
    output.push(scaled(block.simd, codes, [scale; 2]));
}

/// Half of an E4M3 without its sign. ggml reads 0x7F, the NaN, as zero.
#[inline(always)]
fn half_e4m3(byte: u8) -> f32 {
    let (exponent, fraction) = (byte >> 3 & 15, u32::from(byte & 7));
    let steps = match exponent {
        _ if byte == 0x7F => 0,
        0 => fraction,
        _ => (8 + fraction) << (exponent - 1),
    };
    steps as f32 / 1024.0
}

#[inline(always)]
pub(super) fn nvfp4<S: Isa>(block: Block<S, 36>, output: &mut Output<S>) {
    for run in 0..2 {
        // Here the nibbles of 8 bytes make 16 values, so the middle quarters change places.
        let [a, b, c, d]: [u64; 4] = cast(*block.nibbles(4 + 16 * run));
        let nibbles = u8x32::load_array_ref(block.simd, &cast([a, c, b, d]));
        let scales = [half_e4m3(block.bytes[2 * run]), half_e4m3(block.bytes[2 * run + 1])];
        output.push(scaled(block.simd, look_up(block.simd, DOUBLED_E2M1, nibbles), scales));
    }
}
