//! Little-endian streams of slots, to and from one slot a byte.

use bytemuck::{bytes_of, cast, pod_read_unaligned};
use fearless_simd::{prelude::*, u8x32, u16x16};

use crate::Kernels;
use crate::isa::Isa;
use crate::kernels::vectorized;
use crate::lanes::{BLOCK, block_at, padded, store_part};

/// The slots that [`spread`] and [`squeeze`] take at a time.
pub(super) const STEP: usize = 64;

/// A mask of the low `bits` bits, up to 32.
#[inline(always)]
pub(super) fn mask(bits: u32) -> u32 {
    ((1u64 << bits) - 1) as u32
}

/// The slot of up to 32 bits that starts at bit `at`. Byte `i` of the stream is `byte(i)`.
#[inline(always)]
pub(super) fn get(at: usize, bits: u32, byte: impl Fn(usize) -> u8) -> u32 {
    let bytes = at / 8..(at + bits as usize).div_ceil(8);
    let joined = bytes.rev().fold(0, |joined, index| joined << 8 | u64::from(byte(index)));
    (joined >> (at % 8)) as u32 & mask(bits)
}

/// Sets the bits of a slot that were clear.
#[inline(always)]
pub(super) fn set(stream: &mut [u8], at: usize, bits: u32, slot: u32) {
    let shifted = (u64::from(slot) << (at % 8)).to_le_bytes();
    let bytes = &mut stream[at / 8..(at + bits as usize).div_ceil(8)];
    bytes.iter_mut().zip(shifted).for_each(|(byte, part)| *byte |= part);
}

/// For slots that are `bits` wide: the masks of the low half of each group of 2, 4 and 8.
#[inline(always)]
fn halves(bits: u32) -> [u64; 3] {
    let low = |count| u64::from(mask(bits * count));
    [low(1) * 0x0001_0001_0001_0001, low(2) * 0x0000_0001_0000_0001, low(4)]
}

/// Fills `slots`, a multiple of [`STEP`] long, from a stream of slots of fewer than 8 bits.
/// `swapped` takes the high half of each byte first.
#[inline(always)]
pub(super) fn spread<S: Isa>(simd: S, stream: &[u8], bits: u32, swapped: bool, slots: &mut [u8]) {
    if bits == 4 {
        for (index, slots) in slots.as_chunks_mut::<STEP>().0.iter_mut().enumerate() {
            simd.read_ahead(&stream[index * BLOCK..][..1]);
            let bytes = u8x32::load_array(simd, block_at(stream, index));
            let (low, high) = (bytes & 0xF, bytes >> 4);
            let (first, second) = if swapped { high.interleave(low) } else { low.interleave(high) };
            *slots = cast([*first, *second]);
        }
        return;
    }
    // Eight slots fill `bits` bytes. Three times, the upper half of each group moves up.
    let [ones, twos, fours] = halves(bits);
    for (index, slots) in slots.as_chunks_mut::<8>().0.iter_mut().enumerate() {
        let rest = stream.get(index * bits as usize..).unwrap_or_default();
        let x = u64::from_le_bytes(rest.first_chunk().copied().unwrap_or_else(|| padded(rest)));
        let x = x & fours | (x >> (4 * bits) & fours) << 32;
        let x = x & twos | (x >> (2 * bits) & twos) << 16;
        *slots = (x & ones | (x >> bits & ones) << 8).to_le_bytes();
    }
}

/// The inverse of [`spread`]. It writes all of `stream`, with zeros after the last slot.
#[inline(always)]
pub(super) fn squeeze<S: Isa>(simd: S, slots: &[u8], bits: u32, swapped: bool, stream: &mut [u8]) {
    if bits == 4 {
        for (index, place) in stream.chunks_mut(STEP / 2).enumerate() {
            let [a, b]: [[u16; 16]; 2] = cast(block_at::<u8, STEP>(slots, index));
            let (a, b) = (u16x16::load_array(simd, a), u16x16::load_array(simd, b));
            let bytes = match swapped {
                true => (a << 4 | a >> 8).narrow(b << 4 | b >> 8),
                false => (a | a >> 4).narrow(b | b >> 4),
            };
            store_part(*bytes, place);
        }
        return;
    }
    let [ones, twos, fours] = halves(bits);
    for (index, start) in (0..stream.len()).step_by(bits as usize).enumerate() {
        let x = u64::from_le_bytes(block_at(slots, index));
        let x = x & ones | (x >> 8 & ones) << bits;
        let x = x & twos | (x >> 16 & twos) << (2 * bits);
        let x = x & fours | (x >> 32) << (4 * bits);
        // The spare bytes are zeros, which the next round overwrites.
        store_part(x.to_le_bytes(), &mut stream[start..]);
    }
}

/// Writes `out[r][c] = source[c][first + r]`, where a row of `source` has `stride` words.
pub(super) fn transpose(
    kernels: &Kernels,
    word: usize,
    source: &[u8],
    stride: usize,
    first: usize,
    out: &mut [u8],
) {
    vectorized!(kernels, |simd| match word {
        1 => transpose_words::<_, 1>(simd, source, stride, first, out),
        2 => transpose_words::<_, 2>(simd, source, stride, first, out),
        _ => transpose_words::<_, 4>(simd, source, stride, first, out),
    });
}

#[inline(always)]
fn transpose_words<S: Isa, const N: usize>(
    simd: S,
    source: &[u8],
    stride: usize,
    first: usize,
    out: &mut [u8],
) {
    // Strides are often powers of two, so more rows than this would evict each other.
    const TOGETHER: usize = 8;
    let source = source.as_chunks::<N>().0;
    let out = out.as_chunks_mut::<N>().0;
    let width = source.len() / stride;
    let height = out.len() / width;
    let whole = width - width % TOGETHER;
    let column = |c: usize| &source[c * stride + first..][..height];
    for c in (0..whole).step_by(TOGETHER) {
        let columns: [_; TOGETHER] = std::array::from_fn(|i| column(c + i));
        for column in columns {
            simd.read_ahead_by(TOGETHER * stride * N, column);
        }
        let mut done = 0;
        while N == 4 && done + 8 <= height {
            let mut tile = [[0; 8]; 8];
            for (run, column) in tile.iter_mut().zip(columns) {
                *run = pod_read_unaligned(column[done..done + 8].as_flattened());
            }
            for (r, run) in (done..).zip(simd.transpose(tile)) {
                out[r * width + c..][..8].as_flattened_mut().copy_from_slice(bytes_of(&run));
            }
            done += 8;
        }
        for r in done..height {
            for (place, column) in out[r * width + c..][..TOGETHER].iter_mut().zip(columns) {
                *place = column[r];
            }
        }
    }
    for c in whole..width {
        column(c).iter().enumerate().for_each(|(r, word)| out[r * width + c] = *word);
    }
}
