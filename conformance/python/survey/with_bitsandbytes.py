"""bitsandbytes' 4-bit formats, on its CPU backend."""

from typing import Any

import torch
from bitsandbytes import functional
from entries import Stored, reader, writer
from names import Format

FORMATS = "nf4 bnbfp4 nf4_1x128"


# It multiplies by at most 1e38.
@writer("bitsandbytes", FORMATS, without="subnormal")
def quantize(values: torch.Tensor, format: Format) -> Stored:
    codes, state = functional.quantize_4bit(
        values,
        blocksize=format.block[1],
        quant_type=format.family.removeprefix("bnb"),
        compress_statistics=format.has("nested"),
    )
    stored = {"codes": codes, "scales": state.absmax}
    if format.has("nested"):
        stored["nested_scales"] = state.state2.absmax
        stored["nested_table"] = state.state2.code
        stored["nested_offset"] = state.offset
    return stored


# FP4's code 8 is +0 with AVX-512, and -0 without.
@reader("bnbfp4 bnbfp4_nested", sample=quantize, without="negative-zero")
@reader("nf4 nf4_1x128 nf4_nested", sample=quantize)
def dequantize(stored: Stored, format: Format, shape: list[int], dtype: torch.dtype) -> Any:
    nested = None
    if format.has("nested"):
        nested = functional.QuantState(
            stored["nested_scales"], code=stored["nested_table"], blocksize=256, dtype=torch.float32
        )
    kind = format.family.removeprefix("bnb")
    state = functional.QuantState(
        stored["scales"],
        shape=torch.Size(shape),
        code=functional.get_4bit_type(kind, "cpu"),
        blocksize=format.block[1],
        quant_type=kind,
        dtype=dtype,
        offset=stored.get("nested_offset"),
        state2=nested,
    )
    return functional.dequantize_4bit(stored["codes"], state)
