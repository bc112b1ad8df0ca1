"""The gguf package on every type that it reads or writes. It takes no empty array."""

from typing import Any

import gguf
import numpy as np

import bitexact

WRITTEN = ["q8_0", "q4_0", "q4_1", "q5_0", "q5_1", "tq1_0", "tq2_0", "mxfp4"]
READ = [
    *WRITTEN,
    *("q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "iq4_nl", "iq4_xs", "nvfp4"),
    *("iq1_s", "iq1_m", "iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs", "iq3_s"),
]


def convert(function: Any, array: Any, type: str, dtype: Any) -> Any:
    kind = gguf.GGMLQuantizationType[type.upper()]
    values, size = gguf.GGML_QUANT_SIZES[kind]
    block, output_block = (values, size) if function is gguf.quantize else (size, values)
    shape = (*array.shape[:-1], array.shape[-1] // block * output_block)
    return function(np.ascontiguousarray(array), kind) if array.size else np.empty(shape, dtype)


@bitexact.kernel("gguf.quantize", offers={"type": WRITTEN})
def quantize(values: Any, type: str) -> Any:
    return convert(gguf.quantize, values, type, np.uint8)


@bitexact.kernel("gguf.dequantize", offers={"type": READ})
def dequantize(blocks: Any, type: str) -> Any:
    return convert(gguf.dequantize, blocks, type, np.float32)
