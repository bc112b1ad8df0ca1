//! Nibbles times 16-bit floats.
//!
//! A vector of eight words holds 64 codes. Masking one nibble of each word, with no shift, gives
//! the code times a power of 16, by which x has been divided beforehand. Such a product has at most
//! 15 bits, so fusing it with the addition changes nothing.

use bitexact_api::quant::{Element, Zero};
use fearless_simd::{f32x8, i32x8, prelude::*};

use super::total;
use crate::isa::Isa;
use crate::kernels::vectorized;
use crate::{Kernels, Quantized};

/// The codes in a vector.
const RUN: usize = 64;

pub(super) fn takes(from: &Quantized) -> bool {
    let (format, grid) = (from.format, &from.grid);
    let Element::Int { bits: 4, signed } = format.element else { return false };
    format.codes.offset == if signed { 8 } else { 0 }
        && format.zero != Zero::Bias
        && super::is_in_rows(from, 4)
        && (grid.block_columns == RUN / 2 || grid.block_columns.is_multiple_of(RUN))
        && grid.columns.is_multiple_of(grid.block_columns.max(RUN))
}

/// For each nibble of a run, the x of each word. No load of it straddles two cache lines.
#[repr(align(64))]
struct Run([[f32; 8]; 8]);

/// A row of x.
struct Prepared {
    runs: Vec<Run>,
    /// The sum of each group.
    sums: Vec<f32>,
}

impl Prepared {
    fn new(x: &[f32], group: usize) -> Self {
        // The last nibble holds the sign bit, so it is shifted down instead.
        let factor = |nibble: usize| 1.0 / (1u32 << (4 * (nibble % 7))) as f32;
        let run = |x: &[f32; RUN]| {
            Run(std::array::from_fn(|nibble| {
                std::array::from_fn(|word| x[8 * word + nibble] * factor(nibble))
            }))
        };
        Self {
            runs: x.as_chunks().0.iter().map(run).collect(),
            sums: x.chunks(group).map(|group| group.iter().sum()).collect(),
        }
    }
}

#[inline(always)]
fn run_sums<S: Isa>(simd: S, Run(x): &Run, bytes: &[u8; RUN / 2]) -> f32x8<S> {
    let words = i32x8::load_array(simd, bytemuck::cast(*bytes));
    let last = (words.cast_unsigned() >> 28).cast_signed();
    let mut sums = [
        (words & 15).to_float::<f32x8<S>>() * f32x8::load_array_ref(simd, &x[0]),
        last.to_float::<f32x8<S>>() * f32x8::load_array_ref(simd, &x[7]),
    ];
    for nibble in 1..7 {
        let codes: f32x8<S> = (words & (15 << (4 * nibble))).to_float();
        sums[nibble % 2] = codes.mul_add(f32x8::load_array_ref(simd, &x[nibble]), sums[nibble % 2]);
    }
    sums[0] + sums[1]
}

/// The sum of x times the stored slots and their scales.
#[inline(always)]
fn dot<S: Isa>(simd: S, x: &Prepared, bytes: &[u8], scales: &[f32]) -> f32 {
    let runs = bytes.as_chunks::<{ RUN / 2 }>().0;
    let mut sum = f32x8::splat(simd, 0.0);
    if scales.len() > runs.len() {
        for ((x, run), &[a, b]) in x.runs.iter().zip(runs).zip(scales.as_chunks().0) {
            simd.read_ahead(run);
            sum += run_sums(simd, x, run) * f32x8::load_array(simd, [a, a, a, a, b, b, b, b]);
        }
        return total(sum);
    }
    // With its length as a constant, the usual group is one straight run of instructions.
    match runs.len() / scales.len() {
        2 => by_groups(simd, &x.runs, runs, scales, 2),
        each => by_groups(simd, &x.runs, runs, scales, each),
    }
}

/// The same, for groups of `each` runs.
#[inline(always)]
fn by_groups<S: Isa>(
    simd: S,
    x: &[Run],
    runs: &[[u8; RUN / 2]],
    scales: &[f32],
    each: usize,
) -> f32 {
    let mut sum = f32x8::splat(simd, 0.0);
    for ((x, runs), &scale) in x.chunks_exact(each).zip(runs.chunks_exact(each)).zip(scales) {
        simd.read_ahead(runs);
        let mut of_group = run_sums(simd, &x[0], &runs[0]);
        for index in 1..each {
            of_group += run_sums(simd, &x[index], &runs[index]);
        }
        sum += of_group * scale;
    }
    total(sum)
}

impl Kernels {
    pub(super) fn int4_matmul(
        &self,
        x: &[f32],
        w: &Quantized,
        extents @ [m, _, k]: [usize; 3],
    ) -> Vec<f32> {
        let x: Vec<Prepared> =
            x.chunks(k).map(|row| Prepared::new(row, w.grid.block_columns)).collect();
        let (codes, offset) = (w.bytes("codes"), w.format.codes.offset as f32);
        self.by_bands(extents, |rows, sums| {
            let mut shifts = vec![0.0; w.grid.across];
            w.each_rows_blocks(self, rows.clone(), |row, scales, zeros| {
                let (bytes, sums) =
                    (&codes[row * k / 2..][..k / 2], &mut sums[(row - rows.start) * m..][..m]);
                vectorized!(self, |simd| {
                    for ((shift, scale), zero) in shifts.iter_mut().zip(scales).zip(zeros) {
                        *shift = (zero + offset) * scale;
                    }
                    for (x, sum) in x.iter().zip(sums.iter_mut()) {
                        *sum = dot(simd, x, bytes, scales) - super::dot(simd, &x.sums, &shifts);
                    }
                });
            });
        })
    }
}
