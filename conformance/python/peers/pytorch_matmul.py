"""PyTorch's fastest kernels, on the formats of the benchmarks."""

from typing import Any

import torch
import with_torch_matmul
from torch import Tensor

int4_pack = with_torch_matmul.int4_pack


# At K = 1 it returns uninitialised memory, as the survey shows.
@with_torch_matmul.matmul("BF16", {"min": {"k": 2}}, format="int8_row", x_format="int8_row")
def int8(x_codes: Tensor, x_scales: Tensor, codes: Tensor, scales: Tensor, timed: Any) -> Tensor:
    with timed:
        sums = torch._int_mm(x_codes, codes.T)
    return (sums * x_scales * scales.T).bfloat16()
