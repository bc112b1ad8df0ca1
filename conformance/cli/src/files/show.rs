//! The text of listings and reports.

use std::path::Path;

use bitexact_files::b93::{Decoded, Encoded};
use bitexact_files::lens::Exported;
use bitexact_files::patch::{Applied, Created};
use bitexact_files::{Converted, Deviation, Extracted, Inspection, LeftOut, Loss};
use bitexact_suite::tool::{columns, counted, one_line};
use serde_json::Value;

pub(super) fn path(path: &Path) -> String {
    one_line(&path.to_string_lossy())
}

pub(super) fn size(bytes: u64) -> String {
    indicatif::DecimalBytes(bytes).to_string()
}

/// JSON has no number for a NaN or an infinity, so those are strings.
pub(super) fn json_number(&value: &f32) -> Value {
    if value.is_finite() {
        f64::from(value).into()
    } else {
        value.to_string().replace("inf", "Infinity").into()
    }
}

/// An error, to three digits.
pub(super) fn small(value: f64) -> String {
    if value == 0.0 { "0".to_owned() } else { format!("{value:.2e}") }
}

pub(super) fn deviation(error: &Deviation) -> String {
    let [max_abs, frobenius, relative] =
        [error.max_abs, error.frobenius, error.rel_frobenius].map(small);
    format!("largest error {max_abs}, Frobenius error {frobenius} (relative {relative})")
}

/// The first few of these lines, and a count of the others.
pub(super) fn first_few(lines: impl ExactSizeIterator<Item = String>) -> String {
    const SHOWN: usize = 20;
    let others = lines.len().saturating_sub(SHOWN);
    let rest = (others > 0).then(|| format!("and {others} more, which --json lists\n"));
    lines.take(SHOWN).chain(rest).collect()
}

/// `side` is empty, or says which checkpoint is meant, as in ` of A`.
pub(super) fn left_out(side: &str, entries: &[LeftOut]) -> String {
    first_few(entries.iter().map(|entry| format!("left out{side}: {entry}\n")))
}

/// Overflows come first, since one is enough to ruin a model.
pub(super) fn losses(losses: &[Loss]) -> String {
    let line = |loss: &Loss, count: usize, first: &Option<Vec<usize>>, fate: &str| {
        let (name, count) = (one_line(&loss.tensor), counted(count as u64, "value"));
        Some(format!("warning: {name}: {count} {fate}, the first at {:?}\n", first.as_ref()?))
    };
    let overflowed = losses.iter().filter_map(|loss| {
        line(loss, loss.overflowed, &loss.first_overflowed, "overflowed to infinity")
    });
    let vanished = losses
        .iter()
        .filter_map(|loss| line(loss, loss.vanished, &loss.first_vanished, "vanished to zero"));
    first_few(overflowed.chain(vanished).collect::<Vec<_>>().into_iter())
}

pub(super) fn inspection(found: &Inspection) -> String {
    let files = found.files.iter().map(|file| {
        [one_line(&file.file), size(file.bytes)].into_iter().chain(file.sha256.clone()).collect()
    });
    let metadata = found
        .metadata
        .iter()
        .map(|(key, value)| format!("{}: {}\n", one_line(key), one_line(value)));
    let tensors = found.tensors.iter().map(|tensor| {
        let cells = [
            one_line(&tensor.name),
            tensor.dtype.to_owned(),
            format!("{:?}", tensor.shape),
            size(tensor.bytes as u64),
        ];
        let shard = (found.files.len() > 1).then(|| one_line(&tensor.file));
        cells.into_iter().chain(shard).chain(tensor.sha256.clone()).collect()
    });
    let elements: u64 =
        found.tensors.iter().map(|tensor| tensor.shape.iter().product::<usize>() as u64).sum();
    let total = format!(
        "{}, {}\n",
        counted(found.tensors.len() as u64, "tensor"),
        counted(elements, "element")
    );
    let sections = [
        columns(&files.collect::<Vec<_>>()),
        metadata.collect(),
        columns(&tensors.collect::<Vec<_>>()),
        super::quantised::layers(found),
        total + &left_out("", &found.left_out),
    ];
    sections.into_iter().filter(|section| !section.is_empty()).collect::<Vec<_>>().join("\n")
}

pub(super) fn encoded(record: &Encoded, output: &Path) -> String {
    let heading =
        ["tensor", "shape", "stored as", "source", "text", "largest error", "relative Frobenius"];
    let tensors = record.tensors.iter().map(|tensor| {
        let stored = match tensor.kind {
            "q" => format!(
                "{}, groups of {}",
                counted(tensor.digits as u64, "digit"),
                tensor.group_size
            ),
            "f" => "f32".to_owned(),
            _ => "integers".to_owned(),
        };
        let sizes = [tensor.source_bytes, tensor.text_bytes].map(size);
        let errors = [tensor.error.max_abs, tensor.error.rel_frobenius].map(small);
        [&[one_line(&tensor.name), format!("{:?}", tensor.shape), stored][..], &sizes, &errors]
            .concat()
    });
    let table = columns(
        &std::iter::once(heading.map(String::from).into()).chain(tensors).collect::<Vec<_>>(),
    );
    let (text, source) = (size(record.text_bytes), size(record.source_bytes));
    format!(
        "{table}\nwrote {}: {text} from {source}\nquantised tensors: {}\n",
        path(output),
        deviation(&record.error)
    )
}

pub(super) fn decoded(record: &Decoded, folder: &Path) -> String {
    let (tensors, size) = (counted(record.tensors as u64, "tensor"), size(record.bytes));
    format!("wrote model.safetensors and config.json in {}: {tensors}, {size}\n", path(folder))
}

pub(super) fn converted(record: &Converted, output: &Path) -> String {
    let Converted { tensors, cast, bytes, sha256, .. } = record;
    let (tensors, size) = (counted(*tensors as u64, "tensor"), size(*bytes));
    format!("wrote {}: {tensors} ({cast} cast), {size}\nSHA-256 {sha256}\n", path(output))
        + &losses(&record.losses)
        + &left_out("", &record.left_out)
}

pub(super) fn extracted(record: &Extracted, output: &Path) -> String {
    let tensor =
        format!("{:?}, BF16 {:?}, {}", record.key, record.source.shape, size(record.bytes));
    format!("wrote {}: {tensor}\nSHA-256 of the data {}\n", path(output), record.source.data_sha256)
}

pub(super) fn exported(record: &Exported, folder: &Path) -> String {
    let (file, sha256) = (path(&folder.join(record.artifact)), &record.artifact_sha256);
    let (layers, size) =
        (counted(record.exact_tensor_matches as u64, "layer"), size(record.artifact_size_bytes));
    format!("wrote {file} and four records: {layers}, {size}\nSHA-256 {sha256}\n")
}

pub(super) fn applied(record: &Applied, output: &Path) -> String {
    let (weights, sha256) =
        (counted(record.changed_bitpatterns as u64, "weight"), &record.target_sha256);
    format!("wrote {}: {weights} changed\nSHA-256 {sha256}, as in the manifest\n", path(output))
}

pub(super) fn created(record: &Created, manifest: &Path, patch: &Path) -> String {
    let weights = counted(record.changed_bitpatterns as u64, "weight");
    let (tensors, size) =
        (counted(record.tensors.len() as u64, "tensor"), size(record.patch_bytes));
    format!(
        "wrote {} and {}: {weights} changed in {tensors}, {size}\n",
        path(manifest),
        path(patch)
    )
}
