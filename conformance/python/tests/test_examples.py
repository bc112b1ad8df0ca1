"""Every example passes the suite, and fails it once a fault is planted."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from bitexact._program import find_program

EXAMPLES = Path(__file__).parents[1] / "examples"


def run(name: str, right: str = "", wrong: str = "") -> tuple[int, str]:
    """The suite's exit code and JSON for an example, with one piece of its text replaced."""
    source = (EXAMPLES / name).read_text()
    assert right in source
    Path(name).write_text(source.replace(right, wrong))
    if name.endswith(".c"):
        flags = ["-std=c99", "-O2", "-Wall", "-Wextra", "-Werror"]
        subprocess.run(["cc", *flags, "-o", "backend", name], check=True)
    backend = ["./backend"] if name.endswith(".c") else [sys.executable, name]
    done = subprocess.run(
        [find_program(), "run", "--json", "--exec", shlex.join(backend)],
        env={**os.environ, "TRITON_INTERPRET": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode in (0, 1), done.stderr
    return done.returncode, done.stdout


@pytest.mark.parametrize(
    "name",
    [
        "backend.c",
        "numpy_kernels.py",
        "numpy_scan.py",
        pytest.param("torch_kernels.py", marks=pytest.mark.torch),
        pytest.param("triton_kernel.py", marks=pytest.mark.triton),
        pytest.param("triton_quantize.py", marks=pytest.mark.triton),
        pytest.param("triton_matmul.py", marks=pytest.mark.triton),
    ],
)
def test_an_example_conforms(name: str) -> None:
    code, text = run(name)
    report = json.loads(text)
    assert (code, report["complete"], report["summary"]["failed"]) == (0, True, 0), text
    assert report["summary"]["passed"] > 0


@pytest.mark.parametrize(
    ("right", "wrong", "contracts"),
    [
        ("ratio.astype(np.float64)", "ratio", {"exact"}),
        ("update *= decay[..., None, None]", "pass", {"bounded"}),
        # Either decay is legal, but the choice may not depend on the number of tokens.
        ("(A * delta)", "(A * delta * np.float32(1 + 2**-23 * (x.shape[1] > 1)))", {"replay"}),
    ],
    ids=["adds-half-in-f32", "no-decay", "depends-on-length"],
)
def test_each_scan_contract_catches_its_own_fault(
    right: str, wrong: str, contracts: set[str]
) -> None:
    code, text = run("numpy_scan.py", right, wrong)
    classes = json.loads(text)["backends"][0]["ops"][0]["classes"]
    failed = {entry["class"].split("-")[0] for entry in classes if entry["status"] == "failed"}
    assert (code, failed & {"exact", "bounded", "replay"}) == (1, contracts)


def test_c_without_its_nan_test_fails() -> None:
    assert run("backend.c", "> 0x7F800000", "> 0x7FC00000")[0] == 1


@pytest.mark.triton
def test_triton_without_its_tail_mask_fails() -> None:
    code, text = run("triton_kernel.py", "to(tl.int16), mask=inside", "to(tl.int16)")
    assert code == 1
    assert "wrote past the end of buffer 1" in text


@pytest.mark.triton
def test_a_triton_matmul_that_reads_the_high_nibble_first_fails() -> None:
    assert run("triton_matmul.py", "k % 8 * 4", "(7 - k % 8) * 4")[0] == 1
