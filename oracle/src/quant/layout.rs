//! Where a matrix of items goes in a tensor's bytes.

use crate::refusal::{Refusal, require_shape};

/// How the matrix of words is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Arrange {
    /// Row by row.
    Rows,
    /// Column by column.
    Columns,
    /// In tiles of 128 rows and 4 columns, as cuBLAS's block scaling reads its scales. It is
    /// padded to whole tiles.
    Swizzled,
}

/// Items are offset and packed into lines of words, and the matrix of words is then arranged.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Layout {
    /// The width of an item, from 1 to 32.
    pub item_bits: u32,
    /// Whether an item is two's complement.
    pub signed: bool,
    /// What is added to each item. The sum is kept modulo 2^`slot_bits`.
    pub offset: i32,
    /// The width of a slot, from `item_bits` to 32. A line is a bit stream, first slot lowest.
    pub slot_bits: u32,
    /// Slot `i` of each run of this many holds the run's item `order[i]`.
    pub order: Vec<usize>,
    /// The size of a word. Each line is padded to whole words.
    pub word_bytes: usize,
    /// Whether a line is a column of items, and not a row.
    pub packs_columns: bool,
    /// Cuts each line into pieces of this many items, which are each padded as a line is.
    pub piece: Option<usize>,
    /// The matrix of words is padded to multiples of so many rows and columns.
    pub padding: [usize; 2],
    /// How the words are stored.
    pub arrange: Arrange,
}

impl Layout {
    /// Unsigned items of this width, packed row by row into bytes.
    pub fn new(item_bits: u32) -> Self {
        Self {
            item_bits,
            signed: false,
            offset: 0,
            slot_bits: item_bits,
            order: vec![0],
            word_bytes: 1,
            packs_columns: false,
            piece: None,
            padding: [1, 1],
            arrange: Arrange::Rows,
        }
    }

    /// The number of lines, and the items in each.
    fn lines(&self, [rows, columns]: [usize; 2]) -> (usize, usize) {
        if self.packs_columns { (columns, rows) } else { (rows, columns) }
    }

    fn piece_words(&self, items: usize) -> usize {
        let slots = items.next_multiple_of(self.order.len());
        (slots * self.slot_bits as usize).div_ceil(8 * self.word_bytes)
    }

    fn line_words(&self, items: usize) -> usize {
        match self.piece {
            Some(piece) => items.div_ceil(piece) * self.piece_words(piece),
            None => self.piece_words(items),
        }
    }

    /// The rows and columns of the padded matrix of words.
    fn words(&self, shape: [usize; 2]) -> [usize; 2] {
        let (lines, items) = self.lines(shape);
        let words = self.line_words(items);
        let [rows, columns] = if self.packs_columns { [words, lines] } else { [lines, words] };
        let tile = if self.arrange == Arrange::Swizzled { [128, 4] } else { self.padding };
        [rows.next_multiple_of(tile[0]), columns.next_multiple_of(tile[1])]
    }

    /// The bytes that a matrix of this shape takes.
    pub fn byte_len(&self, shape: [usize; 2]) -> usize {
        let [rows, columns] = self.words(shape);
        rows * columns * self.word_bytes
    }

    /// The first byte of a line's word.
    #[inline]
    fn address(&self, [rows, columns]: [usize; 2], line: usize, word: usize) -> usize {
        let (r, c) = if self.packs_columns { (word, line) } else { (line, word) };
        let index = match self.arrange {
            Arrange::Rows => r * columns + c,
            Arrange::Columns => c * rows + r,
            Arrange::Swizzled => {
                let tile = r / 128 * (columns / 4) + c / 4;
                tile * 512 + r % 32 * 16 + r % 128 / 32 * 4 + c % 4
            }
        };
        index * self.word_bytes
    }

    /// The first bit of each item's slot, within its line.
    fn slots(&self, items: usize) -> impl Iterator<Item = usize> {
        let run = self.order.len();
        let mut slot_in_run = vec![0; run];
        for (slot, &item) in self.order.iter().enumerate() {
            slot_in_run[item] = slot;
        }
        let piece = self.piece.unwrap_or(items).max(1);
        let piece_bits = self.piece_words(piece) * self.word_bytes * 8;
        (0..items).map(move |item| {
            let within = item % piece;
            let slot = within - within % run + slot_in_run[within % run];
            item / piece * piece_bits + slot * self.slot_bits as usize
        })
    }

