//! The ways that quantisers go wrong, each as a replaced stage.

use bitexact_oracle::float::{Format, Overflow, Ties};
use bitexact_oracle::quant::{
    Element, Exponent, Extremes, Factor, Precision, Rounding, ScaleFormula, ScaleType, Stages,
    Writer,
};

use super::{Change, layout_faults};

const RIGHT: Stages = Stages::RIGHT;
const ROUND: &str = "Round to nearest in one step: rintf for ties to even, roundf for ties away.";

/// The faults that any format may have. One that does not concern a format changes nothing.
pub(in crate::ops) fn faults() -> Vec<Change> {
    [layout_faults(), of_statistics(), of_scales(), of_codes()].concat()
}

/// One of them, or of those that are faults only where the format fixes the dialect.
///
/// # Panics
/// If none has this id.
pub(in crate::ops) fn fault(id: &str) -> Change {
    faults()
        .into_iter()
        .chain(of_dialects())
        .find(|fault| fault.id == id)
        .expect("the fault is in the catalogue")
}

/// `value`, or a zero of its sign if it is below the normal range of `format`.
pub(super) fn flushed(format: Format, value: f32) -> f32 {
    let smallest_normal = format.widen(1 << format.fraction_bits());
    if value.abs() < smallest_normal { 0f32.copysign(value) } else { value }
}

/// The float type of scales that are narrow enough to be subnormal in ordinary use.
pub(super) fn narrow_scales(scale: ScaleType) -> Option<Format> {
    match scale {
        ScaleType::Float(Precision::F16) => Some(Format::F16),
        ScaleType::E4M3 => Some(Format::E4M3FN),
        _ => None,
    }
}

fn of_statistics() -> Vec<Change> {
    vec![
        Change::of_scales(
            "range",
            [
                "peak-skips-last-value",
                "leaves a block's last value out of its maximum",
                "Check the bounds of the reduction: it stops one short.",
            ],
            |writer| {
                writer.stages.range =
                    |writer, values| (RIGHT.range)(writer, &values[..values.len().max(1) - 1]);
            },
        ),
        Change::of_scales(
            "range",
            [
                "signed-maximum",
                "takes the largest value, not the largest magnitude",
                "Take the maximum of the absolute values.",
            ],
            |writer| {
                writer.stages.range = |writer, values| {
                    let range = (RIGHT.range)(writer, values);
                    let highest = Extremes { lo: 0.0, hi: range.hi.max(0.0) };
                    if writer.format.has_zeros() { range } else { highest }
                };
            },
        ),
        Change::of_scales(
            "statistic",
            [
                "maximum-through-bf16",
                "rounds a block's maximum to bf16 before it finds the scale",
                "Keep the maximum in f32.",
            ],
            |writer| {
                writer.stages.statistic =
                    |writer, range| Precision::BF16.round((RIGHT.statistic)(writer, range));
            },
        )
        .like("pytorch/ao/pull/4725"),
        Change::of_scales(
            "target",
            [
                "target-one-too-high",
                "maps the peak to one past the highest code, such as 128, where it is clipped",
                "Divide by the highest code, or by half the range of codes.",
            ],
            |writer| {
                if matches!(writer.format.element, Element::Int { .. }) {
                    writer.dialect.target = writer.dialect.target.floor() + 1.0;
                }
            },
        ),
        Change::of_scales(
            "target",
            [
                "target-of-other-fp8",
                "maps the peak to 240 in E4M3FN or to 448 in E4M3FNUZ, which is the other's largest",
                "Take the largest value from the type that is stored.",
            ],
            |writer| match writer.format.element {
                Element::Float(Format::E4M3FN) => writer.dialect.target = 240.0,
                Element::Float(Format::E4M3FNUZ) => writer.dialect.target = 448.0,
                _ => {}
            },
        ),
    ]
}

/// The exponent of the largest element.
fn emax(writer: &Writer) -> f32 {
    libm::ilogbf(writer.format.element.range().1) as f32
}

fn with_log2f(writer: &Writer, statistic: f32, scale: f32) -> f32 {
    let log2f = |value: f32| libm::log2(value.into()) as f32;
    let exponent = match writer.dialect.exponent {
        Some(Exponent::Floor) => log2f(statistic).floor() - emax(writer),
        Some(Exponent::Ceil) => log2f(statistic).ceil() - emax(writer),
        Some(Exponent::Up) => log2f(scale).ceil(),
        _ => return (RIGHT.power_of_two)(writer, statistic, scale),
    };
    libm::exp2f(exponent)
}

