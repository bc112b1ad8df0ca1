"""llama.cpp's `ggml_mul_mat`, on the CPU."""

import ctypes
import os
from contextlib import nullcontext
from typing import Any

import libggml
import numpy as np

import bitexact
from bitexact._wire import Array

BASE = libggml.BASE
CPU = ctypes.CDLL(str(libggml.FOLDER / "libggml-cpu.so"))
CPU.ggml_cpu_init()
THREADS = int(os.environ.get("OMP_NUM_THREADS", 1))


class Memory(ctypes.Structure):
    _fields_ = (("size", ctypes.c_size_t), ("buffer", ctypes.c_void_p), ("lazy", ctypes.c_bool))


def call(name: str, *arguments: Any) -> ctypes.c_void_p:
    """Calls a function that returns a pointer."""
    function = BASE[name]
    function.restype = ctypes.c_void_p
    return ctypes.c_void_p(function(*arguments))


def matrix(context: Any, type: str, columns: int, data: Array) -> ctypes.c_void_p:
    extents = map(ctypes.c_int64, (columns, len(data)))
    tensor = call("ggml_new_tensor_2d", context, libggml.type_id(type), *extents)
    ctypes.memmove(call("ggml_get_data", tensor), libggml.pointer(data), data.nbytes)
    return tensor


def mul_mat(x: Array, blocks: Array, type: str, timed: Any = None) -> Array:
    y = np.empty((len(x), len(blocks)), np.float32)
    room = 2 * x.nbytes + blocks.nbytes + y.nbytes + (1 << 21)
    context = call("ggml_init", Memory(room, None, False))
    weights = matrix(context, type, x.shape[1], blocks)
    product = call("ggml_mul_mat", context, weights, matrix(context, "f32", x.shape[1], x))
    graph = call("ggml_new_graph", context)
    BASE.ggml_build_forward_expand(graph, product)
    with timed or nullcontext():
        CPU.ggml_graph_compute_with_ctx(context, graph, THREADS)
    ctypes.memmove(libggml.pointer(y), call("ggml_get_data", product), y.nbytes)
    BASE.ggml_free(context)
    return y


@bitexact.kernel("gguf.matmul", offers={"type": libggml.TYPES}, views=())
def matmul(x: Array, blocks: Array, type: str, timed: Any) -> Array:
    return mul_mat(x, blocks, type, timed)