    /// The row-major index of a line's item.
    #[inline]
    fn place(&self, [_, columns]: [usize; 2], line: usize, item: usize) -> usize {
        if self.packs_columns { item * columns + line } else { line * columns + item }
    }

    /// The first byte that holds a part of the item at a row-major index.
    pub fn byte_of(&self, shape: [usize; 2], index: usize) -> usize {
        let (row, column) = (index / shape[1], index % shape[1]);
        let (line, item) = if self.packs_columns { (column, row) } else { (row, column) };
        let byte = self.slots(self.lines(shape).1).nth(item).unwrap_or(0) / 8;
        self.address(self.words(shape), line, byte / self.word_bytes) + byte % self.word_bytes
    }

    /// The bytes of a row-major matrix of items. Padding is zero bits.
    ///
    /// ```
    /// let nibbles = bitexact_oracle::quant::Layout::new(4);
    /// assert_eq!(nibbles.pack(&[1, 2, 3], [1, 3])?, [0x21, 0x03]);
    /// # Ok::<(), bitexact_oracle::Refusal>(())
    /// ```
    pub fn pack(&self, items: &[i32], shape: [usize; 2]) -> Result<Vec<u8>, Refusal> {
        require_shape("items", items, &shape)?;
        let (lines, len) = self.lines(shape);
        let words = self.words(shape);
        let slots: Vec<usize> = self.slots(len).collect();
        let mut bytes = vec![0; self.byte_len(shape)];
        let mut stream = vec![0; self.line_words(len) * self.word_bytes];
        for line in 0..lines {
            stream.fill(0);
            for (item, &slot) in slots.iter().enumerate() {
                let sum = items[self.place(shape, line, item)].wrapping_add(self.offset);
                write_bits(&mut stream, slot, self.slot_bits, sum as u32);
            }
            for (word, content) in stream.chunks(self.word_bytes).enumerate() {
                let address = self.address(words, line, word);
                bytes[address..].iter_mut().zip(content).for_each(|(to, from)| *to = *from);
            }
        }
        Ok(bytes)
    }

    /// The row-major items in some bytes. Padding is ignored.
    pub fn unpack(&self, bytes: &[u8], shape: [usize; 2]) -> Result<Vec<i32>, Refusal> {
        require_shape("bytes", bytes, &[self.byte_len(shape)])?;
        let (lines, len) = self.lines(shape);
        let words = self.words(shape);
        let slots: Vec<usize> = self.slots(len).collect();
        let mut items = vec![0; lines * len];
        let mut stream = vec![0; self.line_words(len) * self.word_bytes];
        for line in 0..lines {
            for (word, content) in stream.chunks_mut(self.word_bytes).enumerate() {
                let address = self.address(words, line, word);
                content.iter_mut().zip(&bytes[address..]).for_each(|(to, from)| *to = *from);
            }
            for (item, &slot) in slots.iter().enumerate() {
                let sum = read_bits(&stream, slot, self.slot_bits);
                items[self.place(shape, line, item)] = self.item(sum);
            }
        }
        Ok(items)
    }

    /// The item in a slot.
    #[inline]
    fn item(&self, slot: u32) -> i32 {
        // Moving the item to the top drops what is above it. Moving it back extends any sign.
        let spare = 32 - self.item_bits;
        let at_top = slot.wrapping_sub(self.offset as u32) << spare;
        if self.signed { at_top as i32 >> spare } else { (at_top >> spare) as i32 }
    }
}

/// Sets `width` bits of a little-endian stream, which were 0, to the low bits of `value`.
#[inline]
fn write_bits(stream: &mut [u8], start: usize, width: u32, value: u32) {
    let mut rest = (u64::from(value) & ((1 << width) - 1)) << (start % 8);
    for byte in &mut stream[start / 8..(start + width as usize).div_ceil(8)] {
        *byte |= rest as u8;
        rest >>= 8;
    }
}

#[inline]
fn read_bits(stream: &[u8], start: usize, width: u32) -> u32 {
    let bytes = &stream[start / 8..(start + width as usize).div_ceil(8)];
    let joined = bytes.iter().rev().fold(0, |joined, &byte| joined << 8 | u64::from(byte));
    (joined >> (start % 8) & ((1 << width) - 1)) as u32
}
