//! A described format, and the way between its tensors and its items.

use bitexact_api::quant as api;
use bitexact_api::{Attrs, BackendError, Case, Dtype, Tensor, Tensors};
use bitexact_oracle::float;
use bitexact_oracle::quant::{Arrange, Blocks, Element, Format, Precision, ScaleType, Writer};

use super::{convert, names};
use crate::op::{refused, with_attrs};
use crate::ops::staged::{Bytes, Layouts};

/// A format in the api's terms and in the oracle's.
#[derive(Clone, Debug)]
pub(in crate::ops) struct Scheme {
    pub(in crate::ops) described: api::Format,
    pub(in crate::ops) format: Format,
    pub(in crate::ops) layouts: Layouts,
}

impl Scheme {
    pub(in crate::ops) fn new(described: api::Format) -> Self {
        let format = convert::format(&described);
        Self { format, layouts: convert::layouts(&described), described }
    }

    /// The format that an attribute names.
    pub(in crate::ops) fn of(attrs: &Attrs, attr: &str) -> Option<Self> {
        let case = with_attrs(&Case::new(""), attrs);
        api::Format::resolve(names::spelt_out(&case).attrs.get(attr)?).ok().map(Self::new)
    }

    pub(in crate::ops) fn writer(&self, dialect: &api::Dialect, input: Precision) -> Writer {
        Writer::new(self.format, convert::dialect(dialect, &self.described, input), input)
    }

    pub(in crate::ops) fn blocks(
        &self,
        shape: &[usize],
        g_idx: Option<&[i32]>,
    ) -> Result<Blocks, BackendError> {
        let grid = self.described.grid(shape)?;
        let block = self.described.block;
        let block = [block.rows.unwrap_or(0), block.columns.unwrap_or(0)];
        let blocks = Blocks::new([grid.rows, grid.columns], block);
        g_idx.map_or(Ok(blocks.clone()), |g_idx| blocks.grouped(g_idx).map_err(refused))
    }

    /// The stored tensors. Those that no layout holds, such as `g_idx`, are taken from `others`.
    pub(in crate::ops) fn tensors(
        &self,
        shape: &[usize],
        bytes: &Bytes,
        others: &Tensors,
    ) -> Result<Tensors, BackendError> {
        let outer = bytes.outer.unwrap_or(1.0).to_le_bytes();
        let tensor = |stored: api::Stored| {
            let data = match stored.name {
                "codes" => &bytes.codes[..],
                "scales" => &bytes.scales,
                "zeros" => &bytes.zeros,
                "outer" => &outer,
                other => others.get(other).map_or(&[][..], Tensor::bytes),
            };
            let tensor = Tensor::from_bytes(stored.dtype, &stored.shape, data);
            let misfit = || BackendError::Error(format!("{} has the wrong size", stored.name));
            Ok((stored.name, tensor.ok_or_else(misfit)?))
        };
        self.described.stored(shape)?.into_iter().map(tensor).collect()
    }

    /// The bytes of stored tensors whose dtypes and shapes have been checked.
    pub(in crate::ops) fn bytes(&self, tensors: &Tensors) -> Bytes {
        let outer = tensors.get("outer").filter(|_| self.described.outer != api::Outer::None);
        let outer = outer.and_then(|outer| outer.values::<f32>()?.first().copied());
        Bytes { outer, ..Bytes::of(tensors) }
    }

    /// The float type whose codes a tensor holds, if it has one to a byte.
    pub(in crate::ops) fn code_format(&self, tensor: &str) -> Option<float::Format> {
        let is_plain = |layout: &api::Layout| layout.bits == 8 && layout.word == Dtype::U8;
        match (tensor, self.format.element, self.format.scale) {
            ("codes", Element::Float(float), _) if is_plain(&self.described.codes) => Some(float),
            ("scales", _, ScaleType::E4M3) if is_plain(&self.described.scales) => {
                Some(float::Format::E4M3FN)
            }
            _ => None,
        }
    }

    pub(super) fn is_swizzled(&self) -> bool {
        let Layouts { codes, scales, zeros } = &self.layouts;
        [codes, scales].into_iter().chain(zeros).any(|layout| layout.arrange == Arrange::Swizzled)
    }

    /// The same tensors with zeros in the padding that is not judged.
    pub(super) fn without_padding(
        &self,
        shape: &[usize],
        tensors: &Tensors,
    ) -> Result<Tensors, BackendError> {
        let blocks = self.blocks(shape, None)?;
        let items = self.layouts.unpack(&self.bytes(tensors), &blocks)?;
        let mut clean = self.tensors(shape, &self.layouts.pack(&items, &blocks)?, tensors)?;
        let format = &self.described;
        for (name, layout) in
            [("codes", &format.codes), ("scales", &format.scales), ("zeros", &format.zeros)]
        {
            if let Some(own) =
                tensors.get(name).filter(|_| layout.arrange == api::Arrange::Swizzled)
            {
                clean.insert(name, own.clone());
            }
        }
        Ok(clean)
    }

    /// Whether each stored tensor is there, with its dtype and shape.
    pub(super) fn has_signature(&self, shape: &[usize], tensors: &Tensors) -> bool {
        let is_there = |stored: &api::Stored| {
            let tensor = tensors.get(stored.name);
            tensor.is_some_and(|own| own.dtype() == stored.dtype && own.shape() == stored.shape)
        };
        self.described.stored(shape).is_ok_and(|stored| stored.iter().all(is_there))
    }
}
