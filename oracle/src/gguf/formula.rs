//! The other quantisers that are formulas. Those of the K- and I-quants are searches, which have
//! no single right answer.

use super::plain::{DOUBLED_E2M1, ternary_place};
use super::quantizer::peak;
use super::{Encoding, Role, Type, Undefined};
use crate::float::{Format, Overflow, Ties};
use crate::refusal::{Refusal, require_blocks};

/// A quantiser for a type other than Q8_0 and Q4_0, which have [`Quantizer`](super::Quantizer).
///
/// Where there is a `fused`, it says whether a code's multiplication and addition round once, as
/// they do where a compiler contracts ggml's C.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "`fused` is described once, above")]
pub enum Formula {
    /// Fifteen steps from the least value to the greatest.
    Q4_1 { fused: bool },
    /// Sixteen steps from zero to the peak.
    Q5_0 { fused: bool },
    /// Thirty-one steps from the least value to the greatest.
    Q5_1 { fused: bool },
    /// One step from zero to the largest magnitude.
    Tq1_0,
    /// The same codes, packed in another way.
    Tq2_0,
    /// The nearest E2M1 under a power of two, which comes from `log2f` as in ggml.
    Mxfp4,
    /// The same with an exact logarithm, which is one lower just below most powers of two.
    Mxfp4Exact,
    /// The nearest E2M1, under a sixth of the largest magnitude.
    Nvfp4,
}

/// The bits of each item, by role.
type Items = Vec<(Role, Vec<u32>)>;

impl Formula {
    /// The type that it writes.
    pub const fn stores(self) -> Type {
        match self {
            Self::Q4_1 { .. } => Type::Q4_1,
            Self::Q5_0 { .. } => Type::Q5_0,
            Self::Q5_1 { .. } => Type::Q5_1,
            Self::Tq1_0 => Type::Tq1_0,
            Self::Tq2_0 => Type::Tq2_0,
            Self::Mxfp4 | Self::Mxfp4Exact => Type::Mxfp4,
            Self::Nvfp4 => Type::Nvfp4,
        }
    }

    /// `gguf.quantize`. A block that holds a value that is not finite is written as one of zeros.
    ///
    /// ```
    /// # use bitexact_oracle::gguf::{Formula, Type, dequantize};
    /// let mut values = [1.0; 32];
    /// values[..2].copy_from_slice(&[16.0, 3.5]);
    /// let blocks = Formula::Q4_1 { fused: false }.quantize(&values)?;
    /// assert_eq!(dequantize(&blocks, Type::Q4_1)?[..3], [16.0, 4.0, 1.0]);
    /// # Ok::<(), bitexact_oracle::Refusal>(())
    /// ```
    pub fn quantize(self, values: &[f32]) -> Result<Vec<u8>, Refusal> {
        let stored = self.stores();
        require_blocks("values", values, stored.block_values())?;
        let zeros = vec![0.0; stored.block_values()];
        let mut blocks = Vec::new();
        for block in values.chunks(stored.block_values()) {
            let mut bytes = vec![0; stored.block_bytes()];
            for (role, items) in self.items(if is_finite(block) { block } else { &zeros }) {
                let field = stored.field(role).expect("a formula fills its own type's fields");
                for (item, bits) in items.into_iter().enumerate() {
                    field.write(&mut bytes, item, bits);
                }
            }
            blocks.extend(bytes);
        }
        Ok(blocks)
    }

    fn items(self, block: &[f32]) -> Items {
        match self {
            Self::Q4_1 { fused } => above_minimum(block, 15, fused),
            Self::Q5_0 { fused } => q5_0(block, fused),
            Self::Q5_1 { fused } => above_minimum(block, 31, fused),
            Self::Tq1_0 => tq1_0(block),
            Self::Tq2_0 => vec![half(Role::Scale, peak(block).abs()), (Role::Code, ternary(block))],
            Self::Mxfp4 | Self::Mxfp4Exact => mxfp4(block, self.biased_exponent(block)),
            Self::Nvfp4 => nvfp4(block),
        }
    }

    /// MXFP4's scale byte, which is negative for the smallest blocks.
    fn biased_exponent(self, block: &[f32]) -> i32 {
        let amax = peak(block).abs();
        if amax == 0.0 {
            return 0;
        }
        let exponent = match self {
            Self::Mxfp4 => (libm::log2(amax.into()) as f32).floor() as i32,
            _ => libm::ilogbf(amax),
        };
        exponent - 2 + 127
    }

