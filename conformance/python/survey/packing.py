"""Packs codes for the libraries that return one to an element."""

import ml_dtypes
import numpy as np
import torch


def nibbles(codes: torch.Tensor) -> torch.Tensor:
    """Two codes to a byte, the even index low."""
    low_bits = codes.view(torch.uint8) & 15
    return low_bits[:, 0::2] | low_bits[:, 1::2] << 4


def from_nibbles(packed: torch.Tensor) -> torch.Tensor:
    return torch.stack([packed & 15, packed >> 4], dim=-1).flatten(1)


def e2m1(elements: torch.Tensor) -> torch.Tensor:
    """The packed codes of numbers that are all E2M1 values."""
    codes = elements.float().numpy().astype(ml_dtypes.float4_e2m1fn).view(np.uint8)
    return nibbles(torch.from_numpy(codes))
