"""torchao's quantisers, in eager mode on the CPU."""

from typing import Any

import torch
from entries import Stored, reader, repacker, writer
from names import Format
from torchao.float8.float8_scaling_utils import hp_tensor_to_float8_dynamic
from torchao.float8.float8_training_tensor import Float8TrainingTensor
from torchao.prototype.mx_formats import kernels, mx_tensor
from torchao.prototype.mx_formats.config import ScaleCalculationMode
from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor, per_tensor_amax_to_scale
from torchao.prototype.mx_formats.utils import from_blocked, to_blocked
from torchao.quantization import (
    Float8Tensor,
    Int8Tensor,
    MappingType,
    PerBlock,
    PerRow,
    PerTensor,
    quant_primitives,
)

import bitexact

ELEMENTS = {"e2m1": torch.float4_e2m1fn_x2, "e4m3": torch.float8_e4m3fn, "e5m2": torch.float8_e5m2}


@bitexact.kernel("mx.quantize", device="cpu")
def to_mx(values: torch.Tensor, element: str, scale_rule: str) -> tuple[torch.Tensor, torch.Tensor]:
    rule = ScaleCalculationMode(scale_rule)
    scales, codes = mx_tensor.to_mx(values.contiguous(), ELEMENTS[element], 32, rule)
    return scales, kernels.unpack_uint4(codes) if element == "e2m1" else codes


@bitexact.kernel("mx.dequantize", device="cpu")
def from_mx(scales: torch.Tensor, codes: torch.Tensor, element: str) -> torch.Tensor:
    dtype, codes = ELEMENTS[element], codes.contiguous()
    data = kernels.pack_uint4(codes) if element == "e2m1" else codes.view(dtype)
    return mx_tensor.to_dtype(data, scales, dtype, 32, torch.float32)


FP8 = "fp8_tensor fp8_row fp8_128x128 fp8e5m2_row"
TRAINING = "fp8_tensor_inverse fp8e5m2_tensor_inverse"
INT8 = "int8_row int8_tensor int8_row_asym"
NVFP4 = "nvfp4 nvfp4_swizzled"
MX = "mxfp4 mxfp8 mxfp8e5m2 mxfp6_unpacked mxfp6e3m2_unpacked"
MX_ELEMENTS = {
    "mxfp4": torch.float4_e2m1fn_x2,
    "mxfp6": "fp6_e2m3",
    "mxfp6e3m2": "fp6_e3m2",
    "mxfp8": torch.float8_e4m3fn,
    "mxfp8e5m2": torch.float8_e5m2,
}


def granularity(format: Format) -> Any:
    if format.has("tensor"):
        return PerTensor()
    return PerRow() if format.has("row") else PerBlock(list(format.block))


# A matrix of one column gets a single scale, even by row.
@writer("torchao", FP8, columns=2)
def to_fp8(values: torch.Tensor, format: Format) -> Stored:
    tensor = Float8Tensor.from_hp(values, format.fp8, granularity(format))
    return {"codes": tensor.qdata, "scales": tensor.scale}


@reader(FP8)
def from_fp8(stored: Stored, format: Format, shape: list[int], dtype: torch.dtype) -> Any:
    codes = stored["codes"].view(format.fp8)
    return quant_primitives._dequantize_affine_float8(codes, stored["scales"], dtype)


@writer("torchao", TRAINING)
def to_fp8_for_training(values: torch.Tensor, format: Format) -> Stored:
    tensor = hp_tensor_to_float8_dynamic(values, format.fp8, None)
    return {"codes": tensor._data, "scales": tensor._scale.reshape(1, 1)}


@reader(TRAINING, dtypes="F32")
def from_fp8_for_training(
    stored: Stored, format: Format, shape: list[int], dtype: torch.dtype
) -> Any:
    codes = stored["codes"].view(format.fp8)
    return Float8TrainingTensor(codes, stored["scales"], dtype, None).to_original_precision()


@writer("torchao", INT8, columns=2)
def to_int8(values: torch.Tensor, format: Format) -> Stored:
    mapping = MappingType.ASYMMETRIC if format.is_asymmetric else MappingType.SYMMETRIC
    tensor = Int8Tensor.from_hp(values, granularity(format), mapping_type=mapping)
    grid = format.grid(values.shape)
    stored = {"codes": tensor.qdata, "scales": tensor.scale.float().reshape(grid)}
    if format.is_asymmetric:
        stored["zeros"] = tensor.zero_point.reshape(grid)
    return stored


@reader(INT8, dtypes="F32")
def from_int8(stored: Stored, format: Format, shape: list[int], dtype: torch.dtype) -> Any:
    return quant_primitives.dequantize_affine(
        stored["codes"],
        format.block_in(shape),
        stored["scales"],
        stored.get("zeros"),
        torch.int8,
        output_dtype=dtype,
    )


@writer("torchao", NVFP4, dtypes="F32 BF16")
def to_nvfp4(values: torch.Tensor, format: Format) -> Stored:
    outer = per_tensor_amax_to_scale(values.abs().max())
    is_swizzled = format.has("swizzled")
    tensor = NVFP4Tensor.to_nvfp4(values, per_tensor_scale=outer, is_swizzled_scales=is_swizzled)
    scales = tensor.scale.reshape(format.scales_shape(values.shape))
    return {"codes": tensor.qdata, "scales": scales, "outer": outer}


@reader(NVFP4, dtypes="F32")
def from_nvfp4(stored: Stored, format: Format, shape: list[int], dtype: torch.dtype) -> Any:
    scales = stored["scales"].view(torch.float8_e4m3fn)
    tensor = NVFP4Tensor(
        stored["codes"],
        scales,
        16,
        dtype,
        stored["outer"],
        is_swizzled_scales=format.has("swizzled"),
    )
    return tensor.dequantize(dtype)


@writer("torchao", f"{MX} mxfp4_swizzled mxfp8_swizzled", dtypes="F32 BF16")
def to_packed_mx(values: torch.Tensor, format: Format) -> Stored:
    is_swizzled = format.has("swizzled")
    element = MX_ELEMENTS[format.family]
    scales, codes = mx_tensor.to_mx(values, element, 32, is_swizzled_scales=is_swizzled)
    return {"codes": codes, "scales": scales.reshape(format.scales_shape(values.shape))}


@reader(MX, dtypes="F32 BF16")
def from_packed_mx(stored: Stored, format: Format, shape: list[int], dtype: torch.dtype) -> Any:
    codes = stored["codes"].view(format.fp8) if format.bits == 8 else stored["codes"]
    return mx_tensor.to_dtype(codes, stored["scales"], MX_ELEMENTS[format.family], 32, dtype)


@repacker("nvfp4", "nvfp4_swizzled")
@repacker("mxfp4", "mxfp4_swizzled")
def swizzle(stored: Stored, format: Format, shape: list[int]) -> Stored:
    scales = to_blocked(stored["scales"]).reshape(Format(f"{format}_swizzled").scales_shape(shape))
    return stored | {"scales": scales}


@repacker("mxfp8_swizzled", "mxfp8")
def unswizzle(stored: Stored, format: Format, shape: list[int]) -> Stored:
    return stored | {"scales": from_blocked(stored["scales"], *format.grid(shape))}
