//! FP8 and MX, in every dialect. The numbers in the lists are those of the kernels' enums.

use bitexact_api::{Case, Dtype};

use super::{Choices, Launched, x_to_y};
use crate::call::{Call, Rule, VECTOR, WIDE, Word};

/// A float format's number, and the kernel that is specialised for writing it.
type Formats = &'static [(&'static str, (Word, &'static str))];

const FP8_FORMATS: Formats = &[
    ("e4m3fn", (0, "fp8_encode_e4m3fn")),
    ("e5m2", (1, "fp8_encode_e5m2")),
    ("e4m3fnuz", (2, "fp8_encode_e4m3fnuz")),
    ("e5m2fnuz", (3, "fp8_encode_e5m2fnuz")),
];
const MX_ELEMENTS: Formats = &[
    ("e4m3", (0, "mx_quantize_e4m3")),
    ("e5m2", (1, "mx_quantize_e5m2")),
    ("e2m1", (4, "mx_quantize_e2m1")),
];
const OVERFLOWS: Choices = &[("nonfinite", 0), ("saturate", 1)];
const SCALE_RULES: Choices = &[("floor", 0), ("ceil", 1), ("even", 2), ("rceil", 3)];
const TO_EVEN: Word = 0;
const TIES: Choices = &[("even", TO_EVEN), ("away", 1), ("zero", 2)];

/// The values that share a scale.
const BLOCK: usize = 32;

pub(super) fn fp8_encode(case: &Case, call: &mut Call) -> Launched {
    let (_, kernel) = case.attrs.choice("format", FP8_FORMATS)?;
    let saturates = case.attrs.choice_or("overflow", OVERFLOWS)?;
    let x = case.input::<f32>("x")?;
    let arguments =
        [call.input(&x)?, call.output("y", Dtype::U8, x.shape)?, x.len() as Word, saturates];
    call.launch(kernel, x.len().div_ceil(WIDE), &arguments)
}

pub(super) fn fp8_decode(case: &Case, call: &mut Call) -> Launched {
    let (format, _) = case.attrs.choice("format", FP8_FORMATS)?;
    x_to_y::<u8>(case, call, "fp8_decode", Dtype::F32, &[format])
}

pub(super) fn mx_quantize(case: &Case, call: &mut Call) -> Launched {
    let (values, scales_shape) = case.blocked::<f32>("values", BLOCK, 1)?;
    let (element, specialised) = case.attrs.choice("element", MX_ELEMENTS)?;
    let rule = case.attrs.choice_or("scale_rule", SCALE_RULES)?;
    let (kernel, options) = match case.attrs.choice_or("ties", TIES)? {
        TO_EVEN => (specialised, vec![rule]),
        ties => ("mx_quantize", vec![element, rule, ties]),
    };
    let buffers = [
        call.input(&values)?,
        call.output("scales", Dtype::U8, &scales_shape)?,
        call.output("codes", Dtype::U8, values.shape)?,
        (values.len() / BLOCK) as Word,
    ];
    call.launch(kernel, values.len() / WIDE, &[&buffers[..], &options].concat())
}

pub(super) fn mx_dequantize(case: &Case, call: &mut Call) -> Launched {
    let (codes, scales_shape) = case.blocked::<u8>("codes", BLOCK, 1)?;
    let scales = case.shaped::<u8>("scales", &scales_shape)?;
    let (element, _) = case.attrs.choice("element", MX_ELEMENTS)?;
    let arguments = [
        call.input(scales)?,
        call.input(&codes)?,
        call.output("values", Dtype::F32, codes.shape)?,
        scales.len() as Word,
        element,
        call.refusal(&[Rule::Each("codes", "a code of the element format")])?,
    ];
    call.launch("mx_dequantize", codes.len() / VECTOR, &arguments)
}
