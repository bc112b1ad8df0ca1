//! A matrix seen as [down, a block's rows, across, a block's columns].

use bitexact_api::quant::Grid;
use tch::{Kind, Tensor};

use crate::call::Call;

pub(super) struct Blocks {
    rows: i64,
    columns: i64,
    /// With `g_idx`, each column counts as a block here.
    shape: [i64; 4],
    across: i64,
    g_idx: Option<Tensor>,
}

impl Blocks {
    pub(super) fn new(call: &Call<'_>, grid: &Grid, has_g_idx: bool) -> Self {
        let block_rows = grid.block_rows.min(grid.rows);
        let shape = match has_g_idx {
            true => [grid.down, block_rows, grid.columns, 1],
            false => [grid.down, block_rows, grid.across, grid.block_columns.min(grid.columns)],
        };
        Self {
            rows: grid.rows as i64,
            columns: grid.columns as i64,
            shape: shape.map(|extent| extent as i64),
            across: grid.across as i64,
            g_idx: has_g_idx.then(|| call["g_idx"].to_kind(Kind::Int64)),
        }
    }

    /// A short block repeats its last row and column, which leaves its extremes as they are.
    pub(super) fn cut(&self, tensor: &Tensor) -> Tensor {
        let [down, block_rows, across, block_columns] = self.shape;
        let mut matrix = tensor.reshape([self.rows, self.columns]);
        for (axis, whole) in [(0, down * block_rows), (1, across * block_columns)] {
            let extent = matrix.size()[axis as usize];
            if whole > extent {
                let indices = Tensor::arange(whole, (Kind::Int64, matrix.device()));
                matrix = matrix.index_select(axis, &indices.clamp_max(extent - 1));
            }
        }
        matrix.reshape(self.shape)
    }

    /// The inverse of [`Blocks::cut`].
    pub(super) fn matrix(&self, blocks: &Tensor) -> Tensor {
        let [down, block_rows, across, block_columns] = self.shape;
        let whole = blocks.reshape([down * block_rows, across * block_columns]);
        whole.narrow(0, 0, self.rows).narrow(1, 0, self.columns)
    }

    /// One number for each block, in a shape that broadcasts against the blocks.
    pub(super) fn spread(&self, per_block: &Tensor) -> Tensor {
        let [down, _, across, _] = self.shape;
        match &self.g_idx {
            Some(g_idx) => per_block.index_select(1, g_idx).reshape([down, 1, across, 1]),
            None => per_block.reshape([down, 1, across, 1]),
        }
    }

    /// The least and the greatest value of each block, which are 0 if it is empty.
    pub(super) fn extremes(&self, blocks: &Tensor) -> (Tensor, Tensor) {
        let zeros = Tensor::zeros([self.shape[0], self.across], (Kind::Float, blocks.device()));
        if blocks.numel() == 0 {
            return (zeros.shallow_clone(), zeros);
        }
        let Some(g_idx) = &self.g_idx else {
            return (blocks.amin([1, 3].as_slice(), false), blocks.amax([1, 3].as_slice(), false));
        };
        let values = self.matrix(blocks);
        let groups = g_idx.expand_as(&values);
        let reduce = |how| zeros.internal_scatter_reduce(1, &groups, &values, how, false);
        (reduce("amin"), reduce("amax"))
    }
}
