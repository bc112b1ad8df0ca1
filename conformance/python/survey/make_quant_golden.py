"""Writes the golden vectors of the `quant.*` ops. No output comes from bitexact.

    python make_quant_golden.py DIR [ADAPTER]...

It needs every ../requirements*.txt, and what with_deepseek.py asks for. Each entry of each adapter
gives vectors, whose `source` names the library. The inputs keep away from what docs/quant.md leaves
open, and from the deviations that docs/survey.md lists.
"""

import importlib
import sys
import zlib
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import aimed
import interpreter  # noqa: F401  It must come before anything that imports Triton.
import numpy as np
import torch
from entries import ENTRIES, Entry, Stored
from make_golden import Vector, save, write_manifest
from names import FLOATS

INTERPRETED = "in Triton's interpreter with its casts repaired"
# By adapter. A name in braces stands for that package's version.
SOURCES = {
    "torch": "torch {torch}",
    "torchao": "torchao {torchao}",
    "gfloat_blocks": "gfloat {gfloat}",
    "compressed_tensors": "compressed-tensors {compressed-tensors}",
    "modelopt": "modelopt {nvidia-modelopt}",
    "bitsandbytes": "bitsandbytes {bitsandbytes}",
    "mlx": "mlx {mlx}",
    "onnx": "onnx {onnx}, the reference evaluator",
    "onnxruntime": "onnxruntime {onnxruntime}",
    "vllm_torch": "vllm {vllm}",
    "vllm_triton": "vllm {vllm}, " + INTERPRETED,
    "sglang": "sglang {sglang}, " + INTERPRETED,
    "deepseek": "DeepSeek-V3 9b4e978, " + INTERPRETED,
    "deepgemm": "DeepGEMM as in vllm {vllm}",
    "transformer_engine": "transformer-engine {transformer-engine}, the references",
    "auto_gptq": "auto-gptq {auto-gptq}",
    "autoawq": "autoawq {autoawq}",
    "transformers": "transformers {transformers}",
}
LENDERS = ("deepgemm", "torchao", "autoawq")
"""Their writers make what the libraries that only read a format are given."""
BENIGN = ("inexact",)


class Versions(dict[str, str]):
    def __missing__(self, package: str) -> str:
        return version(package)


