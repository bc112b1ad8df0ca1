//! Writing a plane. Threads fill a draft, which is in rows whatever the layout.

use std::slice::ChunksMut;

use bitexact_api::quant::{Arrange, Axis, Stored};
use bitexact_api::{Dtype, Element, Tensor, bf16, f16};

use super::bits;
use super::plane::{Plane, Stream, copy_few, item};
use crate::Kernels;
use crate::backend::uncleared;
use crate::kernels::{PIECE, for_each, vectorized};

/// Memory that becomes a tensor without a copy.
trait Buffer {
    fn bytes_mut(&mut self) -> &mut [u8];
    fn into_tensor(self: Box<Self>, shape: &[usize]) -> Tensor;
}

impl<T: Element> Buffer for Vec<T> {
    fn bytes_mut(&mut self) -> &mut [u8] {
        bytemuck::cast_slice_mut(self)
    }

    fn into_tensor(self: Box<Self>, shape: &[usize]) -> Tensor {
        Tensor::new(shape, *self)
    }
}

fn buffer(dtype: Dtype, len: usize) -> Box<dyn Buffer> {
    match dtype {
        Dtype::F32 => Box::new(uncleared::<f32>(len)),
        Dtype::BF16 => Box::new(uncleared::<bf16>(len)),
        Dtype::F16 => Box::new(uncleared::<f16>(len)),
        Dtype::I32 => Box::new(uncleared::<i32>(len)),
        Dtype::U32 => Box::new(uncleared::<u32>(len)),
        Dtype::I16 => Box::new(uncleared::<i16>(len)),
        Dtype::U16 => Box::new(uncleared::<u16>(len)),
        Dtype::I8 => Box::new(uncleared::<i8>(len)),
        _ => Box::new(uncleared::<u8>(len)),
    }
}

impl Plane<'_> {
    /// The bytes in a row of the draft: its words, or its bare items if lines run along N.
    #[inline(always)]
    pub(super) fn draft_stride(&self) -> usize {
        match self.layout.pack {
            Axis::N => self.columns * self.item_bytes(),
            _ => self.width * self.word_bytes(),
        }
    }

    /// The bytes of the draft that this many columns fill, if they are whole runs and blocks.
    pub(super) fn draft_bytes(&self, columns: usize) -> usize {
        match self.layout.pack {
            Axis::N => columns * self.item_bytes(),
            _ => (self.bit(columns + self.layout.order[0])) / 8,
        }
    }

    /// Fills `draft`, which is a row or a part of one, with these items and any padding.
    pub(super) fn put(&self, kernels: &Kernels, items: &[u8], draft: &mut [u8]) {
        let bits = self.layout.bits;
        match if self.layout.pack == Axis::N { Stream::Verbatim } else { self.stream() } {
            Stream::Verbatim => {
                let (used, padding) = draft.split_at_mut(items.len());
                used.copy_from_slice(items);
                padding.fill(0);
            }
            Stream::Narrow { swapped } => {
                vectorized!(kernels, |simd| bits::squeeze(simd, items, bits, swapped, draft));
            }
            Stream::Irregular => {
                draft.fill(0);
                for (column, bytes) in items.chunks(self.item_bytes()).enumerate() {
                    bits::set(draft, self.bit(column), bits, item(bytes));
                }
            }
        }
    }

    /// Makes row `index` of the matrix of words from all the items, when lines run along N.
    #[inline(always)]
    fn join_rows(&self, items: &[u8], index: usize, words: &mut [u8]) {
        let order = &self.layout.order;
        let bits = self.layout.bits as usize;
        let (size, word) = (self.item_bytes(), self.word_bytes());
        let start = index * 8 * word;
        words.fill(0);
        for slot in start / bits..(start + 8 * word).div_ceil(bits) {
            let row = slot - slot % order.len() + order[slot % order.len()];
            if row >= self.rows {
                continue;
            }
            let items = &items[row * self.draft_stride()..][..self.draft_stride()];
            // A slot may have begun in the word before.
            let (up, down) =
                ((slot * bits).saturating_sub(start), start.saturating_sub(slot * bits));
            if (size, word) == (1, 4) {
                for (word, &item) in words.as_chunks_mut().0.iter_mut().zip(items) {
                    let part = u32::from(item) >> down << up;
                    *word = (u32::from_le_bytes(*word) | part).to_le_bytes();
                }
            } else {
                for (word, bytes) in words.chunks_mut(word).zip(items.chunks(size)) {
                    let part = (item(bytes) >> down << up).to_le_bytes();
                    word.iter_mut().zip(part).for_each(|(byte, part)| *byte |= part);
                }
            }
        }
    }
}

