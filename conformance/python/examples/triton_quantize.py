"""INT8 with a scale for each 128 values. It names no dialect, so the suite infers one.

Check with: bitexact run --exec 'python triton_quantize.py'

With no GPU, set TRITON_INTERPRET=1.
"""

import os

import torch
import triton
import triton.language as tl

import bitexact

DEVICE = "cpu" if os.environ.get("TRITON_INTERPRET") == "1" else "cuda"
GROUP = 128
GROUPS_AT_ONCE = 16
LIMITS: dict[str, object] = {"rank": [2], "multiple": {"columns": GROUP}, "min": {"elements": 1}}
if DEVICE == "cpu":
    # The interpreter runs one block at a time in Python, and widens BF16 subnormals wrongly.
    LIMITS |= {"max": {"elements": 2**15}, "without": ["subnormal"]}


@triton.jit  # type: ignore[untyped-decorator]
def quantize_groups(
    values: tl.tensor,
    codes: tl.tensor,
    scales: tl.tensor,
    count: int,
    GROUPS: tl.constexpr,
    GROUP: tl.constexpr,
) -> None:
    group = tl.program_id(0).to(tl.int64) * GROUPS + tl.arange(0, GROUPS)
    index = group[:, None] * GROUP + tl.arange(0, GROUP)
    inside = group < count
    x = tl.load(values + index, mask=inside[:, None], other=0.0).to(tl.float32)
    # Triton's `/` is approximate on a GPU. The floor keeps a group of zeros from giving NaN.
    scale = tl.div_rn(tl.maximum(tl.max(tl.abs(x), axis=1), 1e-10), 127.0)
    quotient = tl.clamp(tl.div_rn(x, scale[:, None]), -127.0, 127.0)
    # A float this large has no fraction, so the sum rounds to the nearest integer, ties to even.
    rounded = (quotient + 12582912.0) - 12582912.0
    tl.store(codes + index, rounded.to(tl.int8), mask=inside[:, None])
    tl.store(scales + group, scale, mask=inside)


@bitexact.kernel(
    "quant.quantize",
    device=DEVICE,
    offers={"format": "int8_1x128"},
    dtypes=["F32", "BF16", "F16"],
    limits=LIMITS,
)
def quantize(values: torch.Tensor, empty: bitexact.Empty) -> dict[str, torch.Tensor]:
    rows, columns = values.shape
    codes = empty((rows, columns), torch.int8)
    scales = empty((rows, columns // GROUP), torch.float32)
    grid = (triton.cdiv(scales.numel(), GROUPS_AT_ONCE),)
    quantize_groups[grid](values.contiguous(), codes, scales, scales.numel(), GROUPS_AT_ONCE, GROUP)
    return {"codes": codes, "scales": scales}


if __name__ == "__main__":
    bitexact.serve(version=triton.__version__)
