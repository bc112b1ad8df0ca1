//! GGUF's block types, as ggml defines them in `ggml-common.h` and `ggml-quants.c`.
//!
//! A type is a list of [`Field`]s, which say where each number is stored, and one rule, which
//! makes a value from those numbers.
//!
//! ```
//! # use bitexact_oracle::gguf::{Role, Type, dequantize};
//! let mut block = [0; 144];
//! let mut set = |role, item, bits| Type::Q4K.field(role).unwrap().write(&mut block, item, bits);
//! set(Role::Scale, 0, 0x4000); // 2.0
//! set(Role::SubScale, 5, 33);
//! set(Role::Code, 160, 3);
//! assert_eq!(dequantize(&block, Type::Q4K)?[160], 2.0 * 33.0 * 3.0);
//! # Ok::<(), bitexact_oracle::Refusal>(())
//! ```

mod field;
mod formula;
mod grids;
mod i_quants;
mod k_quants;
mod plain;
mod quantizer;
mod rounding;

use self::field::Layout;
pub use self::field::{Block, Encoding, Field, Role};
pub use self::formula::Formula;
pub use self::quantizer::{Quantizer, Undefined, quantize};
pub use self::rounding::round_plainly;
use crate::refusal::{Refusal, require_blocks};

/// The values in a block of Q8_0 or Q4_0. See [`Type::block_values`] for the others.
pub const BLOCK: usize = 32;

/// How a block is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Type {
    /// A signed byte for each value.
    Q8_0,
    /// A nibble for each value, offset by 8. Byte j holds value j below value j + 16.
    Q4_0,
    /// Four bits above a minimum.
    Q4_1,
    /// Five bits, offset by 16.
    Q5_0,
    /// Five bits above a minimum.
    Q5_1,
    /// Two bits, with a sub-scale and a sub-minimum for each 16 values.
    Q2K,
    /// Three bits, with a sub-scale for each 16 values.
    Q3K,
    /// Four bits, with a sub-scale and a sub-minimum for each 32 values.
    Q4K,
    /// Five bits, with a sub-scale and a sub-minimum for each 32 values.
    Q5K,
    /// Six bits, with a sub-scale for each 16 values.
    Q6K,
    /// One of 2048 ternary rows for each 8 values, shifted by an eighth.
    Iq1S,
    /// The same rows, with finer sub-scales and shifts.
    Iq1M,
    /// One of 256 rows of magnitudes for each 8 values.
    Iq2Xxs,
    /// One of 512 rows of magnitudes for each 8 values.
    Iq2Xs,
    /// One of 1024 rows of magnitudes for each 8 values.
    Iq2S,
    /// One of 256 rows of magnitudes for each 4 values.
    Iq3Xxs,
    /// One of 512 rows of magnitudes for each 4 values.
    Iq3S,
    /// One of 16 uneven levels for each value.
    Iq4Nl,
    /// The same levels, with a sub-scale for each 32 values.
    Iq4Xs,
    /// Ternary, five values to a byte.
    Tq1_0,
    /// Ternary, four values to a byte.
    Tq2_0,
    /// E2M1 under a power of two.
    Mxfp4,
    /// E2M1, with an unsigned E4M3 scale for each 16 values.
    Nvfp4,
}

impl Type {
    /// Every type.
    pub const ALL: &[Self] = &[
        Self::Q8_0,
        Self::Q4_0,
        Self::Q4_1,
        Self::Q5_0,
        Self::Q5_1,
        Self::Q2K,
        Self::Q3K,
        Self::Q4K,
        Self::Q5K,
        Self::Q6K,
        Self::Iq1S,
        Self::Iq1M,
        Self::Iq2Xxs,
        Self::Iq2Xs,
        Self::Iq2S,
        Self::Iq3Xxs,
        Self::Iq3S,
        Self::Iq4Nl,
        Self::Iq4Xs,
        Self::Tq1_0,
        Self::Tq2_0,
        Self::Mxfp4,
        Self::Nvfp4,
    ];

