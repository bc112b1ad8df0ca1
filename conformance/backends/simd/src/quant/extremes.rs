//! The least and the greatest value of each block in a row of blocks.
//!
//! They are kept as integer keys, whose maxima never drop a NaN.

use std::mem::replace;

use bytemuck::{bytes_of, pod_read_unaligned};
use fearless_simd::{i16x16, i32x8, prelude::*};

use super::floats::{Float, for_type};
use super::groups::{Groups, RUN};
use crate::Kernels;
use crate::isa::Isa;
use crate::kernels::vectorized;
use crate::lanes::{BLOCK, magnitude};

/// Below the key of any value that is seen.
const NOTHING: i32 = i32::MIN;

/// Eight lanes of maxima for each block, or one for each column if blocks are short or scattered.
type Maxima = Vec<[i32; 8]>;

/// Takes in rows of values.
#[derive(Clone)]
pub(super) struct Extremes {
    /// Of the values, or of their magnitudes if `low` is empty.
    high: Maxima,
    /// Of the negated values.
    low: Maxima,
}

/// An integer that orders as the float does. The function is its own inverse, and negating the
/// float flips every bit of the result.
#[inline(always)]
fn ordered<S: Simd>(bits: i32x8<S>) -> i32x8<S> {
    bits ^ ((bits >> 31) & i32::MAX)
}

#[inline(always)]
fn raise<S: Simd>(maxima: &mut [i32; 8], keys: i32x8<S>) {
    *maxima = *keys.max(i32x8::load_array_ref(keys.simd, maxima));
}

/// A whole run, made of a shorter one and copies of its first value.
#[cold]
fn completed(part: &[u8], float: Float) -> [u8; 4 * RUN] {
    std::array::from_fn(|at| part[if at < part.len() { at } else { at % float.bytes() }])
}

/// Calls `take` with runs that cover a block. The last one may overlap the one before.
#[inline(always)]
fn each_run<S: Isa>(simd: S, float: Float, block: &[u8], mut take: impl FnMut(&[u8])) {
    let size = RUN * float.bytes();
    let Some(last) = block.len().checked_sub(size) else {
        return take(&completed(block, float));
    };
    for run in block[..block.len() - 1].chunks_exact(size) {
        simd.read_ahead(&run[..1]);
        take(run);
    }
    simd.read_ahead(&block[last..][..1]);
    take(&block[last..]);
}

/// The largest [`magnitude`] of a block, in one of the lanes.
#[inline(always)]
fn largest_magnitudes<S: Isa>(simd: S, float: Float, block: &[u8]) -> i32x8<S> {
    let mut wide = i32x8::splat(simd, 0);
    // 16-bit magnitudes order as their bits do too, so only the winners are widened.
    let mut narrow = i16x16::splat(simd, 0);
    each_run(
        simd,
        float,
        block,
        #[inline(always)]
        |run| match float {
            Float::F32 => {
                let [a, b] = float.load_run(simd, run);
                wide = wide.max(magnitude(a).max(magnitude(b)));
            }
            _ => {
                let bits = i16x16::load_array(simd, pod_read_unaligned(&run[..2 * RUN]));
                narrow = narrow.max(bits & i16::MAX);
            }
        },
    );
    if float == Float::F32 {
        return wide;
    }
    let [a, b] = float.load_run(simd, bytes_of(&*narrow));
    a.bitcast::<i32x8<S>>().max(b.bitcast::<i32x8<S>>())
}

impl Extremes {
    /// Without `signed`, only the largest magnitude is found.
    pub(super) fn new(groups: &Groups, signed: bool) -> Self {
        let len = match groups.has_long_blocks() {
            true => groups.blocks.len().next_multiple_of(8),
            false => groups.columns.len().next_multiple_of(BLOCK) / 8,
        };
        let high = vec![[NOTHING; 8]; len];
        Self { low: if signed { high.clone() } else { Vec::new() }, high }
    }

    /// The row must start at the start of a block.
    pub(super) fn take(&mut self, kernels: &Kernels, groups: &Groups, float: Float, row: &[u8]) {
        let block = groups.block_columns;
        vectorized!(kernels, |simd| match (groups.has_long_blocks(), self.low.is_empty()) {
            (true, true) => {
                for_type!(float, |float| self.take_blocks::<_, false>(simd, float, row, block));
            }
            (true, false) => {
                for_type!(float, |float| self.take_blocks::<_, true>(simd, float, row, block));
            }
            (false, _) => self.take_columns(simd, float, row),
        });
    }

