"""Decorators that say which `quant.*` cases a library's function takes.

The survey's offers and the golden vectors are both made from these entries.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from names import FLOATS, Format

import bitexact

Stored = dict[str, torch.Tensor]
Function = Callable[..., Any]

LARGEST = {"elements": 1 << 17}
"""Enough for several tiles. The survey is of arithmetic, and not of large shapes."""

AS_SCALES = "as the scales"
"""For `dtypes`: the library keeps scales in the dtype of the values, so the format decides."""


@dataclass(frozen=True)
class Entry:
    op: str
    function: Function
    format: Format
    dtypes: list[str]
    """Of the values that are written or read."""
    attrs: dict[str, Any]
    """The attributes that are the same in every case, apart from `format`."""
    multiple: dict[str, int]
    without: list[str] = field(default_factory=list)
    largest: dict[str, int] = field(default_factory=dict)
    sample: Function | None = None
    """Makes a tensor to read, where the library has no writer of the format among its entries."""

    def call(self, attrs: Mapping[str, Any], inputs: Stored) -> Stored:
        # No function here claims to take strides, and some work in place.
        inputs = {
            name: tensor.clone(memory_format=torch.contiguous_format)
            for name, tensor in inputs.items()
        }
        if self.op == "quant.quantize":
            values = inputs.pop("values")
            stored = inputs | dict(self.function(values, self.format, **inputs))
            return {name: tensor for name, tensor in stored.items() if name != "random"}
        if self.op == "quant.repack":
            return dict(self.function(inputs, self.format, attrs["shape"]))
        dtype = FLOATS[attrs.get("dtype", "F32")]
        return {"values": self.function(inputs, self.format, attrs["shape"], dtype)}

    def offer(self) -> None:
        """Makes it a kernel of this process."""
        is_writer = self.op == "quant.quantize"
        offers = {"format": self.format.attribute, **self.attrs}
        if self.op == "quant.dequantize":
            offers["dtype"] = self.dtypes
        limits = {
            "rank": [2],
            "multiple": self.multiple,
            "min": {"rows": 1, "columns": 1},
            "max": LARGEST | self.largest,
            "without": self.without,
        }

        @bitexact.kernel(
            self.op,
            device="cpu",
            offers=offers,
            dtypes=self.dtypes if is_writer else None,
            limits=limits,
            views=(),
        )
        def kernel(**given: Any) -> Stored:
            inputs = {name: it for name, it in given.items() if isinstance(it, torch.Tensor)}
            return self.call(given, inputs)


ENTRIES: list[Entry] = []


def _entries(
    op: str,
    formats: str,
    attrs: dict[str, Any],
    *,
    dtypes: str = "F32 BF16 F16",
    short_blocks: bool = False,
    rows: int = 1,
    columns: int = 1,
    without: str = "",
    largest: dict[str, int] | None = None,
    sample: Function | None = None,
) -> Callable[[Function], Function]:
    """Lists are words with spaces between. `rows` and `columns` must divide the shape."""

    def register(function: Function) -> Function:
        for format in map(Format, formats.split()):
            block_rows, block_columns = (None, None) if short_blocks else format.block
            multiple = {
                "rows": math.lcm(rows, block_rows or 1),
                "columns": math.lcm(columns, block_columns or 1),
            }
            offered = [format.scale_dtype] if dtypes == AS_SCALES else dtypes.split()
            limits = multiple, without.split(), largest or {}
            ENTRIES.append(Entry(op, function, format, offered, attrs, *limits, sample))
            ENTRIES[-1].offer()
        return function

    return register


def writer(
    dialect: str | dict[str, Any], formats: str, *, static: bool | str = False, **limits: Any
) -> Callable[[Function], Function]:
    """Registers `function(values, format, **given)`, which returns the stored tensors."""
    attrs: dict[str, Any] = {"dialect": dialect}
    if static:
        attrs["static"] = static
    return _entries("quant.quantize", formats, attrs, **limits)


def reader(formats: str, **limits: Any) -> Callable[[Function], Function]:
    """Registers `function(stored, format, shape, dtype)`, which returns the values."""
    return _entries("quant.dequantize", formats, {}, **limits)


def repacker(format: str, to: str, **limits: Any) -> Callable[[Function], Function]:
    """Registers `function(stored, format, shape)`, which returns the tensors stored as `to`."""
    return _entries("quant.repack", format, {"to": to}, dtypes="F32", **limits)
