//! The vocabulary in which a block's layout is written down.

use std::ops::{Index, IndexMut};

use crate::float::Format;

/// Everything that defines a type.
pub(super) struct Layout {
    pub(super) name: &'static str,
    pub(super) values: usize,
    pub(super) bytes: usize,
    pub(super) fields: &'static [Field],
    /// The value at an index of the block.
    pub(super) value: fn(&Block, usize) -> f32,
}

/// What a field is for. A type has at most one field of each role.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// Multiplies the codes: ggml's `d`.
    Scale,
    /// Is added to each value, or multiplies the sub-minimums: ggml's `m` or `dmin`.
    Minimum,
    /// Multiplies the scale, for a part of the block.
    SubScale,
    /// Multiplies the minimum, for a part of the block.
    SubMinimum,
    /// One value, in steps of its scale.
    Code,
    /// Four or five codes in base 3.
    Digits,
    /// Chooses a row of codes from a fixed table.
    GridIndex,
    /// Negates some of 8 values, the first by the lowest bit.
    Signs,
    /// Is added to the codes of a part of the block.
    Shift,
}

impl Role {
    const COUNT: usize = Self::Shift as usize + 1;

    /// What one item is called in a message.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Scale => "scale",
            Self::Minimum => "minimum",
            Self::SubScale => "sub-scale",
            Self::SubMinimum => "sub-minimum",
            Self::Code => "code",
            Self::Digits => "digit byte",
            Self::GridIndex => "grid index",
            Self::Signs => "sign mask",
            Self::Shift => "shift",
        }
    }
}

/// How an item's bits stand for a number.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Encoding {
    /// The bits as they are.
    Unsigned,
    /// The bits, less this much.
    Offset(u8),
    /// A byte in two's complement.
    SignedByte,
    /// The entry of this table.
    Table(&'static [f32]),
    /// Seven bits, and an eighth that makes the count of set bits even.
    EvenParity,
    /// IEEE binary16.
    F16,
    /// Half of 2^(bits − 127). Unlike MX's own E8M0, 255 is a number.
    HalfE8M0,
    /// Half of an E4M3 whose sign bit is ignored. It has no NaN: 0x7F is 0, and 0xFF is half of 480.
    HalfE4M3,
}

impl Encoding {
    /// The number that `bits` stand for.
    #[inline]
    pub fn number(self, bits: u32) -> f32 {
        match self {
            Self::Unsigned => bits as f32,
            Self::Offset(offset) => bits as f32 - f32::from(offset),
            Self::SignedByte => f32::from(bits as i8),
            Self::Table(table) => table[bits as usize],
            Self::EvenParity => (bits + bits.count_ones() % 2 * 128) as f32,
            Self::F16 => Format::F16.widen(bits),
            Self::HalfE8M0 => libm::scalbnf(0.5, bits as i32 - 127),
            Self::HalfE4M3 => match bits {
                0x7F => 0.0,
                0xFF => 240.0,
                _ => Format::E4M3FN.widen(bits % 128) / 2.0,
            },
        }
    }
}

/// Some adjacent bits of each item.
#[derive(Clone, Copy, Debug)]
pub(super) struct Part {
    pub(super) width: usize,
    /// Where an item's bits start, counted in bits from the lowest of the block's first byte.
    pub(super) place: fn(usize) -> usize,
}

/// The place of a bit. It may lie beyond the byte, as in a little-endian word that starts there.
pub(super) const fn at(byte: usize, bit: usize) -> usize {
    8 * byte + bit
}

/// A [`Part`] whose items follow one another from the byte `from` on, the first lowest.
macro_rules! packed {
    (width: $width:literal, from: $byte:literal) => {
        Part { width: $width, place: |item| at($byte, item * $width) }
    };
}

/// A [`Part`] laid out for SIMD. The lowest bits of `run` bytes hold `run` items, the next bits of
/// the same bytes hold the next `run` items, and so on until those bytes are full.
macro_rules! striped {
    (width: $width:literal, from: $byte:literal, run: $run:literal) => {
        Part {
            width: $width,
            place: |item| {
                let (stripe, stripes_in_a_byte) = (item / $run, 8 / $width);
                let byte = $byte + stripe / stripes_in_a_byte * $run + item % $run;
                at(byte, stripe % stripes_in_a_byte * $width)
            },
        }
    };
}

pub(super) use {packed, striped};

/// Items of one role and width, such as the eight 6-bit sub-scales of Q4_K.
///
/// The methods panic if the item does not exist, or if the bytes are fewer than a block's.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    /// What the items are for.
    pub role: Role,
    /// The items in a block.
    pub count: usize,
    /// What an item's bits mean.
    pub encoding: Encoding,
    /// The pieces of an item, its lowest bits first.
    parts: &'static [Part],
}

impl Field {
    pub(super) const fn new(
        role: Role,
        count: usize,
        encoding: Encoding,
        parts: &'static [Part],
    ) -> Self {
        Self { role, count, encoding, parts }
    }

    /// The bits in an item.
    pub fn width(&self) -> usize {
        self.parts.iter().map(|part| part.width).sum()
    }

    /// Where each bit of an item is, the lowest first. Bit b of byte n has the place 8n + b.
    pub fn places(&self, item: usize) -> impl Iterator<Item = usize> {
        self.parts.iter().flat_map(move |part| {
            let start = (part.place)(item);
            start..start + part.width
        })
    }

    /// An item's bits.
    #[inline]
    pub fn read(&self, block: &[u8], item: usize) -> u32 {
        let mut bits = 0;
        for part in self.parts.iter().rev() {
            let start = (part.place)(item);
            let bytes = &block[start / 8..(start + part.width).div_ceil(8)];
            let word = bytes.iter().rev().fold(0, |word, &byte| word << 8 | u32::from(byte));
            bits = (bits << part.width) | ((word >> (start % 8)) % (1 << part.width));
        }
        bits
    }

    /// Stores the low [`width`](Self::width) bits of `bits` as an item.
    pub fn write(&self, block: &mut [u8], item: usize, bits: u32) {
        for (bit, place) in self.places(item).enumerate() {
            block[place / 8] &= !(1 << (place % 8));
            block[place / 8] |= ((bits >> bit & 1) as u8) << (place % 8);
        }
    }
}

/// The numbers in one block, by role and then by item. Every one is exact as an f32.
#[derive(Clone, Debug)]
pub struct Block([Vec<f32>; Role::COUNT]);

impl Block {
    pub(super) fn unpack(fields: &[Field], bytes: &[u8]) -> Self {
        let mut block = Self(Default::default());
        for field in fields {
            let number = |item| field.encoding.number(field.read(bytes, item));
            block.0[field.role as usize] = (0..field.count).map(number).collect();
        }
        block
    }
}

impl Index<Role> for Block {
    type Output = [f32];

    fn index(&self, role: Role) -> &[f32] {
        &self.0[role as usize]
    }
}

impl IndexMut<Role> for Block {
    fn index_mut(&mut self, role: Role) -> &mut [f32] {
        &mut self.0[role as usize]
    }
}
