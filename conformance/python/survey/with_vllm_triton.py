"""vLLM's Triton kernels behind their own launchers, in the interpreter."""

from types import SimpleNamespace

import torch
from entries import Stored, reader, writer
from installed import definitions
from interpreter import LARGEST, TRITON
from names import Format

FOLDER = "vllm/model_executor/layers/quantization"
# On CUDA the launchers prefer a CUDA kernel.
PLATFORM = SimpleNamespace(is_cuda=bool, is_cuda_alike=bool, is_xpu=bool)

fp8 = definitions(
    "vllm",
    f"{FOLDER}/utils/fp8_utils.py",
    "_per_token_group_quant_fp8 _per_token_group_quant_fp8_colmajor per_token_group_quant_fp8",
    current_platform=PLATFORM,
    get_fp8_min_max=lambda: (-448.0, 448.0),
    **TRITON,
)
int8 = definitions(
    "vllm",
    f"{FOLDER}/utils/int8_utils.py",
    "round_int8 _per_token_quant_int8 per_token_quant_int8"
    " _per_token_group_quant_int8 per_token_group_quant_int8",
    current_platform=PLATFORM,
    **TRITON,
)
awq = definitions(
    "vllm",
    f"{FOLDER}/awq_triton.py",
    "AWQ_TRITON_SUPPORTED_GROUP_SIZES awq_dequantize_kernel awq_dequantize_triton",
    **TRITON,
)


@writer("vllm-triton", "fp8_1x128 fp8_1x128_pow2 fp8_1x128_bycolumn", largest=LARGEST)
def to_fp8(values: torch.Tensor, format: Format) -> Stored:
    by_column = format.has("bycolumn")
    codes, scales = fp8.per_token_group_quant_fp8(
        values, 128, dtype=format.fp8, column_major_scales=by_column, use_ue8m0=format.has("pow2")
    )
    return {"codes": codes, "scales": scales.T if by_column else scales}


@writer("vllm-triton", "int8_row int8_1x128", largest=LARGEST)
def to_int8(values: torch.Tensor, format: Format) -> Stored:
    if format.has("row"):
        codes, scales = int8.per_token_quant_int8(values)
    else:
        codes, scales = int8.per_token_group_quant_int8(values, 128)
    return {"codes": codes, "scales": scales}


@reader("awq4_1x32 awq4_1x128", dtypes="F16", rows=8, largest=LARGEST)
def from_awq(stored: Stored, format: Format, shape: list[int], dtype: torch.dtype) -> torch.Tensor:
    return awq.awq_dequantize_triton(stored["codes"], stored["scales"], stored["zeros"]).T
