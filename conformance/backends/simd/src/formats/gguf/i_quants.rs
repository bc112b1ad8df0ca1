//! Readers for the I-quants, whose codes come from tables.

use bytemuck::{cast, cast_slice_mut};
use fearless_simd::{prelude::*, u8x32};

use super::grids::{self, Grid};
use super::run::{Block, Output, look_up, scaled, spread};
use crate::isa::Isa;
use crate::lanes::BLOCK;

const LEVELS: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

#[inline(always)]
pub(super) fn iq4_nl<S: Isa>(block: Block<S, 18>, output: &mut Output<S>) {
    let codes = look_up(block.simd, LEVELS, block.nibbles(2));
    output.push(scaled(block.simd, codes, [block.f16(0); 2]));
}

#[inline(always)]
pub(super) fn iq4_xs<S: Isa>(block: Block<S, 136>, output: &mut Output<S>) {
    let (scale, high, low) = (block.f16(0), u32::from(block.u16(2)), block.u32(4));
    for run in 0..8 {
        let biased = low >> (4 * run) & 15 | (high >> (2 * run) & 3) << 4;
        let codes = look_up(block.simd, LEVELS, block.nibbles(8 + 16 * run));
        output.push(scaled(block.simd, codes, [scale * (biased as f32 - 32.0); 2]));
    }
}

/// A run made of rows. `index` gives the row for each of its parts.
#[inline(always)]
fn gather<S: Isa, const WIDTH: usize>(
    simd: S,
    grid: &Grid<WIDTH>,
    index: impl Fn(usize) -> usize,
) -> u8x32<S> {
    let (rows, mut run) = (grid.as_slice(), [0u8; BLOCK]);
    for (part, place) in cast_slice_mut::<u8, [i8; WIDTH]>(&mut run).iter_mut().enumerate() {
        *place = rows[index(part)];
    }
    u8x32::load_array_ref(simd, &run)
}

/// Negates the codes whose bit is set.
#[inline(always)]
fn negated<S: Isa>(simd: S, codes: u8x32<S>, signs: u32) -> u8x32<S> {
    let ones = spread(simd, signs);
    (codes ^ (u8x32::splat(simd, 0) - ones)) + ones
}

/// Four masks of 7 bits, each completed by an eighth so that an even number are set.
#[inline(always)]
fn even_signs(mask: impl Fn(usize) -> u32) -> u32 {
    let mut signs = 0;
    for part in 0..4 {
        let seven = mask(part) & 127;
        signs |= (seven | (seven.count_ones() & 1) << 7) << (8 * part);
    }
    signs
}

/// A sub-scale `s` stands for 2s + 1.
#[inline(always)]
fn odd(sub_scale: impl Into<u32>) -> f32 {
    (2 * sub_scale.into() + 1) as f32
}

#[inline(always)]
pub(super) fn iq2_xxs<S: Isa>(block: Block<S, 66>, output: &mut Output<S>) {
    let unit = block.f16(0) / 8.0;
    for run in 0..8 {
        let (indices, rest) = (block.array::<4>(2 + 8 * run), block.u32(6 + 8 * run));
        let sizes = gather(block.simd, &grids::IQ2_XXS, |part| indices[part].into());
        let codes = negated(block.simd, sizes, even_signs(|part| rest >> (7 * part)));
        output.push(scaled(block.simd, codes, [unit * odd(rest >> 28); 2]));
    }
}

#[inline(always)]
pub(super) fn iq2_xs<S: Isa>(block: Block<S, 74>, output: &mut Output<S>) {
    let unit = block.f16(0) / 8.0;
    for run in 0..8 {
        let word = |part: usize| block.u16(2 + 8 * run + 2 * part);
        let sizes = gather(block.simd, &grids::IQ2_XS, |part| (word(part) & 511).into());
        let codes = negated(block.simd, sizes, even_signs(|part| (word(part) >> 9).into()));
        let pair = block.bytes[66 + run];
        output.push(scaled(block.simd, codes, [unit * odd(pair & 15), unit * odd(pair >> 4)]));
    }
}

