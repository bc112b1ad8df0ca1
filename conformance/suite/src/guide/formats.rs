//! Formats and dialects, explained.

use bitexact_api::gguf;
use bitexact_api::quant::{
    Arrange, Axis, Catalogue, Element, Evidence, Format, Layout, Library, Minifloat, Outer,
    Specials, Zero,
};
use serde_json::{Value, json};

use super::topic::Topic;
use crate::op::signature::bare;

/// The matrix whose stored tensors are shown. Its sides differ, so that a transposition shows.
const SHAPE: [usize; 2] = [256, 1024];

const FLOAT_TYPES: [&str; 7] = ["e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e2m1", "e2m3", "e3m2"];

fn float_in_words(float: Minifloat) -> String {
    let specials = match float.specials {
        Specials::Ieee => "infinities and NaNs as in IEEE 754",
        Specials::NanAtTop => "no infinity, and NaN when all those bits are set",
        Specials::NanAtNegativeZero => "no infinity, and NaN in the place of −0",
        _ => "no infinity or NaN",
    };
    format!(
        "a sign, {} exponent bits with the bias {}, and {} of fraction; at most {}; {specials}",
        float.exponent_bits,
        float.bias,
        float.fraction_bits,
        float.largest()
    )
}

fn element_in_words(element: &Element) -> String {
    let (lowest, highest) = element.range();
    match element {
        Element::Float(float) => float_in_words(*float),
        Element::Table(table) => format!("an index into {table:?}"),
        _ => format!("an integer of {} bits, from {lowest} to {highest}", element.bits()),
    }
}

fn block_in_words(format: &Format) -> String {
    let block = match (format.block.rows, format.block.columns) {
        (None, None) => "the whole tensor".to_owned(),
        (Some(1), None) => "each row".to_owned(),
        (None, Some(1)) => "each column".to_owned(),
        (rows, columns) => format!("each block of {}×{}", rows.unwrap_or(1), columns.unwrap_or(1)),
    };
    let flat = if format.flat { ", with the tensor taken as one long row" } else { "" };
    let grouped = if format.g_idx { ", where g_idx gives each column's block" } else { "" };
    let power = if format.power_of_two { ", a power of two," } else { "" };
    format!("one {} scale{power} for {block}{flat}{grouped}", format.scale.name())
}

fn formula(format: &Format) -> String {
    let scale = match format.outer {
        Outer::Multiplies => "(scale·outer)",
        Outer::Divides => "(scale/outer)",
        _ => "scale",
    };
    let operator = if format.inverse { "/" } else { "·" };
    match format.zero {
        Zero::Constant(zero) => format!("value = (code − {zero}){operator}{scale}"),
        Zero::Stored => format!("value = (code − zero){operator}{scale}"),
        Zero::Bias => format!("value = code{operator}{scale} + zero"),
        _ => format!("value = code{operator}{scale}"),
    }
}

/// All that is not plain about a layout.
fn layout_in_words(layout: &Layout) -> Vec<String> {
    let axis = if layout.pack == Axis::K { "K" } else { "N" };
    let is_packed = layout.bits as usize != layout.word.bits();
    let arrangement = match layout.arrange {
        Arrange::Columns => Some("transposed"),
        Arrange::Vector => Some("as one axis"),
        Arrange::Blocks => Some("each block packed by itself"),
        Arrange::Swizzled => Some("swizzled in tiles of 128×4"),
        _ => None,
    };
    let parts = [
        (layout.offset != 0).then(|| format!("each stored with {} added", layout.offset)),
        is_packed
            .then(|| format!("{} bits each, packed along {axis} from the low end", layout.bits)),
        (layout.order.len() > 1).then(|| format!("in the order {:?}", layout.order)),
        arrangement.map(str::to_owned),
    ];
    parts.into_iter().flatten().collect()
}

pub(super) fn described(name: &str, catalogue: &Catalogue) -> Option<Topic> {
    let format = catalogue.format(&name.into()).ok()?;
    let stored = format.stored(&SHAPE).unwrap_or_default();
    let tensors = stored.iter().map(
        |tensor| json!({"name": tensor.name, "dtype": tensor.dtype.name(), "shape": tensor.shape}),
    );
    let fields = catalogue.expand_format(&name.into()).ok()?;
    let data = json!({"fields": fields, "shape": SHAPE, "stored": tensors.collect::<Value>()});
    let mut topic = Topic::new("format", name, "for the quant.* ops", data);
    topic.add("Code", element_in_words(&format.element));
    topic.add("Scales", block_in_words(&format));
    topic.add("Reading", formula(&format));
    topic.add("Tensors", format!("for a matrix [N,K] = {SHAPE:?}:"));
    for tensor in &stored {
        let layout = match tensor.name {
            "codes" => layout_in_words(&format.codes),
            "scales" => layout_in_words(&format.scales),
            "zeros" => layout_in_words(&format.zeros),
            _ => Vec::new(),
        };
        let parts = [vec![format!("{} {:?}", tensor.dtype, tensor.shape)], layout].concat();
        topic.add(&format!("  {}", tensor.name), parts.join("; "));
    }
    let has_row = |dialect: &&str| catalogue.library(&(*dialect).into(), &format, None).is_ok();
    let dialects = Vec::from_iter(catalogue.dialect_names().into_iter().filter(has_row));
    topic.add("Dialects", dialects.join(", "));
    topic.add("Manual", "docs/quant.md");
    Some(topic)
}

