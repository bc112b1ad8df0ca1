//! A tensor that stays in its file until some part of it is asked for.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bitexact_api::{Dtype, Tensor};

use crate::error::tensor;
use crate::gguf::Blocks;
use crate::source::Source;
use crate::work::{Buffer, PIECE, cut};
use crate::{Error, Problem, Result};

/// A named tensor on disk. It always reads as row-major, however it is stored.
///
/// A quantised GGUF tensor reads as the U8 bytes of its blocks, one row of them for each row.
#[derive(Clone, Debug)]
pub struct StoredTensor {
    pub(crate) name: String,
    pub(crate) dtype: Dtype,
    pub(crate) shape: Vec<usize>,
    pub(crate) source: Arc<Source>,
    /// Where the first element is. Whoever makes the tensor checks that all of it is in the file.
    pub(crate) offset: u64,
    /// The step of each dimension, for a view that is not row-major. It counts elements, or for
    /// F4, the bytes that hold two neighbours along the last dimension.
    pub(crate) strides: Option<Box<[usize]>>,
    /// The type of a quantised GGUF tensor, whose elements here are the bytes of its blocks.
    pub(crate) blocks: Option<&'static Blocks>,
}

impl StoredTensor {
    /// The name. Nested containers of a `.pt` file are joined with dots, as in `J.10`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The element type.
    pub fn dtype(&self) -> Dtype {
        self.dtype
    }

    /// The extent of each dimension.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The size of the row-major data.
    pub fn byte_len(&self) -> usize {
        self.len() * self.dtype.bits() / 8
    }

    /// The file or shard that holds it.
    pub fn path(&self) -> &Path {
        self.source.path()
    }

    /// Reads all of it into memory.
    pub fn read(&self) -> Result<Tensor> {
        self.read_as(0, &self.shape)
    }

    /// Reads a range of elements, in row-major order, as a 1-D tensor.
    pub fn read_range(&self, elements: Range<usize>) -> Result<Tensor> {
        let Range { start, end } = elements;
        let on_byte = |index: usize| (index * self.dtype.bits()).is_multiple_of(8);
        if start > end || end > self.len() || !on_byte(start) || !on_byte(end) {
            let expected = format!("a range of whole bytes within {} elements", self.len());
            return Err(self.refuse(expected, format!("{start}..{end}")));
        }
        self.read_as(start, &[end - start])
    }

    fn read_as(&self, start: usize, shape: &[usize]) -> Result<Tensor> {
        let mut bytes = vec![0; shape.iter().product::<usize>() * self.dtype.bits() / 8];
        self.read_into(start, &mut bytes)?;
        Ok(Tensor::from_bytes(self.dtype, shape, &bytes).expect("the length follows the shape"))
    }

    /// Ranges of elements that cover it, each of whole bytes.
    pub(crate) fn pieces(&self) -> impl Iterator<Item = Range<usize>> + Send + use<> {
        cut(0..self.len(), PIECE)
    }

