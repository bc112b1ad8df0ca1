//! The quantisers of Q8_0 and Q4_0: blocks of 32 values, each an f16 scale followed by the codes.

use super::{BLOCK, Type};
use crate::cast::narrow;
use crate::refusal::{Refusal, require_blocks};

/// A type, and one of the ways in which ggml computes its codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Quantizer {
    /// Multiplies by 1 / scale. Ties go away from zero.
    Q8Reference,
    /// Multiplies by 1 / scale. Ties go to even.
    Q8Neon,
    /// Multiplies by 127 / largest magnitude. Ties go to even.
    Q8Avx,
    /// Multiplies by 1 / scale, adds 8.5 and truncates.
    Q4Reference,
    /// The same, with the multiplication and the addition fused.
    Q4Fma,
}

/// The part of a quantised block that the format's sources leave open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Undefined {
    /// All of it: a value is not finite.
    Block,
    /// The codes: the multiplier overflows, and C would cast an infinity to an integer.
    Codes,
    /// The sign of a zero scale or minimum, on which ggml and the `gguf` package disagree.
    ScaleSign,
}

impl Quantizer {
    /// The type that it writes.
    pub const fn stores(self) -> Type {
        match self {
            Self::Q8Reference | Self::Q8Neon | Self::Q8Avx => Type::Q8_0,
            Self::Q4Reference | Self::Q4Fma => Type::Q4_0,
        }
    }

    /// The scale before it is rounded to f16.
    fn scale(self, peak: f32) -> f32 {
        match self.stores() {
            Type::Q8_0 => peak.abs() / 127.0,
            _ => peak / -8.0,
        }
    }

    fn multiplier(self, peak: f32) -> f32 {
        let (dividend, divisor) = match self {
            Self::Q8Avx => (127.0, peak.abs()),
            _ => (1.0, self.scale(peak)),
        };
        if divisor == 0.0 { 0.0 } else { dividend / divisor }
    }

    fn code(self, value: f32, multiplier: f32) -> u8 {
        match self {
            Self::Q8Reference => libm::roundf(value * multiplier) as i8 as u8,
            Self::Q8Neon | Self::Q8Avx => libm::roundevenf(value * multiplier) as i8 as u8,
            Self::Q4Reference => ((value * multiplier + 8.5) as u8).min(15),
            Self::Q4Fma => (libm::fmaf(value, multiplier, 8.5) as u8).min(15),
        }
    }

    /// What a backend is free to choose when it quantises this block.
    ///
    /// ```
    /// # use bitexact_oracle::gguf::{Quantizer, Undefined};
    /// assert_eq!(Quantizer::Q8Reference.undefined(&[1e-38; 32]), Some(Undefined::Codes));
    /// assert_eq!(Quantizer::Q8Reference.undefined(&[1e-30; 32]), None);
    /// ```
    pub fn undefined(self, block: &[f32; BLOCK]) -> Option<Undefined> {
        let peak = peak(block);
        if block.iter().any(|value| !value.is_finite()) {
            Some(Undefined::Block)
        } else if self.multiplier(peak).is_infinite() {
            Some(Undefined::Codes)
        } else if self.stores() == Type::Q4_0 && peak == 0.0 && peak.is_sign_negative() {
            Some(Undefined::ScaleSign)
        } else {
            None
        }
    }
}

/// The first value of the largest magnitude.
pub(super) fn peak(block: &[f32]) -> f32 {
    block.iter().fold(block[0], |peak, &value| if value.abs() > peak.abs() { value } else { peak })
}

/// `gguf.quantize`. Where the result is [`Undefined`], the codes are those of zero, and the scale
/// of a block that is not finite is NaN.
///
/// ```
/// # use bitexact_oracle::gguf::{Quantizer, quantize};
/// let mut values = [0.0; 32];
/// values[..2].copy_from_slice(&[127.0, 2.5]);
/// assert_eq!(quantize(&values, Quantizer::Q8Reference)?[..4], [0x00, 0x3C, 127, 3]);
/// assert_eq!(quantize(&values, Quantizer::Q8Neon)?[..4], [0x00, 0x3C, 127, 2]);
/// # Ok::<(), bitexact_oracle::Refusal>(())
/// ```
pub fn quantize(values: &[f32], quantizer: Quantizer) -> Result<Vec<u8>, Refusal> {
    require_blocks("values", values, BLOCK)?;
    let mut blocks = Vec::new();
    for block in values.as_chunks::<BLOCK>().0 {
        let peak = peak(block);
        let (scale, codes) = match quantizer.undefined(block) {
            Some(Undefined::Block) => (f32::NAN, [quantizer.code(0.0, 0.0); BLOCK]),
            Some(Undefined::Codes) => (quantizer.scale(peak), [quantizer.code(0.0, 0.0); BLOCK]),
            Some(Undefined::ScaleSign) | None => {
                let multiplier = quantizer.multiplier(peak);
                (quantizer.scale(peak), block.map(|value| quantizer.code(value, multiplier)))
            }
        };
        blocks.extend(narrow(scale).to_le_bytes());
        match quantizer.stores() {
            Type::Q8_0 => blocks.extend(codes),
            _ => blocks.extend((0..16).map(|j| codes[j] + 16 * codes[j + 16])),
        }
    }
    Ok(blocks)
}
