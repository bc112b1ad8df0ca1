"""ONNX's reference evaluator, which is written in NumPy."""

from typing import Any

import onnx_nodes
import torch
from entries import Stored, reader, writer
from names import Format
from onnx.reference import ReferenceEvaluator

import bitexact
from bitexact._wire import Array

PACKED = f"{onnx_nodes.PACKED} fp4_row"


def evaluate(model: Any) -> list[Array]:
    return list(ReferenceEvaluator(model).run(None, {}))


@bitexact.kernel("fp8.encode")
def to_fp8(x: Array, format: str, overflow: str) -> Array:
    return onnx_nodes.to_fp8(evaluate, x, format, overflow)


@bitexact.kernel("fp8.decode")
def from_fp8(x: Array, format: str) -> Array:
    return onnx_nodes.from_fp8(evaluate, x, format)


@writer("onnx", onnx_nodes.BYTES, static=True, dtypes="F32", short_blocks=True)
@writer("onnx", PACKED, static=True, dtypes="F32", short_blocks=True, columns=4)
def quantize_static(values: torch.Tensor, format: Format, **given: torch.Tensor) -> Stored:
    return onnx_nodes.quantize_linear(evaluate, values, format, given)


@writer("onnx", "uint8_tensor", dtypes="F32")
def quantize_dynamic(values: torch.Tensor, format: Format) -> Stored:
    return onnx_nodes.dynamic_quantize_linear(evaluate, values)


@reader(onnx_nodes.BYTES, dtypes="F32", short_blocks=True)
@reader(PACKED, dtypes="F32", short_blocks=True, columns=4)
def dequantize(stored: Stored, format: Format, shape: list[int], dtype: torch.dtype) -> Any:
    return onnx_nodes.dequantize_linear(evaluate, stored, format, shape[1])
