//! From a row of codes to its values.

use bitexact_api::quant::{Format, Zero};
use bytemuck::cast;
use fearless_simd::{f32x8, prelude::*, u8x32};

use super::element::{Decoder, Integers};
use super::floats::{Float, for_type};
use super::groups::{PerColumn, both};
use crate::Kernels;
use crate::cast::{top_halves, toward_bf16};
use crate::isa::Isa;
use crate::lanes::{BLOCK, Floats, each, quarters, unload};
use crate::writer::Writer;

/// A row of codes, and what is needed for each of them.
#[derive(Clone, Copy)]
pub(super) struct Row<'a> {
    pub(super) len: usize,
    pub(super) items: &'a [u8],
    pub(super) scales: PerColumn<'a>,
    pub(super) zeros: PerColumn<'a>,
}

/// A format's choices, copied so that the loops keep them in registers.
#[derive(Clone, Copy)]
pub(super) struct Steps {
    decoder: Decoder,
    has_zero_point: bool,
    /// The type that a bias is added in, if there is one.
    bias: Option<Float>,
    inverse: bool,
    output: Float,
}

impl Steps {
    pub(super) fn new(kernels: &Kernels, format: &Format, output: Float) -> Self {
        Self {
            decoder: Decoder::of(kernels, format),
            has_zero_point: matches!(format.zero, Zero::Constant(_) | Zero::Stored),
            bias: (format.zero == Zero::Bias).then(|| Float::of_scale(format.scale)),
            inverse: format.inverse,
            output,
        }
    }

    /// Appends the row's values.
    #[inline(never)]
    pub(super) fn read<S: Isa>(&self, simd: S, row: Row, values: &mut Writer<S, u8>) {
        let mut done = 0;
        if S::IS_TUNED && !self.inverse && self.bias.is_none() {
            done = simd.vectorize(
                #[inline(always)]
                || self.hot(simd, row, values),
            );
        }
        if done * BLOCK < row.len {
            simd.vectorize(
                #[inline(always)]
                || self.general(simd, row, done, values),
            );
        }
    }

    /// Appends the row's whole blocks if a specialised loop can, and returns how many it read.
    #[inline(always)]
    fn hot<S: Isa>(self, simd: S, row: Row, values: &mut Writer<S, u8>) -> usize {
        let blocks = row.items.as_chunks::<BLOCK>().0;
        macro_rules! read_with {
            (|$block:ident, $index:ident| $numbers:expr) => {
                for_type!(self.output, |output| {
                    for ($index, $block) in blocks.iter().enumerate() {
                        simd.read_ahead($block);
                        let scaled = both!($numbers, row.scales.at(simd, $index), |q, s| q * s);
                        append(simd, values, output, scaled, BLOCK);
                    }
                })
            };
        }
        match self.decoder {
            Decoder::Int(slots) => read_with!(|block, index| {
                let numbers = integers(simd, slots, block);
                match self.has_zero_point {
                    true => both!(numbers, row.zeros.at(simd, index), |q, z| q - z),
                    false => numbers,
                }
            }),
            Decoder::Table(table) => read_with!(|block, index| {
                each!(quarters(block), |run| {
                    simd.look_up(&table, simd.widen_i8(bytemuck::cast_ref(run)))
                })
            }),
            Decoder::Float(format) if format.fits_in_f16() => {
                read_with!(|block, index| format.through_f16(simd, block));
            }
            _ => return 0,
        }
        blocks.len()
    }

    /// Appends the values from block `first` on.
    #[inline(always)]
    fn general<S: Isa>(self, simd: S, row: Row, first: usize, values: &mut Writer<S, u8>) {
        for index in first..row.len.div_ceil(BLOCK) {
            let mut x = self.decoder.decode(simd, row.items, index);
            if self.has_zero_point {
                x = both!(x, row.zeros.at(simd, index), |q, z| q - z);
            }
            let scales = row.scales.at(simd, index);
            x = match self.inverse {
                true => both!(x, scales, |q, s| q / s),
                false => both!(x, scales, |q, s| q * s),
            };
            if let Some(float) = self.bias {
                let biases = row.zeros.at(simd, index);
                x = float.round_block(both!(float.round_block(x), biases, |x, bias| x + bias));
            }
            append(simd, values, self.output, x, row.len - index * BLOCK);
        }
    }
}

#[inline(always)]
fn integers<S: Isa>(simd: S, slots: Integers, block: &[u8; BLOCK]) -> Floats<S> {
    // The slots are made unsigned as bytes, and then less 128 so that they widen as signed ones.
    let moved = u8x32::load_array_ref(simd, block) + (slots.sign - slots.offset) as u8;
    let centred = ((moved & slots.mask as u8) ^ 0x80).to_array();
    let shift = (128 - slots.sign) as f32;
    each!(quarters(&centred), |run| {
        simd.widen_i8(bytemuck::cast_ref(run)).to_float::<f32x8<S>>() + shift
    })
}

/// Appends a block, or as much of it as the row has `left`.
#[inline(always)]
fn append<S: Isa>(simd: S, values: &mut Writer<S, u8>, output: Float, x: Floats<S>, left: usize) {
    // Which NaN comes out of a product depends on the compiler's order of operands.
    let x = each!(x, |x| x.is_nan().select(f32x8::splat(simd, f32::NAN), x));
    let halves: [u8; 2 * BLOCK] = match output {
        Float::F32 => return push::<S, { 4 * BLOCK }>(values, cast(unload(x)), 4 * left),
        Float::BF16 => cast(top_halves(each!(x, |x| toward_bf16(x)))),
        Float::F16 => cast(each!(x, |x| simd.narrow_f16(x))),
    };
    push(values, halves, 2 * left);
}

#[inline(always)]
fn push<S: Isa, const N: usize>(values: &mut Writer<S, u8>, block: [u8; N], left: usize) {
    if left >= N { values.push(block) } else { values.extend(&block[..left]) }
}
