"""Writes the golden vectors of the two matmul ops. Each output comes from PyTorch or libggml.

    GGML_LIBRARY_DIR=... python make_matmul_golden.py DIR

The inputs are small integers under scales that are powers of two, so that every sum is exact.
"""

import sys
from collections.abc import Iterator
from contextlib import nullcontext
from importlib.metadata import version
from pathlib import Path
from typing import Any

import libggml
import numpy as np
import torch
import with_libggml_matmul
import with_torch_matmul as pytorch
from make_golden import Vector, save, write_manifest

M, N, K = 3, 16, 256
# Where each type keeps its f16 numbers, and the bytes of its sub-scales, with a mask for them.
BLOCKS = {
    "q8_0": ([0], range(0), 0),
    "q4_0": ([0], range(0), 0),
    "q4_1": ([0, 2], range(0), 0),
    "q5_0": ([0], range(0), 0),
    "iq4_nl": ([0], range(0), 0),
    "q4_k": ([0, 2], range(4, 16), 0x07),
    "q6_k": ([208], range(192, 208), 0x03),
}


def integers(most: int, *shape: int) -> torch.Tensor:
    return torch.randint(-most, most + 1, shape)


def powers(*shape: int) -> torch.Tensor:
    return 2.0 ** torch.randint(-7, -4, shape)


def torch_vectors() -> Iterator[Vector]:
    def vector(function: Any, attrs: dict[str, Any], more: Any = (), **inputs: Any) -> Vector:
        attrs = {"dtype": "BF16", "bias": False, "shape": [N, K], **attrs}
        y = function(**inputs, **dict(more))
        return Vector("quant.matmul", attrs, f"torch {version('torch')}", inputs, {"y": y})

    def fp8(*shape: int) -> torch.Tensor:
        return integers(7, *shape).to(torch.float8_e4m3fn).view(torch.uint8)

    x = (integers(31, M, K) / 16).bfloat16()
    codes = integers(127, N, K).char()
    yield vector(pytorch.linear, {"format": "bf16"}, {"bias": None}, x=x, codes=codes.bfloat16())
    scales = powers(N, 1).bfloat16()
    yield vector(pytorch.int8_pack, {"format": "int8_row_bf16"}, x=x, codes=codes, scales=scales)
    words, scales = integers(2**31 - 1, N, K // 8).int(), powers(N, K // 32).bfloat16()
    untimed = {"timed": nullcontext()}
    yield vector(
        pytorch.int4_pack, {"format": "ct4_1x32"}, untimed, x=x, codes=words, scales=scales
    )
    yield vector(
        pytorch.int_mm,
        {"format": "int8_row", "x_format": "int8_row"},
        x_codes=integers(127, M, K).char(),
        x_scales=powers(M, 1),
        codes=codes,
        scales=powers(N, 1),
    )
    yield vector(
        pytorch.scaled_mm,
        {"format": "fp8_tensor", "x_format": "fp8_tensor"},
        x_codes=fp8(M, K),
        x_scales=powers(1, 1),
        codes=fp8(N, K),
        scales=powers(1, 1),
    )


def ggml_vectors() -> Iterator[Vector]:
    random = np.random.default_rng(0)
    for type, (halves, sub_scales, mask) in BLOCKS.items():
        values, size = libggml.sizes(type)
        blocks = random.integers(256, size=(N * K // values, size), dtype="B")
        blocks[:, sub_scales] &= mask
        scales = (2.0 ** random.integers(-7, -4, (len(blocks), 1))).astype(np.float16)
        for at in halves:
            blocks[:, at : at + 2] = scales.view("B")
        x = random.integers(-15, 16, (M, K)).astype(np.float32)
        x[:, 5::32] = 127
        inputs = {"x": x / 32, "blocks": blocks.reshape(N, -1)}
        y = with_libggml_matmul.mul_mat(inputs["x"], inputs["blocks"], type)
        yield Vector("gguf.matmul", {"type": type}, f"libggml {libggml.VERSION}", inputs, {"y": y})


def main() -> None:
    torch.manual_seed(0)
    match sys.argv[1:]:
        case [folder]:
            for vector in [*torch_vectors(), *ggml_vectors()]:
                name = vector.attrs.get("format") or vector.attrs["type"]
                save(vector, Path(folder), f"{name}-{vector.source.split()[0]}")
            write_manifest(Path(folder))
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
