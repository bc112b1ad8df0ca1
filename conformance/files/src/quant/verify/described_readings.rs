//! The mistakes that a writer of codes, scales and zero points can make.

use std::ops::Range;

use bitexact_api::quant::{Arrange, Axis, Element, Layout, ScaleType, Zero};
use bitexact_api::{Case, Dtype, Tensor};
use serde_json::{Value, json};

use super::Misreading;
use super::readings::Reading;
use crate::Result;
use crate::cast::{cast, is_float, to_f32};
use crate::quant::Layer;
use crate::quant::layer::{Described, Part};
use crate::quant::window::{Window, blocks_over};
use crate::work::Buffer;

struct Readings<'a> {
    described: &'a Described,
    case: Case,
    found: Vec<Reading>,
}

pub(super) fn all(layer: &Layer, described: &Described, window: &Window) -> Result<Vec<Reading>> {
    let mut readings = Readings { described, case: layer.case(window)?, found: Vec::new() };
    readings.inverted();
    readings.offsets();
    readings.orders();
    if !described.format.flat {
        readings.moved(layer, window)?;
    }
    Ok(readings.found)
}

impl Readings<'_> {
    /// Reads the same bytes under a description that `change` has edited.
    fn described_as(&mut self, kind: Misreading, mistake: &str, change: impl FnOnce(&mut Value)) {
        let mut description = match self.described.description.clone() {
            Value::String(name) => json!({"like": name}),
            object => object,
        };
        change(&mut description);
        let case = self.case.clone().with_attr("format", description);
        self.found.push(Reading::new(kind, mistake, case));
    }

    fn with_bytes(&mut self, kind: Misreading, mistake: &str, input: &str, bytes: &[u8]) {
        let old = &self.case.inputs[input];
        if let Some(new) = Tensor::from_bytes(old.dtype(), old.shape(), bytes) {
            self.found.push(Reading::new(kind, mistake, self.case.clone().with_input(input, new)));
        }
    }

    fn inverted(&mut self) {
        let kind = Misreading::InvertedScale;
        let mistakes =
            [("scales", "each scale was inverted"), ("outer", "the outer scale was inverted")];
        for (input, mistake) in mistakes {
            let Some(stored) = self.case.inputs.get(input) else { continue };
            let dtype = stored.dtype();
            if is_float(dtype) {
                let [mut middle, mut narrow] = [Buffer::default(), Buffer::default()];
                let invert = |&scale: &f32| if scale == 0.0 { 0.0 } else { scale.recip() };
                let values = to_f32(dtype, stored.bytes(), &mut middle);
                let inverses = Tensor::vector(values.iter().map(invert).collect());
                let bytes = cast((Dtype::F32, dtype), inverses.bytes(), [&mut middle, &mut narrow]);
                self.with_bytes(kind, mistake, input, bytes);
            } else if self.described.format.scale == ScaleType::E8M0 {
                let inverses = stored.bytes().iter().map(|&byte| 254u8.wrapping_sub(byte));
                self.with_bytes(kind, mistake, input, &inverses.collect::<Vec<_>>());
            }
        }
    }

    fn offsets(&mut self) {
        let format = &self.described.format;
        let Element::Int { bits, .. } = format.element else { return };
        let (tensor, layout, what) = match format.zero {
            Zero::Stored => ("zeros", &format.zeros, "zero point"),
            _ => ("codes", &format.codes, "code"),
        };
        for (step, way) in [(1, "high"), (-1, "low")] {
            let mistake =
                format!("the zero point was off by one, with each stored {what} one too {way}");
            self.described_as(Misreading::ZeroPointOffByOne, &mistake, |description| {
                description["layout"][tensor]["offset"] = (layout.offset + step).into();
            });
        }
        let mistake = "signed and offset codes were mixed up";
        self.described_as(Misreading::CodeOffset, mistake, |description| {
            description["layout"]["codes"]["offset"] =
                (format.codes.offset - (1 << (bits - 1))).into();
        });
    }

    fn orders(&mut self) {
        let format = &self.described.format;
        let has_zeros = format.zero == Zero::Stored;
        let subjects: &[(&str, &[&str])] = match has_zeros {
            true => &[
                ("codes and zero points", &["codes", "zeros"]),
                ("codes", &["codes"]),
                ("zero points", &["zeros"]),
            ],
            false => &[("codes", &["codes"])],
        };
        for order in other_orders(&format.codes) {
            let unit = if format.codes.bits == 4 { "nibble order" } else { "order" };
            let described = match order.len() {
                1 => format!("plain {unit}"),
                _ => format!("the {unit} {order:?}"),
            };
            for (subject, tensors) in subjects {
                let mistake = format!("{subject} were packed in {described}");
                self.described_as(Misreading::NibbleOrder, &mistake, |description| {
                    for &tensor in *tensors {
                        description["layout"][tensor]["order"] = order.clone().into();
                    }
                });
            }
        }
    }

    /// Scales, or whole bytes of codes, that lie elsewhere in their tensor.
    fn moved(&mut self, layer: &Layer, window: &Window) -> Result<()> {
        let format = &self.described.format;
        let Some(scales) = layer.part("scales") else { return Ok(()) };
        let down = blocks_over(&window.rows, format.block.rows);
        let across = blocks_over(&window.columns, format.block.columns);
        let area = match format.scales.arrange {
            Arrange::Columns => [across, down],
            _ => [down, across],
        };
        let [height, width] = [scales.shape[0], scales.shape[1]];
        let bytes = gather(scales, window, &area, |row, column| column * height + row)?;
        self.with_bytes(Misreading::Transpose, "the scales were transposed", "scales", &bytes);
        let bytes = gather(scales, window, &area, |row, column| {
            let index = row * width + column;
            index % height * width + index / height
        })?;
        self.with_bytes(Misreading::Transpose, "the scales were transposed", "scales", &bytes);

        if height.is_multiple_of(128) && width.is_multiple_of(4) {
            let bytes = gather(scales, window, &area, |row, column| swizzled(row, column, width))?;
            let mistake = "the scales were left in the 128×4 swizzle, and not unswizzled";
            self.with_bytes(Misreading::Swizzle, mistake, "scales", &bytes);
            let bytes =
                gather(scales, window, &area, |row, column| unswizzled(row, column, width))?;
            let mistake = "scales that were in plain order were unswizzled";
            self.with_bytes(Misreading::Swizzle, mistake, "scales", &bytes);
        }
        let codes = &layer.parts[0];
        if format.codes.pack == Axis::K && format.codes.arrange == Arrange::Rows {
            let words = |items| format.codes.words(items);
            let area =
                [window.rows.clone(), words(window.columns.start)..words(window.columns.end)];
            let bytes = gather(codes, window, &area, |row, column| column * codes.shape[0] + row)?;
            self.with_bytes(
                Misreading::Transpose,
                "the codes alone were transposed",
                "codes",
                &bytes,
            );
        }
        Ok(())
    }
}

