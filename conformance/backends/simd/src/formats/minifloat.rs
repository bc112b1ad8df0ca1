//! Floats of at most eight bits, one in each byte.

use bytemuck::cast;
use fearless_simd::{f32x8, i8x32, i16x16, i32x8, prelude::*};

use crate::isa::Isa;
use crate::lanes::{BLOCK, Floats, INFINITY, each, quarters};

const NAN: i32 = 0x7FC0_0000;

/// Which codes are not numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Specials {
    /// The code after the largest is infinity, and the rest are NaN.
    Ieee,
    /// Any code after the largest is NaN.
    NoInfinity,
    /// The code of −0 is the only NaN.
    NoNegativeZero,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Minifloat {
    pub(crate) sign_bit: u32,
    pub(crate) mantissa_bits: u32,
    pub(crate) bias: i32,
    pub(crate) largest_code: i32,
    pub(crate) specials: Specials,
}

impl Minifloat {
    pub(crate) const E2M1: Self =
        Self { sign_bit: 3, ..Self::byte(1, 1, 0x07, Specials::NoInfinity) };
    pub(crate) const E4M3FN: Self = Self::byte(3, 7, 0x7E, Specials::NoInfinity);
    pub(crate) const E5M2: Self = Self::byte(2, 15, 0x7B, Specials::Ieee);
    pub(crate) const E4M3FNUZ: Self = Self::byte(3, 8, 0x7F, Specials::NoNegativeZero);
    pub(crate) const E5M2FNUZ: Self = Self::byte(2, 16, 0x7F, Specials::NoNegativeZero);

    const fn byte(mantissa_bits: u32, bias: i32, largest_code: i32, specials: Specials) -> Self {
        Self { sign_bit: 7, mantissa_bits, bias, largest_code, specials }
    }

    /// The mantissa bits that an f32 has beyond this format's.
    #[inline(always)]
    fn dropped_bits(self) -> u32 {
        23 - self.mantissa_bits
    }

    /// The f32 bits of a normal code, as if none were special.
    #[inline(always)]
    pub(crate) fn bits_of(self, code: i32) -> i32 {
        (code << self.dropped_bits()) + ((127 - self.bias) << 23)
    }

    /// The unsigned code nearest to the f32 with the bits `magnitude`, ties to even. The caller
    /// first caps it at a value that has a code.
    #[inline(always)]
    pub(crate) fn round<S: Isa>(self, magnitude: i32x8<S>) -> i32x8<S> {
        let least_normal = self.bits_of(1 << self.mantissa_bits);
        let binade = (magnitude & INFINITY).max(least_normal);
        // The last bit of the anchor is worth one step of this binade, so adding it rounds.
        let anchor = binade + (self.dropped_bits() << 23).cast_signed();
        let sum = magnitude.bitcast::<f32x8<S>>() + anchor.bitcast::<f32x8<S>>();
        (sum.bitcast::<i32x8<S>>() - anchor) + ((binade - least_normal) >> self.dropped_bits())
    }

    /// The sign of `x`, in this format's sign bit.
    #[inline(always)]
    pub(crate) fn sign<S: Isa>(self, x: f32x8<S>) -> i32x8<S> {
        (x.bitcast::<i32x8<S>>() >> 31) & (1 << self.sign_bit)
    }

    /// Whether moving a code's fields to those of an f16 keeps numbers finite, and has few NaNs to fix.
    #[inline(always)]
    pub(crate) fn fits_in_f16(self) -> bool {
        let exponent_bits = self.sign_bit - self.mantissa_bits;
        self.specials == Specials::Ieee
            || self.specials == Specials::NoInfinity && exponent_bits < 5
    }

    /// The exact values of a block of codes, if they fit in f16.
    #[inline(always)]
    pub(crate) fn through_f16<S: Isa>(self, simd: S, block: &[u8; BLOCK]) -> Floats<S> {
        let (low, high) = i8x32::load_array(simd, cast(*block)).widen();
        let halves: [u16; BLOCK] = cast([*self.as_f16(low), *self.as_f16(high)]);
        let rebias = f32::from_bits(((127 + 15 - self.bias) << 23).cast_unsigned());
        each!(quarters(&halves), |run| simd.widen_f16(run) * rebias)
    }

    #[inline(always)]
    fn as_f16<S: Isa>(self, codes: i16x16<S>) -> i16x16<S> {
        let unsigned = codes & ((1 << self.sign_bit) - 1);
        let last = self.largest_code + i32::from(self.specials == Specials::Ieee);
        let nan = unsigned.simd_gt(last as i16).to_vector() & 0x7E00;
        // A multiply is quicker than a shift whose count is in a register.
        let sign = (codes * (1 << (15 - self.sign_bit))) & i16::MIN;
        (unsigned * (1 << (10 - self.mantissa_bits))) | sign | nan
    }

    /// The exact values of eight codes.
    #[inline(always)]
    pub(crate) fn decode<S: Isa>(self, simd: S, codes: &[u8; 8]) -> f32x8<S> {
        let codes = simd.widen_i8(bytemuck::cast_ref(codes));
        let unsigned = codes & ((1 << self.sign_bit) - 1);
        let least = f32::from_bits(((128 - self.bias) as u32 - self.mantissa_bits) << 23);
        let subnormal: i32x8<S> = (unsigned.to_float::<f32x8<S>>() * least).bitcast();
        let normal = (unsigned << self.dropped_bits()) + self.bits_of(0);
        let number = unsigned.simd_lt(1 << self.mantissa_bits).select(subnormal, normal);
        let (infinity, nan) = (i32x8::splat(simd, INFINITY), i32x8::splat(simd, NAN));
        let beyond = unsigned.simd_gt(self.largest_code);
        let magnitude = match self.specials {
            Specials::Ieee => {
                beyond.select(unsigned.simd_eq(self.largest_code + 1).select(infinity, nan), number)
            }
            Specials::NoInfinity => beyond.select(nan, number),
            Specials::NoNegativeZero => codes.simd_eq(-0x80).select(nan, number),
        };
        (magnitude | ((codes << (31 - self.sign_bit)) & i32::MIN)).bitcast()
    }
}
