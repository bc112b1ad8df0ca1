"""The decorator, and one call of a decorated function."""

import inspect
import operator
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from . import _cache
from ._arrays import Library, NumPy, Torch, to_tensor, wire_name
from ._errors import KernelFault, Rejects
from ._memory import Guarded
from ._ops import DEFAULT_DIALECTS, has_16_bit_words, outputs_of
from ._triton import corrected_triton_casts
from ._wire import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])
_VIEWS = ("strided", "offset")


class Empty(Protocol):
    """The type of a kernel's `empty` parameter."""

    def __call__(self, shape: int | Iterable[int], dtype: Any) -> Any:
        """A contiguous array full of poison, between guards that are checked after the call."""


class _Allocator:
    def __init__(self, library: Library) -> None:
        self._library = library
        self.buffers: list[Guarded] = []
        self.nanos = 0

    def __call__(self, shape: int | Iterable[int], dtype: Any) -> Any:
        self._library.synchronize()
        start = time.perf_counter_ns()
        extents = [operator.index(n) for n in (shape if isinstance(shape, Iterable) else [shape])]
        if any(extent < 0 for extent in extents):
            raise ValueError(f"empty: expected extents of at least 0, found {extents}")
        self.buffers.append(Guarded(self._library, dtype, extents))
        self._library.synchronize()
        self.nanos += time.perf_counter_ns() - start
        return self.buffers[-1].array


class Timed:
    """The type of a kernel's `timed` parameter. If `with timed:` is used, only that is timed."""

    def __init__(self, library: Library, empty: _Allocator, starts_cold: bool) -> None:
        self._library, self._empty, self._starts_cold = library, empty, starts_cold
        self._start = 0
        self.nanos: int | None = None

    def _now(self) -> int:
        """On a clock that stands still inside `empty`."""
        self._library.synchronize()
        return time.perf_counter_ns() - self._empty.nanos

    def __enter__(self) -> None:
        if self._starts_cold and self.nanos is None:
            _cache.evict()
        self._start = self._now()

    def __exit__(self, *_: object) -> None:
        self.nanos = (self.nanos or 0) + self._now() - self._start


@dataclass(frozen=True)
class Kernel:
    op: str
    function: Callable[..., Any]
    parameters: Mapping[str, inspect.Parameter]
    device: Any
    offers: Mapping[str, Collection[object]]
    views: Collection[str]
    dtypes: Sequence[str] | None
    limits: Mapping[str, Any] | None

    def offer(self) -> dict[str, Any]:
        """Its entry in the greeting. The suite checks it, and names whatever it does not know."""
        return offer_of(self.op, self.offers, self.dtypes, self.limits)

    def library(self) -> Library:
        return NumPy() if self.device is None else Torch(self.device)

    def declines(self, attrs: Mapping[str, Any]) -> str | None:
        """Why this kernel is not for these attributes, if it is not."""
        for name, offered in self.offers.items():
            if name not in attrs or attrs[name] not in offered:
                return f"{name} = {attrs.get(name)} is not offered"
        return None

    def run(
        self, attrs: Mapping[str, Any], inputs: Mapping[str, Tensor], view: str | None
    ) -> tuple[dict[str, Tensor], int]:
        """The outputs, and the nanoseconds spent in the function."""
        library = self.library()
        view = view if view in self.views else None
        buffers = {
            name: Guarded(library, tensor.dtype, tensor.values.shape, tensor.values, view)
            for name, tensor in inputs.items()
        }
        empty = _Allocator(library)
        cold = _cache.starts_cold(inputs.values())
        whole, timed = Timed(library, empty, cold), Timed(library, empty, cold)
        given = {**attrs, **{name: buffer.array for name, buffer in buffers.items()}}
        if self.op == "quant.matmul" and "bias" not in inputs:
            given["bias"] = None
        arguments = self._arguments(given, {"empty": empty, "timed": timed})

        with corrected_triton_casts(), whole:
            result = self.function(**arguments)

        outputs = named_outputs(self.op, attrs, result)
        for name, buffer in buffers.items():
            # An input that shares its name with an output may be updated in place.
            buffer.check(f"input {name}", writable=name in outputs)
        for number, buffer in enumerate(empty.buffers, 1):
            buffer.check(f"buffer {number} from empty()", writable=True)
        return outputs, (whole if timed.nanos is None else timed).nanos or 0

    def _arguments(self, given: dict[str, Any], helpers: dict[str, Any]) -> dict[str, Any]:
        arguments = {}
        for name, parameter in self.parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                arguments.update(given)
            elif name in helpers:
                arguments[name] = helpers[name]
            elif name in given:
                arguments[name] = given[name]
            elif parameter.default is parameter.empty:
                found = ", ".join(given) or "nothing"
                raise Rejects(f"expected an input or attribute named {name}, found {found}")
        return arguments


