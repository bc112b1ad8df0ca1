//! FP8, GGUF and MX, in every dialect. The numbers in the lists are those of the kernels' enums.

use bitexact_api::gguf::{self, Type};
use bitexact_api::{Case, Dtype, Offer};

use super::{Launched, x_to_y};
use crate::call::{Call, Rule, VECTOR, Word};

type Choices = &'static [(&'static str, Word)];

const FP8_FORMATS: Choices = &[("e4m3fn", 0), ("e5m2", 1), ("e4m3fnuz", 2), ("e5m2fnuz", 3)];
const MX_ELEMENTS: Choices = &[("e4m3", 0), ("e5m2", 1), ("e2m1", 4)];
const OVERFLOWS: Choices = &[("nonfinite", 0), ("saturate", 1)];
const SCALE_RULES: Choices = &[("floor", 0), ("ceil", 1), ("even", 2), ("rceil", 3)];
const TIES: Choices = &[("even", 0), ("away", 1), ("zero", 2)];

/// The values that share a scale.
const BLOCK: usize = 32;
const BLOCK_LANES: usize = BLOCK / VECTOR;

#[derive(Clone, Copy)]
struct GgufType {
    block_bytes: usize,
    dialects: Choices,
    quantize: &'static str,
}

const Q8_0: GgufType = GgufType {
    block_bytes: 34,
    dialects: &[("reference", 0), ("neon", 1), ("avx", 2)],
    quantize: "q8_0_quantize",
};
const Q4_0: GgufType = GgufType {
    block_bytes: 18,
    dialects: &[("reference", 0), ("fma", 1)],
    quantize: "q4_0_quantize",
};
const GGUF_TYPES: &[(&str, GgufType)] = &[("q8_0", Q8_0), ("q4_0", Q4_0)];

const GGUF_READERS: [(Type, &str); 6] = [
    (Type::Q8_0, "q8_0_dequantize"),
    (Type::Q4_0, "q4_0_dequantize"),
    (Type::Q4K, "q4_k_dequantize"),
    (Type::Q5K, "q5_k_dequantize"),
    (Type::Q6K, "q6_k_dequantize"),
    (Type::Iq4Xs, "iq4_xs_dequantize"),
];

pub(crate) fn gguf_offer() -> Offer {
    gguf::reads(GGUF_READERS.map(|(stored, _)| stored))
}

pub(super) fn fp8_encode(case: &Case, call: &mut Call) -> Launched {
    let options =
        [case.attrs.choice("format", FP8_FORMATS)?, case.attrs.choice_or("overflow", OVERFLOWS)?];
    x_to_y::<f32>(case, call, "fp8_encode", Dtype::U8, &options)
}

pub(super) fn fp8_decode(case: &Case, call: &mut Call) -> Launched {
    x_to_y::<u8>(case, call, "fp8_decode", Dtype::F32, &[case.attrs.choice("format", FP8_FORMATS)?])
}

pub(super) fn gguf_quantize(case: &Case, call: &mut Call) -> Launched {
    let kind = case.attrs.choice("type", GGUF_TYPES)?;
    let dialect = case.attrs.choice_or("dialect", kind.dialects)?;
    let (values, shape) = case.blocked::<f32>("values", BLOCK, kind.block_bytes)?;
    let blocks = values.len() / BLOCK;
    let arguments =
        [call.input(&values)?, call.output("blocks", Dtype::U8, &shape)?, blocks as Word, dialect];
    call.launch(kind.quantize, blocks * BLOCK_LANES, &arguments)
}

pub(super) fn gguf_dequantize(case: &Case, call: &mut Call) -> Launched {
    let choices = GGUF_READERS.map(|reader| (reader.0.name(), reader));
    let (stored, kernel) = case.attrs.choice("type", &choices)?;
    let (bytes, shape) =
        case.blocked::<u8>("blocks", stored.block_bytes(), stored.block_values())?;
    let blocks = bytes.len() / stored.block_bytes();
    let arguments =
        [call.input(&bytes)?, call.output("values", Dtype::F32, &shape)?, blocks as Word];
    call.launch(kernel, blocks * stored.block_values() / VECTOR, &arguments)
}

pub(super) fn mx_quantize(case: &Case, call: &mut Call) -> Launched {
    let (values, scales_shape) = case.blocked::<f32>("values", BLOCK, 1)?;
    let blocks = values.len() / BLOCK;
    let arguments = [
        call.input(&values)?,
        call.output("scales", Dtype::U8, &scales_shape)?,
        call.output("codes", Dtype::U8, values.shape)?,
        blocks as Word,
        case.attrs.choice("element", MX_ELEMENTS)?,
        case.attrs.choice_or("scale_rule", SCALE_RULES)?,
        case.attrs.choice_or("ties", TIES)?,
    ];
    call.launch("mx_quantize", blocks * BLOCK_LANES, &arguments)
}

pub(super) fn mx_dequantize(case: &Case, call: &mut Call) -> Launched {
    let (codes, scales_shape) = case.blocked::<u8>("codes", BLOCK, 1)?;
    let scales = case.shaped::<u8>("scales", &scales_shape)?;
    let arguments = [
        call.input(scales)?,
        call.input(&codes)?,
        call.output("values", Dtype::F32, codes.shape)?,
        scales.len() as Word,
        case.attrs.choice("element", MX_ELEMENTS)?,
        call.refusal(&[Rule::Each("codes", "a code of the element format")])?,
    ];
    call.launch("mx_dequantize", scales.len() * BLOCK_LANES, &arguments)
}
