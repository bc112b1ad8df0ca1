"""AutoGPTQ's quantiser with no error feedback, its packer, and the reader in its linear layer."""

import math
from typing import Any
from unittest import mock

import numpy as np
import torch
import transformers.pytorch_utils
from entries import Stored, reader, writer
from installed import definitions
from names import Format

import bitexact

quantizers = definitions(
    "auto-gptq", "auto_gptq/quantization/quantizer.py", "quantize Quantizer", nn=torch.nn
)
layers = definitions(
    "auto-gptq",
    "auto_gptq/nn_modules/qlinear/qlinear_cuda.py",
    "QuantLinear",
    math=math,
    nn=torch.nn,
    np=np,
    transformers=transformers,
    autogptq_cuda_64=None,
    autogptq_cuda_256=None,
    _autogptq_cuda_available=False,
)

FIRST_VERSION = "gptq2_1x32 gptq3_1x32 gptq4_1x32 gptq4_1x32_gidx gptq8_1x32"
# The packer loops over columns in Python.
LIMITS: dict[str, Any] = {"rows": 32, "columns": 32, "short_blocks": True}
WRITING: dict[str, Any] = {"largest": {"columns": 2048}, "without": "nan infinity subnormal"}


def empty_layer(format: Format, shape: torch.Size | list[int]) -> Any:
    return layers.QuantLinear(format.bits, format.block[1], shape[1], shape[0], False)


def pack(codes: torch.Tensor, zeros: torch.Tensor, format: Format, g_idx: torch.Tensor) -> Stored:
    """The packer takes weights and divides by the scales again, which is exact if they are 1."""
    # It stores each zero point less 1, which the second version does not.
    zeros = zeros + 1 if format.has("v2") else zeros
    linear = torch.nn.Linear(codes.shape[1], codes.shape[0], bias=False)
    linear.weight.data = codes - zeros[:, g_idx]
    layer = empty_layer(format, codes.shape)
    layer.pack(linear, torch.ones_like(zeros), zeros.clone(), g_idx)
    return {"codes": layer.qweight, "zeros": layer.qzeros}


def quantize(
    values: torch.Tensor, format: Format, g_idx: torch.Tensor | None, is_symmetric: bool
) -> Stored:
    g_idx = empty_layer(format, values.shape).g_idx if g_idx is None else g_idx
    quantizer = quantizers.Quantizer()
    quantizer.configure(format.bits, perchannel=True, sym=is_symmetric)
    codes, scales, zeros = torch.empty(values.shape), [], []
    for group in range(format.grid(values.shape)[1]):
        block = values[:, g_idx == group].float()
        quantizer.find_params(block, weight=True)
        # It returns only the values that the codes stand for.
        steps = quantizer.quantize(block).double() / quantizer.scale
        codes[:, g_idx == group] = steps.round().float() + quantizer.zero
        scales.append(quantizer.scale)
        zeros.append(quantizer.zero)
    if not codes.isfinite().all():
        raise bitexact.Unsupported("a scale is 0 or overflows, so the codes cannot be read back")
    packed = pack(codes, torch.cat(zeros, dim=1), format, g_idx)
    return packed | {"scales": torch.cat(scales, dim=1).T.half()}


@writer("gptq", "gptq4_1x128 gptq4_1x128_v2 gptq2_1x128_v2", **WRITING, **LIMITS)
def to_asymmetric(values: torch.Tensor, format: Format) -> Stored:
    return quantize(values, format, None, is_symmetric=False)


@writer("gptq-symmetric", FIRST_VERSION, **WRITING, **LIMITS)
def to_symmetric(values: torch.Tensor, format: Format, g_idx: torch.Tensor | None = None) -> Stored:
    return quantize(values, format, g_idx, is_symmetric=True)


@reader(f"{FIRST_VERSION} gptq4_1x128", dtypes="F16", **LIMITS)
def dequantize(stored: Stored, format: Format, shape: list[int], dtype: torch.dtype) -> Any:
    layer = empty_layer(format, shape)
    layer.qweight, layer.qzeros, layer.scales = stored["codes"], stored["zeros"], stored["scales"]
    layer.g_idx = stored.get("g_idx", layer.g_idx)
    # The weights exist only as an operand of the layer's product.
    with mock.patch.object(torch, "matmul", return_value=torch.zeros(1, shape[0])) as product:
        layer(torch.zeros(1, shape[1], dtype=dtype))
    return product.call_args.args[1].T
