"""ONNX's quantisation operators, as graphs of one node for either of its two runtimes."""

from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
import torch
from entries import Stored
from names import Format
from onnx import TensorProto, helper, numpy_helper

from bitexact._wire import Array

Runtime = Callable[[Any], list[Array]]
"""Runs a model that has no inputs."""

BYTES = (
    "int8_tensor int8_row int8_column int8_1x128 uint8_tensor uint8_row uint8_1x2 uint8_1x32"
    " fp8_tensor fp8_row fp8e5m2_tensor fp8fnuz_tensor"
)
# ONNX packs the flattened tensor, which is the same as packing each row if rows fill their bytes.
PACKED = "int4_1x32 int4_row_asym uint4_row int2_row_asym uint2_row"


def element_of(format: Format) -> Any:
    name = format.float_element or format.family
    return np.dtype(getattr(ml_dtypes, name, name))


def packed(matrix: Array) -> torch.Tensor:
    """Each row as ONNX serialises it."""
    rows = [np.frombuffer(numpy_helper.from_array(row).raw_data, np.uint8) for row in matrix]
    return torch.from_numpy(np.stack(rows).view(np.int8 if matrix.dtype == np.int8 else np.uint8))


def from_bytes(data: bytes, data_type: int, shape: list[int]) -> Array:
    tensor = TensorProto(data_type=data_type, dims=shape, raw_data=data)
    return np.asarray(numpy_helper.to_array(tensor))


def unpacked(rows: torch.Tensor, format: Format, columns: int) -> Array:
    data_type = helper.np_dtype_to_tensor_dtype(element_of(format))
    return np.stack([from_bytes(row.tobytes(), data_type, [columns]) for row in rows.numpy()])


def run_node(
    runtime: Runtime, op: str, inputs: dict[str, Array], outputs: str, **attributes: Any
) -> list[Array]:
    constants = [numpy_helper.from_array(array, name) for name, array in inputs.items()]
    node = helper.make_node(op, list(inputs), outputs.split(), **attributes)
    results = [helper.make_empty_tensor_value_info(name) for name in outputs.split()]
    opsets = [helper.make_opsetid("", 25), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph([node], op, [], results, constants)
    return runtime(helper.make_model(graph, ir_version=13, opset_imports=opsets))


def parameters(format: Format, stored: Stored) -> tuple[dict[str, Array], dict[str, int]]:
    """The scales and zero points in the rank by which ONNX tells the block, and the attributes."""
    given = {"scales": stored["scales"].numpy()}
    if "zeros" in stored:
        given["zeros"] = unpacked(stored["zeros"], format, given["scales"].shape[1])
    else:
        given["zeros"] = np.zeros(given["scales"].shape, element_of(format))
    if format.has("tensor"):
        return {name: array.reshape(()) for name, array in given.items()}, {}
    if format.has("row") or format.has("column"):
        axis = 0 if format.has("row") else 1
        return {name: array.flatten() for name, array in given.items()}, {"axis": axis}
    return given, {"axis": 1, "block_size": format.block[1] or 0}


def quantize_linear(
    runtime: Runtime, values: torch.Tensor, format: Format, given: Stored
) -> Stored:
    inputs, attributes = parameters(format, given)
    inputs = {"x": values.numpy(), **inputs}
    [codes] = run_node(runtime, "QuantizeLinear", inputs, "codes", **attributes)
    return {"codes": packed(codes)}


def dequantize_linear(runtime: Runtime, stored: Stored, format: Format, columns: int) -> Array:
    inputs, attributes = parameters(format, stored)
    inputs = {"codes": unpacked(stored["codes"], format, columns), **inputs}
    return run_node(runtime, "DequantizeLinear", inputs, "y", **attributes)[0]


def dynamic_quantize_linear(runtime: Runtime, values: torch.Tensor) -> Stored:
    names = "codes scales zeros"
    outputs = run_node(runtime, "DynamicQuantizeLinear", {"x": values.numpy()}, names)
    matrices = [torch.tensor(np.atleast_2d(array)) for array in outputs]
    return dict(zip(names.split(), matrices, strict=True))


def to_fp8(runtime: Runtime, x: Array, format: str, overflow: str) -> Array:
    to = getattr(TensorProto, f"FLOAT8{format.upper()}")
    return run_node(runtime, "Cast", {"x": x}, "y", to=to, saturate=int(overflow == "saturate"))[0]


def from_fp8(runtime: Runtime, x: Array, format: str) -> Array:
    inputs = {"x": x.view(getattr(ml_dtypes, f"float8_{format}"))}
    return run_node(runtime, "Cast", inputs, "y", to=TensorProto.FLOAT)[0]
