//! Cuts a layer into windows of bounded size, each of which is a case by itself.

use std::ops::Range;

use bitexact_api::quant::{Arrange, Axis, Format, Layout, NESTED_BLOCK, ScaleType};
use bitexact_api::{Case, Dtype, Tensor};

use super::Arithmetic;
use super::layer::{Described, Layer, Part, Storage};
use crate::cast::to_f32;
use crate::work::Buffer;
use crate::{Result, StoredTensor, limits};

/// The values in a window, unless the format needs more.
pub(super) const WINDOW: usize = 1 << 18;

/// The values in the windows of all threads together. Verifying holds about 20 bytes for each.
const IN_FLIGHT: usize = 3 * limits::WINDOW_VALUES;

/// Codes that are stored by column are read by columns and written by rows, so their windows must
/// be long both ways. They are as large as they may be, and at least this many rows.
const TILE_ROWS: usize = 128;

/// This many codes fill whole words, whatever their width.
const WHOLE_WORDS: usize = 32;

/// A rectangle of one matrix. A layer whose blocks run on across rows counts as one long row.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Window {
    pub(super) matrix: usize,
    pub(super) rows: Range<usize>,
    pub(super) columns: Range<usize>,
}

impl Window {
    pub(super) fn shape(&self) -> [usize; 2] {
        [self.rows.len(), self.columns.len()]
    }

    pub(super) fn len(&self) -> usize {
        self.rows.len() * self.columns.len()
    }
}

/// Matrices, cut into windows of so many rows and columns.
#[derive(Clone, Copy)]
struct Tiling {
    view: [usize; 3],
    steps: [usize; 2],
}

impl Tiling {
    fn grid(self) -> [usize; 2] {
        [self.view[1].div_ceil(self.steps[0]), self.view[2].div_ceil(self.steps[1])]
    }

    fn count(self) -> usize {
        self.view[0] * self.grid()[0] * self.grid()[1]
    }

    fn window(self, index: usize) -> Window {
        let [down, across] = self.grid();
        let part =
            |number: usize, step: usize, end: usize| number * step..end.min((number + 1) * step);
        Window {
            matrix: index / across / down,
            rows: part(index / across % down, self.steps[0], self.view[1]),
            columns: part(index % across, self.steps[1], self.view[2]),
        }
    }
}

fn least_common_multiple(a: usize, b: usize) -> usize {
    (1..=b).map(|times| a * times).find(|multiple| multiple.is_multiple_of(b)).unwrap_or(a * b)
}

/// The blocks that cover these rows or columns. `None` is one block for the whole axis.
pub(super) fn blocks_over(range: &Range<usize>, block: Option<usize>) -> Range<usize> {
    block.map_or(0..1, |block| range.start / block..range.end.div_ceil(block))
}

/// Windows start at multiples of these rows and columns.
pub(super) fn granule(format: &Format, columns: usize) -> [usize; 2] {
    let packs_rows =
        format.codes.pack == Axis::N || format.has_zeros() && format.zeros.pack == Axis::N;
    let rows = format.block.rows.unwrap_or(1) * if packs_rows { WHOLE_WORDS } else { 1 };
    let block = format.block.columns.unwrap_or(1);
    let columns = match format.scale {
        _ if format.g_idx => columns.max(1),
        ScaleType::Nested => block * NESTED_BLOCK,
        _ => least_common_multiple(block, WHOLE_WORDS),
    };
    [rows, columns]
}

impl Layer {
    pub(super) fn is_flat(&self) -> bool {
        self.described().is_none_or(|described| described.format.flat)
    }

    /// The matrices, rows and columns that windows count in.
    pub(super) fn view(&self) -> [usize; 3] {
        if self.is_flat() { [1, 1, self.weights()] } else { self.stack() }
    }

    fn granule(&self) -> [usize; 2] {
        match &self.storage {
            Storage::Plain => [1, 1],
            Storage::Gguf(blocks) => [1, blocks.values],
            Storage::Described(described) => granule(&described.format, self.view()[2]),
        }
    }

