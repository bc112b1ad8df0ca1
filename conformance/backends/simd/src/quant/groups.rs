//! Which block each column of a row is in, and one number a block seen as one a column.

use std::iter::repeat_n;
use std::ops::Range;

use bitexact_api::quant::Grid;
use fearless_simd::{f32x8, prelude::*};

use crate::lanes::{BLOCK, Floats, load};

/// The columns over which a block's number is broadcast, and not copied for each.
pub(super) const RUN: usize = BLOCK / 2;

/// Some columns of a row, and their blocks.
#[derive(Clone, Debug)]
pub(super) struct Groups {
    pub(super) columns: Range<usize>,
    pub(super) blocks: Range<usize>,
    pub(super) block_columns: usize,
    /// Whether each run of [`RUN`] columns is within a block.
    pub(super) is_regular: bool,
    pub(super) has_g_idx: bool,
    /// The block of each run if they are regular, or of each column if they are short or
    /// scattered. All count from the first.
    pub(super) owners: Vec<u32>,
}

impl Groups {
    /// With `g_idx`, `columns` must be the whole row.
    pub(super) fn new(grid: &Grid, g_idx: Option<&[i32]>, columns: Range<usize>) -> Self {
        let Grid { block_columns, across, .. } = *grid;
        let Range { start, end } = columns;
        let blocks =
            if across == 1 { 0..1 } else { start / block_columns..end.div_ceil(block_columns) };
        let is_aligned = block_columns.is_multiple_of(RUN) && start.is_multiple_of(RUN);
        let is_regular = across == 1 || is_aligned && g_idx.is_none();
        let mut owners = Vec::new();
        match g_idx {
            Some(g_idx) if !is_regular => owners.extend(g_idx.iter().map(|&block| block as u32)),
            // Long blocks are spread over their columns without this table.
            None if !is_regular && block_columns >= RUN => {}
            _ => {
                for (index, block) in blocks.clone().enumerate() {
                    let first = block * block_columns;
                    let len = (first + block_columns).min(end) - first.max(start);
                    let count = if is_regular { len.div_ceil(RUN) } else { len };
                    owners.extend(repeat_n(index as u32, count));
                }
            }
        }
        if is_regular {
            owners.resize(owners.len().next_multiple_of(2), 0);
        }
        Self { columns, blocks, block_columns, is_regular, has_g_idx: g_idx.is_some(), owners }
    }

    /// Whether a block's values lie together and fill a run, so that a loop over blocks pays.
    pub(super) fn has_long_blocks(&self) -> bool {
        self.is_regular || !self.has_g_idx && self.block_columns >= RUN
    }

    /// A row that is all one block, for finding its extremes.
    pub(super) fn one_block(columns: usize) -> Self {
        Self {
            columns: 0..columns,
            blocks: 0..1,
            block_columns: columns,
            is_regular: true,
            has_g_idx: false,
            owners: Vec::new(),
        }
    }
}

/// A number for each block of a row.
pub(super) struct PerBlock {
    /// Padded to whole blocks of vectors.
    pub(super) blocks: Vec<f32>,
    columns: Vec<f32>,
}

impl PerBlock {
    pub(super) fn new(groups: &Groups, value: f32) -> Self {
        let columns = if groups.is_regular { 0 } else { groups.columns.len() };
        let len = groups.blocks.len().next_multiple_of(BLOCK);
        let len = if groups.is_regular { len } else { len.next_power_of_two() };
        Self { blocks: vec![value; len], columns: vec![value; columns.next_multiple_of(BLOCK)] }
    }

    /// Call this after changing `blocks`.
    pub(super) fn spread(&mut self, groups: &Groups) {
        if groups.is_regular {
            return;
        }
        if groups.has_long_blocks() {
            let Groups { block_columns, columns, .. } = groups;
            let first = (block_columns - columns.start % block_columns).min(columns.len());
            let (head, rest) = self.columns.split_at_mut(first);
            head.fill(self.blocks[0]);
            for (places, &number) in rest.chunks_mut(*block_columns).zip(&self.blocks[1..]) {
                places.fill(number);
            }
            return;
        }
        // The length is a power of two, so masking an index saves checking it.
        let blocks = &self.blocks[..];
        let last = blocks.len() - 1;
        for (place, &owner) in self.columns.iter_mut().zip(&groups.owners) {
            *place = blocks[..=last][owner as usize & last];
        }
    }

    pub(super) fn by_column<'a>(&'a self, groups: &'a Groups) -> PerColumn<'a> {
        match groups.is_regular {
            true => PerColumn::Runs { owners: groups.owners.as_chunks().0, blocks: &self.blocks },
            false => PerColumn::Columns(self.columns.as_chunks().0),
        }
    }
}

/// The same numbers, for each column.
#[derive(Clone, Copy)]
pub(super) enum PerColumn<'a> {
    Runs { owners: &'a [[u32; 2]], blocks: &'a [f32] },
    Columns(&'a [[f32; BLOCK]]),
}

impl PerColumn<'_> {
    /// The numbers for the 32 columns from `32 * index`.
    #[inline(always)]
    pub(super) fn at<S: Simd>(self, simd: S, index: usize) -> Floats<S> {
        match self {
            Self::Runs { owners, blocks } => {
                let first = f32x8::splat(simd, blocks[owners[index][0] as usize]);
                let second = f32x8::splat(simd, blocks[owners[index][1] as usize]);
                [first, first, second, second]
            }
            Self::Columns(columns) => load(simd, &columns[index]),
        }
    }
}

/// [`each!`](crate::lanes::each) over two blocks of vectors.
macro_rules! both {
    ($left:expr, $right:expr, |$x:ident, $y:ident| $body:expr $(,)?) => {{
        let ([a, b, c, d], [e, f, g, h]) = ($left, $right);
        $crate::lanes::each!([(a, e), (b, f), (c, g), (d, h)], |pair| {
            let ($x, $y) = pair;
            $body
        })
    }};
}

pub(super) use both;
