"""PyTorch's float and quantised matmuls, on the CPU."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import bitexact

FLOATS = {"F32": torch.float32, "BF16": torch.bfloat16, "F16": torch.float16}
Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def matmul(dtype: str, limits: dict[str, Any] | None = None, **offers: Any) -> Decorator:
    offers["dtype"] = dtype
    return bitexact.kernel(
        "quant.matmul", device="cpu", offers=offers, dtypes=dtype, limits=limits, views=()
    )


@matmul("F32", format="f32", bias=[False, True])
@matmul("BF16", format="bf16", bias=[False, True])
@matmul("F16", format="f16", bias=[False, True])
def linear(x: Tensor, codes: Tensor, bias: Tensor | None) -> Tensor:
    return torch.nn.functional.linear(x, codes, bias)


@matmul("BF16", format="int8_row", x_format="int8_row")
def int_mm(x_codes: Tensor, x_scales: Tensor, codes: Tensor, scales: Tensor) -> Tensor:
    return (torch._int_mm(x_codes, codes.T) * x_scales * scales.T).bfloat16()


@matmul("BF16", format="fp8_tensor", x_format="fp8_tensor")
def scaled_mm(x_codes: Tensor, x_scales: Tensor, codes: Tensor, scales: Tensor) -> Tensor:
    x, w = x_codes.view(torch.float8_e4m3fn), codes.view(torch.float8_e4m3fn)
    return torch._scaled_mm(x, w.T, x_scales, scales, out_dtype=torch.bfloat16)


@matmul("BF16", {"multiple": {"n": 16, "k": 128}}, format="ct4_1x128")
@matmul("BF16", {"multiple": {"n": 16, "k": 32}}, format="ct4_1x32")
def int4_pack(x: Tensor, codes: Tensor, scales: Tensor, timed: Any) -> Tensor:
    pairs = codes.view(torch.uint8)
    nibbles = torch.stack([pairs & 15, pairs >> 4], dim=-1).flatten(1).int()
    packed = torch._convert_weight_to_int4pack_for_cpu(nibbles, 2)
    scales_and_offsets = torch.stack([scales.T, torch.zeros_like(scales.T)], dim=-1).contiguous()
    group = x.shape[1] // scales.shape[1]
    with timed:
        return torch._weight_int4pack_mm_for_cpu(x, packed, group, scales_and_offsets)


# It is offered every K, as its documentation and its own checks allow.
@matmul("F32", format="int8_row")
@matmul("BF16", format="int8_row_bf16")
def int8_pack(x: Tensor, codes: Tensor, scales: Tensor) -> Tensor:
    return torch._weight_int8pack_mm(x, codes, scales.flatten())
