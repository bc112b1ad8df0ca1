//! A layer's real blocks as cases, for testing a dequantiser.

use bitexact_api::Case;

use super::Layer;
use super::layer::Storage;
use super::window::Window;
use crate::Result;

impl Layer {
    /// The op that reads it: `gguf.dequantize` or `quant.dequantize`.
    pub fn op(&self) -> &'static str {
        if self.described().is_some() { "quant.dequantize" } else { "gguf.dequantize" }
    }

    /// Whole rows where they fit, so that pieces have the layer's own width.
    fn piece_size(&self, values: usize) -> usize {
        let width = self.stack()[2].max(1);
        if width > values { values } else { values / width * width }
    }

    /// The rows and columns of pieces of about this many values, which cover it once.
    pub fn pieces(&self, values: usize) -> impl Iterator<Item = [usize; 2]> {
        let width = self.stack()[2];
        self.windows(self.piece_size(values)).map(move |window| match window.len() {
            len if self.is_flat() && len.is_multiple_of(width) => [len / width, width],
            _ => window.shape(),
        })
    }

    /// A case of [`Self::op`] that starts where one of those pieces does, and has this shape.
    /// There is none if the layer ends first, or if its format cannot be cut there.
    pub fn piece(&self, values: usize, index: usize, shape: [usize; 2]) -> Result<Option<Case>> {
        let Some(start) = self.nth_window(self.piece_size(values), index) else { return Ok(None) };
        let [rows, columns] = shape;
        let [down, across] = if self.is_flat() { [1, rows.saturating_mul(columns)] } else { shape };
        let window = Window {
            matrix: start.matrix,
            rows: start.rows.start..start.rows.start.saturating_add(down),
            columns: start.columns.start..start.columns.start.saturating_add(across),
        };
        let [_, height, width] = self.view();
        let can_be_cut = match &self.storage {
            Storage::Plain => false,
            Storage::Gguf(blocks) => columns.is_multiple_of(blocks.values),
            Storage::Described(described) => !described.format.g_idx || columns == width,
        };
        if !can_be_cut
            || window.rows.end > height
            || window.columns.end > width
            || down * across == 0
        {
            return Ok(None);
        }
        let case = self.case(&window)?;
        Ok(match case.inputs.get("blocks") {
            Some(blocks) => (blocks.reshaped(&[rows, blocks.len() / rows]))
                .map(|blocks| case.clone().with_input("blocks", blocks)),
            None => Some(case.with_attr("shape", shape.to_vec())),
        })
    }
}
