"""ONNX Runtime's CPU provider, and its quantiser for MatMulNBits."""

import ctypes
from typing import Any

import numpy as np
import onnx_nodes
import onnxruntime
import torch
from entries import AS_SCALES, Stored, reader, writer
from names import Format
from onnxruntime.capi import _pybind_state as native

import bitexact
from bitexact._wire import Array

PACKED = onnx_nodes.PACKED
NBITS = "nbits4_1x32 nbits4_1x32_asym nbits2_1x32 nbits2_1x32_asym nbits8_1x32 nbits8_1x32_asym"


def to_array(value: Any) -> Array:
    """By way of its bytes, since ONNX Runtime has no NumPy types for narrow elements."""
    data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    return onnx_nodes.from_bytes(data, value.element_type(), value.shape())


def infer(model: Any) -> list[Array]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return [to_array(value) for value in session.run_with_ort_values(None, {})]


@bitexact.kernel("fp8.encode")
def to_fp8(x: Array, format: str, overflow: str) -> Array:
    return onnx_nodes.to_fp8(infer, x, format, overflow)


@bitexact.kernel("fp8.decode")
def from_fp8(x: Array, format: str) -> Array:
    return onnx_nodes.from_fp8(infer, x, format)


@writer("onnxruntime", onnx_nodes.BYTES, static=True, dtypes="F32", short_blocks=True)
@writer("onnxruntime", PACKED, static=True, dtypes="F32", short_blocks=True, columns=4)
def quantize_static(values: torch.Tensor, format: Format, **given: torch.Tensor) -> Stored:
    return onnx_nodes.quantize_linear(infer, values, format, given)


@writer("onnxruntime", "uint8_tensor", dtypes="F32")
def quantize_dynamic(values: torch.Tensor, format: Format) -> Stored:
    return onnx_nodes.dynamic_quantize_linear(infer, values)


@reader(onnx_nodes.BYTES, dtypes="F32", short_blocks=True)
@reader(PACKED, dtypes="F32", short_blocks=True, columns=4)
def dequantize(stored: Stored, format: Format, shape: list[int], dtype: torch.dtype) -> Any:
    return onnx_nodes.dequantize_linear(infer, stored, format, shape[1])


@writer(
    "onnxruntime",
    f"{NBITS} nbits4_1x32_f16 nbits4_1x32_asym_f16",
    dtypes=AS_SCALES,
    short_blocks=True,
    without="subnormal",
)
def to_nbits(values: torch.Tensor, format: Format) -> Stored:
    rows, columns = values.shape
    size, groups = format.block_in(values.shape)[1], format.grid(values.shape)[1]
    codes = torch.zeros(rows, groups, size * format.bits // 8, dtype=torch.uint8)
    scales = torch.zeros(rows, groups, dtype=values.dtype)
    zeros = torch.zeros(rows, -(-groups * format.bits // 8), dtype=torch.uint8)
    arrays = [tensor.numpy() for tensor in (codes, values.T.contiguous(), scales, zeros)]
    quantize = getattr(native, f"quantize_matmul_{format.bits}bits")
    quantize(*arrays, size, rows, columns, not format.is_asymmetric)
    return {"codes": codes, "scales": scales} | ({"zeros": zeros} if format.is_asymmetric else {})


# The only reader is the product. With the identity, its sums lose -0 and spread NaN.
@reader(
    NBITS,
    dtypes="F32",
    short_blocks=True,
    without="negative-zero nan infinity",
    largest={"columns": 1024},
)
def from_nbits(stored: Stored, format: Format, shape: list[int], dtype: torch.dtype) -> Any:
    if not (stored["scales"] * 2**format.bits).isfinite().all():
        raise bitexact.Unsupported("an infinite weight would spread NaN through the product")
    names = [name for name in ["codes", "scales", "zeros"] if name in stored]
    weight: dict[str, Array] = {name: stored[name].numpy() for name in names}
    [product] = onnx_nodes.run_node(
        infer,
        "MatMulNBits",
        {"identity": np.eye(shape[1], dtype=np.float32), **weight},
        "y",
        domain="com.microsoft",
        N=shape[0],
        K=shape[1],
        bits=format.bits,
        block_size=format.block[1],
    )
    return product.T
