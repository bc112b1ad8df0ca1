//! A matrix of codes, scales or zero points in its layout, and reading its rows.
//!
//! Outside a plane, an item is its slot's bits in one, two or four bytes.

use std::borrow::Cow;
use std::ops::Range;

use bitexact_api::quant::{Arrange, Axis, Format, Grid, Layout};

use super::bits::{self, STEP};
use crate::Kernels;
use crate::backend::uncleared;
use crate::kernels::vectorized;

/// The geometry of one stored tensor.
#[derive(Clone, Debug)]
pub(super) struct Plane<'a> {
    pub(super) layout: &'a Layout,
    pub(super) rows: usize,
    pub(super) columns: usize,
    /// The rows of the matrix of words.
    pub(super) height: usize,
    /// Its columns.
    pub(super) width: usize,
    /// The slot of each item of a run: the inverse of the layout's order.
    slots: Vec<usize>,
    /// The items of a block, if padding comes between blocks.
    padded_block: Option<usize>,
}

/// The planes of a format.
#[derive(Clone, Debug)]
pub(super) struct Planes<'a> {
    pub(super) codes: Plane<'a>,
    pub(super) scales: Plane<'a>,
    /// It has no columns if the format has no zeros.
    pub(super) zeros: Plane<'a>,
}

impl<'a> Planes<'a> {
    pub(super) fn of(format: &'a Format, grid: &Grid) -> Self {
        let zeros_across = if format.has_zeros() { grid.across } else { 0 };
        Self {
            codes: Plane::new(&format.codes, [grid.rows, grid.columns], grid),
            scales: Plane::new(&format.scales, [grid.down, grid.across], grid),
            zeros: Plane::new(&format.zeros, [grid.down, zeros_across], grid),
        }
    }
}

impl<'a> Plane<'a> {
    fn new(layout: &'a Layout, [rows, columns]: [usize; 2], grid: &Grid) -> Self {
        let by_blocks = layout.arrange == Arrange::Blocks;
        let block = grid.block_columns;
        let (height, width) = match layout.pack {
            Axis::N => (layout.words(rows), columns),
            _ if by_blocks => (rows, grid.across * layout.words(block)),
            _ => (rows, layout.words(columns)),
        };
        let is_tight = layout.words(block) * layout.word.bits() == block * layout.bits as usize
            && block.is_multiple_of(layout.order.len());
        let mut slots = vec![0; layout.order.len()];
        layout.order.iter().enumerate().for_each(|(slot, &item)| slots[item] = slot);
        let padded_block = (by_blocks && !is_tight).then_some(block);
        Self { layout, rows, columns, height, width, slots, padded_block }
    }

    #[inline(always)]
    pub(super) fn word_bytes(&self) -> usize {
        self.layout.word.bits() / 8
    }

    #[inline(always)]
    pub(super) fn item_bytes(&self) -> usize {
        (self.layout.bits as usize).div_ceil(8).next_power_of_two()
    }

    /// Whether the tensor is the matrix of words as it is.
    pub(super) fn is_row_major(&self) -> bool {
        match self.layout.arrange {
            Arrange::Columns => self.height <= 1 || self.width <= 1,
            arrange => arrange != Arrange::Swizzled || self.height == 0 || self.width == 0,
        }
    }

    /// Where in its line an item's slot starts, in bits.
    #[inline(always)]
    pub(super) fn bit(&self, item: usize) -> usize {
        let (start, item) = match self.padded_block {
            Some(block) => (item / block * self.layout.words(block), item % block),
            None => (0, item),
        };
        let within = item % self.slots.len();
        let slot = item - within + self.slots[within];
        start * self.layout.word.bits() + slot * self.layout.bits as usize
    }

    /// How a line that runs along K is best taken apart.
    #[inline(always)]
    pub(super) fn stream(&self) -> Stream {
        let bits = self.layout.bits as usize;
        match (self.padded_block, &self.slots[..]) {
            (None, [0]) if bits == 8 * self.item_bytes() => Stream::Verbatim,
            (None, [0]) if bits < 8 => Stream::Narrow { swapped: false },
            (None, [1, 0]) if bits == 4 => Stream::Narrow { swapped: true },
            _ => Stream::Irregular,
        }
    }

    /// Where the swizzle puts a word, in bytes.
    #[inline(always)]
    pub(super) fn swizzled(&self, r: usize, c: usize) -> usize {
        let tile = r / 128 * self.width.div_ceil(4) + c / 4;
        (tile * 512 + r % 32 * 16 + r % 128 / 32 * 4 + c % 4) * self.word_bytes()
    }

