//! Q8_0 and Q4_0 as the staged quantiser, and their faults.

use bitexact_api::{BackendError, Case, Tensor, Tensors};
use bitexact_oracle::float::{self, Overflow, Ties};
use bitexact_oracle::gguf::{BLOCK, Quantizer, Type};
use bitexact_oracle::quant::{
    Apply, Dialect, Element, Extremes, Factor, Format, Layout, Precision, Rounding, ScaleType,
    Statistic, Writer,
};

use super::fault::only_for;
use super::quantize::Quantize;
use super::read_faults::SPLIT_NIBBLES;
use super::{USUAL_TYPES, writer};
use crate::op::variant::{narrow_offset, strides_ignored};
use crate::op::{Answer, Op, Variant};
use crate::ops::staged::{Bytes, Change, Edit, Layouts, Observation, Quantiser, Task, fault};

pub(super) const QUANTISER: Quantiser = Quantiser::defined(observe, |_, _| staged(), write);

/// The value of the largest magnitude, as a range. `wins` says whether a later one replaces it.
fn peak(values: &[f32], wins: fn(&f32, &f32) -> bool) -> Extremes {
    let larger = |peak: f32, value: f32| if wins(&value.abs(), &peak.abs()) { value } else { peak };
    let peak = values.iter().copied().reduce(larger).unwrap_or(0.0);
    Extremes { lo: peak, hi: peak }
}

fn scaled(value: f32, factor: Factor) -> f32 {
    if factor.divides { value / factor.by } else { value * factor.by }
}

fn is_q4(writer: &Writer) -> bool {
    writer.dialect.stat == Statistic::Peak
}

fn staged_writer(quantizer: Quantizer) -> Writer {
    let is_q8 = quantizer.stores() == Type::Q8_0;
    let (lowest, highest, target) = if is_q8 { (-128, 127, 127.0) } else { (0, 15, -8.0) };
    let mut format = Format::new(Element::Int { lowest, highest });
    format.scale = ScaleType::Float(Precision::F16);
    let mut dialect = Dialect::plain(target);
    dialect.stat = if is_q8 { Statistic::Amax } else { Statistic::Peak };
    dialect.uses_unrounded = true;
    dialect.zero_multiplier = Some(0.0);
    dialect.apply =
        if quantizer == Quantizer::Q8Avx { Apply::Multiplier } else { Apply::Reciprocal };
    dialect.rounding =
        if quantizer == Quantizer::Q8Reference { Rounding::Away } else { Rounding::Even };
    let mut writer = Writer::new(format, dialect, Precision::F32);
    writer.stages.range = |_, values| peak(values, f32::gt);
    // Q4_0 shifts and rounds in one step, which leaves the later stages only the clamp.
    match quantizer {
        Quantizer::Q4Reference => {
            writer.stages.apply = |_, value, _, factor| (scaled(value, factor) + 8.5).trunc();
        }
        Quantizer::Q4Fma => {
            writer.stages.apply = |_, value, _, factor| match factor.divides {
                true => (value / factor.by + 8.5).trunc(),
                false => libm::fmaf(value, factor.by, 8.5).trunc(),
            };
        }
        _ => {}
    }
    writer
}

/// Nothing for the other types.
fn task(case: &Case) -> Result<Option<Task>, BackendError> {
    let writer::Writer::Usual(quantizer) = writer::Writer::of(case)? else { return Ok(None) };
    let mut codes = Layout::new(8);
    codes.signed = true;
    if quantizer.stores() == Type::Q4_0 {
        codes = Layout::new(4);
        codes.order = (0..BLOCK).map(|slot| slot / 2 + slot % 2 * 16).collect();
    }
    let values = case.clone().with_widened("values").blocked::<f32>("values", BLOCK, 1)?.0.to_vec();
    Ok(Some(Task::row(staged_writer(quantizer), Layouts::new(codes, 16), values, BLOCK)))
}

/// The bytes of a block's codes.
fn code_bytes(task: &Task) -> usize {
    task.layouts.codes.byte_len([1, BLOCK])
}

pub(super) fn write(case: &Case, changes: &[&Change]) -> Answer {
    let Some(task) = task(case)? else { return Quantize.oracle(case) };
    let (_, shape) = case.blocked::<f32>("values", BLOCK, 2 + code_bytes(&task))?;
    let bytes = task.write(changes)?;
    let blocks = bytes.scales.chunks(2).zip(bytes.codes.chunks(code_bytes(&task)));
    let blocks = blocks.flat_map(|(scale, codes)| scale.iter().chain(codes).copied());
    Ok(Tensors::one("blocks", Tensor::new(&shape, blocks.collect())))
}

