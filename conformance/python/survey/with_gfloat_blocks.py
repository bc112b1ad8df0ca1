"""gfloat's MX blocks, which follow the OCP specification, and its stochastic rounding."""

from typing import Any

import gfloat
import numpy as np
import torch
from entries import Stored, reader, writer
from gfloat import formats
from names import Format

ELEMENTS = {
    "mxfp6": formats.format_info_ocp_e2m3,
    "mxfp6e3m2": formats.format_info_ocp_e3m2,
    "mxfp4": formats.format_info_ocp_e2m1,
    "mxfp8": formats.format_info_ocp_e4m3,
    "mxfp8e5m2": formats.format_info_ocp_e5m2,
    "fp8": formats.format_info_ocp_e4m3,
    "fp4": formats.format_info_ocp_e2m1,
    "f16": formats.format_info_binary16,
}
E8M0 = formats.format_info_ocp_e8m0
MX = "mxfp4_unpacked mxfp6_unpacked mxfp6e3m2_unpacked mxfp8 mxfp8e5m2"


def encode(info: Any, values: Any, **rounding: Any) -> torch.Tensor:
    codes = gfloat.encode_ndarray(info, gfloat.round_ndarray(info, values, sat=True, **rounding))
    if info.k == 16:
        return torch.from_numpy(codes.astype(np.uint16).view(np.float16))
    return torch.from_numpy(codes.astype(np.uint8))


@writer("ocp", MX, without="nan infinity")
def to_mx(values: torch.Tensor, format: Format) -> Stored:
    info = ELEMENTS[format.family]
    # It takes the logarithm in the type of the values, and only F64 is wide enough.
    blocks = values.double().numpy().reshape(-1, 32)
    scales = np.array([gfloat.compute_scale_amax(info.emax, block) for block in blocks])
    return {
        "codes": encode(info, blocks / scales[:, None]).reshape(values.shape),
        "scales": encode(E8M0, scales).reshape(format.grid(values.shape)),
    }


@reader(MX, dtypes="F32")
def from_mx(stored: Stored, format: Format, shape: list[int], dtype: torch.dtype) -> Any:
    elements = gfloat.decode_ndarray(ELEMENTS[format.family], stored["codes"].long().numpy())
    scales = gfloat.decode_ndarray(E8M0, stored["scales"].long().numpy())
    return torch.from_numpy(elements * scales.repeat(32, axis=1)).float()


def stochastic(format: str, bits: int) -> None:
    dialect = {"rounding": "stochastic", "random_bits": bits}

    @writer(dialect, format, static=True, dtypes="F32", without="nan")
    def round(
        values: torch.Tensor, format: Format, scales: torch.Tensor, random: torch.Tensor
    ) -> Stored:
        codes = encode(
            ELEMENTS[format.family],
            (values / scales).double().numpy(),
            rnd=gfloat.RoundMode.StochasticFastest,
            srbits=random.numpy().astype(np.int64) % 2**bits,
            srnumbits=bits,
        )
        return {"codes": codes}


# As many bits as `cvt.rs` takes for each type.
stochastic("fp4_row_unpacked", 8)
stochastic("fp8_row", 16)
stochastic("f16_row", 13)
