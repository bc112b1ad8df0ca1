//! `gguf.quantize` and `gguf.dequantize`. Generators, faults and messages all follow from the
//! oracle's list of each type's fields.

mod blame;
mod classes;
mod dequantize;
mod fault;
mod q8_q4_faults;
mod quantize;
mod read_faults;
mod search;
mod stored;
#[cfg(test)]
mod tests;
mod values;
mod write_faults;
mod writer;

use std::collections::BTreeMap;

use bitexact_api::{BackendError, Case};
use bitexact_oracle::gguf::{Encoding, Type};

use crate::op::values::power_of_two;
use crate::op::{Op, Signature};

pub(super) const OPS: &[&dyn Op] = &[&quantize::Quantize, &dequantize::Dequantize];

/// The types that go to a backend with no offer.
const USUAL_TYPES: [Type; 2] = [Type::Q8_0, Type::Q4_0];

/// The most distinct blocks whose results [`blockwise`] remembers.
const REMEMBERED: usize = 1 << 14;

fn stored_type(case: &Case) -> Result<Type, BackendError> {
    let choices = Vec::from_iter(Type::ALL.iter().map(|&stored| (stored.name(), stored)));
    case.attrs.choice("type", &choices)
}

/// The signature with the `type` attribute.
fn with_types(signature: Signature) -> Signature {
    let others = Type::ALL.iter().filter(|stored| !USUAL_TYPES.contains(stored));
    let signature = signature.choice("type", USUAL_TYPES.map(Type::name));
    signature.when_offered(others.map(|stored| stored.name()))
}

/// The least normal number of a field that holds floats, or `None` for one that holds integers.
fn smallest_normal(encoding: Encoding) -> Option<f32> {
    match encoding {
        Encoding::F16 => Some(power_of_two(-14)),
        Encoding::HalfE8M0 => Some(f32::MIN_POSITIVE),
        Encoding::HalfE4M3 => Some(power_of_two(-7)),
        _ => None,
    }
}

/// The results of `convert` for each block of `size` bytes, in a row. It is given the block's
/// index. A large case is tiled from a few blocks, so each distinct one is converted only once.
fn blockwise<T: Copy>(bytes: &[u8], size: usize, convert: impl Fn(usize) -> Vec<T>) -> Vec<T> {
    let mut places = BTreeMap::new();
    let mut results = Vec::new();
    for (index, block) in bytes.chunks_exact(size).enumerate() {
        if let Some(place) = places.get(block).cloned() {
            results.extend_from_within(place);
            continue;
        }
        let start = results.len();
        results.extend(convert(index));
        if places.len() < REMEMBERED {
            places.insert(block, start..results.len());
        }
    }
    results
}