fn observe(case: &Case, got: &Tensors) -> Vec<Observation> {
    let (Ok(Some(task)), Some(blocks)) = (task(case), got.get("blocks")) else { return Vec::new() };
    let mut bytes = Bytes::default();
    for block in blocks.bytes().chunks_exact(2 + code_bytes(&task)) {
        bytes.scales.extend(&block[..2]);
        bytes.codes.extend(&block[2..]);
    }
    Observation::new(task, bytes).into_iter().collect()
}

fn of_scales() -> Vec<Change> {
    vec![
        Change {
            edit: Edit::Writer(|writer| {
                writer.stages.range = |_, values| peak(&values[..BLOCK - 1], f32::gt);
            }),
            ..fault("peak-skips-last-value")
        },
        Change::of_scales(
            "range",
            [
                "last-peak-wins",
                "takes the last of two Q4_0 peaks of equal magnitude; this format takes the first",
                "Replace the peak only with a strictly larger one, and break ties by index in a parallel reduction.",
            ],
            |writer| writer.stages.range = |_, values| peak(values, f32::ge),
        ),
        Change::of_scales(
            "statistic",
            [
                "peak-loses-sign",
                "makes the Q4_0 scale from the largest magnitude; this format keeps the peak's sign",
                "Divide the signed value of largest magnitude by -8.",
            ],
            |writer| writer.stages.statistic = |_, range| range.amax(),
        ),
        fault("scale-reciprocal").named("scale-by-reciprocal"),
        fault("scale-flushed"),
        Change::of_scales(
            "store",
            [
                "scale-saturated",
                "clamps the scale to 65504; this format lets it overflow to infinity",
                "Use the f16 conversion without saturation.",
            ],
            |writer| {
                writer.stages.store = |_, scale| {
                    float::Format::F16.round(scale, Ties::Even, Overflow::Saturate) as i32
                };
            },
        ),
        Change::of_scales(
            "power of two",
            [
                "zero-scale-is-positive",
                "stores +0 as the Q4_0 scale of a block of zeros; this format stores 0 / -8, which is -0",
                "Do not treat a zero block specially, except in the reciprocal.",
            ],
            |writer| {
                writer.stages.power_of_two = |_, peak, scale| if peak == 0.0 { 0.0 } else { scale }
            },
        ),
    ]
}

fn of_codes() -> Vec<Change> {
    const ROUNDF: &str = "Use roundf for the reference dialect, and rintf for the others.";
    vec![
        Change::of_codes(
            "scale_used",
            [
                "codes-from-stored-scale",
                "makes codes from the f16 scale; this format uses the scale before it is rounded",
                "Take the reciprocal of the f32 scale.",
            ],
            |writer| {
                writer.dialect.uses_unrounded = false;
                writer.dialect.apply = Apply::Reciprocal;
            },
        )
        .like("huggingface/transformers/pull/46763"),
        fault("zero-scale-divides").fixed_by("Use 0 as the multiplier when the scale is 0."),
        Change::of_codes(
            "factor",
            [
                "divides",
                "divides each value by the scale; this format multiplies by its reciprocal",
                "Compute 1 / scale once for the block, and multiply.",
            ],
            |writer| {
                writer.dialect.apply = Apply::Divide;
                writer.dialect.zero_multiplier =
                    writer.dialect.zero_multiplier.and(Some(f32::INFINITY));
            },
        ),
        fault("adds-half").fixed_by(ROUNDF),
        fault("ties-up").fixed_by(ROUNDF),
        fault("truncates").fixed_by(ROUNDF),
        Change::of_codes(
            "rounding",
            [
                "rounds-before-offset",
                "rounds Q4_0 codes to even and adds 8; this format adds 8.5 and truncates",
                "Add 8.5 in f32, then truncate.",
            ],
            |writer| {
                if is_q4(writer) {
                    writer.stages.apply =
                        |_, value, _, factor| scaled(value, factor).round_ties_even() + 8.0;
                }
            },
        ),
        fault("no-clamp"),
        fault("interleave-ignored")
            .named("neighbours-share-bytes")
            .fixed_by(SPLIT_NIBBLES)
            .like("paiml/aprender/pull/2127"),
    ]
}

pub(super) fn staged() -> Vec<Change> {
    [of_scales(), of_codes()].concat()
}

pub(super) fn all() -> Vec<Variant> {
    let as_in_c = Change::of_scales("", [""; 3], |writer| {
        writer.stages.power_of_two =
            |writer, peak, scale| if peak == 0.0 && is_q4(writer) { -0.0 } else { scale };
    });
    let as_in_c = Variant::legal(
        "as-in-c",
        "stores -0 for any Q4_0 block of zeros, and saturates codes whose multiplier overflows",
        move |case| write(case, &[&as_in_c]),
    );
    let own = staged().into_iter().map(|fault| fault.variant(write)).chain([as_in_c]);
    let own = own.map(|variant| only_for(&USUAL_TYPES, variant));
    own.chain([narrow_offset("values"), strides_ignored("values")]).collect()
}
