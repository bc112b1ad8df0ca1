//! The laws that a quantiser must keep where it searches for its scales, and so has no one answer.

use std::collections::BTreeMap;

use bitexact_api::{Case, Tensors};
use bitexact_oracle::gguf::{Role, Type};

use super::dequantize::decoded;
use super::quantize::Quantize;
use super::smallest_normal;
use crate::compare;
use crate::judge::{Failed, Kind, Tally, Verdict, declined};
use crate::op::floats::widened;
use crate::op::values::{largest_magnitude, power_of_two};
use crate::op::{Kernel, Trial};

const NOTE: &str = "not bit for bit: K-quants and I-quants are judged by laws: finite blocks, \
    zeros kept, independent blocks, and an error near that of plain rounding";

/// The distinct blocks from which on their mean error is judged.
const ENOUGH_BLOCKS: usize = 32;

/// A search may choose a larger scale than plain rounding does, so it may overflow f16 from here.
const LARGEST_SCALE: f32 = 16_384.0;

/// How many times the yardstick an error may be.
#[derive(Clone, Copy)]
pub(super) struct Margins {
    pub(super) one_block: f64,
    pub(super) mean: f64,
}

/// ggml's searches weight each error by the value's size, so their plain error can be the larger.
/// docs/gguf.md has the measurements that these leave room for.
pub(super) fn margins(stored: Type) -> Margins {
    match stored.field(Role::GridIndex) {
        Some(_) => Margins { one_block: 2.0, mean: 1.5 },
        None => Margins { one_block: 3.0, mean: 1.1 },
    }
}

/// The error of plain rounding on normal values, as a part of their root mean square.
pub(super) fn usual_error(stored: Type) -> f64 {
    match stored {
        Type::Q2K => 0.33,
        Type::Q3K => 0.156,
        Type::Q5K => 0.038,
        Type::Q6K => 0.019,
        Type::Iq1S => 0.46,
        Type::Iq1M => 0.45,
        Type::Iq2Xxs => 0.34,
        Type::Iq2Xs => 0.31,
        Type::Iq2S => 0.26,
        Type::Iq3Xxs => 0.2,
        Type::Iq3S => 0.16,
        // Q4_K, IQ4_NL and IQ4_XS
        _ => 0.08,
    }
}

/// The root mean square of the differences.
pub(super) fn distance(first: &[f32], second: &[f32]) -> f64 {
    let differences = first.iter().zip(second).map(|(&a, &b)| f64::from(a) - f64::from(b));
    (differences.map(|difference| difference * difference).sum::<f64>() / first.len() as f64).sqrt()
}

/// The error that a block is held to, or `None` if the type cannot hold its values.
fn yardstick(stored: Type, values: &[f32], plain: &[u8]) -> Option<f64> {
    let numbers = stored.unpack(plain);
    let scale = numbers[Role::Scale][0].abs();
    let mut scales = numbers[Role::Minimum].iter().chain([&scale]);
    if !values.iter().all(|value| value.is_finite()) || !scales.all(|s| s.abs() < LARGEST_SCALE) {
        return None;
    }
    let size = distance(values, &vec![0.0; values.len()]);
    // Plain rounding is exact on some blocks by luck, which no search is asked to share.
    let rounding = distance(values, &decoded(stored, plain)).max(usual_error(stored) * size);
    // A search that weights each error by its value's size cares little for zeros.
    let zeros = values.iter().filter(|&&value| value == 0.0).count();
    let rounding = if 2 * zeros > values.len() { 2.0 * rounding } else { rounding };
    // A subnormal scale has few bits, and a search finds it before it is rounded.
    let coarseness = (power_of_two(-23) / scale).min(1.0);
    Some(rounding.hypot(f64::from(coarseness) * size))
}

/// The first scale or minimum that is not finite.
fn non_finite_field(stored: Type, bytes: &[u8]) -> Option<String> {
    let numbers = stored.unpack(bytes);
    let floats = stored.fields().iter().filter(|field| smallest_normal(field.encoding).is_some());
    let mut named = floats.map(|field| (field.role.name(), numbers[field.role][0]));
    named
        .find(|(_, number)| !number.is_finite())
        .map(|(name, number)| format!("{name} is {number}"))
}