/// A tensor that is being written.
pub(super) struct Sink<'a> {
    plane: &'a Plane<'a>,
    shape: &'a [usize],
    output: Box<dyn Buffer>,
    /// `None` if the output is its own draft.
    draft: Option<Vec<u8>>,
}

impl<'a> Sink<'a> {
    /// The tensor of this name. If the format has none, nothing is written.
    pub(super) fn new(plane: &'a Plane, stored: &'a [Stored], name: &str) -> Self {
        let stored = stored.iter().find(|stored| stored.name == name);
        let shape = stored.map_or(&[0][..], |stored| &stored.shape);
        let is_direct = plane.is_row_major() && plane.layout.pack == Axis::K;
        let draft = (!is_direct).then(|| uncleared(plane.rows * plane.draft_stride()));
        Self { plane, shape, output: buffer(plane.layout.word, shape.iter().product()), draft }
    }

    pub(super) fn draft(&mut self) -> &mut [u8] {
        match &mut self.draft {
            Some(draft) => draft,
            None => self.output.bytes_mut(),
        }
    }

    /// The draft in pieces of this many bytes.
    pub(super) fn pieces(&mut self, bytes: usize) -> ChunksMut<'_, u8> {
        self.draft().chunks_mut(bytes.max(1))
    }

    pub(super) fn finish(mut self, kernels: &Kernels) -> Tensor {
        let (plane, output) = (self.plane, self.output.bytes_mut());
        match self.draft {
            Some(draft) if !draft.is_empty() => match plane.layout.pack {
                Axis::N if plane.is_row_major() => join(kernels, plane, &draft, output),
                Axis::N => {
                    let mut words = uncleared(plane.height * plane.width * plane.word_bytes());
                    join(kernels, plane, &draft, &mut words);
                    arrange(kernels, plane, &words, output);
                }
                _ => arrange(kernels, plane, &draft, output),
            },
            _ => {}
        }
        self.output.into_tensor(self.shape)
    }
}

fn join(kernels: &Kernels, plane: &Plane, items: &[u8], words: &mut [u8]) {
    let rows = words.chunks_mut(plane.width * plane.word_bytes()).enumerate();
    for_each!(kernels, rows, |_simd, (index, words)| plane.join_rows(items, index, words));
}

/// Transposes or swizzles the matrix of words.
fn arrange(kernels: &Kernels, plane: &Plane, words: &[u8], output: &mut [u8]) {
    let word = plane.word_bytes();
    if plane.layout.arrange == Arrange::Columns {
        let columns = PIECE.div_ceil(plane.height).next_multiple_of(32);
        let pieces = output.chunks_mut(columns * plane.height * word).enumerate();
        kernels.all_pieces(pieces, |(index, piece)| {
            bits::transpose(kernels, word, words, plane.width, index * columns, piece);
            true
        });
        return;
    }
    let stride = plane.width * word;
    let bands = output.chunks_mut(plane.swizzled(128, 0)).zip(words.chunks(128 * stride));
    kernels.all_pieces(bands, |(band, words)| {
        band.fill(0);
        for (r, row) in words.chunks(stride).enumerate() {
            for (tile, part) in row.chunks(4 * word).enumerate() {
                copy_few(part, &mut band[plane.swizzled(r, 4 * tile)..][..part.len()]);
            }
        }
        true
    });
}