    /// The rows and columns of a window of about this many values.
    fn steps(&self, values: usize) -> [usize; 2] {
        let [least_rows, least_columns] = self.granule();
        let format = self.described().map(|described| &described.format);
        let is_tiled = format.is_some_and(|format| format.codes.arrange == Arrange::Columns);
        let is_tiled = is_tiled && !self.is_flat() && values >= WINDOW;
        let values = if is_tiled { limits::WINDOW_VALUES } else { values };
        let widest = match format {
            // A scale for each row is only checked against whole rows.
            Some(format) if format.block.columns.is_none() => limits::WINDOW_VALUES / least_rows,
            _ if is_tiled => values / TILE_ROWS,
            _ => values / least_rows,
        };
        let columns = (widest / least_columns).max(1) * least_columns;
        let rows = values / columns.min(self.view()[2]).max(1);
        [(rows / least_rows).max(1) * least_rows, columns]
    }

    fn tiling(&self, values: usize) -> Tiling {
        let view = if self.weights() == 0 { [0; 3] } else { self.view() };
        Tiling { view, steps: self.steps(values) }
    }

    /// Windows of about this many values, which cover the layer once.
    pub(super) fn windows(
        &self,
        values: usize,
    ) -> impl ExactSizeIterator<Item = Window> + Send + use<> {
        let tiling = self.tiling(values);
        (0..tiling.count()).map(move |index| tiling.window(index))
    }

    pub(super) fn nth_window(&self, values: usize, index: usize) -> Option<Window> {
        let tiling = self.tiling(values);
        (index < tiling.count()).then(|| tiling.window(index))
    }

    /// The most threads that may hold its windows at once.
    pub(super) fn threads(&self) -> usize {
        let size = self.windows(WINDOW).next().map_or(1, |window| window.len());
        (IN_FLIGHT / size).clamp(1, 8)
    }

    /// The start of a window, with about this many values.
    pub(super) fn corner(&self, window: &Window, values: usize) -> Window {
        let [down, across] = self.steps(values);
        let first = |range: &Range<usize>, step| range.start..range.end.min(range.start + step);
        let (rows, columns) = (first(&window.rows, down), first(&window.columns, across));
        Window { matrix: window.matrix, rows, columns }
    }

    /// The row-major index in the layer of this one of a window's values.
    pub(super) fn index_of(&self, window: &Window, value: usize) -> usize {
        let [_, rows, columns] = self.view();
        let row = window.matrix * rows + window.rows.start + value / window.columns.len();
        row * columns + window.columns.start + value % window.columns.len()
    }

    /// The rectangles of [`Self::stack`] whose values, one after another, are the window's.
    pub(super) fn rectangles(&self, window: &Window) -> Vec<Window> {
        if !self.is_flat() {
            return vec![window.clone()];
        }
        let [_, height, width] = self.stack();
        let mut rectangles = Vec::new();
        let mut rest = window.columns.clone();
        while !rest.is_empty() {
            let (line, column) = (rest.start / width, rest.start % width);
            let row = line % height;
            let whole_rows = if column == 0 { (rest.len() / width).min(height - row) } else { 0 };
            let rectangle = Window {
                matrix: line / height,
                rows: row..row + whole_rows.max(1),
                columns: column..width.min(column + rest.len()),
            };
            rest.start += rectangle.len();
            rectangles.push(rectangle);
        }
        rectangles
    }

    pub(super) fn case(&self, window: &Window) -> Result<Case> {
        match &self.storage {
            Storage::Plain => Err(self.refuse("a quantised layer", "plain values")),
            Storage::Gguf(blocks) => {
                let bytes = blocks_over(&window.columns, Some(blocks.values));
                let bytes = bytes.start * blocks.bytes..bytes.end * blocks.bytes;
                let input = self.parts[0].tensor.read_range(bytes)?;
                let case = Case::new("gguf.dequantize").with_attr("type", blocks.name);
                Ok(case.with_input("blocks", input))
            }
            Storage::Described(described) => self.described_case(described, window),
        }
    }

    fn described_case(&self, described: &Described, window: &Window) -> Result<Case> {
        let mut case = Case::new("quant.dequantize")
            .with_attr("format", described.description.clone())
            .with_attr("shape", window.shape().to_vec());
        let stored = described.format.stored(&window.shape());
        for input in stored.map_err(|error| self.refuse("a shape that its format takes", error))? {
            let bytes = match self.part(input.name) {
                Some(part) => part.read(&described.format, window)?,
                None => described.nested_offset.to_le_bytes().into(),
            };
            let tensor = Tensor::from_bytes(input.dtype, &input.shape, &bytes);
            case.inputs.insert(input.name, tensor.expect("a window starts at whole words"));
        }
        Ok(case)
    }

