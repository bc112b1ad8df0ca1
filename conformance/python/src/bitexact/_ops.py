"""What a kernel may leave unsaid about each op. An op that is not here works with a dict."""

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
