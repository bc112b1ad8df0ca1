//! GGUF's block types. The numbers of the dialects are those of the kernels' enums.

use bitexact_api::gguf::{self, Type};
use bitexact_api::matmul::GgufMatmul;
use bitexact_api::{BackendError, Case, Dtype, Offer};

use super::{Choices, Launched, multiply};
use crate::call::{Call, VECTOR, Word};

/// The values that share a scale in the types that are written.
const BLOCK: usize = 32;

#[derive(Clone, Copy)]
struct Writer {
    block_bytes: usize,
    dialects: Choices,
    quantize: &'static str,
}

const Q8_0: Writer = Writer {
    block_bytes: 34,
    dialects: &[("reference", 0), ("neon", 1), ("avx", 2)],
    quantize: "q8_0_quantize",
};
const Q4_0: Writer = Writer {
    block_bytes: 18,
    dialects: &[("reference", 0), ("fma", 1)],
    quantize: "q4_0_quantize",
};
const WRITERS: &[(&str, Writer)] = &[("q8_0", Q8_0), ("q4_0", Q4_0)];

/// A type that is read, and its kernels.
#[derive(Clone, Copy)]
struct Reader {
    stored: Type,
    dequantize: &'static str,
    matmul: &'static str,
}

const READERS: [Reader; 6] = [
    Reader { stored: Type::Q8_0, dequantize: "q8_0_dequantize", matmul: "q8_0_matmul" },
    Reader { stored: Type::Q4_0, dequantize: "q4_0_dequantize", matmul: "q4_0_matmul" },
    Reader { stored: Type::Q4K, dequantize: "q4_k_dequantize", matmul: "q4_k_matmul" },
    Reader { stored: Type::Q5K, dequantize: "q5_k_dequantize", matmul: "q5_k_matmul" },
    Reader { stored: Type::Q6K, dequantize: "q6_k_dequantize", matmul: "q6_k_matmul" },
    Reader { stored: Type::Iq4Xs, dequantize: "iq4_xs_dequantize", matmul: "iq4_xs_matmul" },
];

impl Reader {
    fn of(case: &Case) -> Result<Self, BackendError> {
        case.attrs.choice("type", &READERS.map(|reader| (reader.stored.name(), reader)))
    }
}

pub(super) fn offers() -> Vec<Offer> {
    let types = READERS.map(|reader| reader.stored);
    vec![gguf::reads(types), Offer::new("gguf.matmul").with_attr("type", types.map(Type::name))]
}

pub(super) fn quantize(case: &Case, call: &mut Call) -> Launched {
    let kind = case.attrs.choice("type", WRITERS)?;
    let dialect = case.attrs.choice_or("dialect", kind.dialects)?;
    let (values, shape) = case.blocked::<f32>("values", BLOCK, kind.block_bytes)?;
    let blocks = values.len() / BLOCK;
    let arguments =
        [call.input(&values)?, call.output("blocks", Dtype::U8, &shape)?, blocks as Word, dialect];
    call.launch(kind.quantize, values.len() / VECTOR, &arguments)
}

pub(super) fn dequantize(case: &Case, call: &mut Call) -> Launched {
    let Reader { stored, dequantize, .. } = Reader::of(case)?;
    let (bytes, shape) =
        case.blocked::<u8>("blocks", stored.block_bytes(), stored.block_values())?;
    let blocks = bytes.len() / stored.block_bytes();
    let arguments =
        [call.input(&bytes)?, call.output("values", Dtype::F32, &shape)?, blocks as Word];
    call.launch(dequantize, blocks * stored.block_values() / VECTOR, &arguments)
}

pub(super) fn matmul(case: &Case, call: &mut Call) -> Launched {
    let kernel = Reader::of(case)?.matmul;
    let GgufMatmul { x, blocks, extents, .. } = GgufMatmul::of(case)?;
    let buffers =
        [call.input(x)?, call.input(blocks)?, call.output("y", Dtype::F32, &extents[..2])?];
    multiply(call, kernel, &buffers, extents)
}