    /// The window's values as F32, as the format's own library reads them.
    pub(super) fn values(&self, window: &Window, arithmetic: &Arithmetic<'_>) -> Result<Tensor> {
        if let Storage::Plain = self.storage {
            let stored = self.parts[0].tensor.read_range(window.columns.clone())?;
            let mut buffer = Buffer::default();
            return Ok(Tensor::vector(
                to_f32(stored.dtype(), stored.bytes(), &mut buffer).to_vec(),
            ));
        }
        let mut case = self.case(window)?;
        if self.described().is_some_and(|described| described.has_one_zero) {
            let codes = &case.inputs["codes"];
            let unsigned = |nibble: u8| if nibble == 8 { 0 } else { nibble };
            let pairs =
                codes.bytes().iter().map(|&two| unsigned(two & 15) | unsigned(two >> 4) << 4);
            case.inputs.insert("codes", Tensor::new(codes.shape(), pairs.collect()));
        }
        let found = decoded(&case, window, arithmetic);
        found.map_err(|error| self.refuse(format!("{} to be readable", self.format()), error))
    }
}

/// The F32 values that the backend gives for a window's case.
pub(super) fn decoded(
    case: &Case,
    window: &Window,
    arithmetic: &Arithmetic<'_>,
) -> Result<Tensor, String> {
    let values = arithmetic(case).map_err(|error| error.to_string())?.remove("values");
    let is_whole = |values: &Tensor| values.dtype() == Dtype::F32 && values.len() == window.len();
    values.filter(is_whole).ok_or_else(|| "an answer without all of its values".to_owned())
}

impl Part {
    pub(super) fn width(&self) -> usize {
        self.dtype.bits() / 8
    }

    /// Where a matrix starts, in bytes. A tensor-wide scale may serve all of a stack.
    pub(super) fn start_of(&self, matrix: usize) -> usize {
        let bytes = self.shape.iter().product::<usize>() * self.width();
        if self.tensor.byte_len() == bytes { 0 } else { matrix * bytes }
    }

    /// The bytes that a window needs.
    fn read(&self, format: &Format, window: &Window) -> Result<Vec<u8>> {
        let down = blocks_over(&window.rows, format.block.rows);
        let across = blocks_over(&window.columns, format.block.columns);
        let all: usize = self.shape.iter().product();
        let [lines, words] = match self.role {
            "codes" => words_of(&format.codes, window.rows.clone(), window.columns.clone()),
            "scales" => words_of(&format.scales, down, across),
            "zeros" => words_of(&format.zeros, down, across),
            "nested_scales" => [0..1, blocks_over(&across, Some(NESTED_BLOCK))],
            _ => [0..1, 0..all],
        };
        let line = match self.shape[..] {
            [_, _, ..] => self.shape[1..].iter().product(),
            _ => all,
        };
        let bytes = words.start * self.width()..words.end * self.width();
        read_lines(&self.tensor, self.start_of(window.matrix), line * self.width(), lines, bytes)
    }
}

/// The stored rows, and the words of each, that hold these rows and columns of items.
fn words_of(layout: &Layout, rows: Range<usize>, columns: Range<usize>) -> [Range<usize>; 2] {
    let packed = |items: Range<usize>| layout.words(items.start)..layout.words(items.end);
    let [down, across] = match layout.pack {
        Axis::N => [packed(rows), columns],
        _ => [rows, packed(columns)],
    };
    if layout.arrange == Arrange::Columns { [across, down] } else { [down, across] }
}

/// The same `bytes` of some of a tensor's lines, which are `line` bytes long from byte `start` on.
pub(super) fn read_lines(
    tensor: &StoredTensor,
    start: usize,
    line: usize,
    lines: Range<usize>,
    bytes: Range<usize>,
) -> Result<Vec<u8>> {
    let mut found = vec![0; lines.len() * bytes.len()];
    let run = if bytes.len() == line { found.len() } else { bytes.len() };
    let starts = lines.map(|index| start + index * line + bytes.start);
    tensor.read_runs(starts.zip(found.chunks_mut(run.max(1))))?;
    Ok(found)
}
