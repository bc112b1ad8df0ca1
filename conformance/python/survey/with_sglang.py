"""SGLang's Triton kernels, in the interpreter."""

import torch
from entries import Stored, reader, writer
from installed import definitions
from interpreter import LARGEST, TRITON, tl, triton
from names import Format

FOLDER = "sglang/kernels/ops/quantization"
# The default of every launcher.
FLOOR = 1e-10

fp8 = definitions(
    "sglang", f"{FOLDER}/fp8_kernel.py", "_per_token_group_quant_8bit _static_quant_fp8", **TRITON
)
int8 = definitions(
    "sglang",
    f"{FOLDER}/int8_kernel.py",
    "_per_token_quant_int8 per_token_quant_int8"
    " _per_token_group_quant_int8 per_token_group_quant_int8",
    _is_hip=False,
    **TRITON,
)
awq = definitions(
    "sglang",
    f"{FOLDER}/awq_triton.py",
    "AWQ_TRITON_SUPPORTED_GROUP_SIZES awq_dequantize_kernel awq_dequantize_triton",
    **TRITON,
)
mxfp8 = definitions(
    "sglang",
    f"{FOLDER}/mxfp8_swizzled_triton.py",
    "_mx_e8m0_from_amax _mx_scale_offsets _mxfp8_quant_kernel",
    **TRITON,
)


@writer("sglang-triton", "fp8_1x128", largest=LARGEST)
def to_fp8(values: torch.Tensor, format: Format) -> Stored:
    codes = torch.empty_like(values, dtype=format.fp8)
    scales = torch.empty(format.grid(values.shape))
    launch = fp8._per_token_group_quant_8bit[(scales.numel(),)]
    launch(values, codes, scales, 128, 128, FLOOR, -448.0, 448.0, BLOCK=128)
    return {"codes": codes, "scales": scales}


@writer("sglang-triton", "fp8_tensor", static=True, largest=LARGEST)
def to_fp8_static(values: torch.Tensor, format: Format, scales: torch.Tensor) -> Stored:
    rows, columns = values.shape
    codes = torch.empty_like(values, dtype=torch.uint8)
    fp8._static_quant_fp8[(rows,)](
        *(values, codes, scales, None, columns, columns, -448.0, 448.0),
        BLOCK=triton.next_power_of_2(columns),
        FP8_DTYPE=tl.float8e4nv,
        REPEAT_SCALE=False,
    )
    return {"codes": codes}


@writer("sglang-triton", "int8_row int8_1x128", largest=LARGEST)
def to_int8(values: torch.Tensor, format: Format) -> Stored:
    if format.has("row"):
        codes, scales = int8.per_token_quant_int8(values)
    else:
        codes, scales = int8.per_token_group_quant_int8(values, 128)
    return {"codes": codes, "scales": scales}


# Its launcher takes only CUDA tensors.
@writer("sglang-triton", "mxfp8_swizzled", dtypes="BF16", largest={"elements": 1 << 15})
def to_mxfp8(values: torch.Tensor, format: Format) -> Stored:
    rows, columns = values.shape
    groups = format.grid(values.shape)[1]
    codes = torch.empty_like(values, dtype=format.fp8)
    scales = torch.zeros(format.scales_shape(values.shape), dtype=torch.uint8)
    launch = mxfp8._mxfp8_quant_kernel[(triton.cdiv(rows, 32), triton.cdiv(groups, 8))]
    launch(values, codes, scales, rows, columns, groups, triton.cdiv(groups, 4), columns, 32, 8)
    return {"codes": codes, "scales": scales}


@reader("awq4_1x32 awq4_1x128", dtypes="F16", rows=8, largest=LARGEST)
def from_awq(stored: Stored, format: Format, shape: list[int], dtype: torch.dtype) -> torch.Tensor:
    return awq.awq_dequantize_triton(stored["codes"], stored["scales"], stored["zeros"]).T