def padded(shape: list[int], entry: Entry) -> list[int]:
    steps = entry.multiple["rows"], entry.multiple["columns"]
    return [-(-extent // step) * step for extent, step in zip(shape, steps, strict=True)]


def shape_for(entry: Entry, blocks: int) -> list[int]:
    """About this many blocks. The last of a row is short, if the library allows."""
    rows, columns = entry.format.block
    if rows is None:
        shape = [3, 50] if columns is None else [40, blocks]
    elif columns is None:
        shape = [blocks, 50]
    elif rows > 1:
        shape = [2, 4 * columns + 7] if entry.multiple["rows"] == 1 else [rows, columns]
    else:
        shape = [blocks // 2, columns + columns // 4]
    shape = padded(shape, entry)
    # A library that needs long rows gets fewer.
    if rows == 1 and columns and shape[1] > 2 * columns and entry.multiple["rows"] == 1:
        shape[0] = max(2, blocks * columns // shape[1])
    return shape


def kinds_for(entry: Entry, dtype: str) -> tuple[str, ...]:
    avoided: set[str] = set()
    is_first_gptq = entry.format.startswith("gptq") and not entry.format.has("v2")
    if is_first_gptq and entry.attrs["dialect"] == "gptq":
        avoided |= {"positive", "constant", "wide", "power"}  # Their zero point may be 0.
    if entry.attrs.get("static") is True:
        avoided |= {"tiny"}
    # These keep the scale of an F16 block in F16, where it underflows.
    if dtype == "F16" and entry.attrs["dialect"] == "modelopt" and entry.format.family == "fp8":
        avoided |= {"tiny", "small"}
    if dtype == "F16" and entry.attrs["dialect"] == "compressed-tensors" and "mx" in entry.format:
        avoided |= {"tiny", "small", "above", "zero", "minus-zero"}
    return tuple(kind for kind in aimed.KINDS if kind not in avoided)


def random_input(shape: list[int], bits: int, rng: np.random.Generator) -> torch.Tensor:
    """The values are at or beside ties, so half a step and its neighbours decide them."""
    half = 2 ** (bits - 1)
    low = rng.choice([0, 1, half - 1, half, half + 1, 2 * half - 1], shape)
    unused = rng.integers(0, 2**16, shape) >> bits << bits
    return torch.from_numpy((low | unused).astype(np.uint16))


def writer_inputs(
    entry: Entry, shape: list[int], dtype: str, kinds: tuple[str, ...], rng: np.random.Generator
) -> Stored:
    format = entry.format
    dialect = entry.attrs["dialect"]
    values, steps = aimed.matrix(format, dialect, shape, FLOATS[dtype], kinds, rng)
    inputs = {"values": values}
    if entry.attrs.get("static") == "outer":
        inputs["outer"] = torch.div(448 * 6, values.abs().max().float())
    elif entry.attrs.get("static"):
        inputs["scales"] = steps
        if format.is_asymmetric:
            zeros = rng.integers(0, 2**format.bits, steps.shape)
            inputs["zeros"] = torch.tensor(zeros, dtype=torch.uint8)
        # Given scales need not cover the values.
        values[-1, -2:] = values[-1].abs().max() * torch.tensor([3, -3])
    if "random_bits" in dialect:
        inputs["random"] = random_input(shape, dialect["random_bits"], rng)
    if format.has("gidx"):
        order = torch.tensor(rng.permutation(shape[1]))
        inputs["values"] = values[:, order]
        inputs["g_idx"] = (order // format.block[1]).int()
    return inputs


def writer_cases(entry: Entry, rng: np.random.Generator) -> Iterator[tuple[str, Stored]]:
    format = entry.format
    shape = shape_for(entry, 192 if format.family == "nvfp4" else 16)
    # One whole tile is as large as ten other vectors.
    is_large = shape[0] * shape[1] > 5000
    for dtype in entry.dtypes[1:2] or entry.dtypes if is_large else entry.dtypes:
        if not format.has("tensor"):
            yield dtype, writer_inputs(entry, shape, dtype, kinds_for(entry, dtype), rng)
            continue
        yield dtype, writer_inputs(entry, shape, dtype, BENIGN, rng)
        if dtype == entry.dtypes[0] and "static" not in entry.attrs:
            for kind in ("exact", "zero", "tiny"):
                small = shape if kind == "exact" else [2, 8]
                yield f"{dtype}-{kind}", writer_inputs(entry, small, dtype, (kind,), rng)


def writer_for(entry: Entry) -> Entry:
    """Its own library's, or else that of the first of LENDERS that has one."""
    writers = [it for it in ENTRIES if it.op == "quant.quantize" and it.format == entry.format]
    return min(writers, key=lambda it: it.function.__module__ != entry.function.__module__)


def stored_for(entry: Entry, shape: list[int], rng: np.random.Generator) -> Stored:
    """The scales that some library writes for ordinary values, with random codes."""
    format = entry.format
    if entry.sample:
        sizes = 2.0 ** rng.uniform(-6, 2, (shape[0], 1))
        stored = entry.sample(torch.tensor(rng.normal(size=shape) * sizes).float(), format)
    else:
        writer = writer_for(entry)
        inputs = writer_inputs(writer, shape, writer.dtypes[0], BENIGN, rng)
        stored = writer.call(writer.attrs, inputs)
    stored = {name: as_sent(tensor) for name, tensor in stored.items()}
    codes = stored["codes"].view(torch.uint8)
    # An unpacked code is in the low bits of its byte.
    end = 2**format.bits if format.has("unpacked") else 256
    codes[:] = torch.tensor(rng.permutation(codes.numel()) % end).reshape(codes.shape)
    if "negative-zero" in entry.without and "fp4" in format.family:
        codes[codes & 0x0F == 0x08] ^= 0x08
        codes[codes & 0xF0 == 0x80] ^= 0x80
    elif "negative-zero" in entry.without:
        stored["scales"] = stored["scales"].abs()
    return stored


def as_sent(tensor: torch.Tensor) -> torch.Tensor:
    is_float8 = tensor.dtype.is_floating_point and tensor.itemsize == 1
    tensor = tensor.detach().clone(memory_format=torch.contiguous_format)
    return tensor.view(torch.uint8) if is_float8 else tensor


def cases(entry: Entry, rng: np.random.Generator) -> Iterator[tuple[str, dict[str, Any], Stored]]:
    """A label, the attributes and the inputs."""
    attrs = {"format": entry.format.attribute, **entry.attrs}
    if entry.op == "quant.quantize":
        for label, inputs in writer_cases(entry, rng):
            yield label, attrs, inputs
        return
    shape = shape_for(entry, 6)
    if not entry.sample:
        shape = padded(shape, writer_for(entry))
    if "swizzled" in entry.format + attrs.get("to", ""):
        shape = [130, 5 * (entry.format.block[1] or 1)] if "to" in attrs else [34, shape[1]]
    elif entry.format.startswith("ct4") and entry.format.has("asym"):
        shape[0] = 11  # The library cannot read zero points that fill one word or less.
    elif entry.format.has("nested"):
        shape = [130, 128]  # Two blocks of maxima.
    if entry.op == "quant.repack":
        yield "", attrs | {"shape": shape}, stored_for(entry, shape, rng)
        return
    is_large = shape[0] * shape[1] > 5000
    for dtype in entry.dtypes[1:2] or entry.dtypes if is_large else entry.dtypes:
        yield dtype, attrs | {"shape": shape, "dtype": dtype}, stored_for(entry, shape, rng)


def vectors(adapter: str) -> Iterator[tuple[str, Vector]]:
    source = SOURCES[adapter].format_map(Versions())
    for entry in [it for it in ENTRIES if it.function.__module__ == f"with_{adapter}"]:
        static = "static" if "static" in entry.attrs else ""
        parts = [adapter, entry.format, entry.attrs.get("to", ""), static]
        rng = np.random.default_rng(zlib.crc32(" ".join([entry.op, *parts]).encode()))
        for label, attrs, inputs in cases(entry, rng):
            outputs = entry.call(attrs, inputs)
            stem = "-".join(filter(None, [*parts, label.lower()]))
            yield stem, Vector(entry.op, attrs, source, inputs, outputs)


def main() -> None:
    np.seterr(all="ignore")
    match sys.argv[1:]:
        case [folder, *adapters] if set(adapters) <= set(SOURCES):
            root, adapters = Path(folder), adapters or list(SOURCES)
        case _:
            sys.exit(f"{__doc__}\nThe adapters are {', '.join(SOURCES)}.")
    for adapter in [*LENDERS, *adapters]:
        importlib.import_module(f"with_{adapter}")
    for stem, vector in [named for adapter in adapters for named in vectors(adapter)]:
        save(vector, root, stem)
    write_manifest(root)


if __name__ == "__main__":
    main()
