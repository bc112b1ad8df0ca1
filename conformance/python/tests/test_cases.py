"""The oracle, the generators and saved failures, in the test's own process."""

import re
import time
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from client import Start

import bitexact
from bitexact._wire import Tensor

ONE = 0x3F80
CALLS: list[Any] = []


@bitexact.kernel("cast.f32_to_bf16")
def truncates(x: Any) -> Any:
    CALLS.append(x.copy())
    return np.where(np.isnan(x), 0x7FC0, x.view(np.uint32) >> 16).astype(np.uint16)


def test_the_oracle_answers_for_given_arrays() -> None:
    y = bitexact.oracle("cast.f32_to_bf16", x=np.float32([1 + 2**-8, 1 + 3 * 2**-8]))["y"]
    assert (y.dtype, y.tolist()) == (np.uint16, [ONE, ONE + 2])

    values = np.float32([[254, 1, 3, -5]])
    stored = bitexact.oracle("quant.quantize", values=values, format="int8_row")
    assert (stored["codes"].tolist(), stored["scales"].tolist()) == ([[127, 0, 2, -2]], [[2]])
    back = bitexact.oracle("quant.dequantize", **stored, format="int8_row", shape=values.shape)
    assert back["values"].tolist() == [[254, 0, 4, -4]]


def test_uint16_is_bf16_unless_the_op_takes_integers() -> None:
    stored = bitexact.oracle("quant.quantize", values=np.uint16([[0x42FE, ONE]]), format="int8_row")
    assert stored["codes"].tolist() == [[127, 1]]
    patch = {"indices": np.uint64([1]), "bits": np.uint16([7])}
    patched = bitexact.oracle("patch.scatter", weights=np.uint16([ONE, ONE]), **patch)
    assert patched["weights"].tolist() == [ONE, 7]


@pytest.mark.torch
def test_tensors_give_tensors() -> None:
    import torch

    y = bitexact.oracle("cast.f32_to_bf16", x=torch.tensor([1.007]))["y"]
    assert (y.dtype, y.tolist()) == (torch.bfloat16, [1 + 2**-7])
    for case in bitexact.cases("cast.f32_to_bf16", classes="sizes", device="cpu"):
        case.check(case.inputs["x"].bfloat16())


def test_bad_requests_are_named() -> None:
    with pytest.raises(ValueError, match=r"did you mean lens\.mean"):
        bitexact.oracle("lens.maen")
    with pytest.raises(bitexact.Rejects, match="expected F32"):
        bitexact.oracle("cast.f32_to_f16", x=np.ones(2))
    with pytest.raises(TypeError, match="found x of the type list"):
        bitexact.oracle("cast.f32_to_f16", x=[1.0])
    with pytest.raises(ValueError, match="found 'tie'"):
        bitexact.cases("cast.f32_to_f16", classes="tie")
    with pytest.raises(ValueError, match='did you mean "nvfp4"'):
        bitexact.cases("quant.quantize", offers={"format": "nvpf4"})
    for contents in (b"", b"not a case", b"\x02" + bytes(7) + b"[]", b"\x02" + bytes(7) + b"{}"):
        Path("bad.safetensors").write_bytes(contents)
        with pytest.raises(ValueError, match=r"bad\.safetensors: .*expected"):
            bitexact.load("bad.safetensors")


def test_cases_are_aimed_seeded_and_inside_the_offer() -> None:
    def ties(seed: int) -> Any:
        limits = {"rank": [2], "multiple": {"columns": 48}}
        found = list(bitexact.cases("cast.f32_to_bf16", classes="ties", seed=seed, limits=limits))
        assert {case.inputs["x"].shape[1] % 48 for case in found} == {0}
        return np.concatenate([case.inputs["x"].ravel() for case in found]).view(np.uint32)

    assert np.mean(ties(0) % 2**16 == 0x8000) > 0.1
    assert ties(0).tolist() == ties(0).tolist() != ties(1).tolist()


def test_a_case_judges_outputs_under_its_contract() -> None:
    for case in bitexact.cases("cast.f32_to_f16", classes=["nans", "ties"]):
        x = case.inputs["x"]
        with np.errstate(all="ignore"):
            case.check(np.where(np.isnan(x), np.nan, x).astype(np.float16))
    with pytest.raises(AssertionError, match="output elements are wrong"):
        next(bitexact.cases("cast.f32_to_bf16", classes="ties")).check(truncates)
    scan = next(bitexact.cases("state.scan", classes="replay"))
    with pytest.raises(RuntimeError, match="several calls"):
        scan.check(bitexact.oracle(scan.op, **scan.inputs, **scan.attrs))


def test_the_two_lines_of_a_failure_run_it_in_this_process() -> None:
    with pytest.raises(AssertionError) as failure:
        bitexact.check(truncates, classes="ties")
    lines = [line.strip() for line in str(failure.value).splitlines()[-2:]]
    assert re.fullmatch(r"case\.run\(truncates\)", lines[1])
    scope = {"bitexact": bitexact, "truncates": truncates}
    CALLS.clear()
    exec("\n".join(lines), scope)
    case: Any = scope["case"]
    assert [x.tolist() for x in CALLS] == [case.inputs["x"].tolist()]
    assert (
        case.run(truncates)["y"].tolist() == case.got["y"].tolist() != case.expected["y"].tolist()
    )


def test_a_matmul_gets_its_bias_or_none_and_returns_y_in_its_dtype(start: Start) -> None:
    client = start("""
        @bitexact.kernel("quant.matmul")
        def product(x, bias):
            return np.uint16([[7]]) if bias is None else bias.reshape(1, 1)
    """)
    x, bias = np.ones((1, 1), np.float32), Tensor("BF16", np.uint16([ONE]))
    plain = client.ask("quant.matmul", {"dtype": "BF16", "bias": False}, x=x).tensors["out.y"]
    biased = client.ask("quant.matmul", {"dtype": "BF16", "bias": True}, x=x, bias=bias)
    assert (plain.dtype, plain.values.tolist()) == ("BF16", [[7]])
    assert biased.tensors["out.y"].values.tolist() == [[ONE]]


def test_only_the_timed_parts_count(start: Start) -> None:
    client = start("""
        import time

        @bitexact.kernel("lens.mean")
        def mean(sum, count, timed):
            time.sleep(0.2)
            for _ in range(count):
                with timed:
                    time.sleep(0.01)
            return sum
    """)
    for count, least in [(0, 0.2), (3, 0.03)]:
        before = time.perf_counter()
        nanos = client.ask("lens.mean", {"count": count}, sum=np.float32([1])).metadata["nanos"]
        untimed = 0.2 if count else 0
        assert least <= int(nanos) / 1e9 <= time.perf_counter() - before - untimed


def test_each_default_case_of_a_matmul_can_be_checked_alone() -> None:
    offers = {"format": "int8_row", "bias": [False, True]}
    names = set()
    for case in bitexact.cases("quant.matmul", offers=offers, limits={"max": {"products": 2**12}}):
        x, codes, scales = (
            case.inputs[name].astype(np.float32) for name in ("x", "codes", "scales")
        )
        case.check(x @ (codes * scales).T + case.inputs.get("bias", np.float32(0)))
        names.add(case.name.rpartition("-")[0])
    assert {"exact-cancel", "bounded-readback", "views"} <= names
