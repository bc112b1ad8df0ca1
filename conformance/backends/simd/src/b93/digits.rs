//! Converts between numbers and base-93 text, a run of values at a time.
//!
//! The alphabet is mapped with explicit vectors. The arithmetic is in simple loops with constant
//! divisors, which the compiler turns into vector multiplications.

use bytemuck::{cast, cast_slice};
use fearless_simd::{i8x32, prelude::*};

use crate::isa::Isa;
use crate::lanes::{BLOCK, store_part};

/// The values in one run. Its intermediate arrays stay in the first-level cache.
pub(super) const RUN: usize = 256;
pub(super) const MAX_DIGITS: usize = 9;

pub(super) const PAIR: u32 = 93 * 93;
pub(super) const QUAD: u32 = PAIR * PAIR;

/// An unsigned integer that is written in base 93.
pub(super) trait Word: Copy + std::fmt::Debug + Into<u64> + Send + Sync {
    const MAX: u64;

    fn wrapping_from(value: u64) -> Self;
}

macro_rules! words {
    ($($word:ty),*) => {$(
        impl Word for $word {
            const MAX: u64 = <$word>::MAX as u64;

            #[inline(always)]
            fn wrapping_from(value: u64) -> Self {
                value as $word
            }
        }
    )*};
}

words!(u16, u32, u64);

pub(super) fn is_digit(character: u8) -> bool {
    matches!(character, b' '..=b'~') && character != b'"' && character != b'\\'
}

/// Writes each value in `D` digits, and says whether they all fit.
#[inline(always)]
pub(super) fn encode<S: Isa, W: Word, const D: usize>(
    simd: S,
    values: &[W],
    text: &mut [u8],
) -> bool {
    if D <= 2 {
        return encode_short::<S, W, D>(simd, values, text);
    }
    let mut fits = true;
    let mut digits = [0; RUN * MAX_DIGITS];
    for (values, text) in values.chunks(RUN).zip(text.chunks_mut(RUN * D)) {
        for &value in values {
            fits &= value.into() < const { 93u64.pow(D as u32) };
        }
        split::<W, D>(values, digits.as_chunks_mut().0);
        let (blocks, tail) = text.as_chunks_mut::<BLOCK>();
        let digits = digits.as_chunks().0;
        for (block, digits) in blocks.iter_mut().zip(digits) {
            *block = to_characters(simd, digits);
        }
        if !tail.is_empty() {
            tail.copy_from_slice(&to_characters(simd, &digits[blocks.len()])[..tail.len()]);
        }
    }
    fits
}

/// [`encode`] for one or two digits, where reading the values is most of the work.
#[inline(always)]
fn encode_short<S: Isa, W: Word, const D: usize>(simd: S, values: &[W], text: &mut [u8]) -> bool {
    let (mut all_bits, mut largest) = (0, 0);
    let (mut shorts, mut bytes) = ([0u16; RUN], [0u8; RUN]);
    for (values, text) in values.chunks(RUN).zip(text.chunks_mut(RUN * D)) {
        for (short, &value) in shorts.iter_mut().zip(values) {
            all_bits |= value.into();
            *short = value.into() as u16;
        }
        for (short, byte) in shorts.iter_mut().zip(&mut bytes) {
            largest = largest.max(*short);
            if D == 1 { *byte = *short as u8 } else { *short = split_pair(*short) }
        }
        let digits: &[u8] = if D == 1 { &bytes } else { cast_slice(&shorts) };
        for (index, (text, digits)) in text.chunks_mut(BLOCK).zip(digits.as_chunks().0).enumerate()
        {
            simd.read_ahead(&values[index * BLOCK / D..][..text.len() / D]);
            store_part(to_characters(simd, digits), text);
        }
    }
    all_bits <= u16::MAX.into() && u64::from(largest) < 93u64.pow(D as u32)
}

/// Reads values of `D` digits, and says whether every character is a digit and every value fits.
#[inline(always)]
pub(super) fn decode<S: Isa, W: Word, const D: usize>(
    simd: S,
    text: &[u8],
    values: &mut [W],
) -> bool {
    let (mut foreign, mut all_bits) = (i8x32::splat(simd, 0), 0);
    let mut digits = [0; RUN * MAX_DIGITS];
    for (text, values) in text.chunks(RUN * D).zip(values.chunks_mut(RUN)) {
        let (blocks, tail) = text.as_chunks::<BLOCK>();
        let digit_blocks = digits.as_chunks_mut().0;
        for (block, digits) in blocks.iter().zip(digit_blocks.iter_mut()) {
            *digits = to_digits(simd, block, &mut foreign);
        }
        if !tail.is_empty() {
            let mut block = [b' '; BLOCK];
            block[..tail.len()].copy_from_slice(tail);
            digit_blocks[blocks.len()] = to_digits(simd, &block, &mut foreign);
        }
        all_bits |= join::<W, D>(digits.as_chunks().0, values);
    }
    foreign.reduce_min() == 0 && all_bits <= W::MAX
}

