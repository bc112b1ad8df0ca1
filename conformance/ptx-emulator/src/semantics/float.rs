//! Float instructions, on the host's own IEEE arithmetic.

use std::cmp::Ordering;

use super::Operation;
use crate::kernel::{Kind, Type};

pub(super) fn f32_of(bits: u64) -> f32 {
    f32::from_bits(bits as u32)
}

/// Hosts differ in which NaN they produce, so every NaN result is the manual's canonical one.
pub(super) fn f32_bits(value: f32) -> u64 {
    if value.is_nan() { 0x7FFF_FFFF } else { value.to_bits().into() }
}

pub(super) fn f64_bits(value: f64) -> u64 {
    if value.is_nan() { 0x7FFF_FFFF_FFFF_FFFF } else { value.to_bits() }
}

macro_rules! instructions {
    ($function:ident, $float:ty, $read:expr, $write:expr) => {
        pub(super) fn $function(name: &[&str]) -> Option<Operation> {
            const TYPE: Type = Type { kind: Kind::Float, bits: 8 * size_of::<$float>() as u32 };
            fn formula<const N: usize>(
                scalar: impl Fn([$float; N]) -> $float + Send + 'static,
            ) -> Operation {
                Operation::uniform(TYPE, move |sources| $write(scalar(sources.map($read))))
            }
            // A NaN loses to a number, and -0 is below +0.
            let pick = |a: $float, b: $float, wanted: Ordering| {
                if b.is_nan() || (!a.is_nan() && a.total_cmp(&b) == wanted) { a } else { b }
            };
            Some(match name {
                ["add", "rn"] => formula(|[a, b]| a + b),
                ["sub", "rn"] => formula(|[a, b]| a - b),
                ["mul", "rn"] => formula(|[a, b]| a * b),
                ["div", "rn"] => formula(|[a, b]| a / b),
                ["fma", "rn"] => formula(|[a, b, c]| a.mul_add(b, c)),
                ["rcp", "rn"] => formula(|[a]| 1.0 / a),
                ["sqrt", "rn"] => formula(|[a]| a.sqrt()),
                ["abs"] => formula(|[a]| a.abs()),
                ["neg"] => formula(|[a]| -a),
                ["min"] => formula(move |[a, b]| pick(a, b, Ordering::Less)),
                ["max"] => formula(move |[a, b]| pick(a, b, Ordering::Greater)),
                ["setp", relation] => {
                    let [less, equal, greater, unordered] = outcomes(relation)?;
                    Operation::new(Type::PREDICATE, [TYPE; 2], move |sources| {
                        let [a, b] = sources.map($read);
                        let ordered = less & (a < b) | equal & (a == b) | greater & (a > b);
                        (ordered | unordered & (a.is_nan() | b.is_nan())).into()
                    })
                }
                _ => return None,
            })
        }
    };
}

instructions!(single, f32, f32_of, f32_bits);
instructions!(double, f64, f64::from_bits, f64_bits);

/// Whether a relation holds for less, equal, greater and unordered operands.
fn outcomes(relation: &str) -> Option<[bool; 4]> {
    if relation == "nan" {
        return Some([false, false, false, true]);
    }
    let ordered = relation.strip_suffix('u').unwrap_or(relation);
    let [less, equal, greater] = match ordered {
        "eq" => [false, true, false],
        "ne" => [true, false, true],
        "lt" => [true, false, false],
        "le" => [true, true, false],
        "gt" => [false, false, true],
        "ge" => [false, true, true],
        _ => return None,
    };
    Some([less, equal, greater, ordered != relation])
}