/// A power of two that is `other` with no fraction bits, in place of the floor rule's.
fn in_place_of_floor(writer: &Writer, statistic: f32, scale: f32, other: f32) -> f32 {
    match writer.dialect.exponent {
        Some(Exponent::Floor) => f32::from_bits(other.to_bits() & 0x7F80_0000),
        _ => (RIGHT.power_of_two)(writer, statistic, scale),
    }
}

fn without_lower_clamp(writer: &Writer, statistic: f32, scale: f32) -> f32 {
    let right = (RIGHT.power_of_two)(writer, statistic, scale);
    let stored = writer.format.scale;
    if stored != ScaleType::E8M0 || stored.item(right) != 0 || statistic == 0.0 {
        return right;
    }
    let raised = libm::scalbnf(statistic, 64);
    let power = (RIGHT.power_of_two)(writer, raised, raised / writer.dialect.target);
    stored.value((stored.item(power) - 64) & 0xFF)
}

fn of_scales() -> Vec<Change> {
    vec![
        Change::of_scales(
            "scale precision",
            [
                "scale-through-bf16",
                "rounds the scale to bf16, though it is stored with more bits",
                "Widen the maximum to f32 before dividing.",
            ],
            |writer| {
                writer.stages.scale = |writer, statistic, outer| {
                    Precision::BF16.round((RIGHT.scale)(writer, statistic, outer))
                };
            },
        )
        .like("pytorch/ao/pull/4326"),
        Change::of_scales(
            "power of two",
            [
                "log2-in-f32",
                "finds the scale with an f32 logarithm, which rounds to an integer beside a power of two",
                "Read the exponent from the float's bits, or use frexp.",
            ],
            |writer| writer.stages.power_of_two = with_log2f,
        ),
        Change::of_scales(
            "power of two",
            [
                "exponent-of-quotient",
                "takes floor(log2(amax / largest element)); the floor rule subtracts the exponents",
                "Take the exponent of amax first, then subtract that of the largest element.",
            ],
            |writer| writer.stages.power_of_two = |writer, a, s| in_place_of_floor(writer, a, s, s),
        )
        .like("vllm-project/vllm/pull/43557"),
        Change::of_scales(
            "power of two",
            [
                "emax-not-subtracted",
                "uses the exponent of amax as the scale, without subtracting the element's largest",
                "Subtract 2 for e2m1, 8 for e4m3 and 15 for e5m2.",
            ],
            |writer| writer.stages.power_of_two = |writer, a, s| in_place_of_floor(writer, a, s, a),
        )
        .like("DeepWok/mase/pull/321"),
        Change::of_scales(
            "power of two",
            [
                "scale-wraps",
                "lets the scale of a tiny block wrap below 0",
                "Clamp the exponent to at least -127 before adding the bias.",
            ],
            |writer| writer.stages.power_of_two = without_lower_clamp,
        ),
        Change::of_scales(
            "store",
            [
                "scale-truncated",
                "truncates the scale to its type; it is rounded to nearest",
                "Round the scale to nearest, with ties to even.",
            ],
            |writer| {
                writer.stages.store = |writer, scale| {
                    let nearest = (RIGHT.store)(writer, scale);
                    let went_up = writer.format.scale.value(nearest).abs() > scale.abs();
                    nearest - i32::from(went_up && nearest != 0)
                };
            },
        )
        .like("tenstorrent/tt-metal/pull/19882"),
        Change::of_scales(
            "store",
            [
                "scale-flushed",
                "stores zero for a scale that is subnormal in its type",
                "Use a conversion that keeps subnormals.",
            ],
            |writer| {
                writer.stages.store = |writer, scale| {
                    let stored = writer.format.scale;
                    let flush = |format| flushed(format, stored.round(scale));
                    stored.item(narrow_scales(stored).map_or(scale, flush))
                };
            },
        )
        .like("ggml-org/llama.cpp/pull/7843"),
        Change::of_scales(
            "zero point rounding",
            ["zero-point-truncated", "truncates the zero point; it is rounded to nearest", ROUND],
            |writer| {
                writer.stages.zero_point = |writer, lo, scale| {
                    let (lowest, highest) = writer.format.element.range();
                    (lowest - lo / scale).clamp(lowest, highest) as i32
                };
            },
        ),
    ]
}

/// `integer` for integer elements, and the right rounding for the others.
fn if_integer(writer: &Writer, scaled: f32, random: u16, integer: f32) -> f32 {
    match writer.format.element {
        Element::Int { .. } => integer,
        _ => (RIGHT.round)(writer, scaled, random),
    }
}

fn wrapped(writer: &Writer, rounded: f32) -> i32 {
    let Element::Int { lowest, highest } = writer.format.element else {
        return (RIGHT.clamp)(writer, rounded);
    };
    let codes = ((highest - lowest) as u32).next_power_of_two() as i32;
    let first = if lowest < 0 { -codes / 2 } else { 0 };
    (rounded as i32).wrapping_sub(first).rem_euclid(codes) + first
}

