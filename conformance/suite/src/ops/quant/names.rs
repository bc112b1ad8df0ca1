//! What the names in an offer or a case mean, users' own among them.

use std::borrow::Cow;
use std::sync::{LazyLock, PoisonError, RwLock};

use bitexact_api::quant::{Catalogue, Format, Library, Static};
use bitexact_api::{Attrs, Case};
use serde_json::{Map, Value};

use crate::op::{DESCRIBED, INFERRED, OfferedValues};

static CATALOGUE: LazyLock<RwLock<Catalogue>> =
    LazyLock::new(|| RwLock::new(Catalogue::built_in().clone()));

/// Makes the formats and dialects of a TOML text known by their names, for the rest of the process.
pub fn add_descriptions(text: &str) -> Result<(), String> {
    let mut catalogue = CATALOGUE.write().unwrap_or_else(PoisonError::into_inner);
    *catalogue = catalogue.extended(text).map_err(|error| error.to_string())?;
    Ok(())
}

fn with_catalogue<T>(look_up: impl FnOnce(&Catalogue) -> T) -> T {
    look_up(&CATALOGUE.read().unwrap_or_else(PoisonError::into_inner))
}

pub(in crate::ops) fn format(description: &Value) -> Result<Format, String> {
    with_catalogue(|all| all.format(description)).map_err(|error| error.to_string())
}

pub(super) fn library(
    description: &Value,
    format: &Format,
    given: Option<Static>,
) -> Result<Library, String> {
    with_catalogue(|all| all.library(description, format, given)).map_err(|error| error.to_string())
}

/// The `static` attribute.
pub(super) fn given(attrs: &Attrs) -> Option<Static> {
    attrs.get("static").and_then(|value| Static::parse(value).ok())
}

/// The values that an offer lists for an attribute.
pub(in crate::ops) fn offered<'a>(offered: &'a OfferedValues, attr: &str) -> Option<&'a [Value]> {
    offered.iter().find(|(name, _)| name == attr).map(|(_, values)| values.as_slice())
}

/// The formats that an offer lists for an attribute, or else the listed built-in ones.
pub(in crate::ops) fn formats(
    offer: &OfferedValues,
    attr: &str,
) -> Result<Vec<(Value, Format)>, String> {
    let listed = || Catalogue::built_in().format_names().into_iter().map(Value::from).collect();
    let descriptions: Vec<Value> = offered(offer, attr).map_or_else(listed, <[_]>::to_vec);
    let resolve = |description: Value| match format(&description) {
        Ok(format) => Ok((description, format)),
        Err(error) => Err(format!("attrs.{}", error.replacen("format", attr, 1))),
    };
    descriptions.into_iter().map(resolve).collect()
}

/// The attributes with what each of a user's names stands for, so that a saved case needs no
/// other file.
pub(in crate::ops) fn described(mut attrs: Attrs) -> Attrs {
    let built_in = Catalogue::built_in();
    let mut meanings = attrs.get(DESCRIBED).and_then(Value::as_object).cloned().unwrap_or_default();
    for name in ["format", "to", "x_format"] {
        let own = attrs.get(name).filter(|&value| built_in.expand_format(value).is_err());
        if let Some(Ok(fields)) = own.map(|own| with_catalogue(|all| all.expand_format(own))) {
            meanings.entry(name).or_insert(fields.into());
        }
    }
    if let Some(fields) = own_dialect(&attrs) {
        meanings.entry("dialect").or_insert(fields.into());
    }
    if !meanings.is_empty() {
        attrs.set(DESCRIBED, meanings);
    }
    attrs
}

fn own_dialect(attrs: &Attrs) -> Option<Map<String, Value>> {
    let description = attrs.get("dialect")?;
    let name = description.get("like").unwrap_or(description).as_str()?;
    if Catalogue::built_in().dialect_names().contains(&name) {
        return None;
    }
    let format = format(attrs.get("format")?).ok()?;
    Some(library(description, &format, given(attrs)).ok()?.dialect.fields())
}

/// The case with built-in names only, and with any inferred dialect as its `dialect`.
pub(in crate::ops) fn spelt_out(case: &Case) -> Cow<'_, Case> {
    let attrs = described(case.attrs.clone());
    let mut spelt = Cow::Borrowed(case);
    for (name, meaning) in attrs.get(DESCRIBED).and_then(Value::as_object).into_iter().flatten() {
        spelt.to_mut().attrs.set(name, meaning.clone());
    }
    if let Some(dialect) = attrs.get(INFERRED).and_then(|inferred| inferred.get("dialect")) {
        spelt.to_mut().attrs.set("dialect", dialect.clone());
    }
    spelt
}