#[inline(always)]
pub(super) fn to_characters<S: Isa>(simd: S, digits: &[u8; BLOCK]) -> [u8; BLOCK] {
    // A true comparison is -1, so subtracting it steps over `"` and then over `\`.
    let digit = i8x32::load_array(simd, cast(*digits));
    let skipped = digit.simd_gt(1).to_vector() + digit.simd_gt(58).to_vector();
    cast(*(digit + b' ' as i8 - skipped))
}

/// Sets the lanes of `foreign` where a character is not a digit.
#[inline(always)]
pub(super) fn to_digits<S: Isa>(
    simd: S,
    text: &[u8; BLOCK],
    foreign: &mut i8x32<S>,
) -> [u8; BLOCK] {
    let character = i8x32::load_array(simd, cast(*text));
    let (quote, backslash) = (b'"' as i8, b'\\' as i8);
    // Adding 1 wraps DEL around to the negative numbers, where the non-ASCII bytes are.
    let outside = (character + 1).simd_lt(b' ' as i8 + 1);
    *foreign |= (outside | character.simd_eq(quote) | character.simd_eq(backslash)).to_vector();
    let skipped = character.simd_gt(quote).to_vector() + character.simd_gt(backslash).to_vector();
    cast(*(character - b' ' as i8 + skipped))
}

/// The two digits of a value below 93², in the order of the text when stored little-endian.
#[inline(always)]
fn split_pair(value: u16) -> u16 {
    (value / 93) | ((value % 93) << 8)
}

/// The digits of each value. Those of a value that does not fit are arbitrary.
#[inline(always)]
fn split<W: Word, const D: usize>(values: &[W], digits: &mut [[u8; D]]) {
    // A number is a lead digit and two quads of four digits. Each is worked on in its own array.
    let (mut leads, mut uppers, mut lowers) = ([0; RUN], [0; RUN], [0; RUN]);
    for (index, &value) in values.iter().enumerate().take(RUN) {
        let value: u64 = value.into();
        let (above, lower) = match D {
            ..=4 => (0, value as u32),
            _ if W::MAX <= u32::MAX.into() => ((value as u32 / QUAD).into(), value as u32 % QUAD),
            _ => (value / u64::from(QUAD), (value % u64::from(QUAD)) as u32),
        };
        lowers[index] = lower;
        uppers[index] = if D == 9 { above % u64::from(QUAD) } else { above } as u32;
        leads[index] = if D == 9 { above / u64::from(QUAD) } else { 0 } as u8;
    }
    split_quads(&mut lowers);
    if D > 5 {
        split_quads(&mut uppers);
    }
    for (index, digits) in digits.iter_mut().enumerate().take(values.len().min(RUN)) {
        let upper = if D > 5 { uppers[index] } else { uppers[index] << 24 };
        let word = (u64::from(upper) | u64::from(lowers[index]) << 32).to_le_bytes();
        digits[0] = leads[index];
        digits[D - D.min(8)..].copy_from_slice(&word[8 - D.min(8)..]);
    }
}

/// Replaces each value below 93⁴ by its four digits.
#[inline(always)]
pub(super) fn split_quads(quads: &mut [u32; RUN]) {
    for quad in quads.iter_mut() {
        *quad = (*quad / PAIR) | ((*quad % PAIR) << 16);
    }
    for pair in bytemuck::cast_slice_mut::<u32, u16>(quads) {
        *pair = split_pair(*pair);
    }
}

/// Combines digits into values. Returns the bitwise or of the values before they were narrowed.
#[inline(always)]
fn join<W: Word, const D: usize>(digits: &[[u8; D]], values: &mut [W]) -> u64 {
    if D <= 2 {
        for (value, digits) in values.iter_mut().zip(digits) {
            let pair = u16::from_le_bytes(right_aligned(digits));
            *value = W::wrapping_from(((pair & 0xFF) * 93 + (pair >> 8)).into());
        }
        return 0;
    }
    let (mut uppers, mut lowers) = ([0; RUN], [0; RUN]);
    for (index, digits) in digits.iter().enumerate().take(RUN) {
        lowers[index] = u32::from_le_bytes(right_aligned(digits));
        uppers[index] = u32::from_le_bytes(right_aligned(&digits[..D - D.min(4)]));
    }
    let mut all_bits = 0;
    for (index, value) in values.iter_mut().enumerate().take(RUN) {
        let lead = if D == 9 { u64::from(digits[index][0]) * u64::from(QUAD) } else { 0 };
        let upper = if D > 5 { join_quad(uppers[index]) } else { uppers[index] >> 24 };
        let above = lead + u64::from(upper);
        let whole = above.wrapping_mul(QUAD.into()).wrapping_add(join_quad(lowers[index]).into());
        all_bits |= whole;
        *value = W::wrapping_from(whole);
    }
    all_bits
}

/// The last `N` digits, with zeros in front if there are fewer.
#[inline(always)]
fn right_aligned<const N: usize>(digits: &[u8]) -> [u8; N] {
    let (mut word, kept) = ([0; N], digits.len().min(N));
    word[N - kept..].copy_from_slice(&digits[digits.len() - kept..]);
    word
}

#[inline(always)]
fn join_quad(digits: u32) -> u32 {
    let pairs = (digits & 0x00FF_00FF) * 93 + (digits >> 8 & 0x00FF_00FF);
    (pairs & 0xFFFF) * PAIR + (pairs >> 16)
}
