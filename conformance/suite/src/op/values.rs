//! Float values, ordinary and aimed at the edges of a format.

use std::ops::RangeInclusive;

use bitexact_api::{Dtype, bf16, f16};
use bitexact_oracle::float::Format;

use super::Draw;

/// 2^exponent, exactly, subnormals included.
pub(crate) fn power_of_two(exponent: i32) -> f32 {
    libm::scalbnf(1.0, exponent)
}

/// The f32 that is `ulps` steps further from zero, stopping at zero and at the largest finite one.
pub(crate) fn nudge(value: f32, ulps: i32) -> f32 {
    let magnitude = value.abs().to_bits().saturating_add_signed(ulps).min(f32::MAX.to_bits());
    f32::from_bits(magnitude).copysign(value)
}

/// Halfway between a finite, non-negative code and the next one up.
pub(crate) fn midpoint(format: Format, code: u32) -> f32 {
    let value = format.widen(code);
    // The largest code has no next one, but the spacing below it is the same.
    let neighbour = if code == format.largest() { code - 1 } else { code + 1 };
    value + (format.widen(neighbour) - value).abs() / 2.0
}

pub(crate) fn largest_magnitude(values: &[f32]) -> f32 {
    values.iter().fold(0.0, |largest, value| value.abs().max(largest))
}

pub(crate) fn to_f16(value: f32) -> f16 {
    f16::from_bits(Format::F16.narrow(value) as u16)
}

impl Draw {
    /// Whether values are made for BF16 or F16.
    pub(crate) fn is_narrow(&self) -> bool {
        matches!(self.dtype, Dtype::BF16 | Dtype::F16)
    }

    /// The finite value of the dtype that is `ulps` steps further from zero than the nearest one.
    pub(crate) fn nudge(&self, value: f32, ulps: i32) -> f32 {
        let moved =
            |bits: u16, largest: u16| (i32::from(bits) + ulps).clamp(0, largest.into()) as u16;
        let magnitude = match self.dtype {
            Dtype::BF16 => {
                bf16::from_bits(moved(bf16::from_f32(value.abs()).to_bits(), 0x7F7F)).to_f32()
            }
            Dtype::F16 => {
                f16::from_bits(moved(f16::from_f32(value.abs()).to_bits(), 0x7BFF)).to_f32()
            }
            _ => return nudge(value, ulps),
        };
        magnitude.copysign(value)
    }

    /// The nearest finite value of the dtype.
    pub(crate) fn snap(&self, value: f32) -> f32 {
        self.nudge(value, 0)
    }

    /// An exponent in this range. F16 lacks most of those of f32, and its nearest ones stand in.
    pub(crate) fn exponent(&mut self, range: RangeInclusive<i32>) -> i32 {
        let (low, high) = match self.dtype {
            Dtype::F16 => ((*range.start()).clamp(-24, 13), (*range.end()).clamp(-14, 15)),
            _ => range.into_inner(),
        };
        self.int(low..=high)
    }

    /// The boundary above one of the first `codes` codes under `scale`, as `below` picks them. A
    /// narrow dtype holds few of the boundaries, so the one that it comes closest to is favoured.
    pub(crate) fn code_boundary(
        &mut self,
        scale: f32,
        codes: usize,
        below: impl Fn(&mut Self) -> usize,
    ) -> f32 {
        let boundary = |code: usize| (code as f32 + 0.5) * scale;
        if !self.is_narrow() || self.one_in(4) {
            return boundary(below(self));
        }
        // This one is the peak over a power of two, which every dtype holds exactly.
        if self.one_in(6) {
            return boundary((codes >> codes.trailing_zeros()) / 2);
        }
        let tries: [f32; 6] = std::array::from_fn(|_| boundary(below(self)));
        let distance = |tie: &f32| (self.snap(*tie) / tie - 1.0).abs().to_bits();
        tries.into_iter().min_by_key(distance).unwrap_or(0.0)
    }

    /// `value` with a random sign.
    pub(crate) fn signed(&mut self, value: f32) -> f32 {
        f32::from_bits(value.to_bits() ^ (self.bits() & 1 << 31))
    }

    /// `value` itself half of the time, and otherwise one of its four nearest neighbours.
    pub(crate) fn near(&mut self, value: f32) -> f32 {
        let ulps = self.pick(&[0, 0, 0, 0, 0, 0, -1, -1, 1, 1, -2, 2]);
        self.nudge(value, ulps)
    }

