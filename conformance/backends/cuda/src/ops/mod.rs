//! Each op's buffers and launches. A module here matches the `.cu` files of the same subject.

mod b93;
mod casts;
mod checkpoint;
mod formats;
mod gguf;
mod quant;
mod state;

use bitexact_api::{BackendError, Case, Dtype, Element, Offer, bf16, f16};

use crate::call::{Call, VECTOR, Word};

/// Checks a case's signature and queues its kernels.
type Launch = fn(&Case, &mut Call) -> Launched;
type Launched = Result<(), BackendError>;

pub(crate) const ALL: &[(&str, Launch)] = &[
    ("cast.f32_to_f16", |case, call| x_to_y::<f32>(case, call, "f32_to_f16", Dtype::F16, &[])),
    ("cast.f32_to_bf16", |case, call| x_to_y::<f32>(case, call, "f32_to_bf16", Dtype::BF16, &[])),
    ("cast.f16_to_f32", |case, call| x_to_y::<f16>(case, call, "f16_to_f32", Dtype::F32, &[])),
    ("cast.bf16_to_f32", |case, call| x_to_y::<bf16>(case, call, "bf16_to_f32", Dtype::F32, &[])),
    ("cast.f16_error", casts::f16_error),
    ("lens.mean", checkpoint::lens_mean),
    ("table.rows", checkpoint::table_rows),
    ("patch.scatter", checkpoint::patch_scatter),
    ("state.codes", state::codes),
    ("state.pack_nibbles", state::pack_nibbles),
    ("state.quantize", state::quantize),
    ("state.decode", state::decode),
    ("state.scan", state::scan),
    ("b93.encode_uint", b93::encode_uint),
    ("b93.decode_uint", b93::decode_uint),
    ("b93.pack_f32", b93::pack_f32),
    ("b93.unpack_f32", b93::unpack_f32),
    ("b93.quantize", b93::quantize),
    ("b93.dequantize", b93::dequantize),
    ("fp8.encode", formats::fp8_encode),
    ("fp8.decode", formats::fp8_decode),
    ("gguf.quantize", gguf::quantize),
    ("gguf.dequantize", gguf::dequantize),
    ("gguf.matmul", gguf::matmul),
    ("mx.quantize", formats::mx_quantize),
    ("mx.dequantize", formats::mx_dequantize),
    ("quant.quantize", quant::quantize),
    ("quant.dequantize", quant::dequantize),
    ("quant.repack", quant::repack),
    ("quant.matmul", quant::matmul),
];

pub(crate) fn offers() -> Vec<Offer> {
    [gguf::offers(), bitexact_api::quant::broad_offers(), quant::matmul_offers()].concat()
}

/// An attribute's values, with the numbers of a kernel's enum.
type Choices = &'static [(&'static str, Word)];

const WARP: usize = 32;
const FINITE: &str = "a finite value";

/// An elementwise kernel from `x` to `y`. Its last parameters are `options`.
fn x_to_y<T: Element>(
    case: &Case,
    call: &mut Call,
    kernel: &'static str,
    dtype: Dtype,
    options: &[Word],
) -> Launched {
    let x = case.input::<T>("x")?;
    let buffers = [call.input(&x)?, call.output("y", dtype, x.shape)?, x.len() as Word];
    call.launch(kernel, x.len().div_ceil(VECTOR), &[&buffers, options].concat())
}

/// Queues a matmul kernel, whose last parameters are M, N and K. See `product.cuh`.
fn multiply(
    call: &mut Call,
    kernel: &'static str,
    arguments: &[Word],
    extents: [usize; 3],
) -> Launched {
    const TILE: usize = 4;
    let [m, n, _] = extents;
    let arguments = [arguments, &extents.map(|extent| extent as Word)].concat();
    call.launch(kernel, m.div_ceil(TILE) * n * WARP, &arguments)
}
