"""ONNX Runtime's MatMulNBits and MatMulInteger, on its CPU provider."""

import os
from typing import Any

import ml_dtypes
import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

import bitexact
from bitexact._wire import Array


def run(op: str, x: Array, constants: dict[str, Array], timed: Any, **attributes: Any) -> Array:
    """One node. The weights are constants, so that they are packed before the clock starts."""
    node = helper.make_node(op, ["x", *constants], ["y"], **attributes)
    given = helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
    weights = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    graph = helper.make_graph(
        [node], op, [given], [helper.make_empty_tensor_value_info("y")], weights
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, ir_version=10, opset_imports=opsets)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS", 1))
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    # The first run plans its memory.
    session.run(None, {"x": x})
    with timed:
        return np.asarray(session.run(None, {"x": x})[0])


def nbits(x: Array, weights: dict[str, Array], timed: Any, level: int) -> Array:
    rows, _, block_bytes = weights["codes"].shape
    sizes = {"N": rows, "K": x.shape[1], "bits": 4, "block_size": 2 * block_bytes}
    return run(
        "MatMulNBits", x, weights, timed, domain="com.microsoft", accuracy_level=level, **sizes
    )


FORMATS = ["nbits4_1x32", "nbits4_1x32_asym", "nbits4_1x128"]


@bitexact.kernel("quant.matmul", offers={"format": FORMATS, "precision": "tight"}, views=())
def in_f32(x: Array, codes: Array, scales: Array, timed: Any, zeros: Array | None = None) -> Array:
    weights = {"codes": codes, "scales": scales} | ({} if zeros is None else {"zeros": zeros})
    return nbits(x, weights, timed, 1)


@bitexact.kernel(
    "quant.matmul",
    offers={"format": FORMATS, "precision": {"requantize": [32, 128]}},
    views=(),
)
def in_int8(x: Array, codes: Array, scales: Array, timed: Any, zeros: Array | None = None) -> Array:
    weights = {"codes": codes, "scales": scales} | ({} if zeros is None else {"zeros": zeros})
    return nbits(x, weights, timed, 4)


@bitexact.kernel(
    "quant.matmul", offers={"format": "int8_row", "x_format": "uint8_tensor"}, views=()
)
def unsigned_by_signed(
    x_codes: Array, x_scales: Array, x_zeros: Array, codes: Array, scales: Array, timed: Any
) -> Array:
    constants = {"w": np.ascontiguousarray(codes.T), "zero": x_zeros.reshape(())}
    sums = run("MatMulInteger", x_codes, constants, timed)
    return np.asarray(sums.astype(np.float32) * x_scales * scales.T)


@bitexact.kernel(
    "quant.matmul",
    offers={"format": "int8_row", "x_format": "int8_row", "dtype": "BF16"},
    views=(),
)
def signed_by_signed(
    x_codes: Array, x_scales: Array, codes: Array, scales: Array, timed: Any
) -> Array:
    sums = run("MatMulInteger", x_codes, {"w": np.ascontiguousarray(codes.T)}, timed)
    return np.asarray((sums.astype(np.float32) * x_scales * scales.T).astype(ml_dtypes.bfloat16))