fn of_codes() -> Vec<Change> {
    vec![
        Change::of_codes(
            "rounding",
            ["truncates", "truncates codes; this format rounds to nearest", ROUND],
            |writer| writer.dialect.rounding = Rounding::Truncate,
        )
        .like("tenstorrent/tt-metal/pull/19882"),
        Change::of_codes(
            "rounding",
            ["ties-up", "rounds with floor(z + 0.5), which sends every tie upward", ROUND],
            |writer| {
                writer.stages.round =
                    |writer, z, random| if_integer(writer, z, random, (z + 0.5).floor());
            },
        )
        .like("sonos/tract/pull/2850"),
        Change::of_codes(
            "rounding",
            ["adds-half", "rounds with floor(|z| + 0.5), which sends 0.49999997 to 1", ROUND],
            |writer| {
                writer.stages.round = |writer, z, random| {
                    if_integer(writer, z, random, (z.abs() + 0.5).floor().copysign(z))
                };
            },
        ),
        Change::of_codes(
            "scaled precision",
            [
                "through-bf16",
                "rounds the scaled value to bf16 before rounding it to a code",
                "Keep the scaled value in f32.",
            ],
            |writer| {
                writer.stages.apply = |writer, value, scaling, factor| {
                    Precision::BF16.round((RIGHT.apply)(writer, value, scaling, factor))
                };
            },
        ),
        Change::of_codes(
            "scaled precision",
            [
                "flushes-subnormals",
                "flushes values below the smallest normal element to zero",
                "Shift the significand into the subnormal range, and round there.",
            ],
            |writer| {
                writer.stages.apply = |writer, value, scaling, factor| {
                    let scaled = (RIGHT.apply)(writer, value, scaling, factor);
                    let Element::Float(float) = writer.format.element else { return scaled };
                    flushed(float, scaled)
                };
            },
        )
        .like("tenstorrent/tt-metal/pull/51975"),
        Change::of_codes(
            "overflow",
            [
                "no-clamp",
                "does not clamp, so large codes wrap around",
                "Clamp to the range of codes before converting to an integer.",
            ],
            |writer| writer.stages.clamp = wrapped,
        ),
        Change::of_codes(
            "overflow",
            [
                "no-saturation",
                "lets an element overflow to NaN or infinity; this format saturates",
                "Clamp to the largest element before the cast.",
            ],
            |writer| {
                writer.stages.clamp = |writer, rounded| match writer.format.element {
                    Element::Float(float) => {
                        float.round(rounded, Ties::Even, Overflow::NonFinite) as i32
                    }
                    _ => (RIGHT.clamp)(writer, rounded),
                };
            },
        ),
    ]
}

/// Choices that libraries make, as the faults that they are in a format with one definition.
fn of_dialects() -> Vec<Change> {
    const DIVIDE: &str = "Use a correctly rounded division: __fdiv_rn in CUDA, div_rn in Triton, a tensor divisor in PyTorch.";
    vec![
        Change::of_scales(
            "scale",
            [
                "scale-reciprocal",
                "multiplies the maximum by a reciprocal; this format divides",
                DIVIDE,
            ],
            |writer| writer.dialect.scale = ScaleFormula::Reciprocal,
        )
        .like("pytorch/pytorch/issues/191495"),
        Change::of_codes(
            "factor",
            [
                "code-reciprocal",
                "multiplies values by the reciprocal of the scale; this format divides",
                DIVIDE,
            ],
            |writer| {
                writer.stages.factor = |writer, scaling| Factor {
                    by: 1.0 / (RIGHT.factor)(writer, scaling).by,
                    divides: false,
                };
            },
        )
        .like("pytorch/pytorch/issues/191495"),
        Change::of_codes(
            "zero_multiplier",
            [
                "zero-scale-divides",
                "divides by a scale of zero",
                "Give the code for 0 wherever the scale is 0.",
            ],
            |writer| writer.dialect.zero_multiplier = None,
        )
        .like("huggingface/kernels-community/pull/680"),
        Change::of_codes(
            "rounding",
            [
                "ties-away",
                "rounds ties away from zero; this format rounds them to even",
                "Use rint, which rounds ties to even.",
            ],
            |writer| writer.dialect.rounding = Rounding::Away,
        )
        .like("sonos/tract/pull/2850"),
        Change::of_codes(
            "rounding",
            ["ties-to-even", "rounds ties to even; this format rounds them away from zero", ROUND],
            |writer| writer.dialect.rounding = Rounding::Even,
        )
        .like("sonos/tract/pull/2850"),
    ]
}
