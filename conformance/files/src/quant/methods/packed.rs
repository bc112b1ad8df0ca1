//! Integers packed into words: GPTQ, AWQ and MLX.

use bitexact_api::Dtype;
use serde_json::json;

use super::scale_suffix;
use crate::json::{Field, Json};
use crate::quant::Layer;
use crate::quant::config::Config;
use crate::quant::fit::{Claim, Refusal, Stem, malformed};
use crate::{Problem, StoredTensor, limits};

const PARTS: [(&str, &str); 4] =
    [("codes", ".qweight"), ("scales", ".scales"), ("zeros", ".qzeros"), ("g_idx", ".g_idx")];

/// A `group_size`, of which −1 stands for a whole row.
fn group(field: &Field<'_>) -> Result<Option<usize>, Problem> {
    match field.integer()? {
        -1 => Ok(None),
        _ => field.within(1..=usize::MAX).map(Some),
    }
}

fn block(group: Option<usize>) -> String {
    group.map_or("row".to_owned(), |group| format!("1x{group}"))
}

fn two_axes(tensor: &StoredTensor) -> Result<[usize; 2], Refusal> {
    tensor.shape().try_into().map_err(|_| malformed(tensor, "two axes", &tensor.layout()))
}

/// Whether a `g_idx` says anything other than that columns are in order.
pub(super) fn reorders(
    g_idx: Option<&StoredTensor>,
    group: Option<usize>,
) -> Result<bool, Refusal> {
    let Some(g_idx) = g_idx else { return Ok(false) };
    if g_idx.dtype != Dtype::I32 || g_idx.len() > limits::WINDOW_VALUES {
        let expected = format!("I32 groups of at most {} columns", limits::WINDOW_VALUES);
        return Err(malformed(g_idx, &expected, &g_idx.layout()));
    }
    let stored = g_idx.read()?;
    let groups = stored.values::<i32>().unwrap_or_default();
    let size = group.unwrap_or(groups.len()).max(1);
    let count = groups.len().div_ceil(size);
    if let Some(at) = groups.iter().position(|&of| !usize::try_from(of).is_ok_and(|of| of < count))
    {
        let found = format!("{} at index {at}", groups[at]);
        return Err(malformed(g_idx, &format!("one of {count} groups"), &found));
    }
    Ok(groups.iter().enumerate().any(|(column, &of)| of as usize != column / size))
}

pub(super) fn gptq(stem: &Stem<'_>, config: &Config) -> Result<Layer, Refusal> {
    let version = config.any(["checkpoint_format", "format"])?;
    let version = match version.present().map(|_| version.text()).transpose()? {
        None | Some("gptq") if !config.has("is_marlin_format") => "",
        Some("gptq_v2") => "_v2",
        _ => return Err(version.refuse("gptq or gptq_v2").into()),
    };
    let [words, rows] = two_axes(stem.need(".qweight")?)?;
    let scales = stem.need(".scales")?;
    let mut bits = config.get("bits")?.within(2..=8)?;
    let mut group = group(&config.get("group_size")?)?;
    // GPTQModel picks layers by regular expression for other settings, which the shapes also give.
    if config.has("dynamic") {
        let [groups, zero_words] = two_axes(stem.need(".qzeros")?)?;
        bits = (zero_words * 32 / rows.max(1)).clamp(2, 8);
        let columns = words * 32 / bits;
        if group.map_or(1, |group| columns.div_ceil(group)) != groups {
            group = Some((columns / groups.max(1)).max(1));
        }
    }
    let g_idx = stem.get(".g_idx");
    if config.has("desc_act") && group.is_some() {
        stem.need(".g_idx")?;
    }
    let columns = g_idx.map_or(words * 32 / bits, StoredTensor::len);
    let order = if reorders(g_idx, group)? { "_gidx" } else { "" };
    let (block, scale) = (block(group), scale_suffix(scales.dtype, Dtype::F16));
    stem.fit(Claim {
        description: format!("gptq{bits}_{block}{scale}{version}{order}").into(),
        shape: vec![rows, columns],
        endings: PARTS.into(),
    })
}

pub(super) fn awq(stem: &Stem<'_>, config: &Config) -> Result<Layer, Refusal> {
    let version = config.any(["version", "format"])?;
    if version.present().is_some() && !version.text()?.eq_ignore_ascii_case("gemm") {
        return Err(version.refuse("gemm").into());
    }
    config.any(["bits", "w_bit"])?.within(4..=4)?;
    let block = block(group(&config.any(["group_size", "q_group_size"])?)?);
    let [columns, words] = two_axes(stem.need(".qweight")?)?;
    let scale = scale_suffix(stem.need(".scales")?.dtype, Dtype::F16);
    stem.fit(Claim {
        description: format!("awq4_{block}{scale}").into(),
        shape: vec![words * 8, columns],
        endings: PARTS.into(),
    })
}

pub(super) fn mlx(stem: &Stem<'_>, config: &Config) -> Result<Layer, Refusal> {
    // A layer may have settings of its own, under its name.
    let own = config.get(stem.name)?;
    let has_own = matches!(own.present(), Some(Json::Object(_)));
    let setting = |key| match own.get(key) {
        Ok(field) if field.present().is_some() || key == "mode" && has_own => Ok(field),
        _ => config.get(key),
    };
    let bits = setting("bits")?.within(2..=8)?;
    let group = setting("group_size")?.count()?;
    let scale = scale_suffix(stem.need(".scales")?.dtype, Dtype::F16);
    let mode = setting("mode")?;
    let description = match mode.present().map(|_| mode.text()).transpose()? {
        None | Some("affine") => format!("mlx{bits}_1x{group}{scale}").into(),
        Some(name @ ("mxfp4" | "mxfp8")) => name.into(),
        Some("nvfp4") => json!({"like": "nvfp4", "outer": "none"}),
        Some(_) => return Err(mode.refuse("affine, mxfp4, mxfp8 or nvfp4").into()),
    };
    stem.fit(Claim {
        description,
        shape: stem.unpacked(".weight", bits)?,
        endings: vec![("codes", ".weight"), ("scales", ".scales"), ("zeros", ".biases")],
    })
}
