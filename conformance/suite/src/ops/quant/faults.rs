//! `quant.quantize`'s faults beyond those that all quantisers share, and how it is diagnosed.

use bitexact_api::quant::{self as api, Static};
use bitexact_api::{Case, Tensor, Tensors};
use bitexact_oracle::quant::{Extremes, Factor, ScaleType, Stages};

use super::choices::choices;
use super::judge::{Job, is_inferred};
use super::quantize::write;
use crate::judge::Failed;
use crate::op::variant::{edited, strides_ignored};
use crate::op::{Answer, Kernel, Probes, Variant};
use crate::ops::staged::{self, Change, Exhibit, Observation, Quantiser, ignores_nan};

pub(super) const QUANTISER: Quantiser = Quantiser { observe, changes, is_inferred, run: write };

fn has_no_guard() -> Change {
    Change::of_scales(
        "zero_scale",
        [
            "zero-scale-divides",
            "lets a block of zeros have the scale 0, and divides by it",
            "Give the maximum or the scale a floor, or replace a scale of zero.",
        ],
        |writer| {
            writer.dialect.amax_floor = 0.0;
            writer.dialect.scale_floor = 0.0;
            writer.dialect.zero_scale = None;
            writer.dialect.zero_multiplier = None;
        },
    )
    .like("huggingface/kernels-community/pull/680")
}

fn inverts_tiny_scale() -> Change {
    Change::of_codes(
        "tiny factor",
        [
            "tiny-scale-inverted",
            "inverts a tiny scale to infinity, so that a zero in its block becomes NaN",
            "Divide by the scale, give it a floor, or cap its reciprocal.",
        ],
        |writer| {
            writer.stages.factor = |writer, scaling| match scaling.scale.is_subnormal() {
                true => Factor { by: f32::INFINITY, divides: false },
                false => (Stages::RIGHT.factor)(writer, scaling),
            };
        },
    )
    .like("flashinfer-ai/flashinfer/pull/2441")
}

/// The faults that are replaced stages.
pub(super) fn staged() -> Vec<Change> {
    [staged::faults(), vec![has_no_guard(), inverts_tiny_scale(), ignores_nan()]].concat()
}

/// A kernel that names no dialect is measured against `plain`.
fn observe(case: &Case, got: &Tensors) -> Vec<Observation> {
    let job = Job::of(case).ok().map(|job| if is_inferred(case) { job.under_plain() } else { job });
    job.and_then(|job| job.observe(got)).into_iter().collect()
}

fn changes(case: &Case, exhibits: &[Exhibit]) -> Vec<Change> {
    let Ok(job) = Job::of(case) else { return Vec::new() };
    if is_inferred(case) {
        let job = job.under_plain();
        return [staged::faults(), choices(&job.scheme, job.dialect, exhibits, true)].concat();
    }
    [staged(), choices(&job.scheme, job.dialect, exhibits, false)].concat()
}

/// The faults that one case is enough to show: those that make a NaN, and the one that loses it.
fn evident(observation: &Observation) -> Vec<Change> {
    let task = &observation.task;
    let format = &task.writer.format;
    let mut found = Vec::from_iter(observation.has_ignored_nan().then(ignores_nan));
    let mut values = Vec::new();
    for block in 0..task.blocks.count() {
        let is_nan = |place: usize| format.element.value(observation.got.codes[place]).is_nan();
        let mut zeros =
            task.blocks.places(block).filter(|&place| task.values[place] == 0.0).peekable();
        task.blocks.gather(block, &task.values, &mut values);
        if zeros.peek().is_none() || !zeros.all(is_nan) || Extremes::of(&values).amax().is_nan() {
            continue;
        }
        let scale = format.scale.value(observation.got.scales[block]);
        found.extend((scale == 0.0).then(has_no_guard));
        found.extend(scale.is_subnormal().then(inverts_tiny_scale));
    }
    found
}

