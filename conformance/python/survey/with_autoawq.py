"""AutoAWQ's quantiser with no channel scaling, its GEMM packer, its reader and its repacker."""

from types import SimpleNamespace
from typing import Any

import torch
from entries import AS_SCALES, Stored, reader, repacker, writer
from installed import definitions
from names import Format

import bitexact

quantizer = definitions("autoawq", "awq/quantize/quantizer.py", "pseudo_quantize_tensor")
layers = definitions(
    "autoawq",
    "awq/modules/linear/gemm.py",
    "WQLinear_GEMM",
    nn=torch.nn,
    get_best_device=lambda: "cpu",
)
packing = definitions(
    "autoawq",
    "awq/utils/packing_utils.py",
    "AWQ_REVERSE_ORDER unpack_awq reverse_awq_order pack_exllama unpack_reorder_pack"
    " dequantize_gemm",
)

FORMATS = "awq4_1x128 awq4_1x32 awq4_1x32_bf16 awq4_1x32_f32"


# It asserts that there is no NaN. Its packer takes 32 rows at a time, and loops in Python.
@writer(
    "awq", FORMATS, dtypes=AS_SCALES, rows=32, without="nan infinity", largest={"columns": 2048}
)
def quantize(values: torch.Tensor, format: Format) -> Stored:
    size = format.block_in(values.shape)[1]
    settings = SimpleNamespace(group_size=size, zero_point=True, w_bit=4)
    try:
        weights, scales, zeros = quantizer.pseudo_quantize_tensor(settings, values)
    except AssertionError as error:
        raise bitexact.Unsupported("a span overflows, and gives NaN") from error
    if not weights.isfinite().all():
        raise bitexact.Unsupported("a weight overflows, so its code cannot be read back")
    # The packer takes weights and divides by the scales again, which is exact if they are 1.
    linear = torch.nn.Linear(values.shape[1], values.shape[0], bias=False)
    linear.weight.data = (weights.double() / scales.repeat_interleave(size, dim=1)).round()
    ones = torch.ones_like(scales.T)
    layer = layers.WQLinear_GEMM.from_linear(linear, 4, size, scales=ones, zeros=zeros.T)
    return {"codes": layer.qweight, "scales": scales.T, "zeros": layer.qzeros}


@reader(FORMATS, dtypes=AS_SCALES, rows=8)
def dequantize(stored: Stored, format: Format, shape: list[int], dtype: torch.dtype) -> Any:
    tensors = stored["codes"], stored["zeros"], stored["scales"]
    return packing.dequantize_gemm(*tensors, 4, format.block[1]).T


@repacker("awq4_1x32", "gptq4_1x32", rows=8)
def to_exllama(stored: Stored, format: Format, shape: list[int]) -> Stored:
    codes, zeros = packing.unpack_reorder_pack(stored["codes"], stored["zeros"], 4)
    return stored | {"codes": codes, "zeros": zeros}