def named_outputs(op: str, attrs: Mapping[str, Any], result: Any) -> dict[str, Tensor]:
    """What a kernel has returned, as it goes on the wire."""
    declared = outputs_of(op, attrs)
    if not isinstance(result, Mapping):
        arrays = result if isinstance(result, tuple) else (result,)
        if len(arrays) != len(declared):
            expected = ", ".join(declared) or "a dict"
            expected += ", or a dict" if None in declared.values() else ""
            raise KernelFault(f"outputs: expected {expected}, found {len(arrays)} unnamed")
        result = dict(zip(declared, arrays, strict=True))
    outputs = {name: to_tensor(name, array, declared.get(name)) for name, array in result.items()}
    for name in outputs.keys() & {"scales", "zeros"} if op.startswith("quant.") else ():
        if outputs[name].dtype == "U16" and not has_16_bit_words(op, attrs, name):
            outputs[name] = Tensor("BF16", outputs[name].values)
    return outputs


def offer_of(
    op: str,
    offers: Mapping[str, Any] | None,
    dtypes: str | Iterable[Any] | None,
    limits: Mapping[str, Any] | None,
) -> dict[str, Any]:
    """An entry of a greeting's `offers`, from the options of `kernel`."""
    entry: dict[str, Any] = {"op": op}
    for name, values in (offers or {}).items():
        # Only the quant ops and `precision` take descriptions. For others, a dict offers its keys.
        takes_objects = op.startswith("quant.") or name == "precision"
        is_description = takes_objects and isinstance(values, Mapping)
        is_one = is_description or isinstance(values, str) or not isinstance(values, Iterable)
        entry.setdefault("attrs", {})[name] = [values] if is_one else list(values)
    if dtypes is not None:
        is_list = isinstance(dtypes, Iterable) and not isinstance(dtypes, str)
        entry["dtypes"] = [wire_name(dtype) for dtype in (dtypes if is_list else [dtypes])]
    if limits is not None:
        entry["limits"] = dict(limits)
    return entry


REGISTERED: list[Kernel] = []


def kernel(
    op: str,
    *,
    device: Any = None,
    offers: Mapping[str, Any] | None = None,
    dtypes: str | Iterable[Any] | None = None,
    limits: Mapping[str, Any] | None = None,
    views: Collection[str] = _VIEWS,
) -> Callable[[Function], Function]:
    """Registers a function as an implementation of `op`, and leaves the function as it is.

    The function's parameters name the inputs and attributes that it wants. One named `empty`
    gets an allocator of guarded outputs, and one named `timed` a context manager for the part
    that benchmarks should time. It returns an array, a tuple of them in the order of the op's
    signature, or a dict.

    device: None for NumPy arrays, or a PyTorch device such as "cpu" or "cuda" for tensors.
    offers: For each attribute, the value or list of values that the function implements. A
        function that neither takes nor offers a dialect attribute follows our default.
    dtypes: The dtypes that it takes its main float input in, as "BF16" or torch.bfloat16. The
        default is F32.
    limits: The shapes and values that it takes, as in {"rank": [2], "multiple": {"columns": 128},
        "min": {"rows": 1}, "max": {"elements": 2**20}, "without": ["nan", "subnormal"]}.
    views: The layouts that its inputs may have besides the plain one.
    """
    if not isinstance(op, str):
        raise TypeError('expected the name of an op, as in @bitexact.kernel("cast.f32_to_f16")')
    if not set(views) <= set(_VIEWS):
        raise ValueError(f"views: expected some of {list(_VIEWS)}, found {views!r}")
    offer = offer_of(op, offers, dtypes, limits)

    def register(function: Function) -> Function:
        parameters = inspect.signature(function).parameters
        kinds = {parameter.kind for parameter in parameters.values()}
        if kinds & {inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.VAR_POSITIONAL}:
            raise TypeError(f"{op}: expected parameters that can be passed by name")
        offered: dict[str, Collection[object]] = {}
        for name, default in DEFAULT_DIALECTS.get(op, {}).items():
            if name not in parameters and inspect.Parameter.VAR_KEYWORD not in kinds:
                offered[name] = [default]
        offered |= offer.get("attrs", {})
        names = offer.get("dtypes")
        REGISTERED.append(Kernel(op, function, parameters, device, offered, views, names, limits))
        return function

    return register


def kernels_of(functions: Iterable[object]) -> list[Kernel]:
    """The registrations of these functions."""
    kernels = []
    for function in functions:
        found = [kernel for kernel in REGISTERED if kernel.function is function]
        if not found:
            raise TypeError(f"expected a function with @bitexact.kernel, found {function!r}")
        kernels += found
    return kernels


def offering(kernels: Sequence[Kernel]) -> list[Kernel]:
    """Those that make an offer. An op that nothing limits needs none, and may decline values."""
    limited = {kernel.op for kernel in kernels if len(kernel.offer()) > 1}
    return [kernel for kernel in kernels if kernel.op in limited]
