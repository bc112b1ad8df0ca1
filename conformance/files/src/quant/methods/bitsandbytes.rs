//! bitsandbytes' 4-bit layers, which keep their settings as JSON in a tensor.

use bitexact_api::Dtype;
use bitexact_api::quant::{Element, NESTED_BLOCK};

use crate::Problem;
use crate::json::{self, Field, Json};
use crate::quant::Layer;
use crate::quant::fit::{Claim, Refusal, Stem, malformed};
use crate::quant::layer::Storage;

/// Real ones have about 200 bytes.
const STATE_BYTES: usize = 1 << 16;

struct State {
    format: String,
    shape: Vec<usize>,
    nested_offset: f32,
}

impl State {
    fn parse(text: &[u8], family: &str) -> Result<Self, Problem> {
        let document = json::parse(text)?;
        let state = Field::root(&document);
        let mut format = match state.get("blocksize")?.count()? {
            64 => family.to_owned(),
            block => format!("{family}_1x{block}"),
        };
        let offset = state.get("nested_offset")?;
        let nested_offset = match offset.present() {
            None => 0.0,
            Some(Json::Float(offset)) => *offset as f32,
            Some(_) => offset.integer()? as f32,
        };
        if offset.present().is_some() {
            state.get("nested_blocksize")?.within(NESTED_BLOCK..=NESTED_BLOCK)?;
            format += "_nested";
        }
        Ok(Self { format, shape: state.get("shape")?.shape()?, nested_offset })
    }
}

pub(super) fn layer(stem: &Stem<'_>) -> Result<Layer, Refusal> {
    if stem.get(".SCB").is_some() {
        return Err(Refusal::Unknown("bitsandbytes' 8-bit layers are not read".into()));
    }
    let (family, stored) = match stem.get(".weight.quant_state.bitsandbytes__fp4") {
        Some(stored) => ("bnbfp4", stored),
        None => ("nf4", stem.need(".weight.quant_state.bitsandbytes__nf4")?),
    };
    if stored.dtype != Dtype::U8 || stored.len() > STATE_BYTES {
        let expected = format!("at most {STATE_BYTES} bytes of JSON");
        return Err(malformed(stored, &expected, &stored.layout()));
    }
    let state = State::parse(stored.read()?.bytes(), family);
    let state =
        state.map_err(|problem| malformed(stored, "a quant_state", &problem.to_string()))?;
    let mut layer = stem.fit(Claim {
        description: state.format.into(),
        shape: state.shape,
        endings: vec![
            ("codes", ".weight"),
            ("scales", ".weight.absmax"),
            ("nested_scales", ".weight.nested_absmax"),
            ("nested_table", ".weight.nested_quant_map"),
        ],
    })?;
    if let Storage::Described(described) = &mut layer.storage {
        described.nested_offset = state.nested_offset;
        let table = stored_table(stem, &described.format.element)?;
        // The library's kernels disagree on the sign of FP4's second zero, so the file decides.
        described.has_one_zero = family == "bnbfp4" && table[8].to_bits() == 0;
    }
    Ok(layer)
}

/// The library dequantises with the table that the type names, but multiplies with the stored one.
fn stored_table(stem: &Stem<'_>, element: &Element) -> Result<Vec<f32>, Refusal> {
    let stored = stem.need(".weight.quant_map")?;
    if stored.dtype != Dtype::F32 || stored.len() != 16 {
        return Err(malformed(stored, "F32 [16]", &stored.layout()));
    }
    let found = stored.read()?.values::<f32>().unwrap_or_default().to_vec();
    // Versions have written FP4's fractions to different numbers of digits.
    let is_near = |(found, entry): (&f32, &f32)| (found - entry).abs() < 1e-4;
    match element {
        Element::Table(table) if found.iter().zip(table).all(is_near) => Ok(found),
        _ => Err(malformed(stored, "the table that its type names", &format!("{found:?}"))),
    }
}
