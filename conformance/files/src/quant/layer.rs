//! A tensor of values, and the stored tensors that stand for it.

use bitexact_api::Dtype;
use bitexact_api::quant::Format;
use serde::Serialize;
use serde_json::Value;

use crate::gguf::Blocks;
use crate::{Error, StoredTensor};

/// The tensors of a checkpoint, divided into quantised layers and the rest.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Layers {
    /// The `quant_method` of its configuration, or `gguf` or `mlx`.
    pub method: Option<String>,
    /// The quantised layers, in name order.
    pub quantised: Vec<Layer>,
    /// The tensors that are no part of one.
    pub plain: Vec<StoredTensor>,
    /// The layers that look quantised, but cannot be read.
    pub unread: Vec<Unread>,
    /// Whether the configuration says that weights were rotated before they were quantised.
    pub(super) rotated: bool,
}

/// A layer whose values cannot be had.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Unread {
    /// The name that its values would have.
    pub name: String,
    /// Why not.
    pub reason: String,
    /// Whether its tensors contradict its format, as opposed to the format being unknown.
    pub malformed: bool,
}

/// A quantised layer.
#[derive(Clone, Debug)]
pub struct Layer {
    pub(super) name: String,
    pub(super) shape: Vec<usize>,
    pub(super) storage: Storage,
    /// The codes come first.
    pub(super) parts: Vec<Part>,
    /// Its other tensors, such as a stored shape or the scale of its activations.
    pub(super) companions: Vec<StoredTensor>,
}

#[derive(Clone, Debug)]
pub(super) enum Storage {
    /// Floats, so that they can be compared in the same way as a layer.
    Plain,
    Gguf(&'static Blocks),
    Described(Box<Described>),
}

/// A format of the `quant` ops.
#[derive(Clone, Debug)]
pub(super) struct Described {
    /// The attribute `format`.
    pub(super) description: Value,
    pub(super) format: Format,
    /// bitsandbytes keeps this one input in JSON.
    pub(super) nested_offset: f32,
    /// Whether the library reads the 4-bit code for −0 as +0, as ModelOpt and bitsandbytes do.
    pub(super) has_one_zero: bool,
}

/// One input of a layer's cases.
#[derive(Clone, Debug)]
pub(super) struct Part {
    /// The input's name, such as `scales`.
    pub(super) role: &'static str,
    pub(super) tensor: StoredTensor,
    /// The dtype that the case gives its bytes.
    pub(super) dtype: Dtype,
    /// Its shape for one matrix, in that dtype.
    pub(super) shape: Vec<usize>,
}

impl Layer {
    /// A GGUF tensor, or one of floats.
    pub(super) fn of_tensor(tensor: &StoredTensor) -> Self {
        let codes = Part {
            role: "blocks",
            tensor: tensor.clone(),
            dtype: tensor.dtype,
            shape: vec![tensor.len()],
        };
        Self {
            name: tensor.name.clone(),
            shape: tensor.value_shape(),
            storage: tensor.blocks.map_or(Storage::Plain, Storage::Gguf),
            parts: vec![codes],
            companions: Vec::new(),
        }
    }

    /// The name of its values: `LAYER.weight`, or a GGUF tensor's own name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The shape of its values.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of values.
    pub fn weights(&self) -> usize {
        self.shape.iter().product()
    }

    /// The attribute `type` or `format` of the op that reads it.
    pub fn description(&self) -> Value {
        match self.described() {
            Some(described) => described.description.clone(),
            None => self.parts[0].tensor.type_name().into(),
        }
    }

    /// The same as text: a name, or JSON for a format that has none.
    pub fn format(&self) -> String {
        match self.description() {
            Value::String(name) => name,
            object => object.to_string(),
        }
    }

    /// Every stored tensor that belongs to it.
    pub fn tensors(&self) -> impl Iterator<Item = &StoredTensor> {
        self.parts.iter().map(|part| &part.tensor).chain(&self.companions)
    }

    /// The bits of all those tensors, over the number of values.
    pub fn bits_per_weight(&self) -> f64 {
        let bytes: usize = self.tensors().map(StoredTensor::byte_len).sum();
        8.0 * bytes as f64 / self.weights().max(1) as f64
    }

    pub(super) fn described(&self) -> Option<&Described> {
        match &self.storage {
            Storage::Described(described) => Some(described),
            _ => None,
        }
    }

    pub(super) fn part(&self, role: &str) -> Option<&Part> {
        self.parts.iter().find(|part| part.role == role)
    }

    /// Its values as a stack of matrices. A vector is one column.
    pub(super) fn stack(&self) -> [usize; 3] {
        match self.shape[..] {
            [] => [1, 1, 1],
            [rows] => [1, rows, 1],
            [ref leading @ .., rows, columns] => [leading.iter().product(), rows, columns],
        }
    }

    pub(super) fn refuse(
        &self,
        expected: impl std::fmt::Display,
        found: impl std::fmt::Display,
    ) -> Error {
        self.parts[0].tensor.refuse(expected, found)
    }
}

/// A shape without its axes of extent 1, which say nothing about the order of elements.
pub(super) fn squeezed(shape: &[usize]) -> Vec<usize> {
    shape.iter().copied().filter(|&extent| extent != 1).collect()
}
