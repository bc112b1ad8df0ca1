//! One matrix to be written or read, in the oracle's terms.

use bitexact_api::{BackendError, Tensors};
use bitexact_oracle::quant::{Blocks, Given, Layout, Nested, Quantized, Reader, Writer};

use super::change::{changed_reader, changed_writer};
use super::{Change, Edit};
use crate::op::refused;

/// Where each kind of item goes.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::ops) struct Layouts {
    pub(in crate::ops) codes: Layout,
    pub(in crate::ops) scales: Layout,
    pub(in crate::ops) zeros: Option<Layout>,
}

/// A quantised matrix once it is laid out.
#[derive(Clone, Debug, Default)]
pub(in crate::ops) struct Bytes {
    pub(in crate::ops) codes: Vec<u8>,
    pub(in crate::ops) scales: Vec<u8>,
    pub(in crate::ops) zeros: Vec<u8>,
    pub(in crate::ops) outer: Option<f32>,
}

impl Bytes {
    /// From the tensors `codes`, `scales` and `zeros`, as far as they are there.
    pub(in crate::ops) fn of(tensors: &Tensors) -> Self {
        let of = |name| tensors.get(name).map_or(Vec::new(), |tensor| tensor.bytes().to_vec());
        Self { codes: of("codes"), scales: of("scales"), zeros: of("zeros"), outer: None }
    }
}

impl Layouts {
    /// Codes in this layout, and one scale of so many bits for each block.
    pub(in crate::ops) fn new(codes: Layout, scale_bits: u32) -> Self {
        Self { codes, scales: Layout::new(scale_bits), zeros: None }
    }

    pub(in crate::ops) fn changed(&self, changes: &[&Change]) -> Self {
        let mut layouts = self.clone();
        for change in changes {
            if let Edit::Layouts(edit) = change.edit {
                edit(&mut layouts);
            }
        }
        layouts
    }

    pub(in crate::ops) fn pack(
        &self,
        items: &Quantized,
        blocks: &Blocks,
    ) -> Result<Bytes, BackendError> {
        let zeros = self.zeros.as_ref().map(|zeros| zeros.pack(&items.zeros, blocks.counts()));
        Ok(Bytes {
            codes: self.codes.pack(&items.codes, blocks.shape()).map_err(refused)?,
            scales: self.scales.pack(&items.scales, blocks.counts()).map_err(refused)?,
            zeros: zeros.transpose().map_err(refused)?.unwrap_or_default(),
            outer: items.outer,
        })
    }

    pub(in crate::ops) fn unpack(
        &self,
        bytes: &Bytes,
        blocks: &Blocks,
    ) -> Result<Quantized, BackendError> {
        let zeros = self.zeros.as_ref().map(|zeros| zeros.unpack(&bytes.zeros, blocks.counts()));
        let mut items = Quantized::default();
        items.codes = self.codes.unpack(&bytes.codes, blocks.shape()).map_err(refused)?;
        items.scales = self.scales.unpack(&bytes.scales, blocks.counts()).map_err(refused)?;
        items.zeros = zeros.transpose().map_err(refused)?.unwrap_or_default();
        items.outer = bytes.outer;
        Ok(items)
    }
}

/// A matrix to quantise.
#[derive(Clone)]
pub(in crate::ops) struct Task {
    pub(in crate::ops) writer: Writer,
    pub(in crate::ops) layouts: Layouts,
    pub(in crate::ops) blocks: Blocks,
    pub(in crate::ops) values: Vec<f32>,
    pub(in crate::ops) given: Given,
}

impl Task {
    /// One row, in blocks of `block` values.
    pub(in crate::ops) fn row(
        writer: Writer,
        layouts: Layouts,
        values: Vec<f32>,
        block: usize,
    ) -> Self {
        let blocks = Blocks::new([1, values.len()], [1, block]);
        Self { writer, layouts, blocks, values, given: Given::default() }
    }

    pub(in crate::ops) fn items(&self, changes: &[&Change]) -> Result<Quantized, BackendError> {
        let writer = changed_writer(self.writer, changes);
        writer.quantize(&self.blocks, &self.values, &self.given).map_err(refused)
    }

    pub(in crate::ops) fn write(&self, changes: &[&Change]) -> Result<Bytes, BackendError> {
        self.layouts.changed(changes).pack(&self.items(changes)?, &self.blocks)
    }

    /// The task of a kernel that finds each scale from `len` values in a row, though a row's last
    /// block may be shorter.
    pub(in crate::ops) fn reading_on(mut self, len: usize) -> Self {
        let scale = |block| {
            let start = self.blocks.places(block).next().unwrap_or(0);
            let end = start.saturating_add(len).min(self.values.len());
            self.writer.scaling(&self.values[start..end], 1.0).item
        };
        self.given.scales = Some((0..self.blocks.count()).map(scale).collect());
        self
    }
}

/// A matrix to dequantise.
pub(in crate::ops) struct Reading<'a> {
    pub(in crate::ops) reader: Reader,
    pub(in crate::ops) layouts: Layouts,
    pub(in crate::ops) blocks: Blocks,
    pub(in crate::ops) bytes: Bytes,
    pub(in crate::ops) nested: Option<Nested<'a>>,
}

impl Reading<'_> {
    pub(in crate::ops) fn read(&self, changes: &[&Change]) -> Result<Vec<f32>, BackendError> {
        let items = self.layouts.changed(changes).unpack(&self.bytes, &self.blocks)?;
        let reader = changed_reader(self.reader, changes);
        reader.dequantize(&self.blocks, &items, self.nested.as_ref()).map_err(refused)
    }
}
