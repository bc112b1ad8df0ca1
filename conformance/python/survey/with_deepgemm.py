"""DeepGEMM's PyTorch helpers, from the copy that vLLM ships."""

from typing import Any

import torch
from entries import Stored, reader, writer
from installed import definitions
from names import Format

helpers = definitions(
    "vllm",
    "vllm/third_party/deep_gemm/utils/math.py",
    "ceil_div align ceil_to_ue8m0 pack_ue8m0_to_int unpack_ue8m0_from_int per_token_cast_to_fp8"
    " per_block_cast_to_fp8 cast_back_from_fp8 _quantize_to_fp4_e2m1 per_token_cast_to_fp4",
)


# Four scales fill a word. DeepGEMM pads a last word with 127, where the format has 0.
@writer("deepgemm", "fp8_1x128_e8m0_words", columns=512)
@writer("deepgemm", "fp8_1x128 fp8_1x128_pow2", short_blocks=True)
def to_fp8_groups(values: torch.Tensor, format: Format) -> Stored:
    codes, scales = helpers.per_token_cast_to_fp8(
        values, format.has_power_of_two_scales, use_packed_ue8m0=format.has("words")
    )
    return {"codes": codes, "scales": scales}


@writer("deepgemm", "fp8_128x128 fp8_128x128_pow2", short_blocks=True)
def to_fp8_tiles(values: torch.Tensor, format: Format) -> Stored:
    codes, scales = helpers.per_block_cast_to_fp8(values, format.has_power_of_two_scales)
    return {"codes": codes, "scales": scales}


@writer("deepgemm", "mxfp4_words", columns=128)
@writer("deepgemm", "mxfp4", short_blocks=True, columns=2)
def to_fp4(values: torch.Tensor, format: Format) -> Stored:
    codes, scales = helpers.per_token_cast_to_fp4(values, True, 32, use_packed_ue8m0=True)
    if not format.has("words"):
        scales = scales.view(torch.uint8)[:, : format.grid(values.shape)[1]]
    return {"codes": codes.view(torch.uint8), "scales": scales}


@reader("fp8_1x128 fp8_1x128_e8m0_words", dtypes="F32", short_blocks=True)
def from_fp8(stored: Stored, format: Format, shape: list[int], dtype: torch.dtype) -> Any:
    codes = stored["codes"].view(format.fp8)
    return helpers.cast_back_from_fp8(codes, stored["scales"], use_packed_ue8m0=format.has("words"))
