//! Makes the patch from one checkpoint to another.

use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::path::Path;

use bitexact_api::Dtype;
use serde::Serialize;
use sha2::{Digest, Sha256};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::manifest::{Manifest, PatchedTensor};
use super::npy;
use super::replay::replay;
use crate::checkpoint::header::Header;
use crate::error::{At, Doing};
use crate::json::Json;
use crate::output::{self, Staged};
use crate::source::Source;
use crate::work::{BLOCK, Buffer, Progress, join, parallel};
use crate::{Problem, Result, StoredTensor, hash};

/// The record of a patch that was made.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Created {
    /// The hash of the original.
    pub original_sha256: String,
    /// The hash of the `.npz`.
    pub patch_sha256: String,
    /// The hash of the target.
    pub target_sha256: String,
    /// The size of the `.npz`.
    pub patch_bytes: u64,
    /// The weights that differ.
    pub changed_bitpatterns: usize,
    /// The tensors that they are in.
    pub tensors: Vec<PatchedTensor>,
}

/// A tensor in the original and in the target.
type Versions<'a> = (&'a StoredTensor, &'a StoredTensor);

/// Writes a new manifest and `.npz`, and applies them once to see that they give the target.
/// The two safetensors files must have the same layout, and differ only in BF16 tensors.
pub fn create(
    original: &Path,
    target: &Path,
    manifest: &Path,
    patch: &Path,
    progress: &dyn Progress,
) -> Result<Created> {
    let (mut companions, manifest_file) =
        output::stage(&[patch], manifest, &[original, target], false)?;
    let (original, target) = (Source::open(original)?, Source::open(target)?);
    let (before, after) = (Header::read(&original)?, Header::read(&target)?);
    super::require_same_layout(&before, &after).at(target.path())?;
    progress.start(2 * (original.len() + target.len()));

    let patch_file = companions.remove(0);
    let changed = changed_tensors(&before, &after, progress)?;
    let tensors: Vec<PatchedTensor> = changed.iter().map(|(_, entry)| entry.clone()).collect();
    let unknown_hash = || "0".repeat(64);
    let mut record = Manifest {
        original_sha256: unknown_hash(),
        patch_sha256: unknown_hash(),
        target_sha256: unknown_hash(),
        target_header: target.read_up_to(8, after.data_start as usize - 8)?,
        changed_bitpatterns: tensors.iter().map(|entry| entry.changed_bitpatterns).sum(),
        tensors,
    };
    // A manifest beyond the reader's limits is refused before the patch is written.
    if let Err(problem) = Json::from_file_bytes(record.to_text().as_bytes()) {
        let found = format!("{} changed tensors, with which {problem}", changed.len());
        let expected = "a patch whose manifest can be read back";
        return Err(Problem::WrongKind { expected, found }.at(manifest));
    }
    let (hashes, written) = join(
        || Ok((hash::of_file(&original, progress)?, hash::of_file(&target, progress)?)),
        || write_arrays(&patch_file, &changed),
    );
    (record.original_sha256, record.target_sha256) = written.and(hashes)?;
    let (patch_file, patch_sha256) = patch_file.seal(|stored| {
        let mut hasher = Sha256::new();
        replay(&original, (&record, manifest), stored, |bytes| {
            hasher.update(bytes);
            progress.advance(bytes.len() as u64);
            Ok(())
        })?;
        match hash::finish(hasher) {
            found if found == record.target_sha256 => hash::of_file(stored, &()),
            found => {
                Err(Problem::mismatch("the patched hash", &record.target_sha256, found).at(patch))
            }
        }
    })?;
    record.patch_sha256 = patch_sha256;

    let text = record.to_text();
    let patch_bytes = patch_file.len;
    output::publish([patch_file, manifest_file.seal_with(text.as_bytes())?])?;
    let Manifest {
        original_sha256, patch_sha256, target_sha256, changed_bitpatterns, tensors, ..
    } = record;
    Ok(Created {
        original_sha256,
        patch_sha256,
        target_sha256,
        patch_bytes,
        changed_bitpatterns,
        tensors,
    })
}

