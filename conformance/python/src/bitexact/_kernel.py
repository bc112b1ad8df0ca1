"""The decorator, and one call of a decorated function."""

import inspect
import operator
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from ._arrays import Library, NumPy, Torch, to_tensor, wire_name
from ._errors import KernelFault, Rejects
from ._memory import Guarded
from ._ops import OUTPUTS, DEFAULT_DIALECTS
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
        entry: dict[str, Any] = {"op": self.op}
        if self.offers:
            entry["attrs"] = {name: list(values) for name, values in self.offers.items()}
        if self.dtypes is not None:
            entry["dtypes"] = list(self.dtypes)
        if self.limits is not None:
            entry["limits"] = dict(self.limits)
        return entry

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
        arguments = self._arguments({**attrs, **{n: b.array for n, b in buffers.items()}}, empty)

        library.synchronize()
        start = time.perf_counter_ns()
        result = self.function(**arguments)
        library.synchronize()
        nanos = time.perf_counter_ns() - start - empty.nanos

        outputs = self._outputs(result)
        for name, buffer in buffers.items():
            # An input that shares its name with an output may be updated in place.
            buffer.check(f"input {name}", writable=name in outputs)
        for number, buffer in enumerate(empty.buffers, 1):
            buffer.check(f"buffer {number} from empty()", writable=True)
        return outputs, nanos

    def _arguments(self, given: dict[str, Any], empty: Empty) -> dict[str, Any]:
        arguments = {}
        for name, parameter in self.parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                arguments.update(given)
            elif name == "empty":
                arguments[name] = empty
            elif name in given:
                arguments[name] = given[name]
            elif parameter.default is parameter.empty:
                found = ", ".join(given) or "nothing"
                raise Rejects(f"expected an input or attribute named {name}, found {found}")
        return arguments

    def _outputs(self, result: Any) -> dict[str, Tensor]:
        declared = OUTPUTS.get(self.op, {})
        if not isinstance(result, Mapping):
            arrays = result if isinstance(result, tuple) else (result,)
            if len(arrays) != len(declared):
                expected = ", ".join(declared) or "a dict"
                raise KernelFault(f"outputs: expected {expected}, found {len(arrays)} unnamed")
            result = dict(zip(declared, arrays, strict=True))
        return {name: to_tensor(name, array, declared.get(name)) for name, array in result.items()}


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
    gets an allocator of guarded outputs. It returns an array, a tuple of them in the order of
    the op's signature, or a dict.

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
    names = None
    if dtypes is not None:
        is_list = isinstance(dtypes, Iterable) and not isinstance(dtypes, str)
        names = [wire_name(dtype) for dtype in (dtypes if is_list else [dtypes])]

    def register(function: Function) -> Function:
        parameters = inspect.signature(function).parameters
        kinds = {parameter.kind for parameter in parameters.values()}
        if kinds & {inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.VAR_POSITIONAL}:
            raise TypeError(f"{op}: expected parameters that can be passed by name")
        offered: dict[str, Collection[object]] = {}
        for name, default in DEFAULT_DIALECTS.get(op, {}).items():
            if name not in parameters and inspect.Parameter.VAR_KEYWORD not in kinds:
                offered[name] = [default]
        for name, values in (offers or {}).items():
            # Only the quant ops take descriptions. For the others, a dict offers its keys.
            is_description = isinstance(values, Mapping) and op.startswith("quant.")
            is_one = is_description or isinstance(values, str) or not isinstance(values, Iterable)
            offered[name] = [values] if is_one else list(values)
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
