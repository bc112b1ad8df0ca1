//! Reads and checks a safetensors header.

use std::collections::BTreeMap;
use std::sync::Arc;

use bitexact_api::Dtype;

use super::StoredTensor;
use crate::error::{At, tensor};
use crate::json::{self, Field, Json};
use crate::sniff::Kind;
use crate::source::Source;
use crate::{Problem, Result, limits};

pub(crate) const METADATA: &str = "__metadata__";

/// What a safetensors header says.
pub(crate) struct Header {
    pub(crate) metadata: BTreeMap<String, String>,
    /// In name order.
    pub(crate) tensors: Vec<StoredTensor>,
    pub(crate) data_start: u64,
    pub(crate) data_len: u64,
}

impl Header {
    /// The header of a file that holds exactly the data that the header describes.
    pub(crate) fn read(source: &Arc<Source>) -> Result<Self> {
        let path = source.path();
        Kind::Safetensors.require(source, "a safetensors file")?;
        source.require(8, "the header's length")?;
        let mut length = [0; 8];
        source.read_at(0, &mut length)?;
        let length = u64::from_le_bytes(length);
        if length > limits::HEADER_BYTES as u64 {
            let what = format!("the header's length of {length} bytes");
            return Err(Problem::over_limit(what, limits::HEADER_BYTES).at(path));
        }
        source.require(8 + length, "the header")?;
        let text = source.read_up_to(8, length as usize)?;
        let header = Self::parse(&text, source, 8 + length).at(path)?;
        source.require(header.data_start + header.data_len, "the tensor data")?;
        let end = source.len() - header.data_start;
        if end > header.data_len {
            return Err(Problem::Gap { start: header.data_len, end }.at(path));
        }
        Ok(header)
    }

    /// Parses header text that describes the data of `source` from `data_start` on.
    pub(crate) fn parse(
        text: &[u8],
        source: &Arc<Source>,
        data_start: u64,
    ) -> Result<Self, Problem> {
        let (mut metadata, mut tensors) = (None, Vec::new());
        json::parse_entries(text, |name, value| {
            if name != METADATA {
                tensors.push(entry(name, &value, source, data_start)?);
            } else if metadata.replace(metadata_of(&value)?).is_some() {
                return Err(Problem::Duplicate { name });
            }
            Ok(())
        })?;
        super::sort_by_name(&mut tensors)?;
        let data_len = tiled_len(&tensors, data_start)?;
        Ok(Self { metadata: metadata.unwrap_or_default(), tensors, data_start, data_len })
    }
}

fn metadata_of(value: &Json) -> Result<BTreeMap<String, String>, Problem> {
    let field = Field::strict(METADATA.into(), value);
    if field.present().is_none() {
        return Ok(BTreeMap::new());
    }
    field.entries()?.map(|(key, value)| Ok((key.into(), value.text()?.into()))).collect()
}

fn entry(
    name: String,
    value: &Json,
    source: &Arc<Source>,
    data_start: u64,
) -> Result<StoredTensor, Problem> {
    let entry = Field::strict(tensor(&name), value);
    let (dtype, shape) = (entry.get("dtype")?, entry.get("shape")?);
    let offsets = entry.get("data_offsets")?;
    let dtype = Dtype::from_name(dtype.text()?).ok_or_else(|| dtype.refuse("a known dtype"))?;
    let extents = shape.shape()?;
    let bytes = dtype.byte_len(&extents).ok_or_else(|| {
        shape.refuse(format!("a shape whose {dtype} data fills whole bytes and does not overflow"))
    })?;
    let [start, end] = offsets.pair("a start and an end")?;
    // Half the range is more than any file has, and leaves room to add the header's length.
    let [start, end] = [start.within(0..=usize::MAX / 2)?, end.within(0..=usize::MAX / 2)?];
    if end.checked_sub(start) != Some(bytes) {
        return Err(offsets.refuse(format!("a range of {bytes} bytes for {dtype} {extents:?}")));
    }
    let (source, offset) = (source.clone(), data_start + start as u64);
    Ok(StoredTensor { name, dtype, shape: extents, source, offset, strides: None, blocks: None })
}

/// The length of the data, which the tensors must cover once and without holes.
fn tiled_len(tensors: &[StoredTensor], data_start: u64) -> Result<u64, Problem> {
    let mut by_offset: Vec<&StoredTensor> = tensors.iter().collect();
    by_offset.sort_by_key(|tensor| (tensor.offset, tensor.byte_len()));
    by_offset.into_iter().try_fold(0, |end, tensor| match tensor.offset - data_start {
        start if start < end => Err(Problem::Overlap { name: tensor.name.clone(), start, end }),
        start if start > end => Err(Problem::Gap { start: end, end: start }),
        start => Ok(start + tensor.byte_len() as u64),
    })
}
