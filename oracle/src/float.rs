//! Narrow float formats as descriptions, and the one routine that rounds to all of them.

/// Which codes of a format are not numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Specials {
    /// The top exponent holds infinity and the NaNs.
    Ieee,
    /// No infinity. The code with every exponent and fraction bit set is NaN.
    NanAtTop,
    /// No infinity and no negative zero, whose code is the only NaN.
    NanAtNegativeZero,
    /// Every code is a finite number.
    None,
}

/// Where a value goes when it is exactly halfway between two neighbours.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ties {
    /// To the one whose last bit is zero.
    Even,
    /// To the one of larger magnitude.
    Away,
    /// To the one of smaller magnitude.
    TowardZero,
}

/// What happens to infinity, and to a value that rounds beyond the largest finite one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Overflow {
    /// It becomes infinity, or NaN in a format that has none. A format with neither saturates.
    NonFinite,
    /// It becomes the largest finite value of its sign.
    Saturate,
}

/// A binary float format no wider than f32 in either field. A code is sign, exponent, fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Format {
    exponent_bits: u32,
    fraction_bits: u32,
    bias: i32,
    specials: Specials,
}

impl Format {
    /// IEEE binary16.
    pub const F16: Self = Self::new(5, 10, 15, Specials::Ieee);
    /// bfloat16.
    pub const BF16: Self = Self::new(8, 7, 127, Specials::Ieee);
    /// OCP FP8 E5M2.
    pub const E5M2: Self = Self::new(5, 2, 15, Specials::Ieee);
    /// OCP FP8 E4M3.
    pub const E4M3FN: Self = Self::new(4, 3, 7, Specials::NanAtTop);
    /// FP8 E5M2 with one zero and one NaN.
    pub const E5M2FNUZ: Self = Self::new(5, 2, 16, Specials::NanAtNegativeZero);
    /// FP8 E4M3 with one zero and one NaN.
    pub const E4M3FNUZ: Self = Self::new(4, 3, 8, Specials::NanAtNegativeZero);
    /// OCP FP4 E2M1.
    pub const E2M1: Self = Self::new(2, 1, 1, Specials::None);

    const fn new(exponent_bits: u32, fraction_bits: u32, bias: i32, specials: Specials) -> Self {
        Self { exponent_bits, fraction_bits, bias, specials }
    }

    /// A format whose codes are all finite, with the usual bias, such as OCP FP6.
    ///
    /// # Panics
    /// Unless the exponent has 1 to 7 bits and the fraction at most 22.
    pub const fn finite(exponent_bits: u32, fraction_bits: u32) -> Self {
        assert!(matches!(exponent_bits, 1..=7) && fraction_bits <= 22, "expected a narrow format");
        Self::new(exponent_bits, fraction_bits, (1 << (exponent_bits - 1)) - 1, Specials::None)
    }

    /// The exponent of the smallest normal value.
    pub const fn least_exponent(self) -> i32 {
        1 - self.bias
    }

    /// The width of the fraction field.
    pub const fn fraction_bits(self) -> u32 {
        self.fraction_bits
    }

    /// The sign's place in a code.
    pub const fn sign_bit(self) -> u32 {
        1 << (self.exponent_bits + self.fraction_bits)
    }

    /// The code of the largest finite value.
    ///
    /// ```
    /// # use bitexact_oracle::float::Format;
    /// assert_eq!(Format::E4M3FN.widen(Format::E4M3FN.largest()), 448.0);
    /// ```
    pub const fn largest(self) -> u32 {
        let all_ones = self.sign_bit() - 1;
        match self.specials {
            Specials::Ieee => all_ones - (1 << self.fraction_bits),
            Specials::NanAtTop => all_ones - 1,
            Specials::NanAtNegativeZero | Specials::None => all_ones,
        }
    }

    /// The code nearest to `value`, with ties to even and overflow to a non-finite code.
    ///
    /// ```
    /// # use bitexact_oracle::float::Format;
    /// assert_eq!(Format::F16.narrow(65519.0), 0x7BFF);
    /// assert_eq!(Format::F16.narrow(65520.0), 0x7C00);
    /// ```
    #[inline]
    pub fn narrow(self, value: f32) -> u32 {
        self.round(value, Ties::Even, Overflow::NonFinite)
    }

