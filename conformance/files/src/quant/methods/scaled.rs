//! Narrow floats and bytes with scales: `fp8`, `modelopt` and `mxfp4`.

use bitexact_api::Dtype;

use super::scale_suffix;
use crate::StoredTensor;
use crate::quant::Layer;
use crate::quant::config::Config;
use crate::quant::fit::{Claim, Refusal, Stem, malformed};
use crate::quant::layer::Storage;

/// The family of formats with one code to a byte.
pub(super) fn family(codes: &StoredTensor) -> Result<&'static str, Refusal> {
    match codes.dtype {
        Dtype::F8E4M3 => Ok("fp8"),
        Dtype::F8E5M2 => Ok("fp8e5m2"),
        Dtype::F8E4M3Fnuz => Ok("fp8fnuz"),
        Dtype::I8 => Ok("int8"),
        _ => Err(malformed(codes, "FP8 or I8 codes", &codes.layout())),
    }
}

/// Codes in `weight`, with scales for the first of these blocks that fits.
fn bytes(stem: &Stem<'_>, blocks: &[String], pow2: bool) -> Result<Layer, Refusal> {
    let codes = stem.need(".weight")?;
    let family = family(codes)?;
    // In spite of its name, `weight_scale_inv` multiplies too.
    let ending =
        if stem.get(".weight_scale_inv").is_some() { ".weight_scale_inv" } else { ".weight_scale" };
    let suffix = scale_suffix(stem.need(ending)?.dtype, Dtype::F32);
    let pow2 = if pow2 && suffix != "_e8m0" { "_pow2" } else { "" };
    let claim = |block| Claim {
        description: format!("{family}_{block}{suffix}{pow2}").into(),
        shape: codes.shape.clone(),
        endings: vec![("codes", ".weight"), ("scales", ending)],
    };
    stem.first_fit(blocks.iter().map(claim).collect())
}

pub(super) fn fp8(stem: &Stem<'_>, config: &Config) -> Result<Layer, Refusal> {
    let tile = config.get("weight_block_size")?;
    let blocks = match tile.present() {
        None => vec!["tensor".into(), "row".into()],
        Some(_) => {
            let [rows, columns] = tile.pair("the rows and columns of a block")?;
            vec![format!("{}x{}", rows.count()?, columns.count()?)]
        }
    };
    let pow2 = config.get("scale_fmt")?.text().is_ok_and(|format| format == "ue8m0");
    bytes(stem, &blocks, pow2)
}

pub(super) fn modelopt(stem: &Stem<'_>, config: &Config) -> Result<Layer, Refusal> {
    if !matches!(stem.need(".weight")?.dtype, Dtype::U8 | Dtype::F4) {
        return bytes(stem, &["tensor", "row", "128x128", "1x32"].map(String::from), false);
    }
    let algorithm = config.get("quant_algo")?;
    if algorithm.text().is_ok_and(|name| name.contains("AWQ") && !name.contains("FP4")) {
        return Err(algorithm.refuse("FP8, INT8 or NVFP4").into());
    }
    let group = config.get("group_size")?;
    let group = if group.present().is_some() { group.count()? } else { 16 };
    let mut layer = stem.fit(Claim {
        description: if group == 16 { "nvfp4".into() } else { format!("nvfp4_1x{group}").into() },
        shape: stem.unpacked(".weight", 4)?,
        endings: vec![
            ("codes", ".weight"),
            ("scales", ".weight_scale"),
            ("outer", ".weight_scale_2"),
        ],
    })?;
    if let Storage::Described(described) = &mut layer.storage {
        described.has_one_zero = true;
    }
    Ok(layer)
}

pub(super) fn gpt_oss(stem: &Stem<'_>) -> Result<Layer, Refusal> {
    let [codes, scales] = match stem.get("_blocks") {
        Some(_) => ["_blocks", "_scales"],
        None => [".blocks", ".scales"],
    };
    let blocks = stem.need(codes)?;
    let [leading @ .., rows, groups, 16] = blocks.shape() else {
        return Err(malformed(blocks, "U8 [..., rows, groups, 16]", &blocks.layout()));
    };
    stem.fit(Claim {
        description: "gptoss".into(),
        shape: [leading, &[*rows, groups * 32]].concat(),
        endings: vec![("codes", codes), ("scales", scales)],
    })
}
