"""Cases as Python objects: from the generators, from files, and the oracle's answer to any."""

import fnmatch
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ._arrays import is_array, to_array, to_tensor
from ._errors import Rejects
from ._kernel import Kernel, kernels_of, named_outputs, offer_of
from ._ops import DEFAULT_DIALECTS, has_16_bit_words
from ._program import PROGRAM, signature
from ._wire import Frame, Tensor, decode, to_json

# These are saved with a case for the judge, and no kernel is sent them.
_PRIVATE_ATTRS = ("inferred", "described")
# Giant shapes, pairs of calls and inputs to refuse would all be surprises in a plain loop.
_ONLY_BY_NAME = ("large", "successive", "invalid")


def _group(file: Frame, prefix: str) -> dict[str, Tensor]:
    tensors = file.tensors.items()
    return {name.removeprefix(prefix): own for name, own in tensors if name.startswith(prefix)}


def _arrays(file: Frame, prefix: str, device: Any) -> dict[str, Any]:
    return {name: to_array(tensor, device) for name, tensor in _group(file, prefix).items()}


def _as_sent(op: str, attrs: Mapping[str, Any]) -> dict[str, Any]:
    public = {name: value for name, value in attrs.items() if name not in _PRIVATE_ATTRS}
    return {**DEFAULT_DIALECTS.get(op, {}), **public}


class Case:
    """An op with its attributes and inputs. It comes from `cases` or `load`.

    op, attrs, inputs: What a kernel is given. The arrays are copies, and yours to change.
    expected: The oracle's outputs. Others may be right too, such as another NaN, so prefer `check`.
    got: In a saved failure, the outputs that the kernel gave.
    name: Its class and index, or its file.
    """

    def __init__(self, name: str, file: Frame, device: Any) -> None:
        self._file, self._device = file, device
        self.name = name
        self.op = file.metadata["op"]
        self.attrs = _as_sent(self.op, json.loads(file.metadata.get("attrs", "{}")))
        self.inputs = _arrays(file, "in.", device)
        self.expected = _arrays(file, "out.", device)
        self.got = _arrays(file, "got.", device)

    def __repr__(self) -> str:
        inputs = _group(self._file, "in.").items()
        parts = [f"{name} {own.dtype} {list(own.values.shape)}" for name, own in inputs]
        parts += [f"{name}={value}" for name, value in self.attrs.items()]
        return f"<{self.op} {self.name}: {', '.join(parts)}>"

    def run(self, function: Callable[..., Any]) -> dict[str, Any]:
        """Calls a decorated function in this process, as the suite would, and gives its outputs."""
        outputs = self._call(function)
        return {name: to_array(tensor, self._device) for name, tensor in outputs.items()}

    def check(self, answer: Any) -> None:
        """Raises AssertionError unless the answer keeps the op's contract on this case.

        answer: A decorated function, or outputs in any form that such a function may return.
        """
        __tracebackhide__ = True
        texts, outputs = dict(self._file.metadata), {}
        try:
            is_function = callable(answer)
            outputs = self._call(answer) if is_function else self._named(answer)
        except Rejects as reason:
            texts["refused"] = str(reason)
        tensors = {name: own for name, own in self._file.tensors.items() if name[:4] != "got."}
        tensors |= {f"got.{name}": tensor for name, tensor in outputs.items()}
        verdict = PROGRAM.ask("judge", texts, tensors).metadata
        if "needs_more" in verdict:
            raise RuntimeError(f"{self!r} is judged over several calls; use bitexact.check")
        if "failure" in verdict:
            raise AssertionError(f"{self!r}\n{verdict['failure']}")

    def _named(self, result: Any) -> dict[str, Tensor]:
        return named_outputs(self.op, self.attrs, result)

    def _kernel(self, function: Callable[..., Any]) -> Kernel:
        reason: str | None = f"expected a kernel for {self.op}"
        for kernel in kernels_of([function]):
            if kernel.op == self.op and (reason := kernel.declines(self.attrs)) is None:
                return kernel
        raise ValueError(f"{function!r} does not take {self!r}: {reason}")

    def _call(self, function: Callable[..., Any]) -> dict[str, Tensor]:
        kernel, file = self._kernel(function), self._file
        for index, call in enumerate(json.loads(file.metadata.get("before", "[]"))):
            inputs = _group(file, f"before.{index}.")
            kernel.run(_as_sent(self.op, call["attrs"]), inputs, call.get("view"))
        return kernel.run(self.attrs, _group(file, "in."), file.metadata.get("view"))[0]