#[inline(always)]
pub(super) fn iq2_s<S: Isa>(block: Block<S, 82>, output: &mut Output<S>) {
    let unit = block.f16(0) / 8.0;
    for run in 0..8 {
        let (low, high) = (block.array::<4>(2 + 4 * run), usize::from(block.bytes[66 + run]));
        let index = |part: usize| usize::from(low[part]) | (high >> (2 * part) & 3) << 8;
        let sizes = gather(block.simd, &grids::IQ2_S, index);
        let codes = negated(block.simd, sizes, block.u32(34 + 4 * run));
        let pair = block.bytes[74 + run];
        output.push(scaled(block.simd, codes, [unit * odd(pair & 15), unit * odd(pair >> 4)]));
    }
}

#[inline(always)]
pub(super) fn iq3_xxs<S: Isa>(block: Block<S, 98>, output: &mut Output<S>) {
    let unit = block.f16(0) / 4.0;
    for run in 0..8 {
        let (indices, rest) = (block.array::<8>(2 + 8 * run), block.u32(66 + 4 * run));
        let sizes = gather(block.simd, &grids::IQ3_XXS, |part| indices[part].into());
        let codes = negated(block.simd, sizes, even_signs(|part| rest >> (7 * part)));
        output.push(scaled(block.simd, codes, [unit * odd(rest >> 28); 2]));
    }
}

#[inline(always)]
pub(super) fn iq3_s<S: Isa>(block: Block<S, 110>, output: &mut Output<S>) {
    let (unit, sub_scales) = (block.f16(0), block.u32(106));
    for run in 0..8 {
        let (low, high) = (block.array::<8>(2 + 8 * run), usize::from(block.bytes[66 + run]));
        let index = |part: usize| usize::from(low[part]) | (high >> part & 1) << 8;
        let sizes = gather(block.simd, &grids::IQ3_S, index);
        let codes = negated(block.simd, sizes, block.u32(74 + 4 * run));
        output.push(scaled(block.simd, codes, [unit * odd(sub_scales >> (4 * run) & 15); 2]));
    }
}

/// Ternary codes in eighths, each moved up by one, or down where its bit is set.
#[inline(always)]
fn shifted<S: Isa>(simd: S, ternary: u8x32<S>, downward: u32) -> u8x32<S> {
    (ternary << 3) + 1 - (spread(simd, downward) << 1)
}

#[inline(always)]
pub(super) fn iq1_s<S: Isa>(block: Block<S, 50>, output: &mut Output<S>) {
    let unit = block.f16(0) / 8.0;
    for run in 0..8 {
        let (low, rest) = (block.array::<4>(2 + 4 * run), block.u16(34 + 2 * run));
        let index = |part: usize| usize::from(u16::from(low[part]) | (rest >> (3 * part) & 7) << 8);
        let downward = u32::from(rest >> 15) * u32::MAX;
        let codes = shifted(block.simd, gather(block.simd, &grids::IQ1, index), downward);
        output.push(scaled(block.simd, codes, [unit * odd(rest >> 12 & 7); 2]));
    }
}

#[inline(always)]
pub(super) fn iq1_m<S: Isa>(block: Block<S, 56>, output: &mut Output<S>) {
    let words = cast::<_, [[u8; 2]; 4]>(block.array::<8>(48)).map(u16::from_le_bytes);
    // The scale is the top nibble of each word.
    let scale = words.iter().rev().fold(0, |scale, word| scale << 4 | word >> 12);
    let unit = block.simd.widen_f16(&[scale; 8])[0] / 8.0;
    for run in 0..8 {
        let (low, rest) = (block.array::<4>(4 * run), block.u16(32 + 2 * run));
        let index = |part: usize| usize::from(u16::from(low[part]) | (rest >> (4 * part) & 7) << 8);
        let downward = [3, 7, 11, 15].map(|bit| (rest >> bit & 1) as u8 * u8::MAX);
        let ternary = gather(block.simd, &grids::IQ1, index);
        let codes = shifted(block.simd, ternary, u32::from_le_bytes(downward));
        let pair = words[run / 2] >> (run % 2 * 6);
        output.push(scaled(block.simd, codes, [unit * odd(pair & 7), unit * odd(pair >> 3 & 7)]));
    }
}
