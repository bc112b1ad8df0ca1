"""Check with: bitexact run --exec 'python triton_kernel.py'

With no GPU, set TRITON_INTERPRET=1.
"""

import os

import torch
import triton
import triton.language as tl

import bitexact

DEVICE = "cpu" if os.environ.get("TRITON_INTERPRET") == "1" else "cuda"
BLOCK = 1024
# The interpreter runs one block at a time in Python, so it is spared the largest shapes.
LIMITS = {"max": {"elements": 2**18}} if DEVICE == "cpu" else None


@triton.jit  # type: ignore[untyped-decorator]
def round_to_bf16(source: tl.tensor, target: tl.tensor, count: int, BLOCK: tl.constexpr) -> None:
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside = index < count
    x = tl.load(source + index, mask=inside)
    bits = x.to(tl.uint32, bitcast=True)
    rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
    # Rounding would carry some NaNs into infinity or zero.
    tl.store(target + index, tl.where(x != x, 0x7FC0, rounded).to(tl.int16), mask=inside)


@bitexact.kernel("cast.f32_to_bf16", device=DEVICE, limits=LIMITS)
def to_bf16(x: torch.Tensor, empty: bitexact.Empty) -> torch.Tensor:
    y = empty(x.shape, torch.bfloat16)
    grid = (triton.cdiv(x.numel(), BLOCK),)
    round_to_bf16[grid](x.contiguous(), y.view(torch.int16), x.numel(), BLOCK)
    return y


if __name__ == "__main__":
    bitexact.serve(version=triton.__version__)
