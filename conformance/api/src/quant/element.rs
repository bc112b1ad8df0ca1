//! The type of a format's codes.

use serde_json::Value;

use super::fields::as_finite;

/// Which codes of a float type are not numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Specials {
    /// The top exponent holds infinity and the NaNs.
    Ieee,
    /// No infinity. The code with every exponent and fraction bit set is NaN.
    NanAtTop,
    /// No infinity and no negative zero, whose code is the only NaN.
    NanAtNegativeZero,
    /// Every code is a finite number.
    None,
}

/// A narrow float type. A code is sign, exponent and fraction, from the top.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Minifloat {
    /// The width of the exponent field.
    pub exponent_bits: u32,
    /// The width of the fraction field.
    pub fraction_bits: u32,
    /// The exponent field of 1.0.
    pub bias: i32,
    /// The codes that are not numbers.
    pub specials: Specials,
}

impl Minifloat {
    /// OCP FP8 E4M3.
    pub const E4M3FN: Self = Self::new(4, 3, Specials::NanAtTop);
    /// OCP FP8 E5M2.
    pub const E5M2: Self = Self::new(5, 2, Specials::Ieee);
    /// OCP FP4.
    pub const E2M1: Self = Self::new(2, 1, Specials::None);

    const fn new(exponent_bits: u32, fraction_bits: u32, specials: Specials) -> Self {
        let one_zero = matches!(specials, Specials::NanAtNegativeZero);
        let bias = (1 << (exponent_bits - 1)) - 1 + one_zero as i32;
        Self { exponent_bits, fraction_bits, bias, specials }
    }

    fn named(name: &str) -> Option<Self> {
        match name {
            "e4m3" | "e4m3fn" => Some(Self::E4M3FN),
            "e5m2" => Some(Self::E5M2),
            "e4m3fnuz" => Some(Self::new(4, 3, Specials::NanAtNegativeZero)),
            "e5m2fnuz" => Some(Self::new(5, 2, Specials::NanAtNegativeZero)),
            "f16" => Some(Self::new(5, 10, Specials::Ieee)),
            _ => {
                let (exponent, fraction) = name.strip_prefix('e')?.split_once('m')?;
                let exponent = exponent.parse().ok().filter(|bits| (1..=5).contains(bits))?;
                let fraction = fraction.parse().ok().filter(|&bits| bits <= 7 - exponent)?;
                (exponent + fraction >= 2).then(|| Self::new(exponent, fraction, Specials::None))
            }
        }
    }

    /// The largest finite value.
    pub fn largest(self) -> f32 {
        let all_ones = (1 << (self.exponent_bits + self.fraction_bits)) - 1;
        let one = 1 << self.fraction_bits;
        let code: i32 = match self.specials {
            Specials::Ieee => all_ones - one,
            Specials::NanAtTop => all_ones - 1,
            Specials::NanAtNegativeZero | Specials::None => all_ones,
        };
        (one + code % one) as f32 / one as f32 * 2f32.powi(code / one - self.bias)
    }
}

/// What a code stands for, before it is scaled.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Element {
    /// A narrow float.
    Float(Minifloat),
    /// An integer.
    Int {
        /// Its width, from 2 to 8.
        bits: u32,
        /// Whether it is two's complement.
        signed: bool,
    },
    /// An index into these values, of which there are 4, 8 or 16.
    Table(Vec<f32>),
}

impl Element {
    pub(super) const EXPECTED: &str = "int2 to int8, uint2 to uint8, e4m3fn, e5m2, e4m3fnuz, \
        e5m2fnuz, f16, any eXmY of 3 to 8 bits with X from 1 to 5, or a list of 4, 8 or 16 \
        numbers with a positive one among them";

    pub(super) fn parse(value: &Value) -> Option<Self> {
        if let Some(list) = value.as_array() {
            let table: Vec<f32> = list.iter().map(as_finite).collect::<Option<_>>()?;
            let usable = matches!(table.len(), 4 | 8 | 16) && table.iter().any(|&v| v > 0.0);
            return usable.then_some(Self::Table(table));
        }
        let name = value.as_str()?.to_lowercase();
        match name.split_once("int") {
            Some((prefix @ ("" | "u"), bits)) => {
                let bits = bits.parse().ok().filter(|bits| (2..=8).contains(bits))?;
                Some(Self::Int { bits, signed: prefix.is_empty() })
            }
            _ => Minifloat::named(&name).map(Self::Float),
        }
    }

    /// The width of a code.
    pub fn bits(&self) -> u32 {
        match self {
            Self::Float(float) => 1 + float.exponent_bits + float.fraction_bits,
            Self::Int { bits, .. } => *bits,
            Self::Table(values) => values.len().ilog2(),
        }
    }

    /// The lowest and the highest finite value.
    pub fn range(&self) -> (f32, f32) {
        match self {
            Self::Float(float) => (-float.largest(), float.largest()),
            Self::Int { bits, signed } => {
                let lowest = if *signed { -(1 << (bits - 1)) } else { 0 };
                (lowest as f32, (lowest + (1 << bits) - 1) as f32)
            }
            Self::Table(values) => {
                let lowest = values.iter().copied().fold(f32::MAX, f32::min);
                (lowest, values.iter().copied().fold(f32::MIN, f32::max))
            }
        }
    }
}