pub(super) fn diagnose(
    failures: &[&Failed],
    probes: &Probes<'_>,
    kernel: &mut Kernel<'_>,
) -> Vec<Vec<Variant>> {
    let mut named = staged::diagnose(QUANTISER, failures, probes, kernel);
    for (failed, named) in failures.iter().zip(&mut named) {
        let observed = failed.got.iter().flat_map(|got| observe(&failed.trial.case, got));
        for fault in observed.flat_map(|observation| evident(&observation)) {
            if named.iter().all(|other| other.id != fault.id) {
                named.push(fault.variant(write));
            }
        }
    }
    named
}

fn reads_on(case: &Case) -> Answer {
    let mut job = Job::of(case)?;
    let format = &job.scheme.described;
    let is_plain = job.dialect.given == Static::None
        && format.outer == api::Outer::None
        && !format.has_zeros()
        && !format.g_idx;
    if let (Some(1), Some(len), true) = (format.block.rows, format.block.columns, is_plain) {
        job.task = job.task.reading_on(len);
    }
    job.outputs(&job.task.items(&[])?)
}

/// One scale for each index of the first axis, where each row should have its own.
fn reduces_over_tokens(case: &Case) -> Answer {
    let job = Job::of(case)?;
    let block = job.scheme.described.block;
    let is_by_row = block.rows == Some(1) && block.columns.is_none();
    if !is_by_row
        || job.shape.len() < 3
        || job.dialect.given != Static::None
        || job.task.values.is_empty()
    {
        return write(case, &[]);
    }
    let merged =
        case.inputs["values"].reshaped(&[job.shape[0], job.task.values.len() / job.shape[0]]);
    let outputs = write(
        &merged.into_iter().fold(case.clone(), |case, values| case.with_input("values", values)),
        &[],
    )?;
    let mut reduced = vec![1; job.shape.len()];
    reduced[0] = job.shape[0];
    let reshaped = |(name, tensor): (&str, &Tensor)| {
        let shape = if name == "codes" { &job.shape } else { &reduced };
        (name.to_owned(), tensor.reshaped(shape).unwrap_or_else(|| tensor.clone()))
    };
    Ok(outputs.iter().map(reshaped).collect())
}

/// Packs four scales by shifting their f32 bits, with no mask, before their fractions are cleared.
fn leaks_fractions(case: &Case) -> Answer {
    let job = Job::of(case)?;
    let outputs = write(case, &[])?;
    let scales = &job.scheme.layouts.scales;
    if job.scheme.format.scale != ScaleType::E8M0 || scales.word_bytes == 1 {
        return Ok(outputs);
    }
    let Job { task, .. } = &job;
    let mut values = Vec::new();
    let leaked = edited(&outputs["scales"], |bytes, width| {
        for block in 0..task.blocks.count() {
            task.blocks.gather(block, &task.values, &mut values);
            let unrounded = Extremes::of(&values).amax() / task.writer.dialect.target;
            let byte = scales.byte_of(task.blocks.counts(), block);
            if byte % width > 0 && unrounded.is_finite() {
                bytes[byte - 1] |= (unrounded.to_bits() >> 15) as u8;
            }
        }
    });
    Ok(outputs.with("scales", leaked))
}

pub(super) fn variants() -> Vec<Variant> {
    let others = [
        Variant::fault(
            "last-group-reads-on",
            "lets a row's short last group read on into the next row",
            "Mask the last group of each row to its real length.",
            reads_on,
        )
        .like("bitsandbytes-foundation/bitsandbytes/pull/1884"),
        Variant::fault(
            "scales-span-tokens",
            "gives one scale to all the rows of a matrix, when there is an axis before them",
            "Reduce over the last axis only.",
            reduces_over_tokens,
        )
        .like("vllm-project/compressed-tensors/pull/393"),
        Variant::fault(
            "fraction-leaks-into-neighbour",
            "lets the fraction bits of a scale leak into the byte that is packed beside it",
            "Mask each exponent to 8 bits before shifting it into the word.",
            leaks_fractions,
        )
        .like("sgl-project/sglang/pull/25733"),
        strides_ignored("values"),
    ];
    staged().into_iter().map(|fault| fault.variant(write)).chain(others).collect()
}
