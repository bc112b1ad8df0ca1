"""DeepSeek-V3's Triton kernels, in the interpreter. They are in no package.

DEEPSEEK_V3 is the path of a checkout of github.com/deepseek-ai/DeepSeek-V3 at commit 9b4e978.
"""

import os
from pathlib import Path

import torch
from entries import Stored, reader, writer
from installed import definitions_in
from interpreter import LARGEST, TRITON
from names import Format

kernels = definitions_in(
    Path(os.environ["DEEPSEEK_V3"], "inference/kernel.py"),
    "act_quant_kernel act_quant weight_dequant_kernel weight_dequant",
    **TRITON,
)


@writer("deepseek", "fp8_1x128 fp8_1x128_pow2", largest=LARGEST)
def to_fp8(values: torch.Tensor, format: Format) -> Stored:
    codes, scales = kernels.act_quant(values, 128, "ue8m0" if format.has("pow2") else None)
    return {"codes": codes, "scales": scales}


@reader("fp8_128x128", dtypes="F32", short_blocks=True)
def from_fp8(stored: Stored, format: Format, shape: list[int], dtype: torch.dtype) -> torch.Tensor:
    return kernels.weight_dequant(stored["codes"].view(format.fp8), stored["scales"])
