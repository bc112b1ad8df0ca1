"""Writes the golden vectors of the FP8, GGUF and MX ops. No output comes from bitexact.

    python make_golden.py libraries DIR
    python make_golden.py ggml DIR TYPE DIALECT SOURCE COMMAND...

The first form needs ../requirements*.txt. The second is for dialects that only ggml's C code has.
COMMAND reads f32 values on standard input, and writes what one of ggml's functions makes of them.

Each file's `source` names what computed it. The inputs keep away from a library's deviations,
which docs/survey.md lists.
"""

import hashlib
import importlib
import json
import subprocess
import sys
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from bitexact._arrays import to_tensor
from bitexact._wire import Array, Frame, encode

FP8 = ("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz")
MX = {"e2m1": "float4_e2m1fn", "e4m3": "float8_e4m3fn", "e5m2": "float8_e5m2"}
EVERY_BYTE = np.arange(256, dtype=np.uint8)


class Vector(NamedTuple):
    op: str
    attrs: dict[str, Any]
    source: str
    inputs: dict[str, Any]
    outputs: dict[str, Any]
    # Tells apart the files of vectors that have the same attributes and source.
    suffix: str = ""


def library(name: str) -> tuple[Any, str]:
    """A survey adapter, and the name of what it wraps."""
    return importlib.import_module(f"with_{name}"), f"{name} {version(name)}"


def around(values: Any) -> Array:
    """Each value between its two f32 neighbours."""
    values = np.asarray(values, np.float32)
    down, up = (np.nextafter(values, np.float32(end)) for end in (-np.inf, np.inf))
    return np.stack([down, values, up], axis=-1).reshape(-1)


def grid(dtype: str) -> tuple[Array, Array]:
    """A format's magnitudes, and the ties after each, the one that overflows included."""
    codes = EVERY_BYTE[: 8 if dtype.startswith("float4") else 128]
    values = codes.view(getattr(ml_dtypes, dtype)).astype(np.float64)
    values = values[np.isfinite(values)]
    steps = np.diff(values)
    return values, values + np.append(steps, steps[-1]) / 2


