"""`bitexact.tests` and the files of `bitexact init`, under a pytest of their own."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from bitexact._program import find_program

WRONG_ON_NANS = """
import bitexact
import numpy as np

@bitexact.kernel("cast.f32_to_f16", limits={"max": {"elements": 4096}})
def narrow(x):
    return np.where(np.isnan(x), 0, x).astype(np.float16)

@bitexact.kernel("lens.mean")
def declines(sum):
    raise bitexact.Unsupported("never")

anything = bitexact.tests(narrow, declines)
known = bitexact.tests(narrow, expect="known.toml", classes=["nans", "ties"])
"""


def run_pytest(*arguments: str) -> tuple[dict[str, str], str]:
    """The outcome of each test by its id, and all that was printed."""
    command = [sys.executable, "-m", "pytest", "-v", "-p", "no:cacheprovider", *arguments]
    text = subprocess.run(command, capture_output=True, text=True).stdout
    return dict(re.findall(r"::test\[(\S+)\] ([A-Z]+)", text)), text


def test_each_class_is_a_test_that_k_selects() -> None:
    Path("test_mine.py").write_text(WRONG_ON_NANS)
    outcomes, text = run_pytest("-k", "anything and f16 and (ties or nans)")
    assert outcomes == {"cast.f32_to_f16-ties": "PASSED", "cast.f32_to_f16-nans": "FAILED"}, text
    assert "case.run(narrow)" in text
    assert "only the classes ties, nans" in text

    outcomes, text = run_pytest("-k", "mean and golden")
    assert outcomes == {"lens.mean-golden": "FAILED"}
    assert "no case of lens.mean was judged" in text


def test_an_expected_failure_is_an_xfail() -> None:
    Path("test_mine.py").write_text(WRONG_ON_NANS)
    Path("known.toml").write_text('[[expect]]\nop = "cast.*"\nclass = "nans"\nreason = "later"')
    outcomes, text = run_pytest("-k", "known")
    assert outcomes == {"cast.f32_to_f16-ties": "PASSED", "cast.f32_to_f16-nans": "XFAIL"}, text


def test_an_unknown_op_stops_collection_with_a_suggestion() -> None:
    Path("test_mine.py").write_text(WRONG_ON_NANS.replace("lens.mean", "lens.maen"))
    outcomes, text = run_pytest()
    assert (outcomes, "did you mean lens.mean?" in text) == ({}, True)


def test_a_wrong_tile_is_drawn() -> None:
    Path("test_mine.py").write_text(
        "import bitexact, numpy as np\n"
        "limits = {'rank': [2], 'min': {'rows': 64, 'columns': 160}, 'max': {'elements': 2**15}}\n"
        "@bitexact.kernel('cast.f32_to_f16', limits=limits)\n"
        "def narrow(x):\n"
        "    y = x.astype(np.float16)\n"
        "    y[32:48, 64:128] = 1234\n"
        "    return y\n"
        "test = bitexact.tests(narrow, classes='ordinary')\n"
    )
    _, text = run_pytest()
    assert "is wrong in rows 32 to 47, columns 64 to 127" in text
    assert re.search(r"^  \.+#+\.+$", text, re.MULTILINE), text


def init(*arguments: str) -> None:
    subprocess.run([find_program(), "init", *arguments], check=True, capture_output=True)


@pytest.mark.parametrize(
    "words",
    [
        "cast.f32_to_bf16",
        "quant.quantize",
        "quant.quantize --format int8_tensor",
        "quant.dequantize --format fp8_128x128",
        "quant.dequantize --format int8_row",
        "quant.quantize --format ct4_1x128",
    ],
)
def test_what_init_writes_passes(words: str) -> None:
    init(*words.split())
    outcomes, text = run_pytest("-k", "not large")
    assert set(outcomes.values()) == {"PASSED"}, text
    assert ("oracle" in Path("test_kernel.py").read_text()) == ("ct4" in words)


def test_init_has_a_passing_kernel_for_every_op() -> None:
    listed = subprocess.run([find_program(), "list", "--json"], check=True, capture_output=True)
    ops = json.loads(listed.stdout)["ops"]
    for index, op in enumerate(ops):
        init(op, "--output", f"kernel_{index}.py")
    files = " ".join(f"kernel_{index}.py" for index in range(len(ops)))
    backend = f"'{sys.executable}' -m bitexact {files}"
    classes = ["--class=golden", "--class=ordinary", "--class=exact-cancel"]
    command = [find_program(), "run", "--json", "--strict", "--exec", backend, *classes]
    done = subprocess.run(command, capture_output=True, text=True)
    ran = {entry["op"]: entry["status"] for entry in json.loads(done.stdout)["backends"][0]["ops"]}
    assert (ran, done.returncode) == (dict.fromkeys(ops, "passed"), 0), done.stderr
