//! MX as the staged quantiser, and its faults.

use bitexact_api::{BackendError, Case, Tensor, Tensors};
use bitexact_oracle::float::Ties;
use bitexact_oracle::mx::{self, ScaleRule};
use bitexact_oracle::quant::{
    Apply, Blocks, Dialect, Element, Exponent, Factor, Format, Layout, MinusZero, Precision,
    Reader, Rounding, ScaleType, Writer,
};

use super::blocks::BLOCK;
use super::mx::{RULES, TIES, element, recipe};
use super::mx_read::stored;
use crate::op::variant::{
    accepts, edited, narrow_offset, strides_ignored, tail_unwritten, zero_blocks_skipped,
};
use crate::op::{Answer, Variant};
use crate::ops::staged::{
    Bytes, Change, Edit, Layouts, Observation, Quantiser, Reading, Stage, Task, fault, ignores_nan,
    read_fault,
};

pub(super) const QUANTISER: Quantiser =
    Quantiser::defined(observe, |_, _| [of_writing(), of_dialects()].concat(), write);

fn format(element: mx::Element) -> Format {
    let mut format = Format::new(Element::Float(element.format()));
    format.scale = ScaleType::E8M0;
    format
}

fn dialect(target: f32, rule: ScaleRule, ties: Ties) -> Dialect {
    let mut dialect = Dialect::plain(target);
    dialect.exponent = Some(match rule {
        ScaleRule::Floor => Exponent::Floor,
        ScaleRule::Ceil => Exponent::Ceil,
        ScaleRule::Even => Exponent::Even,
        _ => Exponent::Up,
    });
    dialect.rounding = match ties {
        Ties::Even => Rounding::Even,
        Ties::Away => Rounding::Away,
        _ => Rounding::TiesTowardZero,
    };
    dialect
}

fn task(case: &Case) -> Result<Task, BackendError> {
    let (element, rule, ties) = recipe(case)?;
    let writer =
        Writer::new(format(element), dialect(element.largest(), rule, ties), Precision::F32);
    let values = case.clone().with_widened("values").blocked::<f32>("values", BLOCK, 1)?.0.to_vec();
    Ok(Task::row(writer, Layouts::new(Layout::new(8), 8), values, BLOCK))
}

pub(super) fn write(case: &Case, changes: &[&Change]) -> Answer {
    let (values, rows) = case.blocked::<f32>("values", BLOCK, 1)?;
    let bytes = task(case)?.write(changes)?;
    let codes = Tensor::new(values.shape, bytes.codes);
    Ok(Tensors::one("scales", Tensor::new(&rows, bytes.scales)).with("codes", codes))
}

pub(super) fn observe(case: &Case, got: &Tensors) -> Vec<Observation> {
    let bytes = Bytes::of(got);
    task(case).and_then(|task| Observation::new(task, bytes)).into_iter().collect()
}

/// Another dialect than the case's, which a kernel may have beside its faults.
fn of_dialects() -> Vec<Change> {
    let change = |stage, slot: &'static str, value: &str, edit| {
        let fix = "Offer only the dialects that the kernel has.";
        let mut change = Change::new(stage, slot, ["", "", fix], edit);
        change.id = format!("dialect:{slot}={value}");
        change.summary = format!("follows the dialect {slot}={value} when another is asked for");
        change
    };
    let rules = RULES.map(|(name, rule)| {
        let edit =
            Edit::Copy(|own, other| own.exponent = other.exponent, dialect(1.0, rule, Ties::Even));
        change(Stage::Scales, "scale_rule", name, edit)
    });
    let ties = TIES.map(|(name, ties)| {
        let edit = Edit::Copy(
            |own, other| own.rounding = other.rounding,
            dialect(1.0, ScaleRule::Floor, ties),
        );
        change(Stage::Codes, "ties", name, edit)
    });
    rules.into_iter().chain(ties).collect()
}

