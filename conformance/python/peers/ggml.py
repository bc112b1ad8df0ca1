"""ggml, as GGML_LIBRARY_DIR has it. Rows are shared out among threads, as llama.cpp does."""

import ctypes
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import libggml
import numpy as np
import with_libggml_matmul

import bitexact
from bitexact._wire import Array

THREADS = with_libggml_matmul.THREADS
POOL = ThreadPoolExecutor(THREADS)
Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def in_parts(function: Any, source: Array, target: Array, values: Array, timed: Any) -> Array:
    """Calls a function of ggml on an equal number of rows in each thread."""
    parts = [np.array_split(array, THREADS) for array in (source, target, values)]
    calls = [
        (libggml.pointer(read), libggml.pointer(written), ctypes.c_int64(counted.size))
        for read, written, counted in zip(*parts, strict=True)
    ]
    with timed:
        others = [POOL.submit(function, *arguments) for arguments in calls[1:]]
        function(*calls[0])
        for other in others:
            other.result()
    return target


def kernel(op: str, **offers: Any) -> Decorator:
    return bitexact.kernel(op, offers=offers, limits={"rank": [2]}, views=())


@kernel("gguf.dequantize", type=["q8_0", "q4_0", "q4_k", "q6_k", "iq4_xs"])
def dequantize(blocks: Array, type: str, timed: Any) -> Array:
    block, size = libggml.sizes(type)
    values = libggml.resized(blocks, size, block, np.float32)
    name = libggml.BASE.ggml_type_name(libggml.type_id(type)).decode()
    return in_parts(libggml.BASE[f"dequantize_row_{name}"], blocks, values, values, timed)


@kernel("gguf.quantize", type=["q8_0", "q4_0"], dialect="reference")
def quantize(values: Array, type: str, timed: Any) -> Array:
    blocks = libggml.resized(values, *libggml.sizes(type), np.uint8)
    return in_parts(libggml.BASE[f"quantize_row_{type}_ref"], values, blocks, values, timed)


@bitexact.kernel("gguf.matmul", offers={"type": "q4_k"}, views=())
def matmul(x: Array, blocks: Array, type: str, timed: Any) -> Array:
    return with_libggml_matmul.mul_mat(x, blocks, type, timed)