def load(path: str | os.PathLike[str], *, device: Any = None) -> Case:
    """Reads a case file, such as a saved failure.

    device: None for NumPy arrays, or a PyTorch device for tensors.
    """
    contents = Path(path).read_bytes()
    try:
        file = decode(contents)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{path}: expected a safetensors file ({error})") from None
    version = file.metadata.get("case")
    if version != "1" or "op" not in file.metadata:
        raise ValueError(f'{path}: metadata case: expected "1" and an op, found {version!r}')
    return Case(os.fspath(path), file, device)


def oracle(op: str, /, **given: Any) -> dict[str, Any]:
    """The right outputs, by name. Arrays are the op's inputs, and all else its attributes.

    They are PyTorch tensors if an input is one. NumPy has BF16 as uint16 bits, both ways. Invalid
    input raises Rejects.
    """
    declared = {entry["name"]: entry["dtype"] for entry in signature(op)["inputs"]}
    attr_names = {entry["name"] for entry in signature(op)["attrs"]} | {"shape"}
    arrays = {
        name: value
        for name, value in given.items()
        if is_array(value) and (name not in attr_names or not isinstance(value, np.generic))
    }
    attrs = {name: own for name, own in given.items() if name not in arrays and own is not None}
    if unknown := sorted(attrs.keys() - attr_names):
        found = f"{unknown[0]} of the type {type(given[unknown[0]]).__name__}"
        expected = f"an array, or one of the attributes {sorted(attr_names - {'shape'})}"
        raise TypeError(f"{op}: expected {expected}, found {found}")
    if op == "quant.matmul" and "bias" not in attrs:
        attrs["bias"] = "bias" in arrays

    tensors = {}
    for name, array in arrays.items():
        tensor = to_tensor(name, array, declared.get(name), role="input")
        is_integers = declared.get(name) == "U16" or has_16_bit_words(op, attrs, name)
        is_bf16 = tensor.dtype == "U16" and not is_integers
        tensors[f"in.{name}"] = Tensor("BF16", tensor.values) if is_bf16 else tensor
    reply = PROGRAM.ask("oracle", {"op": op, "attrs": to_json(attrs)}, tensors)
    if "rejects" in reply.metadata:
        raise Rejects(reply.metadata["rejects"])
    torch: Any = sys.modules.get("torch")
    devices = [own.device for own in arrays.values() if torch and isinstance(own, torch.Tensor)]
    return _arrays(reply, "out.", devices[0] if devices else None)


def matching(names: Iterable[str], globs: str | Iterable[str]) -> list[str]:
    """The classes that some glob matches, or all if there is none. Each must match something."""
    names, globs = list(names), [globs] if isinstance(globs, str) else list(globs)
    for glob in globs:
        if not fnmatch.filter(names, glob):
            raise ValueError(f"classes: expected some of {', '.join(names)}, found {glob!r}")
    return [name for name in names if not globs or any(fnmatch.fnmatch(name, g) for g in globs)]


def _is_one_call(file: Frame) -> bool:
    if "contract" not in file.metadata:
        return True
    right = {f"got.{name}": tensor for name, tensor in _group(file, "out.").items()}
    if not right:
        return False
    try:
        return (
            "needs_more" not in PROGRAM.ask("judge", file.metadata, file.tensors | right).metadata
        )
    except ValueError:
        return False


def cases(
    op: str,
    *,
    classes: str | Iterable[str] = (),
    seed: int = 0,
    device: Any = None,
    offers: Mapping[str, Any] | None = None,
    dtypes: str | Iterable[Any] | None = None,
    limits: Mapping[str, Any] | None = None,
) -> Iterator[Case]:
    """The aimed cases of the quick level, made one at a time.

    classes: Globs of the classes that are wanted. The default is all but `large`, `successive`
        and `invalid`, without the cases that `Case.check` cannot judge from one call.
    device, offers, dtypes, limits: As for `kernel`.
    """
    offer = offer_of(op, offers, dtypes, limits)
    texts = {"op": op, "offers": to_json([offer] if len(offer) > 1 else [])}
    counts = PROGRAM.ask_for_json("classes", level='"quick"', **texts)
    names = matching(counts, classes)

    def generate() -> Iterator[Case]:
        for name in names:
            for index in range(counts[name] if classes or name not in _ONLY_BY_NAME else 0):
                place = {"class": name, "index": str(index), "seed": str(seed)}
                file = PROGRAM.ask("case", texts | place)
                if "case" in file.metadata and (classes or _is_one_call(file)):
                    yield Case(f"{name}-{index}", file, device)

    return generate()
