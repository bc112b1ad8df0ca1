"""Small inputs on which quantisers differ: ties in the input's dtype, and unusual blocks."""

from dataclasses import dataclass
from itertools import combinations

import ml_dtypes
import numpy as np
import torch
from names import Format

from bitexact._wire import Array

KINDS = (
    "inexact", "exact", "zero", "tiny", "inexact", "positive", "power", "minus-zero", "small",
    "constant", "inexact", "negative", "power", "both-peaks", "wide", "above",
)  # fmt: skip
"""What blocks hold, in turn. `exact` has a scale that is a power of two, and so has true ties."""


@dataclass(frozen=True)
class Ladder:
    """In steps of the scale: where a block ends, and the ties between its codes."""

    lowest: float
    highest: float
    ties: Array


def _midpoints(values: Array) -> Array:
    values = np.unique(values[np.isfinite(values)])
    return np.asarray((values[1:] + values[:-1]) / 2)


def elements_of(dtype: str) -> Array:
    type = np.dtype(getattr(ml_dtypes, dtype, dtype))
    codes = np.arange(2 ** ml_dtypes.finfo(type).bits, dtype=f"u{type.itemsize}")
    return codes.view(type).astype(np.float64)


def ladder(format: Format, dialect: object, rng: np.random.Generator) -> Ladder:
    """Only the aim depends on this. If it is wrong for a library, a vector is weaker, not false."""
    if format.float_element:
        elements = elements_of(format.float_element)
        top = elements[np.isfinite(elements)].max()
        return Ladder(-top, top, _midpoints(elements))
    if dialect == "bitsandbytes":
        from bitsandbytes.functional import get_4bit_type

        table = get_4bit_type(format.family.removeprefix("bnb"), "cpu")
        return Ladder(-1, 1, _midpoints(table.double().numpy()))
    span = 2**format.bits - 1
    ties = np.arange(-span, span) + 0.5
    if format.is_asymmetric and dialect != "gptq-symmetric":
        below = int(rng.integers(1, span))
        # Half a step more makes the zero point a tie too.
        shift = rng.choice([0, 0.5]) if format.family[:3] != "mlx" else 0
        return Ladder(-below - shift, span - below - shift, ties)
    if format.family.startswith("nbits"):
        top = (span + 1) / 2
    elif dialect in ("torchao", "compressed-tensors", "gptq-symmetric"):
        top = span / 2
    else:
        top = span // 2
    return Ladder(-top, top, ties)


def narrowed(values: Array, dtype: torch.dtype, moves: Array | int = 0) -> Array:
    """Rounded to the dtype, then moved by that many of its steps, unless zero."""
    tensor = torch.tensor(values).to(dtype)
    bits = tensor.view(torch.int32 if dtype == torch.float32 else torch.int16)
    moved = (bits + torch.tensor(moves).to(bits.dtype)).view(dtype)
    return np.asarray(torch.where((tensor != 0) & moved.isfinite(), moved, tensor).double().numpy())


def inexact_step(top: float, dtype: torch.dtype, rng: np.random.Generator) -> float:
    """A step whose peak tells `a/D` from `a*(1/D)` and from `1/(D/a)`, if any peak does."""
    peaks = narrowed(rng.uniform(1, 2, 256) * 2.0 ** rng.integers(-3, 4), dtype).astype("f")
    one, target = np.float32(1), np.float32(top)
    quotients = peaks / target
    told = (quotients != peaks * (one / target)) * 2 + (quotients != one / (target / peaks))
    return float(peaks[told.argmax()]) / top


