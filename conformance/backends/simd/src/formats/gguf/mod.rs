//! GGUF's blocks. Q8_0 and Q4_0 are written here, and `read` decodes every type.

mod grids;
mod i_quants;
mod k_quants;
mod plain;
mod read;
mod run;

use bitexact_api::gguf::Type;
use fearless_simd::{f32x8, i32x8, prelude::*};

use crate::Kernels;
use crate::error::{Result, check_len, whole_blocks};
use crate::isa::Isa;
use crate::kernels::{PIECE, for_each};
use crate::lanes::{BLOCK, Floats, each, load, magnitude, peak};

const Q8_BYTES: usize = 2 + BLOCK;
const Q4_BYTES: usize = 2 + BLOCK / 2;

/// A block type that can be written: an f16 scale, then the codes of 32 values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum GgufType {
    /// A signed byte for each value.
    Q8_0,
    /// A nibble for each value.
    Q4_0,
}

impl GgufType {
    /// The size of one block.
    pub fn block_bytes(self) -> usize {
        match self {
            Self::Q8_0 => Q8_BYTES,
            Self::Q4_0 => Q4_BYTES,
        }
    }
}

impl From<GgufType> for Type {
    fn from(block_type: GgufType) -> Self {
        match block_type {
            GgufType::Q8_0 => Self::Q8_0,
            GgufType::Q4_0 => Self::Q4_0,
        }
    }
}

/// A block type, and whose arithmetic finds its codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum GgufDialect {
    /// Q8_0 with ties away from zero.
    Q8Reference,
    /// Q8_0 with ties to even.
    Q8Neon,
    /// Q8_0 with ties to even, multiplying by 127 / absmax.
    Q8Avx,
    /// Q4_0 with a separate multiplication and addition.
    Q4Reference,
    /// Q4_0 with a fused multiply-add.
    Q4Fma,
}

impl GgufDialect {
    /// The type of the blocks.
    pub fn block_type(self) -> GgufType {
        match self {
            Self::Q8Reference | Self::Q8Neon | Self::Q8Avx => GgufType::Q8_0,
            Self::Q4Reference | Self::Q4Fma => GgufType::Q4_0,
        }
    }
}

impl Kernels {
    /// Quantises blocks of 32 values. Where ggml's result is undefined, every code stands for zero,
    /// and a block that holds a NaN or an infinity gets a NaN scale.
    pub fn gguf_quantize(&self, values: &[f32], dialect: GgufDialect, blocks: &mut [u8]) -> Result {
        let bytes = dialect.block_type().block_bytes();
        check_len("blocks", blocks, whole_blocks("values", values, BLOCK)? * bytes)?;
        let pieces = values.chunks(PIECE).zip(blocks.chunks_mut(PIECE / BLOCK * bytes));
        for_each!(self, pieces, |simd, (values, blocks)| match dialect.block_type() {
            GgufType::Q8_0 => quantize_q8(simd, values, dialect, blocks),
            GgufType::Q4_0 => quantize_q4(simd, values, dialect, blocks),
        });
        Ok(())
    }
}

/// Stores the scale. Returns the values and the factor for their codes, or zeros where those would
/// not be finite.
#[inline(always)]
fn start_block<S: Isa>(
    simd: S,
    values: Floats<S>,
    scale: f32,
    factor: f32,
    block: &mut [u8],
) -> (Floats<S>, f32) {
    let stored = if scale.is_finite() { scale } else { f32::NAN };
    block[..2].copy_from_slice(&simd.narrow_f16(f32x8::splat(simd, stored))[0].to_le_bytes());
    if scale.is_finite() && factor.is_finite() {
        (values, factor)
    } else {
        ([f32x8::splat(simd, 0.0); 4], 0.0)
    }
}

#[inline(always)]
fn quantize_q8<S: Isa>(simd: S, values: &[f32], dialect: GgufDialect, blocks: &mut [u8]) {
    for (values, block) in values.as_chunks().0.iter().zip(blocks.as_chunks_mut::<Q8_BYTES>().0) {
        simd.read_ahead(values);
        let values = load(simd, values);
        let absmax = f32::from_bits(peak(values).reduce_max().cast_unsigned());
        let scale = absmax / 127.0;
        let factor = if dialect == GgufDialect::Q8Avx { 127.0 / absmax } else { 1.0 / scale };
        let (values, factor) = start_block(simd, values, scale, factor, block);
        let codes = match dialect {
            GgufDialect::Q8Reference => each!(values, |x| simd.round_away(x * factor)),
            _ => each!(values, |x| simd.round_even(x * factor)),
        };
        block[2..].copy_from_slice(&*simd.narrow_i8(codes).cast_unsigned());
    }
}

#[inline(always)]
fn quantize_q4<S: Isa>(simd: S, values: &[f32], dialect: GgufDialect, blocks: &mut [u8]) {
    for (source, block) in values.as_chunks().0.iter().zip(blocks.as_chunks_mut::<Q4_BYTES>().0) {
        simd.read_ahead(source);
        let values = load(simd, source);
        let absmax = peak(values).reduce_max();
        let [a, b, c, d] = each!(values, |x| magnitude(x).simd_eq(absmax).to_bitmask());
        let first = (a | b << 8 | c << 16 | d << 24).trailing_zeros() as usize;
        let scale = source[first % BLOCK] / -8.0;
        let (values, factor) = start_block(simd, values, scale, 1.0 / scale, block);
        let shifted = match dialect {
            GgufDialect::Q4Fma => each!(values, |x| x.mul_add_precise(factor, 8.5)),
            _ => each!(values, |x| x * factor + 8.5),
        };
        let [a, b, c, d] = each!(shifted, |x| x.to_int::<i32x8<S>>().min(15));
        let (first, second) = (a | (c << 4)).saturating_narrow(b | (d << 4)).split();
        block[2..].copy_from_slice(&*first.narrow(second).cast_unsigned());
    }
}