    /// What a backend is free to choose when it quantises this block.
    ///
    /// # Panics
    /// If the block is empty.
    pub fn undefined(self, block: &[f32]) -> Option<Undefined> {
        if !is_finite(block) {
            return Some(Undefined::Block);
        }
        let (peak, (least, greatest)) = (peak(block), range(block));
        let has_negative_zero = block.iter().any(|value| value.to_bits() == (-0f32).to_bits());
        let (scale, has_open_sign) = match self {
            Self::Q4_1 { .. } => ((greatest - least) / 15.0, least == 0.0 && has_negative_zero),
            Self::Q5_1 { .. } => ((greatest - least) / 31.0, least == 0.0 && has_negative_zero),
            Self::Q5_0 { .. } => (peak / -16.0, peak == 0.0 && peak.is_sign_negative()),
            Self::Tq1_0 | Self::Tq2_0 => (peak, false),
            // C would cast a negative number to an unsigned byte.
            Self::Mxfp4 | Self::Mxfp4Exact => {
                return (self.biased_exponent(block) < 0).then_some(Undefined::Block);
            }
            Self::Nvfp4 => return None,
        };
        let overflows = scale.is_infinite() || (scale != 0.0 && (1.0 / scale).is_infinite());
        match (overflows, has_open_sign) {
            (true, true) => Some(Undefined::Block),
            (true, false) => Some(Undefined::Codes),
            (false, true) => Some(Undefined::ScaleSign),
            (false, false) => None,
        }
    }
}

fn is_finite(block: &[f32]) -> bool {
    block.iter().all(|value| value.is_finite())
}

/// The least value and the greatest. Of equal ones, such as +0 and −0, the first.
fn range(block: &[f32]) -> (f32, f32) {
    let least = block.iter().fold(block[0], |least, &x| if x < least { x } else { least });
    let greatest = block.iter().fold(block[0], |most, &x| if x > most { x } else { most });
    (least, greatest)
}

/// 1 / scale, or 0 where that is infinite.
fn multiplier(scale: f32) -> f32 {
    if (1.0 / scale).is_infinite() { 0.0 } else { 1.0 / scale }
}

fn multiply_add(value: f32, multiplier: f32, addend: f32, fused: bool) -> f32 {
    if fused { libm::fmaf(value, multiplier, addend) } else { value * multiplier + addend }
}

fn half(role: Role, value: f32) -> (Role, Vec<u32>) {
    (role, vec![Format::F16.narrow(value)])
}

fn above_minimum(block: &[f32], steps: u32, fused: bool) -> Items {
    let (least, greatest) = range(block);
    let scale = (greatest - least) / steps as f32;
    let code =
        |value| (multiply_add(value - least, multiplier(scale), 0.5, fused) as u32).min(steps);
    let codes = block.iter().copied().map(code).collect();
    vec![half(Role::Scale, scale), half(Role::Minimum, least), (Role::Code, codes)]
}

fn q5_0(block: &[f32], fused: bool) -> Items {
    let scale = peak(block) / -16.0;
    let code = |&value| (multiply_add(value, multiplier(scale), 16.5, fused) as u32).min(31);
    vec![half(Role::Scale, scale), (Role::Code, block.iter().map(code).collect())]
}

/// 0, 1 and 2 for −1, 0 and 1. Ties go away from zero.
fn ternary(block: &[f32]) -> Vec<u32> {
    let multiplier = multiplier(peak(block).abs());
    block.iter().map(|value| (libm::roundf(value * multiplier) + 1.0) as u32).collect()
}

fn tq1_0(block: &[f32]) -> Items {
    let mut numerators = [0; 52];
    for (i, digit) in ternary(block).into_iter().enumerate() {
        let (byte, position) = ternary_place(i);
        numerators[byte] += digit * [81, 27, 9, 3, 1][position];
    }
    // From 243rds to 256ths. Rounding up keeps every digit, since the reader truncates.
    let bytes = numerators.iter().map(|numerator| (numerator * 256).div_ceil(243)).collect();
    vec![half(Role::Scale, peak(block).abs()), (Role::Digits, bytes)]
}

/// The first code of the least error. So ties go toward zero, and code 8 is never written.
fn nearest_e2m1(value: f32, scale: f32) -> u32 {
    let error = |code: u32| (DOUBLED_E2M1[code as usize] * scale - value).abs();
    (1..16).fold(0, |best, code| if error(code) < error(best) { code } else { best })
}

fn mxfp4(block: &[f32], biased_exponent: i32) -> Items {
    let bits = biased_exponent.max(0) as u32;
    let scale = Encoding::HalfE8M0.number(bits);
    let codes = block.iter().map(|&value| nearest_e2m1(value, scale)).collect();
    vec![(Role::Scale, vec![bits]), (Role::Code, codes)]
}

/// ggml's rounding to E4M3. Ties go up, a subnormal never rounds up to a normal, and all of the
/// top binade becomes 448.
fn nvfp4_scale(exact: f32) -> u32 {
    if exact < 1.0 / 64.0 {
        return ((exact * 512.0 + 0.5) as u32).min(7);
    }
    let bits = Format::E4M3FN.round(exact, Ties::Away, Overflow::Saturate);
    if Format::E4M3FN.widen(bits) >= 256.0 { Format::E4M3FN.largest() } else { bits }
}

fn nvfp4(block: &[f32]) -> Items {
    let (mut scales, mut codes) = (Vec::new(), Vec::new());
    for sub_block in block.chunks(16) {
        let bits = nvfp4_scale(peak(sub_block).abs() / 6.0);
        let scale = Encoding::HalfE4M3.number(bits);
        scales.push(bits);
        codes.extend(sub_block.iter().map(|&value| nearest_e2m1(value, scale)));
    }
    vec![(Role::Scale, scales), (Role::Code, codes)]
}
