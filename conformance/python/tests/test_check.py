"""The one-line check, through the real suite."""

import os
import re
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import bitexact


@bitexact.kernel("cast.f32_to_f16")
def right(x: Any) -> Any:
    return x.astype(np.float16)


@bitexact.kernel("cast.f32_to_bf16")
def truncates(x: Any) -> Any:
    return np.where(np.isnan(x), 0x7FC0, x.view(np.uint32) >> 16).astype(np.uint16)


@bitexact.kernel("cast.f32_to_f16")
def ignores_strides(x: Any) -> Any:
    flat = np.lib.stride_tricks.as_strided(x, (x.size,), (x.itemsize,))
    return flat.astype(np.float16).reshape(x.shape)


@bitexact.kernel("lens.mean")
def divides_in_place(sum: Any, count: int) -> Any:
    sum /= np.float32(count)
    return sum


@bitexact.kernel("lens.mean")
def declines(sum: Any) -> Any:
    raise bitexact.Unsupported("never")


def test_a_right_kernel_passes_beside_wrong_ones(tmp_path: Path) -> None:
    bitexact.check(right, seed=3, report=tmp_path / "a report")
    assert any((tmp_path / "a report").iterdir())


@pytest.mark.parametrize(
    ("kernel", "words"),
    [(truncates, "(?i)truncat"), (ignores_strides, "strided"), (divides_in_place, "changed input")],
    ids=["truncates", "ignores_strides", "divides_in_place"],
)
def test_a_wrong_kernel_fails_with_the_report(kernel: Any, words: str) -> None:
    with pytest.raises(AssertionError) as failure:
        bitexact.check(kernel)
    _command, report = str(failure.value).split("\n", 1)
    assert re.search(words, report)


def test_declining_is_not_passing() -> None:
    with pytest.raises(RuntimeError, match="could not check"):
        bitexact.check(declines)


def test_a_kernel_in_a_package_keeps_its_relative_imports(tmp_path: Path) -> None:
    package = tmp_path / "my kernels" / "package"
    package.mkdir(parents=True)
    (package / "__init__.py").write_text("from numpy import float16")
    (package / "narrow.py").write_text(
        "import bitexact\nfrom . import float16\n"
        "narrow = bitexact.kernel('cast.f32_to_f16')(lambda x: x.astype(float16))"
    )
    bitexact.check(package / "narrow.py")


def test_a_check_at_import_does_not_recurse(tmp_path: Path) -> None:
    (tmp_path / "again.py").write_text("import bitexact\nbitexact.check(__file__)")
    with pytest.raises(RuntimeError, match="call it from a test"):
        bitexact.check(tmp_path / "again.py")


def test_misuse_is_named(monkeypatch: pytest.MonkeyPatch) -> None:
    with pytest.raises(TypeError, match="top level"):
        bitexact.check(bitexact.kernel("lens.mean")(lambda sum: sum))
    with pytest.raises(TypeError, match="expected a function with"):
        bitexact.check(os.getcwd)
    monkeypatch.setenv("BITEXACT", "./missing")
    with pytest.raises(RuntimeError, match="missing is not a program"):
        bitexact.check(right)


@bitexact.kernel("cast.f32_to_f16")
def only_empty(x: Any) -> Any:
    if x.size:
        raise bitexact.Unsupported("not empty")
    return x.astype(np.float16)


@bitexact.kernel("cast.f32_to_f16")
def only_short(x: Any) -> Any:
    if x.size > 5000:
        raise bitexact.Unsupported("too long")
    return x.astype(np.float16)


def test_empty_answers_are_no_pass_and_strict_allows_no_skip() -> None:
    with pytest.raises(RuntimeError, match="no element of"):
        bitexact.check(only_empty, classes="sizes")
    bitexact.check(only_short, classes=["sizes"])
    with pytest.raises(RuntimeError, match="the run is strict"):
        bitexact.check(only_short, classes=["sizes"], strict=True)


def test_saved_failures_run_again(tmp_path: Path) -> None:
    with pytest.raises(AssertionError):
        bitexact.check(truncates, classes="ties")
    with pytest.raises(AssertionError, match="in cases"):
        bitexact.check(truncates, classes="cases", cases=tmp_path / "bitexact-failures")


def _q8_0(values: Any, rounds: Any) -> Any:
    blocks = values.reshape(-1, 32)
    scales = abs(blocks).max(axis=1, keepdims=True) / np.float32(127)
    codes = rounds(blocks * np.where(scales == 0, 0, 1 / scales)).astype(np.int8)
    packed = np.hstack([scales.astype(np.float16).view(np.uint8), codes.view(np.uint8)])
    return packed.reshape(len(values), values.shape[1] // 32 * 34)


def _away(z: Any) -> Any:
    return np.trunc(z) + np.sign(z) * (abs(z - np.trunc(z)) >= 0.5)


def _from_bf16(bits: Any) -> Any:
    assert (bits.dtype, bits.shape[1] % 128) == (np.uint16, 0)
    return (bits.astype(np.uint32) << np.uint32(16)).view(np.float32)


LIMITS = {"rank": [2], "multiple": {"columns": 128}, "max": {"elements": 2**16}}
Q8_0 = {"type": "q8_0"}


@bitexact.kernel("gguf.quantize", offers=Q8_0, dtypes=["BF16"], limits=LIMITS)
def q8_0_from_bf16(values: Any) -> Any:
    return _q8_0(_from_bf16(values), _away)


@bitexact.kernel("gguf.quantize", offers=Q8_0, dtypes=np.float16, limits=LIMITS)
def q8_0_from_f16(values: Any) -> Any:
    assert values.dtype == np.float16
    return _q8_0(values.astype(np.float32), _away)


@bitexact.kernel("gguf.quantize", offers=Q8_0, dtypes="BF16", limits=LIMITS)
def q8_0_with_ties_to_even(values: Any) -> Any:
    return _q8_0(_from_bf16(values), np.rint)


@bitexact.kernel("gguf.dequantize", offers={"type": ["q8_0", "q9_z"]})
def offers_an_unknown_type(blocks: Any) -> Any:
    return blocks


def test_each_function_gets_the_cases_of_its_own_offer() -> None:
    bitexact.check(q8_0_from_bf16, q8_0_from_f16, strict=True)
    with pytest.raises(AssertionError, match="dialect=neon"):
        bitexact.check(q8_0_with_ties_to_even)
    with pytest.raises(RuntimeError, match="q9_z"):
        bitexact.check(offers_an_unknown_type)


def test_kernels_of_the_first_release_still_pass() -> None:
    bitexact.check(Path(__file__).with_name("released_kernel.py"), level="quick", timeout=60)
