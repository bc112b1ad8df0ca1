"""What a kernel may leave unsaid about each op. An op that is not here works with a dict."""

from collections.abc import Mapping
from typing import Any

_PACKED = {"lo": "U8", "hi": "U8", "q4": "U8", "s8": "F16", "s4": "F16"}

OUTPUTS: dict[str, dict[str, str]] = {
    "cast.f32_to_f16": {"y": "F16"},
    "cast.f32_to_bf16": {"y": "BF16"},
    "cast.f16_to_f32": {"y": "F32"},
    "cast.bf16_to_f32": {"y": "F32"},
    "cast.f16_error": {"max_abs": "F32", "rel_frobenius": "F64"},
    "lens.mean": {"mean": "F32"},
    "table.rows": {"rows": "F32"},
    "patch.scatter": {"weights": "BF16"},
    "state.codes": {"codes": "I8"},
    "state.pack_nibbles": {"packed": "U8"},
    "state.quantize": _PACKED,
    "state.decode": {"state": "F32"},
    "state.scan": {"y": "F16", **_PACKED},
    "b93.encode_uint": {"text": "U8"},
    "b93.decode_uint": {"values": "U64"},
    "b93.pack_f32": {"text": "U8"},
    "b93.unpack_f32": {"values": "F32"},
    "b93.quantize": {"codes": "U16", "scales": "F32"},
    "b93.dequantize": {"values": "F32"},
    "fp8.encode": {"y": "U8"},
    "fp8.decode": {"y": "F32"},
    "gguf.quantize": {"blocks": "U8"},
    "gguf.dequantize": {"values": "F32"},
    "mx.quantize": {"scales": "U8", "codes": "U8"},
    "mx.dequantize": {"values": "F32"},
}
"""Each op's outputs and their dtypes, in the order of its signature."""

DEFAULT_DIALECTS: dict[str, dict[str, str]] = {
    "fp8.encode": {"overflow": "nonfinite"},
    "gguf.quantize": {"dialect": "reference"},
    "mx.quantize": {"scale_rule": "floor", "ties": "even"},
}


def outputs_of(op: str, attrs: Mapping[str, Any]) -> Mapping[str, str | None]:
    """The outputs that a kernel may return without names. A dtype is None if a format decides."""
    dtype = attrs.get("dtype", "F32")
    stored = {"codes": None, "scales": None}
    described: dict[str, Mapping[str, str | None]] = {
        "quant.quantize": stored,
        "quant.repack": stored,
        "quant.dequantize": {"values": dtype},
        "quant.matmul": {"y": dtype},
        "gguf.matmul": {"y": "F32"},
    }
    return OUTPUTS.get(op) or described.get(op, {})


def has_16_bit_words(op: str, attrs: Mapping[str, Any], tensor: str) -> bool:
    """Whether a tensor of a quant op may really be U16. In any other, uint16 stands for BF16."""
    if not op.startswith("quant."):
        return False
    formats = [attrs.get(name) for name in ("format", "to", "x_format")]
    if tensor.endswith("codes"):
        return tensor != "codes" or formats[0] != "bf16"
    layouts = [own.get("layout", {}) for own in formats if isinstance(own, Mapping)]
    words = [layout.get(tensor.removeprefix("x_"), {}).get("word", "") for layout in layouts]
    return tensor == "random" or "U16" in [word.upper() for word in words]
