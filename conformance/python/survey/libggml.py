"""llama.cpp's own C code, called through ctypes.

GGML_LIBRARY_DIR names the folder that holds libggml-base.so and libggml-cpu.so.
"""

import ctypes
import os
from pathlib import Path
from typing import Any

import gguf
import numpy as np

FOLDER = Path(os.environ["GGML_LIBRARY_DIR"])
BASE = ctypes.CDLL(str(FOLDER / "libggml-base.so"))
BASE.ggml_version.restype = BASE.ggml_type_name.restype = ctypes.c_char_p
BASE.ggml_quantize_requires_imatrix.restype = ctypes.c_bool
VERSION = BASE.ggml_version().decode()
TYPES = [
    *("q8_0", "q4_0", "q4_1", "q5_0", "q5_1", "q2_k", "q3_k", "q4_k", "q5_k", "q6_k"),
    *("iq1_s", "iq1_m", "iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs", "iq3_s", "iq4_nl", "iq4_xs"),
    *("tq1_0", "tq2_0", "mxfp4", "nvfp4"),
]


def type_id(type: str) -> int:
    return int(gguf.GGMLQuantizationType[type.upper()])


def sizes(type: str) -> tuple[int, int]:
    """A block's values and bytes."""
    return BASE.ggml_blck_size(type_id(type)), BASE.ggml_type_size(type_id(type))


def pointer(array: Any) -> ctypes.c_void_p:
    return ctypes.c_void_p(array.ctypes.data)


def resized(array: Any, block: int, output_block: int, dtype: Any) -> Any:
    """An output for `array`, with the last axis in other units."""
    return np.zeros((*array.shape[:-1], array.shape[-1] // block * output_block), dtype)


def dequantize(blocks: Any, type: str) -> Any:
    block, size = sizes(type)
    blocks = np.array(blocks, order="C")
    values = resized(blocks, size, block, np.float32)
    function = BASE[f"dequantize_row_{BASE.ggml_type_name(type_id(type)).decode()}"]
    function(pointer(blocks), pointer(values), ctypes.c_int64(values.size))
    return values


def quantize(values: Any, type: str) -> Any:
    """As llama-quantize does. A type that needs importance weights gets equal ones."""
    values = np.array(values, np.float32, order="C")
    blocks = resized(values, *sizes(type), np.uint8)
    if values.size:
        columns = values.shape[-1]
        weights = np.ones(columns, np.float32)
        needs_weights = BASE.ggml_quantize_requires_imatrix(type_id(type))
        extents = map(ctypes.c_int64, (0, values.size // columns, columns))
        importance = pointer(weights) if needs_weights else None
        BASE.ggml_quantize_chunk(
            type_id(type), pointer(values), pointer(blocks), *extents, importance
        )
    return blocks
