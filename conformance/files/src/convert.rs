//! Rewrites any checkpoint as canonical safetensors.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use bitexact_api::Dtype;
use serde::Serialize;

use crate::canonical::{self, Entry, Style};
use crate::cast::{Precision, cast, is_float};
use crate::checkpoint::header::Header;
use crate::loss::{Loss, Lost};
use crate::output::{self, Staged};
use crate::work::{Buffer, Progress, parallel};
use crate::{Checkpoint, LeftOut, Result, StoredTensor, hash};

/// What [`convert`] wrote.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Converted {
    /// The number of tensors.
    pub tensors: usize,
    /// How many of them changed dtype.
    pub cast: usize,
    /// The size of the file.
    pub bytes: u64,
    /// Its hash, which depends on the tensors and the metadata alone.
    pub sha256: String,
    /// The tensors in which the cast made values infinite or zero.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub losses: Vec<Loss>,
    /// The weights in the same file or folder that were not read.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<LeftOut>,
}

/// Writes a new canonical file with the same metadata. With a `precision`, every F64, F32, F16 and
/// BF16 tensor is cast to it, and the others stay as they are.
pub fn convert(
    source: &Checkpoint,
    output: &Path,
    precision: Option<Precision>,
    progress: &dyn Progress,
) -> Result<Converted> {
    let tensors = source.tensors();
    tensors.iter().try_for_each(|tensor| tensor.require_plain("dequantize writes its values"))?;
    let file = output::stage_one(output, source.files())?;
    let dtype = |tensor: &StoredTensor| match precision {
        Some(precision) if is_float(tensor.dtype) => precision.dtype(),
        _ => tensor.dtype,
    };
    let data_bits = tensors.iter().map(|tensor| tensor.len() as u64 * dtype(tensor).bits() as u64);
    progress.start(2 * (data_bits.fold(0, u64::saturating_add) / 8));
    let losses = write_canonical(&file, source.metadata(), tensors, dtype, progress)?;
    let (file, sha256) = file.seal(|stored| {
        Header::read(stored)?;
        hash::of_file(stored, progress)
    })?;
    let cast = tensors.iter().filter(|tensor| dtype(tensor) != tensor.dtype).count();
    let left_out = source.left_out().to_vec();
    let converted =
        Converted { tensors: tensors.len(), cast, bytes: file.len, sha256, losses, left_out };
    output::publish([file])?;
    Ok(converted)
}

/// Fills `file` with the tensors, each in the dtype that `dtype` gives it.
pub(crate) fn write_canonical(
    file: &Staged,
    metadata: &BTreeMap<String, String>,
    tensors: &[StoredTensor],
    dtype: impl Fn(&StoredTensor) -> Dtype,
    progress: &dyn Progress,
) -> Result<Vec<Loss>> {
    let entries: Vec<Entry<'_>> = (tensors.iter())
        .map(|tensor| Entry { name: &tensor.name, dtype: dtype(tensor), shape: &tensor.shape })
        .collect();
    let offsets = canonical::write_header(file, Style::Canonical(metadata), &entries)?;
    let pieces = tensors
        .iter()
        .enumerate()
        .flat_map(|(index, tensor)| tensor.pieces().map(move |piece| (index, piece)));
    let mut lost = vec![Lost::default(); tensors.len()];
    parallel(
        pieces,
        |(index, piece), buffers| {
            let to = (offsets[index], entries[index].dtype);
            Ok((index, write_piece(file, &tensors[index], piece, to, buffers, progress)?))
        },
        |(index, more)| lost[index].add(more),
    )?;
    let losses = tensors.iter().zip(lost);
    Ok(losses.filter_map(|(tensor, lost)| lost.report(&tensor.name, &tensor.shape)).collect())
}

/// Writes some elements of a tensor whose data starts at `offset` in the file, as `dtype`.
pub(crate) fn write_piece(
    file: &Staged,
    tensor: &StoredTensor,
    piece: Range<usize>,
    (offset, dtype): (u64, Dtype),
    [raw, middle, output]: &mut [Buffer; 3],
    progress: &dyn Progress,
) -> Result<Lost> {
    let before = tensor.read_piece(piece.clone(), raw)?;
    let after = cast((tensor.dtype, dtype), before, [middle, output]);
    file.write_at(offset + (piece.start * dtype.bits() / 8) as u64, after)?;
    progress.advance(after.len() as u64);
    Ok(Lost::between((tensor.dtype, before), (dtype, after), piece.start))
}
