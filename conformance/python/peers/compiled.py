"""The same arithmetic as `simd`'s, written in PyTorch and fused by `torch.compile`.

The axes that vary are dynamic, so the code that is checked is the code that is timed.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch._dynamo
import torch._inductor.config
import torch.fx.experimental._config
from torch import Tensor

import bitexact

# Otherwise a cast to f16 and back is dropped, and the scales are not the stored ones.
torch._inductor.config.emulate_precision_casts = True
# Otherwise it is compiled again whenever two extents stop being equal, and in the end runs eagerly.
torch.fx.experimental._config.use_duck_shape = False
torch._dynamo.config.fail_on_recompile_limit_hit = True
LAYOUT, INT8, INT4 = "16_64_48", 16, 64
# The codes and the scales of the int8 tier, then those of the int4 tier.
Tiers = list[Tensor]
Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
compiled: Decorator = torch.compile


def varying(tensor: Tensor, axes: int = 1) -> Tensor:
    """Marks the leading axes as dynamic. The others are constants, which makes faster code."""
    tensor = tensor.detach()
    torch._dynamo.maybe_mark_dynamic(tensor, list(range(axes)))
    return tensor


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


def quantize_tiers(wide: Tensor, narrow: Tensor) -> Tiers:
    return [*quantize_tier(wide, 127), *quantize_tier(narrow, 7)]


def pack_tiers(wide: Tensor, s8: Tensor, narrow: Tensor, s4: Tensor) -> dict[str, Tensor]:
    return {"lo": pack(wide), "hi": pack(wide >> 4), "q4": pack(narrow), "s8": s8, "s4": s4}


def quantize_rows(rows: Tensor) -> dict[str, Tensor]:
    return pack_tiers(*quantize_tiers(rows[..., :INT8], rows[..., INT8 : INT8 + INT4]))


@compiled
def unpack_tiers(lo: Tensor, hi: Tensor, q4: Tensor, s8: Tensor, s4: Tensor) -> Tiers:
    return [(unpack(lo) | unpack(hi) << 4 ^ 128) - 128, s8, (unpack(q4) ^ 8) - 8, s4]


compiled_pack = compiled(pack_tiers)
compiled_quantize = compiled(quantize_rows)


@kernel("state.quantize", {"min": {"rows": 2}}, layout=LAYOUT)
def state_quantize(state: Tensor) -> dict[str, Tensor]:
    packed = compiled_quantize(varying(state.view(-1, 128)))
    return {name: it.view(*state.shape[:-1], *it.shape[1:]) for name, it in packed.items()}


@compiled
def step(
    tiers: Tiers, x: Tensor, z: Tensor, a: Tensor, b: Tensor, c: Tensor
) -> tuple[Tiers, Tensor]:
    """One token, for the rows of some heads. As in `simd`, the codes stay unpacked in between."""
    delta = torch.where(z <= 20, (z.exp() + 1).log(), z)
    decay, sizes = (delta * a).exp()[:, None, None], [INT8, INT4, 128 - INT8 - INT4]
    updates = [part[:, None] * x[..., None] for part in (b * delta[:, None]).split(sizes, -1)]
    for tier, (codes, scale) in enumerate([tiers[:2], tiers[2:]]):
        updates[tier] = codes * scale.float()[..., None] * decay + updates[tier]
    pairs = zip(updates, c.split(sizes, -1), strict=True)
    wide, narrow, dropped = ((update * part[:, None]).sum(dim=-1) for update, part in pairs)
    return quantize_tiers(*updates[:2]), wide + narrow + dropped


@kernel("state.scan", {"min": {"heads": 2, "rows": 2}}, layout=LAYOUT)
def scan(x: Tensor, dt: Tensor, table: Tensor, layout: str, **given: Tensor) -> dict[str, Tensor]:
    batch, tokens, heads, _ = x.shape

    def by_token(values: Tensor) -> Tensor:
        return values.transpose(0, 1).flatten(1, 2).contiguous()

    def by_head(values: Tensor) -> Tensor:
        ordered = values.float().gather(-1, table.long().expand_as(values))
        return ordered.repeat_interleave(heads // len(table), dim=2)

    xs, zs = by_token(x.float()), by_token(dt.float() + given["dt_bias"])
    bs, cs = by_token(by_head(given["B"])), by_token(by_head(given["C"]))
    a = varying(given["A"].repeat(batch))
    names = ("lo", "hi", "q4", "s8", "s4")
    tiers = unpack_tiers(*(varying(given[name].flatten(0, 1), 2) for name in names))
    readouts = []
    for token in range(tokens):
        tiers = [varying(it, 2) for it in tiers]
        z, b, c = (varying(it[token]) for it in (zs, bs, cs))
        tiers, readout = step(tiers, varying(xs[token], 2), z, a, b, c)
        readouts.append(readout.unflatten(0, (batch, heads)))
    state = compiled_pack(*(varying(it, 2) for it in tiers))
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
    codes, scales = to_fp8(varying(values.view(-1, 128)))
    return {"codes": codes.view(values.shape), "scales": scales.view(len(values), -1)}
