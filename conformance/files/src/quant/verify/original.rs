//! The values that a layer should be near: the original's, arranged as the converter leaves them.

use std::ops::Range;
use std::sync::Arc;

use bitexact_api::Dtype;

use crate::cast::to_f32;
use crate::quant::Layer;
use crate::quant::window::{Window, read_lines};
use crate::work::Buffer;
use crate::{Result, StoredTensor};

/// The original of one layer.
#[derive(Clone)]
pub(super) struct Original<'a> {
    /// One tensor, or one for each expert of a stack.
    pub(super) tensors: Vec<&'a StoredTensor>,
    /// Whether each matrix is stored as the transpose of the layer's.
    pub(super) transposed: bool,
    /// The number of attention heads, in each of which llama.cpp interleaves the two halves.
    pub(super) heads: Option<usize>,
    /// Whether 1 is added to each value, as llama.cpp does to Gemma's norms.
    pub(super) plus_one: bool,
    pub(super) row_factors: Option<Arc<[f32]>>,
    pub(super) column_factors: Option<Arc<[f32]>>,
}

impl<'a> Original<'a> {
    pub(super) fn new(tensors: Vec<&'a StoredTensor>) -> Self {
        Self {
            tensors,
            transposed: false,
            heads: None,
            plus_one: false,
            row_factors: None,
            column_factors: None,
        }
    }

    pub(super) fn dtype(&self) -> Dtype {
        self.tensors[0].dtype
    }

    pub(super) fn is_rescaled(&self) -> bool {
        self.row_factors.is_some() || self.column_factors.is_some()
    }

    /// The shape that a layer with these values has.
    pub(super) fn shape(&self) -> Vec<usize> {
        let mut shape = self.tensors[0].shape.clone();
        if let ([.., rows, columns], true) = (&mut shape[..], self.transposed) {
            std::mem::swap(rows, columns);
        }
        shape.insert(0, self.tensors.len());
        shape
    }

    /// The values for one of the layer's windows.
    pub(super) fn read(&self, layer: &Layer, window: &Window) -> Result<Vec<f32>> {
        let mut values = Vec::with_capacity(window.len());
        for rectangle in layer.rectangles(window) {
            let start = values.len();
            self.append(layer.stack(), &rectangle, &mut values)?;
            self.adjust(&rectangle, &mut values[start..]);
        }
        Ok(values)
    }

    fn append(&self, stack: [usize; 3], rectangle: &Window, values: &mut Vec<f32>) -> Result<()> {
        let [matrices, height, width] = stack;
        let in_each = matrices / self.tensors.len();
        let tensor = self.tensors[rectangle.matrix / in_each];
        let start = rectangle.matrix % in_each * height * width;
        let Window { rows, columns, .. } = rectangle.clone();
        if self.transposed {
            let found = floats(tensor, start, height, columns, rows.clone())?;
            for row in 0..rows.len() {
                values.extend(found[row..].iter().step_by(rows.len()));
            }
        } else if let Some(heads) = self.heads {
            let size = height / heads;
            for row in rows {
                let within = row % size;
                let from = row - within + within / 2 + within % 2 * (size / 2);
                values.extend(floats(tensor, start, width, from..from + 1, columns.clone())?);
            }
        } else {
            values.extend(floats(tensor, start, width, rows, columns)?);
        }
        Ok(())
    }

    fn adjust(&self, rectangle: &Window, values: &mut [f32]) {
        if self.plus_one {
            values.iter_mut().for_each(|value| *value += 1.0);
        }
        for (row, values) in rectangle.rows.clone().zip(values.chunks_mut(rectangle.columns.len()))
        {
            if let Some(factors) = &self.row_factors {
                values.iter_mut().for_each(|value| *value *= factors[row]);
            }
            if let Some(factors) = &self.column_factors {
                let factors = &factors[rectangle.columns.clone()];
                values.iter_mut().zip(factors).for_each(|(value, factor)| *value *= factor);
            }
        }
    }
}

/// Whether rows can be divided into this many heads, each of two halves.
pub(super) fn has_heads(rows: usize, heads: usize) -> bool {
    (1..=rows / 2).contains(&heads) && rows.is_multiple_of(2 * heads)
}

/// The same `elements` of some lines of a tensor, which are `line` long from element `start` on.
fn floats(
    tensor: &StoredTensor,
    start: usize,
    line: usize,
    lines: Range<usize>,
    elements: Range<usize>,
) -> Result<Vec<f32>> {
    let width = tensor.dtype.bits() / 8;
    let bytes = elements.start * width..elements.end * width;
    let bytes = read_lines(tensor, start * width, line * width, lines, bytes)?;
    let [mut aligned, mut wide] = [Buffer::default(), Buffer::default()];
    let aligned = aligned.of(bytes.len());
    aligned.copy_from_slice(&bytes);
    Ok(to_f32(tensor.dtype, aligned, &mut wide).to_vec())
}
