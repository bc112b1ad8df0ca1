//! The two matmul ops.

use bitexact_api::matmul::{Factor, GgufMatmul, Matmul};
use bitexact_api::{Case, Dtype, Tensor, Tensors, bf16, f16};

use super::quant::with_prefix;
use super::{Answer, Op, Request};
use crate::Kernels;
use crate::error::Result;
use crate::matmul::Side;

pub(super) const OPS: &[Op] = &[("quant.matmul", described), ("gguf.matmul", gguf)];

fn widened(kernels: &Kernels, tensor: &Tensor) -> Result<Vec<f32>> {
    let mut values = super::uncleared(tensor.len());
    match (tensor.values(), tensor.values(), tensor.values()) {
        (Some(halves), ..) => kernels.f16_to_f32(halves, &mut values)?,
        (_, Some(halves), _) => kernels.bf16_to_f32(halves, &mut values)?,
        (.., wide) => values.copy_from_slice(wide.unwrap_or_default()),
    }
    Ok(values)
}

fn side<'a>(
    case: &'a Case,
    kernels: &Kernels,
    factor: &'a Factor,
    prefix: &str,
) -> Result<Side<'a>> {
    Ok(match factor {
        Factor::Plain(tensor) => Side::Plain(widened(kernels, tensor)?, tensor.dtype()),
        Factor::Stored(from) => Side::Stored(Box::new(with_prefix(case, from, prefix)?)),
    })
}

fn described(Request { case, kernels, place }: &Request) -> Answer {
    let Matmul { x, w, bias, dtype, extents, .. } = Matmul::of(case)?;
    let mut sums =
        kernels.matmul(&side(case, kernels, &x, "x_")?, &side(case, kernels, &w, "")?, extents)?;
    if let Some(bias) = bias {
        let bias = widened(kernels, bias)?;
        sums.iter_mut().zip(bias.iter().cycle()).for_each(|(sum, bias)| *sum += bias);
    }
    let shape = &extents[..2];
    let y = match dtype {
        Dtype::BF16 => place.tensor(shape, |y: &mut [bf16]| kernels.f32_to_bf16(&sums, y))?,
        Dtype::F16 => place.tensor(shape, |y: &mut [f16]| kernels.f32_to_f16(&sums, y))?,
        _ => Tensor::new(shape, sums),
    };
    Ok(Tensors::one("y", y))
}

fn gguf(Request { case, kernels, .. }: &Request) -> Answer {
    let GgufMatmul { stored, x, blocks, extents, .. } = GgufMatmul::of(case)?;
    Ok(Tensors::one(
        "y",
        Tensor::new(&extents[..2], kernels.gguf_matmul(x, blocks, stored, extents)),
    ))
}
