//! The names and settings by which each quantisation method stores a layer.

mod bitsandbytes;
mod compressed_tensors;
mod packed;
mod scaled;

use bitexact_api::Dtype;

use super::Layer;
use super::config::Config;
use super::fit::{Refusal, Stem};
use crate::error::quoted;

/// The values of `quant_method` that are read.
pub(super) const KNOWN: [&str; 10] = [
    "awq",
    "bitsandbytes",
    "compressed-tensors",
    "fbgemm_fp8",
    "fp8",
    "gptq",
    "mlx",
    "modelopt",
    "modelopt_fp4",
    "mxfp4",
];

pub(super) fn layer(stem: &Stem<'_>, config: Option<&Config>) -> Result<Layer, Refusal> {
    let has = |ending| stem.get(ending).is_some();
    let method = config.map(|config| config.method.as_str());
    match (method, config) {
        _ if has(".pre_quant_scale") => Err(Refusal::Unknown(
            "it scales its input by pre_quant_scale, which is not read".into(),
        )),
        // These two need no configuration.
        _ if has("_blocks") || has(".blocks") => scaled::gpt_oss(stem),
        _ if method == Some("bitsandbytes") || has(".weight.absmax") => bitsandbytes::layer(stem),
        (Some("gptq"), Some(config)) => packed::gptq(stem, config),
        (Some("awq"), Some(config)) => packed::awq(stem, config),
        (Some("mlx"), Some(config)) => packed::mlx(stem, config),
        (Some("fp8" | "fbgemm_fp8"), Some(config)) => scaled::fp8(stem, config),
        (Some("modelopt" | "modelopt_fp4"), Some(config)) => scaled::modelopt(stem, config),
        (Some("compressed-tensors"), Some(config)) => compressed_tensors::layer(stem, config),
        _ => Err(unknown(config)),
    }
}

pub(super) fn unknown(config: Option<&Config>) -> Refusal {
    Refusal::Unknown(match config {
        Some(Config { method, .. }) if KNOWN.contains(&method.as_str()) => {
            format!("its tensors are not those of the quant_method {method}")
        }
        Some(Config { method, .. }) => {
            format!("the quant_method {} is none of {}", quoted(method), KNOWN.join(", "))
        }
        None => "it looks quantised, but no config.json beside it has a quantization_config".into(),
    })
}

/// The suffix of a format whose scales have this dtype in place of the usual one.
fn scale_suffix(found: Dtype, usual: Dtype) -> &'static str {
    match found {
        _ if found == usual => "",
        Dtype::F32 => "_f32",
        Dtype::F16 => "_f16",
        Dtype::BF16 => "_bf16",
        Dtype::U8 | Dtype::F8E8M0 => "_e8m0",
        _ => "",
    }
}
