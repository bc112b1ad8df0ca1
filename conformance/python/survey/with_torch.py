"""PyTorch's conversions and INT8 tensors, on the CPU."""

import torch
from entries import Stored, reader, writer
from names import Format

import bitexact


@bitexact.kernel("cast.f32_to_f16", device="cpu")
def to_f16(x: torch.Tensor) -> torch.Tensor:
    return x.half()


@bitexact.kernel("cast.f32_to_bf16", device="cpu")
def to_bf16(x: torch.Tensor) -> torch.Tensor:
    return x.bfloat16()


@bitexact.kernel("cast.f16_to_f32", device="cpu")
@bitexact.kernel("cast.bf16_to_f32", device="cpu")
def widen(x: torch.Tensor) -> torch.Tensor:
    return x.float()


@bitexact.kernel("fp8.encode", device="cpu")
def to_fp8(x: torch.Tensor, format: str) -> torch.Tensor:
    return x.to(getattr(torch, f"float8_{format}"))


@bitexact.kernel("fp8.decode", device="cpu")
def from_fp8(x: torch.Tensor, format: str) -> torch.Tensor:
    return x.view(getattr(torch, f"float8_{format}")).float()


INT8 = "int8_tensor int8_row int8_column uint8_tensor uint8_row"


def parameters(format: Format, scales: torch.Tensor, zeros: torch.Tensor | None) -> list[object]:
    """The scale, the zero point and the axis, if any, as PyTorch's functions take them."""
    zeros = torch.zeros_like(scales) if zeros is None else zeros
    if format.has("tensor"):
        return [scales.item(), int(zeros)]
    return [scales.flatten().double(), zeros.flatten().long(), 0 if format.has("row") else 1]


@writer("pytorch", INT8, static=True, dtypes="F32")
def to_int8(
    values: torch.Tensor, format: Format, scales: torch.Tensor, zeros: torch.Tensor | None = None
) -> Stored:
    quantize = torch.quantize_per_tensor if format.has("tensor") else torch.quantize_per_channel
    dtype = torch.quint8 if format.is_asymmetric else torch.qint8
    return {"codes": quantize(values, *parameters(format, scales, zeros), dtype).int_repr()}


@reader(INT8, dtypes="F32")
def from_int8(stored: Stored, format: Format, shape: list[int], dtype: torch.dtype) -> torch.Tensor:
    kind = "tensor" if format.has("tensor") else "channel"
    make = getattr(torch, f"_make_per_{kind}_quantized_tensor")
    given = parameters(format, stored["scales"], stored.get("zeros"))
    return make(stored["codes"], *given).dequantize()
