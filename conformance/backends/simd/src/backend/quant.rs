//! The ops that take a description of a format.

use bitexact_api::quant::{Dequantize, Quantize, Repack, StoredInputs};
use bitexact_api::{Case, Dtype, Element, Tensor, Tensors, bf16, f16};

use super::{Answer, Op, Request};
use crate::Quantized;
use crate::error::Result;

pub(super) const OPS: &[Op] =
    &[("quant.quantize", quantize), ("quant.dequantize", dequantize), ("quant.repack", repack)];

fn quantized<'a>(case: &'a Case, from: &'a StoredInputs) -> Result<Quantized<'a>> {
    with_prefix(case, from, "")
}

pub(super) fn with_prefix<'a>(
    case: &'a Case,
    from: &'a StoredInputs,
    prefix: &str,
) -> Result<Quantized<'a>> {
    let bytes = |name: &str| case.inputs.get(&format!("{prefix}{name}")).map(Tensor::bytes);
    Quantized::new(&from.format, &from.shape, bytes)
}

fn quantize(Request { case, kernels, .. }: &Request) -> Answer {
    Ok(kernels.quantize(&Quantize::of(case)?)?)
}

fn dequantize(request: &Request) -> Answer {
    let Dequantize { from, dtype, .. } = Dequantize::of(request.case)?;
    let values = match dtype {
        Dtype::BF16 => values::<bf16>(request, &from),
        Dtype::F16 => values::<f16>(request, &from),
        _ => values::<f32>(request, &from),
    };
    Ok(Tensors::one("values", values?))
}

fn values<T: Element>(
    Request { case, kernels, place }: &Request,
    from: &StoredInputs,
) -> Result<Tensor> {
    let quantized = quantized(case, from)?;
    place.tensor(&from.shape, |values: &mut [T]| {
        kernels.dequantize(&quantized, 0, T::DTYPE, bytemuck::cast_slice_mut(values))
    })
}

fn repack(Request { case, kernels, .. }: &Request) -> Answer {
    let Repack { from, to, .. } = Repack::of(case)?;
    Ok(kernels.repack(&quantized(case, &from)?, &to)?)
}
