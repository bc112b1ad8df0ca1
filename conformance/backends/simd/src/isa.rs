//! The few operations that `fearless_simd` lacks: a portable form of each, and the processor's own.

#![allow(unsafe_code)]

use bytemuck::Pod;
use fearless_simd::{f32x8, i8x32, i32x8, prelude::*, u8x32};

use crate::lanes::{BLOCK, INFINITY, magnitude};

/// The difference between the exponent biases of f32 and f16, in an f32's exponent field.
const F16_REBIAS: i32 = (127 - 15) << 23;
/// The smallest normal f16, as an f32's bits.
const F16_MIN_NORMAL: i32 = (127 - 14) << 23;
/// The last bit of this f32 is worth 2^-24, the spacing of f16 subnormals.
const F16_SUBNORMAL_ANCHOR: f32 = 0.5;

const CACHE_LINE: usize = 64;
/// The bytes that a loop reads in about the time of one access to main memory.
const READ_AHEAD: usize = 2048;

/// An instruction set that the kernels run on.
pub(crate) trait Isa: Simd {
    /// Whether specialised loops are compiled for it, beside the general ones.
    const IS_TUNED: bool = true;

    /// Rounds to the nearest f16. A NaN is quieted and keeps the top of its payload.
    #[inline(always)]
    fn narrow_f16(self, x: f32x8<Self>) -> [u16; 8] {
        let bits = magnitude(x);
        let rounded = (bits - F16_REBIAS + 0xFFF + ((bits >> 13) & 1)) >> 13;
        let anchored: i32x8<Self> = (x.abs() + F16_SUBNORMAL_ANCHOR).bitcast();
        let subnormal = anchored - F16_SUBNORMAL_ANCHOR.to_bits().cast_signed();
        let number = bits.simd_lt(F16_MIN_NORMAL).select(subnormal, rounded.min(0x7C00));
        let unsigned = bits.simd_gt(INFINITY).select((bits >> 13) & 0x3FF | 0x7E00, number);
        let (low, high) = (unsigned | (x.bitcast::<i32x8<Self>>() >> 16) & -0x8000).split();
        low.narrow(high).cast_unsigned().to_array()
    }

    /// Widens f16 bits exactly. A NaN is quieted and keeps its payload.
    #[inline(always)]
    fn widen_f16(self, x: &[u16; 8]) -> f32x8<Self> {
        let (low, high) = fearless_simd::u16x8::load_array_ref(self, x).widen();
        let half = low.combine(high).cast_signed();
        let bits = half & 0x7FFF;
        let subnormal: i32x8<Self> = (bits.to_float::<f32x8<Self>>() * 2f32.powi(-24)).bitcast();
        let number = bits.simd_lt(0x400).select(subnormal, (bits << 13) + F16_REBIAS);
        let special = bits.simd_gt(0x7BFF).to_vector() & INFINITY;
        let quiet = bits.simd_gt(0x7C00).to_vector() & (1 << 22);
        (number | special | quiet | (half & 0x8000) << 16).bitcast()
    }

    /// Rounds half to even, for |x| below 2^22.
    #[inline(always)]
    fn round_even(self, x: f32x8<Self>) -> i32x8<Self> {
        // The last bit of this float is worth 1, so adding it does the rounding.
        const ANCHOR: f32 = 12_582_912.0;
        (x + ANCHOR).bitcast::<i32x8<Self>>() - ANCHOR.to_bits().cast_signed()
    }

    /// Rounds half away from zero, for |x| below 2^22.
    #[inline(always)]
    fn round_away(self, x: f32x8<Self>) -> i32x8<Self> {
        // The last bit of a tie is 0. Setting it moves a tie outwards, and nothing else onto one.
        self.round_even((x.bitcast::<i32x8<Self>>() | 1).bitcast())
    }

    /// Sign-extends eight bytes.
    #[inline(always)]
    fn widen_i8(self, x: &[i8; 8]) -> i32x8<Self> {
        i32x8::from_fn(self, |lane| x[lane].into())
    }

