//! Which values of a matrix share a scale.

use crate::refusal::{Refusal, require_shape};

/// A row-major matrix cut into blocks, which are numbered row by row. The last block along each
/// axis may be short.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Blocks {
    shape: [usize; 2],
    block: [usize; 2],
    counts: [usize; 2],
    /// The columns of each group, where `g_idx` picks them.
    groups: Option<Vec<Vec<usize>>>,
}

impl Blocks {
    /// A matrix of `shape` in blocks of `block`. An extent of 0 in `block` is the whole axis,
    /// which has one block even if it is empty.
    pub fn new(shape: [usize; 2], block: [usize; 2]) -> Self {
        let count = |axis: usize| match block[axis] {
            0 => 1,
            extent => shape[axis].div_ceil(extent),
        };
        let extent = |axis: usize| if block[axis] == 0 { shape[axis] } else { block[axis] };
        Self { shape, block: [extent(0), extent(1)], counts: [count(0), count(1)], groups: None }
    }

    /// The same, but column `k` belongs to group `g_idx[k]`, as with GPTQ's `desc_act`.
    pub fn grouped(self, g_idx: &[i32]) -> Result<Self, Refusal> {
        require_shape("g_idx", g_idx, &[self.shape[1]])?;
        let mut groups = vec![Vec::new(); self.counts[1]];
        for (column, &group) in g_idx.iter().enumerate() {
            let Some(columns) = groups.get_mut(group as usize) else {
                let expected = format_args!("one of {} groups", self.counts[1]);
                return Err(Refusal::at("g_idx", column, expected, group));
            };
            columns.push(column);
        }
        Ok(Self { groups: Some(groups), ..self })
    }

    /// The rows and columns of values.
    pub fn shape(&self) -> [usize; 2] {
        self.shape
    }

    /// The rows and columns of a whole block.
    pub fn block(&self) -> [usize; 2] {
        self.block
    }

    /// The rows and columns of blocks.
    pub fn counts(&self) -> [usize; 2] {
        self.counts
    }

    /// The number of blocks.
    pub fn count(&self) -> usize {
        self.counts[0] * self.counts[1]
    }

    /// The flat index of each value of a block, row by row.
    pub fn places(&self, block: usize) -> impl Iterator<Item = usize> {
        let span = |axis: usize, index: usize| {
            index * self.block[axis]..((index + 1) * self.block[axis]).min(self.shape[axis])
        };
        let rows = span(0, block / self.counts[1]);
        let group = block % self.counts[1];
        let picked = self.groups.as_ref().map(|groups| &groups[group]);
        let columns = picked.map_or(span(1, group), |picked| 0..picked.len());
        let width = self.shape[1];
        rows.flat_map(move |row| {
            columns.clone().map(move |at| row * width + picked.map_or(at, |picked| picked[at]))
        })
    }

    /// Replaces the contents of `into` with a block's values.
    pub fn gather<T: Copy>(&self, block: usize, values: &[T], into: &mut Vec<T>) {
        into.clear();
        self.places(block).for_each(|place| into.push(values[place]));
    }
}
