//! One side of a product as it is stored.

use bitexact_api::{BackendError, Dtype, Tensor, Tensors, bf16, f16};
use bitexact_oracle::gguf::Type;
use bitexact_oracle::matmul::Operand;

use crate::op::refused;
use crate::ops::quant::{Scheme, Stored, precision, whole_words};
use crate::ops::staged::Change;

#[derive(Clone, Debug)]
pub(super) enum Storage {
    Plain(Dtype),
    Described(Box<Scheme>),
    Gguf(Type),
}

impl Storage {
    /// What the rows and the columns must be multiples of.
    pub(super) fn steps(&self) -> [usize; 2] {
        match self {
            Self::Plain(_) => [1, 1],
            Self::Described(scheme) if !scheme.described.flat => whole_words(&scheme.described),
            _ => [1, self.group_columns().unwrap_or(1)],
        }
    }

    /// The columns that share a scale, unless that is all of them.
    pub(super) fn group_columns(&self) -> Option<usize> {
        match self {
            Self::Plain(_) => None,
            Self::Described(scheme) => scheme.described.block.columns,
            Self::Gguf(stored) => Some(stored.block_values()),
        }
    }
}

/// A tensor of the nearest values in a float dtype.
pub(super) fn floats(dtype: Dtype, shape: &[usize], values: &[f32]) -> Tensor {
    let bits = values.iter().map(|&value| precision(dtype).bits(value) as u16);
    match dtype {
        Dtype::BF16 => Tensor::new(shape, bits.map(bf16::from_bits).collect()),
        Dtype::F16 => Tensor::new(shape, bits.map(f16::from_bits).collect()),
        _ => Tensor::new(shape, values.to_vec()),
    }
}

/// The values of an F32, BF16 or F16 tensor.
pub(super) fn widened(tensor: &Tensor) -> Vec<f32> {
    let own = precision(tensor.dtype());
    match tensor.values::<f32>() {
        Some(values) => values.to_vec(),
        None => {
            let halves = tensor.bytes().as_chunks().0.iter();
            halves.map(|&half| own.value(u16::from_le_bytes(half).into())).collect()
        }
    }
}

/// Plain values and GGUF's blocks are the tensor `codes`.
#[derive(Clone)]
pub(super) struct Matrix {
    pub(super) storage: Storage,
    pub(super) shape: [usize; 2],
    pub(super) tensors: Tensors,
}

impl Matrix {
    pub(super) fn plain(dtype: Dtype, shape: [usize; 2], values: &[f32]) -> Self {
        let tensors = Tensors::one("codes", floats(dtype, &shape, values));
        Self { storage: Storage::Plain(dtype), shape, tensors }
    }

    pub(super) fn described(stored: &Stored) -> Option<Self> {
        let storage = Storage::Described(Box::new(stored.scheme.clone()));
        Some(Self {
            storage,
            shape: stored.shape[..].try_into().ok()?,
            tensors: stored.tensors().ok()?,
        })
    }

    fn items(&self, scheme: &Scheme, changes: &[&Change]) -> Result<Stored, BackendError> {
        let blocks = scheme.blocks(&self.shape, None)?;
        let items =
            scheme.layouts.changed(changes).unpack(&scheme.bytes(&self.tensors), &blocks)?;
        let g_idx =
            self.tensors.iter().filter(|&(name, _)| name == "g_idx" && scheme.described.g_idx);
        let others = g_idx.map(|(name, tensor)| (name, tensor.clone())).collect();
        Ok(Stored { scheme: scheme.clone(), shape: self.shape.into(), items, others })
    }

    pub(super) fn operand(&self, changes: &[&Change]) -> Result<Operand, BackendError> {
        let [_, columns] = self.shape;
        let codes = &self.tensors["codes"];
        match &self.storage {
            Storage::Plain(_) => Ok(Operand::plain(widened(codes), columns)),
            Storage::Gguf(stored) => {
                Operand::gguf(codes.bytes(), *stored, columns).map_err(refused)
            }
            Storage::Described(scheme) => {
                let stored = self.items(scheme, changes)?;
                let operand = Operand::described(&scheme.format, &stored.blocks()?, &stored.items);
                let operand = operand.map_err(refused)?;
                Ok(if scheme.described.flat { operand.folded(columns) } else { operand })
            }
        }
    }

    /// These rows and columns of it, if the format can hold that many.
    pub(super) fn selected(&self, rows: &[usize], columns: &[usize]) -> Option<Self> {
        let shape = [rows.len(), columns.len()];
        let steps = self.storage.steps();
        if shape.iter().zip(steps).any(|(&len, step)| len == 0 || !len.is_multiple_of(step)) {
            return None;
        }
        let is_all = |kept: &[usize], len| kept.iter().copied().eq(0..len);
        if is_all(rows, self.shape[0]) && is_all(columns, self.shape[1]) {
            return Some(self.clone());
        }
        if let Storage::Described(scheme) = &self.storage {
            let place =
                |&row: &usize| columns.iter().map(move |k| (row * self.shape[1] + k) as u32);
            let sources: Vec<u32> = rows.iter().flat_map(place).collect();
            return Self::described(&self.items(scheme, &[]).ok()?.selected(&shape, &sources)?);
        }
        // A block of GGUF goes where its first value does.
        let codes = &self.tensors["codes"];
        let blocks = self.shape[1] / steps[1];
        let size = codes.bytes().len() / self.shape[0] / blocks;
        let mut bytes = Vec::new();
        for row in rows {
            for column in columns.iter().step_by(steps[1]) {
                bytes.extend(&codes.bytes()[(row * blocks + column / steps[1]) * size..][..size]);
            }
        }
        let width = codes.shape()[1] / blocks * (shape[1] / steps[1]);
        let kept = Tensor::from_bytes(codes.dtype(), &[shape[0], width], &bytes)?;
        Some(Self { storage: self.storage.clone(), shape, tensors: Tensors::one("codes", kept) })
    }
}
