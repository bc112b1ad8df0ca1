"""The reader of gpt-oss checkpoints in Hugging Face's transformers."""

from typing import Any

import torch
from entries import Stored, reader
from names import Format
from transformers.integrations.mxfp4 import convert_moe_packed_tensors


def blank(values: torch.Tensor, format: Format) -> Stored:
    """It has no writer for the CPU."""
    grid = format.grid(values.shape)
    scales = torch.linspace(0, 254, grid[0] * grid[1]).to(torch.uint8).reshape(grid)
    return {"codes": torch.zeros(*grid, 16, dtype=torch.uint8), "scales": scales}


@reader("gptoss", dtypes="BF16 F32", sample=blank)
def dequantize(stored: Stored, format: Format, shape: list[int], dtype: torch.dtype) -> Any:
    one_expert = stored["codes"][None], stored["scales"][None]
    return convert_moe_packed_tensors(*one_expert, dtype=dtype)[0].T
