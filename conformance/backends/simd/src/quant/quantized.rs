//! A quantised tensor's bytes, and reading a row of its scales and zero points.

use std::ops::Range;

use bitexact_api::quant::{Format, Grid, NESTED_BLOCK, Outer, ScaleType, Zero};

use super::element::{Integers, constant_zero};
use super::floats::load_scales;
use super::groups::{Groups, PerBlock};
use super::plane::{Planes, Window, item};
use crate::error::{Result, check_each, check_len};
use crate::kernels::vectorized;
use crate::lanes::{BLOCK, unload};
use crate::{KernelError, Kernels};

/// A quantised tensor as it is stored. It borrows little-endian bytes, at any alignment.
#[derive(Clone, Debug)]
pub struct Quantized<'a> {
    pub(crate) format: &'a Format,
    pub(crate) shape: Vec<usize>,
    pub(crate) grid: Grid,
    pub(super) planes: Planes<'a>,
    pub(super) g_idx: Option<Vec<i32>>,
    tensors: Vec<(&'static str, &'a [u8])>,
}

impl<'a> Quantized<'a> {
    /// Values of this shape, whose tensors `bytes` gives by the names of [`Format::stored`].
    /// Refuses a tensor that is missing or has the wrong length, and a group that does not exist.
    pub fn new(
        format: &'a Format,
        shape: &[usize],
        mut bytes: impl FnMut(&str) -> Option<&'a [u8]>,
    ) -> Result<Self> {
        let unusable = |_| KernelError::argument("shape", "one that the format can hold", shape);
        let grid = format.grid(shape).map_err(unusable)?;
        let mut tensors = Vec::new();
        for stored in format.stored(shape).map_err(unusable)? {
            let missing = || KernelError::argument(stored.name, "a tensor", format_args!("none"));
            let bytes = bytes(stored.name).ok_or_else(missing)?;
            check_len(stored.name, bytes, stored.dtype.byte_len(&stored.shape).unwrap_or(0))?;
            tensors.push((stored.name, bytes));
        }
        let planes = Planes::of(format, &grid);
        let mut this = Self { format, shape: shape.to_vec(), grid, planes, g_idx: None, tensors };
        if format.g_idx {
            let g_idx: Vec<i32> = bytemuck::pod_collect_to_vec(this.bytes("g_idx"));
            let exists = |group| usize::try_from(group).is_ok_and(|group| group < grid.across);
            check_each("g_idx", &g_idx, &format!("one of {} groups", grid.across), exists)?;
            this.g_idx = Some(g_idx);
        }
        Ok(this)
    }

    /// The tensor of this name, which is empty if the format has none.
    pub(crate) fn bytes(&self, name: &str) -> &'a [u8] {
        self.tensors.iter().find(|(known, _)| *known == name).map_or(&[], |(_, bytes)| bytes)
    }

    /// Calls `each` with every row's number, and its blocks' scales and zero points or biases.
    pub(crate) fn each_rows_blocks(
        &self,
        kernels: &Kernels,
        rows: Range<usize>,
        mut each: impl FnMut(usize, &[f32], &[f32]),
    ) {
        let groups = Groups::new(&self.grid, None, 0..self.grid.columns);
        let mut reader = self.blocks(kernels, &groups, rows.clone());
        for row in rows {
            let down = row / self.grid.block_rows;
            reader.read_scales(kernels, down, groups.blocks.clone());
            if self.format.has_zeros() {
                reader.read_zeros(kernels, down, groups.blocks.clone());
            }
            let across = self.grid.across;
            each(row, &reader.scales.blocks[..across], &reader.zeros.blocks[..across]);
        }
    }

    /// The blocks' scales and zeros for these rows of values.
    pub(super) fn blocks(
        &self,
        kernels: &Kernels,
        groups: &Groups,
        rows: Range<usize>,
    ) -> BlockReader<'_> {
        let tensors = [self.bytes("scales"), self.bytes("zeros")];
        let mut reader =
            BlockReader::new(kernels, self.format, &self.grid, &self.planes, tensors, groups, rows);
        reader.nested =
            ["nested_scales", "nested_table", "nested_offset"].map(|name| self.bytes(name));
        reader.outer = (self.format.outer != Outer::None).then(|| float(self.bytes("outer"), 0));
        reader
    }
}

