//! The text of the commands on quantised checkpoints.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, bail};
use bitexact_files::Inspection;
use bitexact_files::quant::{Dequantized, LayerVerdict, QuantVerification, Unread, VerifiedLayer};
use bitexact_suite::tool::{columns, counted, one_line};

use super::show::{first_few, left_out, losses, path, size, small};

pub(super) fn unread(layers: &[Unread]) -> String {
    first_few(layers.iter().map(|layer| {
        format!("not read as a layer: {}: {}\n", one_line(&layer.name), one_line(&layer.reason))
    }))
}

/// The table of quantised layers in `inspect`.
pub(super) fn layers(found: &Inspection) -> String {
    if found.layers.is_empty() {
        return unread(&found.unread_layers);
    }
    let mut rows = vec![["layer", "format", "shape", "bits per weight"].map(String::from).into()];
    let (mut bits, mut weights) = (0.0, 0.0);
    for layer in &found.layers {
        let (shape, each) = (format!("{:?}", layer.shape), format!("{:.2}", layer.bits_per_weight));
        rows.push(vec![one_line(&layer.name), one_line(&layer.format), shape, each]);
        let count = layer.shape.iter().product::<usize>() as f64;
        bits += count * layer.bits_per_weight;
        weights += count;
    }
    let layers = counted(found.layers.len() as u64, "quantised layer");
    let total = format!("{layers}, {:.2} bits per weight\n", bits / weights.max(1.0));
    columns(&rows) + &total + &unread(&found.unread_layers)
}

pub(super) fn dequantized(record: &Dequantized, output: &Path) -> String {
    let (tensors, size) = (counted(record.tensors as u64, "tensor"), size(record.bytes));
    format!("wrote {}: {tensors} ({} dequantised), {size}\n", path(output), record.layers)
        + &losses(&record.losses)
        + &left_out("", &record.left_out)
}

fn outcome(layer: &VerifiedLayer) -> String {
    let words = match (layer.verdict, &layer.dialect) {
        (LayerVerdict::Exact, Some(dialect)) => return format!("exact: {dialect}"),
        (LayerVerdict::Exact, None) => "exact: a copy or cast",
        (LayerVerdict::Close, _) => "close, in no known dialect",
        (LayerVerdict::Rescaled, _) => "close, with channel scales",
        (LayerVerdict::SetAside, _) => "set aside",
        (LayerVerdict::NotJudged, _) => "NOT JUDGED",
        (LayerVerdict::NotFinite, _) => "NOT FINITE",
        (LayerVerdict::Missing, _) => "MISSING",
        (LayerVerdict::Malformed, _) => "MALFORMED",
        (LayerVerdict::Misread, _) => "MISREAD",
        _ => "DIFFERS",
    };
    words.to_owned()
}

pub(super) fn verification(found: &QuantVerification) -> String {
    let heading = ["layer", "format", "relative error", "expected", "verdict"];
    let mut rows = vec![heading.map(String::from).into()];
    let mut counts = BTreeMap::<_, u64>::new();
    for layer in &found.layers {
        *counts.entry((!layer.verdict.is_sound(), outcome(layer))).or_default() += 1;
        if layer.quantised || layer.verdict != LayerVerdict::Exact {
            let number = |value: Option<f64>| value.map_or("-".to_owned(), small);
            rows.push(vec![
                one_line(&layer.name),
                one_line(layer.format.as_deref().unwrap_or("-")),
                number(layer.error.map(|error| error.rel_frobenius)),
                number(layer.expected_error),
                outcome(layer),
            ]);
        }
    }
    let reasons = |is_wanted: fn(LayerVerdict) -> bool| {
        let layers = found.layers.iter().filter(|layer| is_wanted(layer.verdict));
        let line = |layer: &VerifiedLayer| {
            let reason = one_line(layer.reason.as_deref().unwrap_or_default());
            format!("{}: {reason}\n", one_line(&layer.name))
        };
        first_few(layers.map(line).collect::<Vec<_>>().into_iter())
    };
    let totals = counts.iter().map(|((_, outcome), count)| format!("{count:>6} {outcome}\n"));
    let last = match (found.passed, found.failed) {
        (true, _) => "passed\n",
        (_, true) => "FAILED\n",
        _ => "no verdict\n",
    };
    let sections = [
        if rows.len() > 1 { columns(&rows) } else { String::new() },
        reasons(|verdict| verdict == LayerVerdict::SetAside),
        reasons(|verdict| verdict == LayerVerdict::NotJudged),
        reasons(LayerVerdict::is_wrong),
        left_out(" of ORIGINAL", &found.left_out_of_original)
            + &left_out(" of QUANTISED", &found.left_out_of_quantised),
        totals.collect::<String>() + last,
    ];
    sections.into_iter().filter(|section| !section.is_empty()).collect::<Vec<_>>().join("\n")
}

/// Whether the check held. Having no verdict is an error, so that it is never taken for a pass.
pub(super) fn verdict(found: &QuantVerification, quantised: &Path) -> Result<bool> {
    if found.passed || found.failed {
        return Ok(found.passed);
    }
    let unjudged = found.layers.iter().filter(|layer| layer.verdict == LayerVerdict::NotJudged);
    match unjudged.count() as u64 {
        0 => bail!("{}: expected a quantised layer, found none", path(quantised)),
        count => bail!("{}: {} could not be judged", path(quantised), counted(count, "layer")),
    }
}
