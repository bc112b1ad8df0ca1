"""llama.cpp's libggml: its row readers, and the quantisers that llama-quantize calls."""

from typing import Any

import libggml

import bitexact

TYPES = [
    *("q8_0", "q4_0", "q4_1", "q5_0", "q5_1", "q2_k", "q3_k", "q4_k", "q5_k", "q6_k"),
    *("iq1_s", "iq1_m", "iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs", "iq3_s", "iq4_nl", "iq4_xs"),
    *("tq1_0", "tq2_0", "mxfp4", "nvfp4"),
]


@bitexact.kernel("gguf.quantize", offers={"type": TYPES})
def quantize(values: Any, type: str) -> Any:
    return libggml.quantize(values, type)


@bitexact.kernel("gguf.dequantize", offers={"type": TYPES})
def dequantize(blocks: Any, type: str) -> Any:
    return libggml.dequantize(blocks, type)
