"""Triton's interpreter, repaired where it does not do what a GPU is documented to do.

Version 3.6 truncates to BF16, sends FP8 ties away from zero, and has no libdevice. Its division
and `log2` are NumPy's, where a GPU's are approximate.
"""

import os
from typing import Any

os.environ["TRITON_INTERPRET"] = "1"

import ml_dtypes
import numpy as np
import triton
import triton.language as tl
from triton.language.extra.cuda import libdevice
from triton.runtime import interpreter

__all__ = ["LARGEST", "TRITON", "tl", "triton"]

_TYPES = {
    "fp32": np.float32,
    "fp16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "fp8e4nv": ml_dtypes.float8_e4m3fn,
    "fp8e5": ml_dtypes.float8_e5m2,
}


def _convert(data: Any, source: Any, target: Any, _rounding: Any) -> Any:
    values = data.view(_TYPES[source.name]).astype(np.float32)
    if target.is_fp8():
        # A GPU's conversion is `cvt.rn.satfinite`.
        largest = np.float32(ml_dtypes.finfo(_TYPES[target.name]).max)
        values = values.clip(-largest, largest)
    return values.astype(_TYPES[target.name]).view(f"u{target.primitive_bitwidth // 8}")


def _round_away(tensor: Any) -> Any:
    """C's `roundf`. The sum is exact in F64."""
    values = tensor.handle.data.astype(np.float64)
    rounded = np.trunc(values + np.copysign(0.5, values)).astype(np.float32)
    return tl.tensor(interpreter.TensorHandle(rounded, tl.float32), tensor.type)


interpreter._convert_float = _convert
libdevice.round = _round_away

TRITON = {"triton": triton, "tl": tl}
"""The scope that a file of kernels expects."""

LARGEST = {"elements": 1 << 12, "rows": 16}
"""The interpreter takes about a millisecond for each block."""
