//! Where codes, scales and zero points sit, and so the dtype and shape of each stored tensor.

use serde_json::Value;

use super::fields::{DescriptionError, Fields, Object, as_count, words};
use super::{Format, Outer, ScaleType};
use crate::Dtype;

/// The nested scales that share one of `nested_scales`.
pub const NESTED_BLOCK: usize = 256;

words! {
    /// The axis along which neighbours share a word.
    Axis {
        K = "k",
        N = "n",
    }
}

words! {
    /// How the matrix of words is stored.
    Arrange {
        /// As it is.
        Rows = "rows",
        /// Transposed.
        Columns = "columns",
        /// As one axis.
        Vector = "vector",
        /// Codes only: each block's part of a row is packed by itself, at full length.
        Blocks = "blocks",
        /// In tiles of 128 rows and 4 columns, padded with zeros, as Blackwell reads scales.
        Swizzled = "swizzled",
    }
}

/// How a matrix of items becomes a tensor: offset, pack into words, then arrange.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Layout {
    /// The tensor's dtype.
    pub word: Dtype,
    /// The width of each item's slot. A line of slots is a little-endian bit stream, first lowest.
    pub bits: u32,
    /// The axis that a line runs along.
    pub pack: Axis,
    /// Slot `i` of each run of this many holds the run's item `order[i]`. It is `[0]` if plain.
    pub order: Vec<usize>,
    /// What is added to an integer item. The sum is stored modulo 2^`bits`.
    pub offset: i32,
    /// How the words are stored.
    pub arrange: Arrange,
}

impl Layout {
    pub(super) fn plain(word: Dtype, bits: u32) -> Self {
        Self { word, bits, pack: Axis::K, order: vec![0], offset: 0, arrange: Arrange::Rows }
    }

    pub(super) fn changed(
        self,
        changes: &Object,
        tensor: &str,
        integers: bool,
    ) -> Result<Self, DescriptionError> {
        let mut fields = Fields::new(changes);
        let packs = self.word.bits() == 8;
        let plain_words = [Dtype::U8, Dtype::I8, Dtype::U16, Dtype::I16, Dtype::U32, Dtype::I32];
        let words = if packs { "U8, I8, U16, I16, U32 or I32" } else { self.word.name() };
        let word = fields.get("word", words, |value| {
            let word = Dtype::from_name(&value.as_str()?.to_uppercase())?;
            (word == self.word || packs && plain_words.contains(&word)).then_some(word)
        })?;
        let widest = if integers && tensor == "zeros" { 32 } else { self.bits.max(8) };
        let widths = format!("an integer from {} to {widest}", self.bits);
        let bits = fields.get("bits", &widths, |value| {
            u32::try_from(value.as_u64()?).ok().filter(|bits| (self.bits..=widest).contains(bits))
        })?;
        let pack = fields.word("pack")?;
        let order =
            fields.get("order", "each of 0 to n − 1 once, with n up to 256", parse_order)?;
        let offsets = if integers { "an integer from -255 to 255" } else { "0, but for integers" };
        let offset = fields.get("offset", offsets, |value| {
            let limit = if integers { 255 } else { 0 };
            value.as_i64().filter(|offset| (-limit..=limit).contains(offset)).map(|n| n as i32)
        })?;
        let arrange = fields.word("arrange")?;
        fields.finish()?;
        if arrange == Some(Arrange::Blocks) && tensor != "codes" {
            return Err(DescriptionError::new("arrange", "blocks is for codes only"));
        }
        Ok(Self {
            word: word.unwrap_or(self.word),
            bits: bits.unwrap_or(self.bits),
            pack: pack.unwrap_or(self.pack),
            order: order.unwrap_or(self.order),
            offset: offset.unwrap_or(self.offset),
            arrange: arrange.unwrap_or(self.arrange),
        })
    }

    /// The words in a line of this many items, once it is padded to whole runs and whole words.
    pub fn words(&self, items: usize) -> usize {
        (items.next_multiple_of(self.order.len()) * self.bits as usize).div_ceil(self.word.bits())
    }

    fn shape(&self, rows: usize, columns: usize, grid: &Grid) -> Vec<usize> {
        let (down, across) = match self.pack {
            Axis::K => (rows, self.words(columns)),
            Axis::N => (self.words(rows), columns),
        };
        match self.arrange {
            Arrange::Rows => vec![down, across],
            Arrange::Columns => vec![across, down],
            Arrange::Vector => vec![down * across],
            Arrange::Blocks => vec![rows, grid.across, self.words(grid.block_columns)],
            Arrange::Swizzled => vec![down.next_multiple_of(128), across.next_multiple_of(4)],
        }
    }

    fn keeps_rows(&self) -> bool {
        self.pack == Axis::K && matches!(self.arrange, Arrange::Rows | Arrange::Blocks)
    }
}

