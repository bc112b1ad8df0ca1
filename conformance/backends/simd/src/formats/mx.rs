//! Microscaling: 32 small floats that share a power of two.

use fearless_simd::{i32x8, prelude::*, u8x32};

use super::minifloat::Minifloat;
use crate::Kernels;
use crate::error::{Result, check_each, check_len, whole_blocks};
use crate::isa::Isa;
use crate::kernels::{PIECE, all_valid, for_each, paired};
use crate::lanes::{BLOCK, INFINITY, each, load, magnitude, peak, unload};
use crate::writer::{Stores, Writer};

const NAN_SCALE: u8 = 0xFF;
/// The blocks that are quantised together. They stay in the first-level cache.
const BATCH: usize = 16;
/// The f32 bits of 2^-127, the smallest scale.
const LEAST_SCALE: i32 = 1 << 22;
const MANTISSA: i32 = (1 << 23) - 1;

/// The format of a block's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MxElement {
    /// Four bits, in the low half of a byte.
    E2m1,
    /// Eight bits, up to 448.
    E4m3,
    /// Eight bits, up to 57344.
    E5m2,
}

impl MxElement {
    fn description(self) -> Minifloat {
        match self {
            Self::E2m1 => Minifloat::E2M1,
            Self::E4m3 => Minifloat::E4M3FN,
            Self::E5m2 => Minifloat::E5M2,
        }
    }
}

/// How a block's scale follows from its largest magnitude.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MxScaleRule {
    /// From the floor of its logarithm, as the specification says.
    Floor,
    /// From the ceiling of its logarithm.
    Ceil,
    /// As `Floor`, after rounding it to the element's precision.
    Even,
    /// From the ceiling of the logarithm of its ratio to the largest element.
    RatioCeil,
}

/// Where a value halfway between two elements goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MxTies {
    /// To the even code, as the specification says.
    Even,
    /// Away from zero.
    Away,
    /// Toward zero.
    Zero,
}

impl Kernels {
    /// Quantises blocks of 32 values to one scale each and one code a byte. A block that holds a
    /// NaN or an infinity gets the NaN scale and zero codes.
    pub fn mx_quantize(
        &self,
        values: &[f32],
        element: MxElement,
        (rule, ties): (MxScaleRule, MxTies),
        scales: &mut [u8],
        codes: &mut [u8],
    ) -> Result {
        check_len("scales", scales, whole_blocks("values", values, BLOCK)?)?;
        check_len("codes", codes, values.len())?;
        let (format, stores) = (element.description(), Stores::suiting(values, codes));
        let pieces = paired(values, codes).zip(scales.chunks_mut(PIECE / BLOCK));
        for_each!(self, pieces, |simd, ((values, codes), scales)| {
            let codes = Writer::new(simd, stores, codes);
            // With the format and the ties as constants, the usual loops are shorter.
            match (element, ties) {
                (MxElement::E4m3, MxTies::Even) => {
                    quantize(simd, values, Minifloat::E4M3FN, (rule, MxTies::Even), scales, codes)
                }
                (MxElement::E2m1, MxTies::Even) => {
                    quantize(simd, values, Minifloat::E2M1, (rule, MxTies::Even), scales, codes)
                }
                _ => quantize(simd, values, format, (rule, ties), scales, codes),
            }
        });
        Ok(())
    }

    /// Multiplies each element by its block's scale. Refuses an `e2m1` code above 15.
    pub fn mx_dequantize(
        &self,
        scales: &[u8],
        codes: &[u8],
        element: MxElement,
        values: &mut [f32],
    ) -> Result {
        check_len("scales", scales, whole_blocks("codes", codes, BLOCK)?)?;
        check_len("values", values, codes.len())?;
        let (format, stores) = (element.description(), Stores::suiting(codes, values));
        let last_code = u8::MAX >> (7 - format.sign_bit);
        let pieces = paired(codes, values).zip(scales.chunks(PIECE / BLOCK));
        if all_valid!(self, pieces, |simd, ((codes, values), scales)| {
            dequantize(simd, scales, codes, format, Writer::new(simd, stores, values)) <= last_code
        }) {
            return Ok(());
        }
        check_each("codes", codes, &format!("a code of at most {last_code}"), |code| {
            code <= last_code
        })
    }
}

/// The biased exponent of the scale, from the bits of a finite largest magnitude.
#[inline(always)]
fn scale_of(absmax: i32, format: Minifloat, rule: MxScaleRule) -> i32 {
    let largest = format.bits_of(format.largest_code);
    let carry = match rule {
        MxScaleRule::Floor => 0,
        MxScaleRule::Ceil => MANTISSA,
        MxScaleRule::Even => 1 << (22 - format.mantissa_bits),
        MxScaleRule::RatioCeil => {
            let ratio = f32::from_bits(absmax as u32) / f32::from_bits(largest as u32);
            let bits = ratio.to_bits().cast_signed();
            return if bits <= LEAST_SCALE { 0 } else { (bits + MANTISSA) >> 23 };
        }
    };
    (((absmax + carry) >> 23) - ((largest >> 23) - 127)).max(0)
}

#[inline(always)]
fn quantize<S: Isa>(
    simd: S,
    values: &[f32],
    format: Minifloat,
    (rule, ties): (MxScaleRule, MxTies),
    scales: &mut [u8],
    mut codes: Writer<S, u8>,
) {
    let largest = format.bits_of(format.largest_code);
    // A tie's last bit is 0. Moving every such value by one bit breaks ties and changes nothing else.
    let (down, odd) = (i32::from(ties == MxTies::Zero), i32::from(ties != MxTies::Even));
    // The scales of many blocks come first, so that no block's codes wait for its own maximum.
    for (blocks, scales) in values.as_chunks().0.chunks(BATCH).zip(scales.chunks_mut(BATCH)) {
        for (block, place) in blocks.iter().zip(scales.iter_mut()) {
            let absmax = peak(load(simd, block)).reduce_max();
            let is_finite = absmax < INFINITY;
            *place = if is_finite { scale_of(absmax, format, rule) as u8 } else { NAN_SCALE };
        }
        for (block, &scale) in blocks.iter().zip(scales.iter()) {
            simd.read_ahead_by(size_of_val(blocks), block);
            if scale == NAN_SCALE {
                codes.push([0; BLOCK]);
                continue;
            }
            // The scale is at most 2^126, so its reciprocal is a normal float and the product exact.
            let reciprocal = f32::from_bits((254 - u32::from(scale)) << 23);
            codes.push(simd.narrow_u8(each!(load(simd, block), |value| {
                let nudged: i32x8<S> = (magnitude(value * reciprocal) - down).max(0) | odd;
                format.round(nudged.min(largest)) | format.sign(value)
            })));
        }
    }
}

/// Returns the largest code.
#[inline(always)]
fn dequantize<S: Isa>(
    simd: S,
    scales: &[u8],
    codes: &[u8],
    format: Minifloat,
    mut values: Writer<S, f32>,
) -> u8 {
    let mut largest = u8x32::splat(simd, 0);
    for (block, &scale) in codes.as_chunks().0.iter().zip(scales) {
        largest = largest.max(u8x32::load_array_ref(simd, block));
        let scale = match scale {
            NAN_SCALE => f32::NAN,
            _ => f32::from_bits((i32::from(scale) << 23).max(LEAST_SCALE) as u32),
        };
        simd.read_ahead(block);
        values.push(unload(each!(format.through_f16(simd, block), |value| value * scale)));
    }
    largest.reduce_max()
}