/// Visits the index and the new bits of each weight that differs in a piece.
fn each_change(
    (before, after): Versions<'_>,
    piece: Range<usize>,
    [old, new]: &mut [Buffer; 2],
    mut visit: impl FnMut(usize, [u8; 2]),
) -> Result<()> {
    // Most of a sparse patch's input is unchanged, and whole runs compare fastest.
    const RUN: usize = 128;
    let (old, new) =
        (before.read_piece(piece.clone(), old)?, after.read_piece(piece.clone(), new)?);
    if old == new {
        return Ok(());
    }
    if after.dtype != Dtype::BF16 {
        return Err(
            after.refuse("changes only in BF16 tensors", format!("a change in {}", after.dtype))
        );
    }
    let runs = old.as_chunks::<2>().0.chunks(RUN).zip(new.as_chunks::<2>().0.chunks(RUN));
    for (start, (old, new)) in piece.step_by(RUN).zip(runs).filter(|(_, (old, new))| old != new) {
        let changed = (start..).zip(old.iter().zip(new)).filter(|(_, (old, new))| old != new);
        changed.for_each(|(index, (_, &new))| visit(index, new));
    }
    Ok(())
}

fn changed_tensors<'a>(
    before: &'a Header,
    after: &'a Header,
    progress: &dyn Progress,
) -> Result<Vec<(Versions<'a>, PatchedTensor)>> {
    let all: Vec<Versions<'a>> = before.tensors.iter().zip(&after.tensors).collect();
    let mut counts = vec![0; all.len()];
    parallel(
        (0..all.len()).flat_map(|index| all[index].0.pieces().map(move |piece| (index, piece))),
        |(index, piece), buffers| {
            progress.advance((piece.len() * all[index].0.dtype.bits() / 8) as u64);
            let mut count = 0;
            each_change(all[index], piece, buffers, |_, _| count += 1).map(|()| (index, count))
        },
        |(index, count)| counts[index] += count,
    )?;
    let changed = all.iter().zip(counts).filter(|&(_, count)| count > 0).enumerate();
    let entries = changed.map(|(number, (&versions, changed_bitpatterns))| {
        let (name, shape) = (versions.0.name.clone(), versions.0.shape.clone());
        let (indices_key, bits_key) = (format!("indices_{number}"), format!("bits_{number}"));
        (versions, PatchedTensor { name, shape, indices_key, bits_key, changed_bitpatterns })
    });
    Ok(entries.collect())
}

/// Each array takes a pass of its own over its tensor, so no list of changes is ever held.
fn write_arrays(file: &Staged, changed: &[(Versions<'_>, PatchedTensor)]) -> Result<()> {
    let path = file.destination();
    let options = SimpleFileOptions::DEFAULT
        .compression_method(CompressionMethod::Deflated)
        .compression_level(Some(2))
        .large_file(true);
    let mut archive = ZipWriter::new_stream(BufWriter::with_capacity(BLOCK, file.writer()));
    let (mut buffers, mut bytes) = (Default::default(), Vec::new());
    for (versions, entry) in changed {
        for (key, element) in [(&entry.indices_key, npy::U64), (&entry.bits_key, npy::U16)] {
            let started =
                archive.start_file(format!("{key}.npy"), options).map_err(io::Error::from);
            let header = npy::header(element, entry.changed_bitpatterns);
            started.and_then(|()| archive.write_all(&header)).doing("write", path)?;
            for piece in versions.0.pieces() {
                bytes.clear();
                each_change(*versions, piece, &mut buffers, |index, bits| match element.width {
                    2 => bytes.extend(bits),
                    _ => bytes.extend((index as u64).to_le_bytes()),
                })?;
                archive.write_all(&bytes).doing("write", path)?;
            }
        }
    }
    let finished = archive.finish().map_err(io::Error::from);
    finished.and_then(|mut stream| stream.flush()).doing("write", path)
}
