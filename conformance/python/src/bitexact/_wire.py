"""Frames of the backend protocol: a u64 length, then one safetensors file."""

import json
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# NumPy has no BF16, so its bits travel as u16.
STORAGE: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype("?"),
    **{
        f"{kind}{bits}": np.dtype(f"<{kind.lower()}{bits // 8}")
        for kind in "UIF"
        for bits in (8, 16, 32, 64)
        if (kind, bits) != ("F", 8)
    },
    "BF16": np.dtype("<u2"),
}


@dataclass(frozen=True)
class Tensor:
    dtype: str
    """The safetensors name."""
    values: Array


@dataclass(frozen=True)
class Frame:
    metadata: dict[str, str]
    tensors: dict[str, Tensor] = field(default_factory=dict)


def to_json(value: Any) -> str:
    """JSON for attributes or offers, which may hold NumPy numbers, sets and ranges."""
    return json.dumps(value, default=lambda own: own.tolist() if hasattr(own, "tolist") else [*own])


def read_frame(stream: BinaryIO) -> bytes | None:
    """The next frame's file, or None if the stream ends between frames."""
    prefix = stream.read(8)
    if not prefix:
        return None
    length = int.from_bytes(prefix, "little")
    if len(prefix) < 8 or length >> 40:
        raise ValueError(f"expected the length of a frame, found {prefix!r}")
    file = stream.read(length)
    if len(file) < length:
        raise ValueError(f"expected a frame of {length} bytes, found {len(file)}")
    return file


def write_frame(stream: BinaryIO, frame: Frame) -> None:
    parts = encode(frame)
    stream.write(sum(len(part) for part in parts).to_bytes(8, "little"))
    stream.writelines(parts)
    stream.flush()


def decode(file: bytes) -> Frame:
    """Reads a safetensors file. The arrays are read-only views of it."""
    data_start = 8 + int.from_bytes(file[:8], "little")
    header = json.loads(file[8:data_start])
    metadata = header.pop("__metadata__", None) or {}
    data = memoryview(file)[data_start:]
    tensors = {}
    for name, entry in header.items():
        dtype, (start, end) = entry["dtype"], entry["data_offsets"]
        if dtype not in STORAGE:
            raise ValueError(f"tensor {name}: expected one of {', '.join(STORAGE)}, found {dtype}")
        values = np.frombuffer(data[start:end], STORAGE[dtype])
        tensors[name] = Tensor(dtype, values.reshape(entry["shape"]))
    return Frame(metadata, tensors)


def encode(frame: Frame) -> list[memoryview]:
    """The pieces of a safetensors file, so that large outputs are not copied to join them."""
    # An exception's text may hold lone surrogates, which are not valid in the header.
    texts = {
        key: text.encode(errors="backslashreplace").decode() for key, text in frame.metadata.items()
    }
    header: dict[str, object] = {"__metadata__": texts}
    data, offset = [], 0
    for name, tensor in frame.tensors.items():
        raw = np.ascontiguousarray(tensor.values, STORAGE[tensor.dtype]).reshape(-1).view(np.uint8)
        span = [offset, offset + raw.size]
        header[name] = {"dtype": tensor.dtype, "shape": tensor.values.shape, "data_offsets": span}
        data.append(raw.data)
        offset += raw.size
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return [memoryview(len(text).to_bytes(8, "little") + text), *data]
