"""The same arithmetic as `simd`'s, written in PyTorch and fused by `torch.compile`.

Shapes are dynamic, so the code that is checked on the quick level is the code that is timed.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch._inductor.config
from torch import Tensor

import bitexact

# Otherwise a cast to f16 and back is dropped, and the scales are not the stored ones.
torch._inductor.config.emulate_precision_casts = True
LAYOUT, INT8, INT4 = "16_64_48", 16, 64
Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
compiled: Decorator = torch.compile(dynamic=True)


def kernel(op: str, limits: dict[str, Any], dtypes: str | None = None, **offers: Any) -> Decorator:
    return bitexact.kernel(op, device="cpu", offers=offers, dtypes=dtypes, limits=limits, views=())


def pack(codes: Tensor) -> Tensor:
    nibbles = (codes & 15).to(torch.uint8)
    return nibbles[..., 0::2] | nibbles[..., 1::2] << 4


def unpack(packed: Tensor) -> Tensor:
    return torch.stack([packed & 15, packed >> 4], dim=-1).flatten(-2).int()


def quantize_tier(tier: Tensor, limit: int) -> tuple[Tensor, Tensor]:
    scale = (tier.abs().amax(dim=-1) / limit).half()
    divisor = scale.float()[..., None]
    ratio = torch.where(divisor == 0, 0.0, tier / divisor).clamp(-limit, limit)
    # The cast truncates, so adding the float just below a half sends ties away and nothing else.
    return (ratio + torch.where(ratio < 0, -0.49999997, 0.49999997)).int(), scale


def quantize_rows(rows: Tensor) -> dict[str, Tensor]:
    wide, s8 = quantize_tier(rows[..., :INT8], 127)
    narrow, s4 = quantize_tier(rows[..., INT8 : INT8 + INT4], 7)
    return {"lo": pack(wide), "hi": pack(wide >> 4), "q4": pack(narrow), "s8": s8, "s4": s4}


def decode_rows(state: dict[str, Tensor]) -> Tensor:
    wide = (unpack(state["lo"]) | unpack(state["hi"]) << 4 ^ 128) - 128
    narrow = (unpack(state["q4"]) ^ 8) - 8
    tiers = [wide * state["s8"].float()[..., None], narrow * state["s4"].float()[..., None]]
    return torch.nn.functional.pad(torch.cat(tiers, dim=-1), (0, 128 - INT8 - INT4))


compiled_quantize = compiled(quantize_rows)


@kernel("state.quantize", {"min": {"rows": 2}}, layout=LAYOUT)
def state_quantize(state: Tensor) -> dict[str, Tensor]:
    packed = compiled_quantize(state.view(-1, 128))
    return {name: it.view(*state.shape[:-1], *it.shape[1:]) for name, it in packed.items()}


@compiled
def step(
    state: dict[str, Tensor], x: Tensor, decay: Tensor, b: Tensor, c: Tensor
) -> tuple[dict[str, Tensor], Tensor]:
    """One token, for the rows of some heads."""
    update = decode_rows(state) * decay[:, None, None] + b[:, None, :] * x[..., None]
    return quantize_rows(update), (update * c[:, None, :]).sum(dim=-1)


@kernel("state.scan", {"min": {"heads": 2, "rows": 2}}, layout=LAYOUT)
def scan(x: Tensor, dt: Tensor, table: Tensor, layout: str, **given: Tensor) -> dict[str, Tensor]:
    batch, tokens, heads, _ = x.shape

    def by_token(values: Tensor) -> Tensor:
        return values.transpose(0, 1).flatten(1, 2).contiguous()

    def by_head(values: Tensor) -> Tensor:
        ordered = values.float().gather(-1, table.long().expand_as(values))
        return ordered.repeat_interleave(heads // len(table), dim=2)

    z = dt.float() + given["dt_bias"]
    delta = torch.where(z <= 20, (z.exp() + 1).log(), z)
    b, c = by_head(given["B"]) * delta[..., None], by_head(given["C"])
    inputs = [by_token(it) for it in (x.float(), (delta * given["A"]).exp(), b, c)]
    state = {name: given[name].flatten(0, 1) for name in ("lo", "hi", "q4", "s8", "s4")}
    readouts = []
    for token in range(tokens):
        state, readout = step(state, *(it[token] for it in inputs))
        readouts.append(readout.unflatten(0, (batch, heads)))
    y = torch.stack(readouts, dim=1) + x.float() * given["D"].float()[:, None]
    return {"y": y.half(), **{name: it.unflatten(0, (batch, heads)) for name, it in state.items()}}


@compiled
def to_fp8(groups: Tensor) -> tuple[Tensor, Tensor]:
    groups = groups.float()
    peaks = groups.abs().amax(dim=-1, keepdim=True)
    scales = torch.where(peaks == 0, 1.0, peaks / 448)
    return (groups / scales).clamp(-448, 448).to(torch.float8_e4m3fn), scales


GROUPS = {"multiple": {"columns": 128}, "min": {"rows": 2}, "without": ["subnormal"]}


@kernel("quant.quantize", GROUPS, "F32", format="fp8_1x128")
@kernel("quant.quantize", GROUPS, "BF16", format="fp8_1x128")
def quantize(values: Tensor) -> dict[str, Tensor]:
    codes, scales = to_fp8(values.view(-1, 128))
    return {"codes": codes.view(values.shape), "scales": scales.view(len(values), -1)}
