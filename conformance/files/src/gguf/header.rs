//! Reads and checks the header of one GGUF file.

use std::collections::BTreeMap;
use std::sync::Arc;

use bitexact_api::Dtype;

use super::metadata::Reader;
use super::{Blocks, PLAIN};
use crate::checkpoint::sort_by_name;
use crate::error::{At, tensor};
use crate::source::Source;
use crate::{Problem, Result, StoredTensor, limits};

const ALIGNMENT: &str = "general.alignment";

/// What a GGUF header says.
pub(crate) struct Header {
    pub(crate) metadata: BTreeMap<String, String>,
    /// In name order.
    pub(crate) tensors: Vec<StoredTensor>,
}

impl Header {
    pub(crate) fn read(source: &Arc<Source>) -> Result<Self> {
        let path = source.path();
        let mut reader = Reader::new(source);
        let _magic = reader.u32()?;
        check_version(reader.u32()?).at(path)?;
        let tensor_count = count(&mut reader, "tensors")?;
        let entry_count = count(&mut reader, "metadata entries")?;

        let mut metadata = BTreeMap::new();
        for _ in 0..entry_count {
            let name = reader.name()?;
            let value = reader.value(&name)?;
            if metadata.contains_key(&name) {
                return Err(Problem::Duplicate { name }.at(path));
            }
            metadata.insert(name, value);
        }
        let tensors = (0..tensor_count).map(|_| entry(&mut reader, source));
        let mut tensors = tensors.collect::<Result<Vec<_>>>()?;
        source.require_unchanged()?;

        let alignment = alignment(&metadata).at(path)?;
        let data_start = reader.position.next_multiple_of(alignment);
        check_places(&mut tensors, source, data_start, alignment)?;
        tensors.iter_mut().for_each(|tensor| tensor.offset += data_start);
        sort_by_name(&mut tensors).at(path)?;
        Ok(Self { metadata, tensors })
    }
}

fn check_version(version: u32) -> Result<(), Problem> {
    match (version, version.swap_bytes()) {
        (2 | 3, _) => Ok(()),
        (_, 1..=3) => Err(Problem::invalid("byte order", "little-endian", "big-endian")),
        _ => Err(Problem::invalid("the GGUF version", "2 or 3", version)),
    }
}

fn count(reader: &mut Reader<'_>, of: &str) -> Result<u64> {
    let count = reader.u64()?;
    if count > limits::GGUF_ENTRIES as u64 {
        let what = format!("a count of {count} {of}");
        return Err(reader.refuse(Problem::over_limit(what, limits::GGUF_ENTRIES)));
    }
    Ok(count)
}

fn alignment(metadata: &BTreeMap<String, String>) -> Result<u64, Problem> {
    let Some(text) = metadata.get(ALIGNMENT) else { return Ok(32) };
    let number = text.parse::<u32>().ok().filter(|number| number.is_power_of_two());
    let found = crate::error::clipped(text);
    number.map(u64::from).ok_or_else(|| Problem::invalid(ALIGNMENT, "a power of two", found))
}

/// One tensor, whose offset still counts from the start of the data.
fn entry(reader: &mut Reader<'_>, source: &Arc<Source>) -> Result<StoredTensor> {
    let name = reader.name()?;
    let refuse = |expected: &str, found: String| {
        Problem::invalid(tensor(&name), expected, found).at(source.path())
    };
    let rank = reader.u32()?;
    if rank as usize > limits::GGUF_RANK {
        let what = format!("the rank of {}", tensor(&name));
        return Err(reader.refuse(Problem::over_limit(what, limits::GGUF_RANK)));
    }
    let extent = |_| Ok(usize::try_from(reader.u64()?).unwrap_or(usize::MAX));
    let mut shape = (0..rank).map(extent).collect::<Result<Vec<_>>>()?;
    // GGUF gives the fastest axis first.
    shape.reverse();
    if Dtype::F64.byte_len(&shape).is_none() {
        return Err(refuse("a shape that does not overflow", format!("{shape:?}")));
    }

    let id = reader.u32()?;
    let plain = PLAIN.iter().find(|(known, _)| *known == id).map(|&(_, dtype)| dtype);
    let blocks = Blocks::from_id(id);
    match (plain, blocks, shape.last_mut()) {
        (Some(_), _, _) => {}
        (_, None, _) => return Err(refuse("a known ggml type", format!("type {id}"))),
        (_, Some(blocks), Some(last)) if last.is_multiple_of(blocks.values) => {
            *last = *last / blocks.values * blocks.bytes;
        }
        (_, Some(Blocks { name, values, .. }), _) => {
            let expected = format!("rows of whole {name} blocks, of {values} values each");
            return Err(refuse(&expected, format!("{shape:?}")));
        }
    }
    let dtype = plain.unwrap_or(Dtype::U8);
    let offset = reader.u64()?;
    Ok(StoredTensor { name, dtype, shape, source: source.clone(), offset, strides: None, blocks })
}

/// The tensors must cover the data once, apart from the padding that aligns each of them.
fn check_places(
    tensors: &mut [StoredTensor],
    source: &Source,
    data_start: u64,
    alignment: u64,
) -> Result<()> {
    let path = source.path();
    tensors.sort_by_key(|tensor| (tensor.offset, tensor.byte_len()));
    let mut end = 0;
    for stored in tensors.iter() {
        let start = stored.offset;
        if !start.is_multiple_of(alignment) {
            return Err(
                stored.refuse(format!("an offset that is a multiple of {alignment}"), start)
            );
        }
        if start < end {
            return Err(Problem::Overlap { name: stored.name.clone(), start, end }.at(path));
        }
        if start - end >= alignment {
            return Err(Problem::Gap { start: end, end: start }.at(path));
        }
        end = start + stored.byte_len() as u64;
        source.require(data_start + end, &tensor(&stored.name))?;
    }
    match source.len().saturating_sub(data_start) {
        len if len >= end + alignment => Err(Problem::Gap { start: end, end: len }.at(path)),
        _ => Ok(()),
    }
}
