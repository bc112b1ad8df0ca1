"""Under `bitexact bench`, a large case is timed from a cold cache, as built-in backends are."""

import functools
import os
from collections.abc import Iterable

import numpy as np

from ._wire import Array, Tensor


def starts_cold(inputs: Iterable[Tensor]) -> bool:
    size = sum(tensor.values.nbytes for tensor in inputs)
    return "BITEXACT_COLD_CACHE" in os.environ and size >= 1 << 20


@functools.cache
def _other_data() -> Array:
    return np.ones(128 << 20, np.uint8)


def evict() -> None:
    """Fills the processor's caches with other data, by reading a byte of each line."""
    _other_data()[::64].max()
