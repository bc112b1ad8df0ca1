"""MLX's affine quantiser and its MX readers, on the CPU."""

from typing import Any

import mlx.core as mx
import numpy as np
import torch
from entries import AS_SCALES, Stored, reader, writer
from names import Format

AFFINE = (
    "mlx4_1x64 mlx4_1x64_bf16 mlx4_1x32_f32 mlx2_1x32_f32 mlx3_1x64 mlx5_1x32_bf16 mlx6_1x64"
    " mlx8_1x64 mlx8_1x128_f32"
)


def mlx_dtype(dtype: torch.dtype) -> Any:
    return getattr(mx, str(dtype).removeprefix("torch."))


def to_mlx(tensor: torch.Tensor) -> Any:
    return mx.array(tensor.view(torch.uint8).numpy()).view(mlx_dtype(tensor.dtype))


def to_torch(array: Any) -> torch.Tensor:
    dtype = getattr(torch, str(array.dtype).removeprefix("mlx.core."))
    return torch.from_numpy(np.array(array.view(mx.uint8))).view(dtype)


@writer("mlx", AFFINE, dtypes=AS_SCALES)
def quantize(values: torch.Tensor, format: Format) -> Stored:
    arrays = mx.quantize(to_mlx(values), format.block[1], format.bits)
    return dict(zip(("codes", "scales", "zeros"), map(to_torch, arrays), strict=True))


@reader(AFFINE, dtypes=AS_SCALES)
def dequantize(stored: Stored, format: Format, shape: list[int], dtype: torch.dtype) -> Any:
    arrays = [to_mlx(stored[name]) for name in ("codes", "scales", "zeros")]
    return to_torch(mx.dequantize(*arrays, format.block[1], format.bits))


@reader("mxfp4 mxfp8", dtypes="F32 BF16")
def from_mx(stored: Stored, format: Format, shape: list[int], dtype: torch.dtype) -> Any:
    words, scales = to_mlx(stored["codes"]).view(mx.uint32), to_mlx(stored["scales"])
    return to_torch(mx.dequantize(words, scales, mode=format.family, dtype=mlx_dtype(dtype)))
