"""MLX's quantised matmul, on the CPU."""

from collections.abc import Callable
from typing import Any

import mlx.core as mx
import numpy as np

import bitexact
from bitexact._wire import Array

FLOATS = {"F32": mx.float32, "BF16": mx.bfloat16, "F16": mx.float16}
Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def matmul(dtype: str, formats: list[str], **offers: Any) -> Decorator:
    offers |= {"format": formats, "dtype": dtype}
    # Its CPU kernel is scalar.
    limits = {"multiple": {"k": 64}, "max": {"products": 1 << 22}}
    return bitexact.kernel("quant.matmul", offers=offers, dtypes=dtype, limits=limits, views=())


@matmul("F32", ["mlx4_1x64_f32", "mlx3_1x64_f32", "mlx8_1x64_f32"])
@matmul("F16", ["mlx4_1x64"])
@matmul("BF16", ["mlx4_1x64_bf16"])
@matmul("F16", ["mlx4_1x64"], precision={"sum_bits": 11})
@matmul("BF16", ["mlx4_1x64_bf16"], precision={"sum_bits": 8})
def affine(x: Array, codes: Array, scales: Array, zeros: Array, dtype: str) -> Array:
    x_in, scales_in, biases = (mx.array(it).view(FLOATS[dtype]) for it in (x, scales, zeros))
    bits = 32 * codes.shape[1] // x.shape[1]
    y = mx.quantized_matmul(x_in, mx.array(codes), scales_in, biases, group_size=64, bits=bits)
    return np.array(y.view(mx.uint16) if dtype == "BF16" else y)


@matmul("F32", ["mxfp4"])
def from_mx(x: Array, codes: Array, scales: Array) -> Array:
    words = mx.array(codes.view(np.uint32))
    return np.array(mx.quantized_matmul(mx.array(x), words, mx.array(scales), mode="mxfp4"))
