"""ONNX Runtime's fastest kernels, on the formats of the benchmarks."""

from typing import Any

import ml_dtypes
import numpy as np
import with_onnxruntime_matmul as ort

import bitexact
from bitexact._wire import Array


@bitexact.kernel(
    "quant.matmul",
    offers={"format": "int8_row", "x_format": "int8_row", "dtype": "BF16"},
    views=(),
)
def int8(x_codes: Array, x_scales: Array, codes: Array, scales: Array, timed: Any) -> Array:
    """Its fast kernel takes unsigned x, so the codes move up by a zero point of 128."""
    constants = {"w": np.ascontiguousarray(codes.T), "zero": np.array(128, np.uint8)}
    sums = ort.run("MatMulInteger", x_codes.view(np.uint8) ^ 128, constants, timed)
    return np.asarray((sums.astype(np.float32) * x_scales * scales.T).astype(ml_dtypes.bfloat16))


@bitexact.kernel(
    "quant.matmul",
    offers={"format": "ct4_1x128", "dtype": "BF16", "precision": {"requantize": [128]}},
    dtypes="BF16",
    limits={"multiple": {"k": 128}},
    views=(),
)
def int4(x: Array, codes: Array, scales: Array, timed: Any) -> Array:
    """It has no BF16 on the CPU, so x and the scales are widened before the clock starts."""
    x, scales = (it.view(ml_dtypes.bfloat16).astype(np.float32) for it in (x, scales))
    weights = {"codes": codes.view(np.uint8).reshape(len(codes), -1, 64), "scales": scales}
    return np.asarray(ort.nbits(x, weights, timed, 4).astype(ml_dtypes.bfloat16))