    #[inline(always)]
    fn take_blocks<S: Isa, const SIGNED: bool>(
        &mut self,
        simd: S,
        float: Float,
        row: &[u8],
        block_columns: usize,
    ) {
        let (highs, lows) = (&mut self.high[..], &mut self.low[..]);
        for (index, block) in row.chunks(block_columns * float.bytes()).enumerate() {
            if !SIGNED {
                raise(&mut highs[index], largest_magnitudes(simd, float, block));
                continue;
            }
            let mut high = i32x8::splat(simd, NOTHING);
            let mut low = !high;
            each_run(
                simd,
                float,
                block,
                #[inline(always)]
                |run| {
                    let [a, b] = float.load_run(simd, run);
                    let (a, b) = (ordered(a.bitcast()), ordered(b.bitcast()));
                    high = high.max(a.max(b));
                    low = low.min(a.min(b));
                },
            );
            raise(&mut highs[index], high);
            raise(&mut lows[index], !low);
        }
    }

    #[inline(always)]
    fn take_columns<S: Isa>(&mut self, simd: S, float: Float, row: &[u8]) {
        for index in 0..row.len().div_ceil(BLOCK * float.bytes()) {
            for (at, x) in (4 * index..).zip(float.load(simd, row, index)) {
                match self.low.get_mut(at) {
                    Some(low) => {
                        raise(&mut self.high[at], ordered::<S>(x.bitcast()));
                        raise(low, !ordered::<S>(x.bitcast()));
                    }
                    None => raise(&mut self.high[at], magnitude(x)),
                }
            }
        }
    }

    /// Adds what another thread saw of the same blocks.
    pub(super) fn merge(&mut self, other: &Self) {
        for (ours, theirs) in [(&mut self.low, &other.low), (&mut self.high, &other.high)] {
            let pairs = ours.as_flattened_mut().iter_mut().zip(theirs.as_flattened());
            pairs.for_each(|(ours, theirs)| *ours = (*ours).max(*theirs));
        }
    }

    /// Writes each block's extremes, which are 0 if it is empty, and forgets them.
    pub(super) fn drain(
        &mut self,
        kernels: &Kernels,
        groups: &Groups,
        low: &mut [f32],
        high: &mut [f32],
    ) {
        for (maxima, values, sign) in [(&mut self.high, high, 0), (&mut self.low, low, i32::MIN)] {
            if !maxima.is_empty() {
                let keys = bytemuck::cast_slice_mut(values);
                vectorized!(kernels, |simd| drain(simd, maxima, groups, sign, keys));
            }
        }
    }
}

/// Leaves the bits of each block's maximum in `keys`, with `sign` flipped.
#[inline(always)]
fn drain<S: Isa>(simd: S, maxima: &mut [[i32; 8]], groups: &Groups, sign: i32, keys: &mut [i32]) {
    if groups.has_long_blocks() {
        for (place, eight) in keys.as_chunks_mut().0.iter_mut().zip(maxima.as_chunks_mut().0) {
            *place = *simd.max_of_each(eight);
            *eight = [[NOTHING; 8]; 8];
        }
    } else if !groups.has_g_idx {
        let columns = &mut maxima.as_flattened_mut()[..groups.columns.len()];
        for (key, block) in keys.iter_mut().zip(columns.chunks(groups.block_columns)) {
            *key = block.iter().fold(NOTHING, |greatest, &key| greatest.max(key));
        }
        columns.fill(NOTHING);
    } else {
        keys.fill(NOTHING);
        for (&owner, column) in groups.owners.iter().zip(maxima.as_flattened_mut()) {
            let key = &mut keys[owner as usize];
            *key = replace(column, NOTHING).max(*key);
        }
    }
    for place in keys.as_chunks_mut().0 {
        let keys = i32x8::load_array_ref(simd, place);
        *place = *keys.simd_eq(NOTHING).select(i32x8::splat(simd, 0), ordered(keys) ^ sign);
    }
}