    const fn layout(self) -> &'static Layout {
        match self {
            Self::Q8_0 => &plain::Q8_0,
            Self::Q4_0 => &plain::Q4_0,
            Self::Q4_1 => &plain::Q4_1,
            Self::Q5_0 => &plain::Q5_0,
            Self::Q5_1 => &plain::Q5_1,
            Self::Q2K => &k_quants::Q2_K,
            Self::Q3K => &k_quants::Q3_K,
            Self::Q4K => &k_quants::Q4_K,
            Self::Q5K => &k_quants::Q5_K,
            Self::Q6K => &k_quants::Q6_K,
            Self::Iq1S => &i_quants::IQ1_S,
            Self::Iq1M => &i_quants::IQ1_M,
            Self::Iq2Xxs => &i_quants::IQ2_XXS,
            Self::Iq2Xs => &i_quants::IQ2_XS,
            Self::Iq2S => &i_quants::IQ2_S,
            Self::Iq3Xxs => &i_quants::IQ3_XXS,
            Self::Iq3S => &i_quants::IQ3_S,
            Self::Iq4Nl => &i_quants::IQ4_NL,
            Self::Iq4Xs => &i_quants::IQ4_XS,
            Self::Tq1_0 => &plain::TQ1_0,
            Self::Tq2_0 => &plain::TQ2_0,
            Self::Mxfp4 => &plain::MXFP4,
            Self::Nvfp4 => &plain::NVFP4,
        }
    }

    /// GGUF's name in lower case, such as `q4_k`.
    pub const fn name(self) -> &'static str {
        self.layout().name
    }

    /// The type with this [`name`](Self::name).
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|stored| stored.name() == name)
    }

    /// The values in a block.
    pub const fn block_values(self) -> usize {
        self.layout().values
    }

    /// The bytes in a block, its scale included.
    pub const fn block_bytes(self) -> usize {
        self.layout().bytes
    }

    /// The fields of a block, the scale first. Each bit of a block belongs to exactly one.
    pub const fn fields(self) -> &'static [Field] {
        self.layout().fields
    }

    /// The field that has this role, if there is one.
    pub fn field(self, role: Role) -> Option<&'static Field> {
        self.fields().iter().find(|field| field.role == role)
    }

    /// The item of `field` that the value at `index` of a block depends on.
    pub fn item_of(self, field: &Field, index: usize) -> usize {
        match field.role {
            Role::Digits => plain::ternary_place(index).0,
            _ => index * field.count / self.block_values(),
        }
    }

    /// The numbers that one block holds.
    ///
    /// # Panics
    /// If `bytes` is shorter than a block.
    pub fn unpack(self, bytes: &[u8]) -> Block {
        Block::unpack(self.fields(), bytes)
    }

    /// The value at `index` of an unpacked block of this type.
    ///
    /// # Panics
    /// If the block has no such value.
    pub fn value(self, block: &Block, index: usize) -> f32 {
        (self.layout().value)(block, index)
    }

    /// The values that an unpacked block of this type stands for.
    pub fn values(self, block: &Block) -> impl Iterator<Item = f32> {
        let layout = self.layout();
        (0..layout.values).map(|index| (layout.value)(block, index))
    }
}

/// `gguf.dequantize`: the values of each block, whatever its bits are.
///
/// ```
/// # use bitexact_oracle::gguf::{Type, dequantize};
/// let mut block = [0x88; 18];
/// block[..3].copy_from_slice(&[0x00, 0x40, 0xF0]);
/// let values = dequantize(&block, Type::Q4_0)?;
/// assert_eq!([values[0], values[1], values[16]], [-16.0, 0.0, 14.0]);
/// # Ok::<(), bitexact_oracle::Refusal>(())
/// ```
pub fn dequantize(blocks: &[u8], stored: Type) -> Result<Vec<f32>, Refusal> {
    require_blocks("blocks", blocks, stored.block_bytes())?;
    let mut values = Vec::new();
    for bytes in blocks.chunks(stored.block_bytes()) {
        values.extend(stored.values(&stored.unpack(bytes)));
    }
    Ok(values)
}
