//! A first kernel and its test, for `bitexact init`.
//!
//! Casts and plainly stored FP8 and INT8 get a real kernel. For all else the oracle stands in.

use std::path::Path;

use bitexact_api::quant::{Element, Format, Minifloat};
use bitexact_api::{Info, Offer, Tensors};
use minijinja::Environment;
use serde_json::{Value, json};

use super::topic::wrapped;
use crate::cases::Cases;
use crate::error::Error;
use crate::op::{Op, Trial};
use crate::ops::{self, about};
use crate::{disk, offer};

/// The attributes that `--format` may set. An op has at most one of them.
const FORMAT_ATTRS: [&str; 3] = ["format", "type", "element"];

/// The format of an op that would otherwise be sent dozens.
const DEFAULT_FORMATS: [(&str, &str); 5] = [
    ("quant.quantize", "fp8_1x128"),
    ("quant.dequantize", "fp8_1x128"),
    ("quant.repack", "awq4_1x128"),
    ("quant.matmul", "awq4_1x128"),
    ("gguf.matmul", "q4_0"),
];

/// What a starter is written in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    /// NumPy, under pytest.
    Python,
    /// A test target for cargo.
    Rust,
}

/// Writes a new file that holds a passing kernel for an op, and its test.
pub fn write_starter(
    op: &str,
    format: Option<&str>,
    language: Language,
    path: &Path,
) -> Result<(), Error> {
    let data = template_data(ops::require(op)?, format)?;
    let template = match language {
        Language::Python => include_str!("starter.py.jinja"),
        Language::Rust => include_str!("starter.rs.jinja"),
    };
    let source = Environment::new().render_str(template, minijinja::value::Serde(data));
    let source = source.map_err(|error| Error::in_file(path, error))?;
    if path.symlink_metadata().is_ok() {
        let reason = "it exists, and is not replaced; name another file with --output";
        return Err(Error::in_file(path, reason));
    }
    disk::create(path, (source + "\n").as_bytes())
}

/// The attribute that holds the format, and its value.
fn chosen_format<'a>(
    op: &dyn Op,
    format: Option<&'a str>,
) -> Result<Option<(&'static str, &'a str)>, Error> {
    let attrs = op.signature().attrs;
    let attr = attrs.iter().map(|attr| attr.name).find(|name| FORMAT_ATTRS.contains(name));
    if let (None, Some(format)) = (attr, format) {
        let op = op.name();
        return Err(Error(format!(
            "--format: expected none, since {op} has one form, found {format:?}"
        )));
    }
    let default = DEFAULT_FORMATS.iter().find(|(name, _)| *name == op.name());
    Ok(attr.zip(format.or(default.map(|&(_, format)| format))))
}

fn template_data(op: &'static dyn Op, format: Option<&str>) -> Result<Value, Error> {
    let format = chosen_format(op, format)?;
    let offers = format.map(|(attr, name)| Offer::new(op.name()).with_attr(attr, [name]));
    let offered = offer::of_backend(&Info::new("", [op.name()]).with_offers(offers));
    let offered = offered.map_err(|reason| Error(reason.replace("offers[0]: attrs.", "--")))?;
    let cases = Vec::from_iter(offered.into_iter().map(Cases::new));
    let trials = cases.iter().flat_map(|cases| cases.small_trials(0)).map(|(_, trial)| trial);
    let trials: Vec<Trial> = trials.filter(|trial| !trial.is_refusal()).take(32).collect();
    let sample = trials.first().ok_or_else(|| Error(format!("{} has no case", op.name())))?;

    let is_always_sent =
        |name: &&str| trials.iter().all(|trial| trial.case.inputs.get(name).is_some());
    let names = sample.case.inputs.iter().map(|(name, _)| name);
    let outputs = sample.expected(op).as_ref().map(signatures).unwrap_or_default();
    let quantises = ["quant.quantize", "quant.dequantize"].contains(&op.name());
    Ok(json!({
        "op": op.name(),
        "format": format.map(|(attr, name)| json!({"attr": attr, "name": name})),
        "rule": wrapped(about::about(op.name()).map_or("", |about| about.rule)),
        "parameters": Vec::from_iter(names.filter(is_always_sent)),
        "attrs": sample.case.attrs.iter().next().map(|_| sample.case.attrs.to_string()),
        "inputs": wrapped(&signatures(&sample.case.inputs)),
        "outputs": wrapped(&outputs),
        "plain": format.filter(|_| quantises).and_then(|(_, name)| plain(name)),
    }))
}

fn signatures(tensors: &Tensors) -> String {
    let words =
        tensors.iter().map(|(name, own)| format!("{name} {} {:?}", own.dtype(), own.shape()));
    Vec::from_iter(words).join(", ")
}

/// The element and the block of a format that is E4M3 or INT8 under F32 scales, and no more.
fn plain(name: &str) -> Option<Value> {
    let format = Format::named(name).ok()?;
    let is_like = |plain_name: &&str| {
        Format::named(plain_name).is_ok_and(|mut plain| {
            plain.block = format.block;
            plain == format
        })
    };
    ["fp8_row", "int8_row"].into_iter().find(is_like)?;
    let is_fp8 = format.element == Element::Float(Minifloat::E4M3FN);
    Some(json!({"is_fp8": is_fp8, "rows": format.block.rows, "columns": format.block.columns}))
}