def block(
    kind: str, size: int, step: float, ladder: Ladder, dtype: torch.dtype, rng: np.random.Generator
) -> Array:
    """Ties and their neighbours between the block's ends, changed as `kind` says."""
    low, high = narrowed(np.array([ladder.lowest, ladder.highest]) * step, dtype)
    ties = ladder.ties[(ladder.ties > ladder.lowest) & (ladder.ties < ladder.highest)]
    moves = rng.choice([-1, 0, 0, 0, 1], size)
    values = narrowed(rng.choice(ties, size) * step, dtype, moves).clip(low, high)
    # Symmetric formats get one peak, of either sign.
    is_symmetric = ladder.lowest == -ladder.highest
    ends = [rng.choice([low, high])] if is_symmetric and kind != "both-peaks" else [low, high]
    specials = [*ends, 0.0, -0.0, -step / 2**11][:size]
    values[rng.permutation(size)[: len(specials)]] = specials
    match kind:
        case "zero" | "minus-zero":
            values[:] = 0.0 if kind == "zero" else -0.0
        case "constant":
            values[:] = high
        case "positive":
            values = abs(values) + high / 4
        case "negative":
            values = -abs(values) - high / 4
        case "wide":
            values[1:] *= 2.0 ** -rng.integers(0, 20, size - 1)
        case "above":
            # An F32 logarithm misses that this peak needs the next power of two.
            peak = abs(values).argmax()
            values[peak] = narrowed(values[peak, None], dtype, 2)[0]
        case "power":
            # The peak is next to one where a power-of-two scale changes.
            peak = abs(values).argmax()
            binade = 2 ** np.floor(np.log2(abs(values[peak])))
            edge = rng.choice([abs(values[peak])] * 3 + [binade * 1.75, binade * 2])
            values[peak] = narrowed(np.array([edge]), dtype, int(rng.choice([-1, 1, 1])))[0]
    return narrowed(values, dtype)


def step_of(
    kind: str, format: Format, ladder: Ladder, dtype: torch.dtype, rng: np.random.Generator
) -> float:
    has_f16 = dtype == torch.float16 or format.scale_dtype == "F16"
    top = ladder.highest - ladder.lowest if format.is_asymmetric else ladder.highest
    if kind in ("tiny", "small"):
        # Under every floor on the peak, and under only the highest.
        peak = 2.0**-17 if kind == "small" else 2.0**-22 if has_f16 else 2.0**-45
        return float(peak * rng.uniform(1, 1.3) / top)
    if kind == "above" and format.has_power_of_two_scales:
        return 2.0**-17
    if kind in ("exact", "power", "above") or (
        format.has_power_of_two_scales and rng.random() < 0.5
    ):
        return float(2.0 ** -rng.integers(5, 12))
    return inexact_step(top, dtype, rng)


def orders_told_apart(steps: Array) -> int:
    """The fewest blocks on which two ways of writing `g*a/6` give different E4M3 scales."""
    a, sixth = (steps * 6).astype("f"), np.float32(1 / 6)
    g = np.float32(448 * 6) / a.max()
    if g == 1 / a.max() * np.float32(448 * 6):
        return -1  # The two ways to `g` should differ too.
    orders = g * (a / 6), g * (a * sixth), a * (g * sixth)
    scales = [order.astype(ml_dtypes.float8_e4m3fn) for order in orders]
    return min(int((first != second).sum()) for first, second in combinations(scales, 2))


def nvfp4_steps(count: int, rng: np.random.Generator) -> Array:
    """E4M3 values and ties under one outer scale, the largest first, and some that vanish."""
    scales = elements_of("float8_e4m3fn")[1:127]
    steps = np.where(
        rng.random(count) < 0.5, rng.choice(scales, count), rng.choice(_midpoints(scales), count)
    )
    steps[0] = 448
    steps[3::16] = 2.0**-12
    steps[8::16] = 2.0**-8
    return np.asarray(
        max((steps * unit for unit in rng.uniform(0.01, 0.02, 64)), key=orders_told_apart)
    )


def matrix(
    format: Format,
    dialect: object,
    shape: list[int],
    dtype: torch.dtype,
    kinds: tuple[str, ...],
    rng: np.random.Generator,
) -> tuple[torch.Tensor, torch.Tensor]:
    """The values, and the step that each block's ties were aimed at."""
    rows, columns = format.block_in(shape)
    values, steps = np.empty(shape), np.empty(format.grid(shape))
    shared = nvfp4_steps(steps.size, rng) if format.family == "nvfp4" else None
    for index, (down, across) in enumerate(np.ndindex(steps.shape)):
        kind, rungs = kinds[index % len(kinds)], ladder(format, dialect, rng)
        step = step_of(kind, format, rungs, dtype, rng) if shared is None else shared[index]
        if shared is not None and step > shared[0] / 2:
            kind = "inexact"  # So that no block outgrows the first.
        part = values[down * rows :, across * columns :][:rows, :columns]
        part[:] = block(kind, part.size, step, rungs, dtype, rng).reshape(part.shape)
        steps[down, across] = step
    return torch.tensor(values).to(dtype), torch.tensor(steps).float()
