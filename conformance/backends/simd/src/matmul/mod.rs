//! `y = x·wᵀ`. Threads share out the rows of the weights, and each output is one thread's sum in a
//! fixed order, so a row's bits depend on nothing but that row.

mod int4;
mod int8;
mod q4_k;

use std::ops::Range;

use bitexact_api::Dtype;
use bitexact_api::gguf::Type;
use fearless_simd::{f32x8, prelude::*};

use crate::error::Result;
use crate::isa::Isa;
use crate::kernels::vectorized;
use crate::lanes::{BLOCK, Floats, load, padded};
use crate::{Kernels, Quantized};

/// The rows of weights in one thread's piece. Transposed formats are read fastest in these.
const BAND: usize = 128;

/// One side of a product.
pub(crate) enum Side<'a> {
    /// Values, and the dtype that they came in.
    Plain(Vec<f32>, Dtype),
    Stored(Box<Quantized<'a>>),
}

impl Kernels {
    /// The M·N sums, where `band` writes those of some rows of the weights: M for each.
    fn by_bands(
        &self,
        [m, n, _]: [usize; 3],
        band: impl Fn(Range<usize>, &mut [f32]) + Sync,
    ) -> Vec<f32> {
        let mut by_column = vec![0.0; m * n];
        self.all_pieces(by_column.chunks_mut(BAND * m).enumerate(), |(index, sums)| {
            band(index * BAND..index * BAND + sums.len() / m, sums);
            true
        });
        (0..m * n).map(|index| by_column[index % n * m + index / n]).collect()
    }

    /// For any weights, of which `read` gives some rows as floats.
    fn with_floats(
        &self,
        x: &[f32],
        extents @ [m, _, k]: [usize; 3],
        read: impl Fn(&Self, Range<usize>, &mut [f32]) + Sync,
    ) -> Vec<f32> {
        self.by_bands(extents, |rows, sums| {
            let mut weights = vec![0.0; rows.len() * k];
            read(&self.with_threads(1), rows, &mut weights);
            vectorized!(self, |simd| {
                for (w, sums) in weights.chunks(k).zip(sums.chunks_mut(m)) {
                    for (x, sum) in x.chunks(k).zip(sums) {
                        *sum = dot(simd, x, w);
                    }
                }
            });
        })
    }

    pub(crate) fn matmul(
        &self,
        x: &Side,
        w: &Side,
        extents @ [m, _, k]: [usize; 3],
    ) -> Result<Vec<f32>> {
        let mut decoded = Vec::new();
        let x = match (x, w) {
            (Side::Stored(x), Side::Stored(w)) if int8::takes(x) && int8::takes(w) => {
                return Ok(self.int8_matmul(x, w, extents));
            }
            (Side::Plain(x, Dtype::BF16 | Dtype::F16), Side::Stored(w)) if int4::takes(w) => {
                return Ok(self.int4_matmul(x, w, extents));
            }
            (Side::Plain(x, _), _) => x,
            (Side::Stored(x), _) => {
                decoded.resize(m * k, 0.0);
                self.dequantize(x, 0, Dtype::F32, bytemuck::cast_slice_mut(&mut decoded))?;
                &decoded
            }
        };
        Ok(self.with_floats(x, extents, |kernels, rows, values| match w {
            Side::Plain(w, _) => values.copy_from_slice(&w[rows.start * k..rows.end * k]),
            Side::Stored(w) => kernels
                .dequantize(w, rows.start, Dtype::F32, bytemuck::cast_slice_mut(values))
                .expect("the rows exist"),
        }))
    }

    /// Q4_K quantises x to int8 in blocks of 256, as ggml does. The other types multiply in f32.
    pub(crate) fn gguf_matmul(
        &self,
        x: &[f32],
        blocks: &[u8],
        stored: Type,
        extents: [usize; 3],
    ) -> Vec<f32> {
        if stored == Type::Q4K {
            return self.q4_k_matmul(x, blocks, extents);
        }
        let row_bytes = blocks.len() / extents[1];
        self.with_floats(x, extents, |kernels, rows, values| {
            let blocks = &blocks[rows.start * row_bytes..rows.end * row_bytes];
            kernels.gguf_read(blocks, stored, values).expect("the rows are whole blocks");
        })
    }
}

/// The sum of the lanes, in an order that is the same on every processor.
#[inline(always)]
fn total<S: Isa>(sums: f32x8<S>) -> f32 {
    let [a, b, c, d, e, f, g, h] = *sums;
    ((a + e) + (c + g)) + ((b + f) + (d + h))
}

#[inline(always)]
fn add_products<S: Isa>(simd: S, sums: &mut Floats<S>, x: &[f32; BLOCK], w: &[f32; BLOCK]) {
    let (x, w) = (load(simd, x), load(simd, w));
    for part in 0..4 {
        sums[part] += x[part] * w[part];
    }
}

#[inline(always)]
fn dot<S: Isa>(simd: S, x: &[f32], w: &[f32]) -> f32 {
    let mut sums = [f32x8::splat(simd, 0.0); 4];
    let ((x, x_tail), (w, w_tail)) = (x.as_chunks(), w.as_chunks());
    for (x, w) in x.iter().zip(w) {
        add_products(simd, &mut sums, x, w);
    }
    if !x_tail.is_empty() {
        add_products(simd, &mut sums, &padded(x_tail), &padded(w_tail));
    }
    total((sums[0] + sums[1]) + (sums[2] + sums[3]))
}

/// Whether each row's codes lie one after another in plain order, in slots of this width.
fn is_in_rows(from: &Quantized, bits: u32) -> bool {
    use bitexact_api::quant::{Arrange, Axis};
    let (format, codes) = (from.format, &from.format.codes);
    (codes.bits, codes.pack, codes.order.len()) == (bits, Axis::K, 1)
        && matches!(codes.arrange, Arrange::Rows | Arrange::Blocks)
        && !(format.flat || format.g_idx || format.inverse)
}
