"""What the helper says on the wire."""

import json
from pathlib import Path

import numpy as np
import pytest
from client import Start

import bitexact
from bitexact._ops import OUTPUTS
from bitexact._wire import Tensor, decode

ONES = np.ones(3, np.float32)
NARROW = """
@bitexact.kernel("cast.f32_to_f16")
def narrow(x):
    return x.astype(np.float16)
"""


@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3), (2, 3)])
@pytest.mark.parametrize("view", [None, "strided", "offset", "not-yet-invented"])
def test_any_shape_comes_back(start: Start, shape: tuple[int, ...], view: str | None) -> None:
    x = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    y = start(NARROW).ask("cast.f32_to_f16", view=view, x=x).tensors["out.y"]
    assert (y.dtype, y.values.shape, y.values.tolist()) == ("F16", shape, x.tolist())


def test_the_greeting_lists_the_ops(start: Start) -> None:
    greeting = start(NARROW).greeting
    assert (greeting["name"], json.loads(greeting["ops"])) == ("mine", ["cast.f32_to_f16"])
    assert "validates" not in greeting
    assert start(NARROW, "-m", "bitexact", "mine.py", "--validates").greeting["validates"] == "true"


@pytest.mark.parametrize("arguments", [("-u", "mine.py"), ("-m", "bitexact", "mine.py:noisy")])
def test_stray_output_goes_to_standard_error(start: Start, arguments: tuple[str, ...]) -> None:
    source = """
    import ctypes, os, sys
    print("importing", flush=True)

    @bitexact.kernel("cast.f32_to_f16")
    def noisy(x):
        print("python")
        os.write(1, b"descriptor\\n")
        ctypes.CDLL(None).puts(b"libc")
        os.system("echo child")
        assert sys.stdin.read() == ""
        return x.astype(np.float16)
    """
    backend = start(source, *arguments)
    for _ in range(2):
        assert "out.y" in backend.ask("cast.f32_to_f16", x=ONES).tensors
    assert set(backend.finish().split()) == {"importing", "python", "descriptor", "libc", "child"}


def test_a_print_before_the_import_is_rescued_from_the_buffer(
    start: Start, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    script = "print('early'); import bitexact, mine; bitexact.serve()"
    assert start(NARROW, "-c", script).finish() == "early\n"


def test_each_exception_has_its_reply_and_the_backend_goes_on(start: Start) -> None:
    backend = start("""
    @bitexact.kernel("lens.mean")
    def mean(sum, count):
        raise [bitexact.Rejects, bitexact.Unsupported, KeyError][count]("why")
    """)
    replies = [backend.ask("lens.mean", {"count": count}, sum=ONES).metadata for count in range(3)]
    assert replies == [{"rejects": "why"}, {"unsupported": "why"}, {"error": "KeyError: 'why'"}]
    assert (
        "named sum, found count, x"
        in backend.ask("lens.mean", {"count": 1}, x=ONES).metadata["rejects"]
    )
    assert "mine.py" in backend.finish()


def test_offers_choose_the_kernel_and_dialects_default_to_the_standard(start: Start) -> None:
    backend = start("""
    @bitexact.kernel("fp8.encode", offers={"format": {"e4m3fn": 448, "e4m3fnuz": 240}})
    def first(x):
        return np.uint8(1)

    @bitexact.kernel("fp8.encode", offers={"format": "e5m2"})
    def second(x, overflow):
        return np.uint8(len(overflow))
    """)

    def answer(**attrs: str) -> object:
        reply = backend.ask("fp8.encode", attrs, x=ONES)
        return "skip" if "unsupported" in reply.metadata else reply.tensors["out.y"].values.item()

    assert answer(format="e4m3fn") == answer(format="e4m3fnuz", overflow="nonfinite") == 1
    assert answer(format="e4m3fn", overflow="saturate") == answer(format="e5m2fnuz") == "skip"
    assert answer(format="e5m2") == len("nonfinite")
    assert answer(format="e5m2", overflow="saturate") == len("saturate")


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        ("x.astype(np.uint16)", "BF16"),
        ("x.astype(__import__('ml_dtypes').bfloat16)", "BF16"),
        ("x.astype(np.float16)", "F16"),
        ("{'y': x.astype('>f8')}", "F64"),
        ("None", "output y: expected an array, found NoneType"),
        ("(x, x)", "outputs: expected y, found 2 unnamed"),
        ("x.astype(complex)", "output y: expected BF16, found complex128"),
    ],
)
def test_outputs_are_labelled_and_never_converted(start: Start, result: str, expected: str) -> None:
    backend = start(f"bitexact.kernel('cast.f32_to_bf16')(lambda x: {result})")
    reply = backend.ask("cast.f32_to_bf16", x=ONES)
    assert (reply.metadata.get("error") or reply.tensors["out.y"].dtype) == expected


@pytest.mark.torch
def test_torch_gets_bfloat16_with_its_bits_intact(start: Start) -> None:
    backend = start("""
    import torch

    @bitexact.kernel("patch.scatter", device="cpu")
    def same(weights, indices):
        assert (weights.dtype, indices.dtype) == (torch.bfloat16, torch.uint64)
        assert weights.stride() == (2,)
        return weights
    """)
    weights = Tensor("BF16", np.array([0x7F81, 0x8000], np.uint16))
    reply = backend.ask("patch.scatter", view="strided", weights=weights, indices=np.zeros(0, "u8"))
    output = reply.tensors["out.weights"]
    assert (output.dtype, output.values.tolist()) == ("BF16", [0x7F81, 0x8000])


def test_nanos_covers_the_function(start: Start) -> None:
    backend = start("""
    import time
    bitexact.kernel("cast.f32_to_f16")(lambda x: time.sleep(0.05) or x)
    """)
    assert int(backend.ask("cast.f32_to_f16", x=ONES).metadata["nanos"]) >= 45_000_000


def test_misuse_of_the_decorator_is_named() -> None:
    with pytest.raises(TypeError, match="name of an op"):
        bitexact.kernel(lambda x: x)  # type: ignore[arg-type]
    with pytest.raises(TypeError, match="passed by name"):
        bitexact.kernel("lens.mean")(lambda *inputs: inputs)
    with pytest.raises(ValueError, match="views"):
        bitexact.kernel("lens.mean", views="strided")


def test_the_table_of_outputs_matches_the_golden_vectors() -> None:
    seen: dict[str, object] = {}
    for path in (Path(__file__).parents[3] / "golden").glob("*/*/*.safetensors"):
        if path.parent.name in OUTPUTS:
            tensors = decode(path.read_bytes()).tensors
            outputs = {name[4:]: t.dtype for name, t in tensors.items() if name[:4] == "out."}
            seen[path.parent.name] = outputs or seen.get(path.parent.name)
    assert seen == OUTPUTS
