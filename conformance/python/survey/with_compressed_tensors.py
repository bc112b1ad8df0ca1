"""compressed-tensors' compressors, under scales from each block's minimum and maximum."""

from typing import Any

import torch
from compressed_tensors.compressors.mxfp4.base import MXFP4PackedCompressor
from compressed_tensors.compressors.mxfp6.base import MXFP6PackedCompressor
from compressed_tensors.compressors.mxfp8.base import MXFP8QuantizationCompressor
from compressed_tensors.compressors.naive_quantized.base import NaiveQuantizationCompressor
from compressed_tensors.compressors.nvfp4.base import NVFP4PackedCompressor
from compressed_tensors.compressors.pack_quantized.base import PackedQuantizationCompressor
from compressed_tensors.quantization import (
    QuantizationArgs,
    QuantizationScheme,
    preset_name_to_scheme,
)
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from entries import AS_SCALES, Stored, reader, writer
from names import Format

UNPACKED = "fp8_tensor fp8_row fp8_1x128 int8_tensor int8_row int8_1x128 int8_row_asym"
PACKED = "ct4_1x128 ct4_1x128_asym ct4_1x32_f16 ct4_1x32_asym_f32 ct8_row ct8_1x32_asym_f16"
FLOAT_BLOCKS = "nvfp4_invouter mxfp4 mxfp6 mxfp8"
COMPRESSORS = {
    "fp8": NaiveQuantizationCompressor,
    "int8": NaiveQuantizationCompressor,
    "ct4": PackedQuantizationCompressor,
    "ct8": PackedQuantizationCompressor,
    "nvfp4": NVFP4PackedCompressor,
    "mxfp4": MXFP4PackedCompressor,
    "mxfp6": MXFP6PackedCompressor,
    "mxfp8": MXFP8QuantizationCompressor,
}
# The names in a checkpoint, apart from that of the codes.
NAMES = {"scales": "weight_scale", "zeros": "weight_zero_point", "outer": "weight_global_scale"}


def scheme_of(format: Format) -> Any:
    if format.family == "nvfp4":
        return preset_name_to_scheme("NVFP4", ["Linear"])
    fields: dict[str, Any]
    match format.block:
        case None, None:
            fields = {"strategy": "tensor"}
        case 1, None:
            fields = {"strategy": "channel"}
        case 1, size:
            fields = {"strategy": "group", "group_size": size}
        case block:
            fields = {"strategy": "block", "block_structure": list(block)}
    if format.has_power_of_two_scales:
        fields |= {"scale_dtype": torch.uint8, "zp_dtype": torch.uint8}
    weights = QuantizationArgs(
        num_bits=format.bits,
        type="float" if format.float_element else "int",
        symmetric=not format.is_asymmetric,
        **fields,
    )
    return QuantizationScheme(targets=["Linear"], weights=weights)


@writer("compressed-tensors", f"{UNPACKED} fp8_128x128 {FLOAT_BLOCKS}")
@writer("compressed-tensors", PACKED, dtypes=AS_SCALES)
def compress(values: torch.Tensor, format: Format) -> Stored:
    scheme, grid = scheme_of(format), format.grid(values.shape)
    rows, columns = format.block_in(values.shape)
    blocks = values.view(grid[0], rows, grid[1], columns)
    lowest, highest = blocks.amin((1, 3)), blocks.amax((1, 3))
    outer = generate_gparam(values.min(), values.max()) if format.family == "nvfp4" else None
    scales, zeros = calculate_qparams(lowest, highest, scheme.weights, outer)
    layer = {"weight": values, "weight_scale": scales, "weight_zero_point": zeros}
    if outer is not None:
        layer["weight_global_scale"] = outer

    layer = COMPRESSORS[format.family].compress(layer, scheme)
    stored = {ours: layer[theirs] for ours, theirs in NAMES.items() if theirs in layer}
    stored["codes"] = layer.get("weight_packed", layer.get("weight"))
    if outer is not None:
        stored["outer"] = stored["outer"].reshape(())
    if format.family in ("fp8", "int8"):
        stored["scales"] = stored["scales"].float()
    return stored


@reader(f"{UNPACKED} fp8_128x128 {PACKED}", dtypes=AS_SCALES)
@reader(FLOAT_BLOCKS, dtypes="BF16")
def decompress(stored: Stored, format: Format, shape: list[int], dtype: torch.dtype) -> Any:
    layer = {theirs: stored[ours] for ours, theirs in NAMES.items() if ours in stored}
    if format.family == "int8":
        layer["weight"] = stored["codes"]
    elif format.family in ("fp8", "mxfp8"):
        layer["weight"] = stored["codes"].view(format.fp8)
    else:
        layer |= {"weight_packed": stored["codes"], "weight_shape": torch.tensor(shape)}
    if format.family == "nvfp4":
        layer["weight_scale"] = stored["scales"].view(torch.float8_e4m3fn)
        layer["weight_global_scale"] = stored["outer"].reshape(1)
    return COMPRESSORS[format.family].decompress(layer, scheme_of(format))["weight"]