    pub(crate) fn uniform(&mut self, low: f32, high: f32) -> f32 {
        low + (high - low) * ((self.bits() >> 8) as f32 / 16_777_216.0)
    }

    /// Roughly normal with deviation 1, from exact arithmetic so that every platform agrees.
    pub(crate) fn normal(&mut self) -> f32 {
        let word = self.bits64();
        let sum: u64 = (0..4).map(|part| word >> (16 * part) & 0xFFFF).sum();
        (sum as f32 - 131_070.0) / 37_837.0
    }

    /// A value like a trained weight.
    pub(crate) fn weight(&mut self) -> f32 {
        self.normal() * 0.05
    }

    /// A positive value with a random fraction and an exponent in this range.
    pub(crate) fn magnitude(&mut self, exponents: RangeInclusive<i32>) -> f32 {
        let mut fraction = self.bits() >> 9;
        // Its multiples are exact in a narrow dtype only if it has few bits.
        if self.is_narrow() && self.one_in(2) {
            fraction &= u32::MAX << self.size(19..=22);
        }
        libm::scalbnf(f32::from_bits(0x3F80_0000 | fraction), self.exponent(exponents))
    }

    /// Any finite f32, with every exponent as likely as any other.
    pub(crate) fn finite(&mut self) -> f32 {
        let magnitude = match self.dtype {
            Dtype::F16 => f16::from_bits(self.below(0x7C00) as u16).to_f32(),
            _ => f32::from_bits(self.below(0x7F80_0000) as u32),
        };
        self.signed(magnitude)
    }

    /// A subnormal of the dtype, with every width of significand as likely as any other.
    pub(crate) fn subnormal(&mut self) -> f32 {
        let magnitude = match self.dtype {
            Dtype::BF16 => f32::from_bits((self.bits() >> self.size(25..=31)).max(1) << 16),
            Dtype::F16 => Format::F16.widen((self.bits() >> self.size(22..=31)).max(1)),
            _ => f32::from_bits((self.bits() >> self.size(9..=31)).max(1)),
        };
        self.signed(magnitude)
    }

    /// A zero, or one of the smallest or largest finite values.
    pub(crate) fn extreme(&mut self) -> f32 {
        let bits = self.pick(&[0, 0, 1, 0x007F_FFFF, 0x0080_0000, 0x3F80_0000, 0x7F7F_FFFF]);
        self.signed(f32::from_bits(bits))
    }

    /// A NaN whose payload is random, full, or a single bit that a cast may drop.
    pub(crate) fn nan(&mut self) -> f32 {
        let payloads = [1 << self.below(23), (self.bits() >> 9).max(1), 0x7F_FFFF];
        let payload = self.pick(&payloads);
        self.signed(f32::from_bits(0x7F80_0000 | payload))
    }

    /// A value on or beside a rounding boundary of `format`, in the given range of codes. One in
    /// four has a single extra bit far below the tie, which a cast must not lose.
    pub(crate) fn tie(&mut self, format: Format, codes: RangeInclusive<u32>) -> f32 {
        let code = self.size(*codes.start() as usize..=*codes.end() as usize);
        let tie = midpoint(format, code as u32);
        let tie = self.signed(tie);
        if self.one_in(4) {
            let direction = self.pick(&[-1, 1, 1]);
            let bit = self.below(if self.is_narrow() { 4 } else { 22 });
            self.nudge(tie, direction << bit)
        } else {
            self.near(tie)
        }
    }

    /// A finite value of any of the kinds that go wrong when narrowed to `format`.
    pub(crate) fn finite_edge(&mut self, format: Format) -> f32 {
        let smallest_normal = 1 << format.fraction_bits();
        match self.below(8) {
            0..=2 => self.tie(format, 0..=format.largest()),
            3 => self.tie(format, 0..=smallest_normal),
            4 => {
                let ends = [0, smallest_normal - 1, format.largest()];
                let code = self.pick(&ends);
                self.tie(format, code..=code)
            }
            5 => self.finite(),
            6 if self.one_in(2) => self.subnormal(),
            6 => self.extreme(),
            _ => self.normal(),
        }
    }

    /// The same, with infinities and NaNs among them.
    pub(crate) fn edge(&mut self, format: Format) -> f32 {
        match self.below(16) {
            0 => self.nan(),
            1 => self.signed(f32::INFINITY),
            _ => self.finite_edge(format),
        }
    }
}

/// The values that are not finite, for cases that must be refused.
pub(crate) const NON_FINITE: [f32; 3] = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY];