def in_blocks(peak: float, values: Array) -> Array:
    """The values with alternating signs, 31 to a block, beside a peak that moves along."""
    count = -(-values.size // 31)
    signed = values * np.resize([1, -1], values.size)
    rows = np.resize(signed, (count, 31))
    return np.array([np.insert(row, 13 * at % 32, peak) for at, row in enumerate(rows)], "f")


def fp8_vectors() -> Iterator[Vector]:
    adapter, source = library("ml_dtypes")
    gfloat, gfloat_source = library("gfloat")
    for format in FP8:
        values, ties = grid(f"float8_{format}")
        extremes = np.array([1e-45, 1e-30, 1e6, 3.4e38, np.inf, np.nan], "f")
        x = np.concatenate([values, around(ties), extremes]).astype("f")
        x = np.stack([x, -x])
        attrs = {"format": format, "overflow": "nonfinite"}
        yield Vector("fp8.encode", attrs, source, {"x": x}, {"y": adapter.to_fp8(x, format)})
        if format in gfloat.FP8:
            by, y = gfloat_source, gfloat.to_fp8(x, format, "saturate")
        else:
            largest = np.float32(values[-1])
            by, y = f"{source}, after a clip", adapter.to_fp8(x.clip(-largest, largest), format)
        yield Vector("fp8.encode", attrs | {"overflow": "saturate"}, by, {"x": x}, {"y": y})
        y = adapter.from_fp8(EVERY_BYTE, format)
        yield Vector("fp8.decode", {"format": format}, source, {"x": EVERY_BYTE}, {"y": y})


def gguf_values(type: str) -> Array:
    top = 127 if type == "q8_0" else 8
    ties = (np.arange(top) + 0.5) / top
    peaks = (127.0, -11.0, 0.029) if type == "q8_0" else (8.0, -8.0, 3.0, -5.0, 6.0, 7.0, 0.029)
    blocks = [in_blocks(peak, around(ties * peak)) for peak in peaks]
    # Scales that are zero, subnormal, normal and infinite as f16, and reciprocals that overflow.
    sizes = np.array([0, 1e-44, 1e-38, 1e-30, 1e-6, 1e-3, 1, 1e4, 1e7, 1e37])[:, None]
    blocks.append(np.random.default_rng(7).normal(size=(10, 32)) * sizes)
    blocks.append(np.array([[0.0] * 32, [-0.0] * 32, [2.0, -2.0] * 16, [-2.0, 2.0] * 16]))
    return np.concatenate(blocks).astype("f")


def gguf_vectors() -> Iterator[Vector]:
    adapter, source = library("gguf")
    scales = np.array([0, 1, 0x3FF, 0x400, 0x2E67, 0x7BFF, 0x7C00, 0x7E00], np.uint16)
    scales = np.concatenate([scales, scales | 0x8000])
    for type, size in (("q8_0", 32), ("q4_0", 16)):
        values, attrs = gguf_values(type), {"type": type, "dialect": "reference"}
        outputs = {"blocks": adapter.quantize(values, type)}
        yield Vector("gguf.quantize", attrs, source, {"values": values}, outputs)
        codes = np.tile(EVERY_BYTE, scales.size).reshape(-1, size)
        heads = scales.repeat(256 // size).view(np.uint8).reshape(-1, 2)
        blocks = np.concatenate([heads, codes], axis=1).reshape(scales.size, -1)
        outputs = {"values": adapter.dequantize(blocks, type)}
        yield Vector("gguf.dequantize", {"type": type}, source, {"blocks": blocks}, outputs)
        # Consecutive bytes share their high nibble, which would hide a read of the wrong one.
        shuffled = np.random.default_rng(7).permutation(EVERY_BYTE).reshape(-1, size)
        inputs = {"blocks": np.insert(shuffled, [0, 0], [0x67, 0x2E], axis=1)}
        outputs = {"values": adapter.dequantize(inputs["blocks"], type)}
        yield Vector("gguf.dequantize", {"type": type}, source, inputs, outputs, "-shuffled")


def ggml_vector(type: str, dialect: str, source: str, command: list[str]) -> Vector:
    values, attrs = gguf_values(type), {"type": type, "dialect": dialect}
    output = subprocess.check_output(command, input=values.tobytes())
    blocks = np.frombuffer(output, np.uint8).reshape(len(values), -1)
    return Vector("gguf.quantize", attrs, source, {"values": values}, {"blocks": blocks})


def mx_values(element: str, exponents: tuple[int, ...]) -> Array:
    """Every tie under a scale that all rules agree on, then each rule's step at each exponent."""
    values, ties = grid(MX[element])
    binade = 2 ** np.floor(np.log2(values[-1]))
    steps = [binade, values[-1], 2 * binade - (values[-1] - values[-2]) / 2]
    near = np.outer(steps, [1 - 2**-12, 1, 1 + 2**-12]).reshape(-1)
    ramps = np.outer(near, np.linspace(-0.97, 1, 32))
    blocks = [in_blocks(binade, around(ties[ties < binade])), in_blocks(values[-1], ties[-8:])]
    blocks += [ramps * 2.0**exponent for exponent in exponents]
    return np.concatenate([*blocks, np.zeros((1, 32))]).astype("f")


def mx_vectors() -> Iterator[Vector]:
    def quantized(attrs: dict[str, str], source: str, values: Any, outputs: Any) -> Vector:
        named = dict(zip(("scales", "codes"), outputs, strict=True))
        attrs = {"element": attrs["element"], "scale_rule": "floor", "ties": "even"} | attrs
        return Vector("mx.quantize", attrs, source, {"values": values}, named)

    gfloat, gfloat_source = library("gfloat")
    torchao, torchao_source = library("torchao")
    for element in MX:
        values = mx_values(element, (-140, -127, 0, 111))
        for ties in gfloat.TIES:
            outputs = gfloat.to_mx(values.astype(np.float64), element, ties)
            yield quantized({"element": element, "ties": ties}, gfloat_source, values, outputs)
        values = mx_values(element, (-100, 0, 111))
        for rule in ("floor", "ceil", "even", "rceil"):
            outputs = torchao.to_mx(torchao.torch.from_numpy(values), element, rule)
            attrs = {"element": element, "scale_rule": rule}
            yield quantized(attrs, torchao_source, values, outputs)

        row = EVERY_BYTE % 16 if element == "e2m1" else EVERY_BYTE
        scales = np.array([0, 1, 10, 127, 130, 239, 254, 255], np.uint8).repeat(8).reshape(8, 8)
        inputs = {"scales": scales, "codes": np.tile(row, (8, 1))}
        outputs = {"values": gfloat.from_mx(element=element, **inputs)}
        yield Vector("mx.dequantize", {"element": element}, gfloat_source, inputs, outputs)

    gguf, source = library("gguf")
    values = mx_values("e2m1", (-100, 0, 111))
    # The package drops the sign of a value that rounds to zero.
    values = np.where(
        np.abs(values) < np.abs(values).max(1, keepdims=True) / 8, abs(values), values
    )
    yield quantized({"element": "e2m1", "ties": "zero"}, source, values, gguf.to_mx(values))


def save(vector: Vector, folder: Path, stem: str = "") -> None:
    arrays = {f"in.{name}": array for name, array in vector.inputs.items()}
    arrays |= {f"out.{name}": array for name, array in vector.outputs.items()}
    widest_first = sorted(arrays.items(), key=lambda entry: -entry[1].itemsize)
    tensors = {name: to_tensor(name, array, None) for name, array in widest_first}
    attrs = json.dumps(vector.attrs)
    metadata = {"case": "1", "op": vector.op, "attrs": attrs, "source": vector.source}
    maker = vector.source.split()[0]
    stem = stem or "-".join([*vector.attrs.values(), maker]) + vector.suffix
    path = folder / vector.op / f"{stem}.safetensors"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"".join(encode(Frame(metadata, tensors))))


def save_all(vectors: list[Vector], root: Path) -> None:
    for vector in vectors:
        save(vector, root)
    write_manifest(root)


def write_manifest(root: Path) -> None:
    with (root / "SHA256SUMS").open("w") as sums:
        for path in sorted(root.glob("*/*.safetensors")):
            digest = hashlib.sha256(path.read_bytes()).hexdigest()
            print(f"{digest}  {path.relative_to(root).as_posix()}", file=sums)


def main() -> None:
    np.seterr(all="ignore")
    match sys.argv[1:]:
        case ["libraries", folder]:
            vectors = [*fp8_vectors(), *gguf_vectors(), *mx_vectors()]
        case ["ggml", folder, type, dialect, source, *command] if command:
            vectors = [ggml_vector(type, dialect, source, command)]
        case _:
            sys.exit(__doc__)
    save_all(vectors, Path(folder))


if __name__ == "__main__":
    main()