#[inline(always)]
fn float(bytes: &[u8], index: usize) -> f32 {
    f32::from_le_bytes(bytes.as_chunks().0[index])
}

/// Reads one row of blocks at a time.
pub(super) struct BlockReader<'a> {
    format: &'a Format,
    across: usize,
    stored_scales: Window<'a>,
    stored_zeros: Window<'a>,
    nested: [&'a [u8]; 3],
    /// What is folded into each scale.
    outer: Option<f32>,
    pub(super) scales: PerBlock,
    /// Zero points or biases.
    pub(super) zeros: PerBlock,
}

impl<'a> BlockReader<'a> {
    pub(super) fn new(
        kernels: &Kernels,
        format: &'a Format,
        grid: &Grid,
        planes: &'a Planes,
        [scales, zeros]: [&'a [u8]; 2],
        groups: &Groups,
        rows: Range<usize>,
    ) -> Self {
        let rows = rows.start / grid.block_rows..rows.end.div_ceil(grid.block_rows);
        Self {
            format,
            across: grid.across,
            stored_scales: planes.scales.window(kernels, scales, rows.clone()),
            stored_zeros: planes.zeros.window(kernels, zeros, rows),
            nested: [&[]; 3],
            outer: None,
            scales: PerBlock::new(groups, 0.0),
            zeros: PerBlock::new(groups, constant_zero(format)),
        }
    }

    /// Fills `scales` and `zeros` from row `down` of the blocks.
    pub(super) fn read(&mut self, kernels: &Kernels, down: usize, groups: &Groups) {
        self.read_scales(kernels, down, groups.blocks.clone());
        self.scales.spread(groups);
        if self.format.has_zeros() {
            self.read_zeros(kernels, down, groups.blocks.clone());
            self.zeros.spread(groups);
        }
    }

    fn read_scales(&mut self, kernels: &Kernels, down: usize, blocks: Range<usize>) {
        let first = down * self.across + blocks.start;
        let padded = blocks.len().next_multiple_of(BLOCK);
        let items = self.stored_scales.row(kernels, down, blocks);
        let scales = &mut self.scales.blocks[..padded];
        if self.format.scale == ScaleType::Nested {
            let [maxima, table, offset] = self.nested;
            for (block, (scale, &byte)) in (first..).zip(scales.iter_mut().zip(items)) {
                let maximum = float(maxima, block / NESTED_BLOCK);
                *scale = float(table, byte.into()) * maximum + float(offset, 0);
            }
        } else {
            widen_scales(kernels, self.format.scale, items, scales);
        }
        match (self.outer, self.format.outer) {
            (Some(outer), Outer::Divides) => scales.iter_mut().for_each(|scale| *scale /= outer),
            (Some(outer), _) => scales.iter_mut().for_each(|scale| *scale *= outer),
            (None, _) => {}
        }
    }

    fn read_zeros(&mut self, kernels: &Kernels, down: usize, blocks: Range<usize>) {
        let format = self.format;
        let count = blocks.len();
        let items = self.stored_zeros.row(kernels, down, blocks);
        if format.zero == Zero::Bias {
            return widen_scales(
                kernels,
                format.scale,
                items,
                &mut self.zeros.blocks[..count.next_multiple_of(BLOCK)],
            );
        }
        let integers = Integers::of(&format.zeros, &format.element);
        let places = self.zeros.blocks.iter_mut();
        match items.len() / count {
            1 => places.zip(items).for_each(|(z, &slot)| *z = integers.read(slot.into()) as f32),
            size => {
                let slots = items.chunks(size).map(item);
                places.zip(slots).for_each(|(z, slot)| *z = integers.read(slot) as f32);
            }
        }
    }
}

fn widen_scales(kernels: &Kernels, kind: ScaleType, items: &[u8], scales: &mut [f32]) {
    vectorized!(kernels, |simd| {
        for (index, place) in scales.as_chunks_mut().0.iter_mut().enumerate() {
            *place = unload(load_scales(simd, kind, items, index));
        }
    });
}