pub(super) fn of_writing() -> Vec<Change> {
    const LEAST_SCALE: &str = "Multiply by 2^127 when the scale is 0: that factor is a normal f32.";
    let shared = [
        "log2-in-f32",
        "exponent-of-quotient",
        "emax-not-subtracted",
        "scale-wraps",
        "peak-skips-last-value",
        "maximum-through-bf16",
        "no-saturation",
        "flushes-subnormals",
        "truncates",
        "through-bf16",
    ];
    let own = [
        ignores_nan(),
        Change::of_scales(
            "zero_scale",
            [
                "zero-block-has-scale-one",
                "gives a block of zeros the scale 127; the libraries give it 0",
                "Let the clamp to -127 handle a block of zeros.",
            ],
            |writer| {
                writer.dialect.zero_scale = Some(1.0);
                writer.dialect.replaces_underflow = false;
            },
        ),
        Change::of_codes(
            "factor",
            [
                "least-scale-doubled",
                "divides by 2^-126 when the scale is 0, which means 2^-127",
                LEAST_SCALE,
            ],
            |writer| {
                writer.stages.factor =
                    |_, scaling| Factor { by: scaling.scale.max(f32::MIN_POSITIVE), divides: true };
            },
        ),
        Change::of_codes(
            "factor",
            [
                "least-scale-ignored",
                "leaves values unscaled when the scale is 0, so that they all become zero",
                LEAST_SCALE,
            ],
            |writer| {
                writer.stages.factor = |_, scaling| Factor {
                    by: if scaling.item == 0 { 1.0 } else { scaling.scale },
                    divides: true,
                };
            },
        ),
        Change::of_codes(
            "minus_zero",
            [
                "sign-of-zero-lost",
                "gives +0 for a negative value that rounds to zero",
                "Copy the sign bit into every code.",
            ],
            |writer| writer.dialect.minus_zero = MinusZero::Lost,
        )
        .like("g-truc/glm/issues/19"),
    ];
    shared.map(fault).into_iter().chain(own).collect()
}

pub(super) fn of_quantize() -> Vec<Variant> {
    let multiplies =
        Change::of_codes("", [""; 3], |writer| writer.dialect.apply = Apply::Reciprocal);
    let others = [
        tail_unwritten("scales", 4),
        strides_ignored("values"),
        Variant::legal(
            "multiplies",
            "multiplies by the reciprocal of the scale, which is exact",
            move |case| write(case, &[&multiplies]),
        ),
    ];
    of_writing().into_iter().map(|fault| fault.variant(write)).chain(others).collect()
}

pub(super) fn read(case: &Case, changes: &[&Change]) -> Answer {
    let (scales, codes, shape) = stored(case)?;
    let reading = Reading {
        reader: Reader::new(format(element(case)?), Precision::F32),
        layouts: Layouts::new(Layout::new(8), 8),
        blocks: Blocks::new([1, codes.len()], [1, BLOCK]),
        bytes: Bytes { codes: codes.to_vec(), scales: scales.to_vec(), ..Bytes::default() },
        nested: None,
    };
    Ok(Tensors::one("values", Tensor::new(shape, reading.read(changes)?)))
}

pub(super) fn of_reading() -> Vec<Change> {
    let shared = [
        "scale-by-shift",
        "least-scale-is-zero",
        "nan-scale-is-a-number",
        "scale-is-linear",
        "sign-of-zero-lost",
        "flushes-subnormals",
    ];
    shared.map(read_fault).into()
}

pub(super) fn of_dequantize() -> Vec<Variant> {
    let saturates = Change::of_reader("", [""; 3], |reader| {
        reader.stages.value = |_, element, scale, _| match element * scale {
            product if element.is_finite() => product.clamp(f32::MIN, f32::MAX),
            product => product,
        };
    });
    let others = [
        zero_blocks_skipped("values"),
        narrow_offset("codes"),
        accepts("accepts-wide-codes", "ignores the high half of an e2m1 code", |case| {
            let masked = edited(&case.inputs["codes"], |bytes, _| {
                bytes.iter_mut().for_each(|code| *code &= 15)
            });
            Ok(case.clone().with_input("codes", masked))
        }),
        Variant::legal("saturates", "gives the largest f32 for a product beyond it", move |case| {
            read(case, &[&saturates])
        }),
    ];
    of_reading().into_iter().map(|fault| fault.variant(read)).chain(others).collect()
}
