//! Turns B93Q1 text back into tensors.

use std::collections::BTreeMap;
use std::path::Path;

use bitexact_api::{Tensor, Tensors};
use bitexact_backend_simd::KernelError;
use bytemuck::cast_slice;
use serde::Serialize;
use sha2::{Digest, Sha256};

use super::record::{Kind, Piece, Record, groups};
use super::{FLOAT_DIGITS, Text};
use crate::canonical::{self, Entry, Style};
use crate::checkpoint::header::Header;
use crate::checkpoint::loader_metadata;
use crate::error::{quoted, tensor};
use crate::inspect::{InspectedFile, InspectedTensor, Inspection};
use crate::work::{Buffer, KERNELS, Progress, parallel};
use crate::{Format, Problem, Result, hash, output};

/// What [`decode`] wrote.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Decoded {
    /// The number of tensors.
    pub tensors: usize,
    /// The size of `model.safetensors`.
    pub bytes: u64,
}

/// Writes a new `model.safetensors`, in canonical form, and `config.json` into `folder`.
pub fn decode(text: &Path, folder: &Path, progress: &dyn Progress) -> Result<Decoded> {
    write(text, folder, &BTreeMap::new(), progress)
}

/// As [`decode`], with the metadata `format` = `pt`, which transformers 4 and accelerate require.
pub fn decode_for_loaders(text: &Path, folder: &Path, progress: &dyn Progress) -> Result<Decoded> {
    write(text, folder, &loader_metadata(), progress)
}

fn write(
    text: &Path,
    folder: &Path,
    metadata: &BTreeMap<String, String>,
    progress: &dyn Progress,
) -> Result<Decoded> {
    let (config, model) = (folder.join("config.json"), folder.join("model.safetensors"));
    let (mut companions, file) = output::stage(&[&config], &model, &[text], false)?;
    let text = Text::open(text)?;
    let config = companions.remove(0).seal_with(text.config.indented().as_bytes())?;

    let entries: Vec<Entry<'_>> = (text.records.iter())
        .map(|record| Entry {
            name: &record.name,
            dtype: record.kind.dtype(),
            shape: &record.shape,
        })
        .collect();
    let offsets = canonical::write_header(&file, Style::Canonical(metadata), &entries)?;
    progress.start(text.records.iter().map(Record::payload_len).sum());
    let placed = text.records.iter().zip(offsets);
    parallel(
        placed
            .flat_map(|(record, offset)| record.pieces().map(move |piece| (record, offset, piece))),
        |(record, offset, piece), buffers| {
            let offset = offset + (piece.elements.start * record.kind.dtype().bits() / 8) as u64;
            file.write_at(offset, text.decode(record, &piece, buffers)?)?;
            Ok(piece.text.end - piece.text.start)
        },
        |bytes| progress.advance(bytes),
    )?;
    let (file, _) = file.seal(Header::read)?;
    let decoded = Decoded { tensors: text.records.len(), bytes: file.len };
    output::publish([config, file])?;
    Ok(decoded)
}

/// Decodes every tensor into memory.
pub fn load(text: &Path) -> Result<Tensors> {
    let text = Text::open(text)?;
    let load = |record: &Record| {
        let mut bytes = Vec::new();
        text.stream(record, |piece| bytes.extend_from_slice(piece))?;
        let tensor = Tensor::from_bytes(record.kind.dtype(), &record.shape, &bytes);
        Ok((record.name.clone(), tensor.expect("the pieces cover the shape")))
    };
    text.records.iter().map(load).collect()
}

impl Text {
    /// The F32 or I64 data of a piece.
    fn decode<'a>(
        &self,
        record: &Record,
        piece: &Piece,
        [text, codes, scales, values]: &'a mut [Buffer; 4],
    ) -> Result<&'a [u8]> {
        let refuse = |part: &str, start: u64, cause: KernelError| {
            let field =
                format!("the {part} of {}, counting from byte {start}", tensor(&record.name));
            Problem::of_kernel(field, cause).at(self.source.path())
        };
        let in_payload = |cause| refuse("payload", piece.text.start, cause);
        let count = piece.elements.len();
        let payload = text.of((piece.text.end - piece.text.start) as usize);
        self.source.read_at(piece.text.start, payload)?;
        match record.kind {
            Kind::Integer => {
                let numbers = payload[usize::from(piece.elements.start > 0).min(payload.len())..]
                    .split(|&byte| byte == b',');
                for (value, number) in values.of::<i64>(count).iter_mut().zip(numbers) {
                    let number = String::from_utf8_lossy(number);
                    *value = number.parse().map_err(|_| {
                        let field = format!("the payload of {}", tensor(&record.name));
                        Problem::invalid(field, "64-bit integers", quoted(&number))
                            .at(self.source.path())
                    })?;
                }
                return Ok(cast_slice(values.of::<i64>(count)));
            }
            Kind::Float => KERNELS.b93_unpack_f32(payload, values.of(count)).map_err(in_payload)?,
            Kind::Quantised { digits, group_size } => {
                let (codes, scales) = (codes.of(count), scales.of(piece.scales.len()));
                KERNELS.b93_decode_codes(payload, digits, codes).map_err(in_payload)?;
                let (start, text) =
                    (record.scale_offset(piece.scales.start), text.of(scales.len() * FLOAT_DIGITS));
                self.source.read_at(start, text)?;
                KERNELS
                    .b93_unpack_f32(text, scales)
                    .map_err(|cause| refuse("scales", start, cause))?;
                let grouping = groups(piece.columns, digits, group_size);
                KERNELS
                    .b93_dequantize(codes, scales, grouping, values.of(count))
                    .map_err(in_payload)?;
            }
        }
        Ok(cast_slice(values.of::<f32>(count)))
    }

    fn stream(&self, record: &Record, mut visit: impl FnMut(&[u8])) -> Result<()> {
        let mut buffers = Default::default();
        record
            .pieces()
            .try_for_each(|piece| self.decode(record, &piece, &mut buffers).map(&mut visit))
    }

    /// The hash of the decoded data of the record at `index`.
    pub(crate) fn sha256(&self, index: usize, progress: &dyn Progress) -> Result<String> {
        let mut hasher = Sha256::new();
        self.stream(&self.records[index], |bytes| {
            hasher.update(bytes);
            progress.advance(bytes.len() as u64);
        })?;
        Ok(hash::finish(hasher))
    }

    pub(crate) fn inspection(&self) -> Inspection {
        let file = InspectedFile::of(&self.source);
        let describe = |record: &Record| InspectedTensor {
            name: record.name.clone(),
            dtype: record.kind.dtype().name(),
            shape: record.shape.clone(),
            bytes: record.len() * record.kind.dtype().bits() / 8,
            file: file.file.clone(),
            byte_range: [record.start, record.payload.end + 1],
            sha256: None,
        };
        let documents = [("config", &self.config), ("provenance", &self.provenance)];
        Inspection {
            format: Format::B93Q1,
            metadata: documents.map(|(key, document)| (key.to_owned(), document.compact())).into(),
            tensors: self.records.iter().map(describe).collect(),
            files: vec![file],
            layers: Vec::new(),
            unread_layers: Vec::new(),
            left_out: Vec::new(),
        }
    }
}