fn parse_order(value: &Value) -> Option<Vec<usize>> {
    let order: Vec<usize> = value.as_array()?.iter().map(as_count).collect::<Option<_>>()?;
    let usable = (1..=256).contains(&order.len());
    (usable && (0..order.len()).all(|item| order.contains(&item))).then_some(order)
}

/// A tensor as one matrix, cut into blocks. Leading axes are folded into the rows, and a flat
/// format has a single row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Grid {
    /// The rows of values.
    pub rows: usize,
    /// The values in each row.
    pub columns: usize,
    /// The rows of a whole block, at least 1.
    pub block_rows: usize,
    /// The columns of a whole block, at least 1.
    pub block_columns: usize,
    /// The rows of scales.
    pub down: usize,
    /// The scales in each of those rows.
    pub across: usize,
}

/// One of the tensors that hold a quantised tensor.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stored {
    /// Its name among a case's inputs or outputs.
    pub name: &'static str,
    /// Its dtype.
    pub dtype: Dtype,
    /// Its shape.
    pub shape: Vec<usize>,
}

impl Format {
    /// Whether values may have axes before N, given that N is a whole number of blocks.
    pub fn takes_leading_axes(&self) -> bool {
        let by_column = self.block.rows.is_none() && self.block.columns.is_some();
        let zeros_keep_rows = !self.has_zeros() || self.zeros.keeps_rows();
        self.flat
            || !by_column && self.codes.keeps_rows() && self.scales.keeps_rows() && zeros_keep_rows
    }

    /// How values of this shape are cut into blocks.
    pub fn grid(&self, shape: &[usize]) -> Result<Grid, DescriptionError> {
        let refuse = |expected| DescriptionError::expected("shape", expected, &shape.into());
        let [leading @ .., n, k] = shape else { return Err(refuse("at least two axes")) };
        // Padding multiplies a count by less than 2^17, and a slot has at most 2^5 bits.
        let count = shape.iter().try_fold(1usize << 23, |count, &n| count.checked_mul(n.max(1)));
        if count.is_none() {
            return Err(refuse("a shape whose size fits in memory"));
        }
        if !leading.is_empty() && !self.takes_leading_axes() {
            return Err(refuse("two axes, since this format is not stored by rows"));
        }
        if !leading.is_empty() && !n.is_multiple_of(self.block.rows.unwrap_or(1)) {
            return Err(refuse("two axes, or an N that is a whole number of blocks"));
        }
        let rows = leading.iter().product::<usize>() * n;
        let (rows, columns) = if self.flat { (1, rows * k) } else { (rows, *k) };
        Ok(Grid {
            rows,
            columns,
            block_rows: self.block.rows.unwrap_or(rows.max(1)),
            block_columns: self.block.columns.unwrap_or(columns.max(1)),
            down: self.block.rows.map_or(1, |block| rows.div_ceil(block)),
            across: self.block.columns.map_or(1, |block| columns.div_ceil(block)),
        })
    }

    /// The tensors that store values of this shape: `codes`, `scales`, then any others.
    pub fn stored(&self, shape: &[usize]) -> Result<Vec<Stored>, DescriptionError> {
        let grid = self.grid(shape)?;
        let row_axes = &shape[..shape.len() - 1];
        let mut block_axes = row_axes.to_vec();
        match self.block.rows {
            Some(rows) => block_axes[shape.len() - 2] = shape[shape.len() - 2].div_ceil(rows),
            None => block_axes.fill(1),
        }
        let laid_out = |name, layout: &Layout, rows, columns, axes: &[usize]| {
            let mut shape = layout.shape(rows, columns, &grid);
            if axes.len() > 1 && !self.flat {
                shape.splice(..1, axes.iter().copied());
            }
            Stored { name, dtype: layout.word, shape }
        };
        let plain = |name, dtype, shape: &[usize]| Stored { name, dtype, shape: shape.to_vec() };

        let mut stored = vec![
            laid_out("codes", &self.codes, grid.rows, grid.columns, row_axes),
            laid_out("scales", &self.scales, grid.down, grid.across, &block_axes),
        ];
        if self.has_zeros() {
            stored.push(laid_out("zeros", &self.zeros, grid.down, grid.across, &block_axes));
        }
        if self.outer != Outer::None {
            stored.push(plain("outer", Dtype::F32, &[]));
        }
        if self.g_idx {
            stored.push(plain("g_idx", Dtype::I32, &[grid.columns]));
        }
        if self.scale == ScaleType::Nested {
            let groups = (grid.down * grid.across).div_ceil(NESTED_BLOCK);
            stored.push(plain("nested_scales", Dtype::F32, &[groups]));
            stored.push(plain("nested_table", Dtype::F32, &[256]));
            stored.push(plain("nested_offset", Dtype::F32, &[]));
        }
        Ok(stored)
    }
}
