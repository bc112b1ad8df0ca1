//! The base-93 ops: digits, packed floats and quantised weights.

mod dequantize;
mod digits;
mod faults;
mod floats;
mod groups;
mod quantize;

use crate::op::Op;

pub(super) const OPS: &[&dyn Op] = &[
    &digits::Encode,
    &digits::Decode,
    &floats::Pack,
    &floats::Unpack,
    &quantize::Quantize,
    &dequantize::Dequantize,
];

/// Bytes that are not digits: the two gaps in the alphabet, its neighbours, and a digit's low bits.
const FOREIGN: [u8; 7] = [b'"', b'\\', 0x1F, 0x7F, b'\n', 0, 0xC1];