/// The orders within a word that libraries use, or that reading one of them backwards gives.
fn other_orders(layout: &Layout) -> Vec<Vec<usize>> {
    let reversed = |count: usize| Vec::from_iter((0..count).rev());
    let halves =
        |count: usize| Vec::from_iter((0..count).map(|slot| slot / 2 + slot % 2 * count / 2));
    let mut orders = match layout.bits {
        4 => vec![
            vec![0],
            reversed(2),
            reversed(8),
            vec![0, 2, 4, 6, 1, 3, 5, 7],
            vec![2, 0, 6, 4, 3, 1, 7, 5],
            vec![6, 7, 4, 5, 2, 3, 0, 1],
            halves(8),
            halves(16),
            halves(32),
        ],
        2 => vec![reversed(4), reversed(16)],
        8 if layout.word.bits() == 32 => vec![reversed(4), halves(4)],
        _ => Vec::new(),
    };
    orders.retain(|order| *order != layout.order);
    orders
}

/// Where the 128×4 swizzle puts a scale.
fn swizzled(row: usize, column: usize, width: usize) -> usize {
    let tile = row / 128 * (width / 4) + column / 4;
    tile * 512 + row % 32 * 16 + row % 128 / 32 * 4 + column % 4
}

/// Where a scale ends up if plain ones are taken for swizzled, and unswizzled.
fn unswizzled(row: usize, column: usize, width: usize) -> usize {
    let index = row * width + column;
    let (tile, within) = (index / 512, index % 512);
    let row = tile / (width / 4) * 128 + within / 16 + within % 16 / 4 * 32;
    row * width + tile % (width / 4) * 4 + within % 4
}

/// The words for these rows and columns of a tensor, each from the index that `place` gives.
fn gather(
    part: &Part,
    window: &Window,
    [rows, columns]: &[Range<usize>; 2],
    place: impl Fn(usize, usize) -> usize,
) -> Result<Vec<u8>> {
    // A view of wider words, as of MLX's, cannot be taken apart.
    if part.tensor.dtype.bits() > part.dtype.bits() {
        return Ok(Vec::new());
    }
    let mut bytes = vec![0; rows.len() * columns.len() * part.width()];
    let places = rows.clone().flat_map(|row| columns.clone().map(move |column| (row, column)));
    let start = part.start_of(window.matrix);
    let starts = places.map(|(row, column)| start + place(row, column) * part.width());
    part.tensor.read_runs(starts.zip(bytes.chunks_mut(part.width())))?;
    Ok(bytes)
}