    /// The entries of a table at the low four bits of each index.
    #[inline(always)]
    fn look_up(self, table: &[f32; 16], indices: i32x8<Self>) -> f32x8<Self> {
        f32x8::from_fn(self, |lane| table[indices[lane] as usize % 16])
    }

    /// Exchanges the rows and columns of a tile.
    #[inline(always)]
    fn transpose(self, tile: [[u32; 8]; 8]) -> [[u32; 8]; 8] {
        std::array::from_fn(|r| std::array::from_fn(|c| tile[c][r]))
    }

    /// The maximum of each of eight runs.
    #[inline(always)]
    fn max_of_each(self, runs: &[[i32; 8]; 8]) -> i32x8<Self> {
        i32x8::from_fn(self, |lane| i32x8::load_array_ref(self, &runs[lane]).reduce_max())
    }

    /// Narrows a block of integers, saturating.
    #[inline(always)]
    fn narrow_i8(self, [a, b, c, d]: [i32x8<Self>; 4]) -> i8x32<Self> {
        a.saturating_narrow(b).saturating_narrow(c.saturating_narrow(d))
    }

    /// Narrows a block of integers from 0 to 255.
    #[inline(always)]
    fn narrow_u8(self, [a, b, c, d]: [i32x8<Self>; 4]) -> [u8; BLOCK] {
        *a.saturating_narrow(b).narrow(c.saturating_narrow(d)).cast_unsigned()
    }

    /// The products of 16 bytes and 16 shorts, added in neighbouring pairs.
    #[inline(always)]
    fn dot_i8(self, w: &[i8; 16], x: &[i16; 16]) -> i32x8<Self> {
        let product = |at: usize| i32::from(w[at]) * i32::from(x[at]);
        i32x8::from_fn(self, |lane| product(2 * lane) + product(2 * lane + 1))
    }

    /// The products of nibbles and bytes, added in neighbouring fours and multiplied by `factor`.
    #[inline(always)]
    fn dot_u4(self, w: u8x32<Self>, x: &[i8; BLOCK], factor: i16) -> i32x8<Self> {
        let product = |at: usize| i32::from(w[at]) * i32::from(x[at]);
        i32x8::from_fn(self, |lane| {
            (4 * lane..4 * lane + 4).map(product).sum::<i32>() * i32::from(factor)
        })
    }

    /// Asks for the cache line at an address, which need not be valid.
    #[inline(always)]
    fn prefetch<T>(self, _address: *const T) {}

    /// Asks for what a loop that is at `block` will read a little later. The processor does so by
    /// itself, but stops at the end of each page.
    #[inline(always)]
    fn read_ahead<T>(self, block: &[T]) {
        self.read_ahead_by(READ_AHEAD, block);
    }

    /// Asks for what lies this many bytes after `block`.
    #[inline(always)]
    fn read_ahead_by<T>(self, bytes: usize, block: &[T]) {
        for offset in (0..size_of_val(block)).step_by(CACHE_LINE) {
            self.prefetch(block.as_ptr().wrapping_byte_add(bytes + offset));
        }
    }

    /// Stores a block without reading its cache lines first, where the processor can.
    ///
    /// # Safety
    /// [`Isa::finish_streaming`] must run on this thread before anything else touches `place`.
    #[inline(always)]
    unsafe fn stream<T: Pod>(self, block: T, place: &mut T) {
        *place = block;
    }

    /// Orders streamed stores before whatever follows.
    #[inline(always)]
    fn finish_streaming(self) {}
}

impl Isa for crate::kernels::Baseline {
    const IS_TUNED: bool = false;
}

#[cfg(target_arch = "aarch64")]
mod neon {
    use std::arch::aarch64::*;

    use bytemuck::cast;
    use fearless_simd::{Neon, f32x4, f32x8, prelude::*};

    impl super::Isa for Neon {
        #[inline(always)]
        fn narrow_f16(self, x: f32x8<Self>) -> [u16; 8] {
            let (low, high) = x.split();
            // SAFETY: the token proves that the processor has NEON, which includes these casts.
            cast(unsafe {
                vreinterpretq_u16_f16(vcvt_high_f16_f32(vcvt_f16_f32(low.into()), high.into()))
            })
        }

