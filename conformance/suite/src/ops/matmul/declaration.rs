//! The attribute `precision`: what a kernel declares of its own arithmetic.

use bitexact_oracle::matmul::Freedom;
use bitexact_oracle::quant::Precision;
use serde_json::Value;

use crate::op::signature::{bare, unknown};

const FIELDS: [&str; 8] = [
    "like",
    "operands",
    "roundings",
    "requantize",
    "sum_bits",
    "fp8_sum_bits",
    "late_bias",
    "batch_invariant",
];

const NAMES: [&str; 2] = ["default", "tight"];

pub(super) struct Declaration {
    pub(super) freedom: Freedom,
    pub(super) is_batch_invariant: bool,
}

fn list<T>(value: &Value, item: fn(&Value) -> Option<T>) -> Option<Vec<T>> {
    value.as_array()?.iter().map(item).collect()
}

fn operand(name: &Value) -> Option<Precision> {
    match name.as_str()?.to_uppercase().as_str() {
        "F32" => Some(Precision::F32),
        "BF16" => Some(Precision::BF16),
        "F16" => Some(Precision::F16),
        _ => None,
    }
}

fn block(size: &Value) -> Option<usize> {
    if *size == "row" {
        return Some(usize::MAX);
    }
    let size = usize::try_from(size.as_u64()?).ok()?;
    (size == 16 || size > 0 && size.is_multiple_of(32)).then_some(size)
}

impl Declaration {
    /// A name, or an object that changes the named one in `like`. An error starts with the field.
    pub(super) fn parse(declared: Option<&Value>, usual: Freedom) -> Result<Self, String> {
        let fields = declared.and_then(Value::as_object);
        let name = fields.map_or(declared, |fields| fields.get("like")).map(bare);
        let freedom = match name.as_deref() {
            None | Some("default") => usual,
            Some("tight") => Freedom::tight(),
            Some(other) => return Err(format!("precision: {}", unknown(other, &NAMES))),
        };
        let mut all = Self { freedom, is_batch_invariant: false };
        for (field, value) in fields.into_iter().flatten() {
            all.set(field, value)?;
        }
        Ok(all)
    }

    fn set(&mut self, field: &str, value: &Value) -> Result<(), String> {
        let refuse =
            |expected: &str| format!("precision.{field}: expected {expected}, found {value}");
        let integer = |least: u32, most: u32| {
            let number = value.as_u64().and_then(|number| u32::try_from(number).ok());
            let number = number.filter(|number| (least..=most).contains(number));
            number.ok_or_else(|| refuse(&format!("an integer from {least} to {most}")))
        };
        let flag = || value.as_bool().ok_or_else(|| refuse("true or false"));
        let freedom = &mut self.freedom;
        match field {
            "like" => {}
            "operands" => {
                let expected = || refuse("a list of F32, BF16 and F16");
                freedom.operands = list(value, operand).ok_or_else(expected)?;
            }
            "roundings" => freedom.roundings = integer(1, 8)?,
            "requantize" => {
                let expected = || refuse("a list of 16, multiples of 32, and \"row\"");
                freedom.requantized = list(value, block).ok_or_else(expected)?;
            }
            "sum_bits" => freedom.sum_bits = integer(8, 24)?,
            "fp8_sum_bits" => freedom.fp8_sum_bits = integer(8, 24)?,
            "late_bias" => freedom.late_bias = flag()?,
            "batch_invariant" => self.is_batch_invariant = flag()?,
            _ => return Err(format!("precision: {}", unknown(field, &FIELDS))),
        }
        Ok(())
    }
}
