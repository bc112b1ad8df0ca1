"""The quantisers that vLLM has in plain PyTorch."""

from types import SimpleNamespace
from typing import Any

import packing
import torch
from entries import Stored, reader, writer
from installed import definitions
from names import Format

FOLDER = "vllm/model_executor/layers/quantization"

utils = definitions(
    "vllm",
    f"{FOLDER}/utils/quant_utils.py",
    "group_broadcast prep_scale_for_group_broadcast",
)
nvfp4 = definitions(
    "vllm",
    f"{FOLDER}/utils/nvfp4_emulation_utils.py",
    "FLOAT4_E2M1_MAX_RECIPROCAL kE2M1ToFloat_handle get_reciprocal cast_to_fp4 ref_nvfp4_quant"
    " break_fp4_bytes convert_swizzled_to_linear dequantize_to_dtype",
    FLOAT4_E2M1_MAX=6.0,
    SimpleNamespace=SimpleNamespace,
)
mxfp8 = definitions(
    "vllm",
    f"{FOLDER}/utils/mxfp8_utils.py",
    "MXFP8_VALUE_DTYPE MXFP8_BLOCK_SIZE swizzle_mxfp8_scale _mxfp8_e4m3_quantize_torch"
    " dequant_mxfp8_to_bf16",
)
fp8 = definitions(
    "vllm",
    f"{FOLDER}/input_quant_fp8.py",
    "_FP8_MIN_SCALING_FACTOR forward_native _quantize_group_native",
    _FP8_DTYPE=torch.float8_e4m3fn,
    _FP8_MIN=-448.0,
    _FP8_MAX=448.0,
    F=torch.nn.functional,
    GroupShape=SimpleNamespace(PER_TOKEN="row"),
    group_broadcast=utils.group_broadcast,
    prep_scale_for_group_broadcast=utils.prep_scale_for_group_broadcast,
)


@writer("vllm-torch", "fp8_tensor fp8_row")
@writer("vllm-torch", "fp8_tensor fp8_row", static=True)
def to_fp8(values: torch.Tensor, format: Format, scales: torch.Tensor | None = None) -> Stored:
    layer = SimpleNamespace(
        is_group_quant=False,
        static=scales is not None,
        group_shape="row" if format.has("row") and scales is None else None,
        num_token_padding=None,
    )
    codes, scales = fp8.forward_native(layer, values, scales)
    return {"codes": codes, "scales": scales.reshape(-1, 1)}


@writer("vllm-torch", "fp8_1x128 fp8_1x128_pow2", short_blocks=True)
def to_fp8_groups(values: torch.Tensor, format: Format) -> Stored:
    layer = SimpleNamespace(group_size=128, use_ue8m0=format.has("pow2"), column_major_scales=False)
    codes, scales = fp8._quantize_group_native(layer, values)
    return {"codes": codes, "scales": scales}


@writer("vllm-torch", "nvfp4_invouter", static="outer")
def to_nvfp4(values: torch.Tensor, format: Format, outer: torch.Tensor) -> Stored:
    elements, scales = nvfp4.ref_nvfp4_quant(values, outer, 16)
    return {"codes": packing.e2m1(elements), "scales": scales.to(torch.float8_e4m3fn)}


@reader("nvfp4 nvfp4_swizzled", columns=64)
def from_nvfp4(stored: Stored, format: Format, shape: list[int], dtype: torch.dtype) -> Any:
    tensors = stored["codes"], stored["scales"], stored["outer"]
    return nvfp4.dequantize_to_dtype(*tensors, dtype, swizzle=format.has("swizzled"))


@writer("vllm-torch", "mxfp8 mxfp8_swizzled")
def to_mxfp8(values: torch.Tensor, format: Format) -> Stored:
    codes, scales = mxfp8._mxfp8_e4m3_quantize_torch(values, format.has("swizzled"))
    return {"codes": codes, "scales": scales.reshape(format.scales_shape(values.shape))}


@reader("mxfp8", dtypes="BF16")
def from_mxfp8(stored: Stored, format: Format, shape: list[int], dtype: torch.dtype) -> Any:
    return mxfp8.dequant_mxfp8_to_bf16(stored["codes"].view(format.fp8), stored["scales"])
