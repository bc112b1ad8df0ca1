//! What the bits of an element mean, for any dtype.

use bitexact_api::Dtype;
use bytemuck::cast_slice;

use crate::cast::{map, to_f32};
use crate::work::Buffer;

/// The bits of one element. Narrow elements are packed from the low end of each byte.
#[inline]
pub(crate) fn bits_at(dtype: Dtype, bytes: &[u8], index: usize) -> u64 {
    match dtype.bits() {
        64 => u64::from_le_bytes(bytes.as_chunks().0[index]),
        32 => u32::from_le_bytes(bytes.as_chunks().0[index]).into(),
        16 => u16::from_le_bytes(bytes.as_chunks().0[index]).into(),
        width => {
            let (byte, shift) = (index * width / 8, index * width % 8);
            let pair = [bytes[byte], bytes.get(byte + 1).copied().unwrap_or(0)];
            u64::from(u16::from_le_bytes(pair) >> shift) & ((1 << width) - 1)
        }
    }
}

/// The index along each dimension of the element with this row-major index.
pub(crate) fn position(shape: &[usize], mut index: usize) -> Vec<usize> {
    let mut position = shape.to_vec();
    for slot in position.iter_mut().rev() {
        (*slot, index) = (index % *slot, index / *slot);
    }
    position
}

pub(crate) fn is_integer(dtype: Dtype) -> bool {
    integer(dtype, 0).is_some()
}

/// The value of an element of an integer dtype.
#[inline]
pub(crate) fn integer(dtype: Dtype, bits: u64) -> Option<i128> {
    let unused = 64 - dtype.bits();
    match dtype {
        Dtype::U8 | Dtype::U16 | Dtype::U32 | Dtype::U64 => Some(bits.into()),
        Dtype::I8 | Dtype::I16 | Dtype::I32 | Dtype::I64 => {
            Some(((bits << unused) as i64 >> unused).into())
        }
        _ => None,
    }
}

/// The value of an element. A complex number has no one value.
pub(crate) fn value(dtype: Dtype, bits: u64) -> Option<f64> {
    let small = |mantissa_bits: u32, bias: i32| {
        let magnitude = bits & !sign_bit(dtype);
        let exponent = (magnitude >> mantissa_bits) as i32;
        let mantissa =
            magnitude & ((1 << mantissa_bits) - 1) | u64::from(exponent > 0) << mantissa_bits;
        let value = mantissa as f64 * 2f64.powi(exponent.max(1) - bias - mantissa_bits as i32);
        if magnitude == bits { value } else { -value }
    };
    Some(match dtype {
        Dtype::F64 => f64::from_bits(bits),
        Dtype::F32 => f32::from_bits(bits as u32).into(),
        Dtype::BF16 => f32::from_bits((bits as u32) << 16).into(),
        Dtype::F16 => bitexact_api::f16::from_bits(bits as u16).into(),
        Dtype::F8E5M2 => return value(Dtype::F16, bits << 8),
        Dtype::F8E4M3 if bits & 0x7F == 0x7F => f64::NAN,
        Dtype::F8E4M3Fnuz | Dtype::F8E5M2Fnuz if bits == 0x80 => f64::NAN,
        Dtype::F8E8M0 if bits == 0xFF => f64::NAN,
        Dtype::F8E4M3 => small(3, 7),
        Dtype::F8E4M3Fnuz => small(3, 8),
        Dtype::F8E5M2Fnuz => small(2, 16),
        Dtype::F8E8M0 => 2f64.powi(bits as i32 - 127),
        Dtype::F6E2M3 => small(3, 1),
        Dtype::F6E3M2 => small(2, 3),
        Dtype::F4 => small(1, 1),
        Dtype::Bool => bits as f64,
        _ => integer(dtype, bits)? as f64,
    })
}

fn sign_bit(dtype: Dtype) -> u64 {
    1 << (dtype.bits() - 1)
}

/// The steps from one element to another, which for floats are ULPs. There are none to a NaN.
pub(crate) fn steps(dtype: Dtype, from: u64, to: u64) -> Option<u64> {
    let rank = |bits: u64| {
        integer(dtype, bits).or_else(|| {
            value(dtype, bits).filter(|value| !value.is_nan())?;
            let sign =
                if matches!(dtype, Dtype::F8E8M0 | Dtype::Bool) { 0 } else { sign_bit(dtype) };
            let magnitude = i128::from(bits & !sign);
            Some(if bits & sign == 0 { magnitude } else { -magnitude })
        })
    };
    Some(rank(from)?.abs_diff(rank(to)?) as u64)
}

/// The values of aligned data, or `None` for complex numbers.
pub(crate) fn values<'a>(
    dtype: Dtype,
    bytes: &'a [u8],
    [middle, output]: [&'a mut Buffer; 2],
) -> Option<&'a [f64]> {
    let values = output.of(bytes.len() * 8 / dtype.bits());
    match dtype {
        Dtype::F64 => return Some(cast_slice(bytes)),
        Dtype::F32 | Dtype::F16 | Dtype::BF16 => {
            map(to_f32(dtype, bytes, middle), values, f64::from)
        }
        _ => {
            for (index, slot) in values.iter_mut().enumerate() {
                *slot = value(dtype, bits_at(dtype, bytes, index))?;
            }
        }
    }
    Some(values)
}

/// Serialises a float that JSON has no number for as `"NaN"`, `"Infinity"` or `"-Infinity"`.
pub(crate) fn spelled<S: serde::Serializer>(value: &f64, to: S) -> Result<S::Ok, S::Error> {
    match value.is_finite() {
        true => to.serialize_f64(*value),
        false => to.serialize_str(&crate::json::Json::Float(*value).compact()),
    }
}
