//! Integers, codes and floats as fixed-width base-93 text.

use bytemuck::{cast_slice, cast_slice_mut};

use super::digits::{self, RUN, Word, is_digit};
use super::floats::{self, DIGITS as FLOAT_DIGITS};
use crate::error::{Result, check_each, check_finite, check_len, whole_blocks};
use crate::kernels::{PIECE, all_valid};
use crate::lanes::all_finite;
use crate::writer::{Stores, Writer};
use crate::{KernelError, Kernels};

/// Calls a method with its digit count as a constant, which must be one of those listed.
macro_rules! with_digits {
    ($digits:ident in [$($count:literal),*] $expected:literal, $kernels:ident.$method:ident $arguments:tt) => {
        match $digits {
            $($count => $kernels.$method::<_, $count> $arguments,)*
            _ => Err(KernelError::argument("digits", $expected, $digits)),
        }
    };
}

impl Kernels {
    /// Writes each value in 1 to 9 digits, most significant first. Refuses one that does not fit.
    pub fn b93_encode_uint(&self, values: &[u64], digits: usize, text: &mut [u8]) -> Result {
        with_digits!(digits in [1, 2, 3, 4, 5, 6, 7, 8, 9] "1 to 9", self.encode(values, text))
    }

    /// Reads values of 1 to 9 digits. Refuses a foreign character and a ragged length.
    pub fn b93_decode_uint(&self, text: &[u8], digits: usize, values: &mut [u64]) -> Result {
        with_digits!(digits in [1, 2, 3, 4, 5, 6, 7, 8, 9] "1 to 9", self.decode(text, values))
    }

    /// [`Kernels::b93_encode_uint`] for quantised codes, of 1 or 2 digits.
    pub fn b93_encode_codes(&self, codes: &[u16], digits: usize, text: &mut [u8]) -> Result {
        with_digits!(digits in [1, 2] "1 or 2", self.encode(codes, text))
    }

    /// [`Kernels::b93_decode_uint`] for quantised codes, of 1 or 2 digits.
    pub fn b93_decode_codes(&self, text: &[u8], digits: usize, codes: &mut [u16]) -> Result {
        with_digits!(digits in [1, 2] "1 or 2", self.decode(text, codes))
    }

    /// Writes the bits of each finite float in five digits.
    pub fn b93_pack_f32(&self, values: &[f32], text: &mut [u8]) -> Result {
        check_len("text", text, values.len() * FLOAT_DIGITS)?;
        let stores = Stores::suiting(values, text);
        let pieces = values.chunks(TEXT_PIECE).zip(text.chunks_mut(TEXT_PIECE * FLOAT_DIGITS));
        let valid = all_valid!(self, pieces, |simd, (values, text)| {
            let (runs, tail) = cast_slice(values).as_chunks();
            let (whole, rest) = text.split_at_mut(runs.len() * RUN * FLOAT_DIGITS);
            let mut valid = digits::encode::<_, u32, FLOAT_DIGITS>(simd, tail, rest)
                && all_finite(simd, cast_slice(tail));
            let mut whole = Writer::new(simd, stores, whole);
            for run in runs {
                valid &= floats::encode(simd, run, &mut whole);
            }
            valid
        });
        if valid { Ok(()) } else { check_finite("values", values) }
    }

    /// Reads floats of five digits. Refuses bad text, more than 32 bits, and a float that is not
    /// finite.
    pub fn b93_unpack_f32(&self, text: &[u8], values: &mut [f32]) -> Result {
        check_len("values", values, whole_blocks("text", text, FLOAT_DIGITS)?)?;
        let stores = Stores::suiting(text, values);
        let pieces = text.chunks(TEXT_PIECE * FLOAT_DIGITS).zip(values.chunks_mut(TEXT_PIECE));
        if all_valid!(self, pieces, |simd, (text, values)| {
            let (runs, tail) = text.as_chunks();
            let (whole, rest) = values.split_at_mut(runs.len() * RUN);
            let mut valid =
                digits::decode::<_, u32, FLOAT_DIGITS>(simd, tail, cast_slice_mut(rest))
                    && all_finite(simd, rest);
            let mut whole = Writer::new(simd, stores, cast_slice_mut(whole));
            for run in runs {
                valid &= floats::decode(simd, run, &mut whole);
            }
            valid
        }) {
            return Ok(());
        }
        let mut numbers = vec![0u64; values.len()];
        self.decode::<_, FLOAT_DIGITS>(text, &mut numbers)?;
        check_each("values", &numbers, "a number below 2^32", |bits| bits <= u32::MAX.into())?;
        check_finite("values", values)
    }

    fn encode<W: Word, const D: usize>(&self, values: &[W], text: &mut [u8]) -> Result {
        check_len("text", text, values.len().saturating_mul(D))?;
        let pieces = values.chunks(TEXT_PIECE).zip(text.chunks_mut(TEXT_PIECE * D));
        if all_valid!(self, pieces, |simd, (values, text)| {
            digits::encode::<_, W, D>(simd, values, text)
        }) {
            return Ok(());
        }
        let limit = 93u64.pow(D as u32);
        check_each("values", values, &format!("a value below {limit}"), |value| {
            value.into() < limit
        })
    }

    fn decode<W: Word, const D: usize>(&self, text: &[u8], values: &mut [W]) -> Result {
        check_len("values", values, whole_blocks("text", text, D)?)?;
        let pieces = text.chunks(TEXT_PIECE * D).zip(values.chunks_mut(TEXT_PIECE));
        if all_valid!(self, pieces, |simd, (text, values)| {
            digits::decode::<_, W, D>(simd, text, values)
        }) {
            return Ok(());
        }
        check_each("text", text, "a base-93 digit (ASCII 32 to 126, but not 34 or 92)", is_digit)
    }
}

/// Text is more work for each value than a cast, so its pieces are smaller.
const TEXT_PIECE: usize = PIECE / 2;
