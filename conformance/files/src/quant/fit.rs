//! Checks that a layer's tensors are what a format says that they must be.

use bitexact_api::Dtype;
use bitexact_api::quant::{Format, Stored};
use serde_json::Value;

use super::layer::{Described, Layer, Part, Storage, squeezed};
use super::window::granule;
use crate::error::quoted;
use crate::{Error, Problem, StoredTensor, limits};

/// Why some tensors make no layer.
pub(super) enum Refusal {
    /// They are in a format that is not read here.
    Unknown(String),
    /// They contradict their format.
    Malformed(String),
    /// The configuration does not say what is needed.
    Setting(Problem),
    /// The file itself failed.
    Unreadable(Error),
}

impl From<Problem> for Refusal {
    fn from(problem: Problem) -> Self {
        Self::Setting(problem)
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Unreadable(error)
    }
}

pub(super) fn malformed(tensor: &StoredTensor, expected: &str, found: &str) -> Refusal {
    let name = quoted(&tensor.name);
    Refusal::Malformed(format!("tensor {name}: expected {expected}, found {found}"))
}

/// The tensors whose names start with one layer's name.
pub(super) struct Stem<'a> {
    pub(super) name: &'a str,
    pub(super) tensors: Vec<&'a StoredTensor>,
}

/// A format, the shape of the values, and the ending of the tensor for each input.
pub(super) struct Claim {
    pub(super) description: Value,
    pub(super) shape: Vec<usize>,
    pub(super) endings: Vec<(&'static str, &'static str)>,
}

impl<'a> Stem<'a> {
    pub(super) fn get(&self, ending: &str) -> Option<&'a StoredTensor> {
        self.tensors.iter().copied().find(|tensor| tensor.name[self.name.len()..] == *ending)
    }

    pub(super) fn need(&self, ending: &str) -> Result<&'a StoredTensor, Refusal> {
        let name = || quoted(&format!("{}{ending}", self.name));
        self.get(ending).ok_or_else(|| Refusal::Malformed(format!("there is no tensor {}", name())))
    }

    /// The shape of a tensor of at least two axes, once its codes of `bits` are unpacked.
    pub(super) fn unpacked(&self, ending: &str, bits: usize) -> Result<Vec<usize>, Refusal> {
        let tensor = self.need(ending)?;
        let [leading @ .., rows, words] = tensor.shape() else {
            return Err(malformed(tensor, "at least two axes", &tensor.layout()));
        };
        Ok([leading, &[*rows, words * tensor.dtype.bits() / bits]].concat())
    }

    /// The layer of the first claim that holds, or else why the first does not.
    pub(super) fn first_fit(&self, claims: Vec<Claim>) -> Result<Layer, Refusal> {
        let mut first = None;
        for claim in claims {
            match self.fit(claim) {
                Ok(layer) => return Ok(layer),
                Err(refusal) => first = first.or(Some(refusal)),
            }
        }
        Err(first.unwrap_or_else(|| {
            Refusal::Unknown("the configuration gives no format for such tensors".into())
        }))
    }

    pub(super) fn fit(&self, claim: Claim) -> Result<Layer, Refusal> {
        let Claim { description, shape, endings } = claim;
        let format = Format::resolve(&description);
        let format = format.map_err(|error| Refusal::Unknown(error.to_string()))?;
        let (leading, matrix) = match shape.len() {
            _ if format.flat => (&[][..], vec![1, product(&shape)?]),
            0 | 1 => return Err(Refusal::Malformed(format!("its shape is only {shape:?}"))),
            rank => (&shape[..rank - 2], shape[rank - 2..].to_vec()),
        };
        product(&shape)?;
        let stored = format.stored(&matrix);
        let stored = stored.map_err(|error| Refusal::Malformed(error.to_string()))?;
        let [rows, columns] = granule(&format, matrix[1]);
        if rows.saturating_mul(columns) > limits::WINDOW_VALUES {
            let what = format!("the least that can be read at once, {rows} by {columns} values,");
            return Err(Refusal::Unknown(
                Problem::over_limit(what, limits::WINDOW_VALUES).to_string(),
            ));
        }

        let mut parts = Vec::new();
        for input in stored {
            let Some((_, ending)) = endings.iter().find(|(role, _)| *role == input.name) else {
                continue;
            };
            let tensor = self.need(ending)?;
            check(tensor, &input, leading, format.flat).map_err(|(expected, found)| {
                let name = description.as_str().unwrap_or("its format");
                malformed(tensor, &format!("{expected} for {shape:?} values in {name}"), &found)
            })?;
            let Stored { name: role, dtype, shape, .. } = input;
            parts.push(Part { role, tensor: tensor.clone(), dtype, shape });
        }
        let is_part =
            |tensor: &StoredTensor| parts.iter().any(|part| part.tensor.name == tensor.name);
        let companions = self.tensors.iter().copied().filter(|tensor| !is_part(tensor));
        let companions: Vec<StoredTensor> = companions.cloned().collect();
        if let Some(rival) = companions.iter().find(|tensor| tensor.name.ends_with(".weight")) {
            return Err(malformed(rival, "no weights beside the layer's codes", &rival.layout()));
        }
        let described = Described { description, format, nested_offset: 0.0, has_one_zero: false };
        let storage = Storage::Described(Box::new(described));
        Ok(Layer { name: format!("{}.weight", self.name), shape, storage, parts, companions })
    }
}

fn product(shape: &[usize]) -> Result<usize, Refusal> {
    let overflows = || Refusal::Malformed(format!("its shape {shape:?} overflows"));
    Dtype::F64.byte_len(shape).map(|bytes| bytes / 8).ok_or_else(overflows)
}

/// Says what was expected and found, if a tensor cannot be this input.
fn check(
    tensor: &StoredTensor,
    input: &Stored,
    leading: &[usize],
    is_flat: bool,
) -> Result<(), (String, String)> {
    let expected = [leading, &input.shape].concat();
    let is_codes = input.name == "codes";
    let mut found = tensor.shape.clone();
    let same_dtype = match (input.dtype, tensor.dtype) {
        // Bytes of codes go by many names: F4 and FP8, MLX's words, and any that FSDP can shard.
        (Dtype::U8, stored) if is_codes => {
            found.last_mut().into_iter().for_each(|last| *last = *last * stored.bits() / 8);
            true
        }
        (Dtype::U8, stored) => stored.bits() == 8,
        (Dtype::I32, Dtype::U32) | (Dtype::U32, Dtype::I32) => true,
        (wanted, stored) => wanted == stored,
    };
    let is_shared = !is_codes && tensor.len() == 1 && squeezed(&input.shape).is_empty();
    let same_shape = match is_flat {
        true => input.dtype.byte_len(&expected) == Some(tensor.byte_len()),
        false => squeezed(&found) == squeezed(&expected) || is_shared,
    };
    if same_dtype && same_shape {
        return Ok(());
    }
    let hint = match (&expected[..], &found[..]) {
        (&[rows, columns], &[a, b]) if !same_shape && [a, b] == [columns, rows] => {
            ", which is its transpose"
        }
        (&[rows, columns], _)
            if !same_shape
                && tensor.len() == rows.next_multiple_of(128) * columns.next_multiple_of(4) =>
        {
            ", which is the size of the 128×4 swizzle"
        }
        _ => "",
    };
    Err((format!("{} {expected:?}", input.dtype), tensor.layout() + hint))
}
