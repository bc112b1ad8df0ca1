//! Writes the values of a quantised checkpoint as canonical safetensors.

use std::path::Path;

use bitexact_api::{Backend, Dtype};
use serde::Serialize;

use super::window::{WINDOW, Window};
use super::{Arithmetic, Layer, Layers};
use crate::canonical::{self, Entry, Style};
use crate::cast::{Precision, cast, is_float};
use crate::checkpoint::header::Header;
use crate::checkpoint::loader_metadata;
use crate::convert::write_piece;
use crate::error::tensor;
use crate::loss::{Loss, Lost};
use crate::output::{self, Staged};
use crate::work::{Buffer, Progress, parallel, parallel_on};
use crate::{Checkpoint, Format, LeftOut, Problem, Result};

/// What [`dequantize`] wrote.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Dequantized {
    /// The number of tensors.
    pub tensors: usize,
    /// How many of them were quantised layers.
    pub layers: usize,
    /// The size of the file.
    pub bytes: u64,
    /// The tensors in which the cast made values infinite or zero.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub losses: Vec<Loss>,
    /// The weights in the same file or folder that were not read.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<LeftOut>,
}

/// Writes each quantised layer as one tensor of `precision`, casts the other floats to it, and
/// copies the rest. `backend` must offer `gguf.dequantize` or `quant.dequantize`, as needed.
pub fn dequantize(
    source: &Checkpoint,
    output: &Path,
    precision: Precision,
    backend: &(impl Backend + Clone + Sync),
    progress: &dyn Progress,
) -> Result<Dequantized> {
    write(source, output, precision.dtype(), &super::arithmetic(backend), progress)
}

fn write(
    source: &Checkpoint,
    output: &Path,
    dtype: Dtype,
    arithmetic: &Arithmetic<'_>,
    progress: &dyn Progress,
) -> Result<Dequantized> {
    let Layers { quantised, plain, unread, .. } = Layers::of(source)?;
    if let Some(first) = unread.first() {
        let found = format!(
            "{} that cannot, such as {}: {}",
            unread.len(),
            tensor(&first.name),
            first.reason
        );
        return Err(
            Problem::WrongKind { expected: "layers that can be read", found }.at(source.path())
        );
    }
    let layer_entries =
        quantised.iter().map(|layer| Entry { name: &layer.name, dtype, shape: &layer.shape });
    let plain_entries = plain.iter().map(|tensor| Entry {
        name: &tensor.name,
        dtype: if is_float(tensor.dtype) { dtype } else { tensor.dtype },
        shape: &tensor.shape,
    });
    let entries: Vec<Entry<'_>> = layer_entries.chain(plain_entries).collect();
    // A GGUF file's metadata describes that file, down to its types.
    let metadata = match source.format() == Format::Gguf || source.metadata().is_empty() {
        true => loader_metadata(),
        false => source.metadata().clone(),
    };

    let file = output::stage_one(output, source.files())?;
    let offsets = canonical::write_header(&file, Style::Canonical(&metadata), &entries)?;
    let sizes = entries.iter().filter_map(|entry| entry.dtype.byte_len(entry.shape));
    progress.start(sizes.map(|bytes| bytes as u64).sum());
    let mut lost = vec![Lost::default(); entries.len()];
    let windows = quantised.iter().enumerate();
    parallel_on(
        quantised.iter().map(Layer::threads).min().unwrap_or(1),
        windows.flat_map(|(index, layer)| layer.windows(WINDOW).map(move |window| (index, window))),
        |(index, window), buffers| {
            let place = Place { file: &file, offset: offsets[index], dtype };
            let lost = place.write(&quantised[index], &window, arithmetic, buffers)?;
            progress.advance((window.len() * dtype.bits() / 8) as u64);
            Ok((index, lost))
        },
        |(index, more)| lost[index].add(more),
    )?;
    let pieces = (quantised.len()..).zip(&plain);
    parallel(
        pieces.flat_map(|(index, tensor)| tensor.pieces().map(move |piece| (index, tensor, piece))),
        |(index, tensor, piece), buffers| {
            let to = (offsets[index], entries[index].dtype);
            Ok((index, write_piece(&file, tensor, piece, to, buffers, progress)?))
        },
        |(index, more)| lost[index].add(more),
    )?;

    let (file, _) = file.seal(Header::read)?;
    let losses = entries.iter().zip(lost);
    let record = Dequantized {
        tensors: entries.len(),
        layers: quantised.len(),
        bytes: file.len,
        losses: losses.filter_map(|(entry, lost)| lost.report(entry.name, entry.shape)).collect(),
        left_out: source.left_out().to_vec(),
    };
    output::publish([file])?;
    Ok(record)
}

/// Where one layer's values go.
struct Place<'a> {
    file: &'a Staged,
    offset: u64,
    dtype: Dtype,
}

impl Place<'_> {
    fn write(
        &self,
        layer: &Layer,
        window: &Window,
        arithmetic: &Arithmetic<'_>,
        [middle, output]: &mut [Buffer; 2],
    ) -> Result<Lost> {
        let values = layer.values(window, arithmetic)?;
        let after = cast((Dtype::F32, self.dtype), values.bytes(), [middle, output]);
        let has_whole_rows = window.columns.len() == layer.view()[2];
        let run = if has_whole_rows { window.len() } else { window.columns.len() };
        let width = self.dtype.bits() / 8;
        let runs = values.bytes().chunks(run * size_of::<f32>()).zip(after.chunks(run * width));
        let mut lost = Lost::default();
        for (number, (before, after)) in runs.enumerate() {
            let start = layer.index_of(window, number * run);
            self.file.write_at(self.offset + (start * width) as u64, after)?;
            lost.add(Lost::between((Dtype::F32, before), (self.dtype, after), start));
        }
        Ok(lost)
    }
}
