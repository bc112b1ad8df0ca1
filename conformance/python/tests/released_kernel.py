"""Kernels as they were written for the first release. This file must keep passing unchanged."""

import numpy as np

import bitexact


@bitexact.kernel("cast.f32_to_f16", views=["offset"])
def to_f16(x, empty):
    y = empty(x.shape, "F16")
    y[...] = x
    return {"y": y}


@bitexact.kernel("gguf.dequantize")
def dequantize(blocks, type):
    """Takes any type but q8_0 for q4_0, so a new one would fail."""
    size = 34 if type == "q8_0" else 18
    rows = np.ascontiguousarray(blocks).reshape(-1, size)
    if type == "q8_0":
        codes = rows[:, 2:].view(np.int8)
    else:
        codes = np.hstack([rows[:, 2:] & 15, rows[:, 2:] >> 4]).astype(np.int8) - 8
    values = codes.astype(np.float32) * rows[:, :2].view(np.float16).astype(np.float32)
    return values.reshape(*blocks.shape[:-1], blocks.shape[-1] // size * 32)


@bitexact.kernel("state.codes", offers={"limit": 127})
def codes(values, scales, **rest):
    if values.dtype != np.float32:
        raise bitexact.Rejects("expected F32")
    z = np.where(scales == 0, 0, values / scales.astype(np.float32)).clip(-127, 127)
    return (np.trunc(z) + np.sign(z) * (abs(z - np.trunc(z)) >= 0.5)).astype(np.int8)


@bitexact.kernel("lens.mean")
def mean(sum, count):
    if count % 2 == 0:
        raise bitexact.Unsupported("only odd counts")
    return (sum / np.float32(count),)


if __name__ == "__main__":
    np.seterr(all="ignore")
    bitexact.serve(name="released", version="1")