        #[inline(always)]
        fn widen_f16(self, x: &[u16; 8]) -> f32x8<Self> {
            let widen = |half: [u16; 4]| -> f32x4<Self> {
                // SAFETY: the token proves that the processor has NEON, which includes this cast.
                unsafe { vcvt_f32_f16(vreinterpret_f16_u16(cast(half))) }.simd_into(self)
            };
            let [low, high] = cast(*x);
            widen(low).combine(widen(high))
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::*;

    use bytemuck::{Pod, cast};
    use fearless_simd::{Avx2, f32x8, i8x32, i32x8, prelude::*, u8x32};

    /// Packing works within each half of a vector. One shuffle puts right two rounds of it.
    #[inline(always)]
    fn in_order(_: Avx2, packed: __m256i) -> __m256i {
        // SAFETY: the token proves that the processor has AVX2.
        unsafe { _mm256_permutevar8x32_epi32(packed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)) }
    }

    impl super::Isa for Avx2 {
        #[inline(always)]
        fn narrow_f16(self, x: f32x8<Self>) -> [u16; 8] {
            // SAFETY: the token proves that the processor has F16C.
            cast(unsafe { _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(x.into()) })
        }

        #[inline(always)]
        fn widen_f16(self, x: &[u16; 8]) -> f32x8<Self> {
            // SAFETY: the token proves that the processor has F16C.
            unsafe { _mm256_cvtph_ps(cast(*x)) }.simd_into(self)
        }

        #[inline(always)]
        fn round_even(self, x: f32x8<Self>) -> i32x8<Self> {
            // SAFETY: the token proves that the processor has AVX.
            unsafe { _mm256_cvtps_epi32(x.into()) }.simd_into(self)
        }

        #[inline(always)]
        fn widen_i8(self, x: &[i8; 8]) -> i32x8<Self> {
            // SAFETY: the token proves that the processor has AVX2.
            unsafe { _mm256_cvtepi8_epi32(_mm_cvtsi64_si128(cast(*x))) }.simd_into(self)
        }

        #[inline(always)]
        fn look_up(self, table: &[f32; 16], indices: i32x8<Self>) -> f32x8<Self> {
            let [low, high] = cast(*table);
            // SAFETY: the token proves that the processor has AVX2.
            unsafe {
                _mm256_blendv_ps(
                    _mm256_permutevar8x32_ps(low, indices.into()),
                    _mm256_permutevar8x32_ps(high, indices.into()),
                    _mm256_castsi256_ps((indices << 28).into()),
                )
            }
            .simd_into(self)
        }

        #[inline(always)]
        fn transpose(self, tile: [[u32; 8]; 8]) -> [[u32; 8]; 8] {
            macro_rules! round {
                ($rows:expr, $low:expr, $high:expr, $(($a:literal, $b:literal)),*) => {{
                    let rows: [__m256i; 8] = $rows;
                    [$($low(rows[$a], rows[$b]), $high(rows[$a], rows[$b])),*]
                }};
            }
            // SAFETY: the token proves that the processor has AVX2.
            let [a, e, b, f, c, g, d, h] = unsafe {
                let twos = round!(
                    cast(tile),
                    _mm256_unpacklo_epi32,
                    _mm256_unpackhi_epi32,
                    (0, 1),
                    (2, 3),
                    (4, 5),
                    (6, 7)
                );
                let fours = round!(
                    twos,
                    _mm256_unpacklo_epi64,
                    _mm256_unpackhi_epi64,
                    (0, 2),
                    (1, 3),
                    (4, 6),
                    (5, 7)
                );
                round!(
                    fours,
                    _mm256_permute2x128_si256::<0x20>,
                    _mm256_permute2x128_si256::<0x31>,
                    (0, 4),
                    (1, 5),
                    (2, 6),
                    (3, 7)
                )
            };
            cast([a, b, c, d, e, f, g, h])
        }

