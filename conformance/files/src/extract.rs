//! Copies one BF16 tensor into a file of its own.

use std::path::Path;

use bitexact_api::Dtype;
use serde::Serialize;

use crate::canonical::{self, Entry, Style};
use crate::checkpoint::header::Header;
use crate::work::{Buffer, Progress, join};
use crate::{Checkpoint, Result, hash, output};

/// The record of an extraction.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Extracted {
    /// What was copied.
    pub source: ExtractedFrom,
    /// The new file's name.
    pub file: String,
    /// The tensor's name there.
    pub key: String,
    /// The size of the padded header.
    pub header_bytes: u64,
    /// Where the data starts.
    pub data_offset: u64,
    /// The size of the file.
    pub bytes: u64,
    /// The size of the data.
    pub bytes_copied: usize,
}

/// The tensor that an extraction copied.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ExtractedFrom {
    /// The name of its file or shard.
    pub file: String,
    /// Its name there.
    pub key: String,
    /// Always `BF16`.
    pub dtype: &'static str,
    /// Its shape.
    pub shape: Vec<usize>,
    /// Where its first element starts and its last ends, in that file.
    pub byte_range: [u64; 2],
    /// The hash of its row-major data.
    pub data_sha256: String,
}

/// Streams the BF16 tensor `key` into a new file that holds only it, as `new_key`.
pub fn extract(
    source: &Checkpoint,
    key: &str,
    output: &Path,
    new_key: &str,
    progress: &dyn Progress,
) -> Result<Extracted> {
    let tensor = source.tensor(key)?;
    if tensor.dtype != Dtype::BF16 {
        return Err(tensor.refuse("BF16", tensor.type_name()));
    }
    let file = output::stage_one(output, source.files())?;
    let entry = Entry { name: new_key, dtype: tensor.dtype, shape: &tensor.shape };
    let data_offset = canonical::write_header(&file, Style::Extracted, &[entry])?[0];
    progress.start(2 * tensor.byte_len() as u64);
    let copy = || {
        let mut buffer = Buffer::default();
        for piece in tensor.pieces() {
            let offset = data_offset + 2 * piece.start as u64;
            let bytes = tensor.read_piece(piece, &mut buffer)?;
            file.write_at(offset, bytes)?;
            progress.advance(bytes.len() as u64);
        }
        file.seal(Header::read)
    };
    let (data_sha256, copied) = join(|| hash::of_tensor(tensor, progress), copy);
    let ((file, _), span) = (copied?, tensor.span());
    let record = Extracted {
        source: ExtractedFrom {
            file: tensor.file_name(),
            key: key.to_owned(),
            dtype: tensor.dtype.name(),
            shape: tensor.shape.clone(),
            byte_range: [span.start, span.end],
            data_sha256: data_sha256?,
        },
        file: output::file_name(output),
        key: new_key.to_owned(),
        header_bytes: data_offset - 8,
        data_offset,
        bytes: file.len,
        bytes_copied: tensor.byte_len(),
    };
    output::publish([file])?;
    Ok(record)
}
