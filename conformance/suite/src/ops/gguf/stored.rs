//! Generators of stored blocks, for `gguf.dequantize`.

use bitexact_api::{Case, Tensor};
use bitexact_oracle::gguf::{Encoding, Field, Role, Type};

use super::smallest_normal;
use crate::op::Draw;
use crate::ops::formats::blocks::of_blocks;
use crate::ops::formats::settings::Fill;

/// The f16 scales in one part of an exhaustive sweep.
pub(super) const SWEEP_PART: usize = 256;

/// Draws the bits of one scale or minimum.
type Scales = fn(&mut Draw, Encoding) -> usize;

fn signed_f16(draw: &mut Draw, magnitude: usize) -> usize {
    magnitude | (draw.below(2) << 15)
}

pub(super) fn normal(draw: &mut Draw, encoding: Encoding) -> usize {
    match encoding {
        // Above 251, the largest code overflows f32.
        Encoding::HalfE8M0 => draw.size(2..=251),
        Encoding::HalfE4M3 => draw.size(0x08..=0x7E),
        _ => {
            let magnitude = draw.size(0x400..=0x7BFF);
            signed_f16(draw, magnitude)
        }
    }
}

/// Zero or subnormal.
pub(super) fn small(draw: &mut Draw, encoding: Encoding) -> usize {
    match encoding {
        Encoding::HalfE8M0 => draw.below(3),
        Encoding::HalfE4M3 => draw.below(9),
        _ => {
            let magnitude = draw.place(0x400);
            signed_f16(draw, magnitude)
        }
    }
}

/// Infinities and NaNs among ones. ggml gives numbers to the FP4 scales that are NaN elsewhere.
pub(super) fn non_finite(draw: &mut Draw, encoding: Encoding) -> usize {
    match encoding {
        Encoding::HalfE8M0 => draw.pick(&[127, 252, 253, 254, 255]),
        Encoding::HalfE4M3 => draw.pick(&[0x38, 0x7F, 0xFF]),
        _ => {
            let magnitude = if draw.one_in(2) { 0x3C00 } else { 0x7C00 + draw.place(0x400) };
            signed_f16(draw, magnitude)
        }
    }
}

/// As in a real model.
pub(super) fn typical(draw: &mut Draw, encoding: Encoding) -> usize {
    match encoding {
        Encoding::HalfE8M0 => draw.size(118..=124),
        Encoding::HalfE4M3 => draw.size(0x08..=0x20),
        _ => draw.size(0x1000..=0x2400),
    }
}

/// Normal, whichever one bit is flipped.
fn far_from_the_ends(draw: &mut Draw, encoding: Encoding) -> usize {
    match encoding {
        Encoding::HalfE8M0 => 0x60 + draw.below(0x18),
        Encoding::HalfE4M3 => 0x28 + draw.below(0x10),
        _ => {
            let magnitude = (draw.pick(&[6, 9, 10, 12, 17]) << 10) + draw.below(0x400);
            signed_f16(draw, magnitude)
        }
    }
}

fn is_float(field: &Field) -> bool {
    smallest_normal(field.encoding).is_some()
}

fn random_block(draw: &mut Draw, stored: Type, scales: Scales) -> Vec<u8> {
    let mut block = draw.vec(stored.block_bytes(), |draw| draw.bits() as u8);
    for field in stored.fields().iter().filter(|field| is_float(field)) {
        for item in 0..field.count {
            field.write(&mut block, item, scales(draw, field.encoding) as u32);
        }
    }
    block
}

/// Gives all the items of a field the same bits, which are often those of zero.
fn make_uniform(draw: &mut Draw, field: &Field, block: &mut [u8]) {
    let zero = match (field.role, field.encoding) {
        (Role::Digits, _) => 128,
        (_, Encoding::Offset(offset)) => offset.into(),
        _ => 0,
    };
    let any = draw.bits();
    let bits = draw.pick(&[zero, zero, zero, 0, u32::MAX, any]);
    (0..field.count).for_each(|item| field.write(block, item, bits));
}

/// Fills the `blocks` input with random bits under these scales. Kernels take short cuts where a
/// field is uniform, so each is that in one block of eight.
pub(super) fn under(scales: Scales) -> impl Fill<Type> {
    move |draw: &mut Draw, case: Case, stored: Type, shape: &[usize]| {
        let mut bytes = Vec::new();
        for _ in 0..shape.iter().product() {
            let mut block = random_block(draw, stored, scales);
            for field in stored.fields() {
                if !is_float(field) && draw.one_in(8) {
                    make_uniform(draw, field, &mut block);
                }
            }
            bytes.extend(block);
        }
        case.with_input("blocks", of_blocks(shape, stored.block_bytes(), bytes))
    }
}

/// A block with no factor of zero, which would hide the other numbers of its values.
fn telling_block(draw: &mut Draw, stored: Type) -> Vec<u8> {
    let mut block = random_block(draw, stored, far_from_the_ends);
    for field in [Role::SubScale, Role::SubMinimum].iter().filter_map(|&role| stored.field(role)) {
        for item in 0..field.count {
            while field.encoding.number(field.read(&block, item)) == 0.0 {
                field.write(&mut block, item, draw.bits());
            }
        }
    }
    block
}

/// One block, and then a copy of it for each of its bits, with only that bit flipped.
pub(super) fn each_bit(draw: &mut Draw, stored: Type) -> Tensor {
    let first = telling_block(draw, stored);
    let mut bytes = first.clone();
    for place in 0..8 * first.len() {
        let mut block = first.clone();
        block[place / 8] ^= 1 << (place % 8);
        bytes.extend(block);
    }
    Tensor::vector(bytes)
}

/// Copies of one block, in which one field at a time goes through its values. An item of up to 8
/// bits takes them all, and the grid indices share the rows of their grid.
pub(super) fn each_field(draw: &mut Draw, stored: Type) -> Tensor {
    let first = telling_block(draw, stored);
    let mut bytes = Vec::new();
    for field in stored.fields() {
        let starts = draw.vec(field.count, |draw| draw.below(256));
        for turn in 0..1 << field.width().min(8) {
            let mut block = first.clone();
            for (item, start) in starts.iter().enumerate() {
                let bits = match field.encoding {
                    // Every sign and finite exponent.
                    Encoding::F16 => (turn % 2) << 15 | (turn / 2 % 31) << 10 | draw.below(0x400),
                    _ => (item << 8) | ((start + turn) % 256),
                };
                field.write(&mut block, item, bits as u32);
            }
            bytes.extend(block);
        }
    }
    Tensor::vector(bytes)
}

/// One part of all the 2^16 scales. Q8_0 and Q4_0 have every byte of codes under each, and the
/// other types have random bits.
pub(super) fn each_scale(draw: &mut Draw, stored: Type, part: usize) -> Tensor {
    let every_byte = Vec::from_iter(0..=u8::MAX);
    let mut bytes = Vec::<u8>::new();
    for scale in part * SWEEP_PART..(part + 1) * SWEEP_PART {
        if matches!(stored, Type::Q8_0 | Type::Q4_0) {
            for codes in every_byte.chunks(stored.block_bytes() - 2) {
                bytes.extend((scale as u16).to_le_bytes().iter().chain(codes));
            }
            continue;
        }
        for field in stored.fields().iter().filter(|field| is_float(field)) {
            let mut block = random_block(draw, stored, normal);
            field.write(&mut block, part % field.count, scale as u32);
            bytes.extend(block);
        }
    }
    Tensor::vector(bytes)
}
