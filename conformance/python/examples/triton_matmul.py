"""F16 activations times 4-bit weights with a scale for each 128, through `tl.dot`.

Check with: bitexact run --exec 'python triton_matmul.py'

With no GPU, set TRITON_INTERPRET=1.
"""

import os

import torch
import triton
import triton.language as tl

import bitexact

DEVICE = "cpu" if os.environ.get("TRITON_INTERPRET") == "1" else "cuda"
GROUP = 128
TILE_M = 16
TILE_N = 64
LIMITS: dict[str, object] = {"multiple": {"k": GROUP}}
if DEVICE == "cpu":
    # The interpreter runs one block at a time in Python, so it is spared the largest shapes.
    LIMITS["max"] = {"products": 2**18}


# Triton would otherwise compile again for each kind of M and N: 1, a multiple of 16, or neither.
@triton.jit(do_not_specialize=["M", "N"])  # type: ignore[untyped-decorator]
def multiply_tile(
    x: tl.tensor,
    codes: tl.tensor,
    scales: tl.tensor,
    y: tl.tensor,
    M: int,
    N: int,
    K: int,
    TILE_M: tl.constexpr,
    TILE_N: tl.constexpr,
    GROUP: tl.constexpr,
) -> None:
    tile = tl.program_id(0).to(tl.int64)
    m = (tile // tl.cdiv(N, TILE_N) * TILE_M + tl.arange(0, TILE_M))[:, None]
    n = (tile % tl.cdiv(N, TILE_N) * TILE_N + tl.arange(0, TILE_N))[None, :]
    sums = tl.zeros((TILE_M, TILE_N), tl.float32)
    group = 0
    while group < K // GROUP:
        k = group * GROUP + tl.arange(0, GROUP)
        left = tl.load(x + m * K + k[None, :], mask=m < M, other=0.0)
        # A word holds eight codes, the first lowest, and each has had 8 added.
        words = tl.load(codes + n * (K // 8) + (k // 8)[:, None], mask=n < N, other=0)
        right = ((words >> (k % 8 * 4)[:, None]) & 15) - 8
        scale = tl.load(scales + n * (K // GROUP) + group, mask=n < N, other=0.0)
        sums += tl.dot(left, right.to(tl.float16)) * scale.to(tl.float32)
        group += 1
    tl.store(y + m * N + n, sums.to(tl.float16), mask=(m < M) & (n < N))


@bitexact.kernel(
    "quant.matmul",
    device=DEVICE,
    offers={"format": "ct4_1x128_f16", "dtype": "F16"},
    dtypes="F16",
    limits=LIMITS,
)
def matmul(
    x: torch.Tensor, codes: torch.Tensor, scales: torch.Tensor, empty: bitexact.Empty
) -> dict[str, torch.Tensor]:
    m, k = x.shape
    n = len(codes)
    y = empty((m, n), torch.float16)
    grid = (triton.cdiv(m, TILE_M) * triton.cdiv(n, TILE_N),)
    inputs = [tensor.contiguous() for tensor in (x, codes, scales)]
    multiply_tile[grid](*inputs, y, m, n, k, TILE_M, TILE_N, GROUP)
    return {"y": y}


if __name__ == "__main__":
    bitexact.serve(version=triton.__version__)
