"""Writes the unusual `.pt` files in `torch/`. They were made with PyTorch 2.11.0 and NumPy 2.4."""

import collections
import datetime
import pathlib
from typing import Any

import numpy as np
import torch

FOLDER = pathlib.Path(__file__).parent / "torch"


def contents() -> dict[str, dict[str, Any]]:
    weight = torch.tensor([1.0, 2.0])
    scaled: Any = torch.nn.Parameter(weight.clone())
    scaled.scale = torch.tensor([0.5])
    tagged: Any = weight.clone()
    tagged.parts = {"zero": torch.tensor([3.0])}
    state = collections.OrderedDict(w=weight)
    state.extra = torch.tensor([4.0])  # type: ignore[attr-defined]
    pairs = torch.arange(0x10, 0x16, dtype=torch.uint8).reshape(2, 3).view(torch.float4_e2m1fn_x2)
    return {
        "attributes": {"scaled": scaled, "tagged": tagged, "state": state},
        "training": {
            "w": weight,
            "by_default": collections.defaultdict(list, {"m": torch.tensor([5.0])}),
            "queue": collections.deque([torch.tensor([6.0])]),
            "rng": np.random.RandomState(0).get_state(),
            "generator": np.random.default_rng(0),
            "path": pathlib.PurePosixPath("runs/1"),
            "bytes": [bytearray(b"ab"), b"cd"],
            "types": [torch.qint8, torch.quint4x2, torch.complex128, torch.per_channel_affine],
            "others": [{1, 2}, frozenset({3}), 1j, range(3), datetime.date(2020, 1, 2), 10**30],
            "torch": [torch.device("cpu"), torch.Size([1]), torch.strided],
        },
        "fp4": {"rows": pairs, "columns": pairs[:, ::2]},
        "meta": {"w": weight, "model": {"lazy": torch.empty(2, device="meta")}},
        "sparse": {"w": weight, "mask": torch.eye(2).to_sparse()},
        "quantized": {"q": torch.quantize_per_tensor(weight, 0.5, 0, torch.qint8)},
        "complex128": {"z": torch.zeros(1, dtype=torch.complex128)},
        "in-a-set": {"w": weight, "hidden": {torch.tensor([7.0])}},
        "foreign": {"w": weight, "head": {"activation": torch.nn.ReLU()}},
    }


if __name__ == "__main__":
    for name, saved in contents().items():
        torch.save(saved, FOLDER / f"{name}.pt")