    /// Prepares to read these rows of `tensor`.
    pub(super) fn window(
        &'a self,
        kernels: &Kernels,
        tensor: &'a [u8],
        rows: Range<usize>,
    ) -> Window<'a> {
        let run = self.slots.len();
        let word_rows = match self.layout.pack {
            Axis::N => {
                let first_bit = rows.start / run * run * self.layout.bits as usize;
                first_bit / self.layout.word.bits()..self.layout.words(rows.end)
            }
            _ => rows,
        };
        let word = self.word_bytes();
        let stride = self.width * word;
        let words = if self.is_row_major() {
            Cow::Borrowed(&tensor[word_rows.start * stride..word_rows.end * stride])
        } else {
            let mut words = uncleared(word_rows.len() * stride);
            if self.layout.arrange == Arrange::Columns {
                bits::transpose(kernels, word, tensor, self.height, word_rows.start, &mut words);
            } else {
                for (r, row) in word_rows.clone().zip(words.chunks_mut(stride)) {
                    for (tile, part) in row.chunks_mut(4 * word).enumerate() {
                        copy_few(&tensor[self.swizzled(r, 4 * tile)..][..part.len()], part);
                    }
                }
            }
            Cow::Owned(words)
        };
        Window { plane: self, words, first: word_rows.start, stride, items: Vec::new() }
    }
}

/// Copies a swizzled tile's row, which is nearly always four bytes, without calling `memcpy`.
#[inline(always)]
pub(super) fn copy_few(from: &[u8], to: &mut [u8]) {
    match (<[u8; 4]>::try_from(from), to.first_chunk_mut()) {
        (Ok(four), Some(place)) => *place = four,
        _ => to.copy_from_slice(from),
    }
}

/// The kinds of line that have code of their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stream {
    /// Whole bytes, in order.
    Verbatim,
    /// Slots of fewer than 8 bits, in order or as swapped halves of bytes.
    Narrow { swapped: bool },
    /// Anything else, which is done one slot at a time.
    Irregular,
}

/// Some rows of a plane.
pub(super) struct Window<'a> {
    plane: &'a Plane<'a>,
    /// Rows of the matrix of words, from row `first`.
    words: Cow<'a, [u8]>,
    first: usize,
    stride: usize,
    items: Vec<u8>,
}

impl Window<'_> {
    /// The items at these columns of a row.
    pub(super) fn row(&mut self, kernels: &Kernels, row: usize, columns: Range<usize>) -> &[u8] {
        let plane = self.plane;
        let bits = plane.layout.bits;
        let size = plane.item_bytes();
        if plane.layout.pack == Axis::N {
            vectorized!(kernels, |_simd| self.across_lines(row, columns));
            return &self.items;
        }
        let line = &self.words[(row - self.first) * self.stride..][..self.stride];
        match plane.stream() {
            Stream::Verbatim => &line[columns.start * size..columns.end * size],
            Stream::Narrow { swapped } => {
                let skipped = columns.start % 8;
                let stream = &line[columns.start / 8 * bits as usize..];
                self.items.resize((skipped + columns.len()).next_multiple_of(STEP), 0);
                let items = &mut self.items[..];
                vectorized!(kernels, |simd| bits::spread(simd, stream, bits, swapped, items));
                &self.items[skipped..][..columns.len()]
            }
            Stream::Irregular => {
                self.items.clear();
                for column in columns {
                    let slot = bits::get(plane.bit(column), bits, |at| line[at]);
                    self.items.extend(&slot.to_le_bytes()[..size]);
                }
                &self.items
            }
        }
    }

    /// A row whose items are each in another line, at the same place.
    #[inline(always)]
    fn across_lines(&mut self, row: usize, columns: Range<usize>) {
        let bits = self.plane.layout.bits;
        let size = self.plane.item_bytes();
        let word = self.plane.word_bytes();
        let at = self.plane.bit(row);
        let shift = at % (8 * word);
        let words = &self.words[(at / (8 * word) - self.first) * self.stride..];
        self.items.resize(columns.len() * size, 0);
        if word == 4 && size == 1 && shift + bits as usize <= 32 {
            let mask = bits::mask(bits);
            for (item, word) in self.items.iter_mut().zip(&words.as_chunks().0[columns]) {
                *item = (u32::from_le_bytes(*word) >> shift & mask) as u8;
            }
            return;
        }
        for (item, column) in self.items.chunks_mut(size).zip(columns) {
            let byte = |at| words[at / word * self.stride + column * word + at % word];
            item.copy_from_slice(&bits::get(shift, bits, byte).to_le_bytes()[..size]);
        }
    }
}

/// The item that `bytes` holds.
#[inline(always)]
pub(super) fn item(bytes: &[u8]) -> u32 {
    bytes.iter().rev().fold(0, |item, &byte| item << 8 | u32::from(byte))
}
