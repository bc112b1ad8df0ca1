//! Q4_K times x, which is first quantised to int8 in blocks of 256.

use bytemuck::cast;
use fearless_simd::{f32x8, i32x8, prelude::*, u8x32};

use super::total;
use crate::Kernels;
use crate::isa::Isa;
use crate::kernels::vectorized;
use crate::lanes::{BLOCK, each, largest_magnitude, load};

const VALUES: usize = 256;
const BYTES: usize = 144;

/// A block of x. No load of it straddles two cache lines.
#[repr(C, align(32))]
struct Bytes {
    runs: [[i8; BLOCK]; 8],
    /// The sum of each run, scaled.
    sums: [f32; 8],
    step: f32,
}

impl Bytes {
    #[inline(always)]
    fn new<S: Isa>(simd: S, x: &[f32; VALUES]) -> Self {
        let step = f32::from_bits(largest_magnitude(simd, x).cast_unsigned()) / 127.0;
        let mut block = Self { runs: [[0; BLOCK]; 8], sums: [0.0; 8], step };
        for (index, run) in x.as_chunks().0.iter().enumerate().filter(|_| step.is_normal()) {
            let codes = *simd.narrow_i8(each!(load(simd, run), |x| simd.round_even(x / step)));
            block.runs[index] = codes;
            block.sums[index] =
                codes.iter().map(|&code| i32::from(code)).sum::<i32>() as f32 * step;
        }
        block
    }
}

/// The eight sub-scales and the eight sub-minimums, of 6 bits each.
#[inline(always)]
fn sub_scales(block: &[u8; BYTES]) -> [[u8; 8]; 2] {
    let [scales, minimums, nibbles]: [u32; 3] = bytemuck::pod_read_unaligned(&block[4..16]);
    let eight = |first: u32, nibbles: u32| {
        [first & 0x3F3F_3F3F, nibbles & 0x0F0F_0F0F | first >> 2 & 0x3030_3030]
    };
    cast([eight(scales, nibbles), eight(minimums, nibbles >> 4)])
}

#[inline(always)]
fn dot<S: Isa>(simd: S, x: &[Bytes], blocks: &[u8]) -> f32 {
    let mut sum = f32x8::splat(simd, 0.0);
    for (x, block) in x.iter().zip(blocks.as_chunks::<BYTES>().0) {
        simd.read_ahead(block);
        let [scales, minimums] = sub_scales(block);
        let mut whole = i32x8::splat(simd, 0);
        for (pair, bytes) in block[16..].as_chunks().0.iter().enumerate() {
            let bytes = u8x32::load_array_ref(simd, bytes);
            whole += simd.dot_u4(bytes & 15, &x.runs[2 * pair], scales[2 * pair].into());
            whole += simd.dot_u4(bytes >> 4, &x.runs[2 * pair + 1], scales[2 * pair + 1].into());
        }
        let factors = simd.widen_f16(&bytemuck::pod_read_unaligned(&block[..16]));
        let minimums: f32x8<S> = simd.widen_i8(&cast(minimums)).to_float();
        let of_minimums = minimums * f32x8::load_array_ref(simd, &x.sums) * factors[1];
        sum += whole.to_float::<f32x8<S>>() * (factors[0] * x.step) - of_minimums;
    }
    total(sum)
}

impl Kernels {
    pub(super) fn q4_k_matmul(
        &self,
        x: &[f32],
        blocks: &[u8],
        extents @ [m, _, k]: [usize; 3],
    ) -> Vec<f32> {
        let across = k / VALUES;
        let mut bytes = Vec::with_capacity(m * across);
        vectorized!(self, |simd| {
            for block in x.as_chunks().0 {
                bytes.push(Bytes::new(simd, block));
            }
        });
        self.by_bands(extents, |rows, sums| {
            vectorized!(self, |simd| {
                for (row, sums) in rows.clone().zip(sums.chunks_mut(m)) {
                    let blocks = &blocks[row * across * BYTES..][..across * BYTES];
                    for (x, sum) in bytes.chunks(across).zip(sums) {
                        *sum = dot(simd, x, blocks);
                    }
                }
            });
        })
    }
}