    /// The code nearest to `value`. A NaN gives a NaN, or zero in a format that has none.
    ///
    /// ```
    /// # use bitexact_oracle::float::{Format, Overflow, Ties};
    /// let code = Format::E2M1.round(2.5, Ties::Away, Overflow::Saturate);
    /// assert_eq!(Format::E2M1.widen(code), 3.0);
    /// ```
    #[inline]
    pub fn round(self, value: f32, ties: Ties, overflow: Overflow) -> u32 {
        let sign = if value.is_sign_negative() { self.sign_bit() } else { 0 };
        if value.is_nan() {
            return self.nan(sign, value.to_bits() & 0x7F_FFFF);
        }
        let magnitude = self.round_magnitude(value.abs(), ties);
        if magnitude > self.largest() {
            return match (overflow, self.specials) {
                (Overflow::Saturate, _) | (_, Specials::None) => sign + self.largest(),
                (_, Specials::Ieee) => sign + self.largest() + 1,
                _ => self.nan(sign, 0),
            };
        }
        let has_one_zero = self.specials == Specials::NanAtNegativeZero;
        if magnitude == 0 && has_one_zero { 0 } else { sign + magnitude }
    }

    /// Rounds as if the exponent field had no upper end.
    #[inline]
    fn round_magnitude(self, value: f32, ties: Ties) -> u32 {
        // value = significand × 2^(exponent − 23)
        let (field, fraction) = (value.to_bits() >> 23, value.to_bits() & 0x7F_FFFF);
        let significand = if field == 0 { fraction } else { fraction + (1 << 23) };
        let exponent = field.max(1) as i32 - 127;

        // Below the smallest normal exponent the spacing stops shrinking, so more bits are dropped.
        let binades_above_smallest = exponent - (1 - self.bias);
        let subnormal_shift = (-binades_above_smallest).max(0) as u32;
        let dropped_bits = (23 - self.fraction_bits + subnormal_shift).min(31);

        let kept = significand >> dropped_bits;
        let dropped = significand - (kept << dropped_bits);
        let half = 1 << (dropped_bits - 1);
        let tie_goes_up = match ties {
            Ties::Even => kept % 2 == 1,
            Ties::Away => true,
            Ties::TowardZero => false,
        };
        let rounds_up = dropped > half || (dropped == half && tie_goes_up);

        // The leading bit of `kept`, and any carry out of the fraction, add to the exponent field.
        ((binades_above_smallest.max(0) as u32) << self.fraction_bits) + kept + u32::from(rounds_up)
    }

    /// A NaN code. Where there are many, it is quiet and keeps the top of an f32 payload.
    fn nan(self, sign: u32, payload: u32) -> u32 {
        match self.specials {
            Specials::Ieee => {
                let quiet = payload | 0x40_0000;
                sign + self.largest() + 1 + (quiet >> (23 - self.fraction_bits))
            }
            Specials::NanAtTop => sign + self.largest() + 1,
            Specials::NanAtNegativeZero => self.sign_bit(),
            Specials::None => 0,
        }
    }

    /// The exact value of a code.
    ///
    /// ```
    /// # use bitexact_oracle::float::Format;
    /// assert_eq!(Format::F16.widen(0x0001).to_bits(), 0x3380_0000);
    /// ```
    #[inline]
    pub fn widen(self, code: u32) -> f32 {
        let magnitude = code % self.sign_bit();
        let field = magnitude >> self.fraction_bits;
        let fraction = magnitude - (field << self.fraction_bits);
        let absolute = if self.specials == Specials::NanAtNegativeZero && code == self.sign_bit() {
            f32::NAN
        } else if magnitude <= self.largest() {
            let significand =
                if field == 0 { fraction } else { fraction + (1 << self.fraction_bits) };
            let exponent = field.max(1) as i32 - self.bias - self.fraction_bits as i32;
            let power_of_two = f64::from_bits(((exponent + 1023) as u64) << 52);
            (f64::from(significand) * power_of_two) as f32
        } else if fraction == 0 {
            f32::INFINITY
        } else {
            f32::from_bits(0x7FC0_0000 | fraction << (23 - self.fraction_bits))
        };
        if code & self.sign_bit() == 0 { absolute } else { -absolute }
    }
}
