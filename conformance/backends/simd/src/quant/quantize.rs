//! `quant.quantize`.

use std::ops::Range;
use std::sync::Mutex;

use bitexact_api::quant::{Format, Grid, Outer, Quantize};
use bitexact_api::{Tensor, Tensors};

use super::blocks::Blocks;
use super::encode::{Row, Steps};
use super::extremes::Extremes;
use super::floats::Float;
use super::groups::Groups;
use super::plane::Planes;
use super::quantized::BlockReader;
use super::scale::Recipe;
use super::sink::Sink;
use crate::Kernels;
use crate::error::Result;
use crate::kernels::{PIECE, vectorized};
use crate::lanes::BLOCK;

/// All that the threads share.
struct Job<'a> {
    case: &'a Quantize<'a>,
    recipe: Recipe<'a>,
    steps: Steps,
    planes: &'a Planes<'a>,
    input: Float,
    /// The extremes of blocks that span several threads' pieces.
    measured: Option<Extremes>,
}

/// One thread's values, and its parts of the drafts of the outputs.
struct Piece<'a> {
    rows: Range<usize>,
    columns: Range<usize>,
    codes: &'a mut [u8],
    /// These two are empty if another piece writes them, or they are given.
    scales: &'a mut [u8],
    zeros: &'a mut [u8],
}

impl Kernels {
    /// Quantises in any dialect, and returns the tensors of [`Format::stored`].
    pub fn quantize(&self, case: &Quantize) -> Result<Tensors> {
        let Quantize { format, grid, stored, .. } = case;
        let input = Float::of(case.values.dtype())?;
        let planes = &Planes::of(format, grid);
        let mut recipe = Recipe::new(format, &case.dialect, input);
        if let Some(outer) = case.outer {
            recipe.outer = bytemuck::pod_read_unaligned(outer.bytes());
        } else if format.outer != Outer::None {
            let largest = self.largest_magnitude(case, input);
            recipe.outer = vectorized!(self, |simd| recipe.outer_for(simd, largest));
        }
        let steps = Steps::new(&recipe, input);
        let mut job = Job { case, recipe, steps, planes, input, measured: None };
        if format.block.rows.is_none() && case.scales.is_none() {
            let groups = Groups::new(grid, case.g_idx, 0..grid.columns);
            job.measured = Some(self.measure(case.values, input, &groups, recipe.is_signed()));
        }

        let mut codes = Sink::new(&planes.codes, stored, "codes");
        let mut scales = Sink::new(&planes.scales, stored, "scales");
        let mut zeros = Sink::new(&planes.zeros, stored, "zeros");
        let pieces = job.pieces(&mut codes, &mut scales, &mut zeros);
        self.all_pieces(pieces.into_iter(), |piece| {
            job.write(self, piece);
            true
        });

        let mut outputs = Tensors::one("codes", codes.finish(self));
        outputs.insert("scales", case.scales.cloned().unwrap_or_else(|| scales.finish(self)));
        if format.has_zeros() {
            outputs.insert("zeros", case.zeros.cloned().unwrap_or_else(|| zeros.finish(self)));
        }
        if format.outer != Outer::None {
            outputs.insert("outer", Tensor::scalar(recipe.outer));
        }
        if let Some(g_idx) = case.g_idx {
            outputs.insert("g_idx", Tensor::vector(g_idx.to_vec()));
        }
        Ok(outputs)
    }

    fn largest_magnitude(&self, case: &Quantize, input: Float) -> f32 {
        let groups = Groups::one_block(case.values.len().clamp(1, PIECE));
        let mut largest = [0.0; 8];
        self.measure(case.values, input, &groups, false).drain(
            self,
            &groups,
            &mut [],
            &mut largest,
        );
        largest[0]
    }

    /// The extremes of blocks that hold every row.
    fn measure(&self, values: &Tensor, input: Float, groups: &Groups, signed: bool) -> Extremes {
        let nothing = Extremes::new(groups, signed);
        let all = Mutex::new(nothing.clone());
        let stride = (groups.columns.len() * input.bytes()).max(1);
        self.all_pieces(values.bytes().chunks((4 * PIECE).next_multiple_of(stride)), |rows| {
            let mut extremes = nothing.clone();
            for row in rows.chunks(stride) {
                extremes.take(self, groups, input, row);
            }
            all.lock().expect("merging does not panic").merge(&extremes);
            true
        });
        all.into_inner().expect("merging does not panic")
    }
}

/// The rows and columns of a piece. Only a flat format's one row is cut.
fn piece_shape(format: &Format, grid: &Grid) -> (usize, usize) {
    if format.flat {
        // A cut then falls between words and runs in every layout.
        let runs = [&format.codes, &format.scales, &format.zeros].map(|layout| layout.order.len());
        return (
            1,
            PIECE.next_multiple_of(32 * runs.iter().product::<usize>() * grid.block_columns),
        );
    }
    let columns = grid.columns.max(1);
    (PIECE.div_ceil(columns).next_multiple_of(format.block.rows.unwrap_or(1)), columns)
}

