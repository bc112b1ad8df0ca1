//! What a format's numbers mean.

use crate::float::{self, Overflow, Ties};
use crate::mx;

/// A type that values are given in, or that arithmetic is rounded to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// IEEE binary32.
    F32,
    /// bfloat16.
    BF16,
    /// IEEE binary16.
    F16,
}

impl Precision {
    /// The nearest value of this type, with ties to even and overflow to infinity.
    #[inline]
    pub fn round(self, value: f32) -> f32 {
        match self {
            Self::F32 => value,
            Self::BF16 | Self::F16 => self.value(self.bits(value)),
        }
    }

    /// The bits of that value.
    #[inline]
    pub fn bits(self, value: f32) -> u32 {
        match self {
            Self::F32 => value.to_bits(),
            Self::BF16 => float::Format::BF16.narrow(value),
            Self::F16 => float::Format::F16.narrow(value),
        }
    }

    /// The value of some bits.
    #[inline]
    pub fn value(self, bits: u32) -> f32 {
        match self {
            Self::F32 => f32::from_bits(bits),
            Self::BF16 => f32::from_bits(bits << 16),
            Self::F16 => float::Format::F16.widen(bits),
        }
    }
}

/// Up to 16 values that codes are indices into.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Table {
    len: usize,
    entries: [f32; 16],
    /// The indices, by rising value. Equal values keep their order.
    rising: [u8; 16],
}

impl Table {
    /// A table of these entries.
    ///
    /// # Panics
    /// Unless there are 1 to 16, and none is NaN.
    pub fn new(values: &[f32]) -> Self {
        let len = values.len();
        assert!((1..=16).contains(&len), "expected 1 to 16 entries");
        let mut entries = [0.0; 16];
        entries[..len].copy_from_slice(values);
        let mut rising: [u8; 16] = std::array::from_fn(|index| index as u8);
        let entry = |&index: &u8| entries[usize::from(index)];
        rising[..len].sort_by(|a, b| entry(a).partial_cmp(&entry(b)).expect("no entry is NaN"));
        Self { len, entries, rising }
    }

    /// The entries, by code.
    pub fn entries(&self) -> &[f32] {
        &self.entries[..self.len]
    }

    /// The code of the nearest entry, judged by f32 midpoints. A tie takes the lower.
    pub fn nearest(&self, value: f32) -> u8 {
        let entry = |rank: usize| self.entries[usize::from(self.rising[rank])];
        let is_passed = |&rank: &usize| value > (entry(rank - 1) + entry(rank)) / 2.0;
        self.rising[(1..self.len).filter(is_passed).count()]
    }
}

/// What a code stands for, before it is scaled.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Element {
    /// A narrow float. The code is its bits.
    Float(float::Format),
    /// An integer, which is its own code.
    Int {
        /// The lowest code.
        lowest: i32,
        /// The highest code.
        highest: i32,
    },
    /// An entry of a table. The code is its index.
    Table(Table),
}

impl Element {
    /// The value of a code.
    #[inline]
    pub fn value(&self, code: i32) -> f32 {
        match self {
            Self::Float(float) => float.widen(code as u32),
            Self::Int { .. } => code as f32,
            Self::Table(table) => table.entries[code as usize % table.len],
        }
    }

    /// The lowest and the highest finite value.
    pub fn range(&self) -> (f32, f32) {
        match self {
            Self::Float(float) => (-float.widen(float.largest()), float.widen(float.largest())),
            Self::Int { lowest, highest } => (*lowest as f32, *highest as f32),
            Self::Table(table) => {
                (self.value(table.rising[0].into()), self.value(table.rising[table.len - 1].into()))
            }
        }
    }
}

/// The type of the stored scales.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ScaleType {
    /// F32, BF16 or F16.
    Float(Precision),
    /// E4M3FN, which saturates.
    E4M3,
    /// 2^(byte − 127), or NaN for 255 (OCP MX 1.0, section 5.4.1).
    E8M0,
}

impl ScaleType {
    /// Step 8: the item that stores a scale. For E8M0 the scale must be a power of two, or 0.
    pub fn item(self, scale: f32) -> i32 {
        match self {
            Self::Float(precision) => precision.bits(scale) as i32,
            Self::E4M3 => float::Format::E4M3FN.round(scale, Ties::Even, Overflow::Saturate) as i32,
            Self::E8M0 if scale.is_nan() => mx::NAN_SCALE.into(),
            // F32 has the same bias, and its subnormals all have the field 0.
            Self::E8M0 => ((scale.abs().to_bits() >> 23) as i32).min(254),
        }
    }

    /// The value of an item.
    #[inline]
    pub fn value(self, item: i32) -> f32 {
        match self {
            Self::Float(precision) => precision.value(item as u32),
            Self::E4M3 => float::Format::E4M3FN.widen(item as u32),
            Self::E8M0 => mx::scale_value(item as u8),
        }
    }

    /// The scale that a reader will see.
    pub fn round(self, scale: f32) -> f32 {
        self.value(self.item(scale))
    }
}

/// What shifts a block's codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Zero {
    /// Nothing.
    None,
    /// One zero point for every block.
    Constant(i32),
    /// A zero point for each block.
    Stored,
    /// A float of the scales' type for each block, which is added after scaling.
    Bias,
}

/// What the outer scale does to each block's scale when reading.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outer {
    /// There is none.
    None,
    /// `s·g`.
    Multiplies,
    /// `s/g`.
    Divides,
}

/// All that a reader needs to know about the numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Format {
    /// The type of the codes.
    pub element: Element,
    /// The type of the scales.
    pub scale: ScaleType,
    /// Whether a reader divides by the scale.
    pub inverse: bool,
    /// The zero point.
    pub zero: Zero,
    /// The outer scale.
    pub outer: Outer,
}

impl Format {
    /// These elements under F32 scales, and nothing more.
    pub fn new(element: Element) -> Self {
        let scale = ScaleType::Float(Precision::F32);
        Self { element, scale, inverse: false, zero: Zero::None, outer: Outer::None }
    }

    /// Whether each block has an item for its zero point or bias.
    pub fn has_zeros(&self) -> bool {
        matches!(self.zero, Zero::Stored | Zero::Bias)
    }
}
