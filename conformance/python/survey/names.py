"""What an adapter needs to know from a format's name. docs/quant.md defines the names."""

import re

import torch

FLOATS = {"F32": torch.float32, "BF16": torch.bfloat16, "F16": torch.float16}

_FLOAT_ELEMENTS = {
    "fp8": "float8_e4m3fn",
    "fp8e5m2": "float8_e5m2",
    "fp8fnuz": "float8_e4m3fnuz",
    "mxfp8": "float8_e4m3fn",
    "mxfp8e5m2": "float8_e5m2",
    "mxfp6": "float6_e2m3fn",
    "mxfp6e3m2": "float6_e3m2fn",
    "mxfp4": "float4_e2m1fn",
    "gptoss": "float4_e2m1fn",
    "nvfp4": "float4_e2m1fn",
    "fp4": "float4_e2m1fn",
    "f16": "float16",
}
# Families that bitexact has no name for, with their elements. They are laid out as `int4` is.
_DESCRIBED = {"uint4": "uint4", "int2": "int2", "uint2": "uint2", "fp4": "e2m1"}
# By the start of the family's name.
_BLOCK_COLUMNS = {"nvfp4": 16, "mxfp": 32, "gptoss": 32, "nf4": 64, "bnbfp4": 64}
_SCALE_DTYPES = {"gptq": "F16", "awq": "F16", "mlx": "F16", "ct": "BF16"}


class Format(str):
    """A name such as `fp8_1x128_pow2`."""

    @property
    def family(self) -> str:
        return self.split("_")[0]

    @property
    def attribute(self) -> str | dict[str, str]:
        """The value of `format` in an offer or a case."""
        if self.family not in _DESCRIBED:
            return str(self)
        like = self.replace(self.family, "int4", 1)
        zero = {"zero": "stored"} if self.family.startswith("uint") else {}
        return {"like": like, "element": _DESCRIBED[self.family], **zero}

    def has(self, part: str) -> bool:
        return part in self.split("_")[1:]

    @property
    def bits(self) -> int:
        """Of one code."""
        return int(re.findall(r"\d+", self.family)[0])

    @property
    def float_element(self) -> str | None:
        """The name that PyTorch and ml_dtypes give the element, if it is a float."""
        return _FLOAT_ELEMENTS.get(self.family)

    @property
    def fp8(self) -> torch.dtype:
        return getattr(torch, _FLOAT_ELEMENTS[self.family])

    @property
    def is_asymmetric(self) -> bool:
        return self.has("asym") or self.family.startswith(("uint", "gptq", "awq", "mlx"))

    @property
    def has_power_of_two_scales(self) -> bool:
        return self.has("pow2") or self.has("e8m0") or self.family.startswith(("mx", "gptoss"))

    @property
    def scale_dtype(self) -> str:
        """For a format whose scales are F32, BF16 or F16."""
        named = [name for name in FLOATS if self.has(name.lower())]
        usual = [name for start, name in _SCALE_DTYPES.items() if self.startswith(start)]
        return [*named, *usual, "F32"][0]

    @property
    def block(self) -> tuple[int | None, int | None]:
        """Rows and columns. None stands for the whole axis."""
        if found := re.search(r"_(\d+)x(\d+)", self):
            return int(found[1]), int(found[2])
        if self.has("tensor"):
            return None, None
        if self.has("row"):
            return 1, None
        if self.has("column"):
            return None, 1
        return 1, next(size for start, size in _BLOCK_COLUMNS.items() if self.startswith(start))

    def block_in(self, shape: torch.Size | list[int]) -> tuple[int, int]:
        rows, columns = self.block
        return rows or shape[0], columns or shape[1]

    def grid(self, shape: torch.Size | list[int]) -> tuple[int, int]:
        """The blocks down and across a matrix."""
        rows, columns = self.block_in(shape)
        return -(-shape[0] // rows), -(-shape[1] // columns)

    def scales_shape(self, shape: torch.Size | list[int]) -> tuple[int, int]:
        """The grid, with any padding that the swizzle needs."""
        down, across = self.grid(shape)
        if self.has("swizzled"):
            return -(-down // 128) * 128, -(-across // 4) * 4
        return down, across
