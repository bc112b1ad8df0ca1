//! Bytes times bytes, with one scale for each row of either side.

use bitexact_api::quant::{Element, Zero};
use fearless_simd::{i32x8, prelude::*};

use crate::isa::Isa;
use crate::kernels::vectorized;
use crate::{Kernels, Quantized};

/// This loop reads faster than the others, so it asks for bytes further on.
const READ_AHEAD: usize = 6144;

pub(super) fn takes(from: &Quantized) -> bool {
    let format = from.format;
    format.element == Element::Int { bits: 8, signed: true }
        && (format.zero, format.block.columns, format.codes.offset) == (Zero::None, None, 0)
        && super::is_in_rows(from, 8)
        && from.bytes("codes").len() == from.grid.rows * from.grid.columns
        // Longer sums might not fit in 32 bits.
        && from.grid.columns < 1 << 17
}

#[inline(always)]
fn dot<S: Isa>(simd: S, x: &[i16], w: &[i8]) -> i32 {
    let mut sums = [i32x8::splat(simd, 0); 4];
    let ((x, x_tail), (w, w_tail)) = (x.as_chunks::<64>(), w.as_chunks::<64>());
    for (x, w) in x.iter().zip(w) {
        simd.read_ahead_by(READ_AHEAD, w);
        for (part, sum) in sums.iter_mut().enumerate() {
            *sum += simd.dot_i8(&w.as_chunks().0[part], &x.as_chunks().0[part]);
        }
    }
    let tail = x_tail.iter().zip(w_tail).map(|(&x, &w)| i32::from(x) * i32::from(w));
    (*(sums[0] + sums[1] + sums[2] + sums[3])).into_iter().chain(tail).sum()
}

impl Kernels {
    pub(super) fn int8_matmul(
        &self,
        x: &Quantized,
        w: &Quantized,
        extents @ [m, _, k]: [usize; 3],
    ) -> Vec<f32> {
        let codes: Vec<i16> =
            x.bytes("codes").iter().map(|&code| code.cast_signed().into()).collect();
        let mut x_scales = Vec::new();
        x.each_rows_blocks(self, 0..m, |_, scales, _| x_scales.push(scales[0]));
        let weights: &[i8] = bytemuck::cast_slice(w.bytes("codes"));
        self.by_bands(extents, |rows, sums| {
            w.each_rows_blocks(self, rows.clone(), |row, scales, _| {
                let (w, sums) =
                    (&weights[row * k..][..k], &mut sums[(row - rows.start) * m..][..m]);
                vectorized!(self, |simd| {
                    for ((x, x_scale), sum) in codes.chunks(k).zip(&x_scales).zip(sums.iter_mut()) {
                        *sum = dot(simd, x, w) as f32 * x_scale * scales[0];
                    }
                });
            });
        })
    }
}