pub(super) fn float_type(name: &str) -> Option<Topic> {
    let format = Format::resolve(&json!({"like": "fp8_tensor", "element": name})).ok()?;
    let Element::Float(float) = format.element else { return None };
    let data = json!({
        "exponent_bits": float.exponent_bits, "fraction_bits": float.fraction_bits,
        "bias": float.bias, "largest": float.largest(),
    });
    let mut topic = Topic::new("format", name, "a float type, with no scale", data);
    topic.add("Code", float_in_words(float));
    topic.add("Manual", "docs/formats.md");
    Some(topic)
}

pub(super) fn gguf_type(name: &str) -> Option<Topic> {
    let stored = gguf::Type::from_name(&name.to_lowercase())?;
    let (values, bytes) = (stored.block_values(), stored.block_bytes());
    let data = json!({"id": stored.id(), "block_values": values, "block_bytes": bytes});
    let mut topic = Topic::new("format", stored.name(), "a GGUF type, for the gguf.* ops", data);
    let bits = 8.0 * bytes as f64 / values as f64;
    topic.add("Block", format!("{values} values in {bytes} bytes, which is {bits} bits a value"));
    for field in bitexact_oracle::gguf::Type::from_name(stored.name())?.fields() {
        let label = format!("  {}", field.role.name());
        topic.add(&label, format!("{} of {} bits", field.count, field.width()));
    }
    topic.add("ggml_type", stored.id().to_string());
    topic.add("Manual", "docs/gguf.md");
    Some(topic)
}

/// Each distinct row of a dialect, with the listed formats that it is for.
fn rows_of(name: &str, catalogue: &Catalogue) -> Vec<(Library, Vec<String>)> {
    let mut rows: Vec<(Library, Vec<String>)> = Vec::new();
    for format_name in catalogue.format_names() {
        let format = catalogue.format(&format_name.as_str().into());
        let Ok(row) = format.and_then(|format| catalogue.library(&name.into(), &format, None))
        else {
            continue;
        };
        match rows.iter_mut().find(|(other, _)| *other == row) {
            Some((_, formats)) => formats.push(format_name),
            None => rows.push((row, vec![format_name])),
        }
    }
    rows
}

/// The main choices of a row, and any other in which it differs from `plain`.
fn choices(row: &Library, format: &str, catalogue: &Catalogue) -> String {
    const MAIN: [&str; 5] = ["stat", "target", "scale", "apply", "rounding"];
    let format = catalogue.format(&format.into());
    let plain = format.and_then(|format| catalogue.dialect(&"plain".into(), &format));
    let plain = plain.map(|plain| plain.fields()).unwrap_or_default();
    let fields = row.dialect.fields().into_iter();
    let shown =
        fields.filter(|(name, value)| MAIN.contains(&&**name) || plain.get(name) != Some(value));
    Vec::from_iter(shown.map(|(name, value)| format!("{name}={}", bare(&value)))).join(", ")
}

pub(super) fn dialect(name: &str, catalogue: &Catalogue) -> Option<Topic> {
    if !catalogue.dialect_names().contains(&name) {
        return None;
    }
    let rows = rows_of(name, catalogue);
    let data = rows.iter().map(|(row, formats)| {
        json!({
            "formats": formats, "about": row.about, "fields": row.dialect.fields(),
            "evidence": row.evidence.map(|evidence| evidence.name()), "defects": row.defects,
        })
    });
    let summary = "how a writer picks scales and codes, for quant.quantize";
    let mut topic = Topic::new("dialect", name, summary, data.collect());
    for (row, formats) in &rows {
        topic.add("For", formats.join(", "));
        if !row.about.is_empty() {
            topic.add("  About", &row.about);
        }
        topic.add("  Choices", choices(row, &formats[0], catalogue));
        row.defects.iter().for_each(|defect| topic.add("  Defect", defect));
        if let Some(evidence) = row.evidence {
            let how = if evidence == Evidence::Run { "run on a CPU" } else { "read, and not run" };
            topic.add("  Evidence", format!("the library was {how}"));
        }
    }
    topic.add(
        "Letters",
        "x is a value, a its block's statistic, D the target, s the scale, g the outer scale",
    );
    topic.add("Others", "as in the dialect plain; --json gives every field");
    topic.add("Manual", "docs/quant.md, under Dialect fields and Dialect names");
    Some(topic)
}

/// The name of every listed format and every dialect.
pub(super) fn names(catalogue: &Catalogue) -> Vec<String> {
    let types = gguf::Type::ALL.iter().map(|stored| stored.name());
    let others = catalogue.dialect_names().into_iter().chain(types).chain(FLOAT_TYPES);
    catalogue.format_names().into_iter().chain(others.map(str::to_owned)).collect()
}
