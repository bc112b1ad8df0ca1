"""Writes the golden vectors of the GGUF types beyond Q8_0 and Q4_0, and the I-quants' grids.

    GGML_LIBRARY_DIR=... python make_gguf_golden.py DIR GRIDS...

Each output comes from the gguf package or from libggml, and none from bitexact. The grids are
written to each of the paths GRIDS.
"""

import sys
import textwrap
from collections.abc import Iterator
from importlib.metadata import distribution, version
from pathlib import Path
from typing import Any

import gguf
import libggml
import numpy as np
from make_golden import Vector, around, save_all

FORMULAS = ("q4_1", "q5_0", "q5_1", "tq1_0", "tq2_0", "mxfp4", "nvfp4")
GRIDS = ("iq1_s", "iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs", "iq3_s")
SEARCHES = ("q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "iq1_m", "iq4_nl", "iq4_xs", *GRIDS)
PACKAGE = f"gguf {version('gguf')}"
LIBRARY = f"libggml {libggml.VERSION}"


def kind(type: str) -> Any:
    return gguf.GGMLQuantizationType[type.upper()]


def grid(type: str) -> Any:
    quant = getattr(gguf.quants, type.upper())
    quant.init_grid()
    return quant.grid.reshape(quant.grid_shape).astype(int)


def grids_text() -> str:
    licence = distribution("gguf").read_text("licenses/LICENSE")
    assert licence is not None
    notice = (
        "The grids of ggml's I-quants (https://github.com/ggml-org/ggml), as "
        f"{PACKAGE} gives them.\n"
        "Each paragraph is a type, its levels, and its rows. A digit stands for that level.\n\n"
        + licence.replace("Copyright", "Copyright (c) 2023-2026 The ggml authors\nCopyright", 1)
    )
    paragraphs = ["\n".join(f"# {line}".rstrip() for line in notice.splitlines())]
    for type in GRIDS:
        levels = np.unique(grid(type))
        rows = " ".join("".join(map(str, row)) for row in np.searchsorted(levels, grid(type)))
        paragraphs.append(f"{type}: {' '.join(map(str, levels))}\n{textwrap.fill(rows, 144)}")
    return "\n\n".join(paragraphs) + "\n"


def random_blocks(type: str, count: int, seed: int) -> Any:
    shape = (count, libggml.sizes(type)[1])
    return np.random.default_rng(seed).integers(256, size=shape, dtype="B")


def every_row(type: str) -> Any:
    """Blocks that use each row of a grid once, under the scale 1. Their other bits are random."""
    rows, width = grid(type).shape
    indices = np.arange(rows).reshape(-1, 256 // width)
    count, low, high = len(indices), indices % 256, indices // 256
    blocks = random_blocks(type, count, 3)
    blocks[:, :2] = [0x00, 0x3C]
    if type == "iq2_xxs":
        blocks[:, 2 + np.arange(32) // 4 * 8 + np.arange(32) % 4] = low
    elif type == "iq2_xs":
        blocks[:, 2:66:2], blocks[:, 3:66:2] = low, blocks[:, 3:66:2] & 0xFE | high
    else:
        blocks[:, 2 : 2 + low.shape[1]] = low
    if type == "iq1_s":
        blocks[:, 34::2] = (high[:, :1] * 0o1111) % 256
        blocks[:, 35::2] = blocks[:, 35::2] & 0xF0 | (high[:, :1] * 0o1111) // 256
    elif type in ("iq2_s", "iq3_s"):
        blocks[:, 66:74] = high[:, :1] * (0x55 if type == "iq2_s" else 0xFF)
    return blocks


def for_library(type: str) -> Any:
    """The blocks that libggml reads: those that reach every entry of a table, if there is one."""
    if type in GRIDS:
        return every_row(type)
    if type in ("mxfp4", "nvfp4"):
        edges = [0, 1, 2, 7, 8, 0x38, 0x77, 0x7E, 0x7F, 0x80, 0x81, 0xB8, 0xFC, 0xFD, 0xFE, 0xFF]
        scales = np.reshape(edges, (-1, 1 if type == "mxfp4" else 4))
        blocks = random_blocks(type, len(scales), 2)
        blocks[:, : scales.shape[1]] = scales
        return blocks
    blocks = random_blocks(type, 5, 2)
    if type == "tq1_0":
        blocks[:, :52] = np.arange(260).reshape(5, 52) % 256
    return blocks


def formula_values(type: str) -> Any:
    """Ties under a few peaks, zeros, and ordinary values of many sizes."""
    random = np.random.default_rng(7)
    block = 16 if type == "nvfp4" else libggml.sizes(type)[0]
    e2m1_ties = np.array([0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5]) / 6
    steps = {"q4_1": 15, "q5_0": 16, "q5_1": 31}.get(type, 1)
    ties = e2m1_ties if type.endswith("fp4") else (np.arange(steps) + 0.5) / steps
    peaks = [6.0 * steps, -11.0, 0.029]
    if type == "mxfp4":
        peaks += [*around([2.0**-100, 1, 2.0**20, 2.0**127]), 3.4e38]
    if type == "nvfp4":
        peaks += [*around(6 * np.array([2**-10, 7.5 / 512, 2**-6, 1.0625, 248, 448])), 1e12]
    rows = []
    for at, peak in enumerate(peaks):
        near = around(ties * peak)
        if not type.endswith("_1"):
            near = np.concatenate([near, -near])
        for part in np.resize(near, (-(-near.size // (block - 2)) if at < 3 else 1, block - 2)):
            rows.append(np.insert(part, random.integers(block - 2, size=2), [peak, 0]))
    sizes = [0, 1e-6, 1] if block == 256 else [0, 1e-30, 1e-6, 1e-3, 1, 1e4, 1e7, 1e37]
    rows += [random.normal(size=block) * size + 0.0 for size in sizes]
    rows += [np.resize([2.0, -2.0], block), np.full(block, -3.0)]
    if type == "nvfp4":
        return np.resize(rows, (-(-len(rows) // 4), 64)).astype("f")
    return np.array(rows, "f")


def vectors() -> Iterator[Vector]:
    for type in (*FORMULAS, *SEARCHES):
        blocks = random_blocks(type, 4, 1)
        outputs = {"values": gguf.dequantize(blocks, kind(type))}
        yield Vector("gguf.dequantize", {"type": type}, PACKAGE, {"blocks": blocks}, outputs)
        blocks = for_library(type)
        outputs = {"values": libggml.dequantize(blocks, type)}
        yield Vector("gguf.dequantize", {"type": type}, LIBRARY, {"blocks": blocks}, outputs)
    for type in FORMULAS:
        values, attrs = formula_values(type), {"type": type, "dialect": "reference"}
        outputs = {"blocks": libggml.quantize(values, type)}
        yield Vector("gguf.quantize", attrs, LIBRARY, {"values": values}, outputs)
        if type != "nvfp4":
            outputs = {"blocks": gguf.quantize(values, kind(type))}
            yield Vector("gguf.quantize", attrs, PACKAGE, {"values": values}, outputs)


def main() -> None:
    np.seterr(all="ignore")
    match sys.argv[1:]:
        case [folder, *grids]:
            save_all(list(vectors()), Path(folder))
            for path in grids:
                Path(path).write_text(grids_text())
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
