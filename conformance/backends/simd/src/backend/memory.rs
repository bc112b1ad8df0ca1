//! Buffers for the backend's inputs and outputs.

#![allow(unsafe_code)]

use bitexact_api::{Element, Tensor, View};

use crate::error::Result;

/// A vector of arbitrary values, for a kernel to overwrite.
///
/// Clearing it first would cost as much as many kernels do, and other libraries do not clear theirs.
pub(crate) fn uncleared<T: Element>(len: usize) -> Vec<T> {
    cfg_select! {
        all(any(target_arch = "x86_64", target_arch = "aarch64"), not(miri)) => {
            let mut values = Vec::<T>::with_capacity(len);
            // SAFETY: the compiler must assume that the assembly writes the whole allocation, which
            // makes it initialised to whatever it holds. Any bits are a valid `Element`.
            unsafe {
                std::arch::asm!("/* {0} */", in(reg) values.as_mut_ptr(), options(nostack, preserves_flags));
                values.set_len(len);
            }
            values
        }
        _ => vec![T::zeroed(); len],
    }
}

/// Where the slices of one case lie: at the start of their allocations, or one element in.
#[derive(Clone, Copy, Debug)]
pub(super) struct Placement {
    offset: usize,
}

/// A slice that may start after the start of its allocation.
pub(super) enum Placed<'a, T> {
    Borrowed(&'a [T]),
    Shifted(Vec<T>),
}

impl<T> std::ops::Deref for Placed<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        match self {
            Self::Borrowed(values) => values,
            Self::Shifted(values) => &values[1..],
        }
    }
}

/// An output slice, which becomes a tensor without a copy unless it was offset.
pub(super) struct Output<T> {
    values: Vec<T>,
    offset: usize,
}

impl<T: Element> Output<T> {
    pub(super) fn into_vec(mut self) -> Vec<T> {
        self.values.drain(..self.offset);
        self.values
    }
}

impl<T> AsMut<[T]> for Output<T> {
    fn as_mut(&mut self) -> &mut [T] {
        &mut self.values[self.offset..]
    }
}

impl Placement {
    /// Slices have no strides, so either hint gives misaligned ones.
    pub(super) fn of(view: Option<View>) -> Self {
        Self { offset: view.is_some().into() }
    }

    pub(super) fn input<T: Element>(self, values: &[T]) -> Placed<'_, T> {
        match self.offset {
            0 => Placed::Borrowed(values),
            _ => Placed::Shifted([&[T::zeroed()], values].concat()),
        }
    }

    pub(super) fn output<T: Element>(self, len: usize) -> Output<T> {
        let mut values = uncleared(self.offset + len);
        if self.offset != 0 {
            // Recycled memory may hold an earlier right answer, which would hide a missed store.
            bytemuck::cast_slice_mut(&mut values).fill(0xA5u8);
        }
        Output { values, offset: self.offset }
    }

    /// An output that starts as a copy of `values`.
    pub(super) fn updated<T: Element>(self, values: &[T]) -> Output<T> {
        let mut output = self.output(values.len());
        output.as_mut().copy_from_slice(values);
        output
    }

    /// The tensor that `kernel` fills.
    pub(super) fn tensor<T: Element>(
        self,
        shape: &[usize],
        kernel: impl FnOnce(&mut [T]) -> Result,
    ) -> Result<Tensor> {
        if T::DTYPE.byte_len(shape).is_none() {
            return Err(crate::KernelError::argument(
                "output",
                "a shape that fits in memory",
                shape,
            ));
        }
        let mut output = self.output(shape.iter().product());
        kernel(output.as_mut())?;
        Ok(Tensor::new(shape, output.into_vec()))
    }
}