/// Where a block's error is the largest: the value, and the items that it is stored in.
fn worst_value(stored: Type, values: &[f32], got: &[f32]) -> String {
    let error = |index: &usize| (values[*index] - got[*index]).abs().to_bits();
    let index = (0..values.len()).max_by_key(error).unwrap_or(0);
    let sub_scale = stored.field(Role::SubScale).map(|field| stored.item_of(field, index));
    let under = sub_scale.map(|item| format!(", under sub-scale {item},")).unwrap_or_default();
    format!("value {index}{under} is {:?} and decodes to {:?}", values[index], got[index])
}

/// A block's error in yardsticks, if it has one and keeps the laws that concern it alone.
fn judge_block(
    stored: Type,
    values: &[f32],
    plain: &[u8],
    bytes: &[u8],
) -> Result<Option<f64>, String> {
    let Some(yardstick) = yardstick(stored, values, plain) else { return Ok(None) };
    if let Some(field) = non_finite_field(stored, bytes) {
        return Err(format!("finite values must give a finite block, but its {field}"));
    }
    let got = decoded(stored, bytes);
    if largest_magnitude(values) == 0.0 {
        return match largest_magnitude(&got) == 0.0 {
            true => Ok(None),
            false => {
                Err(format!("zeros must stay zero, but {}", worst_value(stored, values, &got)))
            }
        };
    }
    let ratio = distance(values, &got) / yardstick;
    let margin = margins(stored).one_block;
    if ratio > margin {
        return Err(format!(
            "its error is {ratio:.2} times that of plain rounding, and may be {margin} times\n{}",
            worst_value(stored, values, &got)
        ));
    }
    Ok(Some(ratio))
}

/// Checks the laws on `got`. It and `plain`, the oracle's answer, must have the right signature.
pub(super) fn laws(
    stored: Type,
    case: &Case,
    plain: &Tensors,
    got: &Tensors,
) -> Result<(), String> {
    let case = widened(&Quantize, case);
    let input = &case.inputs["values"];
    let (len, size) = (stored.block_values(), stored.block_bytes());
    let values = input.values::<f32>().unwrap_or_default();
    let [plain, got] = [plain, got].map(|outputs| outputs["blocks"].bytes());
    let bytes_of = |block: usize| &got[block * size..][..size];
    let mut first_places = BTreeMap::new();
    let mut ratios = Vec::new();
    for (block, bits) in input.bytes().chunks_exact(4 * len).enumerate() {
        let values = &values[block * len..][..len];
        let plain = &plain[block * size..][..size];
        let first = *first_places.entry(bits).or_insert(block);
        if first != block && bytes_of(first) == bytes_of(block) {
            continue;
        }
        let ratio = judge_block(stored, values, plain, bytes_of(block))
            .map_err(|reason| format!("block {block}: {reason}"))?;
        if first == block {
            ratios.extend(ratio);
        } else if ratio.is_some()
            && decoded(stored, bytes_of(first)) != decoded(stored, bytes_of(block))
        {
            return Err(format!(
                "blocks must be independent, but {first} and {block} have the same values and decode differently"
            ));
        }
    }
    let mean = ratios.iter().sum::<f64>() / ratios.len() as f64;
    let margin = margins(stored).mean;
    if ratios.len() >= ENOUGH_BLOCKS && mean > margin {
        return Err(format!(
            "over {} blocks, the error is {mean:.2} times that of plain rounding, and may be {margin} times",
            ratios.len()
        ));
    }
    Ok(())
}

/// The verdict on one call. A failure has no expected outputs, since no bytes are the right ones.
pub(super) fn judge(stored: Type, trial: &Trial, kernel: &mut Kernel<'_>) -> Verdict {
    let plain = match trial.expected(&Quantize) {
        Ok(plain) => plain,
        Err(reason) => return Verdict::Void(format!("the oracle refuses the input: {reason}")),
    };
    let got = match kernel(&trial.case) {
        Ok(got) => got,
        Err(error) => return declined(trial, error),
    };
    if let Err(message) = compare::signatures(plain, &got) {
        let failed = Failed::new(Kind::WrongSignature, trial, message);
        return failed.with_outputs(plain.clone(), got).into();
    }
    match laws(stored, &trial.case, plain, &got) {
        Ok(()) => Verdict::Passed(Tally { note: Some(NOTE), ..Tally::default() }),
        Err(message) => {
            Failed { got: Some(got), ..Failed::new(Kind::WrongValues, trial, message) }.into()
        }
    }
}
