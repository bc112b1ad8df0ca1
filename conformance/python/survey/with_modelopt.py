"""NVIDIA ModelOpt's quantised tensors, on the CPU."""

from typing import Any

import torch
from entries import Stored, reader, writer
from modelopt.torch.quantization.qtensor import FP8QTensor, NVFP4QTensor
from names import Format

FP8 = "fp8_tensor fp8_row fp8_1x128 fp8_128x128"


def block_sizes(format: Format) -> dict[int, int | None] | None:
    rows, columns = format.block
    return {-2: rows, -1: columns} if columns else None


@writer("modelopt", FP8, short_blocks=True)
def to_fp8(values: torch.Tensor, format: Format) -> Stored:
    axis = 0 if format.has("row") else None
    tensor, scales = FP8QTensor.quantize(values, axis=axis, block_sizes=block_sizes(format))
    scales = scales.float().reshape(format.grid(values.shape))
    return {"codes": tensor._quantized_data, "scales": scales}


@reader(FP8, short_blocks=True, dtypes="F32")
def from_fp8(stored: Stored, format: Format, shape: list[int], dtype: torch.dtype) -> Any:
    tensor = FP8QTensor(torch.Size(shape), dtype, stored["codes"].view(format.fp8))
    return tensor.dequantize(scale=stored["scales"], block_sizes=block_sizes(format))


@writer("modelopt", "nvfp4")
def to_nvfp4(values: torch.Tensor, format: Format) -> Stored:
    tensor, scales, outer = NVFP4QTensor.quantize(values, 16)
    return {"codes": tensor._quantized_data, "scales": scales, "outer": outer}


# Its table has +0 for code 8.
@reader("nvfp4", without="negative-zero")
def from_nvfp4(stored: Stored, format: Format, shape: list[int], dtype: torch.dtype) -> Any:
    tensor = NVFP4QTensor(torch.Size(shape), dtype, stored["codes"])
    scales = stored["scales"].view(torch.float8_e4m3fn)
    return tensor.dequantize(scale=scales, double_scale=stored["outer"], block_sizes={-1: 16})