        #[inline(always)]
        fn max_of_each(self, runs: &[[i32; 8]; 8]) -> i32x8<Self> {
            // Each round interleaves two vectors in two ways, and keeps the greater.
            macro_rules! fold {
                ($a:expr, $b:expr, $one:expr, $other:expr) => {{
                    let (a, b) = ($a, $b);
                    _mm256_max_epi32($one(a, b), $other(a, b))
                }};
            }
            let [a, b, c, d, e, f, g, h]: [__m256i; 8] = cast(*runs);
            // SAFETY: the token proves that the processor has AVX2.
            unsafe {
                let ab = fold!(a, b, _mm256_unpacklo_epi32, _mm256_unpackhi_epi32);
                let cd = fold!(c, d, _mm256_unpacklo_epi32, _mm256_unpackhi_epi32);
                let ef = fold!(e, f, _mm256_unpacklo_epi32, _mm256_unpackhi_epi32);
                let gh = fold!(g, h, _mm256_unpacklo_epi32, _mm256_unpackhi_epi32);
                fold!(
                    fold!(ab, cd, _mm256_unpacklo_epi64, _mm256_unpackhi_epi64),
                    fold!(ef, gh, _mm256_unpacklo_epi64, _mm256_unpackhi_epi64),
                    _mm256_permute2x128_si256::<0x20>,
                    _mm256_permute2x128_si256::<0x31>
                )
            }
            .simd_into(self)
        }

        #[inline(always)]
        fn narrow_i8(self, [a, b, c, d]: [i32x8<Self>; 4]) -> i8x32<Self> {
            // SAFETY: the token proves that the processor has AVX2.
            let packed = unsafe {
                _mm256_packs_epi16(
                    _mm256_packs_epi32(a.into(), b.into()),
                    _mm256_packs_epi32(c.into(), d.into()),
                )
            };
            in_order(self, packed).simd_into(self)
        }

        #[inline(always)]
        fn narrow_u8(self, [a, b, c, d]: [i32x8<Self>; 4]) -> [u8; 32] {
            // SAFETY: the token proves that the processor has AVX2.
            let packed = unsafe {
                _mm256_packus_epi16(
                    _mm256_packs_epi32(a.into(), b.into()),
                    _mm256_packs_epi32(c.into(), d.into()),
                )
            };
            cast(in_order(self, packed))
        }

        #[inline(always)]
        fn dot_i8(self, w: &[i8; 16], x: &[i16; 16]) -> i32x8<Self> {
            // SAFETY: the token proves that the processor has AVX2.
            unsafe { _mm256_madd_epi16(_mm256_cvtepi8_epi16(cast(*w)), cast(*x)) }.simd_into(self)
        }

        #[inline(always)]
        fn dot_u4(self, w: u8x32<Self>, x: &[i8; 32], factor: i16) -> i32x8<Self> {
            // SAFETY: the token proves that the processor has AVX2. Nibbles cannot saturate a pair.
            unsafe {
                _mm256_madd_epi16(
                    _mm256_maddubs_epi16(w.into(), cast(*x)),
                    _mm256_set1_epi16(factor),
                )
            }
            .simd_into(self)
        }

        #[inline(always)]
        fn prefetch<T>(self, address: *const T) {
            // SAFETY: every x86-64 processor has SSE, and a prefetch never faults.
            unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
        }

        #[inline(always)]
        unsafe fn stream<T: Pod>(self, block: T, place: &mut T) {
            // Allocators give 16-byte alignment, and stores of that width already outrun memory.
            let Ok(parts) = bytemuck::try_cast_slice_mut::<T, __m128i>(std::slice::from_mut(place))
            else {
                return *place = block;
            };
            for (part, bytes) in
                parts.iter_mut().zip(bytemuck::bytes_of(&block).as_chunks::<16>().0)
            {
                // SAFETY: `part` is aligned and ours to write, and the caller fences.
                unsafe { _mm_stream_si128(part, cast(*bytes)) }
            }
        }

        #[inline(always)]
        fn finish_streaming(self) {
            // SAFETY: every x86-64 processor has SSE.
            unsafe { _mm_sfence() }
        }
    }
}