    /// Reads a range of elements into memory that is aligned for them.
    pub(crate) fn read_piece<'a>(
        &self,
        elements: Range<usize>,
        buffer: &'a mut Buffer,
    ) -> Result<&'a [u8]> {
        let bytes = buffer.of(elements.len() * self.dtype.bits() / 8);
        self.read_into(elements.start, bytes)?;
        Ok(bytes)
    }

    /// Fills `bytes` with the elements from `start` on.
    pub(crate) fn read_into(&self, start: usize, bytes: &mut [u8]) -> Result<()> {
        match self.strides {
            None => {
                self.source.read_at(self.offset + (start * self.dtype.bits() / 8) as u64, bytes)
            }
            Some(_) => self.read_mapped(start, bytes),
        }
    }

    /// Fills each buffer from its byte of the row-major data, which is the start of an element.
    pub(crate) fn read_runs<'a>(
        &self,
        mut runs: impl Iterator<Item = (usize, &'a mut [u8])>,
    ) -> Result<()> {
        let bits = self.dtype.bits();
        match self.strides {
            None => self.source.read_runs(runs.map(|(at, bytes)| (self.offset + at as u64, bytes))),
            Some(_) => runs.try_for_each(|(at, bytes)| self.read_mapped(at * 8 / bits, bytes)),
        }
    }

    /// As [`Self::read_into`], through the file's mapping.
    pub(crate) fn read_mapped(&self, start: usize, bytes: &mut [u8]) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        self.source.require_unchanged()?;
        let data = &self.source.mapped()?[self.offset as usize..];
        let width = self.dtype.bits() / 8;
        match (&self.strides, width) {
            (None, _) => bytes.copy_from_slice(&data[start * width..][..bytes.len()]),
            (Some(strides), 0) => gather::<1>(data, &self.pairs(), strides, start / 2, bytes),
            (Some(strides), 1) => gather::<1>(data, &self.shape, strides, start, bytes),
            (Some(strides), 2) => gather::<2>(data, &self.shape, strides, start, bytes),
            (Some(strides), 4) => gather::<4>(data, &self.shape, strides, start, bytes),
            (Some(strides), _) => gather::<8>(data, &self.shape, strides, start, bytes),
        }
        self.source.require_unchanged()
    }

    /// The shape of an F4 view in bytes.
    fn pairs(&self) -> Vec<usize> {
        let mut shape = self.shape.clone();
        shape.last_mut().into_iter().for_each(|last| *last /= 2);
        shape
    }

    /// The name of its file, as records give it.
    pub(crate) fn file_name(&self) -> String {
        crate::output::file_name(self.path())
    }

    /// The bytes of the file from the first element to the last.
    pub(crate) fn span(&self) -> Range<u64> {
        let bytes = match &self.strides {
            None => self.byte_len(),
            Some(strides) if self.dtype == Dtype::F4 => {
                position(&self.pairs(), strides, self.len() / 2 - 1) + 1
            }
            Some(strides) => {
                let last = position(&self.shape, strides, self.len() - 1);
                (last + 1) * self.dtype.bits() / 8
            }
        };
        self.offset..self.offset + bytes as u64
    }

    /// The dtype and shape, as messages give them.
    pub(crate) fn layout(&self) -> String {
        format!("{} {:?}", self.type_name(), self.value_shape())
    }

    /// The name of its dtype, or of its GGUF type.
    pub(crate) fn type_name(&self) -> &'static str {
        self.blocks.map_or(self.dtype.name(), |blocks| blocks.name)
    }

    /// The shape of the values that it stands for.
    pub(crate) fn value_shape(&self) -> Vec<usize> {
        let mut shape = self.shape.clone();
        if let Some((last, blocks)) = shape.last_mut().zip(self.blocks) {
            *last = *last / blocks.bytes * blocks.values;
        }
        shape
    }

    /// Refuses GGUF blocks, which mean nothing once their type is lost.
    pub(crate) fn require_plain(&self, advice: &str) -> Result<()> {
        match self.blocks {
            None => Ok(()),
            Some(_) => Err(self.refuse("a plain dtype", format!("{}; {advice}", self.layout()))),
        }
    }

    pub(crate) fn refuse(
        &self,
        expected: impl std::fmt::Display,
        found: impl std::fmt::Display,
    ) -> Error {
        Problem::invalid(tensor(&self.name), expected, found).at(self.path())
    }
}

/// Where a view keeps the element with this row-major index.
fn position(shape: &[usize], strides: &[usize], mut index: usize) -> usize {
    let mut position = 0;
    for (extent, stride) in shape.iter().zip(strides).rev() {
        position += index % extent * stride;
        index /= extent;
    }
    position
}

/// Copies a view's elements, one run along the last dimension at a time.
fn gather<const WIDTH: usize>(
    data: &[u8],
    shape: &[usize],
    strides: &[usize],
    mut index: usize,
    bytes: &mut [u8],
) {
    let (data, mut rest) = (data.as_chunks::<WIDTH>().0, bytes.as_chunks_mut::<WIDTH>().0);
    let (extent, stride) = (shape[shape.len() - 1], strides[shape.len() - 1]);
    while !rest.is_empty() {
        let (run, later) = rest.split_at_mut((extent - index % extent).min(rest.len()));
        let first = position(shape, strides, index);
        for (step, element) in run.iter_mut().enumerate() {
            *element = data[first + step * stride];
        }
        index += run.len();
        rest = later;
    }
}
