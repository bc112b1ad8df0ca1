"""Triton's interpreter, whose casts to BF16 and FP8 are not those that Triton documents.

Version 3.6 truncates to BF16, sends FP8 ties away from zero, and takes an integer for the bits of
a BF16. A right kernel would be blamed for all of that.
"""

import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from ._wire import Array


class _Float(NamedTuple):
    exponent_bits: int
    fraction_bits: int
    largest: int
    """The code of the largest finite value."""
    has_infinity: bool = True

    @property
    def sign(self) -> int:
        return 1 << (self.exponent_bits + self.fraction_bits)

    @property
    def least_exponent(self) -> int:
        return 2 - (1 << (self.exponent_bits - 1))


_FLOATS = {
    "fp32": _Float(8, 23, 0x7F7FFFFF),
    "fp16": _Float(5, 10, 0x7BFF),
    "bf16": _Float(8, 7, 0x7F7F),
    "fp8e5": _Float(5, 2, 0x7B),
    "fp8e4nv": _Float(4, 3, 0x7E, has_infinity=False),
}


def widen(codes: Array, source: str) -> Array:
    """The exact values of codes, as F64."""
    form = _FLOATS[source]
    codes = codes.astype(np.int64)
    magnitude = codes % form.sign
    field, fraction = np.divmod(magnitude, 1 << form.fraction_bits)
    steps = fraction + np.where(field > 0, 1 << form.fraction_bits, 0)
    exponent = np.maximum(field, 1) - 1 + form.least_exponent - form.fraction_bits
    is_infinite = form.has_infinity & (magnitude == form.largest + 1)
    values = np.where(magnitude > form.largest, np.nan, steps * 2.0**exponent)
    values = np.where(is_infinite, np.inf, values)
    return np.where(codes >= form.sign, -values, values)


def narrow(values: Array, target: str, truncates: bool = False) -> Array:
    """The codes for F64 values. FP8 saturates, as PTX's `cvt.rn.satfinite` does."""
    form = _FLOATS[target]
    magnitude = np.fmin(np.abs(values), 2.0**200)
    exponent = np.frexp(np.maximum(magnitude, 2.0**form.least_exponent))[1].astype(np.int64) - 1
    steps = magnitude * 2.0 ** (form.fraction_bits - exponent)
    steps = np.trunc(steps) if truncates else np.rint(steps)
    codes = ((exponent - form.least_exponent) << form.fraction_bits) + steps.astype(np.int64)
    saturates = target.startswith("fp8") | (truncates & np.isfinite(values))
    codes = np.minimum(codes, np.where(saturates, form.largest, form.largest + 1))
    codes = np.where(np.isnan(values), form.sign - 1, codes + form.sign * np.signbit(values))
    return codes.astype(f"u{form.sign.bit_length() // 8}")


def _interpreter() -> Any:
    """Its module, if Triton has been imported and told to interpret."""
    is_asked_for = os.environ.get("TRITON_INTERPRET", "").lower() in ("1", "true", "on", "y", "yes")
    if not is_asked_for or "triton" not in sys.modules:
        return None
    return importlib.import_module("triton.runtime.interpreter")


def _casts_wrongly(interpreter: Any) -> bool:
    if not hasattr(interpreter, "_convert_float"):
        return False
    tl = interpreter.tl
    probes = [(1.007, tl.bfloat16, 0x3F81), (1.0625, tl.float8e4nv, 0x38)]
    return any(
        interpreter._convert_float(np.array([value], np.float32), tl.float32, dtype, None) != code
        for value, dtype, code in probes
    )


def describe() -> str | None:
    """The backend's device, if its kernels are interpreted."""
    interpreter = _interpreter()
    if interpreter is None:
        return None
    casts = ", with its casts corrected" if _casts_wrongly(interpreter) else ""
    return f"interpreted by Triton {sys.modules['triton'].__version__}{casts}"


@contextmanager
def corrected_triton_casts() -> Iterator[None]:
    """Makes Triton's interpreter round to BF16 and FP8 as Triton documents, inside a `with` block.

    Decorated kernels get this by themselves when bitexact calls them. It does nothing unless the
    interpreter is in use and casts wrongly.
    """
    interpreter = _interpreter()
    if interpreter is None or not _casts_wrongly(interpreter):
        yield
        return
    builder = interpreter.InterpreterBuilder
    own_convert, own_cast = interpreter._convert_float, builder.cast_impl

    def convert(data: Array, source: Any, target: Any, rounding: Any) -> Any:
        if source.name not in _FLOATS or target.name not in _FLOATS:
            return own_convert(data, source, target, rounding)
        values = widen(data.view(f"u{data.itemsize}"), source.name)
        return narrow(values, target.name, truncates="RTZ" in str(rounding))

    def cast(self: Any, source: Any, target: Any) -> Any:
        if target.scalar.is_bf16() and not source.dtype.scalar.is_bf16():
            codes = narrow(source.data.astype(np.float64), "bf16")
            return interpreter.TensorHandle(codes, target.scalar)
        return own_cast(self, source, target)

    interpreter._convert_float, builder.cast_impl = convert, cast
    try:
        yield
    finally:
        interpreter._convert_float, builder.cast_impl = own_convert, own_cast
