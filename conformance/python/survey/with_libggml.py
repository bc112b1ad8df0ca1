"""llama.cpp's libggml: its row readers, and the quantisers that llama-quantize calls."""

from typing import Any

import libggml

import bitexact


@bitexact.kernel("gguf.quantize", offers={"type": libggml.TYPES})
def quantize(values: Any, type: str) -> Any:
    return libggml.quantize(values, type)


@bitexact.kernel("gguf.dequantize", offers={"type": libggml.TYPES})
def dequantize(blocks: Any, type: str) -> Any:
    return libggml.dequantize(blocks, type)
