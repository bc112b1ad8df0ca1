//! Turns a recorded call that would make a tensor into a view of its storage.

use bitexact_api::Dtype;

use super::globals::{self, Rebuild};
use super::storage::Reference;
use super::{Id, Object, TorchFile};
use crate::checkpoint::StoredTensor;
use crate::error::tensor;
use crate::{Problem, Result, limits};

/// A tensor as its pickle states it, before any of it is believed.
struct Claim<'a> {
    storage: Reference<'a>,
    dtype: Dtype,
    offset: usize,
    shape: Vec<usize>,
    strides: Vec<usize>,
}

/// The innermost call that makes a tensor, and the attributes that its wrappers add.
pub(super) struct Makings<'a> {
    layout: Rebuild,
    pub(super) arguments: &'a [Id],
    pub(super) states: Vec<Id>,
}

impl TorchFile {
    pub(crate) fn is_tensor(&self, id: Id) -> bool {
        matches!(self.pickle[id], Object::Call { function, .. } if self.rebuild(function).is_some())
    }

    pub(crate) fn tensor(&self, id: Id, name: String) -> Result<StoredTensor, Problem> {
        let refuse = |expected: &str, found: &str| Problem::invalid(tensor(&name), expected, found);
        let Some(Claim { storage, dtype, offset, shape, strides }) = self.claim(id) else {
            if let Some(dtype) = self.unknown_dtype(id) {
                return Err(refuse("a dtype that safetensors has", dtype));
            }
            let expected = "a storage, an offset, a shape and strides, with no negation pending";
            return Err(refuse(expected, "other arguments"));
        };
        let view = format!("{dtype} {shape:?} with strides {strides:?} at element {offset}");
        let place = self.storages.get(storage.key).ok_or_else(|| refuse("a storage", "none"))?;
        let held = format!("a view within the {} bytes of its storage", place.len);
        let elements = in_elements(dtype, &shape).ok_or_else(|| refuse(&held, &view))?;
        let bytes = dtype.byte_len(&elements).ok_or_else(|| refuse(&held, &view))?;
        if storage.bytes > place.len {
            let found = format!("a claim of {} bytes", storage.bytes);
            return Err(refuse(&format!("a storage of at most {} bytes", place.len), &found));
        }
        let (source, width) = (place.source.clone(), dtype.bits().div_ceil(8));
        if bytes == 0 {
            return Ok(StoredTensor {
                name,
                dtype,
                shape: elements,
                source,
                offset: 0,
                strides: None,
                blocks: None,
            });
        }
        let last = shape.iter().zip(&strides).try_fold(offset, |last, (extent, stride)| {
            last.checked_add((extent - 1).checked_mul(*stride)?)
        });
        if last.is_none_or(|last| last as u64 >= place.len / width as u64) {
            return Err(refuse(&held, &view));
        }
        let beyond = (bytes as u64).saturating_sub(place.len) as usize;
        self.repeated.set(self.repeated.get().saturating_add(beyond));
        if self.repeated.get() > limits::REPEATED_BYTES {
            let what =
                format!("{}, {view}, repeats its storage: the excess in bytes", tensor(&name));
            return Err(Problem::over_limit(what, limits::REPEATED_BYTES));
        }
        let strides = (!is_row_major(&shape, &strides)).then(|| strides.into());
        let offset = place.offset + (offset * width) as u64;
        Ok(StoredTensor { name, dtype, shape: elements, source, offset, strides, blocks: None })
    }

    fn rebuild(&self, function: Id) -> Option<Rebuild> {
        self.pickle.global(function).and_then(globals::rebuild)
    }

    /// Unwraps a tensor's Parameter and subclass.
    pub(super) fn makings(&self, id: Id) -> Option<Makings<'_>> {
        let pickle = &self.pickle;
        let mut states = Vec::new();
        let call = |id: Id, states: &mut Vec<Id>| match pickle[id] {
            Object::Call { function, arguments, state } => {
                states.extend(state);
                Some((function, arguments))
            }
            _ => None,
        };
        let (mut function, mut arguments) = call(id, &mut states)?;
        // Wrappers nest two or three deep, and the bound stops one that wraps itself.
        for _ in 0..8 {
            let items = pickle.sequence(arguments)?;
            (function, arguments) = match self.rebuild(function)? {
                Rebuild::Parameter => call(*items.first()?, &mut states)?,
                Rebuild::Subclass => (*items.first()?, *items.get(2)?),
                layout => return Some(Makings { layout, arguments: items, states }),
            };
            // Both wrappers take the attributes as their fourth argument.
            states.extend(items.get(3));
        }
        None
    }

    fn unknown_dtype(&self, id: Id) -> Option<&str> {
        let name = self.pickle.global(*self.makings(id)?.arguments.get(6)?)?;
        globals::dtype(name).is_none().then_some(name)
    }

    fn claim(&self, id: Id) -> Option<Claim<'_>> {
        let Makings { layout, arguments: items, .. } = self.makings(id)?;
        let pickle = &self.pickle;
        let counts = |id: Id| -> Option<Vec<usize>> {
            let items = pickle.sequence(id).filter(|items| items.len() <= limits::RANK)?;
            items.iter().map(|&item| pickle.count(item)).collect()
        };
        let &[storage, offset, shape, strides, ..] = items else { return None };
        let storage = Reference::of(pickle, storage)?;
        let (dtype, flags) = match layout {
            Rebuild::Untyped => (globals::dtype(pickle.global(*items.get(6)?)?)?, items.get(7)),
            _ => (storage.dtype, items.get(6)),
        };
        // The flags ask for the stored values to be negated or conjugated on loading.
        if matches!(flags.map(|&id| &pickle[id]), Some(Object::Dict(set)) if !set.is_empty()) {
            return None;
        }
        let offset = pickle.count(offset)?.checked_add(storage.offset)?;
        let (shape, strides) = (counts(shape)?, counts(strides)?);
        (shape.len() == strides.len()).then_some(Claim { storage, dtype, offset, shape, strides })
    }
}

/// PyTorch counts `float4_e2m1fn_x2` in pairs, and safetensors counts F4 in values.
fn in_elements(dtype: Dtype, shape: &[usize]) -> Option<Vec<usize>> {
    if dtype != Dtype::F4 {
        return Some(shape.to_vec());
    }
    let (last, others) = shape.split_last().unwrap_or((&1, &[]));
    Some([others, &[last.checked_mul(2)?]].concat())
}

/// As PyTorch's `is_contiguous`, to which the stride of a dimension of one is nothing.
fn is_row_major(shape: &[usize], strides: &[usize]) -> bool {
    let mut steps = shape.iter().zip(strides).rev().filter(|(extent, _)| **extent != 1);
    steps.try_fold(1, |next, (extent, &stride)| (stride == next).then(|| next * extent)).is_some()
}
