//! The FP8, GGUF and MX ops.

use bitexact_api::{BackendError, Case, Tensor, Tensors, gguf};

use super::{Answer, Op, Request};
use crate::lanes::BLOCK;
use crate::{Fp8Format, Fp8Overflow, GgufDialect, GgufType, MxElement, MxScaleRule, MxTies};

pub(super) const OPS: &[Op] = &[
    ("fp8.encode", fp8_encode),
    ("fp8.decode", fp8_decode),
    ("gguf.quantize", gguf_quantize),
    ("gguf.dequantize", gguf_dequantize),
    ("mx.quantize", mx_quantize),
    ("mx.dequantize", mx_dequantize),
];

const FORMATS: &[(&str, Fp8Format)] = &[
    ("e4m3fn", Fp8Format::E4m3Fn),
    ("e5m2", Fp8Format::E5m2),
    ("e4m3fnuz", Fp8Format::E4m3Fnuz),
    ("e5m2fnuz", Fp8Format::E5m2Fnuz),
];
const OVERFLOWS: &[(&str, Fp8Overflow)] =
    &[("nonfinite", Fp8Overflow::NonFinite), ("saturate", Fp8Overflow::Saturate)];
const TYPES: &[(&str, GgufType)] = &[("q8_0", GgufType::Q8_0), ("q4_0", GgufType::Q4_0)];
const Q8_DIALECTS: &[(&str, GgufDialect)] = &[
    ("reference", GgufDialect::Q8Reference),
    ("neon", GgufDialect::Q8Neon),
    ("avx", GgufDialect::Q8Avx),
];
const Q4_DIALECTS: &[(&str, GgufDialect)] =
    &[("reference", GgufDialect::Q4Reference), ("fma", GgufDialect::Q4Fma)];
const ELEMENTS: &[(&str, MxElement)] =
    &[("e2m1", MxElement::E2m1), ("e4m3", MxElement::E4m3), ("e5m2", MxElement::E5m2)];
const SCALE_RULES: &[(&str, MxScaleRule)] = &[
    ("floor", MxScaleRule::Floor),
    ("ceil", MxScaleRule::Ceil),
    ("even", MxScaleRule::Even),
    ("rceil", MxScaleRule::RatioCeil),
];
const TIES: &[(&str, MxTies)] =
    &[("even", MxTies::Even), ("away", MxTies::Away), ("zero", MxTies::Zero)];

/// The first choice applies when the attribute is missing.
fn dialect<T: Copy>(case: &Case, name: &str, choices: &[(&str, T)]) -> Result<T, BackendError> {
    if case.attrs.get(name).is_some() { case.attrs.choice(name, choices) } else { Ok(choices[0].1) }
}

fn fp8_encode(request @ Request { case, .. }: &Request) -> Answer {
    let (format, overflow) =
        (case.attrs.choice("format", FORMATS)?, dialect(case, "overflow", OVERFLOWS)?);
    request.elementwise(|kernels, x, y| kernels.fp8_encode(x, format, overflow, y))
}

fn fp8_decode(request: &Request) -> Answer {
    let format = request.case.attrs.choice("format", FORMATS)?;
    request.elementwise(|kernels, x, y| kernels.fp8_decode(x, format, y))
}

fn gguf_quantize(request @ Request { case, .. }: &Request) -> Answer {
    let block_type = case.attrs.choice("type", TYPES)?;
    let dialects = match block_type {
        GgufType::Q8_0 => Q8_DIALECTS,
        GgufType::Q4_0 => Q4_DIALECTS,
    };
    let dialect = dialect(case, "dialect", dialects)?;
    let (values, shape) = case.blocked("values", BLOCK, block_type.block_bytes())?;
    request.convert(values.values, ("blocks", &shape), |kernels, values, blocks| {
        kernels.gguf_quantize(values, dialect, blocks)
    })
}

fn gguf_dequantize(request @ Request { case, .. }: &Request) -> Answer {
    let block_type = gguf::Type::of(case)?;
    let (blocks, shape) =
        case.blocked("blocks", block_type.block_bytes(), block_type.block_values())?;
    request.convert(blocks.values, ("values", &shape), |kernels, blocks, values| {
        kernels.gguf_read(blocks, block_type, values)
    })
}

fn mx_quantize(Request { case, kernels, place }: &Request) -> Answer {
    let element = case.attrs.choice("element", ELEMENTS)?;
    let rounding = (dialect(case, "scale_rule", SCALE_RULES)?, dialect(case, "ties", TIES)?);
    let (values, scale_shape) = case.blocked("values", BLOCK, 1)?;
    let (mut scales, mut codes) = (place.output(values.len() / BLOCK), place.output(values.len()));
    let input = place.input(values.values);
    kernels.mx_quantize(&input, element, rounding, scales.as_mut(), codes.as_mut())?;
    Ok(Tensors::one("scales", Tensor::new(&scale_shape, scales.into_vec()))
        .with("codes", Tensor::new(values.shape, codes.into_vec())))
}

fn mx_dequantize(request @ Request { case, place, .. }: &Request) -> Answer {
    let element = case.attrs.choice("element", ELEMENTS)?;
    let (codes, scale_shape) = case.blocked("codes", BLOCK, 1)?;
    let scales = place.input(case.shaped("scales", &scale_shape)?);
    request.convert(codes.values, ("values", codes.shape), |kernels, codes, values| {
        kernels.mx_dequantize(&scales, codes, element, values)
    })
}
