"""The casts that replace those of Triton's interpreter."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import pytest

from bitexact._triton import narrow, widen

TYPES = {
    "fp16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "fp8e5": ml_dtypes.float8_e5m2,
    "fp8e4nv": ml_dtypes.float8_e4m3fn,
}


@pytest.mark.parametrize(("name", "dtype"), TYPES.items())
def test_every_code_and_tie_is_as_in_ml_dtypes(name: str, dtype: Any) -> None:
    width = np.dtype(dtype).itemsize
    codes = np.arange(256**width).astype(f"u{width}")
    with np.errstate(all="ignore"):
        values = codes.view(dtype).astype(np.float64)
        np.testing.assert_array_equal(widen(codes, name), values)
        finite = np.sort(values[np.isfinite(values)])
        ties = ((finite[1:] + finite[:-1]) / 2).astype(np.float32)
        x = np.concatenate(
            [finite.astype(np.float32), ties, *np.nextafter(ties, [[-9], [9]], dtype="f")]
        )
        assert (narrow(x.astype(np.float64), name) == x.astype(dtype).view(codes.dtype)).all()


def test_fp8_saturates_and_the_others_overflow() -> None:
    x = np.array([1e39, -np.inf, np.nan])
    assert narrow(x, "fp8e4nv").tolist() == [0x7E, 0xFE, 0x7F]
    assert narrow(x, "bf16").tolist() == [0x7F80, 0xFF80, 0x7FFF]
    assert narrow(np.array([1.999, 1e39]), "bf16", truncates=True).tolist() == [0x3FFF, 0x7F7F]


PLAIN = """
import bitexact, torch, triton, triton.language as tl

@triton.jit
def convert(x, y, count):
    index = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(y + index, tl.load(x + index, index < count).to(y.dtype.element_ty), index < count)

def to(x, dtype):
    y = torch.empty(x.shape, dtype=dtype)
    convert[(triton.cdiv(x.numel(), 1024),)](x.contiguous(), y, x.numel())
    return y

@bitexact.kernel("cast.f32_to_bf16", device="cpu")
def to_bf16(x):
    return to(x, torch.bfloat16)

@bitexact.kernel("fp8.encode", device="cpu", offers={"format": "e4m3fn", "overflow": "saturate"})
def to_fp8(x):
    return to(x, torch.float8_e4m3fn)

test = bitexact.tests(to_bf16, to_fp8, classes=["ties", "subnormals", "overflow"])

def test_own():
    with bitexact.corrected_triton_casts():
        assert to(torch.tensor([3, -257]), torch.bfloat16).tolist() == [3, -256]
"""


@pytest.mark.triton
def test_a_plain_cast_passes_and_is_labelled_as_interpreted() -> None:
    Path("test_plain.py").write_text(PLAIN)
    environment = {**os.environ, "TRITON_INTERPRET": "1"}
    done = subprocess.run([sys.executable, "-m", "pytest"], env=environment, capture_output=True)
    text = done.stdout.decode()
    assert done.returncode == 0, text
    assert "interpreted: test_plain ran on no GPU, in Triton" in text