impl Job<'_> {
    fn pieces<'s>(
        &self,
        codes: &'s mut Sink,
        scales: &'s mut Sink,
        zeros: &'s mut Sink,
    ) -> Vec<Piece<'s>> {
        let Quantize { format, grid, .. } = self.case;
        let (rows, columns) = piece_shape(format, grid);
        let Planes { codes: code_plane, scales: scale_plane, zeros: zero_plane } = self.planes;
        let [code_bytes, scale_bytes, zero_bytes] = if format.flat {
            let blocks = columns / grid.block_columns;
            [
                code_plane.draft_bytes(columns),
                scale_plane.draft_bytes(blocks),
                zero_plane.draft_bytes(blocks),
            ]
        } else {
            let down = rows.div_ceil(grid.block_rows);
            [
                rows * code_plane.draft_stride(),
                down * scale_plane.draft_stride(),
                down * zero_plane.draft_stride(),
            ]
        };
        let mut codes = codes.pieces(code_bytes);
        let mut scales = scales.pieces(scale_bytes);
        let mut zeros = zeros.pieces(zero_bytes);
        let mut pieces = Vec::new();
        // A block with no values still has a scale.
        for row in (0..grid.rows.max(grid.down)).step_by(rows) {
            for column in (0..grid.columns.max(grid.across)).step_by(columns) {
                pieces.push(Piece {
                    rows: row..(row + rows).min(grid.rows),
                    columns: column..(column + columns).min(grid.columns),
                    codes: codes.next().unwrap_or_default(),
                    scales: scales.next().unwrap_or_default(),
                    zeros: zeros.next().unwrap_or_default(),
                });
            }
        }
        pieces
    }

    fn write(&self, kernels: &Kernels, piece: Piece) {
        let Quantize { format, grid, .. } = self.case;
        let Piece { rows, columns, codes, scales, zeros } = piece;
        let Self { recipe, planes, .. } = self;
        let groups = &Groups::new(grid, self.case.g_idx, columns);
        let mut blocks = Blocks::new(recipe, planes, groups);
        let mut extremes = match &self.measured {
            Some(measured) => measured.clone(),
            None => Extremes::new(groups, recipe.is_signed()),
        };
        let mut given = self.case.scales.map(|scales| {
            let tensors = [scales.bytes(), self.case.zeros.map_or(&[][..], Tensor::bytes)];
            BlockReader::new(kernels, format, grid, planes, tensors, groups, rows.clone())
        });
        let mut codes = codes.chunks_mut(planes.codes.draft_stride().max(1));
        let mut scales = scales.chunks_mut(planes.scales.draft_stride().max(1));
        let mut zeros = zeros.chunks_mut(planes.zeros.draft_stride().max(1));
        let padded = groups.columns.len().next_multiple_of(BLOCK);
        let mut items = vec![0; padded * planes.codes.item_bytes()];

        for first in (rows.start..rows.end.max(rows.start + 1)).step_by(grid.block_rows) {
            let block_rows = first..(first + grid.block_rows).min(rows.end);
            if let Some(given) = &mut given {
                if block_rows.is_empty() {
                    return;
                }
                given.read(kernels, first / grid.block_rows, groups);
                blocks.adopt(kernels, recipe, groups, given);
            } else {
                for row in block_rows.clone().filter(|_| self.measured.is_none()) {
                    extremes.take(kernels, groups, self.input, self.values(groups, row));
                }
                blocks.choose(kernels, recipe, groups, &mut extremes);
                for (plane, items, draft) in [
                    (&planes.scales, &blocks.stored_scales, scales.next()),
                    (&planes.zeros, &blocks.stored_zeros, zeros.next()),
                ] {
                    if let Some(draft) = draft {
                        plane.put(
                            kernels,
                            &items[..groups.blocks.len() * plane.item_bytes()],
                            draft,
                        );
                    }
                }
            }
            for (index, draft) in block_rows.zip(&mut codes) {
                let row = self.row(groups, &blocks, index);
                self.steps.write(kernels, row, &planes.codes, &mut items, draft);
            }
        }
    }

    /// Where a piece's part of a row lies among all the values.
    fn span(&self, groups: &Groups, row: usize) -> Range<usize> {
        let start = row * self.case.grid.columns;
        start + groups.columns.start..start + groups.columns.end
    }

    fn values(&self, groups: &Groups, row: usize) -> &[u8] {
        let Range { start, end } = self.span(groups, row);
        &self.case.values.bytes()[start * self.input.bytes()..end * self.input.bytes()]
    }

    fn row<'s>(&'s self, groups: &'s Groups, blocks: &'s Blocks, index: usize) -> Row<'s> {
        let values = self.values(groups, index);
        Row {
            values,
            random: self.case.random.map(|random| &random[self.span(groups, index)]),
            factors: blocks.factors.by_column(groups),
            zeros: blocks.zeros.by_column(groups),
            ahead: values.len(),
        }
    }
}
