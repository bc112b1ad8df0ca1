"""The node cases that ONNX publishes for its quantisation operators, as case files.

    python onnx_cases.py DIR

Both the inputs and the outputs are ONNX's, so the files are made for each survey and not kept. Only
their axes are moved, to make them matrices.
"""

import importlib
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from make_golden import Vector, save
from names import Format
from onnx import helper, numpy_helper
from onnx.backend.test.case import node as node_cases
from onnx_nodes import packed

from bitexact._wire import Array

OPERATORS = ("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear")
FLOAT_FAMILIES = {"float8_e4m3fn": "fp8", "float8_e5m2": "fp8e5m2", "float4_e2m1fn": "fp4"}


def published() -> list[Any]:
    """Without the cases that expand an operator into others."""
    for operator in OPERATORS:
        importlib.import_module(f"{node_cases.__name__}.{operator.lower()}")
    cases: list[Any] = node_cases._NodeTestCases
    return [case for case in cases if len(case.model.graph.node) == 1]


def as_array(data: Any) -> Array:
    return np.asarray(numpy_helper.to_array(data) if isinstance(data, onnx.TensorProto) else data)


def format_of(codes: Array, scales: Array, attributes: dict[str, int]) -> Format:
    family = FLOAT_FAMILIES.get(codes.dtype.name, codes.dtype.name)
    if "block_size" in attributes:
        parts = [family, f"1x{attributes['block_size']}"]
    else:
        parts = [family, "tensor" if scales.size == 1 else "row"]
    parts += ["asym"] * family.startswith("int")
    parts += ["f16"] * (scales.dtype == np.float16)
    return Format("_".join(parts))


def as_matrix(array: Array, format: Format, axis: int) -> Array:
    if format.has("tensor"):
        return array.reshape(1, -1)
    if format.has("row"):
        axis = axis if array.ndim > 1 else 0
        return np.moveaxis(array, axis, 0).reshape(array.shape[axis], -1)
    return np.moveaxis(array, axis, -1).reshape(-1, array.shape[axis])


def vector_of(case: Any) -> Vector | None:
    """None for 16-bit integers, which no format has."""
    [node] = case.model.graph.node
    attributes = {it.name: helper.get_attribute_value(it) for it in node.attribute}
    inputs, outputs = ([as_array(data) for data in side] for side in case.data_sets[0])
    if node.op_type == "DequantizeLinear":
        codes, *parameters = inputs
        [values] = outputs
    else:
        values, codes, *parameters = inputs[0], *outputs, *inputs[1:]
    if codes.itemsize > 1:
        return None

    format = format_of(codes, parameters[0], attributes)
    axis = attributes.get("axis", 1)
    values, codes, *parameters = (
        as_matrix(it, format, axis) for it in (values, codes, *parameters)
    )
    given = {"scales": torch.tensor(parameters[0])}
    if format.is_asymmetric:
        given["zeros"] = packed(parameters[1])
    stored = {"codes": packed(codes), **given}

    source = f"onnx {onnx.__version__}, the node case {case.name}"
    attrs: dict[str, Any] = {"format": format.attribute}
    if node.op_type == "DequantizeLinear":
        attrs |= {"shape": values.shape, "dtype": format.scale_dtype}
        return Vector("quant.dequantize", attrs, source, stored, {"values": values})
    attrs["dialect"] = "onnx"
    if node.op_type == "DynamicQuantizeLinear":
        return Vector("quant.quantize", attrs, source, {"values": values}, stored)
    attrs["static"] = True
    return Vector("quant.quantize", attrs, source, {"values": values, **given}, stored)


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    for case in published():
        if vector := vector_of(case):
            save(vector, Path(sys.argv[1]), case.name)
        else:
            print(f"{case.name} is left out: no format has 16-bit integers", file=sys.stderr)


if __name__ == "__main__":
    main()
