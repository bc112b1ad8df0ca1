//! `quant.dequantize`.

use std::ops::Range;

use bitexact_api::Dtype;
use bitexact_api::quant::Axis;

use super::Quantized;
use super::decode::{Row, Steps};
use super::floats::Float;
use super::groups::Groups;
use crate::error::Result;
use crate::isa::Isa;
use crate::kernels::{PIECE, for_each};
use crate::writer::{Stores, Writer};
use crate::{KernelError, Kernels};

/// The rows that are read together from a transposed tensor, so that whole cache lines are used.
const BAND: usize = 128;

impl Kernels {
    /// Fills `values` with whole rows of `from`, starting at `first_row`, as little-endian F32,
    /// BF16 or F16. Leading axes count as rows. Transposed formats, such as GPTQ and AWQ, are read
    /// fastest in multiples of 128 rows.
    pub fn dequantize(
        &self,
        from: &Quantized,
        first_row: usize,
        dtype: Dtype,
        values: &mut [u8],
    ) -> Result {
        let float = Float::of(dtype)?;
        let grid = &from.grid;
        let width = from.shape[from.shape.len() - 1];
        let count = values.len() / float.bytes();
        let first = first_row.saturating_mul(width);
        let left = (grid.rows * grid.columns).checked_sub(first);
        if !values.len().is_multiple_of(width * float.bytes())
            || left.is_none_or(|left| left < count)
        {
            let expected =
                format!("the bytes of whole rows of {:?} from row {first_row}", from.shape);
            return Err(KernelError::argument("values", &expected, values.len()));
        }
        if values.is_empty() {
            return Ok(());
        }

        let planes = &from.planes;
        let is_in_rows = [&planes.codes, &planes.scales, &planes.zeros].map(|p| p.is_row_major());
        let cuts_row = from.format.flat && is_in_rows == [true; 3];
        let per_piece = match (cuts_row, is_in_rows[0] && from.format.codes.pack == Axis::K) {
            (true, _) => PIECE,
            (false, true) => PIECE.next_multiple_of(grid.columns),
            (false, false) => PIECE.next_multiple_of(BAND * grid.columns),
        };
        let steps = Steps::new(self, from.format, float);
        let stores = Stores::suiting::<u8, u8>(&[], values);
        let pieces = values.chunks_mut(per_piece * float.bytes()).enumerate();
        for_each!(self, pieces, |simd, (index, values)| {
            let start = first + index * per_piece;
            let end = start + values.len() / float.bytes();
            let (rows, columns) = match from.format.flat {
                true => (0..1, start..end),
                false => (start / width..end / width, 0..width),
            };
            let groups = Groups::new(grid, from.g_idx.as_deref(), columns);
            self.read_rows(simd, from, &steps, rows, &groups, Writer::new(simd, stores, values))
        });
        Ok(())
    }

    fn read_rows<S: Isa>(
        &self,
        simd: S,
        from: &Quantized,
        steps: &Steps,
        rows: Range<usize>,
        groups: &Groups,
        mut values: Writer<S, u8>,
    ) {
        let block_rows = from.grid.block_rows;
        let mut codes = from.planes.codes.window(self, from.bytes("codes"), rows.clone());
        let mut blocks = from.blocks(self, groups, rows.clone());
        for index in rows.clone() {
            if index == rows.start || index.is_multiple_of(block_rows) {
                blocks.read(self, index / block_rows, groups);
            }
            let row = Row {
                len: groups.columns.len(),
                items: codes.row(self, index, groups.columns.clone()),
                scales: blocks.scales.by_column(groups),
                zeros: blocks.zeros.by_column(groups),
            };
            steps.read(simd, row, &mut values);
        }
    }
}
