//! One request to a backend.

use std::ops::Deref;

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use serde_json::Value;

use crate::{Attrs, BackendError, Element, Tensor, Tensors};

/// A hint to lay the inputs out unusually before the kernel sees them. Their values stay the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum View {
    /// Elements are not adjacent in memory.
    Strided,
    /// Elements are adjacent, but start at an odd place in a larger buffer.
    Offset,
}

impl View {
    /// The hint's name in the protocol.
    pub fn name(self) -> &'static str {
        match self {
            Self::Strided => "strided",
            Self::Offset => "offset",
        }
    }

    pub(crate) fn from_name(name: &str) -> Option<Self> {
        [Self::Strided, Self::Offset].into_iter().find(|view| view.name() == name)
    }
}

/// An op name, its attributes and its named inputs.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Case {
    /// The op, such as `cast.f32_to_f16`.
    pub op: String,
    /// The op's attributes.
    pub attrs: Attrs,
    /// The inputs, by the names in the op's signature.
    pub inputs: Tensors,
    /// A layout hint, which a backend may ignore.
    pub view: Option<View>,
}

/// An input tensor whose dtype has been checked. It dereferences to its elements.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Input<'a, T> {
    /// The extent of each dimension.
    pub shape: &'a [usize],
    /// The elements, in row-major order.
    pub values: &'a [T],
}

impl<T> Deref for Input<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        self.values
    }
}

impl Case {
    /// A case with no attributes or inputs yet.
    pub fn new(op: impl Into<String>) -> Self {
        Self { op: op.into(), attrs: Attrs::default(), inputs: Tensors::new(), view: None }
    }

    /// Adds or replaces an attribute.
    #[must_use]
    pub fn with_attr(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.attrs.set(name, value);
        self
    }

    /// Adds or replaces an input.
    #[must_use]
    pub fn with_input(mut self, name: &str, tensor: Tensor) -> Self {
        self.inputs.insert(name, tensor);
        self
    }

    /// The same case with an F16 or BF16 input widened to F32, which is exact. The `fp8`, `gguf`,
    /// `mx`, `state` and `b93` quantisers give the same outputs for both.
    #[must_use]
    pub fn with_widened(self, name: &str) -> Self {
        let Some(narrow) = self.inputs.get(name) else { return self };
        let values = match (narrow.values::<f16>(), narrow.values::<bf16>()) {
            (Some(values), _) => values.to_f32_vec(),
            (_, Some(values)) => values.to_f32_vec(),
            _ => return self,
        };
        let wide = Tensor::new(narrow.shape(), values);
        self.with_input(name, wide)
    }

    /// An input of any shape. A missing input or another dtype is refused.
    pub fn input<T: Element>(&self, name: &str) -> Result<Input<'_, T>, BackendError> {
        let typed = self.inputs.get(name).and_then(|t| Some((t.shape(), t.values::<T>()?)));
        let (shape, values) = typed.ok_or_else(|| self.refuse(name, T::DTYPE.name()))?;
        Ok(Input { shape, values })
    }

    /// An input that must have `RANK` dimensions, with their extents.
    pub fn ranked<T: Element, const RANK: usize>(
        &self,
        name: &str,
    ) -> Result<([usize; RANK], &[T]), BackendError> {
        let input = self.input::<T>(name)?;
        let extents =
            input.shape.try_into().map_err(|_| self.refuse(name, &format!("{RANK}-D")))?;
        Ok((extents, input.values))
    }

    /// An input that must be 1-D.
    pub fn vector<T: Element>(&self, name: &str) -> Result<&[T], BackendError> {
        Ok(self.ranked::<T, 1>(name)?.1)
    }

    /// An input that must have exactly this shape.
    pub fn shaped<T: Element>(&self, name: &str, shape: &[usize]) -> Result<&[T], BackendError> {
        let input = self.input::<T>(name)?;
        if input.shape != shape {
            return Err(self.refuse(name, &format!("{} {shape:?}", T::DTYPE)));
        }
        Ok(input.values)
    }

    /// An input of shape `[.., k·block]`, with the shape that has `k·output_block` in that place.
    pub fn blocked<T: Element>(
        &self,
        name: &str,
        block: usize,
        output_block: usize,
    ) -> Result<(Input<'_, T>, Vec<usize>), BackendError> {
        let input = self.input::<T>(name)?;
        match input.shape.split_last() {
            Some((last, outer)) if last.is_multiple_of(block) => {
                Ok((input, [outer, &[last / block * output_block]].concat()))
            }
            _ => Err(self.refuse(name, &format!("a last extent that is a multiple of {block}"))),
        }
    }

    pub(crate) fn refuse(&self, name: &str, expected: &str) -> BackendError {
        let describe = |tensor: &Tensor| format!("{} {:?}", tensor.dtype(), tensor.shape());
        let found = self.inputs.get(name).map_or("nothing".to_owned(), describe);
        BackendError::Rejects(format!("input {name}: expected {expected}, found {found}"))
    }
}
