"""The two kinds of array that a kernel can work on: NumPy's, and PyTorch's on any device."""

import importlib
import sys
from typing import Any, Protocol

import numpy as np

from ._errors import KernelFault
from ._wire import STORAGE, Array, Tensor

_LIBRARY_NAMES = {
    name: "bfloat16" if name == "BF16" else dtype.name for name, dtype in STORAGE.items()
}
_WIRE_NAMES = {library: wire for wire, library in _LIBRARY_NAMES.items()}


def wire_name(dtype: Any) -> str:
    """The safetensors name for a library's dtype. Any other is left for the suite to refuse."""
    name = str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")
    return _WIRE_NAMES.get(name, name)


class Library(Protocol):
    def dtype(self, dtype: Any) -> Any:
        """The library's dtype for a safetensors name, or for one of its own."""

    def upload(self, memory: Array) -> Any:
        """These bytes, where the kernel can reach them. On the host this is no copy."""

    def download(self, memory: Any) -> Array: ...

    def view(self, memory: Any, dtype: Any, shape: list[int], strides: list[int]) -> Any:
        """A typed view from the start of uploaded bytes. Strides count elements."""

    def synchronize(self) -> None: ...

    def device_name(self) -> str: ...


class NumPy:
    def dtype(self, dtype: Any) -> Any:
        return np.dtype(STORAGE.get(dtype, dtype))

    def upload(self, memory: Array) -> Any:
        return memory

    def download(self, memory: Any) -> Array:
        return np.asarray(memory)

    def view(self, memory: Any, dtype: Any, shape: list[int], strides: list[int]) -> Any:
        return np.ndarray(shape, dtype, memory, 0, [step * dtype.itemsize for step in strides])

    def synchronize(self) -> None:
        pass

    def device_name(self) -> str:
        return "cpu"


class Torch:
    def __init__(self, device: Any) -> None:
        self._torch: Any = importlib.import_module("torch")
        self._device = self._torch.device(device)

    def dtype(self, dtype: Any) -> Any:
        return getattr(self._torch, _LIBRARY_NAMES[dtype]) if isinstance(dtype, str) else dtype

    def upload(self, memory: Array) -> Any:
        return self._torch.from_numpy(memory).to(self._device)

    def download(self, memory: Any) -> Array:
        return np.asarray(memory.cpu())

    def view(self, memory: Any, dtype: Any, shape: list[int], strides: list[int]) -> Any:
        return memory.view(dtype).as_strided(shape, strides)

    def synchronize(self) -> None:
        # torch.accelerator would do for every type, but it needs PyTorch 2.6.
        if self._device.type == "mps":
            self._torch.mps.synchronize()
        elif self._device.type != "cpu":
            getattr(self._torch, self._device.type).synchronize(self._device)

    def device_name(self) -> str:
        if self._device.type == "cuda":
            return str(self._torch.cuda.get_device_name(self._device))
        return str(self._device)


def is_array(value: Any) -> bool:
    torch: Any = sys.modules.get("torch")
    is_tensor = torch is not None and isinstance(value, torch.Tensor)
    return is_tensor or isinstance(value, np.ndarray | np.generic)


def to_array(tensor: Tensor, device: Any) -> Any:
    """A copy, as a NumPy array or else as a PyTorch tensor on the device."""
    values = tensor.values.copy()
    if device is None:
        return values
    library = Torch(device)
    return library.upload(values.view(f"i{values.itemsize}")).view(library.dtype(tensor.dtype))


def to_tensor(name: str, array: Any, declared: str | None, role: str = "output") -> Tensor:
    """An array as it goes on the wire. No value is ever converted."""
    torch: Any = sys.modules.get("torch")
    if torch is not None and isinstance(array, torch.Tensor):
        dtype = str(array.dtype).removeprefix("torch.")
        same_width = getattr(torch, f"int{8 * array.element_size()}")
        bits = array.detach().resolve_neg().view(same_width).cpu().numpy()
    elif isinstance(array, np.ndarray | np.generic):
        dtype = array.dtype.name
        bits = np.asarray(array, array.dtype.newbyteorder("="))
    else:
        raise KernelFault(f"{role} {name}: expected an array, found {type(array).__name__}")

    wire = "U8" if dtype.startswith(("float8_", "float4_")) else _WIRE_NAMES.get(dtype)
    if wire is None:
        raise KernelFault(f"{role} {name}: expected {declared or 'a known dtype'}, found {dtype}")
    # NumPy lacks BF16 and PyTorch can do little with U16 and U64, so integers stand for them.
    if (declared, wire) in (("BF16", "U16"), ("BF16", "I16"), ("U16", "I16"), ("U64", "I64")):
        wire = declared or wire
    return Tensor(wire, bits.view(STORAGE[wire]))
