//! A float's 32 bits in five digits: a lead digit, and a quad of four.

use bytemuck::{cast, cast_slice, cast_slice_mut};
use fearless_simd::{i8x32, prelude::*, u8x32, u32x8};

use super::digits::{PAIR, QUAD, RUN, split_quads, to_characters, to_digits};
use crate::isa::Isa;
use crate::lanes::{BLOCK, INFINITY};
use crate::writer::Writer;

pub(super) const DIGITS: usize = 5;

/// The bytes of each half of a vector in this order.
#[inline(always)]
fn shuffled<S: Isa>(simd: S, bytes: [u8; BLOCK], order: [u8; 16]) -> u8x32<S> {
    u8x32::load_array(simd, bytes)
        .swizzle_dyn_within_blocks(u8x32::load_array(simd, cast([order; 2])))
}

/// Appends the text of a run of floats, and says whether all are finite.
#[inline(always)]
pub(super) fn encode<S: Isa>(simd: S, values: &[u32; RUN], text: &mut Writer<S, u8>) -> bool {
    let (mut leads, mut quads, mut exponent) = ([0; RUN], [0; RUN], 0);
    for ((lead, quad), &value) in leads.iter_mut().zip(&mut quads).zip(values) {
        (*lead, *quad) = (value / QUAD, value % QUAD);
        exponent = exponent.max(value & INFINITY.cast_unsigned());
    }
    simd.read_ahead(values);
    split_quads(&mut quads);

    // Four values make 20 digits. The first 16 are shuffled together, and the rest are the last quad.
    const LEADS: [u8; 16] = [0, 1, 1, 1, 1, 4, 1, 1, 1, 1, 8, 1, 1, 1, 1, 12];
    const QUADS: [u8; 16] = [0, 0, 1, 2, 3, 0, 4, 5, 6, 7, 0, 8, 9, 10, 11, 0];
    let kept =
        u8x32::load_array(simd, cast([LEADS.map(|from| if from == 1 { 0xFFu8 } else { 0 }); 2]));
    let mut digits = [[0; 4 * DIGITS]; RUN / 4];
    let eights = leads.as_chunks::<8>().0.iter().zip(quads.as_chunks::<8>().0);
    for ((leads, quads), digits) in eights.zip(digits.as_chunks_mut::<2>().0) {
        let joined =
            shuffled(simd, cast(*leads), LEADS) | (shuffled(simd, cast(*quads), QUADS) & kept);
        for (half, digits) in digits.iter_mut().enumerate() {
            digits[..16].copy_from_slice(&(*joined)[16 * half..][..16]);
            digits[16..].copy_from_slice(&quads[4 * half + 3].to_le_bytes());
        }
    }
    for block in digits.as_flattened().as_chunks().0 {
        text.push(to_characters(simd, block));
    }
    exponent < INFINITY.cast_unsigned()
}

/// Appends the floats of a run of text, and says whether it is valid and they are all finite.
#[inline(always)]
pub(super) fn decode<S: Isa>(
    simd: S,
    text: &[u8; RUN * DIGITS],
    values: &mut Writer<S, u32>,
) -> bool {
    let mut foreign = i8x32::splat(simd, 0);
    let mut digits = [[0u8; 8 * DIGITS]; RUN / 8];
    let blocks = cast_slice_mut::<_, [u8; BLOCK]>(&mut digits).iter_mut();
    for (digits, text) in blocks.zip(cast_slice::<_, [u8; BLOCK]>(text)) {
        simd.read_ahead(text);
        *digits = to_digits(simd, text, &mut foreign);
    }
    let mut wrong = u32x8::splat(simd, 0).simd_gt(0);
    for eight in &digits {
        // Each half of a vector gets 16 of the 20 digits of four values.
        let from = |start: usize| -> [u8; BLOCK] {
            let half = |at: usize| *eight[at..].first_chunk::<16>().expect("it lies inside");
            cast([half(start), half(start + 20)])
        };
        let words = |bytes, order| shuffled(simd, bytes, order).bitcast::<u32x8<S>>();
        let early = words(from(0), [0, 1, 0, 0, 5, 6, 0, 0, 10, 11, 0, 0, 15, 0, 0, 0]);
        let late = words(from(4), [0, 0, 0, 0, 2, 3, 4, 5, 7, 8, 9, 10, 12, 13, 14, 15]);
        let first = words(from(0), [1, 2, 3, 4, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]);
        let is_first = u32x8::load_array(simd, [1, 0, 0, 0, 1, 0, 0, 0]).simd_eq(1);
        let (lead, quad) = (early & 0xFF, is_first.select(first, late));

        let pairs = (quad & 0x00FF_00FF) * 93 + ((quad >> 8) & 0x00FF_00FF);
        let low = (pairs & 0xFFFF) * PAIR + (pairs >> 16);
        let bits = lead * QUAD + low;
        let is_too_large = lead.simd_gt(u32::MAX / QUAD) | bits.simd_lt(low);
        wrong |= is_too_large | (bits & INFINITY.cast_unsigned()).simd_eq(INFINITY.cast_unsigned());
        values.push(*bits);
    }
    foreign.reduce_min() == 0 && !wrong.any_true()
}
