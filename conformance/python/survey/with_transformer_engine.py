"""TransformerEngine's reference quantisers, which are plain PyTorch."""

from functools import partial
from types import SimpleNamespace

import torch
from entries import Stored, writer
from installed import definitions
from names import Format

FOLDER = "transformer_engine/pytorch/custom_recipes"

current = definitions(
    "transformer-engine",
    f"{FOLDER}/reference_current_scaling.py",
    "_scale_from_amax_tensor compute_scale _quantize",
)
nvfp4 = definitions(
    "transformer-engine",
    f"{FOLDER}/reference_nvfp4.py",
    "cast_to_fp4x2 _quantize_blockwise_reference",
)


@writer("transformer-engine", "fp8_tensor_inverse fp8_tensor_inverse_pow2 fp8e5m2_tensor_inverse")
def to_fp8(values: torch.Tensor, format: Format) -> Stored:
    quantizer = SimpleNamespace(
        dtype=format.fp8,
        eps=0.0,
        pow_2_scales=format.has("pow2"),
        compute_scale=partial(current.compute_scale, None),
        with_amax_reduction=False,
        rowwise_usage=True,
        columnwise_usage=False,
    )
    # It returns the reciprocal of the multiplier. The format stores the multiplier itself.
    multiplier = quantizer.compute_scale(values, format.fp8, 0.0, quantizer.pow_2_scales)[0]
    return {"codes": current._quantize(quantizer, values)[0], "scales": multiplier.reshape(1, 1)}


@writer("transformer-engine", "nvfp4_invouter")
def to_nvfp4(values: torch.Tensor, format: Format) -> Stored:
    peak = values.abs().max().float()
    codes, scales = nvfp4._quantize_blockwise_reference(
        None, values, peak, 16, 1, pow_2_scales=False, eps=0.0
    )
    # It keeps the peak, from which each reader works out the outer scale in this way.
    outer = torch.div(448 * 6, peak).clamp(max=torch.finfo(torch.float32).max)
    return {"codes": codes, "scales": scales, "outer": outer}
