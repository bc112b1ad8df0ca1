//! Offers for a backend that works from the description.

use serde_json::{Value, json};

use super::Catalogue;
use crate::{Dtype, Offer};

/// Among them, these have a row in every built-in dialect.
const FOR_DIALECTS: [&str; 15] = [
    "fp8_1x128",
    "fp8_1x128_pow2",
    "fp8_row",
    "fp8_tensor_inverse",
    "fp8fnuz_row",
    "int8_row",
    "int8_row_azp",
    "uint8_tensor",
    "nvfp4",
    "nvfp4_invouter",
    "mxfp4",
    "awq4_1x32",
    "nbits4_1x32",
    "mlx4_1x64",
    "nf4",
];

const FOR_GIVEN_SCALES: [&str; 6] =
    ["fp8_tensor", "fp8_128x128", "f16_tensor", "int8_row_asym", "nvfp4_swizzled", "mlx4_1x64"];

/// Formats that nobody ships, with blocks and layouts that no listed one has.
fn unusual_formats() -> [Value; 3] {
    let shuffled = json!({"word": "I16", "pack": "n", "order": [2, 0, 1]});
    [
        json!({"like": "int4_3x5_asym", "layout": {"codes": shuffled, "zeros": {"bits": 12}}}),
        json!({"like": "int4_1x24_bf16", "element": "int5", "layout": {"codes": {"arrange": "blocks"}}}),
        json!({"like": "fp8_column", "element": "e3m1"}),
    ]
}

/// What the built-in backends offer for `quant.quantize`, `quant.dequantize` and `quant.repack`:
/// every listed format, every dialect, given scales, and a few unusual descriptions.
pub fn broad_offers() -> Vec<Offer> {
    let catalogue = Catalogue::built_in();
    let listed = catalogue.format_names().into_iter().map(Value::from);
    let all: Vec<Value> = listed.chain(unusual_formats()).collect();
    let offer = |op| Offer::new(op).with_ranks(2..=3);
    let quantize = || offer("quant.quantize").with_dtypes([Dtype::F32, Dtype::BF16, Dtype::F16]);
    vec![
        offer("quant.quantize"),
        // The formats that are benchmarked from BF16. The last one has no specialised loop.
        offer("quant.quantize")
            .with_dtypes([Dtype::BF16])
            .with_attr("format", ["fp8_1x128", "int8_row", "nvfp4", "fp8_1x56_bf16"]),
        quantize()
            .with_attr("format", FOR_DIALECTS)
            .with_attr("dialect", catalogue.dialect_names()),
        quantize().with_attr("format", unusual_formats()).with_attr("dialect", ["guarded"]),
        quantize().with_attr("format", FOR_GIVEN_SCALES).with_attr("static", [true]),
        offer("quant.dequantize")
            .with_attr("format", all.clone())
            .with_attr("dtype", ["F32", "BF16", "F16"]),
        offer("quant.repack").with_attr("format", all.clone()).with_attr("to", all),
    ]
}
