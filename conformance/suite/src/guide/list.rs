//! The ops, formats and dialects, in groups.

use bitexact_api::gguf;
use bitexact_api::quant::{Catalogue, Element};
use serde_json::{Map, Value};

use super::topic::table;
use crate::ops::{about, op_names};

fn gguf_types() -> Vec<&'static str> {
    gguf::Type::ALL.iter().map(|stored| stored.name()).collect()
}

/// The listed formats, by the type of their codes.
fn formats() -> Vec<(String, String)> {
    let catalogue = Catalogue::built_in();
    let mut groups: Vec<(&str, Vec<String>)> = Vec::new();
    for name in catalogue.format_names() {
        let Ok(format) = catalogue.format(&name.as_str().into()) else { continue };
        let title = match (&format.element, format.element.bits()) {
            (Element::Float(_), 8..) => "FP8, F16",
            (Element::Float(_), _) => "FP4, FP6",
            (Element::Table(_), _) => "Tables",
            (_, 8) => "INT8",
            (_, 4) => "INT4",
            _ => "Other INT",
        };
        match groups.iter_mut().find(|(other, _)| *other == title) {
            Some((_, names)) => names.push(name),
            None => groups.push((title, vec![name])),
        }
    }
    groups.into_iter().map(|(title, names)| (title.to_owned(), names.join(", "))).collect()
}

/// The groups of ops, and the names of formats, GGUF types and dialects, for `list --json`.
pub fn contents() -> Map<String, Value> {
    let catalogue = Catalogue::built_in();
    let fields: [(&str, Value); 4] = [
        ("groups", about::grouped(&op_names()).into_iter().collect()),
        ("formats", catalogue.format_names().into()),
        ("gguf_types", gguf_types().into()),
        ("dialects", catalogue.dialect_names().into()),
    ];
    fields.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

/// The same as text.
pub fn contents_in_words() -> String {
    let mut ops = Vec::new();
    for (title, names) in about::grouped(&op_names()) {
        ops.push((title.to_owned(), String::new()));
        for name in names {
            let summary = about::about(name).map_or("", |about| about.summary);
            ops.push((format!("  {name}"), summary.to_owned()));
        }
    }
    let mut formats = formats();
    formats.push(("GGUF".to_owned(), gguf_types().join(", ")));
    let dialects = Catalogue::built_in().dialect_names().join(", ");
    format!(
        "Ops:\n{}\nFormats (other blocks and suffixes may be named too):\n{}\nDialects:\n{}",
        table(&ops),
        table(&formats),
        table(&[("quant.*".to_owned(), dialects)])
    )
}
