//! compressed-tensors, whose `config_groups` each give a scheme.
//!
//! A group picks its layers by class or regular expression. Here a layer takes the first scheme
//! that its tensors fit.

use bitexact_api::Dtype;
use serde_json::{Value, json};

use super::packed::reorders;
use super::scale_suffix;
use super::scaled::family;
use crate::json::{Field, Json};
use crate::number::{bits_at, integer};
use crate::quant::Layer;
use crate::quant::config::Config;
use crate::quant::fit::{Claim, Refusal, Stem, malformed};
use crate::{Problem, StoredTensor};

/// The `weights` of one group.
struct Scheme {
    bits: usize,
    is_float: bool,
    is_symmetric: bool,
    block: String,
    group: Option<usize>,
}

impl Scheme {
    fn read(weights: &Field<'_>) -> Result<Self, Problem> {
        let strategy = weights.get("strategy")?;
        let mut group = None;
        let block = match strategy.text()? {
            "tensor" => "tensor".to_owned(),
            "channel" => "row".to_owned(),
            "group" | "tensor_group" => {
                format!("1x{}", group.insert(weights.get("group_size")?.count()?))
            }
            "block" => match weights.get("block_structure")? {
                field if field.text().is_ok() => field.text()?.to_owned(),
                field => {
                    let [rows, columns] = field.pair("the rows and columns of a block")?;
                    format!("{}x{}", rows.count()?, columns.count()?)
                }
            },
            _ => return Err(strategy.refuse("tensor, channel, group, tensor_group or block")),
        };
        Ok(Self {
            bits: weights.get("num_bits")?.within(2..=8)?,
            is_float: weights.get("type")?.text().is_ok_and(|kind| kind == "float"),
            is_symmetric: weights.get("symmetric")?.present() != Some(&Json::Bool(false)),
            block,
            group,
        })
    }
}

pub(super) fn layer(stem: &Stem<'_>, config: &Config) -> Result<Layer, Refusal> {
    let format = config.get("format")?;
    if format.text().is_ok_and(|name| name.contains("marlin")) {
        return Err(format.refuse("a format that is not laid out for one kernel").into());
    }
    if stem.get(".weight").is_some_and(|weight| crate::cast::is_float(weight.dtype)) {
        let reason = "it has scales, but its weights were saved without being compressed";
        return Err(Refusal::Unknown(reason.into()));
    }
    let mut schemes = Vec::new();
    for (_, group) in config.get("config_groups")?.entries()? {
        let weights = group.get("weights")?;
        if weights.present().is_some() {
            schemes.push(Scheme::read(&weights)?);
        }
    }
    // A symmetric scheme would fit a layer with zero points too, and ignore them.
    schemes.sort_by_key(|scheme| scheme.is_symmetric == stem.get(".weight_zero_point").is_some());
    let mut claims = Vec::new();
    for scheme in &schemes {
        claims.extend(claims_of(stem, scheme)?);
    }
    stem.first_fit(claims)
}

fn claims_of(stem: &Stem<'_>, scheme: &Scheme) -> Result<Vec<Claim>, Refusal> {
    let Scheme { bits, block, .. } = scheme;
    let ending = if stem.get(".weight").is_some() { ".weight" } else { ".weight_packed" };
    let codes = stem.need(ending)?;
    let scales = stem.need(".weight_scale")?.dtype;
    let zeros = if scheme.is_symmetric { "" } else { "_asym" };
    let reordered = scheme.group.is_some() && reorders(stem.get(".weight_g_idx"), scheme.group)?;
    let order = if reordered { "_gidx" } else { "" };
    let named = |family: &str, usual| {
        format!("{family}_{block}{}{zeros}{order}", scale_suffix(scales, usual))
    };
    let (descriptions, shape): (Vec<Value>, _) = match (codes.dtype, scheme.is_float, bits) {
        (Dtype::I32, false, _) => {
            let description = packed(named("ct4", Dtype::BF16), named("ct8", Dtype::BF16), *bits);
            let shape = match stem.get(".weight_shape") {
                Some(shape) => stated_shape(shape)?,
                None => stem.unpacked(ending, *bits)?,
            };
            (vec![description.clone(), with_plain_zeros(description)], shape)
        }
        (Dtype::U8, true, 4) => {
            let name = if scheme.group == Some(16) { "nvfp4_invouter" } else { "mxfp4" };
            (vec![name.into()], stem.unpacked(ending, 4)?)
        }
        (Dtype::F8E4M3, true, 8) if scales.bits() == 8 && scheme.group == Some(32) => {
            (vec!["mxfp8".into()], codes.shape.clone())
        }
        (Dtype::I8, false, _) => (vec![named("int8", Dtype::F32).into()], codes.shape.clone()),
        (dtype, true, 8) if dtype != Dtype::I8 && family(codes).is_ok() => {
            (vec![named(family(codes)?, Dtype::F32).into()], codes.shape.clone())
        }
        _ => return Ok(Vec::new()),
    };
    let endings = vec![
        ("codes", ending),
        ("scales", ".weight_scale"),
        ("zeros", ".weight_zero_point"),
        ("outer", ".weight_global_scale"),
        ("g_idx", ".weight_g_idx"),
    ];
    let claim = |description| Claim { description, shape: shape.clone(), endings: endings.clone() };
    Ok(descriptions.into_iter().map(claim).collect())
}

/// `pack-quantized`, from the names that it would have with 4 and with 8 bits.
fn packed(four: String, eight: String, bits: usize) -> Value {
    let offset = json!({"offset": 1 << (bits - 1)});
    match bits {
        4 => four.into(),
        8 => eight.into(),
        _ => json!({"like": four, "element": format!("int{bits}"),
            "layout": {"codes": offset, "zeros": offset}}),
    }
}

/// Early versions did not pack zero points.
fn with_plain_zeros(description: Value) -> Value {
    let mut description =
        if description.is_string() { json!({"like": description}) } else { description };
    description["layout"]["zeros"] = json!({"word": "I8", "bits": 8, "pack": "k", "offset": 0});
    description
}

fn stated_shape(tensor: &StoredTensor) -> Result<Vec<usize>, Refusal> {
    let refuse = |found: &str| malformed(tensor, "the extents of 2 to 8 axes", found);
    if !(2..=8).contains(&tensor.len()) {
        return Err(refuse(&tensor.layout()));
    }
    let stored = tensor.read()?;
    let extent = |index| {
        let extent = integer(tensor.dtype, bits_at(tensor.dtype, stored.bytes(), index));
        extent
            .and_then(|extent| usize::try_from(extent).ok())
            .ok_or_else(|| refuse("other numbers"))
    };
    (0..tensor.len()).map(extent).collect()
}
